"""What all robust regressions share: weighted least squares, exact fits, and the record of a fit.

An estimator is a `Method`, which gives each row a weight. `fit_regression` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.core.columns import WILD, Columns, describe_columns, require_rows
from robreg.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.core.geometry import Equations
from robreg.core.records import KEPT, ExactFit, Screening, per_row
from robreg.exceptions import ColumnError, DataError
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.identification import Levels
from robreg.robust.irls import VarianceFunction
from robreg.robust.screening import Fences, standardise_and_fence

RESIDUAL_LEVEL = 0.99
# Enough weight to determine the coefficients that an exact fit leaves open, but not to spoil it.
_TRACE = 1e-10
_TRIMMING_STEPS = 2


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
        The rows to which the user gives weight 1.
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
    def binary(self) -> list[bool]:
        """Whether each response has at most two values."""
        return [not ((y > y.min()) & (y < y.max())).any() for y in self.y.T]

    def weighted(self, weights: Floats) -> Floats:
        """Return robustness `weights`, (n,), times any sampling weights."""
        return weights if self.sample_weight is None else weights * self.sample_weight

    def part(self, rows: Flags, responses: Ints) -> Regression:
        """Return some of the rows and responses, for a fit of full rank."""
        some: Any = {
            name: it[rows] for name, it in vars(self).items() if isinstance(it, np.ndarray)
        }
        return replace(replace(self, **some), y=self.y[rows].take(responses, axis=1), rank=None)


class Data:
    """A regression in standardised variables. `of_x` may mark the predictors that are tied.

    Attributes
    ----------
    given : Regression
    z : ndarray, (p + q, n)
        The predictors above the responses, less any `offsets`, as `columns` standardised them.
    fences : Fences
        Of the predictors in `z`, unless `of_x` is given.
    levels : Levels or None
        Of the absorbed effects.
    offsets : ndarray, (levels, p + q)
        The effects on each variable: at first those of a median polish.
    origin : ndarray, (p + q,), or None
        The point through which a fit without an intercept passes.
    """

    def __init__(self, given: Regression, of_x: Columns | None = None) -> None:
        x, y, self.given, self.of_x = given.x, given.y, given, of_x
        self.p, self.q = x.shape[1], y.shape[1]
        self.levels = None if given.codes is None else Levels.number(given.codes)
        if self.levels:
            (x, y), offsets = zip(*map(self.levels.polish, (x, y)), strict=True)
            self.offsets = np.hstack(offsets)
            self.overall = describe_columns(given.x)
        if of_x is None:
            self.z, self.columns, self.fences = standardise_and_fence(x, y)
        else:
            self.columns = of_x.followed_by(describe_columns(y))
            self.z = self.columns.standardise_pair(x, y)
        constant = given.intercept or self.levels
        self.origin = None if constant else -self.columns.center / self.columns.scale

    @property
    def variance_regressors(self) -> Floats:
        """The standardised predictors with any effects left in, (p, n)."""
        return self.overall.standardise(self.given.x) if self.levels else self.z[: self.p]

    @property
    def usable(self) -> Flags:
        """The rows with no value so large that it would swamp a start."""
        return geometry.not_gross(self.z, (sum(self.z.shape) + 1) // 2)

    def solve(self, weights: Floats, rank: int | None) -> tuple[Floats, bool]:
        """Return the weighted least squares, (q, 1 + p), and whether it determines every slope.

        Slopes of reduced `rank` lie along the first canonical variates. Absorbed effects move from
        the responses in `z` to `offsets`.
        """
        z, p = self.z, self.p
        if self.levels:
            z, effects, _ = self.levels.demean(z, weights)
        moments = geometry.moments_of(z, weights)
        means = moments[0, 1:].copy() if self.origin is None else self.origin
        if self.origin is not None:
            shift = np.column_stack([-means, np.eye(len(z))])
            moments[1:, 1:] = shift @ moments @ shift.T
            moments[0, 1:] = moments[1:, 0] = 0.0
        factor, transform = geometry.factorise(moments)
        slopes = factor[p + 1 :, 1 : p + 1] @ transform[1 : p + 1, 1 : p + 1]
        if rank is not None and rank < min(p, self.q):
            variates = geometry.canonical_pairs(moments, p).contrasts[:, :rank]
            slopes = geometry.covariance_of(moments)[p:, :p] @ variates @ variates.T
        if self.levels:
            shifts = (effects[p:] - slopes @ effects[:p]).T
            self.z[p:] -= self.levels.total(shifts).T
            self.offsets[:, p:] += shifts * self.columns.scale[p:]
        coefficients = np.column_stack([means[p:] - slopes @ means[:p], slopes])
        return coefficients, all(factor.diagonal()[: p + 1])

    def with_full_rank(self, weights: Floats) -> Floats:
        """Return `weights`, with the most central row put back for any level that has none."""
        size = np.einsum("ji,ji->i", self.z, self.z)
        return geometry.restore_rank(self.z[: self.p], weights, size)


@dataclass
class Weighting:
    """What a robust estimator decides.

    Attributes
    ----------
    weights : ndarray, (n,)
    central : ndarray of bool, (n,)
        The rows whose predictors are not outlying.
    bisquare, fences, variance
        As in `RegressionFit`.
    reasons : ndarray of int, (n,), or None
        Why each row would have no weight, as in `Screening`.
    """

    weights: Floats
    central: Flags
    bisquare: Floats | None = None
    fences: Fences | None = None
    variance: VarianceFunction | None = None
    reasons: Ints | None = None


Method = Callable[[Data], Weighting]


def equal_weights(data: Data) -> Weighting:
    """Return the weights of least squares."""
    rows, keep = data.usable, data.given.keep
    weights = (rows if keep is None else rows | keep).astype(float)
    return Weighting(weights, rows, weights)


@dataclass(frozen=True)
class Absorbed:
    """The absorbed effects of a fit.

    Attributes
    ----------
    edges : ndarray of int, (ways + 1,)
        As in `Levels`.
    offsets : ndarray, (levels, p + q)
        What each level adds to the predictors and the responses. The rest of the fit is an
        ordinary regression on what they leave.
    variances : ndarray, (levels,)
        Of each level's effect, roughly, over that of a typical row's error.
    overall : Columns
        Of the predictors as they were given.
    count : int
        How many effects are free, the constant included.
    """

    edges: Ints
    offsets: Floats
    variances: Floats
    overall: Columns
    count: int

    def levels(self, codes: Ints | None) -> Levels:
        """Return the levels of rows with these codes, (m, ways)."""
        return Levels.number(codes, self.edges)

    def effects(self, coef: Floats) -> Floats:
        """Return each level's effect on the responses, (levels, q), given the slopes.

        The first way holds the constant, and the effects of each other way have mean zero.
        """
        effects = self.offsets[:, len(coef) :] - self.offsets[:, : len(coef)] @ coef
        first, *others = np.split(effects, self.edges[1:-1])
        for way in others:
            first += way.mean(axis=0)
            way[:] -= way.mean(axis=0)
        return effects


@dataclass(frozen=True, kw_only=True)
class RegressionFit:
    """A robust linear regression with one or more responses.

    Attributes
    ----------
    coef : ndarray, (p, q)
    intercept : ndarray, (q,)
        Zero if there is none.
    residual_cov : ndarray, (q, q)
        Of a row whose `error_sizes` is 1.
    rank : int
        Of `coef`.
    exact_fit : ExactFit or None
        In the predictors followed by the responses.
    screening : Screening
        "leverage_distance" makes no row an outlier, nor does the residual of a binary response.
    columns : Columns
        Of the predictors followed by the responses.
    effects, residual_transform, leverage_transform, planes, fences, variance
        The fit in standardised variables. The published estimators lack the last two.
    absorbed : Absorbed or None
    mass : ndarray, (n,), or None
        What multiplies the rows' weights in the last least squares, if anything does.
    bisquare : ndarray, (n,), or None
        The rows' bisquare weights. The published estimators lack them.
    """

    coef: Floats
    intercept: Floats
    residual_cov: Floats
    rank: int
    exact_fit: ExactFit | None
    screening: Screening
    columns: Columns
    effects: Floats
    residual_transform: Floats
    leverage_transform: Floats
    planes: Equations | None
    fences: Fences | None
    variance: VarianceFunction | None
    absorbed: Absorbed | None
    mass: Floats | None = per_row()
    bisquare: Floats | None = per_row()

    @property
    def linear_probability(self) -> bool:
        """Whether the response is binary, so that only the predictors were screened."""
        return "residual_distance" not in self.screening.decisive

    def predict(self, x: Floats, codes: Ints | None = None) -> Floats:
        """Return the fitted responses, (m, q), of rows `x`, (m, p), with any effects' `codes`."""
        if self.absorbed is None:
            return self.intercept + x @ self.coef
        return self.absorbed.levels(codes).total(self.absorbed.effects(self.coef)) + x @ self.coef

    def within(self, table: Floats, codes: Ints | None) -> Floats:
        """Return the predictors, and any responses after them, less any absorbed effects."""
        if self.absorbed is None:
            return table
        return self.absorbed.levels(codes).less(table, self.absorbed.offsets[:, : table.shape[1]])

    def standardise(self, x: Floats, y: Floats | None, codes: Ints | None) -> Floats:
        """Return the variables in which the fit was made, (p + q, m), or (p, m) without `y`."""
        table = self.within(x if y is None else np.hstack([x, y]), codes)
        return self.columns.first(table.shape[1]).standardise(table)

    def error_sizes(self, x: Floats) -> Floats:
        """Return the size of the errors of rows `x`, (m, p), over that of a typical row's, (m,)."""
        if self.variance is None:
            return np.ones(len(x))
        overall = self.absorbed.overall if self.absorbed else self.columns.first(len(self.coef))
        return self.variance.sizes(overall.standardise(x))

    def diagnose(
        self, x: Floats, y: Floats | None = None, codes: Ints | None = None
    ) -> dict[str, Floats]:
        """Return the diagnostics of new rows; those of the predictors alone if `y` is None."""
        return self._diagnose(x, self.standardise(x, y, codes))

    def _diagnose(self, x: Floats, z: Floats) -> dict[str, Floats]:
        found, p = {}, len(self.coef)
        if len(z) > p:
            residuals = residuals_of(z, self.effects) / self.error_sizes(x)
            distances = geometry.squared_distances(residuals, self.residual_transform) ** 0.5
            if self.planes is not None:
                distances[~self.planes.hold(z)] = np.inf
            found["residual_distance"] = distances
        predictors = _leverage_variables(self.columns, x, z)
        found["leverage_distance"] = (
            geometry.squared_distances(predictors, self.leverage_transform) ** 0.5
        )
        if self.columns.tied.any():
            found["tied_distance"] = self.columns.first(p).tied_distance(x)
        if self.fences is not None and len(z) > p:  # without a response, leverage decides
            found["cell_distance"] = self.fences.distance(z[:p])
        return found


