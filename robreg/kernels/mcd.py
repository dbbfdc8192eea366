"""The search for the h observations whose covariance has the least determinant."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import add_moments, squared_distances, whiten
from robreg.kernels.order import kth_smallest

_EXCHANGE_CANDIDATES = 24


@kernel
def univariate_mcd(ordered: Floats, h: int, location: Floats, variance: Floats) -> None:
    """Find the exact raw MCD of each sorted row of `ordered`, (m, n).

    Fills `location` and `variance`, (m,), with the mean and the variance (divisor h) of the h
    neighbouring values that vary least.
    """
    m, n = ordered.shape
    sums, squares = np.empty(n + 1), np.empty(n + 1)
    # Sums run outward from the middle, so that a far value enters no window but its own.
    middle = n // 2
    for j in range(m):
        origin = ordered[j, middle]
        sums[middle] = squares[middle] = 0.0
        for i in range(middle, n):
            value = ordered[j, i] - origin
            sums[i + 1], squares[i + 1] = sums[i] + value, squares[i] + value * value
        for i in range(middle - 1, -1, -1):
            value = ordered[j, i] - origin
            sums[i], squares[i] = sums[i + 1] - value, squares[i + 1] - value * value
        least, best = np.inf, 0.0
        for start in range(n - h + 1):
            total = sums[start + h] - sums[start]
            spread = h * (squares[start + h] - squares[start]) - total * total
            if spread < least:
                least, best = spread, total
        location[j], variance[j] = origin + best / h, max(least, 0.0) / (h * h)


@kernel
def concentrate(
    z: Floats,
    h: int,
    members: Floats,
    moments: Floats,
    steps: int,
    exchange: bool,
    log_dets: Floats,
    distances: Floats,
) -> None:
    """Improve each of several subsets by up to `steps` concentration steps.

    Parameters
    ----------
    z : (p, n)
    h : int
        How many of these observations a subset is to hold.
    members : (s, n)
        1 for the observations in each subset and 0 for the rest. Updated.
    moments : (s, p + 1, p + 1)
        Each subset's moments, or zeros to have them computed. They may include observations
        beyond `z`, which then stay in. Updated.
    exchange : bool
        Whether to go on with exchanges of two observations once concentration stalls.
    log_dets : (s,)
        Gets the log-determinants of the moments; -inf where a subset of h is singular.
    distances : (n,)
        Gets the squared distances, up to a factor, that the last step ranked.
    """
    p, n = z.shape
    factor, transform = np.empty((p + 1, p + 1)), np.empty((p + 1, p + 1))
    change = np.empty(n)
    edge = np.empty((2 * _EXCHANGE_CANDIDATES, p + 2))
    for s in range(len(members)):
        member, moment = members[s], moments[s]
        for i in range(n):
            change[i] = member[i] if moment[0, 0] == 0 else 0.0
            member[i] -= change[i]
        log_det = np.inf
        for step in range(steps + 1):
            _apply(z, change, member, moment)
            singular = whiten(moment, factor, transform) > 0
            previous, log_det = log_det, 0.0
            for j in range(p + 1):
                log_det += 2 * np.log(factor[j, j])
            # A singular start is no exact fit yet: it goes on with the variables it determines.
            if step == steps or (step > 0 and singular):
                break
            if step > 1 and log_det > previous - 1e-12:  # only tied observations changed places
                break
            squared_distances(z, transform[1:], distances)
            limit = kth_smallest(distances, h - 1, change)
            if _mark_nearest(distances, limit, h, member, change) or step == 0:
                continue
            if not (exchange and _mark_exchange(z, transform, distances, member, edge, change)):
                break
        log_dets[s] = log_det


@inner
def _mark_nearest(distances: Floats, limit: float, h: int, member: Floats, change: Floats) -> bool:
    total = 0.0
    for i in range(len(distances)):
        inside = 1.0 if distances[i] <= limit else 0.0
        change[i] = inside - member[i]
        total += inside
    for i in range(len(distances)):
        if total <= h:
            break
        if distances[i] == limit:
            change[i] -= 1.0
            total -= 1.0
    moved = 0.0
    for i in range(len(distances)):
        moved += abs(change[i])
    return moved > 0


@inner
def _apply(z: Floats, change: Floats, member: Floats, moment: Floats) -> None:
    p, n = z.shape
    count = 0
    for i in range(n):
        member[i] += change[i]
        count += change[i] != 0
    if 4 * count > n:
        add_moments(z, change, moment)
        return
    moved, signs = np.empty((p, count)), np.empty(count)
    at = 0
    for i in range(n):
        if change[i] != 0:
            for j in range(p):
                moved[j, at] = z[j, i]
            signs[at] = change[i]
            at += 1
    add_moments(moved, signs, moment)


@inner
def _mark_exchange(
    z: Floats, transform: Floats, distances: Floats, member: Floats, edge: Floats, change: Floats
) -> bool:
    """Mark the exchange that lowers the determinant most, if there is one.

    With leverages h, swapping i out and j in multiplies it by (1 - h_ii)(1 + h_jj) + h_ij²,
    so only observations at the subset's edge can gain. A row of `edge` holds one of those,
    whitened, and then its position.
    """
    p, n = z.shape
    base = transform[0, 0] ** 2
    furthest, nearest = 0.0, np.inf
    for i in range(n):
        if member[i] > 0:
            furthest = max(furthest, distances[i] + base)
        else:
            nearest = min(nearest, distances[i] + base)
    leaving = entering = 0
    for i in range(n):
        leverage = distances[i] + base
        if member[i] > 0:
            if (1 - leverage) * (1 + nearest) >= 1 or leaving == _EXCHANGE_CANDIDATES:
                continue
            slot = leaving
            leaving += 1
        else:
            if (1 - furthest) * (1 + leverage) >= 1 or entering == _EXCHANGE_CANDIDATES:
                continue
            slot = _EXCHANGE_CANDIDATES + entering
            entering += 1
        for j in range(p + 1):
            total = transform[j, 0]
            for k in range(j):
                total += transform[j, k + 1] * z[k, i]
            edge[slot, j] = total
        edge[slot, p + 1] = i
    best, out, into = 1 - 1e-10, -1, -1
    for a in range(leaving):
        for b in range(_EXCHANGE_CANDIDATES, _EXCHANGE_CANDIDATES + entering):
            cross = 0.0
            for j in range(p + 1):
                cross += edge[a, j] * edge[b, j]
            i, k = int(edge[a, p + 1]), int(edge[b, p + 1])
            ratio = (1 - base - distances[i]) * (1 + base + distances[k]) + cross * cross
            if ratio < best:
                best, out, into = ratio, i, k
    if out >= 0:
        change[out], change[into] = -1.0, 1.0
    return out >= 0
