"""A calibration's errors in its own rows, in cross-validation and in a test set."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import plots
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Floats
from robreg.results.hypotheses import Printed
from robreg.results.linear import LinearResults

if TYPE_CHECKING:
    from robreg.report.tables import Summary

    _Host = LinearResults[Any]
else:
    _Host = object

SETS = ["calibration", "cv", "test"]


class Validation(Printed):
    """How well a calibration predicts. The sets are ``calibration``, ``cv`` and ``test``.

    The first two cover the rows that have weight, and ``test`` all rows given. The default RSIMPLS
    leaves out of ``cv`` a spectrum that no other resembles.

    Attributes
    ----------
    table : DataFrame
        A row for each set, under each response if there are several: ``rmse``; ``bias``, the
        mean of predicted less reference values; ``slope``, of predicted on reference values;
        ``r2``; ``rpd``, the references' standard deviation over ``rmse``; and ``n``. For classes:
        ``accuracy``, ``balanced_accuracy`` and ``n``.
    predictions : DataFrame
        By row label: ``set``, ``response``, ``split``, ``reference``, ``predicted`` and
        ``weight``. Small samples are split into folds several times, and ``table`` pools them.
        After ``remove_data`` it has only the test set.
    confusion : DataFrame or None
        For classes, the number of rows by set and true class (rows) and by predicted class
        (columns), as a mean of the splits. ``confusion.loc["cv"]`` is the cross-validated table.
    """

    def __init__(
        self, table: pd.DataFrame, predictions: pd.DataFrame, confusion: pd.DataFrame | None = None
    ) -> None:
        self.table = table.astype({"n": int})
        self.predictions = predictions
        self.confusion = confusion

    def summary(self) -> Summary:
        """Return the table and, for classes, the confusion out of sample."""
        from robreg.report.tables import Summary, Table

        tables = [Table(self.table, "Validation")]
        if self.table.index.nlevels > 1:
            responses = self.table.index.unique("response")
            tables = [Table(self.table.loc[name], f"Validation of {name}") for name in responses]
        if self.confusion is not None:
            tables += [Table(*self._confusion(name)[::-1]) for name in self.table.index[1:]]
        note = "calibration and cv cover rows with weight, and n counts those scored."
        return Summary("", tables=tables, notes=[note])

    def _confusion(self, name: str) -> tuple[str, pd.DataFrame]:
        assert self.confusion is not None
        counts = self.confusion.loc[name].round(1).apply(lambda it: it.map("{:g}".format))
        return f"True class by predicted class ({name})", counts


def pairs(
    name: str,
    response: str,
    labels: pd.Index,
    y: Floats,
    predicted: Floats,
    weights: Floats | float,
) -> pd.DataFrame:
    """Return rows of `Validation.predictions`, given `y`, (m,), and `predicted`, (splits, m)."""
    splits, rows = np.divmod(np.arange(predicted.size), len(y))
    columns = {"set": name, "response": response, "split": splits, "reference": y[rows]}
    columns |= {"predicted": predicted.ravel(), "weight": np.broadcast_to(weights, len(y))[rows]}
    return pd.DataFrame(columns, index=labels[rows])[~np.isnan(y[rows])]


class ValidatedResults(_Host):
    """A mixin for results that can give `_training_pairs`."""

    plot_predictions = plots.validation  # type: ignore[assignment]

    def _training_pairs(self) -> pd.DataFrame:
        """Return the predictions of the training rows by the fit, and by cross-validation."""
        raise NotImplementedError

    def _answers(self, x: Floats) -> Floats:
        """Return what is held against the reference values, (m, q)."""
        return self._predict(x)

    def _test_pairs(self, new: Any, endog: Any) -> pd.DataFrame:
        rows, design = self._read(new), self._sample.endog
        responses = self._responses(new, endog, rows, replace(design, keeps_gaps=True))
        if responses is None:
            raise DataError(
                f"new has no reference values. Give it the columns {listing(design.sources)}, or "
                "pass them as endog."
            )
        y, predicted = responses.restore(responses.values), rows.restore(self._answers(rows.values))
        y = np.where(np.isnan(predicted), np.nan, y)
        if np.isnan(y).all():
            raise DataError("No row of new has both its predictors and a reference value.")
        labels = pd.RangeIndex(len(y)) if rows.index is None else rows.index
        each = zip(design.names, y.T, predicted.T, strict=True)
        return pd.concat([pairs("test", name, labels, a, b[None], 1.0) for name, a, b in each])

    def _figures(self, found: pd.DataFrame) -> Floats:
        """Return what a validation needs to know of one set."""
        used = found[found["weight"] > 0]
        return np.array([_errors(used[used["response"] == it]) for it in self.equation_names])

    def _validation(self, figures: Floats, predictions: pd.DataFrame) -> Validation:
        names = self.equation_names
        index = pd.MultiIndex.from_product([names, SETS[: len(figures)]], names=["response", "set"])
        columns = ["rmse", "bias", "slope", "r2", "rpd", "n"]
        table = pd.DataFrame(np.vstack(list(figures.swapaxes(0, 1))), index, columns)
        return Validation(table if len(names) > 1 else table.droplevel(0), predictions)

    def validate(self, new: Any = None, endog: Any = None) -> Validation:
        """Report the errors in the rows fitted, in cross-validation, and in a test set.

        The folds are those of ``cross_validate``. K and the rows that have weight stay fixed.

        Parameters
        ----------
        new : DataFrame or array_like, (m, p), optional
            A test set. If it has the response's columns, they are the reference values.
        endog : array_like, (m,) or (m, q), optional
            Its reference values, if it has not.

        Returns
        -------
        Validation
        """
        if new is None and endog is not None:
            raise ValueError("endog holds the reference values of new, which was not given.")
        test = [] if new is None else [self._test_pairs(new, endog)]
        figures = np.array([*self._training_figures, *map(self._figures, test)])
        found = test if self._sample.x is None else [self._pairs, *test]
        none = pairs("", "", pd.Index([]), *np.empty((3, 0)))
        return self._validation(figures, pd.concat(found or [none]).copy())

    @property
    def _pairs(self) -> pd.DataFrame:
        if "pairs" not in self._cache:
            self._cache["pairs"] = self._training_pairs()
        return self._cache["pairs"]

    @property
    def _training_figures(self) -> Floats:
        if self._memo.validation is None:
            sets = [self._pairs[self._pairs["set"] == name] for name in SETS[:2]]
            self._memo.validation = np.array([self._figures(found) for found in sets])
        return self._memo.validation

    def _remember(self) -> None:
        super()._remember()
        _ = self._training_figures


def _errors(found: pd.DataFrame) -> list[float]:
    y, predicted, shares = found[["reference", "predicted", "weight"]].to_numpy().T
    n = np.sum(found["split"] == 0)
    if not n:
        return [np.nan] * 5 + [0]
    with np.errstate(all="ignore"):
        shares = shares / shares.sum()
        errors, centred = predicted - y, y - shares @ y
        mse, variance = shares @ errors**2, shares @ centred**2
        slope, rpd = 1 + shares @ (centred * errors) / variance, variance * n / (n - 1) / mse
        return [mse**0.5, shares @ errors, slope, 1 - mse / variance, rpd**0.5, n]
