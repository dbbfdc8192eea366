"""The rule that decides which rows a default fit believes, whatever is being fitted.

A row counts if its response agrees with the fit. Starts compete on one loss at one scale. Rows
that a gap sets apart take no part at first, and return if that costs the others little.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import predictive_quantile
from robreg.estimators.core.records import CLUSTER, KEPT, RESIDUAL, WILD_CELL
from robreg.estimators.core.row_space import middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.gaps import Apart
from robreg.estimators.outliers.loss import Loss
from robreg.kernels.bisquare import reweigh
from robreg.kernels.jit import Flags, Floats, Ints

# The tolerance on the root mean square change in the weights, and the most steps.
SEARCHING = (1e-2, 20)
# Beyond this leverage a row would leave the others no digits.
_MOST_LEVERAGE = 1e40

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


AnyFitted = TypeVar("AnyFitted", bound=Fitted)


@dataclass(frozen=True)
class Candidate(Generic[AnyFitted]):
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
    sample_weight : ndarray, (n,), or None
        Added only once the start is chosen, so that a heavy outlier cannot choose it.
    """

    fitted: AnyFitted
    allowed: Flags
    weights: Floats
    scale: float
    spread: Floats | None = None
    sample_weight: Floats | None = None

    @property
    def squares(self) -> Floats:
        """The squared residuals, over the squared `spread`."""
        return _over(self.fitted.squares, self.spread)

    @property
    def population(self) -> Floats:
        """What each row that is not set apart stands for, (n,)."""
        counts = self.allowed.astype(float)
        return counts if self.sample_weight is None else counts * self.sample_weight

    def under(self, spread: Floats | None, loss: Loss) -> Candidate[AnyFitted]:
        """Return the same fit with the rows weighed under another `spread`."""
        squares = _over(self.fitted.squares, spread)
        scale, weights = loss.weigh(squares, self.population, self.fitted.df)
        return replace(self, spread=spread, scale=scale, weights=weights)


def start_from(
    fitted: AnyFitted, allowed: Flags, trust: Floats | Flags, loss: Loss
) -> Candidate[AnyFitted]:
    """Take a first fit toward least absolute deviations, with rows counting as `trust`, (n,)."""
    weights, working, scale = np.zeros(len(allowed)), np.empty(len(allowed)), np.inf
    census = loss.census(mass := np.maximum(trust, 1e-300) * allowed)
    for step in range(SEARCHING[1] + 1):
        fitted, last = fitted.refit(working) if step else fitted, scale
        scale, _ = reweigh(
            fitted.squares, mass, census, loss.shape, fitted.df, 0.0, weights, working
        )
        if scale > 0.95 * last:
            break
    return Candidate(fitted, allowed, weights, scale)


def settle(
    candidate: Candidate[AnyFitted], loss: Loss, stopping: tuple[float, int] = SEARCHING
) -> Candidate[AnyFitted]:
    """Alternate the fit, the scale of the rows kept and their weights, until these stay."""
    fitted, scale, spread = candidate.fitted, candidate.scale, candidate.spread
    census = loss.census(mass := candidate.population)
    weights, working, shape = candidate.weights.copy(), np.empty(len(mass)), loss.shape
    allowed, sample_weight = candidate.allowed, candidate.sample_weight
    del candidate  # frees the start's arrays, unless the caller holds them
    for step in range(stopping[1] + 1):
        fitted = fitted.refit(working) if step else fitted
        squares = _over(fitted.squares, spread)
        scale, change = reweigh(squares, mass, census, shape, fitted.df, scale, weights, working)
        if step and change < stopping[0]:
            break
    return Candidate(fitted, allowed, weights, scale, spread, sample_weight)


def best_of(
    candidates: Iterable[Candidate[AnyFitted]], loss: Loss, price: float = 0.0
) -> Candidate[AnyFitted]:
    """Return the candidate of least loss at the least of their scales; of equals, the first.

    A degree of freedom adds as much as `price` squared residuals of the usual size.
    """
    rivals = list(candidates)
    scale = min(rival.scale for rival in rivals)

    def total(it: Candidate[AnyFitted]) -> float:
        return loss.total(it.squares, scale, it.allowed) + price * it.fitted.df * loss.unit

    return min(rivals, key=lambda it: round(total(it), 6))


