"""Absorbed effects, and what is estimable beside them: collinear columns, singletons and levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.core.columns import describe_columns
from robreg.kernels import effects as kernels
from robreg.kernels.jit import Flags, Floats, Ints

_ROWS_TRIED_FIRST = 100
_NEGLIGIBLE = 1e-8  # a standardised coefficient that is only rounding error
_SLACK = 1e-6  # relative; the precision to which a column counts as determined


@dataclass(frozen=True)
class Levels:
    """Each row's level in each way of absorbed effects.

    Attributes
    ----------
    codes : ndarray of int, (ways, n)
        The levels of all ways are numbered in one run. The way with the most levels comes first.
    edges : ndarray of int, (ways + 1,)
        Where each way's numbers start, in the formula's order, and their count.
    """

    codes: kernels.Codes
    edges: Ints

    @classmethod
    def number(cls, codes: Any, edges: Ints | None = None) -> Levels:
        """Number the levels, given `codes`, (n, ways), that start from 0 in each way."""
        ways = np.array(codes.T, np.uint32, order="C")
        if edges is None:
            edges = np.cumsum([0, *ways.max(axis=1) + 1], dtype=np.int64)
        ways += edges[:-1, None].astype(np.uint32)
        return cls(ways[np.argsort(-np.diff(edges), kind="stable")], edges)

    def of(self, rows: Flags) -> Levels:
        """Return the levels of some rows."""
        return Levels(self.codes.compress(rows, axis=1), self.edges)

    def total(self, effects: Floats) -> Floats:
        """Return the sum of each row's `effects`, (levels, ...), as (n, ...)."""
        return np.asarray(sum(effects.take(way, axis=0) for way in self.codes))

    def sums(self, weights: Floats) -> Floats:
        """Return each level's sum of the rows' `weights`, (levels,)."""
        return np.asarray(sum(np.bincount(way, weights, self.edges[-1]) for way in self.codes))

    def less(self, table: Floats, effects: Floats) -> Floats:
        """Return `table`, (n, k), less its `effects`, with 0 where only rounding error is left."""
        left = np.empty(table.shape)
        kernels.subtract_effects(table, self.codes, np.ascontiguousarray(effects), left)
        return left

    def polish(self, table: Floats) -> tuple[Floats, Floats]:
        """Return Tukey's median polish of `table`, (n, k): residuals, and effects, (levels, k)."""
        left = table.T.copy()
        effects = np.zeros((self.edges[-1], table.shape[1]))
        for way in [*self.codes, *self.codes[:-1]]:  # each way but the last is swept twice
            kernels.take_out_medians(left, way, effects)
        return self.less(table, effects), effects

    def demean(
        self, z: Floats, weights: Floats, x: Floats | None = None, tolerance: float = 1e-18
    ) -> tuple[Floats, Floats, Floats]:
        """Regress each variable of `z`, (k, n), on the levels and any `x`, (p, n), under `weights`.

        Returns
        -------
        residuals : ndarray, (k, n)
        effects : ndarray, (k, levels)
        totals : ndarray, (levels,)
            The levels' weights.
        """
        left = z.copy()
        totals = np.zeros(self.edges[-1])
        x = left[:0] if x is None else x
        effects = np.zeros((len(z), len(totals)))
        root = geometry.whitening(x, weights)[:, 1:]
        precision = root.T @ root / weights.sum()
        kernels.project_out(left, self.codes, x, precision, weights, tolerance, effects, totals)
        return left, effects, totals

    @cached_property
    def redundant(self) -> int:
        """How many levels' effects the others determine.

        Two ways lose one for each connected set of their levels (Abowd, Creecy and Kramarz, 2002).
        Each way loses the most that it loses to any one larger way. That is exact for two ways and
        for nested ones, and otherwise too few.
        """
        return sum(
            max(kernels.connected_sets(way, it, self.edges[-1]) for it in self.codes[:position])
            for position, way in enumerate(self.codes[1:], 1)
        )


@dataclass(frozen=True)
class Relations:
    """Equations that the training rows satisfy: ``(x - center) @ normals.T + offsets == 0``.

    Attributes
    ----------
    positions : ndarray of int, (r,)
        The column that each determines.
    center : ndarray, (p,)
    normals : ndarray, (r, p)
    offsets, tolerance : ndarray, (r,)
    effects : tuple of ndarray, each (L, r)
        What each level of each way of absorbed effects adds to the right side.
    """

    positions: Ints
    center: Floats
    normals: Floats
    offsets: Floats
    tolerance: Floats
    effects: tuple[Floats, ...] = ()

    def broken(self, x: Floats, codes: Any = None) -> Flags:
        """Return which rows, with their `codes` of any effects, break which equations, (m, r)."""
        absorbed = sum(effects[codes[:, way]] for way, effects in enumerate(self.effects))
        with np.errstate(over="ignore", invalid="ignore"):
            centred = x - self.center
            slack = (_SLACK * np.abs(centred) + 1e-12 * np.abs(x)) @ np.abs(self.normals.T)
            gap = np.abs(centred @ self.normals.T + self.offsets - absorbed)
        return np.asarray(gap > self.tolerance + slack)


