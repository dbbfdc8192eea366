"""What the robust regressions share: their data, their exact fits and their record."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.canonical_correlations import canonical_pairs
from robreg.estimators.core.checks import require_independent, require_rows
from robreg.estimators.core.columns import WILD, Columns, describe_columns
from robreg.estimators.core.cutoffs import LEVEL, consistency, predictive_quantile
from robreg.estimators.core.geometry import Equations
from robreg.estimators.core.records import ExactFit, Screening
from robreg.estimators.outliers.screen import fit_around_degeneracy
from robreg.exceptions import ColumnError
from robreg.kernels.jit import Flags, Floats

RESIDUAL_LEVEL = 0.99

# Enough to settle the coefficients that an exact fit leaves open, and too little to spoil it.
_TRACE = 1e-10


@dataclass(frozen=True, kw_only=True)
class RegressionFit:
    """A robust linear regression with one or more responses.

    Attributes
    ----------
    coef : ndarray, (p, q)
    intercept : ndarray, (q,)
    residual_cov : ndarray, (q, q)
    rank : int
        Of `coef`.
    exact_fit : ExactFit or None
        In the predictors followed by the responses.
    screening : Screening
        "residual_distance" makes a row an outlier, and so does "tied_distance" if a predictor
        is tied. "leverage_distance" alone does not.
    tau_options : ndarray, (2,), or None
        The efficiency and the breakdown point; None for MCD regression.
    columns : Columns
        Of the predictors followed by the responses.
    effects, residual_transform, leverage_transform, planes
        The fit in standardised variables.
    """

    coef: Floats
    intercept: Floats
    residual_cov: Floats
    rank: int
    exact_fit: ExactFit | None
    screening: Screening
    tau_options: Floats | None
    columns: Columns
    effects: Floats
    residual_transform: Floats
    leverage_transform: Floats
    planes: Equations | None

    def predict(self, x: Floats) -> Floats:
        """Return the fitted responses, (m, q), of rows `x`, (m, p)."""
        return self.intercept + x @ self.coef

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Return the diagnostics of new rows; those of the predictors alone if `y` is None."""
        predictors = self.columns.first(len(self.coef))
        z = None if y is None else self.columns.standardise_pair(x, y)
        return self.diagnose_standardised(x, z, predictors.continuous_after_groupings(x))

    def diagnose_standardised(
        self, x: Floats, z: Floats | None, stacked: Floats
    ) -> dict[str, Floats]:
        """Do as `diagnose`, given also the standardised forms that `Data` holds."""
        found, p = {}, len(self.coef)
        if z is not None:
            residuals = z[p:] - geometry.apply(self.effects, z[:p])
            squares = geometry.squared_distances(residuals, self.residual_transform)
            on_plane = True if self.planes is None else self.planes.hold(z)
            found["residual_distance"] = np.where(on_plane, np.sqrt(squares), np.inf)
        leverage = geometry.squared_distances(stacked, self.leverage_transform)
        found["leverage_distance"] = np.sqrt(leverage)
        if self.columns.tied.any():
            found["tied_distance"] = self.columns.first(p).tied_distance(x)
        return found


