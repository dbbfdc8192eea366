"""The bootstrap for all models: random row weights, a refit, and the draws that result.

Rows are reweighted, never duplicated. No replicate can then lose a factor level, lose rank
or turn into an exact fit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from robreg.exceptions import DataError, ResamplingError
from robreg.inference.intervals import Draws
from robreg.inference.leverage import Leverage, linearised_ratio, refitted_ratios
from robreg.inference.parallel import Batch, replicate_all
from robreg.inference.row_sums import RowSums
from robreg.kernels.jit import Flags, Floats, Ints

MOST_FAILURES = 0.05
SWAY = 0.5  # symmetric weights are 1 plus or minus this

# Two positive values with the mean, variance and skewness of a row's count in a resample.
_LIGHT, _HEAVY = (3 - 5**0.5) / 2, (3 + 5**0.5) / 2
_HEAVY_CHANCE = (1 - _LIGHT) / (_HEAVY - _LIGHT)

_JACKKNIFE_PARTS = 50
_CALIBRATION_DRAWS = 200
_CALIBRATION_WORK = 2e8
_POOLS = 1024
_POOLINGS = 8
_CELLS_PER_BLOCK = 30_000
_CELLS_HELD = 1_000_000


@dataclass(frozen=True)
class Scheme:
    """Which rows share a weight: none, those of a cluster, or those of a block.

    Attributes
    ----------
    nobs : int
    groups : ndarray of int, (n,), optional
        Cluster codes 0, 1, ..., G - 1.
    block_length : int, optional
    crossed : ndarray of int, (n, ways - 1), optional
        The codes of further ways of clustering. Only `bootstrap` reads them.
    symmetric : bool
        Whether weights are ``1 ± SWAY``, for a test by random signs.
    """

    nobs: int
    groups: Ints | None = None
    block_length: int | None = None
    crossed: Ints | None = None
    symmetric: bool = False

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
            others = [] if self.crossed is None else self.crossed.max(axis=0) + 1
            return f"cluster bootstrap ({' x '.join(map(str, [self.n_units, *others]))} clusters)"
        if self.block_length is not None:
            return f"block bootstrap (length {self.block_length})"
        return "independent bootstrap"

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw `count` sets of row weights, (count, n)."""
        if self.symmetric:
            return 1 + SWAY * self.signs(rng, count)
        return np.where(self._toss(_HEAVY_CHANCE, rng, count), _HEAVY, _LIGHT)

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
class Blockwise:
    """A matrix too large to hold beside the data. `rows` computes some of its rows."""

    rows: Callable[[slice], Floats]
    shape: tuple[int, int]

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block's place and values."""
        step = _CELLS_PER_BLOCK // self.shape[1] + 1
        for start in range(0, self.shape[0], step):
            yield slice(start, start + step), self.rows(slice(start, start + step))

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        return np.concatenate([block for _, block in self.blocks()])


