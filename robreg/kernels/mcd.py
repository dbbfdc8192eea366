"""The minimum covariance determinant: exact in one dimension, and by C-steps in more."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import add_moments, squared_distances, whiten
from robreg.kernels.order import kth_smallest


@kernel
def univariate_mcd(ordered: Floats, h: int) -> tuple[Floats, Floats]:
    """Find the exact raw MCD of each sorted row of `ordered`, (m, n), for an h above n / 2.

    Returns the mean and the variance (divisor h), (m,), of the h neighbouring values that vary
    least.
    """
    m, spare = len(ordered), ordered.shape[1] - h
    location, variance = np.empty(m), np.empty(m)
    sums, squares = np.zeros(spare + 1), np.zeros(spare + 1)
    # Sums run outward from the values that all windows share, so that a far value enters no
    # window but its own.
    for j in range(m):
        origin, total, square, least = ordered[j, spare], 0.0, 0.0, np.inf
        for i in range(np.uint64(spare), np.uint64(h)):
            total += ordered[j, i] - origin
            square += (ordered[j, i] - origin) ** 2
        for i in range(spare, 0, -1):
            value = ordered[j, i - 1] - origin
            sums[i - 1], squares[i - 1] = sums[i] + value, squares[i] + value * value
        for start in range(spare + 1):
            value = ordered[j, start + h - 1] - origin if start else 0.0
            total, square = total + value, square + value * value
            window = total + sums[start]
            scatter = h * (square + squares[start]) - window * window
            if scatter < least:
                least, location[j] = scatter, origin + window / h
        variance[j] = max(least, 0.0) / (h * h)
    return location, variance


@kernel
def concentrate(
    z: Floats, h: int, members: Floats, moments: Floats, steps: int
) -> tuple[Floats, Floats]:
    """Improve each of several subsets of `z`, (p, n), by up to `steps` steps.

    A C-step takes the `h` observations nearest the subset's mean, under its covariance (Rousseeuw
    and Van Driessen, 1999, Theorem 1). If that changes nothing, two observations are exchanged.

    Parameters
    ----------
    members : (s, n)
        1 for the observations in each subset and 0 for the rest. Updated.
    moments : (s, p + 1, p + 1)
        Each subset's moments, or zeros to have them computed. They may include observations
        beyond `z`, which then stay in. Updated.

    Returns
    -------
    log_dets : (s,)
        The log-determinants of the moments; -inf where a subset of h is singular.
    ranked : (n,)
        The squared distances, up to a factor, that the last step ranked.
    """
    p, n = z.shape
    factor, transform = np.empty((p + 1, p + 1)), np.empty((p + 1, p + 1))
    log_dets, ranked, change = np.empty(len(members)), np.empty(n), np.empty(n)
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
            if step == steps or (step > 0 and singular):
                break
            if step > 1 and log_det > previous - 1e-12:  # only tied observations changed places
                break
            if singular:  # a start: with a ridge, it takes the rest of its hyperplane first
                ridged = moment.copy()
                for j in range(p + 1):
                    ridged[j, j] += 1e-8 * max(moment[j, j], moment[0, 0])
                whiten(ridged, factor, transform)
            squared_distances(z, transform[1:], ranked)
            if _mark_nearest(ranked, h, member, change) or step == 0:
                continue
            if not _mark_exchange(z, transform, ranked, member, change):
                break
        log_dets[s] = log_det
    return log_dets, ranked


@inner
def _mark_nearest(distances: Floats, h: int, member: Floats, change: Floats) -> bool:
    """Set `change` to what makes the `h` nearest observations the members; say if any moves."""
    limit, total, moved = kth_smallest(distances, h - 1, change), 0.0, 0.0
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
    for i in range(len(distances)):
        moved += abs(change[i])
    return moved > 0


@inner
def _apply(z: Floats, change: Floats, member: Floats, moment: Floats) -> None:
    """Update the members and their moments, from the observations that move if they are few."""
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
    z: Floats, transform: Floats, distances: Floats, member: Floats, change: Floats
) -> bool:
    """Mark an exchange of one of the furthest members that lowers the determinant, if any does.

    With the hat matrix H of the subset, taking i out and k in multiplies the determinant by
    (1 - H_ii)(1 + H_kk) + H_ik², so only observations at the subset's edge can gain.
    """
    p, n = z.shape
    base, tried = transform[0, 0] ** 2, np.inf
    for _ in range(4):
        out, furthest = 0, 0.0
        for i in range(n):
            if furthest < member[i] * distances[i] < tried:
                out, furthest = i, distances[i]
        combination = np.zeros(p + 1)  # H_ik is its inner product with (1, z_k)
        for j in range(p + 1):
            white = transform[j, 0]
            for k in range(j):
                white += transform[j, k + 1] * z[k, out]
            for k in range(j + 1):
                combination[k] += white * transform[j, k]
        tried, best, into = furthest, 1 - 1e-10, -1
        for k in range(n):
            ratio = (1 - base - furthest) * (1 + base + distances[k])
            if ratio < best and not member[k]:
                cross = combination[0]
                for j in range(p):
                    cross += combination[j + 1] * z[j, k]
                if ratio + cross * cross < best:
                    best, into = ratio + cross * cross, k
        if into >= 0 and furthest:
            change[out], change[into] = -1.0, 1.0
            return True
    return False
