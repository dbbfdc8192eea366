"""The default regressions: `robust_fit` of a linear mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from robreg.core import geometry
from robreg.core.columns import TIED_SHARE, summarise_columns
from robreg.covariance.mcd import subset_size
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import residual_transform
from robreg.regression.fitting import (
    Data,
    Regression,
    RegressionFit,
    Weighting,
    equal_weights,
    fit_regression,
    residuals_of,
)
from robreg.robust.default import robust_fit
from robreg.robust.irls import EXACT_SCALE, Estimate, Loss, huber_start, make_loss
from robreg.robust.screening import find_fences, screen, standardise_and_fence
from robreg.robust.tuning import TUNING

# A level with less than this has only rejected rows, and uses no degree of freedom.
_NO_WEIGHT = 1e-6
# The effects of single levels converge long after the slopes, so their iterations stop here.
_ROUGHLY = 1e-3


def fit_tau_regression(
    regression: Regression, efficiency: float, breakdown: float
) -> RegressionFit:
    """Fit by `robust_fit`, which states the objective. The weights fall smoothly to zero."""
    weigh = partial(_bisquare_weights, efficiency=efficiency, breakdown=breakdown)
    return fit_regression(regression, weigh, "TauRegression")


def fit_mcd_regression(regression: Regression, support: float) -> RegressionFit:
    """Fit by least squares on the rows that `robust_fit` fits well.

    These are at least the share `support` of the rows that are not screened out.
    """
    n, p = regression.x.shape
    if isinstance(support, int):
        support = subset_size(support, n, p + regression.y.shape[1]) / n

    def weigh(data: Data) -> Weighting:
        found = _bisquare_weights(data, breakdown=1 - support)
        found.weights = (found.weights >= (1 - TUNING.hard_cutoff) ** 2).astype(float)
        return found

    return fit_regression(regression, weigh if support < 1 else equal_weights, "MCDRegression")


class LeastSquares:
    """A regression under row `weights`, (n,), as a `MeanFit`. The slopes may have a lower `rank`.

    Absorbed effects go on from the `last` residuals, (q, n). Beside them, the `distant` rows have
    their deleted residuals in `squares`.

    Attributes
    ----------
    z : ndarray, (k, n)
        The variables or, with effects, a rank or no intercept, the residuals.
    transform : ndarray, (q, 1 + k)
        Takes them to the whitened residuals.
    """

    def __init__(
        self,
        data: Data,
        weights: Floats,
        rank: int | None = None,
        distant: Ints | None = None,
        last: Floats | None = None,
    ) -> None:
        z = data.z
        p = data.p
        q = data.q
        constant = data.origin is None
        self.data, self.rank, self.distant, self.predictors = data, rank, distant, z[:p]
        self.df = 1.0 * constant + (p if rank is None else rank * (p + q - rank) / q)
        if data.levels:
            last = z[p:] if last is None else last
            z, _, totals = data.levels.demean(last, weights, z[:p], _ROUGHLY)
            self.df += np.count_nonzero(totals > _NO_WEIGHT) - data.levels.redundant - 1
        if rank is not None or not constant:
            z = residuals_of(data.z, data.solve(weights, rank)[0])
        self.z = z
        self.transform = np.empty((q, len(z) + 1))
        residual_transform(z, weights, constant, self.transform)
        self.squares = geometry.squared_distances(z, self.transform)
        if data.levels and distant is not None:
            self.squares[distant] /= (1 - np.diff(data.levels.edges).max() / len(weights)) ** 2

    def refit(self, weights: Floats) -> LeastSquares:
        """Return the fit under other weights."""
        return LeastSquares(self.data, weights, self.rank, self.distant, self.z)

    @property
    def variance_regressors(self) -> Floats:
        """The predictors, with the levels' medians left in, (p, n)."""
        return self.data.variance_regressors

    def prediction_errors(self, rows: Ints) -> Floats:
        """Return the whitened residuals of some rows, (q, m)."""
        return geometry.apply(self.transform, self.z.take(rows, axis=1))


