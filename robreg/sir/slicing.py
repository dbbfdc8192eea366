"""The functions of the response that an inverse regression works on: slices, or a basis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns, describe_columns
from robreg.exceptions import ColumnError, DataError
from robreg.kernels.jit import Flags, Floats, Ints

_MOST_DEFAULT_SLICES = 10
_ROWS_PER_DEFAULT_SLICE = 10


@dataclass(frozen=True)
class Response:
    """The response of an inverse regression.

    Attributes
    ----------
    y : ndarray, (n,)
        Its values, or the class codes 0, 1, ... as floats.
    categorical : bool
    n_slices : int, optional
        By default one for every 10 rows, from 2 to 10. Classes are slices as they stand.
    basis : ndarray, (n, r), optional
        Functions of y, in place of slices.
    n_components : int
        The directions wanted. The default number of slices is enough for them.
    sample_weight : ndarray, (n,), optional
    variables : ndarray, (n, k), optional
        The user's variables, if the predictors are made from them. The default screens these.
    keep : ndarray of bool, (n,), optional
        The rows that the user vouches for.
    """

    y: Floats
    categorical: bool = False
    n_slices: int | None = None
    basis: Floats | None = None
    n_components: int = 0
    sample_weight: Floats | None = None
    variables: Floats | None = None
    keep: Flags | None = None

    def weighted(self, weights: Floats | Flags) -> Floats:
        """Return robust `weights`, (..., n), times the sampling weights."""
        if self.sample_weight is None:
            return weights.astype(np.float64, copy=False)
        return weights * self.sample_weight

    @cached_property
    def grouped(self) -> bool:
        """Whether the values stand for real groups: classes, or just two numbers."""
        return self.categorical or bool(((self.y == self.y.min()) | (self.y == self.y.max())).all())


@dataclass(frozen=True, kw_only=True)
class Regressors:
    """The rule that turns a response into regressors.

    Attributes
    ----------
    edges : ndarray, (H - 1,), or None
        A slice runs from above one edge up to and including the next.
    columns, independent : Columns and ndarray of bool, or None
        How a basis is standardised, and which of its columns are not redundant.
    """

    edges: Floats | None = None
    columns: Columns | None = None
    independent: Flags | None = None

    @property
    def count(self) -> int:
        """The number of regressors: one less than the number of slices."""
        return (
            len(self.edges) if self.edges is not None else int(np.asarray(self.independent).sum())
        )

    def slices(self, y: Floats) -> Ints | None:
        """Return each row's slice, or None for a basis."""
        if self.edges is None:
            return None
        if len(self.edges) > 32:
            return np.searchsorted(self.edges, y)
        return (y > self.edges[:, None]).sum(axis=0, dtype=np.uint8).astype(np.int64)

    def ends(self, y: Floats) -> Flags:
        """Return which rows are in the first slice and in the last, (2, n); none for a basis."""
        low, high = (-np.inf, np.inf) if self.edges is None else (self.edges[0], self.edges[-1])
        return np.array([y <= low, y > high])

    def fill(self, y: Floats, basis: Floats | None, out: Floats) -> Floats:
        """Fill `out`, (count, n), with the indicators of all slices but the first, or the basis."""
        if self.columns is not None and basis is not None:
            return self.columns.standardise(basis, self.independent, out)
        out[:] = self.slices(y) == np.arange(1, self.count + 1)[:, None]
        return out


def centred_ranks(y: Floats) -> Floats:
    """Return the ranks of `y`, (n,), from -1 to 1. Equal values share their mean rank."""
    order, ranks = y.argsort(), np.empty(len(y))
    ordered = y[order]
    ranks[order] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
    return ranks / len(y) - 1


def make_regressors(response: Response, p: int, rows: Flags | None = None) -> Regressors:
    """Slice the response, or prepare its basis, on all or some rows, for `p` predictors."""
    ordered = np.sort(response.y if rows is None else response.y[rows])
    n = len(ordered)
    if ordered[0] == ordered[-1]:
        where = "" if rows is None or rows.all() else " once outlying rows are set aside"
        raise ColumnError(f"The response {{columns}} is constant{where}.", [0], "endog")
    if response.basis is None:
        regressors = Regressors(edges=_edges(ordered, response, p))
        what = f"{regressors.count + 1} " + ("classes" if response.categorical else "slices")
    else:
        regressors = _prepare_basis(response.basis)
        what = f"a basis of {regressors.count} columns"
    # An explicit request is judged on all rows; a screen only makes it tighter.
    if len(response.y) <= p + regressors.count or n < 2:
        raise DataError(
            f"{len(response.y)} rows are too few for {p} predictors and {what}, which need "
            f"{p + regressors.count + 1}. Use fewer, through n_slices or basis."
        )
    return regressors


def _edges(ordered: Floats, response: Response, p: int) -> Floats:
    n = len(ordered)
    if response.categorical:
        return np.arange(response.y.max()) + 0.5
    count = response.n_slices
    if count is None:
        count = max(min(n // _ROWS_PER_DEFAULT_SLICE, (n - p) // 3, _MOST_DEFAULT_SLICES), 2)
        count = max(count, min(response.n_components, p) + 1)
    elif 2 * count > len(response.y):
        raise DataError(
            f"n_slices={count} leaves fewer than 2 of the {len(response.y)} rows in each slice. "
            f"Use at most {len(response.y) // 2}."
        )
    rises = ordered[1:] != ordered[:-1]
    if np.count_nonzero(rises) < count:
        return ordered[:-1][rises]
    # Share what is left equally, and move each cut to the nearer end of the ties that it splits.
    cuts = [0]
    for left in range(count, 1, -1):
        target = min(cuts[-1] - (cuts[-1] - n) // left, n - 1)
        low, high = target, target + 1
        if not rises[target - 1]:
            low, high = (int(ordered.searchsorted(ordered[low], end)) for end in ("left", "right"))
        cut = low if low > cuts[-1] and (target - low <= high - target or high == n) else high
        if cut < n:
            cuts.append(cut)
    return ordered[np.array(cuts[1:]) - 1]


def _prepare_basis(basis: Floats) -> Regressors:
    columns = describe_columns(basis)
    z = columns.standardise(basis)
    dependent, _ = geometry.relations(
        geometry.moments_of(z, geometry.not_gross(z, len(basis) // 2))
    )
    independent = np.ones(len(z), dtype=bool)
    independent[dependent] = False
    if not independent.any():
        raise DataError("basis is constant. It must hold functions that vary with the response.")
    return Regressors(columns=columns, independent=independent)
