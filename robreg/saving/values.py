"""Values as plain state: None, numbers, text, arrays, and lists, tuples and dicts of those.

Anything else becomes ``{"$kind": content}``. No other key starts with "$".
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.user_objects import Packed, Unavailable
from robreg.saving import labels
from robreg.saving.user_objects import pack, unpickle

_AS_TEXT: dict[type, tuple[str, Callable[[str], Any]]] = {
    pd.Timestamp: ("$timestamp", pd.Timestamp),
    datetime.datetime: ("$datetime", datetime.datetime.fromisoformat),
    datetime.date: ("$date", datetime.date.fromisoformat),
    datetime.time: ("$time", datetime.time.fromisoformat),
    decimal.Decimal: ("$decimal", decimal.Decimal),
    uuid.UUID: ("$uuid", uuid.UUID),
}

_DECODERS: dict[str, Callable[[Any], Any]] = dict(_AS_TEXT.values()) | {
    "$dict": dict,
    "$index": lambda content: labels.put_together(*content),
    "$label": lambda index: index[0],
    "$series": lambda content: pd.Series(content[0], index=content[1], name=content[2]),
    "$module": Packed,
    "$object": lambda content: Packed(content[0].tobytes(), content[1], unpickle),
    "$unavailable": Unavailable,
}


def is_record(value: Any) -> bool:
    """Return whether a value is one of robreg's records, which only a schema can store."""
    ours = type(value).__module__.startswith("robreg.")
    return ours and dataclasses.is_dataclass(value) and not isinstance(value, Unavailable)


def encode(value: Any) -> object:
    """Return plain state."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    if type(value) is dict:
        return mapping([(encode(key), encode(item)) for key, item in value.items()])
    if isinstance(value, pd.Index):
        return {"$index": encode([*labels.take_apart(value), list(value.names)])}
    if isinstance(value, pd.Period | pd.Interval | pd.Timedelta):
        return {"$label": encode(pd.Index([value]))}
    if type(value) is pd.Series:
        return {"$series": encode([pd.Index(value), value.index, value.name])}
    if type(value) in _AS_TEXT:
        return {_AS_TEXT[type(value)][0]: str(value)}
    if is_record(value):
        raise TypeError(f"{type(value).__name__} is a record: give it a schema of its own.")
    packed = pack(value)
    if isinstance(packed, Unavailable):
        return {"$unavailable": packed.reason}
    if isinstance(packed.content, str):
        return {"$module": packed.content}
    return {"$object": [np.frombuffer(packed.content, dtype=np.uint8), packed.python]}


def mapping(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Return the plain state of a dict, from that of its keys and values."""
    if all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs):
        return dict(pairs)
    return {"$dict": [list(pair) for pair in pairs]}


def decode(state: Any) -> Any:
    """Return the value that `encode` was given, with the caller's own objects still `Packed`."""
    if isinstance(state, np.ndarray):
        return np.require(state, requirements=["W", "E"])
    if isinstance(state, list | tuple):
        return type(state)(map(decode, state))
    if not isinstance(state, dict):
        return state
    tag = next(iter(state), "")
    if tag.startswith("$"):
        return _DECODERS[tag](decode(state[tag]))
    return {key: decode(item) for key, item in state.items()}
