"""From the caller's tables or formula to a `Sample`: which rows stay, and what a model refuses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.data.design import Design, Effect, NotEstimable
from robreg.data.formula import NO_INSTRUMENTS, code_terms, parse, read_table
from robreg.data.frames import Frame, as_table, check_same_rows, own_index, read_numbers, row_name
from robreg.data.sample import Needs, Sample, align
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.identification import Levels, find_relations, not_singletons, null_effects

# From pandas 3 on, a shallow copy is safe from the caller's later edits.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_NO_ROWS = "The data have no rows. Check any filter that was applied to them."

Side = tuple[Design, Floats]  # of the model: its design, not yet coded, and the copied columns


def from_tables(
    needs: Needs, endog: Any, exog: Any, missing: str, sample_weight: Any = None
) -> Sample:
    """Return the sample of arrays or tables. `endog` is ignored if there is to be no response."""
    argument = "exog" if needs.response else "data"
    columns = as_table(exog, argument)
    index = own_index(exog)
    table = columns if isinstance(columns, pd.DataFrame) else None
    if sample_weight is not None and np.isscalar(sample_weight):
        if table is None:
            raise DataError(
                f"sample_weight={sample_weight!r} names a column, but {argument} has no named "
                "columns. Pass the weights themselves, or use from_formula."
            )
        name = table.columns[Frame(table, argument).positions([sample_weight])[0]]
        sample_weight = table[name].array
        columns = table.drop(columns=[name])
    predictors, x = read_table(columns, argument, "x", "either")
    if not needs.response:
        responses = Design(width=0, prefix="y")
        y = np.empty((len(x), 0))
    else:
        kind: Any = "classes" if needs.inverse else "either"
        responses, y = read_table(as_table(endog, "endog"), "endog", "y", kind)
        check_same_rows(
            ("endog", y if own_index(endog) is None else endog),
            ("exog", x if index is None else exog),
        )
        index = own_index(endog) if index is None else index
    if responses.by_name and predictors.by_name:
        names = predictors.index.tolist()
        for name, values in zip(responses.index.tolist(), y.T, strict=True):
            if name in names and np.array_equal(values, x[:, names.index(name)], equal_nan=True):
                raise DataError(f"The response {name!r} is also in exog. Drop it from there.")
    return _sample(needs, (responses, y), (predictors, x), missing, sample_weight, index, table)


def from_formula(
    needs: Needs,
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    missing: str,
    sample_weight: Any = None,
) -> Sample:
    """Return the sample of a formula, whose names are columns of `data` or else in `scope`."""
    table = as_table(data, "data")
    if not isinstance(formula, str) or not isinstance(table, pd.DataFrame):
        raise TypeError(
            "formula must be a string, as 'y ~ x1 + x2', and data a table with named columns, "
            f"such as a DataFrame; got {type(formula).__name__} and {type(data).__name__}. "
            f"Pass arrays to {needs.name}() itself."
        )
    if not len(table):
        raise DataError(_NO_ROWS)
    frame, named = Frame(table, "data", scope), []
    if np.isscalar(sample_weight):
        named = [sample_weight]
        sample_weight = Frame(table, "data").column(sample_weight).array
    left, right, absorbed = parse(formula, frame, named)
    if needs.response and not left.terms:
        raise DataError(f"{needs.name} needs a response: write 'y ~ x1 + x2', not {formula!r}.")
    if left.terms and not needs.response:
        raise DataError(f"{needs.name} has no response: write '~ x1 + x2', not {formula!r}.")
    if absorbed.terms and not needs.absorbs:
        raise DataError(
            f"{needs.name} does not absorb effects after a |. Add them as factors, with C(), or "
            f"use TauRegression. {NO_INSTRUMENTS}"
        )
    if not (right.terms or absorbed.terms or (right.intercept and needs.optional_intercept)):
        raise DataError(f"The formula {formula!r} has no predictors.")
    if needs.response and not (right.intercept or needs.inverse or needs.optional_intercept):
        raise DataError(f"{needs.name} always fits an intercept. Remove '- 1' or '0 +'.")
    responses = left.read("y", "classes" if needs.inverse else "either")
    predictors = right.read("x", "either")
    predictors[0].effects = absorbed.read_effects()
    constant = right.intercept or right.panel or not needs.optional_intercept
    return _sample(
        needs, responses, predictors, missing, sample_weight, table.index, table, formula, constant
    )


def _sample(
    needs: Needs,
    responses: Side,
    predictors: Side,
    missing: str,
    weights: Any,
    index: pd.Index | None,
    table: pd.DataFrame | None,
    formula: str | None = None,
    constant: bool = True,
) -> Sample:
    """Drop the rows that are incomplete, have no weight or are singletons, and code the rest."""
    if not needs.imputes and isinstance(missing, str) and missing == "impute":
        raise ValueError(f"{needs.name} does not take missing='impute'. Use missing='drop'.")
    options.choice("missing", missing, ("raise", "drop", "impute")[: 2 + needs.imputes])
    exog, x = predictors
    imputing = missing == "impute"
    if not len(x):
        raise DataError(_NO_ROWS)
    refusal = "Fill it in, or pass missing='drop' to leave such rows out"
    refusal += ", or missing='impute' to keep them." if needs.imputes else "."
    kept: Any = True
    for argument, (design, numbers) in ("endog", responses), ("exog", predictors):
        design.keeps_gaps = imputing
        kept &= ~design.incomplete_rows(
            numbers,
            design.absorbed | design.variables,
            "data" if formula or not needs.response else argument,
            index,
            refusal if missing == "raise" else "",
        )
    complete = weighted = int(np.count_nonzero(kept))
    if not complete:
        empty = _empty_columns([responses, predictors], ~kept)
        cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
        raise DataError(
            f"No rows are left of {len(kept)}: {cause}. Fill in the values, or leave out the "
            "columns that lack them."
        )
    if weights is not None:
        weights = _read_weights(weights, index, kept)
        kept = weights > 0
        weighted = int(np.count_nonzero(weights))
    if imputing and (empty := _empty_columns([responses, predictors], kept)):
        raise DataError(f"{listing(empty)} is missing in every row, so cannot be imputed. Drop it.")
    codes = levels = None
    if exog.effects:
        exog.effects, codes = _code_effects(exog.effects, kept)
        levels = Levels.number(codes)
        exog.null_effects = null_effects(levels) if len(levels.codes) > 1 else ()
    if weights is not None:
        weights = weights[kept] / weights[kept].max()  # so that their sum cannot overflow
        weights /= weights.mean()

    endog, y = _code_responses(needs, responses, kept)
    if not needs.response and (factors := _factors(exog)):
        raise DataError(
            f"{needs.name} takes numbers only, and {listing(factors)} holds labels. "
            "Leave it out, or make it the index."
        )
    exog, x = code_terms(exog, x, kept, constant, codes)
    if imputing:
        endog.keeps_gaps = bool(np.isnan(y).any())
    elif needs.drops_collinear and (relations := find_relations(x, constant, levels)):
        others = np.delete(np.arange(exog.width), relations.positions)
        if len(others) or (constant and needs.optional_intercept):
            exog.not_estimable = NotEstimable(exog.index, relations)
            exog.labels = exog.index[others]
            exog.width = len(others)
            x = x.take(others, axis=1)
    return Sample(
        x=x,
        y=y,
        exog=exog,
        endog=endog,
        nobs=len(x),
        dropped=len(kept) - complete,
        zero_weight=complete - weighted,
        singletons=weighted - len(x),
        labelled=exog.by_name or endog.by_name,
        formula=formula,
        kept=kept if len(x) < len(kept) else None,
        index=None if index is None else index.copy(),
        table=None if table is None else table.copy(deep=not _COPY_ON_WRITE),
        intercept=constant and not exog.effects,
        weighted=weights is not None,
        sample_weight=weights if weights is not None and np.ptp(weights) else None,
        effect_codes=codes,
    )


def _factors(design: Design) -> list[str]:
    return [name for name, it in design.variables.items() if it.levels is not None]


def _empty_columns(sides: list[Side], rows: Flags) -> list[object]:
    """Return the columns and variables that are missing in all these `rows`."""
    empty = []
    for design, numbers in sides:
        empty += design.index[np.isnan(numbers[rows]).all(axis=0)].tolist()
        variables = design.absorbed | design.variables
        empty += [name for name, it in variables.items() if it.missing[rows].all()]
    return empty


def _read_weights(data: Any, index: pd.Index | None, kept: Flags) -> Floats:
    """Return a weight for each row given: 0 for those that are not kept, whatever they had."""
    table = pd.DataFrame(align(data, "sample_weight", index, kept))
    if table.shape[1] != 1:
        raise DataError(f"sample_weight must be one column; got {table.shape[1]}.")
    labels = pd.RangeIndex(len(kept)) if index is None else index
    weights = np.zeros(len(kept))
    weights[kept] = read_numbers(table.iloc[:, 0], "sample_weight", labels[kept])
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        value = "missing" if np.isnan(weights[wrong[0]]) else weights[wrong[0]]
        raise DataError(
            f"sample_weight is {value} in {row_name(index, wrong[0])}. Weights must be finite "
            "and not negative; a weight of 0 leaves the row out."
        )
    if not weights.any():
        raise DataError("sample_weight is 0 in every complete row, so no rows are left.")
    return weights


def _code_effects(effects: tuple[Effect, ...], kept: Flags) -> tuple[tuple[Effect, ...], Ints]:
    """Take the singletons out of `kept`. Return the effects and the rows' levels, (n, ways)."""
    coded = []
    codes = np.empty((np.count_nonzero(kept), len(effects)), np.int64, "F")
    for way, effect in enumerate(effects):
        used = {name: it.only(kept).with_used_levels() for name, it in effect.variables.items()}
        parts = [it.values for it in used.values()]
        shape = Effect(used).shape
        if len(parts) == 1:
            codes[:, way] = parts[0]
            cells = np.arange(shape[0])
        else:
            codes[:, way], cells = pd.factorize(np.ravel_multi_index(parts, shape), sort=True)
        without_rows = {name: replace(it, values=None, inputs=None) for name, it in used.items()}
        coded.append(Effect(without_rows, cells))
    stay = not_singletons(codes)
    if stay.all():
        return tuple(coded), codes
    if not stay.any():
        raise DataError(
            "No rows are left once those that are alone in a level of the absorbed effects are "
            f"dropped. Absorb fewer effects, or coarser ones. {NO_INSTRUMENTS}"
        )
    kept[np.flatnonzero(kept)] = stay
    return _code_effects(effects, kept)


