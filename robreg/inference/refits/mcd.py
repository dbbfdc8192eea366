"""How the rows that a reweighted MCD keeps, and so their moments, follow random row weights.

The rows at a cutoff's edge show what it would let in or out, so no shape of the distribution is
assumed. Moments are packed: a lower triangle, flat.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import LEVEL, QUARTILE, consistency, reweighting_limit
from robreg.estimators.core.geometry import GROSS
from robreg.estimators.covariance.mcd import MCDFit, population_limit
from robreg.inference.resampling import Refit
from robreg.inference.row_sums import Products, RowSums, runs_of, sums_of_products
from robreg.kernels import mcd as kernels
from robreg.kernels.jit import Flags, Floats, Ints

_BANDWIDTH = 1.8
# The rows taken from an edge: fewer where each has many products, but between these limits.
_EDGE_CELLS, _EDGE_ROWS = 100_000, (400, 1500)
# Few rows at an edge can seem to return more of a change than they got, which would never settle.
_MOST_FEEDBACK = 0.85
# A row can only cross an edge, however far that moves: the most its weight changes, on average.
_MOST_CROSSING = 0.7


def retrim(
    z: Floats,
    n_regressors: int,
    prior: Floats,
    start: Floats | Flags,
    steps: int,
    *,
    h: int = 0,
    limit: Floats | float = 0.0,
) -> Floats:
    """Return the rows that each replicate keeps, (b, n); see `kernels.mcd.retrim`."""
    kept = np.broadcast_to(start, prior.shape).astype(np.float64, order="C")
    kernels.retrim(z, n_regressors, h, limit * np.ones(len(prior)), steps, prior, kept)
    return kept


def refit_mcd(fit: MCDFit, x: Floats, sample_weight: Floats | None = None) -> Refit:
    """Return the refit with an equation for each column: its location, then its row of scatter."""
    (n, p), kept, scale = x.shape, fit.screening.weights, fit.columns.scale
    limit, members, rows = None, None, np.ones((n, 1 + p))
    for part, some in runs_of(rows, x):
        part[:, 1:] = fit.columns.standardise(some).T
    # A subset that had to take in gross values leaves the other rows no digits to follow it by.
    follows = fit.planes is None and (fit.raw_scatter.diagonal() < (GROSS * scale) ** 2).all()
    if follows and sample_weight is None:
        limit, members = reweighting_limit(n, p, fit.h), fit.raw_support.astype(np.float64)
    elif follows:
        limit = population_limit(kept.sum(), p)
    trimmed = trimmed_moments(rows, kept, sample_weight, limit, members)

    def estimates(changes: Floats) -> Floats:
        moments = trimmed.estimates(changes)
        out = moments[:, 1:] - moments[:, 1:, :1] * moments[:, :1]
        out *= consistency(LEVEL, p) * np.outer(scale, np.r_[0, scale])
        out[..., 0] = scale * moments[:, 0, 1:]
        return out

    return Refit(
        linearised=RowSums(trimmed.sums, estimates),
        estimate=np.column_stack([fit.location, fit.scatter]),
        df_resid=kept.sum() - 1,
    )


def trimmed_moments(
    white: Floats, kept: Floats, mass: Floats | None, limit: float | None, members: Floats | None
) -> RowSums:
    """Linearise the moments, (p + 1, p + 1), of the `kept` rows of `white`, (n, 1 + p).

    That holds a constant and standardised values, and is whitened in place. Rows have sampling
    weights `mass`, and are kept up to the squared distance `limit`, or held fixed if that is
    None. The distance is from the subset `members` or, if that is None, from these moments
    themselves. `kept` and `members` are 0 or 1.
    """
    p, ones = white.shape[1] - 1, np.ones(len(white))
    weights = kept if mass is None else kept * mass
    judges = weights if members is None else members
    factor, transform = geometry.factorise(sums_of_products(white, judges) / judges.sum())
    for (part,) in runs_of(white):
        part[:] = part @ transform.T
    widths, size = np.arange(1, p + 2), (p + 1) * (p + 2) // 2
    sums = [Products(white, widths, weights)]
    edge = gain = np.empty((0, size))
    if limit is not None:
        squares = np.einsum("ij,ij->i", white[:, 1:], white[:, 1:])
        edge, density, stands_for = _edge(white, squares, limit, ones if mass is None else mass)
        if members is None:
            fall = _fall_from_own(edge, density / weights.sum(), p, limit)
        else:
            fall = _fall_from_subset(edge, white, squares, members)
            sums += [Products(white, widths, members)]
            sums += [Products(white, widths[:1], ones)]
        fall[:, :size] *= _packing(p)[2]
        gain = fall * (density / stands_for / judges.sum())[:, None]
        edge *= stands_for[:, None] / _packing(p)[2]
    return RowSums(sums, partial(_moments, sums_of_products(white, weights), factor, edge, gain))


def _moments(whole: Floats, factor: Floats, edge: Floats, gain: Floats, changes: Floats) -> Floats:
    (first, second, _), places = _packing(len(factor) - 1), np.empty(factor.shape, dtype=np.int64)
    places[first, second] = places[second, first] = np.arange(len(first))
    crossing = (changes[:, -gain.shape[1] :] @ gain.T).clip(-_MOST_CROSSING, _MOST_CROSSING)
    # Rows that cross act as a linear map of the rest, which keeps every variance positive.
    inverse = geometry.factorise(whole / whole[0, 0])[1]
    stretch = (crossing @ edge).take(places, axis=1) @ (inverse.T @ inverse / (2 * whole[0, 0]))
    stretch = factor + factor @ stretch
    sums = stretch @ (whole + changes.take(places, axis=1)) @ stretch.swapaxes(1, 2)
    return sums / sums[:, :1, :1]


def _packing(p: int) -> tuple[Ints, Ints, Floats]:
    """Return the packed entries' places, and factors that keep the matrices' inner products."""
    first, second = np.tril_indices(p + 1)
    return first, second, np.where(first == second, 1, 2**0.5)


def _edge(
    white: Floats, squares: Floats, limit: float, mass: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the packed products of some rows near the squared distance `limit`, moved on to it.

    With them come their shares of the density there, and the weight that each stands for.
    """
    n, (first, second, root) = len(white), _packing(white.shape[1] - 1)
    logs = np.log(np.maximum(squares / limit, 1e-300))
    spread = np.diff(np.quantile(logs[geometry.evenly(n, 10_000)], [0.25, 0.5]))[0] / QUARTILE
    # No narrower than the distances' own error, and no wider than a factor of e.
    width = np.clip(_BANDWIDTH * spread * n**-0.2, 3 * n**-0.5, 1.0)
    near = np.flatnonzero((np.abs(logs) < width) & (mass > 0))
    rows = near[logs[near].argsort()]
    rows = rows[geometry.evenly(len(rows), int(np.clip(_EDGE_CELLS / len(first), *_EDGE_ROWS)))]
    points, stands_for = white[rows], mass[rows] * len(near) / max(len(rows), 1)
    points[:, 1:] *= np.sqrt(limit / (points[:, 1:] ** 2).sum(axis=1, keepdims=True))
    density = 0.75 * (1 - (logs[rows] / width) ** 2) / (width * limit) * stands_for
    return points[:, first] * points[:, second] * root, density, stands_for


