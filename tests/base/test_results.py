"""The attributes of results, the diagnostics of new rows, and summaries."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import (
    ALL,
    COLUMNS,
    INVERSE,
    LINEAR,
    PLANTED,
    PLS,
    ROBUST,
    SUPERVISED,
    UNSUPERVISED,
    arrays,
    assert_close,
    each,
    fit,
    fit_formula,
    model,
    table,
)

SHAPES = [
    (ROBUST, {"outliers": (100,), "weights": (100,)}),
    (INVERSE, {"directions": (4, 1), "eigenvalues": (4,), "scatter": (4, 4), "indices": (100, 1)}),
    (INVERSE, {"center": (4,), "slices": (100,), "params": (4,)}),
    (LINEAR, {"coef": (4, 1), "intercept": (1,), "fittedvalues": (100,), "resid": (100,)}),
    (PLS, {"x_weights": (4, 2), "loadings": (4, 2), "scores": (100, 2), "vip": (4,)}),
    (PLS, {"explained_variance": (2, 2), "y_loadings": (1, 2), "params": (5,)}),
    (["MCD"], {"location": (4,), "scatter": (4, 4), "distances": (100,), "correlation": (4, 4)}),
    (["MCD"], {"raw_location": (4,), "raw_scatter": (4, 4), "raw_support": (100,)}),
    (["ROBPCA"], {"location": (4,), "loadings": (4, 2), "eigenvalues": (2,), "scores": (100, 2)}),
]


@each(ALL)
def test_arrays_give_arrays_and_pandas_gives_the_same_with_labels(name):
    data = table().rename(index="s{}".format)
    bare, labelled = fit(name, *arrays()), fit(name, data.y, data[COLUMNS])
    for attribute, shape in (it for names, row in SHAPES if name in names for it in row.items()):
        values, with_labels = getattr(bare, attribute), getattr(labelled, attribute)
        assert type(values) is np.ndarray and values.shape == shape
        np.testing.assert_array_equal(with_labels.to_numpy(), values)
        if shape[0] == 100:
            assert with_labels.index.equals(data.index)


@each(ALL)
def test_every_member_that_results_list_can_be_read(name):
    results = fit_formula(name, table())
    members = {it: getattr(results, it) for it in dir(results) if not it.startswith("_")}
    assert ("outliers" in members) == (name in ROBUST) and "summary" in members
    with pytest.raises(AttributeError, match="has no attribute 'outlier'"):
        _ = results.outlier


def test_classes_have_fitted_labels_and_say_what_replaces_intervals():
    y, x = arrays()
    results = fit("SIMPLS", np.where(y > np.median(y), "high", "low"), x)
    assert list(results.fittedvalues) == list(results.predict(x))
    with pytest.raises(AttributeError, match="no get_prediction.*predict_proba"):
        results.get_prediction(x)


def test_the_method_of_a_part_acts_as_one_of_the_results():
    data = table().assign(note="not for the file")
    results = fit_formula("RSIMPLS", data)
    pickled = pickle.dumps(results.transform)
    assert b"not for the file" not in pickled
    assert pickle.loads(pickled)(data).equals(results.transform(data))
    with pytest.raises(TypeError, match="PLSResults.cross_validate has no option 'fold'"):
        results.cross_validate(fold=3)


def test_classical_and_robust_twins_lack_each_others_extras():
    y, x = arrays()
    classical = fit("SIR", y, x)
    assert not hasattr(classical, "outliers") and not hasattr(fit("TauSIR", y, x), "llf")
    with pytest.raises(AttributeError, match="SIMPLS fit has no outliers.*RSIMPLS does"):
        _ = fit("SIMPLS", y, x).outliers
    assert classical.slice_means.shape == (10, 4)
    assert "outliers" not in dir(classical) and "llf" in dir(classical)
    parameters = 4 + 10 + (4 + 9 - 1)
    assert classical.aic == pytest.approx(-2 * classical.llf + 2 * parameters)
    assert classical.bic - classical.aic == pytest.approx((np.log(100) - 2) * parameters)


@each(ROBUST)
def test_new_rows_are_judged_alone_by_the_cutoffs_of_the_fit(name):
    results, new = fit_formula(name, table()), table(60, seed=8)
    assert list(results.diagnostics) == list(results.cutoffs)
    verdict = results.diagnose(new)
    assert list(verdict) == [*results.cutoffs, *["extrapolates"] * (name == "RSIMPLS"), "outlier"]
    assert verdict.outlier[:PLANTED].all() and verdict.outlier[PLANTED:].mean() < 0.15
    pd.testing.assert_frame_equal(results.diagnose(new[:PLANTED]), verdict[:PLANTED])
    if name not in UNSUPERVISED:
        pd.testing.assert_frame_equal(results.diagnose(new[COLUMNS], new.y), verdict)
        assert_close(results.diagnose(new[COLUMNS].to_numpy(), new.y.to_numpy()), verdict)


@each([name for name in ROBUST if name in SUPERVISED])
def test_a_row_without_a_response_is_judged_on_its_predictors(name):
    results, new = fit_formula(name, table()), table(30, seed=8)
    full, alone = results.diagnose(new), results.diagnose(new[COLUMNS])
    assert set(alone) < set(full) and alone.outlier[:PLANTED].all()
    new.loc[[0, 20], "y"], new.loc[1, "a"] = np.nan, np.nan
    mixed = results.diagnose(new)
    judged = mixed.drop(index=1).astype(full.dtypes)
    pd.testing.assert_frame_equal(judged.drop(index=[0, 20]), full.drop(index=[0, 1, 20]))
    pd.testing.assert_frame_equal(judged.loc[[0, 20]].dropna(axis=1), alone.loc[[0, 20]])
    assert mixed.iloc[1, :-1].isna().all() and mixed.outlier[1] is pd.NA
    assert results.diagnose(new.assign(y=np.nan)).outlier[2:PLANTED].all()
    with pytest.raises(rr.DataError, match="endog has 29 rows and exog has 30"):
        results.diagnose(new[COLUMNS], new.y[1:])


@each(INVERSE)
def test_a_basis_is_a_function_or_an_array_for_all_rows(name):
    data = table(planted=0)
    data.loc[7, "a"] = np.nan

    def cubic(y):
        return np.column_stack([y, y**2, y**3])

    results = fit_formula(name, data, basis=cubic)
    assert results.slice_means is None
    for basis in (cubic(data.y), cubic(data.y.drop(7)), lambda y: [y, y**2, y**3]):
        assert_close(fit_formula(name, data, basis=basis).params, results.params)
    if name in ROBUST:
        assert_close(results.diagnose(data.drop(7)).iloc[:, :-1], results.diagnostics)
        batch = fit_formula(name, data, basis=lambda y: cubic(y - y.mean()))
        assert "distance" not in batch.diagnose(data.head())


@each(INVERSE)
def test_pure_noise_gives_no_direction_and_the_summary_says_so(name):
    rng = np.random.default_rng(4)
    data = table(planted=0).assign(y=rng.normal(size=100))
    results = fit_formula(name, data, n_components=None, normalize="a")
    assert results.n_components == 0 and results.directions.shape == (4, 0)
    assert results.params.empty and results.bse.empty and results.conf_int().shape == (0, 2)
    assert results.predict(data).to_numpy() == pytest.approx(0, abs=0.3)
    assert "K = 0: the response was not found to depend" in str(results.bootstrap().summary())
    assert results.summary2().tables[1].empty


@each(PLS)
def test_pls_on_pure_noise_predicts_the_mean(name):
    data = table(planted=0).assign(y=np.random.default_rng(4).normal(size=100))
    results = fit_formula(name, data, n_components=None)
    if results.n_components == 0:
        assert "K = 0" in str(results.summary())
    assert results.predict(data).std() < 0.3


@each(ALL)
def test_the_summary_reports_the_fit(name):
    data = table()
    data.loc[[30, 40], "a"] = np.nan
    results = model(name, data.y, data[COLUMNS], missing="drop").fit().bootstrap(50)
    text = str(results.summary(alpha=0.1))
    expected = [
        f"Model: +{name}",
        "No. Observations: +98",
        "Dropped as missing: +2",
        r"\[0.05 +0.95\]",
    ]
    expected.append("independent bootstrap, 50 replicates, 1[06] refits")
    if name in ROBUST:
        excluded = results.weights == 0
        expected.append(rf"No weight: +{excluded.sum()} ")
        expected.append(rf"Only flagged: +{(results.outliers & ~excluded).sum()} ")
        assert results.reasons.notna().equals(excluded)
    if hasattr(results, "n_components"):
        expected.append(rf"Components \(K\): +{results.n_components}, chosen by")
    for pattern in expected:
        assert re.search(pattern, text), pattern
    assert max(map(len, text.splitlines())) <= 80
    flat = results.summary2().tables[1]
    pd.testing.assert_series_equal(flat["Std.Err."], results.bse, check_names=False)


@each(PLS)
def test_the_summary_of_pls_cross_validates_a_given_k(name):
    results = fit(name, *arrays(planted=0), n_components=1).bootstrap(20)
    shown = float(str(results.summary()).split("CV RMSE:")[1].split()[0])
    assert shown == pytest.approx(results.validate().table.loc["cv", "rmse"], abs=1e-4)


def test_a_summary_of_many_predictors_shows_the_most_important():
    x = np.random.default_rng(0).normal(size=(60, 300))
    results = fit("SIMPLS", 5 * x[:, 123] + x[:, 7], x).bootstrap(20)
    shown = results.summary().tables[1].frame
    assert len(shown) == 21 and "x124" in shown.index
    assert "20 of 300 columns with the largest VIP" in str(results.summary())
    assert list(results.summary(top=1).tables[1].frame.index) == ["Intercept", "x124"]
    everything = results.summary(top="all").tables[1].frame
    assert len(everything) == 301
    pd.testing.assert_frame_equal(everything.loc[shown.index], shown)


def test_names_stay_text_in_the_second_summary():
    y, x = arrays()
    results = fit("SIMPLS", y, pd.DataFrame(x, columns=["<b>x</b>", "a_b&c%^{", "a,b", "=1+1"]))
    summary = results.bootstrap(20).summary2()
    assert "<b>x" not in summary.as_html() + summary._repr_html_()
    assert "&lt;b&gt;x" in summary.as_html() and r"a\_b\&c\%" in summary.as_latex()
    assert "<b>x</b>" in str(summary)


def test_a_fit_to_arrays_imports_no_heavy_library():
    code = (
        "import sys, numpy, robreg; x = numpy.random.default_rng(0).normal(size=(30, 3));"
        "robreg.SIMPLS(x[:, 0], x).fit(n_components=1).predict(x);"
        "print({'statsmodels', 'formulaic', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "set()"


@each(["SIR", "TauSIR"])
def test_the_default_slices_are_enough_for_the_directions_asked_for(name):
    results = fit(name, *arrays(n=30, planted=3), n_components=3)
    assert results.directions.shape == (4, 3) and len(results.slice_means) == 4
    assert len(results.test_dimension("asymptotic").table) == 3 and np.isfinite(results.bse).all()
