"""The results of partial least squares: for numbers, for responses with gaps, and for classes."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.cells import Cells, CleanedDiagnostics, Contributions
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Outliers
from robreg.base.labels import Labelled, Matrix, Vector, as_classes, for_rows
from robreg.base.linear import LinearResults, PredictionIntervals
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts
from robreg.base.supervised import Equation
from robreg.core.row_space import SubsetPCA
from robreg.exceptions import ResamplingError
from robreg.inference.least_squares import linearise_least_squares
from robreg.inference.plan import Memo
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.pls.classes import dummies
from robreg.pls.components import PLSComponents, PLSDiagnostics
from robreg.pls.simpls import fit_simpls
from robreg.pls.validation import Validated, each_fit, outer_folds

# So many principal axes of the predictors give the error of imputed cells.
_AXES = 30


class PLSResults(LinearResults):
    """The results of `SIMPLS` and `RSIMPLS`. Only the second excludes outliers.

    They also have the members of `PLSComponents` and `Validated`. In `SIMPLS`, ``score_distance``
    is the root of Hotelling's T², and ``orthogonal_distance`` that of Q.
    """

    plot_predictions = plots.validation  # type: ignore[assignment]
    _subsets = outer_folds

    @property
    def _parts(self) -> list[type[Part]]:
        robust = [Outliers, ClassicalTwin] if self._robust else []
        numeric = [PredictionIntervals] if self._sample.classes is None else []
        distances = [PLSDiagnostics, Contributions] if robust or numeric else []
        return [*robust, *distances, *numeric, Cells, Validated, PLSComponents]

    @property
    def df_model(self) -> int:
        """The number of components; the largest, if each response has its own."""
        return max(fit.n_components for fit in each_fit(self))

    def predict(self, exog: Any = None, *, n_components: int | None = None) -> Labelled:
        """Predict the responses.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            Columns are matched by name. By default, the training rows.
        n_components : int, optional
            Use only the first so many components. Not for the published RSIMPLS or separate fits.

        Returns
        -------
        Series, DataFrame or ndarray, (m,) or (m, q)
            NaN for a row with a missing value.
        """
        if n_components is None:
            return super().predict(exog)
        k = options.count("n_components", n_components, 0)
        rows = self._read(exog)
        if not self._fit.is_nested:
            raise ValueError(
                "The published RSIMPLS, and responses with gaps, must be fitted anew for each "
                "n_components."
            )
        if k > self.df_model:
            raise ValueError(
                f"n_components is {k}, but the fit has only {self.df_model}. Fit it with more."
            )
        return self._per_response(rows, self._fit.predict_each(rows.values)[k])

    def _linearisation(self, classical: bool = False) -> Linearisation:
        """Linearise the regression on the scores, in this fit or in its `classical` twin.

        The components and the rows stay fixed, so that all variation in them is left to the refits.
        """
        fit, x, y, mass = self._fit, self._rows.x, self._rows.y, self._rows.sample_weight
        if classical:
            fit = fit_simpls(x, y, fit.n_components, fit.scale is not None, mass, fit.y_scale)
        weights = fit.screening and fit.screening.weights
        on_scores = linearise_least_squares(fit.transform(x), y, mass, True, weights)
        basis = np.pad(fit.rotations, (1, 0))
        basis[:, 0] = np.r_[1.0, -fit.rotations @ fit.center]
        is_least_squares = fit.n_components == x.shape[1]
        return replace(
            on_scores,
            estimate=np.column_stack([fit.intercept, fit.coef.T]),
            basis=basis,
            design=on_scores.design if is_least_squares else None,
            complete=on_scores.complete and is_least_squares,
        )

    def _classical_linearisation(self) -> Linearisation:
        return self._linearisation(classical=True)

    def _noise_variance(self) -> Floats:
        """Return the mean squared error of nested cross-validation, less that due to gaps.

        It includes the variance of the fit at a typical row, which goes into the memo.
        """
        nested = Validated(self)._nested()
        imputed = self._imputation_variance(None)
        if not nested.weights.any(axis=(0, 1)).all():
            raise ResamplingError("No row could be predicted by a fit to the others.")
        squares = np.where(nested.weights, nested.predicted - nested.y, np.nan) ** 2
        # A row says little about the noise if imputation makes most of its error.
        relative = imputed / (np.nanmedian(squares, axis=(0, 1)) + 1e-300)
        nested = nested._replace(weights=nested.weights / (1 + relative.clip(max=1e100)) ** 2)
        design = np.pad(self._rows.x, [(0, 0), (1, 0)], constant_values=1)
        design[~nested.weights.any(axis=(0, 2))] = 0.0  # they may be wild
        errors = self._draws.within(design).standard_errors().reshape(-1, self.nobs).T
        self._memo.fit_variance = nested.mean(errors**2)
        return np.maximum(nested.mean(squares - imputed), 0.0)

    def _imputation_variance(self, exog: Any) -> Floats:
        """Return the variance, (m, q), that filling their gaps adds to rows' predictions.

        Filling is linear in the cells that are known. So its mean squared error in rows of
        covariance A'A is the sum of its squared errors in the `_axes` A.
        """
        design, x, cleaner = self._sample.exog, self._sample.x, self._fit.cleaner
        if not design.keeps_gaps or (self._memo.axes is None and x is None):
            return super()._imputation_variance(exog)
        gaps = np.isnan(x if exog is None else design.read(exog, "the new data").values)
        patterns, inverse = np.unique(gaps, axis=0, return_inverse=True)
        filler = replace(cleaner, limits=np.full(design.width, np.inf))
        rows = cleaner.center + self._axes
        coef = self._fit.coef
        errors = ((filler.clean(np.where(it, np.nan, rows))[0] - rows) @ coef for it in patterns)
        variances = np.reshape([np.sum(it**2, axis=0) for it in errors], (-1, coef.shape[1]))
        return variances[inverse.ravel()]

    @remembered
    def _axes(self) -> Floats:
        """The rows A, (k, p), for which A'A is most of the covariance of the rows kept."""
        x, scale = self._rows.x, self._fit.cleaner.scale
        x = x[self._screening.weights > 0] if self._robust else x
        axes = SubsetPCA((x - x.mean(axis=0)) / scale).axes(np.ones(len(x), dtype=bool), _AXES)
        return axes.vectors * np.sqrt(axes.variances)[:, None] * scale

    @property
    def _gauge(self) -> Any:
        return PLSDiagnostics(self)._fit.gauge

    def _importance(self) -> tuple[Floats, str]:
        return np.max([fit.vip for fit in each_fit(self)], axis=0), "VIP"

    @property
    def _estimator(self) -> str:
        if not self._robust:
            return "SIMPLS"
        return "SIMPLS on the rows kept" if self._options.refine else "published RSIMPLS"

    @property
    def _options_used(self) -> list[str]:
        names = ["max_components", "rule"] if self._options.n_components is None else []
        regression = [] if self._options.refine else ["regression"]
        return [*names, "scale", *(["support", *regression, "despike"] if self._robust else [])]

    @property
    def _cv_errors(self) -> Floats:
        """Each response's cross-validated RMSE, (q,); empty if an old file has no way to tell."""
        validated = Validated(self)
        return validated._validation[1, :, 0] if validated._is_known else np.empty(0)

    def _facts(self) -> Facts:
        facts = super()._facts()
        if len(errors := self._cv_errors) == 1:  # it replaces the residual s.d.
            facts = [("CV RMSE", errors[0]), facts[0]]
        return [*facts, ("No. Predictors", len(self._fit.coef)), *self._component_facts()]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        tables = super()._tables(shown)
        if len(errors := self._cv_errors) > 1:
            tables[0][1].insert(0, "CV rmse", errors)
        return [*tables, PLSComponents(self)._table()]

    def _notes(self) -> list[str]:
        flattering = "Residual s.d. is that of the rows fitted, and flatters the fit."
        return super()._notes() + ([] if len(self._cv_errors) == 1 else [flattering])


