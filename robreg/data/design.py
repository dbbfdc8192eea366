"""The recipe that turns a table into a numeric matrix, fixed at fit time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import Values, row_name
from robreg.data.effects import Effect
from robreg.data.frames import Frame, as_table, is_numeric
from robreg.data.variables import Variable
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Levels
from robreg.regression.identification import Relations, are_estimable, find_relations


@dataclass(frozen=True, kw_only=True)
class Block:
    """Adjacent columns of a term: all products of its variables' columns.

    Attributes
    ----------
    term : str
    start, width : int
        The width is 0 until the term is coded.
    codings : dict
        For each variable, the matrix (levels, k) that codes it, or None for numbers.
    """

    term: str
    start: int
    width: int = 0
    codings: dict[str, Floats | None]


@dataclass(frozen=True, kw_only=True)
class Rows:
    """New rows as numbers.

    Attributes
    ----------
    values : ndarray, (m, p)
        Only the rows that are complete, and whose prediction is estimable.
    complete : ndarray of bool, or None
        Which of the rows given they are. None if all.
    index : Index or None
        The labels of the rows given, if they came in a labelled table.
    effect_codes : ndarray of int, (m, ways), or None
        The complete rows' levels of the absorbed effects.
    """

    values: Floats
    complete: Flags | None
    index: pd.Index | None
    effect_codes: Ints | None = None

    def restore(self, results: np.ndarray, fill: object = np.nan) -> np.ndarray:
        """Return results for the complete rows with `fill` in the place of the others."""
        if self.complete is None:
            return results
        full = np.full((len(self.complete), *results.shape[1:]), fill, dtype=results.dtype)
        full[self.complete] = results
        return full


@dataclass(frozen=True, kw_only=True)
class NotEstimable:
    """The columns that were left out of a matrix because earlier ones determine them.

    Attributes
    ----------
    all_labels : Index
        Of all columns, with these in their places.
    relations : Relations
    """

    all_labels: pd.Index
    relations: Relations

    @property
    def positions(self) -> Ints:
        """Where they are in `all_labels`."""
        return self.relations.positions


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
        The columns that are computed, by their places in `all_labels`. The others are copied.
    inputs : Index or None
        The columns that an array stands for, if they are not `all_labels`.
    by_name : bool
        Whether a labelled table is matched by name, and not by position.
    not_estimable : NotEstimable or None
    effects : tuple of Effect
    null_effects : tuple of ndarray
        With several ways of effects, what tells which combinations of levels are estimable.
    keeps_gaps : bool
        Whether a row that lacks only some values is kept, with NaN.
    numbers : ndarray, (rows given, width), or None
        A private copy of the copied columns. None once the terms are coded.
    """

    width: int
    prefix: str
    labels: pd.Index | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    inputs: pd.Index | None = None
    by_name: bool = False
    not_estimable: NotEstimable | None = None
    effects: tuple[Effect, ...] = ()
    null_effects: tuple[Floats, ...] = ()
    keeps_gaps: bool = False
    numbers: Any = None

    @property
    def index(self) -> pd.Index:
        """The columns' labels."""
        return default_labels(self.prefix, self.width) if self.labels is None else self.labels

    @property
    def names(self) -> list[str]:
        """The columns' labels as text."""
        return [str(label) for label in self.index.tolist()]

    @property
    def all_labels(self) -> pd.Index:
        """The labels, with those of the columns that are not estimable in their places."""
        return self.index if self.not_estimable is None else self.not_estimable.all_labels

    @property
    def estimable(self) -> Ints:
        """Where the columns are in `all_labels`."""
        if self.not_estimable is None:
            return np.arange(self.width)
        return np.delete(np.arange(len(self.all_labels)), self.not_estimable.positions)

    @property
    def copied(self) -> Ints:
        """Where in `all_labels` the columns are that are copied from the data."""
        copied = np.ones(len(self.all_labels), dtype=bool)
        for block in self.blocks:
            copied[block.start : block.start + block.width] = False
        return np.flatnonzero(copied)

    @property
    def _owners(self) -> list[str]:
        owners = [str(label) for label in self.all_labels.tolist()]
        for block in self.blocks:
            owners[block.start : block.start + block.width] = [block.term] * block.width
        return owners

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        owners = self._owners
        terms: dict[str, list[int]] = {}
        for position, place in enumerate(self.estimable):
            terms.setdefault(owners[place], []).append(position)
        return terms

    @property
    def absorbed(self) -> dict[str, Variable]:
        """The variables of the absorbed effects."""
        return {name: it for effect in self.effects for name, it in effect.variables.items()}

    @property
    def sources(self) -> list[object]:
        """The columns that new data must have."""
        needed = self.all_labels[self.copied].tolist()
        for name, variable in (self.variables | self.absorbed).items():
            needed += variable.sources(name)
        return list(dict.fromkeys(needed))

    @property
    def transforms(self) -> bool:
        """Whether any column comes from an expression."""
        return any(variable.expression for variable in self.variables.values())

    @property
    def factors(self) -> list[str]:
        """The names of the variables that are factors, before coding."""
        return [k for k, it in self.variables.items() if isinstance(it.values, pd.Categorical)]

    def empty_columns(self, kept: Flags | None) -> list[object]:
        """Return the columns that are missing in every row kept, before coding."""
        rows = slice(None) if kept is None else kept
        empty = self.index[np.isnan(self.numbers[rows]).all(axis=0)].tolist()
        variables = self.absorbed | self.variables
        return [*empty, *(k for k, it in variables.items() if pd.isna(it.values[rows]).all())]

    def without_collinear(
        self, x: Floats, constant: bool, levels: Levels | None
    ) -> tuple[Design, Floats]:
        """Return the design and its matrix without the columns that `find_relations` finds."""
        relations = find_relations(x, constant, levels)
        if relations is None:
            return self, x
        kept = np.delete(np.arange(self.width), relations.positions)
        left_out = NotEstimable(all_labels=self.index, relations=relations)
        design = replace(self, width=len(kept), labels=self.index[kept], not_estimable=left_out)
        return design, x.take(kept, axis=1)

    def assemble(self, numbers: Floats, values: Mapping[str, np.ndarray]) -> Floats:
        """Return all columns, from the copied ones and the variables' numbers or level codes."""
        if not self.blocks:
            return numbers
        matrix = np.empty((len(numbers), len(self.all_labels)))
        matrix[:, self.copied] = numbers
        for block in self.blocks:
            product = None
            for name, coding in block.codings.items():
                part = values[name]
                if coding is not None:
                    part = coding.take(part, axis=0)
                    part[values[name] < 0] = np.nan
                if product is not None:
                    with np.errstate(over="ignore", invalid="ignore"):
                        part = part[:, :, None] * product[:, None, :]
                    part = part.reshape(len(part), part.shape[1] * part.shape[2])
                    if np.isinf(part).any():
                        raise DataError(f"The term {block.term!r} overflows. Rescale its columns.")
                product = part
            matrix[:, block.start : block.start + block.width] = product
        return matrix

    def read(self, data: Any, argument: str) -> Rows:
        """Return new data as rows of this matrix, less those that the fit says nothing of."""
        table = as_table([data] if isinstance(data, Real) else data, argument)
        if isinstance(table, pd.Series):
            table = self._series_as_table(table)
        index = table.index if isinstance(table, pd.DataFrame) else None
        if index is None or not self.by_name:
            table = self._by_position(table, argument)
        if isinstance(table, np.ndarray):
            numbers, values, absorbed = np.require(table, np.float64, ["C", "W", "A", "E"]), {}, {}
        else:
            frame = Frame(table, argument)
            if self.blocks or self.effects:
                frame.adopt_levels(self.sources)
                # One error names all the columns that are absent.
                frame.positions([name for name in self.sources if name not in frame.outside])
            numbers = frame.numbers(frame.positions(self.all_labels[self.copied]))
            values = {name: it.read(name, frame) for name, it in self.variables.items()}
            absorbed = {name: it.read(name, frame) for name, it in self.absorbed.items()}
        complete = self.complete_rows(numbers, absorbed | values, argument, index)
        rows = np.arange(len(numbers)) if complete is None else np.flatnonzero(complete)
        codes = np.empty((len(rows), 0), dtype=np.int64)
        if self.effects:
            codes = np.column_stack([effect.code(absorbed, rows) for effect in self.effects])
            known = are_estimable(codes, self.null_effects)
            rows, codes = rows[known], codes[known]
        coded = {name: self._code(name, it, rows, index) for name, it in values.items()}
        x = self.assemble(numbers if len(rows) == len(numbers) else numbers[rows], coded)
        if self.not_estimable is not None:
            known = np.asarray(~self.not_estimable.relations.broken(x, codes).any(axis=1))
            rows, codes, x = rows[known], codes[known], x[np.ix_(known, self.estimable)]
        if len(rows) < len(numbers):
            complete = np.isin(np.arange(len(numbers)), rows)
        return Rows(
            values=x, complete=complete, index=index, effect_codes=codes if self.effects else None
        )

    def _code(self, name: str, values: Any, rows: Ints, index: pd.Index | None) -> np.ndarray:
        """Return a variable's numbers or codes in some new rows. An unseen level is an error."""
        coded, levels = self.variables[name].code(values, rows), self.variables[name].levels
        if levels is not None and len(unseen := rows[(coded < 0) & (values.codes[rows] >= 0)]):
            raise DataError(
                f"{name!r} has the level {values[unseen].tolist()[0]!r} in "
                f"{row_name(index, unseen[0])}, which the fit has not seen. Its levels are "
                f"{listing(levels.tolist())}: correct the value, or leave those rows out."
            )
        return coded

    def complete_rows(
        self,
        numbers: Floats,
        values: Mapping[str, Values],
        argument: str,
        index: pd.Index | None,
        refusal: str | None = None,
    ) -> Flags | None:
        """Return the rows that can be used, or None if all can.

        Infinity is an error. So is a missing value if there is a `refusal`, which ends the message.
        """
        present = []
        for name, held in ((None, numbers), *values.items()):
            numeric = isinstance(held, np.ndarray)
            part = held if numeric else np.where(pd.isna(held), np.nan, 0.0)[:, None]
            if all_finite(part):
                present += [np.ones(len(part), dtype=bool)] * (self.keeps_gaps and part.size > 0)
                continue
            faults = ~np.isfinite(part) if refusal else np.isinf(part)
            if faults.any():
                row, column = divmod(int(faults.argmax()), part.shape[1])
                label = self.all_labels[self.copied].tolist()[column] if name is None else name
                infinite = np.isinf(part[row, column])
                others = int(faults.any(axis=1).sum()) - 1
                remedy = "Correct it, or replace it by NaN to have the row treated as missing."
                raise DataError(
                    f"{argument} has {'an infinite' if infinite else 'a missing (NaN)'} value in "
                    f"column {label!r}, {row_name(index, row)}"
                    + (f", and in {others} more rows. " if others else ". ")
                    + (remedy if infinite else str(refusal))
                )
            present.append(~(np.all if self.keeps_gaps else np.any)(np.isnan(part), axis=1))
        if not present:
            return None
        complete = np.any(present, axis=0) if self.keeps_gaps else np.all(present, axis=0)
        return None if complete.all() else np.asarray(complete)

    def _series_as_table(self, series: pd.Series) -> pd.DataFrame:
        """Return a Series as one row or, if the model reads a single column, as that column."""
        sources = self.sources
        if len(sources) != 1 or (series.index.dtype.kind == "O" and sources[0] in series.index):
            return series.to_frame().T
        unnamed = series.name is None or sources[0] == default_labels(self.prefix, 1)[0]
        return series.to_frame(sources[0] if unnamed else series.name)

    def _by_position(self, table: Any, argument: str) -> pd.DataFrame | np.ndarray:
        if self.effects or (self.blocks and self.inputs is None):
            (first, *others), variables = self.sources or [None], self.variables.values()
            if not others and any(it.fields and not it.expression for it in variables):
                return as_table({first: np.atleast_2d(table)}, argument)  # as in y ~ X
            raise DataError(
                f"{argument} must be a DataFrame with the columns {listing(self.sources)}, or a "
                "dict of them, since the formula transforms them."
            )
        labels = self.inputs if self.not_estimable is None or self.blocks else self.all_labels
        width = self.width if labels is None else len(labels)
        if table.ndim == 1:
            table = table[:, None] if width == 1 else table[None, :]
        if table.shape[1] != width:
            raise DataError(
                f"{argument} has {table.shape[1]} columns, but the model was fitted to {width}. "
                "Give the same columns, with a row for each observation."
            )
        if isinstance(table, np.ndarray) and is_numeric(table.dtype) and not self.blocks:
            return table
        return pd.DataFrame(table).set_axis(self.index if labels is None else labels, axis=1)


def default_labels(prefix: str, width: int) -> pd.Index:
    """Return the labels of columns that came without: x1, x2, ..., or y for one response."""
    if prefix == "y" and width == 1:
        return pd.Index([prefix])
    return pd.Index([f"{prefix}{number}" for number in range(1, width + 1)])


def all_finite(matrix: Floats) -> bool:
    """Return whether every entry is finite. The usual answer costs one pass of BLAS."""
    return bool(np.isfinite(np.vdot(matrix, matrix)) or np.isfinite(matrix).all())
