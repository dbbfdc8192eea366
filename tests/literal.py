"""The τ-scale as the papers write it, to check the kernels against."""

import numpy as np
from scipy import integrate, optimize, stats


def rho(d, c):
    z = 9 * (d / c) ** 2
    middle = (1.792 - 0.972 * z + 0.432 * z**2 - 0.052 * z**3 + 0.002 * z**4) / 3.25
    return np.where(z <= 4, z / 6.5, np.where(z <= 9, middle, 1.0))


def expected_rho(c, p):
    return integrate.quad(lambda d: rho(d, c) * stats.chi.pdf(d, p), 0, 20, points=[2 * c / 3, c])[
        0
    ]


def distances(residuals, scatter):
    return np.sqrt((residuals @ np.linalg.inv(scatter) * residuals).sum(axis=1))


def tau_squared(d, tuning):
    scale = optimize.brentq(lambda s: rho(d / s, tuning.c1).mean() - 0.5, 1e-3, 1e3)
    return scale**2 * rho(d / scale, tuning.c2).mean()


def objective(d, scatter, tuning):
    return np.linalg.slogdet(scatter)[1] + len(scatter) * np.log(tau_squared(d, tuning))
