"""The default RSIMPLS: SIMPLS on the rows that `search` keeps, and its outlier map."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from robreg.core.columns import Columns, describe_columns
from robreg.core.cutoffs import LEVEL, QUARTILE, predictive_quantile
from robreg.core.geometry import canonical_order, evenly, row_hash
from robreg.core.records import ExactFit
from robreg.core.row_space import REACH, Centring, high_median, lengths_of, robust_centring
from robreg.covariance.mcd import subset_size
from robreg.covariance.outlyingness import outlyingness
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pca.robpca import (
    FLAG_LEVEL,
    MOST_NORMALS,
    NEGLIGIBLE,
    least,
    predictive_cutoff,
    robust_scales,
)
from robreg.pls.cross_validation import MOST_ROWS, coordinates, fold_units
from robreg.pls.diagnostics import FAR, residual_metric, screened
from robreg.pls.search import CLEARLY_SOUND, RowSearch, mass_point
from robreg.pls.simpls import (
    ROUNDING,
    Gauge,
    PLSFit,
    extract,
    fit_simpls,
    orthonormal,
    outside,
    require_variation,
)

# The search sees so many principal components.
_COMPONENTS = 64
# With this many rows for each column a fit is stiff: no row's replicates can fit its error.
_ROWS_PER_COLUMN = 10
_ROWS_PER_BLOCK = 20_000
_MAP_FOLDS = 5
# A response that is fitted exactly may not take all the components.
_LEAST_UNEXPLAINED = 0.05


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows that the default RSIMPLS keeps, to which any K can be fitted.

    Attributes
    ----------
    weights : ndarray, (n,)
        The sampling weights of the rows that are kept, and 0 for the others.
    y_scale : ndarray, (q,), or None
        The units of several responses: between each one's standard deviation and its error.
    rows : ndarray of int, (m,)
        The kept rows that the search saw, in canonical order.
    folds : ndarray of int, (m,)
    ordinary : ndarray of bool, (m,)
        Which of them give the outlier map its model of x.
    responses : Columns
    floors : ndarray, (q,)
        The least standard deviation of each response's errors, over its robust scale.
    identical : ExactFit or None
        Set if most rows are one and the same.
    """

    weights: Floats
    y_scale: Floats | None
    rows: Ints
    folds: Ints
    ordinary: Flags
    responses: Columns
    floors: Floats
    identical: ExactFit | None


