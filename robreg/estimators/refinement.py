"""The default RSIMPLS's choice of rows: a small set that is safe, grown as far as is harmless.

Cutoffs are in standard deviations of one response; `limit` carries them to several.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from robreg.estimators.cutoffs import predictive_quantile
from robreg.estimators.outlyingness import outlyingness
from robreg.estimators.pls import lengths_of
from robreg.estimators.robpca import least, predictive_cutoff
from robreg.estimators.rows import middle
from robreg.estimators.trials import Judge, Sample, Trial
from robreg.kernels.jit import Flags

CUT = 4.0

_LEAST_CUT = 2.5
_STRICT_CUT = 3.0
_WIDE_CUT = 7.0
_GROWTH_STEPS = 5
# What leaving a row out costs, in nats, beyond naming it.
_PRICE = 2.0
# Rows are learnable if taking them in cuts their out-of-sample error to this share.
_LEARNED = 0.7
# The wide cut reaches only this far beyond the kept rows in x.
_NEIGHBOURHOOD = 1.5
_CORE_LEVEL = 0.999


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows chosen.

    Attributes
    ----------
    kept : ndarray of bool, (n,)
    trial : Trial
        The last trial, on all or nearly all of those rows.
    cut : float
        The cutoff that the residuals were held to.
    core : Trial
        That on the kept rows which are also ordinary in x.
    """

    kept: Flags
    trial: Trial
    cut: float
    core: Trial


@cache
def limit(cut: float, q: int) -> float:
    """Return the distance in `q` dimensions that is as rare as `cut` deviations in one."""
    return float(special.chdtri(q, 2 * special.ndtr(-cut))) ** 0.5


def select(
    sample: Sample, k: int, h: int, rng: np.random.Generator, start: Flags | None = None
) -> Selection:
    """Choose the rows for `k` components; from `start`, or else from subsets of `h` rows."""
    search = _Search(Judge(sample), k, h)
    base = search.best_start(rng) if start is None else search.judge.trial(start, k)
    return search.grow(base)


def fitting(trial: Trial, cut: float, lenient: bool = False) -> Flags:
    """Return which rows are within `cut` and not remote in x.

    If `lenient`, up to twice the residual is allowed of a row that the x model describes badly.
    """
    allowance = np.sqrt(trial.relative_orthogonal.clip(1.0, 4.0)) if lenient else 1.0
    within = trial.distance <= limit(cut, len(trial.transform)) * allowance
    return within & (trial.remoteness <= 1)


def ordinary(trial: Trial, k: int) -> Flags:
    """Return which rows are close to the x model, and not far out within it."""
    count = np.count_nonzero(trial.kept)
    close = trial.orthogonal <= predictive_cutoff(trial.orthogonal[trial.kept], 0.75, _CORE_LEVEL)
    return close & (trial.score**2 <= predictive_quantile(_CORE_LEVEL, k, count - 1))


