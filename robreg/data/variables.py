"""A formula's variables, evaluated alike for the training rows and for new ones."""

from __future__ import annotations

import builtins
import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import column_values
from robreg.data.column_values import Values, missing_rows, row_name
from robreg.data.expressions import Code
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
        In all the rows given. None once the variable is coded, which sets its `levels`.
    marked : MarkedFactor or None
        What ``C()`` asked for, until then.
    boolean : bool
    """

    expression: Expression | None = None
    levels: pd.Index | None = None
    fields: tuple[str, ...] = ()
    values: Any = None
    marked: MarkedFactor | None = None
    boolean: bool = False

    def fitted_to(self, kept: Flags | None) -> tuple[Variable, np.ndarray]:
        """Return the variable with the levels of the rows kept, and their numbers or codes."""
        values, levels = self.values if kept is None else self.values[kept], None
        if isinstance(values, pd.Categorical):
            values, levels = column_values.used_levels(values)
        return Variable(expression=self.expression, levels=levels, fields=self.fields), values

    def read(self, name: str, frame: Frame) -> Values:
        """Return the values in new rows, as numbers or as a factor, whichever the fit had."""
        if self.expression is not None:
            found = self.expression.evaluate(frame)
        else:
            found = read_values(frame.column(name), name, frame.index, strict=False)
        values = found.values
        if self.fields:
            return self._in_order(name, values, found.fields)
        if (self.levels is None) == isinstance(values, np.ndarray):
            return values
        column = pd.Series(values[:, 0] if isinstance(values, np.ndarray) else values)
        if self.levels is None:
            return column_values.read_numbers(column, frame.describe(name), frame.index)[:, None]
        if self.levels.inferred_type == "boolean":
            column = column.map({0.0: False, 1.0: True}).fillna(column)
        return column_values.to_factor(column)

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

    def code(self, name: str, values: Values, rows: Ints, index: pd.Index | None) -> np.ndarray:
        """Return the numbers, or the level codes with -1 for a gap, of some of the rows read."""
        if self.levels is None or isinstance(values, np.ndarray):
            return np.asarray(values)[rows]
        if self.levels.inferred_type == "string":  # a file gives back "1", "2" as numbers
            known = self.levels.get_indexer(values.categories.map(str))
        else:
            known = self.levels.astype(object).get_indexer(values.categories.astype(object))
        codes = np.append(known, -1)[values.codes[rows]]
        if len(unseen := rows[(codes < 0) & (values.codes[rows] >= 0)]):
            level = values[unseen[:1]].tolist()[0]
            raise unseen_level(name, level, row_name(index, unseen[0]), self.levels)
        return np.asarray(codes)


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
    """

    text: str
    inputs: tuple[str, ...]
    context: dict[str, Any]
    state: dict[str, Any]
    rowwise: bool = True
    integers: tuple[str, ...] = ()

    def evaluate(self, frame: Frame) -> Variable:
        """Return the values for new rows."""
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
        found = _run(used, Code(self.text, self.inputs.__contains__), data, frame, strict=False)
        if any(type(it) is dict and len(used.state[k]) > len(it) for k, it in self.state.items()):
            raise DataError(
                f"This version of formulaic would learn {self.text} anew from the new rows. Fit "
                "the model again, or install the version that it was fitted with."
            )
        return found


def columns_read(text: str, frame: Frame) -> list[str]:
    """Return the columns of `frame` that an expression reads."""
    return [name for name in Code(text, frame.__contains__).values if name in frame]


def learn(text: str, frame: Frame, scope: Mapping[str, Any]) -> Variable:
    """Evaluate an expression on the training rows, with the caller's names in `scope`."""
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
    expression = Expression(text=text, inputs=inputs, context=context, state={})

    def attempt(data: dict[str, Any], rows: int = len(frame)) -> Values | None:
        try:
            with np.errstate(all="ignore"):
                result, parts = code.run(data, _objects(context), copy.deepcopy(expression.state))
            found = read_values(result, text, pd.RangeIndex(rows), strict=False)
            return _blanked(found, _gaps_in(parts, rows)).values
        except Exception:  # noqa: BLE001 - the caller's code may raise anything
            return None

    columns = {name: frame.column(name) for name in inputs}
    data = {name: _tidy(column) for name, column in columns.items()}
    whole = {k: _tidy(it, True) for k, it in columns.items() if pd.api.types.is_integer_dtype(it)}
    if whole and _needs_integers(attempt, data, whole):
        data, expression = data | whole, replace(expression, integers=tuple(whole))
    found = _run(expression, code, data, frame, strict=True)
    # Some rows must get the same values without the others. A failure proves nothing. Leaving
    # out the first row changes a running total, and splits a group of a sorted panel.
    few = min(len(frame) // 2, _ROWS_RETRIED)
    alone = attempt({name: _renumbered(it[1 : few + 1]) for name, it in data.items()}, few)
    rowwise = alone is None or _agree(alone, found.values[1 : few + 1])
    return replace(found, expression=replace(expression, rowwise=rowwise))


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


def _objects(context: dict[str, Any]) -> dict[str, Any]:
    return {**vars(builtins), **_library(), **context}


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
        if column.dtype.kind in "iu" and floats.abs().max() >= 2**53:
            return column  # identifiers, which floats would merge
        if as_integers and (floats.dropna() % 1 == 0).all():
            return floats.astype("Int64" if floats.hasnans else "int64")
        return floats
    if pd.api.types.infer_dtype(column) == "string":
        labels = np.asarray(column_values.to_factor(column), dtype=object)
        return pd.Series(labels, name=column.name)
    return column


def _run(
    expression: Expression, code: Code, data: dict[str, Any], frame: Frame, *, strict: bool
) -> Variable:
    text = expression.text
    undefined: list[str] = []
    try:
        with np.errstate(all="ignore", invalid="call", call=lambda kind, _: undefined.append(kind)):
            result, carriers = code.run(data, _objects(expression.context), expression.state)
    except Exception as error:
        for name, column in data.items():
            if isinstance(column, pd.Series) and column.dtype.kind == "O":
                factor = column_values.to_factor(column)
                column_values.check_not_numbers(column, factor, frame.describe(name), frame.index)
        raise DataError(f"Cannot evaluate {text}: {type(error).__name__}: {error}") from error
    found = read_values(result, text, frame.index, strict=strict)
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


def read_values(data: Any, text: str, index: pd.Index, *, strict: bool) -> Variable:
    """Return a column, or an expression's result. If `strict`, text must look like a factor."""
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
    if strict or column_values.holds_numbers(column):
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


def unseen_level(name: str, level: object, row: str, levels: pd.Index) -> DataError:
    """Return the error for a level of new data that the fit has not seen."""
    return DataError(
        f"{name!r} has the level {level!r} in {row}, which the fit has not seen. Its levels are "
        f"{listing(levels.tolist())}: correct the value, or leave those rows out."
    )
