"""The forward fit: the response as a smooth function of K indices, both fitted together."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from robreg.estimators.core import geometry
from robreg.estimators.outliers.spread import Features
from robreg.estimators.sir import splines
from robreg.kernels import link as kernels
from robreg.kernels.jit import Floats

# For K = 1, 2, ...: the knots along each index, and how many standard deviations they reach.
LATTICES = ((17, 4.5), (7, 3.0), (4, 2.2), (3, 2.0))
# The indices are pulled toward the best plane, by this times the ratio of noise to signal. Else a
# dummy's coefficient grows until its group has a stretch of link to itself, for a trifling gain.
PULL = 0.5
# A step counts a turn of half a radian as one standard error, which holds a weak index steady.
DAMPING = 4.0
# Further out than this the cubed distances would swamp the other rows' digits.
_FARTHEST = 30.0
_STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05)


@dataclass(frozen=True)
class Grid:
    """Knots, (m, K), for whitened indices, their `roughness_basis` and their cubed distances."""

    knots: Floats
    curves: Floats
    roughness: Floats


@lru_cache
def grid_for(k: int) -> Grid:
    """Return the knots for `k` indices: a lattice or, in many dimensions, points on the axes."""
    if 0 < k <= len(LATTICES):
        count, reach = LATTICES[k - 1]
        knots = np.array(list(itertools.product(np.linspace(-reach, reach, count), repeat=k)))
    else:
        knots = np.vstack([step * np.eye(k) for step in (-2.0, -0.7, 0.7, 2.0)])
    return Grid(knots, splines.roughness_basis(knots), splines.cubed_distances(knots, knots))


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
        """Return the indices, (K, n), of standardised predictors `z`, (p, n)."""
        indices = geometry.apply(self.axes @ self.whitening, z)
        np.minimum(indices, _FARTHEST, out=indices)
        return np.maximum(indices, -_FARTHEST, out=indices)

    def link(self, indices: Floats) -> Floats:
        """Return the standardised response, (n,), at `indices`, (K, n)."""
        values = np.empty(indices.shape[1])
        kernels.link_values(indices, self.grid.knots, self.coefficients, values)
        return values

    def roughness(self) -> float:
        """Return what the penalty multiplies."""
        radial = self.coefficients[len(self.axes) + 1 :]
        return float(radial @ self.grid.roughness @ radial)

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
        (k, p), curves = self.axes.shape, self.grid.curves
        free = self.turns.stop
        reduction = np.eye(free + curves.shape[1] + 1, free + len(curves) + 1)
        across = self.across
        for first in range(1 + k, free, p):
            reduction[first : first + p, first : first + p] = across
        reduction[free:, free:] = 0.0
        reduction[free:-1, free:-1], reduction[-1, -1] = curves.T, 1.0
        return reduction


@dataclass(frozen=True, slots=True)
class Restraint:
    """The pull of the best plane on a fit's directions, and the damping of their steps.

    Attributes
    ----------
    error, count : float
        The fit's mean square error, and the effective number of rows.
    slopes : ndarray, (p,)
        The plane's, among the whitened predictors.
    pull : float
    """

    error: float
    count: float
    slopes: Floats
    pull: float

    def charge(self, axes: Floats) -> float:
        """Return what is added to the mean square error for the slopes' part outside `axes`."""
        along = axes @ self.slopes
        return float(self.pull * (self.slopes @ self.slopes - along @ along))

    def stiffness(self, axes: Floats) -> Floats:
        """Return what the charge and the damping add to the moments of the turns, (K p, K p)."""
        along = axes @ self.slopes
        among = self.pull * along[:, None] * along
        among.flat[:: len(axes) + 1] += DAMPING * min(self.error, 1.0) / self.count + 1e-11
        return (among[:, None, :, None] * np.eye(axes.shape[1])[:, None]).reshape((axes.size,) * 2)


