"""How a set of rows predicts every row out of sample: the evidence that refinement weighs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core.row_space import lengths_of, middle
from robreg.estimators.pls.simpls import extract
from robreg.estimators.pls.working_rows import WorkingRows
from robreg.kernels.jit import Flags, Floats

# A row is remote from the x model at this many robust deviations of the log orthogonal
# distance, but never under the first multiple of the median, and always over the second.
_GATE_DEVIATIONS = 5.0
_GATE_RANGE = (3.0, 10.0)
_SCORE_GATE = 50.0
_MAD = 1.4826
_MANY_ROWS = 500


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Every row as SIMPLS sees it when fitted to the kept rows outside its fold. All are (n,).

    Attributes
    ----------
    kept : ndarray of bool
    residuals : ndarray, (n, q)
    transform : ndarray, (q, q)
        Gives the kept rows' residuals unit covariance.
    distance : ndarray
        The residual distance, allowing for leverage.
    orthogonal, score : ndarray
        The distances from the x model and within it.
    relative_orthogonal, relative_score : ndarray
        The same over their medians in the kept rows.
    gate : float
        The relative orthogonal distance at which a row is remote.
    """

    kept: Flags
    residuals: Floats
    transform: Floats
    distance: Floats
    orthogonal: Floats
    score: Floats
    relative_orthogonal: Floats
    relative_score: Floats
    gate: float

    @property
    def remoteness(self) -> Floats:
        """Above 1 for a row so far out in x that it could take over a component."""
        return np.maximum(self.relative_orthogonal / self.gate, self.relative_score / _SCORE_GATE)

    @property
    def isolation(self) -> Floats:
        """How far out in x each row is, as a multiple of the furthest kept row."""
        orthogonal, score = (
            distances / max(distances[self.kept].max(), 1.0)
            for distances in (self.relative_orthogonal, self.relative_score)
        )
        return np.maximum(orthogonal, score)

    def error(self, rows: Flags, transform: Floats) -> float:
        """Return the mean length of the residuals of `rows`, times `transform`."""
        return float(lengths_of(self.residuals[rows] @ transform).mean())


class Judge:
    """Runs trials on a sample, and remembers them."""

    def __init__(self, sample: WorkingRows) -> None:
        self.sample = sample
        count = 10 if len(sample.z) < _MANY_ROWS else 5
        # Copies of a row share a fold, or each would vouch for the other.
        self._folds = sample.ranks % count
        self._outside = self._folds != np.arange(count)[:, None]
        self._trials: dict[tuple[bytes, int], Trial] = {}

    def trial(self, kept: Flags, k: int) -> Trial:
        """Return how `k` components fitted to the `kept` rows predict each row."""
        key = kept.tobytes(), k
        if key not in self._trials:
            self._trials[key] = self._run(kept, k)
        return self._trials[key]

    def _run(self, kept: Flags, k: int) -> Trial:
        sample, folds = self.sample, self._folds
        parts = extract(sample.z, sample.y, (self._outside & kept).astype(np.float64), k)
        scores, orthogonal = parts.project(sample.z, folds, sample.metric)
        residuals = sample.y - parts.y_mean[folds]
        for a in range(k):
            residuals -= scores[:, a, None] * parts.y_loadings[folds, a]
        orthogonal, score = np.hypot(orthogonal, sample.excess), lengths_of(scores)
        # The cap denies a bad leverage point the excuse of being hard to predict.
        leverage = np.minimum((1 + score**2) / np.count_nonzero(kept), 1.0)
        adjusted = residuals / np.sqrt(1 + leverage)[:, None]
        transform = sample.residual_metric(adjusted[kept])[0]
        relative = orthogonal / max(middle(orthogonal[kept]), sample.floor)
        deviation = _MAD * middle(np.abs(np.log(relative[kept].clip(1e-3))))
        return Trial(
            kept=kept,
            residuals=residuals,
            transform=transform,
            distance=lengths_of(adjusted @ transform),
            orthogonal=orthogonal,
            score=score,
            relative_orthogonal=relative,
            relative_score=score / max(middle(score[kept]), 0.5),
            gate=min(max(np.exp(_GATE_DEVIATIONS * deviation), _GATE_RANGE[0]), _GATE_RANGE[1]),
        )
