"""Consistency factors and cutoffs for squared distances, at the normal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import exp

import numpy as np
from scipy import special

from robreg.kernels.jit import Floats

LEVEL = 0.975
# A median absolute deviation over this is a standard deviation.
QUARTILE = float(special.ndtri(0.75))

# Fitted to simulations at the normal by tests/benchmarks/mcd_constants.py.
VOLUME_CONSTANTS = (0.638, 2.38)
CUTOFF_CONSTANTS = (27.6, 1.67, 3.02, 0.862)


@lru_cache
def chi2_quantile(level: float, p: float) -> float:
    """Return the `level` quantile of χ² on `p` degrees of freedom; 0 if there are none."""
    return float(special.chdtri(p, 1 - level)) if p > 0 else 0.0


def chi2_grid(p: int) -> tuple[Floats, Floats]:
    """Return values of χ² on `p` degrees of freedom and their chances, for taking means."""
    reach = 8  # χ has a standard deviation under 1
    edges = np.linspace(max(p**0.5 - reach, 0), p**0.5 + reach, 8001)
    squares = ((edges[1:] + edges[:-1]) / 2) ** 2
    log_density = ((p - 1) * np.log(squares) - squares) / 2
    mass = np.exp(log_density - log_density.max())
    return squares, mass / mass.sum()


@lru_cache
def consistency(share: float, p: int) -> float:
    """Return what makes the covariance of the central `share` of normal rows consistent."""
    if share >= 1 or p == 0:
        return 1.0
    return share / float(special.chdtr(p + 2, chi2_quantile(share, p)))


def predictive_quantile(level: float, p: int, df: float) -> float:
    """Return the quantile of a squared distance from a covariance on `df` degrees of freedom.

    This is Hotelling's T², which tends to χ² as `df` grows.
    """
    if p == 0:
        return 0.0
    spare = max(df - p + 1, 1.0)
    return float(p * (spare + p - 1) / spare * special.fdtri(float(p), float(spare), level))


def score_moments(totals: Floats) -> tuple[float, float]:
    """Return the trace of the scores' covariance, and of its square, from independent `totals`.

    These are (scores, units). The scores' squared length is then about the first over the second
    times a χ² variable, whose degrees of freedom are the first squared over the second.
    """
    own = np.einsum("ji,ji->i", totals, totals)
    between = ((totals @ totals.T) ** 2).sum() - own @ own
    return float(own.sum()), float(max(between, own.sum() ** 2 / len(totals) / 2))


def reweighting_limit(n: float, p: int, h: float, small_sample: bool = True) -> float:
    """Return the `LEVEL` quantile of clean rows' squared distances from the MCD's h-subset."""
    quantile = chi2_quantile(LEVEL, p)
    if small_sample:
        quantile = predictive_quantile(LEVEL, p, h - 1) * raw_cutoff_factor(n, p, h)
    return quantile * consistency(h / n, p) * h / (h - 1)


def raw_volume_factor(n: int, p: int, h: int, fitted: Sequence[float] = VOLUME_CONSTANTS) -> float:
    """Return what gives the consistent raw MCD scatter the right volume in a small sample.

    It allows for the h-subset being the smallest of very many.
    """
    a, b = fitted
    return exp(p**a * (n / h) ** b / (n - p)) if h < n else 1.0


def raw_cutoff_factor(
    n: float, p: int, h: float, fitted: Sequence[float] = CUTOFF_CONSTANTS
) -> float:
    """Return what the cutoff of the raw distances gains, as the h-subset is also the flattest."""
    a, b, c, d = fitted
    if h >= n or p == 0:
        return 1.0
    return exp(min(a * (2 - 2 * h / n) ** b * exp(-c / p) / max(h - p, 1) ** d, 3))
