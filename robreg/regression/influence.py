"""The derivative of a default regression's coefficients in each row's weight."""

from __future__ import annotations

import numpy as np

from robreg.core import geometry
from robreg.inference.resampling import Blockwise
from robreg.kernels.jit import Floats
from robreg.kernels.linalg import add_moments
from robreg.regression.linear_fit import RegressionFit
from robreg.regression.weighted import Data
from robreg.robust.tuning import TUNING

# A coefficient that rests on a few rows can find the loss almost flat by chance.
_LEAST_CURVATURE = 0.25
# A weight that drops from 1 to 0 is taken to do so within this factor of the squared cutoff.
_BAND = 1.5


def influence_of(fit: RegressionFit, data: Data, to_params: Floats, *, smooth: bool) -> Blockwise:
    """Return the influence, (n, q * parameters), with the scale and variance function held fixed.

    Those two matter only under skewed errors, and the refits on subsets allow for them.

    Parameters
    ----------
    data : Data
        With any absorbed effects taken out.
    to_params : ndarray, (1 + p, parameters)
    smooth : bool
        False if rows are just kept or dropped.
    """
    z, p = data.z[: data.p], data.p
    weights = fit.screening.weights if fit.mass is None else fit.screening.weights * fit.mass
    moves = _fall_of(np.asarray(fit.bisquare), smooth=smooth)
    moves *= 1.0 if fit.mass is None else fit.mass
    residuals = data.residuals(data.z, fit.effects if data.levels is None else _slopes(fit))
    whiten = geometry.factorise(data.moments(z, weights))[1] / weights.sum() ** 0.5
    if data.origin is not None:
        whiten = np.column_stack([-whiten[1:, 1:] @ data.origin[:p], whiten[1:, 1:]])
    bend = np.zeros((p + 1, p + 1))
    add_moments(z, weights - moves / data.q, bend)
    left, values, right = np.linalg.svd(whiten @ bend @ whiten.T)
    reach = whiten.T @ (left / np.maximum(values, _LEAST_CURVATURE)) @ right @ whiten @ to_params

    residuals *= weights * fit.columns.scale[p:, None]

    def of_rows(rows: slice) -> Floats:
        influence = residuals.T[rows, :, None] * (z[:, rows].T @ reach[1:] + reach[0])[:, None]
        return influence.reshape(len(influence), -1)

    return Blockwise(of_rows, (len(weights), data.q * reach.shape[1]))


def _fall_of(bisquare: Floats, *, smooth: bool) -> Floats:
    """Return how fast each row's weight falls with the log of its residual's size, (n,)."""
    share = 1 - np.sqrt(bisquare)
    if smooth:
        return 4 * share * (1 - share)
    edge = TUNING.hard_cutoff
    return ((share > edge / _BAND) & (share < edge * _BAND)) / np.log(_BAND)


def _slopes(fit: RegressionFit) -> Floats:
    return np.pad(fit.effects[:, 1:], [(0, 0), (1, 0)])
