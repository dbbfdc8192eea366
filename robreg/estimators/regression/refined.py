"""The default regressions: the rule in `estimators.outliers`, applied to least squares."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.estimators.core.columns import TIED_SHARE, summarise_columns
from robreg.estimators.core.cutoffs import LEVEL, chi2_quantile, consistency, reweighting_limit
from robreg.estimators.core.row_space import middle
from robreg.estimators.covariance.mcd import subset_size
from robreg.estimators.outliers import gaps, rule, starts
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss, make_loss
from robreg.estimators.outliers.rule import Candidate
from robreg.estimators.outliers.spread import (
    Features,
    combine,
    noisy_rows,
    size_trend,
    with_spread,
)
from robreg.estimators.regression.fitting import Regression, Verdict, fit_regression, trust_all
from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.estimators.regression.weighted import Data, Weighted
from robreg.kernels.jit import Flags, Floats

_CONVERGED = (1e-8, 300)
# MCD regression keeps a row up to this share of the bisquare's cutoff, in squared residuals.
KEPT_UP_TO = 0.5
_FEWEST_IN_LEVEL = 8


def fit_tau_regression(
    regression: Regression, efficiency: float = 0.95, breakdown: float = 0.5
) -> RegressionFit:
    """Fit with weights that fall smoothly to zero."""
    return fit_regression(
        regression, lambda data: _weigh(data, efficiency, breakdown), "TauRegression"
    )


def fit_mcd_regression(regression: Regression, support: float = 0.75) -> RegressionFit:
    """Fit by least squares on the rows that agree; at least `support` of those not set apart."""
    n, p = regression.x.shape
    if isinstance(support, int):
        support = subset_size(support, n, p + regression.y.shape[1]) / n

    def keep_or_drop(data: Data) -> Verdict:
        verdict = _weigh(data, 0.95, 1 - support)
        kept = (verdict.weights >= (1 - KEPT_UP_TO) ** 2).astype(float)
        return replace(verdict, weights=kept, mass=data.sample_weight)

    return fit_regression(regression, keep_or_drop if support < 1 else trust_all, "MCDRegression")


def _weigh(data: Data, efficiency: float, breakdown: float) -> Verdict:
    loss, full = _loss(data, efficiency, breakdown), replace(data, rank=None)
    best, apart, near = _search(full, loss)
    if loss.untied is not None and best.scale <= loss.least and not _has_levels(data):
        # The levels of a design are all fitted closely, and their blur would hide wrong values.
        found = _search(full, sharp := replace(loss, least=0.0))
        if loss.cutoff * found[0].scale < loss.least and middle(found[0].weights[~loss.untied]):
            (best, apart, near), loss = found, sharp
    best = rule.readmit(best, apart, best.fitted.refit, _misses, loss)
    if data.sample_weight is not None:
        best = rule.settle(replace(best, sample_weight=data.sample_weight), loss)
    # A level of a few rows cannot show the size of its errors.
    counts = np.array([np.count_nonzero(column != 0) for column in data.overall])
    features = Features(data.overall, counts >= max(_FEWEST_IN_LEVEL, data.p))
    best, spread = with_spread(best, features, loss, _noisy(best, near, apart, features))
    if data.rank is not None:
        best = with_rank(best, data, loss)
    best = rule.settle(best, loss, _CONVERGED)
    return Verdict(
        weights=best.weights,
        central=near & apart.others,
        mass=data.sample_weight,
        agreement=best.weights,
        fences=apart.fences,
        spread=spread,
        reasons=rule.reasons_of(best.weights, apart),
    )


def with_rank(full: Candidate[Weighted], data: Data, loss: Loss) -> Candidate[Weighted]:
    """Return the first step from a fit of full rank to one of the rank of `data`."""
    reduced = replace(
        full, fitted=replace(full.fitted, data=data).refit(full.weights * full.population)
    )
    return reduced.under(full.spread, loss)


def _noisy(
    best: Candidate[Weighted], near: Flags, apart: gaps.Apart, features: Features
) -> Flags | None:
    """Return the `near` rows that were rejected, if they look like part of a noisy group."""
    rejected = near & ~apart.leveraged & (best.weights == 0)
    if np.count_nonzero(rejected) <= 2:
        return None
    # Only where they gather, or outliers elsewhere would vouch for a one-sided group.
    lean = combine(size_trend(features, rejected.astype(float), best.population)[0], features)
    around = lean > lean[rejected].mean() / 2
    # A noisy group's few rows leave gaps, so a cluster of residuals is outlying only as a minority.
    if np.count_nonzero(rejected & around) < np.count_nonzero(best.weights[around]):
        around &= apart.others
    return noisy_rows(best.fitted.residuals(best.weights)[0], rejected & around)


def _loss(data: Data, efficiency: float, breakdown: float) -> Loss:
    """Return the loss, whose scale leaves out a mass point too small to be an exact fit."""
    loss, n = make_loss(data.q, efficiency, breakdown), data.z.shape[1]
    for response in data.z[data.p :]:
        own = loss.beside_mass_point(response)
        if own is not loss and np.count_nonzero(np.asarray(own.untied)) >= breakdown * (
            n - data.p - 1
        ):
            loss = own
    return loss


def _has_levels(data: Data) -> bool:
    """Tell whether a factor, or a tied predictor, could fit some levels of a count exactly."""
    if data.levels is not None:
        return True
    ties = summarise_columns(data.z[: data.p].T)[3]
    return bool((ties >= TIED_SHARE * data.z.shape[1]).any())


def _search(data: Data, loss: Loss) -> tuple[Candidate[Weighted], gaps.Apart, Flags]:
    """Return the best fit to the rows not set apart, those that are, and those `within_reach`."""
    x = data.z[: data.p]
    fences = data.fences or gaps.find_fences(x)
    tame = gaps.tame_rows(x, fences)
    plain = _median_fit(data, tame, tame, loss)
    apart = gaps.set_apart(x, plain.fitted.residuals(plain.weights), fences, tame)
    if (apart.others != tame).any():
        plain = _median_fit(data, apart.others, apart.others, loss)
    plain = rule.settle(plain, loss)
    remote = starts.remoteness(x, apart.others, apart.fences.blur, loss.breakdown)
    near, trust = within_reach(remote, apart.others, data.p), starts.safe_trust(remote)
    if data.levels is not None:  # a level's two rows are equally remote within it
        trust /= (1 + (trust < 1) * np.einsum("ji,ji->i", data.overall, data.overall)) ** 2
    safe = _median_fit(data, apart.others, trust, loss)
    # Residuals are smaller than errors, by half in a panel of two periods, and so is the cutoff.
    left = max(1 - safe.fitted.df / np.count_nonzero(apart.others), 0.1)
    rivals = rule.settle(safe, loss), plain
    return rule.best_of(rivals, replace(loss, cutoff=loss.cutoff * left)), apart, near


def _misses(it: Candidate[Weighted]) -> Floats:
    return rule.linear_misses(it, it.fitted.z[: it.fitted.data.p])


def _median_fit(data: Data, rows: Flags, trust: Floats | Flags, loss: Loss) -> Candidate[Weighted]:
    trust = trust * rows.astype(float)
    first = Weighted.under(data, trust / np.maximum(np.abs(data.z[data.p :]).max(axis=0), 1.0))
    return rule.start_from(first, rows, trust, loss)


def within_reach(remote: Floats, rows: Flags, p: int) -> Flags:
    """Return which rows' predictors are not outlying, given their `remoteness` from `rows`."""
    inner = rows & (remote <= 1 + 1e-9)
    n, h = int(np.count_nonzero(rows)), int(np.count_nonzero(inner))
    if p == 0 or h <= p + 1:
        return np.ones(len(rows), dtype=bool)
    limit = reweighting_limit(n, p, h) * chi2_quantile(RULE.level, p) / chi2_quantile(LEVEL, p)
    # Under their own covariance the inner rows' squares have mean p, unless they are blurred.
    unit = max(
        float(remote @ inner) / (h * p), 1 / (chi2_quantile(h / n, p) * consistency(h / n, p))
    )
    return remote <= limit * unit
