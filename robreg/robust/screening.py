"""Screening: wild cells, separate clusters, and the robust distances of the predictors.

These are the rows that can capture a fit. They take no part in the starts, and are readmitted
afterwards if the fit predicts them. All of this looks at the user's variables, not at the columns
that a formula makes of them, so the spelling of a formula does not matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.columns import Columns, summarise_columns
from robreg.core.cutoffs import (
    LEVEL,
    QUARTILE,
    chi2_quantile,
    consistency,
    reweighting_limit,
)
from robreg.core.records import CLUSTER, KEPT, RESIDUAL, WILD_CELL
from robreg.core.row_space import high_median
from robreg.covariance.mcd_search import sample_size
from robreg.kernels import order
from robreg.kernels.clusters import pursue, split_in_two
from robreg.kernels.effects import take_out_medians
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.tuning import TUNING

_SIDES = np.array([[-1.0], [1.0]])
# Rows that lie on an edge count as inside it, whatever the rounding.
_EDGE = 1 + 1e-9


@dataclass(frozen=True)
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
        return cls(center, below, above, jitter)

    def around(self, z: Floats, rows: Flags) -> Fences:
        """Return these fences, moved out where they must be to take in `rows` of `z`, (p, n)."""
        rows = rows & (self.distance(z) > 1)
        if not rows.any():
            return self
        steps = (z[:, rows] - self.center[:, None]) * _EDGE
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
    columns = Columns.of(summary)
    of_x = summary[:, : x.shape[1]].copy()
    of_x[0], of_x[1] = 0.0, 1.0  # ties and skew are as they were, which spares a second sort
    z = columns.standardise(x) if y is None else columns.standardise_pair(x, y)
    return z, columns, Fences.of(of_x, len(x))


@dataclass(frozen=True)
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
    inlying : ndarray of bool
        The rows whose predictors are neither wild nor distant.
    """

    groups: Ints
    miscoded: Flags
    distances: Floats
    inlying: Flags

    @cached_property
    def passed(self) -> Flags:
        """The rows that are not screened out."""
        return self.groups == 0

    @property
    def wild(self) -> Flags:
        """The rows with a wild cell."""
        return self.groups > TUNING.most_clusters

    @property
    def leverage_weights(self) -> Floats:
        """Mallows weights, which keep distant rows from ruling a second moment."""
        limit = TUNING.leverage * high_median(self.distances[self.passed]) or 1.0
        return limit / np.maximum(self.distances, limit)

    @property
    def central_weights(self) -> Floats:
        """1 for the central rows, and for others just enough to fit the levels that those lack."""
        outer = TUNING.outer_weight / np.maximum(self.distances, 1.0) ** 2
        return np.where(self.distances <= _EDGE, 1.0, outer) * self.passed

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
    inside = fences.distance(z) <= 1
    if np.count_nonzero(inside) <= 2 * (len(z) + 1):  # too few to measure the others by
        inside = geometry.not_gross(z, (len(inside) + len(z) + 1) // 2)
    groups = np.zeros(len(inside), dtype=np.int64)
    miscoded = ~inside
    if miscoded.any():
        labels, miscoded[~inside] = _group_wild_rows(z[:, ~inside], fences)
        groups[~inside] = TUNING.most_clusters + 1 + labels
    clusters = _find_clusters(z, fences.jitter, residuals(inside) if residuals else z[:0], inside)
    for label, rows in enumerate(clusters, 1):
        groups[rows] = label
        miscoded[rows] = _shares_a_code(z.compress(rows, axis=1))
    distances, near = robust_distances(z, groups == 0, fences.jitter, breakdown)
    return Screen(groups, miscoded, distances, near & inside)


def robust_distances(
    z: Floats, rows: Flags, jitter: Floats, breakdown: float = 0.5
) -> tuple[Floats, Flags]:
    """Return squared distances from the central `rows` of `z`, (p, n), and which are not outlying.

    They are 1 at the edge of the central share ``1 - breakdown``. These are the MCD's
    concentration steps (Rousseeuw and Van Driessen, 1999) from the medians, under `jitter`.
    Outlying ones are beyond the `TUNING.level` quantile at the normal.
    """
    p, n = len(z), int(np.count_nonzero(rows))
    edge = min(int(p + (n - p) * (1 - breakdown)), n - 1)
    squares = np.einsum("ji,ji->i", z, z) + jitter.sum()
    for step in range(TUNING.concentration_steps + 1):
        (own := squares[rows]).partition(edge)
        squares /= own[edge] or 1.0
        central = rows & (squares <= _EDGE)
        if step < TUNING.concentration_steps:
            transform = geometry.whitening(z, central, jitter + 1e-6)
            squares = geometry.squared_distances(z, transform)
            squares += (transform[:, 1:] ** 2 @ jitter).sum()
    h = int(np.count_nonzero(central))
    limit = np.inf
    if 1 < p + 1 < h < n:
        limit = reweighting_limit(n, p, h) / (chi2_quantile(h / n, p) * consistency(h / n, p))
        limit *= chi2_quantile(TUNING.level, p) / chi2_quantile(LEVEL, p)
    return squares, squares <= limit


def _group_wild_rows(z: Floats, fences: Fences) -> tuple[Ints, Flags]:
    """Number the groups of wild rows `z`, (k, m), and tell which rows may be miscoded.

    A code is one repeated value, and slips lie anywhere. Wild values that differ, but only as much
    as a column's ordinary values may, are a second setting: one group, and not miscoded.
    """
    steps = z - fences.center[:, None]
    steps /= np.where(steps > 0, fences.above[:, None], fences.below[:, None])
    columns = np.abs(steps).argmax(axis=0)
    values = steps[columns, np.arange(len(columns))]
    sides = 2 * columns + (values > 0)
    miscoded = np.ones(len(values), dtype=bool)
    for side in np.flatnonzero(np.bincount(sides) >= TUNING.least_group):
        if 0 < np.ptp(values[rows := sides == side]) < 2:  # the fences are 2 apart
            values[rows], miscoded[rows] = 0.0, False
    pairs = sides + 1j * values  # a complex number sorts as a pair
    return np.unique(pairs, return_inverse=True)[1], miscoded


def _shares_a_code(z: Floats) -> bool:
    """Tell whether a cluster, (k, m), repeats a value that is within the fences only by skew."""
    middle = np.sort(z)[:, z.shape[1] // 2, None]
    repeated = 2 * np.count_nonzero(z == middle, axis=1) > z.shape[1]
    return bool((np.abs(middle[repeated]) > TUNING.fence / QUARTILE).any())


def _find_clusters(z: Floats, jitter: Floats, residuals: Floats, rows: Flags) -> Iterator[Flags]:
    """Yield the clusters, (n,), among these `rows` of `z`, (k, n), and `residuals`, (q, n)."""
    k = len(z)
    fences = find_fences(residuals)
    sample = rows.nonzero()[0]
    residuals = residuals.T.clip(fences.center - fences.below, fences.center + fences.above).T
    if len(sample) > sample_size(k):
        lengths = np.einsum("ji,ji->i", z, z) + np.einsum("ji,ji->i", residuals, residuals)
        sample = geometry.canonical_order(lengths, z.T, residuals.T)[0]
        sample = sample[rows[sample]]
        sample = sample[geometry.evenly(len(sample), sample_size(k))]
    jitter = np.concatenate([jitter, fences.jitter])
    majority = (len(sample) + len(jitter) + 1) // 2
    for _ in range(TUNING.most_clusters):
        both = np.concatenate([z.take(sample, 1), residuals.take(sample, 1)])
        if (boundary := _find_boundary(both, jitter, k)) is None:
            return
        beyond = geometry.apply(boundary[: k + 1], z) + boundary[k + 1 :] @ residuals > 0
        sample = sample[~beyond[sample]]
        if len(sample) < majority or not (cluster := rows & beyond).any():
            return
        yield cluster
        rows = rows & ~beyond


def _find_boundary(z: Floats, jitter: Floats, k: int) -> Floats | None:
    """Look for a minority of the observations `z`, (p, n), that a gap parts from the rest.

    A cluster makes some projection skewed or flat (Peña and Prieto, 2001). The search starts from
    the axes of extreme kurtosis, the two most bimodal variables, and the tails of the rows' lengths
    and of the residual, which is variable `k`. On the cluster's side ``boundary @ (1, z)`` is
    positive.
    """
    p, n = z.shape
    if n < 2 * (p + TUNING.least_group):
        return None
    transform = geometry.whitening(z, np.ones(n), jitter)
    white = geometry.apply(transform, z)
    kurtoses, axes, _ = lapack.dsyev(white * np.einsum("ji,ji->i", white, white) @ white.T)
    # A factor's dummies have a constant sum. A search from that axis would follow rounding error.
    extremes = axes.T[[(kurtoses > 1e-9).argmax(), -1]]
    parts = z - z.sum(axis=1, keepdims=True) / n
    parts /= np.sqrt(np.einsum("ji,ji->j", parts, parts) / n + jitter + 1e-300)[:, None]
    bimodal = split_in_two(parts)[0].astype(np.float32).argsort(kind="stable")[-2:]  # dummies tie
    keys = np.concatenate([z[k : k + 1], np.abs(z).sum(axis=0, keepdims=True)])
    ordered = np.sort(keys)
    tail = int(TUNING.tail * n)
    tails = np.concatenate([keys <= ordered[:, tail, None], keys >= ordered[:, -1 - tail, None]])
    of_parts, of_tails = parts[bimodal] @ white.T, tails @ white.T
    # Scattered leverage points draw the higher moments away from a cluster in one variable.
    starts = {2: [*of_parts, *of_tails], 3: [*extremes, *of_tails], 4: [*extremes, *of_parts]}
    directions = np.array([start for some in starts.values() for start in some])
    powers = np.array([power for power, some in starts.items() for _ in some])
    explained, splits, in_gap = pursue(white, directions, powers, TUNING.concentration_steps)
    if not (candidates := in_gap < TUNING.gap).any():
        return None
    best = (explained * candidates).argmax()
    projected = directions[best] @ white
    sign = 1.0 if 2 * np.count_nonzero(projected > splits[best]) <= n else -1.0
    if (cut := _cut_if_separate(sign * projected, sign * splits[best])) is None:
        return None
    boundary = sign * directions[best] @ transform
    boundary[0] -= cut
    return boundary


def _cut_if_separate(projected: Floats, split: float) -> float | None:
    """Return the midpoint between the values above `split` and the rest, if a gap parts them.

    The cluster is measured by its quartiles, as it may have the tail of the rest mixed in.
    """
    upper = projected > split
    main, cluster = projected[~upper], np.sort(projected[upper])
    if (m := len(cluster)) < TUNING.least_group:
        return None
    center = main.sum() / len(main)
    jitter = 1 - projected @ projected / len(projected)  # what the whitening added
    of_main = max(main @ main / len(main) - center**2 + jitter, 0.0) ** 0.5
    of_cluster = (cluster[-1 - m // 4] - cluster[m // 4]) / (2 * QUARTILE)
    distance = cluster[m // 2] - center
    if distance < TUNING.separation * max(of_main, of_cluster):
        return None
    # A long tail is as far away, but thins out steadily.
    places = center + distance * np.array([[0.5], [1.0]])
    in_gap, in_cluster = np.count_nonzero(np.abs(projected - places) < distance / 6, axis=1)
    return float(center + distance / 2) if in_gap <= TUNING.gap * in_cluster else None


def group_medians(z: Floats, groups: Ints) -> Floats:
    """Return `z`, (p, n), with every value replaced by the median of its group, (n,), from 0."""
    medians = np.zeros((groups.max() + 1, len(z)))
    take_out_medians(z.copy(), groups.astype(np.uint32), medians)
    return medians.T[:, groups]


def within_classes(z: Floats, classes: Floats) -> Floats:
    """Return `z`, (p, n), less the medians of each row's class. Classes may lie far apart."""
    return np.subtract(z, group_medians(z, np.unique(classes, return_inverse=True)[1]), order="C")
