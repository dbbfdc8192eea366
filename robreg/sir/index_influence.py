"""How each row's weight moves the directions of an index model, and its marginal effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.core.canonical_correlations import canonical_pairs
from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Floats
from robreg.kernels.link import restrain
from robreg.sir import classical
from robreg.sir.dimension import spread_index
from robreg.sir.forward import Forward
from robreg.sir.link import Link
from robreg.sir.slicing import Response

# Each row's influence, (rows, parameters), for a run of rows.
Influence = Callable[[slice], Floats]

_CELLS_PER_BLOCK = 50_000
_NUDGE = 1e-5


class Linearised:
    """The forward fit's estimating equations, differentiated at the estimate.

    Parameters are those of a step; see `IndexModel.reduction`.
    """

    def __init__(self, fit: classical.SIRFit, x: Floats, response: Response) -> None:
        forward, screening = fit.forward, fit.screening
        assert forward is not None and screening is not None
        self.fit, self.forward, self.weights = fit, forward, screening.weights
        self.fitted = fitted = Forward.of(forward.standardise(x, response.y), forward.model)
        self.shares = response.weighted(self.weights > 0)
        self.shares /= self.shares.sum()
        variance = forward.variance
        self.sizes = 1.0 if variance is None else variance.sizes(fitted.variance_regressors)
        ratio = 1 - np.sqrt(self.weights)  # the squared residual over the cutoff
        mass = response.weighted(forward.admitted)
        total = mass @ (1 - ratio) ** 2
        self.scores = mass * (1 - ratio) ** 2 * fitted.residuals / total
        self.slopes = mass * (1 - ratio) * (1 - 5 * ratio) / total
        self.working = mass * (1 - ratio) ** 2 / total
        self.held = fitted.restraint(self.working)
        self.df_resid = max(np.count_nonzero(self.weights) - forward.df, 1.0)

    def _some(self, rows: slice) -> Forward:
        return Forward.of(self.fitted.z[:, rows].copy(), self.fitted.model)

    def _hessian(self) -> Floats:
        model, (k, p) = self.fitted.model, self.fitted.model.axes.shape
        hessian, turns = np.diag(model.penalties()), model.turns
        bend, reduction = np.zeros_like(hessian), model.reduction()[:-1]
        for start in range(0, len(self.scores), size := _CELLS_PER_BLOCK // len(hessian) + 256):
            some = self._some(rows := slice(start, start + size))
            raw = some.design()
            design = geometry.apply(reduction, raw)
            hessian += (design * self.slopes[rows]) @ design.T
            # A turn changes the link's slope and basis too, which counts where the link misfits.
            lever = model.across @ (some.z[:-1] - model.center[:, None]) * self.scores[rows]
            for a in range(k):
                nudged = some.design(_NUDGE * np.eye(k)[:, a, None])
                change = reduction[:, 1:] @ ((nudged - raw) @ lever.T) / _NUDGE
                bend[:, turns.start + a * p :][:, :p] += change
        bend += bend.T
        bend[turns, turns] /= 2
        hessian, held = np.pad(hessian - bend, (0, 1)), self.held
        restrain(hessian, model.axes, held.slopes, held.pull, held.damping)
        return hessian[:-1, :-1]

    def influence(self, gradient: Floats) -> Influence:
        """Return the influence on functions with `gradient`, (parameters, m)."""
        model, z, p = self.fitted.model, self.fitted.z, len(self.fitted.z) - 1
        reach = np.linalg.lstsq(self._hessian(), gradient, rcond=1e-14)[0].T
        reach *= (max(int(np.count_nonzero(self.weights)) - p - 1, 1) / self.df_resid) ** 0.5
        # The plane that pulls on the directions moves with each row's weight as well.
        moments = geometry.moments_of(z, self.working)
        plane, inverse = geometry.least_squares(moments, p), np.linalg.pinv(moments[:-1, :-1])
        outside = np.eye(p) - model.axes.T @ model.axes
        tugs = np.kron(model.axes @ self.held.slopes, outside).T * self.held.pull
        tugs = reach[:, model.turns] @ tugs @ np.linalg.pinv(model.whitening[:, 1:].T) @ inverse[1:]
        tugs /= self.slopes.sum()
        of_design: Floats = reach @ model.reduction()[:-1]

        def of_rows(rows: slice) -> Floats:
            some = self._some(rows)
            misses = (some.z[-1] - geometry.apply(plane, some.z[:-1])) * self.working[rows]
            own = geometry.apply(of_design, some.design()) * self.scores[rows]
            return (own + geometry.apply(tugs, some.z[:-1]) * misses).T

        return of_rows

    def directions(self) -> Linearisation:
        """Return the refit of the fit's directions."""
        forward, z, model = self.forward, self.fitted.z[:-1], self.fitted.model
        (k, p), units = model.axes.shape, forward.columns.scale[:-1]
        reported = self.fit.directions.T * units
        mixture = np.linalg.lstsq((forward.span * units).T, reported.T, rcond=None)[0].T
        covariance = geometry.covariance_of(geometry.moments_of(z, self.shares))
        across = (np.eye(p) - covariance @ reported.T @ reported) / units
        gradient = np.zeros((len(model.penalties()), reported.size))
        gradient[model.turns] = np.kron(mixture[:, :k].T, model.across @ across)
        influence = of_mean = self.influence(gradient)
        if forward.spread_index is not None:
            scores = (spread_index(self.fitted, self.sizes, self.shares)[1] * self.shares)[:, None]
            reach = np.kron(mixture[:, -1], np.linalg.solve(covariance, across))

            def influence(rows: slice) -> Floats:
                return of_mean(rows) + (z[:, rows].T - model.center) @ reach * scores[rows]

        return _of_unit_variance(self.fit, z, units, influence, self.shares, self.weights)

    def marginal_effects(
        self, own: Floats, changes: Floats, mean_change: Callable[[Any], Floats]
    ) -> Linearisation:
        """Linearise the mean of each row's `own` marginal effects, (n, m).

        `mean_change` gives the m effects on any function of the predictors, and `changes`, (m, p),
        are those on the predictors themselves.
        """
        model = self.fitted.model

        def design(x: Floats) -> Floats:
            return Forward.of(self.forward.standardise(x, np.zeros(len(x))), model).design()

        gradient = (
            model.reduction()[:-1, 1:] @ mean_change(design).T * self.forward.columns.scale[-1]
        )
        influence = self.influence(gradient)
        changes = changes / self.forward.columns.scale[:-1]
        leverage = Leverage(self.fitted.z[:-1], self.weights, combinations=changes)
        return _averaged(own, self.shares, influence, leverage)


