"""Inference for MCD regression and τ regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from robreg.estimators.core import tau
from robreg.estimators.core.columns import WILD
from robreg.estimators.core.cutoffs import consistency
from robreg.estimators.outliers.loss import make_loss
from robreg.estimators.outliers.rule import Candidate, settle
from robreg.estimators.regression.fitting import Regression
from robreg.estimators.regression.linear_fit import RESIDUAL_LEVEL, RegressionFit
from robreg.estimators.regression.refined import with_rank
from robreg.estimators.regression.weighted import Data, Weighted
from robreg.exceptions import ResamplingError
from robreg.inference import rank
from robreg.inference.dimension import DimensionTest
from robreg.inference.leverage import Leverage
from robreg.inference.refits.least_squares import refit_least_squares
from robreg.inference.refits.mcd import retrim
from robreg.inference.refits.regression_influence import allowing_for_effects, fall_of, influence_of
from robreg.inference.resampling import Refit, Scheme
from robreg.kernels.jit import Flags, Floats

_TRIMMING_STEPS = 3


def refit_regression(
    fit: RegressionFit, regression: Regression, settings: Mapping[str, Any], scheme: Scheme
) -> Refit:
    """Return the refit of the coefficients: an equation for each response, any intercept first.

    The defaults are linearised. The published estimators decide anew which rows they believe.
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
        "design": design,
    }
    if not to_params.size:  # absorbed effects alone
        return Refit(influence=np.zeros((len(weights), 0)), **shared)
    if fit.agreement is not None and data.rank is None:
        influence = influence_of(fit, data, regression.x, to_params, settings.get("efficiency"))
        return Refit(influence=allowing_for_effects(influence, data, fitted, scheme), **shared)
    if fit.agreement is not None:
        gain = 1 / (1 - fall_of(fit.agreement).sum() / (data.q * weights.sum()))
        solve = _Refitted(data, fit, to_params, fitted, gain)
    else:
        allowed = fit.columns.first(p).tied_distance(regression.x) <= WILD
        solve = _Published(data, fit, to_params, weights, 1.0, allowed, settings)
    return Refit(solve=solve, origin=solve(np.ones((1, len(weights))))[0], cells=z.size, **shared)


def refit_classical(fit: RegressionFit, regression: Regression, scheme: Scheme) -> Refit:
    """Return the refit of least squares on all rows, with the same rank and absorbed effects."""
    x, y, sampling = regression.x, regression.y, regression.sample_weight
    weights = np.ones(len(x)) if sampling is None else sampling
    data = _within(fit, regression, weights)
    if data.levels is not None:
        x, y = np.hsplit(data.z.T * fit.columns.scale, [data.p])
    twin = refit_least_squares(x, y, sampling, regression.intercept)
    if data.rank is not None:
        solve = _Refitted(data, fit, _to_params(fit, regression), weights, 1.0)
        return replace(twin, solve=solve, influence=None, estimate=solve(weights[None] ** 0)[0])
    influence = allowing_for_effects(np.asarray(twin.influence), data, weights, scheme)
    return replace(twin, influence=influence)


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


@dataclass(frozen=True)
class _Refitted:
    """Least squares under fixed `weights`. The `gain` stands in for the change in those."""

    data: Data
    fit: RegressionFit
    to_params: Floats
    weights: Floats
    gain: float

    def __call__(self, prior: Floats) -> Floats:
        data, columns = self.data, self.fit.columns
        effects = np.full((len(prior), data.q, data.p + 1), np.nan)
        for replicate, weights in zip(effects, self._weights(prior), strict=True):
            if weights.any():
                replicate[:] = data.solve(data.moments(data.z, weights))
        effects *= columns.scale[data.p :, None]
        effects[..., 0] += columns.center[data.p :]
        return effects @ self.to_params * self.gain

    def _weights(self, prior: Floats) -> Floats:
        return prior * self.weights


@dataclass(frozen=True)
class _Published(_Refitted):
    allowed: Flags
    settings: Mapping[str, Any]

    def _weights(self, prior: Floats) -> Floats:
        fit, z, p, full = self.fit, self.data.z, self.data.p, self.weights
        allowed, settings = self.allowed.astype(float), self.settings
        prior = prior if fit.mass is None else prior * fit.mass
        if fit.planes is not None:
            weights = full
        elif "efficiency" in settings:
            tuning = settings["efficiency"], settings["breakdown"]
            problem = tau.make_problem(z, 0, p, allowed, *tuning)
            weights, failed = problem.resample(full, fit.rank, prior)
            weights[failed] = 0.0
        else:
            count = full.sum()
            limit = fit.screening.cutoffs["residual_distance"] ** 2
            limit *= consistency(RESIDUAL_LEVEL, self.data.q) * count / max(count - p - 1, 1)
            weights = retrim(z, p, prior * allowed, full, _TRIMMING_STEPS, limit=limit)
            weights = np.maximum(weights * allowed, tau.REPLICATE_FLOOR * full)
        return prior * weights


@dataclass(frozen=True)
class _UnderNull:
    """Weighs the rows under a lower rank, as `tau.Problem.weights_under_null` does."""

    data: Data
    full: Candidate[Weighted]

    def weights_under_null(self, full: Floats, rank: int) -> Floats:
        loss = make_loss(self.data.q)
        null = settle(with_rank(self.full, replace(self.data, rank=rank), loss), loss)
        return np.maximum(null.weights * null.population, 0.1 * full)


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
    robust = None
    if fit.planes is None:
        full = Candidate(Weighted.under(data, fitted), weights > 0, weights, 1.0, sizes, sampling)
        full = settle(full.under(sizes, make_loss(data.q)), make_loss(data.q))
        fitted = np.maximum(full.weights * full.population, 1e-6 * fitted)
        robust = cast(tau.Problem, _UnderNull(data, full))
    problem = rank.RankProblem(z=data.z, r=data.p, weights=fitted, robust=robust)
    return rank.test_rank(problem, method, alpha, **options)
