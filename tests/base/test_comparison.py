"""A robust fit beside its classical twin."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import robreg as rr
from robreg.base.comparison import paired_test
from robreg.inference.resampling import Scheme
from tests.base.helpers import (
    PLANTED,
    REGRESSIONS,
    assert_close,
    each,
    fit_formula,
    table,
)

TWINS = {"TauSIR": "SIR", "RSIMPLS": "SIMPLS"}


@each(REGRESSIONS)
def test_the_twin_of_a_regression_is_least_squares(name):
    data = table().rename(index="s{}".format)
    results, ols = fit_formula(name, data), smf.ols("y ~ a + b + c + d", data).fit(cov_type="HC2")
    found = results.compare_classical()
    assert_close(found.table[["robust", "robust_se"]].T, [results.params, results.bse])
    assert_close(found.table["classical"], ols.params)
    np.testing.assert_allclose(found.table["classical_se"], ols.bse, rtol=0.1)
    moves = ols.get_influence().dfbeta[results.weights == 0, 1]
    order = np.argsort(-np.abs(moves))[:3]
    assert found.influential.loc["a", "row"].tolist() == list(
        data.index[results.weights == 0][order]
    )
    assert_close(
        found.influential.loc["a", "shift"] * found.table.classical_se["a"], moves[order], 1e-4
    )
    assert f"{found.influential.loc['a', 'row'].iloc[0]} " in str(found)


@each(TWINS)
def test_the_twin_is_the_classical_model(name):
    options = {"normalize": "a"} if name == "TauSIR" else {}
    found = fit_formula(name, table(), **options).bootstrap(99).compare_classical()
    assert_close(found.table["classical"], fit_formula(TWINS[name], table(), **options).params)
    with pytest.raises(AttributeError, match=f"needs a robust fit.*{name}"):
        fit_formula(TWINS[name], table()).compare_classical()


@each([*REGRESSIONS, *TWINS])
def test_bad_leverage_points_are_noticed_and_clean_data_is_not(name):
    spoilt = fit_formula(name, table(200, planted=2 * PLANTED)).bootstrap(199).compare_classical()
    assert spoilt.pvalue < 0.02
    clean = [fit_formula(name, table(200, seed, 0)).bootstrap(99) for seed in range(8)]
    assert np.median([it.compare_classical().pvalue for it in clean]) > 0.15


@pytest.mark.parametrize("model", [rr.TauRegression, rr.RSIMPLS])
def test_a_difference_that_lies_in_the_excluded_rows_is_noticed(model):
    # The slope of the last column hardly matters in the rows kept, and decides the others.
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4)) * [1, 1, 1, 0.3]
    y = x[:, :3].sum(axis=1) + 0.3 * rng.normal(size=200)
    x[:20, 3], y[:20] = x[:20, 3] + 30, y[:20] + 30
    results = model(y, x).fit()
    found = results.compare_classical()
    assert not results.weights[:20].any() and found.pvalue < 0.01
    assert found.errors.loc["excluded", "n"] == np.sum(results.weights == 0)
    assert found.errors.loc["kept", "robust"] == pytest.approx(0.3, rel=0.15)
    assert found.errors.loc["excluded", "robust"] > 10 * found.errors.loc["excluded", "classical"]
    assert "RMSE out of sample" in str(found)


def test_a_batch_that_comes_and_goes_is_noticed_by_its_errors():
    rng, kept = np.random.default_rng(0), np.arange(100) >= 20
    lacked = np.where(np.arange(100)[:, None, None] % 10 == np.arange(10), 1.0, np.nan)
    classical = lacked * rng.normal(size=(100, 1, 1))
    robust = classical + 0.01 * rng.normal(size=classical.shape)
    options = kept, Scheme(100), 999, rng
    assert paired_test(robust, classical, *options) > 0.05
    assert paired_test(np.abs(classical) + 1, np.abs(classical), *options) == 1  # only a shift
    robust[:20, :, 1:] += 8
    assert paired_test(robust, classical, *options) < 0.01


def test_it_prints_though_no_refit_has_every_class():
    x, labels = np.random.default_rng(1).normal(size=(24, 6)), np.repeat(list("abc"), 8)
    text = str(rr.RSIMPLS(labels, x).fit(groups=labels).compare_classical())
    assert "classical_se" in text and "RMSE" not in text


def test_two_directions_are_matched_before_they_are_compared():
    simulation = rr.datasets.make_index_model(1000, 4, 2, contamination=0)
    results = rr.TauSIR(simulation.endog, simulation.exog).fit(n_components=2).bootstrap(49)
    assert results.compare_classical().table["difference"].abs().max() < 0.2


def test_the_test_ignores_units_and_heeds_clusters():
    data = table(planted=3)
    first = fit_formula("TauRegression", data, left="y + z").bootstrap(99).compare_classical()
    moved = data.assign(a=1e4 * data.a + 1e6, z=data.z / 1e5)
    second = fit_formula("TauRegression", moved, left="y + z").bootstrap(99).compare_classical()
    assert second.statistic == pytest.approx(first.statistic, rel=1e-3)
    # Copies of a row are no further evidence.
    copies = fit_formula("TauRegression", data.loc[data.index.repeat(5)].reset_index())
    loose, strict = (copies.bootstrap(199, groups=it).compare_classical() for it in (None, "index"))
    assert loose.statistic > 3 * strict.statistic
