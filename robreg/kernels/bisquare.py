"""The weights and the scale of the default fits. All take squared residuals."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, kernel
from robreg.kernels.order import kth_smallest

# A squared scale, in standardised units, below which a fit is exact.
EXACT_SCALE = 1e-24
# Rejected rows keep a trace of weight, so that a level which has lost all its rows finds them.
_TRACE = 1e-8


@kernel
def reweigh(
    squares: Floats,
    mass: Floats,
    census: Floats,
    shape: tuple[float, float, float, float, float, float],
    df: float,
    scale: float,
    weights: Floats,
    working: Floats,
) -> tuple[float, float]:
    """Take one step toward the scale of the rows that have weight, and weigh the rows anew.

    Parameters
    ----------
    squares : (n,)
    mass, census : (n,)
        How much each row counts in the next fit, and in the scale. A row of no mass is rejected.
    shape : (cutoff, clip, clipped mean, quantile, breakdown, least scale)
        See `Loss`.
    df : float
        The degrees of freedom that the fit has used.
    scale : float
        The last squared scale. If it is 0, `working` gets Huber's weights, which lead to a start.
    weights, working : (n,)
        Get the bisquare weights, and the weights for the next fit.

    Returns
    -------
    scale, change : float
        The squared scale, and the root mean square change in `weights`.
    """
    cutoff, clip, clipped_mean, quantile, breakdown, least = shape
    n, count, inside, total, clipped = len(squares), 0, 0, 0.0, 0.0
    for i in range(n):
        count += census[i] > 0
        total += census[i] * weights[i]
        clipped += census[i] * weights[i] * min(squares[i], clip * scale)
    starting = scale == 0
    if not starting:
        scale = clipped / (clipped_mean * max(total - df, 0.1 * total) + 1e-300)
    for i in range(n):
        inside += (census[i] > 0) & (2 * squares[i] < cutoff * scale)
    # Any `df` rows can be fitted exactly, so the share that must fit is counted among the others.
    needed = min(int(df + (count - df) * (1 - breakdown)) + 1, count)
    if inside < needed:
        for i in range(n):
            working[i] = squares[i] if census[i] > 0 else np.inf
        edge = kth_smallest(working, needed - 1, np.empty(n))
        scale = edge / quantile if starting else max(scale, 2 * edge / cutoff)
    scale = max(scale, least, EXACT_SCALE)
    rate, change = 1 / (cutoff * scale), 0.0
    for i in range(n):
        ratio = squares[i] * rate
        weight = max(1 - ratio, 0.0) ** 2 * (mass[i] > 0)
        change += (weight - weights[i]) ** 2
        weights[i] = weight
        working[i] = mass[i] * (weight + _TRACE / max(ratio, 1.0))
    if starting:
        rate = 1 / (scale * min(quantile, clip))
        for i in range(n):
            working[i] = mass[i] / np.sqrt(max(squares[i] * rate, 1.0))
    return scale, np.sqrt(change / n)


@kernel
def total_loss(squares: Floats, mass: Floats, limit: float) -> float:
    """Return the sum of `mass` times the bisquare loss, which is 1 from the square `limit` on."""
    total, rate = 0.0, 1 / limit
    for i in range(len(squares)):
        total += mass[i] * (1 - max(1 - squares[i] * rate, 0.0) ** 3)
    return total