def costs_little(before: Floats, after: Floats, kept: Flags, scale: float, loss: Loss) -> bool:
    """Tell whether a change in the squared residuals costs the `kept` rows next to nothing."""
    base = loss.total(before, scale, kept)
    allowance = max(RULE.return_cost * base, loss.chance * loss.unit)
    return loss.total(after, scale, kept) <= base + allowance


def readmit(
    best: Candidate[AnyFitted],
    apart: Apart,
    begin: Callable[[Floats], AnyFitted],
    misses: Callable[[Candidate[AnyFitted]], Floats],
    loss: Loss,
) -> Candidate[AnyFitted]:
    """Try each cluster, the best fitted first, and then the rows left over that agree.

    Parameters
    ----------
    begin : callable
        Fits anew under weights, (n,).
    misses : callable
        Gives the rows' squared residuals, (n,), over their variance with the fit's own error.
    """
    waiting, reach = list(apart.clusters), RULE.wild
    judged = None
    refused: list[Flags] = []
    while not best.allowed.all():
        if best is not judged:
            judged, missed = best, misses(best)
        limit = predictive_quantile(RULE.level, loss.q, best.weights.sum() - best.fitted.df)
        if not waiting and len(refused) > 1:  # they may all ask for the same change
            waiting, refused, reach = [np.logical_or.reduce(refused)], [], RULE.near_together
        if not waiting:
            best = _try_rows(best, (missed <= limit) & ~best.allowed, 0.0, begin, loss)
            break
        typical, at = min((middle(missed[rows]), at) for at, rows in enumerate(waiting))
        rows = waiting.pop(at)
        # A large cluster that is not far off is likelier a second population than an error.
        near = typical <= reach**2 * limit / loss.chance
        credit = near * (np.count_nonzero(rows) / len(rows) / RULE.large_share) ** 2
        best = _try_rows(best, rows, np.inf if typical <= limit else credit, begin, loss)
        if not best.allowed[rows].all():
            refused.append(rows)
    # Rows that are apart only in their response cannot draw a settled fit to them.
    return replace(best, allowed=best.allowed | ~apart.leveraged)


def linear_misses(it: Candidate[AnyFitted], x: Floats) -> Floats:
    """Return the squared residuals, (n,), over their variance in a linear fit to `x`, (p, n).

    For rows that are set apart, the fit's own error counts beside the row's.
    """
    apart, missed = (~it.allowed).nonzero()[0], it.squares / it.scale
    whitening = geometry.whitening(x, it.weights, 1e-10)
    leverage = geometry.squared_distances(x.take(apart, axis=1), whitening) / it.weights.sum()
    missed[apart] = np.where(leverage < _MOST_LEVERAGE, missed[apart] / (1 + leverage), np.inf)
    return missed


def _try_rows(
    best: Candidate[AnyFitted],
    rows: Flags,
    credit: float,
    begin: Callable[[Floats], AnyFitted],
    loss: Loss,
) -> Candidate[AnyFitted]:
    """Let in `rows` if that costs the others little, or less than `credit` times their gain."""
    if not rows.any():
        return best

    def start(trust: Floats) -> Candidate[AnyFitted]:
        first = start_from(begin(trust), best.allowed | rows, trust, loss)
        return first if best.spread is None else first.under(best.spread, loss)

    trial, kept = settle(start(np.where(rows, 1.0, best.weights)), loss), best.weights > 0
    if credit == np.inf or costs_little(best.squares, trial.squares, kept, best.scale, loss):
        return trial
    before, after = (
        loss.total(it.squares, best.scale, kept + credit * rows) for it in (best, trial)
    )
    return trial if after < before else best


def reasons_of(weights: Floats, apart: Apart) -> Ints:
    """Return why each row has no weight, as positions in `records.REASONS`, (n,)."""
    aside = np.where(apart.wild, WILD_CELL, np.where(apart.leveraged, CLUSTER, RESIDUAL))
    return np.where(weights > 0, KEPT, aside)


def _over(squares: Floats, spread: Floats | None) -> Floats:
    return squares if spread is None else squares / (spread * spread)
