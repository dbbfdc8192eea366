"""Moments, distances and hyperplanes of standardised data `z`, (p, n); and an order of the rows.

As in the kernels, moments and transforms have a constant as their variable 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.kernels import linalg
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import FARTHEST

# Past this many robust scales a value would swamp the others' digits in a covariance.
GROSS = 1e3
# An observation this far from a hyperplane is off it by more than rounding error.
_OFF_PLANE = 1e-4
# So many float64 values fit in a processor's second-level cache.
_CELLS_PER_BLOCK = 60_000


def row_blocks(n: int, width: int, at_least: int = 1) -> list[slice]:
    """Cut `n` rows of `width` cells each into blocks that fit in the cache, to bound the memory.

    Every block but the last has `at_least` that many rows.
    """
    size = max(_CELLS_PER_BLOCK // max(width, 1), at_least)
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def moments_of(z: Floats, weights: Floats | Flags) -> Floats:
    """Return the weighted means of the squares and products of (1, z), (p + 1, p + 1)."""
    moments = np.zeros((len(z) + 1, len(z) + 1))
    linalg.add_moments(z, weights.astype(np.float64, copy=False), moments)
    return moments / moments[0, 0]


def moments_of_each(z: Floats, weights: Floats) -> Floats:
    """Return `moments_of` for each row of `weights`, (b, n), as (b, p + 1, p + 1)."""
    return np.array([moments_of(z, row) for row in weights])


def covariance_of(moments: Floats) -> Floats:
    """Return the covariance, (..., p, p), that `moments` hold."""
    return moments[..., 1:, 1:] - moments[..., 1:, :1] * moments[..., :1, 1:]


def factorise(moments: Floats) -> tuple[Floats, Floats]:
    """Return the Cholesky factor of `moments`, or of each in a stack, and its inverse.

    See `kernels.linalg.whiten` for what becomes of dependent variables.
    """
    factor = np.zeros(moments.shape)
    transform = np.empty(moments.shape)
    (linalg.whiten if moments.ndim == 2 else linalg.whiten_each)(moments, factor, transform)
    return factor, transform


def whitening(z: Floats, weights: Floats | Flags, ridge: Floats | float = 0.0) -> Floats:
    """Return the transform, (p, p + 1), that gives weighted `z` zero mean and unit covariance.

    `ridge` is first added to the variances.
    """
    moments = moments_of(z, weights)
    moments.reshape(-1)[len(z) + 2 :: len(z) + 2] += ridge
    return whitening_of(moments)


def whitening_of(moments: Floats) -> Floats:
    """Do as `whitening`, given the moments or a stack of them."""
    return factorise(moments)[1][..., 1:, :]


def apply(transform: Floats, z: Floats) -> Floats:
    """Return `transform @ (1, z)`."""
    result = transform[..., 1:] @ z
    result += transform[..., :1]
    return result


def squared_distances(z: Floats, transform: Floats) -> Floats:
    """Return each observation's squared length under the last rows of a triangular transform."""
    out = np.empty(z.shape[1])
    linalg.squared_distances(z, transform, out)
    return out


def triangular(transform: Floats) -> Floats:
    """Rotate the rows of any transform, which keeps lengths, to suit `squared_distances`."""
    return np.asarray(np.linalg.qr(transform[::-1, ::-1], mode="r"))[::-1, ::-1].copy()


def relations(moments: Floats) -> tuple[Ints, Floats]:
    """Return the variables that earlier ones determine, and those equations, (r, p + 1)."""
    factor, transform = factorise(moments)
    dependent = (factor.diagonal() == 0).nonzero()[0]
    equations = -factor[dependent] @ transform
    equations[np.arange(len(dependent)), dependent] = 1.0
    return dependent - 1, equations


def least_squares(moments: Floats, n_regressors: int) -> Floats:
    """Return the coefficients of the later variables on the constant and the first ones."""
    factor, transform = factorise(moments)
    k = n_regressors + 1
    return factor[k:, :k] @ transform[:k, :k]


def not_gross(z: Floats, at_least: int) -> Flags:
    """Return which observations have no value so large that it would swamp the rest."""
    size = np.maximum(z.max(axis=0), -z.min(axis=0))
    if size.max() <= GROSS:
        return np.ones(len(size), dtype=bool)
    rank = min(at_least, len(size)) - 1
    return size <= GROSS * max(np.partition(size, rank)[rank], 1.0)


def evenly(n: int, size: int) -> Ints:
    """Return at most `size` evenly spaced positions out of `n`."""
    return np.arange(n) if n <= size else ((np.arange(size) + 0.5) * (n / size)).astype(np.int64)


def restore_rank(z: Floats, weights: Floats, distances: Floats) -> Floats:
    """Give weight back to the fewest observations that make `z` of full rank, nearest first.

    This keeps a rare factor level in a fit that rejected all its rows. Observations at
    an infinite distance stay out.
    """
    for _ in z:
        _, equations = relations(moments_of(z, weights))
        if not len(equations):
            break
        helps = (np.abs(apply(equations, z)) > _OFF_PLANE) & np.isfinite(distances)
        if not helps.any():
            break
        least = np.where(helps, distances, np.inf).min(axis=1, keepdims=True)
        weights = np.where((helps & (distances == least)).any(axis=0), 1.0, weights)
    return weights


