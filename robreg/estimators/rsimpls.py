"""RSIMPLS: the published estimator, or SIMPLS on the rows that a refinement keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.columns import Columns, describe_columns
from robreg.estimators.cutoffs import LEVEL, predictive_quantile
from robreg.estimators.mcd import subset_size
from robreg.estimators.pls import (
    Components,
    Gauge,
    PLSFit,
    extract,
    fit_simpls,
    lengths_of,
    require_components,
    require_variation,
    whitening,
)
from robreg.estimators.published_pls import fit_published
from robreg.estimators.refinement import CUT, Selection, fitting, limit, select
from robreg.estimators.robpca import FLAG_LEVEL, predictive_cutoff, robust_scales
from robreg.estimators.rows import REACH, Cloud, canonical_order, evenly, locate, span_of
from robreg.estimators.ties import Ties, find_ties
from robreg.estimators.trials import Judge, Sample, Trial
from robreg.kernels.jit import Flags, Floats, Ints

# The search looks at this many rows, or five for each column; the rest are judged by its result.
_SEARCHED_ROWS = 2500
_MOST_COPIES = 0.1


def fit_rsimpls(
    x: Floats,
    y: Floats,
    n_components: int,
    scale: bool,
    support: float,
    regression: str,
    refine: bool,
    rng: np.random.Generator,
) -> PLSFit:
    """Fit RSIMPLS to `x`, (n, p), and `y`, (n, q). `regression` applies if `refine` is false."""
    require_components(n_components, min(x.shape[1], len(x) - y.shape[1] - 2), x)
    require_variation(y)
    responses = describe_columns(y)
    h = subset_size(support, len(x), n_components + np.count_nonzero(~responses.constant))
    scales = robust_scales(x) if scale else None
    if not refine:
        return fit_published(x, y, responses, n_components, scales, h, regression, rng)
    verdict = _screen(x, y, responses, n_components, scales, h, rng)
    if scales is not None:
        # Judge again under the scales that the fit will use: the kept rows' own.
        variance = _moments(x, y, verdict.kept, 0, True).x_variance[0]
        scales = np.where(variance > 0, np.sqrt(variance), scales)
        verdict = _screen(x, y, responses, n_components, scales, h, rng, verdict.kept)
    weights = verdict.kept.astype(np.float64)
    fit = fit_simpls(x, y, n_components, scale, weights)
    core = _moments(x, y, verdict.core, n_components, scale)
    gauge = Gauge.of(core, scales, verdict.ties, verdict.residual_transform)
    return fit.screened(x, y, gauge, verdict.cutoffs, weights)


@dataclass(frozen=True, kw_only=True)
class _Verdict:
    kept: Flags
    core: Flags
    ties: Ties
    residual_transform: Floats
    cutoffs: dict[str, float]


def _screen(
    x: Floats,
    y: Floats,
    responses: Columns,
    k: int,
    scales: Floats | None,
    h: int,
    rng: np.random.Generator,
    start: Flags | None = None,
) -> _Verdict:
    n, varying = len(x), ~responses.constant
    cloud = locate(x, scales)
    standard = responses.standardise(y, varying).T.clip(-REACH, REACH)
    order, ranks = canonical_order(cloud.lengths + lengths_of(standard) / np.e, x, y)
    ties = find_ties(x, order[np.flatnonzero(np.diff(ranks, prepend=-1))])
    y_unit = responses.scale[varying].max()
    y_spread = responses.scale[varying] / y_unit
    whole = _sample(x, standard * y_spread, y_spread, cloud, ties, order, ranks)

    searched = _searched_rows(ranks, max(_SEARCHED_ROWS, 5 * x.shape[1]))
    part = whole if len(searched) == n else whole.take(searched)
    begin = None if start is None else start[order[searched]]
    found = select(part, k, -(-h * len(searched) // n), rng, begin)
    kept, core, trial = found.kept, found.core.kept, found.trial
    if part is not whole:
        seed = np.zeros(n, dtype=bool)
        seed[searched] = found.kept
        trial = Judge(whole).trial(seed, k)
        kept = fitting(trial, found.cut, lenient=found.cut == CUT)
        core = np.zeros(n, dtype=bool)
        core[searched] = found.core.kept
    for level in ties.lost_levels(x, kept[np.argsort(order)]) if len(ties.columns) else ():
        kept = kept | _agreeing(level[order], trial, 2 if n > x.shape[1] else 3)

    residuals = found.trial.residuals[found.trial.kept]
    transform, rank = whitening(residuals, y_spread)
    residual_transform = np.zeros((y.shape[1], len(transform)))
    residual_transform[varying] = transform / y_unit
    rows = np.empty((2, n), dtype=bool)
    rows[:, order] = kept, core
    return _Verdict(
        kept=rows[0],
        core=rows[1],
        ties=ties,
        residual_transform=residual_transform,
        cutoffs=_cutoffs(found, k, rank, cloud.spread),
    )


def _sample(
    x: Floats, y: Floats, y_spread: Floats, cloud: Cloud, ties: Ties, order: Ints, ranks: Ints
) -> Sample:
    z, metric = cloud.gather(x, order), np.ones(x.shape[1])
    metric[ties.columns] = 0.0
    if x.shape[1] > len(x):
        tied = z[:, ties.columns]
        z[:, ties.columns] = 0.0
        z = np.hstack([span_of(z).coordinates, tied])
        metric = (np.arange(z.shape[1]) < z.shape[1] - len(ties.columns)).astype(np.float64)
    return Sample(
        z=np.ascontiguousarray(z),
        y=y[order],
        y_spread=y_spread,
        metric=metric,
        excess=np.minimum(ties.excess(x, cloud.factor), REACH)[order],
        ranks=ranks,
        two_valued=bool(((y == y.min(axis=0)) | (y == y.max(axis=0))).all()),
    )


def _searched_rows(ranks: Ints, size: int) -> Ints:
    """Return the positions to search. Many copies of one row would shrink every scale to zero."""
    n = len(ranks)
    most = max(int(_MOST_COPIES * n), 4)
    rows = np.flatnonzero(
        np.concatenate([np.ones(min(most, n), bool), ranks[most:] != ranks[:-most]])
    )
    return rows[evenly(len(rows), size)]


def _agreeing(level: Flags, trial: Trial, fewest: int) -> Flags:
    """Return the rows of a lost level if one shift, the level's own effect, would fit them."""
    gaps = (trial.residuals - np.median(trial.residuals[level], axis=0)) @ trial.transform
    rows = level & (lengths_of(gaps) <= limit(CUT, gaps.shape[1])) & (trial.remoteness <= 1)
    count = np.count_nonzero(rows)
    return rows & (count >= fewest and 3 * count >= 2 * np.count_nonzero(level))


def _cutoffs(found: Selection, k: int, rank: int, spread: float) -> dict[str, float]:
    count = np.count_nonzero(found.kept)
    return {
        "score_distance": predictive_quantile(LEVEL, k, count - 1) ** 0.5,
        "orthogonal_distance": predictive_cutoff(found.core.orthogonal[found.kept], 0.75) * spread,
        "residual_distance": predictive_quantile(FLAG_LEVEL, max(rank, 1), count - 1) ** 0.5,
    }


def _moments(x: Floats, y: Floats, rows: Flags, k: int, scale: bool) -> Components:
    origin = x[rows.argmax()].copy()
    return extract(x, y, rows[None].astype(np.float64), k, standardise=scale, origin=origin)
