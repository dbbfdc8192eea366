"""The cleaner: it replaces the spikes in spectra, and fills the missing cells of any table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core.geometry import evenly
from robreg.estimators.core.principal_axes import Decomposer
from robreg.estimators.core.row_space import lengths_of, middle
from robreg.kernels.cells import mend
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.order import LARGEST

# A spike is this many times its column's roughness, and so many times all but one neighbour.
HEIGHT = 8.0
ISOLATION = 4.0
# Spectra have this many columns, and their roughness is at most this share of their spread.
FEWEST_COLUMNS = 40
ROUGHEST = 0.5

_RANKS: tuple[int, ...] = (0, 1, 2, 4, 8, 12, 16, 20, 20, 20)
_GLANCE = 32  # rows
_MOST_ROWS = 2_000
_UNLIKE = 5.0
_REACH = 3.0


@dataclass(frozen=True, kw_only=True)
class Cleaner:
    """What sound rows look like: a few components, and along a spectrum a smooth remainder.

    Attributes
    ----------
    center : ndarray, (p,)
    scale : ndarray, (p,)
        Each column's roughness if it is in the curve, and else its spread.
    curve : ndarray of int, (c,)
        The columns that form a spectrum, and so can have spikes. None do in an ordinary table.
    vectors : ndarray, (k, p)
        The orthonormal components of the scaled columns.
    ridge : ndarray, (k,)
        The variance of the remainder over that of each component.
    height : float
        How many scales tall a spike is; infinite if only missing cells are filled.
    n_replaced, n_filled : int
        The numbers of spikes, and of missing cells, in the training rows.
    """

    center: Floats
    scale: Floats
    curve: Ints
    vectors: Floats
    ridge: Floats
    height: float
    n_replaced: int = 0
    n_filled: int = 0

    def clean(self, x: Floats) -> tuple[Floats, Flags]:
        """Return rows `x`, (m, p), mended, and which cells changed. `x` itself if none did."""
        gaps, values = np.zeros(x.shape, dtype=bool), np.empty(x.shape)
        model = self.center, self.scale, self.curve, self.vectors, self.ridge
        if not mend(x, *model, self.height, ISOLATION, gaps, values):
            return x, gaps
        np.copyto(values, x, where=~gaps)
        return values, gaps


def fit_cleaner(x: Floats, *, replaces: bool, fills: bool) -> tuple[Cleaner | None, Floats]:
    """Return a cleaner for rows like `x`, (n, p), or None if none is needed; and `x` cleaned."""
    n, p = x.shape
    if not fills and not (replaces and p >= FEWEST_COLUMNS):
        return None, x
    with np.errstate(over="ignore", invalid="ignore"):
        order = np.argsort((np.nan_to_num(x) if fills else x) @ np.sin(np.arange(1.0, p + 1)))
        rows = x if fills else x[order[evenly(n, min(n, _GLANCE))]]
        cleaner = _describe(rows, replaces)
        if not fills and not len(cleaner.curve):
            return None, x
        ranks = _RANKS[-1:]
        cleaned, gaps = cleaner.clean(rows)
        if fills or np.count_nonzero(gaps) > 1:
            rows, ranks = x[order[evenly(n, min(n, _MOST_ROWS))]], _RANKS[1:]
            cleaner = cleaner if fills else _describe(rows, replaces)
            cleaned = cleaner.clean(rows)[0]
        for rank in ranks:
            cleaner = _with_components(cleaner, cleaned, rank)
            if len(ranks) > 1:
                cleaned = cleaner.clean(rows)[0]
    cleaned, gaps = cleaner.clean(x)
    filled = int(np.count_nonzero(np.isnan(x))) if fills else 0
    replaced = int(np.count_nonzero(gaps)) - filled
    return replace(cleaner, n_replaced=replaced, n_filled=filled), cleaned


def _describe(x: Floats, replaces: bool) -> Cleaner:
    p = x.shape[1]
    columns = np.array(x.T, order="C")
    center = _quantile(columns.copy(), 0.5)
    columns -= center[:, None]
    spread = _quantile(np.abs(columns), 0.75)
    scale = np.where(spread > 0, spread, np.nanmax(np.abs(columns), axis=1))
    curve = np.flatnonzero(spread > 0)
    if len(curve) >= FEWEST_COLUMNS:
        alike = np.abs(np.diff(np.log(spread[curve]))) < np.log(_UNLIKE)
        curve = curve[np.append(alike, False) | np.append(False, alike)]
    rough = spread[curve]
    if len(curve) >= FEWEST_COLUMNS:
        padded = columns[np.concatenate([curve[1:2], curve, curve[-2:-1]])]
        rough = _quantile(np.abs(padded[1:-1] - (padded[2:] + padded[:-2]) / 2), 0.75)
    if rough.sum() < ROUGHEST * spread[curve].sum():
        scale[curve] = np.maximum(rough, 1e-6 * spread[curve])
    else:
        curve = curve[:0]
    return Cleaner(
        center=center,
        scale=np.where(scale > 0, scale, 1.0),
        curve=curve,
        vectors=np.empty((0, p)),
        ridge=np.empty(0),
        height=HEIGHT if replaces else np.inf,
    )


def _quantile(columns: Floats, share: float) -> Floats:
    """Return a quantile of each of `columns`, (p, n), apart from NaN. It sorts them."""
    columns.sort(axis=1)
    counts = np.count_nonzero(columns == columns, axis=1)
    return columns[np.arange(len(columns)), (share * (counts - 1)).astype(int)]


def _with_components(cleaner: Cleaner, x: Floats, rank: int) -> Cleaner:
    n, p = x.shape
    z = ((x - cleaner.center) / cleaner.scale).clip(-LARGEST, LARGEST)
    lengths = lengths_of(z)
    reach = _REACH * middle(lengths) or 1.0
    z *= (reach / np.maximum(lengths, reach))[:, None]
    axes = Decomposer(z).axes(np.ones(n, dtype=bool), min(rank, n // 2, p // 2))
    variances = axes.variances
    noise = max(z.var(axis=0, ddof=1).sum() - variances.sum(), 0) / (p - len(variances))
    return replace(
        cleaner,
        center=cleaner.center + axes.center * cleaner.scale,
        vectors=np.array(axes.vectors, order="C"),
        ridge=np.maximum(noise / variances, 1e-9),
    )
