"""The rows that the default RSIMPLS keeps: those that maximise one classification likelihood.

Ridge regression on the kept rows S predicts each row without using it. A response is either that
prediction plus an error, with density f, or wrong. A wrong one is unrelated to the predictors,
with density g and probability π, or belongs to a cluster with a common shift, with density h.
The objective is

    L(S) = Σ_{i in S} log (1 - π_i) f_i + Σ_{i not in S} log (π_i g_i + h_i) + log prior,

where the log odds of π are linear in the log of the row's distance in x from all the other rows.
Keeping a group of rows changes f for the others, so it is excluded only if they gain more than it
loses. The members of a batch are close to each other, and so are not suspect for being far out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from robreg.core.cutoffs import QUARTILE
from robreg.core.row_space import high_median
from robreg.kernels import mixture
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.ridge import ROUNDING, Predictors, Ridge
from robreg.sir.link import discriminant

# An unrelated response is Cauchy about the median, with this many robust s.d. as its scale.
_UNRELATED_SCALE = 2.0
# Its density is divided by this, which puts the burden of proof on exclusion.
_PRICE = 2.0
# A cluster's residuals lie beyond so many s.d., and within as many of each other.
_CLUSTER_REACH = 2.5
# Normal priors, as means and precisions, for an intercept and a slope.
_PRECISION = 2.0
_ODDS_PRIOR = np.array([[-4.0, 3.0], [_PRECISION, _PRECISION]])
_SCALE_PRIOR = np.array([[0.0, 0.0], [0.0, _PRECISION]])
# The starts take this share of the rows from either end of the responses, or of the residuals.
_END_SHARE = 2 / 3
_READMITTED_SHARE = 0.25  # of the excluded rows, in the second run
# Any trimming flatters the other rows' errors, so a row with this chance of being sound is kept.
_CLEARLY_SOUND = 0.9
_CONCENTRATION_STEPS, _EM_STEPS = 3, 5


class NumericErrors:
    """Student's t errors, whose log scale is linear in the inverse sinh of the prediction.

    The rows `tied` at the commonest value, such as 0, may follow another law than the rest, or be
    fitted exactly. So the scale is at least their share of the rows, unless both kinds are
    predicted better than that, though not exactly.
    """

    def __init__(self, y: Floats, tied: Flags, ridge: Ridge, kept: Flags) -> None:
        self.y, self.residuals, self.deviations = y, ridge.residuals[0], ridge.deviations
        sizes = np.abs(self.residuals / self.deviations) / QUARTILE
        self.floor = 0.0
        if tied.any():
            worse, share = (
                max(high_median(sizes[tied]), high_median(sizes[~tied])),
                float(tied.mean()),
            )
            self.floor = share if worse < ROUNDING else min(worse, share)
        self.scale = max(high_median(sizes[kept]), self.floor, ROUNDING)
        self.scales, self.line = self.scale * self.deviations, np.zeros(2)

    @cached_property
    def _level(self) -> Floats:
        return np.arcsinh(self.y - self.residuals)

    def density(self) -> Floats:
        """Return f, (n,)."""
        mixture.t_density(self.residuals, self.scales, out := np.empty(len(self.y)))
        return out

    def update(self, sound: Floats) -> None:
        """Take an M-step, given each row's chance of being `sound`."""
        mixture.update_scale(
            self.residuals, self.scales, sound, self._level, _SCALE_PRIOR, self.line
        )
        factors = np.exp(self.line[0] + self.line[1] * self._level)
        self.scales = np.maximum(self.scale * self.deviations * factors, self.floor + ROUNDING)

    def wrong_densities(self) -> tuple[Floats, Floats]:
        """Return g and h, each (n,).

        A tail thins out steadily and a cluster does not. So h counts the other large residuals
        near a row's own, less the residuals in a window of one s.d. halfway to zero, as a share of
        those on its side. It is discounted by the square of that side's mean share, so that
        a few residuals which lie together by chance count for little.
        """
        cauchy = _UNRELATED_SCALE / np.pi / (_UNRELATED_SCALE**2 + self.y**2)
        standard, shifted = self.residuals / self.scale, np.zeros(len(self.y))
        limits = _CLUSTER_REACH * self.deviations
        for side in (standard > limits, standard < -limits):
            if len(tail := standard[side]) > 1:
                near = _count_within(tail, tail, _CLUSTER_REACH) - 1
                halfway = _count_within(standard, tail / 2, 0.5)
                shares = (near - halfway).clip(0) / (len(tail) + 1)
                shifted[side] = shares * shares.mean() ** 2
        return cauchy / _PRICE, shifted / (2 * _CLUSTER_REACH * self.scale)


