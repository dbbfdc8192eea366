"""A robust fit beside its classical twin."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from robreg.results.hypotheses import Printed

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_MOST_SHOWN = 40


@dataclass(frozen=True, repr=False)
class Comparison(Printed):
    """What ``compare_classical`` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each parameter: ``robust``, ``robust_se``, ``classical``, ``classical_se``, and
        ``difference``, the first less the second.
    statistic : float
        The squared distance between the fits' slopes, over its mean if they differ only by chance.
    pvalue : float
        For the hypothesis that both estimate the same slopes.
    influential : DataFrame
        For each parameter, the three rows without weight that move the classical estimate most:
        the ``row``'s label, and the ``shift`` that it causes, in classical standard errors.
    """

    table: pd.DataFrame
    statistic: float
    pvalue: float
    influential: pd.DataFrame

    def summary(self) -> Summary:
        """Return the test and both fits, with the row that moves each classical estimate most."""
        from robreg.report.tables import Summary, Table

        header = [
            ("H0", "the robust and the classical fit estimate the same slopes"),
            ("Statistic", self.statistic),
            ("P-value", self.pvalue),
        ]
        table, notes = self.table, []
        if len(table) > _MOST_SHOWN:
            gaps = (table["difference"] / table["classical_se"]).abs()
            table = table[gaps.rank(ascending=False, method="first") <= _MOST_SHOWN // 2]
            notes.append(f"Shown are the {len(table)} parameters that differ most. See table.")
        tables = [Table(table)]
        if len(self.influential):
            first = self.influential[~self.influential.index.duplicated()]
            shown = first[first.index.isin(table.index)].astype({"row": str})
            tables.append(Table(shown, "The excluded row that moves each classical estimate most"))
            notes.append("A shift is in classical standard errors. See influential for more rows.")
        return Summary("Robust against classical", header, tables, notes)
