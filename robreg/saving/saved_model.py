"""The whole state of a model or its results: its parts, its version, and what is left behind."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.expressions import Unavailable, unpack
from robreg.data.frames import to_factor
from robreg.data.sample import Sample
from robreg.data.variables import Expression
from robreg.exceptions import DataError
from robreg.inference.plan import Memo, Plan
from robreg.options import Options
from robreg.saving import archive, older_formats, values
from robreg.saving.archive import State
from robreg.saving.schema import FITS, MEMO, PLAN, SAMPLE

FORMAT_VERSION = 4
# From the plain state of a version to that of the next.
STEPS = {
    1: older_formats.from_version_1,
    2: older_formats.from_version_2,
    3: older_formats.from_version_3,
}
MODELS: dict[str, Any] = {}  # each model's class enters itself here, by name

_ROWS_EXAMINED = 20


def of_model(name: str, rows: Sample) -> State:
    """Return the state of a model, without the data that it does not use."""
    if isinstance(rows.table, pd.DataFrame):
        in_x = set(rows.exog.names)
        others = [str(label) not in in_x for label in rows.table.columns.tolist()]
        rows = replace(rows, table=_cluster_codes(rows.table.loc[:, others]))
    sample = _with_context(rows, lambda _, value: _unless_data(value, rows))
    return {"version": FORMAT_VERSION, "model": name, "sample": SAMPLE.encode(sample)}


def of_results(
    name: str, rows: Sample, fit: Any, options: Options, plan: Plan, memo: Memo
) -> State:
    """Return the state of a model's results."""
    return of_model(name, rows) | {
        "fit": FITS[name].encode(fit),
        "settings": values.encode(vars(options) | {"basis": _unless_data(options.basis, rows)}),
        "plan": PLAN.encode(plan),
        "memo": MEMO.encode(memo),
    }


def restore(saved: State, context: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a model or its results from plain state. Pickles call this, so it never moves."""
    if (version := saved["version"]) > FORMAT_VERSION:
        raise DataError(
            f"This model was saved in format version {version} by a newer robreg, and "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade robreg to load it."
        )
    try:
        for old in range(version, FORMAT_VERSION):
            saved = STEPS[old](saved)
        name = saved["model"]
        rows = SAMPLE.decode(saved["sample"])
        model = MODELS[name]._of(_with_context(rows, context.get) if context else rows)
        if "fit" not in saved:
            return model
        fit = FITS[name].decode(saved["fit"])
        options = Options(**values.decode(saved["settings"]))
        plan = PLAN.decode(saved["plan"])
        memo = MEMO.decode(saved["memo"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"This saved model is damaged, or comes from a newer robreg ({error!r})."
        ) from error
    return model._results(model, fit, options, plan, memo)


restore.__module__ = "robreg"


def load(file: archive.File, context: Mapping[str, Any] | None = None) -> Any:
    """Load results that ``save`` wrote.

    A formula is code, so load only files that you trust.

    Parameters
    ----------
    file : path or binary file
    context : mapping, optional
        By name, functions of your own that the formula uses and that could not be saved.

    Returns
    -------
    Results
        Of the class that was saved.
    """
    return restore(archive.read(file), context)


def without_rows(value: Any) -> Any:
    """Return a record in which every field declared with ``per_row`` is None, at any depth."""
    return _rebuilt(value, lambda field, held: None if field.metadata.get("per_row") else held)


def _with_context(sample: Sample, change: Callable[[str, Any], Any]) -> Sample:
    """Return the sample with ``change(name, value)`` for each of the caller's objects."""

    def changed(field: dataclasses.Field[Any], held: Any) -> Any:
        if isinstance(held, Expression):
            return replace(held, context={k: change(k, it) for k, it in held.context.items()})
        return held

    return _rebuilt(sample, changed)


def _rebuilt(value: Any, change: Callable[[dataclasses.Field[Any], Any], Any]) -> Any:
    """Return a value with ``change(field, content)`` in each field of all the records in it."""
    if type(value) is dict:
        return {key: _rebuilt(item, change) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_rebuilt(item, change) for item in value)
    if not values.is_record(value):
        return value
    fields = {it.name: change(it, getattr(value, it.name)) for it in dataclasses.fields(value)}
    return type(value)(**_rebuilt(fields, change))


def _cluster_codes(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return which rows are alike in each column that could label clusters: not fractions."""
    fractions = np.array([dtype.kind == "f" for dtype in table.dtypes], dtype=bool)
    top = table.iloc[:_ROWS_EXAMINED, fractions].to_numpy(float, na_value=np.nan)
    fractions[fractions] = (abs(np.modf(top)[0]) > 0).any(axis=0)
    codes = {}
    for name, column in table.iloc[:, ~fractions].items():
        with suppress(TypeError):  # lists and the like
            found = to_factor(column).codes
            codes[str(name)] = np.where(found < 0, np.nan, found) if found.min() < 0 else found
    return codes


def _unless_data(value: Any, sample: Sample) -> object:
    """Return `value`, or `Unavailable` if it holds a DataFrame, or rows that were removed."""
    # What is still packed was searched for a DataFrame when it was first saved.
    found, rows = (unpack(value), sample.nobs) if sample.x is None else (value, np.inf)
    if _reaches_data(found, rows, set()):
        return Unavailable("holds or refers to rows of data, and so was not saved")
    return found if isinstance(found, Unavailable) else value


def _reaches_data(value: Any, rows: float, seen: set[int]) -> bool:
    """Return whether an object is, holds or refers to a DataFrame, or an array of so many rows."""
    if id(value) in seen:
        return False
    seen.add(id(value))
    held: Any = ()
    match value:
        case pd.DataFrame():
            return True
        case pd.Series(shape=[length]) | np.ndarray(shape=[length, *_]):
            return length >= rows
        case list() if len(value) >= rows:
            return True
        case list() | tuple():
            held = value
        case dict():
            held = value.values()
        case functools.partial():
            held = [value.func, value.args, value.keywords]
        case _ if inspect.isfunction(value) and not values.goes_by_name(value):
            found = inspect.getclosurevars(value)
            held = [*found.nonlocals.values(), *found.globals.values(), value.__defaults__]
    return any(_reaches_data(item, rows, seen) for item in held)
