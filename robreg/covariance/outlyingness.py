"""Projection outlyingness, and the reweighted univariate MCD on which it rests."""

from __future__ import annotations

from functools import cache

import numpy as np

from robreg.core.cutoffs import LEVEL, chi2_quantile, consistency
from robreg.core.geometry import evenly
from robreg.covariance.mcd_search import univariate_mcd
from robreg.kernels import order as kernels
from robreg.kernels.jit import Floats

DIRECTIONS = 250

# Further rows would hardly move a direction's location and scale.
_MOST_SORTED = 10_000
_CELLS_AT_ONCE = 250_000
_LEAST_LENGTH = 1e-9


def location_and_scale(values: Floats, share: float) -> tuple[Floats, Floats]:
    """Return the reweighted MCD of each row of `values`, (m, n), resting on `share` of it."""
    n = values.shape[1]
    h = min(max(round(share * n), n // 2 + 1), n)
    location, variance = univariate_mcd(np.sort(values), h)
    reach, factor = _reweighting(h / n)
    kernels.reweight(values, reach, location, variance)
    return location, np.sqrt(variance * factor)


def outlyingness(z: Floats, h: int, rng: np.random.Generator, gram: Floats | None = None) -> Floats:
    """Return each row's largest robust z-score along directions through pairs of rows, (n,).

    `z`, (n, r), is in working units and canonical order. `gram`, ``z @ z.T``, saves projecting.
    """
    n = len(z)
    if n * (n - 1) // 2 <= DIRECTIONS:
        first, second = np.triu_indices(n, 1)
    else:
        first = rng.integers(n, size=DIRECTIONS)
        second = (first + rng.integers(1, n, size=DIRECTIONS)) % n
    directions = z[first] - z[second]
    lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions))
    distinct = np.flatnonzero(lengths > _LEAST_LENGTH)
    sample, out = z if n <= _MOST_SORTED else z[evenly(n, _MOST_SORTED)], np.zeros(n)
    for first_one in range(0, len(distinct), size := _CELLS_AT_ONCE // len(sample)):
        some = distinct[first_one : first_one + size]
        along = directions[some]
        projected = along @ sample.T if gram is None else gram[first[some]] - gram[second[some]]
        location, scale = location_and_scale(projected, h / n)
        # Where h rows share one projection, any other row is very far out.
        scale = np.maximum(scale, _LEAST_LENGTH * lengths[some])
        for start in range(0, n, len(projected.T)):
            rows = slice(start, start + len(projected.T))
            projected_rows = projected if len(projected.T) == n else along @ z[rows].T
            kernels.outlyingness(projected_rows, location, scale, out[rows])
    return out


@cache
def _reweighting(share: float) -> tuple[float, float]:
    return chi2_quantile(LEVEL, 1) * consistency(share, 1), consistency(LEVEL, 1)
