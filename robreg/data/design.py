"""The recipe that turns a table into a numeric matrix, fixed at fit time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.frames import NUMERIC, Frame, as_table, own_index, row_name
from robreg.data.variables import Variable
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.identification import Relations, are_estimable


@dataclass(frozen=True)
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
    width: int
    codings: dict[str, Floats | None]


@dataclass(frozen=True)
class Effect:
    """One way of absorbed effects: a factor, or the cells of several.

    Attributes
    ----------
    variables : dict of Variable
    cells : ndarray of int, (L,)
        For each level, in rising order, its place in the grid of the variables' levels.
    """

    variables: dict[str, Variable]
    cells: Any = None

    @property
    def name(self) -> str:
        """The term, as ``firm`` or ``firm:year``."""
        return ":".join(self.variables)

    @property
    def shape(self) -> list[int]:
        """Each variable's number of levels."""
        return [len(variable.levels) for variable in self.variables.values()]

    @property
    def levels(self) -> pd.Index:
        """The levels' labels, (L,): a MultiIndex for several variables."""
        axes = [variable.levels for variable in self.variables.values()]
        if len(axes) == 1:
            return axes[0].rename(self.name)
        codes = np.unravel_index(self.cells, self.shape)
        return pd.MultiIndex(axes, codes, names=list(self.variables))

    def code(self, new: Mapping[str, Variable]) -> Ints:
        """Return the levels of `new` rows, with -1 for one that the fit has not seen."""
        codes = np.array([it.code(new[name]) for name, it in self.variables.items()])
        cells = np.ravel_multi_index(codes, self.shape, mode="clip")
        return np.where(codes.min(axis=0) < 0, -1, pd.Index(self.cells).get_indexer(cells))


@dataclass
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


@dataclass(frozen=True)
class NotEstimable:
    """The `relations` by which some of the columns `all_labels` follow from earlier ones."""

    all_labels: pd.Index
    relations: Relations


