"""A regression's standardised data, and its least squares under row weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core import geometry
from robreg.core.canonical_correlations import canonical_pairs
from robreg.kernels import linalg
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Levels
from robreg.robust.screening import Fences

# Each refit need only gain on the last one's projection.
_PROJECTION_STEP = 0.1
# A level with less than this has only rejected rows, and uses no degree of freedom.
_NO_WEIGHT = 1e-6


@dataclass(frozen=True, kw_only=True)
class Data:
    """A regression's standardised data, and what restricts its coefficients.

    Attributes
    ----------
    z : ndarray, (p + q, n)
        The predictors above the responses; with absorbed effects, less the levels' medians.
    p : int
    rank : int or None
        Of the slopes, if it is not full.
    origin : ndarray, (p + q,), or None
        The point through which a fit without an intercept passes.
    levels : Levels or None
        Of the absorbed effects.
    sample_weight : ndarray, (n,), or None
    overall : ndarray, (p, n)
        The standardised predictors, with no levels' medians taken out.
    fences : Fences or None
        Of the predictors in `z`, if they are known.
    variables : ndarray, (k, n), or None
        The user's variables, treated as the predictors in `z` are, if they are not the same.
    keep : ndarray of bool, (n,), or None
        The rows that the user vouches for.
    binary : bool
        Whether every response has only two values.
    inflation : ndarray, (n,), or None
        Multiplies the squared residuals by which rows are judged.
    """

    z: Floats
    p: int
    overall: Floats
    rank: int | None = None
    origin: Floats | None = None
    levels: Levels | None = None
    sample_weight: Floats | None = None
    fences: Fences | None = None
    variables: Floats | None = None
    keep: Flags | None = None
    binary: bool = False
    inflation: Floats | None = None

    @property
    def q(self) -> int:
        """The number of responses."""
        return len(self.z) - self.p

    def part(self, rows: Flags, responses: Flags) -> Data:
        """Return some of the rows and responses, for a fit of full rank."""
        variables = np.append(np.ones(self.p, dtype=bool), responses)
        return Data(
            z=self.z[variables].compress(rows, axis=1),
            p=self.p,
            overall=self.overall.compress(rows, axis=1),
            origin=None if self.origin is None else self.origin[variables],
            levels=None if self.levels is None else self.levels.of(rows),
            sample_weight=None if self.sample_weight is None else self.sample_weight[rows],
            variables=None if self.variables is None else self.variables.compress(rows, axis=1),
            keep=None if self.keep is None else self.keep[rows],
        )

    def moments(self, z: Floats, weights: Floats | Flags) -> Floats:
        """Return the moments of the first variables `z`, about any `origin`."""
        moments = geometry.moments_of(z, weights)
        return moments if self.origin is None else about(moments, self.origin[: len(z)])

    def solve(self, moments: Floats) -> Floats:
        """Return the intercepts and slopes, (q, 1 + p), from the `moments` of all variables."""
        effects = effects_of_rank(moments, self.p, self.rank)
        if self.origin is not None:
            effects[:, 0] = self.origin[self.p :] - effects[:, 1:] @ self.origin[: self.p]
        return effects

    def residuals(self, z: Floats, effects: Floats) -> Floats:
        """Return what `effects` leave of the responses in `z`, (q, n)."""
        return z[self.p :] - geometry.apply(effects, z[: self.p])

    def with_full_rank(self, weights: Floats) -> Floats:
        """Return `weights`, with the most central row put back for any level that has none."""
        size = np.einsum("ji,ji->i", self.z, self.z)
        return geometry.restore_rank(self.z[: self.p], weights, size)


@dataclass(slots=True)
class LeastSquares:
    """The regression under some row `weights`, as a `MeanFit`.

    Attributes
    ----------
    effects : ndarray, (p + q, levels), or None
        Any absorbed effects on each variable, under those weights.
    """

    data: Data
    weights: Floats
    effects: Floats | None
    squares: Floats
    df: float

    @classmethod
    def under(cls, data: Data, weights: Floats, effects: Floats | None = None) -> LeastSquares:
        """Fit under row weights, (n,). Absorbed effects take one step, from `effects`."""
        z, df = data.z, float(data.p + (data.origin is None))
        if data.levels is not None:
            z, effects, totals = data.levels.demean(z, weights, _PROJECTION_STEP, effects)
            df += int(np.count_nonzero(totals > _NO_WEIGHT)) - data.levels.redundant - 1
        if data.rank is not None:
            df -= (data.p - data.rank) * (data.q - data.rank) / data.q
        if data.origin is None and data.rank is None:
            linalg.regression_squares(z, data.p, weights, squares := np.empty(len(weights)))
        else:
            squares = (_whitened(_residuals(data, z, weights), weights) ** 2).sum(axis=0)
        if data.inflation is not None:
            squares *= data.inflation
        return cls(data, weights, effects, squares, df)

    def refit(self, weights: Floats) -> LeastSquares:
        """Return the fit under other weights."""
        return self.under(self.data, weights, self.effects)

    def of_rank(self, rank: int) -> LeastSquares:
        """Return the fit whose slopes have this rank, under the same weights."""
        return self.under(replace(self.data, rank=rank), self.weights, self.effects)

    @property
    def _within(self) -> Floats:
        """The variables less the `effects`, (p + q, n)."""
        z, levels = self.data.z, self.data.levels
        if levels is None:
            return z
        return levels.demean(z, np.zeros(z.shape[1]), start=self.effects)[0]  # no weight, no step

    @property
    def predictors(self) -> Floats:
        """The predictors less the `effects`, (p, n)."""
        return self._within[: self.data.p]

    @property
    def variance_regressors(self) -> Floats:
        """The predictors with the `effects` left in, (p, n)."""
        return self.data.overall

    @property
    def residuals(self) -> Floats:
        """The residuals, (q, n)."""
        return _residuals(self.data, self._within, self.weights)

    def prediction_errors(self, rows: Ints) -> Floats:
        """Return the residuals of some rows, (q, m), whitened as for `squares`."""
        return _whitened(self.residuals, self.weights).take(rows, axis=1)


def _residuals(data: Data, z: Floats, weights: Floats) -> Floats:
    return data.residuals(z, data.solve(data.moments(z, weights)))


def _whitened(residuals: Floats, weights: Floats) -> Floats:
    """Whiten `residuals`, (q, n), by their weighted scatter, scaled to have determinant 1."""
    if (q := len(residuals)) == 1:
        return residuals
    moments = about(geometry.moments_of(residuals, weights), np.zeros(q))
    moments += np.diag(2 * linalg.SINGULAR * np.maximum(moments.diagonal(), 1.0))
    factor, transform = geometry.factorise(moments)
    return geometry.apply(np.prod(factor.diagonal()[1:] ** (1 / q)) * transform[1:], residuals)


def about(moments: Floats, point: Floats) -> Floats:
    """Return `moments` about `point`, with means of zero so that no intercept is fitted."""
    shift = np.column_stack([-point, np.eye(len(point))])
    shifted = np.eye(len(moments))
    shifted[1:, 1:] = shift @ moments @ shift.T
    return shifted


def effects_of_rank(moments: Floats, p: int, rank: int | None) -> Floats:
    """Return intercepts and slopes, (..., q, 1 + p), from moments of (1, x, y), or a stack."""
    if rank is None:
        factor, transform = geometry.factorise(moments)
        return factor[..., p + 1 :, : p + 1] @ transform[..., : p + 1, : p + 1]
    contrasts = canonical_pairs(moments, p).contrasts[..., :rank]
    slopes = geometry.covariance_of(moments)[..., p:, :p] @ contrasts @ contrasts.swapaxes(-1, -2)
    intercepts = moments[..., p + 1 :, :1] - slopes @ moments[..., 1 : p + 1, :1]
    return np.concatenate([intercepts, slopes], axis=-1)
