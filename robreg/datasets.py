"""Simulated data with a known truth and, if wanted, planted outliers.

The truth depends on the sizes and options but not on `rng`, so another seed gives test data
from the same population. Contamination changes only the rows that it marks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robreg.data.design import default_labels
from robreg.kernels.jit import Flags, Floats
from robreg.options import count

__all__ = ["Simulation", "make_index_model", "make_regression", "make_spectra"]


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated data and the truth behind it.

    Attributes
    ----------
    endog : Series, (n,) or DataFrame, (n, q)
        The response ``y``, or the responses ``y1``, ``y2``, ...
    exog : DataFrame, (n, p)
        The predictors.
    truth : DataFrame, (p, K) or (p, q)
        The true directions of an index model, or else the true slopes.
    outliers : Series of bool, (n,)
        The planted outliers.
    """

    endog: pd.Series | pd.DataFrame
    exog: pd.DataFrame
    truth: pd.DataFrame
    outliers: pd.Series

    @property
    def data(self) -> pd.DataFrame:
        """The responses and predictors in one table, for formulas."""
        return pd.concat([self.endog, self.exog], axis=1)


def make_index_model(
    n: int = 400,
    p: int = 10,
    n_components: int = 1,
    *,
    noise: float = 0.5,
    correlation: float = 0.0,
    contamination: float = 0.0,
    distance: float = 10.0,
    rng: int | np.random.Generator | None = 0,
) -> Simulation:
    """Simulate a response that depends on normal predictors through one or two indices.

    With one index, y = u + u³/10 + error, where u is x1 + x2 scaled to unit variance. With two,
    y = x1 / (0.5 + (x2 + 1.5)²) + error, which is Li's (1991) example.

    Parameters
    ----------
    n, p : int
        The numbers of rows and predictors. `p` is at least 3.
    n_components : {1, 2}
        The number of indices, K.
    noise : float
        The standard deviation of the error.
    correlation : float
        That of neighbouring predictors; it falls geometrically with their separation.
    contamination : float
        The share of rows that get y near 10 and are moved along the last predictor.
    distance : float
        How far they move, in standard deviations.
    rng : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        Its `truth`, (p, K), gives indices of unit variance.
    """
    n, p = count("n", n), count("p", p, 3)
    if n_components not in (1, 2):
        raise ValueError(f"n_components must be 1 or 2, not {n_components!r}.")
    generator = np.random.default_rng(rng)
    x = _predictors(n, p, correlation, generator)
    directions = np.eye(p, n_components)
    if n_components == 1:
        directions[:2] = 1 / np.sqrt(2 + 2 * correlation)
        index = x @ directions[:, 0]
        y = index + index**3 / 10
    else:
        y = x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2)
    errors = noise * generator.standard_normal(n)
    planted = _planted(n, contamination, generator)
    y[planted] = 10.0
    x[planted, -1] += distance
    truth = pd.DataFrame(directions, default_labels("x", p), default_labels("dir", n_components))
    return _labelled(x, (y + errors)[:, None], truth, planted)


def make_regression(
    n: int = 200,
    p: int = 4,
    n_responses: int = 1,
    *,
    noise: float = 1.0,
    correlation: float = 0.0,
    contamination: float = 0.0,
    distance: float = 10.0,
    rng: int | np.random.Generator | None = 0,
) -> Simulation:
    """Simulate a linear regression with normal predictors and intercepts of zero.

    Parameters
    ----------
    n, p, n_responses : int
        The numbers of rows, predictors and responses.
    noise : float
        The standard deviation of the errors.
    correlation : float
        That of neighbouring predictors; it falls geometrically with their separation.
    contamination : float
        The share of rows that become bad leverage points.
    distance : float
        They move this many standard deviations along ``x1``, and lie three times as many
        error standard deviations below the true plane.
    rng : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        Its `truth`, (p, q), holds the slopes, which are 1 / (1 + abs(i - j)).
    """
    n, p, n_responses = count("n", n), count("p", p), count("n_responses", n_responses)
    generator = np.random.default_rng(rng)
    x = _predictors(n, p, correlation, generator)
    errors = generator.standard_normal((n, n_responses))
    planted = _planted(n, contamination, generator)
    x[planted, 0] += distance
    errors[planted] -= 3 * distance
    slopes = _slopes(p, n_responses)
    truth = pd.DataFrame(slopes, default_labels("x", p), default_labels("y", n_responses))
    return _labelled(x, x @ slopes + noise * errors, truth, planted)


