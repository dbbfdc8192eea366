"""What the results of the regressions and of PLS share: a linear rule, and its predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from robreg import options
from robreg.data.design import Rows
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats
from robreg.results.base import Facts, for_rows
from robreg.results.supervised import SupervisedResults


class LinearResults(SupervisedResults):
    """Results that predict ``intercept + exog @ coef``."""

    @property
    def equation_names(self) -> list[str]:
        """The names of the responses."""
        return self._sample.endog.names

    @property
    def _leading(self) -> int:
        return 1

    @property
    def _estimate(self) -> Floats:
        return np.column_stack([self._fit.intercept, self._fit.coef.T])

    @property
    def coef(self) -> Any:
        """The slopes in the units of the data, (p, q)."""
        return self._by_column(self._fit.coef, self._sample.endog.index)

    @property
    def intercept(self) -> Any:
        """The intercepts, (q,)."""
        return self._label(self._fit.intercept, self._sample.endog.index, "Intercept")

    @property
    def residual_cov(self) -> Any:
        """The covariance matrix of the errors, (q, q)."""
        responses = self._sample.endog.index
        return self._label(self._fit.residual_cov, responses, responses)

    @property
    def scale(self) -> Any:
        """The variance of the errors: a float, or (q,) for several responses."""
        variances = self._fit.residual_cov.diagonal()
        if len(variances) == 1:
            return float(variances[0])
        return self._label(variances, self._sample.endog.index)

    def _predict(self, x: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild cell gets a wild prediction
            return np.asarray(self._fit.predict(x))

    def _per_response(self, rows: Rows, values: Floats) -> Any:
        responses = self._sample.endog.index
        if len(responses) == 1:
            return for_rows(rows, values[:, 0], responses[0])
        return for_rows(rows, values, responses)

    def predict(self, exog: Any = None) -> Any:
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
        return self._per_response(rows, self._predict(rows.values))

    @property
    def fittedvalues(self) -> Any:
        """The predictions for the training rows, (n,) or (n, q)."""
        return self.predict()

    @property
    def _residuals(self) -> Floats:
        return self._rows.y - self._predict(self._rows.x)

    @property
    def resid(self) -> Any:
        """The responses less `fittedvalues`, (n,) or (n, q)."""
        return self._per_response(self._read(None), self._residuals)

    @property
    def _rsquared(self) -> Floats:
        if self._memo.rsquared is None:
            y, residuals = self._rows.y, self._residuals
            if self._robust and not self._screening.outliers.all():
                regular = ~self._screening.outliers
                y, residuals = y[regular], residuals[regular]
            size = np.ptp(y, axis=0)
            size[size == 0] = np.nan
            total = (((y - y.mean(axis=0)) / size) ** 2).sum(axis=0)
            self._memo.rsquared = 1 - ((residuals / size) ** 2).sum(axis=0) / total
        return self._memo.rsquared

    @property
    def rsquared(self) -> float:
        """R² over the rows that are not outliers; the mean if there are several responses.

        ``equation(name).rsquared`` has each response's.
        """
        defined = self._rsquared[~np.isnan(self._rsquared)]
        return float(defined.mean()) if len(defined) else np.nan

    def _noise_variance(self) -> Floats:
        return np.array(self._fit.residual_cov.diagonal())

    @property
    def _noise(self) -> Floats:
        if self._memo.noise is None:
            self._memo.noise = self._noise_variance()
        return self._memo.noise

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
        return self._prediction(exog, None)

    def _prediction(self, exog: Any, equation: int | None) -> Prediction:
        rows = self._read(exog)
        some = slice(None) if equation is None else slice(equation, equation + 1)
        draws = self._draws if equation is None else self._draws.equation(equation)
        return Prediction(
            rows,
            self._predict(rows.values)[:, some],
            draws.within(np.column_stack([np.ones(len(rows.values)), rows.values])),
            self._noise[some],
            self.equation_names[some],
            self._interval,
        )

    def _facts(self) -> Facts:
        label = "Robust R-squared" if self._robust else "R-squared"
        if len(self._rsquared) > 1:
            return [*super()._facts(), (f"{label} (mean)", self.rsquared)]
        return [*super()._facts(), (label, self.rsquared), ("Residual s.d.", self.scale**0.5)]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        if len(self._rsquared) == 1:
            return []
        spread = np.sqrt(self._fit.residual_cov.diagonal())
        columns = {"R-squared": self._rsquared, "residual s.d.": spread}
        return [("Fit of each response", pd.DataFrame(columns, index=self.equation_names))]

    def _notes(self) -> list[str]:
        robust = ["R-squared is taken over the rows that are not outliers."]
        return super()._notes() + (robust if self._robust else [])

    def _remember(self) -> None:
        super()._remember()
        _ = self._noise


class Prediction:
    """Predictions with their uncertainty, as statsmodels' ``PredictionResults``.

    Arrays are (m,) for one response and (m, q) for several, with NaN for incomplete rows.
    """

    def __init__(
        self, rows: Rows, mean: Floats, draws: Draws, noise: Floats, names: list[str], interval: str
    ) -> None:
        self._rows, self._mean, self._draws = rows, mean, draws
        self._names, self._interval = names, interval
        self._errors = self._by_row(draws.standard_errors()) if len(mean) else mean
        self._spread = np.sqrt(noise + self._errors**2)
        self.df = draws.df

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
        return self._shaped(self._spread)

    def _limits(self, obs: bool, alpha: float) -> Floats:
        alpha = options.fraction("alpha", alpha)
        if obs or self._interval == "normal" or not len(self._mean):
            margin = special.stdtrit(self.df, 1 - alpha / 2) * (
                self._spread if obs else self._errors
            )
            return np.stack([self._mean - margin, self._mean + margin], axis=-1)
        return self._by_row(self._draws.conf_int(alpha, self._interval))

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Return limits for the mean response or, with `obs`, a new one; (m, 2) or (m, q, 2)."""
        return self._shaped(self._limits(options.flag("obs", obs), alpha))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions, their errors and both kinds of interval.

        The columns are ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper``,
        ``obs_ci_lower`` and ``obs_ci_upper``. With several responses, ``frame[name]`` has them
        for each.
        """
        parts = [self._mean[..., None], self._errors[..., None]]
        table = np.concatenate([*parts, self._limits(False, alpha), self._limits(True, alpha)], 2)
        columns: Any = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        columns += ["obs_ci_lower", "obs_ci_upper"]
        if len(self._names) > 1:
            columns = pd.MultiIndex.from_product([self._names, columns])
        values = self._rows.restore(table.reshape(len(table), len(columns)))
        return pd.DataFrame(values, index=self._rows.index, columns=columns, copy=False)
