"""How each row's weight moves the directions of an index model, and its average derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.canonical_correlations import canonical_pairs
from robreg.estimators.outliers.loss import make_loss
from robreg.estimators.outliers.spread import size_scores
from robreg.estimators.sir import classical
from robreg.estimators.sir.dimension import relative_sizes
from robreg.estimators.sir.forward import Forward, IndexModel
from robreg.estimators.sir.link import Link
from robreg.estimators.sir.slicing import Response
from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Refit
from robreg.kernels.jit import Floats

_CELLS_PER_BLOCK = 200_000
_NUDGE = 1e-5
_ROWS_FOR_GRADIENT = 5000


class Linearised:
    """The forward fit's estimating equations, differentiated at the estimate.

    Parameters are those of a step; see `IndexModel.reduction`.
    """

    def __init__(self, fit: classical.SIRFit, x: Floats, response: Response) -> None:
        judge, screening = fit.forward, fit.screening
        assert judge is not None and screening is not None
        self.fit, self.judge, self.weights = fit, judge, screening.weights
        self.fitted = fitted = Forward.of(judge.standardise(x, response.y), judge.model)
        self.shares = response.weighted(self.weights > 0)
        self.shares /= self.shares.sum()
        spread = 1.0 if judge.spread is None else judge.spread.at(fitted.features())
        cutoff = make_loss(1, judge.efficiency, judge.breakdown).cutoff
        ratio = np.minimum(fitted.squares / (spread**2 * cutoff * judge.scale), 1.0)
        mass = response.weighted(judge.allowed) / spread
        total = mass @ (1 - ratio) ** 2
        self.scores = mass * (1 - ratio) ** 2 * fitted.residuals / total
        self.slopes = mass * (1 - ratio) * (1 - 5 * ratio) / total
        self.working = mass * (1 - ratio) ** 2 / total
        self.held = fitted.restraint(self.working)
        self.df_resid = max(np.count_nonzero(self.weights) - judge.df, 1.0)

    def _blocks(self) -> Iterator[tuple[slice, Forward, Floats]]:
        z, model = self.fitted.z, self.fitted.model
        reduction = model.reduction()[:-1]
        size = _CELLS_PER_BLOCK // len(reduction) + 1
        for start in range(0, z.shape[1], size):
            rows = slice(start, start + size)
            yield rows, Forward.of(z[:, rows].copy(), model), reduction

    def _hessian(self) -> Floats:
        model, (k, p) = self.fitted.model, self.fitted.model.axes.shape
        hessian, turns = np.diag(model.penalties()), model.turns
        bend = np.zeros_like(hessian)
        for rows, some, reduction in self._blocks():
            raw = some.design()
            design = geometry.apply(reduction, raw)
            hessian += (design * self.slopes[rows]) @ design.T
            # A turn changes the link's slope and basis too, which counts where the link misfits.
            lever = model.across @ (some.z[:-1] - model.center[:, None]) * self.scores[rows]
            for a in range(k):
                nudged = replace(some, indices=some.indices + _NUDGE * np.eye(k)[:, a, None])
                change = reduction[:, 1:] @ ((nudged.design() - raw) @ lever.T) / _NUDGE
                bend[:, turns.start + a * p :][:, :p] += change
        bend += bend.T
        bend[turns, turns] = bend[turns, turns] / 2 - self.held.stiffness(model.axes)
        return hessian - bend

    def influence(self, gradient: Floats) -> Floats:
        """Return the influence, (n, m), on functions with `gradient`, (parameters, m)."""
        model, z, p = self.fitted.model, self.fitted.z, len(self.fitted.z) - 1
        reach = np.linalg.lstsq(self._hessian(), gradient, rcond=1e-14)[0].T
        reach *= (max(int(np.count_nonzero(self.weights)) - p - 1, 1) / self.df_resid) ** 0.5
        # The plane that pulls on the directions moves with each row's weight as well.
        moments = geometry.moments_of(z, self.working)
        plane, inverse = geometry.least_squares(moments, p), np.linalg.pinv(moments[:-1, :-1])
        outside = np.eye(p) - model.axes.T @ model.axes
        tugs = (
            np.kron(model.axes @ self.held.slopes, outside).T * self.held.pull / self.slopes.sum()
        )
        tugs = reach[:, model.turns] @ tugs @ np.linalg.pinv(model.whitening[:, 1:].T) @ inverse[1:]
        influence = np.empty((len(self.scores), len(reach)))
        for rows, some, reduction in self._blocks():
            misses = (some.z[-1] - geometry.apply(plane, some.z[:-1])) * self.working[rows]
            own = geometry.apply(reach @ reduction, some.design()) * self.scores[rows]
            influence[rows] = (own + geometry.apply(tugs, some.z[:-1]) * misses).T
        return influence

    def directions(self) -> Refit:
        """Return the refit of the fit's directions."""
        judge, z, model = self.judge, self.fitted.z[:-1], self.fitted.model
        (k, p), units = model.axes.shape, judge.columns.scale[:-1]
        reported = self.fit.directions.T * units
        mixture = np.linalg.lstsq((judge.span * units).T, reported.T, rcond=None)[0].T
        covariance = geometry.covariance_of(geometry.moments_of(z, self.shares))
        across = (np.eye(p) - covariance @ reported.T @ reported) / units
        gradient = np.zeros((len(model.penalties()), reported.size))
        gradient[model.turns] = np.kron(mixture[:, :k].T, model.across @ across)
        influence = self.influence(gradient)
        if judge.spread_index is not None:
            scores = size_scores(relative_sizes(self.fitted, judge.spread_index), self.shares)
            moves = (z.T - model.center) @ np.linalg.solve(covariance, across)
            influence += np.kron(mixture[:, -1], moves * (scores * self.shares)[:, None])
        return _of_unit_variance(self.fit, z, units, influence, self.shares, self.weights)

    def average_derivatives(self) -> Refit:
        """Return the refit of the link's derivatives in the predictors, averaged over the rows."""
        model, z, units = self.fitted.model, self.fitted.z[:-1], self.judge.columns.scale
        rows = np.flatnonzero(self.shares)
        rows = rows[
            np.argsort(self.fitted.squares[rows])[geometry.evenly(len(rows), _ROWS_FOR_GRADIENT)]
        ]
        some, shares = z.take(rows, axis=1), self.shares[rows] / self.shares[rows].sum()

        def derivatives(it: IndexModel, z: Floats) -> Floats:
            slopes = _slopes(it.link, it.indices(z))
            return slopes.T @ it.directions * (units[-1] / units[:-1])

        steps = 1e-3 * np.eye(len(model.penalties()))
        gradient = [
            shares @ (derivatives(model.moved(step), some) - derivatives(model.moved(-step), some))
            for step in steps
        ]
        own = derivatives(model, z)
        return _averaged(
            own, self.shares, self.influence(np.array(gradient) / 2e-3), z, self.weights
        )


