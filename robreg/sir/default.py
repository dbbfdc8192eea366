"""The default τ-SIR: `robust_fit` of multi-index models, the choice of K, and classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
from scipy import special

from robreg.core import geometry
from robreg.core.columns import describe_columns, require_rows
from robreg.core.cutoffs import chi2_quantile, predictive_quantile, score_moments
from robreg.core.records import Screening
from robreg.exceptions import DataError
from robreg.inference.rank import DimensionTest
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats, Ints
from robreg.robust.default import robust_fit
from robreg.robust.irls import Estimate, glejser, irls, make_loss
from robreg.robust.screening import (
    Screen,
    find_fences,
    screen,
    standardise_and_fence,
    within_classes,
)
from robreg.robust.tuning import TUNING
from robreg.sir.classical import InverseRegression, Response, SIRFit, make_regressors
from robreg.sir.diagnostics import FLAG_LEVEL, DiscriminantFit, ForwardFit, deviances
from robreg.sir.forward import LATTICES, Forward, MultiIndexMean, centred_ranks
from robreg.sir.link import discriminant

# On the change in the weights of the fit that is reported. The fits on the way to it are rougher.
_TOLERANCE = 1e-4
# The test for K: the share of its level that goes to the variance, and its limits on size.
_VARIANCE_SHARE = 0.2
_MOST_ROWS, _MOST_PRODUCTS, _ROWS_PER_PRODUCT = 7500, 150, 5
# The bound on the standardised variables in that test, and on a residual's size over the mean's.
_BOUND = 4.0


class ScoreTests(NamedTuple):
    """The χ² test for a further index of the mean, and the p-values of it and of the variance's."""

    statistic: float
    df: float
    of_mean: float
    of_variance: float

    @property
    def pvalue(self) -> float:
        """The p-value of both together, by Bonferroni's inequality."""
        return min(self.of_mean / (1 - _VARIANCE_SHARE), self.of_variance / _VARIANCE_SHARE, 1.0)