def select_rows(
    x: Floats,
    y: Floats,
    scale: bool,
    support: float,
    mass: Floats | float = 1.0,
    groups: Ints | None = None,
    keep: Flags | None = None,
    classes: bool = False,
) -> Selection:
    """Choose the rows of `x`, (n, p), and `y`, (n, q), by the objective of `search`.

    Each response has its own search, and a row must pass all of them. The dummies of `classes`
    share one. Rows that the user would `keep` are added afterwards. The sampling weights, `mass`,
    have no part in the choice.
    """
    require_variation(x, y)
    n, q = y.shape
    responses = describe_columns(y)
    support = support if isinstance(support, float) else subset_size(support, n, 1) / n
    centring = robust_centring(x, robust_scales(x) if scale else None)
    targets, deviations = (y.T, np.ones(q)) if classes else _standardised(y, responses)
    order, ranks = joint_order(centring, targets, x, y)
    targets = targets.take(order, axis=1)
    z, remainder = _components(centring, x, order)
    sample = _sample(z)
    varying = np.flatnonzero(~responses.constant)
    rows, scores, observed = order[sample], z[sample], targets[:, sample]
    # Too few groups would leave too little in each fit.
    declared = None if groups is None or len(np.unique(groups)) < _MAP_FOLDS else groups[rows]
    units = fold_units(scores, y[rows], ranks[sample], declared)
    replicates = _replicates(units, y[rows]) if n <= _ROWS_PER_COLUMN * z.shape[1] else []
    joint = scores if classes else np.hstack([scores, observed[varying].T / len(varying) ** 0.5])
    h = min(int(support * len(rows)) + 1, len(rows))
    outlying = outlyingness(joint, h, np.random.default_rng(0))

    passed = np.ones(n, dtype=bool)
    floors = np.zeros(q)
    unexplained = np.ones(q)
    for columns in [varying] if classes else varying[:, None]:
        search = RowSearch(scores, remainder[sample], observed[columns], replicates)
        _, ridge, sound = search.maximise(outlying, support)
        chosen = ridge.kept | (sound > CLEARLY_SOUND)
        passed[sample] &= chosen
        if len(sample) < n:
            passed &= _classify(z, remainder, targets[columns], sample, chosen, ridge.penalty)
        floors[columns] = ridge.floor * deviations[columns]
        if q > 1 and not classes:
            errors, values = ridge.residuals[0, chosen], search.y[0, chosen]
            unexplained[columns] = errors.std() / (values.std() + ROUNDING)
    if 2 * np.count_nonzero(passed) < len(rows):  # many responses, each with faults
        passed[sample] |= least(outlying, h)
    kept = np.empty(n, dtype=bool)
    kept[order] = passed[ranks.searchsorted(ranks)] | (support == 1)  # copies agree
    weights = np.where(kept if keep is None else kept | keep, mass, 0.0)

    fitted = weights[rows] > 0
    ordinary = (outlying <= FAR * high_median(outlying))[fitted]
    ordinary |= 2 * np.count_nonzero(ordinary) <= len(ordinary)
    return Selection(
        weights=weights,
        y_scale=_y_scale(y, weights, unexplained, responses) if q > 1 else None,
        rows=rows[fitted],
        folds=np.unique(units[fitted], return_inverse=True)[1] % _MAP_FOLDS,
        ordinary=ordinary | _other_levels(x, rows[fitted], ordinary),
        responses=responses,
        floors=floors,
        identical=_identical(x, y, order[ranks == ranks[n // 2]]),
    )


def joint_order(centring: Centring, targets: Floats, x: Floats, y: Floats) -> tuple[Ints, Ints]:
    """Return the `canonical_order` of rows, by their lengths in x and in `targets`, (q, n)."""
    # An irrational factor keeps the two lengths from tying in their sum.
    return canonical_order(centring.lengths + lengths_of(targets.T) / math.e, x, y)


def _standardised(y: Floats, responses: Columns) -> tuple[Floats, Floats]:
    """Return the responses in robust s.d. from their medians, (q, n), whatever their signs.

    A mass point, such as 0 hours of work, says nothing of the scale of the other values.
    Also returns those s.d. over the scales of `responses`, (q,).
    """
    standard = responses.standardise(y).clip(-(REACH**2), REACH**2)
    units = np.ones(y.shape[1])
    for j in np.flatnonzero(~responses.constant):
        centred = standard[j] - high_median(standard[j]) / 2  # the lower median was 0
        informative = (centred != 0) & ~mass_point(centred)
        informative = informative if informative.any() else centred != 0
        units[j] = high_median(np.abs(centred[informative])) / QUARTILE
        standard[j] = centred / units[j]
    return standard.clip(-REACH, REACH), units


def _components(centring: Centring, x: Floats, order: Ints) -> tuple[Floats, Floats]:
    """Return the rows' leading principal components, (n, r), and the squares that they leave, (n,).

    Rows count as if at most of typical length. Where columns are many, one step of subspace
    iteration from evenly spaced rows finds the axes (Halko, Martinsson and Tropp, 2011).
    """
    lengths = centring.lengths[order].clip(max=REACH)
    some = evenly(len(x), MOST_ROWS)
    weights = 1 / np.maximum(lengths[some], 1.0)
    seeds = evenly(len(some), _COMPONENTS)

    def mixture(sketch: Floats) -> Floats:
        """Return the rows' coefficients in vectors that span the axes, given seeds' products."""
        if len(seeds) == len(some):
            return np.diag(weights)
        return orthonormal((sketch * weights).T).T * weights

    if x.shape[1] <= max(_COMPONENTS, len(some) // 4):
        z = centring.gather(x, order)
        scores = z @ np.linalg.eigh(z[some].T * weights**2 @ z[some])[1]
    else:
        if len(x) <= 4 * _COMPONENTS:  # few rows have few inner products
            gram = reduce(np.add, (block @ block.T for _, block in centring.blocks(x, order)))
            along = (mixed := mixture(gram[seeds])) @ gram
        else:
            z = centring.gather(x, order)
            rows = z if len(some) == len(z) else z[some]
            along = (mixed := mixture(rows[seeds] @ rows.T)) @ rows @ z.T
        squares, vectors = np.linalg.eigh(along[:, some] @ mixed.T)
        present = squares > ROUNDING**2 * squares[-1]
        scores = along.T @ (vectors[:, present] / np.sqrt(squares[present]))
    left = lengths**2 - lengths_of(scores) ** 2
    return scores, np.where(left > ROUNDING * lengths**2, left, 0.0)


def _sample(z: Floats) -> Ints:
    """Return rows to search: some evenly spaced and, lest a rare level be lost, the furthest."""
    sample = evenly(len(z), MOST_ROWS)
    if len(sample) == len(z):
        return sample
    scales = np.median(np.abs(z[sample]), axis=0) + ROUNDING
    distances = np.einsum("ij,ij,j->i", z, z, scales**-2)
    return np.union1d(sample, np.flatnonzero(distances > np.sort(distances)[-MOST_ROWS // 10]))


def _replicates(units: Ints, y: Floats) -> list[Ints]:
    """Group the rows of one unit and response, which share any error in it, for `RowSearch`."""
    if units.max() + 1 == len(units):
        return []
    samples = units * len(y) + np.unique(row_hash(y), return_inverse=True)[1]
    order = samples.argsort(kind="stable")
    sizes = np.unique(samples, return_counts=True)[1]
    return [order[sizes.repeat(sizes) == m].reshape(-1, m) for m in set(sizes.tolist()) - {1}]


def _classify(
    z: Floats, remainder: Floats, y: Floats, sample: Ints, chosen: Flags, penalty: float
) -> Flags:
    """Return which rows, (n,), are likelier sound than wrong given the `chosen` of the `sample`."""
    sound = np.ones(len(z), dtype=bool)
    blocks = -(-len(z) // _ROWS_PER_BLOCK)
    others = np.delete(np.arange(len(z)), sample)
    for first in range(blocks):  # rows are ordered by length, so each block takes all lengths
        rows = np.concatenate([sample, block := others[first::blocks]])
        search = RowSearch(z.take(rows, axis=0), remainder[rows], y[:, rows], (), penalty)
        sound[block] = search.evaluate(np.pad(chosen, (0, len(block)))).sound[len(sample) :] > 0.5
    return sound


def _y_scale(y: Floats, weights: Floats, unexplained: Floats, responses: Columns) -> Floats:
    """Return the geometric mean of each response's s.d. and its error, which is a share of that."""
    kept = y[weights > 0]
    shares = weights[weights > 0] / weights.sum()
    steps = kept - kept[0]
    variances = shares @ (steps - shares @ steps) ** 2 * unexplained.clip(_LEAST_UNEXPLAINED, 1.0)
    return np.where(variances > 0, np.sqrt(variances), responses.scale)


def _other_levels(x: Floats, rows: Ints, ordinary: Flags) -> Flags:
    """Return the `rows` of a table that have a level of a factor which no `ordinary` one has."""
    if ordinary.all() or _ROWS_PER_COLUMN * x.shape[1] > 2 * len(rows):
        return ordinary
    table = x[rows]
    low = table[ordinary].min(axis=0)
    high = table[ordinary].max(axis=0)
    two_valued = ((table == low) | (table == high))[ordinary].all(axis=0)
    dummies = (table != low)[:, two_valued]
    z = dummies - dummies[ordinary].mean(axis=0)
    squares, axes = np.linalg.eigh(z[ordinary].T @ z[ordinary])
    return (np.abs(z @ axes[:, squares < ROUNDING]) > ROUNDING).any(axis=1)


def _identical(x: Floats, y: Floats, copies: Ints) -> ExactFit | None:
    """Report the `copies` of a row if they are most rows, as the slopes then rest on the others."""
    if 2 * len(copies) <= len(x) or x.shape[1] > MOST_NORMALS:
        return None
    point = np.append(x[copies[0]], y[copies[0]])
    rows = np.isin(np.arange(len(x)), copies)
    return ExactFit(normals=np.eye(len(point)), offsets=point, rows=rows)


def fit_selected(x: Floats, y: Floats, selection: Selection, k: int, scale: bool) -> PLSFit:
    """Fit `k` components to the rows of a selection, and measure all rows' distances from it."""
    fit = fit_simpls(x, y, k, scale, selection.weights, selection.y_scale)
    gauge, limits, held_out = _outlier_map(x, y, selection, fit)
    fit = screened(fit, x, y, gauge, limits, selection.weights > 0)
    assert fit.screening is not None
    fit.screening.diagnostics["residual_distance"][selection.rows] = held_out
    if fit.exact_fit and not fit.exact_fit.rows[selection.rows[selection.ordinary]].all():
        fit = replace(fit, exact_fit=None)  # the rows that leave it have rare levels of a factor
    return replace(fit, exact_fit=selection.identical) if selection.identical else fit


def _outlier_map(
    x: Floats, y: Floats, selection: Selection, fit: PLSFit
) -> tuple[Gauge, tuple[float, ...], Floats]:
    """Cross-validate the fit on the searched rows that it kept.

    Returns the x model of the ordinary ones, the limits of a new row's distances, and the residual
    distances out of sample.
    """
    rows, folds, ordinary = selection.rows, selection.folds, selection.ordinary
    responses = selection.responses
    weights = selection.weights[rows]
    k = max(fit.n_components, 1)
    span = coordinates(x, rows, fit.center, factor := fit.factor, 2 * _MAP_FOLDS * k)
    units = 1.0 if fit.y_scale is None else fit.y_scale
    varying = ~responses.constant
    z = span.coordinates
    target = (y[rows] - responses.center) / units

    # The last fit leaves out no row.
    fits = extract(z, target, outside(folds, weights * ordinary, _MAP_FOLDS + 1), k)
    scores, orthogonal = fits.project(z, folds)
    whole = fits.one(-1)
    if not ordinary.all():
        fits = extract(z, target, outside(folds, weights, _MAP_FOLDS), k)
        scores = fits.project(z, folds)[0]
    fitted = fits.y_mean[folds] + np.einsum("ia,iac->ic", scores, fits.y_loadings[folds])
    residuals = ((target - fitted) * units / responses.scale)[:, varying]
    usual = residuals[ordinary]
    # Further rows bring each response's variance up to its floor.
    lacking = np.maximum(len(usual) * selection.floors[varying] ** 2 - (usual**2).sum(axis=0), 0)
    padded = np.vstack([usual, np.diag(lacking**0.5)])
    transform, rank = residual_metric(padded, np.ones(len(lacking)))

    vectors = span.expand(np.vstack([whole.x_mean, whole.rotations, whole.loadings]))
    gauge = Gauge(
        center=fit.center + vectors[0] / factor,
        rotations=vectors[1 : k + 1] * factor,
        loadings=vectors[k + 1 :] / factor,
        factor=factor,
        residual_transform=np.diag(1 / responses.scale)[:, varying] @ transform,
    )
    radius = whole.x_variance.sum() ** 0.5 or 1.0
    limits = (
        predictive_quantile(LEVEL, k, len(usual) - 1) ** 0.5,
        max(predictive_cutoff(orthogonal / radius, 0.75), 3 * NEGLIGIBLE) * radius,
        predictive_quantile(FLAG_LEVEL, rank, len(usual) - 1) ** 0.5,
    )
    return gauge, limits, lengths_of(residuals @ transform)