class LabelErrors:
    """The chance of each row's label, by a linear discriminant of the predicted dummies `y`."""

    def __init__(self, y: Floats, ridge: Ridge, kept: Flags) -> None:
        self.y, self.predicted = y, (y - ridge.residuals)[1:].T
        self.floor, self.line = 0.5, np.zeros(2)  # on the outlier map, no class is an outlier
        self.update(kept.astype(np.float64))

    def density(self) -> Floats:
        """Return f, (n,)."""
        logs = self.linear[0] + self.predicted @ self.linear[1:]
        return np.asarray((special.softmax(logs, axis=1).T * self.y).sum(axis=0))

    def update(self, sound: Floats) -> None:
        """Take an M-step. The classes have equal priors, so none is wrong for being rare."""
        self.linear = discriminant(self.predicted, self.y.argmax(axis=0), sound, len(self.y)).linear
        self.linear[0] -= np.log(self.y @ sound + 1e-300)

    def wrong_densities(self) -> tuple[Floats, Floats]:
        """Return g and h, each (n,): any label is as likely as another, and none is shifted."""
        return np.full(len(self.predicted), 1 / len(self.y)), np.zeros(len(self.predicted))


@dataclass(frozen=True, kw_only=True)
class Subset:
    """A set of `kept` rows, its objective, and each row's chance of being `sound` under it."""

    kept: Flags
    objective: float
    sound: Floats
    ridge: Ridge
    floor: float


