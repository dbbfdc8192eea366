"""A calibration's errors in its own rows, in cross-validation and in a test set."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.diagnostics import read_responses
from robreg.base.hypotheses import Printed
from robreg.base.linear import LinearResults
from robreg.base.refits import Refit, refit_count
from robreg.exceptions import DataError, ResamplingError, listing
from robreg.inference.plan import Plan
from robreg.inference.subsets import Subsets
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls import training
from robreg.pls.influence import WRONG, credible, imputation_variance, leading_axes
from robreg.pls.permutation import PermutationTest, permutation_test

if TYPE_CHECKING:
    from robreg.report.tables import Summary

SETS = ["calibration", "cv", "test"]
_SHUFFLE_STREAM = 5
# The jackknife overstates the variance of a fit, so this share of the error is left to the noise.
_LEAST_NOISE = 0.5


class Validation(Printed):
    """How well a calibration predicts. The sets are ``calibration``, ``cv`` and ``test``.

    ``calibration`` covers the rows that have weight, and ``test`` all rows given. In ``cv`` each
    row is predicted by the whole estimator, run without its fold. All rows count there, except
    that RSIMPLS leaves out numbers that it misses by over 5 robust s.d. of all those errors.

    Attributes
    ----------
    table : DataFrame
        A row for each set, under each response if there are several: ``rmse``; ``bias``, the
        mean of predicted less reference values; ``sep``, the errors' standard deviation;
        ``slope``, of predicted on reference values; ``r2``; ``rpd``, the references' standard
        deviation over ``rmse``; and ``n``. For classes: ``accuracy``, ``balanced_accuracy``
        and ``n``.
    predictions : DataFrame
        By row label: ``set``, ``response``, ``split``, ``reference``, ``predicted`` and
        ``weight``. ``bootstrap(refits=...)`` can give several splits, which ``table`` pools.
        After ``remove_data`` it has only the test set.
    confusion : DataFrame or None
        For classes, the number of rows by set and true class (rows) and by predicted class
        (columns), as a mean of the splits. ``confusion.loc["cv"]`` is the cross-validated table.
    by_components : DataFrame or None
        Each response's RMSE in the test set by the first 0, 1, ..., K components, (K + 1, q).
        None without a test set, or where ``predict`` takes no ``n_components``.
    """

    by_components: pd.DataFrame | None = None

    def __init__(
        self, table: pd.DataFrame, predictions: pd.DataFrame, confusion: pd.DataFrame | None = None
    ) -> None:
        self.table = table.astype({"n": int})
        self.predictions = predictions
        self.confusion = confusion

    def summary(self) -> Summary:
        """Return the table and, for classes, the confusion out of sample.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary, Table

        tables = [Table(self.table, "Validation")]
        if self.table.index.nlevels > 1:
            responses = self.table.index.unique("response")
            tables = [Table(self.table.loc[name], f"Validation of {name}") for name in responses]
        if self.by_components is not None:
            tables.append(Table(self.by_components, "Test RMSE by number of components"))
        if self.confusion is not None:
            tables += [Table(*self._confusion(name)[::-1]) for name in self.table.index[1:]]
        note = "calibration covers the rows with weight, and n counts the rows scored."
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
    columns |= {
        "predicted": predicted.ravel(),
        "weight": np.broadcast_to(weights, predicted.shape).ravel(),
    }
    known = ~np.isnan(y[rows] + predicted.ravel())
    return pd.DataFrame(columns, index=labels[rows])[known]


