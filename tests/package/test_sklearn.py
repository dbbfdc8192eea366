import inspect

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from robreg.datasets import make_index_model, make_regression, make_spectra

pytest.importorskip("sklearn")

from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from robreg import sklearn as estimators

MODELS = [name for name in estimators.__all__ if not name.endswith("Classifier")]


# Some of the checks' data lie exactly on a plane. The array API check needs a setting of SciPy's.
@pytest.mark.filterwarnings("ignore::robreg.ExactFitWarning")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learns_checks(name):
    # A sampling weight is no count of copies: a heavy row gets no more say in what is an outlier.
    copies = {"check_sample_weight_equivalence_on_dense_data": "weights are not frequencies"}
    estimator = getattr(estimators, name)()
    outcomes = check_estimator(estimator, expected_failed_checks=copies, on_skip=None)
    unmet = {outcome["check_name"] for outcome in outcomes if outcome["status"] != "passed"}
    assert unmet <= {"check_array_api_input", *copies} and len(outcomes) > 40


@pytest.mark.parametrize("name", MODELS)
def test_the_parameters_are_the_options_of_the_model(name):
    options = set(inspect.signature(getattr(rr, name).fit).parameters)
    others = {"self", "rng", "cov_type", "cov_kwds", "groups", "normalize", "keep"}
    own = set(getattr(estimators, name)().get_params()) - {"random_state", "missing"}
    assert own == options - others


def test_defaults_that_are_spelt_out_are_not_refused_as_useless():
    """Estimators that 0.5.0 pickled hold these values, and are cloned and fitted again."""
    sample = make_regression(n=60, p=3)
    spelt = estimators.RSIMPLS(2, rule="near-minimum", regression="mcd")
    plain = estimators.RSIMPLS(2).fit(sample.exog, sample.endog)
    assert np.array_equal(spelt.fit(sample.exog, sample.endog).coef_, plain.coef_)
    with pytest.raises(ValueError, match="rule= cannot affect"):
        spelt.set_params(rule="one-se").fit(sample.exog, sample.endog)


@pytest.mark.parametrize("name", MODELS)
def test_sampling_weights_reach_the_model(name):
    simulation = make_regression(100, 4, contamination=0.1)
    x, y, weights = simulation.exog, simulation.endog, 1.0 + np.arange(100) % 5
    data = (x,) if name in ("MCD", "ROBPCA") else (y, x)
    found = getattr(estimators, name)().fit(x, y, sample_weight=weights).results_.params
    np.testing.assert_allclose(found, getattr(rr, name)(*data, sample_weight=weights).fit().params)
    assert not np.array_equal(found, getattr(rr, name)(*data).fit().params)


@pytest.mark.parametrize("name", ["SIMPLS", "RSIMPLS"])
def test_groups_and_the_search_for_k_reach_pls_through_a_pipeline(name):
    simulation = make_spectra(120, 50, 3)
    pipeline = make_pipeline(StandardScaler(), getattr(estimators, name)(max_components=2))
    pipeline.fit(
        simulation.exog, simulation.endog, **{f"{name.lower()}__groups": np.arange(120) % 6}
    )
    assert pipeline[-1].n_components_ == 2
    assert pipeline[-1].results_.cross_validate().method == "6-fold cross-validation"


@pytest.mark.parametrize("name", ["SIMPLS", "RSIMPLS", "MCDRegression", "TauRegression"])
@pytest.mark.parametrize("n_responses", [1, 2])
def test_a_regressor_is_the_model_with_scikit_learns_shapes(name, n_responses):
    simulation = make_regression(100, 4, n_responses, contamination=0.1)
    x, y = simulation.exog, simulation.endog
    regressor = getattr(estimators, name)().fit(x, y)
    np.testing.assert_allclose(regressor.predict(x), getattr(rr, name)(y, x).fit().predict(x))
    np.testing.assert_allclose(regressor.predict(x), x @ regressor.coef_.T + regressor.intercept_)
    assert regressor.coef_.shape == LinearRegression().fit(x, y).coef_.shape
    assert regressor.results_.model.exog_names == list(x.columns)