@dataclass(frozen=True)
class _Search:
    judge: Judge
    k: int
    h: int

    def best_start(self, rng: np.random.Generator) -> Trial:
        """Concentrate two starts, and return the one that describes the rows more cheaply."""
        sample = self.judge.sample
        n, q = sample.y.shape
        x, y = sample.z[:, sample.metric > 0], sample.y / sample.y_spread
        joint = np.hstack(
            [x / (middle(lengths_of(x)) or 1.0), y / q**0.5 * (not sample.two_valued)]
        )
        outlying = outlyingness(joint, self.h, rng)
        # With many predictors, few directions show a wrong response; its own size may.
        tame = outlying <= 3 * middle(outlying)
        central = least(np.where(tame, lengths_of(y), np.inf), max(3 * n // 5, 2)) & tame
        trials = [self._concentrate(rows) for rows in (least(outlying, self.h), central)]
        # A start that swallowed a remote group can model it well, so that must count against it.
        remote = np.logical_or.reduce([trial.remoteness > 2 for trial in trials])
        return min(trials, key=lambda t: _cost(t, ~remote) + 5 * np.mean(t.kept & remote))

    def grow(self, base: Trial) -> Selection:
        """Take rows back into `base` while they fit, or while the model can learn them."""
        allowed = (base.remoteness <= 3) | base.kept
        grown = self._relax(base, CUT, allowed, _GROWTH_STEPS)
        allowed = (grown.remoteness <= 1) | grown.kept
        wide = self._relax(self._widen(grown, allowed), CUT, allowed, 2, lenient=True)
        for trial in (wide, grown):
            if _learned(base, trial) or _cost(trial, allowed) <= _cost(base, allowed):
                kept = trial.kept | (fitting(trial, CUT, lenient=True) & allowed)
                return Selection(kept=kept, trial=trial, cut=CUT, core=self._core(base, kept))
        # A crowd of wrong responses lies close by. Cut halfway to it, or it would creep in.
        trial, cut, q = base, CUT, len(base.transform)
        for _ in range(3):
            beyond = trial.distance[(trial.distance > limit(_STRICT_CUT, q)) & allowed]
            if len(beyond):
                cut = float(np.clip(middle(beyond) / 2 - limit(CUT, q) + CUT, _LEAST_CUT, CUT))
            trial = self._relax(trial, cut, allowed, 1)
        return Selection(kept=trial.kept, trial=trial, cut=cut, core=self._core(base, trial.kept))

    def _concentrate(self, rows: Flags) -> Trial:
        # Few components at first: outliers are trimmed before one can be spent on them.
        levels = sorted({max(round(self.k / parts), 1) for parts in (8, 4, 2)})
        for level in [*levels, self.k, self.k]:
            trial = self.judge.trial(rows, level)
            badness = np.maximum(
                trial.distance / limit(_LEAST_CUT, len(trial.transform)),
                np.maximum(trial.relative_orthogonal / trial.gate**0.5, trial.relative_score / 5),
            )
            rows = least(badness, self.h)
        return self._relax(self.judge.trial(rows, self.k), _STRICT_CUT, np.ones_like(rows), 1)

    def _relax(
        self, trial: Trial, cut: float, allowed: Flags, steps: int, lenient: bool = False
    ) -> Trial:
        for _ in range(steps):
            kept = fitting(trial, cut, lenient) & allowed
            if _settled(kept, trial.kept):
                break
            trial = self.judge.trial(kept, self.k)
        return trial

    def _widen(self, trial: Trial, allowed: Flags) -> Trial:
        for _ in range(_GROWTH_STEPS):
            near = fitting(trial, _WIDE_CUT) & allowed
            for distances in (trial.relative_orthogonal, trial.relative_score):
                near &= distances <= _NEIGHBOURHOOD * max(distances[trial.kept].max(), 1.0)
            if _settled(near | trial.kept, trial.kept):
                break
            trial = self.judge.trial(near | trial.kept, self.k)
        return trial

    def _core(self, trial: Trial, kept: Flags) -> Trial:
        for _ in range(2):
            rows = ordinary(trial, self.k) & kept
            if rows.sum() > self.k + 2:
                trial = self.judge.trial(rows, self.k)
        return trial


def _settled(new: Flags, old: Flags) -> bool:
    return 1000 * np.count_nonzero(new != old) <= len(old) or np.count_nonzero(new) < 3


def _learned(base: Trial, trial: Trial) -> bool:
    """Tell whether the rows that `trial` adds to `base` predict each other once they are in."""
    new = trial.kept & ~base.kept
    return not new.any() or trial.error(new, base.transform) < _LEARNED * base.error(
        new, base.transform
    )


def _cost(trial: Trial, counted: Flags) -> float:
    """Return a description length for each row: the log of the error, and the rows left out."""
    q = len(trial.transform)
    log_error = np.log(max(trial.error(trial.kept, trial.transform), 0.1))
    log_error -= np.linalg.slogdet(trial.transform)[1] / q
    out = np.count_nonzero(counted & ~trial.kept) / max(np.count_nonzero(counted), 1)
    return float(log_error + _PRICE * out + special.entr(out) + special.entr(1 - out))
