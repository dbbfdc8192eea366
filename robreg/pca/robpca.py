"""ROBPCA: principal components from projection pursuit and the MCD."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.core.columns import describe_columns, require_components
from robreg.core.cutoffs import (
    LEVEL,
    QUARTILE,
    chi2_quantile,
    consistency,
    predictive_quantile,
)
from robreg.core.geometry import canonical_order
from robreg.core.records import ExactFit, Screening, per_row
from robreg.core.row_space import Axes, SubsetPCA, lengths_of, project, robust_centring, span_of
from robreg.covariance.mcd import concentrate, subset_size
from robreg.covariance.outlyingness import location_and_scale, outlyingness
from robreg.exceptions import DataError
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import FARTHEST, SINGULAR
from robreg.kernels.order import reweight
from robreg.robust.cells import Cleaner

# Either of two distances flags a row, so each gets a smaller share of false alarms.
FLAG_LEVEL = 0.99
# A distance under this share of a typical row's length is rounding error.
NEGLIGIBLE = 1e-7
# With more columns than this, an exact fit has too many equations to report.
MOST_NORMALS = 2_000
MOST_COMPONENTS = 10

_ORTHOGONAL_LEVEL = 0.995
_TAIL = 4.0
_TAIL_STEPS = 4
_ENOUGH_VARIANCE = 0.9
_FOLDS = 5
_FEW_DIMENSIONS = 10
_LARGEST_CROSS_FITTED = 64


@dataclass(frozen=True, kw_only=True)
class PCAFit:
    """A ROBPCA fit.

    Attributes
    ----------
    location : ndarray, (p,)
    scale : ndarray, (p,), or None
        What the columns were divided by. Loadings and distances refer to the scaled columns.
    loadings : ndarray, (p, K)
        Orthonormal, each with its largest entry positive.
    eigenvalues : ndarray, (K,)
        Zero for a direction in which the regular rows do not vary.
    choice : str or None
        How K was chosen, in words that can follow "chosen by"; None if it was given.
    exact_fit : ExactFit or None
        Set if most rows, but not all, lie exactly in the subspace.
    screening : Screening
        With the diagnostics "score_distance" and "orthogonal_distance".
    h : int
    axis_rows, scatter_rows : ndarray of bool, (n,)
        The rows that gave the subspace, and those that gave the scatter within it.
    cleaner : Cleaner or None
        What the rows went through before the fit. The methods here take rows that have.
    """

    location: Floats
    scale: Floats | None
    loadings: Floats
    eigenvalues: Floats
    choice: str | None
    exact_fit: ExactFit | None
    screening: Screening
    h: int
    axis_rows: Flags = per_row()
    scatter_rows: Flags = per_row()
    cleaner: Cleaner | None = None

    @property
    def n_components(self) -> int:
        """K."""
        return len(self.eigenvalues)

    def transform(self, x: Floats) -> Floats:
        """Return the scores of rows `x`, (m, K)."""
        return _decompose(x, self.location, self.scale, self.loadings.T)[0]

    def diagnose(self, x: Floats, y: None = None) -> dict[str, Floats]:
        """Return the score and orthogonal distances of rows `x`, each (m,)."""
        return _diagnose(x, self.location, self.scale, self.loadings.T, self.eigenvalues)


@dataclass(frozen=True, kw_only=True)
class Subspace:
    """ROBPCA's outcome in working units.

    Attributes
    ----------
    axes : Axes
        Those of positive variance.
    axis_rows, scatter_rows : ndarray of bool, (n,)
        The rows that gave the subspace, and those that gave the scatter within it.
    """

    axes: Axes
    axis_rows: Flags
    scatter_rows: Flags

    def regular(self, z: Floats, share: float) -> Flags:
        """Return which rows pass both published cutoffs."""
        scores, orthogonal = self.axes.project(z)
        inside = scores**2 @ (1 / self.axes.variances) <= chi2_quantile(
            LEVEL, len(self.axes.variances)
        )
        return inside & (orthogonal <= published_cutoff(orthogonal, share))


def fit_robpca(
    x: Floats,
    n_components: int | None,
    support: float,
    scale: bool,
    rng: np.random.Generator,
    sample_weight: Floats | None = None,
) -> PCAFit:
    """Fit ROBPCA to `x`, (n, p). With `n_components` None, K is chosen from the eigenvalues.

    Sampling weights enter the moments, but do not choose the rows.
    """
    n, p = x.shape
    most = min(n - 2, p)
    require_components(n_components or 1, most, x)
    scales = robust_scales(x) if scale else None
    centring = robust_centring(x, scales)
    if not centring.lengths.any():
        raise DataError("All rows are identical, so there are no components to find.")
    order = canonical_order(centring.lengths, x)[0]
    span = span_of(centring, x, order)
    z, mass = span.coordinates, None if sample_weight is None else sample_weight[order]
    # The choice of K must not change the fit, so it may not change the outlyingness.
    decomposer = SubsetPCA(z)
    outlying = outlyingness(z, subset_size(support, n, 1), rng, decomposer.gram)
    k, choice = n_components or 0, None
    if n_components is None:
        largest = min(most, MOST_COMPONENTS, max(n // 3, 1))
        k, choice = _choose(decomposer, least(outlying, subset_size(support, n, 1)), largest, mass)
    h = subset_size(support, n, k)
    identical = centring.lengths[order] == 0
    if 2 * np.count_nonzero(identical) > n:
        found = Subspace(
            axes=decomposer.axes(identical, 0), axis_rows=identical, scatter_rows=identical
        )
    else:
        found = find_subspace(decomposer, outlying, k, h, rng, small_sample=True, mass=mass)
    rank = len(found.axes.variances)

    vectors = span.expand(np.vstack([found.axes.center, found.axes.vectors]))
    location = centring.center + vectors[0] / centring.factor
    loadings = _completed(vectors[1:], k)
    eigenvalues = np.concatenate([found.axes.variances, np.zeros(k - rank)]) * centring.radius**2
    diagnostics = _diagnose(x, location, scales, loadings, eigenvalues)
    distances = diagnostics["orthogonal_distance"][order] / centring.radius
    cutoffs = {
        "score_distance": predictive_quantile(FLAG_LEVEL, rank, found.scatter_rows.sum() - 1)
        ** 0.5,
        "orthogonal_distance": _orthogonal_cutoff(decomposer, found, distances, h / n)
        * centring.radius,
    }
    axis_rows, scatter_rows = np.empty((2, n), dtype=bool)
    axis_rows[order], scatter_rows[order] = found.axis_rows, found.scatter_rows
    on_plane = diagnostics["orthogonal_distance"] <= NEGLIGIBLE * centring.radius
    directions = loadings[:rank] * (1.0 if scales is None else scales)
    return PCAFit(
        location=location,
        scale=scales,
        loadings=loadings.T,
        eigenvalues=eigenvalues,
        choice=choice,
        exact_fit=exact_subspace(location, directions, on_plane),
        screening=Screening(
            cutoffs=cutoffs,
            decisive=tuple(cutoffs),
            diagnostics=diagnostics,
            weights=(axis_rows & scatter_rows).astype(np.float64),
        ),
        h=h,
        axis_rows=axis_rows,
        scatter_rows=scatter_rows,
    )


def find_subspace(
    decomposer: SubsetPCA,
    outlying: Floats,
    k: int,
    h: int,
    rng: np.random.Generator,
    *,
    small_sample: bool = False,
    mass: Floats | None = None,
) -> Subspace:
    """Run ROBPCA's steps after the first, which gave each row's outlyingness, (n,).

    The rows' `mass`, (n,), weights the last axes and their scatter.
    """
    z = decomposer.z
    rows = least(outlying, h)
    axes = decomposer.axes(rows, k)
    orthogonal = axes.project(z)[1]
    close = orthogonal <= published_cutoff(orthogonal, h / len(z))
    if np.count_nonzero(close) > k + 1:
        rows, axes = close, decomposer.axes(close, k)
    rows, axes = _exact_plane(decomposer, axes, h) or (rows, axes)
    if mass is not None:
        axes = decomposer.axes(rows, k, mass)
    if not len(axes.variances):
        return Subspace(axes=axes, axis_rows=rows, scatter_rows=rows)
    scores = z @ axes.vectors.T - axes.vectors @ axes.center
    # An axis has no sign of its own; this one does not depend on the coordinates.
    spread = np.copysign(np.sqrt(axes.variances), np.sin(np.arange(len(z))) * rows @ scores)
    standard = np.ascontiguousarray((scores / spread).T)
    central = central_rows(standard, h, rng, small_sample)
    count = np.count_nonzero(central)
    moments = geometry.moments_of(standard, central if mass is None else central * mass)
    values, rotation, _ = lapack.dsyev(geometry.covariance_of(moments))
    varying = values > SINGULAR * max(values[-1], 1.0)
    values = values[varying] * consistency(LEVEL, int(varying.sum())) * count / max(count - 1, 1)
    # The singular values of a root keep the digits of eigenvalues far below the largest.
    root = (rotation[:, varying] * np.sqrt(values)).T * spread
    _, singular, rotation = np.linalg.svd(root, full_matrices=False)
    center = axes.center + (moments[0, 1:] * spread) @ axes.vectors
    axes = Axes(center, rotation @ axes.vectors, singular**2)
    return Subspace(axes=axes, axis_rows=rows, scatter_rows=central)


def _exact_plane(decomposer: SubsetPCA, axes: Axes, h: int) -> tuple[Flags, Axes] | None:
    """Return the rows and axes of a subspace near `axes` that holds `h` rows exactly, if any.

    In few dimensions, rows just off such a subspace pass the cutoff and tilt the axes.
    """
    z, k, previous = decomposer.z, len(axes.variances), np.inf
    while 0 < k < z.shape[1] <= _FEW_DIMENSIONS and h > 2 * k + 2:
        orthogonal = axes.project(z)[1]
        rows = least(orthogonal, h)
        if orthogonal[rows].max() <= NEGLIGIBLE:
            rows = orthogonal <= NEGLIGIBLE
            return rows, decomposer.axes(rows, k)
        if orthogonal[rows].mean() > 0.95 * previous:
            break
        previous, axes = orthogonal[rows].mean(), decomposer.axes(rows, k)
    return None


def central_rows(z: Floats, h: int, rng: np.random.Generator, small_sample: bool = False) -> Flags:
    """Return the observations of standardised `z`, (k, n), that the reweighted MCD keeps."""
    usable = geometry.not_gross(z, h)
    found = concentrate(z, h, usable, rng, small_sample=small_sample)
    return found.weights > 0


def exact_subspace(center: Floats, directions: Floats, rows: Flags) -> ExactFit | None:
    """Report a subspace spanned by `directions`, (k, p), if it holds most `rows` but not all."""
    k, p = directions.shape
    if not (max(len(rows) // 2, k + 1) < rows.sum() < len(rows) and k < p <= MOST_NORMALS):
        return None
    normals = np.linalg.qr(directions.T, mode="complete")[0][:, k:].T
    return ExactFit(normals=normals, offsets=normals @ center, rows=rows)


def least(values: Floats, count: int) -> Flags:
    """Return which are the `count` least `values`, and those that tie with the last of them."""
    return values <= np.partition(values, count - 1)[count - 1] * (1 + 1e-9)


def robust_scales(x: Floats) -> Floats:
    """Return each column's median absolute deviation, as a standard deviation, (p,)."""
    columns = describe_columns(x)
    # One wild value in a constant column must not become its scale.
    flat = columns.constant | (columns.scale > FARTHEST)
    return np.where(flat, 1.0, columns.scale / QUARTILE)


