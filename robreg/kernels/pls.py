"""SIMPLS under row weights; its cross-validation from inner products; replicate rows.

Data hold an observation in each row, (n, p), and are centred as they are read, never copied.
SIMPLS passes over them once for each component.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel
from robreg.kernels.linalg import dot

# Components end when this share of the first one's squared covariance, or variance, is left.
_EXHAUSTED = 1e-26
_FLAT = 1e-22
# Enough to part singular values that differ by rounding error.
_MOST_SQUARINGS = 64


@kernel
def simpls(
    x: Floats,
    origin: Floats,
    y: Floats,
    weights: Floats,
    standardise: bool,
    means: Floats,
    variances: Floats,
    rotations: Floats,
    loadings: Floats,
    y_loadings: Floats,
) -> None:
    """Fit SIMPLS once for each set of row weights.

    Parameters
    ----------
    x : (n, p)
        Rows of zero weight are never read.
    origin : (p,)
        Any point amid the rows.
    y : (b, n, q), or (1, n, q) to share it among the fits
    weights : (b, n)
    standardise : bool
        Whether to give each column unit weighted variance.
    means, variances : (b, p + q)
        Zeros, filled with those of ``x - origin`` and then of y.
    rotations, loadings : (b, k, p)
    y_loadings : (b, k, q)
        Zeros, filled in the data's own units. Centred rows times a rotation give a score of
        unit variance; loadings are covariances with it. Components stay zero once no
        covariance is left.
    """
    n, p = x.shape
    k, q = rotations.shape[1], y.shape[2]
    rows, share = np.empty(n + 7, np.int64), np.empty(n + 7)
    cross, basis, factor = np.empty((q, p)), np.empty((k, p)), np.empty(p)
    for b in range(len(weights)):
        count = _list_rows(weights[b], rows, share)
        response, mean, variance = y[min(b, len(y) - 1)], means[b], variances[b]
        _first_pass(x, origin, response, rows, share, count, mean, variance, cross)
        for j in range(p):
            factor[j] = 1.0
            if standardise:
                factor[j] = 1.0 / np.sqrt(variance[j]) if variance[j] > 0 else 0.0
            for c in range(q):
                cross[c, j] *= factor[j]
        first_size = first_spread = 0.0
        for a in range(k):
            rotation, loading, y_loading = rotations[b, a], loadings[b, a], y_loadings[b, a]
            _leading_direction(cross, rotation)
            _project_out(basis, a, rotation)
            size = dot(rotation, rotation)
            first_size = max(first_size, size)
            spread = 0.0
            if size > _EXHAUSTED * first_size:
                for j in range(p):
                    rotation[j] *= factor[j] / np.sqrt(size)
                spread = _component_pass(
                    x, origin, response, rows, share, count, mean, rotation, loading, y_loading
                )
            first_spread = max(first_spread, spread)
            unit = 1.0 / np.sqrt(spread) if spread > _FLAT * first_spread else 0.0
            for c in range(q):
                y_loading[c] *= unit
            for j in range(p):
                rotation[j] *= unit
                loading[j] *= unit
                basis[a, j] = loading[j] * factor[j]
            if unit == 0.0:
                break
            _project_out(basis, a, basis[a])
            _project_out(basis, a, basis[a])
            unit = 1.0 / np.sqrt(dot(basis[a], basis[a]))
            for j in range(p):
                basis[a, j] *= unit
            for c in range(q):
                _project_out(basis, a + 1, cross[c])


@inner
def _list_rows(weights: Floats, rows: Ints, share: Floats) -> int:
    """List the rows of positive weight and their shares, padded with rows of no share.

    Returns their number, rounded up to a multiple of four.
    """
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    count = 0
    for i in range(len(weights)):
        if weights[i] > 0:
            rows[count], share[count] = i, weights[i] / total
            count += 1
    for at in range(count, count + 7):
        rows[at], share[at] = rows[max(count - 1, 0)], 0.0
    return (count + 3) // 4 * 4


@inner
def _first_pass(
    x: Floats,
    origin: Floats,
    y: Floats,
    rows: Ints,
    share: Floats,
    count: int,
    mean: Floats,
    variance: Floats,
    cross: Floats,
) -> None:
    q, p = cross.shape
    for c in range(q):
        # Summing about one of the values makes a constant response's mean exact.
        first, total = y[rows[0], c] if count else 0.0, 0.0
        for at in range(count):
            total += share[at] * (y[rows[at], c] - first)
        mean[p + c] = first + total
        for at in range(count):
            value = y[rows[at], c] - mean[p + c]
            variance[p + c] += share[at] * value * value
        for j in range(p):
            cross[c, j] = 0.0
    for at in range(0, count, 4):
        i0, i1, i2, i3 = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
        w0, w1, w2, w3 = share[at], share[at + 1], share[at + 2], share[at + 3]
        for c in range(q):
            m = mean[p + c]
            u0, u1 = w0 * (y[i0, c] - m), w1 * (y[i1, c] - m)
            u2, u3 = w2 * (y[i2, c] - m), w3 * (y[i3, c] - m)
            once = 1.0 if c == 0 else 0.0
            for j in range(p):
                o = origin[j]
                d0, d1, d2, d3 = x[i0, j] - o, x[i1, j] - o, x[i2, j] - o, x[i3, j] - o
                e0, e1, e2, e3 = w0 * d0, w1 * d1, w2 * d2, w3 * d3
                mean[j] += once * (e0 + e1 + e2 + e3)
                variance[j] += once * (e0 * d0 + e1 * d1 + e2 * d2 + e3 * d3)
                cross[c, j] += u0 * d0 + u1 * d1 + u2 * d2 + u3 * d3
    for j in range(p):
        left = variance[j] - mean[j] * mean[j]
        variance[j] = 0.0 if left < 1e-13 * variance[j] else left
    for c in range(q):
        drift = 0.0
        for at in range(count):
            drift += share[at] * (y[rows[at], c] - mean[p + c])
        for j in range(p):
            cross[c, j] = cross[c, j] - drift * mean[j] if variance[j] != 0 else 0.0


@inner
def _component_pass(
    x: Floats,
    origin: Floats,
    y: Floats,
    rows: Ints,
    share: Floats,
    count: int,
    mean: Floats,
    rotation: Floats,
    loading: Floats,
    y_loading: Floats,
) -> float:
    """Add a score's covariances with x and y to the loadings, and return its variance."""
    p = len(rotation)
    shift, spread = dot(rotation, mean), 0.0
    # Each sweep scores four rows and adds the four before, so that fetching overlaps arithmetic.
    h0 = h1 = h2 = h3 = rows[0]
    u0 = u1 = u2 = u3 = 0.0
    for at in range(0, count + 1 if count else 0, 4):
        i0, i1, i2, i3 = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
        t0 = t1 = t2 = t3 = -shift
        for j in range(p):
            o, r = origin[j], rotation[j]
            t0, t1 = t0 + (x[i0, j] - o) * r, t1 + (x[i1, j] - o) * r
            t2, t3 = t2 + (x[i2, j] - o) * r, t3 + (x[i3, j] - o) * r
            first = u0 * (x[h0, j] - o) + u1 * (x[h1, j] - o)
            loading[j] += first + u2 * (x[h2, j] - o) + u3 * (x[h3, j] - o)
        h0, h1, h2, h3 = i0, i1, i2, i3
        u0, u1, u2, u3 = share[at] * t0, share[at + 1] * t1, share[at + 2] * t2, share[at + 3] * t3
        spread += u0 * t0 + u1 * t1 + u2 * t2 + u3 * t3
        for c in range(len(y_loading)):
            m = mean[p + c]
            y_loading[c] += u0 * (y[i0, c] - m) + u1 * (y[i1, c] - m)
            y_loading[c] += u2 * (y[i2, c] - m) + u3 * (y[i3, c] - m)
    return spread


