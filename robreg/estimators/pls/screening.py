"""A robust PLS fit's verdict on its training rows, and the exact fits that it reports."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.estimators.core.records import KEPT, ExactFit, Screening
from robreg.estimators.core.row_space import lengths_of
from robreg.estimators.pca.robpca import NEGLIGIBLE, exact_subspace
from robreg.estimators.pls.simpls import EXACT, Gauge, PLSFit
from robreg.kernels.jit import Flags, Floats, Ints


def screened(
    fit: PLSFit, x: Floats, y: Floats, gauge: Gauge, cutoffs: dict[str, float], reasons: Ints
) -> PLSFit:
    """Return `fit` with its verdict on the rows, of which it kept those with no other `reasons`."""
    fit, kept = replace(fit, gauge=gauge), reasons == KEPT
    diagnostics = fit.diagnose(x, y)
    screening = Screening(
        cutoffs=cutoffs,
        decisive=("orthogonal_distance", "residual_distance"),
        diagnostics=diagnostics,
        weights=kept.astype(np.float64),
        reasons=reasons,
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
