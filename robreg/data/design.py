"""The recipe that turns a table into a numeric matrix, fixed at fit time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import column_values
from robreg.data.column_values import Values, row_name
from robreg.data.expressions import Expression, read_variable
from robreg.data.frames import Frame, as_table, is_numeric, listing
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats, Ints


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A factor, an expression, or a column that takes part in an interaction.

    Attributes
    ----------
    expression : Expression or None
        None for a column taken as it is.
    levels : Index or None
        None for numbers.
    """

    expression: Expression | None
    levels: pd.Index | None


@dataclass(frozen=True, kw_only=True)
class Block:
    """Adjacent columns of a term: all products of its variables' columns.

    Attributes
    ----------
    term : str
    start, width : int
    codings : dict
        For each variable, the matrix (levels, k) that codes it, or None for numbers.
    """

    term: str
    start: int
    width: int
    codings: dict[str, Floats | None]


@dataclass(frozen=True, kw_only=True)
class Rows:
    """New rows as numbers.

    Attributes
    ----------
    values : ndarray, (m, p)
        Only the complete rows.
    complete : ndarray of bool, or None
        Which of the rows given they are. None if all.
    index : Index or None
        The labels of the rows given, if they came in a labelled table.
    """

    values: Floats
    complete: Flags | None
    index: pd.Index | None

    def restore(self, results: np.ndarray, fill: object = np.nan) -> np.ndarray:
        """Return results for the complete rows with `fill` in the place of the others."""
        if self.complete is None:
            return results
        full = np.full((len(self.complete), *results.shape[1:]), fill, dtype=results.dtype)
        full[self.complete] = results
        return full


@dataclass(frozen=True, kw_only=True)
class Design:
    """The columns of a matrix, and how to compute them from new data.

    Attributes
    ----------
    width : int
    prefix : str
        Names the columns if they have no labels.
    labels : Index or None
        Columns that are copied keep the label they had, even if it is a number.
    variables : dict of Variable
    blocks : tuple of Block
        The columns that are computed. The others are copied.
    inputs : Index or None
        The columns that an array stands for, if they are not `labels`.
    by_name : bool
        Whether a labelled table is matched by name, and not by position.
    """

    width: int
    prefix: str
    labels: pd.Index | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    inputs: pd.Index | None = None
    by_name: bool = False

    @property
    def index(self) -> pd.Index:
        """The columns' labels."""
        return default_labels(self.prefix, self.width) if self.labels is None else self.labels

    @property
    def names(self) -> list[str]:
        """The columns' labels as text."""
        return [str(label) for label in self.index.tolist()]

    @property
    def copied(self) -> Ints:
        """The positions of the columns that are copied from the data."""
        copied = np.ones(self.width, dtype=bool)
        for block in self.blocks:
            copied[block.start : block.start + block.width] = False
        return np.flatnonzero(copied)

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        owners = self.names
        for block in self.blocks:
            owners[block.start : block.start + block.width] = [block.term] * block.width
        terms: dict[str, list[int]] = {}
        for position, owner in enumerate(owners):
            terms.setdefault(owner, []).append(position)
        return terms

    @property
    def sources(self) -> list[object]:
        """The columns that new data must have."""
        needed = self.index[self.copied].tolist()
        for name, variable in self.variables.items():
            needed += variable.expression.inputs if variable.expression else [name]
        return list(dict.fromkeys(needed))

    @property
    def transforms(self) -> bool:
        """Whether any column comes from an expression."""
        return any(variable.expression for variable in self.variables.values())

    def with_context(self, change: Callable[[str, Any], Any]) -> Design:
        """Return the design with ``change(name, value)`` for each of the caller's objects."""
        variables = dict(self.variables)
        for key, variable in self.variables.items():
            if (expression := variable.expression) is not None:
                context = {name: change(name, value) for name, value in expression.context.items()}
                variables[key] = replace(variable, expression=replace(expression, context=context))
        return replace(self, variables=variables)

    def assemble(self, numbers: Floats, values: Mapping[str, np.ndarray]) -> Floats:
        """Return the matrix, from the copied columns and the variables' numbers or level codes."""
        if not self.blocks:
            return numbers
        matrix = np.empty((len(numbers), self.width))
        matrix[:, self.copied] = numbers
        for block in self.blocks:
            product = None
            for name, coding in block.codings.items():
                part = values[name] if coding is None else coding.take(values[name], axis=0)
                if product is not None:
                    with np.errstate(over="ignore", invalid="ignore"):
                        part = part[:, :, None] * product[:, None, :]
                    part = part.reshape(len(part), part.shape[1] * part.shape[2])
                    if not all_finite(part):
                        raise DataError(f"The term {block.term!r} overflows. Rescale its columns.")
                product = part
            matrix[:, block.start : block.start + block.width] = product
        return matrix

    def read(self, data: Any, argument: str) -> Rows:
        """Return new data as rows of this matrix."""
        table = as_table([data] if isinstance(data, Real) else data, argument)
        if isinstance(table, pd.Series):
            table = self._series_as_table(table)
        index = table.index if isinstance(table, pd.DataFrame) else None
        values: dict[str, Values] = {}
        if index is None or not self.by_name:
            table = self._by_position(table, argument)
        if isinstance(table, np.ndarray):
            numbers = np.require(table, np.float64, ["C", "W", "A", "E"])
        else:
            frame = Frame(table, argument)
            if self.blocks:
                frame.positions(self.sources)  # so that one error names all that are absent
            numbers = frame.numbers(frame.positions(self.index[self.copied]))
            values = {name: self._evaluate(name, frame) for name in self.variables}
        incomplete = incomplete_rows(numbers, values, self, argument, index, allowed=True)
        keep = slice(None) if incomplete is None else ~incomplete
        coded = {name: self._code(name, values[name], keep, index) for name in values}
        complete = None if incomplete is None else ~incomplete
        return Rows(values=self.assemble(numbers[keep], coded), complete=complete, index=index)

    def _series_as_table(self, series: pd.Series) -> pd.DataFrame:
        """Return a Series as one row or, if the model reads a single column, as that column."""
        sources = self.sources
        if len(sources) > 1 or (series.index.dtype.kind == "O" and sources[0] in series.index):
            return series.to_frame().T
        unnamed = series.name is None or sources[0] == default_labels(self.prefix, 1)[0]
        return series.to_frame(sources[0] if unnamed else series.name)

    def _by_position(self, table: Any, argument: str) -> pd.DataFrame | np.ndarray:
        if self.blocks and self.inputs is None:
            raise DataError(
                f"{argument} must be a DataFrame with the columns {listing(self.sources)}, "
                "since the formula transforms them."
            )
        width = self.width if self.inputs is None else len(self.inputs)
        if table.ndim == 1:
            table = table[:, None] if width == 1 else table[None, :]
        if table.shape[1] != width:
            raise DataError(
                f"{argument} has {table.shape[1]} columns, but the model was fitted to {width}. "
                "Give the same columns, with a row for each observation."
            )
        if isinstance(table, np.ndarray) and is_numeric(table.dtype) and not self.blocks:
            return table
        labels = self.index if self.inputs is None else self.inputs
        return pd.DataFrame(table).set_axis(labels, axis=1)

    def _evaluate(self, name: str, frame: Frame) -> Values:
        variable = self.variables[name]
        if variable.expression is not None:
            values = variable.expression.evaluate(frame)
        else:
            values = read_variable(frame.column(name), name, frame, strict=False).values
        if (variable.levels is None) == isinstance(values, np.ndarray):
            return values
        column = pd.Series(values[:, 0] if isinstance(values, np.ndarray) else values)
        if variable.levels is None:
            return column_values.read_numbers(column, frame.describe(name), frame.index)[:, None]
        if variable.levels.inferred_type == "boolean":
            column = column.map({0.0: False, 1.0: True}).fillna(column)
        return column_values.to_factor(column)

    def _code(self, name: str, values: Values, keep: Any, index: pd.Index | None) -> np.ndarray:
        levels = self.variables[name].levels
        if levels is None or isinstance(values, np.ndarray):
            return np.asarray(values)[keep]
        known = levels.astype(object).get_indexer(values.categories.astype(object))
        if levels.inferred_type == "string":  # a file gives back the labels "1", "2" as numbers
            known = levels.get_indexer(values.categories.map(str))
        codes = known[values.codes[keep]]
        if (codes < 0).any():
            position = int(np.arange(len(values))[keep][codes.argmin()])
            raise DataError(
                f"{name!r} has the level {values[[position]].tolist()[0]!r} in "
                f"{row_name(index, position)}, which the fit has not seen. Its levels are "
                f"{listing(levels.tolist())}: correct the value, or leave those rows out."
            )
        return np.asarray(codes)


