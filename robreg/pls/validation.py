"""A calibration's errors in its own rows, in cross-validation, in a test set and when shuffled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.diagnostics import read_responses
from robreg.base.hypotheses import Printed
from robreg.base.refits import fit_again, refit_count
from robreg.base.results import Part, remembered
from robreg.core.cutoffs import QUARTILE
from robreg.exceptions import DataError, listing
from robreg.inference.parallel import run_all
from robreg.inference.plan import Plan
from robreg.inference.subsets import Subsets
from robreg.kernels.jit import Floats, Ints
from robreg.pls.cross_validation import FOLDS, training_rows

if TYPE_CHECKING:
    from robreg.report.tables import Summary

SETS = ["calibration", "cv", "test"]
_PAIRS = ["set", "response", "split", "reference", "predicted", "weight"]
_SHUFFLE_STREAM = 5
# A reference value that is missed by so many robust standard deviations is taken to be wrong.
_WRONG = 5.0


@dataclass(frozen=True, repr=False, eq=False)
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

    table: pd.DataFrame
    predictions: pd.DataFrame
    confusion: pd.DataFrame | None
    by_components: pd.DataFrame | None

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


@dataclass(frozen=True, repr=False)
class PermutationTest(Printed):
    """What ``permutation_test`` returns.

    Attributes
    ----------
    statistic : float
        The cross-validated R² of ``validate``, as a mean of the responses; or the accuracy.
    null : ndarray, (reps,)
        The same for each shuffle of the responses.
    name : str
        What the statistic is.
    """

    statistic: float
    null: Floats
    name: str

    plot = plots.permutations

    @property
    def pvalue(self) -> float:
        """The share of the shuffles, with the data counted as one, that do no worse."""
        return float(1 + np.sum(~(self.null < self.statistic - 1e-12))) / (1 + len(self.null))

    def summary(self) -> Summary:
        """Return the test with its hypothesis.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary

        facts = [
            ("H0", "the response does not depend on the predictors"),
            (self.name, self.statistic),
            ("P-value", self.pvalue),
            ("Shuffles", len(self.null)),
            ("Best of the shuffles", np.nanmax(self.null)),
        ]
        return Summary("Permutation test", facts)


class Scored(NamedTuple):
    """Reference values `y`, (m, q), with their predictions and weights, each (splits, m, q)."""

    labels: pd.Index
    y: Floats
    predicted: Floats
    weights: Floats

    def mean(self, values: Floats) -> Floats:
        """Return the weighted mean for each response, (q,), or NaN if it has no rows."""
        total = np.sum(self.weights * values, axis=(0, 1), where=self.weights > 0)
        return total / self.weights.sum(axis=(0, 1))

    def figures(self, classes: pd.Index | None) -> Floats:
        """Return each response's RMSE, bias, slope, R², RPD and n; or the classes' confusion."""
        if classes is not None:
            used, count = self.weights > 0, len(classes)
            cells = (self.y * count + self.predicted)[used].astype(np.int64)
            return np.bincount(cells, self.weights[used], count**2).reshape(count, -1) / len(used)
        errors = self.predicted - self.y
        centred = self.y - self.mean(self.y)
        mse, variance = self.mean(errors**2), self.mean(centred**2)
        slope = 1 + self.mean(centred * errors) / variance
        n = (self.weights[0] > 0).sum(axis=0)
        rpd = np.sqrt(variance * n / (n - 1) / mse)
        return np.column_stack([mse**0.5, self.mean(errors), slope, 1 - mse / variance, rpd, n])


