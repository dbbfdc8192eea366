"""Finding columns that are functions of others, such as a square, a spline or a product.

With its parent such a column lies on a curve. A robust scatter would fit the curve's straightest
stretch almost exactly, and reject every other row.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.derived import mark_functions
from robreg.kernels.jit import Flags, Floats

_SAMPLE = 100
_FEWEST_ROWS = 30


def derived_columns(x: Floats, candidates: Flags) -> Flags:
    """Return which `candidates` among the columns of `x`, (n, p), are functions of other columns.

    Of two that determine each other, the one with the longer tails counts as derived.
    """
    rows = x[:: max(len(x) // _SAMPLE, 1)][: 2 * _SAMPLE].clip(-1e100, 1e100)
    keys = (rows * np.sin(np.arange(1.0, x.shape[1] + 1))).sum(axis=1)
    order = keys.argsort()
    first = order[np.append(True, keys[order[1:]] != keys[order[:-1]])]  # one of each distinct row
    derived = np.zeros(x.shape[1], dtype=bool)
    if len(first) < _FEWEST_ROWS:
        return derived
    sample, follows = rows[first].T.copy(), np.zeros((len(derived), len(derived) + 1))
    mark_functions(sample, sample.argsort(axis=1), follows)
    if follows[candidates].any():
        steps = np.abs(sample - np.median(sample, axis=1, keepdims=True))
        tails = np.quantile(steps, 0.9, axis=1) / (np.median(steps, axis=1) + 1e-200)
        for child in np.argsort(-tails, kind="stable"):
            derived[child] = candidates[child] and follows[child] @ np.append(~derived, True) > 0
    return derived
