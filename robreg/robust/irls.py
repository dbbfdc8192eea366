"""Iteratively reweighted least squares under Tukey's bisquare, for any model of the mean.

The scale s solves Σ wᵢ (rᵢ² - κ s²) = 0 under the robustness weights wᵢ, with an allowance for the
degrees of freedom. This is the design-adaptive scale of Koller and Stahel (2011) with one leverage
for all rows. Rejected rows do not inflate it, as they do an M-scale or a τ-scale.

Under heteroskedasticity the residuals are first divided by a variance function. The absolute
residuals are regressed on the predictors (Glejser, 1969), and then on a quadratic in the index
that this gives. Neither step depends on how the predictors are coded.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np

from robreg.core import geometry
from robreg.core.columns import TIED_SHARE, summarise_columns
from robreg.core.cutoffs import chi2_grid, chi2_quantile
from robreg.core.row_space import high_median
from robreg.kernels import irls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.screening import find_fences
from robreg.robust.tuning import TUNING

# A squared scale, in standardised units, at which a fit is exact.
EXACT_SCALE = 1e-24

AnyFit = TypeVar("AnyFit", bound="MeanFit")


class MeanFit(Protocol):
    """A model of the mean, fitted by weighted least squares."""

    @property
    def squares(self) -> Floats:
        """Each row's squared residual, (n,); for several, under a scatter of determinant 1."""

    @property
    def df(self) -> float:
        """The degrees of freedom used."""

    @property
    def predictors(self) -> Floats:
        """The variables in which leverage is measured, (p, n)."""

    @property
    def variance_regressors(self) -> Floats:
        """The variables on which the size of the errors may depend, (r, n)."""

    def prediction_errors(self, rows: Ints) -> Floats:
        """Return some rows' residuals, (q, m), whitened as for `squares`."""

    def refit(self: AnyFit, weights: Floats) -> AnyFit:
        """Return the fit under new row weights, (n,), or a step toward it."""


@dataclass(frozen=True)
class Loss:
    """The bisquare loss for residuals in q dimensions. Residuals and scales are all squared.

    Attributes
    ----------
    q : int
    cutoff : float
        The residual, over the scale, from which a row has no weight.
    consistency : float
        The κ of the scale's equation: the weighted mean of normal residuals.
    breakdown : float
        The scale never falls so low that more than this share of the rows is rejected.
    untied : ndarray of bool, (n,), or None
        If given, only these rows inform the scale; see `beside_mass_point`.
    least : float
        The scale never falls below this.
    """

    q: int
    cutoff: float
    consistency: float
    breakdown: float
    untied: Flags | None = None
    least: float = EXACT_SCALE

    def beside_mass_point(self, y: Floats, exempt: int = 0) -> Loss:
        """Return the loss whose scale leaves out the commonest value of `y`, (n,), if it is common.

        A constant fits those rows exactly, so they would shrink the scale onto themselves. Counts
        have further common values, so the scale is also at least the others' jitter. `y` is in
        the units of the residuals, and `exempt` rows share the value by construction.
        """
        mode, count = summarise_columns(y[:, None])[2:4, 0]
        if max(TIED_SHARE * (len(y) - exempt), TUNING.least_group) + exempt < count < len(y):
            jitter = find_fences(y[None, y != mode]).jitter[0]
            return replace(self, untied=y != mode, least=max(jitter, self.least))
        return self

    def counted(self, rows: Flags) -> Flags:
        """Return those of `rows`, (n,), that inform the scale."""
        return rows if self.untied is None or not self.untied[rows].any() else rows & self.untied

    def _complement(self, squares: Floats, scale: float) -> Floats:
        """Return 1 - t² / c², or 0 beyond the cutoff. Its square is the weight."""
        return np.maximum(1 - squares / (self.cutoff * scale), 0.0)

    def total(self, squares: Floats, scale: float, prior: Flags | Floats) -> float:
        """Return the loss, summed under `prior`, (n,). Near zero it is `squares` over `scale`."""
        rest = self._complement(squares, scale)
        return float(prior @ (1 - rest**2 * rest)) * self.cutoff / 3


@lru_cache
def make_loss(q: int, efficiency: float = 0.95, breakdown: float = 0.5) -> Loss:
    """Return the loss that has this efficiency at normal errors in `q` dimensions."""
    squares, chances = chi2_grid(q)
    low, high = float(q), 4 * q / (1 - efficiency)
    while high > low * (1 + 1e-12):
        cutoff = (low + high) / 2
        weights = np.maximum(1 - squares / cutoff, 0.0) ** 2
        moment = chances * weights * squares
        short = moment.sum() ** 2 < efficiency * q * (moment @ weights)
        low, high = (cutoff, high) if short else (low, cutoff)
    return Loss(q, cutoff, moment.sum() / (chances @ weights), breakdown)


@dataclass(frozen=True)
class VarianceFunction:
    """The size of the errors, over the median row's, as a quadratic in one linear index.

    Attributes
    ----------
    index : ndarray, (1 + r,)
        The coefficients of the standardised regressors, a constant first.
    bounds : ndarray, (2,)
        The range of the index among the rows that had weight. Beyond it the size is constant.
    quadratic : ndarray, (3,)
        The coefficients of the index's powers 0, 1 and 2.
    """

    index: Floats
    bounds: Floats
    quadratic: Floats

    def sizes(self, regressors: Floats) -> Floats:
        """Return the size of the errors, (n,), of rows with these `regressors`, (r, n)."""
        index = geometry.apply(self.index, regressors).clip(*self.bounds)
        constant, slope, curvature = self.quadratic
        return np.maximum(constant + index * (slope + curvature * index), TUNING.least_size)


