"""Marginal effects by variable, checked against differences of `predict`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

import robreg as rr
from tests.regression.test_panels import panel, reloaded

FORMULA = "y ~ np.log(x) * d + z + I(z**2) + C(k, Treatment(1)) + g * z"


def table(n=300):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(0, 0.5, n), "z": rng.normal(1, 0.5, n)})
    data = data.assign(d=rng.integers(2, size=n), k=rng.integers(3, size=n))
    data = data.assign(g=rng.choice(list("abc"), n), w=rng.uniform(1, 3, n))
    index = np.log(data.x) * (1 + data.d) + data.z**2 + data.k / 2 + (data.g == "b")
    return data.assign(y=index + index**2 / 10 + rng.normal(0, 0.5, n))


def fit(formula=FORMULA, data=None, **options):
    return rr.TauRegression.from_formula(
        formula, table() if data is None else data, **options
    ).fit()


@pytest.mark.parametrize("name", ["TauRegression", "MCDRegression", "TauSIR", "SIR"])
def test_effects_agree_with_differences_of_predict(name):
    data = table()
    data.loc[3, "z"] = 999.0 if name != "SIR" else 1.0
    model = getattr(rr, name).from_formula(FORMULA, data, sample_weight="w")
    results = model.fit(**{"n_components": 1} if "SIR" in name else {})
    rows = data if name == "SIR" else data[results.weights > 0]

    def change(column, low, high):
        first, second = (results.predict(rows.assign(**{column: it})) for it in (low, high))
        return np.average(second - first, weights=rows.w)

    expected = {
        "x": change("x", rows.x - 1e-6, rows.x + 1e-6) / 2e-6,
        "d": change("d", 0, 1),
        "z": change("z", rows.z - 1e-6, rows.z + 1e-6) / 2e-6,
        "C(k, Treatment(1))[T.0]": change("k", 1, 0),
        "C(k, Treatment(1))[T.2]": change("k", 1, 2),
        "g[T.b]": change("g", "a", "b"),
        "g[T.c]": change("g", "a", "c"),
    }
    effects = reloaded(results).get_margeff()
    # TauSIR's link levels off at the extreme rows, which so have no one derivative.
    tolerance = 0.01 if name == "TauSIR" else 1e-5
    assert effects.params.to_dict() == pytest.approx(expected, rel=tolerance)
    assert (effects.bse > 0).all()


@pytest.mark.parametrize(
    ("options", "z", "d"),
    [
        ({"at": "mean"}, np.mean, np.mean),
        ({"at": "median"}, np.median, np.median),
        ({"at": "zero"}, lambda _: 0, lambda _: 0),
        ({"atexog": {"z": 2}}, lambda _: 2, np.mean),
        ({"at": "mean", "atexog": {2: 1}}, np.mean, lambda _: 1),
    ],
)
def test_at_and_atexog(options, z, d):
    data = table()
    results = fit("y ~ z * d + I(z**2)", data)
    rows, effects = data[results.weights > 0], results.get_margeff(**options)
    test = results.t_test([[0, 1, 0, 2 * z(rows.z), d(rows.d)], [0, 0, 1, 0, z(rows.z)]])
    np.testing.assert_allclose(effects.margeff, test.effect, rtol=1e-6)
    np.testing.assert_allclose(effects.margeff_se, test.sd, rtol=1e-6)


def test_bad_options_are_named():
    results = fit()
    with pytest.raises(ValueError, match="atexog has 'age'. The variables are 'x'"):
        results.get_margeff(atexog={"age": 30})
    with pytest.raises(rr.DataError, match="'g' has the level 'q'"):
        results.get_margeff(atexog={"g": "q"})
    with pytest.raises(ValueError, match="at"):
        results.get_margeff(at="modal")


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x + I(x > 0)", ["x", "I(x > 0)"]),
        ("x + lag(x) + I(x * after)", ["x", "lag(x)", "after"]),
        ("x + I(day.dt.day * x)", ["x", "I(day.dt.day * x)"]),
        ("x + ever * after | id + t", ["x"]),
        ("x + C(id):t | id + t", ["x"]),
        ("x + I((t > 0) * x)", ["x"]),
    ],
)
def test_steps_and_lags_are_variables_and_what_is_not_estimable_is_left_out(right, names):
    data = panel().assign(day=lambda it: pd.to_datetime(it.t, unit="D"))
    results = fit(f"y ~ {right}", data.set_index(["id", "t"]))
    assert results.get_margeff().param_names == names


def test_arrays_matrices_and_several_responses_give_their_slopes():
    data = table()
    both = data[["x", "z"]].to_numpy()
    for results in (
        rr.TauRegression(data[["y", "w"]], both).fit(),
        fit("y ~ X", context={"X": both}),
    ):
        slopes = np.asarray(results.coef).T.ravel()
        np.testing.assert_allclose(results.get_margeff().params, slopes)


def test_effects_stand_beside_other_fits():
    fits = [smf.ols("y ~ x + z", table()).fit(), effects := fit().get_margeff()]
    stargazer = pytest.importorskip("stargazer.stargazer").Stargazer([effects])
    etable = pytest.importorskip("maketables").ETable(
        rr.for_maketables([effects]), coef_fmt="b:.3f"
    )
    columns = summary_col(fits, "%.3f", info_dict={"N": lambda it: f"{it.nobs:.0f}"})
    assert list(columns.tables[0]) == ["y I", "y II"] and etable.df.columns[0][0] == "y"
    assert "Dependent variable: y" in stargazer.render_html()
    for text in (str(columns), stargazer.render_html(), etable.df.to_string()):
        assert f"{effects.params['x']:.3f}" in text and "300" in text


@pytest.mark.parametrize("at", ["overall", "median"])
def test_an_index_model_of_a_plane_has_the_errors_of_the_regression(at):
    data = table(2000)
    data["y"] = data.z + data.z**2 + data.d + np.random.default_rng(1).normal(size=2000)
    formula = "y ~ z + I(z**2) + d"
    effects = rr.TauSIR.from_formula(formula, data).fit(n_components=1).get_margeff(at)
    expected = fit(formula, data).get_margeff(at)
    np.testing.assert_allclose(effects.params, expected.params, rtol=0.1)
    assert np.all((effects.bse > 0.9 * expected.bse) & (effects.bse < 3 * expected.bse))
