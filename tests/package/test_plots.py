import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from robreg.datasets import make_index_model, make_regression, make_spectra

plt = pytest.importorskip("matplotlib.pyplot")

NOT_MATH = r"$\bad{$"
PLOTS = {
    "SIR": "coefficients predictions link scree ladle",
    "TauSIR": "coefficients predictions link scree ladle outlier_map distances",
    "SIMPLS": "coefficients predictions loadings vip scree cross_validation scores",
    "RSIMPLS": "coefficients predictions loadings vip scree cross_validation outlier_map distances "
    "scores contributions cell_map",
    "MCDRegression": "coefficients predictions outlier_map distances",
    "TauRegression": "coefficients predictions outlier_map distances",
    "ROBPCA": "loadings scree outlier_map distances scores contributions cell_map",
    "MCD": "outlier_map distances",
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def regression():
    simulation = make_regression(100, 3, 2, contamination=0.05)
    return simulation, rr.TauRegression(simulation.endog, simulation.exog).fit()


@pytest.fixture(scope="module")
def calibration():
    simulation = make_spectra(60, 50, contamination=0.1)
    return rr.RSIMPLS(simulation.endog, simulation.exog).fit(n_components=3)


def points(figure, label):
    (line,) = [line for line in figure.axes[0].lines if line.get_label().strip() == label]
    return line.get_xydata()


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_draws_on_the_given_axes_with_names_as_text(name):
    simulation = make_index_model(80, 4, contamination=0.1)
    data = simulation.data.add_suffix(NOT_MATH).rename(lambda row: f"{row}{NOT_MATH}")
    y, x = data.iloc[:, 0], data.iloc[:, 1:]
    model = getattr(rr, name)(*([x] if name in ("MCD", "ROBPCA") else [y, x]))
    results = model.fit(**({"n_components": 2} if "scree" in PLOTS[name] else {}))
    figure, axes = plt.subplots(len(PLOTS[name].split()), dpi=30)
    for plot, ax in zip(PLOTS[name].split(), axes, strict=True):
        assert getattr(results, f"plot_{plot}")(ax=ax) is figure
        assert ax.has_data() and ax.get_xlabel()
    figure.savefig(io.BytesIO())  # fails on a name that is read as mathematics
    assert plt.get_fignums() == [figure.number]


def test_the_outlier_map_shows_diagnostics_cutoffs_and_the_furthest_rows(regression):
    simulation, results = regression
    figure = results.plot_outlier_map(n_labels=5)
    ax, shown = figure.axes[0], ["leverage_distance", "residual_distance"]
    np.testing.assert_array_equal(
        points(figure, "no weight"), results.diagnostics[shown][results.weights == 0]
    )
    assert ax.lines[0].get_ydata()[0] == results.cutoffs["residual_distance"]
    assert ax.lines[1].get_xdata()[0] == results.cutoffs["leverage_distance"]
    assert sorted(map(int, texts(ax.texts))) == np.flatnonzero(simulation.outliers).tolist()


def test_the_outlier_map_of_new_spectra(calibration):
    new = make_spectra(20, 50, contamination=0.1, rng=1)
    found = calibration.diagnose(new.exog)
    figure = calibration.plot_outlier_map(diagnostics=found, n_labels=2)
    assert figure.axes[0].get_ylabel() == "Orthogonal distance"
    assert sorted(map(int, texts(figure.axes[0].texts))) == np.flatnonzero(new.outliers).tolist()


def test_a_calibration_is_plotted_in_and_out_of_sample(calibration):
    new = make_spectra(20, 50, rng=1).data
    figure, found = calibration.plot_predictions(new=new), calibration.validate(new)
    first = found.predictions.query("split == 0 and weight > 0")
    for name, title in [("cv", "cross-validation"), ("test", "test")]:
        drawn = points(figure, f"{title}, RMSE {found.table.loc[name, 'rmse']:.3g}")
        np.testing.assert_array_equal(drawn, first[first.set == name][["reference", "predicted"]])
    assert len(points(figure, "no weight")) == np.sum(calibration.weights == 0)


def test_classes_are_plotted_as_a_confusion_table():
    simulation = make_spectra(60, 50)
    labels = np.where(simulation.endog > simulation.endog.median(), NOT_MATH, "low")
    results = rr.RSIMPLS(labels, simulation.exog).fit()
    figure, counts = results.plot_predictions(), results.validate().confusion.loc["cv"].to_numpy()
    figure.savefig(io.BytesIO())
    assert list(map(float, texts(figure.axes[0].texts))) == counts[counts > 0].round(1).tolist()


def test_a_huge_cell_is_drawn_and_labelled():
    simulation = make_regression(60, 3)
    x, y = simulation.exog.to_numpy(copy=True), simulation.endog.to_numpy(copy=True)
    x[7, 0] = y[7] = 1e300
    results = rr.TauRegression(y, x).fit()
    for plot in [results.plot_outlier_map, results.plot_distances, results.plot_predictions]:
        figure = plot()
        figure.savefig(io.BytesIO(), dpi=30)
        assert "7" in texts(figure.axes[0].texts)


def test_classical_distances_are_mahalanobis_distances():
    x = make_regression(100, 3, contamination=0.1).exog
    results = rr.MCD(x).fit()
    centred = (x - x.mean()).to_numpy()
    classical = np.sqrt(np.sum(centred @ np.linalg.inv(x.cov()) * centred, axis=1))
    expected = np.column_stack([classical, results.distances])[results.weights == 0]
    np.testing.assert_allclose(points(results.plot_distances(), "no weight"), expected)


def test_coefficients_of_the_chosen_response(regression):
    _, results = regression
    figure = results.plot_coefficients(equation="y2", alpha=0.1)
    ax = figure.axes[0]
    np.testing.assert_array_equal(points(figure, "y2")[:, 0], results.coef["y2"])
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_array_equal(bars, results.equation("y2").conf_int(0.1)[1:])
    assert texts(ax.get_yticklabels()) == ["x1", "x2", "x3"]


def test_spectra_are_drawn_over_wavelength(calibration):
    figure = calibration.plot_coefficients()
    expected = np.column_stack([np.arange(1100, 1200, 2), np.ravel(calibration.coef)])
    np.testing.assert_array_equal(points(figure, "y"), expected)
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == calibration.conf_int()[1:].to_numpy().max()
    np.testing.assert_array_equal(points(calibration.plot_vip(), "VIP")[:, 1], calibration.vip)


def test_predictions_of_the_chosen_response(regression):
    simulation, results = regression
    expected = np.column_stack([simulation.endog["y2"], results.fittedvalues["y2"]])
    drawn = points(results.plot_predictions(response=1), "regular")
    np.testing.assert_array_equal(drawn, expected[~results.outliers & (results.weights > 0)])


def test_the_link_follows_the_true_curve():
    simulation = make_index_model(1000, 4, noise=0.2, contamination=0.1)
    results = rr.TauSIR(simulation.endog, simulation.exog).fit(n_components=1)
    index, curve = points(results.plot_link(), "link").T
    assert np.abs(curve - index - index**3 / 10)[np.abs(index) < 1.5].max() < 0.3


def test_two_indices_get_a_surface_unless_one_is_chosen():
    simulation = make_index_model(300, 4, 2, contamination=0)
    results = rr.SIR(simulation.endog, simulation.exog).fit(n_components=2)
    figure = results.plot_link()
    bands, rows = figure.axes[0].collections
    np.testing.assert_array_equal(rows.get_offsets(), results.indices)
    paths = bands.get_paths()
    middle = paths[len(paths) // 2].vertices
    low, high = bands.levels[len(paths) // 2 :][:2]
    assert abs(np.median(results.link(middle)) - (low + high) / 2) < high - low
    assert figure.axes[1].get_ylabel() == "y"
    assert results.plot_link(direction="dir2").axes[0].get_xlabel() == "Index 2"
    assert results.plot_link(plt.figure().add_subplot(projection="3d")).axes[0].get_zlabel() == "y"


def test_rows_that_are_only_flagged_are_told_from_those_with_no_weight():
    simulation = make_regression(2000, 3, contamination=0.05)
    results = rr.TauRegression(simulation.endog, simulation.exog).fit()
    figure, excluded = results.plot_outlier_map(), results.weights == 0
    assert len(points(figure, "no weight")) == excluded.sum()
    assert len(points(figure, "only flagged")) == (results.outliers & ~excluded).sum()


def test_every_level_of_a_large_factor_is_labelled():
    data = make_regression(400, 1).data.assign(year=1900 + np.arange(400) % 50)
    results = rr.TauRegression.from_formula("y ~ C(year)", data).fit().bootstrap(20)
    labels = texts(results.plot_coefficients().axes[0].get_yticklabels())
    assert labels == results.param_names[1:]


def test_classes_are_named_on_the_axis():
    simulation = make_index_model(200, 4)
    classes = pd.qcut(simulation.endog, 3, labels=["low", "middle", "high"])
    figure = rr.TauSIR(classes, simulation.exog).fit(n_components=1).plot_link()
    names = texts(figure.axes[0].get_yticklabels())
    assert [names[int(code)] for code in points(figure, "link")[[0, -1], 1]] == ["low", "high"]


def test_a_wrong_choice_is_named_and_leaves_no_figure(regression):
    _, results = regression
    with pytest.raises(ValueError, match="y must be one of.*residual_distance"):
        results.plot_outlier_map(y="residual")
    with pytest.raises(ValueError, match="equation must be one of.*y2"):
        results.plot_coefficients(equation="fat")
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_says_what_to_install():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from robreg.plots.canvas import axes; axes(None)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert b"pip install matplotlib" in run.stderr


def test_coefficients_are_drawn_without_the_training_rows():
    simulation = make_regression(60, 3)
    results = rr.SIMPLS(simulation.endog, simulation.exog).fit(n_components=2)
    expected = points(results.plot_coefficients(), "y")
    results.remove_data()
    np.testing.assert_array_equal(points(results.plot_coefficients(), "y"), expected)


def test_a_response_named_by_a_number_is_plotted_under_its_own_name():
    simulation = make_regression(100, 3, 2)
    results = rr.TauRegression(simulation.endog.set_axis([1, 2], axis=1), simulation.exog).fit()
    for name in (1, 2):
        (ax,) = results.plot_coefficients(equation=name).axes
        assert ax.get_xlabel().startswith(f"{name}: slope")
        np.testing.assert_array_equal(ax.lines[0].get_xdata(), results.coef[name])


def test_a_fit_without_predictors_has_no_distances_to_plot(regression):
    results = rr.TauRegression.from_formula("y1 ~ 1", regression[0].data).fit()
    with pytest.raises(rr.DataError, match="no predictors"):
        results.plot_distances()


@pytest.mark.parametrize("term", ["ever:C(year, Treatment(2002))", "year"])
def test_an_event_study_has_the_periods_on_its_axis_and_the_reference_at_zero(term):
    unit, period = np.divmod(np.arange(160), 4)
    data = pd.DataFrame({"unit": unit, "year": 2001 + period, "ever": unit % 2})
    data["y"] = data.ever * period + np.random.default_rng(0).normal(size=160)
    formula = "y ~ ever * C(year, Treatment(2002)) | unit + year"
    results = rr.TauRegression.from_formula(formula, data).fit()
    (ax,) = results.plot_coefficients(term=term).axes
    estimates, reference = (line.get_xydata() for line in ax.lines[:2])
    np.testing.assert_allclose(estimates, np.c_[[2001, 2003, 2004], results.params[-3:]])
    assert reference.tolist() == [[2002, 0]] and ax.get_xlabel() == "year"
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2001", "2002", "2003", "2004"]
    limits = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(limits, results.conf_int()[-3:])
    with pytest.raises(rr.DataError, match="terms with factors are 'ever:C"):
        results.plot_coefficients(term="month")
