"""The rows that a PLS fit kept, and their residuals out of sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from robreg.core.geometry import canonical_order
from robreg.core.row_space import Centring, Span, high_median, robust_centring, span_of
from robreg.exceptions import DataError
from robreg.inference.parallel import replicate
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.held_out import RowProducts, held_out_paths
from robreg.pls.replicates import fold_units
from robreg.pls.ridge import ROUNDING
from robreg.pls.simpls import Components, PLSFit, extract

FOLDS = 10
# Small samples are split several times, until about this many predictions have been made.
_PREDICTIONS = 600
_MOST_REPEATS = 5
# Whether other rows resemble one is judged by so many components, whatever the fit's K.
_RESEMBLING_COMPONENTS = 10
# None does if its distance from them is so many times the median.
_UNLIKE_ALL = 10.0


@dataclass(frozen=True, kw_only=True)
class Training:
    """The rows that a fit kept, in canonical order and working units.

    Attributes
    ----------
    products : RowProducts
        Of the predictors, (m, r).
    rows : ndarray of int, (m,)
        Their positions in the data.
    y : ndarray, (m, q)
        Centred, and divided by `y_scale`, (q,).
    weights : ndarray, (m,)
        The sampling weights, of mean 1.
    units : ndarray of int, (m,)
        0, 1, 2, ...: equal for the rows of a group, or else for replicates.
    standardise : bool
    refined : bool
        Whether the default RSIMPLS chose them.
    """

    products: RowProducts
    rows: Ints
    y: Floats
    y_scale: Floats
    weights: Floats
    units: Ints
    standardise: bool
    refined: bool

    @property
    def z(self) -> Floats:
        """The predictors."""
        return self.products.z

    @property
    def n_units(self) -> int:
        """The number of groups, or of distinct samples."""
        return int(self.units.max()) + 1

    @cached_property
    def scored(self) -> Flags:
        """Which rows count in the error, (m,): all but spectra that no other one resembles.

        No K predicts those, so their errors would drown out the rest and choose K by chance.
        """
        m, k = len(self.y), min(_RESEMBLING_COMPONENTS, len(self.y) // 3)
        if not self.refined or self.products.is_tall or not k:
            return np.ones(m, dtype=bool)
        varying, folds = self.y[:, self.y.any(axis=0).argmax()], np.arange(m) % FOLDS
        away = held_out_paths(self.products, varying, np.ones((1, m)), folds, k)[2, 0, k]
        return np.asarray(away <= _UNLIKE_ALL**2 * max(high_median(away), ROUNDING**2))

    @property
    def shares(self) -> Floats:
        """Each row's share in the mean of the errors, (m,)."""
        weights = self.weights * self.scored
        return np.asarray(weights / weights.sum())

    def fit(self, weights: Floats, k: int, y: Floats | None = None) -> Components:
        """Fit `k` components under each row of `weights`, (b, m), times the sampling weights."""
        y = self.y if y is None else y
        return extract(self.z, y, weights * self.weights, k, standardise=self.standardise)


def kept_rows(
    fit: PLSFit, x: Floats, y: Floats, weights: Floats | None, standardise: bool
) -> tuple[Centring, Span, Ints, Ints]:
    """Return the centring and span of the rows that `fit` kept, their positions and their ranks.

    Refits that are to `standardise` need the columns themselves, however many.
    """
    centring = robust_centring(x, fit.scale)
    order, ranks = canonical_order(centring.lengths, x, y)
    kept = np.ones(len(x), dtype=bool) if weights is None else weights > 0
    if fit.screening is not None:
        kept &= fit.screening.weights > 0
        if fit.stages is not None:  # these weights are the regression's, blind to the x model
            name = "orthogonal_distance"
            kept &= fit.screening.diagnostics[name] <= fit.screening.cutoffs[name]
    order, ranks = order[kept[order]], ranks[kept[order]]
    centring = replace(
        centring, lengths=np.zeros(len(x))
    )  # a row that was fitted is not to be shrunk
    if standardise or x.shape[1] <= 1.5 * len(order):
        return centring, Span(centring.gather(x, order), x.shape[1]), order, ranks
    return centring, span_of(centring, x, order), order, ranks


def training_of(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    weights: Floats | None,
    groups: Ints | None,
    refined: bool = False,
) -> Training:
    """Prepare the rows that `fit` kept, of those that have sampling `weights`, (n,)."""
    _, span, rows, ranks = kept_rows(fit, x, y, weights, fit.scale is not None)
    products = RowProducts(span.coordinates)
    y_scale = np.ones(y.shape[1]) if fit.y_scale is None else fit.y_scale
    responses = (y[rows] - y[rows[0]]) / y_scale
    return Training(
        products=products,
        rows=rows,
        y=responses - responses.mean(axis=0),
        y_scale=y_scale,
        weights=np.ones(len(rows)) if weights is None else weights[rows] / weights[rows].mean(),
        units=fold_units(products, y[rows], ranks, None if groups is None else groups[rows]),
        standardise=fit.scale is not None,
        refined=refined or (fit.screening is not None and fit.stages is None),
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
    if data.products.gram is not None and data.y.shape[1] == 1 and not data.standardise:
        paths = held_out_paths(data.products, data.y[:, 0], data.weights[None], labels, k)
        return paths[0, 0].T[..., None]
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


def held_out_squares(
    data: Training, splits: Ints, k: int, rng: np.random.Generator, n_jobs: int | None = None
) -> Floats:
    """Return the squared residuals in the responses' units, (m, k + 1, q), as a mean of splits."""
    total = sum(held_out_residuals(data, labels, k, rng, n_jobs) ** 2 for labels in splits)
    return np.asarray(total * (data.y_scale**2 / len(splits)))
