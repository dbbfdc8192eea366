"""Weighted moments, their Cholesky factor and distances; and projections of a table's rows.

A table `x` is (n, p), as given. Standardised data `z` hold a variable in each row, (p, n), so that
inner loops run over observations. Their moments and transforms count a constant as variable 0:
centring, regression and whitening are then all one triangular matrix. Loops are unrolled in tiles,
which makes them three times as fast as BLAS on so few variables.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel

BLOCK = 256
# A variable is a combination of earlier ones if less than this share of its variance is left.
SINGULAR = 1e-12
# Centred values stop here, so that their squares stay finite.
FARTHEST = 1e120
# Less than this share of a row's squared length is rounding error.
_ROUNDING = 1e-20


@kernel
def add_moments(z: Floats, weights: Floats, moments: Floats) -> None:
    """Add the weighted sums of squares and products of (1, z) to `moments`, (p + 1, p + 1)."""
    p, n = z.shape
    for start in range(0, n, BLOCK):
        # Unsigned indices need no wraparound check, which would stop vectorisation.
        rows = range(np.uint64(start), np.uint64(min(start + BLOCK, n)))
        total = 0.0
        for i in rows:
            total += weights[i]
        moments[0, 0] += total
        for j in range(p):
            total = 0.0
            for i in rows:
                total += weights[i] * z[j, i]
            moments[j + 1, 0] += total
        for j in range(0, p, 4):
            j1, j2, j3 = min(j + 1, p - 1), min(j + 2, p - 1), min(j + 3, p - 1)
            for k in range(0, j3 + 1, 4):
                k1, k2, k3 = min(k + 1, p - 1), min(k + 2, p - 1), min(k + 3, p - 1)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
                for i in rows:
                    a, b = weights[i] * z[k, i], weights[i] * z[k1, i]
                    c, d = weights[i] * z[k2, i], weights[i] * z[k3, i]
                    z0, z1, z2, z3 = z[j, i], z[j1, i], z[j2, i], z[j3, i]
                    a0, a1, a2, a3 = a0 + a * z0, a1 + a * z1, a2 + a * z2, a3 + a * z3
                    b0, b1, b2, b3 = b0 + b * z0, b1 + b * z1, b2 + b * z2, b3 + b * z3
                    c0, c1, c2, c3 = c0 + c * z0, c1 + c * z1, c2 + c * z2, c3 + c * z3
                    d0, d1, d2, d3 = d0 + d * z0, d1 + d * z1, d2 + d * z2, d3 + d * z3
                tile = (a0, b0, c0, d0, a1, b1, c1, d1, a2, b2, c2, d2, a3, b3, c3, d3)
                for row in range(j, j3 + 1):
                    for column in range(k, k3 + 1):
                        moments[row + 1, column + 1] += tile[4 * (row - j) + column - k]
    for j in range(p + 1):
        for k in range(j):
            moments[k, j] = moments[j, k]


@kernel
def add_grouped_moments(
    x: Floats, center: Floats, groups: Ints, mass: Floats, sums: Floats, moments: Floats
) -> None:
    """Add the rows of `x - center`, (n, p), by `mass`, to their group's `sums` and `moments`."""
    n, p = x.shape
    size = BLOCK - 16  # a power of two would put all the block's rows in one cache set
    block, weights = np.zeros((p, size)), np.zeros(size)
    for start in range(0, n, size):
        for i in range(size):
            weights[i] = mass[start + i] if start + i < n else 0.0
        count, offset = np.uint64(min(size, n - start)), np.uint64(start)
        for i in range(count):
            group, weight = np.uint64(groups[offset + i]), weights[i]
            for j in range(p):
                sums[group, j] += weight * (x[offset + i, j] - center[j])
        for j in range(p):
            middle = center[j]
            for i in range(count):
                block[j, i] = x[offset + i, j] - middle
        add_moments(block, weights, moments)


@kernel
def whiten(moments: Floats, factor: Floats, transform: Floats) -> int:
    """Fill `factor` with the Cholesky factor of `moments`, and `transform` with its inverse.

    Row j of `transform` gives the standardised residual of variable j on the earlier ones. A
    variable that they determine gets a zero column in `factor` and a zero row in `transform`.
    Variables are taken to be on a scale near 1. Returns how many were so determined.
    """
    size = len(moments)
    dependent = 0
    for j in range(size):
        for k in range(j + 1):
            total = moments[j, k]
            for m in range(k):
                total -= factor[j, m] * factor[k, m]
            if k < j:
                factor[j, k] = total * transform[k, k]
            elif total > SINGULAR * max(moments[j, j], moments[0, 0]):
                factor[j, j] = np.sqrt(total)
            else:
                factor[j, j] = 0.0
                dependent += 1
        inverse = 1.0 / factor[j, j] if factor[j, j] > 0 else 0.0
        for k in range(size):
            transform[j, k] = 0.0
        for m in range(j):
            multiple = factor[j, m] * inverse
            for k in range(m + 1):
                transform[j, k] -= multiple * transform[m, k]
        transform[j, j] = inverse
    return dependent