@dataclass(frozen=True, kw_only=True)
class Refit:
    """What a fit hands to the bootstrap.

    Attributes
    ----------
    solve : callable, optional
        From row weights (b, n) to estimates (b, equations, r), aligned with the full fit.
        A replicate that failed holds NaN. It must pickle, and be safe in threads. It multiplies
        the row weights by any sampling weights itself.
    influence : ndarray or Blockwise, (n, equations * r), optional
        The derivative of the estimate in each row's weight. If given, nothing is refitted: a
        replicate is the estimate plus ``(weights - 1) @ influence``.
    linearised : RowSums, optional
        In place of both, where the influence is cheaper to apply after the rows are summed.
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

    solve: Callable[[Floats], Floats] | None = None
    influence: Floats | Blockwise | None = None
    linearised: RowSums | None = None
    estimate: Floats
    origin: Floats | None = None
    cells: int = 0
    df_resid: float
    basis: Floats | None = None
    design: Leverage | None = None

    def deviations(self, prior: Floats) -> Floats:
        """Return how far row weights (b, n) move the estimate, by `solve` if there is one."""
        if self.solve is None:
            moves = (prior - 1) @ np.asarray(self.influence)
            return moves.reshape(len(prior), *self.estimate.shape)
        return self.solve(prior) - (self.estimate if self.origin is None else self.origin)


def bootstrap(
    refit: Refit,
    scheme: Scheme,
    *,
    reps: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    sample_weights: Floats | None = None,
) -> Draws:
    """Return the draws of a fit under `reps` sets of random weights.

    Raises
    ------
    ResamplingError
        If more than 5% of the replicates fail.
    """
    run = partial(_one_way, refit, reps, rng, n_jobs, sample_weights)
    if scheme.crossed is None:
        return run(scheme)
    codes = np.column_stack([scheme.units, scheme.crossed]).T
    ways = [run(replace(scheme, groups=way, crossed=None)) for way in codes]
    cells = codes[0]
    for way in codes[1:]:
        cells = np.unique(cells * (way.max() + 1) + way, return_inverse=True)[1]
    by_cell = run(replace(scheme, groups=cells, crossed=None))
    count = min(len(draws.deviations) for draws in [*ways, by_cell])
    total = np.sum([draws.deviations[:count] for draws in ways], axis=0)
    return replace(
        by_cell,
        deviations=_counted_once(total, by_cell.deviations[:count], len(ways)),
        influence=np.concatenate([draws.influence for draws in ways]),
        df=min(draws.df for draws in ways),
        scheme=scheme.description,
        failed=reps - count,
    )


def _counted_once(total: Floats, by_cell: Floats, ways: int) -> Floats:
    """Shrink the sum of several ways' draws, each of which holds the variance within cells.

    The covariance becomes that of `total` less ``ways - 1`` times that of `by_cell`, but in no
    direction less than the mean of the ways'. With more parameters than draws the directions
    cannot be told apart, so all shrink as the parameter that shrinks least.
    """

    def kept(share: Floats) -> Floats:
        return np.sqrt(np.maximum(1 - (ways - 1) * (1 / share.clip(1e-12, 1) - 1), 1 / ways))

    count, mean = len(total), total.mean(axis=0)
    both = np.concatenate([total - mean, by_cell - by_cell.mean(axis=0)]).reshape(2 * count, -1)
    size = np.sqrt(np.einsum("ij,ij->j", both, both))
    unit = both / np.where(size > 0, size, 1)
    if len(size) > count:
        return mean + (total - mean) * kept(np.einsum("ij,ij->j", *2 * [unit[:count]])).max()
    squares, vectors = np.linalg.eigh(unit.T @ unit)
    varying = squares > 1e-13 * squares.max(initial=0)
    white = unit[:count] @ (vectors[:, varying] / np.sqrt(squares[varying]))
    # On these axes both covariances are diagonal, and `share` of their sum is the total's.
    share, vectors = np.linalg.eigh(white.T @ white)
    axes = white @ vectors / np.sqrt(share.clip(1e-12))
    return total - (axes * (1 - kept(share)) @ (axes.T @ both[:count])).reshape(total.shape)


def _one_way(
    refit: Refit,
    reps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    sample_weights: Floats | None,
    scheme: Scheme,
) -> Draws:
    # The skewness that BCa needs survives pooling the units at random.
    parts = min(scheme.n_units, _JACKKNIFE_PARTS)
    part_of_row = (rng.permutation(scheme.n_units) % parts)[scheme.units]
    ratio: Floats | float = 1 - 1 / scheme.n_units
    if (linear := refit.linearised) is not None:
        played_down = linear.totals(part_of_row) * (_LIGHT - 1)
        del part_of_row
        jackknife, draws = linear.estimates(played_down), np.empty((reps, *refit.estimate.shape))
        for numbers, changes in _linear_draws(linear.totals, scheme, reps, rng):
            draws[numbers] = linear.estimates(changes)
        draws -= linear.estimates(0 * played_down[:1])
    elif (influence := refit.influence) is not None:
        if not isinstance(influence, Blockwise) or np.prod(influence.shape) <= _CELLS_HELD:
            influence = np.ascontiguousarray(influence).reshape(scheme.nobs, -1)
        shares = _linear_draws(partial(_totals, influence), scheme, reps, rng)
        draws = np.concatenate([part for _, part in shares]).reshape(reps, *refit.estimate.shape)
        jackknife = -_totals(influence, part_of_row).reshape(parts, *refit.estimate.shape)
        if refit.design is not None:
            units = scheme.units if scheme.dependent else None
            ratio = linearised_ratio(refit.design, sample_weights, units)
    else:
        jobs: list[tuple[Batch, int]] = [
            (partial(_draw, refit.deviations, scheme), reps),
            (partial(_play_down, refit.deviations, part_of_row), parts),
        ]
        if refit.design is not None:
            work = refit.design.z.size * len(refit.design.z) + 1
            count = int(np.clip(_CALIBRATION_WORK / work, 8, _CALIBRATION_DRAWS))
            jobs.append((partial(_ratios, refit.design, sample_weights, scheme), count))
        draws, jackknife, *ratios = replicate_all(jobs, cells=refit.cells, rng=rng, n_jobs=n_jobs)
        ratio = ratios[0].mean(axis=0) if ratios else ratio
    good = _succeeded(draws)
    if (failed := reps - int(good.sum())) > MOST_FAILURES * reps:
        raise ResamplingError(
            f"{failed} of {reps} replicates failed, more than the {MOST_FAILURES:.0%} "
            "allowed. The data barely determine this model: use fewer predictors or "
            "components, or more rows."
        )
    draws = draws[good] if failed else draws
    draws /= np.sqrt(np.where(ratio > 1e-6, ratio, 1.0))
    jackknife = jackknife[_succeeded(jackknife)]
    effective = float(scheme.n_units)
    if sample_weights is not None:  # Kish's effective number of units
        totals = np.bincount(scheme.units, sample_weights)
        effective = totals.sum() ** 2 / (totals @ totals)
    return Draws(
        coordinates=refit.estimate,
        deviations=draws,
        influence=jackknife.mean(axis=0) - jackknife,
        basis=refit.basis,
        df=float(max(min(refit.df_resid, effective - 1), 1)),
        scheme=scheme.description,
        reps=reps,
        failed=failed,
    )


def _linear_draws(
    totals_of: Callable[[Ints], Floats], scheme: Scheme, reps: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats]]:
    """Yield replicates' numbers and their changes in sums over rows, with no weight for each row.

    Independent units may share a weight at random: their pool's total has, on average, their
    covariance and skewness. Each share of the replicates has other pools, and another offset of
    the blocks.
    """

    def pooled(turn: int) -> Floats:
        units = scheme.units
        if scheme.block_length is not None:
            offset = turn * scheme.block_length // _POOLINGS
            units = (np.arange(scheme.nobs) + offset) // scheme.block_length
        if scheme.n_units > _POOLS:
            units = rng.integers(_POOLS, size=scheme.n_units + 1)[units]
        return totals_of(units)

    def drawn(totals: Floats, count: int) -> Floats:
        prior = Scheme(len(totals), symmetric=scheme.symmetric).weights(rng, count)
        return np.subtract(prior, 1, out=prior) @ totals

    steady = pooled(0) if scheme.block_length is None and scheme.n_units <= _POOLS else None
    for turn, numbers in enumerate(np.array_split(np.arange(reps), min(_POOLINGS, reps))):
        yield numbers, drawn(pooled(turn) if steady is None else steady, len(numbers))


def _totals(values: Floats | Blockwise, codes: Ints) -> Floats:
    """Return the sums of the rows of `values` that share a code."""
    from scipy import sparse

    if isinstance(values, Blockwise):
        totals = np.zeros((codes.max() + 1, values.shape[1]))
        for rows, block in values.blocks():
            part = _totals(block, codes[rows])
            totals[: len(part)] += part
        return totals
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))) @ values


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


def _ratios(
    design: Leverage,
    sample_weights: Floats | None,
    scheme: Scheme,
    rng: np.random.Generator,
    numbers: range,
) -> Floats:
    return refitted_ratios(design, sample_weights, scheme.weights(rng, len(numbers)))
