"""Checks that the data can support a fit."""

from __future__ import annotations

import numpy as np

from robreg.core import geometry
from robreg.exceptions import ColumnError, DataError
from robreg.kernels.jit import Flags, Floats, Ints


def require_rows(n: int, p: int, what: str, spare: int = 2) -> None:
    """Raise a `DataError` unless `n` rows exceed `p` columns by `spare`."""
    if n < p + spare:
        raise DataError(
            f"{what} needs at least {p + spare} rows for these {p} columns, and has {n}. For wide "
            "data use RSIMPLS or SIMPLS (with a response) or ROBPCA (without)."
        )


def require_components(n_components: int, most: int, x: Floats) -> None:
    """Raise a `DataError` if more than `most` components are asked of `x`."""
    n, p = x.shape
    if most < 1:
        raise DataError(f"There are too few rows ({n}) for even one component.")
    if n_components > most:
        raise DataError(
            f"n_components={n_components} is too many components for {n} rows and {p} columns; "
            f"use at most {most}."
        )


def require_independent(z: Floats, weights: Floats | Flags, positions: Ints | None = None) -> None:
    """Raise a `ColumnError` if a standardised column, a row of `z`, is redundant."""
    require_full_rank(geometry.moments_of(z, weights), positions)


def require_full_rank(moments: Floats, positions: Ints | None = None) -> None:
    """Do as `require_independent`, given the moments. `positions` are the columns' numbers."""
    dependent, equations = geometry.relations(moments)
    if not len(dependent):
        return
    if positions is None:
        positions = np.arange(len(moments) - 1)
    involved = np.abs(equations[:, 1:]) > 1e-6
    alone = involved.sum(axis=1) == 1
    if alone.any():
        raise ColumnError(
            "Constant columns carry no information for this model: {columns}. Remove them.",
            np.sort(positions[dependent[alone]]),
        )
    raise ColumnError(
        "These columns are collinear, each a linear combination of the others: {columns}. "
        "Remove one of them, or use SIMPLS, RSIMPLS or ROBPCA, which accept that.",
        np.sort(positions[involved[0]]),
    )
