"""What the results of the regressions and of PLS share: a linear rule, and its predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from robreg.base.labels import Labelled, Matrix, Vector, for_rows
from robreg.base.prediction import Prediction
from robreg.base.results import ModelT
from robreg.base.summary import Facts
from robreg.base.supervised import SupervisedResults
from robreg.data.design import Rows
from robreg.kernels.jit import Floats
from robreg.regression.identification import find_relations


class LinearResults(SupervisedResults[ModelT]):
    """Results that predict ``intercept + exog @ coef``."""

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
        counted = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
        if self._robust and not self._screening.outliers.all():
            return counted * ~self._screening.outliers
        return counted

    def _explained(self, responses: Floats, residuals: Floats, centred: bool) -> Floats:
        """Return the share of each of the `responses`, (q, n), that is not left as `residuals`."""
        pairs = zip(responses, residuals, strict=True)
        return np.array([_explained(*it, self._counted, centred) for it in pairs])

    @property
    def _rsquared(self) -> Floats:
        if self._memo.rsquared is None:
            rows = self._rows
            # The columns have full rank, so any relation among them is one with the constant.
            centred = rows.intercept or rows.exog.effects or find_relations(rows.x, True)
            self._memo.rsquared = self._explained(rows.y.T, self._residuals.T, bool(centred))
        return self._memo.rsquared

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
            self._mean(rows)[:, some],
            draws.within(np.pad(rows.values, [(0, 0), (self._leading, 0)], constant_values=1)),
            self._noise[some],
            self.equation_names[some],
            self._interval,
            self.df_resid,
            self._imputation_variance(exog)[:, some],
        )

    def _imputation_variance(self, exog: Any) -> Floats:
        """Return what imputed cells add to the variance of predictions, (m or 1, q)."""
        return np.zeros((1, len(self._outputs)))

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


def _explained(y: Floats, residuals: Floats, weights: Floats, centred: bool) -> float:
    used = (weights > 0) & ~np.isnan(residuals)
    y, residuals, weights = y[used], residuals[used], weights[used]
    size = np.ptp(y) if centred else np.abs(y).max()
    if size == 0:
        return np.nan
    deviations = y - np.average(y, weights=weights) * centred
    return float(1 - weights @ (residuals / size) ** 2 / (weights @ (deviations / size) ** 2))
