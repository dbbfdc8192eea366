"""Terms as numbers: contrasts for factors, products for interactions, codes for effects."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import used_levels
from robreg.data.design import Block, Design
from robreg.data.expressions import VariableValues
from robreg.data.terms import NO_INSTRUMENTS, Term, TermValues
from robreg.data.variables import Effect, Variable
from robreg.exceptions import DataError, SizeLimitError
from robreg.kernels.jit import Flags, Floats, Ints

MOST_LEVELS = 500
MOST_CODED_CELLS = 1_000_000_000


def code_terms(
    terms: TermValues, kept: Flags | None, *, constant: bool = True, as_codes: bool = False
) -> tuple[Design, Floats]:
    """Return the design and its matrix for the rows kept.

    Without a `constant`, the first factor keeps all its levels. With `as_codes`, a factor
    becomes one column of level numbers, and not dummies.
    """
    numbers = terms.numbers if kept is None else terms.numbers[kept]
    if not terms.computed:
        return terms.design, numbers
    variables, values = {}, {}
    for name, found in terms.variables.items():
        variables[name], values[name] = _in_rows(found, kept)
    copied = terms.design.index.tolist()
    labels: list[object] = []
    blocks, placed = [], 0
    for (before, term), spans in zip(terms.computed, _spans(terms, constant), strict=True):
        labels += copied[placed:before]
        placed = before
        if not as_codes:
            _check_size(term, [variables[name] for name in term], len(numbers))
        for span in spans:
            coded = {
                name: _coding(name, variables[name], terms.variables[name], reduced, as_codes)
                for name, reduced in span.items()
            }
            backwards = itertools.product(*(names for _, names in reversed(coded.values())))
            names = [":".join(reversed(parts)) for parts in backwards]
            codings = {name: coding for name, (coding, _) in coded.items()}
            blocks.append(
                Block(term=":".join(term), start=len(labels), width=len(names), codings=codings)
            )
            labels += names
    index = pd.Index(labels + copied[placed:], tupleize_cols=False)
    design = replace(
        terms.design, width=len(index), labels=index, variables=variables, blocks=tuple(blocks)
    )
    return design, design.assemble(numbers, values)


def code_effects(terms: TermValues, kept: Flags | None) -> tuple[tuple[Effect, ...], Ints]:
    """Return the absorbed effects of the rows kept, and the rows' levels, (n, ways)."""
    effects, ways = [], []
    for _, term in terms.computed:
        variables, codes = zip(*(_in_rows(terms.variables[it], kept) for it in term), strict=True)
        shape = [int(part.max()) + 1 for part in codes]
        levels, cells = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
        effects.append(Effect(variables=dict(zip(term, variables, strict=True)), cells=cells))
        ways.append(levels)
    return tuple(effects), np.column_stack(ways).astype(np.int64, copy=False)


def without_singletons(terms: TermValues, kept: Flags | None) -> Flags | None:
    """Return the rows that stay once those alone in a level are dropped, again and again."""
    ways = np.ascontiguousarray(code_effects(terms, kept)[1].T)
    stay = np.ones(ways.shape[1], dtype=bool)
    counts = [np.bincount(codes) for codes in ways]
    # Once a level has one row left, the sum of its rows' positions is that row.
    sums = [np.bincount(codes, np.arange(len(stay))).astype(np.int64) for codes in ways]
    alone = [total[count == 1] for count, total in zip(counts, sums, strict=True)]
    while len(rows := np.unique(np.concatenate(alone))):
        stay[rows], alone = False, []
        for levels, count, total in zip(ways[:, rows], counts, sums, strict=True):
            np.subtract.at(count, levels, 1)
            np.subtract.at(total, levels, rows)
            alone.append(total[levels[count[levels] == 1]])
    if not stay.any():
        raise DataError(
            "No rows are left once those that are alone in a level of the absorbed effects are "
            f"dropped. Absorb fewer effects, or coarser ones. {NO_INSTRUMENTS}"
        )
    if kept is None:
        return None if stay.all() else stay
    kept = kept.copy()
    kept[np.flatnonzero(kept)] = stay
    return kept


def _in_rows(found: VariableValues, kept: Flags | None) -> tuple[Variable, np.ndarray]:
    """Return a variable as the rows kept show it, and its numbers or level codes in them."""
    values, levels = found.values if kept is None else found.values[kept], None
    if isinstance(values, pd.Categorical):
        values, levels = used_levels(values)
    return Variable(expression=found.expression, levels=levels, fields=found.fields), values


def _check_size(term: Term, variables: list[Variable], rows: int) -> None:
    levels = math.prod(len(it.levels) for it in variables if it.levels is not None)
    width = levels * math.prod(len(it.fields) or 1 for it in variables)
    if levels > MOST_LEVELS:
        raise SizeLimitError(
            f"The term {':'.join(term)!r} has {levels:,} levels, past the limit of "
            f"{MOST_LEVELS:,} for dummies. Absorb it after a | in TauRegression, as in "
            "'y ~ x | firm', or merge levels."
        )
    if rows * width > MOST_CODED_CELLS:
        raise SizeLimitError(
            f"The term {':'.join(term)!r} would take {width:,} columns of {rows:,} rows, past "
            f"the limit of {MOST_CODED_CELLS:,} cells. Merge levels."
        )


def _coding(
    name: str, variable: Variable, found: VariableValues, reduced: bool, as_codes: bool
) -> tuple[Floats | None, list[str]]:
    """Return a variable's coding matrix, if it is a factor, and the names of its columns."""
    if variable.levels is None:
        return None, [f"{name}[{field}]" for field in variable.fields] or [name]
    levels = variable.levels.tolist()
    if as_codes:
        return np.arange(len(levels), dtype=np.float64)[:, None], [name]
    if len(levels) == 1:  # a constant column, which each model judges for itself
        return np.ones((1, 1)), [f"{name}[{levels[0]}]"]
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    given = found.marked and found.marked.contrasts
    contrasts: Any = TreatmentContrasts if given is None else given
    try:
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
    except (ValueError, TypeError, IndexError) as error:
        raise DataError(f"Cannot code the factor {name}: {error}") from error
    template = contrasts.get_factor_format(levels, reduced_rank=reduced)
    fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
    names = [template.format(name=name, field=level) for level in fields]
    return np.array(coding, dtype=np.float64, order="C"), names


def _spans(values: TermValues, constant: bool) -> list[list[dict[str, bool]]]:
    """Return each term's blocks: for each variable, whether it loses a level to earlier terms."""
    terms = [term for _, term in values.computed]
    marks = {name: values.variables[name].marked for name in values.factors}
    factors = [name for name, mark in marks.items() if mark is None or mark.spans_intercept]
    if not factors or (constant and all(len(term) == 1 for term in terms)):
        return [[{name: name in factors for name in term}] for term in terms]
    from formulaic import model_matrix

    # Which levels are redundant depends only on which variables are factors, so two rows do.
    codes = {name: f"v{place}" for place, name in enumerate(values.variables)}
    names = {code: name for name, code in codes.items()}
    sketch = pd.DataFrame({code: [0.0, 1.0] for code in names})
    sketch = sketch.astype({codes[name]: "category" for name in factors})
    formula = " + ".join(":".join(codes[name] for name in term) for term in terms)
    spec = model_matrix(f"{constant:d} + {formula}", sketch, context={}).model_spec
    return [
        [{names[it.factor.expr]: it.reduced for it in part.factors} for part in entry.scoped_terms]
        for entry in spec.structure[constant:]
    ]
