"""An Index taken apart into arrays and plain values, in words that no pandas release owns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# Each unit's offset, and the attribute that says in which month or on which day it ends.
_PERIODS: dict[str, tuple[Any, str | None]] = {
    "year": (pd.offsets.YearEnd, "month"),
    "quarter": (pd.offsets.QuarterEnd, "startingMonth"),
    "month": (pd.offsets.MonthEnd, None),
    "week": (pd.offsets.Week, "weekday"),
    "business day": (pd.offsets.BusinessDay, None),
    "day": (pd.offsets.Day, None),
    "hour": (pd.offsets.Hour, None),
    "minute": (pd.offsets.Minute, None),
    "second": (pd.offsets.Second, None),
    "millisecond": (pd.offsets.Milli, None),
    "microsecond": (pd.offsets.Micro, None),
    "nanosecond": (pd.offsets.Nano, None),
}


def take_apart(index: pd.Index) -> tuple[str, list[Any]]:
    """Return the kind of an index, and the parts from which `put_together` makes it."""
    if isinstance(index, pd.RangeIndex):
        return "range", [index.start, index.stop, index.step]
    if isinstance(index, pd.MultiIndex):
        return "levels", [index.get_level_values(k) for k in range(index.nlevels)]
    if isinstance(index, pd.CategoricalIndex):
        return "categories", [index.codes, index.categories, index.ordered]
    if isinstance(index, pd.IntervalIndex):
        return "intervals", [index.left, index.right, index.closed]
    if isinstance(index, pd.PeriodIndex):
        step = index.freq
        unit, end = next((unit, end) for unit, (cls, end) in _PERIODS.items() if type(step) is cls)
        return "periods", [index.asi8, step.n, unit, end and getattr(step, end)]
    if isinstance(index, pd.DatetimeIndex):
        naive = index if index.tz is None else index.tz_convert(None)
        return "times", [naive.to_numpy(), _zone_name(index.tz), index.freq is not None]
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        return "labels", [index.to_numpy(), None]
    labels = [None if label is pd.NA or label is pd.NaT else label for label in index.tolist()]
    return "labels", [labels, "object" if index.dtype == object else None]


def put_together(kind: str, parts: list[Any], names: list[Any]) -> pd.Index:
    """Return the index that `take_apart` was given."""
    return _BUILDERS[kind](*parts).set_names(names)


def _zone_name(zone: Any) -> str | None:
    if zone is None:
        return None
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError):  # a zone with no name that pandas could read back
        return "UTC"
    return str(zone)


def _times(values: np.ndarray, zone: str | None, regular: bool) -> pd.Index:
    index = pd.DatetimeIndex(values)
    index = index if zone is None else index.tz_localize("UTC").tz_convert(zone)
    return pd.DatetimeIndex(index, freq="infer") if regular else index


def _periods(ordinals: np.ndarray, multiple: int, unit: str, end: int | None) -> pd.Index:
    offset, attribute = _PERIODS[unit]
    step = offset(multiple, **({attribute: end} if attribute else {}))
    return pd.Index(pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(step)))


_BUILDERS: dict[str, Callable[..., pd.Index]] = {
    "range": pd.RangeIndex,
    "levels": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "categories": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    "intervals": pd.IntervalIndex.from_arrays,
    "periods": _periods,
    "times": _times,
    "labels": lambda values, dtype: pd.Index(values, dtype=dtype, tupleize_cols=False),
}
