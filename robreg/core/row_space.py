"""Rows as PLS and ROBPCA work on them: centred, bounded, in few coordinates; and their axes.

Nothing here depends on the order of the rows or on a rotation of the columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from robreg.core.geometry import row_blocks
from robreg.exceptions import DataError
from robreg.kernels import linalg
from robreg.kernels.jit import Flags, Floats, Ints

# A row further out than this many typical lengths is pulled in to it, along its own direction.
REACH = 1e6

# An axis with less than this share of the first one's variance is rounding error.
_FLAT = 1e-22
# Below this share of the largest, an eigenvalue of a product has lost half its digits.
_LEAST_RESOLVED = 1e-9
# In more dimensions, Lanczos iteration is quicker than a dense eigensolver.
_LARGEST_DENSE = 300


def project(
    x: Floats, center: Floats, rotations: Floats, loadings: Floats, metric: Floats
) -> tuple[Floats, Floats]:
    """Return the rows' scores, (n, k), and orthogonal distances, (n,).

    `rotations` and `loadings` are (k, p); see `kernels.linalg.project`.
    """
    scores, distances = np.empty((len(x), len(rotations))), np.empty(len(x))
    # The kernel would be compiled again for arrays that are read-only or not contiguous.
    arrays = center[None], rotations[None], loadings[None], metric
    center, rotations, loadings, metric = (it if it.flags.carray else it.copy() for it in arrays)
    linalg.project(x, np.zeros(1, np.int64), center, rotations, loadings, metric, scores, distances)
    return scores, distances


def lengths_of(rows: Floats) -> Floats:
    """Return the Euclidean length of each row."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def high_median(values: Floats) -> float:
    """Return the upper median; quicker than `np.median` on a few values."""
    (values := values.copy()).partition(len(values) // 2)
    return float(values[len(values) // 2])


@dataclass(frozen=True, kw_only=True)
class Centring:
    """A robust centre of a table's rows, and a robust unit of length.

    Attributes
    ----------
    center : ndarray, (p,)
        The mean of the most central half.
    factor : ndarray, (p,)
        What takes centred columns to working units, in which a typical row has length 1.
    radius : float
        That typical length, in the data's own (or scaled) units.
    lengths : ndarray, (n,)
        Each row's distance from the centre, in working units.
    """

    center: Floats
    factor: Floats
    radius: float
    lengths: Floats

    def gather(self, x: Floats, rows: Ints, first: int = 0, width: int | None = None) -> Floats:
        """Return `rows` of `x` in working units, none longer than `REACH`; or some columns."""
        out = np.empty((len(rows), x.shape[1] if width is None else width))
        shrink = REACH / np.maximum(self.lengths[rows], REACH)
        linalg.gather(x, self.center, self.factor, shrink, rows, first, out)
        return out

    def blocks(self, x: Floats, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of columns with what `gather` gives for them, so as to copy no more."""
        for columns in row_blocks(x.shape[1], len(rows), 2 * len(rows)):
            yield columns, self.gather(x, rows, columns.start, columns.stop - columns.start)


def robust_centring(x: Floats, scale: Floats | None = None) -> Centring:
    """Find the centre and radius of the rows of `x`, (n, p), with columns divided by `scale`."""
    n, p = x.shape
    metric = np.ones(p) if scale is None else 1 / scale
    # A row of middling size is no gross outlier. It only guards the arithmetic of the first mean.
    center = x[linalg.lengths(x, np.zeros(p), metric).argpartition(n // 2)[n // 2]].copy()
    lengths = linalg.lengths(x, center, metric)
    for reach in (REACH, 1 + 1e-9):
        center += linalg.mean_of(x, center, np.flatnonzero(lengths <= reach * high_median(lengths)))
        lengths = linalg.lengths(x, center, metric)
    radius = high_median(lengths) or (high_median(lengths[lengths > 0]) if lengths.any() else 1.0)
    if radius > linalg.FARTHEST / REACH**2:
        raise DataError("The values are too large to square (about 1e108 or more). Rescale them.")
    return Centring(center=center, factor=metric / radius, radius=radius, lengths=lengths / radius)


@dataclass(frozen=True)
class Span:
    """Rows in orthonormal coordinates, no more of them than there are rows.

    Attributes
    ----------
    coordinates : ndarray, (n, r)
    width : int
        The number of columns, p.
    pivots : ndarray of int, (r,), or None
        Rows that span the rest. None if the coordinates are just the columns.
    blocks : callable or None
        Yields the rows' columns, as `Centring.blocks` does.
    """

    coordinates: Floats
    width: int
    pivots: Ints | None = None
    blocks: Callable[[], Iterator[tuple[slice, Floats]]] | None = None

    def expand(self, vectors: Floats, out: Floats | None = None) -> Floats:
        """Return `vectors`, (k, r), in the columns, (k, p); for wide rows, in `out` if given."""
        if self.blocks is None:
            return vectors
        mixture = np.zeros((len(vectors), len(self.coordinates)))
        if vectors.size:
            triangle = self.coordinates[self.pivots]
            mixture[:, self.pivots] = blas.dtrsm(1.0, triangle, vectors, side=1, lower=1)
        out = np.empty((len(vectors), self.width)) if out is None else out
        for columns, block in self.blocks():
            out[:, columns] = mixture @ block
        return out


def span_of(centring: Centring, x: Floats, rows: Ints) -> Span:
    """Give `rows` of `x` coordinates in working units that keep all lengths and angles."""
    n, p = len(rows), x.shape[1]
    if p <= n:
        return Span(centring.gather(x, rows), p)
    blocks = partial(centring.blocks, x, rows)
    gram = np.zeros((n, n))
    for _, block in blocks():
        gram += block @ block.T
    # Rows of unit length make the error in each row's coordinates relative to its own size.
    lengths = np.sqrt(gram.diagonal())
    if not lengths.any():
        return Span(np.zeros((n, 0)), p, np.arange(0), blocks)
    inverse = 1 / np.where(lengths > 0, lengths, 1.0)
    gram *= inverse
    gram *= inverse[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(gram.T, tol=1e-14, lower=1, overwrite_a=1)
    pivots = pivots.astype(np.int64) - 1
    coordinates = np.empty((n, rank))
    coordinates[pivots] = factor[:, :rank] * (np.arange(n)[:, None] >= np.arange(rank))
    coordinates *= lengths[:, None]
    return Span(coordinates, p, pivots[:rank], blocks)


@dataclass(frozen=True)
class Axes:
    """A subspace through `center`, (r,), with orthonormal `vectors`, (k, r), and `variances`."""

    center: Floats
    vectors: Floats
    variances: Floats

    def project(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the scores, (n, k), and orthogonal distances, (n,), of rows `z`."""
        return project(z, self.center, self.vectors, self.vectors, np.ones(z.shape[1]))


class SubsetPCA:
    """Finds the axes of one subset of `z`, (n, r), after another, reusing its products.

    `gram` is ``z @ z.T``, or None if rows far outnumber columns.
    """

    def __init__(self, z: Floats) -> None:
        n, r = z.shape
        self.z = z
        self.gram = z @ z.T if 3 * n < 4 * r else None
        self._sums, self._summed = np.zeros((r, r) if self.gram is None else 0), np.zeros(n, bool)
        # So many passes over the rows cost half as much as those sums. A fit needs 42 at least.
        self._passes_left = passes if (passes := r // 20) >= 42 else 0

    def axes(self, rows: Flags, k: int, mass: Floats | None = None) -> Axes:
        """Return at most `k` axes of `rows`, weighted by any `mass`, (n,); fewer if flat."""
        count = len(positions := rows.nonzero()[0])
        if mass is not None:
            shares = mass[rows] / mass[rows].sum()
            center = shares @ self.z[rows]
            # Each row and its mirror image have no mean, and together the weighted covariance.
            half = (self.z[rows] - center) * np.sqrt(shares * count)[:, None]
            axes = SubsetPCA(np.vstack([half, -half])).axes(np.ones(2 * count, bool), k)
            return Axes(center, axes.vectors, axes.variances * (count - 0.5) / max(count - 1, 1))
        shares = rows / count
        center = shares @ self.z
        k = min(k, count - 1, self.z.shape[1])
        if k < 1:
            return Axes(center, np.empty((0, len(center))), np.empty(0))
        if self.gram is None:
            squares, vectors = self._of_scatter(rows, center, k)
        else:
            gram = self.gram.take(positions, axis=0).take(positions, axis=1)
            gram -= (shares @ self.gram)[positions]
            gram -= gram.mean(axis=1, keepdims=True)
            squares, vectors = _lanczos(gram.dot, count, k) or _dense(gram, k)
        size = max(squares[0], count * center @ center)
        if squares[-1] <= _LEAST_RESOLVED * size:
            _, singular, vectors = np.linalg.svd(self.z[rows] - center, full_matrices=False)
            squares = singular[:k] ** 2
            squares = squares[squares > _FLAT * size]
            vectors = vectors[: len(squares)]
        elif self.gram is not None:
            mixture = np.zeros((len(vectors), len(rows)))
            mixture[:, positions] = vectors - vectors.mean(axis=1, keepdims=True)
            vectors = mixture @ self.z / np.sqrt(squares)[:, None]
        return Axes(center, vectors, squares / (count - 1))

    def _of_scatter(self, rows: Flags, center: Floats, k: int) -> tuple[Floats, Floats]:
        positions, r = rows.nonzero()[0], len(center)
        total = len(positions) * center

        def times(vector: Floats) -> Floats:
            self._passes_left -= 1
            if self._passes_left < 0:
                return self._sums_of(rows) @ vector - total * (center @ vector)
            linalg.add_scatter_times(self.z, center, positions, vector.copy(), out := np.zeros(r))
            return out

        return _lanczos(times, r, k) or _dense(self._sums_of(rows) - total[:, None] * center, k)

    def _sums_of(self, rows: Flags) -> Floats:
        """Return the sums of squares and products of `rows`, by updating those of the last."""
        if rows is not self._summed:
            r = len(self._sums)
            for changed, apply in (rows > self._summed, np.add), (rows < self._summed, np.subtract):
                positions = changed.nonzero()[0]
                for block in row_blocks(len(positions), r, 2 * r):
                    chunk = self.z.take(positions[block], axis=0)
                    apply(self._sums, chunk.T @ chunk, out=self._sums)
            self._summed = rows
        return self._sums


def _lanczos(times: Callable[[Floats], Floats], size: int, k: int) -> tuple[Floats, Floats] | None:
    """Do as `_dense` from products with vectors, if that pays and succeeds."""
    if size <= max(_LARGEST_DENSE, 10 * k):
        return None
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    matrix = LinearOperator((size, size), times, dtype=float)
    start = np.sin(np.arange(size) + 1.0)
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
