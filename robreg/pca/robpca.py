"""ROBPCA: principal components from projection pursuit and the MCD, and its influence function."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from robreg.core import geometry, row_space
from robreg.core.columns import describe_columns, require_components
from robreg.core.cutoffs import LEVEL, QUARTILE, chi2_quantile, consistency, predictive_quantile
from robreg.core.records import ExactFit, Screening, per_row
from robreg.core.row_space import Axes, SubsetPCA
from robreg.covariance.mcd import MOST_LINEARISED, concentrate, subset_size
from robreg.covariance.outlyingness import location_and_scale, outlyingness
from robreg.exceptions import DataError
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import FARTHEST
from robreg.kernels.order import reweight
from robreg.pls.simpls import Gauge
from robreg.robust.cells import Cleaner

# Either of two distances flags a row, so each gets a smaller share of false alarms.
FLAG_LEVEL = 0.99
# A distance under this share of a typical row's length is rounding error.
NEGLIGIBLE = 1e-7
# With more columns than this, an exact fit has too many equations to report.
MOST_NORMALS = 2_000

_MOST_COMPONENTS = 10
_ENOUGH_VARIANCE = 0.9
_FOLDS = 5
# Up to so many dimensions, the decompositions for cross-validation and C-steps cost little.
_FEW_DIMENSIONS, _MOST_FOR_EXACT_PLANE = 64, 10
# The loadings turn mostly toward the next few axes. The refits supply their turn toward the rest.
_FURTHER_AXES = 30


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

    @property
    def gauge(self) -> Gauge:
        """What measures a row's score and orthogonal distances."""
        return _gauge(self.location, self.scale, self.loadings.T, self.eigenvalues)

    def transform(self, x: Floats) -> Floats:
        """Return the scores of rows `x`, (m, K)."""
        axes, factor = self.loadings.T, self.gauge.factor
        return row_space.project(x, self.location, axes * factor, axes / factor, factor)[0]

    def diagnose(self, x: Floats, y: None = None) -> dict[str, Floats]:
        """Return the score and orthogonal distances of rows `x`, each (m,)."""
        return self.gauge.measure(x)


@dataclass(frozen=True)
class Subspace:
    """ROBPCA's axes of positive variance, in working units, and its rows as in `PCAFit`."""

    axes: Axes
    axis_rows: Flags
    scatter_rows: Flags

    def regular(self, z: Floats, share: float) -> Flags:
        """Return which rows pass both published cutoffs."""
        scores, orthogonal = self.axes.project(z)
        variances = self.axes.variances
        inside = scores**2 @ (1 / variances) <= chi2_quantile(LEVEL, len(variances))
        return inside & (orthogonal <= published_cutoff(orthogonal, share))


