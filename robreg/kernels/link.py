"""A link that is a plane plus cubed distances from knots, and a Gauss-Newton step through it.

The data `z`, (p + 1, n), are the standardised predictors above the response. The parameters of a
step are a constant, K slopes, K turns of the axes with p entries each, and the factors of the
link's curves.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import SINGULAR, add_moments, dot, whiten

# Further out than this the cubed distances would swamp the other rows' digits.
FARTHEST = 30.0
# Counting each degree of freedom this many times guards against too rough a fit.
DF_PRICE = 1.4
# The indices are shrunk toward the least squares slopes, by this times the ratio of noise to
# signal. Else a dummy's coefficient grows until its group has a stretch of link to itself.
SHRINKAGE = 0.5
# A step counts a turn of half a radian as one standard error, which holds a weak index steady.
DAMPING = 4.0

# The centre, whitening, axes and coefficients of a `sir.forward.IndexModel`.
Model = tuple[Floats, Floats, Floats, Floats]

_BLOCK = 240
_PENALTIES = np.logspace(2, -7, 27, endpoint=False)  # at 1e-7, rounding would move the fit
_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05)


@kernel
def index_values(z: Floats, whitening: Floats, axes: Floats) -> Floats:
    """Return ``axes @ whitening @ (1, z)``, (K, n), bounded. Only the first p rows of `z` count."""
    k, p = axes.shape
    n = z.shape[1]
    indices = np.empty((k, n))
    for a in range(k):
        for j in range(p + 1):
            entry = dot(axes[a], whitening[:, j])
            for i in range(n):
                indices[a, i] = indices[a, i] + entry * z[j - 1, i] if j else entry
        for i in range(n):
            indices[a, i] = min(max(indices[a, i], -FARTHEST), FARTHEST)
    return indices


@kernel
def link_values(indices: Floats, knots: Floats, coefficients: Floats) -> Floats:
    """Return the link, (n,), at `indices`, (K, n).

    `coefficients` are a constant, K slopes, and one for each of the `knots`, (m, K).
    """
    k, n = indices.shape
    values, squares = np.empty(n), np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        size, offset = np.uint64(min(_BLOCK, n - start)), np.uint64(start)
        for i in range(size):
            values[offset + i] = coefficients[0]
        for a in range(k):
            slope = coefficients[1 + a]
            for i in range(size):
                values[offset + i] += slope * indices[a, offset + i]
        for j in range(len(knots)):
            _fill_squares(indices, knots, j, offset, size, squares)
            factor = coefficients[1 + k + j]
            for i in range(size):
                values[offset + i] += factor * squares[i] * np.sqrt(squares[i])
    return values


@inner
def _fill_squares(
    indices: Floats, knots: Floats, j: int, offset: np.uint64, size: np.uint64, squares: Floats
) -> None:
    """Fill `squares` with the squared distances from knot `j` of `size` rows from `offset` on."""
    for a in range(len(indices)):
        knot = knots[j, a]
        for i in range(size):
            squares[i] = (squares[i] if a else 0.0) + (indices[a, offset + i] - knot) ** 2


@kernel
def fill_design(
    z: Floats,
    indices: Floats,
    center: Floats,
    knots: Floats,
    coefficients: Floats,
    start: int,
    design: Floats,
) -> None:
    """Fill `design` for the observations from `start` on, as many as fit.

    Its rows are the K indices, the link's slope in each times the p centred predictors, the m
    cubed distances, and the response. The cubes lose their tangent plane in the knot at 0. No
    curve sees that plane, and far from the knots it would swamp their digits.
    """
    k, n = indices.shape
    p = len(z) - 1
    width = design.shape[1]
    size, offset = np.uint64(min(width, n - start)), np.uint64(start)
    slopes, lengths, radii = np.empty((k, width)), np.empty(width), np.zeros(width)
    for a in range(k):
        for i in range(size):
            design[a, i], slopes[a, i] = indices[a, offset + i], coefficients[1 + a]
            radii[i] = np.sqrt(radii[i] ** 2 + design[a, i] ** 2)
    for j in range(len(knots)):
        row, factor = k + k * p + j, 3 * coefficients[1 + k + j]
        _fill_squares(indices, knots, j, offset, size, lengths)
        for i in range(size):
            length = np.sqrt(lengths[i])
            design[row, i], lengths[i] = length * lengths[i] - radii[i] ** 3, length
        for a in range(k):
            knot = knots[j, a]
            for i in range(size):
                slopes[a, i] += factor * lengths[i] * (design[a, i] - knot)
                design[row, i] += 3 * radii[i] * design[a, i] * knot
    for a in range(k):
        for j in range(p):
            row, middle = k + a * p + j, center[j]
            for i in range(size):
                design[row, i] = slopes[a, i] * (z[j, offset + i] - middle)
    for i in range(size):
        design[-1, i] = z[p, offset + i]


@kernel
def reduction_matrix(whitening: Floats, axes: Floats, unturned: Floats) -> Floats:
    """Return what takes a constant and the rows of `fill_design` to a step's, and the response.

    It is `unturned`, but that the turns see only the whitened predictors' part outside the `axes`.
    """
    k, p = axes.shape
    matrix = unturned.copy()
    for i in range(p):
        column = _outside(axes, whitening[:, i + 1].copy())
        for first in range(1 + k, 1 + k + k * p, p):
            for j in range(p):
                matrix[first + j, first + i] = column[j]
    return matrix


@inner
def _outside(axes: Floats, vector: Floats) -> Floats:
    """Return the part of `vector` at right angles to the orthonormal `axes`."""
    left = vector.copy()
    for a in range(len(axes)):
        overlap = dot(axes[a], left)
        for j in range(len(left)):
            left[j] -= overlap * axes[a, j]
    return left


@kernel
def orthonormalise(rows: Floats) -> Floats:
    """Make `rows` orthonormal, in order and in place. One that earlier ones span becomes zero."""
    for a in range(len(rows)):
        left = _outside(rows[:a], rows[a])
        square = dot(left, left)
        rate = square**-0.5 if square > SINGULAR * dot(rows[a], rows[a]) else 0.0
        for j in range(len(left)):
            rows[a, j] = rate * left[j]
    return rows


@kernel
def regularise(
    moments: Floats, z: Floats, weights: Floats, whitening: Floats, axes: Floats, error: float
) -> tuple[Floats, float]:
    """Add the shrinkage and the damping of the turns to the `moments` of a step.

    The shrinkage is a factor times the squared length of the part of the least squares slopes
    that lies outside the `axes`. `weights` sum to 1, and `error` is the mean square error under
    them, or 0 for no shrinkage. Returns the slopes on the whitened predictors, and that factor.
    """
    k, p = axes.shape
    sums, factor = np.zeros((p + 2, p + 2)), np.empty((p + 2, p + 2))
    slopes, transform = np.empty(p), np.empty((p + 2, p + 2))
    add_moments(z, weights, sums)
    whiten(sums, factor, transform)
    for j in range(p - 1, -1, -1):
        total = factor[-1, j + 1] * transform[j + 1, j + 1]
        for m in range(j + 1, p):
            total += factor[-1, m + 1] * transform[m + 1, j + 1] - whitening[m, j + 1] * slopes[m]
        slopes[j] = total / (whitening[j, j + 1] if whitening[j, j + 1] else 1.0)
    signal = max(sums[-1, -1] - sums[0, -1] ** 2 - error, dot(slopes, slopes), 1e-12)
    shrinkage, left = SHRINKAGE * error / signal, _outside(axes, slopes)
    damping = DAMPING * min(error, 1.0) * dot(weights, weights) + 1e-11
    moments[-1, -1] += shrinkage * dot(left, left)
    for a in range(k):
        along = shrinkage * dot(axes[a], slopes)
        for b in range(k):
            product = along * dot(axes[b], slopes) + damping * (a == b)
            for j in range(p):
                moments[1 + k + a * p + j, 1 + k + b * p + j] += product
        for j in range(p):
            moments[1 + k + a * p + j, -1] += along * left[j]
    return slopes, shrinkage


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
    left = moments.copy()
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
def design_moments(z: Floats, weights: Floats, model: Model, knots: Floats) -> Floats:
    """Return the weighted sums of squares and products of a constant and `fill_design`'s rows."""
    center, whitening, axes, coefficients = model
    n, count = len(weights), len(coefficients) + axes.size
    indices, size = index_values(z, whitening, axes), -(-n // -(-n // _BLOCK))
    design, part, sums = np.zeros((count, size)), np.empty(size), np.zeros((count + 1, count + 1))
    for start in range(np.int64(0), n, size):
        for i in range(size):
            part[i] = weights[start + i] if start + i < n else 0.0
        fill_design(z, indices, center, knots, coefficients, start, design)
        add_moments(design, part, sums)
    return sums


@kernel
def line_search(
    z: Floats,
    weights: Floats,
    model: Model,
    grid: tuple[Floats, Floats, Floats, Floats],
    solution: Floats,
    terms: tuple[Floats, float, float, float],
) -> tuple[Floats, Floats, Floats]:
    """Move toward the `solution` by the first of `_STEP_LENGTHS` that gains, or else the last.

    `terms` are those of the objective: the least squares slopes, the shrinkage, the penalty and
    the mean square error so far. Returns the new axes, coefficients and squared residuals.
    """
    _, whitening, old_axes, old_coefficients = model
    knots, curves, roughness, _ = grid
    slopes, shrinkage, penalty, error = terms
    k, p = old_axes.shape
    axes = old_axes.copy()
    coefficients = old_coefficients.copy()

    def penalties() -> float:
        left, radial = _outside(axes, slopes), coefficients[k + 1 :]
        total = shrinkage * dot(left, left)
        for j in range(len(radial)):
            total += penalty * radial[j] * dot(roughness[j], radial)
        return total

    before = error + penalties()
    for length in _STEP_LENGTHS:
        for a in range(k):
            for j in range(p):
                axes[a, j] = old_axes[a, j] + length * solution[1 + k + a * p + j]
        for j in range(len(coefficients)):
            goal = solution[j] if j <= k else dot(curves[j - k - 1], solution[1 + k + k * p :])
            coefficients[j] = old_coefficients[j] + length * (goal - old_coefficients[j])
        squares = link_values(index_values(z, whitening, orthonormalise(axes)), knots, coefficients)
        for i in range(len(squares)):
            squares[i] = (squares[i] - z[p, i]) ** 2
        if dot(weights, squares) + penalties() <= before * (1 + 1e-9):
            break
    return axes, coefficients, squares
