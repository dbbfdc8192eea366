"""The results of PLS for a response of labels."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from robreg.base.labels import Matrix, Vector, as_classes, for_rows
from robreg.base.refits import Refit
from robreg.base.summary import Facts
from robreg.data.sample import Sample
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.classes import ClassFit, dummies
from robreg.pls.results import PLSResults
from robreg.pls.validation import SETS, Validation


class PLSClassResults(PLSResults):
    """The results of `SIMPLS` and `RSIMPLS` for a response of labels: discriminant PLS.

    `params` has an equation for each class's dummy. Rows are classified by a linear discriminant
    of the scores, and ``residual_distance`` says how ill a row's label suits it.
    """

    _fit: ClassFit

    @property
    def _outputs(self) -> pd.Index:
        return self._sample.classes

    @property
    def equation_names(self) -> list[str]:
        """The names of the classes."""
        return [str(name) for name in self._outputs]

    @cached_property
    def _rows(self) -> Sample:
        return replace(super()._rows, y=dummies(self._model._rows.y))

    def _answers(self, x: Floats) -> Floats:
        return self._fit.probabilities(x).argmax(axis=1, keepdims=True).astype(np.float64)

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
        codes = self._answers(rows.values)[:, 0]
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

    def _prediction(self, exog: Any, equation: int | None) -> NoReturn:
        raise ValueError("Classes have no prediction intervals. Use predict_proba.")

    def _classes_in(self, rows: Flags) -> Ints:
        """Return the codes of the classes that some rows have, in the order of their refit's."""
        return np.unique(self._sample.y[rows]).astype(np.int64)

    def _comparable(self, other: Any, rows: Flags) -> Floats:
        estimate = np.zeros_like(self._estimate)
        estimate[self._classes_in(rows)] = other._estimate
        return estimate

    def _refit_answers(self, refit: Refit, x: Floats) -> Floats:
        likeliest = refit.fit.probabilities(x).argmax(axis=1)
        return self._classes_in(refit.rows)[likeliest, None].astype(np.float64)

    def _noise_variance(self) -> Floats:
        return np.full(len(self._outputs), np.nan)

    def _figures(self, found: pd.DataFrame) -> Floats:
        used, count = found[found["weight"] > 0], len(self._outputs)
        cells = (used["reference"] * count + used["predicted"]).astype(int)
        counts = np.bincount(cells, used["weight"], count**2).reshape(count, count)
        return np.asarray(counts / (used["split"].max() + 1))

    def _validation(self, figures: Floats, predictions: pd.DataFrame) -> Validation:
        classes, sets = self._outputs, pd.Index(SETS[: len(figures)], name="set")
        right, sizes = figures.diagonal(axis1=1, axis2=2), figures.sum(axis=2)
        columns = {
            "accuracy": right.sum(axis=1) / sizes.sum(axis=1),
            "balanced_accuracy": np.nanmean(right / np.where(sizes > 0, sizes, np.nan), axis=1),
            "n": sizes.sum(axis=1).round(),
        }
        index = pd.MultiIndex.from_product([sets, classes], names=["set", "true"])
        confusion = pd.DataFrame(np.vstack(list(figures)), index, classes.rename("predicted"))
        for column in ("reference", "predicted"):
            predictions[column] = classes.take(predictions[column].to_numpy(int))
        return Validation(pd.DataFrame(columns, sets), predictions, confusion)

    def _facts(self) -> Facts:
        cv = self._training_figures[1]
        sizes = [("No. Classes", len(cv)), ("No. Predictors", len(self._fit.coef))]
        return [("CV accuracy", cv.trace() / cv.sum()), *sizes, *self._component_facts()]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        return [self.validate()._confusion("cv"), self._component_table()]

    def _notes(self) -> list[str]:
        notes = [it for it in super()._notes() if not it.startswith(("R-squared", "Residual s.d."))]
        return [*notes, "Coefficients are those of the classes' dummies."]
