"""The terms of a model: read from all rows, then coded by contrasts for the rows that stay."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import holds_numbers, is_boolean
from robreg.data.design import Block, Design, default_labels
from robreg.data.formula import Term
from robreg.data.frames import Frame, as_table, is_numeric, stray_columns
from robreg.data.variables import Variable, read_values
from robreg.exceptions import DataError, SizeLimitError
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Levels

MOST_LEVELS = 500
MOST_CODED_CELLS = 1_000_000_000


def read_terms(
    frame: Frame,
    terms: Sequence[Term],
    evaluated: Mapping[str, Variable],
    prefix: str,
    boolean_classes: bool = False,
) -> Design:
    """Read terms whose variables are columns of `frame` or `evaluated`.

    With `boolean_classes`, a single term of booleans is a factor.
    """
    special = {name for term in terms if len(term) > 1 for name in term}
    special = special.union(evaluated, frame.outside)
    only = terms[0][0] if boolean_classes and len(terms) == 1 else None
    if only is not None and only not in special and is_boolean(frame.column(only)):
        special.add(only)
    simple = [term[0] for term in terms if term[0] not in special]
    positions = dict(zip(simple, frame.positions(simple).tolist(), strict=True))
    dtypes = frame.data.dtypes.tolist()
    copied: list[int] = []
    blocks = []
    for term in terms:
        place = positions.get(term[0])
        if place is not None and (
            dtypes[place].kind in "biuf" or holds_numbers(frame.data.iloc[:, place])
        ):
            copied.append(place)
        else:
            blocks.append(
                Block(term=":".join(term), start=len(copied), codings=dict.fromkeys(term))
            )
    variables = {
        name: evaluated.get(name) or read_values(frame.column(name), name, frame.index, strict=True)
        for name in dict.fromkeys(name for block in blocks for name in block.codings)
    }
    if only is not None and list(variables) == [only] and variables[only].boolean:
        codes = np.nan_to_num(variables[only].values[:, 0], nan=-1).astype(np.int8)
        classes = pd.Categorical.from_codes(codes, [False, True])
        variables[only] = replace(variables[only], values=classes)
    return Design(
        width=len(copied),
        prefix=prefix,
        labels=frame.data.columns[copied].to_flat_index(),
        by_name=True,
        variables=variables,
        blocks=tuple(blocks),
        numbers=frame.numbers(np.array(copied, dtype=np.int64)),
    )


def read_table(data: Any, argument: str, prefix: str, boolean_classes: bool = False) -> Design:
    """Read an array or table, every column of which is a term."""
    table = as_table(data, argument)
    if table.ndim == 2 and table.shape[1] == 0:
        raise DataError(f"{argument} has no columns.")

    def plain(dtype: Any) -> bool:
        return is_numeric(dtype) and not (boolean_classes and dtype.kind == "b")

    if isinstance(table, np.ndarray):
        table = table[:, None] if table.ndim == 1 else table
        if plain(table.dtype):
            numbers = np.array(table, dtype=np.float64, order="C")
            return Design(width=table.shape[1], prefix=prefix, numbers=numbers)
        table = pd.DataFrame(table, columns=default_labels(prefix, table.shape[1]))
        return replace(read_table(table, argument, prefix, boolean_classes), by_name=False)
    if isinstance(table, pd.Series):
        table = table.to_frame(default_labels(prefix, 1)[0] if table.name is None else table.name)
    if stray := stray_columns(table, table.columns.tolist(), argument):
        table = table.drop(columns=stray)
    frame, labels = Frame(table, argument), table.columns.to_flat_index()
    if all(map(plain, set(table.dtypes.to_numpy()))):
        numbers = frame.numbers(frame.positions(table.columns))
        return Design(
            width=len(labels), prefix=prefix, labels=labels, by_name=True, numbers=numbers
        )
    found = read_terms(frame, [(str(label),) for label in labels], {}, prefix, boolean_classes)
    return replace(found, inputs=labels)


def code_terms(
    design: Design,
    kept: Flags | None,
    constant: bool = True,
    levels: Levels | None = None,
    *,
    as_codes: bool = False,
) -> tuple[Design, Floats]:
    """Return the coded design and its matrix for the rows kept.

    Without a `constant`, the first factor keeps all its levels. `levels` are those of any absorbed
    effects. With `as_codes`, a factor becomes one column of level numbers, and not dummies.
    """
    numbers = design.numbers if kept is None else design.numbers[kept]
    if not design.blocks:
        return replace(design, numbers=None), numbers
    variables = {name: it.only(kept) for name, it in design.variables.items()}
    values = {name: it.values for name, it in variables.items()}
    terms = [tuple(block.codings) for block in design.blocks]
    spans = _spans(terms, variables, constant, _absorbed_margins(terms, values, levels))
    copied = design.index.tolist()
    labels: list[object] = []
    blocks, placed = [], 0
    for term in design.blocks:
        labels += copied[placed : term.start]
        placed = term.start
        if not as_codes:
            _check_size(term.term, [variables[name] for name in term.codings], len(numbers))
        for span in spans[tuple(term.codings)]:
            codings, parts = {}, []
            for name, reduced in span.items():
                codings[name], own = _coding(name, variables[name], reduced, as_codes)
                parts.append(own)
            # The first variable's columns vary fastest.
            names = [":".join(it[::-1]) for it in itertools.product(*parts[::-1])]
            blocks.append(replace(term, start=len(labels), width=len(names), codings=codings))
            labels += names
    index = pd.Index(labels + copied[placed:], tupleize_cols=False)
    design = replace(
        design,
        width=len(index),
        labels=index,
        variables=variables,
        blocks=tuple(blocks),
        numbers=None,
    )
    return design, design.assemble(numbers, values)


def _check_size(term: str, variables: list[Variable], rows: int) -> None:
    levels = math.prod(len(it.levels) for it in variables if it.levels is not None)
    width = levels * math.prod(len(it.fields) or 1 for it in variables)
    if levels > MOST_LEVELS:
        raise SizeLimitError(
            f"The term {term!r} has {levels:,} levels, past the limit of "
            f"{MOST_LEVELS:,} for dummies. Absorb it after a | in TauRegression, as in "
            "'y ~ x | firm', or merge levels."
        )
    if rows * width > MOST_CODED_CELLS:
        raise SizeLimitError(
            f"The term {term!r} would take {width:,} columns of {rows:,} rows, past "
            f"the limit of {MOST_CODED_CELLS:,} cells. Merge levels."
        )


def _coding(
    name: str, variable: Variable, reduced: bool, as_codes: bool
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

    given = variable.marked and variable.marked.contrasts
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


def _absorbed_margins(
    terms: list[Term], values: Mapping[str, np.ndarray], levels: Levels | None
) -> list[Term]:
    """Return the terms, one variable short of an interaction, that a way of effects absorbs.

    With them taken as present, ``ever:C(year) | firm`` leaves out the reference year.
    """
    if levels is None:
        return []

    def constant_within(name: str, way: Ints) -> bool:
        some_row = np.empty(way.max() + 1, dtype=np.int64)
        some_row[way] = np.arange(len(way))
        return np.array_equal(values[name], values[name][some_row[way]])

    margins = [it for term in terms for it in itertools.combinations(term, len(term) - 1) if it]
    return [
        margin
        for margin in margins
        if any(all(constant_within(name, way) for name in margin) for way in levels.codes)
    ]


def _spans(
    terms: list[Term], variables: Mapping[str, Variable], constant: bool, absorbed: list[Term]
) -> dict[Term, list[dict[str, bool]]]:
    """Return each term's blocks: for each variable, whether it loses a level to earlier terms."""
    factors = [
        name
        for name, it in variables.items()
        if it.levels is not None and (it.marked is None or it.marked.spans_intercept)
    ]
    if not factors or (constant and all(len(term) == 1 for term in terms)):
        return {term: [{name: name in factors for name in term}] for term in terms}
    from formulaic import model_matrix

    # Which levels are redundant depends only on which variables are factors, so two rows do.
    codes = {name: f"v{place}" for place, name in enumerate(variables)}
    names = {code: name for name, code in codes.items()}
    sketch = pd.DataFrame({code: [0.0, 1.0] for code in names})
    sketch = sketch.astype({codes[name]: "category" for name in factors})
    written = set(map(frozenset, terms))
    others = {frozenset(term): term for term in absorbed if frozenset(term) not in written}
    terms = sorted([*terms, *others.values()], key=len)
    formula = " + ".join(":".join(codes[name] for name in term) for term in terms)
    spec = model_matrix(f"{constant:d} + {formula}", sketch, context={}).model_spec
    return {
        term: [
            {names[it.factor.expr]: it.reduced for it in part.factors}
            for part in entry.scoped_terms
        ]
        for term, entry in zip(terms, spec.structure[constant:], strict=True)
    }
