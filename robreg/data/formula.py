"""Formulas, parsed by formulaic."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robreg.data import expressions
from robreg.data.coding import Draft, Term, draft_terms
from robreg.data.frames import Frame, stray_columns
from robreg.exceptions import DataError

_NAME = re.compile(r"[^\W\d][\w.]*|`[^`\\]+`")


@dataclass(frozen=True)
class Side:
    """The terms on one side of the tilde, and which of their variables are Python code."""

    terms: list[Term]
    code: set[str]
    intercept: bool = True

    def draft(self, frame: Frame, scope: Mapping[str, Any], prefix: str) -> Draft:
        """Evaluate the terms on the data, with the caller's names in `scope`."""
        evaluated = {}
        for name in dict.fromkeys(name for term in self.terms for name in term):
            if name in self.code:
                evaluated[name] = expressions.learn(name, frame, scope)
            elif name not in frame:
                expressions.adopt(name, frame, scope)
        return draft_terms(frame, self.terms, evaluated, prefix)


def parse(formula: str, frame: Frame) -> tuple[Side | None, Side]:
    """Return the responses, if there are any, and the predictors."""
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be a string, as 'y ~ x1 + x2'; got {type(formula).__name__}."
        )
    try:
        left_text, right_text = _split(formula)
        left = _parse_side(left_text, []) if left_text.strip() else None
        taken = set(frame.positions(_columns_read(left, frame)).tolist()) if left else set()
        labels = frame.data.columns.tolist()
        others = [str(label) for place, label in enumerate(labels) if place not in taken]
        right = _parse_side(right_text, others)
        unasked = [term[0] for term in right.terms if term[0].startswith("Unnamed")]
        if stray := stray_columns(frame.data, (n for n in unasked if n not in formula), "data"):
            right = _parse_side(right_text, [name for name in others if name not in stray])
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot parse the formula {formula!r}: {reason} A name that is a number, or holds "
            "spaces or signs, goes in backticks: `900`, `fat %`."
        ) from None
    if not right.terms:
        raise DataError(f"The formula {formula!r} has no predictors.")
    if left and (both := set(left.terms) & set(right.terms)):
        raise DataError(f"The formula has {':'.join(min(both))!r} on both sides. Remove one.")
    return (left if left and left.terms else None), right


def _split(formula: str) -> tuple[str, str]:
    from formulaic.parser.algos import tokenize

    for token in tokenize(formula):
        if token.kind is token.Kind.OPERATOR and "~" in token.token:
            tilde = formula.index("~", token.source_start)
            return formula[:tilde], formula[tilde + 1 :]
    return "", formula


def _columns_read(side: Side, frame: Frame) -> list[str]:
    names = []
    for term in side.terms:
        for name in term:
            names += expressions.names_in(name, frame) if name in side.code else [name]
    return [name for name in names if name in frame]


def _parse_side(text: str, unused: list[str]) -> Side:
    # formulaic's time grows with the square of the number of terms, so sums go term by term.
    terms: dict[frozenset[str], Term] = {}
    found: list[Term]
    code, intercept = set(), True
    for summand in map(str.strip, _summands(text)):
        if summand == ".":
            found = [(name,) for name in unused]
        elif _NAME.fullmatch(summand):
            found = [(summand.strip("`"),)]
        else:
            side = _parse_terms(summand, unused)
            found, intercept = side.terms, intercept and side.intercept
            code |= side.code
        for term in found:
            terms.setdefault(frozenset(term), term)
    return Side(sorted(terms.values(), key=len), code, intercept)


def _summands(text: str) -> list[str]:
    """Return the parts of a sum, or the whole text if anything is subtracted from it."""
    from formulaic.parser.algos import tokenize

    cuts, depth = [-1], 0
    for token in tokenize(text):
        if token.kind is token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
        elif token.kind is token.Kind.OPERATOR and depth == 0:
            if token.token == "+":
                cuts.append(token.source_start)
            elif "+" in token.token or "-" in token.token:
                return [text]
    parts = [text[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    return parts if all(map(str.strip, parts)) else [text]


def _parse_terms(text: str, unused: list[str]) -> Side:
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    parsed = parser.get_terms(text, context={"__formulaic_variables_available__": unused}).root
    terms, code, intercept = [], set(), False
    for term in parsed:
        names = tuple(factor.expr for factor in term.factors)
        methods = [factor.eval_method.value for factor in term.factors]
        if names == ("1",) and methods == ["literal"]:
            intercept = True
        elif "literal" in methods:
            raise SyntaxError(f"{':'.join(names)} has a constant in it; write products as I(2*x).")
        else:
            terms.append(names)
            code |= {name for name, how in zip(names, methods, strict=True) if how == "python"}
    return Side(terms, code, intercept)
