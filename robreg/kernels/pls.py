"""SIMPLS under row weights, and its cross-validation from the rows' inner products.

Data hold an observation in each row, (n, p), and are centred as they are read, never copied.
SIMPLS passes over them once for each component, four rows at a time.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel
from robreg.kernels.linalg import dot, inner_products

# Components end when this share of the first one's squared covariance, or variance, is left.
# Inner products of rows have only half the digits.
_EXHAUSTED, _EXHAUSTED_IN_PRODUCTS, _FLAT = 1e-26, 1e-15, 1e-22
# Enough to part singular values that differ by rounding error.
_MOST_SQUARINGS = 64


@kernel
def simpls(
    x: Floats,
    ys: Floats,
    weights: Floats,
    standardise: bool,
    x_means: Floats,
    x_variances: Floats,
    y_means: Floats,
    y_variances: Floats,
    rotations: Floats,
    loadings: Floats,
    y_loadings: Floats,
) -> None:
    """Fit SIMPLS (de Jong, 1993) once for each set of row weights.

    The arguments from `x_means` on are zeros, which are filled as `pls.simpls.Components` says.

    Parameters
    ----------
    x : (n, p)
        Rows of zero weight are never read.
    ys : (b, n, q), or (1, n, q) to share the responses among the fits
    weights : (b, n)
    standardise : bool
        Whether to give each column unit weighted variance.
    """
    _, k, p = rotations.shape
    for b in range(len(weights)):
        rows, shares = _weighted_rows(weights[b])
        y, mean, variance = ys[min(b, len(ys) - 1)], x_means[b], x_variances[b]
        cross, basis, factor = np.zeros((y.shape[1], p)), np.zeros((k, p)), np.empty(p)
        _moments(x, y, rows, shares, mean, variance, y_means[b], y_variances[b], cross)
        for j in range(p):
            factor[j] = 0.0 if variance[j] == 0 else variance[j] ** -0.5 if standardise else 1.0
            for c in range(len(cross)):
                cross[c, j] *= factor[j]
        largest_size = largest_variance = 0.0
        for a in range(k):
            rotation, loading, direction = rotations[b, a], loadings[b, a], basis[a]
            _leading_direction(cross, direction)
            _project_out(basis[:a], direction)
            size = _normalise(direction)
            largest_size = max(largest_size, size)
            if size <= _EXHAUSTED * largest_size:
                break
            for j in range(p):
                rotation[j] = direction[j] * factor[j]
            size = _add_loading(x, rows, shares, mean, rotation, loading)
            largest_variance = max(largest_variance, size)
            unit = size**-0.5 if size > _FLAT * largest_variance else 0.0
            for c in range(len(cross)):
                y_loadings[b, a, c] = dot(cross[c], direction) * unit
            for j in range(p):
                rotation[j] *= unit
                loading[j] *= unit
                direction[j] = loading[j] * factor[j]
            if unit == 0.0:
                break
            for _ in range(2):
                _project_out(basis[:a], direction)
            _normalise(direction)
            for c in range(len(cross)):
                _subtract(cross[c], dot(direction, cross[c]), direction)
        for j in range(p):
            mean[j] += x[rows[0], j]


@inner
def _weighted_rows(weights: Floats) -> tuple[Ints, Floats]:
    """List the rows of positive weight, and their shares of it.

    They are padded with rows of no share to a multiple of four, and then with four more.
    """
    room = len(weights) + 8
    rows, shares = np.zeros(room, np.int64), np.zeros(room)
    count, total = 0, weights.sum()
    for i, weight in enumerate(weights):
        if weight > 0:
            rows[count], shares[count] = i, weight / total
            count += 1
    end = (count + 3) // 4 * 4 + 4
    for at in range(count, end):
        rows[at] = rows[0]
    return rows[:end], shares[:end]


@inner
def _moments(
    x: Floats,
    y: Floats,
    rows: Ints,
    shares: Floats,
    mean: Floats,
    variance: Floats,
    y_mean: Floats,
    y_variance: Floats,
    cross: Floats,
) -> None:
    """Add up the means, variances and covariances of y and x. The mean of x is from its first row.

    Summing about one of the values makes those of a constant exact.
    """
    origin = x[rows[0]]
    for c in range(len(cross)):
        first, shift = y[rows[0], c], 0.0
        for at, i in enumerate(rows):
            shift += shares[at] * (y[i, c] - first)
        y_mean[c] = first + shift
        for at, i in enumerate(rows):
            y_variance[c] += shares[at] * (y[i, c] - y_mean[c]) ** 2
    for at in range(0, len(rows) - 4, 4):
        i0, i1, i2, i3 = _four(rows, at)
        w0, w1, w2, w3 = _four(shares, at)
        for c, m in enumerate(y_mean):
            y0, y1, y2, y3 = y[i0, c] - m, y[i1, c] - m, y[i2, c] - m, y[i3, c] - m
            for j in range(len(origin)):
                o = origin[j]
                d0, d1, d2, d3 = x[i0, j] - o, x[i1, j] - o, x[i2, j] - o, x[i3, j] - o
                e0, e1, e2, e3 = w0 * d0, w1 * d1, w2 * d2, w3 * d3
                cross[c, j] += y0 * e0 + y1 * e1 + y2 * e2 + y3 * e3
                if c == 0:
                    mean[j] += e0 + e1 + e2 + e3
                    variance[j] += e0 * d0 + e1 * d1 + e2 * d2 + e3 * d3
    for j in range(len(origin)):
        left = variance[j] - mean[j] ** 2
        variance[j] = 0.0 if left < 1e-13 * variance[j] else left


@inner
def _add_loading(
    x: Floats, rows: Ints, shares: Floats, mean: Floats, rotation: Floats, loading: Floats
) -> float:
    """Add a score's covariances with x to `loading`, and return its variance."""
    origin, shift, variance = x[rows[0]], dot(rotation, mean), 0.0
    # Each sweep scores four rows and adds the four before, so that fetching overlaps arithmetic.
    u0 = u1 = u2 = u3 = 0.0
    for at in range(0, len(rows), 4):
        h0, h1, h2, h3 = _four(rows, max(at - 4, 0))
        i0, i1, i2, i3 = _four(rows, at)
        t0 = t1 = t2 = t3 = -shift
        for j in range(len(origin)):
            o, r = origin[j], rotation[j]
            t0, t1 = t0 + (x[i0, j] - o) * r, t1 + (x[i1, j] - o) * r
            t2, t3 = t2 + (x[i2, j] - o) * r, t3 + (x[i3, j] - o) * r
            first = u0 * (x[h0, j] - o) + u1 * (x[h1, j] - o)
            loading[j] += first + u2 * (x[h2, j] - o) + u3 * (x[h3, j] - o)
        w0, w1, w2, w3 = _four(shares, at)
        u0, u1, u2, u3 = w0 * t0, w1 * t1, w2 * t2, w3 * t3
        variance += u0 * t0 + u1 * t1 + u2 * t2 + u3 * t3
    return variance


