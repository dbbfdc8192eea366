"""Difference in differences, event studies and lags, checked against dummies and least squares."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import robreg as rr
from robreg.regression.identification import Levels, are_estimable, null_effects


def panel(units=40, periods=6):
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(units * periods), periods)
    data = pd.DataFrame({"id": unit, "t": t, "x": rng.normal(size=len(t))})
    data = data.assign(ever=1 * (unit < units // 2), after=1 * (t > 2), g=unit % 4)
    effects = rng.normal(size=units)[unit] + rng.normal(size=periods)[t]
    return data.assign(y=data.x + 2 * data.ever * data.after + effects + rng.normal(size=len(t)))


def model(formula, data):
    return rr.TauRegression.from_formula(formula, data)


def reloaded(results, **options):
    results.save(file := io.BytesIO(), **options)
    return rr.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("units", [40, 400])
@pytest.mark.parametrize("effects", ["id + t", "id + after", "ever + after"])
def test_absorbed_main_effects_are_left_out(effects, units):
    data = panel(units)
    textbook = model(f"y ~ x + ever * after | {effects}", data).fit()
    bare = model(f"y ~ x + I(ever * after) | {effects}", data).fit()
    assert textbook.params[["ever", "after"]].isna().all()
    np.testing.assert_allclose(textbook.params.dropna(), bare.params)
    np.testing.assert_allclose(reloaded(textbook).predict(data), bare.fittedvalues)


@pytest.mark.parametrize(
    "right",
    ["ever:C(t)", "C(id):t", "C(g):t + ever:after", "C(ever):C(after)", "I(id * 1e9) + I(x + t)"],
)
def test_the_columns_left_and_the_dummies_have_the_span_of_all(right):
    data = panel()
    ours = model(f"y ~ x + {right} | id + t", data).exog
    dummies = smf.ols("y ~ C(id) + C(t)", data).exog
    whole = smf.ols(f"y ~ x + {right.replace(' * 1e9', '')} + C(id) + C(t)", data).exog
    assert ours.shape[1] == np.linalg.matrix_rank(whole) - dummies.shape[1]
    both = np.column_stack([ours, dummies])
    np.testing.assert_allclose(both @ np.linalg.lstsq(both, whole, rcond=None)[0], whole, atol=1e-8)


def test_a_wild_cell_does_not_change_what_is_absorbed():
    data = panel()
    data.loc[7, "x"] = 1e12
    assert model("y ~ x + ever * after | id + t", data).exog_names == ["x", "ever:after"]


def test_an_event_study_keeps_its_reference_period():
    names = model("y ~ ever:C(t, Treatment(2)) | id + t", panel()).exog_names
    assert [name[-2] for name in names] == list("01345")


def test_a_prediction_that_needs_an_absorbed_term_is_nan():
    data = panel()
    results = model("y ~ x + ever * after | id + t", data).fit()
    assert results.predict(data.assign(after=0)).isna().equals(data.after == 1)


@pytest.mark.parametrize("term", ["id[t]", "id[[t]]", "t + id[t, x]"])
def test_varying_slopes_are_refused_with_their_spelling(term):
    with pytest.raises(rr.DataError, match=r"trend.*C\(id\):t \| id"):
        model(f"y ~ x | {term}", panel())


@pytest.mark.parametrize(
    "times", [lambda t: t, lambda t: 1990.0 + 5 * t, lambda t: pd.Period("2020Q3") + t]
)
@pytest.mark.parametrize("offset", [1, 2, -1])
def test_a_lag_stays_within_units_and_respects_gaps(times, offset):
    data = panel().sample(frac=0.8, random_state=0)
    earlier = data[["id", "x"]].assign(t=data.t + offset)
    expected = data.merge(earlier, "left", ["id", "t"]).x_y.dropna()
    data = data.assign(t=data.t.map(times)).set_index(["id", "t"])
    results = model(f"y ~ lag(x, {offset})", data).fit()
    np.testing.assert_array_equal(results.model.exog[:, 0], expected)
    np.testing.assert_allclose(reloaded(results).predict(data).dropna(), results.fittedvalues)


def test_new_rows_keep_the_period_of_the_fit():
    data = panel().set_index(["id", "t"])
    results = model("y ~ lag(x) + ever:C(t) | id", data).fit()
    assert results.predict(data.query("t in (1, 3)")).isna().all()
    assert results.predict(data.query("t in (2, 3)")).notna().sum() == 40


@pytest.mark.parametrize(
    "data",
    [
        panel(),
        panel().set_index(["id", "after"]),
        panel().assign(t=lambda it: pd.to_datetime(it.t, unit="D")).set_index(["id", "t"]),
    ],
)
def test_a_lag_without_units_and_times_is_refused(data):
    with pytest.raises(rr.DataError, match="index of unit and time"):
        model("y ~ lag(x) | id", data)


@pytest.mark.parametrize("term", ["key", "C(key)", "I(key + 1)"])
@pytest.mark.parametrize("start", [10**16, 10**30])
def test_long_ids_stay_distinct(term, start):
    data = panel().assign(key=lambda it: [start + number for number in it.id])
    results = model(f"y ~ x | {term}", data).fit()
    np.testing.assert_allclose(results.predict(data), model("y ~ x | id", data).fit().fittedvalues)


def test_ids_that_floats_have_merged_are_refused():
    with pytest.raises(rr.DataError, match="floats merge them"):
        model("y ~ x | key", panel().eval("key = id + 1e17"))


def test_an_ordered_factor_from_arrow_keeps_its_order():
    pyarrow = pytest.importorskip("pyarrow")
    data = panel().assign(size=lambda it: pd.Categorical.from_codes(it.t % 3, ["s", "m", "l"]))
    data = pyarrow.Table.from_pandas(data).to_pandas(types_mapper=pd.ArrowDtype)
    assert model("y ~ size", data).exog_names == ["size[T.m]", "size[T.l]"]


def dummies_of(levels):
    return levels.total(np.eye(levels.edges[-1]))


@pytest.mark.parametrize(
    "ways",
    ["id", "id, t", "g, t, id", "g, t, 6 * g + t", "id, t, 6 * g + t", "id, t % 3 + 3 * g"],
)
def test_the_rank_of_nested_and_disconnected_effects(ways):
    levels = Levels.number(np.column_stack([panel().eval(way) for way in ways.split(", ")]))
    assert levels.edges[-1] - levels.redundant == np.linalg.matrix_rank(dummies_of(levels))


@pytest.mark.parametrize("ways", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_estimable_rows_are_those_in_the_span_of_the_training_rows(ways, seed):
    rng = np.random.default_rng(seed)
    levels = Levels.number(rng.integers(12, size=(12 * ways - 5, ways)))
    codes = rng.integers(np.diff(levels.edges), size=(500, ways))
    old, rows = dummies_of(levels), dummies_of(Levels.number(codes, levels.edges))
    spanned = np.abs(rows - rows @ np.linalg.pinv(old) @ old).max(axis=1) < 1e-8
    np.testing.assert_array_equal(are_estimable(codes, null_effects(levels)), spanned)


def test_a_long_chain_of_movers_is_connected_and_two_chains_are_not():
    worker = np.arange(4000) // 4
    data = pd.DataFrame({"id": worker, "firm": worker + np.arange(4000) % 2 + (worker >= 500)})
    rows = model("y ~ 1 | id + firm", data.assign(y=np.arange(4000)))._sample
    new = pd.DataFrame({"id": [0, 0, 999], "firm": [500, 501, 501]})
    assert rows.exog.read(new, "new").complete.tolist() == [True, False, True]


def test_a_singleton_is_predicted_as_nan():
    data = panel().iloc[:-5]
    predicted = model("y ~ x + C(id):t | id", data).fit().predict(data)
    assert predicted.isna().tolist() == [False] * 234 + [True]


def test_every_refit_holds_a_unit_that_a_term_needs():
    results = model("y ~ x + I(id == 3):after | id + t", panel()).fit()
    assert results._draws.failed == 0 and results.bse.notna().all()


def test_effects_alone_give_intervals_after_the_data_are_removed():
    data = panel()
    results = model("y ~ 1 | id", data).fit()
    after = reloaded(results, remove_data=True).get_prediction(data).summary_frame()
    pd.testing.assert_frame_equal(after, results.get_prediction(data).summary_frame())
    assert np.isfinite(after).all(axis=None)


def test_r_squared_within_is_that_of_the_rows_that_are_not_outliers():
    data = panel().eval("w = 1 + g")
    data.loc[::25, "y"] += 50
    results = rr.TauRegression.from_formula("y ~ x | id + t", data, sample_weight="w").fit()
    rest = data[~results.outliers]
    effects, full = (
        smf.wls(f"y ~ C(id) + C(t){more}", rest, weights=rest.w).fit() for more in ("", " + x")
    )
    assert results.rsquared_within == pytest.approx(1 - full.ssr / effects.ssr, abs=0.01)
    assert reloaded(results, remove_data=True).rsquared_within == results.rsquared_within
    assert np.isnan(model("y ~ x", data).fit().rsquared_within)


def test_r_squared_is_centred_when_dummies_span_the_constant():
    data = panel().eval("y = y + 100")
    coded, plain = (model(f"y ~ x + C(g){end}", data).fit() for end in (" - 1", ""))
    assert coded.rsquared == pytest.approx(plain.rsquared, abs=1e-3)


@pytest.mark.parametrize(
    ("right", "named"),
    [
        ("x + odd", "odd = 1 (4 of 12)"),
        ("x + C(1 - odd)", "C(1 - odd) = 0 (4 of 12)"),
        ("x | pair", "pair = 0 (4 of 12)"),
        ("x", "the cluster of row 0 (4 of 12)"),
    ],
)
def test_the_summary_names_a_group_that_loses_over_a_quarter_of_its_rows(right, named):
    data = panel().eval("pair = id // 2").eval("odd = 1 * (pair == 0)")

    def note(count):
        spoilt = data.assign(x=data.x + 1e4 * (data.index < count) * (data.index + 1))
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "pair"}}
        results = reloaded(model(f"y ~ {right}", spoilt).fit(**clustered), remove_data=True)
        return " ".join(str(results.summary()).split()).partition("Over a quarter")[2]

    assert f"in: {named}. " in note(4) and not note(3)


def test_an_effect_that_is_nested_in_another_changes_nothing():
    data = panel(200, 2).eval("industry = id // 2")
    plain, nested = (model(f"y ~ x | {it}", data).fit() for it in ("id + t", "id + industry + t"))
    assert nested.df_resid == plain.df_resid == 400 - plain.n_outliers - 1 - 201
    np.testing.assert_allclose([nested.params, nested.bse], [plain.params, plain.bse], rtol=0.01)


@pytest.mark.parametrize(("units", "effects"), [(40, "id + t"), (1000, "t + g")])
def test_the_order_of_the_effects_does_not_matter(units, effects):
    data, backward = panel(units), " + ".join(effects.split(" + ")[::-1])
    first, second = (model(f"y ~ x | {it}", data).fit() for it in (effects, backward))
    np.testing.assert_allclose(second.weights, first.weights, atol=1e-8)
    np.testing.assert_allclose(second.predict(data), first.predict(data), atol=1e-8)


@pytest.mark.parametrize("sizes", [[1, 2, 3, 4], [31, 32, 33, 34, 101]])
def test_the_polish_of_one_way_takes_out_the_medians(sizes):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    table = rng.normal(size=(len(codes), 2)).round(1)
    left, effects = Levels.number(codes[:, None]).polish(table)
    np.testing.assert_allclose(effects, pd.DataFrame(table).groupby(codes).median(), atol=1e-15)
    np.testing.assert_allclose(left, table - effects[codes], atol=1e-15)


def test_a_projection_with_slopes_is_least_squares_on_predictors_and_dummies():
    data, weights = panel().sample(frac=0.7, random_state=0), np.linspace(0.01, 1, 168)
    levels, x = Levels.number(data[["t", "id"]].to_numpy()), [data.x, data.ever * data.after]
    left = levels.demean(data.y.to_numpy()[None], weights, np.array(x))[0][0]
    exact = smf.wls("y ~ x + ever:after + C(id) + C(t)", data, weights=weights).fit()
    np.testing.assert_allclose(left, exact.resid, atol=1e-7)


def test_an_exact_fit_beside_effects_is_found_among_outliers():
    data = panel().eval("y = 2 * x + id ** 0.5 - t ** 2")
    data.loc[::17, "y"] += 3
    with pytest.warns(rr.ExactFitWarning):
        results = model("y ~ x | id + t", data).fit()
    assert results.params["x"] == pytest.approx(2, abs=1e-8)
    assert results.outliers.tolist() == (data.index % 17 == 0).tolist()
