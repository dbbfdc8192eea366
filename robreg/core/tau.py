"""The τ-estimator of a reduced-rank regression: its constants, and the problem it solves.

τ-SIR regresses the predictors on slices or on a basis in y. τ regression is the same with
the roles exchanged.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from robreg.core import geometry
from robreg.core.cutoffs import chi2_grid
from robreg.exceptions import ConvergenceWarning, warn
from robreg.kernels import tau as kernels
from robreg.kernels.jit import Flags, Floats

# The tolerance on the length of the change in the weights, and the most steps.
PRECISE = (1e-6, 2000)
ROUGH = (1e-2, 50)

_FIRST_STEPS = (0.0, 3)
_FINALISTS = 4


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The constants of a τ-estimator in p dimensions.

    Attributes
    ----------
    c1, c2 : float
        The distances from which the M-scale's ρ and the τ-scale's ρ are flat.
    breakdown : float
    tau0_squared : float
        The τ² of standard normal rows.
    tilt : float
        Weights times ``1 + tilt * d²`` leave the covariance of normal rows unshrunk.
    """

    c1: float
    c2: float
    breakdown: float
    tau0_squared: float
    tilt: float


@lru_cache
def tune(p: int, efficiency: float, breakdown: float) -> Tuning:
    """Compute the constants for a breakdown point and an efficiency at the normal."""
    squares, mass = chi2_grid(p)
    c1 = kernels.m_scale(squares, mass, 1.0, breakdown, float(p)) ** 0.5
    weights = np.empty_like(squares)

    def shortfall(c2: float) -> float:
        kernels.tau_weights(squares, mass, c1, c2, 1.0, weights)
        moment = mass * weights * squares
        return float(efficiency - moment.sum() ** 2 / (p * moment @ weights))

    # Another root lies below c1. Bisection above it spares importing an optimiser.
    low = c2 = c1
    while shortfall(c2) > 0 and c2**2 < squares.max() * 4:
        low, c2 = c2, 2 * c2
    while c2 - low > 1e-11 * c2:
        middle = (low + c2) / 2
        low, c2 = (middle, c2) if shortfall(middle) > 0 else (low, middle)
    tau0_squared = kernels.tau_weights(squares, mass, c1, c2, 1.0, weights)
    gap = mass * weights * (squares - p)
    tilt = float(-gap.sum() / (gap @ squares)) if gap @ squares > 0 else 0.0
    return Tuning(c1=c1, c2=c2, breakdown=breakdown, tau0_squared=tau0_squared, tilt=tilt)


def make_problem(
    z: Floats, n_free: int, n_basis: int, active: Floats, efficiency: float, breakdown: float
) -> Problem:
    """Set up a `Problem`, with a lower breakdown point if a hyperplane could take in half."""
    spare = 1 - (len(z) + 1) / float(active.sum())
    breakdown = min(breakdown, max(round(0.6 * spare, 2), 0.01))
    tuning = tune(len(z) - n_free - n_basis, efficiency, breakdown)
    return Problem(z=z, n_free=n_free, n_basis=n_basis, active=active, tuning=tuning)


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A local minimum of the τ objective.

    Attributes
    ----------
    weights : ndarray, (n,)
    transform : ndarray, (p, 1 + variables)
        Gives residuals whitened by the scatter at which τ is τ₀.
    factor : float
        That scatter over the residuals' weighted covariance.
    objective : float
    exact : bool
        Whether the rows with weight lie on a hyperplane. `transform` then means nothing.
    """

    weights: Floats
    transform: Floats
    factor: float
    objective: float
    exact: bool


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Standardised data for the τ iteration.

    Attributes
    ----------
    z : ndarray, (n_free + n_basis + p, n)
        Unrestricted regressors, regressors of limited rank, and responses.
    active : ndarray, (n,)
        1 for the rows that take part, else 0.
    """

    z: Floats
    n_free: int
    n_basis: int
    active: Floats
    tuning: Tuning

    def solve(
        self,
        start: Floats | Flags,
        rank: int,
        stopping: tuple[float, int] = PRECISE,
        sample_weight: Floats | None = None,
    ) -> Solution:
        """Iterate from the weights `start`, (n,)."""
        weights = (start * self.active)[None]
        transforms, outcomes = self._iterate(weights, rank, stopping, sample_weight)
        objective, tau, status = outcomes[0]
        if status == kernels.UNFINISHED and stopping is PRECISE:
            message = f"The τ iteration had not converged after {stopping[1]} steps."
            warn(message, ConvergenceWarning, stacklevel=2)
        factor = float(tau / self.tuning.tau0_squared) or 1.0
        return Solution(
            weights=weights[0],
            transform=transforms[0] / factor**0.5,
            factor=factor,
            objective=float(objective),
            exact=bool(status == kernels.EXACT),
        )

    def search(self, starts: Floats, rank: int) -> Solution:
        """Return, roughly, the lowest minimum reached from `starts`, (s, n)."""
        weights = starts * self.active
        objectives = self._iterate(weights, rank, _FIRST_STEPS)[1][:, 0]
        for s in np.flatnonzero(objectives == -np.inf):
            # A few rows can lie on a hyperplane by chance.
            if weights[s].any() and (planes := self.hyperplanes(weights[s])):
                on_plane = planes.hold(self.z)
                if self.active @ on_plane > (1 - self.tuning.breakdown) * self.active.sum():
                    return self.solve(on_plane, rank, ROUGH)
            objectives[s] = np.inf
        best = np.argsort(objectives.round(8), kind="stable")[:_FINALISTS]
        found = [self.solve(weights[s], rank, ROUGH) for s in best if objectives[s] < np.inf]
        return min(found or [self.solve(self.active, rank, ROUGH)], key=lambda s: s.objective)

    def hyperplanes(self, weights: Floats) -> geometry.Equations | None:
        """Return the exact equations for responses that hold on the rows with weight."""
        return geometry.Equations.through(self.z, weights, self.n_free + self.n_basis)

    def _iterate(
        self, weights: Floats, rank: int, stopping: tuple[float, int], prior: Floats | None = None
    ) -> tuple[Floats, Floats]:
        p = len(self.z) - self.n_free - self.n_basis
        transforms = np.zeros((len(weights), p, len(self.z) + 1))
        outcomes = np.empty((len(weights), 3))
        kernels.iterate(
            self.z,
            (self.n_free, self.n_basis, int(rank)),
            (self.tuning.c1, self.tuning.c2, self.tuning.breakdown),
            stopping,
            self.active,
            self.active if prior is None else prior,
            weights,
            transforms,
            outcomes,
        )
        return transforms, outcomes
