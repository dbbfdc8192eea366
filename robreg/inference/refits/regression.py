"""Inference for MCD regression and τ regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.estimators.core import geometry, tau
from robreg.estimators.core.columns import WILD
from robreg.estimators.core.cutoffs import consistency
from robreg.estimators.regression.linear_fit import RESIDUAL_LEVEL, RegressionFit, effects_of_rank
from robreg.inference import rank
from robreg.inference.dimension import DimensionTest
from robreg.inference.refits.mcd import retrim
from robreg.inference.resampling import Leverage, Refit
from robreg.kernels.jit import Flags, Floats

_TRIMMING_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class _Coefficients:
    """Refits a regression under row weights, deciding anew which rows it believes."""

    fit: RegressionFit
    z: Floats
    allowed: Flags
    problem: tau.Problem | None

    def __call__(self, prior: Floats) -> Floats:
        fit, (p, q) = self.fit, self.fit.coef.shape
        full = weights = fit.screening.weights
        failed = np.zeros(len(prior), dtype=bool)
        if self.problem is not None:
            weights, failed = self.problem.resample(full, fit.rank, prior)
        elif fit.planes is None:
            count = full.sum()
            limit = fit.screening.cutoffs["residual_distance"] ** 2
            limit *= consistency(RESIDUAL_LEVEL, q) * count / max(count - p - 1, 1)
            weights = retrim(self.z, p, prior * self.allowed, full, _TRIMMING_STEPS, limit=limit)
            weights = np.maximum(weights * self.allowed, tau.REPLICATE_FLOOR * full)
        moments = geometry.moments_of_each(self.z, prior * weights)
        effects = effects_of_rank(moments, p, fit.rank)
        effects[failed] = np.nan
        center, scale = fit.columns.center, fit.columns.scale
        effects *= scale[p:, None]
        effects[..., 1:] /= scale[:p]
        effects[..., 0] += center[p:] - effects[..., 1:] @ center[:p]
        return effects


def refit_regression(fit: RegressionFit, x: Floats, y: Floats) -> Refit:
    """Return the refit of the coefficients: an equation for each response, intercept first."""
    solve, p = _coefficients(fit, x, y), x.shape[1]
    weights, zero = fit.screening.weights, -fit.columns.center[:p] / fit.columns.scale[:p]
    return Refit(
        solve=solve,
        estimate=np.column_stack([fit.intercept, fit.coef.T]),
        origin=solve(np.ones((1, len(x))))[0],
        cells=solve.z.size,
        df_resid=int(np.count_nonzero(weights)) - p - 1,
        design=Leverage(solve.z[:p], weights, zero),
    )


def test_dimension(
    fit: RegressionFit,
    x: Floats,
    y: Floats,
    method: str = "asymptotic",
    alpha: float = 0.05,
    **options: Any,
) -> DimensionTest:
    """Test the rank of the coefficients; see `rank.test_rank`."""
    data = _coefficients(fit, x, y)
    problem = rank.RankProblem.robustly(data.z, x.shape[1], fit.screening.weights, data.problem)
    return rank.test_rank(problem, method, alpha, **options)


def _coefficients(fit: RegressionFit, x: Floats, y: Floats) -> _Coefficients:
    z, p = fit.columns.standardise_pair(x, y), x.shape[1]
    allowed, problem = fit.columns.first(p).tied_distance(x) <= WILD, None
    if fit.tau_options is not None and fit.planes is None:
        problem = tau.regression_problem(z, p, allowed.astype(float), *fit.tau_options.tolist())
    return _Coefficients(fit=fit, z=z, allowed=allowed, problem=problem)