def inverse_directions(
    fit: classical.SIRFit, design: Floats, weights: Floats, mass: Floats
) -> Linearisation:
    """Return the linearised refit of SIR under fixed robust `weights`, and with them `mass`, (n,).

    `design`, (r + p, n), has the regressors above the standardised predictors.
    """
    r, k, shares = fit.regressors.count, fit.n_components, mass / mass.sum()
    moments = geometry.moments_of(design, shares)
    pairs = canonical_pairs(moments, r)
    strength = np.pad(pairs.correlations, (0, len(fit.scale) - len(pairs.correlations)))
    means, count = moments[0, 1:], len(pairs.correlations)
    explained = np.zeros((len(strength), r))
    explained[:count] = (pairs.contrasts[:, :count] * pairs.correlations).T
    mixture = (fit.directions.T * fit.scale) @ pairs.covariance @ pairs.directions[:, :k]

    def influence(rows: slice) -> Floats:
        # The canonical variates, and their means given the regressors.
        centred = design[:, rows] - means[:, None]
        u, m = pairs.directions.T @ centred[r:], explained @ centred[:r]
        total = np.zeros((u.shape[1], fit.directions.size))
        for a in range(k):
            change = u[k:] * (m[a] - strength[a] ** 2 * u[a]) + m[k:] * (u[a] - m[a])
            change *= shares[rows] / np.maximum(strength[a] ** 2 - strength[k:, None] ** 2, 1e-12)
            total += change.T @ np.kron(mixture[:, a], pairs.directions[:, k:].T / fit.scale)
        return total

    return _of_unit_variance(fit, design[r:], fit.scale, influence, shares, weights)


