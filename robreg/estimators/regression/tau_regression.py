"""τ multivariate regression (García Ben, Martínez and Yohai), of full or reduced rank."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.estimators.core import geometry, tau
from robreg.estimators.core.cutoffs import chi2_quantile, consistency, predictive_quantile
from robreg.estimators.core.row_order import canonical_sample
from robreg.estimators.covariance import mcd_search
from robreg.estimators.outliers.screen import DegenerateError, screen_rows
from robreg.estimators.regression.linear_fit import (
    RESIDUAL_LEVEL,
    Data,
    RegressionFit,
    Verdict,
    fit_regression,
)
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats

_RANDOM_STARTS = 30
_TRIMMING_STEPS = 2
# By what factor in scale a fit must beat a safer one. Outliers that lie together can bring a
# wrong fit's scale somewhat below the right one's, but only a failed start leaves it far below.
_MARGIN_WITHIN_SCREEN = 1.25
_MARGIN_BEYOND_SCREEN = 3.0


def fit_tau_regression(
    x: Floats,
    y: Floats,
    rank: int | None,
    efficiency: float,
    breakdown: float,
    rng: np.random.Generator,
) -> RegressionFit:
    """Regress `y`, (n, q), on `x`, (n, p), with coefficients of at most `rank`.

    This is the minimum reached from an S-estimate, as in MM-estimation. The global minimum of
    an efficient τ-scale can be the fit through the bad leverage points.
    """
    p, q = x.shape[1], y.shape[1]
    if rank is not None and rank > min(p, q):
        raise DataError(f"rank={rank} is too high for {p} predictors and {q} responses.")

    def decide(data: Data) -> Verdict:
        problem = tau.regression_problem(
            data.z, p, data.allowed.astype(float), efficiency, breakdown
        )
        central = screen_rows(data.stacked, data.n_tied, data.usable, rng)
        start = data.with_full_rank(_s_estimate(problem.as_s_estimator(), data, central, rng))
        solution = _with_good_leverage(problem, data, problem.solve(start, q))
        if rank is not None and rank < problem.n_responses and not solution.exact:
            solution = problem.solve(solution.weights, rank)
        weights = data.with_full_rank(solution.weights)
        return Verdict(weights=weights, fitting=_fitting(data, solution), central=central)

    return fit_regression(x, y, decide, "TauRegression", rank, np.array([efficiency, breakdown]))


def _with_good_leverage(problem: tau.Problem, data: Data, solution: tau.Solution) -> tau.Solution:
    """Try the fit with the far rows that it misses by no more than its own error out there."""
    if solution.exact:
        return solution
    x, weights, q = data.z[: data.p], solution.weights, problem.n_responses
    leverage = geometry.squared_distances(x, geometry.whitening(x, weights)) / weights.sum()
    squares = geometry.squared_distances(data.z, solution.transform) * solution.factor
    within = squares <= chi2_quantile(RESIDUAL_LEVEL, q) * (1 + leverage)
    back = within & (leverage > 1) & (weights == 0) & data.usable
    if not back.any():
        return solution
    return min(solution, problem.solve(weights + back, q), key=lambda found: found.objective)


def _fitting(data: Data, solution: tau.Solution) -> Flags:
    """Return the rows from which to estimate the errors' covariance.

    The τ-scale counts every outlier as a large residual, so it would overstate that.
    """
    rows = solution.weights > 0
    if solution.exact:
        return rows
    residuals = geometry.apply(solution.transform, data.z)
    for _ in range(_TRIMMING_STEPS):
        count = int(rows.sum())
        df = max(count - data.p - 1, 1)
        limit = predictive_quantile(RESIDUAL_LEVEL, len(residuals), df) * count / df
        squares = geometry.squared_distances(residuals, geometry.whitening(residuals, rows))
        rows = (squares <= limit * consistency(RESIDUAL_LEVEL, len(residuals))) & data.allowed
    return rows


def _s_estimate(
    problem: tau.Problem, data: Data, central: Flags, rng: np.random.Generator
) -> Floats:
    """Return 1 for the rows that an S-estimate fits, else 0."""
    z, q = data.z, problem.n_responses
    try:
        joint = screen_rows(data.with_responses(z[data.p :]), data.n_tied, central, rng)
    except DegenerateError as exact:
        joint = exact.rows
    positions = canonical_sample(z, data.usable, mcd_search.sample_size(len(z)))
    sample = replace(problem, z=z.take(positions, axis=1), active=np.ones(len(positions)))
    screened = replace(sample, active=data.with_full_rank(central.astype(float))[positions])

    def better(among: tau.Problem, start: Floats, margin: float) -> tau.Solution:
        safer = among.solve(start, q, tau.ROUGH)
        rows = np.flatnonzero(among.active)
        starts = np.tile(among.active, (_RANDOM_STARTS + 1, 1))
        starts[1:, rows] = mcd_search.random_subsets(len(rows), len(z) + 2, _RANDOM_STARTS, rng)
        rival = among.search(starts, q)
        if safer.exact and safer.weights.sum() < (1 - among.tuning.breakdown) * len(rows) / 2:
            return rival
        return rival if rival.objective < safer.objective - 2 * q * np.log(margin) else safer

    best = better(
        screened, data.with_full_rank(joint.astype(float))[positions], _MARGIN_WITHIN_SCREEN
    )
    if screened.active.mean() < 0.95:
        best = better(sample, best.weights, _MARGIN_BEYOND_SCREEN)
    if best.exact and (planes := sample.hyperplanes(best.weights)):
        return (planes.hold(z) & data.allowed).astype(float)
    fitted = geometry.squared_distances(z, best.transform) <= problem.tuning.c1**2
    return (fitted & data.usable).astype(float)
