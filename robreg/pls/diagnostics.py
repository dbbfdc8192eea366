"""The three distances of PLS's outlier map, their limits, and its exact fits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.cutoffs import LEVEL, chi2_quantile, predictive_quantile
from robreg.core.records import DISTANCE, KEPT, RESIDUAL, ExactFit, Screening
from robreg.core.row_space import lengths_of
from robreg.kernels.jit import Flags, Floats
from robreg.pca.robpca import NEGLIGIBLE, exact_subspace
from robreg.pls.cross_validation import FOLDS
from robreg.pls.simpls import EXACT, Gauge, PLSFit, extract, outside

DISTANCES = ("score_distance", "orthogonal_distance", "residual_distance")
# A row is far out in x at this multiple of a cutoff, or of the median outlyingness.
FAR = 2.0


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a classical `PLSFit` lacks for flagging rows. The attributes are as there.

    `new_row_limit` is that of the orthogonal distance of a row that was not fitted.
    """

    gauge: Gauge
    screening: Screening
    score_reach: float
    new_row_limit: float


def classical_limits(
    fit: PLSFit, x: Floats, y: Floats, weights: Floats, held_out: Floats
) -> Limits:
    """Return the roots of T², of Q and of the standardised squared residuals, with their limits.

    That of T² is Hotelling's. That of Q comes from the multiple of χ² that has its mean and
    variance (Box, 1954). The residuals are those from the predictions `held_out`, (n, q), where
    they are not NaN, since a new row errs by much more than a row that was fitted.
    """
    n = len(x)
    k = fit.n_components
    shares = weights / weights.sum()
    deviations = np.sqrt(shares @ fit.transform(x) ** 2 * n / (n - 1))[:, None]
    residuals = np.where(np.isnan(held_out), fit.residuals(x, y), y - held_out)
    units = np.where(np.ptp(y, axis=0), y.std(axis=0), 1.0)
    transform, rank = residual_metric(residuals * np.sqrt(shares * n)[:, None], units)
    gauge = Gauge(
        center=fit.center,
        rotations=fit.rotations / deviations,
        loadings=fit.loadings.T / fit.factor * deviations,
        factor=fit.factor,
        residual_transform=transform,
    )
    distances = gauge.measure(x) | {"residual_distance": lengths_of(residuals @ transform)}
    scores, orthogonal, _ = distances.values()
    t_limit = predictive_quantile(LEVEL, k, n - 1) ** 0.5
    q_limit = max(_box_limit(orthogonal, shares), _negligible(gauge))
    limits = t_limit, q_limit, chi2_quantile(LEVEL, rank) ** 0.5
    cutoffs = dict(zip(DISTANCES, limits, strict=True))
    # The components pass closer to the rows fitted than to others, so Q is cross-validated too.
    z = (x - fit.center) * fit.factor
    folds = scores.argsort().argsort() % FOLDS
    targets = y if fit.y_scale is None else y / fit.y_scale
    unfitted = extract(z, targets, outside(folds, shares, FOLDS), max(k, 1)).project(z, folds)[1]
    return Limits(
        gauge=gauge,
        screening=Screening(
            cutoffs=cutoffs, decisive=DISTANCES, diagnostics=distances, weights=np.ones(n)
        ),
        score_reach=float(max(scores.max(), t_limit)),
        new_row_limit=max(_box_limit(unfitted, shares), q_limit),
    )


def _box_limit(distances: Floats, shares: Floats) -> float:
    q, n = distances**2, len(distances)
    mean = shares @ q
    df = 2 / float(shares @ (q / (mean or 1.0) - 1) ** 2 * n / (n - 1) + EXACT)
    return float(np.sqrt(mean * chi2_quantile(LEVEL, df) / df))


def _negligible(gauge: Gauge) -> float:
    """Return the orthogonal distance that is only rounding error."""
    return float(NEGLIGIBLE * np.linalg.norm(gauge.loadings * gauge.factor))


def residual_metric(residuals: Floats, units: Floats) -> tuple[Floats, int]:
    """Return what gives `residuals`, (n, q), unit second moments, and their rank, or 1 for 0.

    Where they vanish next to the responses' `units`, (q,), any real departure becomes huge.
    """
    standard = residuals / units
    values, vectors = np.linalg.eigh(standard.T @ standard / len(standard))
    floor = max(EXACT**2, 1e-13 * values[-1])
    transform = vectors / np.sqrt(np.where(values > floor, values, 100 * floor)) / units[:, None]
    return transform, max(int(np.count_nonzero(values > floor)), 1)


def screened(
    fit: PLSFit, x: Floats, y: Floats, gauge: Gauge, limits: tuple[float, ...], kept: Flags
) -> PLSFit:
    """Return `fit` with the distances of all rows, and the reasons why some are not `kept`.

    The `limits` are those of the three `DISTANCES`.
    """
    distances = replace(fit, gauge=gauge).diagnose(x, y)
    scores, orthogonal, residuals = distances.values()
    far = (scores > FAR * limits[0]) | (orthogonal > FAR * limits[1]) | (residuals <= limits[2])
    far &= not fit.published  # the published weights depend on the residuals alone
    screening = Screening(
        cutoffs=dict(zip(DISTANCES, limits, strict=True)),
        decisive=DISTANCES[1:],
        diagnostics=distances,
        weights=kept.astype(np.float64),
        reasons=np.where(kept, KEPT, np.where(far, DISTANCE, RESIDUAL)),
    )
    exact_fit = _exact_fit(fit, gauge, x, y, kept, orthogonal)
    reach = scores[kept].max()
    reach = float(max(reach, limits[0]))
    return replace(fit, gauge=gauge, screening=screening, exact_fit=exact_fit, score_reach=reach)


def _exact_fit(
    fit: PLSFit, gauge: Gauge, x: Floats, y: Floats, kept: Flags, orthogonal: Floats
) -> ExactFit | None:
    """Report responses without residuals, or else most rows of x lying in the components' span."""
    exact = (fit.residual_cov.diagonal() == 0) & gauge.residual_transform.any(axis=1)
    if not exact.any():
        directions = gauge.loadings[gauge.loadings.any(axis=1)]
        found = exact_subspace(gauge.center, directions, orthogonal <= _negligible(gauge))
        return found and replace(found, normals=np.pad(found.normals, [(0, 0), (0, len(exact))]))
    normals = np.hstack([-fit.coef.T, np.eye(len(exact))])[exact]
    lengths = lengths_of(normals)
    misfit = np.abs(fit.residuals(x, y)[:, exact])
    rounding = np.maximum(10 * misfit, EXACT * np.abs(y[:, exact]))[kept].max(axis=0)
    rows = (misfit <= rounding).all(axis=1)
    offsets = fit.intercept[exact] / lengths
    return ExactFit(normals=normals / lengths[:, None], offsets=offsets, rows=rows)