def fit_robpca(
    x: Floats,
    n_components: int | None,
    support: float,
    scale: bool,
    rng: np.random.Generator,
    sample_weight: Floats | None = None,
) -> PCAFit:
    """Fit ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005) to `x`, (n, p).

    The subspace is that of the principal components of the h least outlying rows, and the MCD of
    the scores gives the axes within it. With `n_components` None, K is chosen from the eigenvalues.
    Sampling weights enter the moments, but do not choose the rows.
    """
    n, p = x.shape
    require_components(n_components or 1, min(n - 2, p), x)
    scales = robust_scales(x) if scale else None
    centring = row_space.robust_centring(x, scales)
    if not centring.lengths.any():
        raise DataError("All rows are identical, so there are no components to find.")
    order = geometry.canonical_order(centring.lengths, x)[0]
    span = row_space.span_of(centring, x, order)
    pca = SubsetPCA(span.coordinates)
    mass = None if sample_weight is None else sample_weight[order]
    # The choice of K must not change the fit, so the outlyingness may not depend on K.
    h = subset_size(support, n, 1)
    outlying = outlyingness(pca.z, h, rng, pca.gram)
    k, choice = (n_components, None) if n_components else _choose(pca, least(outlying, h), p, mass)
    h = subset_size(support, n, k)
    identical = centring.lengths[order] == 0
    if 2 * identical.sum() > n:
        found = Subspace(pca.axes(identical, 0), identical, identical)
    else:
        found = find_subspace(pca, outlying, k, h, rng, small_sample=True, mass=mass)

    rank = len(found.axes.variances)
    radius = centring.radius
    vectors = span.expand(np.concatenate([found.axes.center[None], found.axes.vectors]))
    location = centring.center + vectors[0] / centring.factor
    loadings = _completed(vectors[1:], k)
    eigenvalues = np.zeros(k)
    eigenvalues[:rank] = found.axes.variances * radius**2
    axis_rows, scatter_rows = np.empty((2, n), dtype=bool)
    axis_rows[order], scatter_rows[order] = found.axis_rows, found.scatter_rows
    gauge = _gauge(location, scales, loadings, eigenvalues)
    diagnostics = gauge.measure(x)
    orthogonal = diagnostics["orthogonal_distance"] / radius
    held_out = _held_out(pca, found.axis_rows, rank, orthogonal[order])
    cutoffs = {
        "score_distance": predictive_quantile(FLAG_LEVEL, rank, scatter_rows.sum() - 1) ** 0.5,
        "orthogonal_distance": predictive_cutoff(held_out, h / n) * radius,
    }
    return PCAFit(
        location=location,
        scale=scales,
        loadings=loadings.T,
        eigenvalues=eigenvalues,
        choice=choice,
        exact_fit=exact_subspace(
            location, loadings[:rank] / gauge.factor, orthogonal <= NEGLIGIBLE
        ),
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
    pca: SubsetPCA,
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
    z, rows = pca.z, least(outlying, h)
    axes = pca.axes(rows, k)
    orthogonal = axes.project(z)[1]
    close = orthogonal <= published_cutoff(orthogonal, h / len(z))
    if np.count_nonzero(close) > k + 1:
        rows, axes = close, pca.axes(close, k)
    if 0 < k < z.shape[1] <= _MOST_FOR_EXACT_PLANE and h > 2 * k + 2:
        rows, axes = _exact_plane(pca, axes, h) or (rows, axes)
    if mass is not None:
        axes = pca.axes(rows, k, mass)
    if not len(axes.variances):
        return Subspace(axes, rows, rows)

    scores = axes.vectors @ z.T - (axes.vectors @ axes.center)[:, None]
    # An axis has no sign of its own; this one does not depend on the coordinates.
    units = np.copysign(np.sqrt(axes.variances), scores @ (np.sin(np.arange(len(z))) * rows))
    scores /= units[:, None]
    central = central_rows(scores, h, rng, small_sample)
    moments = geometry.moments_of(scores, central if mass is None else central * mass)
    # The singular values of a root keep the digits of eigenvalues far below the largest.
    root = geometry.factorise(moments)[0][1:, 1:]
    rank, count = np.count_nonzero(root.diagonal()), np.count_nonzero(central)
    rotation, singular, *_ = lapack.dgesvd(root * units[:, None])
    variances = singular[:rank] ** 2 * consistency(LEVEL, rank) * count / max(count - 1, 1)
    center = axes.center + (moments[0, 1:] * units) @ axes.vectors
    return Subspace(Axes(center, rotation.T[:rank] @ axes.vectors, variances), rows, central)


def _exact_plane(pca: SubsetPCA, axes: Axes, h: int) -> tuple[Flags, Axes] | None:
    """Return the rows and axes of a subspace near `axes` that holds `h` rows exactly, if any.

    In few dimensions, rows just off such a subspace pass the cutoff and tilt the axes. So take
    C-steps on the orthogonal distances, for as long as those fall quickly.
    """
    k, previous = len(axes.variances), np.inf
    while True:
        orthogonal = axes.project(pca.z)[1]
        rows = least(orthogonal, h)
        if orthogonal[rows].max() <= NEGLIGIBLE:
            rows = orthogonal <= NEGLIGIBLE
            return rows, pca.axes(rows, k)
        if (total := float(orthogonal @ rows)) > 0.95 * previous:
            return None
        previous, axes = total, pca.axes(rows, k)


def central_rows(z: Floats, h: int, rng: np.random.Generator, small_sample: bool = False) -> Flags:
    """Return the observations of standardised `z`, (k, n), that the reweighted MCD keeps."""
    return concentrate(z, h, geometry.not_gross(z, h), rng, small_sample=small_sample).weights > 0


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
    return _as_distance(location + scale * special.ndtri(LEVEL))


def predictive_cutoff(held_out: Floats, share: float) -> float:
    """Return the limit for a new row's orthogonal distance, from rows' out-of-sample ones."""
    values = np.cbrt(held_out)[None] ** 2
    location, scale = location_and_scale(values, share)
    # Where one direction dominates the distances they are skewed, so take back in their tail, up to
    # four standard deviations.
    variance = scale**2
    for _ in range(4):
        reweight(values, 4.0**2, location, variance)
    # This scale is as uncertain as a standard deviation of half as many values.
    margin = variance[0] ** 0.5 * special.stdtrit(len(held_out) / 2, (1 + FLAG_LEVEL) / 2)
    return _as_distance(location[0] + margin)


def _as_distance(power: float) -> float:
    """Return the distance whose 2/3 `power` this is, with a margin for rounding."""
    return float(max(max(power, 0) ** (3 / 2) * (1 + 1e-9), NEGLIGIBLE))


def _held_out(pca: SubsetPCA, rows: Flags, k: int, distances: Floats) -> Floats:
    """Return orthogonal `distances` with those of the fit's `rows` as if these were new."""
    count = np.count_nonzero(rows)
    r = pca.z.shape[1]
    if min(count, r) > _FEW_DIMENSIONS or count > _FEW_DIMENSIONS * r or count < k + 4:
        # At worst an axis fits pure noise, and takes this much more than its share of it.
        overfit = min(k * (1 / count + 2 / (count * r) ** 0.5), 0.5)
        distances[rows] *= ((1 + (k + 2) / count) / (1 - overfit)) ** 0.5
    elif distances[rows].max() > NEGLIGIBLE:
        folds = np.cumsum(rows) % _FOLDS
        for fold in range(_FOLDS):
            held = rows & (folds == fold)
            distances[held] = pca.axes(rows & ~held, k).project(pca.z[held])[1]
    return distances


def _choose(pca: SubsetPCA, rows: Flags, p: int, mass: Floats | None) -> tuple[int, str]:
    """Return K from the eigenvalues of the `rows`, and the rule that chose it."""
    most = min(p, _MOST_COMPONENTS, max(len(rows) // 3, 1))
    axes = pca.axes(rows, most + 1, mass)
    weights = rows if mass is None else rows * mass
    total = weights @ row_space.lengths_of(pca.z) ** 2 / weights.sum() - axes.center @ axes.center
    explained = np.cumsum(axes.variances[:most]) * (1 - 1 / np.count_nonzero(rows))
    enough = np.flatnonzero(explained >= _ENOUGH_VARIANCE * total)
    if len(enough) or len(axes.variances) < 2:
        k = int(enough[0]) + 1 if len(enough) else 1
        return k, f"the fewest that explain {_ENOUGH_VARIANCE:.0%} of the robust variance"
    ratios = axes.variances[:-1] / axes.variances[1:]
    return int(ratios.argmax()) + 1, "the largest ratio of eigenvalues"


def _completed(vectors: Floats, k: int) -> Floats:
    """Add rows to orthonormal `vectors` until there are `k`, and make their signs customary."""
    while len(vectors) < k:
        column = (vectors**2).sum(axis=0).argmin()
        extra = -vectors[:, column] @ vectors
        extra[column] += 1.0
        vectors = np.vstack([vectors, extra / np.linalg.norm(extra)])
    largest = vectors[np.arange(k), np.abs(vectors).argmax(axis=1)]
    return vectors * np.sign(largest)[:, None]


def _gauge(location: Floats, scale: Floats | None, axes: Floats, eigenvalues: Floats) -> Gauge:
    factor = np.ones(len(location)) if scale is None else 1 / scale
    varying = eigenvalues > 0
    units = factor / np.sqrt(eigenvalues[varying, None])
    return Gauge(
        center=location,
        rotations=axes[varying] * units,
        loadings=axes[varying] / units,
        factor=factor,
        residual_transform=np.empty((0, 0)),
    )


def linearise_robpca(fit: PCAFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise each component's eigenvalue and loadings, with the rows kept held fixed.

    As in classical PCA, a row turns one axis toward another by the product of its two scores,
    over the gap between the two eigenvalues.
    """
    n, p = x.shape
    k = fit.n_components
    axes = fit.loadings.T
    count = min(k + _FURTHER_AXES, p)
    count = count if k * count <= MOST_LINEARISED else 0
    z = np.where((fit.axis_rows | fit.scatter_rows)[:, None], x - fit.location, 0.0)
    z *= fit.gauge.factor
    if count > k:
        further = SubsetPCA(z - z @ axes.T @ axes).axes(fit.axis_rows, count - k)
        axes = np.vstack([axes, further.vectors])
    scores = z @ axes.T
    # Some rows gave the subspace, and others the scatter within it.
    shares = np.where(np.arange(len(axes)) < k, fit.scatter_rows[:, None], fit.axis_rows[:, None])
    shares = shares * (1.0 if sample_weight is None else sample_weight[:, None])
    shares /= shares.sum(axis=0)
    own = (scores[:, :k] ** 2).T @ shares
    other = np.sum(shares * scores**2, axis=0)
    # A gap that is lost in its own sampling error cannot turn an axis by more than a radian or so.
    gaps = own - other
    noise = own * other * np.sum(shares**2, axis=0)
    turns = np.divide(gaps, gaps**2 + noise, out=np.zeros_like(gaps), where=noise > 0)
    factors = fit.eigenvalues / np.where(other[:k] > 0, other[:k], 1.0)

    def influence(rows: slice) -> Floats:
        leading = scores[rows, :k]
        toward = (scores[rows] * shares[rows])[:, None, :count]
        of_values = (factors * leading**2 - fit.eigenvalues) * shares[rows, :k]
        of_axes = leading[..., None] * toward * turns[:, :count]
        return np.dstack([of_values, of_axes]).reshape(len(leading), -1)

    basis = np.pad(axes[:count], [(1, 0), (1, 0)])
    basis[0, 0] = 1.0
    return Linearisation(
        influence=Blockwise(influence, (n, k * len(basis))),
        estimate=np.column_stack([fit.eigenvalues, fit.loadings.T]),
        df_resid=fit.screening.weights.sum() - 1,
        basis=basis,
        complete=False,
    )
