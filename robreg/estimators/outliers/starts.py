"""Safe starts: the rows whose predictors are central. Distance condemns no row by itself."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core import geometry
from robreg.kernels.jit import Flags, Floats

_CONCENTRATIONS = 2
_OUTER_TRUST = 0.01


def remoteness(z: Floats, rows: Flags, blur: Floats | float, breakdown: float = 0.5) -> Floats:
    """Return squared distances from the central `rows` of standardised `z`, (p, n), as (n,).

    They are 1 at the edge of the central share ``1 - breakdown``. These are the MCD's
    concentration steps from the medians, with `blur` to keep the scatter regular.
    """
    count = int(np.count_nonzero(rows))
    edge = min(int(len(z) + (count - len(z)) * (1 - breakdown)), count - 1)
    squares = np.einsum("ji,ji->i", z, z)
    for step in range(_CONCENTRATIONS + 1):
        if step:
            central = rows & (squares <= 1 + 1e-9)
            squares = geometry.squared_distances(z, geometry.whitening(z, central, blur + 1e-6))
        squares /= np.partition(squares[rows], edge)[edge] + 1e-100
    return squares


def safe_trust(remote: Floats) -> Floats:
    """Return 1 for central rows, and for others just enough to fit the levels that they lack."""
    return np.where(remote <= 1 + 1e-9, 1.0, _OUTER_TRUST / np.clip(remote, 1.0, 100.0) ** 2)
