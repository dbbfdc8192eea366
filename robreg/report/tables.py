"""Summaries in statsmodels' style, as text, HTML, LaTeX and CSV.

The tables are statsmodels' ``SimpleTable``, but write their own exports, since its exports
let a name through as markup. Importing statsmodels is slow, so import this module on use.
"""

from __future__ import annotations

import csv
import html
import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any

import pandas as pd
from statsmodels.iolib.table import SimpleTable

from robreg.report.escaping import latex_text, one_line, spreadsheet_text

_WIDTH = 78
_GAP = 3
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-3, 1e6
_NOT_MATH = "tex2jax_ignore mathjax_ignore"  # or notebooks typeset a name with dollar signs


def format_number(value: float, decimals: int | None = None) -> str:
    """Return a number with at least three significant digits, or nothing for NaN.

    Parameters
    ----------
    value : float
        The number. Below 1e-3 and from 1e6 it is given with an exponent.
    decimals : int, optional
        The decimals of the form without an exponent, to line up with other numbers.
    """
    if math.isnan(value):
        return ""
    if value != 0 and not _is_fixed(value):
        return f"{value:.3e}"
    return f"{value + 0.0:.{_decimals([value]) if decimals is None else decimals}f}"


def _is_fixed(value: float) -> bool:
    return _SMALLEST_FIXED <= abs(value) < _LARGEST_FIXED


def _is_float(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral)


def _decimals(values: Iterable[float]) -> int:
    """Return the decimals that give three significant digits to each of these numbers."""
    return 5 if any(_is_fixed(value) and abs(value) < 0.01 for value in values) else 4


def _is_statistic(column: object) -> bool:
    return column in ("z", "t", "pvalue") or str(column).startswith("P>")


def _display(value: Any, decimals: int | None = None, statistic: bool = False) -> str:
    if value is None or value is pd.NA:
        return ""
    if not _is_float(value):
        return one_line(value)
    if statistic and abs(value) < _LARGEST_FIXED:
        return f"{value:.3f}"
    return format_number(value, decimals)


def _csv_cell(value: Any) -> str:
    if _is_float(value) and not math.isnan(value):
        return repr(float(value))
    return spreadsheet_text(_display(value))


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _html_cell(text: str, tag: str, align: str, span: int = 1) -> str:
    colspan = f' colspan="{span}"' if span > 1 else ""
    style = f"text-align: {align}; padding: 0.1em 0.6em"
    return f'<{tag}{colspan} style="{style}">{html.escape(text)}</{tag}>'


def _latex_bold(text: str) -> str:
    return rf"\textbf{{{latex_text(text)}}}" if text else ""


def _latex_cell(text: str, value: object) -> str:
    if not (_is_float(value) and math.isfinite(value)):  # type: ignore[arg-type]
        return latex_text(text)
    digits, _, exponent = text.partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


class _Exports:
    """What Python and notebooks print."""

    as_text: Any
    as_html: Any
    as_latex: Any

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        return self.as_latex()


