"""The bootstrap's refits of SIMPLS and RSIMPLS, and the noise in a prediction interval."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.estimators.core import geometry
from robreg.estimators.core.columns import describe_columns
from robreg.estimators.core.cutoffs import chi2_quantile, reweighting_limit
from robreg.estimators.core.principal_axes import Axes
from robreg.estimators.core.row_space import Cloud
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.held_out import RowProducts, weighted_fits
from robreg.estimators.pls.published import LEVELS, components_of, join
from robreg.estimators.pls.simpls import PLSFit, Stages, extract
from robreg.inference.refits.mcd import retrim
from robreg.inference.refits.pls_influence import simpls_influence
from robreg.inference.refits.robpca import WeightedSubspace, rotated
from robreg.inference.resampling import Blockwise, Leverage, Refit
from robreg.inference.training import (
    FOLDS,
    held_out_squares,
    kept_rows,
    split,
    training_of,
)
from robreg.kernels.jit import Flags, Floats, Ints

# Past this many coefficients, replicates keep the full sample's column scales, to save memory.
_MOST_RESCALED = 20_000
_CONCENTRATION_STEPS = 4
# Replicates share the rows' inner products, unless that changes the fit by more than this.
_LOST_DIGITS = 1e-5
# With this many rows, and up to this many slopes, replicates are linear in the row weights.
_LINEAR_ROWS, _LINEAR_ROWS_PER_COLUMN, _MOST_LINEARISED = 5000, 50, 150


@dataclass(frozen=True, kw_only=True)
class _Simpls:
    """SIMPLS under weights for the `rows` that a fit kept, which `z` and `y` hold."""

    z: Floats
    y: Floats
    y_scale: Floats
    rows: Ints
    mass: Floats
    k: int
    standardise: bool
    products: RowProducts | None = None

    def __call__(self, prior: Floats) -> Floats:
        weights = prior.take(self.rows, axis=1) * self.mass
        if self.products is not None:
            return weighted_fits(self.products, self.y[:, 0], weights, self.k)[:, None]
        parts = extract(self.z, self.y, weights, self.k, standardise=self.standardise)
        slopes = parts.slopes
        return self.y_scale[:, None] * np.concatenate(
            [parts.y_mean[..., None] - slopes @ parts.x_mean[..., None], slopes], axis=2
        )


@dataclass(frozen=True, kw_only=True)
class _Published:
    """Both stages of the published RSIMPLS, each started from the full sample's rows."""

    subspace: WeightedSubspace
    rows: Ints
    regular: Flags
    k: int
    stages: Stages
    to_y: Floats
    y_center: Floats

    def __call__(self, prior: Floats) -> Floats:
        prior = prior.take(self.rows, axis=1)
        joint, q = self.subspace.z, len(self.to_y)
        x, y = joint[:, :-q], joint[:, -q:]
        out = np.empty((len(prior), self.to_y.shape[1], 1 + x.shape[1]))
        for i, found in enumerate(zip(*self.subspace(prior), strict=True)):
            parts = components_of(Axes(*found), q, self.k)
            rotations, spread = parts.rotations[0], y[self.regular].std(axis=0)[:, None] + 1e-300
            scores = rotations @ x.T - rotations @ parts.x_mean.T
            z, weights = np.ascontiguousarray(np.vstack([scores, y.T / spread])), prior[i : i + 1]
            kept = self._regular_rows(z, weights, q)
            moments = geometry.moments_of(z, weights[0] * kept * self.subspace.mass)
            effects = geometry.least_squares(moments, self.k) * spread
            slopes = effects[:, 1:] @ rotations
            out[i] = self.to_y.T @ np.column_stack(
                [effects[:, 0] - slopes @ parts.x_mean[0], slopes]
            )
        out[..., 0] += self.y_center
        return out

    def _regular_rows(self, z: Floats, weights: Floats, q: int) -> Floats:
        h = self.stages.h
        kept = retrim(z, 0, weights, self.regular, _CONCENTRATION_STEPS, h=h)
        kept = retrim(z, 0, weights, kept, 1, limit=reweighting_limit(z.shape[1], len(z), h, False))
        level = LEVELS[self.stages.regression]
        return retrim(z, self.k, weights, kept, 1, limit=chi2_quantile(level, q))[0]


@dataclass(frozen=True)
class _InDataUnits:
    """Turns intercepts and slopes in working units into those of the data."""

    solve: _Simpls | _Published
    cloud: Cloud

    def __call__(self, prior: Floats) -> Floats:
        return _to_data_units(self.solve(prior), self.cloud)


def refit_pls(fit: PLSFit, x: Floats, y: Floats, sample_weight: Floats | None = None) -> Refit:
    """Return the refit with an equation for each response: its intercept, then its slopes.

    K is held fixed, and so are the rows that the default fit kept.
    """
    n, p = x.shape
    weights = np.ones(n) if fit.screening is None else fit.screening.weights
    mass = np.ones(n) if sample_weight is None else sample_weight
    solve, cloud, basis = (
        _simpls(fit, x, y, mass) if fit.stages is None else _published(fit, fit.stages, x, y, mass)
    )
    shares_products = isinstance(solve, _Simpls) and solve.products is not None
    estimate, design = np.column_stack([fit.intercept, fit.coef.T]), None
    in_units: _Simpls | _Published | _InDataUnits = solve
    if basis is None:
        in_units = _InDataUnits(solve, cloud)
        if fit.n_components == p:  # least squares
            columns = describe_columns(x)
            design = Leverage(columns.standardise(x), weights, -columns.center / columns.scale)
    else:
        slopes = fit.coef.T / cloud.factor @ basis[1:, 1:].T
        basis[1:, 1:] *= cloud.factor
        basis[1:, 0] = -(basis[1:, 1:] @ cloud.center)
        estimate = np.column_stack([fit.intercept - slopes @ basis[1:, 0], slopes])
    return Refit(
        solve=in_units,
        influence=_influence(solve, cloud, n),
        estimate=estimate,
        origin=in_units(np.ones((1, n)))[0],
        cells=n * (fit.n_components if shares_products else estimate.shape[1] - 1),
        df_resid=float(weights.sum()) - fit.n_components - 1,
        basis=basis,
        design=design,
    )


