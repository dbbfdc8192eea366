"""The search for the MCD's subset: its starts, and its stages on large data."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.cutoffs import reweighting_limit
from robreg.core.geometry import canonical_sample
from robreg.kernels import mcd as kernels
from robreg.kernels.clusters import pursue
from robreg.kernels.jit import Flags, Floats

MOST_STARTS = 400

_FIRST_STEPS = 3
_MOST_STEPS = 500
_FINALISTS = 8
_SMALLEST_BAND = 500
_MANY_DIMENSIONS = 20


def sample_size(p: int) -> int:
    """Return how many observations a search in `p` dimensions looks at."""
    return max(1000, 20 * p)


def univariate_mcd(ordered: Floats, h: int) -> tuple[Floats, Floats]:
    """Return the raw MCD mean and variance (divisor h) of each sorted row of `ordered`, (m, n)."""
    location, variance = np.empty(len(ordered)), np.empty(len(ordered))
    kernels.univariate_mcd(ordered, h, location, variance)
    return location, variance


def best_subset(
    z: Floats, h: int, usable: Flags, rng: np.random.Generator, most_starts: int = MOST_STARTS
) -> Floats:
    """Return 1 for the `h` observations of least covariance determinant, else 0, (n,)."""
    p, n = z.shape
    if h >= n:
        return np.ones(n)
    if p == 1:
        return _nearest(np.abs(z[0] - univariate_mcd(np.sort(z), h)[0][0]), h)
    positions = canonical_sample(z, usable, sample_size(p))
    m, n_usable = len(positions), int(np.count_nonzero(usable))
    # Tiny samples have many good subsets far apart, and cost little to search.
    starts = int(min(max(6e5 * (1 - h / n) * 4 / m**2, 40 if p <= 10 else 400 / p), most_starts))
    members, moments = _search(z.take(positions, axis=1), -(-h * m // n_usable), starts, rng)
    if m == n_usable:
        subset = np.zeros(n)
        subset[positions] = members[0]
        return subset
    finalists = moments[: max(min(30_000 // n, 3), 1)]
    return min((_extend(z, h, start) for start in finalists), key=lambda found: found[0])[1]


def _search(z: Floats, h: int, n_random: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the best subsets of `z` found, (s, n), and their moments, best first."""
    p, n = z.shape
    members = _starts(z, n_random, 1 - h / n, rng)
    moments = np.zeros((len(members), p + 1, p + 1))
    # The last start hangs on the coordinates, so it must win clearly to win at all.
    handicap = np.zeros(len(members))
    handicap[-1] = 0.1 + 0.02 * p
    log_dets = _concentrate(z, h, members, moments, _FIRST_STEPS)[0] + handicap
    if p > _MANY_DIMENSIONS:
        # Here far rows cost a subset less than the wider choice gains it, so bar such subsets.
        distances = geometry.squared_distances(z, geometry.factorise(moments[-1] / h)[1][1:])
        log_dets[members @ (distances > 2 * reweighting_limit(n, p, h)) > 2] = np.inf
    best = np.unique(log_dets.round(8), return_index=True)[1][:_FINALISTS]
    best = best[log_dets[best] < np.inf]
    members, moments, log_dets = members[best], moments[best], log_dets[best]
    if log_dets[0] > -np.inf:
        log_dets = _concentrate(z, h, members, moments, _MOST_STEPS, True)[0]
        log_dets += handicap[best]
    order = np.argsort(log_dets.round(8), kind="stable")
    return members[order], moments[order]