def _bisquare_weights(data: Data, **tuning: float) -> Weighting:
    given = data.given
    model = _LinearMean(data, make_loss(data.q, **tuning))
    variance = None
    screened = model.screened
    if all(given.binary):
        weights = np.where(screened.miscoded, 0.0 if given.keep is None else given.keep, 1.0)
    else:
        estimate = robust_fit(model, model.loss, given.sample_weight, given.keep)
        weights, variance = estimate.weights, estimate.variance
    central = screened.inlying & screened.passed
    reasons = screened.reasons(0 * weights)
    return Weighting(weights, central, weights, data.fences, variance, reasons)


class _LinearMean:
    """A linear regression as a `MeanModel`, and its screening. The rows are chosen at full rank."""

    df_price = 0.0

    def __init__(self, data: Data, loss: Loss) -> None:
        self.data = data
        self.responses = data.z[data.p :]
        self.loss = _beside_ties(data, loss)
        self.tolerance = _ROUGHLY if data.levels else 1e-6
        z, fences, table = data.z[: data.p], data.fences, data.given.variables
        if table is not None:
            table = data.levels.polish(table)[0] if data.levels else table
            z, _, fences = standardise_and_fence(table.compress((table != table[0]).any(0), 1))
        # A binary response's rarer value would be taken for a cluster.
        pilot = None if all(data.given.binary) else self._pilot_residuals
        self.screened = screen(z, fences, pilot, loss.breakdown)

    def _first_fit(self, weights: Floats | Flags, distant: Ints | None = None) -> LeastSquares:
        sizes = np.abs(self.responses).max(axis=0, initial=1.0)
        return LeastSquares(self.data, weights / sizes, None, distant)

    def _pilot_residuals(self, rows: Flags) -> Floats:
        fit = huber_start(self._first_fit(rows), rows, rows, self.loss).fit
        self._pilot = None if self.data.levels else fit
        # Beside the residuals of a mass point, any others would look like a cluster.
        return geometry.apply(fit.transform, fit.z)[: None if self.loss.untied is None else 0]

    def starts(self) -> Iterator[tuple[LeastSquares, Floats | Flags]]:
        screened, distant = self.screened, None
        central, rows = screened.central_weights, screened.passed
        if self.data.levels:
            # A level's two rows are equally distant within it, so their overall place decides.
            central /= (1 + (central < 1) * np.square(self.data.variance_regressors).sum(0)) ** 2
            # A row draws its level's effect toward itself. Distant rows, which can do harm, are
            # therefore weighted by their deleted residual, as if the level did not have them.
            distant = np.flatnonzero(~screened.inlying)
        yield self._first_fit(central, distant), central
        del central
        same_rows = (rows | screened.wild).all()
        yield self._pilot if self._pilot and same_rows else self._first_fit(rows, distant), rows

    def restart(self, fit: LeastSquares, weights: Floats) -> LeastSquares:
        return fit.refit(weights)

    def final_form(self, estimate: Estimate[LeastSquares]) -> LeastSquares:
        fit, rank = estimate.fit, self.data.given.rank
        if rank is None or rank == min(self.data.p, self.data.q):
            return fit
        return LeastSquares(self.data, estimate.weights, rank, fit.distant)


def _beside_ties(data: Data, plain: Loss) -> Loss:
    """Adapt the loss to a value that many responses share."""
    x, loss = data.z[: data.p], plain
    # A median polish leaves a zero in each level of odd size.
    levels = int(data.levels.edges[-1]) - data.levels.redundant if data.levels else 0
    for y in data.z[data.p :]:
        tied = plain.beside_mass_point(y, levels)
        if tied.untied is not None and not _is_exact_fit(x, y, tied.untied, loss.breakdown):
            loss = tied
    if loss is plain or levels or (summarise_columns(x.T)[3] >= TIED_SHARE * x.shape[1]).any():
        return loss
    # Only factors can fit several values of a count exactly. Continuous predictors that fit the
    # levels of a design closely should not have wrong values hidden by the jitter.
    return replace(loss, least=EXACT_SCALE)


def _is_exact_fit(x: Floats, y: Floats, untied: Flags, breakdown: float) -> bool:
    """Tell whether the tied rows outvote the others, and are far from them or copies of one row."""
    if np.count_nonzero(untied) >= breakdown * (len(y) - len(x) - 1):
        return False
    far = find_fences(y[None, untied]).distance(y[None, ~untied])[0] > 1
    return bool(far or (len(x) and not np.ptp(x[:, ~untied], axis=1).any()))
