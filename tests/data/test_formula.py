"""Formulas: the right matrix for the training rows, and the same recipe for new ones."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import robreg as rr
from robreg.data.base_variables import base_variables
from tests.base.helpers import COLUMNS, assert_close, table

FORMULAS = [
    "a + b:c + I(d**2)",
    "a * g",
    "a:g + b",
    "g:C(firm % 2) + a",
    "g * C(firm % 2) * a",
    "g / a",
    "(a + b + c)**2 - a:b",
    "C(g, Treatment('west')) + np.exp(a)",
    "C(g, contr.sum) + C(firm % 4, contr.helmert)",
    "C(g, levels=['west', 'north', 'south'])",
    "center(a) + scale(b) + standardize(c) + poly(d, 3)",
    "bs(a, df=5) + cr(b, df=3, constraints='center'):g",
    "{a + b} + Q('c') + center(data=d)",
    "b:a + 1 + a:b + (c + d):g + c",
    "a * b - b + c - a + a -- d +- c",
    "C(g, spans_intercept=False) + a",
    "a * C(g, spans_intercept=False)",
]


def design(formula, data, **arguments):
    model = rr.SIMPLS.from_formula(formula, data, **arguments)
    return pd.DataFrame(model.exog, model.row_labels, model.exog_names)


def assert_predicts_rows_alone(formula, data, **arguments):
    results = rr.SIMPLS.from_formula(formula, data, **arguments).fit(n_components=1)
    for rows in ([40], [70, 12, 55]):
        assert_close(results.predict(data.loc[rows]), results.fittedvalues.loc[rows])


@pytest.mark.parametrize("right", FORMULAS)
def test_the_matrix_is_formulaics_less_the_intercept(right):
    data = table()
    expected = formulaic.model_matrix(right, data).drop(columns="Intercept")
    pd.testing.assert_frame_equal(
        design(f"y ~ {right}", data), pd.DataFrame(expected).astype(float)
    )
    assert_predicts_rows_alone(f"y ~ {right}", data)


@pytest.mark.parametrize("right", FORMULAS)
def test_an_empty_row_changes_nothing(right):
    data = table()
    holed = data.reindex([*range(30), -1, *range(30, 100)])
    pd.testing.assert_frame_equal(design(f"y ~ {right}", holed), design(f"y ~ {right}", data))
    results = rr.SIMPLS.from_formula(f"y ~ {right}", holed).fit(n_components=1)
    assert results.predict(holed).isna().tolist() == (holed.index == -1).tolist()
    assert results.predict(holed.loc[[-1]]).isna().all()


def test_pls_with_all_components_is_least_squares_with_the_same_names():
    formula, data = "y ~ a * g + np.exp(b / 5)", table(planted=0)
    expected = smf.ols(formula, data).fit()
    results = rr.SIMPLS.from_formula(formula, data).fit(n_components=6)
    pd.testing.assert_series_equal(results.params.sort_index(), expected.params.sort_index())
    pd.testing.assert_series_equal(results.resid, expected.resid, check_names=False)
    assert results.rsquared == pytest.approx(expected.rsquared)
    assert (results.df_model, results.df_resid) == (expected.df_model, expected.df_resid)


@pytest.mark.parametrize(
    "left", ["`y 1` + z", "np.exp(`y 1` / 9) + z.clip(0)", "Q('y 1') + I(z - 1)", "{`y 1` - z}"]
)
def test_the_dot_leaves_out_whatever_the_responses_use(left):
    data = table().rename(columns={"y": "y 1"})
    assert list(design(f"{left} ~ . - g - firm", data)) == COLUMNS


def test_names_that_are_no_identifiers():
    names = {"a": 900, "b": "fat %", "c": "Sepal.Length", "d": "µg", "z": "fat__", "firm": "C"}
    data = table().rename(columns=names)
    assert list(design("y ~ .", data))[:4] == ["900", "fat %", "Sepal.Length", "µg"]
    right = "I(-`900`) + I(`fat %` + fat__) + abs(Sepal.Length) + np.exp(µg) + C(C > 9)"
    tidy = table()
    expected = [-tidy.a, tidy.b + tidy.z, tidy.c.abs(), np.exp(tidy.d), tidy.firm > 9]
    assert_close(design(f"y ~ {right}", data), np.column_stack(expected))
    assert_predicts_rows_alone(f"y ~ {right}", data)
    with pytest.raises(ValueError, match="backticks"):
        design("y ~ 900 + g", data)


def test_the_callers_functions_constants_and_arrays():
    data = table()
    power, extra, cuts = 2, np.arange(100.0), [-99, 0, 99]  # noqa: F841

    def halve(values):
        return values / 2

    formula = "y ~ halve(a) + I(b**power) + extra + pd.cut(c, cuts)"
    model = rr.SIMPLS.from_formula(formula, data)
    assert_close(model.exog, np.column_stack([data.a / 2, data.b**2, extra, data.c > 0]))
    results = model.fit(n_components=2)
    cuts[1] = 1
    assert_close(results.predict(data.assign(extra=extra)), results.fittedvalues)
    with pytest.raises(rr.DataError, match="no column 'extra'"):
        results.predict(data)


@pytest.mark.parametrize(
    "right",
    [
        "I((a - a.mean()) / np.std(a))",
        "I(center(a) * center(a))",
        "I(a > a.median())",
        "formulaic.transforms.scale(a)",
        "a.map(lambda value: max(value, 0))",
    ],
)
def test_what_an_expression_learns_from_the_training_rows_is_kept(right):
    assert_predicts_rows_alone(f"y ~ {right} + b", table(), context={"formulaic": formulaic})


@pytest.mark.parametrize(
    "right",
    [
        "a.rank()",
        "zscore(a)",
        "pd.qcut(a, 3, labels=False)",
        "a.cumsum()",
        "I(a.expanding().mean())",
        "I(a.groupby(unit).transform('mean'))",
    ],
)
def test_a_term_that_depends_on_its_batch_is_refused_on_new_data(right):
    context = {"zscore": lambda values: (values - values.mean()) / values.std(), "pd": pd}
    data = table().assign(unit=np.arange(100) // 10)
    results = rr.SIMPLS.from_formula(f"y ~ {right} + b", data, context=context).fit()
    with pytest.raises(rr.DataError, match="depends on the other rows"):
        results.predict(data.head())


@pytest.mark.parametrize("right", ["lag(a)", "a.diff()", "I(a.rolling(2).mean())"])
def test_a_lag_is_missing_where_new_data_lacks_the_rows_before(right):
    results = rr.SIMPLS.from_formula(f"y ~ {right} + b", table()).fit()
    predicted = results.predict(table()[40:45])
    assert np.isnan(predicted[40])
    np.testing.assert_allclose(predicted.loc[41:], results.fittedvalues.loc[41:44])


def test_missing_values_pass_through_comparisons_but_not_through_fillna():
    data = table()
    data.loc[5, "a"] = np.nan
    assert 5 not in design("y ~ I(a > 0)", data).index
    assert design("y ~ a.fillna(7)", data).loc[5].item() == 7
    lagged = design("y ~ lag(a)", data)
    pd.testing.assert_series_equal(lagged["lag(a)"], data.a.shift().dropna(), check_names=False)


@pytest.mark.parametrize(
    ("right", "lost"),
    [
        ("I((a > 0) * b.fillna(0))", [5]),
        ("np.where(a > 0, a, b.fillna(0))", [5]),
        ("np.where(a.isna(), 0, a)", []),
        ("a.fillna(b)", []),
        ("a.map(lambda value: 0 if np.isnan(value) else value)", []),
        ("I(lag(a) > 0)", [0, 6]),
        ("I((a > 0) * lag(a))", [0, 5, 6]),
    ],
)
def test_a_gap_is_filled_only_where_the_expression_fills_it(right, lost):
    data = table()
    data.loc[5, "a"] = data.loc[9, "b"] = np.nan
    results = rr.SIMPLS.from_formula(f"y ~ c + {right}", data).fit(n_components=1)
    assert data.index.difference(results.model.row_labels).tolist() == lost
    assert np.flatnonzero(results.predict(data).isna()).tolist() == lost


@pytest.mark.parametrize(
    "term",
    [
        "I(k.astype(str) == '1')",
        "is_one(k)",
        "I(k.map('{:02d}'.format) == '01')",
        "I((k * 10**12).astype(str).str.len() * k == 13)",
        "I(np.log(k + 1) * (k.astype(str) == '1') > 0)",
        "I(k & 1)",
        "np.array([0, 1, 0])[k]",
    ],
)
def test_integers_stay_integers_in_an_expression(term):
    data = table().assign(k=np.arange(100) % 3)
    context = {"is_one": lambda values: values.map(str) == "1"}
    model = rr.SIMPLS.from_formula(f"y ~ a + {{{term}}}", data, context=context)
    np.testing.assert_array_equal(model.exog[:, 1], data.k == 1)
    results = model.fit(n_components=2)
    assert_close(results.predict(data.astype({"k": float})), results.fittedvalues)


def test_integers_with_gaps_stay_integers():
    data = table().assign(k=np.arange(100) % 3)
    holed = data.astype({"k": "Int64"}).reindex([*range(100), -1])
    formula = "y ~ a + I(k.astype(str) == '1')"
    pd.testing.assert_frame_equal(design(formula, holed), design(formula, data))
    results = rr.SIMPLS.from_formula(formula, data).fit(n_components=2)
    assert_close(results.predict(data.reindex(holed.index)), [*results.fittedvalues, np.nan])


def test_a_matrix_in_the_callers_scope_fits_and_predicts():
    data = table()
    matrix = data[COLUMNS].to_numpy()
    expected = rr.SIMPLS(data.y, matrix).fit(n_components=2).fittedvalues[:3]
    for given, new in [
        (matrix, matrix[:3]),
        (matrix, {"X": matrix[:3]}),
        (data[COLUMNS], {"X": data[COLUMNS[::-1]][:3]}),
        (data[COLUMNS], matrix[:3]),
    ]:
        results = rr.SIMPLS.from_formula("y ~ X", data, context={"X": given}).fit(n_components=2)
        assert_close(results.predict(new), expected)
    with pytest.raises(rr.DataError, match="'X' must be a matrix with the columns 'a', 'b'"):
        results.predict(matrix[:, :3])
    columns = {"y": data.y, "X": matrix, "g": data.g}
    results = rr.TauRegression.from_formula("y ~ np.tanh(X) + g", columns).fit()
    assert_close(results.predict(columns), results.fittedvalues)
    assert results.diagnose(columns).outlier.tolist() == results.outliers.tolist()


def test_a_transform_that_would_learn_from_new_rows_is_refused():
    results = rr.SIMPLS.from_formula("y ~ scale(a) + b", table()).fit(n_components=1)
    state = results._sample.exog.variables["scale(a)"].expression.state["1"]
    state["centre"] = state.pop("center")  # as if another formulaic had named it
    with pytest.raises(rr.DataError, match=r"would learn scale\(a\) anew"):
        results.predict(table())


def test_calls_keep_the_numbers_under_which_files_store_what_they_learnt():
    data = table()
    term = "I(Q('a').clip(b.min()).max() * center(b.map(lambda v: abs(v))) / np.std(c))"
    (variable,) = rr.SIMPLS.from_formula(f"y ~ {term}", data)._sample.exog.variables.values()
    state = variable.expression.state
    assert list(state) == ["1", "3", "5", "6"]
    found = [state["1"], state["3"], state["5"]["center"], state["6"]]
    assert found == pytest.approx([data.b.min(), data.a.max(), data.b.abs().mean(), np.std(data.c)])


@pytest.mark.parametrize("term", ["I(np.exp(a) * b)", "I(`b` - np.exp(a) ** 2 + b.max())"])
def test_the_base_variables_of_a_polynomial_are_its_operands(term):
    data = table()
    sample = rr.SIMPLS.from_formula(f"y ~ {term}", data)._sample
    found = base_variables(sample.exog, sample.x)
    np.testing.assert_array_equal(np.sort(found), np.sort(np.c_[np.exp(data.a), data.b]))


def test_signs_within_names_and_code_do_not_split_a_formula():
    data = table().rename(columns={"a": "a-b", "b": "x|y", "c": "~c"})
    found = design("y ~ `a-b` + `x|y` + I(~(`~c` > 0) | (d > 1e-1))", data)
    assert_close(found, np.c_[data["a-b"], data["x|y"], (data["~c"] <= 0) | (data.d > 0.1)])


def test_the_dot_takes_part_in_interactions():
    data = table()[["y", "a", "b", "c"]]
    assert list(design("y ~ (. - c)**2", data)) == ["a", "b", "a:b"]


def test_integers_do_not_overflow_in_an_expression():
    data = table().assign(small=np.arange(100, dtype=np.int8), large=np.arange(100) * 10**7)
    assert design("y ~ I(small**2) + I(large**3)", data).iloc[-1].tolist() == [99**2, 99e7**3]
    found = design(
        "y ~ np.log(1 + cube(large)) + I((1 + small)**-1)", data, context={"cube": lambda v: v**3}
    )
    assert found.iloc[-1].tolist() == pytest.approx([3 * np.log(99e7), 0.01])


def test_a_level_seen_only_in_dropped_rows_is_no_column():
    data = table()
    data.loc[3, ["g", "a"]] = ["east", np.nan]
    assert list(design("y ~ a + g", data)) == ["a", "g[T.south]", "g[T.west]"]


def test_values_outside_a_functions_domain():
    data = table().assign(w=np.arange(100.0))
    with pytest.raises(rr.DataError, match=r"infinite value in column 'np.log\(w\)', row 0"):
        design("np.log(w) ~ a", data)
    with pytest.warns(rr.RobregWarning, match="undefined in 3 of 100 rows, first in row 0"):
        assert len(design("y ~ np.sqrt(w - 3)", data)) == 97


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + firms", "no column 'firms'. Did you mean 'firm'"),
        ("y ~ np.log(firms)", "no column 'firms'. Did you mean 'firm'"),
        ("y ~ boxcox(a)", "calls 'boxcox', which is not defined"),
        ("y ~ a +", "Cannot parse"),
        ("y ~ a | g", "SIMPLS does not absorb effects"),
        ("y ~ a |", "Cannot parse"),
        ("y ~ (a | g)", "outside any brackets"),
        ("y ~ I(g * firm)", r"Cannot evaluate I\(g \* firm\)"),
        ("y ~ np.log(a", "Cannot parse"),
        ("y ~ 1", "no predictors"),
        ("a + b", "needs a response"),
        ("y ~ y + a", "'y' on both sides"),
        ("y ~ np.log(g)", r"Cannot evaluate np.log\(g\)"),
        ("y ~ a.mean()", "a value for each of the 100 rows"),
        ("y ~ C(g, Treatment('east'))", "Cannot code the factor"),
        ("y ~ C(g, levels=['north', 'south'])", "does not list the level 'west'"),
    ],
)
def test_a_formula_that_cannot_work_says_why(formula, message):
    with pytest.raises(ValueError, match=message):
        design(formula, table())


def test_a_model_without_a_response_takes_one_side():
    data = table()
    assert rr.MCD.from_formula("a + np.exp(b)", data).exog_names == ["a", "np.exp(b)"]
    with pytest.raises(rr.DataError, match="MCD has no response"):
        rr.MCD.from_formula("y ~ a", data)


def test_thousands_of_columns():
    values = np.random.default_rng(0).normal(size=(10, 2001))
    data = pd.DataFrame(values).add_prefix("v")
    for right in (".", " + ".join(data.columns[1:])):
        np.testing.assert_array_equal(design(f"v0 ~ {right}", data), values[:, 1:])


@pytest.mark.parametrize("left", ["C(firm % 2)", "I(firm % 2 == 1)"])
def test_an_expression_can_make_the_response_categorical(left):
    data = table(planted=0).assign(a=lambda d: d.a + 9 * (d.firm % 2))
    results = rr.TauSIR.from_formula(f"{left} ~ a + b - 1", data).fit()
    assert list(results.slice_means.index) == [0, 1]
    assert (results.predict(data) == data.firm % 2).all()
    pd.testing.assert_frame_equal(results.diagnose(data).iloc[:, :-1], results.diagnostics)
