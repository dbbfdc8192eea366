"""Formulas, split into responses, predictors and absorbed effects, and parsed by formulaic."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from robreg.data import expressions
from robreg.data.expressions import VariableValues
from robreg.data.frames import Frame, stray_columns
from robreg.data.terms import NO_INSTRUMENTS, Term
from robreg.exceptions import DataError

_NAME = re.compile(r"[^\W\d][\w.]*|`[^`\\]+`")


@dataclass(frozen=True)
class Part:
    """The terms in one part of a formula, and which of their variables are Python code."""

    terms: list[Term]
    code: set[str]
    intercept: bool = True

    @property
    def variables(self) -> list[str]:
        """The variables of the terms."""
        return list(dict.fromkeys(name for term in self.terms for name in term))

    def columns(self, frame: Frame) -> list[str]:
        """Return the columns of `frame` that the terms read."""
        names = []
        for name in self.variables:
            names += expressions.columns_read(name, frame) if name in self.code else [name]
        return [name for name in names if name in frame]

    def evaluate(self, frame: Frame, scope: Mapping[str, Any]) -> dict[str, VariableValues]:
        """Return the values of the expressions, and let `frame` adopt the caller's variables."""
        evaluated = {}
        for name in self.variables:
            if name in self.code:
                evaluated[name] = expressions.learn(name, frame, scope)
            elif name not in frame:
                frame.adopt(name, scope)
        return evaluated


def parse(formula: str, frame: Frame, reserved: Collection[Any]) -> tuple[Part, Part, Part]:
    """Return the responses, predictors and absorbed effects. A dot leaves out `reserved`."""
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be a string, as 'y ~ x1 + x2'; got {type(formula).__name__}."
        )
    try:
        left_text, right_text, absorbed_text = _split(formula)
        left, absorbed = _parse_part(left_text, []), _parse_part(absorbed_text, [])
        taken = [*left.columns(frame), *absorbed.columns(frame), *reserved]
        used = set(frame.positions(taken).tolist())
        others = [str(it) for at, it in enumerate(frame.data.columns.tolist()) if at not in used]
        right = _parse_part(right_text, others)
        unasked = [term[0] for term in right.terms if term[0].startswith("Unnamed")]
        if stray := stray_columns(frame.data, (n for n in unasked if n not in formula), "data"):
            right = _parse_part(right_text, [name for name in others if name not in stray])
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot parse the formula {formula!r}: {reason} A name that is a number, or holds "
            "spaces or signs, goes in backticks: `900`, `fat %`."
        ) from None
    if both := set(left.terms) & {*right.terms, *absorbed.terms}:
        raise DataError(f"The formula has {':'.join(min(both))!r} on both sides. Remove one.")
    if both := set(right.terms) & set(absorbed.terms):
        raise DataError(
            f"The formula has {':'.join(min(both))!r} before and after the |, which starts the "
            f"effects to absorb. Remove one. {NO_INSTRUMENTS}"
        )
    return left, right, absorbed


def _operators(text: str) -> list[tuple[str, int, int]]:
    """Return each sign that is outside names and Python code, its position and its depth."""
    from formulaic.parser.algos import tokenize

    found, depth = [], 0
    for token in tokenize(text):
        if token.kind is token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
        elif token.kind is token.Kind.OPERATOR or (token.token, token.kind.value) == (".", "value"):
            places = range(token.source_start, token.source_end + 1)
            found += [(text[at], at, depth) for at in places if not text[at].isspace()]
    return found


def _split(formula: str) -> tuple[str, str, str]:
    signs = _operators(formula)
    tildes, bars = ([(at, depth) for s, at, depth in signs if s == sign] for sign in "~|")
    tilde, bar = tildes[0][0] if tildes else -1, bars[0][0] if bars else len(formula)
    dotted = any(sign == "." and at > bar for sign, at, _ in signs)  # as in ivreg's | . - d + z
    if len(tildes) > 1 or len(bars) > 1 or dotted or any(depth for _, depth in tildes):
        raise DataError(
            f"{NO_INSTRUMENTS} The formula {formula!r} may have one ~, and one | before the "
            "effects to absorb."
        )
    absorbed = formula[bar + 1 :]
    if bars and (bars[0][1] or bar < tilde or not absorbed.strip()):
        raise SyntaxError("The effects to absorb come last, as in 'y ~ x | firm + year'.")
    carets = {at for sign, at, _ in signs if sign == "^"}  # fixest's way to write firm:year
    absorbed = "".join(":" if at in carets else it for at, it in enumerate(absorbed, bar + 1))
    return formula[: max(tilde, 0)], formula[tilde + 1 : bar], absorbed


def _parse_part(text: str, unused: list[str]) -> Part:
    # formulaic's time grows with the square of the number of terms, so sums go term by term.
    cuts = [at for sign, at, depth in _operators(text) if sign in "+-" and not depth]
    terms: dict[frozenset[str], Term] = {}
    code: set[str] = set()
    intercept, adding = True, True
    for start, end in zip([-1, *cuts], [*cuts, None], strict=True):
        adding ^= start >= 0 and text[start] == "-"
        summand = text[start + 1 : end].strip()
        if not summand and (end is not None or not cuts):
            continue
        if summand in ("0", "1"):
            intercept = adding == (summand == "1")
        else:
            part = _parse_summand(summand, unused)
            code |= part.code
            for term in part.terms:
                if adding:
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
        adding = True
    return Part(sorted(terms.values(), key=len), code, intercept)


def _parse_summand(text: str, unused: list[str]) -> Part:
    from formulaic.parser import DefaultFormulaParser

    if not text:
        raise SyntaxError("It ends in a sign.")
    if text == "." or _NAME.fullmatch(text):
        return Part([(name,) for name in (unused if text == "." else [text.strip("`")])], set())
    for sign, at, _ in reversed(_operators(text)):
        if sign == ".":
            text = f"{text[:at]}({' + '.join(f'`{name}`' for name in unused)}){text[at + 1 :]}"
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    terms, code = [], set()
    for term in parser.get_terms(text).root:
        names = tuple(factor.expr for factor in term.factors)
        methods = [factor.eval_method.value for factor in term.factors]
        if "literal" not in methods:
            terms.append(names)
            code |= {name for name, how in zip(names, methods, strict=True) if how == "python"}
        elif names != ("1",):
            raise SyntaxError(f"{':'.join(names)} has a constant in it; write products as I(2*x).")
    return Part(terms, code)
