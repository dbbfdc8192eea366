"""Projection pursuit for a direction in which the observations fall into two groups."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import four_entries

_POWER_STEPS = 5
_BINS, _BIN_WIDTH = 128, 1 / 8


@kernel
def pursue(
    white: Floats, directions: Floats, powers: Floats, split_steps: int, outcomes: Floats
) -> None:
    """Turn each row of `directions`, (s, p), toward a telling projection of `white`, (p, n).

    First by power iteration on the skewness or the kurtosis, as `powers`, (s,), is 3 or 4; any
    other value skips that. Then, `split_steps` times, toward the mean of one part of the best
    split in two: in whitened data that tells the part best from the rest.

    Fills `outcomes`, (s, 3), with the last split, the share of the variance that it explains,
    and the count in the middle third between the two parts, over the smaller part's count.
    """
    p, n = white.shape
    one, two = np.empty(n), np.empty(n)
    bins, places = np.empty((_BINS, 2)), np.empty(n, np.uint32)
    # Two directions and four variables at a time make fewer trips to memory.
    for s in range(0, len(directions), 2):
        t = min(s + 1, len(directions) - 1)
        for step in range(-_POWER_STEPS if max(powers[s], powers[t]) > 2 else 0, split_steps + 1):
            for i in range(n):
                one[i] = two[i] = 0.0
            for j in range(0, p, 4):
                j1, j2, j3 = min(j + 1, p - 1), min(j + 2, p - 1), min(j + 3, p - 1)
                a0, a1, a2, a3 = four_entries(directions, s, j)
                b0, b1, b2, b3 = four_entries(directions, t, j)
                for i in range(n):
                    w0, w1, w2, w3 = white[j, i], white[j1, i], white[j2, i], white[j3, i]
                    one[i] += a0 * w0 + a1 * w1 + a2 * w2 + a3 * w3
                    two[i] += b0 * w0 + b1 * w1 + b2 * w2 + b3 * w3
            for d in range(s, t + 1):
                own, length = one if d == s else two, 1e-300
                for j in range(p):
                    length += directions[d, j] ** 2
                unit, cubic, square = 1 / np.sqrt(length), powers[d] - 3, 4 - powers[d]
                for j in range(p):
                    directions[d, j] *= unit
                if step >= 0:
                    _split_on_grid(own, unit, bins, places, outcomes[d])
                    continue
                for i in range(n):
                    value = unit * own[i]
                    own[i] = value * (cubic * (value * value - 3) + square * value)
            for j in range(0, p if step < split_steps else 0, 4):
                j1, j2, j3 = min(j + 1, p - 1), min(j + 2, p - 1), min(j + 3, p - 1)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
                for i in range(n):
                    a, b = one[i], two[i]
                    w0, w1, w2, w3 = white[j, i], white[j1, i], white[j2, i], white[j3, i]
                    a0, a1, a2, a3 = a0 + a * w0, a1 + a * w1, a2 + a * w2, a3 + a * w3
                    b0, b1, b2, b3 = b0 + b * w0, b1 + b * w1, b2 + b * w2, b3 + b * w3
                sums = (a0, a1, a2, a3, b0, b1, b2, b3)
                for d in range(s, t + 1):
                    for k in range(j, j3 + 1 if step >= 0 or powers[d] > 2 else 0):
                        directions[d, k] = sums[4 * (d - s) + k - j]


@inner
def _split_on_grid(
    values: Floats, unit: float, bins: Floats, places: NDArray[np.uint32], outcome: Floats
) -> None:
    """Replace `values` by whether they lie above their best split, by Otsu's method: no sort."""
    n = len(values)
    for b in range(_BINS):
        bins[b, 0] = bins[b, 1] = 0.0
    for i in range(n):
        values[i] *= unit
        places[i] = min(max(values[i] / _BIN_WIDTH + _BINS / 2, 0.0), _BINS - 1.0)
    for i in range(n):
        place, value = places[i], values[i]
        bins[place, 0] += 1.0
        bins[place, 1] += value
    count = total = split = gain = below = lower = near = 0.0
    pairs = 1.0
    for b in range(_BINS - 1):
        count, total = count + bins[b, 0], total + bins[b, 1]
        if count == n:
            break
        if total * total * pairs > gain * count * (n - count):
            gain, pairs = total * total * (1 + 1e-12), count * (n - count)
            split, below, lower = (b + 1 - _BINS / 2) * _BIN_WIDTH, count, total
    distance = abs(lower) * n / pairs
    middle = lower / below + distance / 2
    for i in range(n):
        near += 1.0 if abs(values[i] - middle) < distance / 6 else 0.0
        values[i] = 1.0 if values[i] > split else 0.0
    outcome[0], outcome[1], outcome[2] = split, gain / pairs, near / min(below, n - below)


@kernel
def split_sorted(ordered: Floats, blur: Floats, cuts: Floats, explained: Floats) -> None:
    """Split each sorted row of `ordered`, (p, n), in the two parts whose means explain most.

    Fills `cuts` with the top of the lower part, and `explained` with that share of the variance
    plus `blur`; all are (p,).
    """
    p, n = ordered.shape
    for j in range(p):
        mean = squares = total = 0.0
        for i in range(n):
            mean += ordered[j, i]
        mean, most = mean / n, -1.0
        for i in range(n):
            squares += (ordered[j, i] - mean) ** 2
        for i in range(n - 1):
            total += ordered[j, i] - mean
            between = total * total / ((i + 1.0) * (n - 1.0 - i))
            if between > most:
                most, cuts[j] = between, ordered[j, i]
        explained[j] = most / (squares / n + blur[j] + 1e-300)
