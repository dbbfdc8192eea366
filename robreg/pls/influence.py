"""The influence of each row on PLS, and the noise in its prediction intervals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.core.cutoffs import QUARTILE
from robreg.core.row_space import SubsetPCA
from robreg.inference.least_squares import linearise_least_squares
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.pls.simpls import PLSFit
from robreg.robust.cells import Cleaner

# A reference value that is missed by so many robust standard deviations is taken to be wrong.
WRONG = 5.0
_AXES = 30


def linearise_pls(
    fit: PLSFit, x: Floats, y: Floats, sample_weight: Floats | None = None
) -> Linearisation:
    """Linearise an equation for each response: its intercept, then its slopes.

    This is the regression on the scores. The components and the rows stay fixed, so that all
    variation in them is left to the refits.
    """
    weights = None if fit.screening is None else fit.screening.weights
    on_scores = linearise_least_squares(fit.transform(x), y, sample_weight, True, weights)
    rotations = fit.x_weights.T / (1.0 if fit.scale is None else fit.scale)
    basis = np.pad(rotations, [(1, 0), (1, 0)])
    basis[:, 0] = np.r_[1.0, -rotations @ fit.center]
    least_squares = fit.n_components == x.shape[1]
    return replace(
        on_scores,
        estimate=np.column_stack([fit.intercept, fit.coef.T]),
        basis=basis,
        design=on_scores.design if least_squares else None,
        complete=on_scores.complete and least_squares,
    )


def credible(errors: Floats) -> Flags:
    """Return which out-of-sample `errors`, (m,), lie within `WRONG` robust s.d. of all of them."""
    centred = np.abs(errors - np.median(errors))
    return np.asarray(centred <= WRONG * np.median(centred) / QUARTILE)


def leading_axes(x: Floats, kept: Flags, scale: Floats) -> Floats:
    """Return the rows A, (k, p), for which A'A is most of the covariance of the `kept` rows."""
    z = (x[kept] - x[kept].mean(axis=0)) / scale
    axes = SubsetPCA(z).axes(np.ones(len(z), dtype=bool), _AXES)
    return axes.vectors * np.sqrt(axes.variances)[:, None] * scale


def imputation_variance(cleaner: Cleaner, axes: Floats, coef: Floats, gaps: Flags) -> Floats:
    """Return the variance, (m, q), that filling their `gaps`, (m, p), adds to rows' predictions.

    Filling is linear in the cells that are known. So its mean squared error in rows of covariance
    A'A is the sum of its squared errors in the `axes` A.
    """
    patterns, inverse = np.unique(gaps, axis=0, return_inverse=True)
    filler = replace(cleaner, limits=np.full(gaps.shape[1], np.inf))
    rows = cleaner.center + axes
    errors = ((filler.clean(np.where(it, np.nan, rows))[0] - rows) @ coef for it in patterns)
    return np.array([np.sum(it**2, axis=0) for it in errors])[inverse.ravel()]
