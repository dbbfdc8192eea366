"""Keep a user's names as plain text in LaTeX and in spreadsheets."""

from __future__ import annotations

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_CAPITAL_GREEK = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SIGNS = "leq geq neq approx pm times infty surd mu"
_MATH = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΥΦΨΩ", _CAPITAL_GREEK.split(), strict=True)),
    **dict(zip("≤≥≠≈±×∞√µ", _SIGNS.split(), strict=True)),
}
_LATEX = {
    **{character: rf"\ensuremath{{\{name}}}" for character, name in _MATH.items()},
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a line break, a bare bracket or star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{raised: rf"\textsuperscript{{{digit}}}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: rf"\textsubscript{{{digit}}}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "ο": "o",
    "⁻": r"\ensuremath{^-}",
    "−": r"\ensuremath{-}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
# What pdflatex can set with no package: ASCII, most accented Latin letters and a few signs.
_PDFLATEX = frozenset(
    {chr(code) for code in [*range(0x20, 0x7F), *range(0xC0, 0x17F)]}.union("£€°§–—‘’“”…‰")
    - set("ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų")
)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


def one_line(value: object) -> str:
    """Return a name as text, with a space for each line break or control character."""
    text = unicodedata.normalize("NFC", str(value))
    return "".join(character if character.isprintable() else " " for character in text)


def latex_text(text: str) -> str:
    """Return LaTeX that prints `text`.

    A character that pdflatex has no font for is printed as its code point there, and as
    itself by XeLaTeX and LuaLaTeX.
    """
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, text)))


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character in _PDFLATEX:
        return character
    return rf"{{\ifdefined\Umathchar {character}\else [U+{ord(character):04X}]\fi}}"


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" + text if formula else text
