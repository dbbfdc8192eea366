"""Projection pursuit for a direction in which the observations fall into two groups."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, kernel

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
    values, bins = np.empty(n), np.empty((2, _BINS))
    for s in range(len(directions)):
        first = -_POWER_STEPS if powers[s] > 2 else 0
        for step in range(first, split_steps + 1):
            length = 1e-300
            for j in range(p):
                length += directions[s, j] ** 2
            for i in range(n):
                values[i] = 0.0
            for j in range(p):
                entry = directions[s, j] / np.sqrt(length)
                directions[s, j] = entry
                for i in range(n):
                    values[i] += entry * white[j, i]
            if step < 0:
                cubic, square = powers[s] - 3, 4 - powers[s]
                for i in range(n):
                    values[i] *= cubic * (values[i] * values[i] - 3) + square * values[i]
            else:
                # Splits are tried on a grid, which spares a sort (Otsu's method).
                for b in range(_BINS):
                    bins[0, b] = bins[1, b] = 0.0
                for i in range(n):
                    b = int(min(max(values[i] / _BIN_WIDTH + _BINS / 2, 0.0), _BINS - 1.0))
                    bins[0, b] += 1.0
                    bins[1, b] += values[i]
                count = total = split = explained = distance = middle = fewer = 0.0
                for b in range(_BINS - 1):
                    count, total = count + bins[0, b], total + bins[1, b]
                    if 0 < count < n and total * total > explained * count * (n - count):
                        explained = total * total / (count * (n - count)) * (1 + 1e-12)
                        split, fewer = (b + 1 - _BINS / 2) * _BIN_WIDTH, min(count, n - count)
                        distance = abs(total) * n / (count * (n - count))
                        middle = total / count + distance / 2
                if step == split_steps:
                    near = 0.0
                    for i in range(n):
                        near += abs(values[i] - middle) < distance / 6
                    outcomes[s, 0], outcomes[s, 1], outcomes[s, 2] = split, explained, near / fewer
                    break
                for i in range(n):
                    values[i] = 1.0 if values[i] > split else 0.0
            for j in range(p):
                total = 0.0
                for i in range(n):
                    total += values[i] * white[j, i]
                directions[s, j] = total
