"""Projections that show a separate cluster of observations.

A tight cluster of outliers wins any contest of determinants, and a near one hides among the
distances. Either makes one projection skewed or flat (Peña and Prieto, 2001), and leaves a
gap in it.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile
from robreg.estimators.covariance.projections import telling_directions
from robreg.kernels.jit import Flags, Floats

_SPLIT_STEPS = 2
_LEAST_SEPARATION = 4.0
_LEAST_GAP_SCORE = 3.0
_NEAREST_CUT = 2.5
# Even if y is a step in a normal index, the rows past the step are under 3 from the others.
_LEAST_END_SEPARATION = 3.0
_FEWEST_AT_END = 5


def find_cluster(z: Floats, basis: Flags, hints: Floats | None = None) -> Floats | None:
    """Look for a minority of the observations that a clear gap parts from the rest.

    Parameters
    ----------
    z : ndarray, (p, n)
    basis : ndarray of bool, (n,)
        The observations to search among.
    hints : ndarray, (k, n), optional
        Weightings of the observations that may favour such a cluster.

    Returns
    -------
    ndarray, (p + 1,), or None
        A boundary: `boundary @ (1, z)` is positive on the cluster's side.
    """
    transform = geometry.whitening(z, basis)
    white = geometry.apply(transform, z.compress(basis, axis=1))
    p, n = white.shape
    if n < 2 * (p + 5):
        return None
    hints = None if hints is None else hints.compress(basis, axis=1)
    directions, outcomes = telling_directions(white, hints, _SPLIT_STEPS)
    for best in (-outcomes[:, 1]).argsort()[:3]:
        projected, (split, explained) = directions[best] @ white, outcomes[best, :2].tolist()
        sign = 1.0 if 2 * np.count_nonzero(projected > split) <= n else -1.0
        cut = _cut_at_gap(sign * projected, sign * split, explained, p)
        if cut is not None:
            boundary = sign * directions[best] @ transform
            boundary[0] -= cut
            return boundary
    return None


def find_end_group(z: Floats, basis: Flags, y: Floats) -> tuple[float, float] | None:
    """Look for rows at one end of the response `y` whose predictors break away from the rest.

    They can be too near to leave a gap, and yet capture a slice. In good data the predictors
    drift along the sorted response; at such a group they jump.

    Returns
    -------
    (sign, limit) or None
        The group is where ``sign * y >= limit``.
    """
    order = basis.nonzero()[0]
    order = order[y[order].argsort(kind="stable")]
    white = geometry.apply(geometry.whitening(z, basis), z.take(order, axis=1))
    p, n = white.shape
    if n < 2 * (p + 2 * _FEWEST_AT_END):
        return None
    explained = _explained_by_cuts(white, y[order])
    m = np.arange(1, n // 2)
    chance = n / (m * (n - m))
    least = np.where(m >= _FEWEST_AT_END, (_LEAST_END_SEPARATION + m**-0.5) ** 2, np.inf)
    # The two parts' squared distance within parts, less what chance adds to it.
    excess = explained / (1 + 1e-12 - explained) * (n - p - 3) - p
    for sign in (-1, 1):
        clear = excess[::-sign][: len(m)] * chance > least
        if not clear.any():
            continue
        ordered, values = white[:, ::-sign], sign * y[order][::-sign]
        shares = explained[::-sign][: len(m)]
        size = int(m[np.argmax(shares * clear)])
        projected = ordered[:, :size].mean(axis=1) @ ordered
        width = max(size // 4, _FEWEST_AT_END)
        jump = projected[size - width : size].mean() - projected[size : size + width].mean()
        if jump < 0.6 * (projected[:size].mean() - projected[size:].mean()):
            continue
        # If y is unrelated to the other rows' predictors, the group is the signal itself.
        rest = np.ascontiguousarray(ordered[:, size:])
        rest = geometry.apply(geometry.whitening(rest, np.ones(n - size)), rest)
        if (n - size) * _explained_by_cuts(rest, values[size:]).max() > chi2_quantile(0.99999, p):
            return float(sign), float(values[size - 1])
    return None


def _explained_by_cuts(white: Floats, ordered_y: Floats) -> Floats:
    """Return the R² of the predictors with each cut of the ordered rows; 0 within a tie."""
    n = len(ordered_y)
    sums, before = np.cumsum(white[:, :-1], axis=1), np.arange(1.0, n)
    explained = np.einsum("ji,ji->i", sums, sums) / (before * (n - before))
    return np.minimum(explained, 1.0) * (ordered_y[1:] != ordered_y[:-1])


def _cut_at_gap(projected: Floats, split: float, explained: float, p: int) -> float | None:
    """Return where to cut off the values above `split`, if they are a cluster of their own."""
    n = len(projected)
    upper = projected > split
    m = int(np.count_nonzero(upper))
    if m < _LEAST_GAP_SCORE**2:
        return None
    # Among so many ways to pick m rows, some part well by chance alone.
    log_ways = -special.betaln(m + 1, n - m + 1) - np.log(n + 1)
    chance = special.betainc((n - p - 1) / 2, p / 2, max(1 - explained, 0.0))
    if chance > 0 and np.log(chance) + log_ways > 0:
        return None
    main = projected[~upper]
    center, peak = main.sum() / (n - m), np.sort(projected[upper])[m // 2]
    spread = max(main @ main / (n - m) - center**2, 0.0) ** 0.5
    distance = peak - center
    if distance < _LEAST_SEPARATION * spread:
        return None
    # A long tail is as far away, but thins out steadily.
    cut = center + max(_NEAREST_CUT * spread, distance / 2)
    in_gap = np.count_nonzero(np.abs(projected - cut) < distance / 6)
    in_peak = np.count_nonzero(np.abs(projected - peak) < distance / 6)
    if in_peak - in_gap < _LEAST_GAP_SCORE * np.sqrt(in_peak + in_gap) or in_peak < 2 * in_gap:
        return None
    return float(cut)
