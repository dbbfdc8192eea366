"""The caller's own functions and constants, which a saved model has to bring along."""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import pickle
import sys
import types
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Unavailable:
    """Stands for an object that was left behind. `reason` follows "which"."""

    reason: str


class Packed:
    """A module's name or an object's pickle, which runs no code until its value is needed.

    As a label of a row or a level, it prints and compares as its value.
    """

    def __init__(self, content: str | bytes, python: str | None = None) -> None:
        self.content = content
        self.python = python  # the only version that can run it, if it may hold byte code

    @functools.cached_property
    def value(self) -> object:
        """The object, or `Unavailable`."""
        if self.python not in (None, _PYTHON):
            return Unavailable(f"was saved under Python {self.python}")
        try:
            if isinstance(self.content, str):
                return importlib.import_module(self.content)
            return _unpickle(self.content)
        except Exception as error:  # noqa: BLE001 - this runs the caller's code
            return Unavailable(f"cannot be rebuilt here ({type(error).__name__}: {error})")

    def __eq__(self, other: object) -> bool:
        return bool(self.value == unpack(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return str(self.value)


class _Unpickler(pickle.Unpickler):
    """Reads format 1 too, where a pickle holds another that may name joblib's cloudpickle."""

    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module.removeprefix("joblib.externals."), name)
        return _unpickle if found is pickle.loads else found


def _unpickle(content: bytes) -> object:
    return _Unpickler(io.BytesIO(content)).load()


def pack(value: Any) -> Packed | Unavailable:
    """Return an object in a form that can be stored.

    What can be imported goes by name. A function from a script or notebook goes as byte code,
    which only the same version of Python can run.
    """
    import cloudpickle

    if isinstance(value, Packed | Unavailable):
        return value
    if isinstance(value, types.ModuleType):
        return Packed(value.__name__)
    ways = [(pickle, None)] if _goes_by_name(value) else []
    for library, python in [*ways, (cloudpickle, _PYTHON)]:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return Packed(library.dumps(value, protocol=4), python)
    return Unavailable("could not be saved")


def unpack(value: Any) -> Any:
    """Return a value with all that is `Packed` in it rebuilt, or `Unavailable` if any of it is."""
    if isinstance(value, Packed):
        return value.value
    if type(value) not in (list, tuple, dict):
        return value
    items = [unpack(item) for item in (value.items() if type(value) is dict else value)]
    return next((it for it in items if isinstance(it, Unavailable)), None) or type(value)(items)


def unless_data(value: Any, rows: float) -> object:
    """Return `value`, or `Unavailable` if a DataFrame or a column of `rows` would go with it."""
    # What is still packed was searched for a DataFrame when it was first saved.
    found = unpack(value) if np.isfinite(rows) else value
    if isinstance(found, Unavailable):
        return found
    if _reaches_data(found, rows, set()):
        return Unavailable("holds or refers to rows of data, and so was not saved")
    return value


def _reaches_data(value: Any, rows: float, seen: set[int]) -> bool:
    if isinstance(value, pd.DataFrame):
        return True
    if isinstance(value, pd.Series | np.ndarray):
        return value.ndim > 0 and len(value) >= rows
    if isinstance(value, list) and len(value) >= rows:
        return True
    if id(value) in seen:
        return False
    seen.add(id(value))
    return any(_reaches_data(item, rows, seen) for item in _held_by(value))


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if not isinstance(value, types.FunctionType) or _goes_by_name(value):
        return []
    found = inspect.getclosurevars(value)
    return [*found.nonlocals.values(), *found.globals.values(), *(value.__defaults__ or ())]


def _goes_by_name(value: Any) -> bool:
    local = "<" in getattr(value, "__qualname__", "")
    return not local and getattr(value, "__module__", None) != "__main__"
