"""Summaries made of DataFrames. Import this module on use: statsmodels is slow to import."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from statsmodels.iolib import summary2

from robreg.report.tables import Summary, Table, format_number


class Summary2(summary2.Summary):
    """A summary whose ``tables`` are DataFrames, as those of statsmodels' ``summary2``."""

    def __init__(
        self,
        title: str,
        header: Sequence[tuple[str, object]],
        table: pd.DataFrame,
        notes: list[str],
    ) -> None:
        super().__init__()
        facts = [
            (f"{label}:", format_number(value) if isinstance(value, float) else str(value))
            for label, value in header
        ]
        self.title = title
        self.add_df(pd.DataFrame(facts), index=False, header=False)
        self.add_df(table)
        self.extra_txt = notes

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
