"""What the published τ-SIR keeps in order to judge rows, old and new."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.columns import Columns
from robreg.core.records import per_row
from robreg.kernels.jit import Flags, Floats
from robreg.sir.slicing import Regressors

# A response is wild this many quartile steps from its median, and more on a skewed side.
WILD_RESPONSE = 20.0
# How far beyond an end slice's mean its rows may lie, in units of that mean's own offset.
TAIL_REACH = 1.5


@dataclass(frozen=True, kw_only=True)
class ResponseRange:
    """The median of a numeric response, and a typical step below and above it."""

    median: float
    below: float
    above: float

    @classmethod
    def of(cls, y: Floats) -> ResponseRange:
        """Measure `y`, (n,). The longer side's step grows fast enough for a lognormal tail."""
        ordered = np.sort(y)
        median = ordered[len(y) // 2]
        low, high = (int(np.searchsorted(ordered, median, side)) for side in ("left", "right"))
        below = median - ordered[low // 2] if low else 0.0
        above = ordered[(high + len(y)) // 2] - median if high < len(y) else 0.0
        if below and above:
            skew = min(max(above / below, 1e-3), 1e3)
            below, above = below * max(1 / skew, 1) ** 3, above * max(skew, 1) ** 3
        else:
            below = above = 30 * (below + above) or 1.0
        return cls(median=float(median), below=float(below), above=float(above))

    def distance(self, y: Floats) -> Floats:
        """Return how many steps each response is from the median."""
        with np.errstate(over="ignore"):
            steps = y - self.median
            steps /= np.where(steps > 0, self.above, -self.below)
        return np.abs(steps, out=steps)


@dataclass(frozen=True, kw_only=True)
class Metric:
    """Distances from a fitted inverse regression, for z = (groupings, regressors, continuous).

    Attributes
    ----------
    transform : ndarray, (continuous, 1 + rows of z)
        Gives the whitened residuals.
    first, count : int
        Where the regressors' columns start in it, and how many they are.
    rank : int
        K.
    tails : ndarray, (2, continuous), or None
        The whitened offsets of the first and the last slice. A slice's mean stands for all its
        rows, but the ends reach outward, and a row that does so is not outlying. Only the
        screened fits of format 1 have them.
    """

    transform: Floats
    first: int
    count: int
    rank: int
    tails: Floats | None = None

    def orthogonal(self) -> Floats:
        """Return what gives the residuals' part at right angles to the fitted means, free of y."""
        regressors = slice(self.first, self.first + self.count)
        across = lapack.dgesdd(self.transform[:, regressors])[0][:, self.rank :].T @ self.transform
        across[:, regressors] = 0.0
        return across

    def squares(self, z: Floats, ends: Flags) -> Floats:
        """Return squared distances from the fitted means. `ends` marks the two end slices."""
        squares = geometry.squared_distances(z, self.transform)
        if self.tails is not None:
            lengths = np.sqrt((self.tails * self.tails).sum(axis=1)) + 1e-300
            end, rows = ends.nonzero()
            along = geometry.apply(self.tails @ self.transform, z)[end, rows] / lengths[end]
            outward = np.minimum(np.maximum(along, 0.0), TAIL_REACH * lengths[end])
            squares[rows] -= outward * (2 * along - outward)
        return np.maximum(squares, 0.0, out=squares)


@dataclass(frozen=True, kw_only=True)
class TauModel:
    """The robust part of a τ-SIR fit.

    Attributes
    ----------
    columns : Columns
    metric : Metric or None
        None if every predictor is tied.
    response_range : ResponseRange or None
        None for classes.
    efficiency, breakdown : float
    screen : bool
        True only in a fit of format 1 that set rows aside before slicing.
    screened, active : ndarray of bool, (n,)
        The rows of the safe start, and those that took part in the τ iteration.
    least : ndarray, (n,), or None
        The weights that a screened fit's rows in the tails kept whatever their distance.
    """

    columns: Columns
    metric: Metric | None
    response_range: ResponseRange | None
    efficiency: float
    breakdown: float
    screen: bool
    screened: Flags = per_row()
    active: Flags = per_row()
    least: Floats | None = per_row()

    def diagnose(
        self, x: Floats, y: Floats | None, basis: Floats | None, regressors: Regressors
    ) -> dict[str, Floats]:
        """Return the diagnostics of rows, less those that need `y` or `basis` if it is absent."""
        z = self.columns.continuous_after_groupings(x, regressors.count)
        complete = y is not None and (basis is not None or regressors.edges is not None)
        if y is not None and complete:
            regressors.fill(y, basis, z[self.columns.tied.sum() :][: regressors.count])
        return self.diagnose_stacked(z, x, y, regressors if complete else None)

    def diagnose_stacked(
        self, z: Floats, x: Floats, y: Floats | None, regressors: Regressors | None
    ) -> dict[str, Floats]:
        """Do as `diagnose`, given the stacked data too."""
        found = {}
        if self.metric is not None:
            if y is not None and regressors is not None:
                found["distance"] = self.metric.squares(z, regressors.ends(y)) ** 0.5
            across = geometry.squared_distances(z, geometry.triangular(self.metric.orthogonal()))
            found["orthogonal_distance"] = np.sqrt(across, out=across)
        if y is not None and self.response_range is not None:
            found["response_distance"] = self.response_range.distance(y)
        if self.columns.tied.any():
            found["tied_distance"] = self.columns.tied_distance(x)
        return found