def fit_regression(
    regression: Regression, method: Method, name: str, of_x: Columns | None = None
) -> RegressionFit:
    """Fit by least squares under the weights that `method` finds. `of_x` may mark tied columns."""
    _check(regression, name)
    data = Data(regression, of_x)
    z, p, q, columns, levels = data.z, data.p, data.q, data.columns, data.levels
    n = z.shape[1]
    free = int(levels.edges[-1] - levels.redundant) if levels else 0
    if levels and n <= p + free:
        raise DataError(f"These effects and predictors need at least {p + free + 1} rows.")
    # With fewer rows, none can be outvoted.
    found, effects, planes = _fit_allowing_exact(data, method if n > p + q + 1 else equal_weights)
    weights = found.weights
    scale = columns.scale[p:]
    binary = all(regression.binary)

    coef = effects[:, 1:].T * scale / columns.scale[:p, None]
    intercept = columns.center[p:] + scale * effects[:, 0] - columns.center[:p] @ coef
    used = p + regression.intercept
    absorbed = None
    if levels:
        totals = levels.sums(weights)
        used = p + free - np.count_nonzero(totals == 0)
        data.offsets[: levels.edges[1], p:] += intercept  # the first way holds the constant
        columns.center[p:] -= intercept
        absorbed = Absorbed(levels.edges, data.offsets, 1 / totals.clip(1), data.overall, free)

    errors = residuals_of(z, effects)
    exact = len(planes.variables) if planes else 0
    if found.variance:
        errors /= found.variance.sizes(data.variance_regressors)
    moments, df = _error_moments(errors, weights, data, used, trim=not (exact or binary))
    if exact == q:
        moments[1:] = 0.0

    tied = np.count_nonzero(columns.tied)
    jitter = found.fences.jitter if found.fences else 0.0
    predictors = _leverage_variables(columns, regression.x, z)
    cutoffs = {
        "residual_distance": predictive_quantile(RESIDUAL_LEVEL, q - exact, df) ** 0.5,
        "leverage_distance": predictive_quantile(LEVEL, p - tied, found.central.sum() - 1) ** 0.5,
        "tied_distance": WILD,
        "cell_distance": 1.0,
    }
    fit = RegressionFit(
        coef=coef,
        intercept=intercept if regression.intercept else np.zeros(q),
        residual_cov=moments[1:, 1:] * np.outer(scale, scale),
        rank=min(p, q) if regression.rank is None else regression.rank,
        exact_fit=columns.exact_fit(planes.equations, planes.hold(z)) if planes else None,
        screening=Screening(cutoffs={}, decisive=(), diagnostics={}, weights=weights),
        columns=columns,
        effects=effects,
        residual_transform=geometry.factorise(moments)[1][1:],
        leverage_transform=geometry.whitening(predictors, found.central, jitter)[tied:],
        planes=planes,
        fences=found.fences and found.fences.around(z[:p], weights > 0),
        variance=found.variance,
        absorbed=absorbed,
        mass=regression.sample_weight,
        bisquare=found.bisquare,
    )
    diagnostics = fit._diagnose(regression.x, z)
    harmless = {"leverage_distance", "residual_distance"} if binary else {"leverage_distance"}
    screening = Screening(
        cutoffs={name: cutoffs[name] for name in diagnostics},
        decisive=tuple(name for name in diagnostics if name not in harmless),
        diagnostics=diagnostics,
        weights=weights,
        reasons=None if found.reasons is None else np.where(weights > 0, KEPT, found.reasons),
    )
    return replace(fit, screening=screening)


