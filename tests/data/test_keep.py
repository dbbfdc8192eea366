"""The rows that ``keep=`` selects."""

import numpy as np
import pandas as pd
import pytest

import robreg as rr

TABLE = pd.DataFrame(
    {"y": [1, 2, np.nan, 4, 7, 5], "x": [3, 1, 4, 1, 5, 9], "treated": [0, 1, 1, 0, 1, 0]},
    index=list("abcdef"),
)


def selected(keep, table=TABLE):
    sample = rr.TauRegression.from_formula("y ~ x", table)._sample
    return sample.row_labels[sample.kept_by_user(keep)].tolist()


@pytest.mark.parametrize(
    "keep",
    [
        TABLE.treated == 1,
        TABLE.treated,
        TABLE.treated.iloc[::-1].astype("boolean"),
        TABLE.treated.to_numpy() == 1,
        [False, True, False, True, False],
        ["e", "b", "c"],
        {"b", "e"},
        TABLE.query("treated == 1").index,
    ],
)
def test_masks_and_labels_select_the_same_rows(keep):
    assert selected(keep) == ["b", "e"]


def test_one_label_or_none():
    assert selected("b") == ["b"]
    assert selected(None) == selected([]) == []


def test_rows_of_arrays_go_by_position():
    sample = rr.TauRegression(TABLE.y.to_numpy(), TABLE.x.to_numpy(), missing="drop")._sample
    assert sample.kept_by_user([0, 3]).tolist() == [True, False, True, False, False]


def test_a_panel_takes_units_or_pairs():
    panel = TABLE.set_axis(pd.MultiIndex.from_product([["u", "v"], [1, 2, 3]]))
    assert selected(["u"], panel) == [("u", 1), ("u", 2)]
    assert selected([("v", 2)], panel) == selected(("v", 2), panel) == [("v", 2)]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (["b", "z"], "keep names 'z'"),
        ([True, False], "keep has 2 rows"),
        (True, "keep has 1 rows"),
        (TABLE.treated.where(TABLE.x != 5), "keep is missing in row 'e'"),
        (TABLE, "shape"),
        (TABLE.treated.reset_index(drop=True) == 1, "index of keep disagrees"),
    ],
)
def test_errors_name_the_cause(keep, message):
    with pytest.raises(rr.DataError, match=message):
        selected(keep)


@pytest.mark.parametrize(
    ("model", "options", "offered"),
    [
        (rr.TauRegression, {}, True),
        (rr.TauRegression, {"refine": False}, False),
        (rr.TauSIR, {"refine": False}, True),
        (rr.TauSIR, {"screen": False}, False),
    ],
)
def test_the_summary_offers_keep_only_where_the_fit_takes_it(model, options, offered):
    data = rr.datasets.make_regression(n=200, p=2, contamination=0).data
    data["group"] = 1 * (data.index < 30)
    data.loc[:9, ["x1", "y"]] += [30, -40]
    text = " ".join(str(model.from_formula("y ~ .", data).fit(**options).summary()).split())
    assert "no weight in: group = 1" in text
    assert ("pass them as keep=" in text) == offered
