"""The link of an inverse regression in formats 1 and 2, whose files need not hold it."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats
from robreg.kernels.link import DF_PRICE, penalised_fit
from robreg.sir.forward import cubed_distances, roughness_basis
from robreg.sir.link import Link

_MOST_ROWS = 5000
_ROWS_PER_KNOT = 6
_BISQUARE = 4.685


def older_smoother(indices: Floats, y: Floats, mass: Floats) -> Link:
    """Smooth `y` on `indices`, (n, K), under sampling weights `mass`."""
    rows = np.lexsort((y, *indices.T))[:: -(-len(y) // _MOST_ROWS)]
    indices, y, mass = indices[rows], y[rows], mass[rows]
    n, k = indices.shape
    center = float(np.median(y))
    steps = np.abs(y - center)
    unit = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    target = np.clip(y - center, -1e8 * unit, 1e8 * unit) / unit
    knots = _knots(indices, 4 if k == 1 else 6) if k else np.empty((0, 0))
    curves = roughness_basis(knots)
    design = np.hstack([np.ones((n, 1)), indices, cubed_distances(indices, knots) @ curves])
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