def _check(regression: Regression, name: str) -> None:
    n, p = regression.x.shape
    y = regression.y
    rank = regression.rank
    require_rows(n, p, name, spare=int(regression.intercept))
    if not (p or regression.intercept or regression.codes is not None):
        raise DataError("Every predictor is zero and there is no intercept, so nothing to fit.")
    if rank is not None and rank > min(p, y.shape[1]):
        raise DataError(f"rank={rank} is too high for {p} predictors and {y.shape[1]} responses.")
    if any(regression.binary) and (constant := (y == y[0]).all(axis=0)).any():
        raise ColumnError("The response {columns} is constant.", [constant.argmax()], "endog")


def residuals_of(z: Floats, effects: Floats) -> Floats:
    """Return what the coefficients, (q, 1 + p), leave of the responses in `z`, (p + q, n)."""
    return z[-len(effects) :] - geometry.apply(effects, z[: -len(effects)])


def _leverage_variables(columns: Columns, x: Floats, z: Floats) -> Floats:
    """Return the standardised predictors, with any tied ones first and bounded."""
    p = x.shape[1]
    return columns.first(p).continuous_after_groupings(x) if columns.tied.any() else z[:p]


def _error_moments(
    errors: Floats, weights: Floats, data: Data, used: int, *, trim: bool
) -> tuple[Floats, float]:
    """Return the moments of the errors within the `RESIDUAL_LEVEL` quantile, and their df.

    The fit has `used` so many degrees of freedom. Without `trim`, all rows with weight count.
    """
    q, rows = len(errors), weights > 2 * _TRACE
    factor = consistency(RESIDUAL_LEVEL, q) if trim else 1.0
    for steps_left in range(_TRIMMING_STEPS if trim else 0, -1, -1):
        count = int(np.count_nonzero(rows))
        shares = data.given.weighted(rows.astype(float))
        df = max(count - used, 1)
        leverage = used / count
        if data.given.sample_weight is not None:  # a heavy row draws the fit toward itself
            leverage = _mean_leverage(shares / shares.sum(), used, data.levels)
        moments = geometry.moments_of(errors, shares)
        moments[0, 1:] = moments[1:, 0] = 0.0
        moments[1:] *= factor / max(1 - leverage, 1 / count)
        if steps_left:
            squares = geometry.squared_distances(errors, geometry.factorise(moments)[1][1:])
            rows = (squares <= predictive_quantile(RESIDUAL_LEVEL, q, df)) & (weights > 0)
    return moments, df


