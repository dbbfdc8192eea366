"""A regression's standardised data, and its least squares under row weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.canonical_correlations import canonical_pairs
from robreg.estimators.outliers.gaps import Fences
from robreg.estimators.regression.absorbed import Levels
from robreg.kernels import linalg
from robreg.kernels.jit import Flags, Floats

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
    """

    z: Floats
    p: int
    overall: Floats
    rank: int | None = None
    origin: Floats | None = None
    levels: Levels | None = None
    sample_weight: Floats | None = None
    fences: Fences | None = None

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
class Weighted:
    """The regression under some row weights, as the rule sees it.

    Attributes
    ----------
    effects : ndarray, (p + q, levels), or None
        Any absorbed effects on each variable, under those weights.
    """

    data: Data
    effects: Floats | None
    squares: Floats
    df: float

    @classmethod
    def under(cls, data: Data, weights: Floats) -> Weighted:
        """Fit under row weights, (n,)."""
        return cls(data, None, weights, 0.0).refit(weights)

    @property
    def z(self) -> Floats:
        """The variables less the `effects`, (p + q, n)."""
        z, levels = self.data.z, self.data.levels
        if levels is None:
            return z
        return levels.demean(z, np.zeros(z.shape[1]), start=self.effects)[0]  # no weight, no step

    def residuals(self, weights: Floats) -> Floats:
        """Return the residuals, (q, n), of least squares on `z` under `weights`."""
        z = self.z
        return self.data.residuals(z, self.data.solve(self.data.moments(z, weights)))

    def refit(self, weights: Floats) -> Weighted:
        """Return the fit under other weights."""
        data, z, effects = self.data, self.data.z, self.effects
        df = float(data.p + (data.origin is None))
        if data.levels is not None:
            z, effects, totals = data.levels.demean(z, weights, _PROJECTION_STEP, effects)
            df += int(np.count_nonzero(totals > _NO_WEIGHT)) - data.levels.ways
        if data.origin is None and data.rank is None:
            linalg.regression_squares(z, data.p, weights, squares := np.empty(len(weights)))
            return Weighted(data, effects, squares, df)
        residuals = data.residuals(z, data.solve(data.moments(z, weights)))
        moments = about(geometry.moments_of(residuals, weights), np.zeros(data.q))
        moments += np.diag(2 * linalg.SINGULAR * np.maximum(moments.diagonal(), 1.0))
        factor, transform = geometry.factorise(moments)
        volume = np.prod(factor.diagonal()[1:] ** (1 / data.q))
        if data.rank is not None:
            df -= (data.p - data.rank) * (data.q - data.rank) / data.q
        squares = geometry.squared_distances(residuals, volume * transform[1:])
        return Weighted(data, effects, squares, df)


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
