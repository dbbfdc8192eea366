"""Screening: wild cells, separate clusters, and the robust distances of the predictors.

These are the rows that can capture a fit. They take no part in the starts, and are readmitted
afterwards if the fit predicts them. All of this looks at the user's variables, not at the columns
that a formula makes of them, so the spelling of a formula does not matter.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns, summarise_columns
from robreg.core.cutoffs import (
    LEVEL,
    QUARTILE,
    chi2_quantile,
    consistency,
    reweighting_limit,
)
from robreg.core.geometry import canonical_order
from robreg.core.records import CLUSTER, KEPT, RESIDUAL, WILD_CELL
from robreg.covariance.mcd_search import kurtosis_directions, sample_size
from robreg.kernels import order
from robreg.kernels.clusters import split_sorted
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.tuning import TUNING

_SIDES = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, kw_only=True)
class Fences:
    """Between which values the cells of standardised columns are not wild.

    Attributes
    ----------
    center, below, above : ndarray, (p,)
        The median, and how far from it the fences are.
    jitter : ndarray, (p,)
        The variance that makes a tied column's levels run together.
    """

    center: Floats
    below: Floats
    above: Floats
    jitter: Floats

    @classmethod
    def of(cls, summary: Floats, n: int) -> Fences:
        """Put fences round variables, given `order.summarise_sorted` of their `n` values.

        A shifted logarithm would make the quartiles symmetric. The fences lie `TUNING.fence`
        standard deviations out on that scale, and never nearer than on the column's own.
        """
        center, step, _, ties, skew = summary
        step = step + (step == 0)  # a dummy may be constant among some rows
        ratio = np.minimum(np.maximum(skew**_SIDES, 1 + 1e-9), TUNING.most_skew)
        below, above = step * (ratio ** (TUNING.fence / QUARTILE) - 1) / (ratio - 1)
        jitter = (TUNING.jitter / n * step * (ties - 1)) ** 2
        return cls(center=center, below=below, above=above, jitter=jitter)

    def around(self, z: Floats, rows: Flags) -> Fences:
        """Return these fences, moved out where they must be to take in `rows` of `z`, (p, n)."""
        rows = rows & (self.distance(z) > 1)
        if not rows.any():
            return self
        steps = (z.compress(rows, axis=1) - self.center[:, None]) * (1 + 1e-9)
        below, above = np.maximum(self.below, -steps.min(1)), np.maximum(self.above, steps.max(1))
        return replace(self, below=below, above=above)

    def distance(self, z: Floats) -> Floats:
        """Return how far out each row's worst cell is, (n,); above 1 it is wild."""
        out = np.zeros(z.shape[1])
        order.largest_steps(z, self.center, self.below, self.above, out)
        return out


def find_fences(z: Floats) -> Fences:
    """Put fences round each variable of `z`, (p, n)."""
    summary = np.empty((order.SUMMARIES, len(z)))
    order.summarise_sorted(np.sort(np.ascontiguousarray(z)), summary)
    return Fences.of(summary, z.shape[1])


def standardise_and_fence(x: Floats, y: Floats | None = None) -> tuple[Floats, Columns, Fences]:
    """Return `x` above any `y` standardised, (p + q, n), how that was done, and `x`'s fences."""
    summary = summarise_columns(x, y)
    columns, of_x = Columns.of(summary), summary[:, : x.shape[1]].copy()
    of_x[0], of_x[1] = 0.0, 1.0  # ties and skew are as they were, which spares a second sort
    z = columns.standardise(x) if y is None else columns.standardise_pair(x, y)
    return z, columns, Fences.of(of_x, len(x))