@inner
def _four(values: np.ndarray, at: int) -> tuple:
    return values[at], values[at + 1], values[at + 2], values[at + 3]


@inner
def _leading_direction(cross: Floats, out: Floats) -> None:
    """Fill `out` with the leading right singular vector of `cross`, times its singular value."""
    q, p = cross.shape
    # Squared again and again, the rows' inner products tend to u u', for the left vector u.
    power, unit, source = np.empty((q, q)), np.ones((q, q)), cross
    for step in range(_MOST_SQUARINGS if q > 1 else 0):
        inner_products(source, source, power)
        trace = 1e-300
        for c in range(q):
            trace += power[c, c]
        for c, d in np.ndindex(q, q):
            unit[c, d] = power[c, d] / trace
        source = unit
        if step > 0 and not 1e-9 < trace < 1 - 1e-9:
            break
    largest = 0
    for c in range(q):
        if unit[c, c] > unit[largest, largest] + 1e-9:
            largest = c
    for c in range(q):
        multiple = unit[largest, c] / np.sqrt(unit[largest, largest] + 1e-300)
        for j in range(p):
            out[j] += multiple * cross[c, j]


@inner
def _project_out(basis: Floats, vector: Floats) -> None:
    for a in range(len(basis)):
        _subtract(vector, dot(basis[a], vector), basis[a])


@inner
def _subtract(vector: Floats, multiple: float, other: Floats) -> None:
    for j in range(len(vector)):
        vector[j] -= multiple * other[j]


@inner
def _normalise(vector: Floats) -> float:
    """Give `vector` unit length, and return the squared length that it had."""
    size = dot(vector, vector)
    for j in range(len(vector)):
        vector[j] /= np.sqrt(size)
    return size


@kernel
def held_out_paths(
    gram: Floats, shares: Floats, folds: Ints, residuals: Floats, paths: Floats, along: Floats
) -> None:
    """Fit PLS of one response without each of b folds, from the rows' inner products, (n, n).

    Each score is those products times the residuals, made orthogonal to the earlier scores.

    Parameters
    ----------
    shares : (b, n)
        The rows' weights, which sum to 1 in each fit.
    folds : (n,)
    residuals : (b, n)
        The response less each fit's mean. Overwritten.
    paths : (k + 1, n)
        Filled with each row's residual by 0 to k components, in the fit that left out its fold.
    along : (n,)
        Zeros, filled with the row's squared length along the weight vectors of that fit.
    """
    b, n = shares.shape
    k = len(paths) - 1
    weighted, products = np.empty((b, n)), np.empty((b, n))
    scores, largest_sizes = np.empty((b, k, n)), np.zeros(b)
    for a in range(k + 1):
        for i in range(n):
            paths[a, i] = residuals[folds[i], i]
        if a == k:
            return
        for f in range(b):
            for i in range(n):
                weighted[f, i] = shares[f, i] * residuals[f, i]
        inner_products(weighted, gram, products)
        for f in range(b):
            share, score, mean = shares[f], scores[f, a], dot(shares[f], products[f])
            for i in range(n):
                score[i] = products[f, i] - mean
            size = dot(weighted[f], score)
            largest_sizes[f] = max(largest_sizes[f], size)
            inverse = 1 / size if size > _EXHAUSTED_IN_PRODUCTS * largest_sizes[f] else 0.0
            for i in range(n):
                along[i] += (folds[i] == f) * score[i] ** 2 * inverse
            # The latest scores hold most of it, so going backward also clears their rounding error.
            for earlier in range(a - 1, -1, -1):
                _subtract(score, _covariance(share, score, scores[f, earlier]), scores[f, earlier])
            variance = _covariance(share, score, score)
            unit = variance**-0.5 if inverse * variance > 0 else 0.0
            for i in range(n):
                score[i] *= unit
            _subtract(residuals[f], _covariance(share, score, residuals[f]), score)


@inner
def _covariance(shares: Floats, first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(shares)):
        total += shares[i] * first[i] * second[i]
    return total
