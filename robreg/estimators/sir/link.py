"""From the indices of an inverse regression back to the response."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.sir import splines
from robreg.estimators.sir.slicing import Response
from robreg.kernels.jit import Floats, Ints
from robreg.kernels.link import DF_PRICE, link_values, penalised_fit

# Far out the cubes cancel to a line, in which rounding error would grow without end.
_FARTHEST = 1e3

_MOST_ROWS = 5000
_ROWS_PER_KNOT = 6
_BISQUARE = 4.685


@dataclass(frozen=True, kw_only=True)
class Link:
    """A natural cubic spline in the indices, or a linear discriminant rule.

    Attributes
    ----------
    linear : ndarray, (1 + K, outputs)
        One output for a number; one score for each class.
    knots : ndarray, (m, K)
        A lattice, or means of groups of rows; never rows themselves.
    radial : ndarray, (m, outputs)
        The coefficients of the cubed distances from the knots.
    categorical : bool
    frame : ndarray, (1 + K of the fit, K), or None
        Takes the fit's indices to the link's own, if those are others.
    bounds : ndarray, (2, K + 1), or None
        The least and the greatest of the link's own indices, and of its value.
    """

    linear: Floats
    knots: Floats
    radial: Floats
    categorical: bool
    frame: Floats | None = None
    bounds: Floats | None = None

    def predict(self, indices: Floats) -> Floats:
        """Return the typical response, or the class code, at `indices`, (m, K), as (m,)."""
        if self.frame is not None:
            indices = self.frame[0] + indices.clip(-1e100, 1e100) @ self.frame[1:]
        if self.bounds is not None:
            indices = indices.clip(*self.bounds[:, :-1])
        values = self.linear[0] + indices @ self.linear[1:]
        if self.categorical:
            return values.argmax(axis=1).astype(float)
        near = np.ascontiguousarray(indices.clip(-_FARTHEST, _FARTHEST).T)
        curved, coefficients = (
            np.empty(len(values)),
            np.append(np.zeros(len(self.linear)), self.radial),
        )
        link_values(near, np.ascontiguousarray(self.knots), coefficients, curved)
        curved += values[:, 0]
        return curved if self.bounds is None else curved.clip(*self.bounds[:, -1])

    def flat_beyond(self, indices: Floats) -> Link:
        """Return the link that levels off beyond `indices`, (n, K), and its values there."""
        values = np.column_stack([indices, self.predict(indices)])
        return replace(self, bounds=np.array([values.min(axis=0), values.max(axis=0)]))


def fit_link(indices: Floats, response: Response, weights: Floats | None = None) -> Link:
    """Smooth the response on `indices`, (n, K), robustly. Rows without weight are left out."""
    weights = np.ones(len(indices)) if weights is None else weights
    kept, mass = np.flatnonzero(weights > 0), response.weighted(weights)
    if response.categorical:
        count = int(response.y.max()) + 1
        return discriminant(indices[kept], response.y[kept].astype(int), mass[kept], count)
    kept = kept[np.lexsort((response.y[kept], *indices[kept].T))]
    kept = kept[:: -(-len(kept) // _MOST_ROWS)]
    return _smoother(indices[kept], response.y[kept], response.weighted(weights > 0)[kept])


def discriminant(indices: Floats, classes: Ints, weights: Floats, count: int) -> Link:
    """Return the linear discriminant rule for `count` classes, under row weights."""
    k = indices.shape[1]
    members = (classes == np.arange(count)[:, None]) * weights
    sizes = members.sum(axis=1) + 1e-300
    means = members @ indices / sizes[:, None]
    residuals = indices - means[classes]
    within = (residuals.T * weights) @ residuals / weights.sum()
    slopes = np.linalg.solve(within + 1e-10 * np.eye(k), means.T)
    constants = np.log(sizes) - (means.T * slopes).sum(axis=0) / 2
    linear = np.vstack([constants, slopes])
    return Link(
        linear=linear, knots=np.empty((0, k)), radial=np.empty((0, count)), categorical=True
    )


def _smoother(indices: Floats, y: Floats, mass: Floats) -> Link:
    n, k = indices.shape
    center = float(np.median(y))
    steps = np.abs(y - center)
    unit = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    target = np.clip(y - center, -1e8 * unit, 1e8 * unit) / unit
    knots = _knots(indices, 4 if k == 1 else 6) if k else np.empty((0, 0))
    curves = splines.roughness_basis(knots)
    design = np.hstack([np.ones((n, 1)), indices, splines.cubed_distances(indices, knots) @ curves])
    columns = np.vstack([design.T, target])

    # A mostly tied response has no spread to judge rows by: its mean is the useful summary.
    robust = 2 * np.count_nonzero(steps) > n and not (steps[steps > 0] == steps.max()).all()
    weights = 1 / np.maximum(np.abs(target), 1.0) ** 2 if robust else np.ones(n)
    coefficients = _penalised_fit(columns, k + 1, weights * mass)
    for step in range(14 if robust else 0):
        size = np.abs(target - design @ coefficients) + 1e-9
        if step < 8:  # near a median regression, which has one minimum
            weights = np.minimum(np.median(size) / size, 1.0)
        else:
            if step == 8:
                spread = _local_spread(design[:, : k + 1], size)
            weights = np.maximum(1 - (size / (_BISQUARE * spread)) ** 2, 1e-8) ** 2
        coefficients = _penalised_fit(columns, k + 1, weights * mass)
    coefficients = coefficients[:, None] * unit
    coefficients[0] += center
    radial = curves @ coefficients[k + 1 :]
    return Link(linear=coefficients[: k + 1], knots=knots, radial=radial, categorical=False)


def _knots(indices: Floats, depth: int) -> Floats:
    """Return the means of the cells made by halving the rows `depth` times, and of the ends."""
    cells = [indices]
    for _ in range(depth):
        cells = [half for cell in cells for half in _halve(cell)]
    for _ in range(3 * (indices.shape[1] == 1)):  # the tails are long, and a link bends in them
        cells = [*_halve(cells[0]), *cells[1:-1], *_halve(cells[-1])] if len(cells) > 1 else cells
    return np.array([cell.mean(axis=0) for cell in cells])


def _halve(cell: Floats) -> list[Floats]:
    widest = cell[:, cell.var(axis=0).argmax()]
    lower = widest <= np.median(widest) + 1e-9
    enough = min(lower.sum(), (~lower).sum()) >= _ROWS_PER_KNOT
    return [cell[lower], cell[~lower]] if enough else [cell]


def _penalised_fit(columns: Floats, free: int, weights: Floats) -> Floats:
    moments = (columns * weights) @ columns.T / weights.sum()
    solution = np.empty(len(columns) - 1)
    penalised_fit(moments, free, len(weights) - DF_PRICE * free, 0.0, solution)
    return solution


def _local_spread(linear: Floats, size: Floats) -> Floats:
    """Return the residuals' standard deviation as a log-linear function of the indices."""
    logs, weights = np.log(size + 0.1 * np.median(size)), np.ones(len(size))
    for _ in range(6):
        fitted = linear @ np.linalg.lstsq(linear * weights[:, None], logs * weights, rcond=None)[0]
        weights = 1 / np.sqrt(np.maximum(np.abs(logs - fitted), 0.3))
    return 1.48 * np.exp(fitted)
