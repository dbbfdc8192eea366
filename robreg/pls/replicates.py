"""Repeated scans of one sample, which must share a fold or each would vouch for the others."""

from __future__ import annotations

import numpy as np

from robreg.core.geometry import row_hash
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.pls import nearest_rows
from robreg.pls.held_out import RowProducts

_USUAL_SCANS, _MOST_SCANS = 5, 32
_ROWS_PER_BLOCK = 1000
# With more rows than this for each column, a fit is too stiff to remember single samples.
_ROWS_PER_COLUMN = 50
# Scans lie within this share of a typical row's length, and other rows so many times further.
_NEAR_IDENTICAL, _GAP = 0.1, 3.0
# A value that more than this share of the rows have is a level of a design, and no sample's own.
_LEVEL_SHARE = 0.1


def fold_units(products: RowProducts, y: Floats, ranks: Ints, groups: Ints | None) -> Ints:
    """Return 0, 1, 2, ... for rows in canonical order, (n,), equal for those that share a fold.

    They are the `groups` if there are any. Otherwise they are identical rows, which have equal
    `ranks`, and replicates.
    """
    (n, r), labels = products.z.shape, ranks if groups is None else groups
    if groups is None and n <= _ROWS_PER_COLUMN * r:
        values, pairs = np.unique(row_hash(y), return_inverse=True)[1], []
        are_classes = ((y == y.min(axis=0)) | (y == y.max(axis=0))).all()
        references = np.arange(n) if are_classes else values
        # The canonical order is by length, so replicates are near each other in it.
        for rows in np.array_split(np.arange(n), -(-n // _ROWS_PER_BLOCK)):
            block = slice(rows[0], rows[-1] + 1)
            gram, z = products.gram, products.z[block]
            gram = z @ z.T if gram is None else np.ascontiguousarray(gram[block, block])
            pairs.append(rows[_replicate_pairs(gram, references[block])])
        labels = _joined(ranks, np.hstack(pairs))
        if are_classes:  # a class that is mostly in one fold could not be learnt from the others
            whole = 2 * np.bincount(labels)[labels] > np.bincount(values)[values]
            labels = np.where(whole, ranks, labels)
    _, first, units = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[units]


def _replicate_pairs(gram: Floats, values: Ints) -> Ints:
    """Return pairs of rows, (2, m), that are near-identical, or neighbours of equal `values`."""
    most, lengths = min(_MOST_SCANS, len(gram) // 4 + 1), gram.diagonal().copy()
    # Real scans differ more, but they share one reference value.
    rare = np.bincount(values)[values] <= min(most, max(_LEVEL_SHARE * len(values), _USUAL_SCANS))

    def neighbours(rows: Ints, m: int) -> tuple[Ints, Floats, Flags]:
        nearest, squares = np.zeros((len(rows), m), np.int64), np.full((len(rows), m), np.inf)
        nearest_rows(gram, lengths, rows, nearest, squares)
        return nearest, squares, (values[nearest] == values[rows, None]) & rare[rows, None]

    # For most rows, the nearest neighbour is enough to show that there is no replicate.
    _, squares, same = neighbours(np.arange(len(gram)), 1)
    rows = np.flatnonzero(same | (squares < _NEAR_IDENTICAL**2))
    nearest, squares, same = neighbours(rows, most)
    inner, outer = squares[:, :-1].clip(1e-12), squares[:, 1:]
    gaps = (inner < _NEAR_IDENTICAL**2) & (outer > _GAP**2 * inner)
    linked = np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
    at, places = np.nonzero(linked | np.logical_and.accumulate(same[:, :-1], axis=1))
    return np.array([rows[at], nearest[at, places]])


def _joined(labels: Ints, pairs: Ints) -> Ints:
    """Return `labels`, (n,), merged until both rows of each of the `pairs`, (2, m), have one."""
    ends, merged = labels[pairs], np.arange(labels.max() + 1)
    while (merged[ends[0]] != merged[ends[1]]).any():
        least = merged[ends].min(axis=0)
        for end in ends:
            np.minimum.at(merged, end, least)
    return merged[labels]
