"""Natural cubic splines in K dimensions."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats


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
