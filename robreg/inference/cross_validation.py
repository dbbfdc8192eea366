"""Cross-validation of PLS, its randomisation test, and the default number of components."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.core.row_space import Cloud, Span, find_cloud, span_of
from robreg.estimators.pls.simpls import EXACT, Components, PLSFit, extract
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest, first_accepted
from robreg.inference.parallel import replicate
from robreg.kernels.jit import Floats, Ints

FOLDS = 10

_DEFAULT_MOST = 20
_LARGEST_DEFAULT = 80
_PILOT_COMPONENTS = 5
_ROUNDS = 3
# Small samples are split several times, until about this many predictions have been made.
_PREDICTIONS = 600
_MOST_REPEATS = 5
# A residual counts in the loss up to this many robust standard deviations.
_LOSS_CAP = 5.0


@dataclass(frozen=True, kw_only=True)
class Training:
    """The rows that a fit kept, in canonical order and working units.

    Attributes
    ----------
    z : ndarray, (m, r)
    y : ndarray, (m, q)
        Centred, in the responses' own units.
    rows : ndarray of int, (m,)
        Their positions in the data.
    units : ndarray of int, (m,)
        0, 1, 2, ...: equal for the rows of a group, or else for identical rows.
    standardise : bool
    """

    z: Floats
    y: Floats
    rows: Ints
    units: Ints
    standardise: bool

    @property
    def n_units(self) -> int:
        """The number of groups, or of distinct rows."""
        return int(self.units.max()) + 1

    def fit(self, weights: Floats, k: int, y: Floats | None = None) -> Components:
        """Fit `k` components under each row of `weights`, (b, m)."""
        return extract(self.z, self.y if y is None else y, weights, k, standardise=self.standardise)


def kept_rows(
    fit: PLSFit, x: Floats, y: Floats, standardise: bool
) -> tuple[Cloud, Span, Ints, Ints]:
    """Return the cloud and span of the rows that `fit` kept, their positions and their ranks.

    Refits that are to `standardise` need the columns themselves, however many.
    """
    cloud = find_cloud(x, fit.scale)
    order, ranks = canonical_order(cloud.lengths, x, y)
    if fit.screening is not None:
        kept = fit.screening.weights > 0
        if fit.stages is not None:  # these weights are the regression's, blind to the x model
            name = "orthogonal_distance"
            kept &= fit.screening.diagnostics[name] <= fit.screening.cutoffs[name]
        kept = kept[order]
        order, ranks = order[kept], ranks[kept]
    cloud = replace(cloud, lengths=np.zeros(len(x)))  # a row that was fitted is not to be shrunk
    span = Span(cloud.gather(x, order), x.shape[1]) if standardise else span_of(cloud, x, order)
    return cloud, span, order, ranks


def training_of(fit: PLSFit, x: Floats, y: Floats, groups: Ints | None = None) -> Training:
    """Prepare the rows that `fit` kept."""
    _, span, rows, ranks = kept_rows(fit, x, y, fit.scale is not None)
    _, first, units = np.unique(
        ranks if groups is None else groups[rows], return_index=True, return_inverse=True
    )
    responses = y[rows] - y[rows[0]]
    return Training(
        z=span.coordinates,
        y=responses - responses.mean(axis=0),
        rows=rows,
        units=np.argsort(np.argsort(first))[units],
        standardise=fit.scale is not None,
    )


def cross_validate(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    *,
    max_components: int | None = None,
    folds: int = FOLDS,
    groups: Ints | None = None,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Cross-validate SIMPLS on the rows that `fit` kept, for every K up to a maximum.

    The loss is a squared error capped at five robust standard deviations. Several responses
    count equally: each is scaled to their common variance. Rows that share one of the `groups`,
    (n,), share a fold. K is the least whose loss is within a standard error of the best.
    """
    data = training_of(fit, x, y, groups)
    splits = split(data, folds, rng)
    fewest = len(data.y) - max(int(np.bincount(labels).max()) for labels in splits)
    limit = max(min(fewest - 1, x.shape[1]), 1)
    most = _most_components(max_components, limit, max(_DEFAULT_MOST, fit.n_components))
    while True:
        loss, error, plain = _losses(data, splits, most, rng, n_jobs)
        best = int(loss.argmin())
        exact = EXACT**2 * loss[0]
        chosen = max(int(np.argmax(loss <= loss[best] + error[best] + exact)), 1)
        if max_components is not None or chosen < most - 2 or most >= min(limit, _LARGEST_DEFAULT):
            break
        most = min(2 * most, limit)
    rmse = np.sqrt(loss)
    return DimensionTest(
        method=f"{splits.max() + 1}-fold cross-validation",
        hypothesis="Robust out-of-sample error; K is the least within a standard error of the best",
        columns={
            "rmse": rmse,
            "std_err": np.sqrt(loss + error) - rmse,
            "plain_rmse": np.sqrt(plain),
            "pvalue": np.full(most + 1, np.nan),
        },
        n_components=chosen,
        alpha=np.nan,
    )


