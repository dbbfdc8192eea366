"""MCD regression and τ regression."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.data.sample import Needs
from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.estimators.regression.mcd_regression import fit_mcd_regression
from robreg.estimators.regression.tau_regression import fit_tau_regression
from robreg.inference.dimension import DimensionTest
from robreg.inference.refits import regression as inference
from robreg.inference.resampling import Refit
from robreg.models.base import SupervisedModel
from robreg.results.base import naming_columns
from robreg.results.linear import LinearResults
from robreg.results.ranked import RankedResults
from robreg.results.summary import Facts


class RegressionResults(LinearResults[SupervisedModel], RankedResults):
    """The results of `MCDRegression` and `TauRegression`."""

    _fit: RegressionFit

    @property
    def rank(self) -> int:
        """The rank of `coef`."""
        return int(self._fit.rank)

    @property
    def _rank(self) -> int:
        return self.rank

    def _refit(self) -> Refit:
        return inference.refit_regression(self._fit, self._rows.x, self._rows.y)

    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        rows = self._rows
        return inference.test_dimension(self._fit, rows.x, rows.y, method, alpha, **resampling)

    @property
    def _has_rank(self) -> bool:
        return self._fit.tau_options is not None and min(self._fit.coef.shape) > 1

    @property
    def estimator(self) -> str:
        """The estimator that was run, in words."""
        return "MCD regression" if self._fit.tau_options is None else "τ regression"

    def _options(self) -> dict[str, object]:
        return dict(self._settings)

    def _facts(self) -> Facts:
        facts = super()._facts()
        if not self._has_rank:
            return facts
        how = "full" if self.rank == min(self._fit.coef.shape) else "given"
        return [*facts, ("Rank (K)", f"{self.rank}, {how}")]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        testable = self._has_rank and self._fit.exact_fit is None
        return super()._tables(shown) + ([self._rank_table()] if testable else [])

    def _remember(self) -> None:
        _ = self._default_test
        super()._remember()


class MCDRegression(SupervisedModel):
    """Regression from the minimum covariance determinant of predictors and responses together.

    It resists outliers in both. The last step is least squares on the rows that fit.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        Without a constant: an intercept is always fitted. Text and categorical columns of a
        DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("MCDRegression")
    _results = RegressionResults

    @options.spellchecked
    def fit(
        self,
        *,
        support: float = 0.75,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> RegressionResults:
        """Fit the model.

        Parameters
        ----------
        support : float or int
            The share of rows, from 0.5 to 1, that the MCD rests on; or their number.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.
        """
        support = options.support(support)
        plan, rows = self._plan(rng, cov_type, cov_kwds), self._rows
        with naming_columns(rows):
            fit = fit_mcd_regression(rows.x, rows.y, support, plan.generator())
        return RegressionResults(self, fit, {"support": support}, plan)._announced()


class TauRegression(SupervisedModel):
    """The τ-estimator of multivariate regression, of full or reduced rank.

    It has a high breakdown point, and is efficient when the errors are normal.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        Without a constant: an intercept is always fitted. Text and categorical columns of a
        DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("TauRegression")
    _results = RegressionResults

    @options.spellchecked
    def fit(
        self,
        *,
        rank: int | None = None,
        efficiency: float = 0.95,
        breakdown: float = 0.5,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> RegressionResults:
        """Fit the model.

        Parameters
        ----------
        rank : int, optional
            The rank of the slopes. By default, full.
        efficiency : float
            At normal errors, relative to least squares; below 1.
        breakdown : float
            The share of outliers that the fit can stand; at most 0.5.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.
        """
        rank = options.optional_count("rank", rank, 0)
        tuning = options.tuning(efficiency, breakdown)
        plan, rows = self._plan(rng, cov_type, cov_kwds), self._rows
        with naming_columns(rows):
            fit = fit_tau_regression(rows.x, rows.y, rank, **tuning, rng=plan.generator())
        return RegressionResults(self, fit, tuning, plan)._announced()