def published_cutoff(orthogonal: Floats, share: float) -> float:
    """Return ROBPCA's limit for orthogonal distances, whose 2/3 power is nearly normal."""
    (location,), (scale,) = location_and_scale(np.cbrt(orthogonal)[None] ** 2, share)
    limit = max(location + scale * special.ndtri(LEVEL), 0.0) ** 1.5
    return float(max(limit * (1 + 1e-9), NEGLIGIBLE))


def predictive_cutoff(held_out: Floats, share: float, level: float = _ORTHOGONAL_LEVEL) -> float:
    """Return the limit for a new row's orthogonal distance, from rows' out-of-sample ones."""
    values = np.cbrt(held_out)[None] ** 2
    location, scale = location_and_scale(values, share)
    # Where one direction dominates the distances they are skewed, so take their tail back in.
    variance = scale**2
    for _ in range(_TAIL_STEPS):
        reweight(values, _TAIL**2, location, variance)
    # This scale is as uncertain as a standard deviation of half as many values.
    margin = np.sqrt(variance[0]) * special.stdtrit(len(held_out) / 2, level)
    return float(max(max(location[0] + margin, 0.0) ** 1.5 * (1 + 1e-9), NEGLIGIBLE))


def _orthogonal_cutoff(
    decomposer: SubsetPCA, found: Subspace, distances: Floats, share: float
) -> float:
    """Return a limit that allows for the rows of the fit lying closer to it than new rows do."""
    z, rows, k = decomposer.z, found.axis_rows, len(found.axes.variances)
    count, r = int(np.count_nonzero(rows)), z.shape[1]
    if min(count, r) > _LARGEST_CROSS_FITTED or count > 100 * r or count < k + 4:
        # At worst an axis fits pure noise, and takes this much more than its share of it.
        overfit = min(k * (1 / count + 2 / (count * r) ** 0.5), 0.5)
        distances[rows] *= ((1 + (k + 2) / count) / (1 - overfit)) ** 0.5
    elif distances[rows].max() > NEGLIGIBLE:
        folds = np.where(rows, np.cumsum(rows) % _FOLDS, -1)
        for fold in range(min(_FOLDS, count)):
            held = folds == fold
            distances[held] = decomposer.axes(rows & ~held, k).project(z[held])[1]
    return predictive_cutoff(distances, share)


