"""The default τ-SIR: the rule for outliers on a forward fit, and SIR on the rows that it keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.checks import require_rows
from robreg.estimators.core.columns import Columns, describe_columns
from robreg.estimators.core.cutoffs import chi2_quantile, predictive_quantile
from robreg.estimators.core.records import Screening
from robreg.estimators.outliers import gaps
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import make_loss
from robreg.estimators.outliers.rule import reasons_of
from robreg.estimators.outliers.starts import remoteness, within_classes
from robreg.estimators.sir import classical
from robreg.estimators.sir.dimension import Evidence, examine, spread_index
from robreg.estimators.sir.forward import LATTICES
from robreg.estimators.sir.judges import FLAG_LEVEL, ClassJudge, ForwardJudge, deviances
from robreg.estimators.sir.link import discriminant
from robreg.estimators.sir.search import Finished, Search, first_index
from robreg.estimators.sir.slicing import Response, make_regressors
from robreg.exceptions import DataError
from robreg.kernels.jit import Floats, Ints


@dataclass(frozen=True)
class ForwardPath:
    """The forward fits of `x`, (n, p), with K = 0, 1, 2, ..., each made once and when needed."""

    x: Floats
    response: Response
    efficiency: float
    breakdown: float
    _finished: dict[int, Finished] = field(default_factory=dict)
    _evidence: dict[int, Evidence] = field(default_factory=dict)

    @cached_property
    def _standardised(self) -> tuple[Floats, Columns, gaps.Fences]:
        return gaps.standardise_and_fence(self.x, self.response.y[:, None].copy())

    @cached_property
    def most(self) -> int:
        """The most directions that the predictors and the slices allow."""
        require_rows(len(self.x), self.x.shape[1], "TauSIR")
        return min(self.x.shape[1], make_regressors(self.response, self.x.shape[1]).count)

    @cached_property
    def _searches(self) -> dict[int, Search]:
        _, (z, _, fences) = self.most, self._standardised
        loss = make_loss(1, self.efficiency, self.breakdown).beside_mass_point(z[-1])
        return {1: first_index(z, fences, loss)}

    def finished(self, k: int) -> Finished:
        """Return the fit whose mean has `k` indices, and its model of the spread."""
        if k not in self._finished:
            nearest = max(known for known in self._searches if known <= max(k, 1))
            self._searches[k] = self._searches[nearest].with_directions(k)
            self._finished[k] = self._searches[k].finish(self.response.sample_weight)
        return self._finished[k]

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
        fit = self.finished(max(k, 1))[0]
        if k == 0:  # a constant would reject as outliers the very rows that one index explains
            model = fit.fitted.model
            flat = replace(
                fit.fitted, model=replace(model, axes=model.axes[:0], coefficients=np.zeros(1))
            )
            fit = replace(fit, fitted=flat, weights=np.sign(fit.weights), spread=None)
        found = examine(fit, units)
        return self._evidence.setdefault(k, found) if units is None else found

    def _improves(self, k: int) -> bool:
        """Tell whether `k` indices have a lower AIC than one fewer, at the scale of the fewer."""
        fewer, more, loss = self.finished(k - 1)[0], self.finished(k)[0], self._searches[1].loss
        before, after = (
            loss.total(replace(fewer, fitted=it.fitted).squares, fewer.scale, fewer.population)
            for it in (fewer, more)
        )
        return (before - after) / loss.unit > 2 * (more.fitted.df - fewer.fitted.df)

    def _ends_with_spread(self, k: int) -> bool:
        varies = k > 0 and self.finished(k)[1] is not None
        return varies and self._examine(k - 1).only_spread

    def fit(self, k: int, *, refine: bool = True) -> classical.SIRFit:
        """Return the fit with `k` directions: the forward fit's, or else SIR's on its rows."""
        if k > self.most:
            classical.require_directions(k, self.x.shape[1], make_regressors(self.response, 0))
        last_is_spread = self._ends_with_spread(k)
        best, spread = self.finished(k - last_is_spread)
        fitted, z = best.fitted, best.fitted.z
        if not fitted.model.axes.any(axis=1).all():
            raise DataError(
                f"n_components={k} is too many: the rows that fit vary in fewer directions."
            )
        weights = _with_full_rank(z[:-1], best.weights, best.squares)
        kept = weights > 0
        values = np.vstack([fitted.indices, z[-1] - fitted.residuals]).compress(kept, axis=1)
        judge = ForwardJudge(
            columns=self._standardised[1],
            model=fitted.model,
            whitening=geometry.whitening(z[:-1], kept),
            scale=best.scale,
            spread=spread,
            df=fitted.df,
            bounds=np.array([values.min(axis=1), values.max(axis=1)]),
            spread_index=spread_index(best) if last_is_spread else None,
            efficiency=self.efficiency,
            breakdown=self.breakdown,
            refined=refine,
            allowed=best.allowed,
        )
        data = classical.classical_moments(self.x, self.response, kept.astype(float))
        limit = predictive_quantile(FLAG_LEVEL, 1, np.count_nonzero(kept) - fitted.df)
        diagnostics, apart = judge.diagnose_standardised(z), self._searches[1].apart
        copies = np.asarray(~z.any(axis=0))
        fit = replace(
            classical.solve_inverse(data, k, judge.span if refine else None),
            llf=np.nan,
            screening=_screening(diagnostics, limit, weights, apart, len(z) - 1),
            forward=judge,
        )
        if 2 * np.count_nonzero(copies) <= len(copies):
            return fit
        point = judge.columns.first(len(z) - 1).exact_fit(np.eye(len(z))[1:], copies)
        return replace(fit, exact_fit=point)


def fit_classes(
    x: Floats, response: Response, breakdown: float
) -> Callable[[int], classical.SIRFit]:
    """Keep the rows whose class agrees with their place, and return what fits SIR to them, given K.

    A row is judged within its class, and counts for less the more remote it is there.
    """
    require_rows(len(x), x.shape[1], "TauSIR")
    make_regressors(response, x.shape[1])
    y, columns = response.y, describe_columns(x)
    (labels, classes), z = np.unique(y, return_inverse=True), columns.standardise(x)
    within = within_classes(z, y)
    apart = gaps.find_apart(within)
    remote = remoteness(within, apart.others, apart.fences.blur, breakdown)
    for label in labels:
        remote[y == label] /= max(np.median(remote[y == label]), 1.0)
    edge = chi2_quantile(FLAG_LEVEL, len(z)) / chi2_quantile(0.5, len(z))
    gentle = 1 / np.maximum(remote / edge, 1.0) ** 2

    def scores_under(weights: Floats) -> Floats:
        return discriminant(z.T, classes, response.weighted(weights), len(labels)).linear.T

    limit, allowed = -2 * np.log(1 - RULE.level), apart.others
    scores = scores_under(gentle * allowed)
    agreeing = deviances(z, y, scores, labels) <= limit
    for cluster in apart.clusters:
        allowed = allowed | cluster & (agreeing[cluster].mean() > 0.5)
    weights = gentle * (allowed & agreeing)
    for label in np.setdiff1d(labels, y[weights > 0]):  # no class is lost for being small
        weights = np.where(y == label, gentle, weights)
    weights = _with_full_rank(z, weights, remote)
    whitening = geometry.whitening(z, weights)
    judge = ClassJudge(columns=columns, whitening=whitening, scores=scores, labels=labels)
    data = classical.classical_moments(x, response, weights)
    screening = _screening(judge.diagnose(x, y), limit, weights, apart, len(z))
    return lambda k: replace(
        classical.solve_inverse(data, k), llf=np.nan, screening=screening, discriminant=judge
    )


def _with_full_rank(z: Floats, weights: Floats, badness: Floats) -> Floats:
    if weights.all():
        return weights
    tame = geometry.not_gross(z, len(weights) // 2)
    return geometry.restore_rank(z, weights, np.where(tame, badness, np.inf))


def _screening(
    diagnostics: dict[str, Floats], limit: float, weights: Floats, apart: gaps.Apart, p: int
) -> Screening:
    """Return the verdict. Leverage flags only a row further out than any that has weight."""
    leverage = diagnostics["leverage_distance"][weights > 0]
    usual = predictive_quantile(RULE.level, p, len(leverage) - 1) ** 0.5
    return Screening(
        cutoffs={
            "residual_distance": limit**0.5,
            "leverage_distance": max(usual, float(leverage.max()) * (1 + 1e-9)),
        },
        decisive=tuple(diagnostics),
        diagnostics=diagnostics,
        weights=weights,
        reasons=reasons_of(weights, apart),
    )
