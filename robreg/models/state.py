"""Records as plain state: dicts, lists, text, numbers and arrays, with no class or module names.

A record becomes a dict of its fields, and gets its class back from the type hints of the
record that holds it. Field names are therefore part of the saved format; class names are not.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import functools
import importlib
import inspect
import pickle
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from robreg.models.expressions import Unavailable

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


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
    if isinstance(value, Unavailable):
        return {"unavailable": value.reason}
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
    if isinstance(value, types.ModuleType):
        return {"module": value.__name__}
    for kind, (cls, _) in _AS_TEXT.items():
        if type(value) is cls:
            return {kind: str(value)}
    return _encode_object(value)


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
    return ours and dataclasses.is_dataclass(value)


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


def _encode_object(value: Any) -> dict[str, Any]:
    """Pickle an object of the caller's, such as a function used in a formula.

    Importable ones go by name. One from a script or notebook goes as byte code, which only the
    same version of Python can run.
    """
    from joblib import wrap_non_picklable_objects

    if _holds_table(value, set()):
        return {"unavailable": "holds a table of data, and so was not saved"}
    by_name = getattr(value, "__module__", None) != "__main__"
    for portable in (True, False)[not by_name :]:
        try:
            payload = value if portable else wrap_non_picklable_objects(value, keep_wrapper=False)
            data = np.frombuffer(pickle.dumps(payload, protocol=4), dtype=np.uint8)
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        return {"object": [data, None if portable else _PYTHON]}
    return {"unavailable": "could not be saved"}


def _holds_table(value: Any, seen: set[int]) -> bool:
    """Return whether saving this would save a DataFrame, which may hold the training rows."""
    if isinstance(value, pd.DataFrame):
        return True
    if not isinstance(value, types.FunctionType) or id(value) in seen:
        return False
    if value.__module__ != "__main__" and "<" not in value.__qualname__:
        return False
    seen.add(id(value))
    found = inspect.getclosurevars(value)
    reached = [*found.nonlocals.values(), *found.globals.values(), *(value.__defaults__ or ())]
    return any(_holds_table(item, seen) for item in reached)


def _decode_object(content: list[Any]) -> Any:
    data, python = content
    if python not in (None, _PYTHON):
        return Unavailable(f"was saved under Python {python}")
    try:
        return pickle.loads(data.tobytes())
    except (ImportError, AttributeError) as error:
        return Unavailable(f"cannot be found here ({error})")


def _decode_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return Unavailable(f"is the module {name}, which cannot be imported here")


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
    "periods": lambda content: pd.PeriodIndex.from_ordinals(content[0], freq=content[1]),
    "times": _decode_times,
    "labels": lambda content: pd.Index(content[0], dtype=content[1], tupleize_cols=False),
    "module": _decode_module,
    "object": _decode_object,
    "unavailable": Unavailable,
}