class ForwardPath:
    """The robust multi-index models of `x`, (n, p), with K = 0, 1, ..., each fitted when needed."""

    def __init__(self, x: Floats, response: Response, efficiency: float, breakdown: float) -> None:
        require_rows(len(x), x.shape[1], "TauSIR")
        self.x = x
        self.response = response
        self.regressors = make_regressors(response, x.shape[1])
        self.efficiency, self.breakdown = efficiency, breakdown
        self.z, self.columns, fences = standardise_and_fence(x, response.y[:, None].copy())
        self.variables, y = self.z[:-1], self.z[-1:]
        if response.variables is not None:
            self.variables, _, fences = standardise_and_fence(response.variables)
        self.loss = make_loss(1, efficiency, breakdown).beside_mass_point(y[0])
        self.screened = screen(self.variables, fences, lambda _: y, breakdown)
        self._estimates: dict[int, Estimate[Forward]] = {}
        self._tests: dict[int, ScoreTests] = {}
        if not (self.estimate(1).admitted | self.screened.wild).all() and not self._has_signal():
            # The other rows predict nothing, so a cluster of responses may itself be the signal.
            self.screened = screen(self.variables, fences, None, breakdown)
            self._estimates = {}

    def estimate(self, k: int) -> Estimate[Forward]:
        """Return the `robust_fit` whose mean has `k` indices. It starts from the last one's."""
        if k not in self._estimates:
            previous = None if k == 1 else self.estimate(abs(k - 1))
            model = MultiIndexMean(self.z, k, self.screened, previous)
            response = self.response
            self._estimates[k] = robust_fit(model, self.loss, response.sample_weight, response.keep)
        return self._estimates[k]

    def _has_signal(self) -> bool:
        """Tell whether one index clearly has a lower loss than a constant."""
        estimate, y = self.estimate(1), self.z[-1]
        kept = estimate.weights > 0
        flat, curved = (
            self.loss.total(squares, estimate.scale, kept)
            for squares in ((y - np.median(y[kept])) ** 2, estimate.fit.squares)
        )
        return flat - curved > chi2_quantile(TUNING.level, estimate.fit.df)

    def _improves(self, k: int) -> bool:
        """Tell whether `k` indices have a lower AIC than one fewer, at the scale of the fewer."""
        fewer, more = self.estimate(k - 1), self.estimate(k)
        prior = self.response.weighted(fewer.admitted)
        before, after = (
            self.loss.total(replace(fewer, fit=it.fit).squares, fewer.scale, prior) + 2 * it.fit.df
            for it in (fewer, more)
        )
        return after < before

    def _ends_in_variance(self, k: int) -> bool:
        """Tell whether it is the variance, and not the mean, that calls for index `k`."""
        if k == 0 or self.estimate(k).variance is None:
            return False
        tests = self._tests.get(k - 1) or self._score_tests(k - 1, None)
        return tests.of_mean > max(1 - TUNING.level, tests.of_variance)

    def test(self, alpha: float, scheme: Scheme) -> DimensionTest:
        """Test K = 0, 1, ... in turn, each against one more index, until one is not rejected.

        An index of the variance is the last. So is one that the next cannot improve on, as happens
        when the link is only rougher than its knots allow.
        """
        found, k = [], 0
        while k < min(self.x.shape[1], self.regressors.count, len(LATTICES)):
            found.append(self._score_tests(k, scheme.units if scheme.dependent else None))
            if found[-1].pvalue > alpha:
                break
            last = self._ends_in_variance(k + 1)
            if k and not last and not self._improves(k + 1):
                break
            k += 1
            if last:
                break
        table = np.array([[*tests, tests.pvalue] for tests in found]).T
        names = "statistic", "df", "P>mean", "P>spread", "pvalue"
        return DimensionTest(
            method="the forward fit's score test",
            hypothesis=(
                "H0: no further index moves the response's mean (the statistic) or its variance. "
                "The first K not rejected is chosen, or one that a further index does not improve."
            ),
            columns=dict(zip(names, table, strict=True)),
            n_components=k,
            alpha=alpha,
        )

    def _score_tests(self, k: int, units: Ints | None) -> ScoreTests:
        """Test `k` indices against one more in the user's variables. `units` are clusters."""
        estimate = self.estimate(max(k, 1))
        model = estimate.fit.model
        rows = np.flatnonzero(estimate.weights)
        if len(rows) > _MOST_ROWS:
            rows = geometry.canonical_sample(self.z, estimate.weights > 0, _MOST_ROWS * 2 // 3)
        prior = weights = self.response.weighted(estimate.admitted)[rows]
        z = self.z.take(rows, axis=1)
        clusters = None if units is None else units[rows]
        if k == 0:  # A constant would reject the rows that one index explains, and y may be skewed.
            model = replace(model, axes=model.axes[:0], coefficients=np.zeros(1))
            z[-1] = centred_ranks(z[-1])
        else:
            weights = prior * estimate.weights[rows]
        x, u = bounded(self.variables.take(rows, axis=1)), bounded(model.indices(z))
        residuals = model.residuals(z)
        stacked = np.vstack([u, u * u, bounded(z[-1] - residuals), x])
        scores = _size_scores(np.abs(residuals), prior)
        of_variance = _score_test(scores, prior, stacked, np.zeros(2 * k + 1), clusters)[2]
        # A tenth of the penalty leaves little of the link's own bias in the residuals.
        stacked = _with_products(model.jacobian(z)[1:], x, u)
        ridge = model.penalties()[1:] / 10
        tests = ScoreTests(*_score_test(residuals, weights, stacked, ridge, clusters), of_variance)
        if units is None:
            self._tests[k] = tests
        return tests

    def fit(self, k: int, *, refine: bool = True) -> SIRFit:
        """Return the fit with `k` directions: the multi-index model's, or SIR's on its rows."""
        x, z, response = self.x, self.z, self.response
        self.regressors.require(k, x.shape[1])
        in_variance = self._ends_in_variance(k)
        rough = self.estimate(k - in_variance)
        best = irls(rough, self.loss, _TOLERANCE, response.sample_weight, response.keep)
        model = best.fit.model
        if not model.axes.any(axis=1).all():
            raise DataError(
                f"n_components={k} is too many: the rows that fit vary in fewer directions."
            )
        weights = _with_full_rank(z[:-1], best.weights, best.squares)
        kept = weights > 0
        indices = model.indices(z).compress(kept, axis=1)
        values = np.vstack([indices, model.link(indices)])
        forward = ForwardFit(
            columns=self.columns,
            model=model,
            whitening=geometry.whitening(z[:-1], kept),
            scale=best.scale,
            variance=best.variance,
            df=best.fit.df,
            bounds=np.array([values.min(axis=1), values.max(axis=1)]),
            variance_index=_variance_index(best, response.weighted(kept)) if in_variance else None,
            efficiency=self.efficiency,
            breakdown=self.breakdown,
            refined=refine,
            admitted=best.admitted,
        )
        limit = predictive_quantile(FLAG_LEVEL, 1, indices.shape[1] - forward.df)
        diagnostics = forward.diagnose_standardised(z)
        copies, point = np.asarray(~z.any(axis=0)), None
        if 2 * np.count_nonzero(copies) > len(x):  # most rows are one and the same
            point = self.columns.first(x.shape[1]).exact_fit(np.eye(len(z))[1:], copies)
        return InverseRegression(x, response, np.sign(weights)).fit(
            k,
            forward.span if refine else None,
            screening=_screening(diagnostics, limit, weights, self.screened, x.shape[1]),
            exact_fit=point,
            forward=forward,
        )


def bounded(z: Floats) -> Floats:
    """Return a bounded transform of standardised variables, which is nearly linear near zero."""
    return z / (1 + np.abs(z) / _BOUND)


def _with_products(known: Floats, x: Floats, u: Floats) -> Floats:
    """Stack `known`, `x` and its products: all, or else its squares and those with indices `u`."""
    pairs = list(combinations_with_replacement(x, 2))
    if len(pairs) > min(_MOST_PRODUCTS, x.shape[1] / _ROWS_PER_PRODUCT):
        pairs = [*zip(x, x, strict=True), *product(u, x)]
    stacked = np.array([*known, *x, *(first for first, _ in pairs)])
    stacked[-len(pairs) :] *= [second for _, second in pairs]
    return stacked


def _size_scores(sizes: Floats, weights: Floats) -> Floats:
    """Return by what share each of `sizes`, (n,), exceeds their mean; bounded, and centred."""
    shares = weights / weights.sum()
    scores = np.minimum(sizes / (shares @ sizes + 1e-100), _BOUND)
    return scores - shares @ scores


def _variance_index(estimate: Estimate[Forward], weights: Floats) -> Floats:
    """Return the predictors' effects, (1 + p,), on the log of the errors' scale.

    This is one step of Fisher scoring from the variance function.
    """
    logs = _size_scores(np.sqrt(estimate.squares), weights)
    if estimate.sizes is not None:
        logs += np.log(estimate.sizes)
    white, transform = glejser(estimate.fit.predictors, logs, weights)
    return white @ transform


def _score_test(
    scores: Floats, weights: Floats, variables: Floats, ridge: Floats, units: Ints | None
) -> tuple[float, float, float]:
    """Return the χ², df and p-value for `scores`, (n,), against `variables`, which it overwrites.

    The first of those are allowed for, under their `ridge`, and not tested.
    """
    known = len(ridge)
    transform = geometry.whitening(
        variables, weights, np.append(ridge, np.zeros(len(variables) - known))
    )
    varying = transform.diagonal(1) > 0
    spare = len(scores) - 1 - varying[:known].sum()
    transform = transform[known:][varying[known:]]
    totals = variables[: len(transform)]
    for rows in geometry.row_blocks(len(scores), len(variables)):
        totals[:, rows] = geometry.apply(transform, variables[:, rows])
    totals *= weights * scores
    if spare <= len(totals) or not totals.any():
        return 0.0, 0.0, 1.0
    if units is not None:
        totals = np.array([np.bincount(units, row) for row in totals])
    mean, variance = score_moments(totals)
    # The residuals are too small by the share of the degrees of freedom that the fit has used.
    statistic = (totals.sum(axis=1) ** 2).sum() * mean / variance * spare / len(scores)
    return statistic, mean**2 / variance, special.chdtrc(mean**2 / variance, statistic)


def fit_classes(x: Floats, response: Response, breakdown: float) -> Callable[[int], SIRFit]:
    """Return what fits SIR, given K, to the rows whose class a discriminant rule finds plausible.

    Rows are screened within their class, and count for less the more distant they are there.
    """
    require_rows(len(x), x.shape[1], "TauSIR")
    make_regressors(response, x.shape[1])  # raises if the classes are too few or too many
    y, columns = response.y, describe_columns(x)
    labels, classes = np.unique(y, return_inverse=True)
    z = columns.standardise(x)
    variables = z if response.variables is None else standardise_and_fence(response.variables)[0]
    within = within_classes(variables, y)
    screened = screen(within, find_fences(within), None, breakdown)
    distances = screened.distances.copy()
    for label in labels:
        distances[y == label] /= max(np.median(distances[y == label]), 1.0)
    edge = chi2_quantile(FLAG_LEVEL, len(within)) / chi2_quantile(0.5, len(within))
    by_distance = 1 / np.maximum(distances / edge, 1.0) ** 2
    mass = response.weighted(by_distance * screened.passed)
    scores = discriminant(z.T, classes, mass, len(labels)).linear.T
    limit = -2 * np.log(1 - TUNING.level)
    groups = screened.groups
    plausible = deviances(z, y, scores, labels) <= limit
    readmitted = (np.bincount(groups, plausible - 0.5) > 0)[groups] & ~screened.miscoded
    kept = plausible & (screened.passed | readmitted)
    kept |= ~np.isin(y, y[kept])  # no class is lost for being small
    weights = _with_full_rank(z, by_distance * kept, distances)
    weights = weights if response.keep is None else np.maximum(weights, response.keep)
    whitening = geometry.whitening(z, weights)
    rule = DiscriminantFit(columns=columns, whitening=whitening, scores=scores, labels=labels)
    screening = _screening(rule.diagnose(x, y), limit, weights, screened, len(z))
    inverse = InverseRegression(x, response, weights)
    return partial(inverse.fit, screening=screening, discriminant=rule)


def _with_full_rank(z: Floats, weights: Floats, badness: Floats) -> Floats:
    if weights.all():
        return weights
    usable = geometry.not_gross(z, len(weights) // 2)
    return geometry.restore_rank(z, weights, np.where(usable, badness, np.inf))


def _screening(
    diagnostics: dict[str, Floats], limit: float, weights: Floats, screened: Screen, p: int
) -> Screening:
    """Return the weights and flags. Leverage flags only rows beyond all that have weight."""
    leverage = diagnostics["leverage_distance"][weights > 0]
    usual = predictive_quantile(TUNING.level, p, len(leverage) - 1) ** 0.5
    return Screening(
        cutoffs={
            "residual_distance": limit**0.5,
            "leverage_distance": max(usual, float(leverage.max()) * (1 + 1e-9)),
        },
        decisive=tuple(diagnostics),
        diagnostics=diagnostics,
        weights=weights,
        reasons=screened.reasons(weights),
    )