class _Grid(_Exports, SimpleTable):
    """The frame of a table in each format. Subclasses supply the rows."""

    _values: list[list[Any]]
    _alignment: str

    def _least_width(self) -> int:
        return _WIDTH

    def _text_rows(self, width: int) -> list[str]:
        raise NotImplementedError

    def _html_rows(self) -> list[str]:
        raise NotImplementedError

    def _latex_rows(self) -> list[str]:
        raise NotImplementedError

    def as_text(self, width: int = _WIDTH) -> str:
        """Return the table as text, at least `width` characters wide."""
        width = max(width, self._least_width())
        title = [line.center(width) for line in textwrap.wrap(self.title, width)]
        lines = [*title, "=" * width, *self._text_rows(width), "=" * width]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return the table as HTML."""
        caption = [f"<caption>{html.escape(self.title)}</caption>"] if self.title else []
        rows = [f"<tr>{row}</tr>" for row in self._html_rows()]
        opening = f'<table class="simpletable {_NOT_MATH}" style="margin-bottom: 1em">'
        return "\n".join([opening, *caption, *rows, "</table>"])

    def as_latex_tabular(self, center: bool = True) -> str:
        """Return the table as a LaTeX ``tabular``, which needs the booktabs package."""
        span = rf"\multicolumn{{{len(self._alignment)}}}{{c}}"
        title = [rf"{span}{{\makebox[0pt]{{{_latex_bold(self.title)}}}}} \\"] if self.title else []
        lines = [rf"\begin{{tabular}}{{{self._alignment}}}", *title, r"\toprule"]
        lines += [*self._latex_rows(), r"\bottomrule", r"\end{tabular}"]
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
        names = [one_line(name) for name in frame.index]
        headings = [_display(frame.index.name), *map(one_line, frame.columns)]
        rows = list(frame.itertuples(index=False, name=None))
        statistic = [_is_statistic(column) for column in frame.columns]
        decimals = _decimals(
            value
            for row in rows
            for value, skip in zip(row, statistic, strict=True)
            if _is_float(value) and not skip
        )
        self._values = [headings]
        cells = [headings]
        for name, row in zip(names, rows, strict=True):
            self._values.append([name, *row])
            cells.append([name, *map(_display, row, [decimals] * len(row), statistic)])
        super().__init__(cells, title=one_line(title))

    def _widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.data, strict=True)]

    def _least_width(self) -> int:
        return sum(self._widths()) + 2 * self.frame.shape[1]

    def _text_rows(self, width: int) -> list[str]:
        widths = self._widths()
        # Columns of one width look best; fall back on their own where names need the room.
        even = [widths[0]] + [max(widths[1:])] * (len(widths) - 1)
        if sum(even) + 2 * (len(widths) - 1) <= width:
            widths = even
        gap = (width - sum(widths)) // (len(widths) - 1)
        rows = []
        for name, *cells in self.data:
            numbers = "".join(map(str.rjust, cells, [own + gap for own in widths[1:]]))
            rows.append(name.ljust(width - len(numbers)) + numbers)
        return [rows[0], "-" * width, *rows[1:]]

    def _html_rows(self) -> list[str]:
        return [
            _html_cell(name, "th", "left")
            + "".join(_html_cell(cell, "td" if position else "th", "right") for cell in cells)
            for position, (name, *cells) in enumerate(self.data)
        ]

    def _latex_rows(self) -> list[str]:
        headings, *body = self.data
        rows = [map(_latex_bold, headings)]
        rows += [map(_latex_cell, *pair) for pair in zip(body, self._values[1:], strict=True)]
        lines = [" & ".join(row) + r" \\" for row in rows]
        return [lines[0], r"\midrule", *lines[1:]]


class _Header(_Grid):
    """Labelled facts: short ones in two columns, then the long ones on a row each."""

    _alignment = "lrlr"

    def __init__(self, pairs: Sequence[tuple[str, object]], title: str) -> None:
        self._values = [[label, value] for label, value in pairs]
        shown = [(one_line(label) + ":", _display(value)) for label, value in pairs]
        short = [pair for pair in shown if len(" ".join(pair)) <= (_WIDTH - _GAP) // 2]
        self._long = [pair for pair in shown if pair not in short]
        half = (len(short) + 1) // 2
        self._short = list(zip_longest(short[:half], short[half:], fillvalue=("", "")))
        cells = [[*left, *right] for left, right in self._short]
        super().__init__(cells + [[*pair, "", ""] for pair in self._long], title=one_line(title))

    def _text_rows(self, width: int) -> list[str]:
        half = (width - _GAP) // 2
        rows = [
            _spread(left, half) + " " * _GAP + _spread(right, width - half - _GAP)
            for left, right in self._short
        ]
        indent = max((len(label) + 1 for label, _ in self._long), default=0)
        for label, value in self._long:
            line = label.ljust(indent) + value
            rows += textwrap.wrap(line, width, subsequent_indent=" " * min(indent, half))
        return rows

    def _html_rows(self) -> list[str]:
        def cells(label: str, value: str, align: str = "right", span: int = 1) -> str:
            return _html_cell(label, "th", "left") + _html_cell(value, "td", align, span)

        rows = [cells(*left) + cells(*right) for left, right in self._short]
        return rows + [cells(*pair, "left", 3) for pair in self._long]

    def _latex_rows(self) -> list[str]:
        rows = [
            " & ".join(f"{_latex_bold(label)} & {latex_text(value)}" for label, value in row)
            for row in self._short
        ]
        paragraph = r"\multicolumn{3}{p{0.6\linewidth}}"
        rows += [
            rf"{_latex_bold(label)} & {paragraph}{{\raggedright {latex_text(value)}}}"
            for label, value in self._long
        ]
        return [row + r" \\" for row in rows]


def _spread(pair: tuple[str, str], width: int) -> str:
    label, value = pair
    return label + value.rjust(width - len(label))


class Summary(_Exports):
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
        self.title = one_line(title)
        self.tables: list[_Grid] = [_Header(header, title), *tables] if header else list(tables)
        self.notes = [one_line(note) for note in notes]
        self._lone_title = [] if header or not title else [self.title]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes of your own.

        Parameters
        ----------
        etext : list of str
            The notes.
        """
        self.notes += map(one_line, etext)

    def _numbered_notes(self) -> list[str]:
        notes = [f"[{number}] {note}" for number, note in enumerate(self.notes, 1)]
        return ["Notes:", *notes] if notes else []

    def as_text(self) -> str:
        """Return the summary as text.

        Returns
        -------
        str
        """
        width = max([_WIDTH, *(table._least_width() for table in self.tables)])
        lines = [title.center(width).rstrip() for title in self._lone_title]
        for position, table in enumerate(self.tables):
            own = table.as_text(width).split("\n")
            if position and not table.title:
                del own[0]  # share the rule with the table above
            elif position:
                lines.append("")
            lines += own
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
        parts = [f"<p><strong>{html.escape(title)}</strong></p>" for title in self._lone_title]
        parts += [table.as_html() for table in self.tables]
        if self.notes:
            parts.append(f"<p>{'<br>'.join(map(html.escape, self._numbered_notes()))}</p>")
        return "\n".join([f'<div class="{_NOT_MATH}">', *parts, "</div>"])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs the booktabs package.

        Returns
        -------
        str
        """
        parts = [rf"\centerline{{{_latex_bold(title)}}}" for title in self._lone_title]
        parts += [table.as_latex() for table in self.tables]
        parts += [rf"\noindent {latex_text(note)}" for note in self._numbered_notes()]
        return "\n\n".join(parts) + "\n"

    def as_csv(self) -> str:
        """Return the summary as CSV, with numbers in full precision.

        A name that a spreadsheet would run as a formula gets an apostrophe in front.

        Returns
        -------
        str
        """
        parts = [_csv([[title]]) for title in self._lone_title]
        parts += [table.as_csv() for table in self.tables]
        if self.notes:
            parts.append(_csv([note] for note in self.notes))
        return "\n".join(parts)
