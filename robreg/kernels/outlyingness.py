"""Projection outlyingness: a row's largest robust z-score over many directions."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, kernel


@kernel
def reweight(values: Floats, reach: float, location: Floats, variance: Floats) -> None:
    """Replace the `location` and `variance`, (m,), of each row of `values`, (m, n).

    The new ones are those of the values whose squared deviation is at most `reach` times the
    old variance.
    """
    m, n = values.shape
    for d in range(m):
        center, limit = location[d], reach * variance[d]
        count = total = squares = 0.0
        for i in range(n):
            gap = values[d, i] - center
            inside = gap * gap <= limit
            gap = gap if inside else 0.0
            count += 1.0 if inside else 0.0
            total += gap
            squares += gap * gap
        if count > 1:
            location[d] += total / count
            variance[d] = max(squares - total * total / count, 0.0) / (count - 1)


@kernel
def outlyingness(projected: Floats, location: Floats, scale: Floats, out: Floats) -> None:
    """Raise `out`, (n,), to the largest absolute z-score among the rows of `projected`, (m, n)."""
    m, n = projected.shape
    for d in range(m):
        center, factor = location[d], 1.0 / scale[d]
        for i in range(n):
            out[i] = max(out[i], np.abs(projected[d, i] - center) * factor)
