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

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import blas, lapack

from robreg.core.cutoffs import QUARTILE
from robreg.core.row_space import high_median
from robreg.kernels import mixture
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.classes import log_densities
from robreg.pls.simpls import ROUNDING

_PENALTIES = np.geomspace(ROUNDING**2, 1, 13)
# An unrelated response is Cauchy about the median, with this many robust s.d. as its scale.
_UNRELATED_SCALE = 2.0
# A cluster's residuals lie beyond so many s.d., and within as many of each other.
_CLUSTER_REACH = 2.5
# Normal priors, as means and precisions, for the intercepts and slopes of the log odds of π, and
# of the log scale of f.
_PRECISION = 2.0
_PRIORS = np.array([[[-4.0, 3.0], [_PRECISION, _PRECISION]], [[0, 0], [0, _PRECISION]]])
# The starts take this share of the rows from either end of the responses, or of the residuals.
_END_SHARE = 2 / 3
_READMITTED_SHARE = 0.25  # of the excluded rows, in the second run
# Any trimming flatters the other rows' errors, so a row with this chance of being sound is kept.
CLEARLY_SOUND = 0.9
_CONCENTRATION_STEPS, _EM_STEPS = 3, 5


class Ridge(NamedTuple):
    """How each row looks to ridge regression on the `kept` rows of the other samples.

    Attributes
    ----------
    kept : ndarray of bool, (n,)
    residuals : ndarray, (q, n)
    leverages : ndarray, (n,)
    log_distances, deviations : ndarray, (n,)
        The log of the root of the leverage, which is at least 0, and the predictive s.d. Both are
        relative to the median of the kept rows.
    penalty : float
    scale, floor : float
        The robust s.d. of a typical row's error, and the least scale of any row's.
    """

    kept: Flags
    residuals: Floats
    leverages: Floats
    log_distances: Floats
    deviations: Floats
    penalty: float
    scale: float
    floor: float


class Subset(NamedTuple):
    """A fit to some rows, its objective, and each row's chance of being `sound` under it."""

    objective: float
    ridge: Ridge
    sound: Floats


