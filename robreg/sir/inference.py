"""Inference for SIR and τ-SIR: influence functions, and the tests for K and for predictors.

A row's influence is the derivative of an estimate in the log of the row's weight.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from robreg.core import geometry
from robreg.core.columns import TIED_SHARE, summarise_columns
from robreg.inference import rank
from robreg.inference.leverage import Leverage
from robreg.inference.rank import DimensionTest
from robreg.inference.resampling import Blockwise, Linearisation, Scheme
from robreg.kernels.jit import Floats, Ints
from robreg.kernels.link import regularise
from robreg.sir.classical import Response, SIRFit
from robreg.sir.default import ForwardPath, bounded
from robreg.sir.diagnostics import ForwardFit
from robreg.sir.published import TauData

# Each row's influence, (rows, parameters), for a run of rows.
Influence = Callable[[slice], Floats]

_NUDGE = 1e-6


def linearise_sir(fit: SIRFit, x: Floats, response: Response) -> Linearisation:
    """Return the directions, one equation each, with their influence function."""
    weights = _inverse_weights(fit, len(x))
    estimate = fit.directions.T.copy()
    shares = response.weighted(weights)
    if fit.robust is not None:
        shares = shares * TauData(x, response, fit.robust, fit.regressors).tilt(fit.robust.metric)
    shares = shares / shares.sum()
    if fit.multi_index:
        equations = _EstimatingEquations(fit, fit.multi_index, x, response)
        z = equations.z[:-1]
        weights = equations.weights
        on_span = equations.directions(shares)
    else:
        design = fit.regressors.above(x, response, fit.center, fit.scale)
        z = design[fit.regressors.count :]
        on_span = _of_eigenvectors(fit, design, shares)

    def influence(rows: slice) -> Floats:
        """Add the influence of keeping the indices uncorrelated and at unit variance."""
        u = fit.transform(np.where(shares[rows, None] > 0, x[rows], fit.center))
        products = (u[:, :, None] * u[:, None] - np.eye(len(estimate))) * shares[rows, None, None]
        rescaling = products.reshape(-1, len(estimate)) @ estimate / 2
        return on_span(rows) - rescaling.reshape(len(u), -1)

    complete = fit.multi_index.variance_index is None if fit.multi_index else not fit.screening
    return _linearisation(estimate, influence, Leverage(z, weights), complete)


def _linearisation(
    estimate: Floats, influence: Influence, design: Leverage, complete: bool
) -> Linearisation:
    return Linearisation(
        influence=Blockwise(influence, (len(design.weights), estimate.size)),
        estimate=estimate,
        df_resid=int(np.count_nonzero(design.weights)) - len(design.z) - 1,
        design=design,
        complete=complete,
    )


def _inverse_weights(fit: SIRFit, nobs: int) -> Floats:
    """Return the robust weights of the inverse regression: beside a forward fit, its kept rows."""
    return np.sign(fit.weights(nobs)) if fit.forward else fit.weights(nobs)


def _of_eigenvectors(fit: SIRFit, design: Floats, shares: Floats) -> Influence:
    """Return the influence on SIR's span, with the slices and the rows' `shares`, (n,), fixed.

    `design`, (r + p, n), has the regressors above the centred and standardised predictors.
    """
    r = fit.regressors.count
    k = fit.n_components
    moments = geometry.moments_of(design, shares)
    pairs = geometry.canonical_pairs(moments, r)
    explained = pairs.directions.T @ geometry.least_squares(moments, r)
    eigenvalues = fit.eigenvalues
    outside = pairs.directions[:, k:].T / fit.scale
    mixture = (fit.directions.T * fit.scale) @ pairs.covariance @ pairs.directions[:, :k]

    def influence(rows: slice) -> Floats:
        # The canonical variates, and their means given the regressors.
        u = pairs.directions.T @ design[r:, rows]
        m = geometry.apply(explained, design[:r, rows])
        total: Any = 0.0
        for a in range(k):
            change = u[k:] * (m[a] - eigenvalues[a] * u[a]) + m[k:] * (u[a] - m[a])
            gaps = np.maximum(eigenvalues[a] - eigenvalues[k:, None], 1e-12)
            total += change.T @ np.hstack(mixture[:, a, None, None] * outside / gaps)
        return total * shares[rows, None]

    return influence


class _EstimatingEquations:
    """Those of the multi-index model, differentiated in the parameters of a step."""

    def __init__(self, fit: SIRFit, forward: ForwardFit, x: Floats, response: Response) -> None:
        self.fit = fit
        self.forward = forward
        self.weights = fit.weights(len(x))
        self.model = forward.model
        self.z = forward.standardise(x, response.y)
        self.residuals = self.model.residuals(self.z)
        k, p = self.model.axes.shape
        self.turns = slice(1 + k, 1 + k + k * p)
        self.outside = np.eye(p) - self.model.axes.T @ self.model.axes
        self.across = self.outside @ self.model.whitening[:, 1:]
        # The bisquare's weight is (1 - t)² and its ψ' is (1 - t)(1 - 5t).
        root = np.sqrt(self.weights)
        mass = response.weighted(forward.admitted)
        mass = mass / (mass @ self.weights)
        self.working = mass * self.weights
        self.slopes = mass * root * (5 * root - 4)
        self.scores = self.working * self.residuals

    def _hessian(self) -> Floats:
        """Return the derivative of the penalised equations, with an empty last row and column."""
        model, turns = self.model, self.turns
        hessian = np.diag(model.penalties())
        curvature = np.zeros_like(hessian)
        for rows in geometry.row_blocks(len(self.scores), len(hessian), len(hessian)):
            z = self.z[:, rows].copy()
            jacobian = model.jacobian(z)
            hessian += (jacobian * self.slopes[rows]) @ jacobian.T
            # A turn changes the link's slope and basis too, which counts where the link misfits.
            lever = self.across @ (z[:-1] - model.center[:, None]) * self.scores[rows]
            for a, nudge in enumerate(_NUDGE * np.eye(len(model.axes))):
                change = (model.jacobian(z, nudge[:, None]) - jacobian) @ lever.T / _NUDGE
                curvature[:, turns.start + a * len(lever) :][:, : len(lever)] += change
        curvature += curvature.T
        curvature[turns, turns] /= 2
        return np.pad(hessian - curvature, (0, 1))

    def influence(self, gradient: Floats) -> Influence:
        """Return the influence on functions with `gradient`, (parameters, m)."""
        model = self.model
        z = self.z
        p = len(self.outside)
        hessian = self._hessian()
        error = float(self.scores @ self.residuals)
        count = int(np.count_nonzero(self.weights))
        slopes, shrinkage = regularise(hessian, z, self.working, model.whitening, model.axes, error)
        reach = np.linalg.lstsq(hessian[:-1, :-1], gradient, rcond=1e-14)[0].T
        reach *= (max(count - p - 1, 1) / max(count - self.forward.df, 1)) ** 0.5
        # The least squares slopes, toward which the directions shrink, move with each row as well.
        moments = geometry.moments_of(z, self.working)
        plane = geometry.least_squares(moments, p)
        inverse = np.linalg.pinv(moments[:-1, :-1])
        of_plane = reach[:, self.turns] @ np.kron(model.axes @ slopes, self.outside).T
        of_plane = of_plane @ np.linalg.pinv(model.whitening[:, 1:].T) @ inverse[1:]
        of_plane *= shrinkage / self.slopes.sum()

        def of_rows(rows: slice) -> Floats:
            some = z[:, rows].copy()
            misses = (some[-1] - geometry.apply(plane, some[:-1])) * self.working[rows]
            own = reach @ model.jacobian(some) * self.scores[rows]
            return (own + geometry.apply(of_plane, some[:-1]) * misses).T

        return of_rows

    def directions(self, shares: Floats) -> Influence:
        """Return the influence on the fit's span, given the kept rows' `shares`, (n,).

        Any index of the variance is held fixed, and left to the refits.
        """
        forward, model, z = self.forward, self.model, self.z[:-1]
        units = forward.columns.scale[:-1]
        reported = self.fit.directions.T * units
        mixture = np.linalg.lstsq((forward.span * units).T, reported.T, rcond=None)[0].T
        covariance = geometry.covariance_of(geometry.moments_of(z, shares))
        across = (np.eye(len(z)) - covariance @ reported.T @ reported) / units
        gradient = np.zeros((len(model.penalties()), reported.size))
        gradient[self.turns] = np.kron(mixture[:, : len(model.axes)].T, self.across @ across)
        return self.influence(gradient)


def linearise_effects(
    fit: SIRFit,
    x: Floats,
    response: Response,
    predict: Callable[[Floats], Floats],
    changes: Any,
) -> tuple[Linearisation, Floats]:
    """Return the mean effects of the `Changes` on `predict`, and an estimate of their bias, (m,).

    A few smoothed indices miss some curvature, which biases an average derivative by as much as
    its standard error. The residuals are regressed on the predictors and their bounded squares.
    What the squares add to the effects, less its own noise, estimates that bias. After an inverse
    regression, the same regression stands in for the influence of the link and the directions.
    """
    forward = fit.multi_index
    weights = fit.weights(len(x))
    kept = changes.rows
    residuals = np.where(kept, response.y - predict(x), 0.0)
    shares = response.weighted(kept)
    own = np.zeros((len(x), len(changes.names)))
    own[kept] = np.column_stack(list(changes.of(predict)))
    if forward is None:  # the link is robust, whether or not the directions are
        weights = np.sign(weights)
        limit = 3 * np.median(np.abs(residuals[kept])) or np.inf
        residuals = residuals.clip(-limit, limit) / np.mean(np.abs(residuals[kept]) <= limit)
    # At a mass point, such as 0 cigarettes, the slope of a square would be an extrapolation.
    untied = summarise_columns(x[kept])[3] < TIED_SHARE * np.count_nonzero(kept)

    def terms(rows: Floats) -> Floats:
        z = ((rows - fit.center) / fit.scale).T.clip(-geometry.GROSS, geometry.GROSS)
        return np.ascontiguousarray(np.vstack([z, bounded(z[untied]) ** 2]))

    with np.errstate(over="ignore"):  # in rows without weight
        design = terms(x)
        mass = response.weighted(weights)
        p = x.shape[1]
    mass = mass / mass.sum()
    shares = shares / shares.sum()
    # A ridge of one row's worth holds the terms that the others nearly determine.
    whitening = geometry.whitening(design, mass, mass @ mass)
    on_terms = changes.means_of(terms) @ whitening[:, 1:].T
    scores = mass * (residuals - mass @ residuals)
    estimate = shares @ own

    def moves(rows: slice) -> Floats:
        return (geometry.apply(on_terms @ whitening, design[:, rows]) * scores[rows]).T

    of_fit: Influence = moves
    if forward is not None:
        gradient = changes.means_of(lambda rows: forward.model.jacobian(forward.standardise(rows)))
        equations = _EstimatingEquations(fit, forward, x, response)
        of_fit = equations.influence(gradient.T * forward.columns.scale[-1])

    def influence(rows: slice) -> Floats:
        return of_fit(rows) + (own[rows] - estimate) * shares[rows, None]

    leverage = Leverage(design[:p], weights, combinations=changes.slopes / fit.scale)
    linear = _linearisation(estimate[None], influence, leverage, forward is not None)
    parts = geometry.apply(on_terms[:, p:] @ whitening[p:], design) * scores
    bias, noise = parts.sum(axis=1), np.square(parts).sum(axis=1)
    return linear, np.sign(bias) * np.sqrt(np.maximum(bias**2 - noise, 0.0))


def test_directions(
    fit: SIRFit,
    x: Floats,
    response: Response,
    method: str,
    alpha: float,
    scheme: Scheme,
    **resampling: Any,
) -> DimensionTest:
    """Test for K by one of `rank.METHODS`, or by "likelihood" or "forward" where they apply."""
    if method == "forward":
        assert fit.forward is not None
        path = ForwardPath(x, response, fit.forward.efficiency, fit.forward.breakdown)
        return path.test(alpha, scheme)
    plain = fit.screening is None and response.sample_weight is None and not scheme.dependent
    if plain and method in ("asymptotic", "likelihood", "bic"):
        return rank.classical_test(fit.eigenvalues, fit.regressors.count, len(x), method, alpha)
    if method == "likelihood":
        raise ValueError(
            'The likelihood needs independent rows of equal weight. Use method="asymptotic".'
        )
    problem = _rank_problem(fit, x, response)
    return rank.test_rank(problem, method, alpha, scheme=scheme, **resampling)


def test_predictors(
    fit: SIRFit, x: Floats, response: Response, columns: Ints, scheme: Scheme
) -> tuple[float, float, float]:
    """Test that `columns` are in no direction: Cook's (2004) marginal coordinate test.

    What the other predictors leave of these columns should be unrelated to y. The statistic is
    a weighted sum of χ² variables, matched to one by its first two moments. Returns it, the
    degrees of freedom of that χ², and the p-value.
    """
    problem = _rank_problem(fit, x, response)
    z, r, m = problem.z, problem.r, len(columns)
    # Weights fitted to a direction would lean toward whatever chance had put into it.
    shares = problem.shares(0)
    others = np.delete(z[r:], columns, axis=0)
    stacked = np.vstack([others, z[r + columns]])
    tested = geometry.apply(geometry.whitening(stacked, shares)[len(others) :], stacked)
    contrasts = geometry.apply(geometry.whitening(z[:r], shares), z[:r])
    moments = geometry.moments_of(np.vstack([others, contrasts]), shares)
    contrasts -= geometry.apply(geometry.least_squares(moments, len(others)), others)
    tested *= shares / np.linalg.norm(shares)
    statistic = np.sum((tested @ contrasts.T) ** 2)
    if scheme.dependent:
        mean, variance = rank.clustered_moments(tested, contrasts, scheme)
    else:
        spectrum = 1 - np.pad(fit.eigenvalues, (0, r))[:r]
        if fit.screening is not None or response.sample_weight is not None:
            spectrum = np.linalg.eigvalsh(contrasts * np.mean(tested**2, axis=0) @ contrasts.T)
        mean = m * spectrum.sum()
        variance = m * np.sum(spectrum**2)
    df = mean**2 / variance
    return statistic, df, special.chdtrc(df, statistic * mean / variance)


def _rank_problem(fit: SIRFit, x: Floats, response: Response) -> rank.RankProblem:
    if fit.robust is not None:
        return TauData(x, response, fit.robust, fit.regressors).rank_problem()
    z = fit.regressors.above(x, response, fit.center, fit.scale)
    weights = _inverse_weights(fit, len(x))
    return rank.RankProblem(z, fit.regressors.count, response.weighted(weights))
