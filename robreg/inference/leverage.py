"""How far a bootstrap understates each coefficient's variance, as residuals are too small.

That happens where leverage is high: to a coefficient that rests on a few rows or clusters. Both
functions give the bootstrap's expected variance over the true one, for least squares with equal
error variances.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from robreg.estimators.core import geometry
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
    """

    z: Floats
    weights: Floats
    zero: Floats | None = None
    constant: bool = True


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
        if design.zero is not None:
            intercept = self.whiten @ np.append(1.0, design.zero)
            self.coefficients = np.vstack([intercept, self.coefficients])
        self.meat = np.eye(len(self.whiten))
        if sample_weights is not None:
            self.meat = self.moments(sample_weights[None])[0]
        self.variances = (self.coefficients @ self.meat * self.coefficients).sum(axis=1)

    def moments(self, factors: Floats) -> Floats:
        """Return the moments with the rows' shares multiplied by each row of `factors`."""
        weights = factors * self.shares
        moments = geometry.moments_of_each(self.z, weights) * weights.sum(axis=1)[:, None, None]
        return self.whiten @ moments @ self.whiten.T


def refitted_ratios(design: Leverage, sample_weights: Floats | None, prior: Floats) -> Floats:
    """Return the ratio for a refit under each row of `prior`, (b, coefficients)."""
    fit = _Whitened(design, sample_weights)
    bread = fit.moments(prior)
    shared = bread if sample_weights is None else fit.moments(prior * sample_weights)
    reach = fit.coefficients @ np.linalg.inv(bread)
    products = reach @ fit.moments(prior**2 * fit.sampling) - 2 * fit.coefficients @ shared
    return (products * reach).sum(axis=2) / fit.variances + 1


def linearised_ratio(design: Leverage, sample_weights: Floats | None, units: Ints | None) -> Floats:
    """Return the ratio for the sandwich estimator, (coefficients,). `units` are cluster codes."""
    fit = _Whitened(design, sample_weights)
    nobs, step = len(fit.shares), _CELLS_PER_CHUNK // len(fit.whiten) + 1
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
