"""Inference for SIR and τ-SIR: the influence, the choice of K and the test of predictors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from robreg.core import geometry
from robreg.inference.dimension import DimensionTest
from robreg.inference.resampling import Linearisation, Scheme
from robreg.kernels.jit import Floats, Ints
from robreg.sir import classical, published
from robreg.sir import rank_tests as rank
from robreg.sir.default import ForwardPath
from robreg.sir.index_influence import Linearised, inverse_directions
from robreg.sir.slicing import Response

_ROWS_MATCHED = 2000
ALPHA = 0.05


def linearise_sir(fit: classical.SIRFit, x: Floats, response: Response) -> Linearisation:
    """Linearise the directions, one equation each.

    Without a forward fit, the slices and any robust weights are held fixed.
    """
    if fit.forward is not None and fit.forward.refined:
        return Linearised(fit, x, response).directions()
    weights = mass = _inverse_weights(fit, len(x))
    if fit.robust is None:
        design = _classical_design(fit, x, response)
    else:
        setup = published.make_setup(x, response, fit.robust, fit.regressors, fit.robust.active)
        design = setup.design
        if setup.problem is not None and fit.robust.metric is not None:
            mass = weights * setup.tilt(fit.robust.metric.transform)
    found = inverse_directions(fit, design, weights, response.weighted(mass))
    return replace(found, complete=fit.screening is None)


def matched_directions(fit: classical.SIRFit, x: Floats, other: classical.SIRFit) -> Floats:
    """Return the directions of `other`, (K, p), rotated to match those of `fit` (Procrustes)."""
    kept = np.flatnonzero(_inverse_weights(fit, len(x)))
    rows = x[kept[geometry.evenly(len(kept), _ROWS_MATCHED)]]
    left, _, right = np.linalg.svd(other.transform(rows).T @ fit.transform(rows))
    return (other.directions @ left @ right).T


def choose_published(
    x: Floats, response: Response, efficiency: float, breakdown: float, scheme: Scheme | None = None
) -> tuple[classical.SIRFit, DimensionTest]:
    """Fit the published τ-SIR with K chosen by the robust χ² test."""
    tests = []

    def choose(setup: published.Setup) -> int:
        tests.append(
            rank.test_rank(_rank_problem(setup), alpha=ALPHA, scheme=scheme, stop_early=True)
        )
        return tests[-1].n_components

    return published.fit_published_sir(x, response, choose, efficiency, breakdown), tests[-1]


def forward_test(path: ForwardPath, alpha: float, scheme: Scheme | None) -> DimensionTest:
    """Test the forward fits with K = 0, 1, ... in turn, each against one more index."""
    chosen, found = path.choose(alpha, scheme.units if scheme and scheme.dependent else None)
    names = {"statistic": "statistic", "df": "df", "P>mean": "of_mean", "P>spread": "of_spread"}
    columns = {name: np.array([getattr(it, key) for it in found]) for name, key in names.items()}
    return DimensionTest(
        method="the forward fit's score test",
        hypothesis=(
            "H0: no further index moves the response's mean (the statistic) or its spread. The "
            "first K not rejected is chosen, or one that a further index does not improve."
        ),
        columns=columns | {"pvalue": np.array([it.pvalue for it in found])},
        n_components=chosen,
        alpha=alpha,
    )


def classical_test(fit: classical.SIRFit, nobs: int, method: str, alpha: float) -> DimensionTest:
    """Run Li's test ("asymptotic"), the "likelihood" ratio test or the "bic". None needs rows."""
    df = rank.degrees_of_freedom(len(fit.center), fit.regressors.count)
    terms, name = fit.eigenvalues[: len(df)], "Li's chi-squared test"
    if method != "asymptotic":
        terms, name = -np.log1p(-np.minimum(terms, 1 - 1e-16)), "the likelihood-ratio test"
    statistic = nobs * np.cumsum(terms[::-1])[::-1]
    if method == "bic":
        return rank.bic_choice(statistic, df, nobs, alpha)
    pvalue = special.chdtrc(df, statistic)
    return rank.sequential_test(name, alpha, statistic=statistic, df=df, pvalue=pvalue)


