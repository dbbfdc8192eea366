"""The leverage of rows, which makes their residuals too small and so understates variances.

That matters to a coefficient that rests on a few rows or clusters.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats, Ints


@dataclass(frozen=True)
class Leverage:
    """A weighted regression whose coefficients behave like an equation's parameters.

    Attributes
    ----------
    z : ndarray, (p, n)
        The standardised regressors.
    weights : ndarray, (n,)
        The robust weights, without any sampling weights.
    constant : bool
        False for a regression through the origin, whose z is then not centred.
    absorbed : ndarray, (n,), or float
        The leverage of any absorbed effects, which have been taken out of z.
    combinations : ndarray, (m, p) or (m, 1 + p), optional
        If the parameters are not the slopes, these combinations of them, or of the constant's
        coefficient and them.
    """

    z: Floats
    weights: Floats
    constant: bool = True
    absorbed: Floats | float = 0.0
    combinations: Floats | None = None


def _whitening(design: Leverage, sample_weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the rows' shares of the weight, and the transform that makes (1, z) orthonormal."""
    weights = design.weights if sample_weights is None else design.weights * sample_weights
    moments = geometry.moments_of(design.z, weights)
    moments[1:, 0] *= design.constant
    return weights / weights.sum(), geometry.factorise(moments)[1][1 - design.constant :]


def hat_values(design: Leverage, sample_weights: Floats | None) -> Floats:
    """Return the diagonal of the weighted hat matrix, (n,)."""
    shares, whiten = _whitening(design, sample_weights)
    return shares * geometry.squared_distances(design.z, whiten) + design.absorbed


def variance_ratio(design: Leverage, sample_weights: Floats | None, units: Ints | None) -> Floats:
    """Return the sandwich estimator's expected variances over the true ones, (parameters,).

    They are those of least squares with equal error variances. `units` are cluster codes.
    """
    from scipy import sparse

    shares, whiten = _whitening(design, sample_weights)
    to_params = whiten.T[1:]
    meat = np.eye(len(whiten))
    if (combinations := design.combinations) is not None:
        to_params = combinations @ whiten.T[len(whiten.T) - combinations.shape[1] :]
    if sample_weights is not None:
        squared = shares * sample_weights
        meat = whiten @ geometry.moments_of(design.z, squared) @ whiten.T * squared.sum()
    codes = np.arange(len(shares)) if units is None else units
    order = np.argsort(codes, kind="stable")
    edges = np.append(0, np.bincount(codes).cumsum())
    lost = np.zeros(len(to_params))
    for block in geometry.row_blocks(len(edges) - 1, design.z.size // len(edges)):
        bounds = edges[block.start : block.stop + 1]
        rows = order[bounds[0] : bounds[-1]]
        # What the residuals lack is a form in each unit's totals of `left` and of `right`.
        white = geometry.apply(whiten, design.z[:, rows])
        left = right = white.T * np.sqrt(shares[rows, None])
        if sample_weights is not None:
            right = 2 * sample_weights[rows, None] * left - left @ meat
        parts = to_params @ left.T
        if units is None:
            lost += parts**2 @ np.einsum("ij,ij->i", left, right)
            continue
        totals = sparse.csr_array((shares[rows], np.arange(len(rows)), bounds - bounds[0]))
        for position, part in enumerate(parts):
            totals.data = part
            sums = totals @ left
            lost[position] += np.vdot(sums, sums if right is left else totals @ right)
    return 1 - lost / ((to_params @ meat * to_params).sum(axis=1) + 1e-300)
