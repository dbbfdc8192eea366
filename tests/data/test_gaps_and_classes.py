"""What calibrations take: rows with missing cells, and a response of labels."""

import numpy as np
import pytest

import robreg as rr
from tests.base.helpers import COLUMNS, table
from tests.data.samples import CALIBRATION, PLAIN, of_formula, of_tables


def holed():
    data = table()
    data.loc[1, "a"] = data.loc[2, "g"] = data.loc[3, "z"] = np.nan
    data.loc[4, ["y", "z"]] = data.loc[5, [*COLUMNS, "g"]] = np.nan
    return data


def test_only_rows_with_no_predictor_or_no_response_are_dropped():
    data = holed()
    rest = data.drop(index=[4, 5])
    rows = of_tables(data[["y", "z"]], data[COLUMNS], CALIBRATION, "impute")
    np.testing.assert_array_equal(rows.x, rest[COLUMNS])
    np.testing.assert_array_equal(rows.y, rest[["y", "z"]])
    assert rows.dropped == 2
    new = rows.exog.read(data[COLUMNS].to_numpy(), "new")
    np.testing.assert_array_equal(new.restore(new.values), data[COLUMNS])
    assert np.flatnonzero(~new.complete).tolist() == [5]


def test_a_gap_reaches_just_the_columns_made_from_it():
    data = holed()
    rows = of_formula("y + z ~ b + center(a) + g + b:g", data, CALIBRATION, "impute")
    assert np.isnan(rows.x[:3]).astype(int).tolist() == [
        [0, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 1, 1, 1, 1],
    ]
    np.testing.assert_array_equal(rows.exog.read(data[:3], "new").values, rows.x[:3])


def test_errors_about_gaps():
    data = holed()
    with pytest.raises(rr.DataError, match="row 4.*missing='drop'.*missing='impute'"):
        of_tables(data.y, data[COLUMNS], CALIBRATION)
    with pytest.raises(rr.DataError, match=r"leave such rows out\.$"):
        of_tables(data.y, data[COLUMNS], PLAIN)
    with pytest.raises(ValueError, match="Plain does not take missing='impute'"):
        of_tables(data.y, data[COLUMNS], PLAIN, "impute")
    with pytest.raises(rr.DataError, match="'c' is missing in every row, so cannot be imputed"):
        of_formula("y ~ a + c", data.assign(c=np.nan), CALIBRATION, "impute")
    with pytest.raises(rr.DataError, match="infinite value in column 'c'"):
        of_formula("y ~ a + c", data.assign(c=np.inf), CALIBRATION, "impute")


def test_labels_are_classes_and_booleans_stay_numbers():
    data = table()
    for rows in (
        of_formula("g ~ a + b", data, CALIBRATION),
        of_tables(data.g.tolist(), data[COLUMNS], CALIBRATION),
    ):
        assert rows.classes[rows.y[:, 0].astype(int)].tolist() == data.g.tolist()
        np.testing.assert_array_equal(rows.endog.read(data.g.to_numpy(), "endog").values, rows.y)
    assert of_tables(data.y > 0, data[COLUMNS], CALIBRATION).classes is None
    with pytest.raises(rr.DataError, match="one response if it holds labels, as 'g' does"):
        of_formula("g + y ~ a + b", data, CALIBRATION)
