"""Tests for the rank of a multivariate regression, and the outcome of any test for K."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from robreg.core import geometry
from robreg.core.cutoffs import score_moments
from robreg.inference.parallel import replicate
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats

METHODS = ("asymptotic", "bootstrap", "permutation", "bic", "ladle")
ALPHA, REPS = 0.05, 499


@dataclass(frozen=True, kw_only=True)
class DimensionTest:
    """A sequence of tests, or a criterion, over K = 0, 1, 2, ...

    Attributes
    ----------
    method : str
        The method, in words that can follow "chosen by".
    hypothesis : str
        What each row tests, or what the criterion is.
    columns : dict of ndarray
        The table, a row for each K from 0. It always has "pvalue", which is NaN for a
        criterion.
    n_components : int
        The K chosen.
    alpha : float
        The level of each test.
    failed : int
        How many replicates failed, if the method resamples.
    """

    method: str
    hypothesis: str
    columns: dict[str, Floats]
    n_components: int
    alpha: float
    failed: int = 0


def first_accepted(pvalues: Floats, alpha: float) -> int:
    """Return the first K whose null is not rejected, or one more than the last tested."""
    accepted = np.flatnonzero(~(pvalues <= alpha))
    return int(accepted[0]) if len(accepted) else len(pvalues)


@dataclass(frozen=True)
class RankProblem:
    """The data of a test.

    Attributes
    ----------
    z : ndarray, (r + p, n)
        The regressors above the responses, standardised.
    r : int
    weights : ndarray, (n,)
        Those of the fit of full rank, times any sampling weights.
    under_null : callable or None
        Gives such weights for a lower rank. If None they stay as they are.
    """

    z: Floats
    r: int
    weights: Floats
    under_null: Callable[[int], Floats] | None = None

    def shares(self, k: int) -> Floats:
        """Return the rows' weights in a test of rank `k`, with sum 1.

        Weights fitted under the null keep the test's level. A little of the full fit's weight
        keeps its power where the null would reject a whole class as outliers. Rows without any
        stay out, since the null may not see what is wrong with them.
        """
        weights = self.weights
        if self.under_null is not None:
            weights = np.maximum(self.under_null(k), 0.1 * weights) * (weights > 0)
        return weights / weights.sum()

    def noise(self, k: int) -> tuple[Floats, Floats, float]:
        """Return the canonical variates past the first `k`, and their summed squared correlations.

        The responses' variates come first, times the rows' shares, and then the regressors'.
        """
        z, r, shares = self.z, self.r, self.shares(k)
        moments = geometry.moments_of(z, shares)
        pairs = geometry.canonical_pairs(moments, r)
        means = moments[0, 1:, None]
        of_responses, of_regressors = pairs.directions[:, k:].T, pairs.contrasts[:, k:].T
        a = of_responses @ z[r:]
        b = of_regressors @ z[:r]
        a -= of_responses @ means[r:]
        b -= of_regressors @ means[:r]
        a *= shares
        return a, b, float(np.sum(pairs.correlations[k:] ** 2))


def test_rank(
    problem: RankProblem,
    method: str = "asymptotic",
    alpha: float = ALPHA,
    *,
    reps: int = REPS,
    scheme: Scheme | None = None,
    rng: np.random.Generator | None = None,
    n_jobs: int | None = None,
    stop_early: bool = False,
) -> DimensionTest:
    """Test or estimate the rank by one of `METHODS`.

    The statistic is Li's (1991), over an estimate of its variance that allows for weights and
    heteroskedasticity. With `stop_early`, the test ends at the first null that it does not reject.
    """
    scheme = scheme or Scheme(problem.z.shape[1])
    r = problem.r
    p = len(problem.z) - problem.r
    if method == "permutation" and scheme.dependent:
        raise ValueError('Permutation needs independent rows. Use method="bootstrap".')
    rng = np.random.default_rng(0) if rng is None else rng
    run = partial(replicate, total=reps, cells=problem.z.size, rng=rng, n_jobs=n_jobs, label=method)
    if method == "ladle":
        return _ladle(problem, scheme, alpha, run)
    rows = []
    for k in range(min(p, r)):
        a, b, total = problem.noise(k)
        df = (p - k) * (r - k)
        statistic = total * df / (_lengths(a) @ _lengths(b) + 1e-300)
        if method in ("bootstrap", "permutation"):
            draws = run(partial(_null_draws, a, b, scheme if method == "bootstrap" else None))
            pvalue = (1 + np.count_nonzero(draws * df >= statistic)) / (reps + 1)
        elif scheme.dependent:
            # The χ² with the statistic's mean and variance, given on the nominal χ²'s scale.
            mean, variance = clustered_moments(a, b, scheme)
            pvalue = special.chdtrc(mean**2 / variance, total * mean / variance)
            statistic = special.chdtri(df, max(pvalue, 1e-300))
        else:
            pvalue = special.chdtrc(df, statistic)
        rows.append((statistic, df, pvalue))
        if stop_early and pvalue > alpha:
            break
    kind = "robust " if problem.under_null else ""
    name = f"a {kind}{'chi-squared' if method == 'asymptotic' else method} test"
    columns = map(np.array, zip(*rows, strict=True))
    nobs = np.count_nonzero(problem.weights)
    return _outcome(method, name, alpha, int(nobs), *columns)


def classical_test(
    eigenvalues: Floats, r: int, nobs: int, method: str, alpha: float
) -> DimensionTest:
    """Run Li's test ("asymptotic"), the "likelihood" ratio test or the "bic" on `r` regressors."""
    terms, name = eigenvalues[:r], "Li's chi-squared test"
    if method != "asymptotic":
        terms = -np.log1p(-np.minimum(terms, 1 - 1e-16))
        name = "the likelihood-ratio test"
    statistic = nobs * np.cumsum(terms[::-1])[::-1]
    k = np.arange(len(terms))
    df = (len(eigenvalues) - k) * (r - k)
    return _outcome(method, name, alpha, nobs, statistic, df, special.chdtrc(df, statistic))