class RowSearch:
    """The objective for one response `y`, (1, n), or for the dummies of classes, (H, n).

    A response of two values has two classes.

    Parameters
    ----------
    z : ndarray, (n, r)
        The leading principal components of the predictors.
    remainder : ndarray, (n,)
        The squared length of what they leave of each row.
    y : ndarray
    replicates : list of ndarray of int, each (samples, m)
        The rows of the samples that were measured m times.
    penalties : array_like
        Those from which each ridge regression chooses.
    """

    def __init__(
        self,
        z: Floats,
        remainder: Floats,
        y: Floats,
        replicates: Sequence[Ints] = (),
        penalties: Floats | float = _PENALTIES,
    ) -> None:
        if len(y) == 1 and ((y == y.min()) | (y == y.max())).all():
            y = np.vstack([y == y[0, 0], y != y[0, 0]]).astype(np.float64)
        self.z = z.T.copy()
        self.remainder = remainder
        self.y = y
        self.replicates = replicates
        # The remainder acts as a penalty, without which r + 2 rows could fit exactly by chance.
        self.penalties = np.unique(np.maximum(penalties, high_median(remainder)))
        self.has_classes = len(y) > 1
        self.strata = [it > 0 for it in y if it.any()] if self.has_classes else [slice(None)]
        self.tied = mass_point(y[0])
        self._ridges: dict[bytes, Ridge] = {}
        self.log_distances = self.ridge(np.ones(len(z), dtype=bool)).log_distances

    def maximise(self, outlyingness: Floats, support: float) -> Subset:
        """Return the best set that is found.

        A start has the share `support` of the rows. It grows, and then competes with the sets that
        follow from readmitting the least influential of the others, and from keeping all rows.
        """
        starts = [central := self._least(outlyingness, support)]
        if not self.has_classes:  # wrong values often lie to one side, which a start leaves out
            keys = self.y[0], self.ridge(central).residuals[0]
            ends = [self._least(sign * key, _END_SHARE) for key in keys for sign in (1, -1)]
            starts = [central & end for end in ends]
        start = min((self._concentrate(it, support) for it in starts), key=lambda it: it[0])[1]
        ceiling = _cluster_density(self.ridge(start))
        ascend = partial(self._ascend, {}, ceiling, max(2 * support - 1, 0.5))
        best = ascend(start)
        for share in (_READMITTED_SHARE, 1.0):
            kept, residuals, leverages, *_ = best.ridge
            cook = (residuals**2).sum(axis=0) * leverages / (1 + leverages) ** 2
            if len(excluded := np.sort(cook[~kept])):
                rival = ascend(kept | (cook <= excluded[int(share * (len(excluded) - 1))]))
                best = max(best, rival, key=lambda it: it.objective)
        return best

    def evaluate(self, kept: Flags, ceiling: Floats | float = np.inf) -> Subset:
        """Fit the mixture's parameters by the EM algorithm, and return L(`kept`).

        The `ceiling` of h is its value at the start. Otherwise what is left of a batch that is half
        admitted would pass for a cluster.
        """
        ridge = self.ridge(kept)
        densities = np.zeros((3, len(kept)))
        lines = _PRIORS[:, 0].copy()
        likelihoods = np.empty((2, len(kept)))
        fit = partial(mixture.fit_mixture, self.log_distances, _PRIORS, lines, likelihoods)
        if self.has_classes:  # a wrong label is any with equal chance, and none is shifted
            densities[1], sound = 1 / len(self.y), kept
            for _ in range(_EM_STEPS):
                densities[0] = self._label_chances(ridge, sound)
                fit(densities, np.empty((3, 0)), 0.0, 2)
                sound = likelihoods[0] / likelihoods.sum(axis=0)
        else:
            (y,) = self.y
            (residuals,) = ridge.residuals
            # Halving g puts the burden of proof on exclusion.
            densities[1] = _UNRELATED_SCALE / (2 * np.pi) / (_UNRELATED_SCALE**2 + y**2)
            densities[2] = np.minimum(ceiling, _cluster_density(ridge))
            errors = np.array(
                [residuals, ridge.scale * ridge.deviations, np.arcsinh(y - residuals)]
            )
            fit(densities, errors, ridge.floor, _EM_STEPS)
        log_prior = -np.vdot(_PRIORS[:, 1], (lines - _PRIORS[:, 0]) ** 2) / 2
        objective = np.log(np.where(kept, *likelihoods)).sum() + log_prior
        return Subset(objective, ridge, likelihoods[0] / likelihoods.sum(axis=0))

    def ridge(self, kept: Flags) -> Ridge:
        """Regress on the `kept` rows, at the penalty of least absolute error out of sample.

        A pivoted Cholesky factor makes the components orthogonal, far quicker than eigenvectors.
        """
        if (key := kept.tobytes()) in self._ridges:
            return self._ridges[key]
        shares = kept / (count := np.count_nonzero(kept))
        z = self.z - (self.z @ shares)[:, None]
        y = self.y - (self.y @ shares)[:, None]
        inside = z.compress(kept, axis=1)
        scatter = inside @ inside.T
        scatter.flat[:: len(z) + 1] += 1e-14 * scatter.trace() + ROUNDING**4
        factor, pivots, *_ = lapack.dpstrf(scatter.T, tol=0.0, overwrite_a=1)
        basis = blas.dtrsm(1.0, factor, z[pivots - 1].T, side=1, overwrite_b=1).T
        sizes = factor.diagonal() ** 2
        shrinkage = sizes / (sizes + self.penalties[:, None])
        residuals = y[:, None] - (shrinkage * ((y * kept) @ basis.T)[:, None]) @ basis
        hat = shrinkage @ basis**2 + 1 / count
        fitted = np.concatenate([hat[None], residuals])
        held_out = fitted / np.maximum(1 - hat * kept, 1e-12)
        for samples in self.replicates:
            mixture.leave_out_samples(basis, shrinkage, kept, samples, fitted, held_out)
        best = (np.abs(held_out[1:]) @ shares).sum(axis=0).argmin()
        penalty = self.penalties[best]
        leverages = np.maximum(held_out[0, best] - 1 / count, 0) + self.remainder / penalty
        typical = max(high_median(leverages[kept]), ROUNDING**2)
        log_distances = np.log(np.maximum(leverages / typical, 1.0)) / 2
        residuals = held_out[1:, best].copy()
        deviations = np.sqrt((1 + leverages) / (1 + typical))
        scales = self._scale(residuals[0] / deviations, kept)
        ridge = Ridge(kept, residuals, leverages, log_distances, deviations, penalty, *scales)
        return self._ridges.setdefault(key, ridge)

    def _scale(self, errors: Floats, kept: Flags) -> tuple[float, float]:
        """Return the robust s.d. of a typical row's error, and the least scale of any row's.

        The rows at a mass point, such as 0, may follow another law than the rest, or be fitted
        exactly. So the least scale is their share of the rows, unless both kinds are predicted
        better than that, though not exactly.
        """
        if self.has_classes:
            return 0.5, 0.5  # on the outlier map, no class is an outlier
        sizes = np.abs(errors) / QUARTILE
        floor = ROUNDING
        if share := np.count_nonzero(self.tied) / len(sizes):
            worse = max(high_median(sizes[self.tied]), high_median(sizes[~self.tied]))
            floor = share if worse < ROUNDING else min(worse, share)
        return max(high_median(sizes[kept]), floor), floor

    def _label_chances(self, ridge: Ridge, weights: Flags | Floats) -> Floats:
        """Return f for classes, (n,), by a weighted linear discriminant of the predicted dummies.

        The priors are equal, so that no label is wrong for being rare.
        """
        predicted = (self.y - ridge.residuals)[1:].T
        linear = log_densities(predicted, (self.y * weights).T)
        return (special.softmax(linear[0] + predicted @ linear[1:], axis=1).T * self.y).sum(axis=0)

    def _concentrate(self, kept: Flags, support: float) -> tuple[float, Flags]:
        """Take concentration steps, as for least trimmed squares; return the last fit's loss."""
        for _ in range(_CONCENTRATION_STEPS):
            ridge = self.ridge(kept)
            if self.has_classes:
                density = self._label_chances(ridge, kept)
            else:
                density = mixture.t_density(ridge.residuals[0], ridge.scale * ridge.deviations)
            losses = ridge.log_distances - np.log(density + 1e-300)
            kept = self._least(losses, support)
        return losses[kept].mean(), ridge.kept

    def _ascend(
        self, known: dict[bytes, Subset], ceiling: Floats, fewest: float, kept: Flags
    ) -> Subset:
        """Take steps of classification EM (Celeux and Govaert, 1992); return the best set seen."""
        seen: dict[bytes, Subset] = {}
        while (key := kept.tobytes()) not in seen and len(seen) < _EM_STEPS:
            subset = seen[key] = known[key] = known.get(key) or self.evaluate(kept, ceiling)
            kept = (subset.sound > 0.5) | self._least(-subset.sound, fewest)
        return max(seen.values(), key=lambda it: it.objective)

    def _least(self, values: Floats, share: float) -> Flags:
        """Return just over the `share` of the rows with the least `values`, in each class."""
        found = np.empty(len(values), dtype=bool)
        for rows in self.strata:
            own = values[rows].copy()
            own.partition(last := min(int(share * len(own)), len(own) - 1))
            found[rows] = values[rows] <= own[last]
        return found


