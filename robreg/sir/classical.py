"""Sliced inverse regression (Li, 1991): the slices or basis, and the maximum likelihood fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns, describe_columns, require_full_rank, require_rows
from robreg.core.records import ExactFit, Screening, per_row
from robreg.exceptions import ColumnError, DataError
from robreg.kernels import linalg, order
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.sir.diagnostics import DiscriminantFit, ForwardFit, TauModel
from robreg.sir.forward import centred_ranks

# By default there are at most this many slices, each with at least this many rows.
_DEFAULT_SLICING = 10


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
        The rows that the user wants kept.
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
        return int(np.asarray(self.independent).sum() if self.edges is None else len(self.edges))

    def slices(self, y: Floats) -> Ints | None:
        """Return each row's slice, or None for a basis."""
        if self.edges is None:
            return None
        if len(self.edges) > _DEFAULT_SLICING:
            return np.searchsorted(self.edges, y)
        return (y > self.edges[:, None]).sum(axis=0, dtype=np.uint8).astype(np.int64)

    def values(self, y: Floats, basis: Floats | None) -> Any:
        """Return the indicators of all slices but the first, or else the basis, (count, n)."""
        if self.columns is None:
            return self.slices(y) == np.arange(1, self.count + 1)[:, None]
        return None if basis is None else self.columns.standardise(basis, self.independent)

    def above(self, x: Floats, response: Response, center: Floats, scale: Floats) -> Floats:
        """Return the regressors above the standardised predictors, (count + p, n)."""
        z = np.empty((self.count + len(center), len(x)))
        z[: self.count] = self.values(response.y, response.basis)
        order.standardise(x, np.arange(len(center)), center, scale, z[self.count :])
        return z

    def require(self, k: int, p: int) -> None:
        """Raise a `DataError` if `k` directions are more than these and `p` predictors give."""
        if k > min(p, self.count):
            source = "the columns of basis" if self.edges is None else "the slices less one"
            raise DataError(
                f"n_components={k} is too many. It is limited by the predictors ({p}) and by "
                f"{source} ({self.count}); a response with two values gives one direction."
            )


