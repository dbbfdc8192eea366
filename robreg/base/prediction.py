"""Predictions of a linear rule, with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from robreg import options
from robreg.data.design import Rows
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats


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
    ) -> None:
        self._rows, self._mean, self._draws = rows, mean, draws
        # `outside` is a variance of the mean that the draws do not hold, so nor do their quantiles.
        self._names, self._interval = names, "normal" if np.any(outside) else interval
        errors = self._by_row(draws.standard_errors()) if len(mean) else mean
        self._errors = np.hypot(errors, np.sqrt(outside))
        self._spread = np.sqrt(noise + self._errors**2)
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
        return self._shaped(self._spread)

    def _limits(self, obs: bool, alpha: float) -> Floats:
        alpha = options.fraction("alpha", alpha)
        if obs or self._interval == "normal" or not len(self._mean):
            df, spread = (self._df_obs, self._spread) if obs else (self.df, self._errors)
            margin = special.stdtrit(df, 1 - alpha / 2) * spread
            return np.stack([self._mean - margin, self._mean + margin], axis=-1)
        return self._by_row(self._draws.conf_int(alpha, self._interval))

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
