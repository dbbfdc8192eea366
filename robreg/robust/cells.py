"""The cleaner: it replaces the spikes in spectra, and fills the missing cells of any table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.core.geometry import evenly, row_hash
from robreg.core.row_space import SubsetPCA, high_median, lengths_of
from robreg.kernels.cells import find_suspects, mend
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.order import LARGEST

# A spike is this many times as tall as its column's roughness.
_HEIGHT = 8.0
# A spectrum has this many columns, and its roughness is under this share of its spread.
_FEWEST_COLUMNS = 40
_ROUGHEST = 0.5
# Both are norms over the columns. The first order forgives a few noisy columns, the second a long
# empty baseline, and the last a few peaks on a baseline of counting noise.
_NORMS = (1, 2, 8)
# No scale is under this share of the mean roughness, or a dead channel that comes to life would
# outweigh the rest of its row.
_QUIETEST = 0.01
# Neighbours' spreads typically differ by less than the first ratio. The spectrum starts and ends
# with a run of steps under the second, which leaves out other columns before and after it.
_ALIKE, _UNLIKE = np.log([1.7, 5.0])
_RUN = 6
# How often chance may crowd spikes into a column so that they pass for a real peak.
_CHANCE = 1e-3
# Intact rows get a few components from a glance. In damaged ones the rank grows in turns with
# the cleaning, lest a component fit the damage.
_GLANCE_ROWS, _GLANCE_RANK = 16, 8
# A glance is too noisy to rule out a spectrum of counts: no value negative, and most not zero.
_ROWS_OF_COUNTS = 64
_MOST_ROWS, _RANKS = 500, (2, 4, 8, 16, 24, 30, 30)
# A row counts in the components as if it were at most this many typical lengths out.
_REACH = 3.0
# In squared scales. Without it, rows that have no noise would lend a component to each error.
_LEAST_NOISE = 0.01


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
    limits : ndarray, (p,)
        How tall a spike is, at least. Infinite where none are looked for.
    vectors : ndarray, (k, p)
        The orthonormal components of the scaled columns.
    ridge : ndarray, (k,)
        The variance of the remainder over that of each component.
    n_replaced, n_filled : int
        The numbers of spikes, and of missing cells, in the training rows.
    """

    center: Floats
    scale: Floats
    curve: Ints
    limits: Floats
    vectors: Floats
    ridge: Floats
    n_replaced: int = 0
    n_filled: int = 0

    def clean(self, x: Floats) -> tuple[Floats, Flags]:
        """Return rows `x`, (m, p), mended, and which cells changed. `x` itself if none did."""
        gaps, suspect = np.zeros(x.shape, dtype=bool), np.empty(len(x), dtype=bool)
        find_suspects(x, self.center, self.curve, self.limits, suspect)
        if not len(rows := suspect.nonzero()[0]):
            return x, gaps
        values = np.empty(x.shape)
        model = self.center, self.scale, self.curve, self.limits, self.vectors, self.ridge
        if not mend(x, rows, *model, gaps, values):
            return x, gaps
        np.copyto(values, x, where=~gaps)
        return values, gaps


def fit_cleaner(x: Floats, *, replaces: bool, fills: bool) -> tuple[Cleaner | None, Floats]:
    """Return a cleaner for rows like `x`, (n, p), or None if it has no work; and `x` cleaned.

    It `replaces` spikes if the rows are spectra. Only if it `fills` may `x` hold NaN.
    """
    n, p = x.shape
    if not fills and not (replaces and p >= _FEWEST_COLUMNS):
        return None, x
    with np.errstate(over="ignore", invalid="ignore"):
        # Samples are spread evenly over an order that is the rows' own.
        order = np.argsort(row_hash(np.nan_to_num(x) if fills else x))
        if not fills:
            rows = x[order[evenly(n, _GLANCE_ROWS)]]
            cleaner = _describe(rows, replaces)
            if not len(cleaner.curve) and rows.min() >= 0 and high_median(cleaner.center) > 0:
                rows = x[order[evenly(n, _ROWS_OF_COUNTS)]]
                cleaner = _describe(rows, replaces)
            if not len(cleaner.curve):
                return None, x
            rows, gaps = cleaner.clean(rows)
        if fills or np.count_nonzero(gaps) > 1:
            cleaner, rows = _describe(x, replaces), x[order[evenly(n, _MOST_ROWS)]]
            for rank in _RANKS:
                cleaner = _with_components(cleaner, cleaner.clean(rows)[0], rank)
        else:
            cleaner = _with_components(cleaner, rows, _GLANCE_RANK)
    cleaned, gaps = cleaner.clean(x)
    if cleaned is x:
        return cleaner, x
    missing = np.isnan(x)
    # More spikes of one sign than chance would put in a column are a real peak.
    columns = np.nonzero(spikes := gaps & ~missing)[1]
    counts = np.abs(np.bincount(columns, np.sign(x[spikes] - cleaned[spikes]), p))
    peaks = (counts > 2) & (special.pdtrc(counts - 1, len(columns) / p) < _CHANCE / p)
    if peaks.any():
        cleaner = replace(cleaner, limits=np.where(peaks, np.inf, cleaner.limits))
        cleaned, gaps = cleaner.clean(x)
    filled = int(missing.sum())
    return replace(cleaner, n_replaced=int(gaps.sum()) - filled, n_filled=filled), cleaned


