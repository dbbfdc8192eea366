"""How the size of the errors varies with the predictors, so that noisy rows are not outliers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss
from robreg.estimators.outliers.rule import Candidate, _Fitted, settle
from robreg.kernels.jit import Floats

_ROUNDS = 6


@dataclass(frozen=True, kw_only=True)
class Spread:
    """The log of the errors' size as a linear function of squashed, standardised variables.

    Attributes
    ----------
    effects : ndarray, (1 + r,)
        A constant first. The median row has size 1.
    largest : float
        The largest size among the rows that had weight. No other row gets more.
    """

    effects: Floats
    largest: float

    def at(self, features: Floats) -> Floats:
        """Return the size of the errors of rows with these `squashed` variables, (r, n)."""
        logs = np.minimum(geometry.apply(self.effects, features), np.log(self.largest))
        return np.maximum(np.exp(logs), RULE.least_spread)


def squashed(z: Floats) -> Floats:
    """Return standardised variables, (r, n), bent like a logarithm toward a bound."""
    divisor = np.abs(z)
    divisor *= 1 / RULE.squash
    divisor += 1
    return np.divide(z, divisor, out=divisor)


def with_spread(
    candidate: Candidate[_Fitted], features: Floats, loss: Loss
) -> tuple[Candidate[_Fitted], Spread | None]:
    """Refit with errors whose size varies with `features`, (r, n), if it clearly does."""
    effects, model = np.zeros(len(features) + 1), None
    for _ in range(_ROUNDS):
        kept = candidate.weights > 0
        sizes = np.sqrt(candidate.fitted.squares) * np.exp(-geometry.apply(effects, features))
        step, statistic, df = size_trend(features, sizes, kept)
        if statistic <= (chi2_quantile(RULE.level, df) if model is None else 1.0):
            break
        effects = effects + step
        logs = geometry.apply(effects, features)[kept]
        effects[0] -= (middle := np.median(logs))
        model = Spread(effects=effects, largest=float(np.exp(logs.max() - middle)))
        candidate = replace(candidate, spread=model.at(features))
        scale, weights = loss.weigh(candidate.squares, candidate.allowed, candidate.fitted.df)
        candidate = settle(replace(candidate, scale=scale, weights=weights), loss)
    return candidate, model


def size_trend(features: Floats, sizes: Floats, kept: Floats) -> tuple[Floats, float, int]:
    """Regress the residuals' `sizes`, (n,), on `features`, (r, n): a scoring step for their log.

    Returns the effects, (1 + r,), their χ² statistic and its degrees of freedom.
    """
    sizes = np.where(kept, sizes, 0.0)
    count = float(np.count_nonzero(kept))
    scores = np.minimum(sizes / (sizes.sum() / count + 1e-300), 4.0)
    scores = (scores - scores.sum() / count) * kept
    transform = geometry.factorise(geometry.moments_of(features, kept))[1]
    white = transform[:, 1:] @ (features @ scores) / count
    statistic = count**2 * (white @ white) / (scores @ scores + 1e-300)
    return white @ transform, float(statistic), int(np.count_nonzero(transform.diagonal())) - 1
