"""What shared results make of collinear columns, no intercept and sampling weights."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import robreg as rr
from robreg.base.linear import PredictionIntervals
from robreg.inference.least_squares import linearise_least_squares
from robreg.inference.plan import Memo
from robreg.options import Options
from tests.base.helpers import assert_close, each, fit_formula, table
from tests.data.samples import of_formula


class LeastSquares(rr.LinearResults):
    """The least that a family implements, so that statsmodels can check the rest."""

    _estimator = "least squares"
    _parts = (PredictionIntervals,)

    def _linearisation(self):
        rows = self._rows
        return linearise_least_squares(rows.x, rows.y, rows.sample_weight, rows.intercept)

    _classical_linearisation = _linearisation

    @classmethod
    def of(cls, formula, data, weights):
        rows = of_formula(formula, data, sample_weight=weights)
        model = rr.TauRegression._of(rows)
        plan = model._plan(None, "HC2", None)
        results = cls(model, SimpleNamespace(screening=None), Options(), plan, Memo())
        estimate = results._linearisation().estimate
        coef, intercept = estimate[:, rows.intercept :].T, estimate[:, 0] * rows.intercept
        results._fit = SimpleNamespace(
            coef=coef,
            intercept=intercept,
            predict=lambda x: intercept + x @ coef,
            residual_cov=np.eye(1),
            screening=None,
            exact_fit=None,
        )
        return results


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b - 1", "y ~ 1"])
@pytest.mark.parametrize("weighted", [False, True])
def test_linear_results_agree_with_statsmodels(formula, weighted):
    data = table(600, planted=0)
    weights = np.exp(data.c / 2) if weighted else None
    ours = LeastSquares.of(formula, data, weights)
    theirs = smf.wls(formula, data, weights=weights if weighted else 1.0).fit(cov_type="HC2")
    pd.testing.assert_series_equal(ours.params, theirs.params)
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=0.08)
    assert ours.rsquared == pytest.approx(theirs.rsquared, abs=1e-12)
    assert (ours.df_resid, ours.equation("y").rsquared) == (theirs.df_resid, ours.rsquared)
    found, expected = (it.get_prediction(data[:3]) for it in (ours, theirs))
    np.testing.assert_allclose(found.se_mean, expected.se_mean, rtol=0.08)
    assert_close(ours.equation("y").predict(data[:3]), expected.predicted_mean)
    assert list(ours.wald_test_terms().table.index) == ours.param_names
    assert ("Sampling weights" in str(ours.summary())) == weighted


@pytest.fixture
def collinear(name, monkeypatch):
    """Return a fit with a column that is not estimable, and the fit without it."""
    cls = getattr(rr, name)
    monkeypatch.setattr(cls, "_needs", replace(cls._needs, drops_collinear=True))
    data, left = table().eval("twice = 2 * a"), "y" if name == "TauSIR" else "y + z"
    fits = (fit_formula(name, data, right, left) for right in ("a + twice + b + d", "a + b + d"))
    return [results.bootstrap(49) for results in fits]


@each(["TauRegression", "TauSIR"])
def test_what_is_not_estimable_is_nan_and_the_rest_is_unchanged(collinear):
    results, plain = collinear
    compared = results.compare_classical().table
    pd.testing.assert_frame_equal(compared.dropna(), plain.compare_classical().table)
    results.remove_data()
    results = pickle.loads(pickle.dumps(results))
    for ours, expected in [(results, plain), (results.equation(-1), plain.equation(-1))]:
        absent = np.array([name.endswith("twice") for name in ours.param_names])
        assert absent.sum() == len(ours.equation_names)
        for read in [
            lambda it: it.params,
            lambda it: it.bse,
            lambda it: it.pvalues,
            lambda it: it.conf_int(),
            lambda it: it.cov_params().dropna(axis=1, how="all"),
            lambda it: it.summary2().tables[1],
        ]:
            assert np.isnan(np.asarray(read(ours))[absent]).all()
            assert_close(read(ours)[~absent], read(expected))
    assert "Not estimable, as other columns determine them: twice." in str(results.summary(top=2))


@each(["TauRegression", "TauSIR"])
def test_tests_and_exports_skip_what_is_not_estimable(collinear):
    results, plain = collinear
    assert results.wald_test("twice = 0, b = d").pvalue == plain.wald_test("b = d").pvalue
    assert_close(results.t_test(np.eye(len(results.params))).sd, plain.bse)
    pd.testing.assert_frame_equal(results.wald_test_terms().table, plain.wald_test_terms().table)
    for constraint in ("twice = 0", "twice = b"):
        with pytest.raises(rr.DataError, match="twice' is not estimable"):
            results.t_test(constraint)
    stargazer = pytest.importorskip("stargazer.stargazer").Stargazer
    assert stargazer([results]).render_html() == stargazer([plain]).render_html()


def test_a_fit_of_effects_alone_has_an_empty_table_of_coefficients():
    summary = fit_formula("TauRegression", table(), "1 | firm").summary2()
    assert summary.tables[1].shape == (0, 6) and "firm (20)" in summary.as_text()
