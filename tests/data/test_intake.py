"""Data in any container or dtype gives the answer that tidy arrays give."""

import decimal
import io
import pickle

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import (
    ALL,
    COLUMNS,
    INVERSE,
    OPTIONS,
    SUPERVISED,
    apply,
    arrays,
    assert_close,
    assert_same_fit,
    each,
    fit,
    fit_formula,
    model,
    table,
)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def frame(x, **arguments):
    return pd.DataFrame(x, **{"columns": COLUMNS} | arguments)


def arrow(x):
    return pytest.importorskip("pyarrow").table(frame(x).to_dict("list"))


CONTAINERS = {
    "int16": lambda x: x.astype(np.int16),
    "float32": lambda x: x.astype(np.float32),
    "big-endian": lambda x: x.astype(">f8"),
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, 0), 2, 1)[::2, ::2],
    "objects": lambda x: x.astype(object),
    "masked": np.ma.masked_array,
    "lists": lambda x: x.tolist(),
    "records": lambda x: frame(x).to_records(index=False),
    "dict": lambda x: frame(x).to_dict("list"),
    "Int64": lambda x: frame(x).astype("Int64"),
    "mixed": lambda x: frame(x).astype({"a": "Float32", "b": object, "c": "int32"}),
    "decimals": lambda x: frame(x).map(decimal.Decimal),
    "sparse columns": lambda x: frame(x).astype("Sparse[float]"),
    "arrow-backed": lambda x: arrow(x).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": arrow,
    "polars": lambda x: pytest.importorskip("polars").DataFrame(x, schema=COLUMNS, orient="row"),
    "wavelengths": lambda x: frame(x, columns=[900, 902, 904.5, 906]),
    "odd names": lambda x: frame(x, columns=["fat %", "café", "a`b", "class"]),
    "two-level names": lambda x: frame(x, columns=pd.MultiIndex.from_product([["a", "b"], [1, 2]])),
}


def whole_numbers():
    y, x = arrays()
    return y, np.round(100 * x)


@each(ALL)
def test_every_container_gives_the_same_fit_and_predictions(name):
    y, x = whole_numbers()
    expected = fit(name, y, x)
    for container in CONTAINERS.values():
        results = fit(name, y, container(x))
        assert_same_fit(results, expected, rtol=0)
        assert_close(apply(results, container(x[:7])), apply(expected, x[:7]))


@each(SUPERVISED)
def test_the_response_may_come_in_any_container(name):
    y, x = arrays()
    y = np.round(1000 * y)
    expected = fit(name, y, x)
    polars = pytest.importorskip("polars")
    series = pd.Series(y)
    for endog in (list(y), y[:, None], series.astype("Int64"), series.to_frame(), polars.Series(y)):
        assert_same_fit(fit(name, endog, x), expected, rtol=0)


