"""τ multivariate regression (García Ben, Martínez and Yohai), of full or reduced rank."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.core import tau
from robreg.core.geometry import canonical_sample
from robreg.covariance import mcd_search
from robreg.regression.fitting import (
    Regression,
    Weighting,
    fit_regression,
    refuse_binary,
    usable_rows,
)
from robreg.regression.linear_fit import RegressionFit
from robreg.regression.weighted import Data
from robreg.robust.screening import find_fences, reach_of, robust_distances

_RANDOM_STARTS = 100


def fit_published_tau(
    regression: Regression, efficiency: float, breakdown: float, rng: np.random.Generator
) -> RegressionFit:
    """Return the least τ objective reached from the central rows and from random subsets."""
    refuse_binary(regression)

    def decide(data: Data) -> Weighting:
        z, p, usable = data.z, data.p, usable_rows(data)
        problem = tau.make_problem(z, 0, p, np.ones(z.shape[1]), efficiency, breakdown)
        rank, jitter = data.q if data.rank is None else data.rank, find_fences(z).jitter
        rows = canonical_sample(z, usable, mcd_search.sample_size(len(z)))
        sample = replace(problem, z=z.take(rows, axis=1), active=np.ones(len(rows)))
        subsets = mcd_search.random_subsets(len(rows), len(z) + 2, _RANDOM_STARTS, rng)
        safe = robust_distances(z, usable, jitter)[rows] <= 1
        start = np.zeros(len(usable))
        start[rows] = sample.search(np.vstack([safe, subsets]), rank).weights
        weights = problem.solve(start, rank).weights
        if data.sample_weight is not None:
            weights = problem.solve(weights, rank, tau.ROUGH, data.sample_weight).weights
        distances = robust_distances(z[:p], usable, jitter[:p])
        central = usable & (distances <= reach_of(distances, usable, p))
        return Weighting(weights=weights, central=central)

    return fit_regression(regression, decide, "TauRegression")
