"""A formula's variables, evaluated alike for the training rows and for new ones."""

from __future__ import annotations

import builtins
import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import column_values
from robreg.data.column_values import Values, missing_rows, row_name
from robreg.data.expressions import Code, lag_within_units, time_step
from robreg.data.frames import Frame, Tabular
from robreg.data.user_objects import Unavailable, unpack
from robreg.exceptions import DataError, RobregWarning, listing
from robreg.kernels.jit import Flags, Floats, Ints

_ROWS_RETRIED = 50


@dataclass(frozen=True)
class MarkedFactor:
    """What ``C(...)`` returns: a column that is a factor, and how to code it."""

    data: Any
    contrasts: Any = None
    _: KW_ONLY
    levels: Any = None
    spans_intercept: bool = True


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A factor, an expression, a matrix, or a column that takes part in an interaction.

    Attributes
    ----------
    expression : Expression or None
        None for a column taken as it is.
    levels : Index or None
        None for numbers.
    fields : tuple of str
        The names of a matrix's columns.
    values : ndarray, (n, k), or Categorical
        In the training rows. Once a factor has its `levels`, their codes, (n,).
    inputs : dict of Series, or None
        The columns that the expression read, in the same rows.
    marked : MarkedFactor or None
        What ``C()`` asked for.
    boolean : bool
    """

    expression: Expression | None = None
    levels: pd.Index | None = None
    fields: tuple[str, ...] = ()
    values: Any = field(default=None, repr=False, metadata={"per_row": True})
    inputs: dict[str, Any] | None = field(default=None, repr=False, metadata={"per_row": True})
    marked: MarkedFactor | None = None
    boolean: bool = False

    def sources(self, name: str) -> tuple[str, ...]:
        """Return the columns that the variable of this `name` reads."""
        return self.expression.inputs if self.expression else (name,)

    def only(self, rows: Flags | None) -> Variable:
        """Return the variable in some rows, or in all. A factor gets the levels that they have."""
        found = self
        if rows is not None and self.values is not None:
            inputs = self.inputs and {name: column[rows] for name, column in self.inputs.items()}
            found = replace(self, values=self.values[rows], inputs=inputs)
        if isinstance(found.values, pd.Categorical):
            codes, levels = column_values.used_levels(found.values)
            return replace(found, values=codes, levels=levels)
        return found

    def read(self, name: str, frame: Frame) -> Values:
        """Return the values in new rows, as numbers or as a factor, whichever the fit had."""
        factor = self.levels is not None
        if self.expression is not None:
            found = self.expression.evaluate(frame, factor)
        else:
            found = read_values(frame.column(name), name, frame.index, factor=factor)
        values = found.values
        if self.fields:
            return self._in_order(name, values, found.fields)
        if self.levels is None and isinstance(values, pd.Categorical):
            what = frame.describe(name)
            return column_values.read_numbers(pd.Series(values), what, frame.index)[:, None]
        return values

    def _in_order(self, name: str, values: Floats, fields: tuple[str, ...]) -> Floats:
        """Return a matrix with its columns matched by name or, if either has none, by position."""
        if fields == self.fields or (
            values.shape[1:] == (len(self.fields),)
            and tuple(map(str, range(len(self.fields)))) in (fields or ("0",), self.fields)
        ):
            return values
        if set(fields) != set(self.fields):
            raise DataError(f"{name!r} must be a matrix with the columns {listing(self.fields)}.")
        return values[:, [fields.index(field) for field in self.fields]]

    def code(self, values: Values, rows: Ints) -> np.ndarray:
        """Return the numbers, or the level codes, of some of the rows read.

        A gap has the code -1, and so has a level that the fit has not seen.
        """
        if self.levels is None or isinstance(values, np.ndarray):
            return np.asarray(values)[rows]
        levels, labels = self.levels, values.categories
        if "string" in (levels.inferred_type, labels.inferred_type):  # a file changes "1" to 1
            levels, labels = levels.map(str), labels.map(str)
        elif levels.inferred_type == "boolean":
            labels = labels.map(lambda label: {0: False, 1: True}.get(label, label))
        known = levels.astype(object).get_indexer(labels.astype(object))
        return np.asarray(np.append(known, -1)[values.codes[rows]])


@dataclass(frozen=True, kw_only=True)
class Expression:
    """An expression, with all that it took from the training data and from the caller.

    Attributes
    ----------
    text : str
    inputs : tuple of str
        The columns it reads.
    context : dict
        The caller's functions and constants that it uses.
    state : dict
        By the number of the call: what a stateful transform learnt, such as a spline's knots,
        or the value of a summary such as ``x.mean()``.
    rowwise : bool
        False if a row's value depends on the other rows in a way that `state` does not fix.
    integers : tuple of str
        The inputs that enter as integers. Other numbers enter as floats, which cannot overflow.
    time_step : int or None
        The length of a period, if the expression has a lag within the units of a panel.
    """

    text: str
    inputs: tuple[str, ...]
    context: dict[str, Any]
    state: dict[str, Any]
    rowwise: bool = True
    integers: tuple[str, ...] = ()
    time_step: int | None = None

    def namespace(self, index: pd.Index) -> dict[str, Any]:
        """Return the functions and constants that the expression can use, on rows with `index`."""
        names = {**vars(builtins), **_library(), **self.context}
        if self.time_step:
            names["lag"] = partial(lag_within_units, index, self.time_step)
        return names

    def evaluate(self, frame: Frame, factor: bool = False) -> Variable:
        """Return the values for new rows, as a `factor` if asked."""
        if not self.rowwise:
            raise DataError(
                f"The value of {self.text} in one row depends on the other rows, so new data "
                "would not be treated as the training data were. Use center(), scale() or fixed "
                "constants in the formula, or compute the column beforehand."
            )
        context = {name: unpack(value) for name, value in self.context.items()}
        for name, value in context.items():
            if isinstance(value, Unavailable):
                raise DataError(
                    f"The formula uses {name!r}, which {value.reason}. Supply it with "
                    f"robreg.load(path, context={{{name!r}: {name}}})."
                )
        data = {name: _tidy(frame.column(name), name in self.integers) for name in self.inputs}
        used = replace(self, context=context, state=copy.deepcopy(unpack(self.state)))
        found = _run(used, Code(self.text, self.inputs.__contains__), data, frame, factor=factor)
        if any(type(it) is dict and len(used.state[k]) > len(it) for k, it in self.state.items()):
            raise DataError(
                f"This version of formulaic would learn {self.text} anew from the new rows. Fit "
                "the model again, or install the version that it was fitted with."
            )
        return found


def columns_read(text: str, frame: Frame) -> list[str]:
    """Return the columns of `frame` that an expression reads."""
    return [name for name in Code(text, frame.__contains__).values if name in frame]


def learn(
    text: str, frame: Frame, scope: Mapping[str, Any], *, panel: bool, factor: bool
) -> Variable:
    """Evaluate an expression on the training rows, with the caller's names in `scope`.

    In a `panel`, a lag must know each row's unit and time. The result is a `factor` if asked.
    """
    code = Code(text, frame.__contains__)
    inputs = tuple(name for name in code.values if frame.adopt(name, scope))
    context = {}
    for name in (*(name for name in code.values if name not in inputs), *code.functions):
        if name in scope and _overrides(name, scope[name], called=name in code.functions):
            mutable = isinstance(scope[name], list | dict | set | np.ndarray | pd.Series)
            context[name] = copy.copy(scope[name]) if mutable else scope[name]
        elif name not in _library() and not hasattr(builtins, name):
            if name in code.functions:
                raise DataError(f"The formula calls {name!r}, which is not defined or imported.")
            frame.positions([name])
    lagged = "lag" in code.functions and "lag" not in context
    step = time_step(frame.index) if lagged and (panel or frame.index.nlevels > 1) else None
    expression = Expression(text=text, inputs=inputs, context=context, state={}, time_step=step)

    def attempt(data: dict[str, Any], index: pd.Index = frame.index) -> Values | None:
        try:
            with np.errstate(all="ignore"):
                result, parts = code.run(
                    data, expression.namespace(index), copy.deepcopy(expression.state)
                )
            found = read_values(result, text, index, factor=factor)
            return _blanked(found, _gaps_in(parts, len(index))).values
        except Exception:  # noqa: BLE001 - the caller's code may raise anything
            return None

    columns = {name: frame.column(name) for name in inputs}
    data = {name: _tidy(column) for name, column in columns.items()}
    whole = {k: _tidy(it, True) for k, it in columns.items() if pd.api.types.is_integer_dtype(it)}
    if whole and _needs_integers(attempt, data, whole):
        data, expression = data | whole, replace(expression, integers=tuple(whole))
    found = _run(expression, code, data, frame, strict=True, factor=factor)
    # Some rows must get the same values without the others. A failure proves nothing. Leaving
    # out the first row changes a running total, and splits a group of a sorted panel.
    few = slice(1, 1 + min(len(frame) // 2, _ROWS_RETRIED))
    alone = attempt({name: _renumbered(it[few]) for name, it in data.items()}, frame.index[few])
    rowwise = alone is None or _agree(alone, found.values[few])
    columns = {name: column for name, column in data.items() if column.ndim == 1}
    return replace(found, expression=replace(expression, rowwise=rowwise), inputs=columns)


def _needs_integers(
    attempt: Callable[[dict[str, Any]], Any], data: dict[str, Any], whole: dict[str, Any]
) -> bool:
    """Return whether integers give another answer than floats, as in text, without overflow."""
    as_floats, as_integers = attempt(data), attempt(data | whole)
    if as_integers is None or _agree(as_floats, as_integers):
        return False
    if as_floats is None:  # as in indexing; but text times an integer is only repeated
        text = any(
            getattr(column, "dtype", np.dtype(float)).kind == "O" for column in data.values()
        )
        return not (text and isinstance(as_integers, pd.Categorical))
    # An answer that overflows changes with the size of the integers.
    sizes = [object] if any(missing_rows(it).any() for it in whole.values()) else [np.int32, object]
    resized = ({name: column.astype(size) for name, column in whole.items()} for size in sizes)
    return any(_agree(attempt(data | it), as_integers) for it in resized)


def _agree(first: Values | None, second: Values) -> bool:
    """Return whether two evaluations give the same values, where both give any."""
    if first is None or first.shape != second.shape:
        return False
    one, other = np.asarray(first), np.asarray(second)
    if np.array_equal(one, other):
        return True
    known = ~(missing_rows(first) | missing_rows(second))
    one, other = one[known], other[known]
    if one.ndim == 1 or not known.any():
        return np.array_equal(one, other)
    return np.allclose(one, other, rtol=1e-6, atol=1e-9 * np.median(np.abs(other)))


def _library() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    return {**TRANSFORMS, "C": MarkedFactor, "exp10": lambda x: 10.0**x}


def _overrides(name: str, value: Any, *, called: bool) -> bool:
    """Return whether the caller's object is meant, and not formulaic's of the same name."""
    library = str(getattr(value, "__module__", "")).partition(".")[0]
    if name in _library() and (value is _library()[name] or library in ("patsy", "formulaic")):
        return False
    return callable(value) or not called


def _renumbered(column: Any) -> Tabular:
    return column if isinstance(column, np.ndarray) else column.reset_index(drop=True)


def _tidy(column: Any, as_integers: bool = False) -> Tabular:
    """Return a column in a plain dtype: for numbers, floats unless integers are asked for."""
    column = _renumbered(column)
    if column.ndim == 2:
        return column
    if column_values.is_boolean(column) and not column.hasnans:
        return column.astype(bool)
    if column_values.holds_numbers(column):
        floats = pd.Series(column_values.to_floats(column), name=column.name, copy=False)
        if pd.api.types.infer_dtype(column) == "integer" and floats.abs().max() >= 2**53:
            return column  # identifiers, which floats would merge
        if as_integers and (floats.dropna() % 1 == 0).all():
            return floats.astype("Int64" if floats.hasnans else "int64")
        return floats
    if pd.api.types.infer_dtype(column) == "string":
        labels = np.asarray(column_values.to_factor(column), dtype=object)
        return pd.Series(labels, name=column.name)
    return column


def _run(
    expression: Expression, code: Code, data: dict[str, Any], frame: Frame, **reading: bool
) -> Variable:
    text = expression.text
    undefined: list[str] = []
    try:
        with np.errstate(all="ignore", invalid="call", call=lambda kind, _: undefined.append(kind)):
            result, carriers = code.run(data, expression.namespace(frame.index), expression.state)
    except Exception as error:
        for name, column in data.items():
            if isinstance(column, pd.Series) and column.dtype.kind == "O":
                factor = column_values.to_factor(column)
                column_values.check_not_numbers(column, factor, frame.describe(name), frame.index)
        raise DataError(f"Cannot evaluate {text}: {type(error).__name__}: {error}") from error
    found = read_values(result, text, frame.index, **reading)
    gaps = _gaps_in(carriers, len(frame))
    if undefined and len(lost := np.flatnonzero(missing_rows(found.values) & ~gaps)):
        warnings.warn(
            f"{text} is undefined in {len(lost)} of {len(frame)} rows, first in "
            f"{row_name(frame.index, lost[0])}. They are treated as missing.",
            RobregWarning,
            stacklevel=2,
        )
    return _blanked(found, gaps)


def _gaps_in(parts: list[Any], rows: int) -> Flags:
    gaps = np.zeros(rows, dtype=bool)
    for part in parts:
        if np.shape(part)[:1] == gaps.shape and not isinstance(part, pd.DataFrame):
            gaps |= missing_rows(part)
    return gaps


def _blanked(found: Variable, gaps: Flags) -> Variable:
    if gaps.any():
        found = replace(found, values=found.values.copy())
        found.values[gaps] = np.nan
    return found


def read_values(
    data: Any, text: str, index: pd.Index, *, strict: bool = False, factor: bool = False
) -> Variable:
    """Return a column, or an expression's result.

    If `strict`, text must look like a factor. If `factor`, numbers are labels too.
    """
    if hasattr(data, "__wrapped__"):  # formulaic's proxy, around a spline, poly() or a factor
        data = data.__wrapped__
        if np.ndim(data) == 2:
            data = pd.DataFrame(data, columns=range(1, data.shape[1] + 1))
        elif np.ndim(data) == 1 and np.asarray(data).dtype.kind != "f":
            data = MarkedFactor(data)
    marked = data if isinstance(data, MarkedFactor) else None
    data = data if marked is None else marked.data
    data = pd.DataFrame(data) if isinstance(data, dict) else data
    if np.ndim(data) not in (1, 2) or len(data) != len(index):
        raise DataError(f"{text} must give a value for each of the {len(index)} rows.")
    if marked is not None:
        return Variable(values=_with_levels(marked, text, index), marked=marked)
    if np.ndim(data) == 2:
        table = pd.DataFrame(data)
        return Variable(values=Frame(table, text).numbers(), fields=tuple(map(str, table.columns)))
    column = pd.Series(data)
    if not factor and (strict or column_values.holds_numbers(column)):
        values = column_values.read_column(column, f"Column {text!r}", index)
        return Variable(values=values, boolean=column_values.is_boolean(column))
    return Variable(values=column_values.to_factor(column))


def _with_levels(marked: MarkedFactor, text: str, index: pd.Index) -> pd.Categorical:
    factor = column_values.to_factor(pd.Series(marked.data))
    if marked.levels is None:
        return factor
    ordered = factor.set_categories(list(marked.levels))
    unlisted = np.flatnonzero((ordered.codes < 0) & (factor.codes >= 0))
    if len(unlisted):
        raise DataError(
            f"{text} does not list the level {factor.tolist()[unlisted[0]]!r} of "
            f"{row_name(index, unlisted[0])}. Add it to levels, or leave those rows out."
        )
    return ordered
