"""The rows that a gap sets apart: those with a wild cell, and separate clusters.

A tight cluster can capture any fit, and a near one hides among the distances. Either makes one
projection skewed or flat, and leaves a gap in it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.row_order import canonical_sample
from robreg.estimators.covariance.mcd_search import sample_size
from robreg.estimators.covariance.projections import telling_directions
from robreg.estimators.outliers.constants import RULE
from robreg.kernels import order
from robreg.kernels.jit import Flags, Floats

_QUARTILE = float(special.ndtri(0.75))
_SCORE = float(special.ndtri(RULE.level))
_SPLIT_STEPS = 2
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

    def distance(self, z: Floats) -> Floats:
        """Return how far out each row's worst cell is, (n,); above 1 it is wild."""
        out = np.zeros(z.shape[1])
        order.largest_steps(z, self.center, self.below, self.above, out)
        return out


def find_fences(z: Floats) -> Fences:
    """Put fences round each row of `z`, (p, n).

    A shifted logarithm would make the quartiles symmetric. The fences lie `RULE.wild` standard
    deviations out on that scale, and never nearer than on the column's own.
    """
    summary = np.empty((order.SUMMARIES, len(z)))
    order.summarise_sorted(np.sort(z), summary)
    center, step, _, ties, skew = summary
    ratio = np.clip([1 / skew, skew], 1 + 1e-9, RULE.most_skew)
    reach = np.maximum(step, 1e-30) * (ratio ** (RULE.wild / _QUARTILE) - 1) / (ratio - 1)
    blur = (RULE.blur * step * (ties - 1) / z.shape[1]) ** 2
    return Fences(center=center, below=reach[0], above=reach[1], blur=blur)


@dataclass(frozen=True, kw_only=True)
class Apart:
    """The rows that are set apart.

    Attributes
    ----------
    wild, others : ndarray of bool, (n,)
        The rows with a wild cell, and those that are neither wild nor in a cluster.
    clusters : list of ndarray of bool, (n,)
    fences : Fences
        Of the predictors.
    """

    wild: Flags
    clusters: list[Flags]
    others: Flags
    fences: Fences


def tame_rows(z: Floats, fences: Fences) -> Flags:
    """Return the rows of `z`, (p, n), with no wild cell, unless they are too few to judge by."""
    tame = fences.distance(z) <= 1
    enough = np.count_nonzero(tame) > 2 * len(z) + 2
    return tame if enough else geometry.not_gross(z, (len(tame) + len(z) + 1) // 2)


def set_apart(z: Floats, responses: Floats, fences: Fences, tame: Flags) -> Apart:
    """Find the joint clusters of predictors `z`, (p, n), and `responses` or residuals, (q, n)."""
    of_y = find_fences(responses)
    basis = tame & (of_y.distance(responses) <= 1)
    joint, blur = np.vstack([z, responses]), np.append(fences.blur, of_y.blur)
    rows = np.flatnonzero(basis)
    if len(rows) > 1.5 * sample_size(len(z)):
        rows = canonical_sample(joint, basis, sample_size(len(z)))
    others, clusters, fewest = tame, [], (len(rows) + len(joint) + 1) // 2
    for _ in range(RULE.most_clusters):
        sample = joint.take(rows, axis=1)
        boundary = find_cluster(sample, blur, sample[len(z) :][:1])
        if boundary is None:
            break
        cluster = others & (geometry.apply(boundary, joint) > 0)
        rows = rows[~cluster[rows]]
        if len(rows) < fewest:
            break
        others = others & ~cluster
        clusters.append(cluster)
    if clusters:
        # A large cluster moves the quartiles, and so hides its own wild cells.
        fences = find_fences(z.compress(others, axis=1))
        tame = tame & (others | (fences.distance(z) <= 1))
        clusters = [cluster & tame for cluster in clusters]
    return Apart(wild=~tame, clusters=clusters, others=others, fences=fences)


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
    if hints is not None:
        ordered = np.sort(hints)
        low, high = ordered[:, n // 10, None], ordered[:, -1 - n // 10, None]
        hints = np.vstack([hints <= low, hints >= high]).astype(float)
    directions, outcomes = telling_directions(white, hints, _SPLIT_STEPS)
    for best in (-outcomes[:, 1]).argsort()[:_DIRECTIONS_TRIED]:
        projected, (split, explained) = directions[best] @ white, outcomes[best].tolist()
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
    if m < _SCORE**2:
        return None
    # Among so many ways to pick m rows, some part well by chance alone.
    log_ways = -special.betaln(m + 1, n - m + 1) - np.log(n + 1)
    chance = special.betainc((n - p - 1) / 2, p / 2, max(1 - explained, 0.0))
    if chance > 0 and np.log(chance) + log_ways > 0:
        return None
    main = projected[~upper]
    center, peak = main.sum() / (n - m), np.sort(projected[upper])[m // 2]
    blur = 1 - projected @ projected / n
    spread = max(main @ main / (n - m) - center**2 + blur, 0.0) ** 0.5
    distance = peak - center
    if distance < RULE.separation * spread:
        return None
    # A long tail is as far away, but thins out steadily.
    cut = center + max(2.5 * spread, distance / 2)
    in_gap = np.count_nonzero(np.abs(projected - cut) < distance / 6)
    in_peak = np.count_nonzero(np.abs(projected - peak) < distance / 6)
    if in_peak - in_gap < _SCORE * np.sqrt(in_peak + in_gap) or in_peak < 2 * in_gap:
        return None
    return float(cut)
