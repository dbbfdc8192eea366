"""Sampling weights and cluster labels follow the rows that remain."""

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import COLUMNS, table
from tests.data.samples import of_formula, of_tables


def weighted():
    data = table()[["y", *COLUMNS]].rename(index="s{}".format).assign(w=np.arange(100.0) % 50)
    data.loc["s7", ["a", "w"]] = np.nan
    return data


def test_weights_in_any_form_follow_the_rows_and_have_mean_one():
    data = weighted()
    rest = data.drop(index=["s0", "s7", "s50"])
    forms = ["w", data.w, data.w[::-1], data.w.tolist(), data.w.dropna().to_numpy(), data.w * 1e306]
    for weights in forms:
        exog = data.drop(columns="y") if isinstance(weights, str) else data[COLUMNS]
        for rows in (
            of_formula("y ~ .", exog.assign(y=data.y), sample_weight=weights),
            of_tables(data.y, exog, missing="drop", sample_weight=weights),
        ):
            np.testing.assert_allclose(rows.sample_weight, rest.w / rest.w.mean())
            np.testing.assert_array_equal(rows.x, rest[COLUMNS])
            assert rows.row_labels.equals(rest.index)
            assert (rows.nobs, rows.dropped, rows.zero_weight, rows.given) == (97, 1, 2, 100)
    pd.testing.assert_frame_equal(data, weighted())


def test_a_level_with_no_weight_is_no_column():
    data = table()
    assert of_formula("y ~ g", data, sample_weight=data.g != "south").exog.names == ["g[T.west]"]


@pytest.mark.parametrize(("value", "shown"), [(-1, "-1.0"), (np.nan, "missing"), (np.inf, "inf")])
def test_a_weight_that_cannot_be_is_located(value, shown):
    data = weighted()
    data.loc["s20", "w"] = value
    with pytest.raises(rr.DataError, match=f"sample_weight is {shown} in row 's20'"):
        of_formula("y ~ a", data, sample_weight="w")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros(100), "0 in every complete row"),
        (np.ones(99), "sample_weight has 99 rows"),
        (np.ones((100, 2)), "must be one column"),
        ("firms", "no column 'firms'"),
        ("g", "sample_weight must be numeric"),
        (pd.Series(1.0, range(1, 101)), "index of sample_weight disagrees"),
    ],
)
def test_weights_of_the_wrong_shape_or_kind(weights, message):
    with pytest.raises(rr.DataError, match=message):
        of_formula("y ~ a", table(), sample_weight=weights)


def test_clusters_in_several_ways_and_forms():
    data = table()
    data.loc[3, "a"] = np.nan
    rows = of_formula("y ~ a", data)
    both = data[["firm", "g"]]
    expected = np.column_stack([data.firm, pd.Categorical(data.g).codes])[data.index != 3]
    for groups in (["firm", "g"], ("firm", data.g), both, both[::-1], both.to_numpy(), expected):
        np.testing.assert_array_equal(rows.cluster_ways(groups), expected)
    np.testing.assert_array_equal(rows.cluster_ways(both.to_numpy().tolist()), expected)
    for groups in ("g", ["g"], data.g.tolist()):
        np.testing.assert_array_equal(rows.cluster_ways(groups), expected[:, 1:])
    with pytest.raises(rr.DataError, match="groups has 98 rows"):
        rows.cluster_ways(data.g.tolist()[2:])
    with pytest.raises(rr.DataError, match="groups 'g' is missing in row 9"):
        rows.cluster_ways(both.assign(g=data.g.where(data.index != 9)))
