"""Records as plain state: dicts, lists, text, numbers and arrays, with no class or module names.

A record becomes a dict of its fields, and gets its class back from the type hints of the
record that holds it. Field names are therefore part of the saved format; class names are not.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import functools
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import user_objects


def without_rows(value: Any) -> Any:
    """Return a record in which every field declared with ``per_row`` is None, at any depth."""
    if isinstance(value, dict):
        return {key: without_rows(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(without_rows, value))
    if not _is_record(value):
        return value
    return dataclasses.replace(
        value,
        **{
            field.name: (
                None if field.metadata.get("per_row") else without_rows(getattr(value, field.name))
            )
            for field in dataclasses.fields(value)
        },
    )


def encode(value: Any) -> Any:
    """Return plain state. Any dict in it is ``{kind: content}``."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value
    if _is_record(value):
        fields = dataclasses.fields(value)
        return {"record": [[field.name, encode(getattr(value, field.name))] for field in fields]}
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"tuple": [encode(item) for item in value]}
    if type(value) is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, pd.Index):
        return {"index": [_encode_labels(value), encode(list(value.names))]}
    for kind, (cls, _) in _AS_TEXT.items():
        if type(value) is cls:
            return {kind: str(value)}
    return user_objects.pack(value)


def decode(state: Any, hint: Any = None) -> Any:
    """Return the value that `encode` was given. `hint` is its type, if it holds records."""
    if isinstance(state, np.ndarray):
        return np.require(state, requirements=["W", "E"])
    if isinstance(state, list):
        return [decode(item, hint) for item in state]
    if not isinstance(state, dict):
        return state
    ((kind, content),) = state.items()
    if kind == "record":
        fields = dict(content)
        cls = _record_class(hint, set(fields))
        hints = _hints(cls)
        return cls(**{name: decode(item, hints[name]) for name, item in fields.items()})
    if kind == "dict":
        return {decode(key): decode(item, hint) for key, item in content}
    if kind == "tuple":
        return tuple(decode(content, hint))
    if kind in _AS_TEXT:
        return _AS_TEXT[kind][1](content)
    return _DECODERS[kind](decode(content))


def _is_record(value: Any) -> bool:
    ours = type(value).__module__.startswith("robreg.")
    return ours and dataclasses.is_dataclass(value) and type(value) is not user_objects.Unavailable


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def _record_class(hint: Any, names: set[str]) -> Any:
    """Return the record class in a type hint that has these fields."""
    pending = [hint]
    while pending:
        candidate = pending.pop()
        if not dataclasses.is_dataclass(candidate):
            pending += typing.get_args(candidate)
        elif names <= {field.name for field in dataclasses.fields(candidate)}:
            return candidate
    raise TypeError(f"No record of the type {hint} has the fields {sorted(names)}.")


def _encode_labels(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        return {"levels": [encode(index.get_level_values(k)) for k in range(index.nlevels)]}
    if isinstance(index, pd.CategoricalIndex):
        return {"categories": encode([index.codes, index.categories, index.ordered])}
    if isinstance(index, pd.IntervalIndex):
        return {"intervals": encode([index.left, index.right, index.closed])}
    if isinstance(index, pd.PeriodIndex):
        return {"periods": [index.asi8, index.freqstr]}
    if isinstance(index, pd.DatetimeIndex):
        naive = index if index.tz is None else index.tz_convert(None)
        return {"times": [naive.to_numpy(), _zone_name(index.tz), index.freq is not None]}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        return {"labels": [index.to_numpy(), None]}
    labels = [None if label is pd.NA or label is pd.NaT else label for label in index.tolist()]
    return {"labels": [encode(labels), "object" if index.dtype == object else None]}


def _zone_name(zone: Any) -> str | None:
    if zone is None:
        return None
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError):  # a zone with no name that pandas could read back
        return "UTC"
    return str(zone)


def _decode_times(content: list[Any]) -> pd.Index:
    values, zone, frequency = content
    index = pd.DatetimeIndex(values)
    index = index if zone is None else index.tz_localize("UTC").tz_convert(zone)
    return pd.DatetimeIndex(index, freq="infer") if frequency else index


_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
}

_DECODERS: dict[str, Callable[[Any], Any]] = {
    "index": lambda content: content[0].set_names(content[1]),
    "range": lambda content: pd.RangeIndex(*content),
    "levels": pd.MultiIndex.from_arrays,
    "categories": lambda content: pd.CategoricalIndex(pd.Categorical.from_codes(*content)),
    "intervals": lambda content: pd.IntervalIndex.from_arrays(*content),
    "periods": lambda content: pd.Index(
        pd.arrays.PeriodArray(content[0], pd.PeriodDtype(content[1]))
    ),
    "times": _decode_times,
    "labels": lambda content: pd.Index(content[0], dtype=content[1], tupleize_cols=False),
    "module": user_objects.unpack_module,
    "object": user_objects.unpack_object,
    "unavailable": user_objects.Unavailable,
}