def _mean_leverage(shares: Floats, used: int, levels: Levels | None) -> float:
    """Return roughly the mean leverage of rows with these `shares` of the weight, (n,)."""
    if levels is None:
        return float(used * shares @ shares)
    totals = levels.sums(shares)
    of_effects = float(np.sum(levels.sums(shares**2) / (totals + 1e-300)))
    return of_effects + _mean_leverage(shares, used - int(np.count_nonzero(totals)), None)


def _least_squares(
    data: Data, found: Weighting, rows: Flags | bool = True
) -> tuple[Floats, Equations | None]:
    """Return the coefficients, and the equations in `z` of residuals that vanish on `rows`."""
    effects, determined = data.solve(data.given.weighted(found.weights), data.given.rank)
    if not determined:
        found.weights = data.with_full_rank(found.weights)
        effects = data.solve(data.given.weighted(found.weights), data.given.rank)[0]
    among = Equations.through(residuals_of(data.z, effects), found.weights * rows)
    if among is None or len(found.weights) <= len(data.z):  # so few rows always lie on a hyperplane
        return effects, None
    constant, slopes = np.hsplit(among.equations, [1])
    equations = slopes @ np.hstack([-effects, np.eye(data.q)])
    equations[:, :1] += constant
    return effects, replace(among, variables=among.variables + data.p, equations=equations)


