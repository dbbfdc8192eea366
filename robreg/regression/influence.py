"""The regressions' influence functions, and the test of their rank."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from robreg.exceptions import ResamplingError
from robreg.inference.least_squares import linearise_least_squares
from robreg.inference.rank import DimensionTest, RankProblem, test_rank
from robreg.inference.resampling import Linearisation, Scheme
from robreg.kernels.jit import Floats
from robreg.regression.default import LeastSquares
from robreg.regression.fitting import Data, Regression, RegressionFit
from robreg.regression.identification import Levels, is_nested
from robreg.robust.irls import Estimate, irls, make_loss
from robreg.robust.tuning import TUNING

# A weight that drops from 1 to 0 is taken to do so within this factor of the squared cutoff.
_BAND = 1.5


def linearise_regression(
    fit: RegressionFit, regression: Regression, scheme: Scheme, *, smooth: bool
) -> Linearisation:
    """Linearise the coefficients. If the weights are not `smooth`, rows were kept or dropped.

    The scale and the variance function are held fixed. They matter only under skewed errors, and
    the refits on subsets allow for them. So are the weights of the published estimators, and of
    fits of reduced rank.
    """
    weights, falls = fit.screening.weights, None
    used = len(fit.coef) + regression.intercept + (fit.absorbed.count if fit.absorbed else 0)
    if len(weights) <= used:
        raise ResamplingError("There are as many coefficients as rows, and so no standard errors.")
    # In format 2 the mass held the variance function, beside the sampling weights.
    factors = 1.0 if fit.mass is None else fit.mass / regression.weighted(np.ones(len(weights)))
    if fit.bisquare is not None:
        share = 1 - np.sqrt(fit.bisquare)  # of the squared cutoff
        near = (share > TUNING.hard_cutoff / _BAND) & (share < TUNING.hard_cutoff * _BAND)
        falls = 4 * share * (1 - share) if smooth else near / np.log(_BAND)
        falls *= factors / len(fit.intercept)
    return replace(
        linearise_weighted(fit, regression, scheme, weights * factors, falls),
        estimate=np.column_stack([*[fit.intercept] * regression.intercept, fit.coef.T]),
        df_resid=int(np.count_nonzero(weights)) - used,
    )


def linearise_weighted(
    fit: RegressionFit,
    regression: Regression,
    scheme: Scheme,
    weights: Floats | None = None,
    falls: Floats | None = None,
) -> Linearisation:
    """Linearise least squares with the rank and the effects of `fit`; by default, on all rows."""
    total = regression.weighted(np.ones(scheme.nobs) if weights is None else weights)
    x, y = _within(fit, regression, total)
    rank = None if fit.rank == min(fit.coef.shape) else fit.rank
    found = linearise_least_squares(
        x, y, regression.sample_weight, regression.intercept, weights, rank, falls
    )
    if regression.codes is None or found.design is None:
        return found
    # Effects that clusters hold cost the sandwich estimator nothing, nor do redundant ones.
    levels = Levels.number(regression.codes)
    left = np.ones(scheme.nobs)
    clusterings = [scheme.units, *([] if scheme.crossed is None else scheme.crossed.T)]
    shares = 1 / (levels.sums(total) + 1e-300) - 1 / total.sum()
    for position, way in enumerate(levels.codes):
        redundant = any(is_nested(finer, way) for finer in levels.codes[:position])
        if not redundant and not any(is_nested(way, units) for units in clusterings):
            left *= 1 - total * shares[way]
    return replace(found, design=replace(found.design, absorbed=1 - left.clip(1e-6)))


def _within(fit: RegressionFit, regression: Regression, weights: Floats) -> list[Floats]:
    """Return the predictors and the responses, less any absorbed effects under these `weights`."""
    x, y, codes = regression.x, regression.y, regression.codes
    if codes is None:
        return [x, y]
    z = Levels.number(codes).demean(fit.standardise(x, y, codes), weights)[0]
    return np.hsplit(z.T * fit.columns.scale, [x.shape[1]])


def test_slopes_rank(
    fit: RegressionFit, regression: Regression, method: str, alpha: float, **options: Any
) -> DimensionTest:
    """Test the rank of the coefficients; see `test_rank`."""
    weights, codes = fit.screening.weights, regression.codes
    fitted = regression.weighted(weights)
    sizes = fit.error_sizes(regression.x)
    x, y = map(np.ascontiguousarray, _within(fit, regression, fitted))
    data = Data(Regression(x, y, intercept=regression.intercept or codes is not None))
    if codes is not None and not options["scheme"].dependent:
        options["scheme"] = Scheme(len(weights), codes[:, 0])

    def reweighted(rank: int | None) -> Floats:
        start = Estimate(LeastSquares(data, fitted, rank), weights > 0, weights, 1, None, sizes)
        found = irls(start, make_loss(data.q), sample_weight=regression.sample_weight)
        return regression.weighted(found.weights)

    problem = RankProblem(data.z, data.p, fitted)
    if fit.planes is None:
        problem = RankProblem(
            data.z, data.p, np.maximum(reweighted(None), 1e-6 * fitted), reweighted
        )
    return test_rank(problem, method, alpha, **options)
