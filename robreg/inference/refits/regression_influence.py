"""The derivative of a default regression's coefficients in each row's weight."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss, make_loss
from robreg.estimators.outliers.spread import size_scores
from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.estimators.regression.refined import KEPT_UP_TO
from robreg.estimators.regression.weighted import Data
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats, Ints

# A coefficient that rests on a few rows can find the loss almost flat by chance.
_LEAST_CURVATURE = 0.25
_MOST_LEVERAGE = 0.9
# Rows beyond this share of the cutoff show how many leave the fit as the spread narrows.
_EDGE = 0.5
_BAND = 1.5
_ROWS_AT_ONCE = 4096


def influence_of(
    fit: RegressionFit, data: Data, x: Floats, to_params: Floats, efficiency: float | None
) -> Floats:
    """Return the influence, (n, q * parameters), from the fit's estimating equations.

    Parameters
    ----------
    data : Data
        With any absorbed effects taken out.
    x : ndarray, (n, p)
        The predictors as they were given.
    to_params : ndarray, (1 + p, parameters)
    efficiency : float or None
        Of the weights; None if rows are just kept or dropped.
    """
    z, p, n = data.z[: data.p], data.p, len(x)
    mass = 1.0 if fit.mass is None else fit.mass
    weights = fit.screening.weights * mass
    fall = fall_of(np.asarray(fit.agreement), smooth=efficiency is not None) * mass
    curvature = weights - fall / data.q
    residuals = data.residuals(data.z, fit.effects if data.levels is None else _slopes(fit))
    whiten = geometry.factorise(data.moments(z, weights))[1] / weights.sum() ** 0.5
    if data.origin is not None:
        whiten = np.column_stack([-whiten[1:, 1:] @ data.origin[:p], whiten[1:, 1:]])
    bend, sizes = geometry.moments_of(z, curvature) * curvature.sum(), None
    if data.q == 1 and fit.planes is None:
        divided = efficiency is not None and fit.spread is not None
        moves = (fall - RULE.spread_power * weights * divided) * residuals[0]
        sizes = _Sizes(fit, data, x, residuals[0], moves, make_loss(1, efficiency or 0.95))
        bend += sizes.feedback
    left, values, right = np.linalg.svd(whiten @ bend @ whiten.T)
    reach = whiten.T @ (left / np.maximum(values, _LEAST_CURVATURE)) @ right @ whiten @ to_params

    influence, units = np.empty((n, data.q, reach.shape[1])), fit.columns.scale[p:, None]
    scores = (residuals * weights * units).T
    for rows in _chunks(n):
        leverage = z[:, rows].T @ reach[1:] + reach[0]
        influence[rows] = scores[rows, :, None] * leverage[:, None]
        if sizes is not None:
            influence[rows, 0] += sizes.equations(rows).T @ (sizes.pull.T @ reach * units)
        if fit.spread is not None and efficiency is None:
            # The engine's correction for leverage takes all errors to be of one size.
            own = weights[rows] * (geometry.apply(whiten, z[:, rows]) ** 2).sum(axis=0)
            influence[rows] /= 1 - np.minimum(own, _MOST_LEVERAGE)[:, None, None]
    return influence.reshape(n, -1)


def fall_of(agreement: Floats, *, smooth: bool = True) -> Floats:
    """Return how fast each row's weight falls with the log of its residual's size, (n,).

    A weight that drops from 1 to 0 is taken to do so over a band.
    """
    share = 1 - np.sqrt(agreement)
    if smooth:
        return 4 * share * (1 - share)
    return ((share > KEPT_UP_TO / _BAND) & (share < KEPT_UP_TO * _BAND)) / np.log(_BAND)


def _slopes(fit: RegressionFit) -> Floats:
    return np.pad(fit.effects[:, 1:], [(0, 0), (1, 0)])


class _Sizes:
    """The estimating equations of the scale and of the spread.

    Where errors are skewed or the model is wrong, they move the coefficients, and are moved back.
    `moves`, (n,), is the derivative of each row's weighted residual in the log of its error's size.

    Attributes
    ----------
    pull : ndarray, (1 + p, 1 + features)
        What a change in these equations' sums does to those of the coefficients' equations.
    feedback : ndarray, (1 + p, 1 + p)
        What that adds to the second derivative of the loss.
    """

    def __init__(
        self,
        fit: RegressionFit,
        data: Data,
        x: Floats,
        residuals: Floats,
        moves: Floats,
        loss: Loss,
    ) -> None:
        self._fit, self._x = fit, x
        weights, spread = np.asarray(fit.agreement), fit.spread
        sampling = 1.0 if data.sample_weight is None else data.sample_weight
        counted, root = np.where(weights > 0, sampling, 0.0), np.sqrt(weights)
        # A term's `growth` is its derivative in the log of the residual's size.
        squares, fall = loss.cutoff * (1 - root), fall_of(weights)
        excess = np.minimum(squares, loss.clip) - loss.clipped_mean
        self._of_scale = counted * weights * excess
        scale_growth = counted * (2 * weights * squares * (squares < loss.clip) - fall * excess)
        sizes, self._center = np.ones(len(x)), np.zeros((1, 1))
        self._of_spread = spread_growth = np.zeros(len(x))
        if spread is not None:
            center = 0.0
            for rows in _chunks(len(x)):
                sizes[rows] = spread.at(fit.features(x[rows]), RULE.least_spread**4)
                center += self._features(rows) @ counted[rows] / counted.sum()
            scores, self._center = size_scores(np.abs(residuals) / sizes, counted), np.c_[center]
            self._of_spread, leaving = counted * scores, (root < 1 - _EDGE) / (-np.log(_EDGE) / 2)
            spread_growth = counted * ((1 + scores) * (scores < scores.max()) - leaving * scores)
        free = (sizes > RULE.least_spread) & (sizes < sizes.max())
        inverse = residuals / (residuals**2 + 1e-24)
        forth = back = own = np.zeros(())
        for rows in _chunks(len(x)):
            design, features = _with_constant(data.z[: data.p, rows]), self._features(rows)
            growth = self._stacked(features, scale_growth[rows], spread_growth[rows])
            back = back + growth * inverse[rows] @ design.T
            of_spread = growth[1:] @ features.T
            features[1:] *= free[rows]
            own = own + np.vstack([growth[0] @ features.T, of_spread])
            forth = forth + design * moves[rows] @ features.T
        self.pull = forth @ np.linalg.pinv(own)
        self.feedback = self.pull @ back

    def equations(self, rows: slice) -> Floats:
        """Return these rows' terms of the equations, (1 + features, m)."""
        return self._stacked(self._features(rows), self._of_scale[rows], self._of_spread[rows])

    def _stacked(self, features: Floats, of_scale: Floats, of_spread: Floats) -> Floats:
        return np.vstack([of_scale, (features - self._center)[1:] * of_spread])

    def _features(self, rows: slice) -> Floats:
        fit, x = self._fit, self._x[rows]
        if fit.spread is None:
            return np.ones((1, len(x)))
        return _with_constant(fit.features(x)[fit.spread.effects[1:] != 0])


def _with_constant(z: Floats) -> Floats:
    return np.vstack([np.ones(z.shape[1]), z])


def _chunks(n: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, n, _ROWS_AT_ONCE))


def allowing_for_effects(influence: Floats, data: Data, weights: Floats, scheme: Scheme) -> Floats:
    """Make up for what absorbed effects take from the residuals, unless clusters hold them."""
    if data.levels is None:
        return influence
    clusterings = [scheme.units, *([] if scheme.crossed is None else scheme.crossed.T)]
    leverage = np.zeros(len(weights))
    for way in data.levels.codes:
        if not any(_nested(way, units) for units in clusterings):
            leverage += weights / (np.bincount(way, weights)[way] + 1e-300)
    return influence / np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))[:, None]


def _nested(levels: Ints, units: Ints) -> bool:
    unit_of_level = np.empty(levels.max() + 1, dtype=np.int64)
    unit_of_level[levels] = units
    return bool((unit_of_level[levels] == units).all())
