"""The results of partial least squares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.cells import Cells, CleanedDiagnostics, Contributions
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Outliers
from robreg.base.hypotheses import DimensionResults
from robreg.base.labels import Labelled, Matrix, Vector, for_rows
from robreg.base.model import naming_columns
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts
from robreg.core.records import Screening
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest
from robreg.inference.parallel import blas_threads_for
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Floats
from robreg.pls import cross_validation, training
from robreg.pls.influence import linearise_pls
from robreg.pls.screening import Limits, classical_limits
from robreg.pls.simpls import Gauge, PLSFit, fit_simpls
from robreg.pls.validation import ValidatedResults
from robreg.pls.validation import fold_groups as fold_groups

FOLD_STREAM = 2
_MOST_CELLS_VALIDATED_UNASKED = 1_000_000


class PLSDiagnostics(CleanedDiagnostics):
    """`Diagnostics` of PLS. Those of `SIMPLS` are Hotelling's T² and Q, found at first use."""

    @remembered
    def _limits(self) -> Limits:
        results, rows = self._results, self._results._rows
        held_out = results._held_out[0]
        return classical_limits(results._fit, rows.x, rows.y, rows.sample_weight, held_out)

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
        scores, reach = found["score_distance"], self._fit.score_reach or np.inf
        return {"extrapolates": np.where(np.isnan(scores), np.nan, scores > reach)}

    def _remember(self) -> None:
        _ = self._fit


