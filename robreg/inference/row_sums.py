"""Estimates that are smooth functions of weighted sums of products over the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robreg.kernels.jit import Floats, Ints
from robreg.kernels.projection import add_products


@dataclass(frozen=True)
class Products:
    """Sums, by `weights`, of each column j of `rows`, (n, r), times the first ``widths[j]``."""

    rows: Floats
    widths: Ints
    weights: Floats


@dataclass(frozen=True)
class RowSums:
    """w `sums`, and the function from changes in them, (b, w), to `estimates`, (b, ...)."""

    sums: list[Products]
    estimates: Callable[[Floats], Floats]

    @property
    def width(self) -> int:
        """The number of sums, w."""
        return sum(int(part.widths.sum()) for part in self.sums)

    def totals(self, codes: Ints) -> Floats:
        """Return the sums, (codes, w), of the rows that share each of `codes`, (n,)."""
        out, start = np.zeros((codes.max() + 1, self.width)), 0
        for part in self.sums:
            add_products(part.rows, part.widths, part.weights, codes, start, out)
            start += int(part.widths.sum())
        return out