def _influence(solve: _Simpls | _Published, cloud: Cloud, n: int) -> Blockwise | None:
    """Return each row's influence in the data's units, if the rows are many enough for that."""
    if not isinstance(solve, _Simpls):
        return None
    (m, p), q = solve.z.shape, solve.y.shape[1]
    if m < max(_LINEAR_ROWS, _LINEAR_ROWS_PER_COLUMN * p) or p * q > _MOST_LINEARISED:
        return None
    found = simpls_influence(solve.z, solve.y, solve.mass, solve.k, solve.standardise)
    places = np.full(n, -1)
    places[solve.rows] = np.arange(m)

    def block(rows: slice) -> Floats:
        kept = places[rows] >= 0
        out = np.zeros((len(kept), q, 1 + p))
        out[kept] = _to_data_units(found(places[rows][kept]) * solve.y_scale[:, None], cloud)
        return out.reshape(len(kept), -1)

    return Blockwise(block, (n, q * (1 + p)))


def _to_data_units(estimates: Floats, cloud: Cloud) -> Floats:
    estimates[..., 1:] *= cloud.factor
    estimates[..., 0] -= estimates[..., 1:] @ cloud.center
    return estimates


def noise_variance(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    sample_weight: Floats | None = None,
    groups: Ints | None = None,
) -> Floats:
    """Return the variance of a new response about its prediction, less that of the fit, (q,).

    Residuals understate it where predictors are many, so it comes from cross-validation.
    """
    data, k = training_of(fit, x, y, sample_weight, groups), fit.n_components
    rng = np.random.default_rng(0)
    squares = held_out_squares(data, split(data, FOLDS, rng), k, rng)[:, k]
    noise = data.shares @ squares / (1 + (k + 1) / (len(data.y) * (1 - 1 / FOLDS)))
    if fit.stages is not None and fit.screening is not None:
        # The published fit trims the tails that new rows will have.
        limit = chi2_quantile(1 - 2 * special.ndtr(-PLS_RULE.cut), y.shape[1])
        rows = fit.screening.diagnostics["residual_distance"] ** 2 <= limit
        mass = None if sample_weight is None else sample_weight[rows]
        squared = rows.sum() * np.average(fit.residuals(x, y)[rows] ** 2, axis=0, weights=mass)
        noise = np.maximum(noise, squared / max(rows.sum() - k - 1, 1))
    # With nearly as many components as rows, vanishing residuals are no sign of an exact fit.
    exact = (fit.residual_cov.diagonal() == 0) & (len(data.y) > 2 * k)
    return np.where(exact, 0.0, noise)


def _simpls(
    fit: PLSFit, x: Floats, y: Floats, mass: Floats
) -> tuple[_Simpls, Cloud, Floats | None]:
    small = fit.coef.size <= _MOST_RESCALED or x.shape[1] <= len(x)
    standardise = fit.scale is not None and small
    cloud, span, rows, _ = kept_rows(fit, x, y, None, standardise)
    z, basis = rotated(span)
    y_scale = np.ones(y.shape[1]) if fit.y_scale is None else fit.y_scale
    solve = _Simpls(
        z=z,
        y=y[rows] / y_scale,
        y_scale=y_scale,
        rows=rows,
        mass=mass[rows],
        k=fit.n_components,
        standardise=standardise,
    )
    if y.shape[1] == 1 and not standardise and (products := RowProducts(z)).gram is not None:
        quick, equal = replace(solve, products=products), np.ones((1, len(x)))
        slopes, found = solve(equal)[..., 1:], quick(equal)[..., 1:]
        if np.abs(found - slopes).max() <= _LOST_DIGITS * np.abs(slopes).max():
            return quick, cloud, basis
    return solve, cloud, basis


def _published(
    fit: PLSFit, stages: Stages, x: Floats, y: Floats, mass: Floats
) -> tuple[_Published, Cloud, Floats | None]:
    responses = describe_columns(y)
    varying = ~responses.constant
    joint = join(x, y, responses, fit.scale)
    order, q = joint.order, int(varying.sum())
    coordinates, basis = rotated(joint.span)
    z = joint.z if basis is None else np.hstack([coordinates, joint.z[:, -q:]])
    subspace = WeightedSubspace.of(
        z,
        stages.axis_rows[order],
        stages.scatter_rows[order],
        fit.n_components + q,
        stages.h,
        mass[order],
    )
    assert fit.screening is not None
    solve = _Published(
        subspace=subspace,
        rows=order,
        regular=fit.screening.weights[order] > 0,
        k=fit.n_components,
        stages=stages,
        to_y=np.eye(len(varying))[varying] * joint.cloud.spread,
        y_center=responses.center,
    )
    return solve, joint.cloud, basis
