"""Formulas, split into responses, predictors and absorbed effects, and parsed by formulaic."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from robreg.data.frames import Frame, stray_columns
from robreg.data.variables import Variable, columns_read, learn
from robreg.exceptions import DataError

NO_INSTRUMENTS = "Instrumental variables are not supported."

_NAME = re.compile(r"[^\W\d][\w.]*|`[^`\\]+`")
_VARYING_SLOPES = re.compile(r"(.+?)\[+([^],]+).*\]")  # fixest's firm[year]

Term = tuple[str, ...]
Summands = list[tuple[bool, str]]  # whether each is added or taken away, and its text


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
            names += columns_read(name, frame) if name in self.code else [name]
        return [name for name in names if name in frame]

    def evaluate(
        self, frame: Frame, scope: Mapping[str, Any], panel: bool, factors: bool = False
    ) -> dict[str, Variable]:
        """Return the expressions, as `learn` does, and let `frame` adopt the caller's variables."""
        evaluated = {}
        for name in self.variables:
            if name in self.code:
                evaluated[name] = learn(name, frame, scope, panel=panel, factor=factors)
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
        before, after, last = _split(formula)
        left, absorbed = _parse_part(before, frame, []), _parse_part(last, frame, [])
        taken = [*left.columns(frame), *absorbed.columns(frame), *reserved]
        used = set(frame.positions(taken).tolist())
        others = [str(it) for at, it in enumerate(frame.data.columns.tolist()) if at not in used]
        right = _parse_part(after, frame, others)
        unasked = [term[0] for term in right.terms if term[0].startswith("Unnamed")]
        if stray := stray_columns(frame.data, (n for n in unasked if n not in formula), "data"):
            right = _parse_part(after, frame, [name for name in others if name not in stray])
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot parse the formula {formula!r}: {reason} A name that is a number, or holds "
            "spaces or signs, goes in backticks: `900`, `fat %`."
        ) from None
    if both := set(left.terms) & {*right.terms, *absorbed.terms}:
        raise DataError(f"The formula has {':'.join(min(both))!r} on both sides. Remove one.")
    # As in ever * after | firm + after, an interaction may bring its absorbed main effect along.
    interacted = {(name,) for term in right.terms if len(term) > 1 for name in term}
    if both := set(right.terms) & set(absorbed.terms) - interacted:
        raise DataError(
            f"The formula has {':'.join(min(both))!r} before and after the |, which starts the "
            f"effects to absorb. Remove one. {NO_INSTRUMENTS}"
        )
    for name in absorbed.code:
        slopes = _VARYING_SLOPES.fullmatch(name)
        if slopes and slopes[1].strip("`") in {*frame.data.columns, *frame.index.names}:
            raise DataError(
                f"Slopes are not absorbed, as {name} asks. For a trend or slope in each level, "
                f"write y ~ x + C({slopes[1]}):{slopes[2]} | {slopes[1]}."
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


def _split(formula: str) -> list[Summands]:
    """Return the summands before the ~, after it, and after the |."""
    # formulaic's time grows with the square of the number of terms, so sums go term by term.
    signs = _operators(formula)
    shape = "".join("[" if depth else sign for sign, _, depth in signs if sign in "~|")
    bar = min((at for sign, at, _ in signs if sign == "|"), default=len(formula))
    dotted = any(sign == "." and at > bar for sign, at, _ in signs)  # as in ivreg's | . - d + z
    if dotted or shape not in ("", "~", "|", "~|"):
        raise DataError(
            f"The formula {formula!r} may have one ~, and then one | before the effects to "
            f"absorb, outside any brackets. {NO_INSTRUMENTS}"
        )
    carets = {at for sign, at, _ in signs if sign == "^" and at > bar}  # fixest's firm:year
    text = "".join(":" if at in carets else it for at, it in enumerate(formula))
    cuts = [(sign, at) for sign, at, depth in signs if sign in "~|+-" and not depth]
    parts: list[Summands] = [[], [], []]
    part, adding, start = int("~" not in shape), True, 0
    for sign, at in [*cuts, ("", len(text))]:
        if summand := text[start:at].strip():
            parts[part].append((adding, summand))
            adding = True
        elif start and not sign:
            raise SyntaxError("It ends in a sign.")
        part, adding, start = part + (sign in ("~", "|")), adding != (sign == "-"), at + 1
    return parts


def _parse_part(summands: Summands, frame: Frame, unused: list[str]) -> Part:
    terms: dict[frozenset[int | str], Term] = {}
    code: set[str] = set()
    intercept = True
    for adding, summand in summands:
        if summand in ("0", "1"):
            intercept = adding == (summand == "1")
            continue
        part = _parse_summand(summand, unused)
        code |= part.code
        for term in part.terms:
            key = frozenset(map(frame.identity, term))
            if adding:
                terms.setdefault(key, term)
            elif terms.pop(key, None) is None:  # a misspelt name would leave its column in
                frame.positions([it for it in term if it not in {*code, *frame.index.names}])
    return Part(sorted(terms.values(), key=len), code, intercept)


def _parse_summand(text: str, unused: list[str]) -> Part:
    from formulaic.parser import DefaultFormulaParser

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
