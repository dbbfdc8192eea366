"""The multi-index model y = g(B'x) + error, with the directions B and a spline g fitted together.

The link g is a polyharmonic spline: a plane plus cubed distances from fixed knots, which for one
index is the natural cubic spline. Under row weights w, a Gauss-Newton step lowers

    Σ wᵢ (yᵢ - g(B'xᵢ))² + λ J(g) + μ |b - BB'b|²,

where J is the spline's roughness, λ is chosen by generalised cross-validation, and b is the least
squares slope on the whitened predictors.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag, lapack

from robreg.core import geometry
from robreg.kernels import link as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import add_moments
from robreg.robust.irls import Estimate
from robreg.robust.screening import Screen

# For K = 1, 2, ...: the knots along each index, and how many standard deviations they reach.
LATTICES = ((17, 4.5), (7, 3.0), (4, 2.2), (3, 2.0))
_ON_EACH_AXIS = np.array([0.7, 2.0])


def cubed_distances(points: Floats, knots: Floats) -> Floats:
    """Return the cubed distances of `points`, (n, K), from `knots`, (m, K), as (n, m)."""
    return np.linalg.norm(points[:, None] - knots, axis=2) ** 3


def roughness_basis(knots: Floats) -> Floats:
    """Return combinations of the cubed distances that end in lines, each of unit roughness."""
    m, k = knots.shape
    natural = np.linalg.qr(np.hstack([np.ones((m, 1)), knots]), mode="complete")[0][:, k + 1 :]
    roughness, axes = np.linalg.eigh(natural.T @ cubed_distances(knots, knots) @ natural)
    wanted = roughness > 1e-10 * roughness.max(initial=0)
    return natural @ axes[:, wanted] / np.sqrt(roughness[wanted])


@lru_cache(maxsize=len(LATTICES) + 1)
def _grid(k: int, p: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the knots, (m, K), and what a step needs of them.

    They are a lattice or, in many dimensions, points on the axes. The other parts are their
    `roughness_basis`, their cubed distances, and `kernels.reduction_matrix` before any turn.
    """
    if 0 < k <= len(LATTICES):
        count, reach = LATTICES[k - 1]
        knots = np.array(list(itertools.product(np.linspace(-reach, reach, count), repeat=k)))
    else:
        knots = np.vstack([step * np.eye(k) for step in (*-_ON_EACH_AXIS[::-1], *_ON_EACH_AXIS)])
    curves = roughness_basis(knots)
    unturned = block_diag(np.eye(1 + k + k * p), curves.T, 1.0)
    return knots, curves, cubed_distances(knots, knots), unturned


@dataclass(frozen=True, slots=True)
class IndexModel:
    """The response as a spline in K whitened indices of the standardised predictors.

    Attributes
    ----------
    center : ndarray, (p,)
    whitening : ndarray, (p, 1 + p)
    axes : ndarray, (K, p)
        Orthonormal directions among the whitened predictors.
    coefficients : ndarray, (1 + K + m,)
        A constant, slopes, and the factors of the cubed distances from the knots.
    penalty : float
        On the link's roughness.
    """

    center: Floats
    whitening: Floats
    axes: Floats
    coefficients: Floats
    penalty: float

    @property
    def knots(self) -> Floats:
        """The knots, (m, K)."""
        return _grid(*self.axes.shape)[0]

    @property
    def directions(self) -> Floats:
        """The directions among the standardised predictors, (K, p)."""
        return self.axes @ self.whitening[:, 1:]

    def indices(self, z: Floats) -> Floats:
        """Return the indices, (K, n), of standardised predictors, the first p rows of `z`."""
        return kernels.index_values(z, self.whitening, self.axes)

    def link(self, indices: Floats) -> Floats:
        """Return the standardised response, (n,), at `indices`, (K, n)."""
        return kernels.link_values(indices, self.knots, self.coefficients)

    def residuals(self, z: Floats) -> Floats:
        """Return the response less the link, (n,), for the predictors above the response."""
        return z[-1] - self.link(self.indices(z))

    def jacobian(self, z: Floats, nudge: Floats | float = 0.0) -> Floats:
        """Return the fitted values' derivatives in the parameters of a step, (parameters, n).

        These are a constant, K slopes, K turns of p entries each, and the link's curves. `nudge`
        is added to the indices.
        """
        reduction = kernels.reduction_matrix(self.whitening, self.axes, _grid(*self.axes.shape)[3])
        design = np.empty((reduction.shape[1] - 1, z.shape[1]))
        indices = self.indices(z) + nudge
        kernels.fill_design(z, indices, self.center, self.knots, self.coefficients, 0, design)
        return geometry.apply(reduction[:-1], design)

    def penalties(self) -> Floats:
        """Return the ridge on each parameter of a step."""
        k, p = self.axes.shape
        return np.repeat([0.0, self.penalty], [1 + k + k * p, _grid(k, p)[1].shape[1]])


