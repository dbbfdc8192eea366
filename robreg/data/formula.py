"""A model's terms: parsed, read from all rows, then coded by contrasts for the rows that stay."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.design import Block, Design, Effect, default_labels
from robreg.data.expressions import QUOTED, Code
from robreg.data.frames import NUMERIC, Frame, check_spelling, holds_numbers, holds_text, is_boolean
from robreg.data.variables import Kind, Variable, learn, read_values
from robreg.exceptions import DataError, SizeLimitError
from robreg.kernels.jit import Flags, Floats, Ints

MOST_LEVELS = 500
MOST_CODED_CELLS = 1_000_000_000

NO_INSTRUMENTS = "Instrumental variables are not supported."
_SHAPE = (
    "A formula may have one ~, and then one | before the effects to absorb, outside any "
    f"brackets. {NO_INSTRUMENTS}"
)
_BACKTICKS = "A name that is a number, or holds spaces or signs, goes in backticks: `900`, `fat %`."
_SAVED_INDEX = "Unnamed: 0"

_PARTS = re.compile(r"(?:([^~|]*)~)?([^~|]*)(?:\|([^~|]*))?")
_SUMMAND = re.compile(r"([-+\s]*)([^-+\s][^-+]*)")
_BRACKETED = re.compile(r"[([{][^][(){}]*[])}]")
_NAME = re.compile(r"[^\W\d][\w.]*|`[^`\\]+`")
_VARYING_SLOPES = re.compile(r"(.+?)\[+([^],]+).*\]")  # fixest's firm[year]

Term = tuple[str, ...]


@dataclass
class Terms:
    """The responses, the predictors or the absorbed effects of a formula.

    Attributes
    ----------
    frame : Frame
        Where their variables are.
    terms : list of tuple of str
        Each term's variables.
    code : set of str
        The variables that are Python code.
    intercept : bool
    panel : bool
        Whether the formula absorbs effects.
    """

    frame: Frame
    terms: list[Term]
    code: set[str] = field(default_factory=set)
    intercept: bool = True
    panel: bool = False

    def _variable(self, name: str, kind: Kind) -> Variable:
        if name in self.code:
            return learn(name, self.frame, kind, self.panel)
        return read_values(self.frame.column(name), name, self.frame.index, kind)

    @property
    def interacted(self) -> set[str]:
        """The variables that take part in an interaction."""
        return {name for term in self.terms if len(term) > 1 for name in term}

    def _is_numeric_column(self, name: str, kind: Kind) -> bool:
        if not (found := self.frame.find(name)):
            return False
        if self.frame.dtypes[found[0]].kind in "iuf":
            return True
        column = self.frame.data.iloc[:, found[0]]
        return holds_numbers(column) and not (kind == "classes" and is_boolean(column))

    def read(self, prefix: str, kind: Kind) -> tuple[Design, Floats]:
        """Return the design, not yet coded, and the columns that it copies."""
        frame = self.frame
        computed = self.code | self.interacted
        blocks = []
        copied: list[str] = []
        for term in self.terms:
            if term[0] not in computed and self._is_numeric_column(term[0], kind):
                copied += term
            else:
                blocks.append(Block(":".join(term), len(copied), 0, dict.fromkeys(term)))
        names = dict.fromkeys(name for block in blocks for name in block.codings)
        absent = [name for name in names if name not in self.code and name not in frame]
        positions = frame.positions(copied + absent)  # one error names all that are absent
        design = Design(
            width=len(copied),
            prefix=prefix,
            labels=frame.data.columns.take(positions).to_flat_index(),
            by_name=True,
            variables={name: self._variable(name, kind) for name in names},
            blocks=tuple(blocks),
        )
        return design, frame.numbers(positions)

    def read_effects(self) -> tuple[Effect, ...]:
        """Return the terms as absorbed effects, every variable of which is a factor."""
        variables = {}
        for name in dict.fromkeys(itertools.chain(*self.terms)):
            slopes = name in self.code and _VARYING_SLOPES.fullmatch(name)
            if slopes and self.frame.has(slopes[1].strip("`")):
                raise DataError(
                    f"Slopes are not absorbed, as {name} asks. For a trend or slope in each "
                    f"level, write y ~ x + C({slopes[1]}):{slopes[2]} | {slopes[1]}."
                )
            variables[name] = found = self._variable(name, "labels")
            if found.fields or (found.levels.dtype.kind == "f" and not found.marked):
                raise DataError(
                    f"{name!r} comes after the |, among the effects to absorb, but holds "
                    f"measurements. If they are labels, write C({name}). Read ids of over 15 "
                    f"digits as integers or text, since floats merge them. {NO_INSTRUMENTS}"
                )
            if name not in self.code and holds_text(self.frame.column(name)):
                check_spelling(found.levels, f"Column {name!r} of data")
        return tuple(Effect({name: variables[name] for name in term}) for term in self.terms)


def parse(formula: str, frame: Frame, reserved: list[Any]) -> tuple[Terms, Terms, Terms]:
    """Return the responses, predictors and absorbed effects. A dot leaves out `reserved`."""
    # formulaic's time grows with the square of the number of terms, so it gets one summand at a
    # time. Their ends are found in an outline, in which quotes and brackets are blanked out.
    outline = QUOTED.sub(_blank, formula)
    while _BRACKETED.search(outline):
        outline = _BRACKETED.sub(_blank, outline)
    parts = _PARTS.fullmatch(outline)
    if not parts or "." in re.split(r"[-+\s]", parts[3] or ""):  # as in ivreg's | . - d + z
        raise DataError(f"Cannot parse the formula {formula!r}. {_SHAPE}")
    if outline.rstrip().endswith(tuple("+-~|")):
        raise DataError(f"Cannot parse the formula {formula!r}: it ends in a sign.")
    text = list(formula)
    for caret in re.compile(r"\^").finditer(outline, *parts.span(3)):  # fixest's firm^year
        text[caret.start()] = ":"

    def terms_of(part: int, dot: list[str]) -> Terms:
        found = Terms(frame, [], panel=bool(parts[3]))
        terms: dict[frozenset[object], Term] = {}
        for match in _SUMMAND.finditer(outline, *parts.span(part)):
            adding = match[1].count("-") % 2 == 0
            summand = "".join(text[match.start(2) : match.end()]).strip()
            if summand in ("0", "1"):
                found.intercept = adding == (summand == "1")
                continue
            for term in _expand(summand, dot, found.code):
                key = frozenset(frame.find(name) or name for name in term)
                if adding:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None:  # a misspelt name would leave its column in
                    frame.positions([it for it in term if it not in found.code and it not in frame])
        found.terms = sorted(terms.values(), key=len)
        return found

    left, absorbed = terms_of(1, []), terms_of(3, [])
    taken = list(reserved)
    for part in (left, absorbed):
        for name in itertools.chain(*part.terms):
            taken += Code(name, frame).values if name in part.code else [name]
    right = terms_of(2, list(map(str, frame.all_but(taken))))
    if (_SAVED_INDEX,) in right.terms and _SAVED_INDEX not in formula:
        raise _saved_index("data")
    if both := set(left.terms) & {*right.terms, *absorbed.terms}:
        raise DataError(f"The formula has {':'.join(min(both))!r} on both sides. Remove one.")
    # As in ever * after | firm + after, an interaction may bring its absorbed main effect along.
    if both := set(right.terms) & set(absorbed.terms) - {(name,) for name in right.interacted}:
        raise DataError(
            f"The formula has {':'.join(min(both))!r} before and after the |, which starts the "
            f"effects to absorb. Remove one. {NO_INSTRUMENTS}"
        )
    return left, right, absorbed


def _blank(match: re.Match[str]) -> str:
    return "_" * len(match[0])


def _expand(summand: str, dot: list[str], code: set[str]) -> list[Term]:
    """Return the terms of a summand, and add to `code` their variables that are Python code."""
    if summand == "." or _NAME.fullmatch(summand):
        return [(name,) for name in (dot if summand == "." else [summand.strip("`")])]
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    terms = []
    try:
        for term in parser.get_terms(
            summand, context={"__formulaic_variables_available__": dot}
        ).root:
            methods = {factor.expr: factor.eval_method.value for factor in term.factors}
            if "literal" not in methods.values():
                terms.append(tuple(methods))
                code.update(name for name in methods if methods[name] == "python")
            elif list(methods) != ["1"]:
                raise SyntaxError("It has a constant in it; write products as I(2*x).")
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        hint = _SHAPE if re.search("[~|]", summand) else _BACKTICKS
        raise DataError(f"Cannot parse {summand!r} in the formula: {reason} {hint}") from None
    return terms


def _saved_index(argument: str) -> DataError:
    return DataError(
        f"Column {_SAVED_INDEX!r} of {argument} had no heading, so looks like a saved index. "
        "Read the file with index_col=0, or drop or rename the column."
    )


def read_table(table: Any, argument: str, prefix: str, kind: Kind) -> tuple[Design, Floats]:
    """Do as `Terms.read` for an array or table, every column of which is a term."""
    plain = "iuf" if kind == "classes" else NUMERIC
    by_name = not isinstance(table, np.ndarray)
    width = math.prod(table.shape[1:])
    if not width:
        raise DataError(f"{argument} has no columns.")
    if not by_name and table.dtype.kind in plain:
        return Design(width=width, prefix=prefix), table.astype(float, "C").reshape(-1, width)
    if not by_name or (table.ndim == 1 and table.name is None):
        table = pd.DataFrame(table).set_axis(default_labels(prefix, width), axis=1)
    frame = Frame(table.to_frame() if table.ndim == 1 else table, argument)
    names = frame.all_but([])
    if _SAVED_INDEX in names:
        raise _saved_index(argument)
    positions = frame.positions(names)
    labels = frame.data.columns.take(positions).to_flat_index()
    if all(dtype.kind in plain for dtype in set(frame.dtypes)):
        design = Design(width=len(names), prefix=prefix, labels=labels, by_name=by_name)
        return design, frame.numbers(positions)
    design, numbers = Terms(frame, [(str(name),) for name in names]).read(prefix, kind)
    return replace(design, inputs=labels, by_name=by_name), numbers


def code_terms(
    design: Design,
    numbers: Floats,
    kept: Flags,
    constant: bool = True,
    effect_codes: Ints | None = None,
    *,
    as_codes: bool = False,
) -> tuple[Design, Floats]:
    """Return the coded design and its matrix for the rows `kept`, given the copied `numbers`.

    Without a `constant`, the first factor keeps all its levels. `effect_codes`, (n, ways), are the
    levels of any absorbed effects. With `as_codes`, a factor becomes one column of level numbers.
    """
    if np.count_nonzero(kept) < len(kept):
        numbers = numbers.compress(kept, axis=0)
    if not design.blocks:
        return design, numbers
    variables = {name: it.only(kept).with_used_levels() for name, it in design.variables.items()}
    values = {name: it.values for name, it in variables.items()}
    terms = [tuple(block.codings) for block in design.blocks]
    spans = _spans(terms + _absorbed_margins(terms, values, effect_codes), variables, constant)
    labels, blocks = design.index.tolist(), []
    for term, block in zip(terms, design.blocks, strict=True):
        if not as_codes:
            _check_size(block.term, [variables[name] for name in term], len(numbers))
        for span in spans[term]:
            codings, parts = {}, {}
            for name, reduced in span.items():
                codings[name], parts[name] = _coding(name, variables[name], reduced, as_codes)
            # The first variable's columns vary fastest.
            names = [":".join(it[::-1]) for it in itertools.product(*reversed(parts.values()))]
            start = block.start + len(labels) - design.width
            labels[start:start] = names
            blocks.append(Block(block.term, start, len(names), codings))
    index = pd.Index(labels, tupleize_cols=False)
    design = replace(
        design, width=len(index), labels=index, variables=variables, blocks=tuple(blocks)
    )
    return design, design.assemble(numbers, values)


def _check_size(term: str, variables: list[Variable], rows: int) -> None:
    levels = math.prod(len(it.levels) for it in variables if it.levels is not None)
    width = levels * math.prod(len(it.fields) or 1 for it in variables)
    if levels > MOST_LEVELS:
        raise SizeLimitError(
            f"The term {term!r} has {levels:,} levels, past the limit of {MOST_LEVELS:,} for "
            "dummies. Absorb it after a | in TauRegression, as in 'y ~ x | firm', or merge levels."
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
        return np.arange(len(levels), dtype=float)[:, None], [name]
    if len(levels) == 1:  # a constant column, which each model drops or refuses
        return np.ones((1, 1)), [f"{name}[{levels[0]}]"]
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    given = variable.marked and variable.marked.contrasts
    contrasts: Any = TreatmentContrasts if given is None else given
    try:
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        coding = contrasts.get_coding_matrix(levels, reduced)
    except (ValueError, TypeError, IndexError) as error:
        raise DataError(f"Cannot code the factor {name}: {error}") from error
    template = contrasts.get_factor_format(levels, reduced)
    names = [template.format(name=name, field=column) for column in coding.columns]
    return np.array(coding, float, order="C"), names


def _absorbed_margins(
    terms: list[Term], values: dict[str, np.ndarray], effect_codes: Ints | None
) -> list[Term]:
    """Return the terms, one variable short of an interaction, that a way of effects absorbs.

    With them taken as present, ``ever:C(year) | firm`` leaves out the reference year.
    """
    margins = [it for term in terms for it in itertools.combinations(term, len(term) - 1) if it]
    absorbed: list[Term] = []
    for way in effect_codes.T if margins and effect_codes is not None else ():
        some_row = np.empty(way.max() + 1, dtype=np.int64)
        some_row[way] = np.arange(len(way))
        constant = {k for k, it in values.items() if np.array_equal(it, it[some_row[way]])}
        absorbed += filter(constant.issuperset, margins)
    return absorbed


def _spans(
    terms: list[Term], variables: dict[str, Variable], constant: bool
) -> dict[Term, list[dict[str, bool]]]:
    """Return each term's blocks: for each variable, whether it loses a level to earlier terms."""
    factors = [
        name
        for name, it in variables.items()
        if it.levels is not None and (it.marked is None or it.marked.spans_intercept)
    ]
    if not factors or (constant and max(map(len, terms)) == 1):
        return {term: [{name: name in factors for name in term}] for term in terms}
    from formulaic import model_matrix

    # Which levels are redundant depends only on which variables are factors, so two rows do.
    names = {f"v{place}": name for place, name in enumerate(variables)}
    aliases = {name: alias for alias, name in names.items()}
    sketch = pd.DataFrame(dict.fromkeys(names, (0.0, 1.0)))
    sketch = sketch.astype({aliases[name]: "category" for name in factors})
    distinct: dict[frozenset[str], Term] = {}
    for term in sorted(terms, key=len):
        distinct.setdefault(frozenset(term), term)
    formula = " + ".join(":".join(aliases[name] for name in term) for term in distinct.values())
    structure = model_matrix(f"{constant:d} + {formula}", sketch, context={}).model_spec.structure
    return {
        term: [{names[it.factor.expr]: it.reduced for it in part.factors} for part in parts]
        for term, (_, parts, _) in zip(distinct.values(), structure[constant:], strict=True)
    }