@dataclass(frozen=True, kw_only=True)
class Data:
    """A regression's standardised data.

    Attributes
    ----------
    z : ndarray, (p + q, n)
        The predictors above the responses.
    stacked : ndarray, (p, n)
        The predictors as the tied columns' groupings above the continuous columns.
    columns : Columns
        Of the predictors.
    allowed : ndarray of bool, (n,)
        The rows that may have weight.
    usable : ndarray of bool, (n,)
        Those of them with no value so large that it would swamp a start.
    """

    z: Floats
    stacked: Floats
    columns: Columns
    allowed: Flags
    usable: Flags

    @property
    def p(self) -> int:
        """The number of predictors."""
        return len(self.stacked)

    @property
    def n_tied(self) -> int:
        """The number of tied predictors."""
        return int(self.columns.tied.sum())

    def with_full_rank(self, weights: Floats) -> Floats:
        """Return `weights`, with a row put back for any level that has lost all its rows."""
        if not self.n_tied:
            return weights
        size = np.where(self.usable, np.einsum("ji,ji->i", self.z, self.z), np.inf)
        return geometry.restore_rank(self.z[: self.p], weights, size)

    def with_responses(self, responses: Floats) -> Floats:
        """Return `stacked` above the responses, which are those of `z` unless a column is tied."""
        return np.vstack([self.stacked, responses]) if self.n_tied else self.z

    def restricted(self, rows: Flags) -> Data:
        """Return the same data with only `rows` allowed."""
        return replace(self, allowed=self.allowed & rows, usable=self.usable & rows)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What a robust method decides.

    Attributes
    ----------
    weights : ndarray, (n,)
    fitting : ndarray of bool, (n,)
        The rows whose residuals are within the `RESIDUAL_LEVEL` quantile.
    central : ndarray of bool, (n,)
        The rows whose predictors are not outlying.
    """

    weights: Floats
    fitting: Flags
    central: Flags


def fit_regression(
    x: Floats,
    y: Floats,
    method: Callable[[Data], Verdict],
    name: str,
    rank: int | None = None,
    tau_options: Floats | None = None,
) -> RegressionFit:
    """Fit `y`, (n, q), on `x`, (n, p), by least squares under the weights that `method` finds."""
    (n, p), q = x.shape, y.shape[1]
    require_rows(n, p, name, spare=1)
    if n < p + q + 2:  # too few rows to outvote any one of them
        method = _trust_all
    responses = describe_columns(y)
    if responses.constant.any():
        message = "The response {columns} is constant."
        raise ColumnError(message, np.flatnonzero(responses.constant), "endog")

    def attempt(columns: Columns) -> tuple[Data, Verdict, Equations | None]:
        z = columns.followed_by(responses).standardise_pair(x, y)
        stacked = columns.continuous_after_groupings(x) if columns.tied.any() else z[:p]
        tame = geometry.not_gross(z, (n + p + q + 1) // 2)
        require_independent(z[:p], tame)
        allowed = columns.tied_distance(x) <= WILD
        data = Data(z=z, stacked=stacked, columns=columns, allowed=allowed, usable=tame & allowed)
        what = f"{name}, once wild values are set aside,"
        require_rows(int(data.usable.sum()), p, what, spare=min(q + 2, n - p))
        return data, *_allowing_for_exact_fit(data, method)

    (data, verdict, planes), of_x = fit_around_degeneracy(x, attempt)
    z, weights, columns = data.z, verdict.weights, data.columns.followed_by(responses)
    require_independent(z[:p], weights)
    rank = min(p, q) if rank is None else rank
    effects = effects_of_rank(geometry.moments_of(z, weights)[None], p, rank)[0]
    residuals = z[p:] - geometry.apply(effects, z[:p])
    counted = verdict.fitting
    count = float(np.count_nonzero(counted))
    df = max(count - p - 1, 1.0)
    moments = geometry.moments_of(residuals, counted)
    exact = len(geometry.relations(moments)[0])
    planes = planes if exact else None  # a reduced rank may not reach the hyperplane
    moments[1:, 1:] *= consistency(RESIDUAL_LEVEL, q) * count / df
    if exact == q:
        moments[1:], moments[:, 1:] = 0.0, 0.0

    exact_fit = None
    if planes is not None and (report := Equations.through(z, counted)):
        exact_fit = columns.exact_fit(report.equations, report.hold(z))
    elif of_x is not None:
        exact_fit = replace(of_x, normals=np.pad(of_x.normals, ((0, 0), (0, q))))
    limits = {
        "residual_distance": predictive_quantile(RESIDUAL_LEVEL, q - exact, df) ** 0.5,
        "leverage_distance": predictive_quantile(LEVEL, p - data.n_tied, verdict.central.sum() - 1)
        ** 0.5,
        "tied_distance": WILD,
    }
    coef = effects[:, 1:].T * responses.scale / data.columns.scale[:, None]
    fit = RegressionFit(
        coef=coef,
        intercept=responses.center + responses.scale * effects[:, 0] - data.columns.center @ coef,
        residual_cov=geometry.covariance_of(moments) * np.outer(responses.scale, responses.scale),
        rank=rank,
        exact_fit=exact_fit,
        screening=Screening(cutoffs={}, decisive=(), diagnostics={}, weights=weights),
        tau_options=tau_options,
        columns=columns,
        effects=effects,
        residual_transform=geometry.factorise(moments)[1][1:],
        leverage_transform=geometry.whitening(data.stacked, verdict.central)[data.n_tied :],
        planes=planes,
    )
    diagnostics = fit.diagnose_standardised(x, z, data.stacked)
    screening = Screening(
        cutoffs={name: limits[name] for name in diagnostics},
        decisive=tuple(name for name in diagnostics if name != "leverage_distance"),
        diagnostics=diagnostics,
        weights=weights,
    )
    return replace(fit, screening=screening)


def effects_of_rank(moments: Floats, p: int, rank: int) -> Floats:
    """Return intercepts and slopes, (b, q, 1 + p), from a stack of moments of (1, x, y)."""
    if rank >= min(p, moments.shape[-1] - p - 1):
        solved = np.linalg.solve(moments[:, : p + 1, : p + 1], moments[:, : p + 1, p + 1 :])
        return np.asarray(solved).swapaxes(1, 2)
    contrasts = canonical_pairs(moments, p).contrasts[..., :rank]
    slopes = geometry.covariance_of(moments)[:, p:, :p] @ contrasts @ contrasts.swapaxes(1, 2)
    intercepts = moments[:, p + 1 :, :1] - slopes @ moments[:, 1 : p + 1, :1]
    return np.concatenate([intercepts, slopes], axis=2)


def _trust_all(data: Data) -> Verdict:
    return Verdict(weights=data.usable.astype(float), fitting=data.usable, central=data.usable)


def _allowing_for_exact_fit(
    data: Data, method: Callable[[Data], Verdict]
) -> tuple[Verdict, Equations | None]:
    """Run `method`. If it fits some responses exactly, go on with the others, on those rows."""
    p, copies = data.p, data.allowed & ~data.z.any(axis=0)
    # Copies of one row, if they are most rows, are at every column's centre and on many planes.
    one_point = 2 * np.count_nonzero(copies) > len(copies)
    verdict = (
        replace(_trust_all(data), weights=copies.astype(float), fitting=copies)
        if one_point
        else method(data)
    )
    planes = Equations.through(data.z, verdict.weights, p)
    if planes is None:
        return verdict, None
    rows = copies if one_point else planes.hold(data.z)
    remaining = np.delete(data.z, planes.variables, axis=0)
    fitting = rows & data.allowed
    verdict = replace(verdict, weights=fitting.astype(float), fitting=fitting)
    if len(remaining) > p:
        verdict = _allowing_for_exact_fit(replace(data.restricted(rows), z=remaining), method)[0]
    weights, planes = verdict.weights, Equations.through(data.z, verdict.fitting, p) or planes
    if len(geometry.relations(geometry.moments_of(data.z[:p], weights))[0]):
        others = data.restricted(~rows)
        enough = others.usable.sum() > 2 * len(data.z) + 2
        weights = np.maximum(weights, _TRACE * (method if enough else _trust_all)(others).weights)
        effects = effects_of_rank(geometry.moments_of(data.z, weights)[None], p, len(data.z))[0]
        equations = np.hstack([-effects, np.eye(len(effects))])[planes.variables - p]
        planes = replace(planes, equations=equations, tolerance=planes.tolerance + 1e3 * _TRACE)
    return replace(verdict, weights=weights), planes
