"""The derivative of a default regression's coefficients in each row's weight."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.spread import size_scores
from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.estimators.regression.weighted import Data
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats, Ints

# A coefficient that rests on a few rows can find the loss almost flat by chance.
_LEAST_CURVATURE = 0.25
_MOST_LEVERAGE = 0.9
_ROWS_AT_ONCE = 4096


def influence_of(
    fit: RegressionFit, data: Data, x: Floats, to_params: Floats, *, smooth: bool
) -> Floats:
    """Return the influence, (n, q * parameters), from the fit's estimating equations.

    Parameters
    ----------
    data : Data
        With any absorbed effects taken out.
    x : ndarray, (n, p)
        The predictors as they were given.
    to_params : ndarray, (1 + p, parameters)
    smooth : bool
        Whether the weights are the bisquare's, and so move with the errors' estimated size.
    """
    z, p, n = data.z[: data.p], data.p, len(x)
    mass = 1.0 if fit.mass is None else fit.mass
    weights, curvature = fit.screening.weights * mass, np.asarray(fit.curvature) * mass
    residuals = data.residuals(data.z, fit.effects if data.levels is None else _slopes(fit))
    whiten = geometry.factorise(data.moments(z, weights))[1] / weights.sum() ** 0.5
    if data.origin is not None:
        whiten = np.column_stack([-whiten[1:, 1:] @ data.origin[:p], whiten[1:, 1:]])
    bend, sizes = geometry.moments_of(z, curvature) * curvature.sum(), None
    if smooth and data.q == 1 and fit.planes is None:
        sizes = _Sizes(fit, data, x, residuals[0])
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
        elif fit.spread is not None and not smooth:
            # The engine's correction for leverage takes all errors to be of one size.
            own = weights[rows] * (geometry.apply(whiten, z[:, rows]) ** 2).sum(axis=0)
            influence[rows] /= np.sqrt(1 - np.minimum(own, _MOST_LEVERAGE))[:, None, None]
    return influence.reshape(n, -1)


def _slopes(fit: RegressionFit) -> Floats:
    return np.pad(fit.effects[:, 1:], [(0, 0), (1, 0)])


class _Sizes:
    """The scale and the spread, as one equation: kept residuals have the size predicted for them.

    Where errors are skewed or the model is wrong, they move the coefficients, and are moved back.

    Attributes
    ----------
    pull : ndarray, (1 + p, 1 + features)
        What a change in this equation's sum does to that of the coefficients' equation.
    feedback : ndarray, (1 + p, 1 + p)
        What that adds to the second derivative of the loss.
    """

    def __init__(self, fit: RegressionFit, data: Data, x: Floats, residuals: Floats) -> None:
        self._fit, self._x = fit, x
        weights, spread = fit.screening.weights, fit.spread
        root, mass = np.sqrt(weights), 1.0 if fit.mass is None else fit.mass
        counted = (weights > 0) * (1.0 if data.sample_weight is None else data.sample_weight)
        sizes = np.ones(len(x))
        if spread is not None:
            for rows in _chunks(len(x)):
                sizes[rows] = spread.at(fit.features(x[rows]), RULE.least_spread**4)
        free = (sizes > RULE.least_spread) & (sizes < sizes.max())
        ratios = np.abs(residuals) / sizes
        self._scores = size_scores(ratios, counted) * counted
        slopes = counted * np.sign(residuals) / sizes / np.average(ratios, weights=counted)
        moves = (4 * root * (1 - root) - weights * (spread is not None)) * mass * residuals
        forth = back = own = np.zeros(())
        for rows in _chunks(len(x)):
            design, features = _with_constant(data.z[: data.p, rows]), self._features(rows)
            own = own + features * (counted + self._scores)[rows] @ features.T
            back = back + features * slopes[rows] @ design.T
            features[1:] *= free[rows]
            forth = forth + design * moves[rows] @ features.T
        self.pull = forth @ np.linalg.pinv(own, hermitian=True)
        self.feedback = self.pull @ back

    def equations(self, rows: slice) -> Floats:
        """Return these rows' terms of the equation, (1 + features, m)."""
        return self._features(rows) * self._scores[rows]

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