@inner
def _leading_direction(cross: Floats, out: Floats) -> None:
    """Fill `out` with the leading right singular vector of `cross`, times its singular value."""
    q, p = cross.shape
    # Squared again and again, the rows' inner products tend to u u', for the left vector u.
    power, unit, source = np.empty((q, q)), np.empty((q, q)), cross
    for step in range(_MOST_SQUARINGS):
        trace = 1e-300
        for c in range(q):
            for d in range(q):
                total = 0.0
                for j in range(source.shape[1]):
                    total += source[c, j] * source[d, j]
                power[c, d] = total
            trace += power[c, c]
        for c in range(q):
            for d in range(q):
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
def _project_out(basis: Floats, count: int, vector: Floats) -> None:
    for a in range(count):
        multiple = dot(basis[a], vector)
        for j in range(len(vector)):
            vector[j] -= multiple * basis[a, j]


@kernel
def add_component(
    a: int,
    products: Floats,
    shares: Floats,
    folds: Ints,
    scores: Floats,
    residuals: Floats,
    weighted: Floats,
    exhausted: float,
    first_size: Floats,
    paths: Floats,
) -> None:
    """Add component `a` to b fits of one response: s sets of rows, each less one fold in turn.

    Parameters
    ----------
    products : (b, n)
        `weighted` times the rows' inner products.
    shares : (b, n)
        The rows' weights, which sum to 1 in each fit.
    folds : (n,)
    scores : (b, k, n)
        Of unit variance. Those of component `a` are filled.
    residuals, weighted : (b, n)
        Updated. The second is the first times `shares`.
    exhausted : float
        Components end when this share of `first_size` is left.
    first_size : (b,)
        The first component's squared covariance; filled if `a` is 0.
    paths : (3, s, k + 1, n)
        Each row's residual, squared score distance and squared distance from the span of the
        weight vectors, in the fit that left out its fold. Place ``a + 1`` is filled. With s = 0
        nothing is recorded.
    """
    b, n = products.shape
    count = b // max(paths.shape[1], 1)
    means, inverse_sizes = np.empty(b), np.empty(b)
    for f in range(b):
        share, score, mean = shares[f], scores[f, a], 0.0
        for i in range(n):
            mean += share[i] * products[f, i]
        size = 0.0
        for i in range(n):
            score[i] = products[f, i] - mean
            size += weighted[f, i] * score[i]
        if a == 0:
            first_size[f] = size
        # The latest scores hold most of it, so going backward also clears their rounding error.
        for earlier in range(a - 1, -1, -1):
            other = scores[f, earlier]
            multiple = _covariance(share, score, other)
            for i in range(n):
                score[i] -= multiple * other[i]
        variance = _covariance(share, score, score)
        alive = size > exhausted * first_size[f] and size > 0 and variance > 0
        unit = 1.0 / np.sqrt(variance) if alive else 0.0
        means[f], inverse_sizes[f] = mean, 1.0 / size if alive else 0.0
        slope = _covariance(share, score, residuals[f]) * unit
        for i in range(n):
            score[i] *= unit
            residuals[f, i] -= slope * score[i]
            weighted[f, i] = share[i] * residuals[f, i]
    for s in range(paths.shape[1]):
        for i in range(n):
            f = s * count + folds[i]
            along = products[f, i] - means[f]
            paths[0, s, a + 1, i] = residuals[f, i]
            paths[1, s, a + 1, i] = paths[1, s, a, i] + scores[f, a, i] * scores[f, a, i]
            paths[2, s, a + 1, i] = paths[2, s, a, i] - along * along * inverse_sizes[f]


@inner
def _covariance(share: Floats, first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(share)):
        total += share[i] * first[i] * second[i]
    return total


@kernel
def nearest_rows(gram: Floats, lengths: Floats, of: Ints, rows: Ints, squares: Floats) -> None:
    """Fill `rows` and `squares`, (c, m), with the m nearest rows `of` some, and their distances.

    `gram`, (n, n), has the inner products and `lengths` its diagonal. `squares` begins infinite.
    """
    n, m = len(gram), rows.shape[1]
    for c in range(len(of)):
        i, furthest = of[c], np.inf
        for step in range(1, n):
            # Rows are ordered by length, so going outward from each finds its nearest early.
            j = i + (step + 1) // 2 if step % 2 else i - step // 2
            j += n if j < 0 else -n if j >= n else 0
            # In single precision, rounding error cannot part the ties of discrete data.
            square = np.float32(lengths[i] + lengths[j] - 2 * gram[i, j])
            if square < furthest:
                at = m - 1
                while at > 0 and squares[c, at - 1] > square:
                    rows[c, at], squares[c, at] = rows[c, at - 1], squares[c, at - 1]
                    at -= 1
                rows[c, at], squares[c, at] = j, square
                furthest = squares[c, m - 1]
