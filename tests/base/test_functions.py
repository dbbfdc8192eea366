"""Intervals for functions of the parameters."""

import pickle

import numpy as np
import pytest

from tests.base.helpers import SUPERVISED, assert_close, each, fit_formula, table


@each(SUPERVISED)
@pytest.mark.parametrize("interval", ["normal", "percentile", "bca"])
def test_a_linear_function_gets_the_t_test(name, interval):
    results = fit_formula(name, table()).bootstrap(99, interval=interval)
    results.remove_data()
    found = pickle.loads(pickle.dumps(results)).nonlinear_test(
        lambda b: b["a"] + 2 * b["b"], 0.1, interval=interval
    )
    expected = results.t_test("a + 2 * b = 0.1")
    assert_close(found.conf_int(), expected.conf_int())
    assert_close(found.pvalue, expected.pvalue, 1e-6)


def test_a_ratio_has_the_delta_methods_error_and_limits_that_follow_a_transform():
    results = fit_formula("TauRegression", table(400))
    found = results.nonlinear_test(lambda b: {"ratio": b["a"] / b["c"], "exp": np.exp(b["b"])})
    a, c = results.params[["a", "c"]]
    assert found.sd[0] == pytest.approx(results.t_test([0, 1 / c, 0, -a / c**2, 0]).sd[0], rel=0.03)
    assert_close(found.conf_int()[1], np.exp(results.conf_int(interval="percentile").loc["b"]))
    assert "ratio" in str(found)
    with pytest.raises(ValueError, match="not finite"):
        results.nonlinear_test(lambda b: np.log(b["d"]))
