"""Tests for the rank of a multivariate regression: SIR's dimension, and τ regression's rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from robreg.core import geometry, tau
from robreg.core.canonical_correlations import Canonical, canonical_pairs
from robreg.core.cutoffs import score_moments
from robreg.inference.dimension import DimensionTest, first_accepted
from robreg.inference.parallel import replicate
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats, Ints

METHODS = ("asymptotic", "bootstrap", "permutation", "bic", "ladle")

_SEQUENTIAL = "H0: K equals the row's value, against a larger K. The first not rejected is chosen."


@dataclass(frozen=True, kw_only=True)
class RankProblem:
    """The data of a test.

    Attributes
    ----------
    z : ndarray, (r + p, n)
        The regressors above the responses, standardised.
    r : int
    weights : ndarray, (n,)
        Those of the fit of full rank.
    robust : tau.Problem or None
        What refits the weights under a null. If None they stay as they are.
    sample_weight : ndarray, (n,), or None
    """

    z: Floats
    r: int
    weights: Floats
    robust: tau.Problem | None = None
    sample_weight: Floats | None = None

    @classmethod
    def robustly(cls, z: Floats, r: int, start: Floats, robust: tau.Problem | None) -> RankProblem:
        """Build it from safe starting weights."""
        weights = start if robust is None else robust.solve(start, r, tau.ROUGH).weights
        return cls(z=z, r=r, weights=np.maximum(weights, 1e-6 * start), robust=robust)

    @property
    def p(self) -> int:
        """The number of responses."""
        return len(self.z) - self.r

    def weighted(self, weights: Floats) -> Floats:
        """Return robust `weights` times the sampling weights."""
        return weights if self.sample_weight is None else weights * self.sample_weight

    def null(self, k: int) -> _Null:
        """Fit the null of rank `k`."""
        weights = self.weights
        if self.robust is not None:
            weights = self.robust.weights_under_null(weights, k)
        weights = self.weighted(weights)
        moments = geometry.moments_of(self.z, weights)
        return _Null(self, k, weights / weights.sum(), moments, canonical_pairs(moments, self.r))


@dataclass(frozen=True)
class _Null:
    problem: RankProblem
    k: int
    shares: Floats
    moments: Floats
    pairs: Canonical

    def _beyond(self) -> list[tuple[Floats, Floats]]:
        """Return the responses and the regressors, each with what gives its variates past k."""
        z, r, means = self.problem.z, self.problem.r, self.moments[0, 1:]
        a, b = self.pairs.directions[:, self.k :].T, self.pairs.contrasts[:, self.k :].T
        return [
            (z[r:], np.column_stack([-a @ means[r:], a])),
            (z[:r], np.column_stack([-b @ means[:r], b])),
        ]

    def noise(self) -> tuple[Floats, Floats]:
        """Return those variates: the responses' times the rows' weights, and the regressors'."""
        a, b = (geometry.apply(transform, z) for z, transform in self._beyond())
        a *= self.shares
        return a, b

    def statistic(self) -> float:
        """Return `_studentise` of the noise, with no need to hold the variates themselves."""
        a, b = (geometry.squared_distances(z, geometry.triangular(t)) for z, t in self._beyond())
        df = (self.problem.p - self.k) * (self.problem.r - self.k)
        total = (self.pairs.correlations[self.k :] ** 2).sum()
        return float(total * df / ((a * self.shares**2) @ b + 1e-300))


def sequential_test(method: str, alpha: float, **columns: Any) -> DimensionTest:
    """Return the outcome of testing K = 0, 1, ... in turn, given a column "pvalue"."""
    chosen = first_accepted(columns["pvalue"], alpha)
    return DimensionTest(
        method=method, hypothesis=_SEQUENTIAL, columns=columns, n_components=chosen, alpha=alpha
    )


def degrees_of_freedom(p: int, r: int) -> Ints:
    """Return the χ² degrees of freedom of each null, K = 0 to min(p, r) - 1."""
    k = np.arange(min(p, r))
    return (p - k) * (r - k)


def bic_choice(statistics: Floats, df: Ints, nobs: float, alpha: float) -> DimensionTest:
    """Choose K by the BIC, given each null's χ² statistic against the model of full rank."""
    criterion = np.append(statistics - np.log(nobs) * df, 0.0)
    hypothesis = "The BIC less that of the model of full rank. The least is chosen."
    return _criterion("the BIC", hypothesis, alpha, bic=criterion)