@dataclass(slots=True)
class Forward:
    """An `IndexModel` as a `MeanFit` to `z`, (p + 1, n): the predictors above the response."""

    z: Floats
    model: IndexModel
    squares: Floats
    df: float = 0.0
    penalty_fixed: bool = False

    @classmethod
    def along(cls, z: Floats, directions: Floats, weights: Floats) -> Forward:
        """Fit a link to the indices that `directions`, (K, p), give, under row weights, (n,)."""
        moments = geometry.moments_of(z[:-1], weights)
        factor, transform = geometry.factorise(moments)
        axes = kernels.orthonormalise(directions @ factor[1:, 1:])
        flat = np.zeros(1 + len(axes) + len(_grid(*axes.shape)[0]))
        model = IndexModel(moments[0, 1:], transform[1:], axes, flat, 0.0)
        return cls(z, model, z[-1] ** 2).refit(weights)

    @property
    def predictors(self) -> Floats:
        """The standardised predictors, (p, n)."""
        return self.z[:-1]

    @property
    def variance_regressors(self) -> Floats:
        """The predictors above the fitted values, (p + 1, n)."""
        return np.vstack([self.z[:-1], self.model.link(self.model.indices(self.z))])

    def prediction_errors(self, rows: Ints) -> Floats:
        """Return the residuals of some rows, (1, m), with no bound on their indices."""
        z, model = self.z.take(rows, axis=1), self.model
        unbounded = np.abs(geometry.apply(model.axes @ model.whitening, z[:-1]))
        beyond = unbounded.max(axis=0, initial=kernels.FARTHEST) / kernels.FARTHEST
        return (model.residuals(z) * beyond)[None]

    def refit(self, weights: Floats) -> Forward:
        """Take a Gauss-Newton step in the directions and the link together."""
        z = self.z
        old = self.model
        k, p = self.model.axes.shape
        model = (old.center, old.whitening, old.axes, old.coefficients)
        grid = _grid(k, p)
        shares = weights / weights.sum()
        reduction = kernels.reduction_matrix(old.whitening, old.axes, grid[3])
        moments = reduction.dot(kernels.design_moments(z, shares, model, grid[0])).dot(reduction.T)
        error = shares.dot(self.squares)
        # A link that is still flat says nothing of the directions, so they stay as they are.
        noise = error if np.count_nonzero(old.coefficients) else 0.0
        slopes, shrinkage = kernels.regularise(moments, z, shares, old.whitening, old.axes, noise)
        straight = 1 + k + k * (p - k)
        solution = np.empty(len(moments) - 1)
        spare = 1 / shares.dot(shares) - kernels.DF_PRICE * straight
        given = old.penalty * self.penalty_fixed
        df, penalty = kernels.penalised_fit(moments, 1 + k + k * p, spare, given, solution)
        terms = slopes, shrinkage, penalty, error
        axes, coefficients, squares = kernels.line_search(z, shares, model, grid, solution, terms)
        new = IndexModel(old.center, old.whitening, axes, coefficients, penalty)
        return Forward(self.z, new, squares, straight + df, self.penalty_fixed)


