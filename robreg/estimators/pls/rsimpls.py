"""The default RSIMPLS: SIMPLS on the rows that agree with it, and its outlier map."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core.checks import require_components
from robreg.estimators.core.columns import Columns, describe_columns
from robreg.estimators.core.cutoffs import LEVEL, predictive_quantile
from robreg.estimators.core.geometry import evenly
from robreg.estimators.core.principal_axes import Decomposer
from robreg.estimators.core.records import DISTANCE, KEPT, RESIDUAL, ExactFit
from robreg.estimators.core.row_space import span_of
from robreg.estimators.covariance.mcd import subset_size
from robreg.estimators.covariance.outlyingness import outlyingness
from robreg.estimators.pca.robpca import (
    FLAG_LEVEL,
    MOST_COMPONENTS,
    MOST_NORMALS,
    NEGLIGIBLE,
    find_subspace,
    least,
    predictive_cutoff,
    robust_scales,
)
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.held_out import outside
from robreg.estimators.pls.mixture import Mixture, verdict
from robreg.estimators.pls.returning import misfitted, returning
from robreg.estimators.pls.row_selection import best_start, grow
from robreg.estimators.pls.screening import screened
from robreg.estimators.pls.simpls import (
    Gauge,
    PLSFit,
    extract,
    fit_simpls,
    require_variation,
    residual_metric,
)
from robreg.estimators.pls.trials import Trial
from robreg.estimators.pls.working_rows import OrderedRows, SearchedRows
from robreg.kernels.jit import Flags, Floats, Ints

_MAP_FOLDS = 5
# A response that is fitted exactly may not take all the components.
_LEAST_UNEXPLAINED = 0.05


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows that the default RSIMPLS believes, to which any K can be fitted.

    Attributes
    ----------
    reasons : ndarray of int, (n,)
        Positions in `records.REASONS`.
    sample : SearchedRows
    ordinary : ndarray of bool, (m,)
        Which of those are kept, and not far out in x.
    responses : Columns
    k : int
        The most components with which a response's rows were judged.
    floors : ndarray, (q,) or shorter
        The least variance of the errors of each response that varies, in working units.
    unexplained : ndarray, (q,), or float
        Each response's error over its standard deviation, in its own fit.
    """

    reasons: Ints
    sample: SearchedRows
    ordinary: Flags
    responses: Columns
    k: int
    floors: Floats
    unexplained: Floats | float = 1.0

    def weights(self, sample_weight: Floats | None) -> Floats:
        """Return the rows' weights in the fit, (n,)."""
        return (self.reasons == KEPT) * (1.0 if sample_weight is None else sample_weight)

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
    most: int | None,
    scale: bool,
    support: float,
    groups: Ints | None,
    rng: np.random.Generator,
) -> Selection:
    """Choose the rows of `x`, (n, p), and `y`, (n, q), with up to `most` components.

    A row is kept if each of its responses agrees with that response's own PLS.
    """
    require_components(most or 1, min(x.shape[1], len(x) - y.shape[1] - 2), x)
    require_variation(x, y)
    responses, most = describe_columns(y), most or PLS_RULE.most_components
    table = OrderedRows.of(x, y, responses, robust_scales(x) if scale else None)
    sample = SearchedRows(table, table.searched(), groups)
    regular, central = _robpca_rows(sample, most, support, rng)
    reasons, ordinary, k = np.full(len(x), KEPT), np.ones(len(central), dtype=bool), 1
    unexplained, floors = np.ones(y.shape[1]), np.empty(len(sample.y))
    for response, column in enumerate(np.flatnonzero(~responses.constant)):
        judge = sample.judge(response, most)
        start = best_start(judge, regular, central)
        trial, mixture, kept = grow(start)
        unexplained[column], floors[response] = mixture.variance**0.5 / mixture.unit, trial.floor
        trial, kept = sample.extended(trial, response, mixture, kept)
        kept |= _returning(sample, response, most, trial, mixture, kept)
        reasons[~kept] = np.where(trial.apart, DISTANCE, RESIDUAL)[~kept]
        ordinary, k = ordinary & (start.remoteness <= PLS_RULE.far), max(k, trial.k)
    if 2 * np.count_nonzero(reasons == KEPT) < len(central):  # many responses, each with faults
        reasons[sample.places[central]] = KEPT
    reasons = reasons[np.flatnonzero(np.diff(table.ranks, prepend=-1))][table.ranks]
    kept = reasons[sample.places] == KEPT
    ordinary = kept & ordinary if 2 * (kept & ordinary).sum() > kept.sum() else kept
    return Selection(
        reasons=table.by_row(reasons),
        sample=sample,
        ordinary=ordinary | sample.other_levels(ordinary, kept & ~ordinary),
        responses=responses,
        k=k,
        floors=floors,
        unexplained=unexplained,
    )


