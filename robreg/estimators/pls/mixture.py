"""Whether a response is likelier to be its prediction with an error, or some other value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core.row_space import middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.spread import noisy_rows, squashed
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.trials import ROUNDING, Trial
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.mixture import weigh_rows

# Each effect's prior mean, prior precision and greatest value.
_PRIORS = np.array(
    [
        [0.0, 0.0, np.inf],  # on the log of the errors' size: a constant,
        [0.0, 8.0, np.inf],  # the prediction,
        [0.0, 8.0, 0.5],  # and the log of the remoteness
        [-3.0, 0.5, np.inf],  # on the log odds of a fault: a constant,
        [0.0, 1.0, 2.0],  # the log of the remoteness,
        [0.0, 1.0, np.inf],  # and whether a remote row is predicted on its side of the median
    ]
).T.copy()
_STEPS = 6
# Errors are at most this share of the responses' spread, or of a prediction's step from the median.
_LARGEST_SIZE = 0.7
# In robust standard deviations of the response, so that ties have a finite density.
_NARROWEST_BIN = 0.3
_VALLEY_SCORE = 2.5


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """Sound responses, which scatter about their predictions, and wrong ones, which ignore them.

    Attributes
    ----------
    center, unit : float
        The median and standard deviation of the responses that were believed.
    variance : float
        Their mean squared residual.
    least : float
        The least size of a row's errors.
    edges : ndarray
        Of a histogram of all responses, with as many in each bin.
    valleys : tuple of float
        Residuals beyond these belong to a crowd of their own.
    is_even : bool
        Whether an ordinary row agrees if its mirror image about the fit would. Wrong responses
        lean to the usual values, but to trim heavy-tailed errors by that would steepen the slopes.
    effects : ndarray, (6,)
        See `_PRIORS`.
    """

    center: float
    unit: float
    variance: float
    least: float
    edges: Floats
    valleys: tuple[float, float]
    is_even: bool
    effects: Floats

    def crowded(self, residuals: Floats) -> Flags:
        """Return which of the `residuals`, (n,), lie beyond a valley."""
        return (residuals < self.valleys[0]) | (residuals > self.valleys[1])

    def agreeing(self, trial: Trial, believed: Flags, steps: int = 0) -> Flags:
        """Return which rows are sound, (n,), after `steps` that fit `effects` to this trial."""
        y, residuals, edges = trial.y, trial.residuals, self.edges
        ordinary = trial.remoteness <= PLS_RULE.ordinary
        sides = np.array([y, y - 2 * ordinary * residuals]) if self.is_even else y[None]
        level, features = y - residuals - self.center, np.ones((len(self.effects), len(y)))
        features[1] = squashed(level / self.unit)
        features[2] = features[4] = np.log(np.maximum(trial.remoteness, 1.0))
        features[5] = np.sign((level * (sides - self.center)).max(axis=0)) * features[2].clip(0, 1)
        # A wrong response is another sample's, or else anything at all: a wide Cauchy variable.
        heights = 1 / ((len(edges) - 1) * np.maximum(edges[1:] - edges[:-1], _NARROWEST_BIN))
        each = heights[edges[1:-1].searchsorted(sides)] / 2 + 1 / (np.pi * (4 + sides * sides))
        wrong = each.min(axis=0)
        wrong[crowded := self.crowded(residuals)] = -1.0
        sound, largest = believed.astype(float), _LARGEST_SIZE * np.maximum(abs(level), self.unit)
        rows = trial.squares, wrong, features
        weigh_rows(*rows, self.least, largest, _PRIORS, steps, self.effects, sound)
        agree = sound > PLS_RULE.least_chance
        # Trimming both sides costs nothing, but trimming one tail would bias the fit.
        lost = ordinary & ~agree
        is_tail = (
            lost.sum() < PLS_RULE.crowd * ordinary.sum() and noisy_rows(residuals, lost) is None
        )
        cuts = np.where(ordinary & is_tail, PLS_RULE.cut, PLS_RULE.least_cut) * self.variance**0.5
        return agree | (np.abs(residuals) < cuts) & ~crowded


def verdict(trial: Trial, believed: Flags) -> tuple[Mixture, Flags]:
    """Fit the mixture to a trial, from the rows `believed`; return it and the sound rows, (n,)."""
    own, size, floor = trial.y[believed], trial.variance(believed) ** 0.5, trial.floor
    ordered, bins = np.sort(trial.residuals), max(int(len(believed) ** 0.5 / 2), 2)
    nearest = max(PLS_RULE.least_cut * size, PLS_RULE.cut * floor**0.5)
    center = middle(own)
    mixture = Mixture(
        center=center,
        unit=own.std() + ROUNDING,
        variance=trial.mean_square(believed),
        least=max(RULE.least_spread * size, floor**0.5),
        edges=np.sort(trial.y)[np.arange(bins + 1) * (len(believed) - 1) // bins],
        valleys=(-_valley(-ordered[::-1], nearest), _valley(ordered, nearest)),
        is_even=_is_even(trial, center, nearest),
        effects=np.append(np.log(size), _PRIORS[0, 1:]),
    )
    return mixture, mixture.agreeing(trial, believed, _STEPS)


def _is_even(trial: Trial, center: float, nearest: float) -> bool:
    """Tell whether the residuals beyond `nearest` lean neither up, down nor to the `center`."""
    far = np.abs(trial.residuals) > nearest
    signs = np.sign(trial.residuals[far])
    inward = signs @ np.sign(center - (trial.y - trial.residuals)[far])
    lean = max(abs(signs.sum()), inward)
    return bool(3 * lean < len(signs))  # under two in three go one way


def _valley(ordered: Floats, nearest: float) -> float:
    """Return where, from `nearest` on, sorted residuals are clearly fewer than further out.

    A tail thins out steadily, and has no such place.
    """
    peaks = ordered[ordered.searchsorted(1.3 * nearest) :]
    if len(peaks) < _VALLEY_SCORE**2:
        return np.inf
    cuts = np.maximum(0.6 * peaks, nearest)
    places, reach = np.array([peaks, cuts]), np.minimum(peaks / 6, (peaks - cuts) / 2)
    peak, valley = ordered.searchsorted(places + reach) - ordered.searchsorted(places - reach)
    scores = (peak - valley) / np.sqrt(peak + valley) * (peak >= 2 * valley)
    return float(cuts[scores.argmax()]) if scores.max() >= _VALLEY_SCORE else np.inf
