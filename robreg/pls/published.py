"""RSIMPLS as published: SIMPLS on ROBPCA's covariance, then a robust regression on the scores."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from robreg.core.columns import Columns, describe_columns, require_components
from robreg.core.cutoffs import LEVEL, chi2_quantile, consistency
from robreg.core.geometry import canonical_order
from robreg.core.row_space import (
    REACH,
    Axes,
    Centring,
    Span,
    SubsetPCA,
    lengths_of,
    project,
    robust_centring,
    span_of,
)
from robreg.covariance.mcd import subset_size
from robreg.covariance.outlyingness import outlyingness
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pca.robpca import (
    central_rows,
    find_subspace,
    published_cutoff,
    robust_scales,
)
from robreg.pls.screening import screened
from robreg.pls.simpls import (
    EXACT,
    Components,
    Gauge,
    PLSFit,
    Stages,
    assemble,
    extract,
    require_variation,
    residual_metric,
)

LEVELS = {"mcd": 0.99, "robpca": LEVEL}


@dataclass(frozen=True, kw_only=True)
class Joint:
    """Predictors and varying responses side by side, in canonical order and one working unit.

    Attributes
    ----------
    z : ndarray, (n, r + q)
    order : ndarray of int, (n,)
    centring : Centring
    span : Span
        Of the predictors.
    """

    z: Floats
    order: Ints
    centring: Centring
    span: Span


def join(x: Floats, y: Floats, responses: Columns, scales: Floats | None) -> Joint:
    """Return the table to which the published method applies ROBPCA."""
    varying = ~responses.constant
    centring, standard = (
        robust_centring(x, scales),
        responses.standardise(y, varying).clip(-REACH, REACH).T,
    )
    order = canonical_order(centring.lengths + lengths_of(standard) / math.e, x, y)[0]
    span = span_of(centring, x, order)
    z = np.hstack(
        [span.coordinates, standard[order] * (responses.scale[varying] / centring.radius)]
    )
    if span.pivots is None:
        span = replace(span, coordinates=z[:, : x.shape[1]])  # frees the copy
    return Joint(z=np.ascontiguousarray(z), order=order, centring=centring, span=span)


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
    """Fit `k` components. Sampling weights enter the moments, but do not choose the rows."""
    require_components(k, min(x.shape[1], len(x) - y.shape[1] - 2), x)
    require_variation(x, y)
    responses, scales = describe_columns(y), robust_scales(x) if scale else None
    n, varying = len(x), ~responses.constant
    q = int(varying.sum())
    h, joint = subset_size(support, n, k + q), join(x, y, responses, scales)
    mass = None if sample_weight is None else sample_weight[joint.order]
    z, centring = joint.z, joint.centring
    decomposer = SubsetPCA(z)
    outlying = outlyingness(z, h, rng, decomposer.gram)
    found = find_subspace(decomposer, outlying, k + q, h, rng, mass=mass)
    parts = components_of(found.axes, q, k)
    rotations = parts.rotations[0, parts.rotations[0].any(axis=1)]
    if not len(rotations) or 2 * np.count_nonzero(~z.any(axis=1)) > n:
        raise DataError(
            "The responses or the predictors are constant in most rows, which leaves the "
            "published estimator no component to find. Use refine=True."
        )
    scores = z[:, :-q] @ rotations.T - rotations @ parts.x_mean[0]
    target, spread = z[:, -q:].copy(), responses.scale[varying] / centring.radius
    if regression == "mcd":
        standard = np.vstack([scores.T, (target / spread).T])
        regular = central_rows(np.ascontiguousarray(standard), h, rng)
    else:
        regular = found.regular(z, h / n)
    residuals = _least_squares(scores, target, regular)[1]
    transform, rank = residual_metric(residuals[regular], spread)
    count = regular.sum()
    limit = chi2_quantile(LEVELS[regression], max(rank, 1)) * count / max(count - 1, 1)
    if regression == "mcd":
        limit *= consistency(LEVEL, len(rotations) + q)
    regular = lengths_of(residuals @ transform) ** 2 <= limit
    effects, residuals = _least_squares(scores, target, regular, mass)
    count = regular.sum()
    residuals = (
        residuals[regular] * (consistency(LEVELS[regression], q) * count / (count - 1)) ** 0.5
    )
    residuals[:, residuals.std(axis=0) <= EXACT * spread] = 0.0

    # Back to the data's units, with zeros for the constant responses.
    to_y = np.eye(len(varying))[varying] * centring.radius
    used = len(rotations)
    vectors = joint.span.expand(np.vstack([parts.x_mean, rotations, parts.loadings[0, :used]]))
    rows = np.empty((3, n), dtype=bool)
    rows[:, joint.order] = found.axis_rows, found.scatter_rows, regular
    orthogonal = _orthogonal_distances(z, parts)
    total = np.mean(orthogonal[found.axis_rows] ** 2) + (parts.loadings**2).sum()
    del joint, z, decomposer
    residual_cov = to_y.T @ (residuals.T @ residuals / count) @ to_y
    parts = Components(
        # Only the total matters: that of the components, and what they leave.
        x_variance=total / len(centring.factor) / centring.factor[None] ** 2,
        y_variance=((effects[1:] @ to_y) ** 2).sum(axis=0) + residual_cov.diagonal()[None],
        x_mean=centring.center + vectors[:1] / centring.factor,
        y_mean=responses.center + effects[:1] @ to_y,
        rotations=vectors[None, 1 : used + 1] * centring.factor,
        loadings=vectors[None, used + 1 :] / centring.factor,
        y_loadings=effects[None, 1:] @ to_y,
    )
    fit = assemble(parts, scales, residual_cov)
    transform, rank = residual_metric(residuals, spread)
    gauge = Gauge(
        center=parts.x_mean[0],
        rotations=parts.rotations[0],
        loadings=parts.loadings[0],
        factor=np.ones(x.shape[1]) if scales is None else 1 / scales,
        residual_transform=to_y.T @ transform / centring.radius**2,
    )
    stages = Stages(axis_rows=rows[0], scatter_rows=rows[1], h=h, regression=regression)
    cutoffs = {
        "score_distance": chi2_quantile(LEVEL, used) ** 0.5,
        "orthogonal_distance": published_cutoff(orthogonal, h / n) * centring.radius,
        "residual_distance": chi2_quantile(LEVEL, max(rank, 1)) ** 0.5,
    }
    return screened(replace(fit, stages=stages), x, y, gauge, cutoffs, rows[2])


def components_of(axes: Axes, q: int, k: int) -> Components:
    """Run SIMPLS on the covariance that `axes` hold, whose last `q` columns are responses."""
    # A pair of points on each axis has exactly that covariance.
    half = axes.vectors * np.sqrt(axes.variances * len(axes.variances))[:, None]
    points = axes.center + (np.vstack([half, -half]) if len(half) else np.zeros((1, 1)))
    x, y = points[:, :-q].copy(), points[:, -q:]
    return extract(x, y, np.ones((1, len(x))), k, origin=axes.center[:-q].copy())


def _orthogonal_distances(z: Floats, parts: Components) -> Floats:
    """Return the rows' distances from the x model, ignoring the responses that follow x in `z`."""
    r = parts.x_mean.shape[1]
    model = np.zeros((2 * parts.rotations.shape[1] + 2, z.shape[1]))
    model[:, :r] = np.vstack([parts.x_mean, np.ones(r), parts.rotations[0], parts.loadings[0]])
    rotations, loadings = np.split(model[2:], 2)
    return project(z, model[0], rotations, loadings, model[1])[1]


def _least_squares(
    scores: Floats, y: Floats, rows: Flags, mass: Floats | None = None
) -> tuple[Floats, Floats]:
    """Regress `y` on a constant and `scores` in `rows`; return coefficients and all residuals.

    With `mass`, (n,), the fit is weighted and each residual is multiplied by its weight's root.
    """
    design = np.column_stack([np.ones(len(scores)), scores])
    if mass is not None:
        roots = np.sqrt(mass / mass[rows].mean())[:, None]
        design, y = design * roots, y * roots
    effects = np.linalg.lstsq(design[rows], y[rows], rcond=None)[0]
    return effects, y - design @ effects
