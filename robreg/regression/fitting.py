"""What comes before and after a robust regression's choice of weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robreg.core import geometry
from robreg.core.columns import WILD, Columns, describe_columns, require_rows
from robreg.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.core.geometry import Equations
from robreg.core.records import KEPT, RESIDUAL, Screening
from robreg.exceptions import ColumnError, DataError
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Absorbed, Levels
from robreg.regression.identification import rank_of_dummies
from robreg.regression.linear_fit import RESIDUAL_LEVEL, RegressionFit
from robreg.regression.weighted import Data
from robreg.robust.screening import Fences, standardise_and_fence
from robreg.robust.variance import VarianceFunction

# Enough to settle the coefficients that an exact fit leaves open, and too little to spoil it.
_TRACE = 1e-10
_TRIMMING_STEPS = 2
_ROWS_TRIED_FIRST = 20


@dataclass(frozen=True)
class Regression:
    """A regression to be fitted.

    Attributes
    ----------
    x, y : ndarray, (n, p) and (n, q)
    rank : int or None
        Of the slopes. By default, full.
    intercept : bool
        Absorbed effects always hold one.
    sample_weight : ndarray, (n,), or None
    codes : ndarray of int, (n, ways), or None
        The rows' levels of absorbed effects, from 0 in each way.
    variables : ndarray, (n, k), or None
        The user's variables, if the columns of `x` are made from them. These are screened.
    keep : ndarray of bool, (n,), or None
        The rows that the user vouches for.
    """

    x: Floats
    y: Floats
    rank: int | None = None
    intercept: bool = True
    sample_weight: Floats | None = None
    codes: Ints | None = None
    variables: Floats | None = None
    keep: Flags | None = None

    @cached_property
    def distinct(self) -> list[int]:
        """How many values each response has, counting up to 3."""
        counts = [len(set(y[:_ROWS_TRIED_FIRST].tolist())) for y in self.y.T]
        return [
            min(it if it > 2 else len(np.unique(y)), 3)
            for it, y in zip(counts, self.y.T, strict=True)
        ]

    def data(self, z: Floats, columns: Columns, fences: Fences | None = None) -> Data:
        """Return the regression in the variables `z`, which `columns` have standardised."""
        p, q = self.x.shape[1], self.y.shape[1]
        constant = self.intercept or self.codes is not None
        return Data(
            z=z,
            p=p,
            overall=z[:p],
            rank=None if self.rank == min(p, q) else self.rank,
            origin=None if constant else -columns.center / columns.scale,
            levels=None if self.codes is None else Levels.number(self.codes),
            sample_weight=self.sample_weight,
            fences=fences,
            keep=self.keep,
            binary=max(self.distinct) == 2,
        )


@dataclass(frozen=True, kw_only=True)
class Weighting:
    """What a robust method decides.

    Attributes
    ----------
    weights : ndarray, (n,)
    central : ndarray of bool, (n,)
        The rows whose predictors are not outlying.
    bisquare, fences, variance
        As in `RegressionFit`.
    reasons : ndarray of int, (n,), or None
        As in `Screening`.
    """

    weights: Floats
    central: Flags
    bisquare: Floats | None = None
    fences: Fences | None = None
    variance: VarianceFunction | None = None
    reasons: Ints | None = None


Method = Callable[[Data], Weighting]


@dataclass(frozen=True)
class _Solution:
    """Least squares under a weighting. Absorbed effects are `shifts`, taken out of y in `z`."""

    weighting: Weighting
    z: Floats
    effects: Floats
    residuals: Floats
    shifts: Floats | None


def fit_regression(
    regression: Regression, method: Method, name: str, of_x: Columns | None = None
) -> RegressionFit:
    """Fit by least squares under the weights that `method` finds. `of_x` may mark tied columns."""
    x, y = regression.x, regression.y
    (n, p), q = x.shape, y.shape[1]
    _check(regression, name)
    data, columns, absorbed = _standardise(regression, of_x)
    if n < p + q + 2:  # too few rows to outvote any one of them
        method = trust_all
    solution, planes = _allowing_for_exact_fit(data, method)
    weighting, z, effects = solution.weighting, solution.z, solution.effects
    weights = weighting.weights

    sizes = 1.0 if weighting.variance is None else weighting.variance.sizes(data.overall)
    used = p + regression.intercept
    if data.levels is not None and absorbed is not None:
        totals = np.bincount(data.levels.codes.ravel(), np.tile(weights, data.levels.ways))
        used = p + absorbed.count - int(np.count_nonzero(totals == 0))
    moments, df = _error_moments(
        solution.residuals / sizes, weights, data, used, planes is None and not data.binary
    )
    exact = 0 if planes is None else len(planes.variables)
    if exact == q:
        moments[1:], moments[:, 1:] = 0.0, 0.0

    scale = columns.scale[p:]
    coef = effects[:, 1:].T * scale / columns.scale[:p, None]
    intercept = columns.center[p:] + scale * effects[:, 0] - columns.center[:p] @ coef
    if absorbed is not None and solution.shifts is not None:
        absorbed.offsets[:, p:] += solution.shifts.T * scale
        absorbed.offsets[: absorbed.edges[1], p:] += intercept
        absorbed.variances[:] = 1 / np.maximum(totals, 1.0)
        columns.center[p:] -= intercept
    tied = int(columns.tied.sum())
    stacked = columns.first(p).continuous_after_groupings(x) if tied else z[:p]
    jitter = 0.0 if weighting.fences is None else weighting.fences.jitter
    fit = RegressionFit(
        coef=coef,
        intercept=intercept if regression.intercept and absorbed is None else np.zeros(q),
        residual_cov=geometry.covariance_of(moments) * np.outer(scale, scale),
        rank=min(p, q) if data.rank is None else data.rank,
        exact_fit=columns.exact_fit(planes.equations, planes.hold(z)) if planes else None,
        screening=Screening(cutoffs={}, decisive=(), diagnostics={}, weights=weights),
        columns=columns,
        effects=effects,
        residual_transform=geometry.factorise(moments)[1][1:],
        leverage_transform=geometry.whitening(stacked, weighting.central, jitter)[tied:],
        planes=planes,
        fences=weighting.fences and weighting.fences.around(z[:p], weights > 0),
        variance=weighting.variance,
        absorbed=absorbed,
        mass=data.sample_weight,
        bisquare=weighting.bisquare,
    )
    diagnostics = fit.diagnose_standardised(x, z, sizes)
    limits = {
        "residual_distance": predictive_quantile(RESIDUAL_LEVEL, q - exact, df) ** 0.5,
        "leverage_distance": predictive_quantile(LEVEL, p - tied, weighting.central.sum() - 1)
        ** 0.5,
        "tied_distance": WILD,
        "cell_distance": 1.0,
    }
    harmless = ["leverage_distance", *["residual_distance"] * data.binary]
    reasons = weighting.reasons
    if reasons is not None:
        reasons = np.where(weights > 0, KEPT, np.where(reasons == KEPT, RESIDUAL, reasons))
    screening = Screening(
        cutoffs={name: limits[name] for name in diagnostics},
        decisive=tuple(name for name in diagnostics if name not in harmless),
        diagnostics=diagnostics,
        weights=weights,
        reasons=reasons,
    )
    return replace(fit, screening=screening)


def usable_rows(data: Data) -> Flags:
    """Return the rows with no value so large that it would swamp a start."""
    return geometry.not_gross(data.z, (sum(data.z.shape) + 1) // 2)


def trust_all(data: Data) -> Weighting:
    """Return the weights of least squares."""
    rows = usable_rows(data)
    weights = (rows if data.keep is None else rows | data.keep).astype(float)
    return Weighting(weights=weights, central=rows, bisquare=weights)


def _check(regression: Regression, name: str) -> None:
    (n, p), y, rank = regression.x.shape, regression.y, regression.rank
    require_rows(n, p, name, spare=int(regression.intercept))
    if not (p or regression.intercept or regression.codes is not None):
        raise DataError("Every predictor is zero and there is no intercept, so nothing to fit.")
    if rank is not None and rank > min(p, y.shape[1]):
        raise DataError(f"rank={rank} is too high for {p} predictors and {y.shape[1]} responses.")
    if 1 in regression.distinct:
        constant = [regression.distinct.index(1)]
        raise ColumnError("The response {columns} is constant.", constant, "endog")


def refuse_binary(regression: Regression) -> None:
    """Raise if a response has two values, for an estimator that judges rows by their residuals."""
    if 2 in regression.distinct:
        raise ColumnError(
            "The response {columns} is binary, and the published estimator would take its rarer "
            "value for outliers. Leave out refine=False to fit the linear probability model.",
            [regression.distinct.index(2)],
            "endog",
        )


def _standardise(
    regression: Regression, of_x: Columns | None
) -> tuple[Data, Columns, Absorbed | None]:
    x, y = regression.x, regression.y
    if of_x is not None:
        columns = of_x.followed_by(describe_columns(y))
        return regression.data(columns.standardise_pair(x, y), columns), columns, None
    if regression.codes is None:
        z, columns, fences = standardise_and_fence(x, y)
        data = regression.data(z, columns, fences)
        return replace(data, variables=_standardised(regression.variables)), columns, None
    levels, of_x = Levels.number(regression.codes), describe_columns(x)
    offsets = levels.medians(np.hstack([x, y]))
    of_both = np.hsplit(offsets, [x.shape[1]])
    z, columns, fences = standardise_and_fence(*map(levels.less, (x, y), of_both))
    if (variables := regression.variables) is not None:
        variables = _standardised(levels.less(variables, levels.medians(variables)))
    data = regression.data(z, columns, fences)
    data = replace(data, overall=of_x.standardise(x), variables=variables)
    if len(x) <= x.shape[1] + (count := rank_of_dummies(levels)):
        least = x.shape[1] + count + 1
        raise DataError(f"These effects and predictors need at least {least} rows.")
    data = replace(data, levels=replace(levels, redundant=len(offsets) - count))
    variances = np.empty(len(offsets))
    absorbed = Absorbed(
        edges=levels.edges, offsets=offsets, variances=variances, overall=of_x, count=count
    )
    return data, columns, absorbed


def _standardised(table: Floats | None) -> Floats | None:
    """Return the columns of `table` that vary, standardised."""
    if table is None:
        return None
    columns = describe_columns(table)
    return columns.standardise(table, ~columns.constant)


def _solve(data: Data, weighting: Weighting) -> _Solution:
    z, p = data.z, data.p
    for last in (False, True):
        weights = weighting.weights * (1.0 if data.sample_weight is None else data.sample_weight)
        within, shifts = (z, None) if data.levels is None else data.levels.demean(z, weights)[:2]
        moments = data.moments(within, weights)
        if last or geometry.factorise(moments)[0].diagonal()[: p + 1].all():
            break
        weighting = replace(weighting, weights=data.with_full_rank(weighting.weights))
    effects = data.solve(moments)
    residuals = data.residuals(within, effects)
    if shifts is not None:
        shifts = shifts[p:] - effects[:, 1:] @ shifts[:p]
        z = np.vstack([z[:p], residuals + geometry.apply(effects, z[:p])])
    return _Solution(weighting, z, effects, residuals, shifts)


def _error_moments(
    residuals: Floats, weights: Floats, data: Data, used: int, trim: bool
) -> tuple[Floats, float]:
    """Return the moments of the errors within the `RESIDUAL_LEVEL` quantile, and their df."""
    q, rows = len(residuals), weights > 2 * _TRACE
    sampling = 1.0 if data.sample_weight is None else data.sample_weight
    for step in range(_TRIMMING_STEPS * trim + 1):
        count = int(np.count_nonzero(rows))
        df = float(max(count - used, 1))
        moments = geometry.moments_of(residuals, np.where(rows, sampling, 0.0))
        moments[0, 1:] = moments[1:, 0] = 0.0
        left = df / count
        if data.sample_weight is not None:  # a heavy row draws the fit toward itself
            left = max(1 - _mean_leverage(data, rows * data.sample_weight, used), 1 / count)
        moments[1:, 1:] *= (consistency(RESIDUAL_LEVEL, q) if trim else 1.0) / left
        if step < _TRIMMING_STEPS * trim:
            squares = geometry.squared_distances(residuals, geometry.factorise(moments)[1][1:])
            rows = (squares <= predictive_quantile(RESIDUAL_LEVEL, q, df)) & (weights > 0)
    return moments, df


def _mean_leverage(data: Data, weights: Floats, used: int) -> float:
    """Return roughly the rows' weighted mean leverage, in a fit with `used` coefficients."""
    squares, drawn = weights**2, 0.0
    for way in [] if data.levels is None else data.levels.codes:
        totals = np.bincount(way, weights)
        drawn += (np.bincount(way, squares) / (totals + 1e-300)).sum()
        used -= int(np.count_nonzero(totals))
    return float((drawn + used * squares.sum() / weights.sum()) / weights.sum())


