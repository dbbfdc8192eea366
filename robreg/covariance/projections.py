"""Projections that are skewed or flat, as a cluster makes them (Peña and Prieto, 2001)."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from robreg.kernels.clusters import pursue
from robreg.kernels.jit import Floats


def telling_directions(
    white: Floats, hints: Floats | None = None, split_steps: int = 0
) -> tuple[Floats, Floats]:
    """Find unit directions, (s, p), of extreme skewness or kurtosis in whitened data, (p, n).

    `hints`, (k, n), are weightings of the observations whose means are tried as well. Returns
    the directions and the outcomes of `kernels.clusters.pursue`.
    """
    n = white.shape[1]
    length = np.einsum("ji,ji->i", white, white)
    order = length.argsort()
    axes = lapack.dsyev((white * length) @ white.T)[1]  # NumPy's wrapper costs as much again
    starts = [white @ length, white[:, order[: n // 10 + 1]].sum(axis=1), axes[:, 0], axes[:, -1]]
    starts += [white[:, order[-1]], white[:, order[-1 - n // 20]]]
    if hints is not None:
        starts += list(hints @ white.T)
    # Skewness and kurtosis each vanish at some share of outliers, so follow both.
    directions = np.array(2 * starts + starts[6:])
    powers = np.array([3.0] * len(starts) + [4.0] * len(starts) + [0.0] * len(starts[6:]))
    outcomes = np.empty((len(directions), 3))
    pursue(white, directions, powers, split_steps, outcomes)
    return directions, outcomes
