"""The influence function of weighted least squares, and of an M-estimator that it solves."""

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
    (n, p), k = x.shape, x.shape[1] + intercept
    fixed, sampling = (np.ones(n) if it is None else it for it in (weights, sample_weight))
    total, used = fixed * sampling, (fixed if falls is None else fixed + falls) > 0
    z = np.ones((k + y.shape[1], n))
    predictors, responses = z[k - p : k], z[k:]
    predictors[:], responses[:], z[:, ~used] = x.T, y.T, 0.0
    center = predictors @ (total / total.sum()) * intercept
    predictors -= center[:, None]
    size = np.abs(predictors * fixed).max(axis=1) + np.finfo(float).tiny
    predictors /= size[:, None]
    to_units = np.diag(np.r_[[1.0] * intercept, 1 / size])
    if intercept:
        to_units[1:, 0] = -center / size

    # A wild row can make the moments singular, but not the triangle of a QR decomposition.
    triangle = linalg.qr((z * np.sqrt(total)).T, True, mode="raw", check_finite=False)[1]
    whiten, coordinates = np.linalg.pinv(triangle[:k, :k]), triangle[:k, k:]
    z, errors = z[:k], (responses - (whiten @ coordinates).T @ z[:k]).T * total[:, None]
    parts = [(errors, whiten)]
    if rank is not None:
        of_y, of_x = _fitted_spans(coordinates[k - p :], triangle[k:, k:], rank, k)
        # Errors along the fitted combinations of the responses move all slopes. The others move
        # only the slopes on the fitted combinations of the predictors.
        parts = [(errors @ of_y, whiten), (errors - errors @ of_y, whiten @ of_x)]
        coordinates = of_x @ coordinates
    elif falls is not None:
        fallen = whiten.T @ (z * (falls * sampling) @ z.T) @ whiten
        left, curvatures, right = np.linalg.svd(np.eye(k) - fallen)
        parts = [(errors, whiten @ left / np.maximum(curvatures, _LEAST_CURVATURE) @ right)]
    to_units, combinations = whiten.T @ to_units, to_units.T
    parts = [(errors, bread @ to_units) for errors, bread in parts]

    def influence(rows: slice) -> Floats:
        terms = (errors[rows, :, None] * (z[:, rows].T @ it)[:, None] for errors, it in parts)
        return np.reshape(sum(terms), (len(errors[rows]), -1))

    return Linearisation(
        influence=Blockwise(influence, (n, coordinates.size)) if k else z.T,
        estimate=coordinates.T @ to_units,
        df_resid=int(np.count_nonzero(fixed)) - k,
        design=Leverage(predictors, fixed, intercept, combinations=combinations),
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
