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

    First by power iteration on the skewness or the kurtosis, as `powers`, (s,), is 3 or 4; the
    power 2 leaves a direction as it is. Then, `split_steps` times, toward the mean of one part of
    the best split in two: in whitened data that is Fisher's discriminant between the parts.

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
            for i in range(n if power > 2 else 0):
                value = projected[d, i]
                projected[d, i] *= value if power == 3 else value * value - 3
    return outcomes


@kernel
def split_in_two(projected: Floats) -> Floats:
    """Replace standardised variables, (s, n), by whether they lie above their best split.

    This is Otsu's method, which needs no sort.

    Returns
    -------
    explained, split, in_gap : ndarray, (s,)
        The share of the variance between the two parts; where they are split; and the count in
        the middle third between their means, over the smaller part's count.
    """
    s, n = projected.shape
    bins = np.empty((_BINS, 2))
    outcomes = np.empty((3, s))
    for d, values in enumerate(projected):
        bins.fill(0.0)
        for value in values:
            place = np.uint32(min(max(value * _GRID + _BINS / 2, 0.0), _BINS - 1.0))
            bins[place, 0] += 1.0
            bins[place, 1] += value
        count = total = split = gain = below = lower = in_gap = 0.0
        pairs = 1.0
        for b in range(_BINS - 1):
            count, total = count + bins[b, 0], total + bins[b, 1]
            if count == n:
                break
            if total * total * pairs > gain * count * (n - count):
                gain, pairs = total * total * (1 + 1e-12), count * (n - count)
                split, below, lower = (b + 1 - _BINS / 2) / _GRID, count, total
        distance = abs(lower) * n / pairs
        middle = lower / below + distance / 2
        for i, value in enumerate(values):
            in_gap += abs(value - middle) < distance / 6
            values[i] = value > split
        outcomes[0, d] = gain / pairs
        outcomes[1, d] = split
        outcomes[2, d] = in_gap / min(below, n - below)
    return outcomes