def make_spectra(
    n: int = 100,
    p: int = 200,
    n_components: int = 3,
    n_responses: int = 1,
    *,
    noise: float = 0.1,
    contamination: float = 0.0,
    rng: int | np.random.Generator | None = 0,
) -> Simulation:
    """Simulate spectra of mixtures, and responses that are linear in their concentrations.

    Each constituent has one absorption band, each weaker than the last. Columns are named by
    wavelength, from ``nm1100`` in steps of 2.

    Parameters
    ----------
    n, p : int
        The numbers of spectra and wavelengths.
    n_components : int
        The number of constituents, K.
    n_responses : int
        The number of responses.
    noise : float
        The standard deviation of a response's error. That of an absorbance is a tenth of it.
    contamination : float
        The share of spectra that get a false peak, and responses 3 standard deviations too high.
    rng : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        Its `truth`, (p, q), holds the slopes of the best linear predictor.
    """
    n, n_components = count("n", n), count("n_components", n_components)
    p, n_responses = count("p", p, n_components), count("n_responses", n_responses)
    generator = np.random.default_rng(rng)
    position = (np.arange(p) + 0.5) / p
    centres = (np.arange(n_components) + 0.5) / n_components
    heights = 0.3 / (1 + np.arange(n_components))
    bands = heights * _band(position[:, None], centres, 0.4 / n_components)
    # Weak bands matter as much as strong ones, so no component can be left out.
    effects = _slopes(n_responses, n_components).T[::-1]
    concentrations = generator.standard_normal((n, n_components))
    x = generator.normal(1 + position, noise / 10, (n, p))
    x += concentrations @ bands.T
    y = 10 + concentrations @ effects + noise * generator.standard_normal((n, n_responses))
    planted = _planted(n, contamination, generator)
    x[planted] += generator.uniform(0.2, 0.6, (planted.sum(), 1)) * _band(position, 0.6, 0.05)
    y[planted] += 3 * np.linalg.norm(effects, axis=0)
    gram = bands.T @ bands + (noise / 10) ** 2 * np.eye(n_components)
    names = [f"nm{1100 + 2 * column}" for column in range(p)]
    slopes = bands @ np.linalg.solve(gram, effects)
    return _labelled(x, y, pd.DataFrame(slopes, names, default_labels("y", n_responses)), planted)


def _predictors(n: int, p: int, correlation: float, generator: np.random.Generator) -> Floats:
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must lie between -1 and 1, not {correlation!r}.")
    x = generator.standard_normal((n, p))
    if correlation:
        for j in range(1, p):
            x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    return x


def _planted(n: int, contamination: float, generator: np.random.Generator) -> Flags:
    if not 0 <= contamination < 1:
        raise ValueError(f"contamination must be a share from 0 to below 1, not {contamination!r}.")
    return generator.permutation(n) < round(contamination * n)


def _slopes(rows: int, columns: int) -> Floats:
    return 1 / (1 + np.abs(np.subtract.outer(np.arange(rows), np.arange(columns))))


def _band(position: Floats, centre: Floats | float, width: float) -> Floats:
    return np.exp(-(((position - centre) / width) ** 2))


def _labelled(x: Floats, y: Floats, truth: pd.DataFrame, planted: Flags) -> Simulation:
    endog = pd.DataFrame(y, columns=default_labels("y", y.shape[1])).squeeze(axis=1)
    exog = pd.DataFrame(x, columns=truth.index, copy=False)
    return Simulation(endog, exog, truth, pd.Series(planted, name="outlier"))
