"""A link that is a plane plus cubed distances from knots, and a Gauss-Newton step through it."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import SINGULAR, add_moments, dot, whiten

_BLOCK = 240
# Further out than this the cubed distances would swamp the other rows' digits.
FARTHEST = 30.0
# Counting each degree of freedom this many times guards against too rough a fit.
DF_PRICE = 1.4
_PENALTIES = np.logspace(-7, 2, 28)[::-1].copy()
_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05)


@kernel
def fill_indices(z: Floats, whitening: Floats, axes: Floats, out: Floats) -> None:
    """Fill `out`, (K, n), with ``axes @ whitening @ (1, z)``, bounded. Later rows of `z` rest."""
    p, n = axes.shape[1], z.shape[1]
    for a in range(len(axes)):
        for j in range(p + 1):
            entry = 0.0
            for m in range(p):
                entry += axes[a, m] * whitening[m, j]
            for i in range(n):
                out[a, i] = out[a, i] + entry * z[j - 1, i] if j else entry
        for i in range(n):
            out[a, i] = min(max(out[a, i], -FARTHEST), FARTHEST)


@kernel
def link_values(indices: Floats, knots: Floats, coefficients: Floats, out: Floats) -> None:
    """Fill `out`, (n,), with the link at `indices`, (K, n).

    `coefficients` are a constant, K slopes, and one for each of the `knots`, (m, K).
    """
    k, n = indices.shape
    squares = np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        size, offset = np.uint64(min(_BLOCK, n - start)), np.uint64(start)
        for i in range(size):
            out[offset + i] = coefficients[0]
        for a in range(k):
            slope = coefficients[1 + a]
            for i in range(size):
                out[offset + i] += slope * indices[a, offset + i]
        for j in range(len(knots)):
            for i in range(size):
                squares[i] = 0.0
            for a in range(k):
                knot = knots[j, a]
                for i in range(size):
                    squares[i] += (indices[a, offset + i] - knot) ** 2
            factor = coefficients[1 + k + j]
            for i in range(size):
                out[offset + i] += factor * squares[i] * np.sqrt(squares[i])


@kernel
def fill_design(
    z: Floats,
    center: Floats,
    indices: Floats,
    knots: Floats,
    coefficients: Floats,
    start: int,
    design: Floats,
) -> None:
    """Fill `design` for the observations from `start` on, as many as fit.

    Its rows are the K indices, the link's slope in each times the p centred predictors, the m
    cubed distances, and the response, which is the last row of `z`, (p + 1, n).
    """
    (k, n), p = indices.shape, len(z) - 1
    size, offset = np.uint64(min(design.shape[1], n - start)), np.uint64(start)
    slopes, lengths = np.empty((k, design.shape[1])), np.empty(design.shape[1])
    for a in range(k):
        for i in range(size):
            design[a, i], slopes[a, i] = indices[a, offset + i], coefficients[1 + a]
    for j in range(len(knots)):
        row, factor = k + k * p + j, 3 * coefficients[1 + k + j]
        for i in range(size):
            lengths[i] = 0.0
        for a in range(k):
            knot = knots[j, a]
            for i in range(size):
                lengths[i] += (design[a, i] - knot) ** 2
        for i in range(size):
            length = np.sqrt(lengths[i])
            design[row, i], lengths[i] = length * lengths[i], length
        for a in range(k):
            knot = knots[j, a]
            for i in range(size):
                slopes[a, i] += factor * lengths[i] * (design[a, i] - knot)
    for a in range(k):
        for j in range(p):
            row, middle = k + a * p + j, center[j]
            for i in range(size):
                design[row, i] = slopes[a, i] * (z[j, offset + i] - middle)
    last = len(design) - 1
    for i in range(size):
        design[last, i] = z[p, offset + i]


@kernel
def add_design_moments(
    z: Floats,
    center: Floats,
    indices: Floats,
    knots: Floats,
    coefficients: Floats,
    weights: Floats,
    moments: Floats,
) -> None:
    """Add the weighted moments of a constant and the rows of `fill_design` to `moments`."""
    n = len(weights)
    size = -(-n // -(-n // _BLOCK))
    design, part = np.zeros((len(moments) - 1, size)), np.empty(size)
    for start in range(0, n, size):
        for i in range(size):
            part[i] = weights[start + i] if start + i < n else 0.0
        fill_design(z, center, indices, knots, coefficients, start, design)
        add_moments(design, part, moments)


@kernel
def plane_slopes(moments: Floats, whitening: Floats, slopes: Floats) -> None:
    """Fill `slopes`, (p,), with the last variable's on the others, as `whitening` makes them."""
    p, factor, transform = len(slopes), np.empty(moments.shape), np.empty(moments.shape)
    whiten(moments, factor, transform)
    for j in range(p - 1, -1, -1):
        total = factor[p + 1, j + 1] * transform[j + 1, j + 1]
        for m in range(j + 1, p):
            total += factor[p + 1, m + 1] * transform[m + 1, j + 1]
            total -= whitening[m, j + 1] * slopes[m]
        slopes[j] = total / (whitening[j, j + 1] if whitening[j, j + 1] else 1.0)