@dataclass(frozen=True, kw_only=True)
class Equations:
    """Linear equations that a set of observations satisfies exactly.

    Attributes
    ----------
    variables : ndarray of int, (r,)
        The variable that each equation determines.
    equations : ndarray, (r, p + 1)
    tolerance : ndarray, (r,)
        How far rounding error may take an observation from each.
    """

    variables: Ints
    equations: Floats
    tolerance: Floats

    @classmethod
    def through(cls, z: Floats, weights: Floats | Flags, start: int = 0) -> Equations | None:
        """Find the equations that hold, where weights are positive, for variables from `start`."""
        variables, equations = relations(moments_of(z, weights))
        wanted = variables >= start
        if not wanted.any():
            return None
        residuals = np.abs(apply(equations[wanted], z.compress(weights > 0, axis=1)))
        tolerance = np.clip(4 * residuals.max(axis=1), 1e-9, _OFF_PLANE)
        return cls(variables=variables[wanted], equations=equations[wanted], tolerance=tolerance)

    def hold(self, z: Floats) -> Flags:
        """Return which observations satisfy every equation."""
        rounding = 1e-12 * np.maximum(z.max(axis=0), -z.min(axis=0)).clip(max=1e8)
        return (np.abs(apply(self.equations, z)) <= self.tolerance[:, None] + rounding).all(axis=0)


def row_hash(rows: Floats) -> Floats:
    """Return a number for each of `rows`, (n, p), that is equal only for identical rows."""
    # Unlike BLAS, NumPy's own sum gives identical rows identical bits.
    values = np.clip(rows, -FARTHEST, FARTHEST, order="C")
    values *= np.sin(np.arange(1.0, rows.shape[1] + 1))
    return values.sum(axis=1)


def canonical_order(key: Floats, *tables: Floats) -> tuple[Ints, Ints]:
    """Order rows by a positive `key`, (n,), parting its ties by their values in `tables`.

    Returns
    -------
    order : ndarray of int, (n,)
    ranks : ndarray of int, (n,)
        0, 1, 2, ... along that order, equal for identical rows.
    """
    ordered = key[order := key.argsort()]
    fresh = np.concatenate([[True], ordered[:-1] < (1 - 1e-12) * ordered[1:]])
    if not fresh.all():
        tied = np.flatnonzero(~fresh | np.append(~fresh[1:], False))
        rows = order[tied]
        marks = [row_hash(table[rows]) for table in tables]
        within = np.lexsort([*marks, np.cumsum(fresh)[tied]])
        order[tied] = rows[within]
        for mark in marks:
            fresh[tied[1:]] |= np.diff(mark[within]) != 0
    return order, fresh.cumsum() - 1


def canonical_order_of(z: Floats, usable: Flags) -> Ints:
    """Return the usable observations of `z`, (p, n), in the order of their Mahalanobis distances.

    It depends neither on the order of the rows nor on the coordinates, so random starts drawn
    from it leave a fit affine equivariant.
    """
    order = canonical_order(squared_distances(z, whitening(z, usable)), z.T)[0]
    return order[usable[order]]


def canonical_sample(z: Floats, usable: Flags, size: int) -> Ints:
    """Return `canonical_order_of` the observations, or `size` of them if there are many more."""
    order = canonical_order_of(z, usable)
    return order if 2 * len(order) <= 3 * size else order[evenly(len(order), size)]


@dataclass(frozen=True)
class Canonical:
    """Canonical pairs of r regressors and p responses, for one set of moments or a stack.

    Attributes
    ----------
    correlations : ndarray, (..., min(p, r))
        Decreasing. Their squares are Li's eigenvalues.
    directions : ndarray, (..., p, p)
        Combinations of the responses, uncorrelated and of unit variance.
    contrasts : ndarray, (..., r, r)
        Their partners among the regressors.
    covariance : ndarray, (..., p, p)
        Of the responses.
    """

    correlations: Floats
    directions: Floats
    contrasts: Floats
    covariance: Floats


def canonical_pairs(moments: Floats, r: int) -> Canonical:
    """Solve the eigenproblem of SIR and reduced-rank regression, given the moments of (1, f, x).

    They are (..., 1 + r + p, 1 + r + p). A variable with no variance, such as an empty slice,
    drops out.
    """
    covariance = covariance_of(moments)
    of_f = factorise(covariance[..., :r, :r].copy())[1].swapaxes(-1, -2)
    of_x = factorise(covariance[..., r:, r:].copy())[1]
    left, correlations, right = np.linalg.svd(of_x @ covariance[..., r:, :r] @ of_f)
    directions = of_x.swapaxes(-1, -2) @ left
    contrasts = of_f @ right.swapaxes(-1, -2)
    return Canonical(np.minimum(correlations, 1.0), directions, contrasts, covariance[..., r:, r:])
