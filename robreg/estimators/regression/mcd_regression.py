"""MCD regression (Rousseeuw, Van Aelst, Van Driessen and Agulló, 2004)."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.estimators.covariance import mcd
from robreg.estimators.outliers.screen import DegenerateError, choose_allowing_for_groups
from robreg.estimators.regression.linear_fit import (
    RESIDUAL_LEVEL,
    Data,
    RegressionFit,
    Verdict,
    fit_regression,
)
from robreg.kernels.jit import Flags, Floats


def fit_mcd_regression(
    x: Floats, y: Floats, support: float, rng: np.random.Generator
) -> RegressionFit:
    """Regress `y`, (n, q), on `x`, (n, p): a joint MCD, then least squares on the rows it fits."""
    return fit_regression(x, y, lambda data: _decide(data, support, rng), "MCDRegression")


def _decide(data: Data, support: float, rng: np.random.Generator) -> Verdict:
    z, p = data.z, data.p
    q = len(z) - p
    central = _joint_mcd(data, z[p:], support, rng)
    weights = data.with_full_rank(central.astype(float))
    many_valued = data.columns.tied & ~data.columns.discrete
    if many_valued.any():
        # Their groupings say only whether they are at their commonest value; y needs the slopes.
        slopes = geometry.least_squares(geometry.moments_of(z, weights), p)[:, 1:]
        central = _joint_mcd(data, z[p:] - (slopes * many_valued) @ z[:p], support, rng)
        weights = data.with_full_rank(central.astype(float))

    transform = geometry.whitening(z, weights)
    if transform.diagonal(1)[p:].all():
        count = weights.sum()
        df = max(count - p - 1, 1.0)
        variance = consistency(LEVEL, len(z) - data.n_tied) * count / df
        # A row left out is predicted from the others of its level, which may be few.
        levels = data.stacked[: data.n_tied]
        leverage = (
            1 + geometry.squared_distances(levels, geometry.whitening(levels, weights))
        ) / count
        variance *= 1 + np.minimum(leverage, 1.0) * (1 - weights)
        limit = predictive_quantile(RESIDUAL_LEVEL, q, df) * variance
        fitting = (geometry.squared_distances(z, transform[p:]) <= limit) & data.allowed
        weights = data.with_full_rank(fitting.astype(float))
    return Verdict(weights=weights, fitting=weights > 0, central=central)


def _joint_mcd(data: Data, responses: Floats, support: float, rng: np.random.Generator) -> Flags:
    """Return the rows that the reweighted MCD of the continuous predictors and responses keeps."""
    z = data.with_responses(responses)
    continuous, n = data.p - data.n_tied, z.shape[1]
    size = mcd.subset_size(support, n, len(z) - data.n_tied)
    rows = data.allowed
    # As many rows are trimmed as if all took part, but never more than half.
    count = int(rows.sum())
    h = min(
        max(count - (n - size), (count + len(z) - data.n_tied + 1) // 2), int(data.usable.sum())
    )

    def choose(residuals: Floats) -> Flags:
        allowed = residuals if rows.all() else residuals.compress(rows, axis=1)
        found, keep = mcd.concentrate(allowed, h, data.usable[rows], rng), rows.copy()
        keep[rows] = found.weights > 0
        if found.planes is not None and found.planes.variables[0] < continuous:
            variables = found.planes.variables
            raise DegenerateError(variables[variables < continuous], keep)
        return keep

    return choose_allowing_for_groups(z, data.n_tied, data.usable, choose)