def inverse_directions(
    fit: classical.SIRFit, design: Floats, weights: Floats, mass: Floats
) -> Refit:
    """Return the linearised refit of SIR under fixed robust `weights`, and with them `mass`, (n,).

    `design`, (r + p, n), has the regressors above the standardised predictors.
    """
    r, k, shares = fit.regressors.count, fit.n_components, mass / mass.sum()
    moments = geometry.moments_of(design, shares)
    pairs = canonical_pairs(moments, r)
    strength = np.pad(pairs.correlations, (0, len(fit.scale) - len(pairs.correlations)))
    u = geometry.apply(
        np.column_stack([-moments[0, r + 1 :] @ pairs.directions, pairs.directions.T]), design[r:]
    )
    explained = np.zeros((len(strength), r))
    explained[: len(pairs.correlations)] = (
        pairs.contrasts[:, : len(pairs.correlations)] * pairs.correlations
    ).T
    m = geometry.apply(np.column_stack([-explained @ moments[0, 1 : r + 1], explained]), design[:r])
    mixture = (fit.directions.T * fit.scale) @ pairs.covariance @ pairs.directions[:, :k]
    influence = np.zeros((len(shares), fit.directions.size))
    for a in range(k):
        change = u[k:] * (m[a] - strength[a] ** 2 * u[a]) + m[k:] * (u[a] - m[a])
        change *= shares / np.maximum(strength[a] ** 2 - strength[k:, None] ** 2, 1e-12)
        influence += change.T @ np.kron(mixture[:, a], pairs.directions[:, k:].T / fit.scale)
    return _of_unit_variance(fit, design[r:], fit.scale, influence, shares, weights)


def inverse_derivatives(
    directions: Refit, link: Link, indices: Floats, y: Floats, mass: Floats
) -> Refit:
    """Return the refit of the average derivatives of a `link` smoothed on `indices`, (n, K).

    The link's own error is taken to be that of a robust plane, as it is for normal indices.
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
    design = directions.design
    return _averaged(slopes.T @ directions.estimate, shares, influence, design.z, design.weights)


def _slopes(link: Callable[[Floats], Floats], indices: Floats) -> Floats:
    steps = 1e-3 * np.eye(len(indices))[:, :, None]
    return (
        np.array([link(indices + it) - link(indices - it) for it in steps]).reshape(indices.shape)
        / 2e-3
    )


def _averaged(own: Floats, shares: Floats, influence: Floats, z: Floats, weights: Floats) -> Refit:
    """Return the refit of the mean of each row's `own` values, (n, p), given their `influence`."""
    estimate = shares @ own
    return _refit(estimate[None], influence + (own - estimate) * shares[:, None], z, weights)


def _rescaling(u: Floats, shares: Floats, directions: Floats) -> Floats:
    """Return each row's influence on the covariance of the indices `u`, times `directions`."""
    products = np.einsum("ai,bi->iab", u, u) - np.eye(len(u))
    return (products * shares[:, None, None]) @ directions


def _of_unit_variance(
    fit: classical.SIRFit,
    z: Floats,
    units: Floats,
    influence: Floats,
    shares: Floats,
    weights: Floats,
) -> Refit:
    """Add to the `influence` on the span that of keeping the indices at unit variance."""
    estimate = fit.directions.T.copy()
    u = np.where(shares > 0, (estimate * units) @ z, 0.0)
    u -= (u @ shares)[:, None]
    for start in range(0, len(shares), size := _CELLS_PER_BLOCK // estimate.size + 1):
        rows = slice(start, start + size)
        influence[rows] -= (
            _rescaling(u[:, rows], shares[rows], estimate).reshape(-1, estimate.size) / 2
        )
    return _refit(estimate, influence, z, weights)


def _refit(estimate: Floats, influence: Floats, z: Floats, weights: Floats) -> Refit:
    df = int(np.count_nonzero(weights)) - len(z) - 1
    return Refit(influence=influence, estimate=estimate, df_resid=df, design=Leverage(z, weights))