def _choose(decomposer: SubsetPCA, rows: Flags, most: int, mass: Floats | None) -> tuple[int, str]:
    axes = decomposer.axes(rows, most + 1, mass)
    variances = axes.variances
    squares = Axes(axes.center, axes.vectors[:0], variances[:0]).project(decomposer.z)[1][rows] ** 2
    total = np.average(squares, weights=None if mass is None else mass[rows])
    total *= len(squares) / (len(squares) - 1)
    enough = np.flatnonzero(np.cumsum(variances[:most]) >= _ENOUGH_VARIANCE * total)
    if len(enough) or len(variances) < 2:
        k = int(enough[0]) + 1 if len(enough) else 1
        return k, f"the fewest that explain {_ENOUGH_VARIANCE:.0%} of the robust variance"
    return int((variances[:-1] / variances[1:]).argmax()) + 1, "the largest ratio of eigenvalues"


def _completed(vectors: Floats, k: int) -> Floats:
    """Add rows to orthonormal `vectors` until there are `k`, and make their signs customary."""
    while len(vectors) < k:
        column = (vectors**2).sum(axis=0).argmin()
        extra = -vectors[:, column] @ vectors
        extra[column] += 1.0
        vectors = np.vstack([vectors, extra / np.linalg.norm(extra)])
    largest = vectors[np.arange(k), np.abs(vectors).argmax(axis=1)]
    return vectors * np.sign(largest)[:, None]


