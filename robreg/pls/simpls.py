"""SIMPLS, and the records that it shares with RSIMPLS."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from robreg.core.columns import require_components
from robreg.core.records import KEPT, ExactFit, Screening
from robreg.core.row_space import lengths_of, project
from robreg.exceptions import ColumnError
from robreg.inference.rank import DimensionTest
from robreg.kernels import linalg
from robreg.kernels import pls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import FARTHEST
from robreg.robust.cells import Cleaner

# Residuals under this share of the response's standard deviation are rounding error.
EXACT = 1e-9
# So is this, where a typical row and response have length 1 and arithmetic is on their squares.
ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Gauge:
    """How a PLS fit measures a row's three distances.

    A robust fit has an x model of its own here, so that a row which it kept cannot mask itself.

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
            values = x[:, self.bounded].clip(-FARTHEST, FARTHEST)
            beyond = (values - values.clip(*self.bounds)) * self.factor[self.bounded]
            orthogonal = np.hypot(orthogonal, lengths_of(beyond))
        return {"score_distance": lengths_of(scores), "orthogonal_distance": orthogonal}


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
    published : bool
        Whether this is the published RSIMPLS.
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
    y_scale: Floats | None
    x_weights: Floats
    loadings: Floats
    y_loadings: Floats
    vip: Floats
    explained_variance: Floats
    screening: Screening | None = None
    gauge: Gauge | None = None
    exact_fit: ExactFit | None = None
    published: bool = False
    score_reach: float | None = None
    cleaner: Cleaner | None = None

    @property
    def n_components(self) -> int:
        """K: the number asked for, or fewer if those left no covariance between x and y."""
        return self.x_weights.shape[1]

    @property
    def is_nested(self) -> bool:
        """Whether the first components are themselves a fit with fewer, and predict as it would."""
        return not self.published

    @property
    def factor(self) -> Floats:
        """What the columns were multiplied by, (p,)."""
        return np.ones(len(self.center)) if self.scale is None else 1 / self.scale

    @property
    def rotations(self) -> Floats:
        """What turns centred rows into scores, (K, p)."""
        return self.x_weights.T * self.factor

    def predict(self, x: Floats) -> Floats:
        """Return the fitted responses of rows `x`, (m, q)."""
        with np.errstate(over="ignore", invalid="ignore"):
            return x @ self.coef + self.intercept

    def transform(self, x: Floats) -> Floats:
        """Return the scores of rows `x`, (m, K)."""
        factor = self.factor
        return project(x, self.center, self.rotations, self.loadings.T / factor, factor)[0]

    def predict_each(self, x: Floats) -> Floats:
        """Return the fitted responses by the first 0, 1, ..., K components, (K + 1, m, q)."""
        return partial_sums(self.predict(self.center), self.transform(x), self.y_loadings.T)

    def residuals(self, x: Floats, y: Floats) -> Floats:
        """Return the residuals, (m, q), bounded so that they can be squared."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.fmax(np.fmin(y - self.predict(x), FARTHEST), -FARTHEST)

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Return the score, orthogonal and, given `y`, residual distances of rows, each (m,)."""
        assert self.gauge is not None
        distances = self.gauge.measure(x)
        if y is not None:
            white = self.residuals(x, y) @ self.gauge.residual_transform
            distances["residual_distance"] = lengths_of(white)
        return distances


