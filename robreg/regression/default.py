"""The default regressions: `robust_fit` of a linear mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robreg.core.columns import TIED_SHARE, summarise_columns
from robreg.covariance.mcd import subset_size
from robreg.kernels.jit import Flags, Floats
from robreg.regression.fitting import Regression, Weighting, fit_regression, trust_all
from robreg.regression.linear_fit import RegressionFit
from robreg.regression.weighted import Data, LeastSquares
from robreg.robust.default import robust_fit
from robreg.robust.irls import EXACT_SCALE, Estimate, Loss, huber_start, make_loss
from robreg.robust.screening import Fences, Screen, find_fences, screen
from robreg.robust.tuning import TUNING


def fit_tau_regression(
    regression: Regression, efficiency: float = 0.95, breakdown: float = 0.5
) -> RegressionFit:
    """Fit by `robust_fit`, with weights that fall smoothly to zero."""
    return fit_regression(
        regression, lambda data: _bisquare_weights(data, efficiency, breakdown), "TauRegression"
    )


def fit_mcd_regression(regression: Regression, support: float = 0.75) -> RegressionFit:
    """Fit by least squares on the rows that `robust_fit` fits well.

    These are at least the share `support` of the rows that are not screened out.
    """
    n, p = regression.x.shape
    if isinstance(support, int):
        support = subset_size(support, n, p + regression.y.shape[1]) / n

    def keep_or_drop(data: Data) -> Weighting:
        smooth = _bisquare_weights(data, breakdown=1 - support)
        kept = smooth.weights >= (1 - TUNING.hard_cutoff) ** 2
        return replace(smooth, weights=kept.astype(float))

    return fit_regression(regression, keep_or_drop if support < 1 else trust_all, "MCDRegression")


def _bisquare_weights(data: Data, efficiency: float = 0.95, breakdown: float = 0.5) -> Weighting:
    fences = data.fences or find_fences(data.z[: data.p])
    data = replace(data, fences=fences)
    if data.binary:
        # The rarer value would be taken for outliers, so only the predictors are screened.
        screened, variance = screen(*_screened_variables(data), None, breakdown), None
        kept = ~screened.miscoded if data.keep is None else ~screened.miscoded | data.keep
        weights = kept.astype(float)
    else:
        loss = _loss_for(data, make_loss(data.q, efficiency, breakdown))
        estimate, screened = robust_fit(
            _LinearMean(data, loss), loss, data.sample_weight, data.keep
        )
        weights, variance = estimate.weights, estimate.variance
    return Weighting(
        weights=weights,
        central=screened.inlying & screened.passed,
        bisquare=weights,
        fences=fences,
        variance=variance,
        reasons=screened.reasons(weights),
    )


def _screened_variables(data: Data) -> tuple[Floats, Fences]:
    if data.variables is None and data.fences is not None:
        return data.z[: data.p], data.fences
    variables = data.z[: data.p] if data.variables is None else data.variables
    return variables, find_fences(variables)


class _LinearMean:
    """A linear regression as a `MeanModel`. The rows are chosen at full rank."""

    df_price, tolerance = 0.0, 1e-6

    def __init__(self, data: Data, loss: Loss) -> None:
        self.responses, self._rank, self._loss = data.z[data.p :], data.rank, loss
        self._data = replace(data, rank=None)

    def screen(self) -> Screen:
        return screen(*_screened_variables(self._data), self._pilot_residuals, self._loss.breakdown)

    def _pilot_residuals(self, rows: Flags) -> Floats:
        self._pilot = huber_start(self._first_fit(rows), rows, rows, self._loss)
        # Beside the residuals of a mass point, any others would look like a cluster.
        return self._pilot.fit.residuals if self._loss.untied is None else self.responses[:0]

    def _first_fit(self, weights: Floats | Flags) -> LeastSquares:
        sizes = np.maximum(np.abs(self.responses).max(axis=0), 1.0)
        return LeastSquares.under(self._data, weights / sizes)

    def starts(self, screened: Screen) -> Iterator[tuple[LeastSquares, Floats | Flags]]:
        data, central, rows = self._data, screened.central_weights, screened.passed
        if data.levels is not None:
            # A level's two rows are equally distant within it, so their overall place decides.
            central /= (1 + (central < 1) * np.einsum("ji,ji->i", data.overall, data.overall)) ** 2
            # A row draws its level's effect toward itself. Distant rows, which can do harm, are
            # therefore judged by their deleted residual, as if the level did not have them.
            left = 1 - np.diff(data.levels.edges).max() / len(rows)
            self._data = replace(data, inflation=np.where(screened.inlying, 1.0, left**-2.0))
        yield self._first_fit(central), central
        unchanged = data.levels is None and (rows == self._pilot.admitted).all()
        yield self._pilot.fit if unchanged else self._first_fit(rows), rows

    def restart(self, fit: LeastSquares, weights: Floats) -> LeastSquares:
        return fit.refit(weights)

    def final_form(self, estimate: Estimate[LeastSquares]) -> LeastSquares:
        return estimate.fit if self._rank is None else estimate.fit.of_rank(self._rank)


def _loss_for(data: Data, loss: Loss) -> Loss:
    """Adapt the loss to a value that many responses share."""
    x, n = data.z[: data.p], data.z.shape[1]
    # A median polish leaves a zero in each level of odd size.
    levels = 0 if data.levels is None else int(data.levels.edges[-1]) - data.levels.redundant
    plain = loss
    for y in data.z[data.p :]:
        tied = plain.beside_mass_point(y, levels)
        if tied.untied is not None and not _is_exact_fit(x, y, tied.untied, loss.breakdown):
            loss = tied
    if loss is plain or levels or (summarise_columns(x.T)[3] >= TIED_SHARE * n).any():
        return loss
    # Only factors can fit several values of a count exactly. Continuous predictors that fit the
    # levels of a design closely should not have wrong values hidden by the jitter.
    return replace(loss, least=EXACT_SCALE)


def _is_exact_fit(x: Floats, y: Floats, untied: Flags, breakdown: float) -> bool:
    """Tell whether the tied rows outvote the others, and are far from them or copies of one row."""
    if np.count_nonzero(untied) >= breakdown * (len(y) - len(x) - 1):
        return False
    far = find_fences(y[None, untied]).distance(y[None, ~untied][:, :1])[0] > 1
    return bool(far or (len(x) and not np.ptp(x[:, ~untied], axis=1).any()))
