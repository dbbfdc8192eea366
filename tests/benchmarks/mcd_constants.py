"""Fit the MCD's small-sample constants to simulations at the normal.

Run ``python -m tests.benchmarks.mcd_constants``; it prints the two tuples of
``robreg/core/cutoffs.py``.
"""

import itertools

import numpy as np
from scipy.optimize import least_squares

from robreg.core import cutoffs, geometry
from robreg.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.covariance import mcd
from robreg.covariance.mcd_search import best_subset


def shortfalls(n, p, h, rng):
    """Return the logs of how far the raw scatter's volume and its cutoff fall short."""
    log_dets, distances = [], []
    for _ in range(int(np.clip(20_000 / (n * p**0.5), 10, 400))):
        z = rng.normal(size=(p, n))
        moments = geometry.moments_of(z, best_subset(z, h, np.ones(n, dtype=bool), rng))
        log_dets.append(np.linalg.slogdet(moments)[1] / p)
        distances.append(geometry.squared_distances(z, geometry.whitening_of(moments)))
    factor = consistency(h / n, p) * h / (h - 1)
    cutoff = np.quantile(distances, LEVEL) / predictive_quantile(LEVEL, p, h - 1)
    return -np.mean(log_dets) - np.log(factor), np.log(cutoff / factor)


def main():
    rng = np.random.default_rng(0)
    sizes, observed = [], []
    for p, ratio, support in itertools.product(
        (1, 2, 3, 5, 8, 12, 20, 40), (3, 5, 8, 15, 40), (0.5, 0.625, 0.75, 0.9)
    ):
        n = max(p * ratio, 3 * ratio + 1)
        h = mcd.subset_size(support, n, p)
        sizes.append((n, p, h))
        observed.append(shortfalls(n, p, h, rng))
    formulas = {"VOLUME": cutoffs.raw_volume_factor, "CUTOFF": cutoffs.raw_cutoff_factor}
    for (name, factor), target in zip(formulas.items(), np.transpose(observed), strict=True):

        def errors(constants, factor=factor, target=target):
            return np.log([factor(*size, constants) for size in sizes]) - target

        fit = least_squares(errors, getattr(cutoffs, f"{name}_CONSTANTS"))
        constants = ", ".join(f"{value:.3g}" for value in fit.x)
        print(f"{name}_CONSTANTS = ({constants})  # rms error {fit.fun.std():.3f}")


if __name__ == "__main__":
    main()