def default_labels(prefix: str, width: int) -> pd.Index:
    """Return the labels of columns that came without: x1, x2, ..., or y for one response."""
    if prefix == "y" and width == 1:
        return pd.Index([prefix])
    return pd.Index([f"{prefix}{number}" for number in range(1, width + 1)])


def all_finite(matrix: Floats) -> bool:
    """Return whether every entry is finite. The usual answer costs one pass of BLAS."""
    return bool(np.isfinite(np.vdot(matrix, matrix)) or np.isfinite(matrix).all())


def incomplete_rows(
    numbers: Floats,
    values: Mapping[str, Values],
    design: Design,
    argument: str,
    index: pd.Index | None,
    *,
    allowed: bool,
) -> Flags | None:
    """Return the rows with a missing value, or None. Raise for infinity, or if not `allowed`."""
    incomplete = None
    for name, held in ((None, numbers), *values.items()):
        numeric = isinstance(held, np.ndarray)
        part = held if numeric else np.where(pd.isna(held), np.nan, 0.0)[:, None]
        if all_finite(part):
            continue
        faults = np.isinf(part) if allowed else ~np.isfinite(part)
        if faults.any():
            row, column = divmod(int(faults.argmax()), part.shape[1])
            label = design.index[design.copied].tolist()[column] if name is None else name
            infinite = np.isinf(part[row, column])
            others = int(faults.any(axis=1).sum()) - 1
            raise DataError(
                f"{argument} has {'an infinite' if infinite else 'a missing (NaN)'} value in "
                f"column {label!r}, {row_name(index, row)}"
                + (f", and in {others} more rows. " if others else ". ")
                + (
                    "Correct it, or replace it by NaN to have the row treated as missing."
                    if infinite
                    else "Fill it in, or pass missing='drop' to leave such rows out."
                )
            )
        absent = np.asarray(np.isnan(part).any(axis=1))
        incomplete = absent if incomplete is None else incomplete | absent
    return incomplete