class RowSearch:
    """The objective for one response `y`, (1, n), or for the dummies of classes, (H, n).

    A response of two values has two classes.
    """

    def __init__(self, predictors: Predictors, y: Floats) -> None:
        if len(y) == 1 and len(np.unique(y)) == 2:
            y = np.vstack([y == y[0, 0], y != y[0, 0]]).astype(np.float64)
        self.predictors, self.y = predictors, y
        self._ridges: dict[bytes, Ridge] = {}
        self.log_distances = self._ridge(np.ones(y.shape[1], dtype=bool)).log_distances
        self.errors: Callable[[Ridge, Flags], NumericErrors | LabelErrors]
        if len(y) > 1:
            self.strata: list[Ints] = [np.flatnonzero(members) for members in y if members.any()]
            self.errors = lambda ridge, kept: LabelErrors(y, ridge, kept)
        else:
            tied = mass_point(y[0])
            self.strata = [np.arange(y.size)]
            self.errors = lambda ridge, kept: NumericErrors(y[0], tied, ridge, kept)

    def maximise(self, outlyingness: Floats, support: float) -> Subset:
        """Return the best set that is found.

        A start has the share `support` of the rows. It grows, and then competes with the sets that
        follow from readmitting the least influential of the others, and from keeping all rows.
        """
        starts = [central := self._least(outlyingness, support)]
        if len(self.y) == 1:  # wrong responses often lie to one side, which some start leaves out
            keys = self.y[0], self._ridge(central).residuals[0]
            ends = [self._least(sign * key, _END_SHARE) for key in keys for sign in (1, -1)]
            starts = [central & end for end in ends]
        start = max((self._concentrate(it, support) for it in starts), key=lambda it: it[0])[1]
        fewest = max(2 * support - 1, 0.5)
        wrong = np.array(self.errors(self._ridge(start), start).wrong_densities())
        best = self._ascend(start, wrong, fewest)
        for share in (_READMITTED_SHARE, 1.0):
            influence = best.ridge.influence
            if len(excluded := np.sort(influence[~best.kept])):
                limit = excluded[int(share * (len(excluded) - 1))]
                rival = self._ascend(best.kept | (influence <= limit), wrong, fewest)
                best = max(best, rival, key=lambda it: it.objective)
        return replace(best, kept=best.kept | (best.sound > _CLEARLY_SOUND))

    def evaluate(self, kept: Flags, wrong: Floats | float = np.inf) -> Subset:
        """Fit the mixture's parameters by the EM algorithm, and return L(`kept`).

        A cluster must be one for the start too, whose densities are `wrong`. Otherwise what is left
        of a batch that is half admitted would pass for one.
        """
        ridge, odds = self._ridge(kept), _ODDS_PRIOR[0].copy()
        errors, (densities, found) = self.errors(ridge, kept), np.empty((2, 3, len(kept)))
        densities[1:] = np.minimum(wrong, errors.wrong_densities())
        if_sound, if_wrong, sound = found
        for steps_left in reversed(range(_EM_STEPS)):
            densities[0] = errors.density()
            mixture.classify(
                densities, self.log_distances, _ODDS_PRIOR, odds, steps_left > 0, found
            )
            if steps_left:
                errors.update(sound)
        penalty = _ODDS_PRIOR[1] @ (odds - _ODDS_PRIOR[0]) ** 2 + _SCALE_PRIOR[1] @ errors.line**2
        objective = np.log(np.where(kept, if_sound, if_wrong)).sum() - penalty / 2
        return Subset(kept=kept, objective=objective, sound=sound, ridge=ridge, floor=errors.floor)

    def _concentrate(self, kept: Flags, support: float) -> tuple[float, Flags]:
        """Take concentration steps, as for least trimmed squares; return the trimmed likelihood."""
        for _ in range(_CONCENTRATION_STEPS):
            rows, ridge = kept, self._ridge(kept)
            losses = ridge.log_distances - np.log(self.errors(ridge, rows).density() + 1e-300)
            kept = self._least(losses, support)
        return -losses[kept].mean(), rows

    def _ascend(self, kept: Flags, wrong: Floats, fewest: float) -> Subset:
        """Take steps of classification EM (Celeux and Govaert, 1992); return the best set seen."""
        seen: dict[bytes, Subset] = {}
        while kept.tobytes() not in seen and len(seen) < _EM_STEPS:
            subset = seen[kept.tobytes()] = self.evaluate(kept, wrong)
            kept = (subset.sound > 0.5) | self._least(-subset.sound, fewest)
        return max(seen.values(), key=lambda it: it.objective)

    def _ridge(self, kept: Flags) -> Ridge:
        if (key := kept.tobytes()) not in self._ridges:
            self._ridges[key] = self.predictors.leave_one_out(self.y, kept)
        return self._ridges[key]

    def _least(self, values: Floats, share: float) -> Flags:
        """Return just over the `share` of the rows with the least `values`, in each class."""
        found = np.empty(len(values), dtype=bool)
        for rows in self.strata:
            own, last = values[rows], min(int(share * len(rows)), len(rows) - 1)
            found[rows] = own <= np.partition(own, last)[last]
        return found


def mass_point(y: Floats) -> Flags:
    """Return which of `y`, (n,), have its commonest value, if just one value is commonest."""
    values, counts = np.unique(y, return_counts=True)
    is_unique = np.count_nonzero(counts == counts.max()) == 1 and len(counts) > 1
    return np.asarray((y == values[counts.argmax()]) & is_unique)


def _count_within(values: Floats, centers: Floats, reach: float) -> Ints:
    ordered = np.sort(values)
    return ordered.searchsorted(centers + reach) - ordered.searchsorted(centers - reach)
