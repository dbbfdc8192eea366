"""The caller's own functions and constants, which a saved model has to bring along."""

from __future__ import annotations

import importlib
import inspect
import pickle
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Unavailable:
    """Stands for an object that was left behind. `reason` follows "which"."""

    reason: str


def unless_data(value: Any, rows: float) -> Any:
    """Return `value`, or `Unavailable` if a DataFrame or a column of `rows` would go with it."""
    if _reaches_data(value, rows, set()):
        return Unavailable("holds or refers to rows of data, and so was not saved")
    return value


def _reaches_data(value: Any, rows: float, seen: set[int]) -> bool:
    if isinstance(value, pd.DataFrame):
        return True
    if isinstance(value, pd.Series | np.ndarray | list):
        return getattr(value, "ndim", 1) > 0 and len(value) >= rows
    if not isinstance(value, types.FunctionType) or _goes_by_name(value) or id(value) in seen:
        return False
    seen.add(id(value))
    found = inspect.getclosurevars(value)
    reached = [*found.nonlocals.values(), *found.globals.values(), *(value.__defaults__ or ())]
    return any(_reaches_data(item, rows, seen) for item in reached)


def _goes_by_name(value: Any) -> bool:
    local = "<" in getattr(value, "__qualname__", "")
    return not local and getattr(value, "__module__", None) != "__main__"


def pack(value: Any) -> dict[str, Any]:
    """Return the state of an object that is not plain.

    What can be imported goes by name. A function from a script or notebook goes as byte code,
    which only the same version of Python can run.
    """
    from joblib import wrap_non_picklable_objects

    if isinstance(value, Unavailable):
        return {"unavailable": value.reason}
    if isinstance(value, types.ModuleType):
        return {"module": value.__name__}
    for python in [None, _PYTHON] if _goes_by_name(value) else [_PYTHON]:
        try:
            payload = wrap_non_picklable_objects(value, keep_wrapper=False) if python else value
            data = pickle.dumps(payload, protocol=4)
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        return {"object": [np.frombuffer(data, dtype=np.uint8), python]}
    return {"unavailable": "could not be saved"}


def unpack_object(content: list[Any]) -> Any:
    """Return an object that `pack` pickled, if that can be done here."""
    data, python = content
    if python not in (None, _PYTHON):
        return Unavailable(f"was saved under Python {python}")
    try:
        return pickle.loads(data.tobytes())
    except (ImportError, AttributeError) as error:
        return Unavailable(f"cannot be found here ({error})")


def unpack_module(name: str) -> Any:
    """Return a module that `pack` named, if it can be imported here."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return Unavailable(f"is the module {name}, and cannot be imported here")
