"""A model's own copy of its data, with the labels that came off it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import formula as formulas
from robreg.data import user_objects
from robreg.data.coding import Draft, draft_table
from robreg.data.column_values import row_name, to_factor
from robreg.data.design import Design
from robreg.data.frames import Frame, as_table, check_same_rows, listing, own_index
from robreg.estimators.core.records import per_row
from robreg.exceptions import ColumnError, DataError
from robreg.kernels.jit import Flags, Floats, Ints

# From pandas 3 on, a shallow copy is safe from the caller's later edits.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_ROWS_EXAMINED = 20


@dataclass(frozen=True)
class Needs:
    """What a model asks of its data.

    Attributes
    ----------
    name : str
    response : bool
    inverse : bool
        Whether it is an inverse regression: one response, which may be a factor, and no
        intercept.
    """

    name: str
    response: bool = True
    inverse: bool = False


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The rows that a model is fitted to.

    Attributes
    ----------
    x : ndarray, (n, p)
    y : ndarray, (n, q)
        Class codes for a categorical response. Without columns if there is no response.
    exog, endog : Design
    nobs, dropped : int
    labelled : bool
        Whether results carry labels.
    formula : str or None
    kept : ndarray of bool, or None
        Which of the rows given are used. None if all.
    index : Index or None
        The labels of the rows given.
    table : DataFrame, dict or None
        The rows given, with any columns that may be named as clusters. Once saved, only the
        codes of those columns.
    """

    x: Floats = per_row()
    y: Floats = per_row()
    exog: Design
    endog: Design
    nobs: int
    dropped: int
    labelled: bool
    formula: str | None
    kept: Flags | None = per_row()
    index: pd.Index | None = per_row()
    table: pd.DataFrame | dict[str, np.ndarray] | None = per_row()

    @property
    def classes(self) -> pd.Index | None:
        """The levels of a categorical response."""
        return next((variable.levels for variable in self.endog.variables.values()), None)

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the rows used."""
        index = pd.RangeIndex(self.nobs + self.dropped) if self.index is None else self.index
        return index.copy() if self.kept is None else index[self.kept]

    def with_response(self, position: int) -> Sample:
        """Return the sample with only one of its responses."""
        one = slice(position, position + 1)
        endog = Design(width=1, prefix="y", labels=self.endog.index[one])
        return replace(self, endog=endog, y=None if self.y is None else self.y[:, one])

    def name_columns(self, error: ColumnError) -> DataError:
        """Return an estimator's error with the names of its columns."""
        design = self.endog if error.role == "endog" else self.exog
        return DataError(error.named(design.index.tolist()))

    def align(self, data: Any, argument: str) -> Any:
        """Return the rows used of a table that has a row for each row given, or each row used."""
        table = as_table(data, argument)
        index = own_index(data)
        if index is not None and self.index is not None:
            if not index.equals(self.index):
                return self._align_by_label(table, argument)
        elif len(table) == self.nobs:
            return table
        elif len(table) != self.nobs + self.dropped:
            before = f" ({self.nobs + self.dropped} before dropping)" if self.dropped else ""
            raise DataError(
                f"{argument} has {len(table)} rows and the data have {self.nobs}{before}. Give "
                "it one for each observation."
            )
        return table if self.kept is None else table[self.kept]

    def _align_by_label(self, table: Any, argument: str) -> Any:
        labels = self.row_labels
        if table.index.equals(labels):
            return table
        if not (table.index.is_unique and labels.is_unique and labels.isin(table.index).all()):
            raise DataError(
                f"The index of {argument} disagrees with that of the data. Align them, or pass "
                "an array to pair rows by position."
            )
        return table.loc[labels]

    def clusters(self, groups: Any) -> Ints:
        """Return codes 0, 1, ... for the rows used, from a column's name or from labels."""
        labels = self.align(self._column(groups) if np.isscalar(groups) else groups, "groups")
        if labels.ndim == 2 and labels.shape[1] != 1:
            raise DataError("groups must be one column: clustering in two ways is not supported.")
        factor = to_factor(pd.DataFrame(labels).iloc[:, 0]).remove_unused_categories()
        if (factor.codes < 0).any():
            where = row_name(self.row_labels, int(factor.codes.argmin()))
            raise DataError(f"groups is missing in {where}. Fill it in, or leave the row out.")
        if len(factor.categories) < 2:
            raise DataError("groups has one cluster only; clustering needs at least 2.")
        return np.asarray(factor.codes, dtype=np.int64)

    def _column(self, name: Any) -> Any:
        """Return a column of the rows given, or else a level of their index."""
        frame = Frame(pd.DataFrame({} if self.table is None else self.table), "data")
        if name not in frame and self.index is not None and name in self.index.names:
            return self.index.get_level_values(self.index.names.index(name))
        if self.table is None:
            raise DataError(
                f"groups={name!r} names a column, but the model has no table to find it in. "
                "Pass the labels themselves, or use from_formula."
            )
        return frame.column(name).array

    def with_context(self, change: Callable[[str, Any], Any]) -> Sample:
        """Return the sample with ``change(name, value)`` for each of the caller's objects."""
        exog, endog = self.exog.with_context(change), self.endog.with_context(change)
        return replace(self, exog=exog, endog=endog)

    def unless_data(self, value: Any) -> Any:
        """Return an object of the caller's, unless saving it would save rows that must not be."""
        return user_objects.unless_data(value, self.nobs if self.x is None else np.inf)

    def for_saving(self) -> Sample:
        """Return the sample without the data that the model does not use."""
        table = _cluster_codes(self.table) if isinstance(self.table, pd.DataFrame) else self.table
        return replace(self, table=table).with_context(lambda _, value: self.unless_data(value))


