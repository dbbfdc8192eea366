"""How the size of the errors varies with the predictors, so that noisy rows are not outliers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss
from robreg.estimators.outliers.rule import AnyFitted, Candidate, settle
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import add_moments

_ROUNDS = 6
_ROWS_AT_ONCE = 2048
_LARGEST_SCORE = 4.0


@dataclass(frozen=True)
class Features:
    """Stands for `squashed(z)`, (r, n), and saves its memory.

    Those not `used` are zeros. A `last` one, (n,), takes the place of the last as it is.
    """

    z: Floats
    used: Flags | None = None
    last: Floats | None = None

    def __len__(self) -> int:
        return len(self.z)


@dataclass(frozen=True, kw_only=True)
class Spread:
    """The log of the errors' size as a linear function of squashed, standardised variables.

    Attributes
    ----------
    effects : ndarray, (1 + r,)
        A constant first. The median row has size 1.
    largest : float
        The largest log among the rows that had weight. No other row gets more.
    """

    effects: Floats
    largest: float

    def at(self, features: Floats | Features, least: float = RULE.least_spread) -> Floats:
        """Return the size of the errors of rows with these `squashed` variables, (r, n)."""
        logs = np.minimum(combine(self.effects, features), self.largest)
        return np.maximum(np.exp(logs), least)


def squashed(z: Floats) -> Floats:
    """Return standardised variables, (r, n), bent like a logarithm toward a bound."""
    divisor = np.abs(z)
    divisor *= 1 / RULE.squash
    divisor += 1
    return np.divide(z, divisor, out=divisor)


def _blocks(features: Floats | Features) -> Iterator[tuple[slice, Floats]]:
    if not isinstance(features, Features):
        yield slice(None), features
        return
    for start in range(0, max(features.z.shape[1], 1), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        block = squashed(features.z[:, rows])
        if features.used is not None:
            block[~features.used] = 0.0
        if features.last is not None:
            block[-1] = features.last[rows]
        yield rows, block


def combine(effects: Floats, features: Floats | Features) -> Floats:
    """Return `effects @ (1, features)`, (n,)."""
    return np.concatenate([geometry.apply(effects, block) for _, block in _blocks(features)])


def with_spread(
    candidate: Candidate[AnyFitted],
    variables: Floats | Features | Callable[[AnyFitted], Features],
    loss: Loss,
    noisy: Flags | None = None,
) -> tuple[Candidate[AnyFitted], Spread | None]:
    """Refit with errors whose size varies with `variables`, (r, n), if it clearly does.

    They may be a function of the fit. The evidence is the rows with weight, and any that are
    `noisy`, (n,); see `noisy_rows`.
    """
    model = None
    for _ in range(_ROUNDS):
        features = variables(candidate.fitted) if callable(variables) else variables
        kept = candidate.weights > 0
        counted = kept if noisy is None else kept | noisy
        # A rejected row counts as lying at the cutoff.
        sizes = np.sqrt(np.minimum(candidate.squares, loss.cutoff * candidate.scale))
        if candidate.spread is not None:
            sizes *= candidate.spread
        if model is not None:
            sizes /= model.at(features, RULE.least_spread**4)
        step, statistic, df = size_trend(
            features, sizes, loss.census(candidate.population * counted)
        )
        if statistic <= (chi2_quantile(RULE.level, df) if model is None else 0.01):
            break
        effects = step if model is None else model.effects + step
        logs = combine(effects, features)[kept]
        effects[0] -= (typical := np.median(logs))
        model = Spread(effects=effects, largest=float(logs.max() - typical))
        del sizes, logs
        candidate = candidate.under(model.at(features), loss)
        candidate = settle(candidate, loss)
    if model is None and candidate.spread is not None:
        candidate = candidate.under(None, loss)
    return candidate, model


def noisy_rows(residuals: Floats, rejected: Flags) -> Flags | None:
    """Return the `rejected` rows, (n,), if their `residuals` lie on both sides, as noise does.

    A noisy group may have lost most of its rows, and with them the evidence of its spread.
    """
    above, count = np.count_nonzero(residuals[rejected] > 0), np.count_nonzero(rejected)
    return rejected if 8 * min(above, count - above) >= count else None


def size_scores(sizes: Floats, mass: Floats) -> Floats:
    """Return by what share each of `sizes`, (n,), exceeds their mean; bounded, and centred."""
    total = mass.sum()
    scores = np.minimum(sizes / (mass @ sizes / total + 1e-100), _LARGEST_SCORE)
    return scores - mass @ scores / total


def size_trend(
    features: Floats | Features, sizes: Floats, mass: Floats
) -> tuple[Floats, float, int]:
    """Regress the residuals' `sizes`, (n,), on `features`, (r, n): a scoring step for their log.

    Returns the effects, (1 + r,), their χ² statistic and its degrees of freedom.
    """
    shares = mass / mass.sum()
    scores = size_scores(sizes, shares) * shares
    moments, products = np.zeros((len(features) + 1,) * 2), np.zeros(len(features))
    for rows, block in _blocks(features):
        add_moments(block, shares[rows], moments)
        products += block @ scores[rows]
    transform = geometry.factorise(moments)[1]
    white = transform[:, 1:] @ products
    statistic = white @ white / (scores @ scores + 1e-300)
    return white @ transform, float(statistic), int(np.count_nonzero(transform.diagonal())) - 1
