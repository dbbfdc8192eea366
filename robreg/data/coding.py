"""One side of a model, read from all rows, and coded once the rows to keep are known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import holds_numbers, is_boolean
from robreg.data.design import Block, Design, Variable, default_labels, incomplete_rows
from robreg.data.expressions import Expression, Outcome, read_variable
from robreg.data.frames import Frame, as_table, is_numeric, stray_columns
from robreg.exceptions import DataError, SizeLimitError
from robreg.kernels.jit import Flags, Floats

MOST_LEVELS = 5_000
MOST_CODED_CELLS = 1_000_000_000

Term = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A table's columns before any row is dropped.

    Attributes
    ----------
    numbers : ndarray, (n, k)
        A private copy of the columns that need no coding.
    design : Design
        Describes those columns.
    argument : str
        How messages refer to the table.
    index : Index or None
    terms : list
        The other terms, each with the number of `numbers` columns that come before it.
    outcomes : dict of Outcome
        The variables of those terms.
    expressions : dict of Expression
    booleans : bool
        Whether the table is one column of booleans.
    """

    numbers: Floats
    design: Design
    argument: str
    index: pd.Index | None = None
    terms: Sequence[tuple[int, Term]] = ()
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    expressions: Mapping[str, Expression] = field(default_factory=dict)
    booleans: bool = False

    @property
    def factors(self) -> list[str]:
        """The names of the variables that are factors."""
        outcomes = self.outcomes.items()
        return [name for name, outcome in outcomes if isinstance(outcome.values, pd.Categorical)]

    def incomplete(self, *, allowed: bool) -> Flags | None:
        """Return the rows with a missing value, or None."""
        values = {name: outcome.values for name, outcome in self.outcomes.items()}
        return incomplete_rows(
            self.numbers, values, self.design, self.argument, self.index, allowed=allowed
        )

    def empty_columns(self) -> list[object]:
        """Return the columns in which every value is missing."""
        empty = self.design.index[np.isnan(self.numbers).all(axis=0)].tolist()
        return [*empty, *(name for name, it in self.outcomes.items() if pd.isna(it.values).all())]

    def with_boolean_classes(self) -> Draft:
        """Return a single column of booleans as a factor, and anything else as it is."""
        if not self.booleans:
            return self
        name = next(iter(self.outcomes), None) or self.design.names[0]
        values = self.outcomes[name].values if self.outcomes else self.numbers
        codes = np.nan_to_num(values[:, 0], nan=-1).astype(np.int8)
        inputs = self.design.inputs if self.outcomes else self.design.index
        return replace(
            self,
            numbers=self.numbers[:, :0],
            design=replace(self.design, width=0, labels=pd.Index([]), inputs=inputs),
            terms=[(0, (name,))],
            outcomes={name: Outcome(pd.Categorical.from_codes(codes, [False, True]))},
        )

    def finish(self, keep: Flags | None, *, as_codes: bool = False) -> tuple[Design, Floats]:
        """Return the design and its matrix for the rows to keep.

        With `as_codes`, a factor becomes one column of level numbers, and not dummies.
        """
        numbers = self.numbers if keep is None else self.numbers[keep]
        if not self.terms:
            return self.design, numbers
        variables, values = {}, {}
        for name, outcome in self.outcomes.items():
            kept, levels = outcome.values if keep is None else outcome.values[keep], None
            if isinstance(kept, pd.Categorical):
                kept = kept.remove_unused_categories()
                kept, levels = kept.codes, kept.categories
            variables[name] = Variable(expression=self.expressions.get(name), levels=levels)
            values[name] = kept
        design = self._lay_out(variables, len(numbers), as_codes)
        return design, design.assemble(numbers, values)

    def _lay_out(self, variables: dict[str, Variable], rows: int, as_codes: bool) -> Design:
        copied = self.design.index.tolist()
        labels: list[object] = []
        blocks = []
        placed = 0
        spans = _full_rank_spans([term for _, term in self.terms], self.factors)
        for (before, term), term_spans in zip(self.terms, spans, strict=True):
            labels += copied[placed:before]
            placed = before
            for span in term_spans:
                coded = {
                    name: self._coding(name, variables[name].levels, reduced, as_codes)
                    for name, reduced in span.items()
                }
                width = math.prod(len(names) for _, names in coded.values())
                if rows * width > MOST_CODED_CELLS:
                    raise SizeLimitError(
                        f"The term {':'.join(term)!r} would take {width:,} columns of {rows:,} "
                        f"rows, past the limit of {MOST_CODED_CELLS:,} cells. Merge levels."
                    )
                codings = {name: coding for name, (coding, _) in coded.items()}
                blocks.append(
                    Block(term=":".join(term), start=len(labels), width=width, codings=codings)
                )
                backwards = itertools.product(*(names for _, names in reversed(coded.values())))
                labels += [":".join(reversed(names)) for names in backwards]
        labels += copied[placed:]
        return replace(
            self.design,
            width=len(labels),
            labels=pd.Index(labels, tupleize_cols=False),
            variables=variables,
            blocks=tuple(blocks),
        )

    def _coding(
        self, name: str, levels: pd.Index | None, reduced: bool, as_codes: bool
    ) -> tuple[Floats | None, list[str]]:
        """Return a variable's coding matrix, if it is a factor, and the names of its columns."""
        outcome = self.outcomes[name]
        if levels is None:
            return None, [name + suffix for suffix in outcome.fields or ("",)]
        if as_codes:
            return np.arange(len(levels), dtype=np.float64)[:, None], [name]
        if len(levels) > MOST_LEVELS:
            raise SizeLimitError(
                f"The factor {name!r} has {len(levels):,} levels, past the limit of "
                f"{MOST_LEVELS:,}. Merge levels, or leave it out."
            )
        if len(levels) == 1:  # a constant column, which each model judges for itself
            return np.ones((1, 1)), [f"{name}[{levels[0]}]"]
        return _contrasts(name, levels.tolist(), outcome.contrasts, reduced)