def make_regressors(response: Response, p: int, rows: Flags | None = None) -> Regressors:
    """Slice the response, or prepare its basis, on all or some rows, for `p` predictors."""
    ordered = np.sort(response.y if rows is None else response.y[rows])
    if ordered[0] == ordered[-1]:
        where = "" if rows is None or rows.all() else " once outlying rows are excluded"
        raise ColumnError(f"The response {{columns}} is constant{where}.", [0], "endog")
    if response.basis is None:
        regressors = Regressors(edges=_edges(ordered, response, p))
        what = f"{regressors.count + 1} " + ("classes" if response.categorical else "slices")
    else:
        regressors = _prepare_basis(response.basis)
        what = f"a basis of {regressors.count} columns"
    # A request is held against all rows, not against those that screening leaves.
    if len(response.y) <= p + regressors.count:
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
        count = max(min(n // _DEFAULT_SLICING, (n - p) // 3, _DEFAULT_SLICING), 2)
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
    independent = geometry.whitening(z, geometry.not_gross(z, len(basis) // 2)).diagonal(1) > 0
    if not independent.any():
        raise DataError("basis is constant. It must hold functions that vary with the response.")
    return Regressors(columns=columns, independent=independent)


@dataclass(frozen=True, kw_only=True)
class SIRFit:
    """An inverse regression, classical or robust.

    Attributes
    ----------
    n_components : int
    directions : ndarray, (p, K)
        Each index has unit variance over the rows with weight, and rises with y.
    center, scale : ndarray, (p,)
        The predictors' weighted mean, and the units in which the fit was computed.
    eigenvalues : ndarray, (p,)
        Li's: the share of each index's variance that lies between slices.
    scatter : ndarray, (p, p)
        Σ, the scatter of the predictors about their fitted means.
    slice_means : ndarray, (H, p), or None
        The fitted means, which span K dimensions. None with a basis.
    slices : ndarray of int, (n,), or None
    llf : float
        The normal log-likelihood; NaN for a robust fit.
    n_parameters : int
        The free parameters of that likelihood.
    regressors : Regressors
    screening, exact_fit
        None for the classical fit.
    robust, forward, discriminant
        What diagnoses rows: in the published estimator, in the default, and in the default for
        classes. A robust fit has one of them.
    """

    n_components: int
    directions: Floats
    center: Floats
    scale: Floats
    eigenvalues: Floats
    scatter: Floats
    slice_means: Floats | None
    slices: Ints | None = per_row()
    llf: float
    n_parameters: int
    regressors: Regressors
    screening: Screening | None = None
    exact_fit: ExactFit | None = None
    robust: TauModel | None = None
    forward: ForwardFit | None = None
    discriminant: DiscriminantFit | None = None

    @property
    def multi_index(self) -> ForwardFit | None:
        """The multi-index model, if the directions are its own."""
        return self.forward if self.forward and self.forward.refined else None

    def weights(self, nobs: int) -> Floats:
        """Return the robustness weights, (n,), which are all 1 in a classical fit."""
        return np.ones(nobs) if self.screening is None else self.screening.weights

    def transform(self, x: Floats) -> Floats:
        """Return the indices of rows `x`, (m, K)."""
        return (x - self.center) @ self.directions

    def diagnose(self, x: Floats, y: Floats | None, basis: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows. A fit on a basis needs their `basis` beside `y`."""
        if default := self.forward or self.discriminant:
            return default.diagnose(x, y)
        assert self.robust is not None
        return self.robust.diagnose(x, y, None if y is None else self.regressors.values(y, basis))


class InverseRegression:
    """The regression of `x`, (n, p), on the slices or the basis, reduced to moments in one pass.

    Rows with no robust `weights`, (n,), do not count in the slicing either, unless the
    `regressors` are given.
    """

    def __init__(
        self,
        x: Floats,
        response: Response,
        weights: Floats | None = None,
        regressors: Regressors | None = None,
    ) -> None:
        self.nobs, p = x.shape
        require_rows(self.nobs, p, "SIR")
        regressors = regressors or make_regressors(
            response, p, None if weights is None else weights > 0
        )
        self.regressors = regressors
        self.slices = regressors.slices(response.y)
        r = regressors.count
        mass = response.weighted(np.ones(len(x)) if weights is None else weights)
        few = np.sort(x[:: len(x) // 64 + 1], axis=0)
        origin = few[len(few) // 2]
        sums = np.zeros((r + 1, p))
        of_x = np.zeros((p + 1, p + 1))
        groups = np.zeros(len(x), dtype=np.int64) if self.slices is None else self.slices
        linalg.add_grouped_moments(x, origin, groups, mass, sums, of_x)
        total = of_x[0, 0]
        units = np.sqrt(of_x.diagonal() / total)
        if not np.isfinite(units).all():
            raise ColumnError(
                "Values in {columns} are so large that their squares overflow. Mend them, or use "
                "TauSIR, which excludes such rows.",
                np.flatnonzero(~np.isfinite(units[1:])),
            )
        units += units == 0
        of_x /= total * units * units[:, None]
        require_full_rank(of_x)
        self.scale = units[1:]
        self.center = origin + self.scale * of_x[0, 1:]
        # The trend is the predictors' covariance with something that rises with y.
        if self.slices is None:
            z = regressors.above(x, response, self.center, self.scale)
            self.moments = geometry.moments_of(z, mass)
            self.trend = z[r:] @ (mass * centred_ranks(response.y))
        else:
            shares = np.bincount(groups, mass, r + 1 + p) / total
            sums = sums / (total * self.scale)
            self.moments = moments = np.diag(shares)
            moments[r + 1 :, r + 1 :], moments[: r + 1, r + 1 :] = of_x[1:, 1:], sums
            moments[0] = moments[:, 0] = np.concatenate([[1], shares[1 : r + 1], of_x[0, 1:]])
            moments[r + 1 :, 1 : r + 1] = sums[1:].T
            self.trend = np.arange(r + 1) @ (sums - shares[: r + 1, None] * of_x[0, 1:])
        self.pairs = geometry.canonical_pairs(self.moments, r)

    def fit(self, k: int, span: Floats | None = None, **robust: Any) -> SIRFit:
        """Return the maximum likelihood fit of x ~ N(α(y), Σ), with α in a plane of dimension `k`.

        With T the predictors' covariance, V'TV = I and Λ Li's eigenvalues, Σ = T - TVΛV'T. This is
        equation (3) of Yohai and Szretter Noste, without its root of the between-slice covariance,
        which is usually singular. The directions are V, or else SIR's within a `span`, (K, p).
        `robust` are the further fields of a robust fit.
        """
        pairs = self.pairs
        scale = self.scale
        r = self.regressors.count
        p = len(self.scale)
        self.regressors.require(k, p)
        eigenvalues = np.zeros(p)
        directions = pairs.directions[:, :k]
        eigenvalues[: min(p, r)] = pairs.correlations**2
        loadings = pairs.covariance @ directions * pairs.correlations[:k]
        scatter = pairs.covariance - loadings @ loadings.T
        slice_means = None
        llf = np.nan
        if self.slices is not None:
            offsets = np.eye(r + 1, r, -1) - self.moments[0, 1 : r + 1]
            slice_means = self.center + scale * (offsets @ pairs.contrasts[:, :k] @ loadings.T)
        if not robust:
            log_det = np.linalg.slogdet(scatter)[1] + 2 * np.log(scale).sum()
            llf = -self.nobs / 2 * (p + p * np.log(2 * np.pi) + log_det)
        if span is not None and k:
            reduction = np.eye(1 + r + k, 1 + r + p)
            span = span * scale
            reduction[1 + r :, 1 + r :] = span = span / np.linalg.norm(span, axis=1, keepdims=True)
            within = geometry.canonical_pairs(reduction @ self.moments @ reduction.T, r)
            directions = span.T @ within.directions
        return SIRFit(
            n_components=k,
            directions=directions * np.copysign(1, self.trend @ directions) / scale[:, None],
            center=self.center,
            scale=scale,
            eigenvalues=eigenvalues,
            scatter=scatter * scale * scale[:, None],
            slice_means=slice_means,
            slices=self.slices,
            llf=float(llf),
            n_parameters=p * (p + 3) // 2 + k * (p + r - k),
            regressors=self.regressors,
            **robust,
        )
