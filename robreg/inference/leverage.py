"""The leverage of rows, which makes their residuals too small and so understates variances.

That matters to a coefficient that rests on a few rows or clusters.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats, Ints

_CELLS_PER_CHUNK = 30_000


@dataclass(frozen=True)
class Leverage:
    """A weighted regression whose coefficients behave like an equation's parameters.

    Attributes
    ----------
    z : ndarray, (p, n)
        The standardised regressors.
    weights : ndarray, (n,)
        The robust weights, without any sampling weights.
    zero : ndarray, (p,), optional
        If the parameters begin with an intercept, the value of z at which it is taken.
    constant : bool
        False for a regression through the origin, whose z is then not centred.
    absorbed : ndarray, (n,), or float
        The leverage of any absorbed effects, which have been taken out of z.
    combinations : ndarray, (m, p), optional
        If the parameters are not the coefficients themselves, these combinations of them.
    """

    z: Floats
    weights: Floats
    zero: Floats | None = None
    constant: bool = True
    absorbed: Floats | float = 0.0
    combinations: Floats | None = None


class _Whitened:
    """The regression in coordinates in which its weighted moments are the identity."""

    def __init__(self, design: Leverage, sample_weights: Floats | None) -> None:
        self.z = design.z
        self.sampling = np.ones(len(design.weights)) if sample_weights is None else sample_weights
        self.shares = design.weights * self.sampling / (design.weights @ self.sampling)
        moments = geometry.moments_of(self.z, self.shares)
        if not design.constant:
            moments[0, 1:] = moments[1:, 0] = 0
        self.whiten = geometry.factorise(moments)[1][0 if design.constant else 1 :]
        self.coefficients = self.whiten.T[1:]
        if design.combinations is not None:
            self.coefficients = design.combinations @ self.coefficients
        if design.zero is not None:
            intercept = self.whiten @ np.append(1.0, design.zero)
            self.coefficients = np.vstack([intercept, self.coefficients])
        self.meat = np.eye(len(self.whiten))
        if sample_weights is not None:
            squared = self.shares * sample_weights
            moments = geometry.moments_of(self.z, squared) * squared.sum()
            self.meat = self.whiten @ moments @ self.whiten.T
        self.variances = (self.coefficients @ self.meat * self.coefficients).sum(axis=1)


def hat_values(design: Leverage, sample_weights: Floats | None) -> Floats:
    """Return the diagonal of the weighted hat matrix, (n,)."""
    fit = _Whitened(design, sample_weights)
    return fit.shares * np.sum(geometry.apply(fit.whiten, fit.z) ** 2, axis=0) + design.absorbed


def variance_ratio(design: Leverage, sample_weights: Floats | None, units: Ints | None) -> Floats:
    """Return the sandwich estimator's expected variances over the true ones, (coefficients,).

    They are those of least squares with equal error variances. `units` are cluster codes.
    """
    fit = _Whitened(design, sample_weights)
    nobs, step = len(fit.shares), _CELLS_PER_CHUNK // (len(fit.whiten) + 1) + 1
    order = np.arange(nobs) if units is None else np.argsort(units, kind="stable")
    starts = order if units is None else np.flatnonzero(np.diff(units[order], prepend=-1))
    bounds = np.append(starts, nobs)
    edges = np.unique(np.searchsorted(bounds, [*range(0, nobs, step), nobs]))
    lost = np.zeros(len(fit.coefficients))
    for first, last in pairwise(edges):
        rows = order[bounds[first] : bounds[last]]
        basis = (fit.z.take(rows, axis=1).T @ fit.whiten.T[1:]) + fit.whiten.T[0]
        basis *= np.sqrt(fit.shares[rows])[:, None]
        parts, sampling = fit.coefficients @ basis.T, fit.sampling[rows, None]
        # What the residuals lack is a form in each unit's totals of `left` and of `right`.
        left, right = basis, basis
        if sample_weights is not None:
            right = 2 * sampling * basis - basis @ fit.meat
        if units is None:
            lost += parts**2 @ np.einsum("ij,ij->i", left, right)
        else:
            lost += _lost_by_units(parts, left, right, bounds[first : last + 1] - bounds[first])
    return 1 - lost / fit.variances


def _lost_by_units(parts: Floats, left: Floats, right: Floats, bounds: Ints) -> Floats:
    from scipy import sparse

    totals = sparse.csr_array((parts[0], np.arange(len(left)), bounds))
    lost = np.empty(len(parts))
    for position, part in enumerate(parts):
        totals.data = part
        sums = totals @ left
        lost[position] = np.vdot(sums, sums if right is left else totals @ right)
    return lost
