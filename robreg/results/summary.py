"""What goes into a summary. Import this module on use: statsmodels is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from statsmodels.iolib import summary2

from robreg import options
from robreg.report.tables import Summary, Table, format_number

if TYPE_CHECKING:
    from robreg.results.base import Facts, Results

_MANY_PREDICTORS = 100
_SHOWN_OF_MANY = 20
_MOST_RESPONSES_NAMED = 6

_INTERVALS = {"normal": "normal (t)", "percentile": "percentile", "bca": "BCa"}


def summarise(
    results: Results, alpha: float, top: int | str | None, equations: Sequence[int]
) -> Summary:
    """Return the summary of some equations, for the `top` predictors."""
    alpha = options.fraction("alpha", alpha)
    width = results._sample.exog.width
    count = _count_shown(top, width)
    shown, notes = None, _notes(results)
    if count < width and equations:
        importance, measure = results._importance()
        shown = np.sort(np.argsort(-importance, kind="stable")[:count])
        notes.insert(
            0,
            f"Shown are the {count} of {width} columns with the largest {measure}. "
            "summary(top='all') shows all.",
        )
    tables = [*results._blocks(alpha, shown, equations), *results._tables(shown)]
    return Summary(
        _title(results), _header(results), [Table(frame, title) for title, frame in tables], notes
    )


def _count_shown(top: int | str | None, width: int) -> int:
    if top is None:
        return width if width < _MANY_PREDICTORS else _SHOWN_OF_MANY
    if isinstance(top, str):
        options.choice("top", top, ["all"])
        return width
    return options.count("top", top)


def _title(results: Results) -> str:
    return f"{results._model._needs.name} Results"


def _header(results: Results) -> Facts:
    sample = results._sample
    responses = sample.endog.names
    if len(responses) > _MOST_RESPONSES_NAMED:
        responses = [f"{responses[0]}, ..., {responses[-1]} ({len(responses)})"]
    header: Facts = [("Dep. Variable", ", ".join(responses))] if responses else []
    header += [
        ("Model", results._model._needs.name),
        ("No. Observations", sample.nobs),
        ("Rows dropped", sample.dropped),
        *results._facts(),
    ]
    if results._estimate.size:
        draws = results._draws
        header += [
            ("Intervals", _INTERVALS[results._interval]),
            ("Df of t", round(draws.df)),
            ("Std. errors", f"{draws.scheme}, {draws.reps} replicates, {draws.failed} failed"),
        ]
    return header


def _notes(results: Results) -> list[str]:
    dropped = results._sample.dropped
    rows = "row with a missing value was" if dropped == 1 else "rows with missing values were"
    return results._notes() + ([f"{dropped} {rows} dropped."] if dropped else [])


class Summary2(summary2.Summary):
    """A summary whose ``tables`` are DataFrames, as those of statsmodels' ``summary2``."""

    def __init__(
        self, results: Results, alpha: float, equations: Sequence[int], names: list[str]
    ) -> None:
        super().__init__()
        alpha = options.fraction("alpha", alpha)
        headings = ["Coef.", "Std.Err.", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        table = pd.DataFrame(columns=headings, dtype=float)
        if equations:
            width = results._estimate.shape[1]
            positions = np.add.outer(width * np.array(equations), np.arange(width)).ravel()
            every = len(equations) == len(results._estimate)
            table = results._coefficients(alpha, None if every else positions)
        header = [
            (f"{label}:", format_number(value) if isinstance(value, float) else str(value))
            for label, value in _header(results)
        ]
        self.title = _title(results)
        self.add_df(pd.DataFrame(header), index=False, header=False)
        self.add_df(table.set_axis(names).set_axis(headings, axis=1))
        self.extra_txt = _notes(results)

    def _rendered(self) -> Summary:
        """Return the tables in a form that, unlike statsmodels', keeps every name as text."""
        header = [(label.removesuffix(":"), value) for label, value in self.tables[0].to_numpy()]
        return Summary(self.title, header, list(map(Table, self.tables[1:])), self.extra_txt)

    def as_text(self) -> str:
        """Return the summary as plain text."""
        return self._rendered().as_text()

    def as_html(self) -> str:
        """Return the summary as HTML."""
        return self._rendered().as_html()

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs the booktabs package."""
        return self._rendered().as_latex()

    def as_csv(self) -> str:
        """Return the summary as CSV."""
        return self._rendered().as_csv()