@dataclass(kw_only=True)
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

    @property
    def index(self) -> pd.Index:
        """The columns' labels."""
        return default_labels(self.prefix, self.width) if self.labels is None else self.labels

    @property
    def names(self) -> list[str]:
        """The columns' labels as text."""
        return list(map(str, self.index.tolist()))

    @property
    def all_labels(self) -> pd.Index:
        """The labels, with those of the columns that are not estimable in their places."""
        return self.not_estimable.all_labels if self.not_estimable else self.index

    @property
    def estimable(self) -> Ints:
        """Where the columns are in `all_labels`."""
        if self.not_estimable is None:
            return np.arange(self.width)
        return np.delete(np.arange(len(self.all_labels)), self.not_estimable.relations.positions)

    @property
    def _computed(self) -> dict[int, str]:
        """From the place in `all_labels` of each computed column to its term."""
        return {it.start + at: it.term for it in self.blocks for at in range(it.width)}

    @property
    def copied(self) -> Ints:
        """Where in `all_labels` the columns are that are copied from the data."""
        return np.delete(np.arange(len(self.all_labels)), list(self._computed))

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        computed = self._computed
        terms: dict[str, list[int]] = {}
        for position, (place, name) in enumerate(zip(self.estimable, self.names, strict=True)):
            terms.setdefault(computed.get(place, name), []).append(position)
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
                    if np.isinf(part).any():
                        raise DataError(f"The term {block.term!r} overflows. Rescale its columns.")
                product = part.reshape(len(part), math.prod(part.shape[1:]))
            matrix[:, block.start : block.start + block.width] = product
        return matrix

    def read(self, data: Any, argument: str) -> Rows:
        """Return new data as rows of this matrix, less those that the fit says nothing of."""
        table = as_table([data] if isinstance(data, Real) else data, argument)
        if isinstance(table, pd.Series):
            table = self._series_as_table(table)
        index = own_index(table)
        if index is None or not self.by_name:
            table = self._by_position(table, argument)
        if isinstance(table, np.ndarray):
            x = np.require(table, float, ["C", "W", "A"])
            new = {}
            absorbed = {}
        else:
            frame = Frame(table, argument)
            if self.blocks or self.effects:  # one error names all the columns that are absent
                frame.positions([name for name in self.sources if name not in table.index.names])
            x = frame.select(self.all_labels[self.copied] if self.blocks else self.all_labels)
            new = {name: it.read(name, frame) for name, it in self.variables.items()}
            absorbed = {name: it.read(name, frame) for name, it in self.absorbed.items()}
        usable = ~self.incomplete_rows(x, absorbed | new, argument, index)
        codes: Any = None
        if self.effects:
            codes = np.column_stack([effect.code(absorbed) for effect in self.effects])
            usable &= are_estimable(codes, self.null_effects)
        values = {name: it.code(new[name]) for name, it in self.variables.items()}
        for name, it in new.items():
            if (
                it.levels is not None
                and (unseen := usable & ~it.missing & (values[name] < 0)).any()
            ):
                row = unseen.argmax()
                raise DataError(
                    f"{name!r} has the level {it.levels.tolist()[it.values[row]]!r} in "
                    f"{row_name(index, row)}, which the fit has not seen. Its levels are "
                    f"{listing(self.variables[name].levels.tolist())}: correct the value, or "
                    "leave those rows out."
                )
        x = self.assemble(x, values)
        if self.not_estimable:
            usable &= ~self.not_estimable.relations.broken(x, codes).any(axis=1)
            x = x.take(self.estimable, axis=1)
        if np.count_nonzero(usable) == len(x):
            return Rows(x, None, index, codes)
        return Rows(x[usable], usable, index, codes[usable] if self.effects else None)

    def incomplete_rows(
        self,
        numbers: Floats,
        variables: Mapping[str, Variable],
        argument: str,
        index: pd.Index | None,
        refusal: str = "",
    ) -> Flags:
        """Return which rows lack a value or, if the design `keeps_gaps`, all their values.

        Infinity is an error. So is a missing value if there is a `refusal`, which ends the message.
        """
        parts: dict[str | None, Floats] = {None: numbers}
        for name, it in variables.items():
            parts[name] = (
                np.where(it.missing, np.nan, 0)[:, None] if it.kind == "labels" else it.values
            )
        incomplete = np.zeros(len(numbers), dtype=bool)
        for key, part in parts.items():
            if math.isfinite(np.vdot(part, part)):  # the usual case, in one pass of BLAS
                continue
            faults = ~np.isfinite(part) if refusal else np.isinf(part)
            if faults.any():
                row, column = divmod(faults.argmax(), part.shape[1])
                label = key or self.all_labels[self.copied].tolist()[column]
                fault, remedy = "a missing (NaN)", refusal
                if np.isinf(part[row, column]):
                    fault = "an infinite"
                    remedy = "Correct it, or replace it by NaN to have the row treated as missing."
                others = faults.any(axis=1).sum() - 1
                where = row_name(index, row) + (f", and in {others} more rows" if others else "")
                raise DataError(
                    f"{argument} has {fault} value in column {label!r}, {where}. {remedy}"
                )
            incomplete |= np.isnan(part).any(axis=1)
        if self.keeps_gaps:
            for part in parts.values():
                incomplete[incomplete] = np.isnan(part[incomplete]).all(axis=1)
        return incomplete

    def _series_as_table(self, series: pd.Series) -> pd.DataFrame:
        """Return a Series as one row or, if the model reads a single column, as that column."""
        sources = self.sources
        if len(sources) != 1 or (series.index.dtype.kind == "O" and sources[0] in series.index):
            return series.to_frame().T
        unnamed = series.name is None or sources[0] in default_labels(self.prefix, 1)
        return series.to_frame(sources[0] if unnamed else series.name)

    def _by_position(self, table: Any, argument: str) -> Any:
        """Return an array that needs no coding as it is, and else a table with the fit's names."""
        if self.effects or (self.blocks and self.inputs is None):
            sources = self.sources
            variables = self.variables.values()
            if len(sources) == 1 and any(it.fields and not it.expression for it in variables):
                return as_table({sources[0]: np.atleast_2d(table)}, argument)  # as in y ~ X
            raise DataError(
                f"{argument} must be a DataFrame with the columns {listing(sources)}, or a "
                "dict of them, since the formula transforms them."
            )
        labels = self.all_labels if self.not_estimable and not self.blocks else self.inputs
        width = self.width if labels is None else len(labels)
        if table.ndim == 1:
            table = table[:, None] if width == 1 else table[None]
        if table.shape[1] != width:
            raise DataError(
                f"{argument} has {table.shape[1]} columns, but the model was fitted to {width}. "
                "Give the same columns, with a row for each observation."
            )
        if isinstance(table, np.ndarray) and table.dtype.kind in NUMERIC and not self.blocks:
            return table
        return pd.DataFrame(table).set_axis(self.index if labels is None else labels, axis=1)


def default_labels(prefix: str, width: int) -> pd.Index:
    """Return the labels of columns that came without: x1, x2, ..., or y for one response."""
    names = [f"{prefix}{number}" for number in range(1, width + 1)]
    return pd.Index(["y"] if names == ["y1"] else names)
