"""The caller's own labels, constants and code: stored in lasting words, and run when needed."""

import datetime
import enum
import functools
import importlib
import io
import pickle
import sys
import uuid

import pandas as pd
import pytest

import robreg as rr
from robreg.saving import older_formats, values
from tests.base.helpers import arrays, fit, fit_formula, table
from tests.saving.make_fixtures import to_bytes

OFFSETS = pd.offsets
PERIODS = {
    "A-JUN Y-JUN": OFFSETS.YearEnd(month=6),
    "2Q-NOV": OFFSETS.QuarterEnd(2, startingMonth=11),
    "M": OFFSETS.MonthEnd(),
    "W-MON": OFFSETS.Week(weekday=0),
    "3D": OFFSETS.Day(3),
    "H h": OFFSETS.Hour(),
    "15T 15min": OFFSETS.Minute(15),
    "S s": OFFSETS.Second(),
    "L ms": OFFSETS.Milli(),
    "U us": OFFSETS.Micro(),
    "N ns": OFFSETS.Nano(),
}


def reloaded(results):
    return rr.load(io.BytesIO(to_bytes(results)))


@pytest.mark.parametrize("spellings", PERIODS)
def test_periods_come_back_however_pandas_spelt_them(spellings):
    index = pd.period_range("2020-01-01", periods=3, freq=PERIODS[spellings])
    pd.testing.assert_index_equal(values.decode(values.encode(index)), index)
    for spelling in spellings.split():
        old = {"labels": {"index": [{"periods": [index.asi8, spelling]}, [None]]}}
        found = values.decode(older_formats.from_version_1(old))
        pd.testing.assert_index_equal(found["labels"], index)


@pytest.mark.parametrize(
    "value",
    [
        pd.Period("2020-01-01 10:00", OFFSETS.Hour()),
        pd.Interval(1, 2, "left"),
        pd.Timedelta(days=2),
        pd.Timestamp("2020-01-01"),
        pd.Series([1.5, 2.0], ["north", "south"], name="rate"),
        pd.Series(["x", "y"], dtype="category"),
        datetime.time(10, 30),
        uuid.UUID(int=7),
    ],
    ids=lambda value: type(value).__name__,
)
def test_common_labels_and_constants_are_stored_without_a_pickle(value):
    state = values.encode(value)
    assert "$object" not in repr(state) and repr(values.decode(state)) == repr(value)


def test_a_function_is_stored_by_cloudpickle_itself():
    results = fit_formula("SIMPLS", table(), "f(a) + b", context={"f": lambda v: v**3})
    assert b"cloudpickle" in to_bytes(results) and b"joblib" not in to_bytes(results)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A module of the caller's. Once out of sys.modules, it is back if any stored code runs."""
    (tmp_path / "own_code.py").write_text("def cube(v):\n    return v**3\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_code")
    sys.modules.pop("own_code", None)


@pytest.mark.parametrize("term", ["own.cube(a)", "cube(a)", "wrapped(a)", "I(steps['k'][0](a))"])
def test_no_stored_code_runs_until_a_prediction_needs_it(own, term):
    context = {"own": own, "cube": own.cube, "wrapped": lambda v: 2 * own.cube(v)}
    context["steps"] = {"k": [own.cube]}
    results = fit_formula("SIMPLS", table(), f"{term} + b", context=context).bootstrap(20)
    content, expected = to_bytes(results), results.predict(table())
    del sys.modules["own_code"]
    loaded = pickle.loads(pickle.dumps(reloaded(rr.load(io.BytesIO(content)))))
    assert str(loaded.summary()) == str(results.summary())
    assert "own_code" not in sys.modules
    assert loaded.predict(table()).equals(expected) and "own_code" in sys.modules


def test_a_basis_function_runs_only_to_diagnose_responses(own):
    y, x = arrays()
    results = fit("TauSIR", y, x, basis=own.cube)
    content, expected = to_bytes(results), results.diagnose(x, y)
    del sys.modules["own_code"]
    loaded = rr.load(io.BytesIO(content))
    loaded.predict(x), loaded.diagnose(x)
    assert "own_code" not in sys.modules
    assert loaded.diagnose(x, y).equals(expected)


def test_a_module_that_is_absent_is_asked_for_and_stays_in_the_file(own, tmp_path):
    results = fit_formula("SIMPLS", table(), "cube(a) + b", context={"cube": own.cube})
    content = to_bytes(results)
    del sys.modules["own_code"]
    moved = (tmp_path / "own_code.py").rename(tmp_path / "elsewhere")
    loaded = rr.load(io.BytesIO(content))
    with pytest.raises(rr.DataError, match="'cube'.*No module named 'own_code'.*context="):
        loaded.predict(table())
    moved.rename(tmp_path / "own_code.py")
    importlib.invalidate_caches()
    assert reloaded(loaded).predict(table()).equals(results.predict(table()))


@pytest.mark.parametrize("holder", ["closure", "dict", "partial"])
def test_removing_data_after_loading_takes_it_out_of_the_callers_objects(holder):
    column = table().z.to_numpy()
    term, held = {
        "closure": ("f(a)", lambda v: v - column.mean()),
        "dict": ("I(a - f['z'][0])", {"z": column}),
        "partial": ("f(a)", functools.partial(lambda z, v: v - z.mean(), column)),
    }[holder]
    loaded = reloaded(fit_formula("SIMPLS", table(), f"{term} + b", context={"f": held}))
    assert column.tobytes() in to_bytes(loaded)
    loaded.remove_data()
    assert column[:2].tobytes() not in to_bytes(loaded)


class Region(enum.Enum):
    NORTH, SOUTH, WEST = "north", "south", "west"


def test_labels_of_the_callers_own_class_still_match():
    data = table().assign(g=lambda it: pd.Categorical(it.g.map(Region), list(Region)))
    for results in (fit_formula("SIMPLS", data, "a + g"), fit_formula("SIR", data, left="g")):
        loaded = reloaded(results)
        assert loaded.predict(data).tolist() == results.predict(data).tolist()
        assert str(loaded.summary()) == str(results.summary())
