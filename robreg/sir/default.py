"""The default τ-SIR: `robust_fit` of a multi-index model, and SIR on the rows that it keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns, describe_columns, require_rows
from robreg.core.cutoffs import chi2_quantile, predictive_quantile
from robreg.core.records import Screening
from robreg.exceptions import DataError
from robreg.kernels.jit import Floats, Ints
from robreg.robust.default import robust_fit
from robreg.robust.irls import Estimate, Loss, make_loss
from robreg.robust.screening import (
    Fences,
    Screen,
    find_fences,
    screen,
    standardise_and_fence,
    within_classes,
)
from robreg.robust.tuning import TUNING
from robreg.sir import classical
from robreg.sir.diagnostics import FLAG_LEVEL, DiscriminantFit, ForwardFit, deviances
from robreg.sir.dimension import Evidence, examine, spread_index
from robreg.sir.forward import LATTICES, Forward
from robreg.sir.link import discriminant
from robreg.sir.search import MultiIndexMean
from robreg.sir.slicing import Response, make_regressors


@dataclass(frozen=True)
class ForwardPath:
    """The forward fits of `x`, (n, p), with K = 0, 1, 2, ..., each made once and when needed."""

    x: Floats
    response: Response
    efficiency: float
    breakdown: float
    _estimates: dict[int, Estimate[Forward]] = field(default_factory=dict)
    _evidence: dict[int, Evidence] = field(default_factory=dict)

    @cached_property
    def _standardised(self) -> tuple[Floats, Columns, Fences]:
        return standardise_and_fence(self.x, self.response.y[:, None].copy())

    @cached_property
    def _variables(self) -> tuple[Floats, Fences]:
        if self.response.variables is None:
            return self._standardised[0][:-1], self._standardised[2]
        return standardise_and_fence(self.response.variables)[::2]

    @cached_property
    def _loss(self) -> Loss:
        loss = make_loss(1, self.efficiency, self.breakdown)
        return loss.beside_mass_point(self._standardised[0][-1])

    @cached_property
    def _first(self) -> tuple[Estimate[Forward], Screen]:
        """The fit of one index, and the screen on which all fits rest."""
        _, y = self.most, self._standardised[0][-1:]
        screened = screen(*self._variables, lambda _: y, self.breakdown)
        estimate = self._robust_fit(1, screened, None)
        if (estimate.admitted | screened.wild).all() or self._shows_an_index(estimate):
            return estimate, screened
        # The other rows predict nothing, so a cluster of responses may itself be the signal.
        screened = screen(*self._variables, None, self.breakdown)
        return self._robust_fit(1, screened, None), screened

    def _robust_fit(
        self, k: int, screened: Screen, previous: Estimate[Forward] | None
    ) -> Estimate[Forward]:
        model = MultiIndexMean(self._standardised[0], k, screened, previous)
        return robust_fit(model, self._loss, self.response.sample_weight, self.response.keep)[0]

    def _shows_an_index(self, estimate: Estimate[Forward]) -> bool:
        y, kept = estimate.fit.z[-1], estimate.weights > 0
        flat, curved = (
            self._loss.total(squares, estimate.scale, kept)
            for squares in ((y - np.median(y[kept])) ** 2, estimate.fit.squares)
        )
        return flat - curved > chi2_quantile(TUNING.level, estimate.fit.df)

    @cached_property
    def most(self) -> int:
        """The most directions that the predictors and the slices allow."""
        require_rows(len(self.x), self.x.shape[1], "TauSIR")
        return min(self.x.shape[1], make_regressors(self.response, self.x.shape[1]).count)

    def estimate(self, k: int) -> Estimate[Forward]:
        """Return the `robust_fit` whose mean has `k` indices."""
        if k == 1:
            return self._first[0]
        if k not in self._estimates:
            self._estimates[k] = self._robust_fit(k, self._first[1], self.estimate(abs(k - 1)))
        return self._estimates[k]

    def choose(self, alpha: float, units: Ints | None = None) -> tuple[int, list[Evidence]]:
        """Return the first K that is not rejected, and the evidence against each up to it.

        An index of the spread is the last. So is one that the next cannot improve on, as happens
        when the link is only rougher than its knots allow.
        """
        found = []
        for k in range(min(self.most, len(LATTICES))):
            found.append(self._examine(k, units))
            if found[-1].pvalue > alpha:
                return k, found
            if self._ends_with_spread(k + 1):
                return k + 1, found
            if k and not self._improves(k + 1):
                return k, found
        return len(found), found

    def _examine(self, k: int, units: Ints | None = None) -> Evidence:
        if units is None and k in self._evidence:
            return self._evidence[k]
        estimate = self.estimate(max(k, 1))
        if k == 0:  # a constant would reject as outliers the very rows that one index explains
            model = estimate.fit.model
            flat = replace(model, axes=model.axes[:0], coefficients=np.zeros(1))
            fit = replace(estimate.fit, model=flat)
            estimate = replace(estimate, fit=fit, weights=np.sign(estimate.weights))
        prior = self.response.weighted(estimate.admitted)
        found = examine(estimate, self._variables[0], prior, units)
        return self._evidence.setdefault(k, found) if units is None else found

    def _improves(self, k: int) -> bool:
        """Tell whether `k` indices have a lower AIC than one fewer, at the scale of the fewer."""
        fewer, more = self.estimate(k - 1), self.estimate(k)
        prior = self.response.weighted(fewer.admitted)
        before, after = (
            self._loss.total(replace(fewer, fit=it.fit).squares, fewer.scale, prior) + 2 * it.fit.df
            for it in (fewer, more)
        )
        return after < before

    def _ends_with_spread(self, k: int) -> bool:
        varies = k > 0 and self.estimate(k).variance is not None
        return varies and self._examine(k - 1).only_spread

    def fit(self, k: int, *, refine: bool = True) -> classical.SIRFit:
        """Return the fit with `k` directions: the forward fit's, or else SIR's on its rows."""
        if k > self.most:
            classical.require_directions(k, self.x.shape[1], make_regressors(self.response, 0))
        last_is_spread = self._ends_with_spread(k)
        best = self.estimate(k - last_is_spread)
        fitted, z = best.fit, best.fit.z
        if not fitted.model.axes.any(axis=1).all():
            raise DataError(
                f"n_components={k} is too many: the rows that fit vary in fewer directions."
            )
        weights = _with_full_rank(z[:-1], best.weights, best.squares)
        kept = weights > 0
        values = np.vstack([fitted.indices, z[-1] - fitted.residuals]).compress(kept, axis=1)
        sizes, prior = 1.0 if best.sizes is None else best.sizes, self.response.weighted(kept)
        mean_fit = ForwardFit(
            columns=self._standardised[1],
            model=fitted.model,
            whitening=geometry.whitening(z[:-1], kept),
            scale=best.scale,
            variance=best.variance,
            df=fitted.df,
            bounds=np.array([values.min(axis=1), values.max(axis=1)]),
            spread_index=spread_index(fitted, sizes, prior)[0] if last_is_spread else None,
            efficiency=self.efficiency,
            breakdown=self.breakdown,
            refined=refine,
            admitted=best.admitted,
        )
        data = classical.classical_moments(self.x, self.response, kept.astype(float))
        limit = predictive_quantile(FLAG_LEVEL, 1, np.count_nonzero(kept) - fitted.df)
        diagnostics = mean_fit.diagnose_standardised(z)
        copies = np.asarray(~z.any(axis=0))
        fit = replace(
            classical.solve_inverse(data, k, mean_fit.span if refine else None),
            llf=np.nan,
            screening=_screening(diagnostics, limit, weights, self._first[1], len(z) - 1),
            forward=mean_fit,
        )
        if 2 * np.count_nonzero(copies) <= len(copies):
            return fit
        point = mean_fit.columns.first(len(z) - 1).exact_fit(np.eye(len(z))[1:], copies)
        return replace(fit, exact_fit=point)


def fit_classes(
    x: Floats, response: Response, breakdown: float
) -> Callable[[int], classical.SIRFit]:
    """Keep the rows whose class agrees with their place, and return what fits SIR to them, given K.

    A row is judged within its class, and counts for less the more distant it is there.
    """
    require_rows(len(x), x.shape[1], "TauSIR")
    make_regressors(response, x.shape[1])
    y, columns = response.y, describe_columns(x)
    (labels, classes), z = np.unique(y, return_inverse=True), columns.standardise(x)
    variables = z if response.variables is None else standardise_and_fence(response.variables)[0]
    within = within_classes(variables, y)
    screened = screen(within, find_fences(within), None, breakdown)
    distances = screened.distances.copy()
    for label in labels:
        distances[y == label] /= max(np.median(distances[y == label]), 1.0)
    edge = chi2_quantile(FLAG_LEVEL, len(within)) / chi2_quantile(0.5, len(within))
    by_distance = 1 / np.maximum(distances / edge, 1.0) ** 2

    def scores_under(weights: Floats) -> Floats:
        return discriminant(z.T, classes, response.weighted(weights), len(labels)).linear.T

    limit, groups = -2 * np.log(1 - TUNING.level), screened.groups
    scores = scores_under(by_distance * screened.passed)
    agreeing = deviances(z, y, scores, labels) <= limit
    readmitted = (np.bincount(groups, agreeing - 0.5) > 0)[groups] & ~screened.miscoded
    weights = by_distance * (agreeing & (screened.passed | readmitted))
    for label in np.setdiff1d(labels, y[weights > 0]):  # no class is lost for being small
        weights = np.where(y == label, by_distance, weights)
    weights = _with_full_rank(z, weights, distances)
    weights = weights if response.keep is None else np.maximum(weights, response.keep)
    whitening = geometry.whitening(z, weights)
    mean_fit = DiscriminantFit(columns=columns, whitening=whitening, scores=scores, labels=labels)
    data = classical.classical_moments(x, response, weights)
    screening = _screening(mean_fit.diagnose(x, y), limit, weights, screened, len(z))
    return lambda k: replace(
        classical.solve_inverse(data, k), llf=np.nan, screening=screening, discriminant=mean_fit
    )


def _with_full_rank(z: Floats, weights: Floats, badness: Floats) -> Floats:
    if weights.all():
        return weights
    tame = geometry.not_gross(z, len(weights) // 2)
    return geometry.restore_rank(z, weights, np.where(tame, badness, np.inf))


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
