"""Each row's influence on SIMPLS, which spares tall data a refit for every replicate."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.pls.simpls import extract
from robreg.kernels.jit import Floats

_STEP = 1e-6
_PROBES_AT_ONCE = 256
_CELLS_PER_CHUNK = 500_000


def simpls_influence(z: Floats, y: Floats, weights: Floats, k: int, standardise: bool) -> Floats:
    """Return the derivatives of the intercepts and slopes, (m, q, 1 + p), in each log weight.

    The slopes depend on `z`, (m, p), and `y`, (m, q), only through their covariance. So a row's
    influence is a quadratic form in it, which a few probes determine.
    """
    (m, p), q, shares = z.shape, y.shape[1], weights / weights.sum()
    center = np.append(shares @ z, shares @ y)
    size = max(_CELLS_PER_CHUNK // ((p + q) * p * q), 1)
    chunks = [slice(start, start + size) for start in range(0, m, size)]
    moments = np.diag(np.append(1.0, np.zeros(p + q)))
    for rows in chunks:
        steps = np.hstack([z[rows], y[rows]]) - center
        moments[1:, 1:] += steps.T * shares[rows] @ steps
    root, white = (it[1:, 1:] for it in geometry.factorise(moments))
    slopes, forms = _quadratic_forms(root.T, p, k, standardise)
    out = np.empty((m, q, 1 + p))
    for rows in chunks:
        steps = np.hstack([z[rows], y[rows]]) - center
        standard = steps @ white.T
        halfway = (standard @ forms).reshape(len(steps), p + q, -1)
        moves = (standard[:, None] @ halfway).reshape(-1, q, p)
        out[rows, :, 0] = steps[:, p:] - steps[:, :p] @ slopes.T - moves @ center[:p]
        out[rows, :, 1:] = moves
    out *= shares[:, None, None]
    return out


def _quadratic_forms(axes: Floats, p: int, k: int, standardise: bool) -> tuple[Floats, Floats]:
    """Return the slopes, (q, p), for the covariance ``axes.T @ axes``, and their forms."""
    d = len(axes)
    first, second = np.triu_indices(d)
    # A pair of points on each axis has that covariance. Each probe adds the sum of two axes.
    base, found = np.vstack([axes, -axes]) * d**0.5, []
    for start in range(0, len(first), _PROBES_AT_ONCE):
        some = slice(start, start + _PROBES_AT_ONCE)
        probes = axes[first[some]] + axes[second[some]]
        points, count = np.vstack([base, probes]), len(probes)
        weights = np.hstack(
            [np.full((count + 1, 2 * d), 0.5 / d), _STEP * np.eye(count + 1, count)]
        )
        fits = extract(points[:, :p].copy(), points[:, p:], weights, k, standardise=standardise)
        slopes = fits.slopes
        found.append((slopes[:-1] - slopes[-1]).reshape(count, -1) / _STEP)
    sums = np.empty((d, d, found[0].shape[1]))
    sums[first, second] = sums[second, first] = np.vstack(found)
    own = sums[np.arange(d), np.arange(d)] / 4
    return slopes[-1], ((sums - own[:, None] - own) / 2).reshape(d, -1)
