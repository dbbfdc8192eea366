"""The results of models with a response, and of each of their equations."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from robreg import options, plots
from robreg.base import summary
from robreg.base.estimates import Estimates
from robreg.base.model import Model
from robreg.base.results import Results
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats, Ints

if TYPE_CHECKING:  # these import statsmodels, which is slow
    from robreg.report.tables import Summary, Summary2


class SupervisedResults(Results):
    """The results of a model with a response."""

    _is_subspace: ClassVar[bool] = False  # whether only the span of the equations has meaning

    plot_coefficients = plots.coefficients
    plot_predictions = plots.predictions

    @property
    def df_model(self) -> int:
        """The number of predictors or, for PLS, of components."""
        return self._sample.exog.width

    @property
    def df_resid(self) -> int:
        """The rows that are not outliers, less `df_model`, less one for any intercept."""
        outliers = self.n_outliers if self._robust else 0
        return self.nobs - outliers - self.df_model - self._sample.intercept

    def _equation_size(self, position: int) -> tuple[int, int, int]:
        """Return an equation's `nobs`, `df_model` and `df_resid`."""
        return self.nobs, self.df_model, self.df_resid

    def equation(self, name: str | int) -> Equation:
        """Return the results for one response or direction.

        Parameters
        ----------
        name : str or int
            Its name or position.

        Returns
        -------
        Equation
        """
        return self._equation(options.locate("equation", name, self.equation_names))

    def _equation(self, position: int) -> Equation:
        return Equation(self, position)


class Equation(Estimates):
    """One equation of a fit, with the regressors' plain names. It shares the fit's bootstrap."""

    def __init__(self, results: Any, position: int) -> None:
        self._results, self._position, self._first_name = results, position, results._first_name
        super().__init__(results._sample, results._interval, results._robust)

    @property
    def equation_names(self) -> list[str]:
        """The equation's name, in a list."""
        return [self._results.equation_names[self._position]]

    @property
    def _estimate(self) -> Floats:
        return self._results._estimate[self._position, None]

    @property
    def _draws(self) -> Draws:
        return self._results._draws.equation(self._position)

    @property
    def _fixed(self) -> Ints:
        equations, columns = np.divmod(self._results._fixed, self._estimate.size)
        return np.asarray(columns[equations == self._position])

    @property
    def model(self) -> Model:
        """The model, as if this were its only equation."""
        model = self._results.model
        model.data.param_names = self.param_names
        return model

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._results._equation_size(self._position)[0]

    @property
    def df_model(self) -> int:
        """The number of predictors or, for PLS, of components."""
        return self._results._equation_size(self._position)[1]

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self._results._equation_size(self._position)[2]

    @property
    def cov_type(self) -> str:
        """As in the whole fit."""
        return self._results.cov_type

    def summary(self, alpha: float = 0.05, *, top: int | str | None = None) -> Summary:
        """Summarise the fit, with this equation's coefficients only.

        Parameters
        ----------
        alpha, top
            As in the whole fit's ``summary``.

        Returns
        -------
        Summary
        """
        return summary.summary(self._results, alpha, top, [self._position])

    def summary2(self, alpha: float = 0.05) -> Summary2:
        """Summarise the fit in DataFrames, with this equation's coefficients only.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        Summary2
        """
        return summary.summary2(self._results, alpha, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("equation", self.equation_names[0]), (self._results,)

    def __repr__(self) -> str:
        return f"<Equation {self.equation_names[0]!r} of {repr(self._results)[1:]}"
