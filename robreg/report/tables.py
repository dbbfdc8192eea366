"""Summaries in statsmodels' style, as text, HTML, LaTeX and CSV.

The tables are statsmodels' ``SimpleTable``, but write their own exports, since its exports
let a name through as markup. Importing statsmodels is slow, so import this module on use.
"""

from __future__ import annotations

import csv
import html
import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib import summary2
from statsmodels.iolib.table import SimpleTable

_WIDTH = 78
_GAP = 3
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-3, 1e6
_FLOATS: Any = (float, np.floating)
_STATISTIC = re.compile(r"z|t|pvalue|P>.*")
_NOT_MATH = "tex2jax_ignore mathjax_ignore"  # or notebooks typeset a name with dollar signs
# What a spreadsheet would run: text that starts with a sign, and is no plain number.
_SPREADSHEET_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?$)\s*[=+@-]")

_SYMBOLS = "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ≤≥≠≈±×∞√µ"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi "
    "Omega leq geq neq approx pm times infty surd mu"
).split()
_LATEX = {
    **{it: rf"\ensuremath{{\{name}}}" for it, name in zip(_SYMBOLS, _COMMANDS, strict=True)},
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
# With no package, pdflatex can set ASCII, most accented Latin letters and a few signs.
_NO_FONT = re.compile("[^ -~À-ž£€°§–—‘’“”…‰]|[ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")


def _one_line(value: object) -> str:
    """Return a name as text, with a space for each line break or control character."""
    text = unicodedata.normalize("NFC", str(value))
    return text if text.isprintable() else "".join(it if it.isprintable() else " " for it in text)


def _latex(text: str) -> str:
    """Return LaTeX that prints `text`; in pdflatex, the code point of what it has no font for."""
    escaped = re.sub("-(?=-)", "-{}", "".join(map(_LATEX.get, text, text)))
    return _NO_FONT.sub(
        lambda it: rf"{{\ifdefined\Umathchar {it[0]}\else [U+{ord(it[0]):04X}]\fi}}", escaped
    )


def format_number(value: float, decimals: int = 4) -> str:
    """Return a number with at least three significant digits, or nothing for NaN.

    Below 1e-3 and from 1e6 it has an exponent, and otherwise at least so many `decimals`.
    """
    if value and not _SMALLEST_FIXED <= abs(value) < _LARGEST_FIXED:
        return "" if math.isnan(value) else f"{value:.3e}"
    return f"{value + 0.0:.{5 if _is_small(value) else decimals}f}"


def _is_small(value: Any) -> bool:
    """Return whether a number needs a fifth decimal for its third significant digit."""
    return isinstance(value, _FLOATS) and _SMALLEST_FIXED <= abs(value) < 0.01


def _display(value: Any, decimals: int = 4, statistic: object = False) -> str:
    if not isinstance(value, _FLOATS):
        return "" if value is None or value is pd.NA else _one_line(value)
    if statistic and abs(value) < _LARGEST_FIXED:
        return f"{value:.3f}"
    return format_number(float(value), decimals)


def _csv(rows: Iterable[Iterable[object]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, _FLOATS) and not math.isnan(value):
            return repr(float(value))
        text = _display(value)
        return "'" + text if _SPREADSHEET_FORMULA.match(text) else text

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return stream.getvalue()


class _Cell(NamedTuple):
    """A cell's text, and its role: "heading", "name" of a row, "number", "text" or "long" text."""

    text: str
    role: str

    def html(self, alignment: str) -> str:
        tag = "th" if self.role in ("heading", "name") else "td"
        span = ' colspan="3"' if self.role == "long" else ""
        side = "left" if alignment == "l" or span else "right"
        style = f"text-align: {side}; padding: 0.1em 0.6em"
        return f'<{tag}{span} style="{style}">{html.escape(self.text)}</{tag}>'

    def latex(self) -> str:
        if self.role == "number" and self.text[-1:].isdigit():
            digits, _, exponent = self.text.partition("e")
            return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"
        text = _latex(self.text)
        if self.role == "long":
            return rf"\multicolumn{{3}}{{p{{0.6\linewidth}}}}{{\raggedright {text}}}"
        return rf"\textbf{{{text}}}" if text and self.role == "heading" else text


class _Printed:
    """What Python and notebooks print."""

    def __str__(self: Any) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self: Any) -> str:
        return self.as_html()

    def _repr_latex_(self: Any) -> str:
        return self.as_latex()


class _Grid(_Printed, SimpleTable):
    """A table in each format. Subclasses give the cells, their values, and the rows as text."""

    _least_width = _WIDTH
    _cells: list[list[_Cell]]
    _values: list[Any]
    _alignment: str

    def as_text(self, width: int = _WIDTH) -> str:
        """Return the table as text, at least `width` characters wide."""
        width = max(width, self._least_width)
        title = [line.center(width) for line in textwrap.wrap(self.title, width)]
        lines = [*title, "=" * width, *self._text_rows(width), "=" * width]
        return "\n".join(map(str.rstrip, lines))

    def as_html(self) -> str:
        """Return the table as HTML."""
        caption = [f"<caption>{html.escape(self.title)}</caption>"] if self.title else []
        rows = [f"<tr>{''.join(map(_Cell.html, row, self._alignment))}</tr>" for row in self._cells]
        opening = f'<table class="simpletable {_NOT_MATH}" style="margin-bottom: 1em">'
        return "\n".join([opening, *caption, *rows, "</table>"])

    def as_latex_tabular(self, center: bool = True) -> str:
        """Return the table as a LaTeX ``tabular``, which needs the booktabs package."""
        rows = [" & ".join(map(_Cell.latex, row)) + r" \\" for row in self._cells]
        if isinstance(self, Table):
            rows.insert(1, r"\midrule")
        lines = [rf"\begin{{tabular}}{{{self._alignment}}}"]
        if self.title:
            title = rf"\makebox[0pt]{{\textbf{{{_latex(self.title)}}}}}"
            lines.append(rf"\multicolumn{{{len(self._alignment)}}}{{c}}{{{title}}} \\")
        lines += [r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"]
        if center:  # and small enough for the text width of the standard classes
            lines = [r"\begin{center}\small\setlength{\tabcolsep}{3.5pt}", *lines, r"\end{center}"]
        return "\n".join(lines)

    as_latex = as_latex_tabular

    def as_csv(self) -> str:
        """Return the table as CSV, with numbers in full precision."""
        return _csv([[self.title], *self._values] if self.title else self._values)


class Table(_Grid):
    """A table of results with named rows and columns.

    Parameters
    ----------
    frame : DataFrame
        The numbers, unrounded. The name of its index heads the row names. NaN is left blank,
        and columns named ``z``, ``t``, ``pvalue`` or ``P>...`` get three decimals.
    title : str, optional
        A line above the table.

    Attributes
    ----------
    frame : DataFrame
        The numbers as given.
    data : list of list of str
        The cells as printed, headings and row names included.
    """

    def __init__(self, frame: pd.DataFrame, title: str = "") -> None:
        self.frame = frame
        self._alignment = "l" + "r" * frame.shape[1]
        headings = [_display(frame.index.name), *map(_one_line, frame.columns)]
        rows = [(str(name), *values) for name, *values in frame.itertuples(name=None)]
        statistics = list(map(_STATISTIC.fullmatch, headings))
        estimates = (row[at] for at, skip in enumerate(statistics) if not skip for row in rows)
        decimals = [5 if any(map(_is_small, estimates)) else 4] * len(headings)
        texts = [list(map(_display, row, decimals, statistics)) for row in rows]
        self._values = [headings, *rows]
        self._cells = [[_Cell(it, "heading") for it in headings]]
        for text, (_, *values) in zip(texts, rows, strict=True):
            roles = ["number" if isinstance(value, _FLOATS) else "text" for value in values]
            self._cells.append(list(map(_Cell, text, ["name", *roles])))
        self._widths = [max(map(len, column)) for column in zip(headings, *texts, strict=True)]
        self._least_width = sum(self._widths) + 2 * frame.shape[1]
        super().__init__([headings, *texts], title=_one_line(title))

    def _text_rows(self, width: int) -> list[str]:
        name_width, *widths = self._widths
        # Columns of one width look best, unless the names need the room.
        if name_width + (max(widths) + 2) * len(widths) <= width:
            widths = [max(widths)] * len(widths)
        gap = (width - name_width - sum(widths)) // len(widths)
        rows = []
        for name, *cells in self.data:
            numbers = "".join(map(str.rjust, cells, [own + gap for own in widths]))
            rows.append(_apart(name, numbers, width))
        return [rows[0], "-" * width, *rows[1:]]


class _Header(_Grid):
    """Labelled facts: short ones in two columns, then the long ones on a row each."""

    _alignment = "lrlr"

    def __init__(self, pairs: Iterable[tuple[str, object]], title: str) -> None:
        self._values = list(pairs)
        shown = [(_one_line(label) + ":", _display(value)) for label, value in self._values]
        short = [pair for pair in shown if len(" ".join(pair)) <= (_WIDTH - _GAP) // 2]
        self._long = [pair for pair in shown if pair not in short]
        half = (len(short) + 1) // 2
        sides = zip_longest(short[:half], short[half:], fillvalue=("", ""))
        self._short = [left + right for left, right in sides]
        self._cells = [list(map(_Cell, row, ["heading", "text"] * 2)) for row in self._short]
        self._cells += [list(map(_Cell, pair, ["heading", "long"])) for pair in self._long]
        super().__init__(self._short + [(*it, "", "") for it in self._long], title=_one_line(title))

    def _text_rows(self, width: int) -> list[str]:
        half = (width - _GAP) // 2
        rows = [
            _apart(_apart(*row[:2], half) + " " * _GAP + row[2], row[3], width)
            for row in self._short
        ]
        indent = max((len(label) + 1 for label, _ in self._long), default=0)
        for label, value in self._long:
            line = label.ljust(indent) + value
            rows += textwrap.wrap(line, width, subsequent_indent=" " * min(indent, half))
        return rows


def _apart(left: str, right: str, width: int) -> str:
    return left + right.rjust(width - len(left))


class Summary(_Printed):
    """A header, tables and notes, to print or export.

    Parameters
    ----------
    title : str
        The line at the top.
    header : sequence of (str, object), optional
        Labelled facts about the fit.
    tables : sequence of Table, optional
        The tables below the header.
    notes : sequence of str, optional
        Sentences below the tables.

    Attributes
    ----------
    tables : list of SimpleTable
        The header, if there is one, and then the tables. Each can be exported alone.
    notes : list of str
        The notes.
    """

    def __init__(
        self,
        title: str,
        header: Sequence[tuple[str, object]] = (),
        tables: Sequence[Table] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.title, self.notes = title, list(notes)
        self.tables: list[Any] = [_Header(header, title), *tables] if header or title else [*tables]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes of your own.

        Parameters
        ----------
        etext : list of str
            The notes.
        """
        self.notes += etext

    def _grids(self) -> list[_Grid]:
        return self.tables

    def _numbered_notes(self) -> list[str]:
        notes = [f"[{number}] {_one_line(note)}" for number, note in enumerate(self.notes, 1)]
        return notes and ["Notes:", *notes]

    def as_text(self) -> str:
        """Return the summary as text.

        Returns
        -------
        str
        """
        grids = self._grids()
        lines: list[str] = []
        width = max([_WIDTH, *(grid._least_width for grid in grids)])
        for grid in grids:
            if lines and grid.title:
                lines.append("")
            elif lines:
                lines.pop()  # the two tables share a rule
            lines += grid.as_text(width).split("\n")
        if self.notes:
            lines.append("")
        for note in self._numbered_notes():
            lines += textwrap.wrap(note, width, subsequent_indent="    ", break_on_hyphens=False)
        return "\n".join(lines)

    def as_html(self) -> str:
        """Return the summary as HTML, which is also what a notebook shows.

        Returns
        -------
        str
        """
        parts = [grid.as_html() for grid in self._grids()]
        if self.notes:
            parts.append(f"<p>{'<br>'.join(map(html.escape, self._numbered_notes()))}</p>")
        return "\n".join([f'<div class="{_NOT_MATH}">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs the booktabs package.

        Returns
        -------
        str
        """
        parts = [grid.as_latex() for grid in self._grids()]
        parts += [rf"\noindent {_latex(note)}" for note in self._numbered_notes()]
        return "\n\n".join(parts) + "\n"

    def as_csv(self) -> str:
        """Return the summary as CSV, with numbers in full precision.

        A name that a spreadsheet would run as a formula gets an apostrophe in front.

        Returns
        -------
        str
        """
        parts = [grid.as_csv() for grid in self._grids()]
        if self.notes:
            parts.append(_csv([note] for note in self.notes))
        return "\n".join(parts)


class Summary2(Summary, summary2.Summary):
    """A summary whose ``tables`` are DataFrames, as those of statsmodels' ``summary2``."""

    def __init__(
        self,
        title: str,
        header: Sequence[tuple[str, object]],
        table: pd.DataFrame,
        notes: list[str],
    ) -> None:
        summary2.Summary.__init__(self)
        self.title, self.notes, self.extra_txt = title, notes, notes
        facts = [(f"{label}:", _display(value)) for label, value in header]
        self.add_df(pd.DataFrame(facts), index=False, header=False)
        self.add_df(table)

    def _grids(self) -> list[_Grid]:
        facts = [(label.removesuffix(":"), value) for label, value in self.tables[0].to_numpy()]
        return [_Header(facts, self.title), *map(Table, self.tables[1:])]
