"""Dummies and other tied columns in robust PLS, where being rare must not make a row outlying."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.columns import WILD, describe_columns
from robreg.estimators.core.geometry import evenly
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.projection import FARTHEST

_PILOT_ROWS = 64
_PILOT_RUN = 16
_RARE_LEVERAGE = 0.1


@dataclass(frozen=True, kw_only=True)
class Ties:
    """A table's tied columns. They add to an orthogonal distance only where a value is wild.

    Attributes
    ----------
    columns : ndarray of int, (d,)
    mode, reach : ndarray, (d,)
        The commonest value, and how far from it a value becomes wild.
    discrete : ndarray of bool, (d,)
    """

    columns: Ints
    mode: Floats
    reach: Floats
    discrete: Flags

    def excess(self, tied: Floats, factor: Floats) -> Floats:
        """Return how far past the reach each row of `tied`, (m, d), is; in units `factor`, (p,)."""
        beyond = (np.abs(tied - self.mode) - self.reach).clip(0.0, FARTHEST) * factor[self.columns]
        return np.sqrt(np.einsum("ij,ij->i", beyond, beyond))

    def lost_levels(self, x: Floats, kept: Flags) -> list[Flags]:
        """Return the rows of each level that has lost most of them, if they can vouch for another.

        Among very many columns two outliers share some level by chance, so it then takes three.
        """
        if not self.discrete.any():
            return []
        unusual = x[:, self.columns[self.discrete]] != self.mode[self.discrete]
        levels = list(unusual.T)
        if 2 * unusual.shape[1] < kept.sum():
            levels += _first_levels(np.array(unusual.T, dtype=np.float64, order="C"), kept)
        fewest = 2 if len(x) > x.shape[1] else 3
        lost = [rows for rows in levels if 2 * np.count_nonzero(rows & kept) < rows.sum()]
        return [rows for rows in lost if fewest <= rows.sum() and (kept & ~rows).sum() > 2]


def _first_levels(dummies: Floats, kept: Flags) -> list[Flags]:
    """Return the rows of levels that may be lost and have no dummy among `dummies`, (d, n).

    One with no row kept shows as a relation among the dummies, and a rare one by its leverage.
    """
    equations = geometry.relations(geometry.moments_of(dummies, kept))[1]
    levels = list(np.abs(geometry.apply(equations, dummies)) > 0.1)
    whitening = geometry.whitening(dummies, np.ones(len(kept)))
    leverage = geometry.squared_distances(dummies, whitening) / len(kept)
    rare = ~kept & (leverage > max(_RARE_LEVERAGE, 3 * leverage.mean()))
    for row in np.flatnonzero(rare):
        if rare[row]:
            towards = geometry.apply(whitening, dummies[:, row, None]).T @ whitening
            levels.append(geometry.apply(towards, dummies)[0] > 0.6 * leverage[row] * len(kept))
            rare &= ~levels[-1]
    return levels


def no_ties() -> Ties:
    """Return the description of a table with no tied column."""
    return Ties(
        columns=np.arange(0), mode=np.zeros(0), reach=np.zeros(0), discrete=np.zeros(0, bool)
    )


def find_ties(x: Floats, rows: Ints) -> Ties:
    """Find the tied columns of `x`, given its distinct `rows` in canonical order."""
    sample = rows[evenly(len(rows), _PILOT_ROWS)]
    repeats = np.zeros(x.shape[1], dtype=bool)
    for first in range(0, len(sample), _PILOT_RUN):
        run = x[sample[first : first + _PILOT_RUN + 2]]
        repeats |= (run[1:] == run[:-1]).any(axis=0) | (run[2:] == run[:-2]).any(axis=0)
    pilot = np.sort(x[sample[:, None], np.flatnonzero(repeats)], axis=0)
    lag = max(len(sample) // 12, 2)
    suspects = np.flatnonzero(repeats)[(pilot[lag:] == pilot[:-lag]).any(axis=0)]
    # Among more tied columns than rows, every row has its share of rare values.
    if not 0 < len(suspects) <= len(x):
        return no_ties()
    table = np.ascontiguousarray(x[:, suspects])
    found = describe_columns(table, ties=True)
    # One stray value in a constant column is no level, unless the column is a dummy.
    stray = ((table != found.center).sum(axis=0) == 1) & (found.scale != 1)
    tied = found.tied & ~stray & (found.scale < FARTHEST)
    return Ties(
        columns=suspects[tied],
        mode=found.center[tied],
        reach=WILD * found.scale[tied],
        discrete=found.discrete[tied],
    )