def test_directions(
    fit: classical.SIRFit,
    x: Floats,
    response: Response,
    method: str = "asymptotic",
    alpha: float = ALPHA,
    **options: Any,
) -> DimensionTest:
    """Test for K by one of `rank.METHODS`, or by "likelihood" or "forward" where they apply."""
    scheme = options.get("scheme")
    if method == "forward":
        assert fit.forward is not None
        path = ForwardPath(x, response, fit.forward.efficiency, fit.forward.breakdown)
        return forward_test(path, alpha, scheme)
    dependent = response.sample_weight is not None or (scheme is not None and scheme.dependent)
    if method == "likelihood" and dependent:
        raise ValueError(
            'The likelihood needs independent rows of equal weight. Use method="asymptotic".'
        )
    if fit.screening is None and not dependent and method in ("asymptotic", "likelihood", "bic"):
        return classical_test(fit, len(x), method, alpha)
    return rank.test_rank(_problem_of(fit, x, response), method, alpha, **options)


def test_predictors(
    fit: classical.SIRFit,
    x: Floats,
    response: Response,
    columns: Ints,
    scheme: Scheme | None = None,
) -> tuple[float, float, float]:
    """Test that `columns` are in no direction: Cook's (2004) marginal coordinate test.

    What the other predictors leave of these columns should be unrelated to y. The statistic is
    a weighted sum of χ² variables, matched to one by its first two moments.

    Returns
    -------
    statistic, df, pvalue : float
        `df` is that of the matching χ².
    """
    problem = _problem_of(fit, x, response)
    z, r, m = problem.z, problem.r, len(columns)
    # Weights fitted to a direction would lean toward whatever chance had put into it.
    weights = problem.null(0).shares
    others = np.delete(z[r:], columns, axis=0)
    stacked = np.vstack([others, z[r + columns]])
    tested = geometry.apply(geometry.whitening(stacked, weights)[len(others) :], stacked)
    contrasts = geometry.apply(geometry.whitening(z[:r], weights), z[:r])
    stacked = np.vstack([others, contrasts])
    effects = geometry.least_squares(geometry.moments_of(stacked, weights), len(others))
    contrasts -= geometry.apply(effects, others)
    tested *= weights
    size = 1 / float(weights @ weights)
    statistic = size * float(((tested @ contrasts.T) ** 2).sum())

    if scheme is not None and scheme.dependent:
        mean, variance = rank.clustered_moments(tested * size**0.5, contrasts, scheme)
    else:
        if fit.screening is None and response.sample_weight is None:
            spectrum = 1 - np.pad(fit.eigenvalues, (0, r))[:r]
        else:
            spread = size * np.einsum("ji,ji->i", tested, tested) / m
            spectrum = np.linalg.eigvalsh((contrasts * spread) @ contrasts.T)
        mean, variance = m * float(spectrum.sum()), m * float(spectrum @ spectrum)
    df = mean**2 / variance
    return statistic, float(df), float(special.chdtrc(df, statistic * mean / variance))


def _classical_design(fit: classical.SIRFit, x: Floats, response: Response) -> Floats:
    return classical.stack_design(x, response, fit.regressors, fit.center, fit.scale)


def _inverse_weights(fit: classical.SIRFit, nobs: int) -> Floats:
    """Return the robust weights of the inverse regression: beside a forward fit, its kept rows."""
    if fit.screening is None:
        return np.ones(nobs)
    return fit.screening.weights if fit.forward is None else np.sign(fit.screening.weights)


def _rank_problem(setup: published.Setup) -> rank.RankProblem:
    problem = rank.RankProblem.robustly(
        setup.design, setup.regressors.count, setup.start.astype(float), setup.problem
    )
    return replace(problem, sample_weight=setup.response.sample_weight)


def _problem_of(fit: classical.SIRFit, x: Floats, response: Response) -> rank.RankProblem:
    if fit.robust is not None:
        return _rank_problem(published.starting_setup(x, response, fit.robust))
    return rank.RankProblem(
        z=_classical_design(fit, x, response),
        r=fit.regressors.count,
        weights=_inverse_weights(fit, len(x)),
        sample_weight=response.sample_weight,
    )
