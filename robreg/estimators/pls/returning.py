"""Which of the rows that robust PLS left out return together, as a kind of sample it lacked."""

from __future__ import annotations

import numpy as np

from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_space import lengths_of, middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.rule import costs_little
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.mixture import verdict
from robreg.estimators.pls.trials import ROUNDING, Trial, ordinary_of
from robreg.kernels.jit import Flags, Floats, Ints


def misfitted(trial: Trial, kept: Flags, doubted: Flags) -> Flags:
    """Return the `doubted` rows that agree once they are in, if that clearly improves the fit.

    Sound rows of a kind that the others predict badly do so, as does the rich end of a skewed
    analyte. A few wrong responses can too, if the fit is flexible, but they spoil it for the
    others. So each side is tried alone, and the fewer its rows the less it may cost.
    """
    old, found = trial.residuals, np.zeros_like(kept)
    for side, after in _tried(trial, kept, [doubted & (old < 0), doubted & (old > 0)]):
        new, rows = after.residuals, after.kept
        harm = np.mean(new[kept] ** 2) / trial.mean_square(kept)
        harmless = harm < 2 ** (side[rows].mean() / PLS_RULE.doubling_share)
        if harmless and new[rows].var() < PLS_RULE.gain * old[rows].var():
            found |= side & verdict(after, rows)[1]
    return found


def returning(trial: Trial, kept: Flags, strangers: Flags) -> Flags:
    """Return those of the `strangers` that agree once their group is in, if that costs little.

    Groups return one at a time, the most credible first, and the next must agree with it.
    """
    core, scale = kept & ordinary_of(trial.remoteness), trial.mean_square(kept)
    usual, found = trial.usual(kept), np.zeros_like(kept)
    for _ in range(RULE.most_clusters):
        if not (waiting := strangers & ~found).any():
            break
        trial = trial.refit(kept | found) if found.any() else trial
        best = _best_group(trial, kept | found, waiting, usual, core, scale)
        if best is None:
            break
        found |= best
    return found


def _best_group(
    trial: Trial, kept: Flags, strangers: Flags, usual: Flags, core: Flags, scale: float
) -> Flags | None:
    """Return the rows of the group that may return and is richest in `usual` responses, or None."""
    limit, offers = PLS_RULE.cut**2 * scale, []
    groups, lone = _groups(trial, strangers, usual, limit**0.5)
    for again in (True, False):  # a group that a wrong member spoilt is tried without it
        tried, groups = _tried(trial, kept, groups, lone if again else None), []
        for group, after in tried:
            # One like row in the fit makes a row far less remote, or in a table its leverage 1.
            vouched = ordinary_of(after.remoteness) | (2 * after.remoteness <= trial.remoteness)
            vouched |= trial.judge.products.is_tall & (after.leverages <= 2)
            agree = group if group is lone else group & vouched & (after.squares <= limit)
            whole = agree.sum() >= PLS_RULE.whole * group.sum()
            if whole and _is_harmless(trial, after, agree, usual, core, scale):
                lead = max((agree & usual).sum() - (agree & ~usual).sum(), 0)
                offers.append((lead, agree.sum(), -after.mean_square(core), agree))
            elif again and (group & vouched).sum() > 1:
                sound = group & vouched & verdict(after, after.kept)[1]
                groups += [sound] if sound.sum() < group.sum() else []
    return max(offers, key=lambda offer: offer[:3])[3] if offers else None


def _groups(
    trial: Trial, strangers: Flags, usual: Flags, gap: float
) -> tuple[list[Flags], Flags | None]:
    """Return the sets of `strangers` that may be of one kind, and one that may return alone.

    A kind leaves the fit's components in one direction, as spectra with an added compound do. Or no
    `gap` parts its residuals, as with a rare level or a second setting.
    """
    residuals, far, places = trial.residuals, trial.remoteness, np.arange(len(usual))
    rows = places[strangers][np.argsort(residuals[strangers])]
    runs = np.split(rows, np.flatnonzero(np.diff(residuals[rows]) > gap) + 1)
    rows = rows[usual[rows] & (far[rows] > PLS_RULE.novel)]
    kinds = _remotest_kind(trial, rows), *sorted(runs, key=len)[-RULE.most_clusters :]
    groups = [strangers, strangers & usual, *(np.bincount(it, None, len(far)) > 0 for it in kinds)]
    # A spectrum so unlike the others gets a component of its own, and so needs none to vouch.
    rows = rows[(far[rows] > PLS_RULE.farthest) & (far[rows] < PLS_RULE.lone)]
    if trial.judge.products.is_tall or not len(rows):
        return groups, None
    return groups, places == rows[np.abs(trial.y[rows] - middle(trial.y[trial.kept])).argmin()]


def _remotest_kind(trial: Trial, rows: Ints) -> Ints:
    """Return the remotest of some `rows` that has others like it, and those."""
    if len(rows) < 2:
        return rows
    parts = trial.components()
    left = trial.judge.products.z[rows] - parts.x_mean
    left -= left @ parts.rotations[0].T @ parts.loadings[0]
    left /= lengths_of(left)[:, None] + ROUNDING
    alike = left @ left.T > PLS_RULE.alike
    return np.asarray(rows[alike[np.argmax((alike.sum(axis=1) > 1) * trial.remoteness[rows])]])


def _tried(
    trial: Trial, kept: Flags, groups: list[Flags], lone: Flags | None = None
) -> list[tuple[Flags, Trial]]:
    """Return each distinct group of several rows, and a `lone` row, with its trial once in."""
    groups = list({it.tobytes(): it for it in groups if np.count_nonzero(it) > 1}.values())
    groups += [] if lone is None else [lone]
    trials = trial.judge.trials(*[kept | it for it in groups]) if groups else []
    return list(zip(groups, trials, strict=True))


def _is_harmless(
    trial: Trial, after: Trial, rows: Flags, usual: Flags, core: Flags, scale: float
) -> bool:
    """Tell whether the `core` can afford to let in `rows`, which takes one trial to the other."""
    old, new = trial.residuals, after.residuals
    credit = 0.0 if _is_lump(old[rows], scale) else PLS_RULE.credit
    if 2 * (rows & usual).sum() <= rows.sum():
        # A flexible fit can learn a cluster of wrong responses, at a cost that chance may hide.
        if np.mean((new - old)[core] ** 2) > PLS_RULE.sway * scale:
            return False
    elif middle(trial.remoteness[rows]) > PLS_RULE.novel and not trial.judge.products.is_tall:
        scale *= PLS_RULE.novel_cost  # likely sound, and the fit would miss such samples by far
    return costs_little(old**2, new**2, core + credit * rows, scale, trial.judge.loss)


def _is_lump(residuals: Floats, scale: float) -> bool:
    """Tell whether a group's residuals lie together and away from zero, as under one fault."""
    low, typical, high = np.sort(residuals)[np.arange(1, 4) * len(residuals) // 4]
    return bool(abs(typical) > RULE.separation * max((high - low) / (2 * QUARTILE), scale**0.5))