class PLSResults(ValidatedResults):
    """The results of `SIMPLS` and `RSIMPLS`. Only the second sets outliers aside.

    In `SIMPLS`, ``score_distance`` is the root of Hotelling's T², and ``orthogonal_distance`` of Q.
    """

    _fit: PLSFit

    plot_cross_validation = plots.cross_validation
    plot_loadings = plots.loadings
    plot_scores = plots.scores
    plot_scree = plots.scree
    plot_vip = plots.vip

    @property
    def _parts(self) -> list[type[Part]]:
        distances = [PLSDiagnostics, Contributions]
        if self._robust:
            return [Outliers, *distances, Cells, ClassicalTwin]
        return [*distances, Cells] if self._sample.classes is None else [Cells]

    @property
    def n_components(self) -> int:
        """The number of components, K."""
        return self._fit.n_components

    @property
    def df_model(self) -> int:
        """The number of components."""
        return self.n_components

    @property
    def _components(self) -> list[str]:
        return [f"comp{number + 1}" for number in range(self.n_components)]

    @property
    def center(self) -> Vector:
        """The centre of the predictors, (p,)."""
        return self._by_column(self._fit.center, "center")

    @property
    def x_scale(self) -> Vector | None:
        """What the predictors were divided by, (p,); None unless ``scale=True``."""
        return None if self._fit.scale is None else self._by_column(self._fit.scale, "scale")

    @property
    def x_weights(self) -> Matrix:
        """The unit vectors that turn centred (and scaled) predictors into scores, (p, K)."""
        return self._by_column(self._fit.x_weights, self._components)

    @property
    def loadings(self) -> Matrix:
        """The slopes of the (scaled) predictors on the scores, (p, K)."""
        return self._by_column(self._fit.loadings, self._components)

    @property
    def y_loadings(self) -> Matrix:
        """The slopes of the responses on the scores, (q, K)."""
        return self._label(self._fit.y_loadings, self._outputs, self._components)

    @property
    def scores(self) -> Matrix:
        """The training rows' components, (n, K)."""
        return self.transform()

    @property
    def vip(self) -> Vector:
        """Each predictor's importance in the projection, (p,). The squares average 1."""
        return self._by_column(self._fit.vip, "vip")

    @property
    def selectivity_ratio(self) -> Labelled:
        """Each predictor's variance explained by the fitted values over the rest, (p,) or (p, q).

        It is taken over the rows that have weight (Rajalahti et al., 2009).
        """
        rows = self._rows
        weights = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
        weights = weights * (self._screening.weights if self._robust else 1.0)
        x, weights = rows.x[weights > 0], weights[weights > 0]
        x = x - x[0]  # so that a constant column is exactly zero
        x = (x - np.average(x, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
        fitted = x @ self._fit.coef
        with np.errstate(divide="ignore", invalid="ignore"):
            explained = np.nan_to_num((x.T @ (fitted / np.linalg.norm(fitted, axis=0))) ** 2)
            left = ((x**2).sum(axis=0)[:, None] - explained).clip(0)
            ratios = np.where(explained > 0, explained / left, 0.0)
        if len(self._outputs) == 1:
            return self._by_column(ratios[:, 0], "selectivity_ratio")
        return self._by_column(ratios, self._outputs)

    @property
    def explained_variance(self) -> Matrix:
        """Each component's share of the variance of x and of y, in the rows kept, (K, 2)."""
        return self._label(self._fit.explained_variance, self._components, ["x", "y"])

    @property
    def _nested(self) -> bool:
        return self._fit.stages is None and self._sample.classes is None

    def predict(self, exog: Any = None, *, n_components: int | None = None) -> Labelled:
        """Predict the responses.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            Columns are matched by name. By default, the training rows.
        n_components : int, optional
            Use only the first so many components. Not for the published RSIMPLS.

        Returns
        -------
        Series, DataFrame or ndarray, (m,) or (m, q)
            NaN for a row with a missing value.
        """
        if n_components is None:
            return super().predict(exog)
        k, rows = options.count("n_components", n_components, 0), self._read(exog)
        if not self._nested:
            raise ValueError("The published RSIMPLS must be fitted anew for each n_components.")
        if k > self.n_components:
            raise ValueError(
                f"n_components is {k}, but the fit has only {self.n_components}. Fit it with more."
            )
        return self._per_response(rows, self._fit.predict_each(rows.values)[k])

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
        rows = self._read(exog)
        return for_rows(rows, self._fit.transform(rows.values), self._components)

    def _linearisation(self) -> Linearisation:
        rows = self._rows
        return linearise_pls(self._fit, rows.x, rows.y, rows.sample_weight)

    def _classical_linearisation(self) -> Linearisation:
        x, y, weights, fit = self._rows.x, self._rows.y, self._rows.sample_weight, self._fit
        twin = fit_simpls(x, y, fit.n_components, fit.scale is not None, weights, fit.y_scale)
        return linearise_pls(twin, x, y, weights)

    @property
    def _gauge(self) -> Gauge:
        return PLSDiagnostics(self)._fit.gauge

    def _validate(
        self,
        method: Callable[..., DimensionTest],
        max_components: int | None,
        groups: Any,
        rng: options.Seed,
        n_jobs: int | None,
        **own: Any,
    ) -> DimensionTest:
        plan, rows = self._replanned(groups, None, rng), self._rows
        with naming_columns(rows), blas_threads_for(rows.x.size):
            return method(
                self._fit,
                rows.x,
                rows.y,
                max_components=options.optional_count("max_components", max_components),
                weights=rows.sample_weight,
                groups=fold_groups(plan, rows.nobs),
                rng=plan.generator(FOLD_STREAM),
                n_jobs=options.workers(n_jobs),
                **own,
            )

    @options.spellchecked
    def cross_validate(
        self,
        max_components: int | None = None,
        *,
        folds: int = training.FOLDS,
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
        folds = options.count("folds", folds, 2)
        given = (max_components, rule, groups, rng)
        default = folds == training.FOLDS and all(it is None for it in given)
        test = self._memo.dimension if default else None
        if test is None:
            rule = options.choice("rule", rule or self._options.rule, list(cross_validation.RULES))
            method = partial(cross_validation.cross_validate, folds=folds, rule=rule)
            test = self._validate(method, max_components, groups, rng, n_jobs)
        if default:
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
            The number of random changes of sign.
        max_components, groups, rng, n_jobs
            As for `cross_validate`.

        Returns
        -------
        DimensionResults
        """
        options.choice("method", method, ("randomization", "randomisation", "permutation"))
        own = {"alpha": options.fraction("alpha", alpha), "reps": options.count("reps", reps)}
        test = cross_validation.randomization_test
        return DimensionResults(self._validate(test, max_components, groups, rng, n_jobs, **own))

    def _importance(self) -> tuple[Floats, str]:
        return self._fit.vip, "VIP"

    @property
    def _estimator(self) -> str:
        if not self._robust:
            return "SIMPLS"
        return "SIMPLS on the rows kept" if self._options.refine else "published RSIMPLS"

    @property
    def _options_used(self) -> Sequence[str]:
        names = ["max_components", "rule"] if self._options.n_components is None else []
        names += ["scale"]
        if self._robust:
            names += ["support"] * (self._sample.classes is None)
            names += ["despike"] if self._options.refine else ["regression", "despike"]
        return names

    def _facts(self) -> Facts:
        errors, facts = self._cv_errors, super()._facts()
        if errors is not None and len(errors) == 1:
            facts = [("CV RMSE", errors[0]), *(it for it in facts if it[0] != "Residual s.d.")]
        return [*facts, ("No. Predictors", len(self._fit.coef)), *self._component_facts()]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        tables = super()._tables(shown)
        if tables and self._cv_errors is not None:
            tables[0][1].insert(0, "CV rmse", self._cv_errors)
        return [*tables, self._component_table()]

    def _component_table(self) -> tuple[str, pd.DataFrame]:
        shares, numbers = self._fit.explained_variance.cumsum(axis=0), range(self.n_components)
        index = pd.Index(numbers, name="K") + 1
        return "Components", pd.DataFrame(shares, index, ["x explained", "y explained"])

    def _notes(self) -> list[str]:
        notes, k, choice = super()._notes(), self.n_components, self._memo.choice
        asked = self._options.n_components
        if k == 0:
            notes.append("K = 0: no component predicts better than the mean of the response.")
        elif asked is not None and asked > k:
            notes.append(f"Of the {asked} components asked for, the rest had nothing to explain.")
        elif choice is not None and len(choice.columns["rmse"]) - 1 == k < len(self._fit.coef):
            notes.append(f"K = {k} is at the limit of the search, so more might predict better.")
        if self._cv_errors is None or len(self._fit.intercept) > 1:
            notes.append("Residual s.d. is that of the rows fitted, and flatters the fit.")
        return notes

    def _remember(self) -> None:
        if self.nobs * len(self._fit.coef) <= _MOST_CELLS_VALIDATED_UNASKED:
            with suppress(DataError):  # too few rows to leave any out
                self.cross_validate()
        super()._remember()