class Validated(Part):
    """The members that validate a calibration, whose refits are the folds of a cross-validation."""

    _why_absent = "Only SIMPLS and RSIMPLS are validated in this way."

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
        classes, names = self._sample.classes, self._sample.endog.names
        sets = {} if self._sample.x is None else dict(zip(SETS, self._sets(), strict=False))
        figures, by_components, confusion = [*self._validation], None, None
        with np.errstate(all="ignore"):
            if new is not None:
                sets["test"], by_components = self._test_set(new, endog)
                figures.append(sets["test"].figures(classes))
            each = [self._pairs(*it) for it in sets.items()] or [pd.DataFrame(columns=_PAIRS)]
        index = pd.Index(SETS[: len(figures)], name="set")
        stacked = np.array(figures)
        if classes is None:
            table = pd.DataFrame(
                np.vstack(list(stacked.swapaxes(0, 1))),
                pd.MultiIndex.from_product([names, index], names=["response", "set"]),
                ["rmse", "bias", "slope", "r2", "rpd", "n"],
            )
            variance = (table["rmse"] ** 2 - table["bias"] ** 2).clip(lower=0)
            table.insert(2, "sep", np.sqrt(variance / (1 - 1 / table["n"])))
            table = table if len(names) > 1 else table.droplevel(0)
        else:
            right = stacked.diagonal(axis1=1, axis2=2)
            sizes = stacked.sum(axis=2)
            table = pd.DataFrame({"accuracy": right.sum(axis=1) / sizes.sum(axis=1)}, index)
            table["balanced_accuracy"] = np.nanmean(right / np.where(sizes, sizes, np.nan), axis=1)
            table["n"] = sizes.sum(axis=1).round()
            rows = pd.MultiIndex.from_product([index, classes], names=["set", "true"])
            confusion = pd.DataFrame(np.vstack(figures), rows, classes.rename("predicted"))
        return Validation(table.astype({"n": int}), pd.concat(each), confusion, by_components)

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
        results = self._results
        reps = options.count("reps", reps)
        generator = results._replanned(None, None, rng).generator(_SHUFFLE_STREAM)
        units = _fold_units(results)
        within = results._plan.block_length is None
        orders = [shuffled(self._sample.y, units, generator, within=within) for _ in range(reps)]
        null = run_all(
            partial(_shuffled_score, results), orders, options.workers(n_jobs), "shuffles"
        )
        name = "CV R-squared" if self._sample.classes is None else "CV accuracy"
        return PermutationTest(self._score, np.array(null), name)

    def _answers(self, fit: Any, x: Floats) -> np.ndarray:
        """Return what is compared with the reference values: predictions, or codes of classes."""
        if self._sample.classes is None:
            return fit.predict(x)
        return fit.probabilities(x).argmax(axis=1, keepdims=True)

    def _nested(self) -> Scored:
        """Return the answers for each row by the refits that lacked it; NaN where they failed."""
        refits = self._results._refits()
        rows = self._sample
        found = np.full((len(refits.each) // refits.subsets.folds, *rows.y.shape), np.nan)
        for number, refit in enumerate(refits.each):
            if refit is not None:
                x, cleaner = rows.x[~refit.rows], refit.fit.cleaner
                answers = self._answers(refit.fit, x if cleaner is None else cleaner.clean(x)[0])
                if rows.classes is not None:  # a refit numbers only the classes that it has
                    answers = np.unique(rows.y[refit.rows])[answers]
                found[number // refits.subsets.folds, ~refit.rows] = answers
        errors = found - rows.y
        scored = np.isfinite(errors)
        if self._results._robust and rows.classes is None:
            for own, known in zip(errors.T, scored.T, strict=True):
                if known.any():
                    sizes = np.abs(own[known] - np.median(own[known]))
                    known[known] = sizes <= _WRONG * np.median(sizes) / QUARTILE
        return Scored(rows.row_labels, rows.y, found, scored * rows.mass[:, None])

    def _sets(self) -> tuple[Scored, Scored]:
        """Return the predictions of the training rows by the fit, and by cross-validation."""
        nested = self._nested()
        fitted = self._answers(self._fit, self._results._rows.x)
        weights = ~np.isnan(nested.y) * self._sample.mass[:, None]
        if self._results._robust:
            for own, fit in zip(weights.T, each_fit(self._results), strict=True):
                own[own > 0] *= fit.screening.weights
        return Scored(nested.labels, nested.y, fitted[None], weights[None]), nested

    @remembered
    def _validation(self) -> Floats:
        """The `Scored.figures` of the calibration and of cross-validation."""
        sets = self._sets()
        with np.errstate(all="ignore"):
            return np.array([it.figures(self._sample.classes) for it in sets])

    @property
    def _score(self) -> float:
        """The cross-validated R², as a mean of the responses; or the accuracy."""
        cv = self._validation[1]
        return float(cv[:, 3].mean() if self._sample.classes is None else cv.trace() / cv.sum())

    @property
    def _is_known(self) -> bool:
        """Whether there are figures. An old file without its rows may have none."""
        return self._sample.x is not None or self._memo.validation is not None

    def _test_set(self, new: Any, endog: Any) -> tuple[Scored, pd.DataFrame | None]:
        """Return a test set's predictions and, where fewer components predict, its RMSE by K."""
        rows = self._results._read(new)
        design = self._sample.endog
        responses = read_responses(self._sample, replace(design, keeps_gaps=True), new, endog, rows)
        if responses is None:
            raise DataError(
                f"new has no reference values. Give it the columns {listing(design.sources)}, or "
                "pass them as endog."
            )
        y = responses.restore(responses.values)
        predicted = rows.restore(self._answers(self._fit, rows.values).astype(np.float64))[None]
        if not (known := ~np.isnan(predicted - y)).any():
            raise DataError("No row of new has both its predictors and a reference value.")
        labels = pd.RangeIndex(len(y)) if rows.index is None else rows.index
        test = Scored(labels, y, predicted, known.astype(np.float64))
        if not self._fit.is_nested:
            return test, None
        squares = [(rows.restore(it) - y) ** 2 for it in self._fit.predict_each(rows.values)]
        errors = pd.DataFrame(map(test.mean, squares), columns=design.names) ** 0.5
        return test, errors.rename_axis("K")

    def _pairs(self, name: str, scored: Scored) -> pd.DataFrame:
        """Return one set's rows of `Validation.predictions`."""
        columns, splits, rows = np.nonzero(
            ~np.isnan(scored.predicted - scored.y).transpose(2, 0, 1)
        )
        values = [scored.y[rows, columns], scored.predicted[splits, rows, columns]]
        if (classes := self._sample.classes) is not None:
            values = [classes.take(it.astype(np.int64)) for it in values]
        responses = np.array(self._sample.endog.names, dtype=object)[columns]
        found = name, responses, splits, *values, scored.weights[splits, rows, columns]
        return pd.DataFrame(dict(zip(_PAIRS, found, strict=True)), scored.labels[rows])

    def _notes(self) -> list[str]:
        if self._memo.fixed_choices_cv:
            return ["CV is as an earlier release stored it, with the rows and K held fixed."]
        if not self._is_known:
            return []
        note = "CV is nested: each fold is predicted by the whole estimator, run without it."
        if self._results._robust and self._sample.classes is None:
            scored = ", ".join(f"{count:.0f}" for count in self._validation[1, :, -1])
            note += f" It scores the {scored} rows missed by at most {_WRONG:g} robust s.d."
        return [note]


def each_fit(results: Any) -> tuple[Any, ...]:
    """Return the record that serves each response."""
    return getattr(results._fit, "fits", (results._fit,) * results._sample.endog.width)


def fold_groups(plan: Plan, nobs: int) -> Ints | None:
    """Return the codes of the rows that belong in one fold together, if any do."""
    return plan.groups if plan.block_length is None else plan.scheme(nobs).units


def outer_folds(results: Any, rng: np.random.Generator) -> Subsets:
    """Return the subsets of PLS's refits, each of which lacks one fold."""
    # Folds of unequal composition would make each class rarer where it is to be predicted.
    strata = None if results._sample.classes is None else results._sample.y[:, 0]
    count = refit_count(results, FOLDS)
    return Subsets.draw(_fold_units(results), min(FOLDS, count), count, rng, strata)


def _fold_units(results: Any) -> Ints:
    """Return each row's group, (n,). By default replicates share one, whatever the rows' order."""
    rows = results._rows
    if (groups := fold_groups(results._plan, rows.nobs)) is not None:
        return groups
    fit = replace(each_fit(results)[0], screening=None)
    data = training_rows(fit, rows.x, np.nan_to_num(rows.y), None, None)
    return data.units[data.rows.argsort()]


def shuffled(y: Floats, units: Ints, rng: np.random.Generator, *, within: bool) -> Ints:
    """Return the row, (n,), whose responses each row takes when whole `units` swap theirs.

    If a unit's rows share one response, as replicates do, any two units can swap. Otherwise those
    of equal size can, and the rows `within` each may be shuffled too.
    """
    rows = np.lexsort([rng.random(len(y)) if within else np.arange(len(y)), units])
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    if np.array_equal(y, y[rows[starts]][units], equal_nan=True):
        return rng.permutation(rows[starts])[units]
    partner = np.empty_like(sizes)
    partner[np.argsort(sizes, kind="stable")] = np.lexsort([rng.random(len(sizes)), sizes])
    place = np.argsort(np.argsort(units, kind="stable")) - starts[units]
    return rows[starts[partner[units]] + place]


def _shuffled_score(results: Any, order: Ints) -> float:
    sample = replace(results._sample, y=results._sample.y[order])
    other = fit_again(results, sample, np.ones(len(order), dtype=bool))
    other._refits(n_jobs=1)  # the shuffles have the workers
    return Validated(other)._score
