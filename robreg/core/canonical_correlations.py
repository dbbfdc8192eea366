"""Canonical correlations, the eigenproblem behind SIR and every reduced-rank regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats


@dataclass(frozen=True, kw_only=True)
class Canonical:
    """Canonical pairs of r regressors and p responses, for one set of moments or a stack.

    Attributes
    ----------
    correlations : ndarray, (..., min(p, r))
        Decreasing. Their squares are Li's eigenvalues.
    directions : ndarray, (..., p, p)
        Combinations of the responses, uncorrelated and of unit variance.
    contrasts : ndarray, (..., r, r)
        Their partners among the regressors.
    covariance : ndarray, (..., p, p)
        Of the responses.
    """

    correlations: Floats
    directions: Floats
    contrasts: Floats
    covariance: Floats


def canonical_pairs(moments: Floats, r: int) -> Canonical:
    """Solve the eigenproblem for the moments, (..., 1 + r + p, 1 + r + p), of (1, f, x)."""
    covariance = geometry.covariance_of(moments)
    of_f, of_x = _inverse_root(covariance[..., :r, :r]), _inverse_root(covariance[..., r:, r:])
    left, correlations, right = np.linalg.svd(of_x @ covariance[..., r:, :r] @ _turn(of_f))
    return Canonical(
        correlations=np.minimum(correlations, 1.0),
        directions=_turn(of_x) @ left,
        contrasts=_turn(right @ of_f),
        covariance=covariance[..., r:, r:],
    )


def _inverse_root(covariance: Floats) -> Floats:
    # A variable with no variance left, such as an empty slice, gets a zero row and drops out.
    return geometry.factorise(covariance.copy())[1]


def _turn(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)