def _cluster_codes(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return which rows are alike in each column that could label clusters: not fractions."""
    floats = np.flatnonzero([dtype.kind == "f" for dtype in table.dtypes])
    sample = table.iloc[:_ROWS_EXAMINED, floats].to_numpy(dtype=np.float64, na_value=np.nan)
    measurements = floats[(np.abs(np.modf(sample)[0]) > 0).any(axis=0)]
    codes = {}
    for name, column in table.iloc[:, np.delete(np.arange(table.shape[1]), measurements)].items():
        try:
            numbers = to_factor(column).codes
        except TypeError:  # lists and the like
            continue
        codes[str(name)] = (
            np.where(numbers < 0, np.nan, numbers) if (numbers < 0).any() else numbers
        )
    return codes


def from_tables(needs: Needs, endog: Any, exog: Any, missing: str) -> Sample:
    """Return the sample of arrays or tables. `endog` is ignored if there is to be no response."""
    argument = "exog" if needs.response else "data"
    table = as_table(exog, argument)
    predictors = draft_table(table, argument, "x")
    responses, index = None, own_index(exog)
    if needs.response:
        responses = draft_table(endog, "endog", "y")
        check_same_rows(
            ("endog", responses.numbers if own_index(endog) is None else endog),
            ("exog", predictors.numbers if index is None else exog),
        )
        index = own_index(endog) if index is None else index
        _check_not_both(responses, predictors)
    labelled = predictors.design.by_name or (responses is not None and responses.design.by_name)
    source = table if isinstance(table, pd.DataFrame) else None
    return _gather(needs, responses, predictors, missing, index, labelled, None, source)


def _check_not_both(responses: Draft, predictors: Draft) -> None:
    left, right = responses.design.labels, predictors.design.labels
    if left is None or right is None:
        return
    for name, values in zip(left, responses.numbers.T, strict=True):
        if name in right:
            twin = predictors.numbers[:, right.get_loc(name)]
            if np.array_equal(values, twin, equal_nan=True):
                raise DataError(f"The response {name!r} is also in exog. Drop it from there.")


def from_formula(
    needs: Needs, formula: str, data: Any, scope: Mapping[str, Any], missing: str
) -> Sample:
    """Return the sample of a formula, whose names are columns of `data` or else in `scope`."""
    table = as_table(data, "data")
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"data must be a table with named columns, such as a DataFrame; got "
            f"{type(data).__name__}. Pass arrays to {needs.name}() itself."
        )
    _require_rows(len(table))
    frame = Frame(table, "data")
    left, right = formulas.parse(formula, frame)
    if needs.response and left is None:
        raise DataError(f"{needs.name} needs a response: write 'y ~ x1 + x2', not {formula!r}.")
    if left is not None and not needs.response:
        raise DataError(f"{needs.name} has no response: write '~ x1 + x2', not {formula!r}.")
    if needs.response and not needs.inverse and not right.intercept:
        raise DataError(f"{needs.name} always fits an intercept. Remove '- 1' or '0 +'.")
    responses = None if left is None else left.draft(frame, scope, "y")
    predictors = right.draft(frame, scope, "x")
    return _gather(needs, responses, predictors, missing, table.index, True, formula, table)


def _gather(
    needs: Needs,
    responses: Draft | None,
    predictors: Draft,
    missing: str,
    index: pd.Index | None,
    labelled: bool,
    formula: str | None,
    table: pd.DataFrame | None,
) -> Sample:
    given = len(predictors.numbers)
    _require_rows(given)
    if responses is not None and needs.inverse:
        responses = responses.with_boolean_classes()
    kept = _complete_rows([predictors] if responses is None else [responses, predictors], missing)
    if not needs.response and predictors.factors:
        raise DataError(
            f"{needs.name} takes numbers only, and {listing(predictors.factors)} holds labels. "
            "Leave it out, or make it the index."
        )
    exog, x = predictors.finish(kept)
    if responses is None:
        endog, y = Design(width=0, prefix="y"), np.empty((len(x), 0))
    else:
        endog, y = _finish_responses(needs, responses, kept)
    return Sample(
        x=x,
        y=y,
        exog=exog,
        endog=endog,
        nobs=len(x),
        dropped=given - len(x),
        labelled=labelled,
        formula=formula,
        kept=kept,
        index=None if index is None else index.copy(),
        table=None if table is None else table.copy(deep=not _COPY_ON_WRITE),
    )


def _require_rows(count: int) -> None:
    if count == 0:
        raise DataError("The data have no rows. Check any filter that was applied to them.")


def _complete_rows(drafts: list[Draft], missing: str) -> Flags | None:
    found = [draft.incomplete(allowed=missing == "drop") for draft in drafts]
    incomplete = [rows for rows in found if rows is not None]
    if not incomplete:
        return None
    kept = ~np.logical_or.reduce(incomplete)
    if not kept.any():
        empty = [name for draft in drafts for name in draft.empty_columns()]
        cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
        raise DataError(
            f"No rows are left of {len(kept)}: {cause}. Fill in the values, or leave out the "
            "columns that lack them."
        )
    return np.asarray(kept)


def _finish_responses(needs: Needs, draft: Draft, kept: Flags | None) -> tuple[Design, Floats]:
    if draft.factors and not needs.inverse:
        raise DataError(
            f"{needs.name} needs a numeric response, and {listing(draft.factors)} holds labels. "
            "Convert it to numbers, or use SIR or TauSIR, which take classes."
        )
    endog, y = draft.finish(kept, as_codes=True)
    if needs.inverse and (endog.width > 1 or (draft.factors and len(draft.outcomes) > 1)):
        raise DataError(
            f"{needs.name} takes one response, and got {listing(endog.names)}. Fit each by "
            "itself, or use RSIMPLS or TauRegression, which take several."
        )
    if len(y) > 1 and (y[0] == y[1]).all() and (y == y[0]).all():
        raise DataError(
            f"The response {listing(endog.names)} is constant, so there is nothing to explain. "
            "Check the column, and any filter that was applied to the rows."
        )
    return endog, y
