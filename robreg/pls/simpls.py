"""SIMPLS, and the record that it shares with RSIMPLS."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from robreg.core.columns import require_components
from robreg.core.records import ExactFit, Screening, per_row
from robreg.core.row_space import lengths_of, project
from robreg.exceptions import ColumnError
from robreg.kernels import linalg
from robreg.kernels import pls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.cells import Cleaner

# Residuals under this share of the response's spread are rounding error.
EXACT = 1e-9


@dataclass(frozen=True, kw_only=True)
class Gauge:
    """How a PLS fit measures a row's three distances.

    A robust one has an x model of its own, so that a row taken into it cannot mask itself.

    Attributes
    ----------
    center : ndarray, (p,)
    rotations, loadings : ndarray, (K, p)
        As in `Components`.
    factor : ndarray, (p,)
        One over each column's scale.
    residual_transform : ndarray, (q, q or fewer)
        Residuals times this have unit covariance.
    bounded : ndarray of int, (d,), or None
        Columns that add to an orthogonal distance only by how far they pass their `bounds`.
    bounds : ndarray, (2, d), or None
    """

    center: Floats
    rotations: Floats
    loadings: Floats
    factor: Floats
    residual_transform: Floats
    bounded: Ints | None = None
    bounds: Floats | None = None

    def measure(self, x: Floats) -> dict[str, Floats]:
        """Return the score and orthogonal distances of rows `x`, each (m,)."""
        metric = self.factor.copy()
        if self.bounded is not None:
            metric[self.bounded] = 0.0
        scores, orthogonal = project(x, self.center, self.rotations, self.loadings, metric)
        if self.bounds is not None:
            values = x[:, self.bounded].clip(-linalg.FARTHEST, linalg.FARTHEST)
            beyond = (values - values.clip(*self.bounds)) * self.factor[self.bounded]
            orthogonal = np.hypot(orthogonal, lengths_of(beyond))
        return {"score_distance": lengths_of(scores), "orthogonal_distance": orthogonal}


@dataclass(frozen=True, kw_only=True)
class Stages:
    """The rows on which each stage of the published RSIMPLS rested.

    Attributes
    ----------
    axis_rows, scatter_rows : ndarray of bool, (n,)
        Those that gave ROBPCA's subspace, and its scatter.
    h : int
    regression : {"mcd", "robpca"}
    """

    axis_rows: Flags = per_row()
    scatter_rows: Flags = per_row()
    h: int
    regression: str


@dataclass(frozen=True, kw_only=True)
class PLSFit:
    """A SIMPLS or RSIMPLS fit.

    Attributes
    ----------
    coef : ndarray, (p, q)
    intercept : ndarray, (q,)
    residual_cov : ndarray, (q, q)
    center : ndarray, (p,)
    scale : ndarray, (p,), or None
        What the columns were divided by. Weights and loadings refer to the scaled columns.
    y_scale : ndarray, (q,), or None
        What the responses were divided by to find the components.
    x_weights : ndarray, (p, K)
        Of unit length. Centred, scaled rows times these are the scores.
    loadings : ndarray, (p, K)
    y_loadings : ndarray, (q, K)
        The slopes of the scaled predictors, and of the responses, on the scores.
    vip : ndarray, (p,)
        Each predictor's importance in the projection; the squares average 1.
    explained_variance : ndarray, (K, 2)
        Each component's share of the variance of x, and of y, in the rows kept.
    screening : Screening or None
    gauge : Gauge or None
    exact_fit : ExactFit or None
        Set if a robust fit passes exactly through the rows it kept.
    stages : Stages or None
        Set for the published RSIMPLS.
    score_reach : float or None
        The score distance beyond which a prediction extrapolates.
    cleaner : Cleaner or None
        What rows must pass through before the methods here see them.
    """

    coef: Floats
    intercept: Floats
    residual_cov: Floats
    center: Floats
    scale: Floats | None
    x_weights: Floats
    loadings: Floats
    y_loadings: Floats
    vip: Floats
    explained_variance: Floats
    y_scale: Floats | None = None
    screening: Screening | None = None
    gauge: Gauge | None = None
    exact_fit: ExactFit | None = None
    stages: Stages | None = None
    score_reach: float | None = None
    cleaner: Cleaner | None = None

    @property
    def n_components(self) -> int:
        """K: the number asked for, or fewer if those left no covariance between x and y."""
        return self.x_weights.shape[1]

    def predict(self, x: Floats) -> Floats:
        """Return the fitted responses of rows `x`, (m, q)."""
        with np.errstate(over="ignore", invalid="ignore"):
            return x @ self.coef + self.intercept

    def predict_each(self, x: Floats) -> Floats:
        """Return the fitted responses by the first 0, 1, ..., K components, (K + 1, m, q)."""
        terms = self.transform(x).T[:, :, None] * self.y_loadings.T[:, None]
        return self.predict(self.center) + np.pad(terms, [(1, 0), (0, 0), (0, 0)]).cumsum(axis=0)

    def transform(self, x: Floats) -> Floats:
        """Return the scores of rows `x`, (m, K)."""
        scale = np.ones(len(self.center)) if self.scale is None else self.scale
        return project(x, self.center, self.x_weights.T / scale, self.loadings.T * scale, scale)[0]

    def residuals(self, x: Floats, y: Floats) -> Floats:
        """Return the residuals, (m, q), bounded so that they can be squared."""
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = y - self.predict(x)
        return np.fmax(np.fmin(residuals, linalg.FARTHEST), -linalg.FARTHEST)

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Return the score, orthogonal and, given `y`, residual distances of rows, each (m,)."""
        if self.gauge is None:
            raise ValueError("This fit has no gauge by which to measure rows.")
        diagnostics = self.gauge.measure(x)
        if y is not None:
            white = self.residuals(x, y) @ self.gauge.residual_transform
            diagnostics["residual_distance"] = lengths_of(white)
        return diagnostics


