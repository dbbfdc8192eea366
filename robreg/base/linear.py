"""What the results of the regressions and of PLS share: a linear rule, and its predictions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from robreg import options
from robreg.base.labels import Labelled, Matrix, Vector, for_rows
from robreg.base.model import Model
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts
from robreg.base.supervised import Equation, SupervisedResults
from robreg.data.design import Rows
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats
from robreg.regression.identification import find_relations


class LinearResults(SupervisedResults):
    """Results that predict ``intercept + exog @ coef``."""

    get_prediction: Callable[..., Prediction]  # of `PredictionIntervals`

    _first_name = "Intercept"

    @property
    def equation_names(self) -> list[str]:
        """The names of the responses."""
        return self._sample.endog.names

    @property
    def _outputs(self) -> pd.Index:
        """The labels of what the linear rule predicts."""
        return self._sample.endog.index

    @property
    def _estimate(self) -> Floats:
        return np.column_stack([*[self._fit.intercept] * self._leading, self._fit.coef.T])

    @property
    def coef(self) -> Matrix:
        """The slopes in the units of the data, (p, q). NaN if not estimable."""
        return self._by_predictor(self._fit.coef, self._outputs)

    @property
    def intercept(self) -> Vector:
        """The intercepts, (q,)."""
        return self._label(self._fit.intercept, self._outputs, "Intercept")

    @property
    def residual_cov(self) -> Matrix:
        """The covariance matrix of the errors, (q, q)."""
        responses = self._outputs
        return self._label(self._fit.residual_cov, responses, responses)

    @property
    def scale(self) -> float | Vector:
        """The variance of the errors: a float, or (q,) for several responses."""
        variances = self._fit.residual_cov.diagonal()
        if len(variances) == 1:
            return float(variances[0])
        return self._label(variances, self._outputs)

    def _predict(self, x: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild cell gets a wild prediction
            return np.asarray(self._fit.predict(x))

    def _mean(self, rows: Rows) -> Floats:
        """Return the predictions, (m, q). A family with absorbed effects adds them here."""
        return self._predict(rows.values)

    def _per_response(self, rows: Rows, values: Floats) -> Labelled:
        responses = self._outputs
        if len(responses) == 1:
            return for_rows(rows, values[:, 0], responses[0])
        return for_rows(rows, values, responses)

    def predict(self, exog: Any = None) -> Labelled:
        """Predict the responses.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            Columns are matched by name. By default, the training rows.

        Returns
        -------
        Series, DataFrame or ndarray, (m,) or (m, q)
            NaN for a row with a missing value.
        """
        rows = self._read(exog)
        return self._per_response(rows, self._mean(rows))

    @property
    def fittedvalues(self) -> Labelled:
        """The predictions for the training rows, (n,) or (n, q)."""
        return self.predict()

    @property
    def _residuals(self) -> Floats:
        return self._rows.y - self._mean(self._read(None))

    @property
    def resid(self) -> Labelled:
        """The responses less `fittedvalues`, (n,) or (n, q)."""
        return self._per_response(self._read(None), self._residuals)

    @property
    def _counted(self) -> Floats:
        """The rows' weights in R²: their sampling weights, or 0 for an outlier."""
        rows = self._rows
        counted = rows.mass
        if self._robust and not self._screening.outliers.all():
            return counted * ~self._screening.outliers
        return counted

    def _explained(self, responses: Floats, residuals: Floats, centred: bool) -> Floats:
        """Return the share of each of the `responses`, (q, n), that is not left as `residuals`."""
        pairs = zip(responses, residuals, strict=True)
        return np.array([_explained(*it, self._counted, centred) for it in pairs])

    @remembered
    def _rsquared(self) -> Floats:
        rows = self._rows
        # The columns have full rank, so any relation among them is one with the constant.
        centred = rows.intercept or rows.exog.effects or find_relations(rows.x, True)
        return self._explained(rows.y.T, self._residuals.T, bool(centred))

    @property
    def rsquared(self) -> float:
        """R² over the rows that are not outliers; the mean if there are several responses.

        ``equation(name).rsquared`` has each response's. It uses any sampling weights and, in a
        fit whose columns do not span a constant, is taken about zero.
        """
        defined = self._rsquared[~np.isnan(self._rsquared)]
        return float(defined.mean()) if len(defined) else np.nan

    def _noise_variance(self) -> Floats:
        return np.array(self._fit.residual_cov.diagonal())

    @remembered
    def _noise(self) -> Floats:
        return self._noise_variance()

    def _prediction(self, exog: Any, equation: int | None) -> Prediction:
        rows = self._read(exog)
        some = slice(None) if equation is None else slice(equation, equation + 1)
        draws = self._draws if equation is None else self._draws.equation(equation)
        return Prediction(
            rows,
            self._mean(rows)[:, some],
            draws.within(np.pad(rows.values, [(0, 0), (self._leading, 0)], constant_values=1)),
            self._noise[some],
            self.equation_names[some],
            self._interval,
            self.df_resid,
            self._imputation_variance(exog)[:, some],
            None if self._memo.fit_variance is None else self._memo.fit_variance[some],
        )

    def _imputation_variance(self, exog: Any) -> Floats:
        """Return what imputed cells add to the variance of predictions, (m or 1, q)."""
        return np.zeros((1, len(self._outputs)))

    def _equation(self, position: int) -> Equation:
        return ResponseEquation(self, position)

    def _facts(self) -> Facts:
        label = "Robust R-squared" if self._robust else "R-squared"
        if len(self._rsquared) > 1:
            return [(f"{label} (mean)", self.rsquared)]
        return [(label, self.rsquared), ("Residual s.d.", self.scale**0.5)]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        if len(self._rsquared) == 1:
            return []
        sizes = np.sqrt(self._fit.residual_cov.diagonal())
        columns = {"R-squared": self._rsquared, "residual s.d.": sizes}
        return [("Fit of each response", pd.DataFrame(columns, index=self.equation_names))]

    def _notes(self) -> list[str]:
        return ["R-squared is taken over the rows that are not outliers."] if self._robust else []

    def _remember(self) -> None:
        super()._remember()
        _ = self._rsquared


