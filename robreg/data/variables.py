"""A formula's variables, evaluated alike for the training rows and for new ones."""

from __future__ import annotations

import builtins
import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from robreg.data import frames
from robreg.data.expressions import Code, Unavailable, lag_within_units, time_step, unpack
from robreg.data.frames import Frame, missing_rows, row_name
from robreg.exceptions import DataError, RobregWarning, listing, unannounced, warn
from robreg.kernels.jit import Flags

# How a column is read. With "either" it must plainly be numbers or labels; so too with
# "classes", where booleans count as labels.
Kind = Literal["numbers", "labels", "either", "classes"]

_ROWS_RETRIED = 50
_compiled = lru_cache(Code)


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
    values : ndarray, (n, k) or (n,)
        Its numbers, with NaN for a gap; or a factor's codes, with -1.
    inputs : dict of Series, or None
        The columns that the expression read, in the same rows.
    marked : MarkedFactor or None
        What ``C()`` asked for.
    """

    expression: Expression | None = None
    levels: Any = None
    fields: tuple[str, ...] = ()
    values: Any = field(default=None, repr=False, metadata={"per_row": True})
    inputs: dict[str, Any] | None = field(default=None, repr=False, metadata={"per_row": True})
    marked: MarkedFactor | None = None

    @property
    def kind(self) -> Kind:
        """Whether it holds numbers or labels."""
        return "numbers" if self.levels is None else "labels"

    @property
    def missing(self) -> Flags:
        """Which rows have a gap."""
        return missing_rows(self.values) if self.levels is None else self.values < 0

    def sources(self, name: str) -> tuple[str, ...]:
        """Return the columns that the variable of this `name` reads."""
        return self.expression.inputs if self.expression else (name,)

    def only(self, rows: Flags) -> Variable:
        """Return the variable in some rows."""
        if self.values is None or rows.all():
            return self
        inputs = self.inputs and {name: column[rows] for name, column in self.inputs.items()}
        return replace(self, values=self.values.compress(rows, axis=0), inputs=inputs)

    def with_used_levels(self) -> Variable:
        """Return a factor without the levels that no row has."""
        if self.levels is None:
            return self
        used = np.zeros(len(self.levels) + 1, dtype=bool)  # the last place is that of a gap
        used[self.values] = True
        codes = np.append(np.cumsum(used[:-1]) - 1, -1)
        return replace(self, values=codes.take(self.values), levels=self.levels[used[:-1]])

    def read(self, name: str, frame: Frame) -> Variable:
        """Return the variable in new rows.

        A matrix's columns are matched by name or, if either has no names, by position.
        """
        if self.expression:
            new = self.expression.evaluate(frame, self.kind)
        else:
            new = read_values(frame.column(name), name, frame.index, self.kind)
        numbered = tuple(map(str, range(len(self.fields))))
        unnamed = numbered in (new.fields or ("0",), self.fields)
        if not self.fields or (unnamed and new.values.shape[1] == len(numbered)):
            return new
        if set(new.fields) != set(self.fields):
            raise DataError(f"{name!r} must be a matrix with the columns {listing(self.fields)}.")
        return replace(new, values=new.values[:, pd.Index(new.fields).get_indexer(self.fields)])

    def code(self, new: Variable) -> np.ndarray:
        """Return the numbers of `new` rows, or their codes: -1 for a gap or an unseen level."""
        if self.levels is None:
            return new.values
        known = self.levels.tolist()
        found = new.levels.tolist()
        if "string" in (self.levels.inferred_type, new.levels.inferred_type):
            known, found = map(str, known), map(str, found)  # a file changes "1" to 1
        codes = {level: code for code, level in enumerate(known)}
        return np.take([*(codes.get(level, -1) for level in found), -1], new.values)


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

    def call(self, data: dict[str, Any], index: pd.Index) -> tuple[Any, list[Any]]:
        """Do as `Code.run` for the columns in `data`, whose rows have this `index`."""
        objects = vars(builtins) | _library() | self.context
        if self.time_step:
            objects["lag"] = partial(lag_within_units, index, self.time_step)
        return _compiled(self.text, self.inputs).run(data, objects, self.state)

    def run(self, data: dict[str, Any], index: pd.Index, kind: Kind) -> Variable:
        """Return the values for the columns in `data`, and add to `state` what it lacks."""
        undefined = []
        try:
            with np.errstate(all="ignore", invalid="call", call=lambda *it: undefined.append(it)):
                result, parts = self.call(data, index)
        except Exception as error:
            for name, column in data.items():
                if column.ndim == 1 and column.dtype.kind == "O":
                    what = f"Column {name!r} of data"
                    frames.check_not_numbers(column, frames.to_factor(column), what, index)
            raise DataError(f"Cannot evaluate {self.text}: {error!r}") from error
        found = read_values(result, self.text, index, kind)
        gaps = np.zeros(len(index), dtype=bool)
        for part in parts:
            if np.shape(part)[:1] == gaps.shape and not isinstance(part, pd.DataFrame):
                gaps |= missing_rows(part)
        if undefined and len(lost := np.flatnonzero(found.missing & ~gaps)):
            message = (
                f"{self.text} is undefined in {len(lost)} of {len(index)} rows, first in "
                f"{row_name(index, lost[0])}. They are treated as missing."
            )
            warn(message, RobregWarning, 2)
        found.values[gaps] = np.nan if found.levels is None else -1
        return found

    def attempt(self, data: dict[str, Any], index: pd.Index, kind: Kind) -> Variable | None:
        """Do as `run`, but with no warning and no change to `state`. None stands for a failure."""
        try:
            with unannounced():
                return replace(self, state=copy.deepcopy(self.state)).run(data, index, kind)
        except Exception:  # noqa: BLE001 - the caller's code may return anything
            return None

    def evaluate(self, frame: Frame, kind: Kind) -> Variable:
        """Return the values for new rows."""
        if not self.rowwise:
            raise DataError(
                f"The value of {self.text} in one row depends on the other rows, so new data "
                "would not be treated as the training data were. Use center(), scale() or fixed "
                "constants in the formula, or compute the column beforehand."
            )
        for name, value in self.context.items():
            if isinstance(value := unpack(value), Unavailable):
                raise DataError(
                    f"The formula uses {name!r}, which {value.reason}. Supply it with "
                    f"robreg.load(path, context={{{name!r}: {name}}})."
                )
        data = {name: _plain(frame.column(name), name in self.integers) for name in self.inputs}
        used = replace(self, context=unpack(self.context), state=copy.deepcopy(unpack(self.state)))
        found = used.run(data, frame.index, kind)
        if any(type(it) is dict and len(used.state[k]) > len(it) for k, it in self.state.items()):
            raise DataError(
                f"This version of formulaic would learn {self.text} anew from the new rows. Fit "
                "the model again, or install the version that it was fitted with."
            )
        return found


def learn(text: str, frame: Frame, kind: Kind, panel: bool) -> Variable:
    """Evaluate an expression on the training rows. In a `panel`, a lag stays within its unit."""
    code, index = Code(text, frame), frame.index
    columns = {name: frame.column(name) for name in code.values if name in frame}
    context = {}
    for name in [*(name for name in code.values if name not in columns), *code.functions]:
        value = frame.scope.get(name)
        called = name in code.functions
        # The caller may have imported patsy's or formulaic's own C, which must not replace ours.
        module = str(getattr(value, "__module__", "")).partition(".")[0]
        ours = name in _library() and (module in ("patsy", "formulaic") or value is np)
        if name in frame.scope and not ours and (callable(value) or not called):
            mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            context[name] = copy.copy(value) if mutable else value
        elif name not in vars(builtins) | _library():
            if called:
                raise DataError(f"The formula calls {name!r}, which is not defined or imported.")
            frame.positions([name])
    lagged = "lag" in code.functions and "lag" not in context
    step = time_step(index) if lagged and (panel or index.nlevels > 1) else None
    expression = Expression(
        text=text, inputs=tuple(columns), context=context, state={}, time_step=step
    )
    data = {name: _plain(column) for name, column in columns.items()}
    whole = {k: _plain(it, True) for k, it in columns.items() if pd.api.types.is_integer_dtype(it)}
    if whole and _needs_integers(partial(expression.attempt, index=index, kind=kind), data, whole):
        data = data | whole
        expression = replace(expression, integers=tuple(whole))
    found = expression.run(data, index, kind)
    # Some rows must get the same values without the others. A failure proves nothing. Leaving
    # out the first row changes a running total, and splits a group of a sorted panel.
    few = slice(1, 1 + min(len(index) // 2, _ROWS_RETRIED))
    part = {name: _renumbered(column[few]) for name, column in data.items()}
    alone = expression.attempt(part, index[few], found.kind)
    rowwise = alone is None or _agree(alone, replace(found, values=found.values[few]))
    inputs = {name: column for name, column in data.items() if column.ndim == 1}
    return replace(found, expression=replace(expression, rowwise=rowwise), inputs=inputs)


def _needs_integers(attempt: Any, data: dict[str, Any], whole: dict[str, Any]) -> bool:
    """Return whether integers give another answer than floats, as in text, without overflow."""
    as_floats, as_integers = attempt(data), attempt(data | whole)
    if as_integers is None or _agree(as_floats, as_integers):
        return False
    if as_floats is None:  # as in indexing; but text times an integer is only repeated
        return as_integers.levels is None or not any(map(frames.holds_text, data.values()))
    # An answer that overflows changes with the size of the integers.
    sizes = [object] if any(missing_rows(it).any() for it in whole.values()) else [np.int32, object]
    resized = ({name: column.astype(size) for name, column in whole.items()} for size in sizes)
    return any(_agree(attempt(data | it), as_integers) for it in resized)


def _agree(first: Variable | None, second: Variable) -> bool:
    """Return whether two evaluations give the same values, where both give any."""
    if first is None or first.values.shape != second.values.shape:
        return False
    known = ~(first.missing | second.missing)
    one = second.code(first)[known]
    other = second.values[known]
    return np.array_equal(one, other) or np.allclose(one, other, 1e-6, 1e-9 * np.median(abs(other)))


@cache
def _library() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS | {"C": MarkedFactor, "exp10": lambda x: 10.0**x}


def _renumbered(column: Any) -> Any:
    return column if isinstance(column, np.ndarray) else column.reset_index(drop=True)


def _plain(column: Any, as_integers: bool = False) -> Any:
    """Return a column in a plain dtype: for numbers, floats unless integers are asked for."""
    if column.ndim == 2:
        return _renumbered(column)
    column = _renumbered(pd.Series(column))
    if frames.is_boolean(column) and not column.hasnans:
        return column.astype(bool)
    if frames.holds_text(column):
        return pd.Series(np.asarray(frames.to_factor(column), dtype=object), name=column.name)
    if not frames.holds_numbers(column):
        return column
    floats = pd.Series(frames.read_numbers(column), name=column.name)
    if pd.api.types.infer_dtype(column) == "integer" and floats.abs().max() >= 2**53:
        return column  # identifiers, which floats would merge
    if as_integers and (floats.dropna() % 1 == 0).all():
        return floats.astype("Int64" if floats.hasnans else "int64")
    return floats


def read_values(data: Any, text: str, index: pd.Index, kind: Kind) -> Variable:
    """Return a private copy of a column, or of an expression's result."""
    if hasattr(data, "__wrapped__"):  # formulaic's proxy, around a spline, poly() or a factor
        data = data.__wrapped__
        if np.ndim(data) == 2:
            data = pd.DataFrame(data, columns=range(1, data.shape[1] + 1))
        elif np.ndim(data) == 1 and np.asarray(data).dtype.kind != "f":
            data = MarkedFactor(data)
    marked = None
    if isinstance(data, MarkedFactor):
        data, marked, kind = data.data, replace(data, data=None), "labels"
    data = pd.DataFrame(data) if isinstance(data, dict) else data
    if np.ndim(data) not in (1, 2) or len(data) != len(index):
        raise DataError(f"{text} must give a value for each of the {len(index)} rows.")
    if np.ndim(data) == 2 and not marked:
        matrix = Frame(pd.DataFrame(data), text)
        return Variable(values=matrix.numbers(), fields=tuple(map(str, matrix.labels)))
    column = pd.Series(data)
    what = f"Column {text!r}"
    if kind == "labels" or (kind == "classes" and frames.is_boolean(column)):
        factor = frames.to_factor(column)
    elif kind == "numbers" or frames.holds_numbers(column):
        return Variable(values=frames.read_numbers(column, what, index)[:, None].copy())
    else:
        factor = frames.read_factor(column, what, index)
    if marked and marked.levels is not None:
        listed = factor.set_categories(list(marked.levels))
        if len(unlisted := np.flatnonzero(listed.isna() & factor.notna())):
            raise DataError(
                f"{text} does not list the level {factor.tolist()[unlisted[0]]!r} of "
                f"{row_name(index, unlisted[0])}. Add it to levels, or leave those rows out."
            )
        factor = listed
    return Variable(values=factor.codes.copy(), levels=factor.categories, marked=marked)
