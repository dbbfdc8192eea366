"""Iteratively reweighted least squares under Tukey's bisquare, for any model of the mean.

The scale s solves Σ wᵢ (rᵢ² - κ s²) = 0 under the robustness weights wᵢ, with an allowance for the
degrees of freedom. This is the design-adaptive scale of Koller and Stahel (2011) with one leverage
for all rows. Rejected rows do not inflate it, as they do an M-scale or a τ-scale.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np

from robreg.core.columns import TIED_SHARE, summarise_columns
from robreg.core.cutoffs import chi2_grid, chi2_quantile
from robreg.kernels import irls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.robust.screening import find_fences
from robreg.robust.tuning import TUNING
from robreg.robust.variance import VarianceFunction

# A squared scale, in standardised units, at which a fit is exact.
EXACT_SCALE = 1e-24

_Self = TypeVar("_Self", bound="MeanFit")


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

    def refit(self: _Self, weights: Floats) -> _Self:
        """Return the fit under new row weights, (n,), or a step toward it."""


AnyFit = TypeVar("AnyFit", bound=MeanFit)


@dataclass(frozen=True, kw_only=True)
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
        if count == len(y) or count - exempt <= max(
            TIED_SHARE * (len(y) - exempt), TUNING.least_group
        ):
            return self
        jitter = find_fences(y[None, y != mode]).jitter[0]
        return replace(self, untied=y != mode, least=max(float(jitter), self.least))

    def counted(self, rows: Flags) -> Floats:
        """Return 1 for those of `rows`, (n,), that inform the scale, and else 0."""
        if self.untied is not None and (rows & self.untied).any():
            rows = rows & self.untied
        return rows.astype(float)

    def total(self, squares: Floats, scale: float, prior: Flags | Floats) -> float:
        """Return the loss, summed under `prior`, (n,). Near zero it is `squares` over `scale`."""
        limit = self.cutoff * scale
        return kernels.total_loss(squares, prior.astype(float), limit) * self.cutoff / 3


@lru_cache
def make_loss(q: int, efficiency: float = 0.95, breakdown: float = 0.5) -> Loss:
    """Return the loss that has this efficiency at normal errors in `q` dimensions."""
    squares, chances = chi2_grid(q)
    low, high = float(q), 1e4 * q
    while high > low * (1 + 1e-12):
        cutoff = (low * high) ** 0.5
        weights = np.maximum(1 - squares / cutoff, 0.0) ** 2
        moment = chances * weights * squares
        short = moment.sum() ** 2 < efficiency * q * (moment @ weights)
        low, high = (cutoff, high) if short else (low, cutoff)
    consistency = float(moment.sum() / (chances @ weights))
    return Loss(q=q, cutoff=cutoff, consistency=consistency, breakdown=breakdown)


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
    fit: AnyFit, admitted: Flags, weights: Floats | Flags, loss: Loss
) -> Estimate[AnyFit]:
    """Take a first fit toward least absolute deviations, under fixed row `weights`, (n,).

    That loss is convex, so outliers in the response leave it no second minimum.
    """
    prior, counted = np.maximum(weights, 1e-300, dtype=float) * admitted, loss.counted(admitted)
    quantile, corner = chi2_quantile(1 - loss.breakdown, loss.q), np.inf
    bounds = loss.breakdown, loss.least * quantile
    for _ in range(TUNING.most_steps):
        working, last = np.empty(len(prior)), corner
        corner = kernels.huber_step(fit.squares, prior, counted, bounds, fit.df, working)
        if corner > (1 - TUNING.tolerance) * last:
            break
        fit = fit.refit(working)
    scale = corner / quantile
    bisquare = np.maximum(1 - fit.squares / (loss.cutoff * scale), 0.0) ** 2
    return Estimate(fit, admitted, bisquare * admitted, scale)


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
    fit, sizes, weights = start.fit, start.sizes, start.weights.copy()
    admitted, counted = start.admitted, loss.counted(start.admitted)
    precision = None if sizes is None else sizes**-2.0
    if keep is not None:
        admitted, counted = admitted | keep, counted * ~keep
        precision = np.where(keep, 0.0, 1.0 if precision is None else precision)
    prior = admitted.astype(float) if sample_weight is None else admitted * sample_weight
    constants = loss.cutoff, loss.consistency, loss.breakdown, loss.least, TUNING.hard_cutoff
    variance = start.variance
    del start  # frees its arrays, unless the caller holds them
    for step in range(TUNING.most_steps + 1):
        squares = fit.squares if precision is None else fit.squares * precision
        working = np.empty(len(prior))
        scale, change = kernels.bisquare_step(
            squares, prior, counted, constants, fit.df + TUNING.lost_df, weights, working
        )
        if (step and change < tolerance) or step == TUNING.most_steps:
            break
        fit = fit.refit(working)
    return Estimate(fit, admitted, weights, scale, variance, sizes)
