"""MCD regression and τ regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Diagnostics, Outliers
from robreg.base.hypotheses import RankTests
from robreg.base.labels import Vector
from robreg.base.linear import LinearResults, Prediction, PredictionIntervals
from robreg.base.marginal_effects import Changes, MarginalEffects
from robreg.base.model import SupervisedModel
from robreg.base.results import Part
from robreg.base.summary import Facts
from robreg.data.base_variables import base_variables
from robreg.data.design import Rows
from robreg.data.sample import Needs, Sample
from robreg.exceptions import DataError
from robreg.inference.plan import Memo, Plan
from robreg.inference.rank import METHODS, DimensionTest
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.options import Options, refuse
from robreg.regression import influence
from robreg.regression.default import fit_mcd_regression, fit_tau_regression
from robreg.regression.fitting import Regression, RegressionFit
from robreg.regression.identification import Levels
from robreg.regression.published import fit_published_mcd, fit_published_tau


class RegressionResults(LinearResults):
    """The results of `MCDRegression` and `TauRegression`."""

    _fit: RegressionFit
    _methods = METHODS

    @property
    def _parts(self) -> list[type[Part]]:
        return [Outliers, Diagnostics, ClassicalTwin, RankTests, PredictionIntervals]

    @property
    def rank(self) -> int:
        """The rank of `coef`."""
        return int(self._fit.rank)

    @property
    def spread(self) -> Vector:
        """The size of each row's errors over that of a typical row's, (n,).

        All are 1 unless the size clearly varies with the predictors.
        """
        return self._by_row(self._fit.error_sizes(self._rows.x), "spread")

    @property
    def fixed_effects(self) -> dict[str, pd.Series | pd.DataFrame]:
        """The effects of each term after ``|``, by level: (L,), or (L, q) for several responses.

        The first term's hold the constant, and each other term's have mean zero.
        """
        absorbed, responses = self._fit.absorbed, self._sample.endog.index
        if absorbed is None:
            return {}
        ways = np.split(absorbed.effects(self._fit.coef), absorbed.edges[1:-1])
        return {
            effect.name: pd.DataFrame(values, effect.levels, responses).squeeze("columns")
            for effect, values in zip(self._sample.exog.effects, ways, strict=True)
        }

    @property
    def df_resid(self) -> int:
        """The rows that are not outliers, less the coefficients and any absorbed effects."""
        return super().df_resid - (self._fit.absorbed.count if self._fit.absorbed else 0)

    @property
    def rsquared_within(self) -> float:
        """`rsquared` of what the absorbed effects leave of the response. NaN without effects."""
        if self._memo.rsquared_within is None and self._sample.effect_codes is not None:
            levels = Levels.number(self._sample.effect_codes)
            both = self._rows.y, self._residuals
            y, residuals = (levels.demean(it.T, self._counted)[0] for it in both)
            self._memo.rsquared_within = self._explained(y, residuals, centred=False)
        each = self._memo.rsquared_within
        return np.nan if each is None else float(np.mean(each))

    def get_margeff(
        self, at: str = "overall", *, atexog: Mapping[Any, Any] | None = None
    ) -> MarginalEffects:
        """Return each variable's effect on the prediction, through all the terms that it enters.

        It is a derivative or, for a factor or a 0/1 variable, the change from the reference.
        The errors take the rows' predictors as given.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Average the effects over the rows with weight, or take them at one point.
        atexog : dict, optional
            Values at which to hold variables, by name or by position in `params`.

        Returns
        -------
        MarginalEffects
        """
        changes = Changes(self, at, atexog)
        slopes = np.pad(changes.slopes, [(0, 0), (self._leading, 0)])
        return MarginalEffects(self, changes, self._draws.within(slopes))

    @property
    def _estimator(self) -> str:
        smooth = self._needs.name == "TauRegression"
        if not self._options.refine:
            return "published tau regression" if smooth else "published MCD regression"
        if self._fit.linear_probability:
            return "linear probability model"
        if not smooth and self._options.support == 1:
            return "least squares"
        return "MM-type regression" if smooth else "reweighted MM-type regression"

    @property
    def _options_used(self) -> Sequence[str]:
        if self._fit.linear_probability:
            return ()
        return ("efficiency", "breakdown") if self._needs.name == "TauRegression" else ("support",)

    def _mean(self, rows: Rows) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild cell gets a wild prediction
            return self._fit.predict(rows.values, rows.effect_codes)

    def _distances(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        return self._fit.diagnose(rows.values, y, rows.effect_codes)

    def _prediction(self, exog: Any, equation: int | None) -> Prediction:
        fit, rows = self._fit, self._read(exog)
        some = slice(None) if equation is None else slice(equation, equation + 1)
        draws = self._draws if equation is None else self._draws.equation(equation)
        x = fit.within(rows.values, rows.effect_codes)
        draws = draws.within(np.pad(x, [(0, 0), (self._leading, 0)], constant_values=1))
        noise = np.outer(fit.error_sizes(rows.values) ** 2, self._noise[some])
        mean = self._mean(rows)[:, some]
        names = self.equation_names[some]
        outside: Floats | float = 0.0
        if fit.absorbed is not None:  # the draws hold only the slopes
            variances = fit.absorbed.levels(rows.effect_codes).total(fit.absorbed.variances)
            outside = noise * variances[:, None]
        return Prediction(rows, mean, draws, noise, names, self._interval, self.df_resid, outside)

    def _linearisation(self) -> Linearisation:
        regression = _regression(self._rows)
        smooth = self._needs.name == "TauRegression"
        return influence.linearise_regression(self._fit, regression, self._scheme(), smooth=smooth)

    def _classical_linearisation(self) -> Linearisation:
        return influence.linearise_weighted(self._fit, _regression(self._rows), self._scheme())

    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        if not len(self._fit.coef):
            raise DataError("This fit has no predictors, and so no rank to test.")
        regression = _regression(self._rows)
        return influence.test_slopes_rank(self._fit, regression, method, alpha, **resampling)

    @property
    def _has_rank(self) -> bool:
        return self._needs.name == "TauRegression" and min(self._fit.coef.shape) > 1

    def _facts(self) -> Facts:
        facts = super()._facts()
        if not np.isnan(self.rsquared_within):
            facts.append(("Within R-squared", self.rsquared_within))
        if not self._has_rank:
            return facts
        how = "full" if self.rank == min(self._fit.coef.shape) else "given"
        return [*facts, ("Rank (K)", f"{self.rank}, {how}")]

    def _blocks(
        self, alpha: float, shown: np.ndarray | None, equations: Sequence[int]
    ) -> list[tuple[str, pd.DataFrame]]:
        return super()._blocks(alpha, shown, equations) if self._estimate.size else []

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        testable = self._has_rank and self._fit.exact_fit is None
        return super()._tables(shown) + ([RankTests(self)._table(self.rank)] if testable else [])

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self._fit.linear_probability:
            notes.append(
                "The response is binary, so this is least squares, screened on the predictors only."
            )
        if self._fit.variance:
            notes.append("The errors are heteroskedastic; the s.d. is a typical row's. See spread.")
        return notes

    def _remember(self) -> None:
        if len(self._fit.coef) and self._fit.planes is None:
            _ = RankTests(self)._dimension
        super()._remember()
        _ = self._draws  # prediction intervals need them even with absorbed effects alone


def _regression(rows: Sample, rank: int | None = None) -> Regression:
    return Regression(rows.x, rows.y, rank, rows.intercept, rows.sample_weight, rows.effect_codes)


def _to_fit(rows: Sample, options: Options, keep: Flags | None) -> Regression:
    """Return the regression, with what the default needs in order to choose its rows."""
    if options.refine:
        variables = base_variables(rows.exog, rows.x)
        return replace(_regression(rows, options.rank), variables=variables, keep=keep)
    refuse("Only the default fit uses it. Leave out refine=False.", keep=keep)
    if not rows.intercept:
        raise DataError(
            "refine=False gives the published estimator, which has an intercept and no absorbed "
            "effects. Leave it out, or take '- 1' and '|' out of the formula."
        )
    return _regression(rows, options.rank)


class MCDRegression(SupervisedModel):
    """Robust regression that keeps or drops each row: least squares on the rows that fit.

    It resists outliers in the predictors and in the responses.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        Without a constant: an intercept is fitted, unless a formula has ``- 1``. Text and
        categorical columns of a DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    sample_weight : array_like, (n,), optional
        Sampling weights. Their scale does not matter.

    Notes
    -----
    The default is robreg's own procedure. ``fit(refine=False)`` gives the published estimator.

    References
    ----------
    Rousseeuw, P. J., Van Aelst, S., Van Driessen, K. and Agulló, J. (2004). Robust multivariate
    regression. Technometrics, 46, 293-305.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_regression(n=100, p=2, contamination=0.1)
    >>> results = rr.MCDRegression.from_formula("y ~ x1 + x2", sample.data).fit()
    >>> bool(results.outliers[sample.outliers].all())  # the planted outliers are found
    True
    """

    _needs = Needs("MCDRegression", optional_intercept=True, drops_collinear=True)
    _results = RegressionResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> RegressionFit:
        regression = _to_fit(self._rows, options, memo.keep)
        if options.refine:
            return fit_mcd_regression(regression, options.support)
        return fit_published_mcd(regression, options.support, plan.generator())

    @options.spellchecked
    def fit(
        self,
        *,
        support: float = 0.75,
        refine: bool = True,
        keep: Any = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> RegressionResults:
        """Fit the model.

        Parameters
        ----------
        support : float or int
            The share of rows, from 0.5 to 1, that the fit rests on at least; or their number.
        refine : bool
            False gives the published estimator.
        keep : array_like, optional
            A mask, or labels, of rows that you know to be sound. They get weight 1.
        rng : int or Generator, optional
            For the bootstrap, and the published estimator's starts. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels, a column's name or a list of either}`` for "cluster", and
            ``{"maxlags": count}`` for "HAC".

        Returns
        -------
        RegressionResults
        """
        checked = Options(support=options.support(support), refine=options.flag("refine", refine))
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds), keep)


class TauRegression(SupervisedModel):
    """Robust regression with smooth weights, for one response or several, of any rank.

    It has a high breakdown point, and is efficient when the errors are normal. A formula such as
    ``y ~ x | firm + year`` absorbs effects.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        Without a constant: an intercept is fitted, unless a formula has ``- 1``. Text and
        categorical columns of a DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    sample_weight : array_like, (n,), optional
        Sampling weights. Their scale does not matter.

    Notes
    -----
    The default is robreg's own procedure. ``fit(refine=False)`` gives the published estimator.

    References
    ----------
    García Ben, M., Martínez, E. and Yohai, V. J. (2006). Robust estimation for the multivariate
    linear model based on a τ-scale. Journal of Multivariate Analysis, 97, 1600-1622.

    Yohai, V. J. (1987). High breakdown-point and high efficiency robust estimates for regression.
    The Annals of Statistics, 15, 642-656.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_regression(n=100, p=2, contamination=0.1)
    >>> results = rr.TauRegression.from_formula("y ~ x1 + x2", sample.data).fit()
    >>> bool(results.outliers[sample.outliers].all())  # the planted outliers are found
    True
    """

    _needs = Needs("TauRegression", absorbs=True, optional_intercept=True, drops_collinear=True)
    _results = RegressionResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> RegressionFit:
        regression = _to_fit(self._rows, options, memo.keep)
        tuning = options.efficiency, options.breakdown
        if options.refine:
            return fit_tau_regression(regression, *tuning)
        return fit_published_tau(regression, *tuning, plan.generator())

    @options.spellchecked
    def fit(
        self,
        *,
        rank: int | None = None,
        efficiency: float | None = None,
        breakdown: float = 0.5,
        refine: bool = True,
        keep: Any = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> RegressionResults:
        """Fit the model.

        Parameters
        ----------
        rank : int, optional
            The rank of the slopes. By default, full.
        efficiency : float, optional
            At normal errors, relative to least squares; below 1, and by default 0.95. The fit of a
            binary response has none.
        breakdown : float
            The share of outliers that the fit can stand; at most 0.5.
        refine : bool
            False gives the published estimator.
        keep : array_like, optional
            A mask, or labels, of rows that you know to be sound. They get weight 1.
        rng : int or Generator, optional
            For the bootstrap, and the published estimator's starts. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels, a column's name or a list of either}`` for "cluster", and
            ``{"maxlags": count}`` for "HAC".

        Returns
        -------
        RegressionResults
        """
        checked = Options(
            rank=options.optional_count("rank", rank, 0),
            refine=options.flag("refine", refine),
            **options.tuning(Options.efficiency if efficiency is None else efficiency, breakdown),
        )
        if efficiency is not None and refine and all(_regression(self._rows).binary):
            refuse("A binary response is fitted by least squares.", efficiency=efficiency)
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds), keep)
