"""The search for the MCD's subset: FAST-MCD (Rousseeuw and Van Driessen, 1999) with exchanges."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.cutoffs import reweighting_limit
from robreg.kernels.clusters import pursue
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.mcd import concentrate, univariate_mcd

# A search looks at so many rows, or at so many for each dimension.
_SAMPLE, _ROWS_PER_DIMENSION = 1000, 20
# So many random starts, or as many as hold `_SAMPLE` rows in all: tiny samples have many minima.
_STARTS, _FINALISTS = 20, 8
# After so many C-steps a subset hardly moves, and beyond so many rows an estimate hardly does.
ENOUGH_STEPS, ENOUGH_ROWS = 15, 10_000
# Above this, far rows cost a subset less than the wider choice gains it.
_MANY_DIMENSIONS = 20


def sample_size(p: int) -> int:
    """Return how many observations a search in `p` dimensions looks at."""
    return max(_SAMPLE, _ROWS_PER_DIMENSION * p)


def best_subset(z: Floats, h: int, usable: Flags, rng: np.random.Generator) -> Floats:
    """Return 1 for the `h` observations of least covariance determinant, else 0, (n,).

    Large data are searched in up to three disjoint samples, as one may lack the best minimum.
    Their solutions are compared on a larger one.
    """
    p, n = z.shape
    if h >= n:
        return np.ones(n)
    if p == 1:
        return _nearest(np.abs(z[0] - univariate_mcd(np.sort(z), h)[0][0]), h)
    order = geometry.canonical_order_of(z, usable)
    size = sample_size(p)

    def sampled(rows: Ints) -> tuple[Floats, int]:
        return z.take(rows, axis=1), -(-h * len(rows) // len(order))

    if 2 * len(order) <= 3 * size:
        subset = np.zeros(n)
        subset[order] = _search(*sampled(order), _FINALISTS, n, rng)[0]
        return subset
    each = max(_SAMPLE // 2, _ROWS_PER_DIMENSION * p)
    count = min(len(order) // each, 3)
    samples = order[geometry.evenly(len(order), count * each)].reshape(each, count).T
    solutions = np.array([_search(*sampled(rows), 1, ENOUGH_STEPS, rng)[1] for rows in samples])
    larger = sampled(order[geometry.evenly(len(order), max(ENOUGH_ROWS // 2, samples.size))])
    log_dets, _, moments = _restart(*larger, solutions, 4)
    return _extend(z, h, moments[[log_dets.argmin()]])


def _search(
    z: Floats, h: int, finalists: int, steps: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Take two steps from each start, and more from the best; return members and moments."""
    p, n = z.shape
    members = _starts(z, h, rng)
    moments = np.zeros((len(members), p + 1, p + 1))
    # The last start is not affine equivariant, so it must win clearly to win at all.
    penalty = np.zeros(len(members))
    penalty[-1] = 0.02 * (p + 4)
    log_dets = concentrate(z, h, members, moments, 2)[0] + penalty
    if p > _MANY_DIMENSIONS:  # so bar the subsets with rows far from the last start's solution
        distances = geometry.squared_distances(z, geometry.whitening_of(moments[-1] / h))
        log_dets[:-1][members[:-1] @ (distances > 2 * reweighting_limit(n, p, h)) > 2] = np.inf
    best = np.unique(np.rint(log_dets / 1e-8), return_index=True)[1][: _affordable(finalists, p)]
    best = best[log_dets[best] < np.inf]
    members, moments = members[best], moments[best]
    log_dets = concentrate(z, h, members, moments, steps)[0] + penalty[best]
    winner = np.rint(log_dets / 1e-8).argmin()
    return members[winner], moments[winner]


def _affordable(count: int, p: int) -> int:
    """Return `count`, or fewer in many dimensions, where steps are dear and few starts clean."""
    return max(count * _MANY_DIMENSIONS // max(p, _MANY_DIMENSIONS), 1)


def random_subsets(n: int, size: int, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` random subsets of `size` observations, as rows of 0 and 1, (count, n)."""
    keys = rng.random((count, n))
    rank = min(size, n) - 1
    return (keys <= np.partition(keys, rank, axis=1)[:, rank, None]).astype(np.float64)


def _starts(z: Floats, h: int, rng: np.random.Generator) -> Floats:
    """Return elemental subsets, all observations, and last the half nearest the medians."""
    p, n = z.shape
    count = _affordable(max(_STARTS, _SAMPLE // n), p)
    starts: list[Floats | Flags] = [random_subsets(n, p + 1, count, rng), np.ones(n)]
    # If few of those can be clean, add the rows near the centre of skewed and flat projections.
    if count * (h / n) ** (p + 1) < 3:
        projected = _skewed_and_flat(z)
        location, variance = univariate_mcd(np.sort(projected), n // 2 + 1)
        starts.append(np.abs(projected - location[:, None]) <= 3 * np.sqrt(variance[:, None]))
    return np.vstack([*starts, _nearest(np.einsum("ji,ji->i", z, z), (n + p + 1) // 2)])


def _nearest(distances: Floats, h: int) -> Floats:
    members = np.zeros(len(distances))
    members[distances.argpartition(h - 1)[:h]] = 1.0
    return members


def _restart(z: Floats, h: int, solutions: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """Take steps from other samples' moments; return log-determinants, members and moments."""
    # With a ridge, an exact fit takes the rest of its hyperplane first.
    transforms = geometry.whitening_of(solutions + 1e-8 * solutions[0, 0, 0] * np.eye(len(z) + 1))
    members = np.array([_nearest(geometry.squared_distances(z, it), h) for it in transforms])
    moments = np.zeros(solutions.shape)
    return concentrate(z, h, members, moments, steps)[0], members, moments


def _extend(z: Floats, h: int, solution: Floats) -> Floats:
    """Carry a sample's moments, (1, p + 1, p + 1), to a minimum on `z`; return its members.

    Only observations near the subset's edge change sides, so most steps look at that band alone.
    """
    n = z.shape[1]
    _, members, moments = _restart(z, h, solution, 0)
    width, log_det = int(6 * n**0.5), np.inf
    while log_det > -np.inf:
        (reached,), distances = concentrate(z, h, members, moments, 1)
        if not -np.inf < reached < log_det - 1e-10:
            break
        ranks = max(h - width, 0), min(h + width, n - 1)
        low, high = (np.partition(distances, rank)[rank] for rank in ranks)
        band = np.flatnonzero((distances >= low) & (distances <= high))
        edge = members.take(band, axis=1)
        (in_band,), _ = concentrate(z.take(band, axis=1), int(edge.sum()), edge, moments, n)
        members[0, band] = edge[0]
        # Rounding can lift the band's figure above the last, and the two would alternate for ever.
        log_det = min(in_band, reached)
    return members[0]


def _skewed_and_flat(z: Floats) -> Floats:
    """Return projections, (4, n), of extreme skewness or kurtosis, as a cluster makes them.

    This follows Peña and Prieto (2001). Either moment vanishes at some share of outliers.
    """
    white = geometry.apply(geometry.whitening(z, np.ones(z.shape[1])), z)
    squares = np.einsum("ji,ji->i", white, white)
    flattest = lapack.dsyev(white * squares @ white.T)[1][:, 0]
    innermost = white @ _nearest(squares, len(squares) // 10 + 1)
    directions = np.array([white @ squares, innermost, flattest, flattest])
    pursue(white, directions, np.array([3, 3, 3, 4]), 0)
    return directions @ white