class SeparatePLSResults(PLSResults):
    """The results of `SIMPLS` and `RSIMPLS` if ``missing="impute"`` finds gaps in the responses.

    Each response has its own K, components and outliers, from all the rows that have it:
    see `for_response`. The bootstrap is joint. A row's `diagnostics` are its largest in any
    response, in units of the cutoff, and its weight is 0 if any response left it out.
    """

    def for_response(self, name: str | int) -> PLSResults:
        """Return the fit of one response to the rows that have it.

        Parameters
        ----------
        name : str or int
            Its name or position.

        Returns
        -------
        PLSResults
        """
        j = options.locate("response", name, self.equation_names)
        rows = self._sample.with_response(j)
        plan = self._plan
        keep = self._memo.keep
        if rows.x is None:
            rows = replace(rows, nobs=self._fit.counts[j])
        else:
            present = ~np.isnan(rows.y[:, 0])
            rows = rows.only(present)
            plan = plan.only(present)
            keep = None if keep is None else keep[present]
        fit = replace(self._fit.fits[j], cleaner=self._fit.cleaner)
        choice = self._fit.choices[j]
        memo = Memo(choice=choice, dimension=choice, keep=keep)
        return PLSResults(self._model._of(rows), fit, self._options, plan, memo)

    @cached_property
    def _responses(self) -> list[PLSResults]:
        return [self.for_response(name) for name in self.equation_names]

    @property
    def _parts(self) -> list[type[Part]]:
        robust = [Outliers, CleanedDiagnostics, ClassicalTwin] if self._robust else []
        return [*robust, PredictionIntervals, Cells, Validated]

    def _why_absent(self, name: str) -> str | None:
        if any(hasattr(part, name) for part in super()._parts):
            return f"Each response has its own fit. Use for_response(name).{name}."
        return super()._why_absent(name)

    @property
    def n_components(self) -> Vector:
        """Each response's number of components, (q,)."""
        counts = np.array([fit.n_components for fit in self._fit.fits])
        return self._label(counts, self._sample.endog.index, "K")

    def transform(self, exog: Any = None) -> Matrix:
        """Return the scores of new rows in each response's components, side by side.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, the sum of the K)
        """
        rows, names = self._read(exog), []
        for name, fit in zip(self.equation_names, self._fit.fits, strict=True):
            names += [f"{name}:comp{number + 1}" for number in range(fit.n_components)]
        return for_rows(
            rows, np.hstack([it.transform(rows.values) for it in self._fit.fits]), names
        )

    def _equation_size(self, position: int) -> tuple[int, int, int]:
        nobs, k = self._fit.counts[position], self._fit.fits[position].n_components
        return nobs, k, int(Validated(self)._validation[0, position, -1]) - k - 1

    def _linearisation(self, classical: bool = False) -> Linearisation:
        """Join those of the responses. Each has its own coordinates, and only its own rows."""
        parts = [it._linearisation(classical) for it in self._responses]
        basis = np.vstack([np.asarray(it.basis) for it in parts])
        influence = np.zeros((self.nobs, len(parts), len(basis)))
        end = 0
        for j, part in enumerate(parts):
            own = slice(end, end := end + part.influence.shape[1])
            influence[~np.isnan(self._rows.y[:, j]), j, own] = part.influence
        return Linearisation(
            estimate=np.vstack([it.estimate for it in parts]),
            influence=influence.reshape(self.nobs, -1),
            df_resid=min(it.df_resid for it in parts),
            basis=basis,
            complete=False,
        )

    @remembered
    def _rsquared(self) -> Floats:
        return np.hstack([it._rsquared for it in self._responses])

    def _component_facts(self) -> Facts:
        return []

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        calibration, cv = Validated(self)._validation
        columns = {"rows": self._fit.counts, "with weight": calibration[:, -1].astype(int)}
        columns |= {"K": np.asarray(self.n_components), "CV rmse": cv[:, 0]}
        table = pd.DataFrame(columns | {"R-squared": self._rsquared}, index=self.equation_names)
        return [("Fit of each response", table)]

    def _notes(self) -> list[str]:
        separate = (
            "Each response is fitted by itself, to the rows that have it. See for_response()."
        )
        return [*LinearResults._notes(self), separate]


