"""The rows that a gap sets apart: those with a wild cell, and separate clusters.

A tight cluster can capture any fit, and a near one hides among the distances. Either makes one
projection skewed or flat, and leaves a gap in it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import lgamma, log

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.columns import Columns, summarise_columns
from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.covariance.mcd_search import sample_size
from robreg.estimators.covariance.projections import telling_directions
from robreg.estimators.outliers.constants import RULE
from robreg.kernels import order
from robreg.kernels.clusters import split_sorted
from robreg.kernels.jit import Flags, Floats

# An empty gap is clear beside three rows.
_GAP_SCORE = 1.7
_SPLIT_STEPS = 2
_CELLS_AT_ONCE = 200_000
_DIRECTIONS_TRIED = 3
_SIDES = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, kw_only=True)
class SearchFences:
    """Between which values the cells of standardised columns are not wild.

    Attributes
    ----------
    center, below, above : ndarray, (p,)
        The median, and how far from it the fences are.
    blur : ndarray, (p,)
        The variance that makes a tied column's levels run together.
    """

    center: Floats
    below: Floats
    above: Floats
    blur: Floats

    @classmethod
    def of(cls, summary: Floats, n: int) -> Fences:
        """Put fences round variables, given `order.summarise_sorted` of their `n` values.

        A shifted logarithm would make the quartiles symmetric. The fences lie `RULE.wild` standard
        deviations out on that scale, and never nearer than on the column's own.
        """
        step = summary[1] + (summary[1] == 0)  # a dummy may be constant among some rows
        ratio = np.minimum(np.maximum(summary[4] ** _SIDES, 1 + 1e-9), RULE.most_skew)
        reach = step * (ratio ** (RULE.wild / QUARTILE) - 1) / (ratio - 1)
        blur = (RULE.blur / n * step * (summary[3] - 1)) ** 2
        return cls(center=summary[0], below=reach[0], above=reach[1], blur=blur)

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


Fences = SearchFences  # only the PLS search still uses this module


def find_fences(z: Floats, rows: Flags | None = None) -> Fences:
    """Put fences round each variable of `z`, (p, n), from all observations or some `rows`."""
    summary, size = np.empty((order.SUMMARIES, len(z))), _CELLS_AT_ONCE // z.shape[1] + 1
    for start in range(0, len(z), size):
        part = z[start : start + size]
        ordered = part.copy() if rows is None else part.compress(rows, axis=1)
        ordered.sort()
        order.summarise_sorted(ordered, own := np.empty((order.SUMMARIES, len(part))))
        summary[:, start : start + size] = own
    return Fences.of(summary, z.shape[1] if rows is None else int(np.count_nonzero(rows)))


def standardise_and_fence(x: Floats, y: Floats) -> tuple[Floats, Columns, Fences]:
    """Return `x` above `y` standardised, (p + q, n), how that was done, and the fences of `x`."""
    summary = summarise_columns(x, y)
    columns, of_x = Columns.of(summary), summary[:, : x.shape[1]].copy()
    of_x[0], of_x[1] = 0.0, 1.0  # ties and skew are as they were, which spares a second sort
    return columns.standardise_pair(x, y), columns, Fences.of(of_x, len(x))


@dataclass(frozen=True, kw_only=True)
class Apart:
    """The rows that are set apart.

    Attributes
    ----------
    wild, others : ndarray of bool, (n,)
        The rows with a wild cell, and those that are neither wild nor in a cluster.
    leveraged : ndarray of bool, (n,)
        The rows that are apart in their predictors, and not just in their response.
    clusters : list of ndarray of bool, (n,)
        The wild rows count as one. None holds a row beyond `RULE.remote`.
    fences : Fences
        Of the predictors.
    """

    wild: Flags
    leveraged: Flags
    clusters: list[Flags]
    others: Flags
    fences: Fences


def tame_rows(z: Floats, fences: Fences) -> Flags:
    """Return the rows of `z`, (p, n), with no wild cell, unless they are too few to judge by."""
    tame = fences.distance(z) <= 1
    enough = np.count_nonzero(tame) > 2 * len(z) + 2
    return tame if enough else geometry.not_gross(z, (len(tame) + len(z) + 1) // 2)


def find_apart(z: Floats, responses: Floats | None = None, fences: Fences | None = None) -> Apart:
    """Do as `set_apart`, with `fences` round `z`, (p, n), that are found if they are not given."""
    fences = fences or find_fences(z)
    return set_apart(z, z[:0] if responses is None else responses, fences, tame_rows(z, fences))


def set_apart(z: Floats, responses: Floats, fences: Fences, tame: Flags) -> Apart:
    """Find the joint clusters of predictors `z`, (p, n), and `responses` or residuals, (q, n)."""
    of_y = find_fences(responses)
    responses = responses.clip(
        (of_y.center - of_y.below)[:, None], (of_y.center + of_y.above)[:, None]
    )
    p, blur, rows = len(z), np.concatenate([fences.blur, of_y.blur]), tame.nonzero()[0]
    if len(rows) > 1.5 * sample_size(p):
        lengths = np.einsum("ji,ji->i", z, z) + np.einsum("ji,ji->i", responses, responses)
        rows = canonical_order(lengths, z.T, responses.T)[0]
        rows = rows[tame[rows]]
        rows = rows[geometry.evenly(len(rows), sample_size(p))]
    others, clusters, fewest = tame, [], (len(rows) + len(blur) + 1) // 2
    for _ in range(RULE.most_clusters):
        sample = np.concatenate([z.take(rows, axis=1), responses.take(rows, axis=1)])
        hints = np.concatenate([sample[p:][:1], np.abs(sample).sum(axis=0, keepdims=True)])
        boundary = _find_cluster(sample, blur, hints)
        if boundary is None:
            break
        cluster = others & (geometry.apply(boundary[: p + 1], z) > -boundary[p + 1 :] @ responses)
        rows = rows[~cluster[rows]]
        if len(rows) < fewest:
            break
        others = others & ~cluster
        clusters.append(cluster)
    if clusters:
        # A large cluster moves the quartiles, and so hides its own wild cells.
        fences = find_fences(z, others)
    wild, leveraged = ~tame, ~tame
    if not others.all():
        near = fences.distance(z) <= RULE.remote
        transform = geometry.whitening(z, others, fences.blur + 1e-9)
        for cluster in clusters:
            offset = geometry.apply(transform, (z @ cluster)[:, None] / np.count_nonzero(cluster))
            leveraged = leveraged | cluster & (np.vdot(offset, offset) > RULE.separation**2)
        wild = wild | ~near & ~others
        clusters = [group & near for group in (*clusters, ~tame) if (group & near).any()]
    return Apart(
        wild=wild, leveraged=leveraged | wild, clusters=clusters, others=others, fences=fences
    )


def _find_cluster(z: Floats, blur: Floats, hints: Floats) -> Floats | None:
    """Look for a minority of the observations that a clear gap parts from the rest.

    Parameters
    ----------
    z : ndarray, (p, n)
    blur : ndarray, (p,)
        Added to the variances; see `Fences`.
    hints : ndarray, (k, n)
        Variables at whose two ends a cluster is sought with special care.

    Returns
    -------
    ndarray, (p + 1,), or None
        A boundary: `boundary @ (1, z)` is positive on the cluster's side.
    """
    p, n = z.shape
    if n < 2 * (p + 5):
        return None
    transform = geometry.whitening(z, np.ones(n), blur)
    white = geometry.apply(transform, z)
    cuts, shares = np.empty((2, p))
    split_sorted(np.sort(z), blur, cuts, shares)
    two, ordered = shares.argsort()[-2:], np.sort(hints)
    low, high = ordered[:, n // 10, None], ordered[:, -1 - n // 10, None]
    ends = np.concatenate([z[two] > cuts[two, None], hints <= low, hints >= high], dtype=float)
    directions, outcomes = telling_directions(white, ends, _SPLIT_STEPS)
    hollow = (outcomes[:, 2] < 1 / 3).nonzero()[0]
    for best in hollow[(-outcomes[hollow, 1]).argsort()[:_DIRECTIONS_TRIED]]:
        projected, (split, explained, _) = directions[best] @ white, outcomes[best].tolist()
        sign = 1.0 if 2 * np.count_nonzero(projected > split) <= n else -1.0
        cut = cut_at_gap(sign * projected, sign * split, explained, p)
        if cut is not None:
            boundary = sign * directions[best] @ transform
            boundary[0] -= cut
            return boundary
    return None


def cut_at_gap(projected: Floats, split: float, explained: float, p: int) -> float | None:
    """Return where to cut off the values above `split`, if they are a cluster of their own.

    `projected`, (n,), is the best of the projections of `p` whitened variables, and the split
    explains the share `explained` of its variance.
    """
    n = len(projected)
    upper = projected > split
    m = int(np.count_nonzero(upper))
    if m < _GAP_SCORE**2:
        return None
    # Among so many ways to pick m rows, some part well by chance alone.
    log_ways = lgamma(n + 1) - lgamma(m + 1) - lgamma(n - m + 1)
    chance = special.betainc((n - p - 1) / 2, p / 2, max(1 - explained, 0.0))
    if chance > 0 and log(chance) + log_ways > 0:
        return None
    main = projected[~upper]
    center = main.sum() / (n - m)
    low, peak, high = np.sort(projected[upper])[[m // 4, m // 2, 3 * m // 4]].tolist()
    blur = 1 - projected @ projected / n
    spread = max(main @ main / (n - m) - center**2 + blur, 0.0) ** 0.5
    distance = peak - center
    if distance < RULE.separation * max(spread, (high - low) / (2 * QUARTILE)):
        return None
    # A long tail is as far away, but thins out steadily.
    cut = center + max(2.5 * spread, distance / 2)
    in_gap = np.count_nonzero(np.abs(projected - cut) < distance / 6)
    in_peak = np.count_nonzero(np.abs(projected - peak) < distance / 6)
    if in_peak - in_gap < _GAP_SCORE * (in_peak + in_gap) ** 0.5 or in_peak < 2 * in_gap:
        return None
    return float(cut)
