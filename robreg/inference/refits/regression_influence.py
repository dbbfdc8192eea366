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
from robreg.inference.resampling import Blockwise
from robreg.kernels.jit import Floats
from robreg.kernels.linalg import add_moments

# A coefficient that rests on a few rows can find the loss almost flat by chance.
_LEAST_CURVATURE = 0.25
# Rows beyond this share of the cutoff show how many leave the fit as the spread narrows.
_EDGE = 0.5
_BAND = 1.5
_ROWS_AT_ONCE = 1024


def influence_of(
    fit: RegressionFit, data: Data, x: Floats, to_params: Floats, efficiency: float | None
) -> Blockwise:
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
    z, p, n, smooth = data.z[: data.p], data.p, len(x), efficiency is not None
    weights = fit.screening.weights if fit.mass is None else fit.screening.weights * fit.mass
    moves = fall_of(np.asarray(fit.agreement), smooth=smooth)
    moves *= 1.0 if fit.mass is None else fit.mass
    residuals = data.residuals(data.z, fit.effects if data.levels is None else _slopes(fit))
    whiten = geometry.factorise(data.moments(z, weights))[1] / weights.sum() ** 0.5
    if data.origin is not None:
        whiten = np.column_stack([-whiten[1:, 1:] @ data.origin[:p], whiten[1:, 1:]])
    bend, sizes = np.zeros((p + 1, p + 1)), None
    add_moments(z, weights - moves / data.q, bend)
    if data.q == 1 and fit.planes is None:
        moves *= residuals[0]
        sizes = _Sizes(fit, data, x, residuals[0], moves, make_loss(1, efficiency or 0.95))
        bend += sizes.feedback
    left, values, right = np.linalg.svd(whiten @ bend @ whiten.T)
    reach = whiten.T @ (left / np.maximum(values, _LEAST_CURVATURE)) @ right @ whiten @ to_params

    units = fit.columns.scale[p:, None]
    residuals *= weights * units

    def of_rows(rows: slice) -> Floats:
        influence = residuals.T[rows, :, None] * (z[:, rows].T @ reach[1:] + reach[0])[:, None]
        if sizes is not None:
            influence[:, 0] += sizes.equations(rows).T @ (sizes.pull.T @ reach * units)
        return influence.reshape(len(influence), -1)

    return Blockwise(of_rows, (n, data.q * reach.shape[1]))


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
        agreement, spread, n = np.asarray(fit.agreement), fit.spread, len(x)
        sampling = 1.0 if data.sample_weight is None else data.sample_weight
        counted, sizes, center = np.where(agreement > 0, sampling, 0.0), np.ones(n), np.zeros(1)
        if spread is not None:
            for rows in _chunks(n):
                sizes[rows] = spread.at(fit.features(x[rows]), RULE.least_spread**4)
                center = center + self._features(rows) @ counted[rows]
        free = (sizes > RULE.least_spread) & (sizes < sizes.max())
        scores = size_scores(np.divide(np.abs(residuals), sizes, out=sizes), counted)
        capped, self._center = scores == scores.max(), center[:, None] / counted.sum()
        self._of_scale, self._of_spread = sizes, scores  # overwritten below, block by block
        forth = back = own = np.zeros(())
        for rows in _chunks(n):
            weight, count, score = agreement[rows], counted[rows], scores[rows]
            share = 1 - np.sqrt(weight)
            squares, leaving = loss.cutoff * share, (share > _EDGE) / (-np.log(_EDGE) / 2)
            excess = np.minimum(squares, loss.clip) - loss.clipped_mean
            design, features = _with_constant(data.z[: data.p, rows]), self._features(rows)
            # The derivatives of the equations' terms in the log of the residual's size.
            growth = count * self._stacked(
                features,
                2 * weight * squares * (squares < loss.clip) - fall_of(weight) * excess,
                (1 + score) * ~capped[rows] - leaving * score,
            )
            back = back + growth * (residuals[rows] / (residuals[rows] ** 2 + 1e-24)) @ design.T
            of_spread = growth[1:] @ features.T
            features[1:] *= free[rows]
            own = own + np.vstack([growth[0] @ features.T, of_spread])
            forth = forth + design * moves[rows] @ features.T
            self._of_scale[rows], self._of_spread[rows] = count * weight * excess, count * score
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
