"""The published estimators: τ multivariate regression, and MCD regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from robreg.core import geometry, tau
from robreg.core.columns import WILD, DegenerateError, fit_around_degeneracy
from robreg.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.covariance import mcd, mcd_search
from robreg.exceptions import ColumnError
from robreg.kernels.jit import Flags, Floats
from robreg.regression.default import LeastSquares
from robreg.regression.fitting import (
    RESIDUAL_LEVEL,
    Data,
    Regression,
    RegressionFit,
    Weighting,
    fit_regression,
)
from robreg.robust.irls import huber_start, make_loss
from robreg.robust.screening import find_fences, robust_distances
from robreg.robust.tuning import TUNING

_RANDOM_STARTS = 100


def fit_published_tau(
    regression: Regression, efficiency: float, breakdown: float, rng: np.random.Generator
) -> RegressionFit:
    """Minimise log|Σ| + q log τ²(d₁, ..., dₙ), for the residuals' Mahalanobis distances dᵢ under Σ.

    This is τ multivariate regression (García Ben, Martínez and Yohai, 2006), of full or reduced
    rank. The starts are the central rows, and random subsets of a sample of the rows.
    """
    _refuse_binary(regression)

    def weigh(data: Data) -> Weighting:
        z, p, usable, given = data.z, data.p, data.usable, data.given
        problem = tau.make_problem(z, 0, p, np.ones(len(usable)), efficiency, breakdown)
        rank = data.q if given.rank is None else given.rank
        jitter = find_fences(z).jitter
        rows = geometry.canonical_sample(z, usable, mcd_search.sample_size(len(z)))
        sample = replace(problem, z=z.take(rows, axis=1), active=np.ones(len(rows)))
        subsets = mcd_search.random_subsets(len(rows), len(z) + 2, _RANDOM_STARTS, rng)
        central = robust_distances(z, usable, jitter)[0][rows] <= 1
        start = np.zeros(len(usable))
        start[rows] = sample.search(np.vstack([central, subsets]), rank).weights
        weights = problem.solve(start, rank).weights
        if given.sample_weight is not None:
            weights = problem.solve(weights, rank, tau.ROUGH, given.sample_weight).weights
        return Weighting(weights, usable & robust_distances(z[:p], usable, jitter[:p])[1])

    return fit_regression(regression, weigh, "TauRegression")


def fit_published_mcd(
    regression: Regression, support: float, rng: np.random.Generator
) -> RegressionFit:
    """Fit MCD regression (Rousseeuw, Van Aelst, Van Driessen and Agulló, 2004).

    The first slopes are Σₓₓ⁻¹ Σₓᵧ, from the reweighted MCD of predictors and responses together.
    The final ones are least squares on the rows whose residuals from those are not outlying.
    """
    _refuse_binary(regression)
    weigh = partial(_mcd_weights, support, rng)
    attempt = partial(fit_regression, regression, weigh, "MCDRegression")
    fit, of_x = fit_around_degeneracy(regression.x, attempt)
    if fit.exact_fit is not None or of_x is None:
        return fit
    normals = np.pad(of_x.normals, ((0, 0), (0, len(fit.intercept))))
    return replace(fit, exact_fit=replace(of_x, normals=normals))


def _refuse_binary(regression: Regression) -> None:
    if any(regression.binary) and np.ptp(regression.y, axis=0).all():
        raise ColumnError(
            "The response {columns} is binary, and the published estimator would take its rarer "
            "value for outliers. Leave out refine=False to fit the linear probability model.",
            [regression.binary.index(True)],
            "endog",
        )


def _mcd_weights(support: float, rng: np.random.Generator, data: Data) -> Weighting:
    z, p, q, x = data.z, data.p, data.q, data.given.x
    of_x = data.columns.first(p)
    continuous = z[~data.columns.tied]
    levels = of_x.groupings(x)
    allowed = of_x.tied_distance(x) <= WILD
    usable = data.usable & allowed
    k, n = continuous.shape
    # As many rows are trimmed as if all took part, but never more than half.
    count = int(allowed.sum())
    trimmed = n - mcd.subset_size(support, n, k)
    h = min(max(count - trimmed, (count + k + 1) // 2), int(usable.sum()))

    def choose(residuals: Floats) -> Flags:
        found = mcd.concentrate(residuals.compress(allowed, axis=1), h, usable[allowed], rng)
        keep = allowed.copy()
        keep[allowed] = found.weights > 0
        if found.planes is not None and found.planes.variables[0] < k - q:
            raise DegenerateError(found.planes.variables[found.planes.variables < k - q], keep)
        return keep

    central = _allowing_for_groups(levels, continuous, usable, choose)
    weights = data.with_full_rank(central.astype(float))
    transform = geometry.whitening(z, weights)
    if transform.diagonal(1)[p:].all():
        kept = weights.sum()
        df = max(kept - p - 1, 1.0)
        # A row left out is predicted from the others of its level, which may be few.
        leverage = 1 + geometry.squared_distances(levels, geometry.whitening(levels, weights))
        variance = 1 + np.minimum(leverage / kept, 1.0) * (1 - weights)
        limit = predictive_quantile(RESIDUAL_LEVEL, q, df) * consistency(LEVEL, k) * kept / df
        fitting = geometry.squared_distances(z, transform[p:]) <= limit * variance
        weights = (fitting & allowed).astype(float)
    return Weighting(weights, central)


def _allowing_for_groups(
    levels: Floats, z: Floats, usable: Flags, choose: Callable[[Floats], Flags]
) -> Flags:
    """Apply `choose`, which picks regular rows, to the residuals of `z` on bounded `levels`.

    The residuals come from a median regression. It has no leverage points to fear, and it fits
    a level however few its rows. A second pass uses what the first has found.
    """
    if not len(levels):
        return choose(z)
    data = Data(Regression(levels.T.copy(), z.T.copy()))
    keep = usable
    for _ in range(2):
        prior = np.where(keep, 1.0, TUNING.outer_weight * usable)
        fit = huber_start(LeastSquares(data, prior), usable, prior, make_loss(len(z))).fit
        white = geometry.apply(fit.transform, fit.z)
        keep = choose(np.linalg.inv(fit.transform[:, -len(z) :]) @ white)
    return keep
