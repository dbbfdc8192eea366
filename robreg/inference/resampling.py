"""The bootstrap for all models: random row weights, a refit, and the draws that result.

Rows are reweighted, never duplicated. No replicate can then lose a factor level, lose rank
or turn into an exact fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from robreg.estimators.core import geometry
from robreg.exceptions import DataError, ResamplingError
from robreg.inference.intervals import Draws
from robreg.inference.parallel import Batch, replicate_all
from robreg.kernels.jit import Flags, Floats, Ints

MOST_FAILURES = 0.05

# Two positive values with the mean, variance and skewness of a row's count in a resample.
_LIGHT, _HEAVY = (3 - 5**0.5) / 2, (3 + 5**0.5) / 2
_HEAVY_CHANCE = (1 - _LIGHT) / (_HEAVY - _LIGHT)

_JACKKNIFE_PARTS = 50
_CALIBRATION_DRAWS = 200
_CALIBRATION_WORK = 2e8


@dataclass(frozen=True)
class Scheme:
    """Which rows share a weight: none, those of a cluster, or those of a block.

    Attributes
    ----------
    nobs : int
    groups : ndarray of int, (n,), optional
        Cluster codes 0, 1, ..., G - 1.
    block_length : int, optional
    """

    nobs: int
    groups: Ints | None = None
    block_length: int | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.block_length is not None:
            raise ValueError("Give groups or block_length, not both.")
        if self.groups is not None and self.n_units < 2:
            raise DataError("groups has one cluster only; a cluster bootstrap needs at least 2.")
        if self.block_length is not None and not 1 <= self.block_length <= self.nobs // 2:
            raise ValueError(
                f"block_length must be from 1 to {self.nobs // 2}, half the number of rows; "
                f"got {self.block_length}."
            )

    @property
    def n_units(self) -> int:
        """The number of independent units: rows, clusters or blocks."""
        if self.groups is not None:
            return int(self.groups.max()) + 1
        return -(-self.nobs // (self.block_length or 1))

    @property
    def dependent(self) -> bool:
        """Whether some rows share a unit."""
        return self.n_units < self.nobs

    @property
    def units(self) -> Ints:
        """Each row's unit, (n,)."""
        if self.groups is not None:
            return self.groups
        return np.arange(self.nobs) // (self.block_length or 1)

    @property
    def description(self) -> str:
        """The scheme in words."""
        if self.groups is not None:
            return f"cluster bootstrap ({self.n_units} clusters)"
        if self.block_length is not None:
            return f"block bootstrap (length {self.block_length})"
        return "independent bootstrap"

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw `count` sets of row weights, (count, n)."""
        return _LIGHT + (_HEAVY - _LIGHT) * self._toss(_HEAVY_CHANCE, rng, count)

    def signs(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw `count` sets of row signs, (count, n), for a wild bootstrap."""
        return 1.0 - 2.0 * self._toss(0.5, rng, count)

    def _toss(self, chance: float, rng: np.random.Generator, count: int) -> Flags:
        heads = rng.random((count, self.n_units + (self.block_length is not None))) < chance
        if self.groups is not None:
            return heads.take(self.groups, axis=1)
        if self.block_length is None:
            return heads
        offsets = rng.integers(self.block_length, size=(count, 1))
        return np.take_along_axis(heads, (np.arange(self.nobs) + offsets) // self.block_length, 1)


@dataclass(frozen=True)
class Leverage:
    """A weighted regression whose coefficients behave like an equation's parameters.

    Attributes
    ----------
    z : ndarray, (p, n)
        The standardised regressors.
    weights : ndarray, (n,)
    zero : ndarray, (p,), optional
        If the parameters begin with an intercept, the value of z at which it is taken.
    """

    z: Floats
    weights: Floats
    zero: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class Refit:
    """What a fit hands to the bootstrap.

    Attributes
    ----------
    solve : callable
        From row weights (b, n) to estimates (b, equations, r), aligned with the full fit.
        A replicate that failed holds NaN. It must pickle, and be safe in threads.
    estimate : ndarray, (equations, r)
        The full fit.
    origin : ndarray, (equations, r), optional
        What `solve` gives for equal weights, if that is not quite the estimate.
    cells : int
        The size of the data that one replicate works on.
    df_resid : float
        The degrees of freedom of the t distribution, for independent rows.
    basis : ndarray, (r, m), optional
        If given, estimates are coordinates, and an equation's parameters are
        ``coordinates @ basis``.
    design : Leverage, optional
        If given, the draws are corrected for its leverage.
    """

    solve: Callable[[Floats], Floats]
    estimate: Floats
    origin: Floats | None = None
    cells: int
    df_resid: float
    basis: Floats | None = None
    design: Leverage | None = None


def bootstrap(
    refit: Refit, scheme: Scheme, *, reps: int, rng: np.random.Generator, n_jobs: int | None = None
) -> Draws:
    """Refit under `reps` sets of random weights.

    Raises
    ------
    ResamplingError
        If more than 5% of the replicates fail.
    """
    # The skewness that BCa needs survives pooling the units at random.
    parts = min(scheme.n_units, _JACKKNIFE_PARTS)
    part_of_row = (rng.permutation(scheme.n_units) % parts)[scheme.units]
    jobs: list[tuple[Batch, int]] = [
        (partial(_draw, refit.solve, scheme), reps),
        (partial(_play_down, refit.solve, part_of_row), parts),
    ]
    if refit.design is not None:
        work = refit.design.z.size * len(refit.design.z)
        count = int(np.clip(_CALIBRATION_WORK / work, 8, _CALIBRATION_DRAWS))
        jobs.append((partial(_variance_ratios, refit.design, scheme), count))
    draws, jackknife, *ratios = replicate_all(jobs, cells=refit.cells, rng=rng, n_jobs=n_jobs)
    draws, failed = drop_failures(draws)
    jackknife = jackknife[_succeeded(jackknife)]

    ratio = ratios[0].mean(axis=0) if ratios else 1 - 1 / scheme.n_units
    draws -= refit.estimate if refit.origin is None else refit.origin
    draws /= np.sqrt(np.where(ratio > 1e-6, ratio, 1.0))
    return Draws(
        coordinates=refit.estimate,
        deviations=draws,
        influence=jackknife.mean(axis=0) - jackknife,
        basis=refit.basis,
        df=float(max(min(refit.df_resid, scheme.n_units - 1), 1)),
        scheme=scheme.description,
        reps=reps,
        failed=failed,
    )


def drop_failures(replicates: Floats) -> tuple[Floats, int]:
    """Return the finite replicates and the count of the others, or raise if they are many."""
    good = _succeeded(replicates)
    failed = int(len(good) - good.sum())
    if failed > MOST_FAILURES * len(good):
        raise ResamplingError(
            f"{failed} of {len(good)} replicates failed, more than the {MOST_FAILURES:.0%} "
            "allowed. The data barely determine this model: use fewer predictors or "
            "components, or more rows."
        )
    return (replicates[good] if failed else replicates), failed


def _succeeded(replicates: Floats) -> Flags:
    return np.asarray(np.isfinite(replicates.reshape(len(replicates), -1)).all(axis=1))


def _draw(
    solve: Callable[[Floats], Floats], scheme: Scheme, rng: np.random.Generator, numbers: range
) -> Floats:
    return solve(scheme.weights(rng, len(numbers)))


def _play_down(
    solve: Callable[[Floats], Floats], part_of_row: Ints, _: np.random.Generator, numbers: range
) -> Floats:
    return solve(np.where(part_of_row == np.array(numbers)[:, None], _LIGHT, 1.0))


def _variance_ratios(
    design: Leverage, scheme: Scheme, rng: np.random.Generator, numbers: range
) -> Floats:
    """Return draws whose mean is the bootstrap's variance over the true one, for least squares.

    Residuals are too small where leverage is high, so a coefficient that rests on a few rows or
    clusters would get too small an error. With equal error variances the bootstrap's expected
    variance is E[(X'WX)⁻¹ X'W²X (X'WX)⁻¹] - (X'X)⁻¹.
    """
    whiten = geometry.factorise(geometry.moments_of(design.z, design.weights))[1]
    coefficients = whiten.T[1:]
    if design.zero is not None:
        coefficients = np.vstack([whiten @ np.append(1.0, design.zero), coefficients])
    prior = scheme.weights(rng, len(numbers))
    bread, meat = (
        whiten
        @ geometry.moments_of_each(design.z, weights)
        @ whiten.T
        * (weights.sum(axis=1) / design.weights.sum())[:, None, None]
        for weights in (prior * design.weights, prior**2 * design.weights)
    )
    reach = coefficients @ np.linalg.inv(bread)
    return (reach @ meat * reach).sum(axis=2) / (coefficients**2).sum(axis=1) - 1
