"""What is estimable: collinear columns, singletons, and the rank of absorbed effects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.core.columns import describe_columns
from robreg.kernels import order
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Levels

_ROWS_TRIED_FIRST = 100
_NEGLIGIBLE = 1e-8  # a standardised coefficient that is only rounding error
_SLACK = 1e-6  # relative; the precision to which a column counts as determined


@dataclass(frozen=True, kw_only=True)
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
        few = (np.arange(n) if levels is None else levels.codes[0]) % step == 0
        if _relations_in(x[few], constant, levels and levels.of(few)) is None:
            return None
    return _relations_in(x, constant, levels)


def _relations_in(x: Floats, constant: bool, levels: Levels | None) -> Relations | None:
    n, p = x.shape
    columns = describe_columns(x)
    center, size = columns.center * constant, np.abs(columns.center)
    # A spread in the last digits of a column is rounding error, and so is not magnified.
    scale = np.maximum(columns.scale * ~columns.constant, size * (1e-9 if constant else 1.0))
    scale[scale == 0] = 1.0
    z = np.empty((p, n))
    order.standardise(x, np.arange(p), center, scale, z)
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
    # A row that was set aside refutes a relation, unless one of its wild cells takes part.
    refuted = (gaps[:, ~ordinary] > tolerance[:, None] + _SLACK) & ~(involved @ wild)
    true = ~refuted.any(axis=1)
    if not true.any():
        return None
    return Relations(
        positions=positions[true],
        center=center,
        normals=equations[true, 1:] / scale,
        offsets=equations[true, 0],
        tolerance=tolerance[true],
        effects=tuple(way @ equations[true, 1:].T for way in effects),
    )


def not_singletons(codes: Ints) -> Flags:
    """Return the rows of `codes`, (n, ways), that stay once no row is left alone in a level."""
    ways = np.ascontiguousarray(codes.T)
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
    return stay


def rank_of_dummies(levels: Levels) -> int:
    """Return the rank of the dummies of all levels, which span the constant.

    Two ways lose one dimension for each connected set of their levels (Abowd, Creecy and
    Kramarz, 2002). Each way loses the most that it loses to any one larger way. That is exact for
    two ways and for nested ones, and otherwise errs upward. Levels without rows do not count.
    """
    sizes = [int(np.count_nonzero(np.bincount(way))) for way in levels.codes]
    ways = levels.codes[np.argsort(sizes)[::-1]]
    redundant = [
        max(_connected_sets(way, larger, int(levels.edges[-1])) for larger in ways[:position])
        for position, way in enumerate(ways[1:], 1)
    ]
    return sum(sizes) - sum(redundant)


def _connected_sets(first: Ints, second: Ints, count: int) -> int:
    """Count the sets of levels that rows link, each row having a level in either way."""
    from scipy.sparse import csgraph, csr_array

    links = csr_array((np.ones(len(first)), (first, second)), shape=(count, count))
    labels = csgraph.connected_components(links, directed=False)[1]
    return int(np.count_nonzero(np.bincount(labels[first])))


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
