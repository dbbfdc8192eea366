"""Cross-validation of PLS from the rows' inner products, and the search for replicate rows."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel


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
def nearest_rows(gram: Floats, lengths: Floats, rows: Ints, squares: Floats) -> None:
    """Fill `rows` and `squares`, (n, m), with each row's m nearest and their squared distances.

    `gram`, (n, n), has the inner products and `lengths` its diagonal. `squares` begins infinite.
    """
    n, m = rows.shape
    for i in range(n):
        furthest = np.inf
        for step in range(1, n):
            # Rows are ordered by length, so going outward from each finds its nearest early.
            j = i + (step + 1) // 2 if step % 2 else i - step // 2
            j += n if j < 0 else -n if j >= n else 0
            square = lengths[i] + lengths[j] - 2 * gram[i, j]
            if square < furthest:
                at = m - 1
                while at > 0 and squares[i, at - 1] > square:
                    rows[i, at], squares[i, at] = rows[i, at - 1], squares[i, at - 1]
                    at -= 1
                rows[i, at], squares[i, at] = j, square
                furthest = squares[i, m - 1]