@dataclass(frozen=True, kw_only=True)
class SeparateFits:
    """The fits of q responses. A row's distance is its largest in any of them, over the cutoff.

    Attributes
    ----------
    fits : tuple of PLSFit
    choices : tuple of DimensionTest or None
        What chose each K.
    counts : tuple of int
        The number of rows that have each response.
    screening : Screening or None
        A row has no weight if any response's fit left it out.
    cleaner : Cleaner or None
    """

    fits: tuple[PLSFit, ...]
    choices: tuple[DimensionTest | None, ...]
    counts: tuple[int, ...]
    screening: Screening | None = None
    cleaner: Cleaner | None = None

    exact_fit, is_nested = None, False

    @property
    def coef(self) -> Floats:
        """The slopes, (p, q)."""
        return np.hstack([fit.coef for fit in self.fits])

    @property
    def intercept(self) -> Floats:
        """The intercepts, (q,)."""
        return np.hstack([fit.intercept for fit in self.fits])

    @property
    def residual_cov(self) -> Floats:
        """The errors' variances, on the diagonal of a (q, q) matrix that is otherwise NaN."""
        variances = [fit.residual_cov.item() for fit in self.fits]
        return np.where(np.eye(len(variances)), variances, np.nan)

    def predict(self, x: Floats) -> Floats:
        """Return the fitted responses of rows `x`, (m, q)."""
        return np.hstack([fit.predict(x) for fit in self.fits])

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Return the distances of rows, each (m,). Only the responses that a row has count."""
        found: dict[str, Floats] = {}
        for j, fit in enumerate(self.fits):
            assert fit.screening is not None
            for name, values in fit.diagnose(x, None if y is None else y[:, [j]]).items():
                if y is not None and name == "residual_distance":
                    values[np.isnan(y[:, j])] = 0.0
                relative = values / max(fit.screening.cutoffs[name], 1e-100)
                found[name] = np.maximum(found.get(name, 0.0), relative)
        return found

    def screened(self, x: Floats, y: Floats) -> SeparateFits:
        """Return these fits with the training rows' joint distances and weights, if robust."""
        weights = np.ones(len(y))
        reasons = np.full(len(y), KEPT)
        for fit, rows in zip(self.fits, ~np.isnan(y.T), strict=True):
            if (own := fit.screening) is None:
                return self
            weights[rows] *= own.weights
            reasons[rows] = np.maximum(reasons[rows], np.asarray(own.reasons))
        assert own is not None
        screening = Screening(
            cutoffs=dict.fromkeys(own.cutoffs, 1.0),
            decisive=own.decisive,
            diagnostics=self.diagnose(x, y),
            weights=weights,
            reasons=reasons,
        )
        return replace(self, screening=screening)


class Components(NamedTuple):
    """One weighted SIMPLS fit, or a stack of them along a first axis, in the data's own units.

    Attributes
    ----------
    x_mean, x_variance : ndarray, (p,)
    y_mean, y_variance : ndarray, (q,)
    rotations : ndarray, (k, p)
        Centred rows times these are scores of unit variance. Zero once no covariance is left.
    loadings : ndarray, (k, p)
    y_loadings : ndarray, (k, q)
        The covariances of x and of y with the scores.
    """

    x_mean: Floats
    x_variance: Floats
    y_mean: Floats
    y_variance: Floats
    rotations: Floats
    loadings: Floats
    y_loadings: Floats

    def one(self, number: int) -> Components:
        """Return one fit of a stack."""
        return Components(*[part[number] for part in self])

    def project(self, x: Floats, numbers: Ints) -> tuple[Floats, Floats]:
        """Return each row's scores, (n, k), and orthogonal distance in the fit that it names."""
        found = np.empty((len(x), self.rotations.shape[1])), np.empty(len(x))
        metric = np.ones(x.shape[1])
        linalg.project(x, numbers, self.x_mean, self.rotations, self.loadings, metric, *found)
        return found


def extract(x: Floats, y: Floats, weights: Floats, k: int, scale: bool = False) -> Components:
    """Fit `k` components under each row of `weights`, (b, n). `y` is (n, q) or (b, n, q)."""
    b, p, q = len(weights), x.shape[1], y.shape[-1]
    shapes = [(p,), (p,), (q,), (q,), (k, p), (k, p), (k, q)]
    stack = Components(*[np.zeros((b, *shape)) for shape in shapes])
    kernels.simpls(x, np.ascontiguousarray(y.reshape(-1, len(x), q)), weights, scale, *stack)
    return stack


def outside(folds: Ints, weights: Floats | Flags, count: int) -> Floats:
    """Return the rows' `weights`, (n,), in `count` fits that each lack one of their `folds`."""
    return np.where(folds == np.arange(count)[:, None], 0.0, weights)


def partial_sums(mean: Floats, scores: Floats, y_loadings: Floats) -> Floats:
    """Return the fitted responses by the first 0, 1, ..., k of `scores`, (k + 1, m, q)."""
    terms = np.empty((len(y_loadings) + 1, len(scores), len(mean)))
    terms[0] = mean
    terms[1:] = scores.T[..., None] * y_loadings[:, None]
    return terms.cumsum(axis=0)