@kernel
def restrain(moments: Floats, axes: Floats, slopes: Floats, pull: float, damping: float) -> None:
    """Add to the `moments` of a step the `damping` of its turns, and the charge for them.

    That is `pull` times the squared length of the part of `slopes`, (p,), outside `axes`, (K, p).
    """
    (k, p), last = axes.shape, len(moments) - 1
    along = np.empty(k)
    moments[last, last] += pull * _outside(axes, slopes, along)
    for a in range(k):
        for j in range(p):
            row, left = 1 + k + a * p + j, slopes[j]
            for b in range(k):
                moments[row, 1 + k + b * p + j] += pull * along[a] * along[b]
                left -= along[b] * axes[b, j]
            moments[row, row] += damping
            moments[row, last] += pull * along[a] * left
            moments[last, row] = moments[row, last]


@inner
def _outside(axes: Floats, slopes: Floats, along: Floats) -> float:
    """Fill `along` with ``axes @ slopes``, and return the squared length that is left."""
    left = dot(slopes, slopes)
    for a in range(len(axes)):
        along[a] = dot(axes[a], slopes)
        left -= along[a] ** 2
    return left


@kernel
def penalised_fit(
    moments: Floats, free: int, spare: float, penalty: float, solution: Floats
) -> tuple[float, float]:
    """Regress the last variable on the others, with a ridge on all but the first `free`.

    A `penalty` of 0 is chosen by generalised cross-validation, for which `spare` is the number of
    rows less `DF_PRICE` times the free parameters. Fills `solution`, and returns the degrees of
    freedom of the penalised variables, and the penalty.
    """
    size, df = len(solution), 0.0
    left = np.empty(moments.shape)
    for j in range(size + 1):
        for i in range(size + 1):
            left[j, i] = moments[j, i]
    for j in range(size):  # Gaussian elimination, in the upper triangle
        if j == free:
            df, penalty = _choose_penalty(left, free, spare, penalty)
        left[j, j] += penalty if j >= free else 0.0
        if not left[j, j] > SINGULAR * max(moments[j, j], moments[0, 0]):
            left[j, j] = np.inf  # the earlier variables determine this one, so it gets no effect
        for m in range(j + 1, size + 1):
            multiple = left[j, m] / left[j, j]
            for i in range(np.uint64(m), np.uint64(size + 1)):
                left[m, i] -= multiple * left[j, i]
    for j in range(size - 1, -1, -1):
        total = left[j, size]
        for m in range(j + 1, size):
            total -= left[j, m] * solution[m]
        solution[j] = total / left[j, j]
    return df, penalty


