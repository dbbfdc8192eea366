"""Absorbed effects: the factors after a formula's ``|``, and each row's levels of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from robreg.data.column_values import Values, check_spelling
from robreg.data.formula import NO_INSTRUMENTS, Term
from robreg.data.frames import Frame
from robreg.data.variables import Variable, read_values
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Ints
from robreg.regression.identification import not_singletons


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

    def code(self, values: Mapping[str, Values], rows: Ints) -> Ints:
        """Return the levels of some new rows, with -1 for one that the fit has not seen."""
        codes = np.array([it.code(values[name], rows) for name, it in self.variables.items()])
        cells = np.ravel_multi_index(codes, list(map(len, self._axes)), mode="clip")
        return np.where(codes.min(axis=0) < 0, -1, pd.Index(self.cells).get_indexer(cells))


def read_effects(
    frame: Frame, terms: Sequence[Term], evaluated: Mapping[str, Variable]
) -> tuple[Effect, ...]:
    """Read the terms after a ``|``, every variable of which is a factor."""
    variables = {}
    for name in dict.fromkeys(name for term in terms for name in term):
        found = evaluated.get(name) or read_values(
            frame.column(name), name, frame.index, factor=True
        )
        if found.fields or (not found.marked and found.values.categories.dtype.kind == "f"):
            raise DataError(
                f"{name!r} comes after the |, among the effects to absorb, but holds measurements. "
                f"If they are labels, write C({name}). Read ids of over 15 digits as integers or "
                f"text, since floats merge them. {NO_INSTRUMENTS}"
            )
        if name not in evaluated and frame.column(name).dtype.name in ("object", "str", "string"):
            check_spelling(found.values.categories, frame.describe(name))
        variables[name] = found
    return tuple(Effect(variables={name: variables[name] for name in term}) for term in terms)


def code_effects(effects: Sequence[Effect], kept: Flags | None) -> tuple[tuple[Effect, ...], Ints]:
    """Return the effects with the levels of the rows kept, and the rows' levels, (n, ways)."""
    coded, ways = [], []
    for effect in effects:
        variables = {name: it.only(kept) for name, it in effect.variables.items()}
        codes = [it.values for it in variables.values()]
        shape = [int(part.max()) + 1 for part in codes]
        levels, cells = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
        without_rows = {k: replace(it, values=None, inputs=None) for k, it in variables.items()}
        coded.append(Effect(variables=without_rows, cells=cells))
        ways.append(levels)
    return tuple(coded), np.column_stack(ways).astype(np.int64, copy=False)


def without_singletons(effects: Sequence[Effect], kept: Flags | None) -> Flags | None:
    """Return the rows `kept`, less those that `not_singletons` drops."""
    stay = not_singletons(code_effects(effects, kept)[1])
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