@dataclass(frozen=True, kw_only=True)
class Components:
    """A batch of b weighted SIMPLS fits, in the data's own units, with scores of unit variance.

    Attributes
    ----------
    x_mean, x_variance : ndarray, (b, p)
    y_mean, y_variance : ndarray, (b, q)
    rotations, loadings : ndarray, (b, k, p)
    y_loadings : ndarray, (b, k, q)
    """

    x_mean: Floats
    x_variance: Floats
    y_mean: Floats
    y_variance: Floats
    rotations: Floats
    loadings: Floats
    y_loadings: Floats

    @cached_property
    def n_used(self) -> int:
        """How many components the first fit found before no covariance was left."""
        return int(np.count_nonzero(self.rotations[0].any(axis=1)))

    @property
    def slopes(self) -> Floats:
        """The coefficients of all k components, (b, q, p)."""
        return self.y_loadings.transpose(0, 2, 1) @ self.rotations

    def project(self, x: Floats, models: Ints, metric: Floats) -> tuple[Floats, Floats]:
        """Return each row's scores, (n, k), and orthogonal distance under the fit it names."""
        scores, distances = np.empty((len(x), self.rotations.shape[1])), np.empty(len(x))
        linalg.project(
            x, models, self.x_mean, self.rotations, self.loadings, metric, scores, distances
        )
        return scores, distances


def extract(
    x: Floats,
    y: Floats,
    weights: Floats,
    k: int,
    *,
    standardise: bool = False,
    origin: Floats | None = None,
) -> Components:
    """Fit `k` components under each row of `weights`, (b, n).

    `y` is (n, q), or (b, n, q) to give each fit its own. `origin` is a point amid the rows, if
    zero is not one.
    """
    b, p, q = len(weights), x.shape[1], y.shape[-1]
    origin = np.zeros(p) if origin is None else origin
    means, variances = np.zeros((2, b, p + q))
    rotations, loadings = np.zeros((2, b, k, p))
    y_loadings = np.zeros((b, k, q))
    responses = np.ascontiguousarray(y if y.ndim == 3 else y[None])
    kernels.simpls(
        x,
        origin,
        responses,
        weights,
        standardise,
        means,
        variances,
        rotations,
        loadings,
        y_loadings,
    )
    return Components(
        x_mean=means[:, :p] + origin,
        x_variance=variances[:, :p],
        y_mean=means[:, p:],
        y_variance=variances[:, p:],
        rotations=rotations,
        loadings=loadings,
        y_loadings=y_loadings,
    )


