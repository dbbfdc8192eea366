"""The outlier diagnostics of a PLS fit's training rows, and its exact fits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.cutoffs import LEVEL, chi2_quantile, predictive_quantile
from robreg.core.records import DISTANCE, KEPT, RESIDUAL, ExactFit, Screening
from robreg.core.row_space import lengths_of
from robreg.kernels.jit import Flags, Floats
from robreg.pca.robpca import NEGLIGIBLE, exact_subspace
from robreg.pls.held_out import outside
from robreg.pls.simpls import EXACT, Gauge, PLSFit, extract, residual_metric

# A row that passes a cutoff in x by this factor is out for that, whatever its residual.
_FAR = 2.0
_FOLDS = 10


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a classical `PLSFit` lacks for judging rows. The attributes are as there.

    `new_row_limit` is that of the orthogonal distance of a row that was not fitted.
    """

    gauge: Gauge
    screening: Screening
    score_reach: float
    new_row_limit: float


def classical_limits(
    fit: PLSFit, x: Floats, y: Floats, weights: Floats | None, held_out: Floats
) -> Limits:
    """Return the roots of T², of Q and of the standardised squared residuals, with their limits.

    That of T² is Hotelling's. That of Q comes from the multiple of χ² that has its mean and
    variance (Box, 1954). The residuals are those from the predictions `held_out`, (n, q), where
    they are not NaN, since a new row errs by much more than a row that was fitted.
    """
    n, k = len(x), fit.n_components
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    scale = np.ones(x.shape[1]) if fit.scale is None else fit.scale
    spread = np.sqrt(shares @ fit.transform(x) ** 2 * n / (n - 1))[:, None]
    residuals = np.where(np.isnan(held_out), fit.residuals(x, y), y - held_out)
    weighted = residuals * np.sqrt(shares * n)[:, None]
    y_spread = y.std(axis=0)
    transform, rank = residual_metric(weighted, np.where(y_spread > 0, y_spread, 1.0))
    gauge = Gauge(
        center=fit.center,
        rotations=np.ascontiguousarray(fit.x_weights.T / scale / spread),
        loadings=np.ascontiguousarray(fit.loadings.T * scale * spread),
        factor=1 / scale,
        residual_transform=transform,
    )
    distances = gauge.measure(x) | {"residual_distance": lengths_of(residuals @ transform)}
    rounding = float(NEGLIGIBLE * np.linalg.norm(gauge.loadings * gauge.factor))
    cutoffs = {
        "score_distance": predictive_quantile(LEVEL, k, n - 1) ** 0.5,
        "orthogonal_distance": max(_box_limit(distances["orthogonal_distance"], shares), rounding),
        "residual_distance": chi2_quantile(LEVEL, max(rank, 1)) ** 0.5,
    }
    screening = Screening(
        cutoffs=cutoffs, decisive=tuple(cutoffs), diagnostics=distances, weights=np.ones(n)
    )
    reach = max(distances["score_distance"].max(), cutoffs["score_distance"])
    # The components pass closer to the rows fitted than to others, so Q is cross-validated too.
    z, folds = (x - fit.center) / scale, distances["score_distance"].argsort().argsort() % _FOLDS
    targets = y if fit.y_scale is None else y / fit.y_scale
    parts = extract(z, targets, outside(folds, shares), max(k, 1))
    limit = _box_limit(parts.project(z, folds, np.ones(len(scale)))[1], shares)
    return Limits(
        gauge=gauge,
        screening=screening,
        score_reach=float(reach),
        new_row_limit=max(limit, cutoffs["orthogonal_distance"]),
    )


def _box_limit(distances: Floats, shares: Floats) -> float:
    q, n = distances**2, len(distances)
    mean = shares @ q
    df = 2 / float(shares @ (q / (mean or 1.0) - 1) ** 2 * n / (n - 1) + EXACT)
    return float(np.sqrt(mean * chi2_quantile(LEVEL, df) / df))


def screened(
    fit: PLSFit, x: Floats, y: Floats, gauge: Gauge, cutoffs: dict[str, float], kept: Flags
) -> PLSFit:
    """Return `fit` with the distances of all rows, and the reasons why some are not `kept`."""
    fit = replace(fit, gauge=gauge)
    diagnostics = fit.diagnose(x, y)
    scores, orthogonal, residuals = (diagnostics[name] / (cutoffs[name] or 1.0) for name in cutoffs)
    far = (np.maximum(scores, orthogonal) > _FAR) | (residuals <= 1)
    far &= fit.stages is None  # the published weights depend on the residuals alone
    screening = Screening(
        cutoffs=cutoffs,
        decisive=("orthogonal_distance", "residual_distance"),
        diagnostics=diagnostics,
        weights=kept.astype(np.float64),
        reasons=np.where(kept, KEPT, np.where(far, DISTANCE, RESIDUAL)),
    )
    exact_fit = _exact_responses(fit, gauge, x, y, kept) or _flat_predictors(
        gauge, diagnostics["orthogonal_distance"], y.shape[1]
    )
    reach = max(diagnostics["score_distance"][kept].max(), cutoffs["score_distance"])
    return replace(fit, screening=screening, exact_fit=exact_fit, score_reach=float(reach))


def _exact_responses(
    fit: PLSFit, gauge: Gauge, x: Floats, y: Floats, kept: Flags
) -> ExactFit | None:
    exact = (fit.residual_cov.diagonal() == 0) & gauge.residual_transform.any(axis=1)
    if not exact.any():
        return None
    normals = np.hstack([-fit.coef.T, np.eye(len(exact))])[exact]
    lengths = lengths_of(normals)
    misfit = np.abs(fit.residuals(x, y)[:, exact])
    size = np.abs(y[kept][:, exact]).max(axis=0) * EXACT
    return ExactFit(
        normals=normals / lengths[:, None],
        offsets=fit.intercept[exact] / lengths,
        rows=(misfit <= np.maximum(10 * misfit[kept].max(axis=0), size)).all(axis=1),
    )


def _flat_predictors(gauge: Gauge, orthogonal: Floats, q: int) -> ExactFit | None:
    """Report an exact fit if most rows of x, but not all, lie in the span of the components."""
    rows = orthogonal <= NEGLIGIBLE * np.linalg.norm(gauge.loadings * gauge.factor)
    found = exact_subspace(gauge.center, gauge.loadings[gauge.loadings.any(axis=1)], rows)
    return found and replace(found, normals=np.pad(found.normals, ((0, 0), (0, q))))