def _outcome(method: str, name: str, alpha: float, nobs: int, *table: Any) -> DimensionTest:
    """Choose K by a `table` of each null's χ² statistic, degrees of freedom and p-value."""
    statistic, df, pvalue = table
    if method == "bic":
        hypothesis = "The BIC less that of the model of full rank. The least is chosen."
        criterion = np.append(statistic - np.log(nobs) * df, 0.0)
        return _least("the BIC", hypothesis, alpha, bic=criterion)
    return DimensionTest(
        method=name,
        hypothesis=(
            "H0: K equals the row's value, against a larger K. The first not rejected is chosen."
        ),
        columns={"statistic": statistic, "df": df, "pvalue": pvalue},
        n_components=first_accepted(pvalue, alpha),
        alpha=alpha,
    )


def _least(method: str, hypothesis: str, alpha: float, **columns: Floats) -> DimensionTest:
    """Choose the K at which the last of the `columns` is least."""
    *_, criterion = columns.values()
    return DimensionTest(
        method=method,
        hypothesis=hypothesis,
        columns=columns | {"pvalue": criterion * np.nan},
        n_components=int(np.argmin(criterion)),
        alpha=alpha,
    )


def clustered_moments(a: Floats, b: Floats, scheme: Scheme) -> tuple[float, float]:
    """Return the trace of the scores' covariance and of its square, from the units' totals."""
    units = scheme.units
    return score_moments(np.array([np.bincount(units, i * j) for i in a for j in b]))


def _lengths(variates: Floats) -> Floats:
    return np.einsum("ji,ji->i", variates, variates)


def _null_draws(
    a: Floats, b: Floats, scheme: Scheme | None, rng: np.random.Generator, numbers: range
) -> Floats:
    """Return draws of the statistic over its degrees of freedom, given `RankProblem.noise`.

    In the wild bootstrap each unit of the `scheme` gives its part of `a` a random sign. Without
    one, `a` is permuted among the rows that have weight.
    """
    if scheme is None:
        a, b = (it.compress(a.any(axis=0), axis=1) for it in (a, b))
        orders = rng.permuted(np.tile(np.arange(a.shape[1]), (len(numbers), 1)), axis=1)
        stack = a.take(orders, axis=1).swapaxes(0, 1)
        lengths = _lengths(a)[orders]
    else:
        stack = a * scheme.signs(rng, len(numbers))[:, None]
        lengths = _lengths(a)
    cross = (stack.reshape(-1, a.shape[1]) @ b.T).reshape(len(stack), -1)
    return _lengths(cross.T) / (lengths @ _lengths(b) + 1e-300)


def _ladle(
    problem: RankProblem, scheme: Scheme, alpha: float, run: Callable[..., Floats]
) -> DimensionTest:
    """Luo and Li (2016): beyond K the eigenvalues are small and the eigenvectors variable."""
    z, r = problem.z, problem.r
    most = min(len(z) - r - 1, r)
    if most < 1:
        raise ValueError('The ladle needs two or more variables. Use method="asymptotic".')
    pairs = geometry.canonical_pairs(geometry.moments_of(z, problem.weights), r)

    def variability(rng: np.random.Generator, numbers: range) -> Floats:
        moments = geometry.moments_of_each(z, scheme.weights(rng, len(numbers)) * problem.weights)
        directions = geometry.canonical_pairs(moments, r).directions[..., :most]
        # In the full sample's canonical variates, and orthonormal there.
        cosines = np.linalg.qr(pairs.directions.T @ pairs.covariance @ directions)[0]
        return 1 - np.abs([np.linalg.det(cosines[:, :k, :k]) for k in range(most + 1)]).T

    parts = np.append(pairs.correlations**2, 0.0)[: most + 1], run(variability).mean(axis=0)
    values, vectors = (part / (1 + part.sum()) for part in parts)
    hypothesis = (
        "The next eigenvalue plus the first K eigenvectors' variability. The least is chosen."
    )
    columns = {"eigenvalue": values, "variability": vectors, "ladle": values + vectors}
    return _least("the ladle estimate", hypothesis, alpha, **columns)