@inner
def _choose_penalty(upper: Floats, free: int, spare: float, given: float) -> tuple[float, float]:
    """Return the df and the penalty, given the `upper` triangle of what the `free` ones leave.

    Householder's reflections make that tridiagonal, and tie the response to one variable alone.
    The pivots of each ridge, and their derivatives in the penalty, then give its error and df.
    """
    m = len(upper) - free - 1
    band, normal, image = np.empty((m + 1, m + 1)), np.empty(m), np.empty(m)
    for j in range(m + 1):
        for i in range(j, m + 1):
            band[j, i] = band[i, j] = upper[free + j, free + i]
    for row in range(m, 0, -1):
        square = inner_product = 0.0
        for i in range(row):
            normal[i] = band[row, i]
            square += normal[i] ** 2
        band[row, row - 1], length = square, np.copysign(np.sqrt(square), normal[row - 1])
        normal[row - 1] += length
        rate = 1 / (length * normal[row - 1] + 1e-300)
        for j in range(row):
            total = 0.0
            for i in range(row):
                total += band[j, i] * normal[i]
            image[j] = rate * total
            inner_product += image[j] * normal[j]
        for j in range(row):
            image[j] -= rate * inner_product / 2 * normal[j]
        for j in range(row):
            own, other = normal[j], image[j]
            for i in range(row):
                band[j, i] -= own * image[i] + other * normal[i]
    least, best = np.inf, (0.0, _PENALTIES[0])
    for penalty in _PENALTIES:
        df = fall = growth = 0.0
        for j in range(m):
            inverse = 1 / (band[j, j] - fall + penalty)
            rate, fall = (1 + growth) * inverse, band[j + 1, j] * inverse
            if not 0 < penalty * rate < 2:  # it is at most 1, until rounding swamps the penalty
                return best
            df, growth = df + 1 - penalty * rate, fall * rate
        score = (band[m, m] - fall - penalty * growth) / max(spare - DF_PRICE * df, 1e-3) ** 2
        if score <= least or given > 0:
            least, best = score, (df, penalty)
        if penalty <= given or (spare <= 1 and given == 0):
            break
    return best


@kernel
def orthonormalise(rows: Floats) -> None:
    """Make `rows` orthonormal, in order. One that the earlier ones span becomes zero."""
    for a in range(len(rows)):
        size = dot(rows[a], rows[a])
        for b in range(a):
            overlap = dot(rows[a], rows[b])
            for j in range(rows.shape[1]):
                rows[a, j] -= overlap * rows[b, j]
        left = dot(rows[a], rows[a])
        for j in range(rows.shape[1]):
            rows[a, j] *= 1 / np.sqrt(left) if left > SINGULAR * size else 0.0


@kernel
def take_step(
    z: Floats,
    weights: Floats,
    solution: Floats,
    model: tuple[Floats, Floats, Floats],
    grid: tuple[Floats, Floats, Floats],
    restraint: tuple[Floats, float, float, float],
    out: tuple[Floats, Floats, Floats, Floats],
) -> None:
    """Move a `model` toward the `solution` of a step, as far as lowers the error and its charges.

    The first of `_STEP_LENGTHS` that does is taken, or else the last. Fills `out` with the new
    axes, coefficients, indices and squared residuals.
    """
    whitening, old_axes, old_coefficients = model
    knots, curves, roughness = grid
    slopes, pull, penalty, error = restraint
    axes, coefficients, indices, squares = out
    (k, p), along = axes.shape, np.empty(len(axes))
    before = error + pull * _outside(old_axes, slopes, along)
    before += penalty * _quadratic(roughness, old_coefficients[k + 1 :])
    for length in _STEP_LENGTHS:
        for a in range(k):
            for j in range(p):
                axes[a, j] = old_axes[a, j] + length * solution[1 + k + a * p + j]
        for j in range(len(coefficients)):
            goal = solution[j] if j <= k else dot(curves[j - k - 1], solution[1 + k + k * p :])
            coefficients[j] = old_coefficients[j] + length * (goal - old_coefficients[j])
        orthonormalise(axes)
        fill_indices(z, whitening, axes, indices)
        link_values(indices, knots, coefficients, squares)
        total = 0.0
        for i in range(len(squares)):
            squares[i] = (squares[i] - z[p, i]) ** 2
            total += weights[i]
        after = dot(weights, squares) / total + pull * _outside(axes, slopes, along)
        if after + penalty * _quadratic(roughness, coefficients[k + 1 :]) <= before * (1 + 1e-9):
            break


@inner
def _quadratic(matrix: Floats, vector: Floats) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += vector[j] * dot(matrix[j], vector)
    return total
