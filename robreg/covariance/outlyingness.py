"""Projection outlyingness, and the reweighted univariate MCD on which it rests."""

from __future__ import annotations

import numpy as np

from robreg.core.cutoffs import LEVEL, chi2_quantile, consistency
from robreg.core.geometry import evenly, row_blocks
from robreg.core.row_space import lengths_of
from robreg.covariance.mcd_search import ENOUGH_ROWS
from robreg.kernels import order as kernels
from robreg.kernels.jit import Floats
from robreg.kernels.mcd import univariate_mcd

_DIRECTIONS = 250
_LEAST_LENGTH = 1e-9


def location_and_scale(values: Floats, share: float) -> tuple[Floats, Floats]:
    """Return the reweighted MCD of each row of `values`, (m, n), resting on `share` of it."""
    n = values.shape[1]
    h = min(max(round(share * n), n // 2 + 1), n)
    location, variance = univariate_mcd(np.sort(values), h)
    kernels.reweight(values, chi2_quantile(LEVEL, 1) * consistency(h / n, 1), location, variance)
    return location, np.sqrt(variance * consistency(LEVEL, 1))


def outlyingness(z: Floats, h: int, rng: np.random.Generator, gram: Floats | None = None) -> Floats:
    """Return each row's largest robust z-score along directions through pairs of rows, (n,).

    This is the Stahel-Donoho outlyingness of ROBPCA's first step. `z`, (n, r), is in working units
    and canonical order. `gram`, ``z @ z.T``, saves projecting.
    """
    n = len(z)
    if n * (n - 1) // 2 <= _DIRECTIONS:
        first, second = np.triu_indices(n, 1)
    else:
        first = rng.integers(n, size=_DIRECTIONS)
        second = (first + rng.integers(1, n, size=_DIRECTIONS)) % n
    directions = z[first] - z[second]
    lengths = lengths_of(directions)
    distinct = np.flatnonzero(lengths > _LEAST_LENGTH)
    sample = z if n <= ENOUGH_ROWS else z[evenly(n, ENOUGH_ROWS)]
    out = np.zeros(n)
    for block in row_blocks(len(distinct), len(sample), z.shape[1]):
        some = distinct[block]
        along = directions[some]
        projected = along @ sample.T if gram is None else gram[first[some]] - gram[second[some]]
        location, scale = location_and_scale(projected, h / n)
        # Where h rows share one projection, any other row is very far out.
        scale = np.maximum(scale, _LEAST_LENGTH * lengths[some])
        if projected.shape[1] == n:
            kernels.outlyingness(projected, location, scale, out)
            continue
        for rows in row_blocks(n, len(some)):
            kernels.outlyingness(along @ z[rows].T, location, scale, out[rows])
    return out