@kernel
def whiten_each(moments: Floats, factor: Floats, transform: Floats) -> None:
    """Run `whiten` on stacks of matrices."""
    for b in range(len(moments)):
        whiten(moments[b], factor[b], transform[b])


@kernel
def squared_distances(z: Floats, transform: Floats, out: Floats) -> None:
    """Fill `out` with the squared length of `transform @ (1, z)` for each observation.

    `transform`, (r, p + 1), must be the last r rows of a lower triangular matrix.
    """
    p, n = z.shape
    r = len(transform)
    first, second = np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, n, BLOCK):
        size, offset = np.uint64(min(BLOCK, n - start)), np.uint64(start)
        for i in range(size):
            out[offset + i] = 0.0
        for row in range(0, r, 2):
            other = min(row + 1, r - 1)
            width = p - (r - 1 - other)
            a, b = transform[row, 0], transform[other, 0]
            for i in range(size):
                first[i], second[i] = a, b
            for k in range(0, width, 4):
                k1, k2, k3 = min(k + 1, p - 1), min(k + 2, p - 1), min(k + 3, p - 1)
                a0, a1, a2, a3 = four_entries(transform, row, k + 1)
                b0, b1, b2, b3 = four_entries(transform, other, k + 1)
                for i in range(size):
                    at = offset + i
                    z0, z1, z2, z3 = z[k, at], z[k1, at], z[k2, at], z[k3, at]
                    first[i] += a0 * z0 + a1 * z1 + a2 * z2 + a3 * z3
                    second[i] += b0 * z0 + b1 * z1 + b2 * z2 + b3 * z3
            paired = 1.0 if other > row else 0.0
            for i in range(size):
                out[offset + i] += first[i] * first[i] + paired * second[i] * second[i]


@kernel
def residual_transform(z: Floats, weights: Floats, constant: bool, out: Floats) -> None:
    """Fill `out`, (q, k + 1), with what takes (1, z) to the residuals of its last q variables.

    They are regressed on the others, and on any `constant`. Several residuals are whitened by
    their weighted covariance, scaled to have determinant 1.
    """
    q, size = out.shape
    moments, factor = np.zeros((size, size)), np.empty((size, size))
    transform = np.empty((size, size))
    add_moments(z, weights, moments)
    for j in range(1, size):
        moments[j, 0] *= constant
    for j in range(size - q, size):  # keeps an exact fit from counting as singular
        moments[j, j] += 2 * SINGULAR * max(moments[j, j], moments[0, 0])
    whiten(moments, factor, transform)
    volume = 1.0
    for j in range(size - q, size):
        volume *= factor[j, j] ** (1 / q)
    for j in range(q):
        for k in range(size):
            out[j, k] = transform[size - q + j, k] * volume


@inner
def dot(first: Floats, second: Floats) -> float:
    """Return the inner product of two vectors."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inner
def four_entries(matrix: Floats, row: int, k: int) -> tuple[float, float, float, float]:
    """Return a row's entries from column `k` on, with zeros beyond its end."""
    width = matrix.shape[1]
    return (
        matrix[row, k],
        matrix[row, k + 1] if k + 1 < width else 0.0,
        matrix[row, k + 2] if k + 2 < width else 0.0,
        matrix[row, k + 3] if k + 3 < width else 0.0,
    )


@inner
def orthogonalise_rows(matrix: Floats, rotation: Floats) -> None:
    """Rotate the rows of `matrix` until they are orthogonal, longest first (one-sided Jacobi).

    The rows of `rotation` are rotated alike. If it starts as the identity, it ends with the
    left singular vectors in its rows, and the rows of `matrix` have the singular values as
    their lengths.
    """
    rows, columns = matrix.shape
    for _ in range(40):
        converged = True
        for j in range(rows):
            for k in range(j + 1, rows):
                upper = lower = cross = 0.0
                for i in range(columns):
                    upper += matrix[j, i] * matrix[j, i]
                    lower += matrix[k, i] * matrix[k, i]
                    cross += matrix[j, i] * matrix[k, i]
                if upper >= lower and abs(cross) <= 1e-13 * upper:
                    continue
                # Convergence is quadratic, so a sweep of tiny angles is the last.
                converged = converged and abs(cross) <= 1e-7 * (upper - lower)
                gap = upper - lower
                longer = abs(gap) + np.sqrt(gap * gap + 4 * cross * cross)
                cos, sin = (longer, 2 * cross) if gap >= 0 else (2 * cross, longer)
                length = np.sqrt(cos * cos + sin * sin)
                cos, sin = cos / length, sin / length
                _rotate(matrix, j, k, cos, sin)
                _rotate(rotation, j, k, cos, sin)
        if converged:
            return


@inner
def _rotate(matrix: Floats, j: int, k: int, cos: float, sin: float) -> None:
    for i in range(matrix.shape[1]):
        a, b = matrix[j, i], matrix[k, i]
        matrix[j, i], matrix[k, i] = cos * a + sin * b, cos * b - sin * a