@dataclass(frozen=True, slots=True)
class Forward:
    """An `IndexModel` on its data `z`, (p + 1, n): the predictors above the response."""

    z: Floats
    model: IndexModel
    indices: Floats
    squares: Floats
    df: float
    penalty_fixed: bool = False

    @classmethod
    def of(cls, z: Floats, model: IndexModel, df: float = 0.0, fixed: bool = False) -> Forward:
        """Evaluate `model`."""
        indices = model.indices(z[:-1])
        residuals = model.link(indices)
        residuals -= z[-1]
        return cls(z, model, indices, np.square(residuals, out=residuals), df, fixed)

    @classmethod
    def along(cls, z: Floats, directions: Floats, weights: Floats) -> Forward:
        """Fit a link to the indices that `directions`, (K, p), give, under row weights, (n,)."""
        k, moments = len(directions), geometry.moments_of(z[:-1], weights)
        factor, transform = geometry.factorise(moments)
        axes = _orthonormal(directions @ factor[1:, 1:])
        flat = np.zeros(1 + k + len(grid_for(k).knots))
        return cls.of(z, IndexModel(moments[0, 1:], transform[1:], axes, flat, 0.0)).refit(weights)

    @property
    def residuals(self) -> Floats:
        """The standardised response less the link, (n,)."""
        return self.z[-1] - self.model.link(self.indices)

    def features(self) -> Features:
        """Return `spread_features` of the rows."""
        return spread_features(self.z, self.model.link(self.indices))

    def design(self) -> Floats:
        """Return the rows of `kernels.link.fill_design`, (rows, n)."""
        model = self.model
        design = np.empty((len(model.coefficients) + model.axes.size, self.z.shape[1]))
        kernels.fill_design(
            self.z, model.center, self.indices, model.grid.knots, model.coefficients, 0, design
        )
        return design

    def restraint(self, weights: Floats) -> Restraint:
        """Return what holds the directions back, under row weights, (n,)."""
        total, whitening = weights.sum(), self.model.whitening[:, 1:]
        error, p = float(weights @ self.squares / total), len(whitening)
        count = float(total**2 / (weights @ weights))
        slopes, pull = np.zeros(p), 0.0
        if self.model.coefficients.any():
            moments = geometry.moments_of(self.z, weights)
            regular = whitening + np.diag(whitening.diagonal() == 0)
            slopes = lapack.dtrtrs(regular, geometry.least_squares(moments, p)[0, 1:], 1, 1)[0]
            signal = moments[-1, -1] - moments[0, -1] ** 2 - error
            pull = PULL * error / max(signal, slopes @ slopes, 1e-12)
        return Restraint(error, count, slopes, pull)

    def refit(self, weights: Floats) -> Forward:
        """Take a Gauss-Newton step in the directions and the link together."""
        old, held = self.model, self.restraint(weights)
        (k, p), grid, reduction, turns = old.axes.shape, old.grid, old.reduction(), old.turns
        sums = np.zeros((reduction.shape[1],) * 2)
        kernels.add_design_moments(
            self.z, old.center, self.indices, grid.knots, old.coefficients, weights, sums
        )
        moments, along = reduction @ sums @ reduction.T / sums[0, 0], old.axes @ held.slopes
        moments[turns, turns] += held.stiffness(old.axes)
        tug = (held.pull * along[:, None] * (held.slopes - along @ old.axes)).ravel()
        moments[turns, -1] += tug
        moments[-1, turns] += tug
        moments[-1, -1] += (charge := held.charge(old.axes))
        straight = 1 + k + k * (p - k)
        solution, df, penalty = splines.penalised_fit(
            moments,
            turns.stop,
            held.count - splines.DF_PRICE * straight,
            old.penalty if self.penalty_fixed else None,
        )
        before = held.error + charge + penalty * old.roughness()
        turn = solution[turns].reshape(k, p)
        change = np.concatenate([solution[: k + 1], grid.curves @ solution[turns.stop :]])
        change -= old.coefficients
        for length in _STEP_LENGTHS:
            axes, coefficients = old.axes + length * turn, old.coefficients + length * change
            new = IndexModel(old.center, old.whitening, _orthonormal(axes), coefficients, penalty)
            moved = self.of(self.z, new, straight + df, self.penalty_fixed)
            charges = held.charge(new.axes) + penalty * new.roughness()
            if weights @ moved.squares / sums[0, 0] + charges <= before * (1 + 1e-9):
                break
        return moved


def spread_features(z: Floats, fitted: Floats) -> Features:
    """Return what the errors' size may depend on: the predictors, and the log of the `fitted`."""
    return Features(z, last=np.arcsinh(fitted))


def _orthonormal(rows: Floats) -> Floats:
    return geometry.factorise(rows @ rows.T)[1] @ rows
