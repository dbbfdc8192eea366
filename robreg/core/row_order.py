"""An order of the rows that does not depend on the order they came in."""

from __future__ import annotations

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.projection import FARTHEST


def row_hash(rows: Floats) -> Floats:
    """Return a number for each of `rows`, (n, p), that is equal only for identical rows."""
    # Unlike BLAS, NumPy's own sum gives identical rows identical bits.
    values = np.clip(rows, -FARTHEST, FARTHEST, order="C")
    values *= np.sin(np.arange(1.0, rows.shape[1] + 1))
    return values.sum(axis=1)


def canonical_order(key: Floats, *tables: Floats) -> tuple[Ints, Ints]:
    """Order rows by a positive `key`, (n,), parting its ties by their values in `tables`.

    Returns
    -------
    order : ndarray of int, (n,)
    ranks : ndarray of int, (n,)
        0, 1, 2, ... along that order, equal for identical rows.
    """
    order = np.argsort(key)
    ordered = key[order]
    fresh = np.concatenate([[True], np.diff(ordered) > 1e-12 * ordered[1:]])
    tied = np.flatnonzero(~fresh | np.append(~fresh[1:], False))
    if len(tied):
        rows = order[tied]
        marks = [row_hash(table[rows]) for table in tables]
        within = np.lexsort([*marks, np.cumsum(fresh)[tied]])
        order[tied] = rows[within]
        for mark in marks:
            fresh[tied[1:]] |= np.diff(mark[within]) != 0
    return order, np.cumsum(fresh) - 1


def canonical_sample(z: Floats, usable: Flags, size: int) -> Ints:
    """Return the usable observations of `z`, (p, n), or about `size` of them if there are many.

    Neither the choice nor its order depends on the order of the rows or on the coordinates,
    so random starts drawn from it leave a fit affine equivariant.
    """
    order = canonical_order(geometry.squared_distances(z, geometry.whitening(z, usable)), z.T)[0]
    order = order[usable[order]]
    return order if len(order) <= 1.5 * size else order[geometry.evenly(len(order), size)]
