"""The variance function: how the size of the errors varies with the predictors.

The absolute residuals are regressed on the predictors (Glejser, 1969), and then on a quadratic in
the index that this gives. Neither step depends on how the predictors are coded.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.core.cutoffs import chi2_quantile
from robreg.kernels.jit import Floats
from robreg.robust.tuning import TUNING


@dataclass(frozen=True, kw_only=True)
class VarianceFunction:
    """The size of the errors, over the median row's, as a quadratic in one linear index.

    Attributes
    ----------
    index : ndarray, (1 + r,)
        The coefficients of the standardised regressors, a constant first.
    bounds : ndarray, (2,)
        The range of the index among the rows that had weight. Beyond it the size is constant.
    quadratic : ndarray, (3,)
        The coefficients of the index's powers 0, 1 and 2.
    """

    index: Floats
    bounds: Floats
    quadratic: Floats

    def sizes(self, regressors: Floats) -> Floats:
        """Return the size of the errors, (n,), of rows with these `regressors`, (r, n)."""
        index = geometry.apply(self.index, regressors).clip(*self.bounds)
        constant, slope, curvature = self.quadratic
        return np.maximum(constant + index * (slope + curvature * index), TUNING.least_size)


def glejser(regressors: Floats, absolute: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Regress the `absolute` residuals, (n,), on a constant and `regressors`, (r, n).

    Returns the coefficients on the whitened regressors, (1 + r,), and the transform that whitens.
    """
    transform = geometry.factorise(geometry.moments_of(regressors, weights))[1]
    weighted = weights * absolute / weights.sum()
    return transform[:, 0] * weighted.sum() + transform[:, 1:] @ (regressors @ weighted), transform


def is_heteroskedastic(regressors: Floats, absolute: Floats, weights: Floats) -> bool:
    """Test `glejser`'s slopes by n R², which needs no normal errors (Koenker, 1981)."""
    count = weights.sum()
    if count < TUNING.rows_per_coefficient * (len(regressors) + 1) or not len(regressors):
        return False
    white, transform = glejser(regressors, absolute, weights)
    explained, total = white[1:] @ white[1:], weights @ absolute**2 / count - white[0] ** 2
    limit = chi2_quantile(TUNING.level, np.count_nonzero(transform.diagonal()) - 1)
    return bool(count * explained > limit * max(total, 0.0) + 1e-12 * white[0] ** 2)


def fit_variance_function(
    regressors: Floats, absolute: Floats, weights: Floats
) -> tuple[VarianceFunction, Floats]:
    """Fit the variance function to the `absolute` residuals, (n,), and return its sizes too."""
    white, transform = glejser(regressors, absolute, weights)
    slopes = white[1:] @ transform[1:] / (np.sqrt(white[1:] @ white[1:]) + 1e-300)
    index, rows = geometry.apply(slopes, regressors), weights > 0
    bounds = np.array([(own := index[rows]).min(), own.max()])
    index = index.clip(*bounds)
    powers = np.array([index, index * index])
    white, transform = glejser(powers, absolute, weights)
    quadratic = white @ transform
    fitted = geometry.apply(quadratic, powers)
    (own := fitted[rows]).partition(len(own) // 2)
    typical = own[len(own) // 2] if own[len(own) // 2] > 0 else np.inf
    function = VarianceFunction(index=slopes, bounds=bounds, quadratic=quadratic / typical)
    return function, np.maximum(fitted / typical, TUNING.least_size)