def _fit_allowing_exact(data: Data, method: Method) -> tuple[Weighting, Floats, Equations | None]:
    """Run `method`. If it fits some responses exactly, go on with the others, on those rows."""
    found = method(data)
    effects, planes = _least_squares(data, found)
    if planes is None:
        return found, effects, None
    rows = planes.hold(data.z)
    x = data.z[: data.p]
    responses = np.arange(data.q)
    # A row that alone determines some slope lies on the planes by construction.
    distances = geometry.squared_distances(x, geometry.whitening(x, rows))
    rows &= distances < (rows.sum() - 1) * (1 - 1e-6)
    weights = rows.astype(float)
    if len(inexact := np.delete(responses, planes.variables - data.p)):
        part = Data(data.given.part(rows, inexact), data.of_x)
        weights[rows] = _fit_allowing_exact(part, method)[0].weights
    if not rows.all() and not data.solve(weights, None)[1]:
        others = Data(data.given.part(~rows, responses), data.of_x)
        enough = others.z.shape[1] > 2 * len(data.z) + 2
        weights[~rows] = _TRACE * (method if enough else equal_weights)(others).weights
    bisquare = None if found.bisquare is None else weights
    found = replace(found, weights=weights, bisquare=bisquare, variance=None)
    return found, *_least_squares(data, found, rows)
