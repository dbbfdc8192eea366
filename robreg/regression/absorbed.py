"""Absorbed effects: taking the levels' medians or weighted means out of every variable."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.columns import Columns
from robreg.kernels import effects as kernels
from robreg.kernels.jit import Flags, Floats, Ints

EXACTLY = 1e-11

_MEDIAN_ROUNDS = 2


@dataclass(frozen=True)
class Levels:
    """Each row's level in each way of effects.

    Attributes
    ----------
    codes : ndarray of int, (ways, n)
        Each way's levels are numbered after those of the way before.
    edges : ndarray of int, (ways + 1,)
        Where each way's numbers start, and their count.
    redundant : int
        How many levels' effects the others determine, if that has been counted.
    """

    codes: Ints
    edges: Ints
    redundant: int = 0

    @classmethod
    def number(cls, codes: Ints, edges: Ints | None = None) -> Levels:
        """Number the levels, given `codes`, (n, ways), that start from 0 in each way."""
        if edges is None:
            edges = np.append(0, np.cumsum(codes.max(axis=0) + 1))
        return cls(np.ascontiguousarray(codes.T) + edges[:-1, None], edges)

    @property
    def ways(self) -> int:
        """The number of ways."""
        return len(self.codes)

    def of(self, rows: Flags) -> Levels:
        """Return the levels of some rows."""
        return replace(self, codes=self.codes.compress(rows, axis=1))

    def total(self, effects: Floats) -> Floats:
        """Return the sum of each row's `effects`, (levels, ...), as (n, ...)."""
        return np.asarray(sum(effects.take(way, axis=0) for way in self.codes))

    def medians(self, table: Floats) -> Floats:
        """Return the effects, (levels, k), that a median polish finds in `table`, (n, k)."""
        left, effects = table.T.copy(), np.zeros((self.edges[-1], table.shape[1]))
        orders = np.argsort(self.codes, kind="stable")
        for _ in range(_MEDIAN_ROUNDS if self.ways > 1 else 1):
            for way, order in zip(self.codes, orders, strict=True):
                kernels.take_out_medians(left, way, order, effects)
        return effects

    def less(self, table: Floats, effects: Floats) -> Floats:
        """Return `table`, (n, k), less its `effects`, with 0 where only rounding error is left."""
        left = table - self.total(effects)
        left[np.abs(left) < 1e-13 * self.total(np.abs(effects))] = 0.0
        return left

    def demean(
        self, z: Floats, weights: Floats, tolerance: float = EXACTLY, start: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Regress each variable of `z`, (k, n), on the levels, under row `weights`.

        The search for the effects begins at `start`, or else at zero.

        Returns
        -------
        residuals : ndarray, (k, n)
        effects : ndarray, (k, levels)
        totals : ndarray, (levels,)
            The levels' weights.
        """
        effects = np.zeros((len(z), self.edges[-1])) if start is None else start.copy()
        residuals, totals = np.empty(z.shape), np.empty(self.edges[-1])
        kernels.take_out_means(z, self.codes, weights, tolerance, residuals, effects, totals)
        return residuals, effects, totals


@dataclass(frozen=True, kw_only=True)
class Absorbed:
    """The absorbed effects of a fit.

    Attributes
    ----------
    edges : ndarray of int, (ways + 1,)
        As in `Levels`.
    offsets : ndarray, (levels, p + q)
        What each level adds to the predictors and the responses. The rest of the fit is an
        ordinary regression on what they leave.
    variances : ndarray, (levels,)
        Of each level's effect, roughly, over that of a typical row's error.
    overall : Columns
        Of the predictors as they were given.
    count : int
        How many effects are free, the constant included.
    """

    edges: Ints
    offsets: Floats
    variances: Floats
    overall: Columns
    count: int

    def levels(self, codes: Ints | None) -> Levels:
        """Return the levels of rows with these codes, (m, ways)."""
        return Levels.number(np.asarray(codes), self.edges)

    def effects(self, coef: Floats) -> Floats:
        """Return each level's effect on the responses, (levels, q), given the slopes.

        The first way holds the constant, and the effects of each other way have mean zero.
        """
        effects = self.offsets[:, len(coef) :] - self.offsets[:, : len(coef)] @ coef
        first, *others = np.split(effects, self.edges[1:-1])
        for way in others:
            first += way.mean(axis=0)
            way[:] -= way.mean(axis=0)
        return effects
