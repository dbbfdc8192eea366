"""The rule that decides which rows a default fit believes, whatever is being fitted.

A row counts if its response agrees with the fit. Starts compete on one loss at one scale. Rows
that a gap sets apart take no part at first, and return if that costs the others next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from robreg.estimators.core.records import CLUSTER, KEPT, RESIDUAL, WILD_CELL
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.gaps import Apart
from robreg.estimators.outliers.loss import Loss
from robreg.kernels.bisquare import reweigh
from robreg.kernels.jit import Flags, Floats, Ints

# The tolerance on the root mean square change in the weights, and the most steps.
SEARCHING = (1e-2, 20)

_Self = TypeVar("_Self", bound="Fitted")


class Fitted(Protocol):
    """A weighted fit, as the rule sees it."""

    @property
    def squares(self) -> Floats:
        """Each row's squared residual, (n,); for several, under a scatter of determinant 1."""

    @property
    def df(self) -> float:
        """The degrees of freedom used."""

    def refit(self: _Self, weights: Floats) -> _Self:
        """Return the fit under new row weights, (n,), or a step toward it."""


_Fitted = TypeVar("_Fitted", bound=Fitted)


@dataclass(frozen=True)
class Candidate(Generic[_Fitted]):
    """A fit with its verdict on the rows.

    Attributes
    ----------
    fitted : Fitted
    allowed : ndarray of bool, (n,)
        The rows that are not set apart.
    weights : ndarray, (n,)
        From 0 to 1.
    scale : float
        The squared scale of the residuals of the rows that have weight.
    spread : ndarray, (n,), or None
        The size of each row's errors next to that scale, if it varies.
    """

    fitted: _Fitted
    allowed: Flags
    weights: Floats
    scale: float
    spread: Floats | None = None

    @property
    def squares(self) -> Floats:
        """The squared residuals, over the squared `spread`."""
        return _over(self.fitted.squares, self.spread)

    @property
    def working(self) -> Floats:
        """The weights in the fit's least squares, in which a noisy row counts for less."""
        return self.weights if self.spread is None else self.weights / self.spread


def start_from(
    fitted: _Fitted, allowed: Flags, trust: Floats, loss: Loss, spread: Floats | None = None
) -> Candidate[_Fitted]:
    """Take a first fit toward least absolute deviations, with rows counting as `trust`, (n,)."""
    (weights, working), scale = np.zeros((2, len(allowed))), np.inf
    trust = np.where(allowed, np.maximum(trust, 1e-300), 0.0)
    for _ in range(SEARCHING[1]):
        last, squares = scale, _over(fitted.squares, spread)
        scale, _ = reweigh(squares, trust, loss.shape, fitted.df, 0.0, weights, working)
        if scale > 0.95 * last:
            break
        fitted = fitted.refit(working)
    return Candidate(fitted, allowed, weights, scale, spread)


def settle(
    candidate: Candidate[_Fitted], loss: Loss, stopping: tuple[float, int] = SEARCHING
) -> Candidate[_Fitted]:
    """Alternate the fit, the scale of the rows kept and their weights, until these stay."""
    fitted, scale, spread = candidate.fitted, candidate.scale, candidate.spread
    mass = candidate.allowed / (1.0 if spread is None else spread)
    weights, working, shape = candidate.weights.copy(), np.empty(len(mass)), loss.shape
    for step in range(stopping[1] + 1):
        fitted = fitted.refit(working) if step else fitted
        squares = _over(fitted.squares, spread)
        scale, change = reweigh(squares, mass, shape, fitted.df, scale, weights, working)
        if step and change < stopping[0]:
            break
    return Candidate(fitted, candidate.allowed, weights, scale, spread)


def best_of(candidates: Iterable[Candidate[_Fitted]], loss: Loss) -> Candidate[_Fitted]:
    """Return the candidate of least loss at the least of their scales; of equals, the first."""
    rivals = list(candidates)
    scale = min(rival.scale for rival in rivals)
    return min(rivals, key=lambda it: round(loss.total(it.squares, scale, it.allowed), 6))


def costs_little(before: Floats, after: Floats, kept: Flags, scale: float, loss: Loss) -> bool:
    """Tell whether a change in the squared residuals costs the `kept` rows next to nothing."""
    base = loss.total(before, scale, kept)
    # Near zero the loss is 3 / cutoff times the square, so the second term is chance's share.
    allowance = max(RULE.return_cost * base, 3 * loss.chance / loss.cutoff)
    return loss.total(after, scale, kept) <= base + allowance


def with_clusters(
    best: Candidate[_Fitted],
    apart: Apart,
    begin: Callable[[Floats], _Fitted],
    loss: Loss,
) -> Candidate[_Fitted]:
    """Let in each cluster that costs the other rows little. `begin` fits anew under weights."""
    first, kept = best, best.weights > 0
    for cluster in apart.clusters:
        trial = with_rows(best, cluster, begin, loss)
        if costs_little(first.squares, trial.squares, kept, first.scale, loss):
            best = trial
    return best


def with_rows(
    best: Candidate[_Fitted], rows: Flags, begin: Callable[[Floats], _Fitted], loss: Loss
) -> Candidate[_Fitted]:
    """Return the fit that results when `rows`, (n,), are let in with full weight."""
    if not rows.any():
        return best
    trust = np.where(rows, 1.0, best.weights)
    return settle(start_from(begin(trust), best.allowed | rows, trust, loss, best.spread), loss)


def reasons_of(candidate: Candidate[_Fitted], apart: Apart) -> Ints:
    """Return why each row has no weight, as positions in `records.REASONS`, (n,)."""
    aside = np.where(apart.wild, WILD_CELL, CLUSTER)
    return np.where(candidate.weights > 0, KEPT, np.where(candidate.allowed, RESIDUAL, aside))


def _over(squares: Floats, spread: Floats | None) -> Floats:
    return squares if spread is None else squares / (spread * spread)
