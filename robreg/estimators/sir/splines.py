"""Natural cubic splines in K dimensions, and their penalised fit."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from robreg.estimators.core import geometry
from robreg.kernels.jit import Floats

_PENALTIES = np.logspace(-7, 2, 28)[:, None]
# Counting each degree of freedom this many times guards against too rough a fit.
DF_PRICE = 1.4


def cubed_distances(points: Floats, knots: Floats) -> Floats:
    """Return the cubed distances of `points`, (n, K), from `knots`, (m, K), as (n, m)."""
    squares = np.zeros((len(points), len(knots)))
    for j in range(knots.shape[1]):
        squares += (points[:, j, None] - knots[:, j]) ** 2
    return squares * np.sqrt(squares)


def roughness_basis(knots: Floats) -> Floats:
    """Return combinations of the cubed distances that end in lines, each of unit roughness."""
    m, k = knots.shape
    if m <= k + 1:
        return np.empty((m, 0))
    natural = np.linalg.qr(np.hstack([np.ones((m, 1)), knots]), mode="complete")[0][:, k + 1 :]
    roughness, axes = np.linalg.eigh(natural.T @ cubed_distances(knots, knots) @ natural)
    wanted = roughness > 1e-10 * roughness[-1]
    return natural @ axes[:, wanted] / np.sqrt(roughness[wanted])


def penalised_fit(
    moments: Floats, free: int, spare: float, penalty: float | None = None
) -> tuple[Floats, float, float]:
    """Regress the last variable on the others, with a ridge on all but the first `free`.

    Unless it is given, the penalty is chosen by generalised cross-validation, for which `spare`
    is the number of rows less `DF_PRICE` times the free parameters.

    Returns
    -------
    coefficients : ndarray
    df, penalty : float
        `df` counts the penalised variables only.
    """
    inverse = geometry.factorise(moments[:free, :free].copy())[1]
    cross = inverse @ moments[:free, free:]
    left = moments[free:, free:] - cross.T @ cross
    strengths, axes = np.zeros(0), left[:-1, :-1]
    if len(axes):
        strengths, axes, _ = lapack.dsyev(axes)  # NumPy's wrapper costs as much again
    scores = left[-1, :-1] @ axes
    penalties = _PENALTIES if penalty is None else np.array([[penalty]])
    strengths = np.maximum(strengths, 0.0)
    shrink = 1 / (strengths + penalties)
    errors = left[-1, -1] - (shrink * (2 - strengths * shrink)) @ (scores * scores)
    df = shrink @ strengths
    best = (errors / np.maximum(spare - DF_PRICE * df, 1e-3) ** 2).argmin() if spare > 1 else -1
    curved = axes @ (shrink[best] * scores)
    straight = (cross[:, -1] - cross[:, :-1] @ curved) @ inverse
    return np.concatenate([straight, curved]), float(df[best]), float(penalties[best, 0])