INDEXES = {
    "duplicated": pd.Index(np.arange(100) // 2),
    "text": pd.Index([f"s{number}" for number in range(100)]),
    "dates": pd.date_range("2020-01-01", periods=100, tz="Europe/Paris"),
    "panel": pd.MultiIndex.from_product([range(20), list("abcde")]),
}


@each(ALL)
@pytest.mark.parametrize("kind", INDEXES)
def test_any_index_labels_the_rows_that_remain(name, kind):
    data = table().set_axis(INDEXES[kind])
    data.iloc[20, 0] = np.nan
    results = fit_formula(name, data, "a + I(b) + c + d")
    y, x = (np.delete(values, 20, axis=0) for values in arrays())
    assert_same_fit(results, fit(name, y, x))
    assert results.model.row_labels.equals(data.index[np.arange(100) != 20])
    assert apply(results, data).index.equals(data.index)


@each(SUPERVISED)
@pytest.mark.parametrize("dtype", [object, "string", "category", "arrow", "polars", "padded"])
def test_labels_become_dummies_with_or_without_a_formula(name, dtype):
    data = table().assign(flag=np.arange(100) % 3 == 0)[["y", "a", "g", "b", "flag"]]
    dummies = [data.a, data.g == "south", data.g == "west", data.b, data.flag]
    expected = fit(name, data.y.to_numpy(), np.column_stack(dummies).astype(float))
    if dtype == "arrow":
        pytest.importorskip("pyarrow")
        data = data.convert_dtypes(dtype_backend="pyarrow")
    elif dtype == "polars":
        data = pytest.importorskip("polars").DataFrame(data.to_dict("list"))
    elif dtype == "padded":
        data["g"] = [label + " " * (row % 2) for row, label in enumerate(data.g)]
    else:
        data = data.astype({"g": dtype, "flag": "boolean"})
    for results in (
        fit_formula(name, data, "."),
        fit(name, data["y"], data[["a", "g", "b", "flag"]]),
    ):
        assert results.model.exog_names == ["a", "g[T.south]", "g[T.west]", "b", "flag"]
        # A factor is screened as all its levels, so the iterations start from another point.
        rtol = 1e-3 if name == "TauSIR" else 1e-9
        assert_same_fit(results, expected, rtol)
        assert_close(results.predict(data), expected.predict(), rtol)


def test_unused_polars_columns_may_hold_anything():
    polars = pytest.importorskip("polars")
    data = polars.DataFrame(table().to_dict("list")).with_columns(
        struct=polars.struct("a", "g"),
        ragged=polars.int_ranges("firm"),
        array=polars.concat_list("a", "b").list.to_array(2),
        day=polars.date(2020, 1, 1),
    )
    results, expected = fit_formula("SIMPLS", data), fit_formula("SIMPLS", table())
    assert_same_fit(results, expected, rtol=0)
    assert_close(pickle.loads(pickle.dumps(results)).predict(data), expected.fittedvalues)


def test_a_categorical_keeps_its_order_and_loses_its_unused_levels():
    data = table()
    data["g"] = pd.Categorical(data.g, ["east", "west", "south", "north"])
    assert rr.SIMPLS.from_formula("y ~ g", data).exog_names == ["g[T.south]", "g[T.north]"]


@each(ALL)
def test_incomplete_and_empty_rows_are_dropped_and_counted(name):
    data = table()
    expected = fit_formula(name, data.drop(index=[30, 31]))
    data = data.astype({"b": "Float64"}).reindex([*range(50), -1, *range(50, 100), -2])
    data.loc[30, "b"], data.loc[31, "c"], data.loc[32, "z"] = pd.NA, np.nan, np.nan
    direct = model(name, data.y, data[COLUMNS], missing="drop").fit(**OPTIONS[name])
    for results in (fit_formula(name, data), direct):
        assert_same_fit(results, expected, rtol=0)
        assert (results.nobs, results.n_dropped) == (98, 4)


def test_masked_entries_none_and_blank_text_are_missing():
    y, x = arrays()
    assert rr.MCD(np.ma.masked_greater(x, 5), missing="drop").n_dropped == 10
    assert rr.SIR([None, *y[1:]], x, missing="drop").n_dropped == 1
    data = table()
    data.loc[[3, 4], "g"] = ["", "  "]
    assert rr.SIR.from_formula("y ~ a + g", data).n_dropped == 2


@each(ALL)
def test_new_data_is_matched_by_name_and_incomplete_rows_keep_their_place(name):
    data = table()
    results = fit(name, data.y, data[COLUMNS])
    expected = apply(results, data[COLUMNS].head(6)).copy()
    new = data.head(6).iloc[:, ::-1].assign(note="extra").astype({"b": "Float64"})
    new.loc[2, "b"] = pd.NA
    expected.loc[2] = np.nan
    assert_close(apply(results, new), expected)
    assert apply(results, new.assign(b=None)).isna().all(axis=None)
    assert len(apply(results, new.head(0))) == 0


@each(ALL)
def test_one_row_may_come_in_any_form(name):
    data = table()
    results = fit_formula(name, data)
    expected = np.asarray(apply(results, data))[[40]]
    row = data.iloc[40]
    values = row[COLUMNS].to_numpy(dtype=float)
    for new in (data.iloc[[40]], row, row.to_dict(), [row.to_dict()], values, values[None]):
        assert_close(apply(results, new), expected)


def test_one_predictor_may_be_a_series_a_row_or_a_number():
    data = table()
    results = fit("TauRegression", data.y, data.a)
    for new in (data.a[[40]], data.iloc[40], data.a[40], [data.a[40]]):
        assert_close(results.predict(new), results.fittedvalues[[40]])


def test_labels_that_are_numbers_survive_a_csv_file():
    data = table().assign(g=lambda d: (d.firm % 3).astype(str))
    results = fit_formula("SIMPLS", data, "a + g")
    assert_close(results.predict(pd.read_csv(io.StringIO(data.to_csv()))), results.fittedvalues)


def test_names_that_are_numbers_survive_a_csv_file():
    y, x = arrays()
    spectra = frame(x, columns=[900.0, 902.0, 904.5, 906.0])
    results = fit("SIMPLS", y, spectra)
    assert list(results.coef.index) == [900, 902, 904.5, 906]
    text = spectra.iloc[:, ::-1].to_csv(index=False).replace("902.0", "902", 1)
    assert_close(results.predict(pd.read_csv(io.StringIO(text))), results.fittedvalues)


@each(INVERSE)
def test_a_response_of_labels_gives_classes(name):
    y, x = arrays(planted=0)
    high = y > 1
    expected = fit(name, high.astype(float), x)
    words = np.where(high, "yes", "no")
    nullable = pd.Series(high, dtype="boolean")
    for endog in (high, nullable, words, list(words), pd.Series(words, dtype="category")):
        results = fit(name, endog, x)
        assert_close(results.params, expected.params, 1e-6)
        assert np.mean(np.asarray(results.predict(x)) == np.asarray(endog)) > 0.9


@each(ALL)
def test_the_model_owns_its_data_and_the_results_hand_out_copies(name):
    y, x = arrays()
    expected = fit(name, y.copy(), x.copy())
    results = fit(name, y, x)
    y[:], x[:] = 0, 0
    for attribute in ("params", "coef", "location", "directions", "weights", "loadings"):
        getattr(results, attribute, np.empty(0))[:] = 0
    assert_same_fit(results, expected, rtol=0)
    assert_close(results.bootstrap(20).bse, expected.bootstrap(20).bse, rtol=0)
    with pytest.raises(ValueError, match="read-only"):
        results.model.exog[0] = 0


def test_later_edits_of_the_frame_reach_neither_the_rows_nor_the_clusters():
    data = table()
    expected = fit_formula("SIMPLS", data.copy()).bootstrap(20, groups="firm").bse
    results = fit_formula("SIMPLS", data)
    data.loc[:, ["a", "y"]] = 0.0
    data.loc[:50, "firm"] = 0
    pd.testing.assert_series_equal(results.bootstrap(20, groups="firm").bse, expected)