def _decompose(
    x: Floats, location: Floats, scale: Floats | None, vectors: Floats
) -> tuple[Floats, Floats]:
    scale = np.ones(len(location)) if scale is None else scale
    return project(x, location, vectors / scale, vectors * scale, 1 / scale)


def _diagnose(
    x: Floats, location: Floats, scale: Floats | None, vectors: Floats, eigenvalues: Floats
) -> dict[str, Floats]:
    varying = eigenvalues > 0
    scores, orthogonal = _decompose(x, location, scale, vectors[varying])
    scores /= np.sqrt(eigenvalues[varying])
    return {"score_distance": lengths_of(scores), "orthogonal_distance": orthogonal}


# The loadings turn mostly toward the next few axes. The refits supply their turn toward the rest.
_FURTHER_AXES = 30


def linearise_robpca(fit: PCAFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise an equation for each component: its eigenvalue, then its loadings.

    As in classical PCA, a row turns one axis toward another by the product of its two scores,
    over the gap between the two eigenvalues.
    """
    (n, p), k, kept = x.shape, fit.n_components, fit.axis_rows
    z = np.where((kept | fit.scatter_rows)[:, None], x - fit.location, 0.0)
    z /= 1.0 if fit.scale is None else fit.scale
    scores = z @ fit.loadings
    z -= scores @ fit.loadings.T
    further = SubsetPCA(z).axes(kept, min(_FURTHER_AXES, p - k)).vectors
    scores = np.hstack([scores, z @ further.T])
    # Some rows gave the subspace, and others the scatter within it.
    shares = np.where(np.arange(scores.shape[1]) < k, fit.scatter_rows[:, None], kept[:, None])
    shares = shares * (1.0 if sample_weight is None else sample_weight[:, None])
    shares /= shares.sum(axis=0)
    own, other = (shares.T @ scores[:, :k] ** 2).T, np.sum(shares * scores**2, axis=0)
    # A gap that is lost in its own sampling error cannot turn an axis by more than a radian or so.
    gaps, noise = own - other, own * other * np.sum(shares**2, axis=0)
    turns = np.divide(gaps, gaps**2 + noise, out=np.zeros_like(gaps), where=noise > 0)
    factors = fit.eigenvalues / np.where(other[:k] > 0, other[:k], 1.0)

    def influence(rows: slice) -> Floats:
        leading = scores[rows, :k]
        of_values = (factors * leading**2 - fit.eigenvalues) * shares[rows, :k]
        of_axes = leading[..., None] * (scores[rows] * shares[rows])[:, None] * turns
        return np.dstack([of_values, of_axes]).reshape(len(leading), -1)

    basis = np.pad(np.vstack([fit.loadings.T, further]), [(1, 0), (1, 0)])
    basis[0, 0] = 1.0
    return Linearisation(
        influence=Blockwise(influence, (n, k * len(basis))),
        estimate=np.column_stack([fit.eigenvalues, fit.loadings.T]),
        df_resid=fit.screening.weights.sum() - 1,
        basis=basis,
        complete=False,
    )


def matched_components(fit: PCAFit, other: PCAFit) -> Floats:
    """Return the first K eigenvalues and axes of `other`, (K, 1 + p), with the signs of `fit`."""
    values, axes = other.eigenvalues[: fit.n_components], other.loadings.T[: fit.n_components]
    signs = np.copysign(1, np.sum(fit.loadings.T * axes, axis=1, keepdims=True))
    return np.column_stack([values, axes * signs])
