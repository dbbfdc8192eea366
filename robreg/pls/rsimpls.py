"""The default RSIMPLS: SIMPLS on the rows that `search` keeps, and its outlier map."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from robreg.core.columns import Columns, describe_columns
from robreg.core.cutoffs import LEVEL, QUARTILE, predictive_quantile
from robreg.core.geometry import canonical_order, evenly, row_hash
from robreg.core.records import ExactFit
from robreg.core.row_space import REACH, Centring, high_median, lengths_of, robust_centring, span_of
from robreg.covariance.mcd import subset_size
from robreg.covariance.outlyingness import outlyingness
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pca.robpca import (
    FLAG_LEVEL,
    MOST_NORMALS,
    NEGLIGIBLE,
    predictive_cutoff,
    robust_scales,
)
from robreg.pls.held_out import RowProducts, outside
from robreg.pls.replicates import fold_units
from robreg.pls.ridge import ROUNDING, Predictors
from robreg.pls.screening import screened
from robreg.pls.search import RowSearch, mass_point
from robreg.pls.simpls import (
    Gauge,
    PLSFit,
    extract,
    fit_simpls,
    require_variation,
    residual_metric,
)

# The search sees so many principal components and rows, and its fit judges the other rows.
_COMPONENTS, _SEARCHED_ROWS = 64, 1000
# With this many rows for each column a fit is stiff: no row's replicates can fit its error.
_ROWS_PER_COLUMN = 10
# At this multiple of the median outlyingness, a row has no part in the outlier map's model of x.
_FAR = 2.0
_ROWS_PER_BLOCK = 20_000
_MAP_FOLDS = 5
# A response that is fitted exactly may not take all the components.
_LEAST_UNEXPLAINED = 0.05


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows that the default RSIMPLS keeps, to which any K can be fitted.

    Attributes
    ----------
    kept : ndarray of bool, (n,)
    searched : ndarray of int, (m,)
        The rows that the search saw, in canonical order.
    units : ndarray of int, (m,)
        Equal for those of them that share a fold.
    far : ndarray of bool, (m,)
        Which of them have a large projection outlyingness.
    commonest : ndarray of bool, (n,)
        The rows that are identical to the middle one in canonical order.
    responses : Columns
    floors : ndarray, (q,)
        The least standard deviation of each response's errors, over its robust scale.
    unexplained : ndarray, (q,)
        Each response's leave-one-out error over its standard deviation.
    """

    kept: Flags
    searched: Ints
    units: Ints
    far: Flags
    commonest: Flags
    responses: Columns
    floors: Floats
    unexplained: Floats

    def weights(self, sample_weight: Floats | None) -> Floats:
        """Return the rows' weights in the fit, (n,)."""
        return np.where(self.kept, 1.0 if sample_weight is None else sample_weight, 0.0)

    def y_scale(self, y: Floats, weights: Floats) -> Floats | None:
        """Return the units of several responses, (q,): between each one's spread and its error."""
        if y.shape[1] == 1:
            return None
        kept, shares = y[weights > 0], weights[weights > 0] / weights.sum()
        steps = kept - kept[0]
        deviations = np.sqrt(shares @ (steps - shares @ steps) ** 2)
        deviations *= np.clip(self.unexplained, _LEAST_UNEXPLAINED, 1.0) ** 0.5
        return np.where(deviations > 0, deviations, self.responses.scale)