def why_no_spectra(p: int) -> str:
    """Return the reason why rows of `p` columns, in which no curve was found, are not spectra."""
    if p < _FEWEST_COLUMNS:
        return f"a spectrum has at least {_FEWEST_COLUMNS} columns"
    return "neighbouring columns are too unlike, or too noisy, to predict each other"


def _describe(x: Floats, replaces: bool) -> Cleaner:
    """Return a cleaner without components."""
    low, center, high = _quantiles(x, 0.25, 0.5, 0.75)
    scale = high - low
    curve, roughness = _find_curve(x - center, scale)
    scale[curve] = roughness
    if not scale.all():
        reach = np.nanmax(np.abs(x - center), axis=0)
        scale = np.select([scale > 0, reach > 0], [scale, reach], reach.max() or 1.0)
    if len(curve):
        scale = np.maximum(scale, _QUIETEST * roughness.mean())
    return Cleaner(
        center=center,
        scale=scale,
        curve=curve,
        limits=scale * (_HEIGHT if replaces and len(curve) else np.inf),
        vectors=np.empty((0, len(scale))),
        ridge=np.empty(0),
    )


def _find_curve(centred: Floats, spread: Floats) -> tuple[Ints, Floats]:
    """Return the columns that form a spectrum, if any do, and their roughness."""
    curve = np.flatnonzero(spread)
    logs = np.log(spread[curve])
    steps = np.abs(logs[1:] - logs[:-1])
    starts = np.flatnonzero(~np.convolve(np.append(steps >= _UNLIKE, True), [True] * _RUN, "valid"))
    curve = curve[starts[0] : starts[-1] + _RUN + 1] if len(starts) else curve[:0]
    if len(curve) >= _FEWEST_COLUMNS and high_median(steps) < _ALIKE:
        z = centred.take(np.concatenate([curve[1:2], curve, curve[-2:-1]]), axis=1)
        (rough,) = _quantiles(np.abs(z[:, 1:-1] - (z[:, 2:] + z[:, :-2]) / 2), 0.75)
        spread = spread[curve]
        both = np.array([rough, _ROUGHEST * spread]) / spread.max()
        if any((both**order).sum(axis=1).argmin() == 0 for order in _NORMS):
            # Neighbours lift an estimate that is low by chance.
            nearby = np.convolve(rough, [0.2] * 5, "same")
            return curve, np.maximum(np.maximum(rough, nearby), 1e-6 * spread)
    return curve[:0], spread[:0]


def _quantiles(x: Floats, *shares: float) -> Floats:
    """Return quantiles of the columns of `x`, (n, p), apart from NaN: (shares, p)."""
    ordered = np.sort(x, axis=0)
    last = len(x) - 1
    if not np.isnan(ordered[last]).any():
        return ordered[[round(share * last) for share in shares]]
    places = np.outer(shares, last - np.isnan(ordered).sum(axis=0))
    return np.take_along_axis(ordered, places.round().astype(int), axis=0)


def _with_components(cleaner: Cleaner, x: Floats, rank: int) -> Cleaner:
    """Return the cleaner with at most `rank` components of the cleaned rows `x`."""
    n, p = x.shape
    z = ((x - cleaner.center) / cleaner.scale).clip(-LARGEST, LARGEST)
    lengths = lengths_of(z)
    reach = _REACH * high_median(lengths) or 1.0
    z *= (reach / np.maximum(lengths, reach))[:, None]
    axes = SubsetPCA(z).axes(np.ones(n, dtype=bool), min(rank, n // 2, p // 2))
    variances, total = axes.variances, (np.vdot(z, z) - n * axes.center @ axes.center) / (n - 1)
    noise = max(total - variances.sum(), 0) / (p - len(variances)) + _LEAST_NOISE
    return replace(
        cleaner,
        center=cleaner.center + axes.center * cleaner.scale,
        vectors=np.array(axes.vectors, order="C"),
        ridge=np.maximum(noise / variances, 1e-9),
    )