def _contrasts(name: str, levels: list[Any], given: Any, reduced: bool) -> tuple[Floats, list[str]]:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    contrasts = TreatmentContrasts if given is None else given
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


def _full_rank_spans(terms: list[Term], factors: list[str]) -> list[list[dict[str, bool]]]:
    """Return each term's blocks: for each variable, whether it loses a level to the intercept."""
    if not factors or all(len(term) == 1 for term in terms):
        return [[dict.fromkeys(term, True)] for term in terms]
    from formulaic import model_matrix

    # Which levels are redundant depends only on which variables are factors, so two rows do.
    codes = {name: f"v{place}" for place, name in enumerate(dict.fromkeys(itertools.chain(*terms)))}
    names = {code: name for name, code in codes.items()}
    sketch = pd.DataFrame(
        {
            code: pd.Categorical(["a", "b"]) if name in factors else [0.0, 1.0]
            for name, code in codes.items()
        }
    )
    formula = " + ".join(":".join(codes[name] for name in term) for term in terms)
    structure = model_matrix(formula, sketch, context={}).model_spec.structure
    return [
        [
            {names[part.factor.expr]: part.reduced for part in scoped.factors}
            for scoped in entry.scoped_terms
        ]
        for entry in structure[1:]
    ]


def draft_terms(
    frame: Frame,
    terms: Sequence[Term],
    evaluated: Mapping[str, tuple[Expression, Outcome]],
    prefix: str,
) -> Draft:
    """Return the draft of terms, whose variables are columns of `frame` or `evaluated`."""
    interacting = {name for term in terms if len(term) > 1 for name in term}
    special = interacting.union(evaluated, frame.outside)
    simple = [term[0] for term in terms if term[0] not in special]
    positions = dict(zip(simple, frame.positions(simple).tolist(), strict=True))
    dtypes = frame.data.dtypes.tolist()
    copied: list[int] = []
    computed = []
    for term in terms:
        place = positions.get(term[0])
        if place is not None and (
            dtypes[place].kind in "biuf" or holds_numbers(frame.data.iloc[:, place])
        ):
            copied.append(place)
        else:
            computed.append((len(copied), term))
    outcomes = {
        name: evaluated[name][1]
        if name in evaluated
        else read_variable(frame.column(name), name, frame)
        for name in dict.fromkeys(name for _, term in computed for name in term)
    }
    labels = frame.data.columns[copied].to_flat_index()
    booleans = False
    if len(terms) == 1 and len(terms[0]) == 1:
        first = terms[0][0]
        booleans = outcomes[first].boolean if outcomes else is_boolean(frame.column(first))
    return Draft(
        numbers=frame.numbers(np.array(copied, dtype=np.int64)),
        design=Design(width=len(copied), prefix=prefix, labels=labels, by_name=True),
        argument=frame.argument,
        index=frame.index,
        terms=computed,
        outcomes=outcomes,
        expressions={name: expression for name, (expression, _) in evaluated.items()},
        booleans=booleans,
    )


def draft_table(data: Any, argument: str, prefix: str) -> Draft:
    """Return the draft of an array or table, every column of which is a term."""
    table = as_table(data, argument)
    if table.ndim == 2 and table.shape[1] == 0:
        raise DataError(f"{argument} has no columns.")
    if isinstance(table, np.ndarray):
        table = table[:, None] if table.ndim == 1 else table
        if is_numeric(table.dtype):
            return Draft(
                numbers=np.array(table, dtype=np.float64, order="C"),
                design=Design(width=table.shape[1], prefix=prefix),
                argument=argument,
                booleans=table.dtype.kind == "b" and table.shape[1] == 1,
            )
        draft = _draft_frame(
            pd.DataFrame(table, columns=default_labels(prefix, table.shape[1])), argument, prefix
        )
        return replace(draft, design=replace(draft.design, by_name=False), index=None)
    if isinstance(table, pd.Series):
        table = table.to_frame(default_labels(prefix, 1)[0] if table.name is None else table.name)
    stray = stray_columns(table, table.columns.tolist(), argument)
    return _draft_frame(table.drop(columns=stray) if stray else table, argument, prefix)


def _draft_frame(table: pd.DataFrame, argument: str, prefix: str) -> Draft:
    frame = Frame(table, argument)
    labels = table.columns.to_flat_index()
    dtypes = set(table.dtypes.to_numpy())
    if all(map(is_numeric, dtypes)):
        return Draft(
            numbers=frame.numbers(frame.positions(table.columns)),
            design=Design(width=len(labels), prefix=prefix, labels=labels, by_name=True),
            argument=argument,
            index=table.index,
            booleans=len(labels) == 1 and dtypes == {np.dtype(bool)},
        )
    draft = draft_terms(frame, [(str(label),) for label in labels], {}, prefix)
    return replace(draft, design=replace(draft.design, inputs=labels))