def test_rank(
    problem: RankProblem,
    method: str = "asymptotic",
    alpha: float = 0.05,
    *,
    reps: int = 499,
    scheme: Scheme | None = None,
    rng: np.random.Generator | None = None,
    n_jobs: int | None = None,
    stop_early: bool = False,
) -> DimensionTest:
    """Test or estimate the rank by one of `METHODS`.

    With `stop_early`, the asymptotic test ends at the first null that it does not reject.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}; got {method!r}.")
    scheme = scheme or Scheme(problem.z.shape[1])
    if method == "permutation" and scheme.dependent:
        raise ValueError('Permutation needs independent rows. Use method="bootstrap".')
    rng = np.random.default_rng(0) if rng is None else rng
    run = partial(replicate, cells=problem.z.size, rng=rng, n_jobs=n_jobs, label=method)
    if method == "ladle":
        return _ladle(problem, scheme, alpha, partial(run, total=reps))
    df, statistics, pvalues = degrees_of_freedom(problem.p, problem.r), [], []
    for k in range(len(df)):
        null = problem.null(k)
        statistics.append(null.statistic())
        if method in ("asymptotic", "bic") and scheme.dependent:
            # The χ² with the statistic's mean and variance, given on the nominal χ²'s scale.
            a, b = null.noise()
            mean, variance = clustered_moments(a, b, scheme)
            matched = ((a @ b.T) ** 2).sum() * mean / variance
            pvalues.append(special.chdtrc(mean**2 / variance, matched))
            statistics[-1] = special.chdtri(df[k], max(pvalues[-1], 1e-300))
        elif method in ("asymptotic", "bic"):
            pvalues.append(special.chdtrc(df[k], statistics[-1]))
        else:
            draw = partial(_flipped, scheme) if method == "bootstrap" else _permuted
            draws = run(partial(draw, *null.noise()), reps)
            pvalues.append((1 + np.count_nonzero(draws >= statistics[-1])) / (reps + 1))
        if stop_early and pvalues[-1] > alpha:
            break
    found, df = np.array(statistics), df[: len(statistics)]
    if method == "bic":
        return bic_choice(found, df, int(np.count_nonzero(problem.weights)), alpha)
    kind = "robust " if problem.robust is not None else ""
    name = f"a {kind}{'chi-squared' if method == 'asymptotic' else method} test"
    return sequential_test(name, alpha, statistic=found, df=df, pvalue=np.array(pvalues))


def clustered_moments(a: Floats, b: Floats, scheme: Scheme) -> tuple[float, float]:
    """Return the trace of the scores' covariance and of its square, from the units' totals."""
    units, count = scheme.units, scheme.n_units
    return score_moments(np.array([np.bincount(units, i * j, count) for i in a for j in b]))


def _lengths(variates: Floats) -> Floats:
    return np.einsum("ji,ji->i", variates, variates)


def _studentise(a: Floats, b: Floats, variance: Floats) -> Floats:
    """Return Li's statistic for each of a stack `a`, (s, p, n), over its estimated variance.

    That is the sum of the rows' squared lengths in `a` times those in `b`, which allows for
    weights and for unequal spread.
    """
    cross = (a.reshape(-1, a.shape[-1]) @ b.T).reshape(len(a), -1)
    return (cross * cross).sum(axis=1) * cross.shape[1] / (variance + 1e-300)


def _flipped(
    scheme: Scheme, a: Floats, b: Floats, rng: np.random.Generator, numbers: range
) -> Floats:
    """The wild bootstrap: each unit's noise in the responses takes a random sign."""
    return _studentise(a * scheme.signs(rng, len(numbers))[:, None], b, _lengths(a) @ _lengths(b))


def _permuted(a: Floats, b: Floats, rng: np.random.Generator, numbers: range) -> Floats:
    """Shuffle the responses' noise, with its weight, among the rows that have weight."""
    weighted = a.any(axis=0)
    a, b = a.compress(weighted, axis=1), b.compress(weighted, axis=1)
    orders = rng.permuted(np.tile(np.arange(a.shape[1]), (len(numbers), 1)), axis=1)
    return _studentise(a.take(orders, axis=1).swapaxes(0, 1), b, _lengths(a)[orders] @ _lengths(b))


def _ladle(
    problem: RankProblem, scheme: Scheme, alpha: float, run: Callable[..., Floats]
) -> DimensionTest:
    """Luo and Li (2016): beyond K the eigenvalues are small and the eigenvectors unsteady."""
    most = min(problem.p - 1, problem.r)
    if most < 1:
        raise ValueError('The ladle needs two or more variables. Use method="asymptotic".')
    pairs = canonical_pairs(
        geometry.moments_of(problem.z, problem.weighted(problem.weights)), problem.r
    )
    loadings = pairs.covariance @ pairs.directions[:, :most]
    wobble = np.append(0.0, run(partial(_wobble, problem, scheme, loadings)).mean(axis=0))
    eigenvalues = np.append(pairs.correlations**2, 0.0)[: most + 1]
    wobble, eigenvalues = wobble / (1 + wobble.sum()), eigenvalues / (1 + eigenvalues.sum())
    hypothesis = (
        "The next eigenvalue plus the first K eigenvectors' variability. The least is chosen."
    )
    columns = {"eigenvalue": eigenvalues, "variability": wobble, "ladle": eigenvalues + wobble}
    return _criterion("the ladle estimate", hypothesis, alpha, **columns)


def _wobble(
    problem: RankProblem, scheme: Scheme, loadings: Floats, rng: np.random.Generator, numbers: range
) -> Floats:
    weights = scheme.weights(rng, len(numbers)) * problem.weighted(problem.weights)
    directions = canonical_pairs(geometry.moments_of_each(problem.z, weights), problem.r).directions
    most = loadings.shape[1]
    # Both sets of directions are made orthonormal under the full sample's covariance.
    covariance = geometry.covariance_of(
        geometry.moments_of(problem.z[problem.r :], problem.weighted(problem.weights))
    )
    directions = directions[..., :most]
    gram, cosines = directions.swapaxes(1, 2) @ covariance @ directions, loadings.T @ directions
    overlaps = [
        np.abs(np.linalg.det(cosines[:, :k, :k])) / np.sqrt(np.linalg.det(gram[:, :k, :k]))
        for k in range(1, most + 1)
    ]
    return 1 - np.array(overlaps).T


def _criterion(method: str, hypothesis: str, alpha: float, **columns: Floats) -> DimensionTest:
    criterion = list(columns.values())[-1]
    return DimensionTest(
        method=method,
        hypothesis=hypothesis,
        columns={**columns, "pvalue": np.full(len(criterion), np.nan)},
        n_components=int(np.argmin(criterion)),
        alpha=alpha,
    )
