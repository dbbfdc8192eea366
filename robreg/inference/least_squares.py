"""The influence function of weighted least squares, which the regressions and PLS share."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Floats

# A coefficient that rests on a few rows can find the loss almost flat by chance.
_LEAST_CURVATURE = 0.25


def linearise_least_squares(
    x: Floats,
    y: Floats,
    sample_weight: Floats | None = None,
    intercept: bool = True,
    weights: Floats | None = None,
    rank: int | None = None,
    falls: Floats | None = None,
) -> Linearisation:
    """Linearise the coefficients: an equation for each response, any intercept first.

    Row i's influence is H⁻¹ xᵢ wᵢ rᵢ, where H = Σ (wᵢ - fᵢ) xᵢ xᵢ'. The robustness `weights` w fall
    at the rates f, `falls`, with the log of the residuals' size. Without those they are held fixed.
    Both are (n,). The slopes may have a reduced `rank`.
    """
    n, p = x.shape
    k = p + intercept
    fixed, sampling = (np.ones(n) if it is None else it for it in (weights, sample_weight))
    total = fixed * sampling

    # Stack any constant, the standardised predictors and the responses. Unused rows become zeros.
    z = np.ones((k + y.shape[1], n))
    predictors, responses = z[k - p : k], z[k:]
    predictors[:], responses[:] = x.T, y.T
    z[:, (fixed if falls is None else fixed + falls) <= 0] = 0.0
    center = predictors @ (total / total.sum()) if intercept else np.zeros(p)
    predictors -= center[:, None]
    size = np.abs(predictors * fixed).max(axis=1) + np.finfo(float).tiny
    predictors /= size[:, None]
    to_units = np.eye(k)
    to_units[k - p :] /= size[:, None]
    if intercept:
        to_units[1:, 0] = -center / size

    # A wild row can make the moments singular, but not the triangle of a QR decomposition.
    triangle = linalg.qr((z * np.sqrt(total)).T, True, mode="raw", check_finite=False)[1]
    whiten = np.linalg.pinv(triangle[:k, :k])
    coordinates = triangle[:k, k:]
    regressors = z[:k]
    errors = (responses - (whiten @ coordinates).T @ regressors).T * total[:, None]

    # Each part of the errors has its own bread, as in the sandwich estimator.
    parts = [(errors, whiten)]
    if rank is not None:
        of_y, of_x = _fitted_spans(coordinates[k - p :], triangle[k:, k:], rank, k)
        # Errors along the fitted combinations of the responses move all slopes. The others move
        # only the slopes on the fitted combinations of the predictors.
        parts = [(errors @ of_y, whiten), (errors - errors @ of_y, whiten @ of_x)]
        coordinates = of_x @ coordinates
    elif falls is not None:
        fallen = whiten.T @ (regressors * (falls * sampling) @ regressors.T) @ whiten
        left, curvatures, right = np.linalg.svd(np.eye(k) - fallen)
        parts = [(errors, whiten @ left / np.maximum(curvatures, _LEAST_CURVATURE) @ right)]
    to_params = whiten.T @ to_units
    parts = [(errors, bread @ to_params) for errors, bread in parts]

    def influence(rows: slice) -> Floats:
        some = regressors[:, rows].T
        terms = (errors[rows, :, None] * (some @ bread)[:, None] for errors, bread in parts)
        return np.reshape(sum(terms), (len(some), -1))

    return Linearisation(
        influence=Blockwise(influence, (n, coordinates.size)) if k else regressors.T,
        estimate=coordinates.T @ to_params,
        df_resid=int(np.count_nonzero(fixed)) - k,
        design=Leverage(predictors, fixed, intercept, combinations=to_units.T),
        complete=weights is None or (falls is not None and rank is None),
    )


def _fitted_spans(slopes: Floats, root: Floats, rank: int, k: int) -> tuple[Floats, Floats]:
    """Return the projections, (q, q) and (k, k), on what a regression of reduced `rank` uses.

    `slopes`, (p, q), are on orthonormal predictors, and the errors' covariance is ``root' root``.
    """
    whiten, of_x = np.linalg.pinv(root), np.eye(k)
    left, _, right = np.linalg.svd(slopes @ whiten)
    of_x[k - len(left) :, k - len(left) :] = left[:, :rank] @ left[:, :rank].T
    return whiten @ right[:rank].T @ right[:rank] @ root, of_x