@dataclass(frozen=True, kw_only=True)
class Screen:
    """The outcome of screening. Each attribute is (n,).

    Attributes
    ----------
    groups : ndarray of int
        0 for a row that passed. The others are readmitted group by group: the clusters are
        numbered up to `TUNING.most_clusters`, and the rows with a wild cell after that.
    miscoded : ndarray of bool
        The rows with a far cell that may be a code or a slip, and not a second setting.
    distances : ndarray
        See `robust_distances`.
    reach : float
        The distance up to which a row's predictors are not outlying.
    """

    groups: Ints
    miscoded: Flags
    distances: Floats
    reach: float

    @cached_property
    def passed(self) -> Flags:
        """The rows that are not screened out."""
        return self.groups == 0

    @property
    def wild(self) -> Flags:
        """The rows with a wild cell."""
        return self.groups > TUNING.most_clusters

    @cached_property
    def inlying(self) -> Flags:
        """The rows whose predictors are neither wild nor distant."""
        return (self.distances <= self.reach) & ~self.wild

    @cached_property
    def leverage_weights(self) -> Floats:
        """Mallows weights, which keep distant rows from ruling a second moment."""
        (own := self.distances[self.passed]).partition(len(own) // 2)
        return 1 / np.maximum(self.distances / (TUNING.leverage * own[len(own) // 2] or 1.0), 1.0)

    @property
    def central_weights(self) -> Floats:
        """1 for the central rows, and for others just enough to fit the levels that those lack."""
        outer = TUNING.outer_weight / np.maximum(self.distances, 1.0) ** 2
        return np.where(self.distances <= 1 + 1e-9, 1.0, outer) * self.passed

    def reasons(self, weights: Floats) -> Ints:
        """Return why each row has no weight, as positions in `records.REASONS`."""
        reasons = np.where(self.passed, RESIDUAL, CLUSTER)
        reasons[self.wild], reasons[weights > 0] = WILD_CELL, KEPT
        return reasons


def screen(
    z: Floats,
    fences: Fences,
    residuals: Callable[[Flags], Floats] | None = None,
    breakdown: float = 0.5,
) -> Screen:
    """Screen the standardised variables `z`, (k, n), which have these `fences`.

    Clusters are sought jointly with any `residuals`, (q, n), of a pilot fit to the rows given.
    """
    tame = fences.distance(z) <= 1
    if np.count_nonzero(tame) <= 2 * (len(z) + 1):  # too few to judge the others by
        tame = geometry.not_gross(z, (len(tame) + len(z) + 1) // 2)
    groups = _find_clusters(z, fences.jitter, residuals(tame) if residuals else z[:0], tame)
    miscoded = ~tame
    if miscoded.any():
        labels, miscoded[~tame] = _group_wild_rows(z.compress(~tame, axis=1), fences)
        groups[~tame] = TUNING.most_clusters + 1 + labels
    for label in range(1, groups[tame].max(initial=0) + 1):
        miscoded[groups == label] = _shares_a_code(z.compress(groups == label, axis=1))
    distances = robust_distances(z, groups == 0, fences.jitter, breakdown)
    reach = reach_of(distances, groups == 0, len(z))
    return Screen(groups=groups, miscoded=miscoded, distances=distances, reach=reach)


def robust_distances(z: Floats, rows: Flags, jitter: Floats, breakdown: float = 0.5) -> Floats:
    """Return squared distances, (n,), from the central `rows` of standardised `z`, (p, n).

    They are 1 at the edge of the central share ``1 - breakdown``. These are the MCD's
    concentration steps (Rousseeuw and Van Driessen, 1999) from the medians, under `jitter`.
    """
    count = int(np.count_nonzero(rows))
    edge = min(int(len(z) + (count - len(z)) * (1 - breakdown)), count - 1)
    squares = np.einsum("ji,ji->i", z, z) + jitter.sum()
    for step in range(TUNING.concentration_steps + 1):
        if step:
            transform = geometry.whitening(z, rows & (squares <= 1 + 1e-9), jitter + 1e-6)
            squares = geometry.squared_distances(z, transform)
            squares += (transform[:, 1:] ** 2 @ jitter).sum()
        (own := squares[rows]).partition(edge)
        squares /= own[edge] or 1.0
    return squares


def reach_of(distances: Floats, rows: Flags, p: int) -> float:
    """Return the `TUNING.level` quantile of the `robust_distances` of normal `rows`."""
    n, h = int(np.count_nonzero(rows)), int(np.count_nonzero(rows & (distances <= 1 + 1e-9)))
    if p == 0 or not p + 1 < h < n:
        return np.inf
    limit = reweighting_limit(n, p, h) * chi2_quantile(TUNING.level, p) / chi2_quantile(LEVEL, p)
    return limit / (chi2_quantile(h / n, p) * consistency(h / n, p))


def _group_wild_rows(z: Floats, fences: Fences) -> tuple[Ints, Flags]:
    """Number the groups of wild rows `z`, (k, m), and tell which rows may be miscoded.

    A code is one repeated value, and slips lie anywhere. Wild values that differ, but only as much
    as a column's ordinary values may, are a second setting: one group, and not miscoded.
    """
    steps = z - fences.center[:, None]
    steps /= np.where(steps > 0, fences.above[:, None], fences.below[:, None])
    columns = np.abs(steps).argmax(axis=0)
    values = steps[columns, np.arange(len(columns))]
    sides, miscoded = 2 * columns + (values > 0), np.ones(len(values), dtype=bool)
    for side in np.flatnonzero(np.bincount(sides) >= TUNING.least_group):
        if 0 < np.ptp(values[rows := sides == side]) < 2:  # the fences are 2 apart
            values[rows], miscoded[rows] = 0.0, False
    return np.unique(sides + 1j * values, return_inverse=True)[1], miscoded


def _shares_a_code(z: Floats) -> bool:
    """Tell whether a cluster, (k, m), repeats one value that only its column's skew made tame."""
    if not z.size:
        return False
    middle = np.sort(z)[:, z.shape[1] // 2, None]
    repeated = 2 * np.count_nonzero(z == middle, axis=1) > z.shape[1]
    return bool((np.abs(middle[repeated]) > TUNING.fence / QUARTILE).any())


def _find_clusters(z: Floats, jitter: Floats, residuals: Floats, tame: Flags) -> Ints:
    """Number the clusters among the `tame` rows of `z`, (k, n), and `residuals`, (q, n), from 1."""
    fences = find_fences(residuals)
    low, high = fences.center - fences.below, fences.center + fences.above
    residuals = residuals.clip(low[:, None], high[:, None])
    k, jitter, rows = len(z), np.concatenate([jitter, fences.jitter]), tame.nonzero()[0]
    if len(rows) > sample_size(k):
        lengths = np.einsum("ji,ji->i", z, z) + np.einsum("ji,ji->i", residuals, residuals)
        rows = canonical_order(lengths, z.T, residuals.T)[0]
        rows = rows[tame[rows]]
        rows = rows[geometry.evenly(len(rows), sample_size(k))]
    labels, majority = np.zeros(len(tame), dtype=np.int64), (len(rows) + len(jitter) + 1) // 2
    for label in range(1, TUNING.most_clusters + 1):
        sample = np.concatenate([z.take(rows, axis=1), residuals.take(rows, axis=1)])
        boundary = _find_boundary(sample, jitter, k)
        if boundary is None:
            break
        beyond = geometry.apply(boundary[: k + 1], z) + boundary[k + 1 :] @ residuals > 0
        rows = rows[~beyond[rows]]
        if len(rows) < majority:
            break
        labels[beyond & tame & (labels == 0)] = label
    return labels


def _find_boundary(z: Floats, jitter: Floats, k: int) -> Floats | None:
    """Look for a minority of the observations `z`, (p, n), that a gap parts from the rest.

    A cluster makes some projection skewed or flat (Peña and Prieto, 2001). The search for it also
    starts from the most bimodal variables, and from the ends of the residual, which is variable
    `k`, and of the rows' lengths. ``boundary @ (1, z)`` is positive on the cluster's side.
    """
    p, n = z.shape
    if n < 2 * (p + TUNING.least_group):
        return None
    transform = geometry.whitening(z, np.ones(n), jitter)
    white = geometry.apply(transform, z)
    cuts, explained = np.empty((2, p))
    split_sorted(np.sort(z), jitter, cuts, explained)
    bimodal = explained.argsort()[-2:]
    hints = np.concatenate([z[k : k + 1], np.abs(z).sum(axis=0, keepdims=True)])
    ordered, tail = np.sort(hints), int(TUNING.tail * n)
    ends = hints <= ordered[:, tail, None], hints >= ordered[:, -1 - tail, None]
    subsets = np.concatenate([z[bimodal] > cuts[bimodal, None], *ends], dtype=float)
    directions, outcomes = kurtosis_directions(white, subsets, TUNING.concentration_steps)
    splits, explained, in_gap = outcomes.T
    # Over the whole cluster's count, so this is a condition that the gap test needs in any case.
    best = np.where(in_gap < TUNING.gap, explained, 0.0).argmax()
    if not in_gap[best] < TUNING.gap:
        return None
    projected = directions[best] @ white
    sign = 1.0 if 2 * np.count_nonzero(projected > splits[best]) <= n else -1.0
    cut = _cut_if_separate(sign * projected, sign * splits[best])
    if cut is None:
        return None
    boundary = sign * directions[best] @ transform
    boundary[0] -= cut
    return boundary


def _cut_if_separate(projected: Floats, split: float) -> float | None:
    """Return the midpoint between the whitened values above `split` and the rest, across a gap."""
    upper = projected > split
    main, cluster = projected[~upper], np.sort(projected[upper])
    if (m := len(cluster)) < TUNING.least_group:
        return None
    center, jitter = main.sum() / len(main), 1 - projected @ projected / len(projected)
    of_main = max(main @ main / len(main) - center**2 + jitter, 0.0) ** 0.5
    of_cluster = (cluster[-1 - m // 4] - cluster[m // 4]) / (2 * QUARTILE)
    distance = cluster[m // 2] - center
    if distance < TUNING.separation * max(of_main, of_cluster):
        return None
    # A long tail is as far away, but thins out steadily.
    thirds = np.abs(projected - center - distance * np.array([[0.5], [1.0]])) < distance / 6
    in_gap, in_cluster = thirds.sum(axis=1)
    return float(center + distance / 2) if in_gap <= TUNING.gap * in_cluster else None


def within_classes(z: Floats, classes: Floats) -> Floats:
    """Return `z`, (p, n), less the medians of each row's class. Classes may lie far apart."""
    z = z.copy()
    for label in np.unique(classes):
        members = classes == label
        z[:, members] -= np.median(z[:, members], axis=1, keepdims=True)
    return z
