"""RSIMPLS as published: SIMPLS on ROBPCA's covariance, then a robust regression on the scores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.core.columns import describe_columns, require_components
from robreg.core.cutoffs import LEVEL, chi2_quantile, consistency
from robreg.core.row_space import (
    REACH,
    Axes,
    SubsetPCA,
    lengths_of,
    project,
    robust_centring,
    span_of,
)
from robreg.covariance.mcd import subset_size
from robreg.covariance.outlyingness import outlyingness
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats
from robreg.pca.robpca import central_rows, find_subspace, published_cutoff, robust_scales
from robreg.pls.diagnostics import residual_metric, screened
from robreg.pls.rsimpls import joint_order
from robreg.pls.simpls import EXACT, Components, Gauge, PLSFit, assemble, extract, require_variation

# The quantile of the residual distances under which each regression's last fit keeps a row.
LEVELS = {"mcd": 0.99, "robpca": LEVEL}


def fit_published(
    x: Floats,
    y: Floats,
    k: int,
    scale: bool,
    support: float,
    regression: str,
    rng: np.random.Generator,
    sample_weight: Floats | None = None,
) -> PLSFit:
    """Fit `k` components by RSIMPLS (Hubert and Vanden Branden, 2003).

    ROBPCA of (x, y) with k + q components gives the covariance on which SIMPLS runs. Then y is
    regressed on the scores by least squares, in the rows that their MCD keeps or that ROBPCA finds
    regular, and once more in the rows with small residuals. Sampling weights enter the moments, but
    do not choose the rows.
    """
    require_components(k, min(x.shape[1], len(x) - y.shape[1] - 2), x)
    require_variation(x, y)
    responses = describe_columns(y)
    scales = robust_scales(x) if scale else None
    centring = robust_centring(x, scales)
    varying = ~responses.constant
    # z has x and the varying responses, in canonical order and one working unit.
    standard = responses.standardise(y, varying).clip(-REACH, REACH)
    order = joint_order(centring, standard, x, y)[0]
    units = responses.scale[varying] / centring.radius
    span = span_of(centring, x, order)
    target = standard.T[order] * units
    z = np.ascontiguousarray(np.hstack([span.coordinates, target]))
    n, q = target.shape
    span = replace(span, coordinates=z[:, :-q])  # frees the copy
    h = subset_size(support, n, k + q)
    pca = SubsetPCA(z)
    mass = None if sample_weight is None else sample_weight[order]
    found = find_subspace(pca, outlyingness(z, h, rng, pca.gram), k + q, h, rng, mass=mass)

    is_x = (np.arange(z.shape[1]) < z.shape[1] - q).astype(np.float64)
    center, rotations, loadings = _x_model(found.axes, is_x, k)
    if not (k := len(rotations)) or 2 * np.count_nonzero(~z.any(axis=1)) > n:
        raise DataError(
            "The responses or the predictors are constant in most rows, which leaves the "
            "published estimator no component to find. Use refine=True."
        )
    scores, orthogonal = project(z, center, rotations, loadings, is_x)
    if regression == "mcd":
        regular = central_rows(np.hstack([scores, target / units]).T.copy(), h, rng)
    else:
        regular = found.regular(z, h / n)
    effects, residuals, regular = _reweighted(scores, target, units, regular, regression, mass)
    transform, rank = residual_metric(residuals, units)
    x_variance = np.mean(orthogonal[found.axis_rows] ** 2) + np.sum(loadings**2)

    # Back to the data's units, with zeros for the constant responses.
    to_y = np.eye(len(varying))[varying] * centring.radius
    factor = centring.factor
    vectors = span.expand(np.vstack([center, rotations, loadings])[:, :-q])
    del z, span, pca
    gauge = Gauge(
        center=centring.center + vectors[0] / factor,
        rotations=vectors[1 : k + 1] * factor,
        loadings=vectors[k + 1 :] / factor,
        factor=factor * centring.radius,
        residual_transform=to_y.T @ transform / centring.radius**2,
    )
    effects = effects @ to_y
    residuals = residuals @ to_y
    residual_cov = residuals.T @ residuals / len(residuals)
    parts = Components(
        x_mean=gauge.center,
        x_variance=x_variance / len(factor) / factor**2,  # only the total matters
        y_mean=responses.center + effects[0],
        y_variance=(effects[1:] ** 2).sum(axis=0) + residual_cov.diagonal(),
        rotations=gauge.rotations,
        loadings=gauge.loadings,
        y_loadings=effects[1:],
    )
    limits = (
        chi2_quantile(LEVEL, k) ** 0.5,
        published_cutoff(orthogonal, h / n) * centring.radius,
        chi2_quantile(LEVEL, rank) ** 0.5,
    )
    kept = np.empty(n, dtype=bool)
    kept[order] = regular
    fit = replace(assemble(parts, residual_cov, scales), published=True)
    return screened(fit, x, y, gauge, limits, kept)


def _x_model(axes: Axes, is_x: Floats, k: int) -> tuple[Floats, Floats, Floats]:
    """Return the centre, rotations and loadings of SIMPLS on the covariance that `axes` hold.

    They are zero in the responses' columns, as `is_x` is.
    """
    # The centre and a pair of points on each axis have exactly that covariance.
    half = axes.vectors * np.sqrt(axes.variances * (len(axes.vectors) + 0.5))[:, None]
    points = axes.center + np.vstack([np.zeros(len(is_x)), half, -half])
    fit = extract(points * is_x, points[:, is_x == 0], np.ones((1, len(points))), k).one(0)
    used = fit.rotations.any(axis=1)
    return fit.x_mean, fit.rotations[used], fit.loadings[used]


def _reweighted(
    scores: Floats, y: Floats, units: Floats, rows: Flags, regression: str, mass: Floats | None
) -> tuple[Floats, Floats, Flags]:
    """Regress `y` on `scores` in some `rows`, and then in those with small residuals.

    Returns the coefficients, (1 + k, q), the last rows' residuals, scaled to be consistent at the
    normal, and those rows. Only the last fit is weighted by any `mass`, (n,).
    """
    design = np.column_stack([np.ones(len(y)), scores])
    level = LEVELS[regression]
    q = len(units)
    residuals = y - design @ np.linalg.lstsq(design[rows], y[rows], rcond=None)[0]
    transform, rank = residual_metric(residuals[rows], units)
    count = rows.sum()
    limit = chi2_quantile(level, rank) * count / max(count - 1, 1)
    if regression == "mcd":
        limit *= consistency(LEVEL, scores.shape[1] + q)
    rows = lengths_of(residuals @ transform) ** 2 <= limit
    roots = 1.0 if mass is None else np.sqrt(mass[rows, None] / mass[rows].mean())
    design = design[rows] * roots
    y = y[rows] * roots
    effects = np.linalg.lstsq(design, y, rcond=None)[0]
    residuals = (y - design @ effects) * np.sqrt(consistency(level, q) * len(y) / (len(y) - 1))
    residuals[:, residuals.std(axis=0) <= EXACT * units] = 0.0
    return effects, residuals, rows
