"""The rows that a gap sets apart: those with a wild cell, and separate clusters.

A tight cluster can capture any fit, and a near one hides among the distances. Either makes one
projection skewed or flat, and leaves a gap in it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.covariance.mcd_search import sample_size
from robreg.estimators.covariance.projections import telling_directions
from robreg.estimators.outliers.constants import RULE
from robreg.kernels import order
from robreg.kernels.jit import Flags, Floats

# An empty gap is clear beside three rows.
_GAP_SCORE = 1.7
_SPLIT_STEPS = 2
_CELLS_AT_ONCE = 200_000
_DIRECTIONS_TRIED = 3


@dataclass(frozen=True, kw_only=True)
class Fences:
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

    def around(self, z: Floats, rows: Flags) -> Fences:
        """Return these fences, moved out where they must be to take in `rows` of `z`, (p, n)."""
        rows = rows & (self.distance(z) > 1)
        steps = (z.compress(rows, axis=1) - self.center[:, None]) * (1 + 1e-9)
        below = np.maximum(self.below, -steps.min(axis=1, initial=0.0))
        return replace(
            self, below=below, above=np.maximum(self.above, steps.max(axis=1, initial=0.0))
        )

    def distance(self, z: Floats) -> Floats:
        """Return how far out each row's worst cell is, (n,); above 1 it is wild."""
        out = np.zeros(z.shape[1])
        order.largest_steps(z, self.center, self.below, self.above, out)
        return out


def find_fences(z: Floats, rows: Flags | None = None) -> Fences:
    """Put fences round each variable of `z`, (p, n), from all observations or some `rows`.

    A shifted logarithm would make the quartiles symmetric. The fences lie `RULE.wild` standard
    deviations out on that scale, and never nearer than on the column's own.
    """
    n, parts = z.shape[1] if rows is None else np.count_nonzero(rows), []
    for part in np.array_split(z, z.size // _CELLS_AT_ONCE + 1) if z.size > _CELLS_AT_ONCE else [z]:
        ordered = part.copy() if rows is None else part.compress(rows, axis=1)
        ordered.sort()
        parts.append(np.empty((order.SUMMARIES, len(part))))
        order.summarise_sorted(ordered, parts[-1])
    center, step, _, ties, skew = np.concatenate(parts, axis=1)
    step[step == 0] = 1.0  # constant among these rows only, as a dummy may be
    ratio = np.clip([1 / skew, skew], 1 + 1e-9, RULE.most_skew)
    reach = step * (ratio ** (RULE.wild / QUARTILE) - 1) / (ratio - 1)
    blur = (RULE.blur * step * (ties - 1) / n) ** 2
    return Fences(center=center, below=reach[0], above=reach[1], blur=blur)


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


def find_apart(z: Floats, responses: Floats | None = None) -> Apart:
    """Put fences round `z`, (p, n), and then do as `set_apart`."""
    fences = find_fences(z)
    return set_apart(z, z[:0] if responses is None else responses, fences, tame_rows(z, fences))


def set_apart(z: Floats, responses: Floats, fences: Fences, tame: Flags) -> Apart:
    """Find the joint clusters of predictors `z`, (p, n), and `responses` or residuals, (q, n)."""
    of_y = find_fences(responses)
    responses = responses.clip(
        (of_y.center - of_y.below)[:, None], (of_y.center + of_y.above)[:, None]
    )
    p, blur, rows = len(z), np.append(fences.blur, of_y.blur), np.flatnonzero(tame)
    if len(rows) > 1.5 * sample_size(p):
        lengths = np.einsum("ji,ji->i", z, z) + np.einsum("ji,ji->i", responses, responses)
        rows = canonical_order(lengths, z.T, responses.T)[0]
        rows = rows[tame[rows]]
        rows = rows[geometry.evenly(len(rows), sample_size(p))]
    others, clusters, fewest = tame, [], (len(rows) + len(blur) + 1) // 2
    for _ in range(RULE.most_clusters):
        sample = np.vstack([z.take(rows, axis=1), responses.take(rows, axis=1)])
        hints = np.vstack([sample[p:][:1], np.abs(sample).sum(axis=0)])
        boundary = find_cluster(sample, blur, hints)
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
            leveraged = leveraged | cluster & (np.linalg.norm(offset) > RULE.separation)
        wild = wild | ~near & ~others
        clusters = [group & near for group in (*clusters, ~tame) if (group & near).any()]
    return Apart(
        wild=wild, leveraged=leveraged | wild, clusters=clusters, others=others, fences=fences
    )


def find_cluster(
    z: Floats, blur: Floats | float = 0.0, hints: Floats | None = None
) -> Floats | None:
    """Look for a minority of the observations that a clear gap parts from the rest.

    Parameters
    ----------
    z : ndarray, (p, n)
    blur : ndarray, (p,)
        Added to the variances; see `Fences`.
    hints : ndarray, (k, n), optional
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
    ends = _best_splits(z, blur)
    if hints is not None:
        ordered = np.sort(hints)
        ends += [hints <= ordered[:, n // 10, None], hints >= ordered[:, -1 - n // 10, None]]
    directions, outcomes = telling_directions(white, np.vstack(ends, dtype=float), _SPLIT_STEPS)
    hollow = np.flatnonzero(outcomes[:, 2] < 1 / 3)
    for best in hollow[(-outcomes[hollow, 1]).argsort()[:_DIRECTIONS_TRIED]]:
        projected, (split, explained, _) = directions[best] @ white, outcomes[best].tolist()
        sign = 1.0 if 2 * np.count_nonzero(projected > split) <= n else -1.0
        cut = cut_at_gap(sign * projected, sign * split, explained, p)
        if cut is not None:
            boundary = sign * directions[best] @ transform
            boundary[0] -= cut
            return boundary
    return None


def _best_splits(z: Floats, blur: Floats | float) -> list[Flags]:
    """Return the upper parts of the two variables of `z`, (p, n), that split best."""
    n = z.shape[1]
    ordered = np.sort(z)
    centred = ordered - ordered.sum(axis=1, keepdims=True) / n
    before = np.arange(1.0, n)
    between = centred[:, :-1].cumsum(axis=1) ** 2 / (before * (n - before))
    explained = between.max(axis=1) / (np.einsum("ji,ji->j", centred, centred) / n + blur + 1e-300)
    return [z[j] > ordered[j, between[j].argmax()] for j in explained.argsort()[-2:]]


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
    log_ways = -special.betaln(m + 1, n - m + 1) - np.log(n + 1)
    chance = special.betainc((n - p - 1) / 2, p / 2, max(1 - explained, 0.0))
    if chance > 0 and np.log(chance) + log_ways > 0:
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
    if in_peak - in_gap < _GAP_SCORE * np.sqrt(in_peak + in_gap) or in_peak < 2 * in_gap:
        return None
    return float(cut)
