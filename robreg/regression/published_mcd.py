"""MCD regression (Rousseeuw, Van Aelst, Van Driessen and Agulló, 2004)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from robreg.core import geometry
from robreg.core.columns import WILD, Columns, DegenerateError, fit_around_degeneracy
from robreg.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.covariance import mcd
from robreg.kernels.jit import Flags, Floats
from robreg.regression.fitting import (
    Regression,
    Weighting,
    fit_regression,
    refuse_binary,
    usable_rows,
)
from robreg.regression.linear_fit import RESIDUAL_LEVEL, RegressionFit
from robreg.regression.weighted import Data

_MEDIAN_STEPS = 10


def fit_published_mcd(
    regression: Regression, support: float, rng: np.random.Generator
) -> RegressionFit:
    """Fit a joint MCD of predictors and responses, then least squares on the rows that it fits."""
    refuse_binary(regression)

    def attempt(columns: Columns) -> RegressionFit:
        decide = partial(_decide, columns, support, rng)
        return fit_regression(regression, decide, "MCDRegression", columns)

    fit, of_x = fit_around_degeneracy(regression.x, attempt)
    if fit.exact_fit is not None or of_x is None:
        return fit
    normals = np.pad(of_x.normals, ((0, 0), (0, regression.y.shape[1])))
    return replace(fit, exact_fit=replace(of_x, normals=normals))


def _decide(columns: Columns, support: float, rng: np.random.Generator, data: Data) -> Weighting:
    z, p, q = data.z, data.p, data.q
    standard = replace(columns, center=np.zeros(p), scale=np.ones(p))
    levels = standard.groupings(np.ascontiguousarray(z[:p].T))
    continuous = z[np.append(~columns.tied, np.ones(q, dtype=bool))]
    allowed = np.abs(z[:p][columns.tied]).max(axis=0, initial=0.0) <= WILD
    usable, (k, n) = usable_rows(data) & allowed, continuous.shape
    # As many rows are trimmed as if all took part, but never more than half.
    count, trimmed = int(allowed.sum()), n - mcd.subset_size(support, n, k)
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
    return Weighting(weights=weights, central=central)


def _allowing_for_groups(
    levels: Floats, z: Floats, usable: Flags, choose: Callable[[Floats], Flags]
) -> Flags:
    """Apply `choose`, which picks regular rows, to the residuals of `z` on bounded `levels`.

    The residuals come from a median regression. It has no leverage points to fear, and it fits
    a level however few its rows. A second pass uses what the first has found.
    """
    m, keep = len(levels), usable
    if m == 0:
        return choose(z)
    both = np.vstack([levels, z])
    transform = np.eye(len(z), len(both) + 1, m + 1)
    for _ in range(2):
        trust, metric = np.where(keep, 1.0, 0.01 * usable), transform[:, m + 1 :]
        for _ in range(_MEDIAN_STEPS):
            squares = geometry.squared_distances(both, transform)
            typical = max(float(np.median(squares[usable])), 1e-20)
            weights = trust / np.sqrt(np.maximum(squares / typical, 1.0))
            effects = geometry.least_squares(geometry.moments_of(both, weights), m)
            transform = np.hstack([-metric @ effects, metric])
        keep = choose(z - geometry.apply(effects, levels))
        transform = geometry.whitening(both, keep)[m:]
    return keep
