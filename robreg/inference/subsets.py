"""Subsets of the rows to fit again, and what those refits add to the draws.

A refit to a share f of the rows differs from the full fit by d. The mean square of d, times
f / (1 - f), estimates the variance of the estimate, the jumps of its choices included: this is the
delete-d jackknife of Shao and Wu (1989). A few refits make a noisy estimate, so the influence
function serves as a control variate, and the refits need only supply what it fails to predict.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.cutoffs import QUARTILE, chi2_quantile
from robreg.inference.intervals import Draws
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats, Ints


@dataclass(frozen=True)
class Subsets:
    """Which rows each refit holds, (b, n). Each leaves out one of so many `folds`."""

    held: Flags
    folds: int

    @classmethod
    def draw(
        cls,
        units: Ints,
        folds: int,
        count: int,
        rng: np.random.Generator,
        strata: Floats | Flags | None = None,
    ) -> Subsets:
        """Deal the `units`, (n,), into folds at random, as often as fills `count` subsets.

        Any `strata`, (n,), are dealt evenly over the folds.
        """
        stratum = np.zeros(units.max() + 1)
        if strata is not None:
            np.maximum.at(stratum, units, strata)
        folds = min(folds, len(stratum))
        repeats = 1 if folds == len(stratum) else max(count // folds, 1)
        keys = stratum + rng.random((repeats, len(stratum)))
        splits = keys.argsort().argsort()[:, units] % folds
        return cls(np.array([split != fold for split in splits for fold in range(folds)]), folds)


def combined(
    linear: Draws,
    fit: Linearisation,
    subsets: Subsets,
    differences: Floats,
    rng: np.random.Generator,
) -> Draws:
    """Return the `linear` draws of a fit, with what the refits show that they miss.

    A residual r is a refit's difference less what the influence function predicts of it. Each draw
    gains a random combination of them, so that its covariance V becomes V + mean(r r'). An
    influence function that is not complete is first scaled up to fit the differences.

    Parameters
    ----------
    differences : ndarray, (b, equations, m)
        Each refit's estimate less the full fit's. NaN if it failed.
    """
    succeeded = np.isfinite(differences).all(axis=(1, 2))
    held, folds = subsets.held[succeeded], subsets.folds
    linear = replace(linear, refits=len(differences), failed=int(np.sum(~succeeded)))
    if not len(held) or not fit.estimate.size:
        return linear
    # As in least squares, residuals shrink and variances grow with the parameters for each row.
    saturation = min(fit.n_fitted / held.shape[1], (1 - 1 / folds) / 2)
    predicted = fit.moves(held * folds / (folds - 1) - 1) * np.sqrt((folds - 1) / (1 - saturation))
    observed = differences[succeeded] * np.sqrt(folds - 1 - folds * saturation)
    slope = 1.0 if fit.complete else max(_slope(observed, predicted), 1.0)
    residuals = (observed - slope * predicted) / np.sqrt(len(held))
    errors = slope * linear.standard_errors()
    if not fit.complete:
        residuals *= _stretch(errors, residuals, folds)

    df = _degrees_of_freedom(errors, linear.df, residuals, folds)
    partial = fit.basis is not None and len(fit.basis) < linear.width
    scaled = replace(linear, deviations=slope * linear.deviations, df=df, rests_on_refits=partial)
    # Draws are saved without the rows, and a refit's own residual can spell out one that it lacked.
    rotation = np.linalg.qr(rng.standard_normal((len(held), len(held))))[0]
    multipliers = rng.standard_normal((linear.reps, len(held)))
    return scaled.plus(multipliers, np.tensordot(rotation, residuals, 1))


def _slope(observed: Floats, predicted: Floats) -> float:
    """Return the least-squares slope through the origin, with an equal say for each parameter."""
    size = np.sum(observed**2 + predicted**2, axis=0)
    weighted = np.divide(predicted, size, out=np.zeros_like(predicted), where=size > 0)
    return float(np.vdot(weighted, observed) / (np.vdot(weighted, predicted) or 1.0))


def _stretch(errors: Floats, residuals: Floats, folds: int) -> Floats:
    """Return the factors, 1 or more, that bring a refit's jump within the 90% interval.

    Where two solutions compete, few refits may find the second. Their mean square then understates
    the distance to it, though it may be the population's. A jump is a residual of more than four
    standard errors, as the median residual gives those.
    """
    squares = len(residuals) * residuals**2
    variances = errors.reshape(residuals.shape[1:]) ** 2
    ordered = np.sort(squares, axis=0)
    added = squares.mean(axis=0)
    largest = ordered[-1 - len(ordered) // 20] / (folds - 1)  # of many, 5% may stay outside
    jumped = largest > 4**2 * (variances + ordered[len(ordered) // 2] / QUARTILE**2)
    needed = largest / chi2_quantile(0.9, 1) - variances
    return np.sqrt(
        np.divide(needed, added, out=np.ones_like(added), where=jumped & (needed > added))
    )


def _degrees_of_freedom(errors: Floats, df: float, residuals: Floats, folds: int) -> float:
    """Return Satterthwaite's degrees of freedom of the variances, as a harmonic mean of them.

    A variance that comes from a jump in one or two refits has few.
    """
    squares = residuals.reshape(len(residuals), -1) ** 2
    total = errors**2 + squares.sum(axis=0)
    if not total.any():
        return df
    shares = squares[:, total > 0] / total[total > 0]
    added, count = shares.sum(axis=0), len(shares)
    if_normal = added**2 / max(count - count / folds, 1)
    observed = count * shares.var(axis=0) / 2
    return min(df, float(1 / np.mean((1 - added) ** 2 / df + np.maximum(if_normal, observed))))
