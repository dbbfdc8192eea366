"""Putting the data's labels back on arrays."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from robreg.data.design import Rows

# Results are pandas objects if the data had labels, and arrays otherwise.
Vector: TypeAlias = pd.Series | np.ndarray
Matrix: TypeAlias = pd.DataFrame | np.ndarray
Labelled: TypeAlias = Vector | Matrix


def labelled(values: np.ndarray, index: pd.Index, columns: Any = None) -> Labelled:
    """Return a copy of values as a Series, which `columns` names, or as a DataFrame."""
    if values.ndim == 1:
        return pd.Series(values, index=index.copy(), name=columns, copy=True)
    columns = columns.copy() if isinstance(columns, pd.Index) else columns
    return pd.DataFrame(values, index=index.copy(), columns=columns, copy=True)


def for_rows(rows: Rows, values: np.ndarray, columns: Any) -> Labelled:
    """Return results for complete rows in the place of all rows, labelled if those were."""
    values = rows.restore(values)
    return values if rows.index is None else labelled(values, rows.index, columns)


def as_classes(rows: Rows, codes: np.ndarray, classes: pd.Index, name: Any) -> Vector:
    """Do as `for_rows`, for codes that stand for `classes`."""
    found = np.asarray(pd.Categorical.from_codes(rows.restore(codes.astype(int), -1), classes))
    return found if rows.index is None else pd.Series(found, rows.index.copy(), name=name)


def spaced(values: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
    """Return `length` rows that have `values` at `places`, and NaN elsewhere."""
    full = np.full((length, *values.shape[1:]), np.nan)
    full[places] = values
    return full