def _planes(solution: _Solution, rows: Floats | Flags) -> Equations | None:
    """Return the equations in the standardised variables that make residuals vanish on `rows`."""
    q, width = solution.effects.shape
    among = Equations.through(solution.residuals, rows)
    if among is None or len(rows) < width + q:  # so few rows always lie on a hyperplane
        return None
    to_residuals = np.vstack([np.eye(1, width + q), np.hstack([-solution.effects, np.eye(q)])])
    equations = among.equations @ to_residuals
    return replace(among, variables=among.variables + width - 1, equations=equations)


def _allowing_for_exact_fit(data: Data, method: Method) -> tuple[_Solution, Equations | None]:
    """Run `method`. If it fits some responses exactly, go on with the others, on those rows."""
    solution = _solve(data, method(data))
    planes = _planes(solution, solution.weighting.weights)
    if planes is None:
        return solution, None
    rows, x = planes.hold(solution.z), data.z[: data.p]
    # A row that alone settles some slope lies on the planes by construction.
    distances = geometry.squared_distances(x, geometry.whitening(x, rows))
    rows &= distances < (rows.sum() - 1) * (1 - 1e-6)
    weights, every = rows.astype(float), np.ones(data.q, dtype=bool)
    inexact = ~np.isin(np.arange(data.p, len(data.z)), planes.variables)
    if inexact.any():
        part = data.part(rows, inexact)
        weights[rows] = _allowing_for_exact_fit(part, method)[0].weighting.weights
    fitting = weights > 0
    if len(geometry.relations(data.moments(data.z[: data.p], weights))[0]) and not rows.all():
        others = data.part(~rows, every)
        enough = others.z.shape[1] > 2 * len(data.z) + 2
        weights[~rows] = _TRACE * (method if enough else trust_all)(others).weights
    weighting = solution.weighting
    bisquare = None if weighting.bisquare is None else weights
    weighting = replace(weighting, weights=weights, bisquare=bisquare, variance=None)
    solution = _solve(data, weighting)
    return solution, _planes(solution, fitting)
