"""Inference for MCD regression and τ regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from robreg.exceptions import ResamplingError
from robreg.inference import rank
from robreg.inference.dimension import DimensionTest
from robreg.inference.least_squares import linearise_least_squares
from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Linearisation, Scheme
from robreg.kernels.jit import Floats, Ints
from robreg.regression.fitting import Regression
from robreg.regression.influence import influence_of
from robreg.regression.linear_fit import RegressionFit
from robreg.regression.weighted import Data, LeastSquares
from robreg.robust.irls import Estimate, irls, make_loss

_MOST_LEVERAGE = 0.9


def linearise_regression(
    fit: RegressionFit, regression: Regression, smooth: bool, scheme: Scheme
) -> Linearisation:
    """Linearise the coefficients: an equation for each response, any intercept first.

    The published estimators, and fits of reduced rank, have their weights held fixed.
    """
    weights = fit.screening.weights
    fitted = weights if fit.mass is None else weights * fit.mass
    data, to_params = _within(fit, regression, fitted), _to_params(fit, regression)
    z, p = data.z, data.p
    used = p + regression.intercept + (fit.absorbed.count if fit.absorbed else 0)
    if len(weights) <= used:
        raise ResamplingError("There are as many coefficients as rows, and so no standard errors.")
    zero = -fit.columns.center[:p] / fit.columns.scale[:p]
    unsampled = fitted if data.sample_weight is None else fitted / data.sample_weight
    design = Leverage(z[:p], unsampled, zero if regression.intercept else None)
    if data.origin is not None:
        design = Leverage(z[:p] - zero[:, None], unsampled, constant=False)
    shared: dict[str, Any] = {
        "estimate": np.column_stack([*[fit.intercept] * regression.intercept, fit.coef.T]),
        "df_resid": int(np.count_nonzero(weights)) - used,
        "design": replace(design, absorbed=_leverage_of_effects(data, fitted, scheme)),
    }
    if not to_params.size:  # absorbed effects alone
        return Linearisation(influence=np.zeros((len(weights), 0)), **shared)
    if fit.bisquare is None or data.rank is not None:
        return replace(_least_squares(fit, regression, data, unsampled), **shared)
    influence = influence_of(fit, data, to_params, smooth=smooth)
    return Linearisation(influence=influence, **shared)


def linearise_classical(
    fit: RegressionFit, regression: Regression, scheme: Scheme
) -> Linearisation:
    """Linearise least squares on all rows, with the same rank and absorbed effects."""
    sampling = regression.sample_weight
    weights = np.ones(len(regression.x)) if sampling is None else sampling
    data = _within(fit, regression, weights)
    twin = _least_squares(fit, regression, data, None)
    assert twin.design is not None
    absorbed = _leverage_of_effects(data, weights, scheme)
    return replace(twin, design=replace(twin.design, absorbed=absorbed))


def _least_squares(
    fit: RegressionFit, regression: Regression, data: Data, weights: Floats | None
) -> Linearisation:
    x, y = regression.x, regression.y
    if data.levels is not None:
        x, y = np.hsplit(data.z.T * fit.columns.scale, [data.p])
    return linearise_least_squares(
        x, y, regression.sample_weight, regression.intercept, weights, data.rank
    )


def _leverage_of_effects(data: Data, weights: Floats, scheme: Scheme) -> Floats | float:
    """Return the rows' leverage from the absorbed effects that no clusters hold."""
    if data.levels is None:
        return 0.0
    clusterings = [scheme.units, *([] if scheme.crossed is None else scheme.crossed.T)]
    leverage = np.zeros(len(weights))
    ways = data.levels.codes[np.argsort(-np.diff(data.levels.edges), kind="stable")]
    for position, way in enumerate(ways):
        redundant = any(_nested(finer, way) for finer in ways[:position])
        if not redundant and not any(_nested(way, units) for units in clusterings):
            leverage += (
                weights / (np.bincount(way, weights)[way] + 1e-300) - weights / weights.sum()
            )
    return np.minimum(leverage, _MOST_LEVERAGE)


def _nested(levels: Ints, units: Ints) -> bool:
    unit_of_level = np.empty(levels.max() + 1, dtype=np.int64)
    unit_of_level[levels] = units
    return bool((unit_of_level[levels] == units).all())


def _within(fit: RegressionFit, regression: Regression, weights: Floats) -> Data:
    """Return the standardised data, less any absorbed effects under these `weights`."""
    data = regression.data(
        fit.standardise(regression.x, regression.y, regression.codes), fit.columns
    )
    data = replace(data, rank=None if fit.rank == min(fit.coef.shape) else fit.rank)
    return data if data.levels is None else replace(data, z=data.levels.demean(data.z, weights)[0])


def _to_params(fit: RegressionFit, regression: Regression) -> Floats:
    """Return the map, (1 + p, parameters), from standardised effects, but for the units of y."""
    p = len(fit.coef)
    center, scale = fit.columns.center[:p], fit.columns.scale[:p]
    to_params = np.diag(np.append(1.0, 1 / scale))
    to_params[1:, 0] = -center / scale
    return to_params[:, 1 - regression.intercept :]


def test_slopes_rank(
    fit: RegressionFit,
    regression: Regression,
    method: str = "asymptotic",
    alpha: float = 0.05,
    **options: Any,
) -> DimensionTest:
    """Test the rank of the coefficients; see `rank.test_rank`."""
    weights, sizes = fit.screening.weights, fit.error_sizes(regression.x)
    sampling = regression.sample_weight
    fitted = weights if sampling is None else weights * sampling
    data = replace(_within(fit, regression, fitted), rank=None, levels=None)
    if regression.codes is not None and not options["scheme"].dependent:
        options["scheme"] = Scheme(len(weights), regression.codes[:, 0])
    under_null = None
    if fit.planes is None:
        start = Estimate(LeastSquares.under(data, fitted), weights > 0, weights, 1.0, sizes=sizes)
        full = irls(start, make_loss(data.q), sample_weight=sampling)
        fitted = np.maximum(full.weights * (1.0 if sampling is None else sampling), 1e-6 * fitted)

        def under_null(k: int) -> Floats:
            start = replace(full, fit=full.fit.of_rank(k))
            weights = irls(start, make_loss(data.q), sample_weight=sampling).weights
            return weights if sampling is None else weights * sampling

    problem = rank.RankProblem(data.z, data.p, fitted, under_null)
    return rank.test_rank(problem, method, alpha, **options)