def _fall_from_subset(edge: Floats, white: Floats, squares: Floats, members: Floats) -> Floats:
    """Return how `edge`'s squared distances fall, times h, with the subset's sums and the count."""
    n, h, identity = len(white), int(members.sum()), _packing(white.shape[1] - 1)[2] == 1
    # A row in the subset draws it closer, which leaves a false gap at the subset's edge.
    squares = squares / np.maximum(1 - members * (1 + squares) / h, 1e-9)
    inner, density, _ = _edge(white, squares, np.partition(squares, h - 1)[h - 1], np.ones(n))
    middle = density @ inner / density.sum()
    fall = _settled(edge, inner - middle, density * (h < n) / h)
    # The subset keeps its share of the weight, by taking in or giving up rows at its edge.
    by_count = fall @ (middle - identity) * h / n
    fall[:, 0] -= fall @ middle
    return np.column_stack([fall, by_count])


def _fall_from_own(edge: Floats, density: Floats, p: int, limit: float) -> Floats:
    """Return how `edge`'s squared distances fall, times the weight, with the kept rows' sums."""
    trace = np.r_[0, _packing(p)[2][1:] == 1] / p**0.5
    # Rows that cross add to the count too, so only a part of their length is new.
    root = max(1 - p / limit, 1e-9) ** 0.5
    edge = edge - np.outer(edge @ trace, (1 - root) * trace)
    edge[:, 0] = 0.0
    fall = _settled(edge, edge, density)
    fall += np.outer(fall @ trace, (1 / root - 1) * trace)
    fall[:, 0] = -fall @ trace * p**0.5
    return fall


def _settled(targets: Floats, edge: Floats, density: Floats) -> Floats:
    """Return ``targets @ inv(I - J)``, where the `edge` returns J of any change in the moments."""
    # The divisor takes out each row's effect on its own distance.
    root = edge * np.sqrt(density / (1 + density * (edge**2).sum(axis=1)))[:, None]
    few = len(root) < root.shape[1]
    feedback, vectors = np.linalg.eigh(root @ root.T if few else root.T @ root)
    axes = root.T @ vectors if few else vectors * np.sqrt(feedback.clip(0))
    return targets + targets @ axes / (1 - np.minimum(feedback, _MOST_FEEDBACK)) @ axes.T
