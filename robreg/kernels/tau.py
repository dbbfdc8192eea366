"""The τ-estimator of a reduced-rank multivariate regression, by reweighting.

It rests on the "optimal" ρ function. With z = 9 (d / c)², that is z / 6.5 up to 4, then the quartic
1 - (9 - z)³ (1 + z) / 1625, and 1 from 9. Distances are passed as `squares`, and `mass` says how
much each counts in a mean.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel
from robreg.kernels.linalg import add_moments, dot, orthogonalise_rows, squared_distances, whiten

CONVERGED, UNFINISHED, EXACT = 0, 1, 2

_FLAT, _FIRST_SLOPE, _QUARTIC = 9.0, 1 / 6.5, 1 / 1625


@inner
def _rho_and_slope(z: float) -> tuple[float, float]:
    """Return ρ and its derivative in z."""
    left = _FLAT - z if z < _FLAT else 0.0
    rho = 1 - _QUARTIC * left**3 * (_FLAT + 1 - left)
    slope = _QUARTIC * left**2 * (3 * (_FLAT + 1) - 4 * left)
    return (z * _FIRST_SLOPE if z <= 4 else rho), (_FIRST_SLOPE if z <= 4 else slope)


@kernel
def m_scale(squares: Floats, mass: Floats, c: float, b: float, guess: float) -> float:
    """Return the s² at which the mean of ρ_c(d / s) is `b`, by Newton's method from `guess`."""
    rate = _FLAT / (c * c * guess)
    for _ in range(200):
        excess = growth = 0.0
        for i in range(len(squares)):
            z = rate * squares[i]
            rho, slope = _rho_and_slope(z)
            excess += mass[i] * (rho - b)
            growth += mass[i] * z * slope
        # The mean is concave in the rate, so Newton's step can overshoot only downward.
        step = min(max(-excess / (growth + 1e-300), -0.75), 1e3)
        rate *= 1 + step
        if abs(step) < 1e-6 or rate > 1e100:
            break
    return _FLAT / (c * c * rate)


@kernel
def tau_weights(
    squares: Floats, mass: Floats, c1: float, c2: float, scale: float, weights: Floats
) -> float:
    """Fill `weights`, which are 1 at distance 0, and return τ². `scale` is the M-scale s²."""
    rate1, rate2 = _FLAT / (c1 * c1 * scale), _FLAT / (c2 * c2 * scale)
    total = mean_rho = first = second = 0.0
    for i in range(len(squares)):
        z1, z2 = rate1 * squares[i], rate2 * squares[i]
        rho2, slope2 = _rho_and_slope(z2)
        total += mass[i]
        mean_rho += mass[i] * rho2
        first += mass[i] * (rho2 - z2 * slope2)
        second += mass[i] * z1 * _rho_and_slope(z1)[1]
    first = max(first, 0.0) * rate1
    share = first / (first + second * rate2 + 1e-300)
    for i in range(len(squares)):
        slope1 = _rho_and_slope(rate1 * squares[i])[1]
        slope2 = _rho_and_slope(rate2 * squares[i])[1]
        weights[i] = (share * slope1 + (1 - share) * slope2) * (1 / _FIRST_SLOPE)
    return scale * mean_rho / total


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