def fit_simpls(
    x: Floats,
    y: Floats,
    n_components: int,
    scale: bool,
    weights: Floats | None = None,
    y_scale: Floats | None = None,
) -> PLSFit:
    """Fit SIMPLS to `x`, (n, p), and `y` over `y_scale`, (n, q), with row `weights`, (n,)."""
    require_components(n_components, min(len(x) - 1, x.shape[1]), x)
    require_variation(x, y)
    if y_scale is not None:
        with np.errstate(over="ignore"):
            fit = fit_simpls(x, y / y_scale, n_components, scale, weights)
        return replace(
            fit,
            coef=fit.coef * y_scale,
            intercept=fit.intercept * y_scale,
            residual_cov=fit.residual_cov * np.outer(y_scale, y_scale),
            y_loadings=fit.y_loadings * y_scale[:, None],
            y_scale=y_scale,
        )
    kept = np.ones(len(x)) if weights is None else weights
    rows = slice(None) if kept.all() else kept > 0
    count, shares = len(kept[rows]), kept[rows] / kept.sum()
    origin = x[kept.argmax()].copy()
    parts = extract(x, y, kept[None], n_components, standardise=scale, origin=origin)
    _require_finite(parts, x, y)
    scales = None
    if scale:
        deviation = np.sqrt(parts.x_variance[0] * count / max(count - 1, 1))
        scales = np.where(deviation > 0, deviation, 1.0)
    explained = parts.y_loadings[0].T @ parts.y_loadings[0]
    responses = y[rows] - parts.y_mean[0]
    left = responses.T * shares @ responses - explained
    if (left.diagonal() < 1e-6 * parts.y_variance[0]).any():  # that difference has few digits left
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = (y - x @ parts.slopes[0].T)[rows]
        residuals -= shares @ residuals
        residuals[:, residuals.var(axis=0) <= EXACT**2 * parts.y_variance[0]] = 0.0
        left = residuals.T * shares @ residuals
    return assemble(parts, scales, left * count / max(count - parts.n_used - 1, 1))


def assemble(parts: Components, scale: Floats | None, residual_cov: Floats) -> PLSFit:
    """Describe the first fit of `parts` in the customary normalisation."""
    k, variances, y_loadings = parts.n_used, parts.x_variance[0], parts.y_loadings[0]
    rotations, loadings, y_loadings = parts.rotations[0, :k], parts.loadings[0, :k], y_loadings[:k]
    if scale is not None:
        rotations, loadings, variances = rotations * scale, loadings / scale, variances / scale**2
    lengths = lengths_of(rotations)[:, None]
    x_weights = rotations / lengths
    x_share = lengths_of(loadings) ** 2 / (variances.sum() or 1.0)
    y_share = (y_loadings**2).sum(axis=1) / (parts.y_variance[0].sum() or 1.0)
    coef = np.ascontiguousarray(parts.slopes[0].T)
    # VIP is defined on the orthogonal weights of NIPALS, which span the same nested subspaces.
    orthogonal = lapack.dorgqr(*lapack.dgeqrf(x_weights.T)[:2])[0] if k else x_weights.T
    return PLSFit(
        coef=coef,
        intercept=parts.y_mean[0] - parts.x_mean[0] @ coef,
        residual_cov=residual_cov,
        center=parts.x_mean[0],
        scale=scale,
        x_weights=x_weights.T,
        loadings=(loadings * lengths).T,
        y_loadings=(y_loadings * lengths).T,
        vip=np.sqrt(orthogonal**2 @ (y_share * (len(coef) / (y_share.sum() or 1.0)))),
        explained_variance=np.array([x_share, y_share]).T.copy(),
    )


def residual_metric(residuals: Floats, spread: Floats) -> tuple[Floats, int]:
    """Return what gives `residuals`, (n, q), unit second moments, and their rank.

    Where they vanish next to the responses' `spread`, (q,), any real departure becomes huge.
    """
    standard = residuals / spread
    values, vectors = np.linalg.eigh(standard.T @ standard / len(standard))
    floor = max(EXACT**2, 1e-13 * values[-1])
    transform = vectors / np.sqrt(np.where(values > floor, values, 100 * floor)) / spread[:, None]
    return transform, int(np.count_nonzero(values > floor))


def require_variation(x: Floats, y: Floats) -> None:
    """Raise a `ColumnError` if every response, or every predictor, is constant."""
    if (y == y[0]).all():
        message = "The response {columns} is constant, so there is nothing to predict."
        raise ColumnError(message, range(y.shape[1]), "endog")
    if (x[-1] == x[0]).all() and (x == x[0]).all():
        raise ColumnError("Every predictor is constant: {columns}.", range(x.shape[1]))


def _require_finite(parts: Components, x: Floats, y: Floats) -> None:
    for variance, table, role in ((parts.x_variance, x, "exog"), (parts.y_variance, y, "endog")):
        if not (variance < linalg.FARTHEST).all():
            columns = np.flatnonzero(~(variance[0] < linalg.FARTHEST))
            raise ColumnError(
                "Values in {columns} are too large for a classical fit; the largest is at row "
                f"position {np.abs(table[:, columns[0]]).argmax()}. Correct or rescale them, or "
                "use RSIMPLS, which sets such rows aside.",
                columns,
                role,
            )
