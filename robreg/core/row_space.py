"""Rows as PLS and ROBPCA work on them: centred, bounded, and in few coordinates.

Nothing here depends on the order of the rows or on a rotation of the columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from robreg.exceptions import DataError
from robreg.kernels import projection
from robreg.kernels.jit import Floats, Ints

# A row further out than this many typical lengths is pulled in to it, along its own direction.
REACH = 1e6

_CELLS_PER_BLOCK = 200_000
_ONE_MODEL = np.zeros(1, dtype=np.int64)


def project(
    x: Floats, center: Floats, rotations: Floats, loadings: Floats, metric: Floats
) -> tuple[Floats, Floats]:
    """Return the rows' scores, (n, k), and orthogonal distances, (n,).

    `rotations` and `loadings` are (k, p); see `kernels.projection.project`.
    """
    scores, distances = np.empty((len(x), len(rotations))), np.empty(len(x))
    model = _plain(center[None]), _plain(rotations[None]), _plain(loadings[None])
    projection.project(x, _ONE_MODEL, *model, _plain(metric), scores, distances)
    return scores, distances


def _plain(values: Floats) -> Floats:
    """Return `values` contiguous and writeable, lest a kernel be compiled again for them."""
    return values if values.flags.carray else values.copy()


def lengths_of(rows: Floats) -> Floats:
    """Return the Euclidean length of each row."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def middle(values: Floats) -> float:
    """Return the upper median; quicker than `np.median` on a few values."""
    (values := values.copy()).partition(len(values) // 2)
    return float(values[len(values) // 2])


@dataclass(frozen=True, kw_only=True)
class Cloud:
    """Where a table's rows lie.

    Attributes
    ----------
    center : ndarray, (p,)
        The mean of the most central half.
    factor : ndarray, (p,)
        What takes centred columns to working units, in which a typical row has length 1.
    spread : float
        That typical length, in the data's own (or scaled) units.
    lengths : ndarray, (n,)
        Each row's distance from the centre, in working units.
    """

    center: Floats
    factor: Floats
    spread: float
    lengths: Floats

    def gather(self, x: Floats, rows: Ints, first: int = 0, width: int | None = None) -> Floats:
        """Return `rows` of `x` in working units, none longer than `REACH`; or some columns."""
        out = np.empty((len(rows), x.shape[1] if width is None else width))
        shrink = REACH / np.maximum(self.lengths[rows], REACH)
        projection.gather(x, self.center, self.factor, shrink, rows, first, out)
        return out

    def blocks(self, x: Floats, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of columns with what `gather` gives for them, so as to copy no more."""
        p, width = x.shape[1], max(2 * len(rows), _CELLS_PER_BLOCK // len(rows))
        for first in range(0, p, width):
            yield slice(first, first + width), self.gather(x, rows, first, min(width, p - first))


def find_cloud(x: Floats, scale: Floats | None = None) -> Cloud:
    """Find the centre and spread of the rows of `x`, (n, p), with columns divided by `scale`."""
    p = x.shape[1]
    metric = np.ones(p) if scale is None else 1 / scale

    def lengths_from(center: Floats) -> Floats:
        out = np.empty(len(x))
        projection.lengths(x, center, metric, out)
        return out

    # A row of middling size is not wild. It only guards the arithmetic of the first mean.
    center = x[np.argpartition(lengths_from(np.zeros(p)), len(x) // 2)[len(x) // 2]].copy()
    lengths = lengths_from(center)
    for reach in (REACH, 1 + 1e-9):
        rows = np.flatnonzero(lengths <= reach * middle(lengths))
        total = np.zeros(p)
        projection.add_centred(x, center, rows, total)
        center = center + total / len(rows)
        lengths = lengths_from(center)
    spread = middle(lengths) or (middle(lengths[lengths > 0]) if lengths.any() else 1.0)
    if spread > projection.FARTHEST / REACH**2:
        raise DataError("The values are too large to square (about 1e108 or more). Rescale them.")
    return Cloud(center=center, factor=metric / spread, spread=spread, lengths=lengths / spread)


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
        Yields the rows' columns, as `Cloud.blocks` does.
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


def span_of(cloud: Cloud, x: Floats, rows: Ints) -> Span:
    """Give `rows` of `x` coordinates in working units that keep all lengths and angles."""
    n, p = len(rows), x.shape[1]
    if p <= n:
        return Span(cloud.gather(x, rows), p)
    blocks = partial(cloud.blocks, x, rows)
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
