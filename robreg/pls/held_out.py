"""PLS of one response from the rows' inner products: many folds or replicates at once."""

from __future__ import annotations

import numpy as np

from robreg.kernels import pls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import inner_products

_LARGEST_GRAM = 2500
_FEWEST_COLUMNS = 100


class RowProducts:
    """The inner products of the rows of `z`, (n, r), which all folds and sets of rows share.

    Attributes
    ----------
    gram : ndarray, (n, n), or None
        None if the rows are so many that two products with `z` are quicker.
    exhausted : float
        The share of the first component's squared covariance that is rounding error.
    is_tall : bool
        Whether the rows are enough to show every direction, as in a table but not in spectra.
    """

    def __init__(self, z: Floats) -> None:
        self.z, (n, r) = z, z.shape
        # A Gram matrix loses half the digits, which only many columns make worth while.
        worthwhile = n <= min(2 * r if r >= _FEWEST_COLUMNS else r + 1, _LARGEST_GRAM)
        self.gram = z @ z.T if worthwhile else None
        self.exhausted = 1e-15 if worthwhile else 1e-26
        self.is_tall = n > 2 * r
        self.squared_lengths = np.einsum("ij,ij->i", z, z)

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
    weighted, scores, sizes = shares * residuals, np.empty((count * s, k, n)), np.empty(count * s)
    for a in range(k):
        state = shares, folds, scores, residuals, weighted
        kernels.add_component(a, products.times(weighted), *state, products.exhausted, sizes, paths)
    return paths
