"""Each row's influence on SIMPLS, which spares tall data a refit for every replicate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.pls.simpls import extract
from robreg.kernels.jit import Floats, Ints

_STEP = 1e-6
_PROBES_AT_ONCE = 256
_ROWS_AT_ONCE = 2000


def simpls_influence(
    z: Floats, y: Floats, weights: Floats, k: int, standardise: bool
) -> Callable[[Ints], Floats]:
    """Return the function from b rows to the derivatives, (b, q, 1 + p), in their log weights.

    The slopes depend on `z`, (m, p), and `y`, (m, q), only through their covariance. So a row's
    influence is a quadratic form in it, which a few probes determine.
    """
    (m, p), q, shares = z.shape, y.shape[1], weights / weights.sum()
    center = np.append(shares @ z, shares @ y)
    moments = np.diag(np.append(1.0, np.zeros(p + q)))
    for start in range(0, m, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        steps = np.hstack([z[rows], y[rows]]) - center
        moments[1:, 1:] += steps.T * shares[rows] @ steps
    root, white = (it[1:, 1:] for it in geometry.factorise(moments))
    slopes, forms = _quadratic_forms(root.T, p, k, standardise)

    def influence(rows: Ints) -> Floats:
        steps = np.hstack([z[rows], y[rows]]) - center
        standard = steps @ white.T
        moves = np.zeros((len(rows), q, p))
        for along, form in zip(standard.T, forms, strict=True):
            moves += (along[:, None] * (standard @ form)).reshape(-1, q, p)
        levels = steps[:, p:] - steps[:, :p] @ slopes.T - moves @ center[:p]
        return np.concatenate([levels[..., None], moves], axis=2) * shares[rows, None, None]

    return influence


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
    return slopes[-1], (sums - own[:, None] - own) / 2