def inverse_marginal_effects(
    directions: Linearisation,
    link: Link,
    indices: Floats,
    y: Floats,
    mass: Floats,
    own: Floats,
    changes: Floats,
    scale: Floats,
) -> Linearisation:
    """Linearise the mean of the effects `own`, (n, m), on a `link` smoothed on `indices`, (n, K).

    They move as its average derivatives do, times the columns' mean `changes`, (m, p).
    `scale`, (p,), standardises the columns. The link's own error is taken to be that of a robust
    plane, as it is for normal indices.
    """
    assert directions.influence is not None and directions.design is not None
    shares, u = mass / mass.sum(), np.where(mass > 0, indices.T, 0.0)
    slopes, residuals = _slopes(lambda at: link.predict(at.T), u), y - link.predict(u.T)
    limit = 3 * np.median(np.abs(residuals[mass > 0]))
    inside = shares @ (np.abs(residuals) <= limit)
    centred = np.where(limit > 0, residuals.clip(-limit, limit) / inside, residuals)
    moves = np.asarray(directions.influence).reshape(len(y), *directions.estimate.shape)
    influence = np.einsum(
        "a,iaj->ij", slopes @ shares, moves + _rescaling(u, shares, directions.estimate) / 2
    )
    influence += (u * shares * (centred - shares @ centred)).T @ directions.estimate
    leverage = replace(directions.design, combinations=changes / scale)
    return _averaged(own, shares, (influence @ changes.T).__getitem__, leverage)


def _slopes(link: Callable[[Floats], Floats], indices: Floats) -> Floats:
    steps = 1e-3 * np.eye(len(indices))[:, :, None]
    rises = np.array([link(indices + step) - link(indices - step) for step in steps])
    return rises.reshape(indices.shape) / 2e-3


def _averaged(own: Floats, shares: Floats, moves: Influence, design: Leverage) -> Linearisation:
    """Return the refit of the mean of each row's `own` values, (n, m), given what `moves` them."""
    estimate = shares @ own

    def influence(rows: slice) -> Floats:
        return moves(rows) + (own[rows] - estimate) * shares[rows, None]

    return replace(_refit(estimate[None], influence, design.z, design.weights), design=design)


def _rescaling(u: Floats, shares: Floats, directions: Floats) -> Floats:
    """Return each row's influence on the covariance of the indices `u`, times `directions`."""
    products = np.einsum("ai,bi->iab", u, u) - np.eye(len(u))
    return (products * shares[:, None, None]) @ directions


def _of_unit_variance(
    fit: classical.SIRFit,
    z: Floats,
    units: Floats,
    on_span: Influence,
    shares: Floats,
    weights: Floats,
) -> Linearisation:
    """Add to the influence `on_span` that of keeping the indices at unit variance."""
    estimate = fit.directions.T.copy()
    u = np.where(shares > 0, (estimate * units) @ z, 0.0)
    u -= (u @ shares)[:, None]

    def influence(rows: slice) -> Floats:
        rescaling = _rescaling(u[:, rows], shares[rows], estimate)
        return on_span(rows) - rescaling.reshape(len(rescaling), -1) / 2

    return _refit(estimate, influence, z, weights)


def _refit(estimate: Floats, influence: Influence, z: Floats, weights: Floats) -> Linearisation:
    return Linearisation(
        influence=Blockwise(influence, (len(weights), estimate.size)),
        estimate=estimate,
        df_resid=int(np.count_nonzero(weights)) - len(z) - 1,
        design=Leverage(z, weights),
    )
