"""What the results of models with a response share, and the view of one equation."""

from __future__ import annotations

import operator
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from robreg import options, plots
from robreg.base.comparison import Comparison, compare
from robreg.base.estimates import Estimates
from robreg.base.labels import Vector, for_rows
from robreg.base.prediction import Prediction
from robreg.base.results import ModelT, naming_columns
from robreg.base.screened import ScreenedResults
from robreg.base.summary import Facts
from robreg.inference.intervals import Draws
from robreg.inference.parallel import blas_threads_for
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Floats, Ints
from robreg.options import locate

if TYPE_CHECKING:
    from robreg.report.summary2 import Summary2
    from robreg.report.tables import Summary


_COMPARISON_STREAM = 3


class SupervisedResults(ScreenedResults[ModelT]):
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

    def equation(self, name: str | int) -> Equation[ModelT]:
        """Return the results for one response or direction.

        Parameters
        ----------
        name : str or int
            Its name or position.

        Returns
        -------
        Equation
        """
        return Equation(self, locate("equation", name, self.equation_names))

    @abstractmethod
    def _classical_linearisation(self) -> Linearisation:
        """Linearise the classical twin on all rows, with the same parameters."""

    def compare_classical(self, *, n_jobs: int | None = None) -> Comparison:
        """Ask whether outliers drive the result: set this fit beside the classical one.

        The twin is least squares, `SIMPLS` or `SIR`, on all rows and with the same K. SIR's
        directions are turned and scaled to match the robust ones. Both fits are repeated on
        the same subsets, under the clusters or blocks of these results.

        Parameters
        ----------
        n_jobs : int, optional
            As for `bootstrap`.

        Returns
        -------
        Comparison
        """
        _, n_jobs = self._training, options.workers(n_jobs)
        self._require_parameters()
        with naming_columns(self._rows), blas_threads_for(self._rows.x.size):
            return compare(self, self._refits(n_jobs), self._plan.generator(_COMPARISON_STREAM))

    def _component_facts(self) -> Facts:
        choice = self._memo.choice
        how = "given" if choice is None else f"chosen by {choice.method}"
        return [("Components (K)", f"{self._fit.n_components}, {how}")]


class Derived(Estimates, Generic[ModelT]):
    """Estimates that follow from a fit's, for the same regressors."""

    def __init__(self, results: SupervisedResults[ModelT]) -> None:
        self._results, self._first_name = results, results._first_name
        super().__init__(results._sample, results._interval, results._robust)


class Equation(Derived[ModelT]):
    """One equation of a fit, with the regressors' plain names. It shares the fit's bootstrap."""

    def __init__(self, results: SupervisedResults[ModelT], position: int) -> None:
        super().__init__(results)
        self._position = position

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
    def model(self) -> ModelT:
        """The model, as if this were its only equation."""
        results = self._results
        model = results.model
        model.data.param_names = self.param_names
        if not results._is_subspace and results._sample.classes is None:
            model._sample = model._sample.with_response(self._position)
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

    @property
    def _linear(self) -> Any:
        if self._results._is_subspace:
            raise AttributeError("A direction has no fitted values of its own; see transform().")
        return self._results

    @property
    def rsquared(self) -> float:
        """The response's R², over the rows that are not outliers."""
        return float(self._linear._rsquared[self._position])

    @property
    def scale(self) -> float:
        """The response's residual variance."""
        return float(self._linear._fit.residual_cov[self._position, self._position])

    @property
    def fittedvalues(self) -> Vector:
        """The response's fitted values, (n,)."""
        return self.predict()

    @property
    def resid(self) -> Vector:
        """The response's residuals, (n,)."""
        residuals = self._linear._residuals[:, self._position]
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
        rows = self._linear._read(exog)
        predicted = self._linear._mean(rows)[:, self._position]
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
        return self._linear._prediction(exog, self._position)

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
        return self._results._summary(alpha, top, [self._position])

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
        return self._results._summary2(alpha, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("equation", self.equation_names[0]), (self._results,)

    def __repr__(self) -> str:
        return f"<Equation {self.equation_names[0]!r} of {repr(self._results)[1:]}"