@kernel
def mean_of(x: Floats, center: Floats, rows: Ints) -> Floats:
    """Return the mean of `rows` of ``x - center``, (p,)."""
    mean, share = np.zeros(len(center)), 1 / len(rows)
    for i in rows:
        for j in range(len(center)):
            mean[j] += share * min(max(x[i, j] - center[j], -FARTHEST), FARTHEST)
    return mean


@kernel
def lengths(x: Floats, center: Floats, metric: Floats) -> Floats:
    """Return the length of each row of ``(x - center) * metric``, (n,)."""
    out = np.empty(len(x))
    for i in range(len(x)):
        total = 0.0
        for j in range(len(center)):
            value = (x[i, j] - center[j]) * metric[j]
            total += value * value
        if total > FARTHEST:  # rare, and bounding every value would be slow
            total = 0.0
            for j in range(len(center)):
                value = min(max(x[i, j] - center[j], -FARTHEST), FARTHEST) * metric[j]
                total += value * value
        out[i] = np.sqrt(total)
    return out


@kernel
def gather(
    x: Floats, center: Floats, factor: Floats, shrink: Floats, rows: Ints, first: int, out: Floats
) -> None:
    """Fill `out`, (m, w), with `rows` of ``x - center`` from column `first` on.

    Columns are multiplied by `factor`, (p,), and rows by `shrink`, (m,).
    """
    offset = np.uint64(first)
    for at in range(len(rows)):
        i = rows[at]
        for column in range(np.uint64(out.shape[1])):
            j = offset + column
            value = min(max(x[i, j] - center[j], -FARTHEST), FARTHEST)
            out[at, column] = value * (factor[j] * shrink[at])


@kernel
def add_scatter_times(x: Floats, center: Floats, rows: Ints, vector: Floats, out: Floats) -> None:
    """Add to `out`, (p,), the scatter of `rows` about their mean `center`, times `vector`."""
    for i in rows:
        score = 0.0
        for j in range(len(out)):
            score += (x[i, j] - center[j]) * vector[j]
        for j in range(len(out)):
            out[j] += score * x[i, j]


@kernel
def inner_products(few: Floats, many: Floats, out: Floats) -> None:
    """Fill `out`, (b, m), with ``few @ many.T``.

    BLAS first repacks `many`, which takes longer than the products if b is small.
    """
    b, m = out.shape
    # Twelve sums and their factors fill the 16 vector registers of AVX2.
    for i0 in range(0, m, 4):
        i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
        for f in range(0, b, 3):
            g, h = min(f + 1, b - 1), min(f + 2, b - 1)
            f0 = f1 = f2 = f3 = g0 = g1 = g2 = g3 = h0 = h1 = h2 = h3 = 0.0
            for j in range(few.shape[1]):
                x0, x1, x2, x3 = many[i0, j], many[i1, j], many[i2, j], many[i3, j]
                u, v, w = few[f, j], few[g, j], few[h, j]
                f0, f1, f2, f3 = f0 + u * x0, f1 + u * x1, f2 + u * x2, f3 + u * x3
                g0, g1, g2, g3 = g0 + v * x0, g1 + v * x1, g2 + v * x2, g3 + v * x3
                h0, h1, h2, h3 = h0 + w * x0, h1 + w * x1, h2 + w * x2, h3 + w * x3
            out[f, i0], out[f, i1], out[f, i2], out[f, i3] = f0, f1, f2, f3
            out[g, i0], out[g, i1], out[g, i2], out[g, i3] = g0, g1, g2, g3
            out[h, i0], out[h, i1], out[h, i2], out[h, i3] = h0, h1, h2, h3


@kernel
def project(
    x: Floats,
    models: Ints,
    centers: Floats,
    rotations: Floats,
    loadings: Floats,
    metric: Floats,
    scores: Floats,
    distances: Floats,
) -> None:
    """Find each row's scores in a subspace, and its distance from it.

    Parameters
    ----------
    x : (n, p)
    models : (n,), or (1,) for one model throughout
        Which of the b subspaces each row is to use.
    centers : (b, p)
    rotations, loadings : (b, k, p)
        Centred rows times rotations are scores; scores times loadings are projections.
    metric : (p,)
        What each column is multiplied by in a distance.
    scores : (n, k)
    distances : (n,)
        Both filled.
    """
    n, p = x.shape
    left = np.empty(p)
    for i in range(n):
        b = models[min(i, len(models) - 1)]
        whole = 0.0
        for j in range(p):
            value = min(max(x[i, j] - centers[b, j], -FARTHEST), FARTHEST)
            left[j] = value
            whole += (value * metric[j]) * (value * metric[j])
        for a in range(rotations.shape[1]):
            score = 0.0
            for j in range(p):
                score += left[j] * rotations[b, a, j]
            for j in range(p):
                left[j] -= score * loadings[b, a, j]
            scores[i, a] = score
        part = 0.0
        for j in range(p):
            part += (left[j] * metric[j]) * (left[j] * metric[j])
        distances[i] = 0.0 if part < _ROUNDING * whole else np.sqrt(part)
