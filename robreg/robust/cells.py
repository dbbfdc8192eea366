"""The cleaner: it replaces the spikes in spectra, and fills the missing cells of any table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.core.columns import summarise_columns
from robreg.core.geometry import evenly, row_hash
from robreg.core.row_space import SubsetPCA, high_median, lengths_of
from robreg.kernels.cells import WINDOW, mend
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.order import LARGEST

# A spike is this many times as tall as its column's roughness.
_HEIGHT = 8.0
_FEWEST_COLUMNS = 40
# Neighbouring columns of a spectrum seldom differ in their interquartile range by this factor.
_UNLIKE = 4
# No scale is under this share of the mean roughness, or a dead channel that comes to life would
# outweigh the rest of its row.
_LEAST_SCALE = 0.01
# The chance that spikes at random places make some column pass for a real peak.
_LEVEL = 1e-3
# A few rows show whether the table is intact spectra. Only a damaged one needs more.
_FEW_ROWS, _MOST_ROWS, _MOST_COMPONENTS = 16, 500, 32
# In squared scales. Without it, rows that have no noise would lend a component to each error.
_LEAST_NOISE = 0.01


@dataclass(frozen=True)
class Cleaner:
    """A model of regular rows: principal components, and along a spectrum a smooth remainder.

    Attributes
    ----------
    center : ndarray, (p,)
    scale : ndarray, (p,)
        Each column's roughness if it is in the curve, and else its interquartile range.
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
        """Return rows `x`, (m, p), cleaned, and which cells changed. `x` itself if none did."""
        gaps = np.zeros(x.shape, dtype=bool)
        values = np.empty(x.shape)
        model = self.center, self.scale, self.curve, self.limits, self.vectors, self.ridge
        mend(x, *model, gaps, values)
        if not gaps.any():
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
        order = np.argsort(row_hash(np.nan_to_num(x) if fills else x))

        def sample(size: int) -> Floats:
            return x[order[evenly(n, size)]]

        if not fills:
            cleaner = _describe(rows := sample(_FEW_ROWS), replaces)
            # Counts are too noisy to be ruled out by so few rows.
            if not len(cleaner.curve) and rows.min() >= 0 and high_median(cleaner.center) > 0:
                cleaner = _describe(rows := sample(4 * _FEW_ROWS), replaces)
            if not len(cleaner.curve):
                return None, x
            rows, gaps = cleaner.clean(rows)
        if fills or np.count_nonzero(gaps) > 1:
            # The rank doubles between cleanings, lest a component fit the damage.
            cleaner = _describe(x, replaces)
            rows = sample(_MOST_ROWS)
            for doublings in range(1, _MOST_COMPONENTS.bit_length() + 1):
                rank = min(2**doublings, _MOST_COMPONENTS)
                cleaner = _with_components(cleaner, cleaner.clean(rows)[0], rank)
        else:
            cleaner = _with_components(cleaner, rows, _FEW_ROWS // 2)
        cleaned, gaps = cleaner.clean(x)
        if cleaned is x:
            return cleaner, x
        spikes = gaps & ~np.isnan(x)
        spiky = x[spikes.any(axis=1)]
        curve = cleaner.curve
        if len(spiky) and _are_levels(sample(4 * _FEW_ROWS)[:, curve], spiky[:, curve]):
            return fit_cleaner(x, replaces=False, fills=fills)
    # More spikes of one sign than chance would put in a column are a real peak.
    columns = spikes.nonzero()[1]
    counts = np.abs(np.bincount(columns, np.sign(x[spikes] - cleaned[spikes]), p))
    peaks = (counts > 2) & (special.pdtrc(counts - 1, len(columns) / p) < _LEVEL / p)
    if peaks.any():
        cleaner = replace(cleaner, limits=np.where(peaks, np.inf, cleaner.limits))
        cleaned, gaps = cleaner.clean(x)
    filled = int(np.isnan(x).sum())
    return replace(cleaner, n_replaced=int(gaps.sum()) - filled, n_filled=filled), cleaned


def why_no_spectra(p: int) -> str:
    """Return the reason why rows of `p` columns, in which no curve was found, are not spectra."""
    if p < _FEWEST_COLUMNS:
        return f"a spectrum has at least {_FEWEST_COLUMNS} columns"
    return "the columns are discrete, or too unlike or too noisy to predict their neighbours"


def _are_levels(sample: Floats, spiky: Floats) -> bool:
    """Return whether the seeming spikes in some rows are levels of discrete variables.

    A measured curve has noise. A row of dummies has none: most of its cells are exactly at their
    column's mode, and its largest step from the modes is no spike beside most of its other steps.
    """
    mode, count = summarise_columns(sample)[2:4]
    steps = np.abs(spiky - mode)
    others = np.sum((steps != 0) | (count <= 2), axis=1)
    large = np.sum(_HEIGHT * steps > np.nanmax(steps, axis=1, keepdims=True), axis=1)
    return bool(np.any((2 * others < len(mode)) & (2 * large > others)))


def _describe(x: Floats, replaces: bool) -> Cleaner:
    """Return a cleaner without components."""
    low, center, high = _quartiles(x)
    scale = high - low
    curve, roughness = _find_curve(x - center, scale)
    scale[curve] = roughness
    if not scale.all():
        reach = np.nanmax(np.abs(x - center), axis=0)
        scale = np.select([scale > 0, reach > 0], [scale, reach], reach.max() or 1.0)
    if len(curve):
        scale = np.maximum(scale, _LEAST_SCALE * roughness.mean())
    limits = scale * (_HEIGHT if replaces and len(curve) else np.inf)
    return Cleaner(center, scale, curve, limits, np.empty((0, len(scale))), np.empty(0))


def _find_curve(centred: Floats, ranges: Floats) -> tuple[Ints, Floats]:
    """Return the columns that form a spectrum, if any do, and their roughness.

    A spectrum starts and ends with a window of like `ranges`, which leaves out other columns.
    """
    curve = np.flatnonzero(ranges)
    unlike = np.append(np.abs(np.diff(np.log(ranges[curve]))) >= np.log(_UNLIKE), True)
    starts = np.flatnonzero(~np.convolve(unlike, [True] * (WINDOW - 1), "valid"))
    curve = curve[starts[0] : starts[-1] + WINDOW] if len(starts) else curve[:0]
    if len(curve) >= _FEWEST_COLUMNS:
        z = centred.take(np.concatenate([curve[1:2], curve, curve[-2:-1]]), axis=1)
        roughness = _quartiles(np.abs(z[:, 1:-1] - (z[:, 2:] + z[:, :-2]) / 2))[2]
        ranges = ranges[curve]
        # The first norm forgives a few noisy columns, and the second a long noisy baseline.
        both = np.array([roughness, ranges / 2]) / ranges.max()
        if any((both**order).sum(axis=1).argmin() == 0 for order in (1, 8)):
            # Neighbours lift an estimate that is low by chance.
            nearby = np.convolve(roughness, np.ones(WINDOW) / WINDOW, "same")
            return curve, np.maximum(np.maximum(roughness, nearby), 1e-6 * ranges)
    return curve[:0], ranges[:0]


def _quartiles(x: Floats) -> Floats:
    """Return the three quartiles of the columns of `x`, (n, p), apart from NaN: (3, p)."""
    ordered = np.sort(x, axis=0)
    shares = np.arange(1, 4) / 4
    last = len(x) - 1
    if not np.isnan(ordered[last]).any():
        return ordered[np.rint(shares * last).astype(int)]
    places = np.outer(shares, last - np.isnan(ordered).sum(axis=0))
    return np.take_along_axis(ordered, np.rint(places).astype(int), axis=0)


def _with_components(cleaner: Cleaner, x: Floats, rank: int) -> Cleaner:
    """Return the cleaner with at most `rank` components of the cleaned rows `x`."""
    n, p = x.shape
    z = ((x - cleaner.center) / cleaner.scale).clip(-LARGEST, LARGEST)
    # Winsorising the rows' lengths bounds the influence of each on the components.
    lengths = lengths_of(z)
    reach = 3 * high_median(lengths) or 1.0
    z *= (reach / np.maximum(lengths, reach))[:, None]
    axes = SubsetPCA(z).axes(np.ones(n, dtype=bool), min(rank, n // 2, p // 2))
    variances = axes.variances
    total = (np.vdot(z, z) - n * axes.center @ axes.center) / (n - 1)
    noise = max(total - variances.sum(), 0) / (p - len(variances)) + _LEAST_NOISE
    return replace(
        cleaner,
        center=cleaner.center + axes.center * cleaner.scale,
        vectors=np.array(axes.vectors, order="C"),
        ridge=np.maximum(noise / variances, 1e-9),
    )
