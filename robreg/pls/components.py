"""What the results of one PLS fit say about its components, and about rows' distances from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.cells import CleanedDiagnostics
from robreg.base.hypotheses import DimensionResults
from robreg.base.labels import Labelled, Matrix, Vector, for_rows
from robreg.base.model import naming_columns
from robreg.base.results import Part, remembered
from robreg.core.records import Screening
from robreg.exceptions import DataError
from robreg.inference.parallel import blas_threads_for
from robreg.kernels.jit import Floats
from robreg.pls import cross_validation
from robreg.pls.cross_validation import FOLDS, RULES
from robreg.pls.diagnostics import Limits, classical_limits
from robreg.pls.validation import Validated, fold_groups

FOLD_STREAM = 2
_MOST_CELLS_VALIDATED_UNASKED = 1_000_000


class PLSComponents(Part):
    """The members of the results of PLS that describe its K components, and choose K."""

    _why_absent = "Only SIMPLS and RSIMPLS have it."

    plot_cross_validation = Part._plot(plots.cross_validation)
    plot_loadings = Part._plot(plots.loadings)
    plot_scores = Part._plot(plots.scores)
    plot_scree = Part._plot(plots.scree)
    plot_vip = Part._plot(plots.vip)

    @property
    def n_components(self) -> int:
        """The number of components, K."""
        return self._fit.n_components

    @property
    def _names(self) -> list[str]:
        return [f"comp{number + 1}" for number in range(self.n_components)]

    @property
    def center(self) -> Vector:
        """The centre of the predictors, (p,)."""
        return self._results._by_column(self._fit.center, "center")

    @property
    def x_scale(self) -> Vector | None:
        """What the predictors were divided by, (p,); None unless ``scale=True``."""
        return (
            None if self._fit.scale is None else self._results._by_column(self._fit.scale, "scale")
        )

    @property
    def x_weights(self) -> Matrix:
        """The unit vectors that turn centred (and scaled) predictors into scores, (p, K)."""
        return self._results._by_column(self._fit.x_weights, self._names)

    @property
    def loadings(self) -> Matrix:
        """The slopes of the (scaled) predictors on the scores, (p, K)."""
        return self._results._by_column(self._fit.loadings, self._names)

    @property
    def y_loadings(self) -> Matrix:
        """The slopes of the responses on the scores, (q, K)."""
        return self._results._label(self._fit.y_loadings, self._results._outputs, self._names)

    @property
    def scores(self) -> Matrix:
        """The training rows' components, (n, K)."""
        return self.transform()

    @property
    def vip(self) -> Vector:
        """Each predictor's importance in the projection, (p,). The squares average 1."""
        return self._results._by_column(self._fit.vip, "vip")

    @property
    def selectivity_ratio(self) -> Labelled:
        """Each predictor's variance explained by the fitted values over the rest, (p,) or (p, q).

        It is taken over the rows that have weight (Rajalahti et al., 2009).
        """
        results, weights = self._results, self._sample.mass
        weights = weights * (results._screening.weights if results._robust else 1.0)
        x = results._rows.x[weights > 0]
        weights = weights[weights > 0]
        x = x - x[0]  # so that a constant column is exactly zero
        x = (x - np.average(x, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
        fitted = x @ self._fit.coef
        with np.errstate(divide="ignore", invalid="ignore"):
            explained = (x.T @ fitted) ** 2 / (fitted**2).sum(axis=0)
            left = ((x**2).sum(axis=0)[:, None] - explained).clip(0)
            ratios = np.where(explained > 0, explained / left, 0.0)
        if ratios.shape[1] == 1:
            return results._by_column(ratios[:, 0], "selectivity_ratio")
        return results._by_column(ratios, results._outputs)

    @property
    def explained_variance(self) -> Matrix:
        """Each component's share of the variance of x and of y, in the rows kept, (K, 2)."""
        return self._results._label(self._fit.explained_variance, self._names, ["x", "y"])

    def transform(self, exog: Any = None) -> Matrix:
        """Return the scores of rows.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, K)
            NaN for a row that has a missing value.
        """
        rows = self._results._read(exog)
        return for_rows(rows, self._fit.transform(rows.values), self._names)

    @options.spellchecked
    def cross_validate(
        self,
        max_components: int | None = None,
        *,
        folds: int = FOLDS,
        rule: str | None = None,
        groups: Any = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> DimensionResults:
        """Estimate the error of prediction for each number of components.

        If K was chosen from the data, the default options return the table that chose it. It is for
        comparing values of K: it covers only the rows that the fit kept, and its least error is
        flattered by being the least. `validate` has the error to report.

        Parameters
        ----------
        max_components : int, optional
            The largest K tried.
        folds : int
        rule : str, optional
            As in ``fit``; by default, the rule given there.
        groups : array_like or str, optional
            Rows of one group, such as replicate spectra, are left out together. By default,
            the clusters of these results.
        rng, n_jobs
            As for `bootstrap`.

        Returns
        -------
        DimensionResults
            Its table has ``rmse``, over the rows that the fit kept, and ``std_err``. With
            several responses ``rmse`` gives them equal say, and ``rmse_1``, ... are their own.
            The default RSIMPLS does not score a spectrum that no other row resembles.
        """
        given = max_components, rule, groups, rng
        is_default = options.count("folds", folds, 2) == FOLDS and all(it is None for it in given)
        if not is_default or (test := self._memo.dimension) is None:
            used = self._results._options
            rule = options.choice("rule", rule or used.rule, list(RULES))
            method = partial(cross_validation.cross_validate, folds=folds, robust=bool(used.refine))
            test = self._run(partial(method, rule=rule), max_components, groups, rng, n_jobs)
        if is_default:
            self._memo.dimension = test
        return DimensionResults(test)

    @options.spellchecked
    def test_dimension(
        self,
        method: str = "randomization",
        alpha: float = 0.05,
        *,
        max_components: int | None = None,
        reps: int = 499,
        groups: Any = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> DimensionResults:
        """Test, for each K, whether one more component explains more than noise would.

        Parameters
        ----------
        method : {"randomization"}
            Also spelt "randomisation" or "permutation".
        alpha : float
            The level of each test.
        reps : int
            The most random changes of sign. They end early once a p-value must exceed `alpha`.
        max_components, groups, rng, n_jobs
            As for `cross_validate`.

        Returns
        -------
        DimensionResults
        """
        options.choice("method", method, ("randomization", "randomisation", "permutation"))
        alpha = options.fraction("alpha", alpha)
        reps = options.count("reps", reps)
        test = partial(cross_validation.randomization_test, alpha=alpha, reps=reps)
        return DimensionResults(self._run(test, max_components, groups, rng, n_jobs))

    def _run(self, method: Callable[..., Any], most: Any, groups: Any, rng: Any, jobs: Any) -> Any:
        """Return what a `method` of choosing K finds in the rows kept."""
        plan = self._results._replanned(groups, None, rng)
        rows = self._results._rows
        given = rows.x, rows.y, rows.sample_weight, fold_groups(plan, rows.nobs)
        with naming_columns(rows), blas_threads_for(rows.x.size):
            return method(
                cross_validation.training_rows(self._fit, *given),
                rng=plan.generator(FOLD_STREAM),
                max_components=options.optional_count("max_components", most),
                at_least=self.n_components,
                n_jobs=options.workers(jobs),
            )

    def _table(self) -> tuple[str, pd.DataFrame]:
        shares = self._fit.explained_variance.cumsum(axis=0)
        index = pd.RangeIndex(1, len(shares) + 1, name="K")
        return "Components", pd.DataFrame(shares, index, ["x explained", "y explained"])

    def _notes(self) -> list[str]:
        k, asked, choice = self.n_components, self._results._options.n_components, self._memo.choice
        if k == 0:
            return ["K = 0: no component predicts better than the mean of the response."]
        if asked is not None and asked > k:
            return [f"Of the {asked} components asked for, the rest had nothing to explain."]
        if choice is not None and len(choice.columns["rmse"]) - 1 == k < len(self._fit.coef):
            return [f"K = {k} is at the limit of the search, so more might predict better."]
        return []

    def _remember(self) -> None:
        if self._sample.x.size <= _MOST_CELLS_VALIDATED_UNASKED:
            with suppress(DataError):  # too few rows to leave any out
                self.cross_validate()


class PLSDiagnostics(CleanedDiagnostics):
    """`Diagnostics` of PLS. Those of `SIMPLS` are Hotelling's T² and Q, found at first use."""

    @remembered
    def _limits(self) -> Limits:
        results, rows = self._results, self._results._rows
        held_out = Validated(results)._nested().predicted[0]
        return classical_limits(results._fit, rows.x, rows.y, rows.mass, held_out)

    @property
    def _fit(self) -> Any:
        fit = self._results._fit
        if fit.screening is not None:
            return fit
        limits = self._limits
        return replace(
            fit, gauge=limits.gauge, screening=limits.screening, score_reach=limits.score_reach
        )

    @property
    def new_row_cutoffs(self) -> dict[str, float]:
        """The limits that `diagnose` applies. For `SIMPLS`, that of Q is cross-validated."""
        cutoffs, limits = self.cutoffs, self._memo.limits
        return cutoffs | ({} if limits is None else {"orthogonal_distance": limits.new_row_limit})

    @property
    def _new_row_screening(self) -> Screening:
        return replace(self._fit.screening, cutoffs=self.new_row_cutoffs)

    def _other_flags(self, found: Mapping[str, Floats]) -> dict[str, Floats]:
        scores = found["score_distance"]
        reach = self._fit.score_reach or np.inf
        return {"extrapolates": np.where(np.isnan(scores), np.nan, scores > reach)}

    def _remember(self) -> None:
        _ = self._fit
