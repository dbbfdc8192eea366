"""The forward fit: the response as a smooth function of K indices, both fitted together."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag

from robreg.core import geometry
from robreg.kernels import link as kernels
from robreg.kernels.jit import Floats, Ints

# For K = 1, 2, ...: the knots along each index, and how many standard deviations they reach.
LATTICES = ((17, 4.5), (7, 3.0), (4, 2.2), (3, 2.0))
# The indices are pulled toward the best plane, by this times the ratio of noise to signal. Else a
# dummy's coefficient grows until its group has a stretch of link to itself, for a trifling gain.
PULL = 0.5
# A step counts a turn of half a radian as one standard error, which holds a weak index steady.
DAMPING = 4.0


@dataclass(frozen=True)
class Grid:
    """Knots, (m, K), for whitened indices, their `roughness_basis` and their cubed distances."""

    knots: Floats
    curves: Floats
    roughness: Floats


def cubed_distances(points: Floats, knots: Floats) -> Floats:
    """Return the cubed distances of `points`, (n, K), from `knots`, (m, K), as (n, m)."""
    squares = np.zeros((len(points), len(knots)))
    for j in range(knots.shape[1]):
        squares += (points[:, j, None] - knots[:, j]) ** 2
    return squares * np.sqrt(squares)


def roughness_basis(knots: Floats) -> Floats:
    """Return combinations of the cubed distances that end in lines, each of unit roughness."""
    m, k = knots.shape
    if m <= k + 1:
        return np.empty((m, 0))
    natural = np.linalg.qr(np.hstack([np.ones((m, 1)), knots]), mode="complete")[0][:, k + 1 :]
    roughness, axes = np.linalg.eigh(natural.T @ cubed_distances(knots, knots) @ natural)
    wanted = roughness > 1e-10 * roughness[-1]
    return natural @ axes[:, wanted] / np.sqrt(roughness[wanted])


@lru_cache
def grid_for(k: int) -> Grid:
    """Return the knots for `k` indices: a lattice or, in many dimensions, points on the axes."""
    if 0 < k <= len(LATTICES):
        count, reach = LATTICES[k - 1]
        knots = np.array(list(itertools.product(np.linspace(-reach, reach, count), repeat=k)))
    else:
        knots = np.vstack([step * np.eye(k) for step in (-2.0, -0.7, 0.7, 2.0)])
    return Grid(knots, roughness_basis(knots), cubed_distances(knots, knots))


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
    def grid(self) -> Grid:
        """The knots."""
        return grid_for(len(self.axes))

    @property
    def directions(self) -> Floats:
        """The directions among the standardised predictors, (K, p)."""
        return self.axes @ self.whitening[:, 1:]

    @property
    def across(self) -> Floats:
        """What gives the whitened predictors' part outside the indices, (p, p)."""
        return self.whitening[:, 1:] - self.axes.T @ self.directions

    @property
    def turns(self) -> slice:
        """Where the turns of the directions are among the parameters of a step."""
        return slice(1 + len(self.axes), 1 + len(self.axes) + self.axes.size)

    def indices(self, z: Floats) -> Floats:
        """Return the indices, (K, n), of standardised predictors, the first p rows of `z`."""
        indices = np.empty((len(self.axes), z.shape[1]))
        kernels.fill_indices(z, self.whitening, self.axes, indices)
        return indices

    def link(self, indices: Floats) -> Floats:
        """Return the standardised response, (n,), at `indices`, (K, n)."""
        values = np.empty(indices.shape[1])
        kernels.link_values(indices, self.grid.knots, self.coefficients, values)
        return values

    def penalties(self) -> Floats:
        """Return the ridge on each parameter of a step; see `reduction`."""
        curved = np.full(self.grid.curves.shape[1], self.penalty)
        return np.append(np.zeros(self.turns.stop), curved)

    def moved(self, step: Floats) -> IndexModel:
        """Return the model after a change in the parameters of a step."""
        turns = self.turns
        change = np.concatenate([step[: turns.start], self.grid.curves @ step[turns.stop :]])
        axes = _orthonormal(self.axes + step[turns].reshape(self.axes.shape))
        return replace(self, axes=axes, coefficients=self.coefficients + change)

    def reduction(self) -> Floats:
        """Return what takes a constant and the rows of `fill_design` to those of a step.

        A step has a constant, K slopes, K turns of p entries each, the curves, and the response.
        """
        k, p = self.axes.shape
        reduction, across = _unturned_reduction(k, p).copy(), self.across
        for first in 1 + k + p * np.arange(k):
            reduction[first : first + p, first : first + p] = across
        return reduction


@lru_cache(maxsize=8)
def _unturned_reduction(k: int, p: int) -> Floats:
    return block_diag(np.eye(1 + k + k * p), grid_for(k).curves.T, 1.0)


@dataclass(slots=True)
class Restraint:
    """The pull of the best plane on a fit's directions, and the damping of their steps.

    Attributes
    ----------
    slopes : ndarray, (p,)
        The plane's, among the whitened predictors.
    pull, damping : float
    error, count : float
        The fit's mean square error, and the effective number of rows.
    """

    slopes: Floats
    pull: float
    damping: float
    error: float
    count: float


