"""The "optimal" ρ function, and the M-scale, τ-scale and weights that rest on it.

All take squared distances. With z = 9 (d / c)², ρ is z / 6.5 up to 4, then the quartic
1 - (9 - z)³ (1 + z) / 1625, and 1 from 9. `mass` says how much each distance counts in a mean.
"""

from __future__ import annotations

from robreg.kernels.jit import Floats, inner, kernel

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