def choose_components(
    fit_with: Callable[[int], PLSFit],
    x: Floats,
    y: Floats,
    *,
    robust: bool,
    groups: Ints | None = None,
    rng: np.random.Generator,
) -> tuple[PLSFit, DimensionTest]:
    """Choose K by `cross_validate`; return the fit that `fit_with` gives for it, and the table.

    A robust fit's rows depend on K and K on the rows, so the two are found in turn.
    """
    n, p = x.shape
    most = min(p, max(n - y.shape[1] - 2, 1)) if robust else p
    k = max(min(_PILOT_COMPONENTS, p, n // 8), 1) if robust else 1
    fit = fit_with(k)
    for _ in range(_ROUNDS):
        table = cross_validate(fit, x, y, groups=groups, rng=deepcopy(rng))
        chosen = min(table.n_components, most)
        if chosen == k:
            break
        before, k, fit = fit.screening, chosen, fit_with(chosen)
        if not before or not fit.screening or (before.weights == fit.screening.weights).all():
            break
    return fit, replace(table, n_components=fit.n_components)


def randomization_test(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    *,
    max_components: int | None = None,
    alpha: float = 0.05,
    reps: int = 499,
    groups: Ints | None = None,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Test, for K = 0, 1, ..., whether component K + 1 explains more than noise would.

    The statistic is the share of the residual variance that it explains. Its null distribution
    comes from refits to the K-component fit plus residuals with random signs, one sign for
    each of the `groups`, (n,). Unless `max_components` is given, the table ends once it has
    passed both the fit's K and a null that is accepted.
    """
    data = training_of(fit, x, y, groups)
    m = len(data.y)
    limit = max(min(m - 2, x.shape[1]), 1)
    most = _most_components(max_components, limit, max(_DEFAULT_MOST, fit.n_components + 1))
    parts = data.fit(np.ones((1, m)), most)
    scores = parts.project(data.z, np.zeros(1, dtype=np.int64), np.ones(data.z.shape[1]))[0]
    statistics, pvalues = [], []
    for k in range(most):
        observed = float(_explained_share(parts, k)[0])
        fitted = scores[:, :k] @ parts.y_loadings[0, :k]
        # Residuals are smaller than errors, which would make the refits' signal too clear.
        residuals = (data.y - fitted) * (m / (m - k - 1)) ** 0.5
        draw = partial(_randomised, data, fitted, residuals, k)
        null = replicate(draw, reps, cells=data.z.size, rng=rng, n_jobs=n_jobs, label=f"K = {k}")
        statistics.append(observed)
        pvalues.append((1 + np.count_nonzero(null >= observed * (1 - 1e-9))) / (reps + 1))
        if max_components is None and k >= fit.n_components and max(pvalues) > alpha:
            break
    return DimensionTest(
        method="a randomisation test",
        hypothesis="K components are enough: the next explains no more than noise would",
        columns={"statistic": np.array(statistics), "pvalue": np.array(pvalues)},
        n_components=first_accepted(np.array(pvalues), alpha),
        alpha=alpha,
    )


def split(data: Training, folds: int, rng: np.random.Generator) -> Ints:
    """Return each row's fold in one or more random splits, (repeats, m)."""
    count = data.n_units
    if count < 2:
        raise DataError("Cross-validation needs at least 2 groups, or distinct rows, and has 1.")
    repeats = 1 if folds >= count else min(max(_PREDICTIONS // len(data.y), 1), _MOST_REPEATS)
    return np.array([rng.permutation(count)[data.units] % folds for _ in range(repeats)])


def held_out_residuals(
    data: Training, labels: Ints, k: int, rng: np.random.Generator, n_jobs: int | None = None
) -> Floats:
    """Return the out-of-sample residuals of 0 to `k` components, (m, k + 1, q), for one split."""
    sizes = np.bincount(labels)
    batch = partial(_predict_folds, data, labels, k, int(sizes.max()))
    padded = replicate(
        batch, len(sizes), cells=data.z.size, rng=rng, n_jobs=n_jobs, label="cross-validation"
    )
    place = np.empty(len(labels), dtype=np.int64)
    place[np.argsort(labels, kind="stable")] = np.concatenate([np.arange(size) for size in sizes])
    return padded[labels, place]


def _predict_folds(
    data: Training, labels: Ints, k: int, size: int, _: np.random.Generator, folds: range
) -> Floats:
    inside = labels == np.array(folds)[:, None]
    parts = data.fit((~inside).astype(np.float64), k)
    out = np.zeros((len(folds), size, k + 1, data.y.shape[1]))
    for b, rows in enumerate(inside):
        scores = (data.z[rows] - parts.x_mean[b]) @ parts.rotations[b].T
        residuals = out[b, : len(scores)]
        residuals[:, 0] = data.y[rows] - parts.y_mean[b]
        residuals[:, 1:] = -scores[..., None] * parts.y_loadings[b]
        np.cumsum(residuals, axis=1, out=residuals)
    return out


def _losses(
    data: Training, splits: Ints, most: int, rng: np.random.Generator, n_jobs: int | None
) -> Floats:
    """Return the robust loss, its standard error and the plain loss for each K, (3, most + 1)."""
    variances = data.y.var(axis=0)
    varying = variances > 0
    weights = np.zeros(len(variances))
    weights[varying] = (
        variances[varying].mean() / variances[varying] / varying.sum() if varying.any() else 0
    )
    squares = [held_out_residuals(data, labels, most, rng, n_jobs) for labels in splits]
    sizes, count = np.bincount(data.units), data.n_units
    out = np.empty((3, most + 1))
    for k in range(most + 1):
        each = np.array([residuals[:, k] for residuals in squares]) ** 2
        pooled = each.reshape(-1, len(weights))
        # The upper quartile outlasts 25% of outliers, and as many identical rows as is likely.
        quartile = np.partition(pooled, 3 * len(pooled) // 4, axis=0)[3 * len(pooled) // 4]
        cap = quartile * (_LOSS_CAP / special.ndtri(0.875)) ** 2
        loss = (np.minimum(each, cap) @ weights).mean(axis=0)
        gaps = np.bincount(data.units, loss) - sizes * loss.mean()
        error = np.sqrt(gaps @ gaps * count / (count - 1)) / len(loss)
        out[:, k] = loss.mean(), error, pooled.mean(axis=0) @ weights
    return out


def _most_components(asked: int | None, limit: int, default: int) -> int:
    if asked is not None and asked > limit:
        raise DataError(
            f"max_components={asked} is too many components for these data; use at most {limit}."
        )
    return min(default, limit) if asked is None else asked


def _explained_share(parts: Components, k: int) -> Floats:
    """Return the share of what `k` components leave of y that the next one explains, (b,)."""
    explained, total = (parts.y_loadings**2).sum(axis=2), parts.y_variance.sum(axis=1)
    left = total - explained[:, :k].sum(axis=1)
    return np.divide(explained[:, k], left, out=np.zeros_like(left), where=left > 1e-13 * total)


def _randomised(
    data: Training,
    fitted: Floats,
    residuals: Floats,
    k: int,
    rng: np.random.Generator,
    numbers: range,
) -> Floats:
    signs = rng.choice([-1.0, 1.0], (len(numbers), data.n_units))[:, data.units]
    responses = fitted + signs[..., None] * residuals
    return _explained_share(data.fit(np.ones(signs.shape), k + 1, responses), k)
