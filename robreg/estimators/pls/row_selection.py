"""The shared rule for one response, with cross-validated PLS as its fit: rows and K compete."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_space import lengths_of, middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.rule import Candidate, best_of, costs_little
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.mixture import Mixture, verdict
from robreg.estimators.pls.trials import ROUNDING, Judge, Trial
from robreg.kernels.jit import Flags, Floats


def best_start(judge: Judge, regular: Flags, central: Flags) -> Trial:
    """Let three starts compete, and return the trial to grow from.

    `regular` are the rows that ROBPCA finds so, and `central` the least outlying.
    """
    y, size = judge.y, int(np.count_nonzero(central))
    ordered, count = np.sort(y), max(int(PLS_RULE.end_share * size), 1)
    # A crowd of wrong responses lies to one side, which one of these two starts leaves out.
    sets = [regular, central & (y <= ordered[count - 1]), central & (y >= ordered[-count])]
    trials = judge.trials(*[_enough(rows, central) for rows in sets])
    sides = zip(trials, (0, 1, -1), strict=True)
    trials = judge.trials(*[_nearest(trial, side, size) for trial, side in sides])
    # A cluster vouches for itself in a start that has swallowed it, but is remote to another.
    ordinary = _ordinary(np.max([trial.remoteness for trial in trials], axis=0))
    voters = _enough(ordinary & central, central)
    rivals = [Candidate(it, voters, it.kept.astype(float), it.variance(voters)) for it in trials]
    best = best_of(rivals, judge.loss).fitted
    return best.refit(_enough(best.kept & ordinary, best.kept))


def grow(trial: Trial) -> tuple[Trial, Mixture, Flags]:
    """Refit to the rows that agree, a few times; return the last trial and its verdict."""
    believed = _ordinary(trial.remoteness)
    believed &= trial.squares <= PLS_RULE.least_cut**2 * trial.variance(believed)
    for left in range(PLS_RULE.growths, -1, -1):
        mixture, believed = verdict(trial, believed)
        believed = _enough(believed & ~trial.apart, trial.kept)
        if not left or (believed == trial.kept).all():
            break
        trial = trial.refit(believed)
    return trial, mixture, believed


def misfitted(trial: Trial, kept: Flags, doubted: Flags) -> Flags:
    """Return the `doubted` rows that agree once they are in, if that clearly improves the fit.

    Sound rows of a kind that the others predict badly do so. A few wrong responses can too, if the
    fit is flexible, but they spoil it for the others.
    """
    if np.count_nonzero(doubted) > 1:
        after = trial.refit(rows := kept | doubted)
        old, new = trial.residuals, after.residuals
        harmless = np.mean(new[kept] ** 2) < PLS_RULE.harm * trial.mean_square(kept)
        if harmless and new[rows].var() < PLS_RULE.gain * old[rows].var():
            return doubted & verdict(after, rows)[1]
    return np.zeros_like(kept)


def returning(trial: Trial, kept: Flags, strangers: Flags) -> Flags:
    """Return those of the `strangers` that agree once their group is in, if that costs little.

    A lone row has no other to vouch for it.
    """
    judge, before, found = trial.judge, trial.residuals**2, np.zeros_like(kept)
    core, scale = kept & _ordinary(trial.remoteness), trial.mean_square(kept)
    z, limit = judge.products.z, PLS_RULE.cut**2 * scale
    groups = [strangers, *_kinds(z, trial.residuals, strangers, limit**0.5)]
    for again in (True, False):  # a group that a wrong member spoilt is tried without it
        tried = list({it.tobytes(): it for it in groups if np.count_nonzero(it) > 1}.values())
        trials, groups = judge.trials(*[kept | it for it in tried]) if tried else [], []
        for group, after in zip(tried, trials, strict=True):
            # One like row in the fit makes a row far less remote, or in a table its leverage 1.
            vouched = _ordinary(after.remoteness) | (2 * after.remoteness <= trial.remoteness)
            vouched |= (len(z) > 2 * z.shape[1]) & (after.leverages <= 2)
            agree = group & vouched & (after.squares <= limit)
            credit = 0.0 if _is_lump(trial.residuals[group], scale) else PLS_RULE.credit
            counted = core + credit * agree
            whole = agree.sum() >= max(PLS_RULE.whole * group.sum(), 2)
            if whole and costs_little(before, after.residuals**2, counted, scale, judge.loss):
                found |= agree
            elif again and (group & ~(sound := vouched & verdict(after, after.kept)[1])).any():
                groups.append(group & sound)
    return found


def _kinds(z: Floats, residuals: Floats, strangers: Flags, gap: float) -> list[Flags]:
    """Return the largest sets of `strangers` that may be of one kind.

    They lie in one direction, as spectra with an added compound do. Or no `gap` parts their
    residuals, as with a rare level or a second setting.
    """
    rows = np.flatnonzero(strangers)
    if len(rows) < 2:
        return []
    rows = rows[np.argsort(residuals[rows])]
    runs = np.split(rows, np.flatnonzero(np.diff(residuals[rows]) > gap) + 1)
    directions = z[rows] / (lengths_of(z[rows])[:, None] + ROUNDING)
    alike = directions @ directions.T > PLS_RULE.alike
    kinds = rows[alike[alike.sum(axis=1).argmax()]], *sorted(runs, key=len)[-RULE.most_clusters :]
    return [np.bincount(kind, minlength=len(z)) > 0 for kind in kinds]


def _is_lump(residuals: Floats, scale: float) -> bool:
    """Tell whether a group's residuals lie together and away from zero, as under one fault."""
    low, typical, high = np.sort(residuals)[np.arange(1, 4) * len(residuals) // 4]
    return bool(abs(typical) > RULE.separation * max((high - low) / (2 * QUARTILE), scale**0.5))


def _ordinary(remoteness: Floats) -> Flags:
    return remoteness <= max(PLS_RULE.ordinary, middle(remoteness))


def _enough(rows: Flags, otherwise: Flags) -> Flags:
    return rows if np.count_nonzero(rows) > 2 else otherwise


def _nearest(trial: Trial, side: int, most: int) -> Flags:
    """Return the ordinary rows with the least residuals: half of all, and up to `most`.

    With a `side`, residuals of the other sign count half.
    """
    ordinary, steps = _ordinary(trial.remoteness), np.copysign(trial.squares**0.5, trial.residuals)
    steps -= middle(steps[trial.kept])
    sizes = np.where(ordinary, np.abs(steps) / (1 + (side * steps < 0)), np.inf)
    limit = PLS_RULE.near * max(middle(sizes[ordinary]) / QUARTILE, trial.judge.floor**0.5)
    ordered = np.sort(sizes)
    return sizes <= max(min(limit, ordered[most - 1]), ordered[len(ordered) // 2])
