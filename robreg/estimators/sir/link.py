"""From the indices of an inverse regression back to the response."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.sir.slicing import Response
from robreg.kernels.jit import Floats

_MOST_ROWS = 5000
_ROWS_PER_KNOT = 6
_PENALTIES = np.logspace(-7, 2, 28)
_BISQUARE = 4.685
_CHUNK = 4096


@dataclass(frozen=True, kw_only=True)
class Link:
    """A natural cubic spline in the indices, or a linear discriminant rule.

    Attributes
    ----------
    linear : ndarray, (1 + K, outputs)
        One output for a number; one score for each class.
    knots : ndarray, (m, K)
        Means of groups of rows, never rows themselves.
    radial : ndarray, (m, outputs)
        The coefficients of the cubed distances from the knots.
    categorical : bool
    """

    linear: Floats
    knots: Floats
    radial: Floats
    categorical: bool

    def predict(self, indices: Floats) -> Floats:
        """Return the typical response, or the class code, at `indices`, (m, K), as (m,)."""
        values = self.linear[0] + indices @ self.linear[1:]
        if self.categorical:
            return values.argmax(axis=1).astype(float)
        for start in range(0, len(indices) if len(self.knots) else 0, _CHUNK):
            part = slice(start, start + _CHUNK)
            # Far out the cubes cancel to a line, in which rounding error would grow without end.
            values[part] += (
                _cubed_distances(indices[part].clip(-1e3, 1e3), self.knots) @ self.radial
            )
        return values[:, 0]


def fit_link(indices: Floats, response: Response, weights: Floats | None = None) -> Link:
    """Smooth the response on `indices`, (n, K), robustly. Rows without weight are left out."""
    weights = np.ones(len(indices)) if weights is None else weights
    kept = np.flatnonzero(weights > 0)
    if response.categorical:
        count = int(response.y.max()) + 1
        return _discriminant(indices[kept], response.y[kept].astype(int), weights[kept], count)
    kept = kept[np.lexsort((response.y[kept], *indices[kept].T))]
    kept = kept[:: -(-len(kept) // _MOST_ROWS)]
    return _smoother(indices[kept], response.y[kept])


def _discriminant(indices: Floats, classes: np.ndarray, weights: Floats, count: int) -> Link:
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


def _smoother(indices: Floats, y: Floats) -> Link:
    n, k = indices.shape
    center = float(np.median(y))
    steps = np.abs(y - center)
    unit = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    target = np.clip(y - center, -1e8 * unit, 1e8 * unit) / unit
    knots = _knots(indices, 4 if k == 1 else 6) if k else np.empty((0, 0))
    curves = _roughness_basis(knots)
    design = np.hstack([np.ones((n, 1)), indices, _cubed_distances(indices, knots) @ curves])
    penalised = np.arange(design.shape[1]) > k

    # A mostly tied response has no spread to judge rows by: its mean is the useful summary.
    robust = 2 * np.count_nonzero(steps) > n and not (steps[steps > 0] == steps.max()).all()
    weights = 1 / np.maximum(np.abs(target), 1.0) ** 2 if robust else np.ones(n)
    coefficients = _penalised_fit(design, penalised, target, weights)
    for step in range(14 if robust else 0):
        size = np.abs(target - design @ coefficients) + 1e-9
        if step < 8:  # near a median regression, which has one minimum
            weights = np.minimum(np.median(size) / size, 1.0)
        else:
            if step == 8:
                spread = _local_spread(design[:, : k + 1], size)
            weights = np.maximum(1 - (size / (_BISQUARE * spread)) ** 2, 1e-8) ** 2
        coefficients = _penalised_fit(design, penalised, target, weights)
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


def _cubed_distances(points: Floats, knots: Floats) -> Floats:
    squares = np.zeros((len(points), len(knots)))
    for j in range(knots.shape[1]):
        squares += (points[:, j, None] - knots[:, j]) ** 2
    return squares * np.sqrt(squares)


def _roughness_basis(knots: Floats) -> Floats:
    """Return combinations of the cubed distances that end in lines, each of unit roughness."""
    m, k = knots.shape
    if m <= k + 1:
        return np.empty((m, 0))
    natural = np.linalg.qr(np.hstack([np.ones((m, 1)), knots]), mode="complete")[0][:, k + 1 :]
    roughness, axes = np.linalg.eigh(natural.T @ _cubed_distances(knots, knots) @ natural)
    wanted = roughness > 1e-10 * roughness[-1]
    return natural @ axes[:, wanted] / np.sqrt(roughness[wanted])


def _penalised_fit(design: Floats, penalised: np.ndarray, y: Floats, weights: Floats) -> Floats:
    """Return ridge coefficients, with the penalty chosen by generalised cross-validation."""
    root = np.sqrt(weights)
    rooted, target = design * root[:, None], y * root
    line = np.linalg.pinv(rooted[:, ~penalised])
    curved = rooted[:, penalised]
    curved = curved - rooted[:, ~penalised] @ (line @ curved)
    left_over = target - rooted[:, ~penalised] @ (line @ target)
    strengths, axes = np.linalg.eigh(curved.T @ curved)
    scores = axes.T @ (curved.T @ left_over)
    inverse = 1 / (np.maximum(strengths, 0.0) + _PENALTIES[:, None] * weights.sum())
    errors = left_over @ left_over - (inverse * (2 - strengths * inverse)) @ scores**2
    # Counting each degree of freedom 1.4 times guards against too rough a fit.
    spare = len(y) - 1.4 * (len(line) + inverse @ strengths)
    best = np.argmin(errors / np.maximum(spare, 1e-3) ** 2)
    coefficients = np.empty(design.shape[1])
    coefficients[penalised] = axes @ (inverse[best] * scores)
    coefficients[~penalised] = line @ (target - rooted[:, penalised] @ coefficients[penalised])
    return coefficients


def _local_spread(linear: Floats, size: Floats) -> Floats:
    """Return the residuals' standard deviation as a log-linear function of the indices."""
    logs, weights = np.log(size + 0.1 * np.median(size)), np.ones(len(size))
    for _ in range(6):
        fitted = linear @ np.linalg.lstsq(linear * weights[:, None], logs * weights, rcond=None)[0]
        weights = 1 / np.sqrt(np.maximum(np.abs(logs - fitted), 0.3))
    return 1.48 * np.exp(fitted)
