"""The weights of one step of IRLS, and their scale. Residuals and scales are all squared."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.order import kth_smallest

# Rejected rows keep a trace of weight, so that a level which has lost all its rows finds them.
_TRACE = 1e-8


@kernel
def bisquare_step(
    squares: Floats,
    prior: Floats,
    counted: Floats,
    loss: tuple[float, float, float, float, float],
    df: float,
    weights: Floats,
    working: Floats,
) -> tuple[float, float]:
    """Find the scale under the last `weights`, and weigh the rows anew.

    Parameters
    ----------
    squares : (n,)
    prior, counted : (n,)
        How much each row counts in the next fit, and whether it informs the scale.
    loss : (cutoff, consistency factor, breakdown point, least scale, share of the cutoff)
        The share ``1 - breakdown`` of the rows always lies within that share of the cutoff.
    df : float
        The degrees of freedom that the fit has used.
    weights, working : (n,)
        Get the bisquare weights, and the weights for the next fit.

    Returns
    -------
    scale, change : float
        The scale, and the root mean square change in `weights`.
    """
    cutoff, consistency, breakdown, least, inside = loss
    total = of_counted = sum_of_squares = 0.0
    for i in range(len(squares)):
        total += weights[i]
        of_counted += counted[i] * weights[i]
        sum_of_squares += counted[i] * weights[i] * squares[i]
    spare = max(of_counted * (1 - df / (total + 1e-300)), 1.0)
    bound = inside * cutoff * max(sum_of_squares / (consistency * spare), least)
    limit = _at_least_quantile(bound, squares, prior, counted, df, breakdown) / inside
    rate, change = 1 / limit, 0.0
    for i in range(len(squares)):
        ratio = squares[i] * rate
        weight = max(1 - ratio, 0.0) ** 2 * (prior[i] > 0)
        change += (weight - weights[i]) ** 2
        weights[i] = weight
        working[i] = prior[i] * (weight + _TRACE / max(ratio, 1.0))
    return limit / cutoff, np.sqrt(change / len(squares))


@kernel
def huber_step(
    squares: Floats,
    prior: Floats,
    counted: Floats,
    loss: tuple[float, float],
    df: float,
    working: Floats,
) -> float:
    """Fill `working` with `prior` times Huber's weights, and return their corner.

    That is the quantile ``1 - breakdown`` of `squares`; `loss` is (breakdown, least corner).
    """
    breakdown, least = loss
    corner = _at_least_quantile(least, squares, prior, counted, df, breakdown)
    for i in range(len(squares)):
        working[i] = prior[i] / np.sqrt(max(squares[i] / corner, 1.0))
    return corner


@inner
def _at_least_quantile(
    bound: float, squares: Floats, prior: Floats, counted: Floats, df: float, breakdown: float
) -> float:
    """Raise `bound` to take in the share ``1 - breakdown`` of all rows, and of those counted."""
    n, total = len(squares), 0
    for rows in (prior, counted):
        count = inside = 0
        for i in range(n):
            count += rows[i] > 0
            inside += (rows[i] > 0) & (squares[i] <= bound)
        total = max(total, count)
        # Any `df` rows can be fitted exactly, so the share is counted among the others.
        needed = min(int(count * (1 - breakdown * (1 - df / total))) + 1, count)
        if inside < needed:
            values = np.empty(n)
            for i in range(n):
                values[i] = squares[i] if rows[i] > 0 else np.inf
            bound = kth_smallest(values, needed - 1, np.empty(n))
    return bound


@kernel
def total_loss(squares: Floats, prior: Floats, limit: float) -> float:
    """Return the sum of `prior` times the bisquare loss, which is 1 from the square `limit` on."""
    total, rate = 0.0, 1 / limit
    for i in range(len(squares)):
        total += prior[i] * (1 - max(1 - squares[i] * rate, 0.0) ** 3)
    return total
