"""From ``pandas.read_csv`` to a fit, for files as spreadsheets and people write them."""

import io

import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import assert_same_fit, table

DATA = table().round(4)[["y", "a", "b", "g"]]
TEXT = DATA.to_csv(index=False, lineterminator="\n")


def fit_file(text):
    return rr.TauRegression.from_formula("y ~ .", pd.read_csv(io.StringIO(text))).fit()


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", ",\n"),
        TEXT.replace(",", ", "),
        TEXT.replace(",", " ,").replace("\n", "\r\n"),
        TEXT + ",,,\n,,,\n",
    ],
    ids=["trailing separator", "space after comma", "space before comma", "empty rows"],
)
def test_harmless_untidiness_changes_nothing(text):
    results = fit_file(text)
    assert_same_fit(results, fit_file(TEXT), rtol=0)
    assert results.predict(DATA).equals(fit_file(TEXT).predict(DATA))


def test_a_stray_separator_is_harmless_without_a_formula_too():
    data = pd.read_csv(io.StringIO(TEXT.replace("\n", ",\n"))).drop(columns="g")
    assert rr.MCD(data).exog_names == ["y", "a", "b"]


def test_a_column_is_subtracted_whatever_pads_its_heading():
    data = pd.read_csv(io.StringIO(TEXT.replace(",", ", ")))
    assert rr.SIMPLS.from_formula("y ~ . + a - b - g", data).exog_names == [" a"]
    with pytest.raises(rr.DataError, match="no column 'B'. Did you mean ' b'"):
        rr.SIMPLS.from_formula("y ~ . - B", data)


def test_a_blank_does_not_turn_a_count_into_a_factor():
    text = DATA.assign(kids=[" ", *[0, 1, 2] * 33]).to_csv(index=False)
    with pytest.raises(rr.DataError, match="'kids' looks like numbers.*' ' in row 0.*na_values="):
        fit_file(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA.to_csv(), "'Unnamed: 0'.*saved index.*index_col=0"),
        (TEXT.replace(",", ";"), "right sep="),
        ("Survey of 2020,,,\n" + TEXT, "lines above its headings.*header="),
        (TEXT.replace("g\n", "g\nkg,m,s,\n", 1), "'y' looks like numbers.*'kg' in row 0"),
        (TEXT + TEXT, "'y' looks like numbers.*'y' in row 100"),
        (TEXT.replace("-", "−"), "looks like numbers read as text, such as '−"),
        (TEXT.replace("west", "west\u200b", 1), "differ only in case, spacing, punctuation or enc"),
    ],
    ids=["index", "semicolons", "title", "units", "two headers", "minus sign", "invisible"],
)
def test_what_is_ambiguous_gets_a_message_with_the_remedy(text, message):
    with pytest.raises(rr.DataError, match=message):
        fit_file(text)
