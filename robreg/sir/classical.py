"""Sliced inverse regression, as Li's estimator and by maximum likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.core.canonical_correlations import canonical_pairs
from robreg.core.columns import require_full_rank, require_rows
from robreg.core.records import ExactFit, Screening, per_row
from robreg.exceptions import ColumnError, DataError
from robreg.kernels import linalg, order
from robreg.kernels.jit import Floats, Ints
from robreg.sir.diagnostics import DiscriminantFit, ForwardFit
from robreg.sir.slicing import Regressors, Response, centred_ranks, make_regressors
from robreg.sir.tau_distances import TauModel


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
        What judges rows: in the published estimator, in the default, and in the default for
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

    def transform(self, x: Floats) -> Floats:
        """Return the indices of rows `x`, (m, K)."""
        return (x - self.center) @ self.directions

    def diagnose(
        self, x: Floats, y: Floats | None = None, basis: Floats | None = None
    ) -> dict[str, Floats]:
        """Return the diagnostics of new rows. A fit on a basis needs their `basis` beside `y`."""
        y, default = None if y is None else y.ravel(), self.forward or self.discriminant
        if default is not None:
            return default.diagnose(x, y)
        assert self.robust is not None
        return self.robust.diagnose(x, y, basis, self.regressors)


@dataclass(frozen=True, kw_only=True)
class InverseMoments:
    """What an inverse regression needs of its data, whatever K.

    Attributes
    ----------
    moments : ndarray, (1 + r + p, 1 + r + p)
        Of a constant, the regressors, and ``(x - center) / scale``.
    trend : ndarray, (p,)
        The covariance of those predictors with something that rises with y.
    """

    moments: Floats
    trend: Floats
    center: Floats
    scale: Floats
    regressors: Regressors
    slices: Ints | None
    nobs: int


def fit_sir(x: Floats, response: Response, n_components: int) -> SIRFit:
    """Fit SIR with `n_components` directions to `x`, (n, p)."""
    return solve_inverse(classical_moments(x, response), n_components)


def classical_moments(
    x: Floats, response: Response, weights: Floats | None = None
) -> InverseMoments:
    """Reduce `x`, (n, p), to its moments with the slices or the basis, in one pass.

    Rows with no robust `weights`, (n,), do not count in the slicing either.
    """
    n, p = x.shape
    require_rows(n, p, "SIR")
    regressors = make_regressors(response, p, None if weights is None else weights > 0)
    r, slices = regressors.count, regressors.slices(response.y)
    mass = response.weighted(np.ones(n) if weights is None else weights)
    total = mass.sum()
    few = np.sort(x[:: n // 64 + 1], axis=0)
    center = few[len(few) // 2]
    sums, of_x = np.zeros((r + 1, p)), np.zeros((p + 1, p + 1))
    groups = np.zeros(n, dtype=np.int64) if slices is None else slices
    linalg.add_grouped_moments(x, center, groups, mass, sums, of_x)
    scale = np.sqrt(of_x.diagonal()[1:] / total)
    if not np.isfinite(scale).all():
        raise ColumnError(
            "Values in {columns} are so large that their squares overflow. Mend them, or use "
            "TauSIR, which sets such rows aside.",
            np.flatnonzero(~np.isfinite(scale)),
        )
    scale[scale == 0] = 1.0
    units = np.append(1.0, scale)
    of_x /= total * np.outer(units, units)
    require_full_rank(of_x)
    if slices is None:
        z = stack_design(x, response, regressors, center, scale)
        moments = geometry.moments_of(z, mass)
        trend = rank_trend(z[r:], response.y, mass)
    else:
        shares = np.bincount(slices, mass, r + 1) / total
        moments = np.zeros((1 + r + p, 1 + r + p))
        moments[1 : r + 1, 1 : r + 1] = np.diag(shares[1:])
        moments[1 : r + 1, r + 1 :] = sums[1:] / (total * scale)
        moments[0, : r + 1] = 1.0, *shares[1:]
        moments[0, r + 1 :], moments[r + 1 :, r + 1 :] = of_x[0, 1:], of_x[1:, 1:]
        moments[1:, 0], moments[r + 1 :, 1 : r + 1] = moments[0, 1:], moments[1 : r + 1, r + 1 :].T
        trend = slice_trend(moments, r)
    return InverseMoments(
        moments=moments,
        trend=trend,
        center=center,
        scale=scale,
        regressors=regressors,
        slices=slices,
        nobs=n,
    )


def stack_design(
    x: Floats, response: Response, regressors: Regressors, center: Floats, scale: Floats
) -> Floats:
    """Return the regressors above the standardised predictors, (r + p, n)."""
    z = np.empty((regressors.count + x.shape[1], len(x)))
    regressors.fill(response.y, response.basis, z[: regressors.count])
    order.standardise(x, np.arange(x.shape[1]), center, scale, z[regressors.count :])
    return z


def slice_trend(moments: Floats, r: int) -> Floats:
    """Return the predictors' covariance with the number of their slice."""
    return geometry.covariance_of(moments)[r:, :r] @ np.arange(1.0, r + 1)


