"""The default robust fit of a mean function: screen, starts, IRLS, readmit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from robreg.core import geometry
from robreg.core.cutoffs import predictive_quantile
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.irls import (
    EXACT_SCALE,
    AnyFit,
    Estimate,
    Loss,
    fit_variance_function,
    huber_start,
    irls,
    is_heteroskedastic,
)
from robreg.robust.screening import Screen, group_medians
from robreg.robust.tuning import TUNING


class MeanModel(Protocol[AnyFit]):
    """What `robust_fit` needs of a model.

    Attributes
    ----------
    responses : ndarray, (q, n)
    screened : Screen
        Of the user's variables, together with the responses or a pilot fit's residuals.
    df_price : float
        What a degree of freedom adds to the loss when starts are compared.
    tolerance : float
        On the change in the weights of the final fit.
    """

    responses: Floats
    screened: Screen
    df_price: float
    tolerance: float

    def starts(self) -> Iterable[tuple[AnyFit, Floats | Flags]]:
        """Yield first fits, the safest first, each with the weights of its rows."""

    def restart(self, fit: AnyFit, weights: Floats) -> AnyFit:
        """Fit anew under weights that take in rows which `fit` did not have."""

    def final_form(self, estimate: Estimate[AnyFit]) -> AnyFit:
        """Return the fit under any restriction that holds only once the rows are chosen."""


def robust_fit(
    model: MeanModel[AnyFit],
    loss: Loss,
    sample_weight: Floats | None = None,
    keep: Flags | None = None,
) -> Estimate[AnyFit]:
    """Minimise Σ ρ(rᵢ / (s σᵢ)) σᵢ² over the admitted rows, at fixed scale s and sizes σᵢ.

    ρ is Tukey's bisquare. The factor σᵢ² makes the solution weighted least squares under the
    robustness weights alone, so that it estimates what least squares does. As in MM-estimation
    (Yohai, 1987) the minimum is the local one that a resistant start leads to. The rows are chosen
    without `sample_weight` and `keep`, so that a heavy outlier cannot choose them.
    """
    starts = (
        irls(huber_start(fit, model.screened.passed, weights, loss), loss)
        for fit, weights in model.starts()
    )
    estimate = least_loss(list(starts), loss, model.df_price)
    estimate = allow_for_heteroskedasticity(estimate, loss, model.screened)
    estimate = readmit(estimate, loss, model)
    estimate = replace(estimate, fit=model.final_form(estimate))
    return irls(estimate, loss, model.tolerance, sample_weight, keep)


def least_loss(rivals: list[Estimate[AnyFit]], loss: Loss, df_price: float) -> Estimate[AnyFit]:
    """Return the estimate of least loss at the least of their scales; of equals, the first."""
    rows, df = rivals[0].admitted, rivals[0].fit.df
    # Residuals are smaller than errors, by half in a panel of two periods.
    scale = min(it.scale for it in rivals) * max(1 - df / rows.sum(), 1 / len(rows))
    totals = [loss.total(it.fit.squares, scale, rows) + df_price * it.fit.df for it in rivals]
    return next(it for it, total in zip(rivals, totals, strict=True) if total <= min(totals) + 1e-6)


def allow_for_heteroskedasticity(
    estimate: Estimate[AnyFit], loss: Loss, screened: Screen | None = None
) -> Estimate[AnyFit]:
    """Alternate the variance function and IRLS, if the size of the errors clearly varies.

    A noisy group may have lost most of its rows, and with them the evidence of its noise. So the
    first step counts such rows too, at the cutoff.
    """
    if estimate.scale <= 2 * EXACT_SCALE:
        return estimate
    leverage = screened.leverage_weights if screened else 1.0
    rows = estimate.weights > 0
    absolute = np.minimum(estimate.fit.squares, loss.cutoff * estimate.scale) ** 0.5
    regressors, largest = estimate.fit.variance_regressors, 1.0
    if screened:
        rows[_rejected_as_noise(estimate, regressors, screened)] = True
    weights = np.where(loss.counted(rows), leverage, 0.0)
    if not is_heteroskedastic(regressors, absolute, weights):
        return estimate
    estimate = replace(estimate, admitted=estimate.admitted | rows)
    prior = loss.counted(estimate.admitted) * leverage
    for _ in range(TUNING.most_steps):
        variance, sizes = fit_variance_function(regressors, absolute, weights)
        estimate = irls(replace(estimate, variance=variance, sizes=sizes), loss, np.inf)  # one step
        last, largest = largest, sizes.max()
        if abs(largest - last) < TUNING.tolerance * last:
            break
        regressors = estimate.fit.variance_regressors
        absolute = np.sqrt(estimate.fit.squares)
        weights = estimate.weights * prior
    return estimate


def _rejected_as_noise(estimate: Estimate[AnyFit], regressors: Floats, screened: Screen) -> Ints:
    """Return the rejected rows that look like noise: scattered, and on both sides of the fit.

    Both sides must occur at the same `regressors`, or a cluster above the fit would pass for noise
    beside a few sound rows below it elsewhere.
    """
    rows = np.flatnonzero((estimate.weights == 0) & screened.inlying)
    if len(rows) < TUNING.least_group:
        return rows[:0]
    errors = estimate.fit.prediction_errors(rows)[:1]
    groups = screened.groups[rows]
    deviations = group_medians(np.abs(errors - group_medians(errors, groups)), groups)[0]
    scattered = (groups == 0) | (deviations >= TUNING.separation / 2 * estimate.scale**0.5)
    rows = rows[scattered]
    above = errors[0, scattered] > 0
    sides = np.array([above, ~above])
    counts = sides.sum(axis=1, keepdims=True)
    if counts.min() <= TUNING.other_side / 2 * len(rows):
        return rows[:0]
    white = geometry.apply(geometry.whitening(regressors, screened.inlying), regressors[:, rows])
    # Up to a factor, the linear probabilities of being rejected above the fit, and below it.
    rates = counts + sides @ white.T @ white
    return rows[rates.min(axis=0) >= TUNING.other_side * np.abs(rates).sum(axis=0)]


def readmit(estimate: Estimate[AnyFit], loss: Loss, model: MeanModel[AnyFit]) -> Estimate[AnyFit]:
    """Readmit the groups that pass `predictive_check`, and refit.

    Clusters change what the fit predicts, so they come first, until no more pass. The wild rows
    follow, with any row of a refused group that passes by itself.
    """
    screened, last = model.screened, False
    while not last and len(out := np.flatnonzero(~estimate.admitted)):
        in_group, by_itself = predictive_check(estimate, out, screened, model.responses)
        chosen = in_group & ~screened.wild[out]
        if last := not chosen.any():
            chosen = in_group | by_itself & ~screened.miscoded[out]
        if chosen.any():
            admitted = estimate.admitted.copy()
            weights = estimate.weights.copy()
            admitted[out[chosen]] = weights[out[chosen]] = True
            fit = model.restart(estimate.fit, weights)
            if last and estimate.sizes is None and by_itself[chosen].all():
                # Rows that pass one by one bring no outliers along, and need no new start.
                return Estimate(fit, admitted, weights, estimate.scale)
            estimate = irls(huber_start(fit, admitted, weights, loss), loss)
            estimate = allow_for_heteroskedasticity(estimate, loss, screened)
    return estimate


def predictive_check(
    estimate: Estimate[AnyFit], rows: Ints, screened: Screen, responses: Floats
) -> Iterator[Flags]:
    """Tell whether screened-out `rows` are likelier under the fit's prediction than as faults.

    A group passes or fails with its median row. The prediction's variance has two parts. The
    group's own error is at least a typical row's, and more for a large share of the table. The
    fit's error grows with the distance, and for a large group does not vanish as the table grows.

    A response is wrong if it lies beyond the `TUNING.level` quantile of that distribution. A wild
    cell is wrong if the response is likelier with no predictors at all: nothing can disagree with
    a prediction at -9999, but its density is low.

    Yields
    ------
    in_group, by_itself : ndarray of bool, (m,)
        Whether each row's group passes, and then whether the row passes as a group of one.
    """
    fit, weights, x = estimate.fit, estimate.weights, estimate.fit.predictors
    distances = geometry.squared_distances(x.take(rows, 1), geometry.whitening(x, weights, 1e-10))
    errors = fit.prediction_errors(rows)
    count = weights.sum()
    n = len(weights)
    own: Floats | float = estimate.scale
    typical = estimate.scale
    if (sizes := estimate.sizes) is not None:
        own = own * sizes[rows] ** 2
        typical = typical * (weights @ sizes**2) / count
    limit = predictive_quantile(TUNING.level, len(errors), count - fit.df)
    factor, transform = geometry.factorise(geometry.moments_of(responses, weights))
    marginal = geometry.squared_distances(responses.take(rows, 1), transform[1:])
    marginal += np.log(factor.diagonal() ** 2 + EXACT_SCALE).sum()
    marginal[~screened.miscoded[rows]] = np.inf
    for groups in (screened.groups[rows], None):
        members = 1 if groups is None else np.bincount(groups)[groups]
        of_group = np.maximum(own / members, typical / (1 - members / n) ** 2)
        of_fit = typical * (1 / count + 1 / (TUNING.extrapolation_rows + 2 * n / members))
        values = np.array([of_group + of_fit * distances, marginal, *errors])
        values = values if groups is None else group_medians(values, groups)
        variance = values[0]
        squares = np.square(values[2:]).sum(axis=0)
        yield squares / variance <= np.minimum(limit, values[1] - len(errors) * np.log(variance))