@dataclass
class MultiIndexMean:
    """The `MeanModel` of `k` indices for `z`, (p + 1, n): the predictors above the response.

    Attributes
    ----------
    screened : Screen
        The same for every `k`. Groups that fewer indices readmitted are checked again.
    previous : Estimate or None
        The fit with one index fewer or, if `k` is 0, with one. None if `k` is 1.
    tolerance : float
        It is rough, as most fits only lead to the next one or to a test.
    """

    z: Floats
    k: int
    screened: Screen
    previous: Estimate[Forward] | None
    tolerance: float = 1e-2

    def __post_init__(self) -> None:
        # At the BIC's price, a start does not win by bending its link to one far row.
        self.responses = self.z[-1:]
        self.df_price = float(np.log(self.z.shape[1]))

    def starts(self) -> Iterator[tuple[Forward, Floats | Flags]]:
        """Start the first index from the response's ranks, and a further one from the residuals."""
        x, rows, leverage = self.z[:-1], self.screened.passed, self.screened.leverage_weights
        if self.previous is None:
            ranks = centred_ranks(self.z[-1])
            central = self.screened.central_weights
            yield self._along(_new_directions(x, ranks, central, x[:0, :0])[:1], central)
            yield self._along(_new_directions(x, ranks, leverage * rows, x[:0, :0])[1:], rows)
            return
        fit = self.previous.fit
        weights = self.previous.weights * rows
        bound = 2 * self.previous.scale**0.5
        known = fit.model.directions
        if self.k > len(known):
            scores = fit.model.residuals(self.z).clip(-bound, bound)
            new = _new_directions(x, scores, leverage * (weights > 0), known)[1:]
            known = np.vstack([known, new])
        yield self._along(known[: self.k], weights)

    def _along(self, directions: Floats, weights: Floats | Flags) -> tuple[Forward, Floats | Flags]:
        sizes = np.maximum(np.abs(self.z[-1]), 1.0)
        return Forward.along(self.z, directions, weights / sizes), weights

    def restart(self, fit: Forward, weights: Floats) -> Forward:
        """Go on from the directions of `fit`, or from the slopes, which only new rows may fix."""
        z, known = self.z, fit.model.directions
        slope = _new_directions(z[:-1], z[-1], weights, z[:0, :0])[:1]
        rivals = known, np.vstack([slope, known[1:]])[: self.k]
        fits = (Forward.along(z, directions, weights).refit(weights) for directions in rivals)
        return min(
            fits, key=lambda it: weights @ it.squares * np.exp(self.df_price * it.df / z.shape[1])
        )

    def final_form(self, estimate: Estimate[Forward]) -> Forward:
        """Fix the link's penalty, which could otherwise swing between two values."""
        return replace(estimate.fit, penalty_fixed=True)


def _new_directions(x: Floats, scores: Floats, weights: Floats, known: Floats) -> Floats:
    """Return two directions, (2, p), along which `scores`, (n,), vary, beside the `known`, (K, p).

    The first is that of their slope. The second allows for curvature too (Li's principal Hessian
    directions), and so finds a link that is symmetric.
    """
    factor, transform = geometry.factorise(geometry.moments_of(x, weights))
    centred = weights * (scores - weights @ scores / weights.sum())
    sums = np.zeros(factor.shape)
    add_moments(x, centred, sums)
    trends = (transform @ sums @ transform.T)[1:]
    trends[:, 1:] *= 0.5**0.5
    outside = np.eye(len(x))
    if len(known):
        outside = np.linalg.qr(factor[1:, 1:].T @ known.T, mode="complete")[0][:, len(known) :]
    trends = outside.T @ trends
    leading = lapack.dsyev(trends @ trends.T)[1][:, -1]  # NumPy's wrapper costs as much again
    return np.array([trends[:, 0], leading]) @ outside.T @ transform[1:, 1:]


def centred_ranks(y: Floats) -> Floats:
    """Return the ranks of `y`, (n,), from -1 to 1. Equal values share their mean rank."""
    order, ranks = y.argsort(), np.empty(len(y))
    ordered = y[order]
    ranks[order] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
    return ranks / len(y) - 1
