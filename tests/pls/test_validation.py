"""validate(), and responses that are known in different rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import robreg as rr
from robreg.datasets import make_spectra

models = pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])


def by_hand(reference, predicted):
    errors = predicted - reference
    rmse, slope = np.sqrt(np.mean(errors**2)), np.polyfit(reference, predicted, 1)[0]
    r2 = 1 - rmse**2 / np.var(reference)
    return [rmse, np.mean(errors), slope, r2, np.std(reference, ddof=1) / rmse, len(errors)]


def analytes(n=120, rng=0):
    """Return a table in which the first rows lack a, the last lack b, and b[0] is wrong."""
    simulation = make_spectra(n, 50, 3, rng=rng)
    table, noise = simulation.exog.copy(), np.random.default_rng(rng).normal(size=n)
    table["a"] = simulation.endog.mask(table.index < n // 4)
    table["b"] = (100 * table.iloc[:, 10] + noise).mask(table.index >= 2 * n // 3)
    table.loc[0, "b"] += 50
    return table


@models
@pytest.mark.parametrize("k", [3, None])
def test_the_figures_are_those_computed_by_hand(model, k):
    train, test = make_spectra(60, 30, contamination=0.1), make_spectra(25, 30, rng=1)
    x, y, folds = train.exog, train.endog, np.arange(60) % 6
    results = model(y, x).fit(n_components=k, groups=folds)
    kept = results.weights > 0 if model is rr.RSIMPLS else y.notna()
    held_out = y * np.nan
    for out in np.arange(6)[:, None] == folds:
        others = model(y[~out], x[~out]).fit(n_components=k, groups=folds[~out])
        held_out[out] = others.predict(x[out])
    misses = (held_out - y - (held_out - y).median()).abs()
    scored = (misses <= 5 * 1.4826 * misses.median()) | (model is rr.SIMPLS)
    expected = [
        by_hand(y[kept], results.predict()[kept]),
        by_hand(y[scored], held_out[scored]),
        by_hand(test.endog, results.predict(test.exog)),
    ]
    found = results.validate(test.exog, test.endog)
    assert list(found.table.index) == ["calibration", "cv", "test"]
    assert_allclose(found.table[["rmse", "bias", "slope", "r2", "rpd", "n"]], expected, atol=1e-9)
    assert_allclose(found.predictions.query("set == 'cv'")["predicted"], held_out)
    assert results.validate(test.data).table.equals(found.table)


def test_the_classical_fit_agrees_with_r_on_the_same_folds(real_data, reference):
    data, expected = real_data("gasoline"), reference("validation_gasoline")
    model = rr.SIMPLS.from_formula("octane ~ .", data[:50])
    found = model.fit(n_components=expected["k"], groups=np.arange(50) % 10).validate(data[50:])
    assert_allclose(found.table["rmse"], expected["rmse"], rtol=1e-8)
    assert_allclose(found.table["r2"], expected["r2"], rtol=1e-8)
    assert_allclose(found.predictions.query("set == 'cv'")["predicted"], expected["cv"])


@models
def test_the_summary_has_the_nested_error_of_each_response(model):
    table = analytes().assign(w=np.arange(120) % 3 + 1.0)
    results = model.from_formula("a + b ~ .", table, sample_weight="w").fit(scale=True)
    shown = results.summary().tables[-2].frame["CV rmse"]
    assert_allclose(results.validate().table["rmse"].xs("cv", level="set"), shown)
    assert results.validate(table).table["n"].xs("test", level="set").tolist() == [90, 80]


def test_a_test_set_needs_reference_values():
    simulation = make_spectra(40, 30)
    with pytest.raises(rr.DataError, match="no reference values"):
        rr.SIMPLS(simulation.endog, simulation.exog).fit().validate(simulation.exog)


@models
def test_each_response_is_fitted_to_all_the_rows_that_have_it(model):
    table, new = analytes().assign(batch=np.arange(120) // 3), analytes(30, rng=1)
    results = model.from_formula("a + b ~ . - batch", table, missing="impute").fit(groups="batch")
    for name, other, nobs in [("a", "b", 90), ("b", "a", 80)]:
        alone = model.from_formula(f"{name} ~ . - batch - {other}", table).fit(groups="batch")
        view, part = results.equation(name), results.for_response(name)
        assert view.nobs == part.nobs == nobs and results.n_components[name] == alone.n_components
        assert_allclose(results.predict(new)[name], alone.predict(new))
        joint, expected = results.validate(new).table.loc[name], alone.validate(new).table
        assert_allclose(part.validate(new).table, expected, atol=1e-9)
        assert_allclose(joint.drop("cv"), expected.drop("cv"), atol=1e-9)
        assert joint.loc["cv", "rmse"] == pytest.approx(expected.loc["cv", "rmse"], rel=0.1)
        assert_allclose(part.cross_validate().table, alone.cross_validate().table)
        assert_allclose(part.bse, alone.bse)
        assert_allclose(part.get_prediction(new).se_obs, alone.get_prediction(new).se_obs)
        spread = np.median(view.get_prediction(new).se_obs)
        assert spread == pytest.approx(expected.loc["cv", "rmse"], rel=0.35)
    for member in "vip", "test_dimension", "contributions":
        with pytest.raises(AttributeError, match=rf"for_response\(name\).{member}"):
            getattr(results, member)


def test_the_bootstrap_of_separate_fits_is_joint():
    table = analytes()[1:].assign(b=lambda it: it.a.mask(it.index == 50))
    results = rr.SIMPLS.from_formula("a + b ~ .", table, missing="impute").fit(n_components=3)
    half = len(results.params) // 2
    covariance = results.cov_params().to_numpy()
    assert covariance[5, half + 5] > 0.9 * covariance[5, 5]


def test_a_row_is_judged_by_the_responses_that_it_has():
    table = analytes()
    results = rr.RSIMPLS.from_formula("a + b ~ .", table, missing="impute").fit()
    assert results.reasons.dropna().to_dict() == {0: "residual"}
    assert results.diagnose(table)["outlier"].equals(results.outliers)
    assert results.outliers[0] and results.outliers.mean() < 0.1
    with pytest.raises(rr.DataError, match="In the 1 rows that have 'b'"):
        rr.RSIMPLS.from_formula("a + b ~ .", table[79:], missing="impute").fit()


@models
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_all_survives_saving_without_the_rows(model, missing, tmp_path):
    new = analytes(30, rng=1)
    results = model.from_formula("a + b ~ .", analytes(), missing=missing).fit()
    results.save(tmp_path / "fit", remove_data=True)
    for loaded in rr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(results)):
        assert str(loaded.summary()) == str(results.summary())
        assert str(loaded.validate(new)) == str(results.validate(new))
        frames = (it.get_prediction(new).summary_frame() for it in (loaded, results))
        pd.testing.assert_frame_equal(*frames)
    assert rr.load(tmp_path / "fit").validate().predictions.empty
