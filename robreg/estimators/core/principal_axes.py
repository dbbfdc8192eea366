"""The leading principal axes of subsets of a table's rows, with no full decomposition."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from robreg.estimators.core.row_space import project
from robreg.kernels.jit import Flags, Floats

# An axis with less than this share of the first one's variance is rounding error.
FLAT = 1e-22

_LARGEST_DENSE = 300
_CELLS_PER_CHUNK = 2_000_000
# Below this share of the largest, an eigenvalue of a product has lost half its digits.
_LEAST_RESOLVED = 1e-9


@dataclass(frozen=True)
class Axes:
    """A subspace through `center`, (r,), with orthonormal `vectors`, (k, r), and `variances`."""

    center: Floats
    vectors: Floats
    variances: Floats

    def project(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the scores, (n, k), and orthogonal distances, (n,), of rows `z`."""
        return project(z, self.center, self.vectors, self.vectors, np.ones(z.shape[1]))

    def leading(self, k: int) -> Axes:
        """Return the first `k` axes."""
        return Axes(self.center, self.vectors[:k], self.variances[:k])


class Decomposer:
    """Finds the axes of one subset of `z`, (n, r), after another, reusing its products.

    `gram` is ``z @ z.T``, if the caller has it.
    """

    def __init__(self, z: Floats, gram: Floats | None = None) -> None:
        self.z = z
        n, r = z.shape
        self._by_rows = 3 * n < 4 * r or gram is not None
        if gram is None:
            gram = z @ z.T if self._by_rows else np.zeros((r, r))
        self._products = gram
        self._rows = np.zeros(n, dtype=bool)

    def axes(self, rows: Flags, k: int, mass: Floats | None = None) -> Axes:
        """Return at most `k` axes of `rows`, weighted by any `mass`, (n,); fewer if flat."""
        count = int(np.count_nonzero(rows))
        if mass is not None:
            shares = mass[rows] / mass[rows].sum()
            center = shares @ self.z[rows]
            # Each row and its mirror image have no mean, and together the weighted covariance.
            half = (self.z[rows] - center) * np.sqrt(shares * count)[:, None]
            axes = Decomposer(np.vstack([half, -half])).axes(np.ones(2 * count, bool), k)
            return Axes(center, axes.vectors, axes.variances * (count - 0.5) / max(count - 1, 1))
        center = rows @ self.z / count
        k = min(k, count - 1, self.z.shape[1])
        if k < 1:
            return Axes(center, np.empty((0, len(center))), np.empty(0))
        if self._by_rows:
            gram = self._products[rows][:, rows]
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
            squares, vectors = leading_eigenpairs(gram, k)
        else:
            squares, vectors = leading_eigenpairs(
                self._sums(rows) - count * np.outer(center, center), k
            )
        if squares[-1] <= _LEAST_RESOLVED * max(squares[0], count * center @ center):
            _, singular, vectors = np.linalg.svd(self.z[rows] - center, full_matrices=False)
            squares = singular[:k] ** 2
            squares = squares[squares > FLAT * max(squares[0], count * center @ center)]
            vectors = vectors[: len(squares)]
        elif self._by_rows:
            vectors = vectors @ (self.z[rows] - center) / np.sqrt(squares)[:, None]
        return Axes(center, vectors, squares / (count - 1))

    def _sums(self, rows: Flags) -> Floats:
        size = max(_CELLS_PER_CHUNK // self.z.shape[1], 1)
        for changed, apply in ((rows & ~self._rows, np.add), (self._rows & ~rows, np.subtract)):
            positions = np.flatnonzero(changed)
            for start in range(0, len(positions), size):
                chunk = self.z[positions[start : start + size]]
                apply(self._products, chunk.T @ chunk, out=self._products)
        self._rows = rows
        return self._products


def leading_eigenpairs(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the `k` largest eigenvalues of a symmetric matrix, and eigenvectors in rows."""
    size = len(matrix)
    if size > max(_LARGEST_DENSE, 10 * k):
        from scipy.sparse.linalg import ArpackError, eigsh

        try:
            values, vectors = eigsh(
                matrix, k, which="LA", v0=np.sin(np.arange(size) + 1.0), tol=1e-10
            )
            return values[::-1], vectors.T[::-1]
        except ArpackError:  # a matrix of low rank ends the iteration early
            pass
    values, vectors, *_ = lapack.dsyevr(matrix.T, range="I", il=size - k + 1, iu=size, lower=1)
    return values[k - 1 :: -1], vectors.T[::-1]
