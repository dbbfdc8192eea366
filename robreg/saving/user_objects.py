"""What is saved of the caller's own functions, constants and table, and what is left behind."""

from __future__ import annotations

import functools
import inspect
import io
import pickle
import types
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import to_factor
from robreg.data.sample import Sample
from robreg.data.user_objects import PYTHON, Packed, Unavailable, unpack

_ROWS_EXAMINED = 20


class _Unpickler(pickle.Unpickler):
    """Reads format 1 too, where a pickle holds another that may name joblib's cloudpickle."""

    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module.removeprefix("joblib.externals."), name)
        return unpickle if found is pickle.loads else found


def unpickle(content: bytes) -> object:
    """Return the object in a pickle that any format stored."""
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
    for library, python in [*ways, (cloudpickle, PYTHON)]:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return Packed(library.dumps(value, protocol=4), python)
    return Unavailable("could not be saved")


def with_context(sample: Sample, change: Callable[[str, Any], Any]) -> Sample:
    """Return the sample with ``change(name, value)`` for each of the caller's objects."""

    def changed(holder: Any) -> Any:
        variables = dict(holder.variables)
        for key, variable in holder.variables.items():
            if (old := variable.expression) is not None:
                context = {name: change(name, value) for name, value in old.context.items()}
                variables[key] = replace(variable, expression=replace(old, context=context))
        return replace(holder, variables=variables)

    exog = replace(changed(sample.exog), effects=tuple(map(changed, sample.exog.effects)))
    return replace(sample, exog=exog, endog=changed(sample.endog))


def for_saving(sample: Sample) -> Sample:
    """Return the sample without the data that the model does not use."""
    if isinstance(sample.table, pd.DataFrame):
        sample = replace(sample, table=_cluster_codes(sample.table))
    return with_context(sample, lambda _, value: unless_data(value, sample))


def _cluster_codes(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return which rows are alike in each column that could label clusters: not fractions."""
    floats = np.flatnonzero([dtype.kind == "f" for dtype in table.dtypes])
    sample = table.iloc[:_ROWS_EXAMINED, floats].to_numpy(dtype=np.float64, na_value=np.nan)
    measurements = floats[(np.abs(np.modf(sample)[0]) > 0).any(axis=0)]
    codes = {}
    for name, column in table.iloc[:, np.delete(np.arange(table.shape[1]), measurements)].items():
        try:
            numbers = to_factor(column).codes
        except TypeError:  # lists and the like
            continue
        codes[str(name)] = (
            np.where(numbers < 0, np.nan, numbers) if (numbers < 0).any() else numbers
        )
    return codes


def unless_data(value: Any, sample: Sample) -> object:
    """Return `value`, or `Unavailable` if it holds a DataFrame, or rows that were removed."""
    rows = sample.nobs if sample.x is None else np.inf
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