def mass_point(y: Floats) -> Flags:
    """Return which of `y`, (n,), have its commonest value, if just one value is commonest."""
    values, counts = np.unique(y, return_counts=True)
    is_unique = np.count_nonzero(counts == counts.max()) == 1 and len(counts) > 1
    return (y == values[counts.argmax()]) & is_unique


def _cluster_density(ridge: Ridge) -> Floats:
    """Return h, (n,).

    A tail thins out steadily and a cluster does not. So h counts the other large residuals near a
    row's own, less the residuals in a window of one s.d. halfway to zero, as a share of those on
    its side. It is discounted by the square of that side's mean share, so that a few residuals
    which lie together by chance count for little.
    """
    standard = ridge.residuals[0] / ridge.scale
    density = np.zeros(len(ridge.kept))
    tail = standard[in_tail := np.abs(standard) > _CLUSTER_REACH * ridge.deviations]
    near = _count_within(tail, tail, _CLUSTER_REACH) - 1 - _count_within(standard, tail / 2, 0.5)
    sides = (tail > 0).astype(np.int64)
    sizes = np.bincount(sides)[sides]
    shares = np.maximum(near, 0) / (sizes + 1)
    means = np.bincount(sides, shares)[sides] / sizes
    density[in_tail] = shares * means**2 / (2 * _CLUSTER_REACH * ridge.scale)
    return density


def _count_within(values: Floats, centers: Floats, reach: float) -> Ints:
    ordered = np.sort(values)
    return ordered.searchsorted(centers + reach) - ordered.searchsorted(centers - reach)