def rank_trend(z: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the weighted covariance of the predictors `z`, (p, n), with the rank of `y`."""
    ranks = centred_ranks(y)
    return z @ (weights * (ranks - np.average(ranks, weights=weights)))


def require_directions(k: int, p: int, regressors: Regressors) -> None:
    """Raise a `DataError` if `k` directions are more than the data can give."""
    if k > min(p, regressors.count):
        source = "the columns of basis" if regressors.edges is None else "the slices less one"
        raise DataError(
            f"n_components={k} is too many. It is limited by the predictors ({p}) and by "
            f"{source} ({regressors.count}); a response with two values gives one direction."
        )


def solve_inverse(data: InverseMoments, k: int, span: Floats | None = None) -> SIRFit:
    """Return the maximum likelihood fit with `k` directions, or with a given `span`, (K, p).

    With T the predictors' covariance, V'TV = I and Λ Li's eigenvalues, Σ = T - TVΛV'T. This
    needs no root of the between-slice covariance, which is usually singular.
    """
    r, p = data.regressors.count, len(data.center)
    require_directions(k, p, data.regressors)
    pairs = canonical_pairs(data.moments, r)
    eigenvalues = np.zeros(p)
    eigenvalues[: len(pairs.correlations)] = pairs.correlations**2
    directions = pairs.directions[:, :k]
    loadings = pairs.covariance @ directions
    scatter = pairs.covariance - (loadings * eigenvalues[:k]) @ loadings.T
    center = data.center + data.scale * data.moments[0, r + 1 :]
    slice_means = None
    if data.slices is not None:
        offsets = np.eye(r + 1, r, -1) - data.moments[0, 1 : r + 1]
        indices = offsets @ pairs.contrasts[:, :k] * pairs.correlations[:k]
        slice_means = center + data.scale * (indices @ loadings.T)
    unexplained = np.prod(1 - eigenvalues[:k])
    log_det = np.linalg.slogdet(pairs.covariance)[1] + 2 * np.log(data.scale).sum()
    log_det += np.log(unexplained) if unexplained > 0 else -np.inf
    if span is not None and k:
        directions = _leading_within(data, span * data.scale)
    signs = np.where(data.trend @ directions < 0, -1.0, 1.0)
    return SIRFit(
        n_components=k,
        directions=directions * signs / data.scale[:, None],
        center=center,
        scale=data.scale,
        eigenvalues=eigenvalues,
        scatter=scatter * np.outer(data.scale, data.scale),
        slice_means=slice_means,
        slices=data.slices,
        llf=float(-data.nobs / 2 * (p * np.log(2 * np.pi * math.e) + log_det)),
        n_parameters=p * (p + 3) // 2 + k * (p + r - k),
        regressors=data.regressors,
    )


def _leading_within(data: InverseMoments, span: Floats) -> Floats:
    """Return SIR's directions, (p, K), for the predictors reduced to `span`, (K, p)."""
    r = data.regressors.count
    reduction = np.eye(1 + r + len(span), len(data.moments))
    reduction[1 + r :, 1 + r :] = span = span / np.linalg.norm(span, axis=1, keepdims=True)
    return span.T @ canonical_pairs(reduction @ data.moments @ reduction.T, r).directions
