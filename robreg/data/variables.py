"""What a fit keeps of its variables and absorbed effects, to read them from new rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robreg.data import column_values
from robreg.data.column_values import Values, row_name
from robreg.data.expressions import Expression, read_values
from robreg.data.frames import Frame
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Floats, Ints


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
    """

    expression: Expression | None
    levels: pd.Index | None
    fields: tuple[str, ...] = ()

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
            raise _unseen(name, level, row_name(index, unseen[0]), self.levels)
        return np.asarray(codes)


@dataclass(frozen=True, kw_only=True)
class Effect:
    """One way of absorbed effects: a factor, or the cells of several.

    Attributes
    ----------
    variables : dict of Variable
    cells : ndarray of int, (L,)
        For each level, in rising order, its place in the grid of the variables' levels.
    """

    variables: dict[str, Variable]
    cells: Ints

    @property
    def name(self) -> str:
        """The term, as ``firm`` or ``firm:year``."""
        return ":".join(self.variables)

    @property
    def _axes(self) -> list[pd.Index]:
        return [variable.levels for variable in self.variables.values()]

    @property
    def levels(self) -> pd.Index:
        """The levels' labels, (L,): a MultiIndex for several variables."""
        if len(self.variables) == 1:
            return self._axes[0].rename(self.name)
        codes = np.unravel_index(self.cells, list(map(len, self._axes)))
        return pd.MultiIndex(self._axes, codes, names=list(self.variables))

    def code(self, values: dict[str, Values], rows: Ints, index: pd.Index | None) -> Ints:
        """Return the levels' numbers for some of the new rows, given each variable's values."""
        codes = [it.code(name, values[name], rows, index) for name, it in self.variables.items()]
        found = pd.Index(self.cells).get_indexer(
            np.ravel_multi_index(codes, list(map(len, self._axes)))
        )
        if len(unseen := rows[found < 0]):
            level = tuple(values[name][unseen[:1]].tolist()[0] for name in self.variables)
            raise _unseen(self.name, level, row_name(index, unseen[0]), self.levels)
        return np.asarray(found, dtype=np.int64)


def _unseen(name: str, level: object, row: str, levels: pd.Index) -> DataError:
    return DataError(
        f"{name!r} has the level {level!r} in {row}, which the fit has not seen. Its levels are "
        f"{listing(levels.tolist())}: correct the value, or leave those rows out."
    )
