"""The influence function of least squares. Under a robust fit's weights it approximates that."""

from __future__ import annotations

import numpy as np

from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Floats


def linearise_least_squares(
    x: Floats,
    y: Floats,
    sample_weight: Floats | None = None,
    intercept: bool = True,
    weights: Floats | None = None,
    rank: int | None = None,
) -> Linearisation:
    """Linearise the coefficients: an equation for each response, any intercept first.

    Any robust `weights`, (n,), are held fixed. The slopes may have a reduced `rank`.
    """
    n, fixed = len(x), np.ones(len(x)) if weights is None else weights
    x, y = (np.where(fixed[:, None] > 0, it, 0.0) for it in (x, y))
    root = np.sqrt(fixed if sample_weight is None else fixed * sample_weight)[:, None]
    center = np.average(x, axis=0, weights=root[:, 0] ** 2) * intercept
    size = np.abs((x - center) * (root > 0)).max(axis=0) + np.finfo(float).tiny
    z, zero = (x - center) / size, -center / size
    # An orthonormal basis, which a wild row cannot make singular.
    basis, triangle = np.linalg.qr(root * (np.column_stack([np.ones(n), z]) if intercept else z))
    to_coefficients = np.diag(np.r_[[1.0] * intercept, 1 / size])
    if intercept:
        to_coefficients[1:, 0] = zero
    to_coefficients = np.linalg.pinv(triangle).T @ to_coefficients
    coordinates = basis.T @ (root * y)
    residuals = root * y - basis @ coordinates
    parts = [(residuals, basis)]
    if rank is not None:
        coordinates, parts = _reduced(coordinates, residuals, basis, rank, int(intercept))
    parts = [(errors, rows @ to_coefficients) for errors, rows in parts]

    def influence(some: slice) -> Floats:
        total = sum(errors[some, :, None] * rows[some, None] for errors, rows in parts)
        return np.reshape(total, (len(x[some]), -1))

    return Linearisation(
        influence=Blockwise(influence, (n, coordinates.size)),
        estimate=coordinates.T @ to_coefficients,
        df_resid=int(np.count_nonzero(fixed)) - len(triangle),
        design=Leverage(np.ascontiguousarray(z.T), fixed, zero if intercept else None, intercept),
        complete=weights is None,
    )


def _reduced(
    coordinates: Floats, residuals: Floats, basis: Floats, rank: int, leading: int
) -> tuple[Floats, list[tuple[Floats, Floats]]]:
    """Return the coordinates of reduced rank, and the influence as a sum of outer products.

    Errors along the fitted combinations of the responses move all slopes. The others move only
    the slopes on the fitted combinations of the predictors.
    """
    scale = np.linalg.qr(residuals, mode="r")
    whiten = np.linalg.pinv(scale)
    left, _, right = np.linalg.svd(coordinates[leading:] @ whiten)
    of_y, of_x = whiten @ right[:rank].T @ right[:rank] @ scale, np.eye(len(coordinates))
    of_x[leading:, leading:] = left[:, :rank] @ left[:, :rank].T
    along = residuals @ of_y
    return of_x @ coordinates, [(along, basis), (residuals - along, basis @ of_x)]
