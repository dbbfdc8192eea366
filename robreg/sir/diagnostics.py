"""What each robust estimator keeps of its fit, in order to diagnose rows, old and new."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.columns import Columns
from robreg.core.records import per_row
from robreg.kernels.jit import Flags, Floats
from robreg.robust.irls import VarianceFunction
from robreg.sir.forward import IndexModel

FLAG_LEVEL = 0.99
# How far beyond an end slice's mean its rows may lie, in units of that mean's own offset.
_TAIL_REACH = 1.5


@dataclass(frozen=True, kw_only=True)
class ForwardFit:
    """The multi-index model of a numeric response.

    Attributes
    ----------
    columns : Columns
        Of the predictors followed by the response.
    model : IndexModel
    whitening : ndarray, (p, 1 + p)
        Of the predictors, over the rows with weight.
    scale, variance : float, and VarianceFunction or None
        The squared scale of the median row's errors, and how the scale varies.
    df : float
        The degrees of freedom used.
    bounds : ndarray, (2, K + 1)
        The range of the model's indices and of its link, over the rows with weight.
    variance_index : ndarray, (1 + p,), or None
        A last index, which moves only the variance.
    efficiency, breakdown : float
    refined : bool
        Whether the fit's directions are these, and not those of the inverse regression.
    admitted : ndarray of bool, (n,)
        The rows that are not screened out.
    """

    columns: Columns
    model: IndexModel
    whitening: Floats
    scale: float
    variance: VarianceFunction | None
    df: float
    bounds: Floats
    variance_index: Floats | None
    efficiency: float
    breakdown: float
    refined: bool
    admitted: Flags = per_row()

    @property
    def span(self) -> Floats:
        """All the directions, (K, p), in the units of the data."""
        last = [] if self.variance_index is None else [self.variance_index[1:]]
        return np.vstack([self.model.directions, *last]) / self.columns.scale[:-1]

    def standardise(self, x: Floats, y: Floats | None = None) -> Floats:
        """Return the predictors above the response, which is 0 if absent, (p + 1, n)."""
        return self.columns.standardise_pair(
            x, (np.zeros(len(x)) if y is None else y)[:, None].copy()
        )

    def diagnose(self, x: Floats, y: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows, less the residual's if `y` is absent."""
        found = self.diagnose_standardised(self.standardise(x, y))
        return found if y is not None else {"leverage_distance": found["leverage_distance"]}

    def diagnose_standardised(self, z: Floats) -> dict[str, Floats]:
        """Do as `diagnose`, given `standardise` of the rows."""
        fitted = self.model.link(self.model.indices(z).clip(*self.bounds[:, :-1, None]))
        fitted = fitted.clip(*self.bounds[:, -1])
        residuals = np.abs(z[-1] - fitted) / self.scale**0.5
        if self.variance is not None:
            residuals /= self.variance.sizes(np.vstack([z[:-1], fitted]))
        leverage = np.sqrt(geometry.squared_distances(z[:-1], self.whitening))
        return {"residual_distance": residuals, "leverage_distance": leverage}


@dataclass(frozen=True, kw_only=True)
class DiscriminantFit:
    """The linear discriminant rule of a response of classes, or of two values.

    Attributes
    ----------
    columns : Columns
    whitening : ndarray, (p, 1 + p)
    scores : ndarray, (H, 1 + p)
        Each class's log probability, up to a term that they share.
    labels : ndarray, (H,)
        The responses that stand for the classes, in rising order.
    """

    columns: Columns
    whitening: Floats
    scores: Floats
    labels: Floats

    def diagnose(self, x: Floats, y: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows, less the residual's if `y` is absent."""
        z, found = self.columns.standardise(x), {}
        if y is not None:
            found["residual_distance"] = np.sqrt(deviances(z, y, self.scores, self.labels))
        return found | {"leverage_distance": np.sqrt(geometry.squared_distances(z, self.whitening))}


def deviances(z: Floats, y: Floats, scores: Floats, labels: Floats) -> Floats:
    """Return -2 log of how likely each row's own class is, next to the likeliest, (n,)."""
    logs = geometry.apply(scores, z)
    own = np.searchsorted((labels[1:] + labels[:-1]) / 2, y)
    return 2 * (logs.max(axis=0) - logs[own, np.arange(len(y))])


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
            skew = np.clip(above / below, 1 / geometry.GROSS, geometry.GROSS)
            below = below * max(1 / skew, 1) ** 3
            above = above * max(skew, 1) ** 3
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

    def orthogonal_distances(self, z: Floats) -> Floats:
        """Return the residuals' lengths at right angles to the fitted means. They need no y."""
        regressors = slice(self.first, self.first + self.count)
        across = lapack.dgesdd(self.transform[:, regressors])[0][:, self.rank :].T @ self.transform
        across[:, regressors] = 0.0
        return np.sqrt(geometry.squared_distances(z, geometry.triangular(across)))

    def distances(self, z: Floats, regressors: Floats) -> Floats:
        """Return the distances from the fitted means, given the rows' `regressors`, (count, n)."""
        z[self.first - 1 :][: self.count] = regressors
        squares = geometry.squared_distances(z, self.transform)
        if self.tails is not None:
            for tail, rows in zip(
                self.tails, (~regressors.any(0), regressors[-1] > 0), strict=True
            ):
                length = np.linalg.norm(tail) + 1e-300
                along = geometry.apply(tail @ self.transform, z[:, rows]) / length
                outward = along.clip(0, _TAIL_REACH * length)
                squares[rows] -= outward * (2 * along - outward)
        return np.sqrt(squares.clip(0))


@dataclass(frozen=True, kw_only=True)
class TauModel:
    """The robust part of the published τ-SIR.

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
        Only in format 1: the weights that rows in the tails kept whatever their distance.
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

    def diagnose(self, x: Floats, y: Floats | None, regressors: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows, less those that lack `y` or its `regressors`."""
        found = {}
        if self.metric is not None:
            z = self.columns.continuous_after_groupings(x, self.metric.count)
            if regressors is not None:
                found["distance"] = self.metric.distances(z, regressors)
            found["orthogonal_distance"] = self.metric.orthogonal_distances(z)
        if y is not None and self.response_range is not None:
            found["response_distance"] = self.response_range.distance(y)
        if self.columns.tied.any():
            found["tied_distance"] = self.columns.tied_distance(x)
        return found
