"""The functions of the response that can stand in for slices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.frames import Frame, as_table, row_name
from robreg.data.sample import Sample
from robreg.exceptions import DataError
from robreg.kernels.jit import Floats


def read_basis(basis: Any, rows: Sample) -> tuple[Floats, Callable[..., Any] | None]:
    """Return the basis of the rows used, (n, r), and the function, if it can serve new rows."""
    if not callable(basis):
        return _matrix(rows.align(basis, "basis"), rows.row_labels), None
    if rows.classes is not None:
        raise DataError("A function as basis needs a numeric response. Classes are the slices.")
    y = rows.y[:, 0]
    matrix = evaluate_basis(basis, y, rows.row_labels)
    half = y <= np.median(y)
    try:
        # A function that looks at all of y, say for its knots, would treat new rows otherwise.
        alone = evaluate_basis(basis, y[half])
        rowwise = np.allclose(alone, matrix[half], rtol=1e-9, atol=1e-12 * np.abs(alone).max())
    except Exception:  # noqa: BLE001 - the caller's function may need all the rows
        rowwise = False
    return matrix, basis if rowwise else None


def evaluate_basis(
    function: Callable[..., Any], y: Floats, index: pd.Index | None = None
) -> Floats:
    """Return a function of the response as a matrix, (n, r)."""
    with np.errstate(all="ignore"):
        result = function(y.copy())
    if isinstance(result, list | tuple) and np.shape(result)[1:] == y.shape:
        result = np.column_stack(result)
    table = as_table(result, "basis(y)")
    if len(table) != len(y):
        raise DataError(
            f"basis(y) must have a row for each of the {len(y)} responses, and a column for "
            f"each function; got the shape {table.shape}."
        )
    return _matrix(table, index)


def _matrix(table: Any, index: pd.Index | None) -> Floats:
    matrix = Frame(pd.DataFrame(table), "basis").numbers()
    if not matrix.shape[1]:
        raise DataError("basis has no columns.")
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise DataError(
            f"basis is {matrix[row, column]} in column {column}, {row_name(index, row)}. Use "
            "functions that are finite at every response."
        )
    return matrix
