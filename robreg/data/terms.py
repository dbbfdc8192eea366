"""The terms on one side of a model, read from all rows before any is dropped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import holds_numbers, is_boolean, to_factor
from robreg.data.design import Design, default_labels
from robreg.data.expressions import VariableValues, read_values
from robreg.data.frames import Frame, as_table, is_numeric, stray_columns
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats

Term = tuple[str, ...]

NO_INSTRUMENTS = "Instrumental variables are not supported."


@dataclass(frozen=True, kw_only=True)
class TermValues:
    """The values of terms, not yet coded.

    Attributes
    ----------
    numbers : ndarray, (n, k)
        A private copy of the columns that need no coding.
    design : Design
        Describes those columns.
    argument : str
        How messages refer to the table.
    index : Index or None
    computed : list
        The other terms, each with the number of `numbers` columns that come before it.
    variables : dict of VariableValues
        The variables of those terms.
    """

    numbers: Floats
    design: Design
    argument: str
    index: pd.Index | None = None
    computed: Sequence[tuple[int, Term]] = ()
    variables: dict[str, VariableValues] = field(default_factory=dict)

    @property
    def factors(self) -> list[str]:
        """The names of the variables that are factors."""
        return [k for k, it in self.variables.items() if isinstance(it.values, pd.Categorical)]

    def empty_columns(self, kept: Flags | None) -> list[object]:
        """Return the columns that are missing in every row kept."""
        rows = slice(None) if kept is None else kept
        empty = self.design.index[np.isnan(self.numbers[rows]).all(axis=0)].tolist()
        return [*empty, *(k for k, it in self.variables.items() if pd.isna(it.values[rows]).all())]


def read_terms(
    frame: Frame,
    terms: Sequence[Term],
    evaluated: Mapping[str, VariableValues],
    prefix: str,
    boolean_classes: bool = False,
) -> TermValues:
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
    computed = []
    for term in terms:
        place = positions.get(term[0])
        if place is not None and (
            dtypes[place].kind in "biuf" or holds_numbers(frame.data.iloc[:, place])
        ):
            copied.append(place)
        else:
            computed.append((len(copied), term))
    variables = {
        name: evaluated.get(name) or read_values(frame.column(name), name, frame.index, strict=True)
        for name in dict.fromkeys(name for _, term in computed for name in term)
    }
    if only is not None and list(variables) == [only] and variables[only].boolean:
        codes = np.nan_to_num(variables[only].values[:, 0], nan=-1).astype(np.int8)
        classes = pd.Categorical.from_codes(codes, [False, True])
        variables[only] = replace(variables[only], values=classes)
    labels = frame.data.columns[copied].to_flat_index()
    return TermValues(
        numbers=frame.numbers(np.array(copied, dtype=np.int64)),
        design=Design(width=len(copied), prefix=prefix, labels=labels, by_name=True),
        argument=frame.argument,
        index=frame.index,
        computed=computed,
        variables=variables,
    )


def read_effects(
    frame: Frame, terms: Sequence[Term], evaluated: Mapping[str, VariableValues]
) -> TermValues:
    """Read the terms after a ``|``, every variable of which is a factor."""
    variables = {}
    for name in dict.fromkeys(name for term in terms for name in term):
        frame.adopt_levels([name])
        found = evaluated.get(name) or VariableValues(frame.column(name))
        table = pd.DataFrame(found.values)
        factor = to_factor(table.iloc[:, 0])
        measured = table.dtypes.iloc[0].kind == "f" and factor.categories.dtype.kind == "f"
        if measured or table.shape[1] > 1:
            raise DataError(
                f"{name!r} comes after the |, among the effects to absorb, but holds measurements. "
                f"If they are labels, write C({name}). {NO_INSTRUMENTS}"
            )
        variables[name] = replace(found, values=factor)
    return TermValues(
        numbers=np.empty((len(frame), 0)),
        design=Design(width=0, prefix="x"),
        argument=frame.argument,
        index=frame.index,
        computed=[(0, term) for term in terms],
        variables=variables,
    )


def read_table(data: Any, argument: str, prefix: str, boolean_classes: bool = False) -> TermValues:
    """Read an array or table, every column of which is a term."""
    table = as_table(data, argument)
    if table.ndim == 2 and table.shape[1] == 0:
        raise DataError(f"{argument} has no columns.")

    def plain(dtype: Any) -> bool:
        return is_numeric(dtype) and not (boolean_classes and dtype.kind == "b")

    if isinstance(table, np.ndarray):
        table = table[:, None] if table.ndim == 1 else table
        if plain(table.dtype):
            design = Design(width=table.shape[1], prefix=prefix)
            numbers = np.array(table, dtype=np.float64, order="C")
            return TermValues(numbers=numbers, design=design, argument=argument)
        table = pd.DataFrame(table, columns=default_labels(prefix, table.shape[1]))
        found = read_table(table, argument, prefix, boolean_classes)
        return replace(found, design=replace(found.design, by_name=False), index=None)
    if isinstance(table, pd.Series):
        table = table.to_frame(default_labels(prefix, 1)[0] if table.name is None else table.name)
    if stray := stray_columns(table, table.columns.tolist(), argument):
        table = table.drop(columns=stray)
    frame, labels = Frame(table, argument), table.columns.to_flat_index()
    if all(map(plain, set(table.dtypes.to_numpy()))):
        design = Design(width=len(labels), prefix=prefix, labels=labels, by_name=True)
        numbers = frame.numbers(frame.positions(table.columns))
        return TermValues(numbers=numbers, design=design, argument=argument, index=table.index)
    found = read_terms(frame, [(str(label),) for label in labels], {}, prefix, boolean_classes)
    return replace(found, design=replace(found.design, inputs=labels))
