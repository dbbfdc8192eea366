"""Values as plain state: None, numbers, text, arrays, and lists, tuples and dicts of those.

Anything else becomes ``{"$kind": content}``, in words that no release of pandas owns. No other
key starts with "$".
"""

from __future__ import annotations

import dataclasses
import datetime
import io
import pickle
from contextlib import suppress
from decimal import Decimal
from types import ModuleType
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from pandas import offsets

from robreg.data.expressions import PYTHON, Packed, Unavailable

_AS_TEXT: dict[Any, str] = {
    pd.Timestamp: "$timestamp",
    datetime.datetime: "$datetime",
    datetime.date: "$date",
    datetime.time: "$time",
    Decimal: "$decimal",
    UUID: "$uuid",
}
_PERIODS = {
    "year": offsets.YearEnd,
    "quarter": offsets.QuarterEnd,
    "month": offsets.MonthEnd,
    "week": offsets.Week,
    "business day": offsets.BusinessDay,
    "day": offsets.Day,
    "hour": offsets.Hour,
    "minute": offsets.Minute,
    "second": offsets.Second,
    "millisecond": offsets.Milli,
    "microsecond": offsets.Micro,
    "nanosecond": offsets.Nano,
}
# The attribute that says in which month, or on which day, such a period ends.
_ENDS = {"year": "month", "quarter": "startingMonth", "week": "weekday"}


def is_record(value: Any) -> bool:
    """Return whether a value is one of robreg's records, which only a schema can store."""
    ours = type(value).__module__.startswith("robreg.")
    return ours and dataclasses.is_dataclass(value) and not isinstance(value, Unavailable)


def goes_by_name(value: Any) -> bool:
    """Return whether another process can import an object, or its class."""
    local = "<" in getattr(value, "__qualname__", "")
    return not local and getattr(value, "__module__", None) != "__main__"


def encode(value: Any) -> Any:
    """Return plain state."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        return kind(map(encode, value))
    if kind is dict:
        return mapping([(encode(key), encode(item)) for key, item in value.items()])
    if kind in _AS_TEXT:
        return {_AS_TEXT[kind]: str(value)}
    match value:
        case np.ndarray() if kind is np.ndarray and value.dtype != object:
            return value
        case np.generic() if value.dtype.kind in "biufU":
            return value.item()
        case pd.Index():
            return {"$index": encode([*_index_parts(value), list(value.names)])}
        case pd.Period() | pd.Interval() | pd.Timedelta():
            return {"$label": encode(pd.Index([value]))}
        case pd.Series():
            return {"$series": encode([pd.Index(value), value.index, value.name])}
        case ModuleType(__name__=name) | Packed(content=str(name)):
            return {"$module": name}
        case Packed():
            return {"$object": [np.frombuffer(value.content, np.uint8), value.python]}
        case Unavailable(reason):
            return {"$unavailable": reason}
    if is_record(value):
        raise TypeError(f"{kind.__name__} is a record: give it a schema of its own.")
    return encode(_pickled(value))


def _pickled(value: Any) -> Packed | Unavailable:
    """Pickle by name what can be imported, and a script's function as this Python's byte code."""
    import cloudpickle

    ways = [(pickle, None)] if goes_by_name(value) else []
    for library, python in [*ways, (cloudpickle, PYTHON)]:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return Packed(library.dumps(value, protocol=4), python)
    return Unavailable("could not be saved")


def mapping(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Return the plain state of a dict, from that of its keys and values."""
    if all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs):
        return dict(pairs)
    return {"$dict": list(map(list, pairs))}


def decode(state: Any) -> Any:
    """Return the value that `encode` was given, with the caller's own objects still `Packed`."""
    if isinstance(state, np.ndarray):
        return np.require(state, requirements=["W", "E"])
    if isinstance(state, (list, tuple)):
        return type(state)(map(decode, state))
    if not isinstance(state, dict):
        return state
    tag = next(iter(state), "")
    if tag.startswith("$"):
        return _DECODERS[tag](decode(state[tag]))
    return {key: decode(item) for key, item in state.items()}


def _index_parts(index: pd.Index) -> tuple[str, list[Any]]:
    """Return the kind of an index, and the arguments of its entry in `_INDEXES`."""
    match index:
        case pd.RangeIndex():
            return "range", [index.start, index.stop, index.step]
        case pd.MultiIndex():
            return "levels", list(map(index.get_level_values, range(index.nlevels)))
        case pd.CategoricalIndex():
            return "categories", [index.codes, index.categories, index.ordered]
        case pd.IntervalIndex():
            return "intervals", [index.left, index.right, index.closed]
        case pd.PeriodIndex(freq=step):
            unit = next(unit for unit in _PERIODS if type(step) is _PERIODS[unit])
            return "periods", [index.asi8, step.n, unit, step.kwds.get(_ENDS.get(unit))]
        case pd.DatetimeIndex(tz=zone):
            utc = index.to_numpy(f"M8[{index.unit}]")
            return "times", [utc, zone and _zone(zone), index.freq is not None]
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return "labels", [index.to_numpy(), None]
    labels = [None if label is pd.NA or label is pd.NaT else label for label in index.tolist()]
    return "labels", [labels, "object" if index.dtype == object else None]


def _zone(zone: Any) -> str:
    """Return a time zone's name, or UTC if it has none that pandas can read back."""
    with suppress(KeyError, ValueError):
        pd.Timestamp(0, tz=str(zone))
        return str(zone)
    return "UTC"


def _times(values: np.ndarray, zone: str | None, regular: bool) -> pd.Index:
    index = pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    return pd.DatetimeIndex(index, freq="infer") if regular else index


def _periods(ordinals: np.ndarray, multiple: int, unit: str, end: int | None) -> pd.Index:
    step = _PERIODS[unit](multiple, **({_ENDS[unit]: end} if unit in _ENDS else {}))
    return pd.Index(pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(step)))


class _Unpickler(pickle.Unpickler):
    """Reads format 1 too, where a pickle holds another that may name joblib's cloudpickle."""

    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module.removeprefix("joblib.externals."), name)
        return _unpickle if found is pickle.loads else found


def _unpickle(content: bytes) -> object:
    return _Unpickler(io.BytesIO(content)).load()


_INDEXES: dict[str, Any] = {
    "range": pd.RangeIndex,
    "levels": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "categories": lambda *parts: pd.Index(pd.Categorical.from_codes(*parts)),
    "intervals": pd.IntervalIndex.from_arrays,
    "periods": _periods,
    "times": _times,
    "labels": lambda values, dtype: pd.Index(values, dtype, tupleize_cols=False),
}
_DECODERS: dict[str, Any] = {
    "$dict": dict,
    "$index": lambda content: _INDEXES[content[0]](*content[1]).set_names(content[2]),
    "$label": lambda index: index[0],
    "$series": lambda content: pd.Series(*content[:2], name=content[2]),
    "$module": Packed,
    "$object": lambda content: Packed(content[0].tobytes(), content[1], _unpickle),
    "$unavailable": Unavailable,
} | {tag: getattr(kind, "fromisoformat", kind) for kind, tag in _AS_TEXT.items()}
_DECODERS["$timestamp"] = pd.Timestamp  # its `fromisoformat` loses nanoseconds