def select_rows(
    x: Floats,
    y: Floats,
    scale: bool,
    support: float,
    groups: Ints | None = None,
    keep: Flags | None = None,
    classes: bool = False,
) -> Selection:
    """Choose the rows of `x`, (n, p), and `y`, (n, q), by the objective of `search`.

    Each response has its own search, and a row must pass all of them. The dummies of `classes`
    share one. Rows that the user would `keep` are added afterwards.
    """
    require_variation(x, y)
    (n, q), responses = y.shape, describe_columns(y)
    support = support if isinstance(support, float) else subset_size(support, n, 1) / n
    centring = robust_centring(x, robust_scales(x) if scale else None)
    targets, deviations = (y.T, np.ones(q)) if classes else _standardised(y, responses)
    order, ranks = canonical_order(centring.lengths + lengths_of(targets.T) / math.e, x, y)
    targets, (z, remainder) = targets.take(order, axis=1), _components(centring, x, order)
    sample = _sample(z)
    rows, scores = order[sample], z.take(sample, axis=1)
    # Too few groups would leave too little in each fit.
    declared = None if groups is None or len(np.unique(groups)) < _MAP_FOLDS else groups[rows]
    units = fold_units(RowProducts(scores.T), y[rows], ranks[sample], declared)
    scans = _scans(units, y[rows]) if n <= _ROWS_PER_COLUMN * len(z) else []
    predictors, observed = Predictors(scores, remainder[sample], scans), targets[:, sample]
    varying = np.flatnonzero(~responses.constant)
    joint = np.vstack([scores, observed[varying] * (not classes) / len(varying) ** 0.5]).T.copy()
    h = min(int(support * len(rows)) + 1, len(rows))
    outlying = outlyingness(joint, h, np.random.default_rng(0))

    passed, floors, unexplained = np.ones(n, dtype=bool), np.zeros(q), np.ones(q)
    for columns in [varying] if classes else varying[:, None]:
        search = RowSearch(predictors, observed[columns])
        best, kept = search.maximise(outlying, support), np.zeros(n, dtype=bool)
        if len(sample) < n:
            everything = Predictors(z, remainder, [], best.ridge.penalty)
            kept = _classify(everything, targets[columns], sample[best.kept])
        kept[sample] = best.kept
        passed &= kept | (support == 1)
        floors[columns] = best.floor * deviations[columns]
        if not classes:
            errors, values = best.ridge.residuals[0, best.kept], search.y[0, best.kept]
            unexplained[columns] = errors.std() / (values.std() + ROUNDING)
    if 2 * np.count_nonzero(passed) < len(rows):  # many responses, each with faults
        passed[sample[outlying <= np.sort(outlying)[h - 1]]] = True
    passed = passed[np.flatnonzero(np.diff(ranks, prepend=-1))][ranks]  # copies agree
    places = np.argsort(order)
    return Selection(
        kept=passed[places] if keep is None else passed[places] | keep,
        searched=rows,
        units=units,
        far=outlying > _FAR * high_median(outlying),
        commonest=ranks[places] == ranks[n // 2],
        responses=responses,
        floors=floors,
        unexplained=unexplained,
    )


def _classify(predictors: Predictors, y: Floats, fitted: Ints) -> Flags:
    """Return which rows are likelier sound than wrong under the fit to the rows `fitted`, (n,)."""
    n = y.shape[1]
    sound, blocks = np.empty(n, dtype=bool), -(-n // _ROWS_PER_BLOCK)
    for first in range(blocks):  # rows are ordered by length, so each block takes an even spread
        rows = np.union1d(fitted, np.arange(first, n, blocks))
        some = replace(
            predictors, z=predictors.z.take(rows, axis=1), remainder=predictors.remainder[rows]
        )
        found = RowSearch(some, y[:, rows]).evaluate(np.isin(rows, fitted)).sound > 0.5
        sound[first::blocks] = found[rows % blocks == first]
    return sound


def _standardised(y: Floats, responses: Columns) -> tuple[Floats, Floats]:
    """Return the responses in robust s.d. from their medians, (q, n), whatever their signs.

    A mass point, such as 0 hours of work, says nothing of the spread of the other values.
    Also returns those s.d. over the scales of `responses`, (q,).
    """
    standard, units = responses.standardise(y).clip(-(REACH**2), REACH**2), np.ones(y.shape[1])
    for j in np.flatnonzero(~responses.constant):
        centred = standard[j] - high_median(standard[j]) / 2  # the lower median was 0
        informative = (centred != 0) & ~mass_point(centred)
        informative = informative if informative.any() else centred != 0
        units[j] = high_median(np.abs(centred[informative])) / QUARTILE
        standard[j] = centred / units[j]
    return standard.clip(-REACH, REACH), units


def _components(centring: Centring, x: Floats, order: Ints) -> tuple[Floats, Floats]:
    """Return the rows' leading principal components, (r, n), and the squares that they leave, (n,).

    Rows count as if at most of typical length. Where columns are many, one step of subspace
    iteration from evenly spread rows finds the axes (Halko, Martinsson and Tropp, 2011).
    """
    z = centring.gather(x, order)
    lengths, some = centring.lengths[order].clip(max=REACH), evenly(len(z), _SEARCHED_ROWS)
    rows, weights = z if len(some) == len(z) else z[some], 1 / np.maximum(lengths[some], 1.0)
    if z.shape[1] <= max(_COMPONENTS, len(some) // 4):
        scores = np.linalg.eigh(rows.T * weights**2 @ rows)[1].T @ z.T
    else:
        if len(some) > _COMPONENTS:
            sketch = rows[evenly(len(some), _COMPONENTS)] @ rows.T * weights
            bounded = lapack.dorgqr(*lapack.dgeqrf(sketch.T)[:2])[0].T * weights @ rows
        else:
            bounded = rows * weights[:, None]
        squares, vectors = np.linalg.eigh(bounded @ bounded.T)
        present = squares > ROUNDING**2 * squares[-1]
        scores = (vectors[:, present] / np.sqrt(squares[present])).T @ (bounded @ z.T)
    left = lengths**2 - np.einsum("ji,ji->i", scores, scores)
    return scores, np.where(left > ROUNDING * lengths**2, left, 0.0)


def _sample(z: Floats) -> Ints:
    """Return the rows to search: an even spread and, lest a rare level be lost, the furthest."""
    sample = evenly(n := z.shape[1], _SEARCHED_ROWS)
    if len(sample) == n:
        return sample
    spreads = np.median(np.abs(z[:, sample]), axis=1) + ROUNDING
    distances = np.einsum("ji,ji,j->i", z, z, spreads**-2)
    return np.union1d(sample, np.flatnonzero(distances > np.sort(distances)[-len(sample) // 10]))


def _scans(units: Ints, y: Floats) -> list[Ints]:
    """Group the rows of one unit and response, which share any error in it: see `Predictors`."""
    if units.max() + 1 == len(units):
        return []
    samples = units * len(y) + np.unique(row_hash(y), return_inverse=True)[1]
    order = np.argsort(samples, kind="stable")
    sizes = np.unique(samples, return_counts=True)[1]
    return [order[sizes.repeat(sizes) == m].reshape(-1, m) for m in np.unique(sizes[sizes > 1])]


def fit_selected(
    x: Floats, y: Floats, selection: Selection, k: int, scale: bool, sample_weight: Floats | None
) -> PLSFit:
    """Fit `k` components to the rows of a selection, and measure all rows' distances from it."""
    weights = selection.weights(sample_weight)
    fit = fit_simpls(x, y, k, scale, weights, selection.y_scale(y, weights))
    kept = weights[selection.searched] > 0
    rows, ordinary = selection.searched[kept], ~selection.far[kept]
    ordinary |= 2 * np.count_nonzero(ordinary) <= len(rows)
    ordinary |= _other_levels(x, rows, ordinary)
    gauge, cutoffs, held_out = _outlier_map(x, y, selection, fit, weights, ordinary)
    fit = screened(fit, x, y, gauge, cutoffs, selection.kept)
    assert fit.screening is not None
    fit.screening.diagnostics["residual_distance"][rows] = held_out
    if fit.exact_fit is not None and not fit.exact_fit.rows[rows[ordinary]].all():
        fit = replace(fit, exact_fit=None)  # the rows that leave it have rare levels of a factor
    identical = selection.commonest
    if 2 * identical.sum() <= len(x) or x.shape[1] > MOST_NORMALS:
        return fit
    # The slopes rest on the other rows alone, which the user must be told.
    point = np.concatenate([x[identical.argmax()], y[identical.argmax()]])
    exact_fit = ExactFit(normals=np.eye(len(point)), offsets=point, rows=identical)
    return replace(fit, exact_fit=exact_fit)


def _other_levels(x: Floats, rows: Ints, ordinary: Flags) -> Flags:
    """Return the `rows` of a table that have a level of a factor which no `ordinary` one has."""
    if ordinary.all() or _ROWS_PER_COLUMN * x.shape[1] > 2 * len(rows):
        return np.zeros_like(ordinary)
    table = x[rows]
    low, high = table[ordinary].min(axis=0), table[ordinary].max(axis=0)
    two_valued = ((table == low) | (table == high))[ordinary].all(axis=0)
    dummies = (table != low)[:, two_valued]
    z = dummies - dummies[ordinary].mean(axis=0)
    squares, axes = np.linalg.eigh(z[ordinary].T @ z[ordinary])
    return np.asarray((np.abs(z @ axes[:, squares < ROUNDING]) > ROUNDING).any(axis=1))


def _outlier_map(
    x: Floats, y: Floats, selection: Selection, fit: PLSFit, weights: Floats, ordinary: Flags
) -> tuple[Gauge, dict[str, float], Floats]:
    """Cross-validate the fit on the searched rows that it kept.

    Returns the x model of the `ordinary` ones, the limits of a new row's distances, and the
    residual distances out of sample.
    """
    responses, k = selection.responses, max(fit.n_components, 1)
    kept, varying = weights[selection.searched] > 0, ~responses.constant
    rows = selection.searched[kept]
    folds = np.unique(selection.units[kept], return_inverse=True)[1] % _MAP_FOLDS
    scale = np.ones(x.shape[1]) if fit.scale is None else fit.scale
    centring = Centring(center=fit.center, factor=1 / scale, radius=1.0, lengths=np.zeros(len(x)))
    span = span_of(centring, x, rows)
    z, metric = span.coordinates, np.ones(span.coordinates.shape[1])
    units = np.ones(y.shape[1]) if fit.y_scale is None else fit.y_scale
    target = np.ascontiguousarray(((y[rows] - responses.center) / units)[:, varying])

    # The last fit leaves out no row.
    parts = extract(z, target, outside(folds, weights[rows], _MAP_FOLDS + 1), k)
    scores, orthogonal = parts.project(z, folds, metric)
    fitted = parts.y_mean[folds] + np.einsum("ia,iac->ic", scores, parts.y_loadings[folds])
    residuals = (target - fitted) * (units / responses.scale)[varying]
    if not ordinary.all():
        parts = extract(z, target, outside(folds, ordinary * weights[rows], _MAP_FOLDS + 1), k)
        orthogonal = parts.project(z, folds, metric)[1]
    count, usual = int(ordinary.sum()), residuals[ordinary]
    lacking = (count * selection.floors[varying] ** 2 - (usual**2).sum(axis=0)).clip(0.0)
    transform, rank = residual_metric(
        np.vstack([usual, np.diag(lacking**0.5)]), np.ones(len(lacking))
    )

    vectors = span.expand(np.vstack([parts.x_mean[-1], parts.rotations[-1], parts.loadings[-1]]))
    gauge = Gauge(
        center=fit.center + vectors[0] * scale,
        rotations=vectors[1 : k + 1] / scale,
        loadings=vectors[k + 1 :] * scale,
        factor=1 / scale,
        residual_transform=np.eye(len(varying))[:, varying] @ transform / responses.scale[:, None],
    )
    spread = parts.x_variance[-1].sum() ** 0.5 or 1.0
    limit = max(predictive_cutoff(orthogonal / spread, 0.75), 3 * NEGLIGIBLE)
    cutoffs = {
        "score_distance": predictive_quantile(LEVEL, k, count - 1) ** 0.5,
        "orthogonal_distance": limit * spread,
        "residual_distance": predictive_quantile(FLAG_LEVEL, max(rank, 1), count - 1) ** 0.5,
    }
    return gauge, cutoffs, lengths_of(residuals @ transform)
