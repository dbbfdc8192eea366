"""Safe starts: the rows whose predictors are central. Distance condemns no row by itself."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile
from robreg.estimators.outliers import gaps
from robreg.estimators.outliers.constants import RULE
from robreg.kernels.jit import Flags, Floats

_CONCENTRATIONS = 2
_OUTER_TRUST = 0.01
# The central rows may all be one point, as where a single predictor is mostly zero.
_LEAST_EDGE = 0.1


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
        (own := squares[rows]).partition(edge)
        squares /= max(own[edge], _LEAST_EDGE)
    return squares


def safe_trust(remote: Floats) -> Floats:
    """Return 1 for central rows, and for others just enough to fit the levels that they lack."""
    return np.where(remote <= 1 + 1e-9, 1.0, _OUTER_TRUST / remote.clip(1.0, 100.0) ** 2)


def within_classes(z: Floats, classes: Floats) -> Floats:
    """Return `z`, (p, n), less the medians of each row's class. Classes may lie far apart."""
    z = z.copy()
    for label in np.unique(classes):
        members = classes == label
        z[:, members] -= np.median(z[:, members], axis=1, keepdims=True)
    return z


def ordinary_rows(z: Floats, classes: Floats | None = None) -> Flags:
    """Return the rows of standardised `z`, (p, n), that are neither set apart nor remote."""
    z = z if classes is None else within_classes(z, classes)
    apart = gaps.find_apart(z)
    limit = chi2_quantile(RULE.level, len(z)) / chi2_quantile(0.5, len(z))
    return apart.others & (remoteness(z, apart.others, apart.fences.blur) <= limit)
