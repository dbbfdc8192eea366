"""The shared rule for one response, with cross-validated PLS as its fit: rows and K compete."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_space import middle
from robreg.estimators.outliers.rule import Candidate, best_of
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.mixture import Mixture, verdict
from robreg.estimators.pls.trials import Judge, Trial, ordinary_of
from robreg.kernels.jit import Flags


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
    ordinary = ordinary_of(np.max([trial.remoteness for trial in trials], axis=0))
    voters = _enough(ordinary & central, central)
    rivals = [Candidate(it, voters, it.kept.astype(float), it.variance(voters)) for it in trials]
    best = best_of(rivals, judge.loss).fitted
    return best.refit(_enough(best.kept & ordinary, best.kept))


def grow(trial: Trial) -> tuple[Trial, Mixture, Flags]:
    """Refit to the rows that agree, a few times; return the last trial and its verdict."""
    believed = ordinary_of(trial.remoteness)
    believed &= trial.squares <= PLS_RULE.least_cut**2 * trial.variance(believed)
    for left in range(PLS_RULE.growths, -1, -1):
        mixture, believed = verdict(trial, believed)
        believed = _enough(believed & ~trial.apart, trial.kept)
        if not left or (believed == trial.kept).all():
            break
        trial = trial.refit(believed)
    return trial, mixture, believed


def _enough(rows: Flags, otherwise: Flags) -> Flags:
    return rows if np.count_nonzero(rows) > 2 else otherwise


def _nearest(trial: Trial, side: int, most: int) -> Flags:
    """Return the ordinary rows with the least residuals: half of all, and up to `most`.

    With a `side`, residuals of the other sign count half.
    """
    ordinary = ordinary_of(trial.remoteness)
    steps = np.copysign(trial.squares**0.5, trial.residuals)
    steps -= middle(steps[trial.kept])
    sizes = np.where(ordinary, np.abs(steps) / (1 + (side * steps < 0)), np.inf)
    limit = PLS_RULE.near * max(middle(sizes[ordinary]) / QUARTILE, trial.floor**0.5)
    ordered = np.sort(sizes)
    return sizes <= max(min(limit, ordered[most - 1]), ordered[len(ordered) // 2])
