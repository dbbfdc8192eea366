"""Absorbed effects: the factors after a formula's ``|``, and each row's levels of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from robreg.data.column_values import Values, row_name, to_factor
from robreg.data.formula import NO_INSTRUMENTS, Term
from robreg.data.frames import Frame
from robreg.data.variables import Variable, unseen_level
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Ints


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
    cells: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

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
            raise unseen_level(self.name, level, row_name(index, unseen[0]), self.levels)
        return np.asarray(found, dtype=np.int64)


def read_effects(
    frame: Frame, terms: Sequence[Term], evaluated: Mapping[str, Variable]
) -> tuple[Effect, ...]:
    """Read the terms after a ``|``, every variable of which is a factor."""
    variables = {}
    for name in dict.fromkeys(name for term in terms for name in term):
        frame.adopt_levels([name])
        found = evaluated.get(name) or Variable(values=frame.column(name))
        table = pd.DataFrame(found.values)
        factor = to_factor(table.iloc[:, 0])
        measured = table.dtypes.iloc[0].kind == "f" and factor.categories.dtype.kind == "f"
        if measured or table.shape[1] > 1:
            raise DataError(
                f"{name!r} comes after the |, among the effects to absorb, but holds measurements. "
                f"If they are labels, write C({name}). {NO_INSTRUMENTS}"
            )
        variables[name] = replace(found, values=factor)
    return tuple(Effect(variables={name: variables[name] for name in term}) for term in terms)


def code_effects(effects: Sequence[Effect], kept: Flags | None) -> tuple[tuple[Effect, ...], Ints]:
    """Return the effects with the levels of the rows kept, and the rows' levels, (n, ways)."""
    coded, ways = [], []
    for effect in effects:
        variables, codes = zip(
            *(it.fitted_to(kept) for it in effect.variables.values()), strict=True
        )
        shape = [int(part.max()) + 1 for part in codes]
        levels, cells = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
        coded.append(
            Effect(variables=dict(zip(effect.variables, variables, strict=True)), cells=cells)
        )
        ways.append(levels)
    return tuple(coded), np.column_stack(ways).astype(np.int64, copy=False)


def without_singletons(effects: Sequence[Effect], kept: Flags | None) -> Flags | None:
    """Return the rows that stay once those alone in a level are dropped, again and again."""
    ways = np.ascontiguousarray(code_effects(effects, kept)[1].T)
    stay = np.ones(ways.shape[1], dtype=bool)
    counts = [np.bincount(codes) for codes in ways]
    # Once a level has one row left, the sum of its rows' positions is that row.
    sums = [np.bincount(codes, np.arange(len(stay))).astype(np.int64) for codes in ways]
    alone = [total[count == 1] for count, total in zip(counts, sums, strict=True)]
    while len(rows := np.unique(np.concatenate(alone))):
        stay[rows], alone = False, []
        for levels, count, total in zip(ways[:, rows], counts, sums, strict=True):
            np.subtract.at(count, levels, 1)
            np.subtract.at(total, levels, rows)
            alone.append(total[levels[count[levels] == 1]])
    if not stay.any():
        raise DataError(
            "No rows are left once those that are alone in a level of the absorbed effects are "
            f"dropped. Absorb fewer effects, or coarser ones. {NO_INSTRUMENTS}"
        )
    if kept is None:
        return None if stay.all() else stay
    kept = kept.copy()
    kept[np.flatnonzero(kept)] = stay
    return kept
