"""Estimates that are smooth functions of weighted sums of products over the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from robreg.kernels.jit import Floats, Ints
from robreg.kernels.projection import add_products

_ROWS_AT_ONCE = 4096


def runs_of(*tables: Floats) -> Iterator[tuple[Floats, ...]]:
    """Yield views of the same few rows of each table, so that no step copies them all."""
    for start in range(0, len(tables[0]), _ROWS_AT_ONCE):
        yield tuple(table[start : start + _ROWS_AT_ONCE] for table in tables)


def sums_of_products(rows: Floats, weights: Floats) -> Floats:
    """Return ``rows.T * weights @ rows``."""
    return np.asarray(sum(part.T * some @ part for part, some in runs_of(rows, weights)))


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