def _robpca_rows(
    sample: SearchedRows, most: int, support: float, rng: np.random.Generator
) -> tuple[Flags, Flags]:
    """Return the rows that the published ROBPCA of (x, y) finds regular, and its least outlying."""
    (q, m), n = sample.y.shape, len(sample.table.order)
    joint = np.ascontiguousarray(np.hstack([sample.products.z, sample.y.T / q**0.5]))
    k = min(min(most, MOST_COMPONENTS) + q, max(m // 5, 1), joint.shape[1])
    h = -(-subset_size(support, n, k) * m // n)
    gram = sample.products.gram
    gram = None if gram is None else gram + np.dot(sample.y.T / q, sample.y)
    outlying = outlyingness(joint, h, rng, gram)
    found = find_subspace(Decomposer(joint, gram), outlying, k, h, rng)
    return found.regular(joint, h / m), least(outlying, h)


def _returning(
    sample: SearchedRows, response: int, most: int, trial: Trial, mixture: Mixture, kept: Flags
) -> Flags:
    """Return which of the rows that are not `kept` return in groups, (n,)."""
    out = ~kept
    if not out.any():
        return out
    strangers = out & (trial.remoteness > PLS_RULE.ordinary) | sample.leveraged(trial.kept, out)
    missed = np.flatnonzero(strangers & ~sample.everywhere(True))
    if len(missed):
        sample = sample.joined_by(missed[evenly(len(missed), len(sample.places) // 4)])
    at, complete = sample.places, len(sample.places) == len(kept)
    before = (
        trial if complete and not len(missed) else sample.judge(response, most).trials(kept[at])[0]
    )
    doubted = (out & ~strangers)[at] & ~mixture.crowded(before.residuals)
    found = returning(before, kept[at], strangers[at]) | misfitted(before, kept[at], doubted)
    if complete or not found.any():
        return sample.everywhere(found)
    after = before.refit(kept[at] | found)
    return out & sample.extended(after, response, verdict(after, after.kept)[0], after.kept)[1]


def fit_selected(
    x: Floats, y: Floats, selection: Selection, k: int, scale: bool, sample_weight: Floats | None
) -> PLSFit:
    """Fit `k` components to the rows of a selection, and judge all rows by the fit."""
    weights, table = selection.weights(sample_weight), selection.sample.table
    fit = fit_simpls(x, y, k, scale, weights, selection.y_scale(y, weights))
    gauge, cutoffs = _outlier_map(x, y, selection, fit, weights)
    fit = screened(fit, x, y, gauge, cutoffs, selection.reasons)
    ordinary = selection.sample.rows[selection.ordinary]
    if fit.exact_fit is not None and not fit.exact_fit.rows[ordinary].all():
        fit = replace(fit, exact_fit=None)  # the rows that leave it have rare levels of a factor
    identical = table.by_row(table.ranks == table.ranks[len(x) // 2])
    if 2 * identical.sum() <= len(x) or x.shape[1] > MOST_NORMALS:
        return fit
    # The slopes rest on the other rows alone, which the user must be told.
    point = np.concatenate([x[identical.argmax()], y[identical.argmax()]])
    exact_fit = ExactFit(normals=np.eye(len(point)), offsets=point, rows=identical)
    return replace(fit, exact_fit=exact_fit)


def _outlier_map(
    x: Floats, y: Floats, selection: Selection, fit: PLSFit, weights: Floats
) -> tuple[Gauge, dict[str, float]]:
    """Return the x model of the ordinary rows, and the limits of a new row's distances."""
    sample, responses, k = selection.sample, selection.responses, max(fit.n_components, 1)
    rows, cloud = sample.rows, sample.table.cloud
    kept, ordinary, folds = weights[rows] > 0, selection.ordinary, sample.folds % _MAP_FOLDS
    varying = ~responses.constant
    units = np.ones(y.shape[1]) if fit.y_scale is None else fit.y_scale
    target = sample.y.T * (responses.scale / units)[varying]
    span, spread = sample.span, cloud.spread
    if fit.scale is not None:  # the search had other scales
        cloud = replace(cloud, factor=1 / (fit.scale * spread))
        span = span_of(cloud, x, rows)
    z = span.coordinates

    # The last fit leaves out no row.
    parts = extract(z, target, outside(folds, ordinary * weights[rows], _MAP_FOLDS + 1), k)
    scores, orthogonal = parts.project(z, folds, np.ones(z.shape[1]))
    fitted = parts.y_mean[folds] + np.einsum("ia,iac->ic", scores, parts.y_loadings[folds])
    residuals = ((target - fitted) * units[varying] / responses.scale[varying])[ordinary]
    lacking = (selection.floors - np.mean(residuals**2, axis=0)).clip(0.0) * len(residuals)
    transform, rank = residual_metric(
        np.vstack([residuals, np.diag(lacking**0.5)]), np.ones(len(lacking))
    )

    vectors = span.expand(np.vstack([parts.x_mean[-1], parts.rotations[-1], parts.loadings[-1]]))
    gauge = Gauge(
        center=cloud.center + vectors[0] / cloud.factor,
        rotations=vectors[1 : k + 1] * cloud.factor,
        loadings=vectors[k + 1 :] / cloud.factor,
        factor=cloud.factor * spread,
        residual_transform=np.eye(len(varying))[:, varying] @ transform / responses.scale[:, None],
    )
    count = int(ordinary.sum())
    return gauge, {
        "score_distance": predictive_quantile(LEVEL, k, count - 1) ** 0.5,
        "orthogonal_distance": max(predictive_cutoff(orthogonal[kept], 0.75), 3 * NEGLIGIBLE)
        * spread,
        "residual_distance": predictive_quantile(FLAG_LEVEL, max(rank, 1), count - 1) ** 0.5,
    }
