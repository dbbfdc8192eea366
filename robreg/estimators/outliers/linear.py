"""Weighted least squares as the rule's simplest fit, and as its judge of far rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.kernels import linalg
from robreg.kernels.jit import Floats

# Beyond this leverage a row would leave the others no digits.
_MOST_LEVERAGE = 1e40


@dataclass(frozen=True, slots=True)
class Linear:
    """The regression of the later rows of `z`, (p + q, n), on a constant and the first `p`."""

    z: Floats
    p: int
    squares: Floats

    @classmethod
    def under(cls, z: Floats, p: int, weights: Floats) -> Linear:
        """Fit under row weights, (n,)."""
        squares = np.empty(len(weights))
        linalg.regression_squares(z, p, weights, squares)
        return cls(z, p, squares)

    @property
    def df(self) -> float:
        """The number of coefficients for each response."""
        return self.p + 1.0

    def refit(self, weights: Floats) -> Linear:
        """Return the fit under other weights."""
        return self.under(self.z, self.p, weights)


def linear_misses(x: Floats, squares: Floats, scale: float, weights: Floats) -> Floats:
    """Return a linear fit's `squares`, (n,), over their variance at the predictors `x`, (p, n).

    Far out, the fit's own error counts beside the row's.
    """
    leverage = geometry.squared_distances(x, geometry.whitening(x, weights, 1e-10)) / weights.sum()
    return np.where(leverage < _MOST_LEVERAGE, squares / (scale * (1 + leverage)), np.inf)
