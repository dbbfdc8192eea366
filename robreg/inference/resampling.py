"""Influence functions, and draws from them by the multiplier bootstrap of Mammen (1993).

A draw is the sum of the rows' influences, each times a random multiplier that the rows of a
cluster or block share. Nothing is fitted again; see `subsets` for what refits add.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robreg.core.geometry import row_blocks
from robreg.exceptions import DataError
from robreg.inference.intervals import Draws
from robreg.inference.leverage import Leverage, hat_values, variance_ratio
from robreg.kernels.jit import Flags, Floats, Ints

SANDWICHES = ("HC0", "HC1", "HC2", "HC3")

# Two positive values with the mean, variance and skewness of a row's count in a resample.
_LIGHT = (3 - 5**0.5) / 2
_HEAVY = (3 + 5**0.5) / 2
_HEAVY_CHANCE = (1 - _LIGHT) / (_HEAVY - _LIGHT)

_JACKKNIFE_PARTS = 50
_POOLS = 1024
_OFFSETS = 8
_CELLS_HELD = 1_000_000


@dataclass(frozen=True)
class Scheme:
    """Which rows share a weight: none, those of a cluster, or those of a block.

    Attributes
    ----------
    nobs : int
    groups : ndarray of int, (n,), optional
        Cluster codes 0, 1, ..., G - 1. With `block_length` they are periods, in their order.
    block_length : int, optional
        The number of consecutive rows, or periods, in a block.
    crossed : ndarray of int, (n, ways - 1), optional
        The codes of further ways of clustering, each with no fewer clusters than the last.
    """

    nobs: int
    groups: Ints | None = None
    block_length: int | None = None
    crossed: Ints | None = None

    def __post_init__(self) -> None:
        if self.block_length is not None and not 1 <= self.block_length <= self._length // 2:
            raise ValueError(
                f"block_length must be from 1 to {self._length // 2}, half the number of rows; "
                f"got {self.block_length}."
            )
        if self.groups is not None and self.n_units < 2:
            raise DataError("groups has one cluster only; a cluster bootstrap needs at least 2.")

    @property
    def _length(self) -> int:
        return self.nobs if self.groups is None else int(self.groups.max()) + 1

    @property
    def n_units(self) -> int:
        """The number of independent units: rows, clusters or blocks."""
        return -(-self._length // (self.block_length or 1))

    @property
    def dependent(self) -> bool:
        """Whether some rows share a unit."""
        return self.n_units < self.nobs

    @property
    def units(self) -> Ints:
        """Each row's unit, (n,)."""
        return self.shifted(0)

    def shifted(self, offset: Any) -> Ints:
        """Return each row's unit, (..., n), if blocks start `offset` rows or periods early."""
        places = np.arange(self.nobs) if self.groups is None else self.groups
        return places if self.block_length is None else (places + offset) // self.block_length

    @property
    def description(self) -> str:
        """The scheme in words."""
        if self.block_length is not None:
            periods = "" if self.groups is None else " periods, Driscoll-Kraay"
            return f"block bootstrap (length {self.block_length}{periods})"
        if self.groups is not None:
            others = [] if self.crossed is None else self.crossed.max(axis=0) + 1
            return f"cluster bootstrap ({' x '.join(map(str, [self.n_units, *others]))} clusters)"
        return "independent bootstrap"

    def weights(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw `count` sets of row weights, (count, n)."""
        return np.where(self._toss(_HEAVY_CHANCE, rng, count), _HEAVY, _LIGHT)

    def signs(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw `count` sets of row signs, (count, n), for a wild bootstrap."""
        return 1.0 - 2.0 * self._toss(0.5, rng, count)

    def _toss(self, chance: float, rng: np.random.Generator, count: int) -> Flags:
        heads = rng.random((count, self.n_units + (self.block_length is not None))) < chance
        if self.block_length is None:
            return heads if self.groups is None else heads.take(self.groups, axis=1)
        offsets = rng.integers(self.block_length, size=(count, 1))
        return np.take_along_axis(heads, self.shifted(offsets), 1)


@dataclass(frozen=True)
class Blockwise:
    """A matrix too large to hold beside the data. `rows` computes some of its rows."""

    rows: Callable[[slice], Floats]
    shape: tuple[int, int]

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block's place and values."""
        return ((rows, self.rows(rows)) for rows in row_blocks(*self.shape))

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        return np.concatenate([block for _, block in self.blocks()])


@dataclass(frozen=True, kw_only=True)
class Linearisation:
    """An estimate with its influence function.

    Attributes
    ----------
    estimate : ndarray, (equations, m)
    influence : ndarray or Blockwise, (n, equations * r)
        The derivative of the estimate in the log of each row's weight.
    df_resid : float
        The degrees of freedom of the t distribution, for independent rows.
    basis : ndarray, (r, m), optional
        If given, the influence is on coordinates, which times this are an equation's parameters.
    design : Leverage, optional
        If given, the draws are corrected for its leverage.
    complete : bool
        False if the influence holds fixed a part of the fit that varies even in large samples.
    """

    estimate: Floats
    influence: Floats | Blockwise
    df_resid: float
    basis: Floats | None = None
    design: Leverage | None = None
    complete: bool = True

    @property
    def n_fitted(self) -> int:
        """The number of regressors in the `design`, with its constant."""
        return 0 if self.design is None else len(self.design.z) + 1

    def held(self) -> Linearisation:
        """Return this with its influence computed once, unless that far outweighs the data."""
        rows, width = self.influence.shape
        if rows * width > _CELLS_HELD and width > 2 * self.n_fitted:
            return self
        return replace(self, influence=np.ascontiguousarray(self.influence))

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of rows, and their influence."""
        whole = self.influence
        yield from whole.blocks() if isinstance(whole, Blockwise) else [(slice(None), whole)]

    def moves(self, changes: Floats) -> Floats:
        """Return how `changes` in the rows' weights, (b, n), move the estimate: (b, *its shape)."""
        moves = sum(changes[:, rows] @ block for rows, block in self.blocks())
        return self.as_parameters(np.asarray(moves))

    def as_parameters(self, influence: Floats) -> Floats:
        """Turn rows of influence, (b, equations * r), into (b, equations, m)."""
        influence = influence.reshape(len(influence), len(self.estimate), -1)
        return influence if self.basis is None else influence @ self.basis

    def totals(self, codes: Ints, factors: Floats) -> Floats:
        """Return the sums of influence times `factors`, (n,), over rows that share a code."""
        from scipy import sparse

        totals = np.zeros((codes.max() + 1, self.influence.shape[1]))
        for rows, block in self.blocks():
            part = sparse.csc_array((factors[rows], codes[rows], np.arange(len(block) + 1))) @ block
            totals[: len(part)] += part
        return totals


def bootstrap(
    fit: Linearisation,
    scheme: Scheme,
    *,
    reps: int,
    rng: np.random.Generator,
    sample_weights: Floats | None = None,
    sandwich: str | None = None,
) -> Draws:
    """Return `reps` draws of the linearised estimate.

    For independent rows, their covariance can be exactly that of one of the `SANDWICHES`.
    """
    if scheme.crossed is None:
        return _one_way(fit, scheme, reps, rng, sample_weights, sandwich)
    codes = np.column_stack([scheme.units, scheme.crossed]).T
    cells = codes[0]
    for way in codes[1:]:
        cells = np.unique(cells * (way.max() + 1) + way, return_inverse=True)[1]
    *ways, by_cell = (
        _one_way(fit, Scheme(scheme.nobs, way), reps, rng, sample_weights, None)
        for way in [*codes, cells]
    )
    return replace(
        by_cell,
        deviations=_counted_once(np.array([it.deviations for it in ways]), by_cell.deviations),
        influence=np.concatenate([draws.influence for draws in ways]),
        df=min(draws.df for draws in ways),
        scheme=scheme.description,
    )


def _counted_once(ways: Floats, by_cell: Floats) -> Floats:
    """Add up several ways' draws, and shrink the sum so that the variance in cells counts once.

    With two ways the covariance is V1 + V2 - V12 (Cameron, Gelbach and Miller, 2011), but along
    none of its axes less than either way's own. With more parameters than draws the axes cannot be
    told apart, so all parameters shrink as the one that shrinks least.
    """

    def kept(to_axes: Callable[[Floats], Floats]) -> Floats:
        whole, within, *each = (np.sum(to_axes(it) ** 2, axis=0) for it in (total, cells, *parts))
        wanted = np.maximum(whole - (len(parts) - 1) * within, np.max(each, axis=0))
        return np.sqrt(np.minimum(wanted / np.maximum(whole, 1e-300), 1.0))

    parts = ways.reshape(*ways.shape[:2], -1)
    cells = by_cell.reshape(len(by_cell), -1)
    total = parts.sum(axis=0)
    size = np.sqrt(np.sum(total**2 + cells**2, axis=0)) + 1e-300
    if len(size) > len(total):
        return ways.sum(axis=0) * kept(lambda draws: draws / size).max()
    both = np.vstack([total, cells]) / size
    squares, vectors = np.linalg.eigh(both.T @ both)
    varying = squares > 1e-13 * squares.max(initial=0)
    whiten = vectors[:, varying] / np.sqrt(squares[varying]) / size[:, None]
    # On these axes the covariances of the sum and within cells are both diagonal.
    share, vectors = np.linalg.eigh((total @ whiten).T @ (total @ whiten))
    to_axes = whiten @ vectors / np.sqrt(share.clip(1e-12))
    axes = total @ to_axes
    surplus = axes * (1 - kept(lambda draws: draws @ to_axes)) @ (axes.T @ total)
    return (total - surplus).reshape(by_cell.shape)


def _one_way(
    fit: Linearisation,
    scheme: Scheme,
    reps: int,
    rng: np.random.Generator,
    sample_weights: Floats | None,
    sandwich: str | None,
) -> Draws:
    design = fit.design
    factors = np.ones(scheme.nobs)
    ratio: Floats | float = 1 - 1 / scheme.n_units
    if sandwich is not None:
        factors = _sandwich_factors(fit, sample_weights, sandwich)
        ratio = 1.0
    elif design is not None:
        factors /= np.sqrt(1 - design.absorbed)
        ratio = variance_ratio(design, sample_weights, scheme.units if scheme.dependent else None)
    draws, totals = multiplier_draws(fit, scheme, reps, rng, factors)
    if sandwich is not None and draws.shape[1] < reps:
        draws = _with_exact_covariance(draws, fit, factors)
    # The skewness that BCa needs survives pooling the units at random.
    parts = np.array_split(rng.permutation(totals), min(len(totals), _JACKKNIFE_PARTS))
    skewness = np.array([part.sum(axis=0) for part in parts])
    effective = float(scheme.n_units)
    if sample_weights is not None:  # Kish's effective number of units
        masses = np.bincount(scheme.units, sample_weights)
        effective = masses.sum() ** 2 / (masses @ masses)
    equations = len(fit.estimate)
    return Draws(
        center=fit.estimate,
        deviations=draws.reshape(reps, equations, -1) / np.sqrt(np.where(ratio > 1e-6, ratio, 1.0)),
        influence=(skewness - skewness.mean(axis=0)).reshape(len(skewness), equations, -1),
        basis=fit.basis,
        df=float(max(min(fit.df_resid, effective - 1), 1)),
        scheme=scheme.description if sandwich is None else f"{sandwich} sandwich",
    )


def multiplier_draws(
    fit: Linearisation,
    scheme: Scheme,
    reps: int,
    rng: np.random.Generator,
    factors: Floats,
    *,
    signs: bool = False,
) -> tuple[Floats, Floats]:
    """Return sums, (reps, equations * r), of the units' influence times multipliers or `signs`.

    With them come the units' totals. Many units are pooled at random, since a pool's total has on
    average their covariance and skewness. Each share of the draws has another offset of the blocks.
    """
    length, draws = scheme.block_length or 1, []
    for turn, share in enumerate(shares := np.array_split(np.arange(reps), min(length, _OFFSETS))):
        units = scheme.shifted(turn * length // len(shares))
        if scheme.n_units > _POOLS:
            units = rng.integers(_POOLS, size=scheme.n_units + 1)[units]
        totals = fit.totals(units, factors)
        pools, count = Scheme(len(totals)), len(share)
        draws.append((pools.signs(rng, count) if signs else pools.weights(rng, count) - 1) @ totals)
    return np.concatenate(draws), totals


def _sandwich_factors(fit: Linearisation, sample_weights: Floats | None, kind: str) -> Floats:
    """Return the factors of the rows' influence, (n,), of MacKinnon and White (1985)."""
    hats = np.full(fit.influence.shape[0], 1 / (fit.df_resid + 1))
    if fit.design is not None:
        hats = hat_values(fit.design, sample_weights)
    if kind == "HC1":
        return np.full(len(hats), np.sqrt(1 + hats.sum() / max(fit.df_resid, 1)))
    # A row that alone determines a coefficient has no residual to enlarge.
    return np.where(hats < 1 - 1e-8, 1 - hats, 1.0) ** -{"HC0": 0, "HC2": 0.5, "HC3": 1}[kind]


def _with_exact_covariance(draws: Floats, fit: Linearisation, factors: Floats) -> Floats:
    """Return the draws, transformed so that their covariance has no simulation error."""
    root = np.zeros((draws.shape[1],) * 2)
    for rows, block in fit.blocks():
        root = np.asarray(np.linalg.qr(np.vstack([root, block * factors[rows, None]]), mode="r"))
    white, own = np.linalg.qr(np.column_stack([np.ones(len(draws)), draws]))
    signs = np.copysign(1, own.diagonal()[1:] * root.diagonal())
    return white[:, 1:] * signs @ root * np.sqrt(len(draws) - 1)