class PredictionIntervals(Part):
    """The member that gives intervals for the predictions of numeric responses."""

    _why_absent = "That needs a regression or PLS of numbers. Classes have predict_proba()."

    def get_prediction(self, exog: Any = None) -> Prediction:
        """Predict the responses, with confidence and prediction intervals.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            As for `predict`.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has all the intervals.
        """
        return self._results._prediction(exog, None)

    def _remember(self) -> None:
        _ = self._results._noise


class ResponseEquation(Equation):
    """The equation of one response, with its own predictions."""

    @property
    def model(self) -> Model:
        """The model, as if this were its only response."""
        model = super().model
        model._sample = model._sample.with_response(self._position)
        return model

    @property
    def rsquared(self) -> float:
        """The response's R², over the rows that are not outliers."""
        return float(self._results._rsquared[self._position])

    @property
    def scale(self) -> float:
        """The response's residual variance."""
        return float(self._results._fit.residual_cov[self._position, self._position])

    @property
    def fittedvalues(self) -> Vector:
        """The response's fitted values, (n,)."""
        return self.predict()

    @property
    def resid(self) -> Vector:
        """The response's residuals, (n,)."""
        residuals = self._results._residuals[:, self._position]
        return self._results._by_row(residuals, self.equation_names[0])

    def predict(self, exog: Any = None) -> Vector:
        """Predict this response.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        Series or ndarray, (m,)
        """
        rows = self._results._read(exog)
        predicted = self._results._mean(rows)[:, self._position]
        return for_rows(rows, predicted, self.equation_names[0])

    def get_prediction(self, exog: Any = None) -> Prediction:
        """Predict this response with intervals; see the whole fit's ``get_prediction``.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        Prediction
        """
        return self._results._prediction(exog, self._position)