def find_relations(x: Floats, constant: bool, levels: Levels | None = None) -> Relations | None:
    """Return how columns of `x`, (n, p), follow from earlier ones, a constant and any effects."""
    n, p = x.shape
    if not 0 < p < n:  # wide data gets an error of its own from each model
        return None
    # What does not hold in a few rows, or in the rows of a few levels, does not hold in all.
    step = n // (_ROWS_TRIED_FIRST + 4 * p)
    if step > 1:
        few = (levels.codes[0] - levels.codes[0].min() if levels else np.arange(n)) % step == 0
        if _relations_in(x[few], constant, levels and levels.of(few)) is None:
            return None
    return _relations_in(x, constant, levels)


def _relations_in(x: Floats, constant: bool, levels: Levels | None) -> Relations | None:
    n, p = x.shape
    columns = describe_columns(x)
    center = columns.center * constant
    size = np.abs(columns.center)
    # Variation in the last digits of a column is rounding error, and so is not magnified.
    scale = np.maximum(columns.scale * ~columns.constant, size * (1e-9 if constant else 1.0))
    scale[scale == 0] = 1.0
    z = replace(columns, center=center, scale=scale).standardise(x)
    ordinary = geometry.not_gross(z, (n + p + 2) // 2)
    wild = np.abs(z[:, ~ordinary]) > geometry.GROSS
    effects = []
    if levels is not None:
        weights = np.maximum(np.abs(z).max(axis=0) / geometry.GROSS, 1.0) ** -2
        z, means, _ = levels.demean(z, weights)
        effects = np.split(means.T, levels.edges[1:-1])
    moments = geometry.moments_of(z, ordinary)
    if not constant:
        moments[0, 1:] = moments[1:, 0] = 0.0
    positions, equations = geometry.relations(moments)
    if not len(positions):
        return None
    equations[np.abs(equations) < _NEGLIGIBLE] = 0.0
    involved = equations[:, 1:] != 0
    floor = _SLACK * (involved.sum(axis=1) + len(effects) > 1)
    gaps = np.abs(geometry.apply(equations, z))
    tolerance = np.maximum(4 * gaps[:, ordinary].max(axis=1), floor)
    # A row that was left out refutes a relation, unless one of its wild cells takes part.
    refuted = (gaps[:, ~ordinary] > tolerance[:, None] + _SLACK) & ~(involved @ wild)
    true = ~refuted.any(axis=1)
    if not true.any():
        return None
    offsets, slopes = equations[true, 0], equations[true, 1:]
    absorbed = tuple(way @ slopes.T for way in effects)
    return Relations(positions[true], center, slopes / scale, offsets, tolerance[true], absorbed)


def not_singletons(codes: Ints) -> Flags:
    """Return the rows of `codes`, (n, ways), that stay once no row is left alone in a level."""
    ways = codes.T
    stay = np.ones(len(codes), dtype=bool)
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
    return stay


def null_effects(levels: Levels) -> tuple[Floats, ...]:
    """Return random effects for each way, (L,), whose sum is zero in every row.

    Adding them to a fit's effects changes no fitted value. So a new combination of levels is
    estimable only if they sum to zero there too and, as they are random, then almost surely.
    """
    effects = np.random.default_rng(0).normal(size=levels.edges[-1])
    sums = levels.total(effects)
    effects -= levels.demean(sums[None], np.ones(len(sums)))[1][0]
    return tuple(np.split(effects, levels.edges[1:-1]))


def are_estimable(codes: Ints, null: tuple[Floats, ...]) -> Flags:
    """Return which new rows, (m, ways), have known levels over which `null_effects` sum to 0."""
    sums = sum(effects[codes[:, way]] for way, effects in enumerate(null))
    return np.asarray((codes >= 0).all(axis=1) & (np.abs(sums) < 1e-6))


def is_nested(levels: Any, units: Any) -> bool:
    """Tell whether each of the rows' `levels`, (n,), lies within one of their `units`, (n,)."""
    unit_of_level = np.empty(levels.max() + 1, units.dtype)
    unit_of_level[levels] = units
    return np.array_equal(unit_of_level[levels], units)
