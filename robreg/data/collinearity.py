"""Columns that earlier ones determine, whose coefficients cannot be estimated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robreg.data.column_values import row_name
from robreg.estimators.core import geometry
from robreg.estimators.core.columns import describe_columns
from robreg.exceptions import DataError
from robreg.kernels import order
from robreg.kernels.jit import Floats, Ints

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
    """

    positions: Ints
    center: Floats
    normals: Floats
    offsets: Floats
    tolerance: Floats

    def broken(self, x: Floats) -> np.ndarray:
        """Return which rows break which equations, (m, r)."""
        with np.errstate(over="ignore", invalid="ignore"):
            centred = x - self.center
            slack = (_SLACK * np.abs(centred) + 1e-12 * np.abs(x)) @ np.abs(self.normals.T)
            gap = np.abs(centred @ self.normals.T + self.offsets)
        return np.asarray(gap > self.tolerance + slack)

    def require(self, x: Floats, terms: Sequence[str], rows: Ints, index: pd.Index | None) -> None:
        """Raise if a new row needs a coefficient that was not estimated."""
        broken = self.broken(x)
        if broken.any():
            row, relation = divmod(int(broken.argmax()), broken.shape[1])
            raise DataError(
                f"The fit says nothing of {row_name(index, rows[row])}: the term "
                f"{terms[relation]!r} is not estimable there. In the training rows that cell was "
                "empty, or that column followed from others, and this row differs. Leave it out."
            )


def find_relations(x: Floats, *, constant: bool) -> Relations | None:
    """Return how columns of `x`, (n, p), follow from earlier ones and, if asked, a constant."""
    n, p = x.shape
    if not 0 < p < n:  # wide data gets an error of its own from each model
        return None
    few = geometry.evenly(n, _ROWS_TRIED_FIRST + 4 * p)
    if 2 * len(few) < n and _relations_in(x[few], constant) is None:
        return None
    return _relations_in(x, constant)


def _relations_in(x: Floats, constant: bool) -> Relations | None:
    n, p = x.shape
    columns = describe_columns(x)
    center, size = columns.center * constant, np.abs(columns.center)
    # A spread in the last digits of a column is rounding error, and so is not magnified.
    scale = np.maximum(columns.scale * ~columns.constant, size * (1e-9 if constant else 1.0))
    scale[scale == 0] = 1.0
    z = np.empty((p, n))
    order.standardise(x, np.arange(p), center, scale, z)
    ordinary = geometry.not_gross(z, (n + p + 2) // 2)
    moments = geometry.moments_of(z, ordinary)
    if not constant:
        moments[0, 1:] = moments[1:, 0] = 0.0
    positions, equations = geometry.relations(moments)
    if not len(positions):
        return None
    equations[np.abs(equations) < _NEGLIGIBLE] = 0.0
    involved = equations[:, 1:] != 0
    floor = _SLACK * (involved.sum(axis=1) > 1)
    gaps = np.abs(geometry.apply(equations, z))
    tolerance = np.maximum(4 * gaps[:, ordinary].max(axis=1), floor)
    # A row that was set aside refutes a relation, unless one of its wild cells takes part.
    wild = np.abs(z[:, ~ordinary]) > geometry.GROSS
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
    )
