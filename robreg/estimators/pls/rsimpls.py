"""RSIMPLS: the published estimator, or SIMPLS on the rows that a refinement keeps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core.checks import require_components
from robreg.estimators.core.columns import describe_columns
from robreg.estimators.core.cutoffs import LEVEL, predictive_quantile
from robreg.estimators.core.records import ExactFit
from robreg.estimators.core.row_space import lengths_of
from robreg.estimators.covariance.mcd import subset_size
from robreg.estimators.pca.robpca import (
    FLAG_LEVEL,
    MOST_NORMALS,
    NEGLIGIBLE,
    exact_subspace,
    predictive_cutoff,
    robust_scales,
)
from robreg.estimators.pls.held_out import Judge, Trial
from robreg.estimators.pls.published import fit_published
from robreg.estimators.pls.refinement import CUT, Selection, fitting, limit, ordinary, select
from robreg.estimators.pls.simpls import (
    Components,
    Gauge,
    PLSFit,
    extract,
    fit_simpls,
    require_variation,
)
from robreg.estimators.pls.working_rows import ArrangedRows
from robreg.kernels.jit import Flags, Floats, Ints

_CELLS_PER_CHUNK = 1_000_000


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
    k = n_components
    require_components(k, min(x.shape[1], len(x) - y.shape[1] - 2), x)
    require_variation(x, y)
    responses = describe_columns(y)
    varying = ~responses.constant
    h = subset_size(support, len(x), k + int(varying.sum()))
    scales = robust_scales(x) if scale else None
    if not refine:
        return _noting_flat_x(fit_published(x, y, responses, k, scales, h, regression, rng))
    table = ArrangedRows.of(x, y, responses, scales)
    verdict = _screen(table, k, h, rng)
    if scales is not None:
        # Judge again under the scales that the fit will use: the kept rows' own.
        variance = _components(x, y, verdict.kept, 0, True).x_variance[0]
        scales = np.where(variance > 0, np.sqrt(variance), scales)
        table = ArrangedRows.of(x, y, responses, scales)
        verdict = _screen(table, k, h, rng, verdict.kept)
    weights = verdict.kept.astype(np.float64)
    transform = np.eye(len(varying))[:, varying] @ verdict.transform / table.y_scale.max()
    gauge = Gauge.of(_components(x, y, verdict.core, k, scale), scales, table.ties, transform)
    identical = table.identical_majority()
    del table
    fit = fit_simpls(x, y, k, scale, weights).screened(x, y, gauge, verdict.cutoffs, weights)
    if identical is None or fit.exact_fit or x.shape[1] > MOST_NORMALS:
        return _noting_flat_x(fit)
    # The slopes rest on the other rows alone, which the user must be told.
    point = np.concatenate([x[identical.argmax()], y[identical.argmax()]])
    return replace(
        fit, exact_fit=ExactFit(normals=np.eye(len(point)), offsets=point, rows=identical)
    )


def _noting_flat_x(fit: PLSFit) -> PLSFit:
    """Report an exact fit if most rows of x, but not all, lie in the span of the components."""
    gauge, screening = fit.gauge, fit.screening
    if fit.exact_fit or gauge is None or screening is None or len(gauge.ties.columns):
        return fit
    tolerance = NEGLIGIBLE * np.linalg.norm(gauge.loadings * gauge.factor)
    rows = screening.diagnostics["orthogonal_distance"] <= tolerance
    found = exact_subspace(gauge.center, gauge.loadings[gauge.loadings.any(axis=1)], rows)
    if found is None:
        return fit
    normals = np.pad(found.normals, ((0, 0), (0, len(fit.intercept))))
    return replace(fit, exact_fit=replace(found, normals=normals))


@dataclass(frozen=True, kw_only=True)
class _Verdict:
    """The rows to fit and those that give the outlier map, (n,); and the map's limits."""

    kept: Flags
    core: Flags
    transform: Floats
    cutoffs: dict[str, float]


def _screen(
    table: ArrangedRows, k: int, h: int, rng: np.random.Generator, start: Flags | None = None
) -> _Verdict:
    order, places = table.order, table.searched(h)
    n, rows, sample = len(order), order[places], table.sample(places)
    found = select(sample, k, -(-h * len(rows) // n), rng, None if start is None else start[rows])
    kept, core = np.zeros((2, n), dtype=bool)
    kept[rows], core[rows] = found.kept, found.core.kept & ordinary(found.core, k)
    if not core.any():
        core[:] = kept

    rest = np.delete(np.arange(n), places)
    pieces = -(-len(rest) // max(_CELLS_PER_CHUNK // table.x.shape[1], len(rows)))
    for piece in range(pieces):
        further = rest[piece::pieces]
        trial = _trial_of(table, places, found.kept, further, k)
        kept[order[further]] = fitting(trial, found.cut, found.cut == CUT)[len(rows) :]
    for level in table.ties.lost_levels(table.x, kept):
        further = np.flatnonzero(level[order])
        trial = _trial_of(table, places, found.kept & ~level[rows], further, k)
        kept[order[further]] |= _agreeing(trial, len(further))

    transform, rank = sample.residual_metric(found.trial.residuals[found.trial.kept])
    cutoffs = _cutoffs(found, k, rank, sample.floor, table.cloud.spread)
    return _Verdict(kept=kept, core=core, transform=transform, cutoffs=cutoffs)


def _trial_of(table: ArrangedRows, places: Ints, kept: Flags, further: Ints, k: int) -> Trial:
    """Return the trial of the `kept` rows at `places`, with those at `further` appended."""
    return Judge(table.sample(places, further)).trial(np.pad(kept, (0, len(further))), k)


def _agreeing(trial: Trial, size: int) -> Flags:
    """Return which of the last `size` rows, a lost level, fit once it has an effect of its own."""
    white = trial.residuals[-size:] @ trial.transform
    gaps = lengths_of(white - np.median(white, axis=0))
    rows = (gaps <= limit(CUT, white.shape[1])) & (trial.remoteness[-size:] <= 1)
    return rows & (3 * np.count_nonzero(rows) >= 2 * size)


def _cutoffs(found: Selection, k: int, rank: int, floor: float, spread: float) -> dict[str, float]:
    count = int(found.kept.sum())
    orthogonal = max(predictive_cutoff(found.core.orthogonal[found.kept], 0.75), 3 * floor)
    return {
        "score_distance": predictive_quantile(LEVEL, k, count - 1) ** 0.5,
        "orthogonal_distance": orthogonal * spread,
        "residual_distance": predictive_quantile(FLAG_LEVEL, max(rank, 1), count - 1) ** 0.5,
    }


def _components(x: Floats, y: Floats, rows: Flags, k: int, scale: bool) -> Components:
    origin = x[rows.argmax()].copy()
    return extract(x, y, rows[None].astype(np.float64), k, standardise=scale, origin=origin)
