"""The leading principal axes of subsets of a table's rows, with no full decomposition."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from robreg.core.row_space import project
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.projection import add_scatter_times, centre_gram

# An axis with less than this share of the first one's variance is rounding error.
FLAT = 1e-22

_LARGEST_DENSE = 300
_FEWEST_PASSES = 42  # what Lanczos iteration needs for the two subsets of a fit
_CELLS_PER_CHUNK = 100_000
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


class Decomposer:
    """Finds the axes of one subset of `z`, (n, r), after another, reusing its products.

    `gram` is ``z @ z.T``. It is computed unless the caller has it, or rows far outnumber columns.
    """

    def __init__(self, z: Floats, gram: Floats | None = None) -> None:
        n, r = z.shape
        self.z, self.gram = z, z @ z.T if gram is None and 3 * n < 4 * r else gram
        self._sums, self._summed = np.zeros((r, r) if self.gram is None else 0), np.zeros(n, bool)
        # So many passes over the rows cost about half as much as those sums.
        self._passes_left = r // 20 if r // 20 >= _FEWEST_PASSES else 0

    def axes(self, rows: Flags, k: int, mass: Floats | None = None) -> Axes:
        """Return at most `k` axes of `rows`, weighted by any `mass`, (n,); fewer if flat."""
        count = len(positions := rows.nonzero()[0])
        if mass is not None:
            shares = mass[rows] / mass[rows].sum()
            center = shares @ self.z[rows]
            # Each row and its mirror image have no mean, and together the weighted covariance.
            half = (self.z[rows] - center) * np.sqrt(shares * count)[:, None]
            axes = Decomposer(np.vstack([half, -half])).axes(np.ones(2 * count, bool), k)
            return Axes(center, axes.vectors, axes.variances * (count - 0.5) / max(count - 1, 1))
        shares = rows / count
        center = shares @ self.z
        k = min(k, count - 1, self.z.shape[1])
        if k < 1:
            return Axes(center, np.empty((0, len(center))), np.empty(0))
        if self.gram is None:
            squares, vectors = self._of_scatter(rows, center, k)
        else:
            gram = np.empty((count, count))
            centre_gram(self.gram, positions, (shares @ self.gram)[positions], gram)
            squares, vectors = _lanczos(gram.dot, count, k) or _dense(gram, k)
        if squares[-1] <= _LEAST_RESOLVED * max(squares[0], count * center @ center):
            _, singular, vectors = np.linalg.svd(self.z[rows] - center, full_matrices=False)
            squares = singular[:k] ** 2
            squares = squares[squares > FLAT * max(squares[0], count * center @ center)]
            vectors = vectors[: len(squares)]
        elif self.gram is not None:
            mixture = np.zeros((len(vectors), len(rows)))
            mixture[:, positions] = vectors - vectors.mean(axis=1, keepdims=True)
            vectors = mixture @ self.z / np.sqrt(squares)[:, None]
        return Axes(center, vectors, squares / (count - 1))

    def _of_scatter(self, rows: Flags, center: Floats, k: int) -> tuple[Floats, Floats]:
        positions, r = np.flatnonzero(rows), len(center)
        total = len(positions) * center

        def times(vector: Floats) -> Floats:
            self._passes_left -= 1
            if self._passes_left < 0:
                return self._sums_of(rows) @ vector - total * (center @ vector)
            add_scatter_times(self.z, center, positions, vector.copy(), out := np.zeros(r))
            return out

        return _lanczos(times, r, k) or _dense(self._sums_of(rows) - np.outer(total, center), k)

    def _sums_of(self, rows: Flags) -> Floats:
        if rows is not self._summed:
            size = max(_CELLS_PER_CHUNK // self.z.shape[1], 2 * self.z.shape[1])
            for changed, apply in (rows > self._summed, np.add), (rows < self._summed, np.subtract):
                positions = np.flatnonzero(changed)
                for start in range(0, len(positions), size):
                    chunk = self.z.take(positions[start : start + size], axis=0)
                    apply(self._sums, chunk.T @ chunk, out=self._sums)
            self._summed = rows
        return self._sums


def _lanczos(times: Callable[[Floats], Floats], size: int, k: int) -> tuple[Floats, Floats] | None:
    """Do as `_dense` from products with vectors, if that pays and succeeds."""
    if size <= max(_LARGEST_DENSE, 10 * k):
        return None
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    matrix, start = LinearOperator((size, size), times, dtype=float), np.sin(np.arange(size) + 1.0)
    try:
        values, vectors = eigsh(matrix, k, which="LA", v0=start, tol=1e-10)
    except ArpackError:  # a matrix of low rank ends the iteration early
        return None
    return values[::-1], vectors.T[::-1]


def _dense(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the `k` largest eigenvalues of a symmetric matrix, and eigenvectors in rows."""
    size = len(matrix)
    values, vectors, *_ = lapack.dsyevr(matrix.T, range="I", il=size - k + 1, iu=size, lower=1)
    return values[k - 1 :: -1], vectors.T[::-1]
