"""From the caller's tables or formula to a `Sample`: which rows stay, and what a model refuses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.data import formula as formulas
from robreg.data.column_values import read_numbers, row_name
from robreg.data.design import Design
from robreg.data.effects import code_effects, read_effects, without_singletons
from robreg.data.frames import Frame, align, as_table, check_same_rows, own_index
from robreg.data.sample import Needs, Sample
from robreg.data.terms import code_terms, read_table, read_terms
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats
from robreg.regression.absorbed import Levels
from robreg.regression.identification import null_effects

# From pandas 3 on, a shallow copy is safe from the caller's later edits.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def from_tables(
    needs: Needs, endog: Any, exog: Any, missing: str, sample_weight: Any = None
) -> Sample:
    """Return the sample of arrays or tables. `endog` is ignored if there is to be no response."""
    _check_missing(needs, missing)
    argument = "exog" if needs.response else "data"
    table = columns = as_table(exog, argument)
    source = table if isinstance(table, pd.DataFrame) else None
    if np.isscalar(sample_weight):
        if source is None:
            raise DataError(
                f"sample_weight={sample_weight!r} names a column, but {argument} has no named "
                "columns. Pass the weights themselves, or use from_formula."
            )
        name = source.columns[Frame(source, argument).positions([sample_weight])[0]]
        sample_weight, columns = source[name].array, source.drop(columns=[name])
    predictors = read_table(columns, argument, "x")
    responses, index = None, own_index(exog)
    if needs.response:
        responses = read_table(endog, "endog", "y", needs.inverse)
        check_same_rows(
            ("endog", responses.numbers if own_index(endog) is None else endog),
            ("exog", predictors.numbers if index is None else exog),
        )
        index = own_index(endog) if index is None else index
        _check_not_both(responses, predictors)
    return _gather(needs, responses, predictors, missing, sample_weight, index, source)


def from_formula(
    needs: Needs,
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    missing: str,
    sample_weight: Any = None,
) -> Sample:
    """Return the sample of a formula, whose names are columns of `data` or else in `scope`."""
    _check_missing(needs, missing)
    table = as_table(data, "data")
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"data must be a table with named columns, such as a DataFrame; got "
            f"{type(data).__name__}. Pass arrays to {needs.name}() itself."
        )
    _require_rows(len(table))
    frame = Frame(table, "data")
    named = [sample_weight] if np.isscalar(sample_weight) else []
    left, right, after_bar = formulas.parse(formula, frame, named)
    _check_formula(needs, formula, left, right, after_bar)
    responses, panel = None, bool(after_bar.terms)
    if needs.response:
        responses = read_terms(
            frame, left.terms, left.evaluate(frame, scope, panel), "y", needs.inverse
        )
    predictors = read_terms(frame, right.terms, right.evaluate(frame, scope, panel), "x")
    effects = read_effects(
        frame, after_bar.terms, after_bar.evaluate(frame, scope, panel, factors=True)
    )
    predictors = replace(predictors, effects=effects)
    weights = frame.column(sample_weight) if named else sample_weight
    constant = right.intercept or panel or not needs.optional_intercept
    return _gather(
        needs, responses, predictors, missing, weights, table.index, table, formula, constant
    )


def _check_missing(needs: Needs, missing: str) -> None:
    if not needs.imputes and isinstance(missing, str) and missing == "impute":
        raise ValueError(f"{needs.name} does not take missing='impute'. Use missing='drop'.")
    options.choice("missing", missing, ("raise", "drop", "impute")[: 2 + needs.imputes])


def _check_formula(
    needs: Needs, formula: str, left: formulas.Part, right: formulas.Part, absorbed: formulas.Part
) -> None:
    if needs.response and not left.terms:
        raise DataError(f"{needs.name} needs a response: write 'y ~ x1 + x2', not {formula!r}.")
    if left.terms and not needs.response:
        raise DataError(f"{needs.name} has no response: write '~ x1 + x2', not {formula!r}.")
    if absorbed.terms and not needs.absorbs:
        raise DataError(
            f"{needs.name} does not absorb effects after a |. Add them as factors, with C(), or "
            f"use TauRegression. {formulas.NO_INSTRUMENTS}"
        )
    if not (right.terms or absorbed.terms or (right.intercept and needs.optional_intercept)):
        raise DataError(f"The formula {formula!r} has no predictors.")
    if needs.response and not (right.intercept or needs.inverse or needs.optional_intercept):
        raise DataError(f"{needs.name} always fits an intercept. Remove '- 1' or '0 +'.")


def _check_not_both(responses: Design, predictors: Design) -> None:
    left, right = responses.labels, predictors.labels
    if left is None or right is None:
        return
    for name, values in zip(left, responses.numbers.T, strict=True):
        if name in right:
            twin = predictors.numbers[:, right.get_loc(name)]
            if np.array_equal(values, twin, equal_nan=True):
                raise DataError(f"The response {name!r} is also in exog. Drop it from there.")


def _require_rows(count: int) -> None:
    if count == 0:
        raise DataError("The data have no rows. Check any filter that was applied to them.")


def _gather(
    needs: Needs,
    responses: Design | None,
    predictors: Design,
    missing: str,
    sample_weight: Any,
    index: pd.Index | None,
    table: pd.DataFrame | None,
    formula: str | None = None,
    constant: bool = True,
) -> Sample:
    given = len(predictors.numbers)
    _require_rows(given)
    sides = [predictors] if responses is None else [responses, predictors]
    absorbed = predictors.effects
    arguments = ["endog", "exog"] if responses and not formula else ["data"] * len(sides)
    kept = _complete_rows(needs, sides, arguments, index, missing)
    complete = _count(kept, given)
    weights = None
    if sample_weight is not None:
        weights = _read_weights(sample_weight, index, kept, given)
        kept = kept if weights.all() else weights > 0
    weighted = _count(kept, given)
    if absorbed:
        kept = without_singletons(absorbed, kept)
    if weights is not None:
        weights = weights if kept is None else weights[kept]
        weights /= weights.max()  # so that their sum cannot overflow
        weights /= weights.mean()
    if missing == "impute" and (empty := [it for side in sides for it in side.empty_columns(kept)]):
        raise DataError(f"{listing(empty)} is missing in every row, so cannot be imputed. Drop it.")
    endog, y = _code_responses(needs, responses, kept, _count(kept, given))
    effect_codes = levels = None
    if absorbed:
        effects, effect_codes = code_effects(absorbed, kept)
        levels = Levels.number(effect_codes)
        null = null_effects(levels) if levels.ways > 1 else ()
        predictors = replace(predictors, effects=effects, null_effects=null)
    exog, x = _code_predictors(needs, predictors, kept, constant, levels, missing == "impute")
    return Sample(
        x=x,
        y=y,
        exog=exog,
        endog=endog,
        nobs=len(x),
        dropped=given - complete,
        zero_weight=complete - weighted,
        singletons=weighted - len(x),
        labelled=any(side.by_name for side in sides),
        formula=formula,
        kept=kept,
        index=None if index is None else index.copy(),
        table=None if table is None else table.copy(deep=not _COPY_ON_WRITE),
        intercept=constant and not absorbed,
        weighted=weights is not None,
        sample_weight=weights if weights is not None and np.ptp(weights) else None,
        effect_codes=effect_codes,
    )


def _count(kept: Flags | None, given: int) -> int:
    return given if kept is None else int(kept.sum())


def _complete_rows(
    needs: Needs, sides: list[Design], arguments: list[str], index: pd.Index | None, missing: str
) -> Flags | None:
    refusal = None
    if missing == "raise":
        refusal = "Fill it in, or pass missing='drop' to leave such rows out"
        refusal += ", or missing='impute' to keep them." if needs.imputes else "."
    found = []
    for side, argument in zip(sides, arguments, strict=True):
        design = replace(side, keeps_gaps=True) if missing == "impute" else side
        values = {name: it.values for name, it in (side.absorbed | side.variables).items()}
        found.append(design.complete_rows(side.numbers, values, argument, index, refusal))
    complete = [rows for rows in found if rows is not None]
    if not complete:
        return None
    kept = np.logical_and.reduce(complete)
    if not kept.any():
        empty = [name for side in sides for name in side.empty_columns(None)]
        cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
        raise DataError(
            f"No rows are left of {len(kept)}: {cause}. Fill in the values, or leave out the "
            "columns that lack them."
        )
    return np.asarray(kept)


def _read_weights(data: Any, index: pd.Index | None, kept: Flags | None, given: int) -> Floats:
    """Return a weight for each row given: 0 for those that are not kept, whatever they had."""
    table = pd.DataFrame(align(data, "sample_weight", index, kept, given))
    if table.shape[1] != 1:
        raise DataError(f"sample_weight must be one column; got {table.shape[1]}.")
    rows = np.arange(given) if kept is None else np.flatnonzero(kept)
    labels = pd.Index(rows) if index is None else index[rows]
    weights = np.zeros(given)
    weights[rows] = read_numbers(table.iloc[:, 0], "sample_weight", labels)
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        value = "missing" if np.isnan(weights[wrong[0]]) else weights[wrong[0]]
        raise DataError(
            f"sample_weight is {value} in {row_name(index, wrong[0])}. Weights must be finite "
            "and not negative; a weight of 0 leaves the row out."
        )
    if not weights.any():
        raise DataError("sample_weight is 0 in every complete row, so no rows are left.")
    return weights


def _code_predictors(
    needs: Needs,
    terms: Design,
    kept: Flags | None,
    constant: bool,
    levels: Levels | None,
    imputing: bool,
) -> tuple[Design, Floats]:
    if terms.factors and not needs.response:
        raise DataError(
            f"{needs.name} takes numbers only, and {listing(terms.factors)} holds labels. "
            "Leave it out, or make it the index."
        )
    exog, x = code_terms(terms, kept, constant, levels)
    if imputing:
        return replace(exog, keeps_gaps=True), x
    if needs.drops_collinear:
        fewer, columns = exog.without_collinear(x, constant, levels)
        if fewer.width or (constant and needs.optional_intercept):
            return fewer, columns
    return exog, x


def _code_responses(
    needs: Needs, terms: Design | None, kept: Flags | None, rows: int
) -> tuple[Design, Floats]:
    if terms is None:
        return Design(width=0, prefix="y"), np.empty((rows, 0))
    if terms.factors and not (needs.inverse or needs.classes):
        raise DataError(
            f"{needs.name} needs a numeric response, and {listing(terms.factors)} holds labels. "
            "Convert it to numbers, or use TauSIR or RSIMPLS, which take classes."
        )
    endog, y = code_terms(terms, kept, as_codes=True)
    if needs.inverse and endog.width > 1:
        raise DataError(
            f"{needs.name} takes one response, and got {listing(endog.names)}. Fit each by "
            "itself, or use RSIMPLS or TauRegression, which take several."
        )
    if terms.factors and (endog.width > 1 or len(terms.variables) > 1):
        raise DataError(
            f"{needs.name} takes one response if it holds labels, as {listing(terms.factors)} "
            f"does, and got {listing(endog.names)}. Fit each by itself."
        )
    if terms.factors and not endog.transforms:
        endog = replace(endog, inputs=pd.Index(terms.factors))  # so that labels can be an array
    if len(y) > 1 and (np.fmax.reduce(y) == np.fmin.reduce(y)).all():
        same = "is constant" + " (one class)" * bool(terms.factors)
        raise DataError(
            f"The response {listing(endog.names)} {same}, so there is nothing to explain. "
            "Check the column, and any filter that was applied to the rows."
        )
    return replace(endog, keeps_gaps=True) if np.isnan(y).any() else endog, y
