"""The τ-estimator of a reduced-rank multivariate regression, by reweighting."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import add_moments, dot, orthogonalise_rows, squared_distances, whiten
from robreg.kernels.rho import m_scale, tau_weights

CONVERGED, UNFINISHED, EXACT = 0, 1, 2


@kernel
def iterate(
    z: Floats,
    layout: tuple[int, int, int],
    tuning: tuple[float, float, float],
    stopping: tuple[float, int],
    active: Floats,
    prior: Floats,
    weights: Floats,
    transforms: Floats,
    outcomes: Floats,
) -> None:
    """Minimise log|Σ| + p log τ² from each of s sets of starting weights.

    This is problem (9) to (12) of Yohai and Szretter Noste. A step is the classical reduced-rank
    regression under the weights of the last step's distances.

    Parameters
    ----------
    z : (free + basis + p, n)
        Unrestricted regressors, regressors whose coefficients have limited rank, responses.
    layout : (free, basis, rank)
    tuning : (c1, c2, b)
    stopping : (tolerance, steps)
        The tolerance is on the length of the change in the weights.
    active : (n,)
        1 for the observations that take part, else 0.
    prior : (n,)
        Sampling weights. They enter the moments only: in the scale they could make it implode.
    weights : (s, n)
        Updated.
    transforms : (s, p, 1 + free + basis + p)
        Gets what turns (1, z) into residuals whitened by their weighted covariance.
    outcomes : (s, 3)
        Gets the objective, the τ² of those residuals' lengths, and a status. `EXACT` means that
        the observations with weight lie on a hyperplane.
    """
    size, n = len(z) + 1, z.shape[1]
    free, basis, rank = layout
    c1, c2, b = tuning
    first = 1 + free + basis
    p = size - first
    factor, transform = np.empty((size, size)), np.empty((size, size))
    squares, work = np.empty(n), np.empty(n)
    for s in range(len(weights)):
        weight, scale, status = weights[s], 1.0, UNFINISHED
        rotation = np.zeros((min(p, basis), min(p, basis)))
        for j in range(len(rotation)):
            rotation[j, j] = 1.0
        for _ in range(stopping[1]):
            rate = 1 / dot(prior, weight)
            for i in range(n):
                work[i] = rate * prior[i] * weight[i]
            moments = np.zeros((size, size))
            add_moments(z, work, moments)
            whiten(moments, factor, transform)
            log_det = 0.0
            for j in range(first, size):
                log_det += 2 * np.log(factor[j, j])
            if not log_det > -np.inf:
                outcomes[s, 0], outcomes[s, 1], status = -np.inf, 0.0, EXACT
                break
            if rank < len(rotation):
                log_det += _restrict(factor, transform, first, basis, rank, rotation)
            for j in range(p):
                for k in range(size):
                    transforms[s, j, k] = transform[first + j, k]
            squared_distances(z, transforms[s], squares)
            scale = m_scale(squares, active, c1, b, scale)
            tau = tau_weights(squares, active, c1, c2, scale, work)
            outcomes[s, 0], outcomes[s, 1] = log_det + p * np.log(tau), tau
            change = 0.0
            for i in range(n):
                new = work[i] * active[i] if work[i] > 1e-8 else 0.0
                change += (new - weight[i]) ** 2
                weight[i] = new
            if change < stopping[0] ** 2:
                status = CONVERGED
                break
        outcomes[s, 2] = status


@inner
def _restrict(
    factor: Floats, transform: Floats, first: int, basis: int, rank: int, rotation: Floats
) -> float:
    """Limit the rank of the fit in the responses' rows of `transform`; return the rise in log|Σ|.

    In whitened variables the coefficients are a matrix G. What its leading singular vectors
    leave, E, goes back into the residuals, whose covariance becomes I + EE'. `rotation` keeps
    those vectors from one step to the next.
    """
    size = len(factor)
    p, start, short = size - first, first - basis, len(rotation)
    wide = p <= basis
    rotated = np.zeros((short, max(p, basis)))
    for j in range(p):
        for k in range(basis):
            entry = 0.0
            for m in range(j + 1):
                entry += transform[first + j, first + m] * factor[first + m, start + k]
            for a in range(short):
                rotated[a, k if wide else j] += rotation[a, j if wide else k] * entry
    orthogonalise_rows(rotated, rotation)
    left_over = np.zeros((p, basis))
    for j in range(p):
        for k in range(basis):
            for a in range(rank, short):
                left_over[j, k] += rotation[a, j if wide else k] * rotated[a, k if wide else j]
            for m in range(start + k + 1):
                transform[first + j, m] += left_over[j, k] * transform[start + k, m]
    covariance, root, inverse = np.zeros((p, p)), np.empty((p, p)), np.empty((p, p))
    for j in range(p):
        covariance[j, j] = 1.0
        for m in range(j + 1):
            covariance[j, m] += dot(left_over[j], left_over[m])
    whiten(covariance, root, inverse)
    rise = 0.0
    for j in range(p - 1, -1, -1):
        rise += 2 * np.log(root[j, j])
        for k in range(size):
            transform[first + j, k] *= inverse[j, j]
        for m in range(j):
            for k in range(size):
                transform[first + j, k] += inverse[j, m] * transform[first + m, k]
    return rise
