"""The "optimal" ρ function, and the M-scale, τ-scale and weights that rest on it.

All take squared distances. With z = 9 (d / c)², ρ is z / 6.5 up to 4, 1 from 9, and a
quartic between. `mass` says how much each distance counts in a mean.
"""

from __future__ import annotations

from robreg.kernels.jit import Floats, inner, kernel


@inner
def _rho_and_slope(z: float) -> tuple[float, float]:
    """Return ρ and its derivative in z."""
    u = z if z < 9.0 else 9.0
    curve = (1.792 + u * (-0.972 + u * (0.432 + u * (-0.052 + u * 0.002)))) * (1 / 3.25)
    slope = (9.0 - u) * (9.0 - u) * (0.008 * u - 0.012) * (1 / 3.25)
    return (u * (1 / 6.5) if u <= 4.0 else curve), (1 / 6.5 if u <= 4.0 else slope)


@kernel
def m_scale(squares: Floats, mass: Floats, c: float, b: float, guess: float) -> float:
    """Return the s² at which the mean of ρ_c(d / s) is `b`, starting from `guess`."""
    rate = 9 / (c * c * guess)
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
    return 9 / (c * c * rate)


@kernel
def tau_weights(
    squares: Floats, mass: Floats, c1: float, c2: float, scale: float, weights: Floats
) -> float:
    """Fill `weights`, which are 1 at distance 0, and return τ². `scale` is the M-scale s²."""
    rate1, rate2 = 9 / (c1 * c1 * scale), 9 / (c2 * c2 * scale)
    total = mean_rho = first = second = 0.0
    for i in range(len(squares)):
        z1, z2 = rate1 * squares[i], rate2 * squares[i]
        rho2, slope2 = _rho_and_slope(z2)
        total += mass[i]
        mean_rho += mass[i] * rho2
        first += mass[i] * (rho2 - z2 * slope2)
        second += mass[i] * z1 * _rho_and_slope(z1)[1]
    share = max(first, 0.0) * rate1 / (max(first, 0.0) * rate1 + second * rate2 + 1e-300)
    for i in range(len(squares)):
        slope1 = _rho_and_slope(rate1 * squares[i])[1]
        slope2 = _rho_and_slope(rate2 * squares[i])[1]
        weights[i] = 6.5 * (share * slope1 + (1 - share) * slope2)
    return scale * mean_rho / total