def _code_responses(needs: Needs, responses: Side, kept: Flags) -> tuple[Design, Floats]:
    endog, y = code_terms(*responses, kept, as_codes=True)
    factors = _factors(endog)
    if factors and not (needs.inverse or needs.classes):
        raise DataError(
            f"{needs.name} needs a numeric response, and {listing(factors)} holds labels. "
            "Convert it to numbers, or use TauSIR or RSIMPLS, which take classes."
        )
    if needs.inverse and endog.width > 1:
        raise DataError(
            f"{needs.name} takes one response, and got {listing(endog.names)}. Fit each by "
            "itself, or use RSIMPLS or TauRegression, which take several."
        )
    if factors and max(endog.width, len(endog.variables)) > 1:
        raise DataError(
            f"{needs.name} takes one response if it holds labels, as {listing(factors)} "
            f"does, and got {listing(endog.names)}. Fit each by itself."
        )
    if len(y) > 1 and needs.response and not any(np.fmax.reduce(y) != np.fmin.reduce(y)):
        same = "is constant (one class)" if factors else "is constant"
        raise DataError(
            f"The response {listing(endog.names)} {same}, so there is nothing to explain. "
            "Check the column, and any filter that was applied to the rows."
        )
    if factors and not endog.transforms:
        endog.inputs = pd.Index(factors)  # so that labels can be an array
    return endog, y
