"""The weights of one step of IRLS, and their scale. Residuals and scales are all squared."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Flags, Floats, inner, kernel
from robreg.kernels.order import kth_smallest

# Rejected rows keep up to this weight, so that a level which has lost all its rows finds them.
TRACE = 1e-8


@kernel
def bisquare_step(
    squares: Floats,
    rows: tuple[Flags, Flags],
    loss: tuple[float, float, float, float, float],
    df: float,
    last: Floats,
    weights: Floats,
) -> tuple[float, float]:
    """Find the scale under the `last` weights, and fill `weights` with the bisquare's.

    Parameters
    ----------
    squares, last, weights : (n,)
    rows : pair of (n,)
        The rows that may get weight, and those of them that inform the scale.
    loss : (cutoff, consistency factor, breakdown point, least scale, share of the cutoff)
        The share ``1 - breakdown`` of the rows always lies within that share of the cutoff.
    df : float
        The degrees of freedom that the fit has used.

    Returns
    -------
    scale, change : float
        The scale, and the root mean square change in the weights.
    """
    admitted, counted = rows
    n = len(squares)
    cutoff, consistency, breakdown, least, inside = loss
    total = of_counted = sum_of_squares = change = 0.0
    for i in range(n):
        total += last[i]
        of_counted += counted[i] * last[i]
        sum_of_squares += counted[i] * last[i] * squares[i]
    residual_df = max(of_counted * (1 - df / (total + 1e-300)), 1.0)
    bound = inside * cutoff * max(sum_of_squares / (consistency * residual_df), least)
    rate = inside / _at_least_quantile(bound, squares, rows, df, breakdown)
    for i in range(n):
        ratio = squares[i] * rate
        weights[i] = max(max(1 - ratio, 0.0) ** 2, TRACE / max(ratio, 1.0)) * admitted[i]
        change += (weights[i] - last[i]) ** 2
    return 1 / (rate * cutoff), np.sqrt(change / n)


@kernel
def huber_step(
    squares: Floats,
    rows: tuple[Flags, Flags],
    least: float,
    breakdown: float,
    df: float,
    weights: Floats,
) -> float:
    """Multiply `weights` by Huber's, and return their corner.

    That is the quantile ``1 - breakdown`` of `squares`, or `least` if this is more.
    """
    corner = _at_least_quantile(least, squares, rows, df, breakdown)
    for i in range(len(squares)):
        weights[i] *= np.sqrt(corner / max(squares[i], corner))
    return corner


@inner
def _at_least_quantile(
    bound: float, squares: Floats, rows: tuple[Flags, Flags], df: float, breakdown: float
) -> float:
    """Raise `bound` to take in the share ``1 - breakdown`` of each set of `rows`."""
    n, total = len(squares), 0
    for among in rows:
        count = inside = 0
        for i in range(n):
            count += among[i]
            inside += among[i] & (squares[i] <= bound)
        total = max(total, count)
        # Any `df` rows can be fitted exactly, so the share is counted among the others.
        needed = min(int(count * (1 - breakdown * (1 - df / total))) + 1, count)
        if inside < needed:
            values = np.empty(n)
            for i in range(n):
                values[i] = squares[i] if among[i] else np.inf
            bound = kth_smallest(values, needed - 1, values)
    return bound
