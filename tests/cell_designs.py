"""Damage to single cells, and spectra whose narrow peaks are real."""

import numpy as np

DAMAGES = ("spikes", "scattered", "runs")


def damage(x, kind, rng):
    """Return a copy of x with one of `DAMAGES`, and which cells it hit.

    They are two spikes of 3 to 20 column s.d. in 70% of rows, and 5% of cells missing, singly or
    in runs of ten.
    """
    (n, p), hit = x.shape, np.zeros(x.shape, dtype=bool)
    if kind == "spikes":
        for row in rng.permutation(n)[: round(0.7 * n)]:
            hit[row, rng.choice(p, 2, replace=False)] = True
        sizes = rng.uniform(3, 20, x.shape) * rng.choice([-1, 1], x.shape)
        return x + hit * sizes * x.std(axis=0), hit
    length = {"scattered": 1, "runs": 10}[kind]
    count = round(0.05 * x.size / length)
    rows, starts = rng.integers(n, size=(count, 1)), rng.integers(p - length + 1, size=(count, 1))
    hit[rows, starts + np.arange(length)] = True
    return np.where(hit, np.nan, x), hit


def raman(n, p, width, rare, rng):
    """Return mixtures of five constituents, on a sloping background, with noise.

    Each has six peaks, `width` columns wide at half height. Only the first `rare` rows have the
    last constituent.
    """
    places = rng.uniform(5, p - 5, (5, 6, 1))
    peaks = rng.uniform(0.2, 1, places.shape) * 0.5 ** ((2 * (np.arange(p) - places) / width) ** 2)
    amounts = rng.lognormal(0, 0.5, (n, 5))
    amounts[rare:, 4] = 0
    background = rng.lognormal(0, 0.3, (n, 1)) * np.linspace(1, 0.3, p)
    return amounts @ peaks.sum(axis=1) + background + 0.01 * rng.standard_normal((n, p))
