"""Projection pursuit for a direction in which the observations fall into two groups."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, kernel
from robreg.kernels.linalg import dot

_POWER_STEPS = 5
# The grid of splits has this many bins for each standard deviation, and as many of those each way.
_GRID = 8
_BINS = 2 * _GRID**2


@kernel
def pursue(white: Floats, directions: Floats, powers: Ints, split_steps: int) -> Floats:
    """Turn each row of `directions`, (s, p), toward a bimodal projection of `white`, (p, n).

    First by power iteration on the skewness or the kurtosis, as `powers`, (s,), is 3 or 4. Then,
    `split_steps` times, toward the mean of one part of the best split in two: in whitened data that
    is Fisher's discriminant between the parts.

    Returns what `split_in_two` says of the last projections.
    """
    p, n = white.shape
    projected = np.empty((len(powers), n))
    for step in range(_POWER_STEPS + split_steps + 1):
        if step:
            np.dot(projected, white.T, directions)
        for direction in directions:
            unit = 1 / np.sqrt(dot(direction, direction) + 1e-300)
            for j in range(p):
                direction[j] *= unit
        np.dot(directions, white, projected)
        if step >= _POWER_STEPS:
            outcomes = split_in_two(projected)
            continue
        for d, power in enumerate(powers):
            for i in range(n):
                value = projected[d, i]
                projected[d, i] *= value if power == 3 else value * value - 3
    return outcomes


@kernel
def split_in_two(projected: Floats) -> Floats:
    """Replace standardised variables, (s, n), by whether they lie above their best split.

    This is Otsu's method, which needs no sort.

    Returns
    -------
    explained, middle, distance, in_gap, in_cluster : ndarray, (s,)
        The share of the variance between the two parts; the midpoint of their means; the way from
        the larger part's mean to the smaller's; and the counts in a third of that way about the
        midpoint, and about the smaller part's mean.
    """
    s, n = projected.shape
    bins = np.empty((_BINS, 2))
    outcomes = np.empty((5, s))
    for d, values in enumerate(projected):
        bins.fill(0.0)
        for value in values:
            place = np.uint32(min(max(value * _GRID + _BINS / 2, 0.0), _BINS - 1.0))
            bins[place, 0] += 1.0
            bins[place, 1] += value
        count = total = split = gain = below = lower = in_gap = in_cluster = 0.0
        pairs = 1.0
        for b in range(_BINS - 1):
            count, total = count + bins[b, 0], total + bins[b, 1]
            if count == n:
                break
            if total * total * pairs > gain * count * (n - count):
                gain, pairs = total * total * (1 + 1e-12), count * (n - count)
                split, below, lower = (b + 1 - _BINS / 2) / _GRID, count, total
        means = lower / below, -lower / (n - below)
        main, cluster = means if 2 * below >= n else means[::-1]
        middle, reach = (main + cluster) / 2, abs(cluster - main) / 6
        for i, value in enumerate(values):
            in_gap += abs(value - middle) < reach
            in_cluster += abs(value - cluster) < reach
            values[i] = value > split
        for j, outcome in enumerate((gain / pairs, middle, cluster - main, in_gap, in_cluster)):
            outcomes[j, d] = outcome
    return outcomes
