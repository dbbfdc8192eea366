"""PLS of one response from the rows' inner products: many folds or replicates at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from robreg.kernels import pls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.projection import centre_gram, inner_products

_LARGEST_GRAM = 2500
_FEWEST_COLUMNS = 100


class RowProducts:
    """The inner products of the rows of `z`, (n, r), which all folds and sets of rows share.

    `gram` is ``z @ z.T``, if the caller has it.

    Attributes
    ----------
    gram : ndarray, (n, n), or None
        None if the rows are so many that two products with `z` are quicker.
    exhausted : float
        The share of the first component's squared covariance that is rounding error.
    is_tall : bool
        Whether the rows are enough to show every direction, as in a table but not in spectra.
    """

    def __init__(self, z: Floats, gram: Floats | None = None) -> None:
        self.z, (n, r) = z, z.shape
        # A Gram matrix loses half the digits, which only many columns make worth while.
        worthwhile = n <= min(2 * r if r >= _FEWEST_COLUMNS else r + 1, _LARGEST_GRAM)
        self.gram = (z @ z.T if gram is None else gram) if worthwhile else None
        self.exhausted = 1e-15 if worthwhile else 1e-26
        self.is_tall = n > 2 * r
        self.squared_lengths = np.einsum("ij,ij->i", z, z)

    def among(self, rows: Ints) -> Floats | None:
        """Return the inner products of some `rows`, (m, m), if they are known."""
        if self.gram is None:
            return None
        centre_gram(self.gram, rows, np.zeros(len(rows)), out := np.empty((len(rows), len(rows))))
        return out

    def times(self, weights: Floats) -> Floats:
        """Return `weights`, (b, n), times the matrix of inner products."""
        if self.gram is None:
            return np.asarray(weights @ self.z @ self.z.T)
        inner_products(np.ascontiguousarray(weights), self.gram, out := np.empty(weights.shape))
        return out


def outside(folds: Ints, weights: Floats | Flags, count: int | None = None) -> Floats:
    """Return `weights`, (..., n), in the fits that each leave out a fold, (..., count, n)."""
    numbers = np.arange(count or folds.max() + 1)[:, None]
    return (folds != numbers) * np.asarray(weights, dtype=np.float64)[..., None, :]


def held_out_paths(
    products: RowProducts, y: Floats, weights: Floats, folds: Ints, k: int
) -> Floats:
    """Return how each row looks to the fits, of 0 to `k` components, that leave out its fold.

    Parameters
    ----------
    y : ndarray, (n,)
    weights : ndarray, (s, n)
        The rows' weights in each of s sets. Rows of weight 0 are predicted too.
    folds : ndarray of int, (n,)

    Returns
    -------
    ndarray, (3, s, k + 1, n)
        The residuals, the squared score distances, and the squared distances from the span of
        the weight vectors.
    """
    (s, n), count = weights.shape, int(folds.max()) + 1
    shares = outside(folds, weights, count).reshape(-1, n)
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    residuals, with_mean = y - (shares @ y)[:, None], products.times(shares)
    own = (count * np.arange(s)[:, None] + folds) * n + np.arange(n)
    paths = np.zeros((3, s, k + 1, n))
    paths[0, :, 0] = residuals.take(own)
    of_mean = np.einsum("ij,ij->i", with_mean, shares)[:, None]
    paths[2, :, 0] = products.squared_lengths + (of_mean - 2 * with_mean).take(own)
    _add_components(products.times, products.exhausted, shares, residuals, k, folds, paths)
    return paths


def weighted_fits(products: RowProducts, y: Floats, weights: Floats, k: int) -> Floats:
    """Return the intercept and slopes, (b, 1 + r), of `k` components under `weights`, (b, n)."""
    b, n = weights.shape
    # The slopes are a mixture of the rows. It shows as the predictions for n more rows, whose
    # inner products are the identity, less that for a last row at the origin.
    shares, extended = np.zeros((2, b, 2 * n + 1))
    shares[:, :n] = weights / weights.sum(axis=1, keepdims=True)
    residuals = np.pad(y, (0, n + 1)) - (shares[:, :n] @ y)[:, None]

    def times(weighted: Floats) -> Floats:
        extended[:, :n], extended[:, n:-1] = products.times(weighted[:, :n]), weighted[:, :n]
        return extended

    unrecorded = np.arange(0), np.empty((3, 0, 0, 0))
    _add_components(times, products.exhausted, shares, residuals, k, *unrecorded)
    return np.hstack([-residuals[:, -1:], (residuals[:, -1:] - residuals[:, n:-1]) @ products.z])


def _add_components(
    times: Callable[[Floats], Floats],
    exhausted: float,
    shares: Floats,
    residuals: Floats,
    k: int,
    folds: Ints,
    paths: Floats,
) -> None:
    b, n = shares.shape
    weighted, scores, sizes = shares * residuals, np.empty((b, k, n)), np.empty(b)
    for a in range(k):
        kernels.add_component(
            a, times(weighted), shares, folds, scores, residuals, weighted, exhausted, sizes, paths
        )