def random_subsets(n: int, size: int, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` random subsets of `size` observations, as rows of 0 and 1, (count, n)."""
    keys = rng.random((count, n))
    rank = min(size, n) - 1
    return (keys <= np.partition(keys, rank, axis=1)[:, rank, None]).astype(np.float64)


def _starts(z: Floats, n_random: int, trimmed: float, rng: np.random.Generator) -> Floats:
    p, n = z.shape
    everyone = np.ones(n)
    starts = [random_subsets(n, p + 1, n_random, rng), everyone[None]]
    # Where a random start is unlikely to be clean, take the densest half of telling projections.
    if n_random * (1 - trimmed) ** (p + 1) < 3:
        white = geometry.apply(geometry.whitening(z, everyone), z)
        projected = kurtosis_directions(white)[0] @ white
        location, variance = univariate_mcd(np.sort(projected), n // 2 + 1)
        starts.append(((projected - location[:, None]) ** 2 <= 9 * variance[:, None]).astype(float))
    starts.append(_nearest(np.einsum("ji,ji->i", z, z), (n + p + 1) // 2)[None])
    return np.concatenate(starts)


def _nearest(distances: Floats, h: int) -> Floats:
    members = np.zeros(len(distances))
    members[np.argpartition(distances, h - 1)[:h]] = 1.0
    return members


def _concentrate(
    z: Floats, h: int, members: Floats, moments: Floats, steps: int, exchange: bool = False
) -> tuple[Floats, Floats]:
    log_dets, distances = np.empty(len(members)), np.empty(z.shape[1])
    kernels.concentrate(z, h, members, moments, steps, exchange, log_dets, distances)
    return log_dets, distances


def _extend(z: Floats, h: int, start: Floats) -> tuple[float, Floats]:
    """Carry a sample's solution to all observations; return its log-determinant and members.

    Only those near the subset's edge change sides, so most steps look at that band alone.
    """
    n = z.shape[1]
    members = _nearest(geometry.squared_distances(z, geometry.factorise(start)[1][1:]), h)[None]
    moments = np.zeros((1, *start.shape))
    width, log_det = max(n // 25, _SMALLEST_BAND), np.inf
    while True:
        (reached,), distances = _concentrate(z, h, members, moments, 1)
        if not -np.inf < reached < log_det - 1e-10:
            return reached, members[0]
        ranks = max(h - width, 0), min(h + width, n - 1)
        low, high = (np.partition(distances, rank)[rank] for rank in ranks)
        band = np.flatnonzero((distances >= low) & (distances <= high))
        edge = members.take(band, axis=1)
        (log_det,), _ = _concentrate(
            z.take(band, axis=1), int(edge.sum()), edge, moments, _MOST_STEPS, True
        )
        members[0, band] = edge[0]
        if log_det == -np.inf:
            return log_det, members[0]
        # Rounding can lift the band's figure above the last, and the two would alternate for ever.
        width, log_det = max(width // 2, _SMALLEST_BAND), min(log_det, reached)


def kurtosis_directions(
    white: Floats, hints: Floats | None = None, split_steps: int = 0
) -> tuple[Floats, Floats]:
    """Find unit directions, (s, p), of extreme skewness or kurtosis in whitened data, (p, n).

    `hints`, (k, n), are weightings of the observations whose means are tried as well. Returns
    the directions and the outcomes of `kernels.clusters.pursue`.
    """
    n = white.shape[1]
    length = np.einsum("ji,ji->i", white, white)
    order = length.argsort()
    axes = lapack.dsyev((white * length) @ white.T)[1]  # NumPy's wrapper costs as much again
    starts = [white @ length, white[:, order[: n // 10 + 1]].sum(axis=1), axes[:, 0], axes[:, -1]]
    starts += [white[:, order[-1]], white[:, order[-1 - n // 20]]]
    if hints is not None:
        starts += list(hints @ white.T)
    # Skewness and kurtosis each vanish at some share of outliers, so follow both.
    directions = np.array(2 * starts + starts[6:])
    powers = np.array([3.0] * len(starts) + [4.0] * len(starts) + [0.0] * len(starts[6:]))
    outcomes = np.empty((len(directions), 3))
    pursue(white, directions, powers, split_steps, outcomes)
    return directions, outcomes