def test_a_grid_search_finds_the_number_of_components():
    simulation = make_spectra(120, 50, 3, contamination=0.1)
    grid = {"n_components": [1, 2, 3]}
    search = GridSearchCV(estimators.RSIMPLS(), grid, scoring="neg_median_absolute_error", cv=3)
    assert search.fit(simulation.exog, simulation.endog).best_params_ == {"n_components": 3}
    new = make_spectra(200, 50, 3, rng=1)
    assert search.best_estimator_.score(new.exog, new.endog) > 0.97


def test_a_pipeline_carries_feature_names():
    simulation = make_index_model(400, 5, contamination=0.1)
    pipeline = make_pipeline(StandardScaler(), estimators.TauSIR(1)).set_output(transform="pandas")
    indices = pipeline.fit_transform(simulation.exog, simulation.endog)
    assert list(indices.columns) == ["tausir0"]
    assert list(pipeline[-1].feature_names_in_) == list(simulation.exog.columns)
    assert indices["tausir0"].corr((simulation.exog @ simulation.truth)["dir1"]) > 0.95
    with pytest.raises(ValueError, match="feature names"):
        pipeline[-1].transform(simulation.exog.iloc[:, ::-1])


@pytest.mark.parametrize("labels", [["a", "b", "c"], [3, 1, 2]])
def test_a_categorical_response_stays_categorical(labels):
    simulation = make_index_model(150, 4)
    classes = pd.qcut(simulation.endog, 3, labels=labels)
    transformer = estimators.SIR(1).fit(simulation.exog, classes)
    assert set(transformer.results_.model.classes) == set(labels)


def test_the_detector_flags_what_the_model_flags():
    simulation = make_regression(200, 4, contamination=0.1)
    flagged = estimators.MCD().fit_predict(simulation.exog) == -1
    assert flagged[simulation.outliers].all()
    assert flagged.tolist() == rr.MCD(simulation.exog).fit().outliers.tolist()


@pytest.mark.parametrize("name", ["SIMPLS", "RSIMPLS", "ROBPCA"])
def test_a_pipeline_takes_missing_cells_only_if_asked(name):
    simulation = make_spectra(80, 60, 3)
    x, y = simulation.exog, simulation.endog
    holed = x.mask(np.random.default_rng(0).random(x.shape) < 0.05)
    with pytest.raises(ValueError, match="NaN"):
        getattr(estimators, name)(3).fit(holed, y)
    pipeline = make_pipeline(StandardScaler(), getattr(estimators, name)(3, missing="impute"))
    scores = pipeline.fit(holed, y).transform(holed)
    assert np.abs(scores - pipeline.transform(x)).max() < 0.1 * scores.std()


@pytest.mark.parametrize("scale", [False, True])
def test_robpca_has_what_pca_has(scale):
    x = make_spectra(300, 50, 3).exog.to_numpy()
    robust, classical = estimators.ROBPCA(3, scale=scale).fit(x), PCA(3).fit(x)
    np.testing.assert_allclose(robust.mean_, classical.mean_, atol=0.2 * x.std())
    assert (robust.inverse_transform(robust.transform(x)) - x).std() < 0.1 * x.std()
    z = x / (robust.results_.x_scale if scale else 1)
    ratios = PCA(3).fit(z[robust.results_.weights > 0]).explained_variance_ratio_
    np.testing.assert_allclose(robust.explained_variance_ratio_, ratios, atol=0.02)


@pytest.mark.parametrize("name", ["TauRegression", "MCDRegression", "SIR", "TauSIR"])
def test_a_dummy_that_is_zero_in_the_training_rows_counts_for_nothing(name):
    simulation = make_regression(80, 3)
    x, y = np.asarray(simulation.exog), simulation.endog
    options, method = ({"n_components": 1}, "transform") if "SIR" in name else ({}, "predict")
    without = getattr(estimators, name)(**options).fit(x, y)
    padded = getattr(estimators, name)(**options).fit(np.c_[np.zeros(80), x], y)
    expected = getattr(without.results_, method)(x)
    np.testing.assert_allclose(getattr(padded, method)(np.c_[np.ones(80), x]), expected)


def test_classes_stay_where_pickled_pipelines_look_for_them():
    homes = {name: getattr(estimators, name).__module__ for name in estimators.__all__}
    wide = {name for name in homes if "PLS" in name or name == "ROBPCA"}
    for name, home in homes.items():
        assert home == f"robreg.sklearn.{'spectra' if name in wide else 'tables'}"