class Prediction:
    """Predictions with their uncertainty, as statsmodels' ``PredictionResults``.

    Arrays are (m,) for one response and (m, q) for several, with NaN for incomplete rows.
    """

    def __init__(
        self,
        rows: Rows,
        mean: Floats,
        draws: Draws,
        noise: Floats,
        names: list[str],
        interval: str,
        df_resid: float,
        outside: Floats | float = 0.0,
        typical: Floats | None = None,
    ) -> None:
        self._rows, self._mean, self._draws = rows, mean, draws
        # `outside` is a variance of the mean that the draws do not hold, so nor do their quantiles.
        self._names = names
        self._interval = "normal" if np.any(outside) else interval
        with np.errstate(over="ignore"):  # a wild cell gets an infinite error
            errors = self._by_row(draws.standard_errors()) if len(mean) else mean
        added = errors**2
        self._is_overstated = typical is not None
        if typical is not None:
            # `noise` is cross-validated, and so has the fit's variance at a `typical` row. Refits
            # overstate that where K varies, so it is scaled to at most the whole.
            added = (added - typical).clip(0) * noise / (np.maximum(typical, noise) + 1e-300)
        self._obs_errors = np.sqrt(noise + added + outside)
        self._errors = np.minimum(np.sqrt(errors**2 + outside), self._obs_errors)
        self.df = draws.df
        # Few refits limit what is known of the fit's variance, but not of the noise.
        self._df_obs = max(draws.df, df_resid) if draws.refits else draws.df

    def _by_row(self, flat: Floats) -> Floats:
        return flat.reshape(len(self._names), -1, *flat.shape[1:]).swapaxes(0, 1)

    def _shaped(self, values: Floats) -> Floats:
        return np.array(self._rows.restore(values[:, 0] if len(self._names) == 1 else values))

    @property
    def predicted_mean(self) -> Floats:
        """The predictions."""
        return self._shaped(self._mean)

    predicted = predicted_mean

    @property
    def se_mean(self) -> Floats:
        """The standard errors of the predictions, as estimates of the mean response."""
        return self._shaped(self._errors)

    se = se_mean

    @property
    def se_obs(self) -> Floats:
        """The standard deviations of new responses about their predictions."""
        return self._shaped(self._obs_errors)

    def _limits(self, obs: bool, alpha: float) -> Floats:
        alpha = options.fraction("alpha", alpha)
        if obs or self._interval == "normal" or not len(self._mean):
            df, errors = (self._df_obs, self._obs_errors) if obs else (self.df, self._errors)
            margin = special.stdtrit(df, 1 - alpha / 2) * errors
            limits = np.stack([self._mean - margin, self._mean + margin], axis=-1)
        else:
            limits = self._by_row(self._draws.conf_int(alpha, self._interval))
        if self._is_overstated and not obs:  # the mean is known no worse than a new response
            return limits.clip(*np.split(self._limits(True, alpha), 2, axis=-1))
        return limits

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Return limits for the mean response.

        Parameters
        ----------
        obs : bool
            Give limits for a new response instead.
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        ndarray, (m, 2) or (m, q, 2)
        """
        return self._shaped(self._limits(options.flag("obs", obs), alpha))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions, their errors and both kinds of interval.

        The columns are ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper``,
        ``obs_ci_lower`` and ``obs_ci_upper``. With several responses, ``frame[name]`` has them
        for each.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        DataFrame
        """
        parts = [self._mean[..., None], self._errors[..., None]]
        table = np.concatenate([*parts, self._limits(False, alpha), self._limits(True, alpha)], 2)
        columns: Any = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        columns += ["obs_ci_lower", "obs_ci_upper"]
        if len(self._names) > 1:
            columns = pd.MultiIndex.from_product([self._names, columns])
        values = self._rows.restore(table.reshape(len(table), len(columns)))
        return pd.DataFrame(values, index=self._rows.index, columns=columns, copy=False)


def _explained(y: Floats, residuals: Floats, weights: Floats, centred: bool) -> float:
    used = (weights > 0) & ~np.isnan(residuals)
    y, residuals, weights = y[used], residuals[used], weights[used]
    size = np.ptp(y) if centred else np.abs(y).max()
    if size == 0:
        return np.nan
    deviations = y - np.average(y, weights=weights) * centred
    return float(1 - weights @ (residuals / size) ** 2 / (weights @ (deviations / size) ** 2))