def fit_simpls(
    x: Floats,
    y: Floats,
    k: int,
    scale: bool,
    weights: Floats | None = None,
    y_scale: Floats | None = None,
) -> PLSFit:
    """Fit SIMPLS (de Jong, 1993) to `x`, (n, p), and `y` over `y_scale`, under row `weights`.

    The unit vectors r_a and q_a of each of `k` components maximise cov(x r_a, y q_a), subject to
    the score x r_a being uncorrelated with the earlier ones. Then y is regressed on the scores.
    """
    require_components(k, min(len(x) - 1, x.shape[1]), x)
    require_variation(x, y)
    if y_scale is not None:
        with np.errstate(over="ignore"):
            y = y / y_scale
    weights = np.ones(len(x)) if weights is None else weights
    parts = extract(x, y, weights[None], k, scale).one(0)
    _require_finite(parts.x_variance, x, "exog")
    _require_finite(parts.y_variance, y, "endog")
    rows = slice(None) if weights.all() else weights > 0
    shares = weights[rows] / weights.sum()
    centred = y[rows] - parts.y_mean
    left = centred.T * shares @ centred - parts.y_loadings.T @ parts.y_loadings
    if (left.diagonal() < ROUNDING * parts.y_variance).any():  # that difference has lost its digits
        residuals = centred - (x[rows] - parts.x_mean) @ (parts.rotations.T @ parts.y_loadings)
        residuals[:, residuals.var(axis=0) <= EXACT**2 * parts.y_variance] = 0.0
        left = residuals.T * shares @ residuals
    n, scales = len(shares), None
    if scale:
        scales = np.sqrt(np.where(parts.x_variance > 0, parts.x_variance * n / max(n - 1, 1), 1.0))
    df = max(n - np.count_nonzero(parts.rotations.any(axis=1)) - 1, 1)
    return assemble(parts, left * n / df, scales, y_scale)


def assemble(
    parts: Components, residual_cov: Floats, scale: Floats | None, y_scale: Floats | None = None
) -> PLSFit:
    """Describe one fit in the customary normalisation, and in the units of the responses."""
    used = parts.rotations.any(axis=1)
    variances = parts.x_variance
    rotations, loadings = parts.rotations[used], parts.loadings[used]
    y_loadings, y_mean = parts.y_loadings[used], parts.y_mean
    y_shares = (y_loadings**2).sum(axis=1) / (parts.y_variance.sum() or 1.0)
    if y_scale is not None:
        y_loadings = y_loadings * y_scale
        y_mean = y_mean * y_scale
        residual_cov = residual_cov * np.outer(y_scale, y_scale)
    coef = rotations.T @ y_loadings
    if scale is not None:
        rotations = rotations * scale
        loadings = loadings / scale
        variances = variances / scale**2
    lengths = lengths_of(rotations)
    x_weights = rotations.T / lengths
    # VIP is defined on the orthogonal weights of NIPALS, which span the same nested subspaces.
    orthogonal = orthonormal(x_weights) if used.any() else x_weights
    return PLSFit(
        coef=coef,
        intercept=y_mean - parts.x_mean @ coef,
        residual_cov=residual_cov,
        center=parts.x_mean,
        scale=scale,
        y_scale=y_scale,
        x_weights=x_weights,
        loadings=loadings.T * lengths,
        y_loadings=y_loadings.T * lengths,
        vip=np.sqrt(orthogonal**2 @ (len(coef) * y_shares / (y_shares.sum() or 1.0))),
        explained_variance=np.column_stack([lengths_of(loadings) ** 2 / variances.sum(), y_shares]),
    )


def orthonormal(columns: Floats) -> Floats:
    """Return Q of the QR decomposition; quicker than NumPy's on a small matrix."""
    return lapack.dorgqr(*lapack.dgeqrf(columns)[:2])[0]


def require_variation(x: Floats, y: Floats) -> None:
    """Raise a `ColumnError` if every response, or every predictor, is constant."""
    if (y == y[0]).all():
        message = "The response {columns} is constant, so there is nothing to predict."
        raise ColumnError(message, range(y.shape[1]), "endog")
    if (x[-1] == x[0]).all() and (x == x[0]).all():
        raise ColumnError("Every predictor is constant: {columns}.", range(x.shape[1]))


def _require_finite(variances: Floats, table: Floats, role: str) -> None:
    if not variances.max() < FARTHEST:
        columns = np.flatnonzero(~(variances < FARTHEST))
        raise ColumnError(
            "Values in {columns} are too large for a classical fit; the largest is at row "
            f"position {np.abs(table[:, columns[0]]).argmax()}. Correct or rescale them, or "
            "use RSIMPLS, which excludes such rows.",
            columns,
            role,
        )
