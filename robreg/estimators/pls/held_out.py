"""Quick cross-validation of PLS for one response: many sets of rows, and every K, at once."""

from __future__ import annotations

import numpy as np

from robreg.kernels import held_out as kernels
from robreg.kernels.jit import Floats, Ints

_LARGEST_GRAM = 2500


class RowProducts:
    """The inner products of the rows of `z`, (n, r), which all folds and sets of rows share.

    Attributes
    ----------
    gram : ndarray, (n, n), or None
        None if the rows are so many that two products with `z` are quicker.
    """

    def __init__(self, z: Floats) -> None:
        self.z = z
        self.gram = z @ z.T if len(z) <= min(2 * z.shape[1], _LARGEST_GRAM) else None
        self.squared_lengths = np.einsum("ij,ij->i", z, z)

    def times(self, weights: Floats) -> Floats:
        """Return `weights`, (b, n), times the matrix of inner products."""
        if self.gram is None:
            return np.asarray(weights @ self.z @ self.z.T)
        return np.ascontiguousarray((self.gram @ weights.T).T)  # BLAS is quicker this way round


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
    shares = (weights[:, None] * (folds != np.arange(count)[:, None])).reshape(-1, n)
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    residuals, with_mean = y - (shares @ y)[:, None], products.times(shares)
    own = (count * np.arange(s)[:, None] + folds) * n + np.arange(n)
    paths = np.zeros((3, s, k + 1, n))
    paths[0, :, 0] = residuals.take(own)
    of_mean = np.einsum("ij,ij->i", with_mean, shares)[:, None]
    paths[2, :, 0] = products.squared_lengths + (of_mean - 2 * with_mean).take(own)
    weighted, scores, sizes = shares * residuals, np.empty((s * count, k, n)), np.empty(s * count)
    for a in range(k):
        kernels.add_component(
            a, products.times(weighted), shares, folds, scores, residuals, weighted, sizes, paths
        )
    return paths
