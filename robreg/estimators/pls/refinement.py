"""The default RSIMPLS's choice of rows: a small set that is safe, grown as far as is harmless.

Cutoffs are in standard deviations of one response; `limit` carries them to several.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile, predictive_quantile
from robreg.estimators.core.row_space import lengths_of, middle
from robreg.estimators.covariance.outlyingness import outlyingness
from robreg.estimators.outliers.clusters import find_cluster
from robreg.estimators.pca.robpca import least, predictive_cutoff
from robreg.estimators.pls.held_out import Judge, Trial
from robreg.estimators.pls.simpls import extract
from robreg.estimators.pls.working_rows import WorkingRows
from robreg.kernels.jit import Flags, Floats

CUT = 4.0

_LEAST_CUT = 2.5
_STRICT_CUT = 3.0
_FAR_CUT = 5.0
# Away from a crowd of wrong responses, and for rows taken in on trial.
_SIDE_CUT = 6.0
_WIDE_CUT = 7.0
_GROWTH_STEPS = 5
_CENTRAL_SHARE = 0.6
# What leaving a row out costs, in nats, beyond naming it; and what keeping a far one does.
_PRICE = 2.0
_FAR_PRICE = 5.0
# Rows are learnable if taking them in cuts their out-of-sample error to this share.
_LEARNED = 0.7
_MOST_BIAS = 0.4
# As multiples of the furthest kept row in x: the wide cut's reach, and where isolation begins.
_NEIGHBOURHOOD = 1.1
_ISOLATED = 1.25
_CROWD_SHARE = 0.05
_GAP_SCORE = 1.5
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
    sample: WorkingRows, k: int, h: int, rng: np.random.Generator, start: Flags | None = None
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
    q = len(trial.transform)
    within = trial.distance <= limit(cut, q) * allowance
    # One member of a crowd of bad leverage points would tilt the fit and let in the rest.
    doubtful = (trial.isolation > _ISOLATED) & (trial.distance > limit(_LEAST_CUT, q))
    close = trial.remoteness <= 1
    if np.mean(doubtful & (trial.remoteness <= 2)) >= _CROWD_SHARE:
        within &= ~doubtful
    return within & close


def ordinary(trial: Trial, k: int) -> Flags:
    """Return which rows are close to the x model, and not far out within it."""
    count = int(trial.kept.sum())
    close = trial.orthogonal <= predictive_cutoff(trial.orthogonal[trial.kept], 0.75, _CORE_LEVEL)
    close |= trial.relative_orthogonal <= 1
    return close & (trial.score**2 <= predictive_quantile(_CORE_LEVEL, k, count - 1))


@dataclass(frozen=True)
class _Search:
    judge: Judge
    k: int
    h: int

    def best_start(self, rng: np.random.Generator) -> Trial:
        """Concentrate two starts, or three if the better hides a cluster; return the best."""
        sample = self.judge.sample
        n, q = sample.y.shape
        x, y = sample.z[:, sample.metric > 0], sample.y / sample.y_spread
        joint = np.hstack([x / (middle(lengths_of(x)) or 1.0), y / q**0.5])
        outlying = outlyingness(joint, self.h, rng)
        # With many predictors, few directions show a wrong response; its own size may.
        tame = outlying <= 3 * middle(outlying)
        few = min(max(round(_CENTRAL_SHARE * n), 3), self.h)
        central = least(np.where(tame, lengths_of(y), np.inf), few) & tame
        trials = [
            self._concentrate(least(outlying, self.h), self.h),
            self._concentrate(central, few),
        ]
        best = _cheapest(trials)
        rows = self._without_cluster(best.kept)
        if rows is None:
            return best
        return _cheapest([best, self._concentrate(rows, min(int(rows.sum()), self.h), (1,))])

    def _without_cluster(self, kept: Flags) -> Flags | None:
        """Return the `kept` rows less any that a gap parts from the rest in scores and y."""
        sample = self.judge.sample
        parts = extract(sample.z, sample.y, kept[None].astype(np.float64), self.k)
        scores = parts.rotations[0] @ sample.z.T - parts.rotations[0] @ parts.x_mean.T
        joint = np.ascontiguousarray(np.vstack([scores, (sample.y / sample.y_spread).T]))
        boundary = find_cluster(joint, kept)
        return None if boundary is None else kept & (geometry.apply(boundary, joint) <= 0)

    def grow(self, base: Trial) -> Selection:
        """Take rows back into `base` while they fit, or while the model can learn them."""
        allowed = (base.remoteness <= 3) | base.kept
        grown = self._relax(base, CUT, allowed, _GROWTH_STEPS)
        allowed = (grown.remoteness <= 1) | grown.kept
        reachable = allowed & ~_dense_crowd(grown, allowed)
        wide = self._relax(self._widen(grown, reachable), CUT, reachable, 2, lenient=True)
        for trial in (wide, grown):
            if _is_harmless(trial, base, allowed):
                kept = trial.kept | (fitting(trial, CUT, lenient=True) & reachable)
                return Selection(kept=kept, trial=trial, cut=CUT, core=self._core(base, kept))
        trial, cut = self._fend_off(base, allowed)
        return Selection(kept=trial.kept, trial=trial, cut=cut, core=self._core(base, trial.kept))

    def _fend_off(self, trial: Trial, allowed: Flags) -> tuple[Trial, float]:
        """Grow beside a crowd of wrong responses that would creep in: cut halfway to it."""
        cut = CUT
        for _ in range(_GROWTH_STEPS - 1):
            along, gap = _towards_crowd(trial, allowed)
            if gap:
                cut = max(gap / 2, _LEAST_CUT)
                kept = fitting(trial, _SIDE_CUT) & (along <= cut)
            else:
                cut, kept = _STRICT_CUT, fitting(trial, _STRICT_CUT)
            trial = self.judge.trial(kept & allowed, self.k)
        return trial, min(cut, CUT)

    def _concentrate(self, rows: Flags, size: int, parts: tuple[int, ...] = (8, 4, 2)) -> Trial:
        """Alternate fits with keeping the `size` best rows; end on h, and those that fit them."""
        # Few components at first: outliers are trimmed before one can be spent on them.
        levels = sorted({max(round(self.k / part), 1) for part in parts})
        for level, count in [
            *((level, size) for level in levels),
            (self.k, size),
            (self.k, self.h),
        ]:
            trial = self.judge.trial(rows, level)
            q = len(trial.transform)
            usual = max(middle(trial.distance[rows]), 0.1) / chi2_quantile(0.5, q) ** 0.5
            in_x = np.maximum(trial.relative_orthogonal / trial.gate**0.5, trial.relative_score / 5)
            rows = least(np.maximum(trial.distance / (usual * limit(_LEAST_CUT, q)), in_x), count)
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
            near = fitting(trial, _WIDE_CUT) & allowed & (trial.isolation <= _NEIGHBOURHOOD)
            if _settled(near | trial.kept, trial.kept):
                break
            trial = self.judge.trial(near | trial.kept, self.k)
        return trial

    def _core(self, trial: Trial, kept: Flags) -> Trial:
        """Return the trial of the `kept` rows that are ordinary in x, from the most central up."""
        in_x = np.maximum(trial.relative_orthogonal / trial.gate**0.5, trial.relative_score / 2)
        rows = least(np.where(kept, in_x, np.inf), max(3 * int(kept.sum()) // 4, 1)) & kept
        for _ in range(3):
            if rows.sum() > self.k + 2:
                trial = self.judge.trial(rows, self.k)
            rows = ordinary(trial, self.k) & kept
        return trial


def _cheapest(starts: list[Trial]) -> Trial:
    """Return the start that describes the rows most cheaply."""
    # One that swallowed a far group can model it well, so that must count against it.
    reach = limit(_FAR_CUT, len(starts[0].transform))
    far = np.logical_or.reduce([(t.remoteness > 2) | (t.distance > reach) for t in starts])
    return min(starts, key=lambda t: _cost(t, ~far) + _FAR_PRICE * np.mean(t.kept & far))


def _settled(new: Flags, old: Flags) -> bool:
    return bool(1000 * (new != old).sum() <= len(old) or new.sum() < 3)


def _towards_crowd(trial: Trial, allowed: Flags) -> tuple[Floats, float]:
    """Return the residuals along the direction of the rows that misfit, and how far those lie.

    The distance is 0 if they are few, or lie on no one side.
    """
    white, strict = trial.residuals @ trial.transform, limit(_STRICT_CUT, len(trial.transform))
    crowd = white[(trial.distance > strict) & allowed]
    center = np.median(crowd, axis=0) if len(crowd) > 2 else np.zeros(white.shape[1])
    gap = float(np.linalg.norm(center))
    return (white @ center / gap, gap) if gap > strict else (white[:, 0], 0.0)


def _is_tail(trial: Trial, allowed: Flags) -> bool:
    """Tell whether the rows that misfit thin out steadily, as those of a skewed response do."""
    halfway, there = _density(*_towards_crowd(trial, allowed))
    return halfway > there


def _dense_crowd(trial: Trial, allowed: Flags) -> Flags:
    """Return the rows past halfway to a crowd of misfits, if a clear gap sets it apart."""
    along, gap = _towards_crowd(trial, allowed)
    halfway, there = _density(along, gap)
    return (along > max(gap / 2, _LEAST_CUT)) & (
        there - halfway > _GAP_SCORE * (there + halfway) ** 0.5
    )


def _density(along: Floats, gap: float) -> tuple[int, int]:
    """Return how many rows lie about halfway to a crowd, and how many in it."""
    halfway, there = (np.count_nonzero(np.abs(along - at * gap) < gap / 6) for at in (0.5, 1.0))
    return int(halfway), int(there)


def _is_harmless(trial: Trial, base: Trial, allowed: Flags) -> bool:
    """Tell whether the rows that `trial` adds to `base` belong with it.

    Unless they are a tail, they may not bias its predictions. And they must either predict each
    other once in, as an unusual kind of sample does, or cost less to fit than to leave out.
    """
    new, transform = trial.kept & ~base.kept, base.transform
    if not new.any():
        return True
    bias = (trial.residuals - base.residuals)[base.kept].mean(axis=0) @ transform
    if np.linalg.norm(bias) > _MOST_BIAS and not _is_tail(base, allowed):
        return False
    learned = trial.error(new, transform) < _LEARNED * base.error(new, transform)
    return learned or _cost(trial, allowed) <= _cost(base, allowed)


def _cost(trial: Trial, counted: Flags) -> float:
    """Return a description length for each row: the log of the error, and the rows left out."""
    q = len(trial.transform)
    log_error = np.log(max(trial.error(trial.kept, trial.transform), 0.1))
    log_error -= np.linalg.slogdet(trial.transform)[1] / q
    out = (counted & ~trial.kept).sum() / max(int(counted.sum()), 1)
    return float(log_error + _PRICE * out + special.entr(out) + special.entr(1 - out))
