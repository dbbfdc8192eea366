"""Score tests for an index beyond those of a forward fit: in the mean, and in the spread."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import special

from robreg.core import geometry
from robreg.core.cutoffs import score_moments
from robreg.core.geometry import canonical_sample
from robreg.kernels.jit import Floats, Ints
from robreg.robust.irls import Estimate
from robreg.robust.tuning import TUNING
from robreg.robust.variance import glejser
from robreg.sir.forward import Forward
from robreg.sir.slicing import centred_ranks

# The share of a test's level that goes to the spread.
SPREAD_SHARE = 0.2

_MOST_ROWS = 5000
_ROWS_AT_ONCE = 1000
_MOST_PRODUCTS = 150
_ROWS_PER_PRODUCT = 5
# The bound on the standardised variables in the tests, and on a residual's size over the mean's.
_BOUND = 4.0


@dataclass(frozen=True)
class Evidence:
    """The χ² test of the mean, and the p-value of that of the spread."""

    statistic: float
    df: float
    of_mean: float
    of_spread: float

    @property
    def pvalue(self) -> float:
        """The p-value of both together."""
        return min(self.of_mean / (1 - SPREAD_SHARE), self.of_spread / SPREAD_SHARE, 1.0)

    @property
    def only_spread(self) -> bool:
        """Whether it is the spread, and not the mean, that calls for another index."""
        return self.of_mean > max(1 - TUNING.level, self.of_spread)


def examine(
    estimate: Estimate[Forward], variables: Floats, prior: Floats, units: Ints | None = None
) -> Evidence:
    """Test a finished fit against one more index in the user's standardised `variables`, (k, n).

    `prior`, (n,), has the sampling weights, and `units`, (n,), are clusters of rows.
    """
    fitted, kept = estimate.fit, estimate.weights > 0
    rows = np.flatnonzero(kept)
    if len(rows) > 1.5 * _MOST_ROWS:
        rows = canonical_sample(fitted.z, kept, _MOST_ROWS)
    some = Forward.of(fitted.z.take(rows, axis=1), fitted.model)
    x, u, residuals = _bounded(variables.take(rows, axis=1)), _bounded(some.indices), some.residuals
    units = None if units is None else units[rows]
    if not len(u):  # with no index yet the residuals are the response, however skewed
        residuals = centred_ranks(residuals)

    population, level = prior[rows], _bounded(some.z[-1:] - some.residuals)
    scores, none = _size_scores(np.abs(residuals), population), np.zeros(2 * len(u) + 1)
    of_spread = _score_test(scores, population, np.vstack([u, u * u, level, x]), none, units)[2]

    # A tenth of the penalty leaves little of the link's own bias in the residuals.
    ridge, weights = fitted.model.penalties()[1:] / 10, (estimate.weights * prior)[rows]
    known = fitted.model.reduction()[1:-1, 1:] @ some.design()
    del some
    stacked = _with_products(known, x, u)
    del known
    return Evidence(*_score_test(residuals, weights, stacked, ridge, units), of_spread)


def _with_products(known: Floats, x: Floats, u: Floats) -> Floats:
    """Stack `known`, `x` and its products: all, or else its squares and those with indices `u`."""
    pairs = list(combinations_with_replacement(x, 2))
    if len(pairs) > min(_MOST_PRODUCTS, x.shape[1] / _ROWS_PER_PRODUCT):
        pairs = [*zip(x, x, strict=True), *product(u, x)]
    stacked = np.empty((len(known) + len(x) + len(pairs), x.shape[1]))
    np.concatenate([known, x], out=stacked[: -len(pairs)])
    for row, (first, second) in zip(stacked[-len(pairs) :], pairs, strict=True):
        np.multiply(first, second, out=row)
    return stacked


def _bounded(z: Floats) -> Floats:
    """Return a bounded transform of standardised variables, which is nearly linear near zero."""
    return z / (1 + np.abs(z) / _BOUND)


def _size_scores(sizes: Floats, weights: Floats) -> Floats:
    """Return by what share each of `sizes`, (n,), exceeds their mean; bounded, and centred."""
    scores = np.minimum(sizes / (np.average(sizes, weights=weights) + 1e-100), _BOUND)
    return scores - np.average(scores, weights=weights)


def spread_index(fit: Forward, sizes: Floats | float, weights: Floats) -> tuple[Floats, Floats]:
    """Return the predictors' effects, (1 + p,), on the log of the errors' size, and the scores.

    This is one step of Fisher scoring from the variance function's `sizes`, (n,).
    """
    scores = _size_scores(np.sqrt(fit.squares) / sizes, weights)
    white, transform = glejser(fit.predictors, np.log(sizes) + scores, weights)
    return white @ transform, scores


def _score_test(
    scores: Floats, weights: Floats, variables: Floats, ridge: Floats, units: Ints | None
) -> tuple[float, float, float]:
    """Return the χ², df and p-value for `scores`, (n,), against `variables`, which it overwrites.

    The first of those are allowed for, under their `ridge`, and not tested.
    """
    known = len(ridge)
    ridges = np.concatenate([ridge, np.zeros(len(variables) - known)])
    transform = geometry.whitening(variables, weights, ridges)
    spare = len(scores) - 1 - np.count_nonzero(transform.diagonal(1)[:known])
    transform = transform[known:][transform.diagonal(1)[known:] > 0]
    totals = variables[: len(transform)]
    for start in range(0, len(scores), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        totals[:, rows] = geometry.apply(transform, variables[:, rows])
    totals *= weights * scores
    if spare <= len(totals) or not totals.any():
        return 0.0, 0.0, 1.0
    if units is not None:
        totals = np.array([np.bincount(units, row) for row in totals])
    mean, variance = score_moments(totals)
    # The residuals are too small by the share of the degrees of freedom that the fit has used.
    statistic = (totals.sum(axis=1) ** 2).sum() * mean / variance * spare / len(scores)
    df = mean**2 / variance
    return float(statistic), df, float(special.chdtrc(df, statistic))
