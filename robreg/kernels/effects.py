"""Taking the effects of factors with many levels out of variables, with no dummies."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel
from robreg.kernels.order import kth_smallest

_MOST_STEPS = 10_000
# A squared change, in standardised units, that rounding error alone could call for.
_ROUNDING = 1e-28


@kernel
def take_out_medians(z: Floats, codes: Ints, order: Ints, effects: Floats) -> None:
    """Move each level's medians from `z`, (k, n), to `effects`, (levels, k).

    `order` sorts the rows' `codes`, (n,).
    """
    n, start = len(codes), 0
    values, work = np.empty(n), np.empty(n)
    while start < n:
        level, size = codes[order[start]], 1
        while start + size < n and codes[order[start + size]] == level:
            size += 1
        own = values[:size]
        for j in range(len(z)):
            for i in range(size):
                own[i] = z[j, order[start + i]]
            median = kth_smallest(own, (size - 1) // 2, work) / 2
            median += kth_smallest(own, size // 2, work) / 2
            effects[level, j] += median
            for i in range(size):
                z[j, order[start + i]] -= median
        start += size


@kernel
def take_out_means(
    z: Floats,
    codes: Ints,
    weights: Floats,
    tolerance: float,
    residuals: Floats,
    effects: Floats,
    totals: Floats,
) -> None:
    """Regress each row of `z`, (k, n), on the levels `codes`, (ways, n), under row `weights`.

    Conjugate gradients, scaled by the levels' total weights, run until the gradient has fallen
    to `tolerance` times its first length. They go on from `effects`, (k, levels), and fill
    `residuals`, (k, n), and `totals`, (levels,). A level of no weight keeps its effect.
    """
    n, count = len(weights), len(totals)
    inverse, gradient = np.empty(count), np.empty(count)
    direction, move = np.empty(count), np.empty(n)
    for i in range(n):
        move[i] = 1.0
    _sum_by_level(move, weights, codes, totals)
    floor = 0.0
    for level in range(count):
        inverse[level] = 1 / totals[level] if totals[level] > 1e-200 else 0.0
        floor += _ROUNDING * totals[level]
    for j in range(len(z)):
        left, last, goal = residuals[j], np.inf, 0.0
        for way in range(len(codes)):
            own = effects[j]
            for i in range(n):
                left[i] = (left[i] if way else z[j, i]) - own[np.uint64(codes[way, i])]
        for level in range(count):
            direction[level] = 0.0
        for step in range(_MOST_STEPS):
            _sum_by_level(left, weights, codes, gradient)
            size = 0.0
            for level in range(count):
                size += gradient[level] * gradient[level] * inverse[level]
            if step == 0:
                goal = max(tolerance * tolerance * size, floor)
            if not size > goal:
                break
            for level in range(count):
                direction[level] = gradient[level] * inverse[level] + size / last * direction[level]
            for i in range(n):
                move[i] = direction[np.uint64(codes[0, i])]
            for way in range(1, len(codes)):
                for i in range(n):
                    move[i] += direction[np.uint64(codes[way, i])]
            slope = curvature = 0.0
            for i in range(n):
                slope += weights[i] * move[i] * left[i]
                curvature += weights[i] * move[i] * move[i]
            length, last = slope / (curvature + 1e-300), size
            for i in range(n):
                left[i] -= length * move[i]
            for level in range(count):
                effects[j, level] += length * direction[level]
            if len(codes) == 1 or length * slope < 1e-3 * size:  # done, or down to rounding error
                break


@inner
def _sum_by_level(values: Floats, weights: Floats, codes: Ints, sums: Floats) -> None:
    for level in range(len(sums)):
        sums[level] = 0.0
    for way in range(len(codes)):
        for i in range(len(values)):
            sums[np.uint64(codes[way, i])] += weights[i] * values[i]
