"""Taking the effects of factors with many levels out of variables, with no dummies.

`codes`, (ways, n), number the levels of all ways in one run. They are unsigned, which spares the
check for a negative index.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import dot
from robreg.kernels.order import kth_smallest

Codes = NDArray[np.uint32]

_FEW = 32
# A squared change, in standardised units, that rounding error alone could call for.
_ROUNDING = 1e-28


@kernel
def subtract_effects(table: Floats, codes: Codes, effects: Floats, out: Floats) -> None:
    """Fill `out` with `table`, (n, k), less `effects`, (levels, k), or 0 for rounding error."""
    for i in range(len(table)):
        for j in range(table.shape[1]):
            total = size = 0.0
            for way in range(len(codes)):
                effect = effects[codes[way, i], j]
                total, size = total + effect, size + abs(effect)
            left = table[i, j] - total
            out[i, j] = 0.0 if abs(left) < 1e-13 * size else left


@kernel
def take_out_medians(z: Floats, levels: Codes, effects: Floats) -> None:
    """Move the medians in each of the `levels`, (n,), from `z`, (k, n), to `effects`, (L, k)."""
    count, n = len(effects), len(levels)
    ends = np.zeros(count + 1, np.uint32)
    medians = np.empty(count)
    grouped = np.empty(n)
    work = np.empty(n)
    for level in levels:
        ends[level + 1] += 1
    for level in range(count):
        ends[level + 1] += ends[level]
    for j in range(len(z)):
        places = ends.copy()
        for i, level in enumerate(levels):
            grouped[places[level]] = z[j, i]
            places[level] += 1
        for level in range(count):
            if ends[level] < ends[level + 1]:
                medians[level] = _median(grouped[ends[level] : ends[level + 1]], work)
                effects[level, j] += medians[level]
        for i, level in enumerate(levels):
            z[j, i] -= medians[level]


@inner
def _median(values: Floats, work: Floats) -> float:
    n = len(values)
    if n > _FEW:
        return kth_smallest(values, n // 2, work) / 2 + kth_smallest(values, (n - 1) // 2, work) / 2
    for i, value in enumerate(values):  # an insertion sort with no branch to mispredict
        carried = value
        for j in range(i):
            work[j], carried = min(work[j], carried), max(work[j], carried)
        work[i] = carried
    return work[n // 2] / 2 + work[(n - 1) // 2] / 2


@kernel
def project_out(
    z: Floats,
    codes: Codes,
    x: Floats,
    precision: Floats,
    weights: Floats,
    tolerance: float,
    effects: Floats,
    totals: Floats,
) -> None:
    """Replace each row of `z`, (k, n), by its residual on the levels and on `x`, (p, n).

    The first way's weighted means are taken out exactly. Conjugate gradients find the other
    coefficients, until a step gains less than `tolerance` times the sum of squares. They are
    preconditioned by the levels' `totals` of `weights`, (L,), and by the `precision` of `x`,
    (p, p). The levels' coefficients are added to `effects`, (k, L). Both start as zeros.
    """
    p, n = x.shape
    count = len(totals)
    move, means = np.ones(n), np.empty(count)
    gradient, scaled, direction = np.empty(count + p), np.empty(count + p), np.empty(count + p)
    _add_by_level(move, weights, codes, totals)
    floor = _ROUNDING * totals.sum()
    for variable in range(len(z)):
        left, own = z[variable], effects[variable]
        _take_out_means(left, weights, codes[:1], totals, own)
        direction.fill(0.0)
        last = np.inf
        for _ in range(4 * (count + p)):  # a quarter of these would do in exact arithmetic
            gradient.fill(0.0)
            _add_by_level(left, weights, codes[1:], gradient)
            for j in range(p):
                gradient[count + j] = _inner_product(x[j], left, weights)
            for level in range(count):
                scaled[level] = gradient[level] / (totals[level] + 1e-200)
            for j in range(p):
                scaled[count + j] = dot(precision[j], gradient[count:])
            size = dot(gradient, scaled)
            if not size > floor:
                break
            for at in range(count + p):
                direction[at] = scaled[at] + size / last * direction[at]
            move.fill(0.0)
            for way in range(1, len(codes)):
                for i in range(n):
                    move[i] += direction[codes[way, i]]
            for j in range(p):
                slope = direction[count + j]
                for i in range(n):
                    move[i] += slope * x[j, i]
            _take_out_means(move, weights, codes[:1], totals, means)
            descent = _inner_product(move, left, weights)
            length, last = descent / (_inner_product(move, move, weights) + 1e-300), size
            for i in range(n):
                left[i] -= length * move[i]
            for level in range(count):
                own[level] += length * (direction[level] - means[level])
            # The descent equals `size` until rounding error takes over.
            if descent < size / 2 or length * descent < tolerance * _inner_product(
                left, left, weights
            ):
                break


@inner
def _take_out_means(
    values: Floats, weights: Floats, way: Codes, totals: Floats, means: Floats
) -> None:
    """Move the weighted means of one way's levels, (1, n), from `values` to `means`."""
    means.fill(0.0)
    _add_by_level(values, weights, way, means)
    for level in range(len(means)):
        means[level] /= totals[level] + 1e-200
    for i in range(len(values)):
        values[i] -= means[way[0, i]]


@inner
def _add_by_level(values: Floats, weights: Floats, codes: Codes, sums: Floats) -> None:
    for way in range(len(codes)):
        for i in range(len(values)):
            sums[codes[way, i]] += weights[i] * values[i]


@inner
def _inner_product(first: Floats, second: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * first[i] * second[i]
    return total


@kernel
def connected_sets(first: Codes, second: Codes, count: int) -> int:
    """Count the sets of levels that rows link, each row having a level in either way, (n,)."""
    parents, seen, joins = np.arange(count), np.zeros(count), 0
    for i in range(len(first)):
        a, b = np.int64(first[i]), np.int64(second[i])
        seen[a] = seen[b] = 1.0
        while parents[a] != parents[b]:  # Rem's union-find
            if parents[a] < parents[b]:
                a, b = b, a
            joins += parents[a] == a
            parents[a], a = parents[b], parents[a]
    return int(seen.sum()) - joins