@dataclass(frozen=True)
class Estimate(Generic[AnyFit]):
    """A fit of the mean, with its robustness weights.

    Attributes
    ----------
    fit : MeanFit
    admitted : ndarray of bool, (n,)
        The rows that are not screened out.
    weights : ndarray, (n,)
        From 0 to 1.
    scale : float
        The squared size of the errors of the median row.
    variance : VarianceFunction or None
    sizes : ndarray, (n,), or None
        Its values. They standardise the residuals, and do not enter the least squares.
    """

    fit: AnyFit
    admitted: Flags
    weights: Floats
    scale: float
    variance: VarianceFunction | None = None
    sizes: Floats | None = None

    @property
    def squares(self) -> Floats:
        """The squared residuals, over the squared `sizes`."""
        return self.fit.squares if self.sizes is None else self.fit.squares / self.sizes**2


def huber_start(
    fit: AnyFit, admitted: Flags, prior: Floats | Flags, loss: Loss
) -> Estimate[AnyFit]:
    """Take a first fit toward least absolute deviations, under fixed row weights `prior`, (n,).

    That loss is convex, so outliers in the response leave it no second minimum.
    """
    quantile = chi2_quantile(1 - loss.breakdown, loss.q)
    corner = np.inf
    rows = (admitted, loss.counted(admitted))
    least = loss.least * quantile
    for _ in range(TUNING.most_steps):
        weights = np.multiply(prior, admitted, dtype=float)
        last = corner
        corner = kernels.huber_step(fit.squares, rows, least, loss.breakdown, fit.df, weights)
        if corner > (1 - TUNING.tolerance) * last:
            break
        fit = fit.refit(weights)
    weights = loss._complement(fit.squares, corner / quantile) ** 2 * admitted
    return Estimate(fit, admitted, weights, corner / quantile)


def irls(
    start: Estimate[AnyFit],
    loss: Loss,
    tolerance: float = 1e-2,
    sample_weight: Floats | None = None,
    keep: Flags | None = None,
) -> Estimate[AnyFit]:
    """Alternate the scale, the weights and the fit, until the weights change by `tolerance`.

    A `sample_weight` enters only the least squares. Heavy rows are fitted closely, so in the scale
    it would shrink it. Rows to `keep` have weight 1, and no part in the scale.
    """
    fit, admitted, weights = start.fit, start.admitted, start.weights
    variance, sizes = start.variance, start.sizes
    del start  # frees its arrays, unless the caller holds them
    counted = loss.counted(admitted)
    variances = None if sizes is None else sizes**2
    if keep is not None:
        admitted = admitted | keep
        counted = counted & ~keep
        variances = np.where(keep, np.inf, 1.0 if variances is None else variances)
    constants = loss.cutoff, loss.consistency, loss.breakdown, loss.least, TUNING.hard_cutoff
    for step in range(TUNING.most_steps + 1):
        squares = fit.squares if variances is None else fit.squares / variances
        last, weights = weights, np.empty(len(weights))
        scale, change = kernels.bisquare_step(
            squares, (admitted, counted), constants, fit.df + TUNING.lost_df, last, weights
        )
        del squares, last
        if (step and change < tolerance) or step == TUNING.most_steps:
            break
        fit = fit.refit(weights if sample_weight is None else weights * sample_weight)
    weights *= weights > kernels.TRACE
    return Estimate(fit, admitted, weights, scale, variance, sizes)


def glejser(regressors: Floats, absolute: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Regress the `absolute` residuals, (n,), on a constant and `regressors`, (r, n).

    Returns the coefficients on the whitened regressors, (1 + r,), and the transform that whitens.
    """
    transform = geometry.factorise(geometry.moments_of(regressors, weights))[1]
    weighted = weights * absolute
    sums = np.concatenate([[weighted.sum()], regressors @ weighted])
    return transform @ sums / weights.sum(), transform


def is_heteroskedastic(regressors: Floats, absolute: Floats, weights: Floats) -> bool:
    """Test `glejser`'s slopes by n R², which needs no normal errors (Koenker, 1981).

    A large table makes any slope significant, so the fitted sizes must also vary enough to matter.
    """
    count = weights.sum()
    if not 0 < len(regressors) <= count / TUNING.rows_per_coefficient - 1:
        return False
    white, transform = glejser(regressors, absolute, weights)
    explained = white[1:] @ white[1:]
    total = weights @ absolute**2 / count - white[0] ** 2
    limit = chi2_quantile(TUNING.level, np.count_nonzero(transform.diagonal()) - 1)
    return bool(explained > max(limit * total / count, (TUNING.tolerance / 2 * white[0]) ** 2))


def fit_variance_function(
    regressors: Floats, absolute: Floats, weights: Floats
) -> tuple[VarianceFunction, Floats]:
    """Fit the variance function to the `absolute` residuals, (n,), and return its sizes too."""
    white, transform = glejser(regressors, absolute, weights)
    slopes = white[1:] @ transform[1:] / (np.sqrt(white[1:] @ white[1:]) + 1e-300)
    index = geometry.apply(slopes, regressors)
    rows = weights > 0
    bounds = np.array([(own := index[rows]).min(), own.max()])
    index = index.clip(*bounds)
    powers = np.array([index, index**2])
    quadratic = np.matmul(*glejser(powers, absolute, weights))
    fitted = geometry.apply(quadratic, powers)
    typical = high_median(fitted[rows])
    factor = 1 / typical if typical > 0 else 0.0
    function = VarianceFunction(slopes, bounds, quadratic * factor)
    return function, np.maximum(fitted * factor, TUNING.least_size)