@dataclass(frozen=True, slots=True)
class Forward:
    """An `IndexModel` on its data `z`, (p + 1, n): the predictors above the response."""

    z: Floats
    model: IndexModel
    squares: Floats
    df: float
    penalty_fixed: bool = False

    @classmethod
    def of(cls, z: Floats, model: IndexModel) -> Forward:
        """Evaluate `model`."""
        return cls(z, model, (model.link(model.indices(z)) - z[-1]) ** 2, 0.0)

    @classmethod
    def along(cls, z: Floats, directions: Floats, weights: Floats) -> Forward:
        """Fit a link to the indices that `directions`, (K, p), give, under row weights, (n,)."""
        k, moments = len(directions), geometry.moments_of(z[:-1], weights)
        factor, transform = geometry.factorise(moments)
        axes = _orthonormal(directions @ factor[1:, 1:])
        flat = np.zeros(1 + k + len(grid_for(k).knots))
        model = IndexModel(moments[0, 1:], transform[1:], axes, flat, 0.0)
        return cls(z, model, z[-1] ** 2, 0.0).refit(weights)

    @property
    def indices(self) -> Floats:
        """The rows' indices, (K, n)."""
        return self.model.indices(self.z)

    @property
    def residuals(self) -> Floats:
        """The standardised response less the link, (n,)."""
        return self.z[-1] - self.model.link(self.indices)

    @property
    def predictors(self) -> Floats:
        """The standardised predictors, (p, n)."""
        return self.z[:-1]

    @property
    def variance_regressors(self) -> Floats:
        """The predictors above the fitted values, (p + 1, n)."""
        return np.vstack([self.z[:-1], self.model.link(self.indices)])

    def prediction_errors(self, rows: Ints) -> Floats:
        """Return the residuals of some rows, (1, m), with no bound on their indices."""
        z, model = self.z.take(rows, axis=1), self.model
        unbounded = np.abs(geometry.apply(model.axes @ model.whitening, z[:-1]))
        beyond = np.maximum(unbounded.max(axis=0, initial=0.0) / kernels.FARTHEST, 1.0)
        return (z[-1:] - model.link(model.indices(z))) * beyond

    def design(self, nudge: Floats | float = 0.0) -> Floats:
        """Return the rows of `kernels.link.fill_design`, (rows, n), at the indices plus `nudge`."""
        model, indices = self.model, self.indices + nudge
        design = np.empty((len(model.coefficients) + model.axes.size, self.z.shape[1]))
        kernels.fill_design(
            self.z, model.center, indices, model.grid.knots, model.coefficients, 0, design
        )
        return design

    def restraint(self, weights: Floats) -> Restraint:
        """Return what holds the directions back, under row weights, (n,)."""
        total, slopes, pull = weights.sum(), np.zeros(len(self.z) - 1), 0.0
        error, count = weights.dot(self.squares) / total, total**2 / weights.dot(weights)
        if np.count_nonzero(self.model.coefficients):
            moments = geometry.moments_of(self.z, weights)
            kernels.plane_slopes(moments, self.model.whitening, slopes)
            signal = moments[-1, -1] - moments[0, -1] ** 2 - error
            pull = PULL * error / max(signal, slopes.dot(slopes), 1e-12)
        return Restraint(slopes, pull, DAMPING * min(error, 1.0) / count + 1e-11, error, count)

    def refit(self, weights: Floats) -> Forward:
        """Take a Gauss-Newton step in the directions and the link together."""
        old, held, indices = self.model, self.restraint(weights), self.indices
        (k, p), grid, reduction, turns = old.axes.shape, old.grid, old.reduction(), old.turns
        sums, solution = np.zeros((reduction.shape[1],) * 2), np.empty(len(reduction) - 1)
        kernels.add_design_moments(
            self.z, old.center, indices, grid.knots, old.coefficients, weights, sums
        )
        moments, straight = reduction.dot(sums).dot(reduction.T) / sums[0, 0], 1 + k + k * (p - k)
        kernels.restrain(moments, old.axes, held.slopes, held.pull, held.damping)
        spare, given = held.count - kernels.DF_PRICE * straight, old.penalty * self.penalty_fixed
        df, penalty = kernels.penalised_fit(moments, turns.stop, spare, given, solution)
        axes, coefficients = np.empty((k, p)), np.empty(len(old.coefficients))
        squares = np.empty(len(weights))
        kernels.take_step(
            self.z,
            weights,
            solution,
            (old.whitening, old.axes, old.coefficients),
            (grid.knots, grid.curves, grid.roughness),
            (held.slopes, held.pull, penalty, held.error),
            (axes, coefficients, indices, squares),
        )
        new = IndexModel(old.center, old.whitening, axes, coefficients, penalty)
        return Forward(self.z, new, squares, straight + df, self.penalty_fixed)


def _orthonormal(rows: Floats) -> Floats:
    kernels.orthonormalise(rows)
    return rows