class ValidatedResults(LinearResults):
    """The results of any PLS fit, whose refits are the outer folds of a cross-validation."""

    plot_predictions = plots.validation  # type: ignore[assignment]

    @property
    def _each_fit(self) -> list[Any]:
        """The record that serves each response."""
        return [self._fit] * self._sample.endog.width

    @property
    def _units(self) -> Ints:
        """Each row's group, (n,). By default replicates share one, whatever the rows' order."""
        rows, groups = self._rows, fold_groups(self._plan, self.nobs)
        if groups is not None:
            return groups
        fit = replace(self._each_fit[0], screening=None)
        data = training.training_of(fit, rows.x, np.nan_to_num(rows.y), None, None)
        return data.units[np.argsort(data.rows)]

    def _subsets(self, rng: np.random.Generator) -> Subsets:
        # Folds of unequal composition would make each class rarer where it is to be predicted.
        strata = None if self._sample.classes is None else self._sample.y[:, 0]
        count = refit_count(self, training.FOLDS)
        return Subsets.draw(self._units, min(training.FOLDS, count), count, rng, strata)

    def _refit_answers(self, refit: Refit, x: Floats) -> Floats:
        """Return the `_answers` of a refit."""
        return np.asarray(refit.fit.predict(x))

    @property
    def _held_out(self) -> Floats:
        """The answers for each row by the refits that lacked it, (splits, n, q); NaN if failed."""
        refits, rows = self._refits(), self._model._rows
        found = np.full((len(refits.each) // refits.subsets.folds, *rows.y.shape), np.nan)
        for number, refit in enumerate(refits.each):
            if refit is not None:
                x, cleaner = rows.x[~refit.rows], refit.fit.cleaner
                answers = self._refit_answers(refit, x if cleaner is None else cleaner.clean(x)[0])
                found[number // refits.subsets.folds, ~refit.rows] = answers
        return found

    def _scored(self, errors: Floats) -> Flags:
        """Return which of one response's out-of-sample `errors`, (splits, n), count."""
        known = np.isfinite(errors)
        if self._robust and self._sample.classes is None and known.any():
            known[known] = credible(errors[known])
        return known

    def _training_pairs(self) -> pd.DataFrame:
        """Return the predictions of the training rows by the fit, and by cross-validation."""
        rows, held_out, found = self._model._rows, self._held_out, []
        labels, fitted = rows.row_labels, self._answers(self._rows.x)
        mass = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
        for j, (name, fit) in enumerate(zip(rows.endog.names, self._each_fit, strict=True)):
            y, weights = rows.y[:, j], mass.copy()
            if fit.screening is not None:
                weights[~np.isnan(y)] *= fit.screening.weights > 0
            scored = mass * self._scored(held_out[..., j] - y)
            found += [
                pairs("calibration", name, labels, y, fitted[None, :, j], weights),
                pairs("cv", name, labels, y, held_out[..., j], scored),
            ]
        return pd.concat(found)

    @property
    def _cv_errors(self) -> Floats | None:
        """Each response's cross-validated RMSE, (q,), unless a file holds no way to tell."""
        if self._sample.x is None and self._memo.validation is None:
            return None
        return self._training_figures[1, :, 0]

    def _noise_variance(self) -> Floats:
        """Return the variance of the errors out of sample, less that due to the fit and to gaps."""
        rows, held_out, noise = self._model._rows, self._held_out, []
        mass = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
        imputed = np.broadcast_to(self._imputation_variance(None), rows.y.shape)
        for j, y in enumerate(rows.y.T):
            scored = self._scored(held_out[..., j] - y)
            row, answers = scored.nonzero()[1], held_out[..., j][scored]
            if not len(row):
                raise ResamplingError("No row could be predicted by a fit to the others.")
            squares, design = (answers - y[row]) ** 2, np.c_[np.ones(len(row)), self._rows.x[row]]
            # A row says little about the noise if imputation makes most of its error.
            weights = mass[row] / (1 + imputed[row, j] / (np.median(squares) or 1.0)) ** 2
            total = max(np.average(squares - imputed[row, j], weights=weights), 0.0)
            of_fit = self._draws.equation(j).within(design).standard_errors() ** 2
            noise.append(max(total - np.average(of_fit, weights=weights), _LEAST_NOISE * total))
        return np.array(noise)

    def _imputation_variance(self, exog: Any) -> Floats:
        cleaner, memo = self._fit.cleaner, self._memo
        if not self._sample.exog.keeps_gaps or (memo.axes is None and self._sample.x is None):
            return super()._imputation_variance(exog)
        if memo.axes is None:
            kept = self._screening.weights > 0 if self._robust else np.ones(self.nobs, dtype=bool)
            memo.axes = leading_axes(self._rows.x, kept, cleaner.scale)
        given = (
            self._sample.x if exog is None else self._sample.exog.read(exog, "the new data").values
        )
        return imputation_variance(cleaner, memo.axes, self._fit.coef, np.isnan(given))

    def _notes(self) -> list[str]:
        if self._cv_errors is None:
            return super()._notes()
        if self._memo.fixed_choices_cv:
            stored = "CV is as an earlier release stored it, with the rows and K held fixed."
            return [*super()._notes(), stored]
        note = "CV is nested: each fold is predicted by the whole estimator, run without it."
        if self._robust and self._sample.classes is None:
            scored = ", ".join(f"{count:.0f}" for count in self._training_figures[1, :, -1])
            note += f" It scores the {scored} rows missed by at most {WRONG:g} robust s.d."
        return [*super()._notes(), note]

    def _answers(self, x: Floats) -> Floats:
        """Return what is held against the reference values, (m, q)."""
        return self._predict(x)

    @property
    def _nested(self) -> bool:
        """Whether the fit's first components are themselves the fit with fewer."""
        return False

    def _test_set(self, new: Any, endog: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """Return a test set's predictions and, if the fit is `_nested`, its errors for each K."""
        rows, design = self._read(new), self._sample.endog
        responses = read_responses(self._sample, replace(design, keeps_gaps=True), new, endog, rows)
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
        found = pd.concat([pairs("test", name, labels, a, b[None], 1.0) for name, a, b in each])
        if not self._nested:
            return found, None
        with np.errstate(over="ignore"):
            squares = [(rows.restore(it) - y) ** 2 for it in self._fit.predict_each(rows.values)]
        errors = [pd.DataFrame(it, columns=design.names).mean() ** 0.5 for it in squares]
        return found, pd.DataFrame(errors).rename_axis("K")

    def _figures(self, found: pd.DataFrame) -> Floats:
        """Return what a validation needs to know of one set."""
        used = found[found["weight"] > 0]
        return np.array([_errors(used[used["response"] == it]) for it in self.equation_names])

    def _validation(self, figures: Floats, predictions: pd.DataFrame) -> Validation:
        names = self.equation_names
        index = pd.MultiIndex.from_product([names, SETS[: len(figures)]], names=["response", "set"])
        columns = ["rmse", "bias", "slope", "r2", "rpd", "n"]
        table = pd.DataFrame(np.vstack(list(figures.swapaxes(0, 1))), index, columns)
        variance = (table["rmse"] ** 2 - table["bias"] ** 2).clip(lower=0)
        table.insert(2, "sep", np.sqrt(variance / (1 - 1 / table["n"])))
        return Validation(table if len(names) > 1 else table.droplevel(0), predictions)

    def validate(self, new: Any = None, endog: Any = None) -> Validation:
        """Report the errors in the rows fitted, in cross-validation, and in a test set.

        The cross-validation is nested: each fold is predicted by a refit that chose its
        own rows and K without it.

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
        tested, by_components = (None, None) if new is None else self._test_set(new, endog)
        test = [] if tested is None else [tested]
        figures = np.array([*self._training_figures, *map(self._figures, test)])
        found = test if self._sample.x is None else [self._pairs, *test]
        none = pairs("", "", pd.Index([]), *np.empty((3, 0)))
        validation = self._validation(figures, pd.concat(found or [none]).copy())
        validation.by_components = by_components
        return validation

    @options.spellchecked
    def permutation_test(
        self, reps: int = 99, *, rng: options.Seed = None, n_jobs: int | None = None
    ) -> PermutationTest:
        """Test whether the calibration predicts better than it would with shuffled responses.

        Each shuffle is fitted and cross-validated as the data were, with its own rows and K, so it
        costs 11 fits. Groups and replicates are shuffled whole.

        Parameters
        ----------
        reps : int
            The number of shuffles. The least p-value is ``1 / (reps + 1)``.
        rng, n_jobs
            As for `bootstrap`.

        Returns
        -------
        PermutationTest
        """
        generator = self._replanned(None, None, rng).generator(_SHUFFLE_STREAM)
        reps, n_jobs = options.count("reps", reps), options.workers(n_jobs)
        return permutation_test(self, reps, generator, n_jobs)

    @property
    def _pairs(self) -> pd.DataFrame:
        if "_found_pairs" not in vars(self):
            self._found_pairs = self._training_pairs()
        return self._found_pairs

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


def fold_groups(plan: Plan, nobs: int) -> Ints | None:
    """Return the codes of the rows that belong in one fold together, if any do."""
    return plan.groups if plan.block_length is None else plan.scheme(nobs).units
