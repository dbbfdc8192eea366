"""Columns that earlier ones or absorbed effects determine, and so are not estimable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.columns import describe_columns
from robreg.estimators.regression.absorbed import Levels
from robreg.kernels import order
from robreg.kernels.jit import Flags, Floats, Ints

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
