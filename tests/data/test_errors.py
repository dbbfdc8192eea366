"""Bad input gets an error that names the cause, the column or row, and the remedy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import robreg as rr
from tests.base.helpers import (
    ALL,
    COLUMNS,
    INVERSE,
    LINEAR,
    PLS,
    REGRESSIONS,
    SUPERVISED,
    UNSUPERVISED,
    apply,
    arrays,
    each,
    fit,
    fit_formula,
    model,
    table,
)


def without(capability, names):
    return each([name for name in names if not getattr(getattr(rr, name)._needs, capability)])


def refused(message, kind=rr.DataError):
    return pytest.raises(kind, match=message)


@each(ALL)
def test_nan_and_infinity_are_located(name):
    y, x = arrays()
    x[17, 2] = np.nan
    with refused(r"missing \(NaN\) value in column 'x3', row 17\..*missing='drop'"):
        model(name, y, x)
    x[17, 2] = -np.inf
    data = pd.DataFrame(x, columns=COLUMNS).rename(index="s{}".format).assign(y=y)
    with refused("infinite value in column 'c', row 's17'"):
        model(name, y, data[COLUMNS], missing="drop")
    with refused("infinite value in column 'c', row 's17'"):
        fit_formula(name, data)
    with refused("new data has an infinite value in column 'c', row 's17'"):
        apply(fit_formula(name, table()), data)


@each(SUPERVISED)
def test_rows_must_pair_up(name):
    data = table()
    with refused("endog has 99 rows and exog has 100"):
        model(name, data.y.to_numpy()[1:], data[COLUMNS])
    with refused(r"indexes of endog and exog disagree, first at position 0 \(99 and 0\)"):
        model(name, data.y[::-1], data[COLUMNS])
    with refused(r"endog has a missing \(NaN\) value in column 'y', row 5"):
        model(name, data.y.where(data.index != 5), data[COLUMNS])


def test_a_column_in_the_wrong_role():
    data = table()
    with refused("response 'y' is also in exog"):
        rr.RSIMPLS(data.y, data)
    with refused("no column 'a'"):
        rr.TauRegression(data.y, data.a).fit().predict(data.b)
    with refused("transforms the response.*columns 'y'"):
        fit_formula("TauRegression", data, left="np.arcsinh(y)").diagnose(data[COLUMNS], data.y)


@each(ALL)
def test_no_rows_left(name):
    with refused("No rows are left of 100: 'c' is missing in every row"):
        fit_formula(name, table().assign(c=np.nan))
    with refused("no rows"):
        fit_formula(name, table().head(0))
    with refused("no rows"):
        model(name, np.empty(0), np.empty((0, 3)))


@each(ALL)
@pytest.mark.parametrize("rows", [1, 2])
def test_too_few_rows(name, rows):
    y, x = arrays(planted=0)
    with refused(r"rows|too many"):
        fit(name, y[:rows], x[:rows])


@each(SUPERVISED)
def test_a_constant_response(name):
    with refused("response 'y' is constant"):
        fit_formula(name, table().assign(y=3.0))


@each(SUPERVISED)
def test_unseen_levels_and_absent_columns_in_new_data(name):
    data = table()
    results = fit_formula(name, data, "a + np.exp(b / 9) + g + C(firm < 9)")
    with refused("'g' has the level 'east' in row 7, which the fit has not seen.*'north'"):
        results.predict(data.assign(g=data.g.where(data.index != 7, "east")))
    with refused("no column 'b'. Did you mean 'B'"):
        results.predict(data.rename(columns={"b": "B"}))
    with refused("must be a DataFrame with the columns 'a', 'b', 'g', 'firm'"):
        results.predict(np.ones((3, 5)))


@each(ALL)
def test_new_data_of_the_wrong_shape_or_kind(name):
    data = table()
    results = fit(name, data.y, data[COLUMNS])
    with refused("has 3 columns, but the model was fitted to 4"):
        apply(results, np.ones((5, 3)))
    with refused("no column 'c', 'd'"):
        apply(results, data[["a", "b"]])
    with refused("Column 'a' of the new data must be numeric.*'n/a' in row 1"):
        apply(results, data.head(2).assign(a=["1.5", "n/a"]))


AS_TEXT = {
    "decimal comma": lambda values: [f"{value:.3f}".replace(".", ",") for value in values],
    "a word among numbers": lambda values: ["n/a", *values[1:]],
    "a word among few numbers": lambda values: ["n/a", *(str(int(v > 0)) for v in values[1:])],
    "all parsable": lambda values: [str(value) for value in values],
    "currency": lambda values: [f"${1000 * value:,.0f}" for value in values],
    "percent": lambda values: [f"{value:.0f}%" for value in values],
    "units": lambda values: [f"{value:.1f} kg" for value in values],
}


@each(ALL)
@pytest.mark.parametrize("kind", AS_TEXT)
def test_numbers_read_as_text_are_neither_a_factor_nor_classes(name, kind):
    for column in ["b"] if name in UNSUPERVISED else ["b", "y"]:
        data = table()
        data[column] = pd.Series(AS_TEXT[kind](data[column].tolist()), dtype=object)
        message = f"'{column}' looks like numbers read as text, such as '.*' in row 0.*to_numeric"
        with refused(message):
            fit_formula(name, data)
        with refused(message):
            model(name, data.y, data[COLUMNS])


def test_text_is_a_factor_where_that_is_plain_or_asked_for():
    data = table().assign(code=lambda d: (d.firm % 3).astype(str), zip=lambda d: d.firm.astype(str))
    assert rr.SIMPLS.from_formula("y ~ code", data).exog_names == ["code[T.1]", "code[T.2]"]
    assert len(rr.SIMPLS.from_formula("y ~ C(zip)", data).exog_names) == 19
    with refused("'zip' of data looks like numbers read as text"):
        rr.SIMPLS.from_formula("y ~ np.log(zip)", data)


@pytest.mark.parametrize(
    "levels", [("north", "north."), ("St Louis", "St. Louis"), ("a b", "a, b"), ("U.S.", "US")]
)
def test_levels_that_differ_only_in_punctuation_are_refused_unless_marked(levels):
    data = table().assign(g=np.resize(levels, 100))
    with refused(f"levels {levels[0]!r} and {levels[1]!r}, which differ only"):
        rr.SIMPLS.from_formula("y ~ g", data)
    assert len(rr.SIMPLS.from_formula("y ~ C(g)", data).exog_names) == 1


def test_signs_and_decimal_points_tell_levels_apart():
    levels = ["A", "A+", "A-", "A*", "A'", "C", "C#", "dose 1.5", "dose 15", "dose .5", "dose 5"]
    model = rr.SIMPLS.from_formula("y ~ g", table().assign(g=np.resize(levels, 100)))
    assert len(model.exog_names) == len(levels) - 1


def test_columns_that_are_no_predictors():
    data = table()
    with refused("'id' is text with 100 different values in 100 rows"):
        rr.SIMPLS.from_formula("y ~ .", data.assign(id=[f"sample {i}" for i in range(100)]))
    with refused("levels 'North' and 'north', which differ only in case"):
        rr.SIMPLS.from_formula("y ~ .", data.assign(g=["North", *data.g[1:]]))
    with refused("'day' holds datetime"):
        rr.SIMPLS.from_formula("y ~ .", data.assign(day=pd.date_range("2020", periods=100)))
    with refused("'x1' holds complex"):
        rr.MCD(arrays()[1] + 1j)
    with refused("'g' holds nested"):
        rr.SIMPLS.from_formula("y ~ g", data.assign(g=[[1, 2]] * 100))
    with refused("MCD takes numbers only, and 'g' holds labels"):
        rr.MCD(data)
    with refused("more than one column named 'a'"):
        rr.MCD(data[["a", "b", "a"]])


def test_things_that_are_no_table():
    with refused("got csr_array.*toarray"):
        rr.MCD(sparse.csr_array(np.eye(9)))
    with refused(r"got the shape \(5, 4, 3\)"):
        rr.MCD(np.ones((5, 4, 3)))
    with refused("differ in length"):
        rr.MCD([[1, 2], [3]])
    with refused("has no columns"):
        rr.MCD(np.ones((9, 0)))
    with refused("from_formula"):
        rr.SIR("y ~ a", table())


@without("classes", LINEAR)
def test_regressions_need_numbers(name):
    with refused("needs a numeric response, and 'g' holds labels"):
        fit_formula(name, table(), left="g")


@without("optional_intercept", LINEAR)
def test_a_model_with_a_fixed_intercept_says_so(name):
    with refused("always fits an intercept"):
        fit_formula(name, table(), "a + b - 1")


@without("drops_collinear", INVERSE + REGRESSIONS + ["MCD"])
def test_constant_and_collinear_columns_are_named(name):
    with refused(r"(?i)(?=.*'c')(?=.*constant)"):
        fit_formula(name, table().assign(c=7.0))
    with refused(r"(?=.*'d')(?=.*(collinear|combination|depend))"):
        fit_formula(name, table().assign(d=lambda d: d.a - 2 * d.b))


@each(INVERSE + REGRESSIONS + ["MCD"])
def test_wide_data_points_to_the_models_that_take_it(name):
    x = np.random.default_rng(0).normal(size=(20, 25))
    with refused("RSIMPLS"):
        fit(name, x[:, 0] + x[:, 1] ** 2, x)


@each(INVERSE + PLS + ["ROBPCA"])
def test_too_many_components(name):
    with refused("n_components=5"):
        fit(name, *arrays(), n_components=5)


@each(INVERSE)
def test_slices_and_bases_that_cannot_be(name):
    y, x = arrays()
    with refused("n_slices=80.*at most 50"):
        fit(name, y, x, n_slices=80)
    with refused("one direction"):
        fit(name, y > 1, x, n_components=2)
    with refused("takes one response, and got 'y', 'z'"):
        fit_formula(name, table(), left="y + z")
    with refused("does not apply to a categorical response"):
        fit_formula(name, table(), left="g", n_slices=5)
    with refused("n_slices or basis", ValueError):
        fit(name, y, x, n_slices=5, basis=np.square)
    with refused("basis has 99 rows and the data have 100"):
        fit(name, y, x, basis=y[1:])
    with refused(r"basis is nan in column 0, row \d+"):
        fit(name, y, x, basis=np.log)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("SIR", "n_components", -1),
        ("SIR", "n_slices", 1),
        ("SIR", "normalize", "x9"),
        ("SIR", "normalize", True),
        ("TauSIR", "efficiency", 95),
        ("TauSIR", "breakdown", 0.6),
        ("TauSIR", "screen", "no"),
        ("SIMPLS", "n_components", 2.5),
        ("SIMPLS", "n_components", 0),
        ("SIMPLS", "n_components", True),
        ("RSIMPLS", "regression", "mdc"),
        ("RSIMPLS", "support", 0.3),
        ("RSIMPLS", "support", 101),
        ("MCD", "support", 20),
        ("MCD", "support", float("nan")),
        ("MCD", "rng", "seed"),
        ("ROBPCA", "scale", 2),
        ("MCDRegression", "cov_type", "HC9"),
        ("MCDRegression", "cov_type", "cluster"),
        ("MCDRegression", "cov_kwds", {"groups": "firm"}),
        ("TauRegression", "rank", 2),
        ("TauRegression", "efficiency", 1.0),
    ],
)
def test_an_option_out_of_range_is_named(name, option, value):
    with refused(option, ValueError):
        fit(name, *arrays(), **{option: value})


@each(ALL)
def test_a_misspelt_option_gets_a_suggestion(name):
    with refused(f"{name}.fit has no option 'cov_typ'. Did you mean 'cov_type'", TypeError):
        fit(name, *arrays(), cov_typ="cluster")
    with refused("missing must be one of 'raise', 'drop'.*Did you mean 'drop'", ValueError):
        model(name, *arrays(), missing="dropna")


def test_requests_past_a_size_limit_are_refused_before_any_work(monkeypatch):
    x = np.random.default_rng(0).normal(size=(8, 100_000))
    results = fit("SIMPLS", x[:, 0], x)
    monkeypatch.delattr("robreg.inference.resampling.bootstrap")
    with refused(r"100,001 parameters.*limit is 10,000.*column=", rr.SizeLimitError):
        results.cov_params()
    rows = np.arange(200_000)
    data = pd.DataFrame({"y": rows, "person": rows // 2, "u": rows % 100, "v": rows % 99})
    with refused(r"100,000 levels, past the limit of \d+.*'y ~ x \| firm'", rr.SizeLimitError):
        rr.SIMPLS.from_formula("y ~ C(person)", data)
    with refused(r"'C\(u\):C\(v\)' has 9,900 levels", rr.SizeLimitError):
        rr.SIMPLS.from_formula("y ~ C(u) * C(v)", data)
    monkeypatch.setattr("robreg.data.formula.MOST_CODED_CELLS", 10**6)
    with refused(r"'C\(u\)' would take 100 columns", rr.SizeLimitError):
        rr.SIMPLS.from_formula("y ~ C(u)", data)