class PLSClassResults(PLSResults):
    """The results of `SIMPLS` and `RSIMPLS` for a response of labels: discriminant PLS.

    `params`, `resid` and `rsquared` are those of the classes' dummies. Rows are classified by a
    linear discriminant of the scores, and ``residual_distance`` says how ill a label suits its row.
    """

    @property
    def _outputs(self) -> pd.Index:
        return self._sample.classes

    @property
    def equation_names(self) -> list[str]:
        """The names of the classes."""
        return [str(name) for name in self._outputs]

    @cached_property
    def _rows(self) -> Any:
        return replace(super()._rows, y=dummies(self._model._rows.y))

    def _equation(self, position: int) -> Equation:
        return Equation(self, position)

    def predict(self, exog: Any = None) -> Vector:  # type: ignore[override]
        """Return each row's likeliest class.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        Series or ndarray, (m,)
        """
        rows = self._read(exog)
        codes = self._fit.probabilities(rows.values).argmax(axis=1).astype(np.float64)
        return as_classes(rows, codes, self._outputs, self._sample.endog.index[0])

    def predict_proba(self, exog: Any = None) -> Matrix:
        """Return each class's probability for each row.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, H)
        """
        rows = self._read(exog)
        return for_rows(rows, self._fit.probabilities(rows.values), self._outputs)

    def _comparable(self, other: Any, rows: Flags) -> Floats:
        estimate = np.zeros_like(self._estimate)  # for a class that the rows lack
        estimate[np.unique(self._sample.y[rows]).astype(np.int64)] = other._estimate
        return estimate

    def _facts(self) -> Facts:
        sizes = [("No. Classes", len(self._outputs)), ("No. Predictors", len(self._fit.coef))]
        return [("CV accuracy", Validated(self)._score), *sizes, *self._component_facts()]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        return [self.validate()._confusion("cv"), PLSComponents(self)._table()]

    def _notes(self) -> list[str]:
        return ["Coefficients are those of the classes' dummies."]
