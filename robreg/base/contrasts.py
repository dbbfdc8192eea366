"""The outcomes of tests, as statsmodels' classes. Import this module on use: that is slow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats import contrast

from robreg import options
from robreg.inference.intervals import Draws, ratio
from robreg.kernels.jit import Floats
from robreg.report.tables import Summary, Table

_LONGEST_HYPOTHESIS = 300


class ContrastResults(contrast.ContrastResults):
    """What ``t_test`` and ``wald_test`` return: statsmodels' class, with names kept as text."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


class TTest(ContrastResults):
    """Tests of single constraints, with the same kind of interval and p-value as the fit's."""

    def __init__(self, draws: Draws, null: Floats, names: list[str], interval: str) -> None:
        effect = draws.estimate
        errors = draws.standard_errors()
        statistics = ratio(effect - null, errors)
        super().__init__(effect=effect, t=statistics, sd=errors, df_denom=draws.df)
        self.pvalue = np.squeeze(draws.pvalues(interval, null))
        self.c_names = names
        self._draws, self._interval = draws, interval

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return the interval of each constraint's left side, (constraints, 2)."""
        return self._draws.conf_int(options.fraction("alpha", alpha), self._interval)

    def summary(self, xname: Any = None, alpha: float = 0.05, title: str | None = None) -> Table:
        """Return the tests as a table."""
        headings = ["coef", "std err", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        frame = self.summary_frame(xname, alpha).set_axis(headings, axis=1)
        return Table(frame, "Test for Constraints" if title is None else title)


class FTest(ContrastResults):
    """A joint test of constraints."""

    def __init__(self, draws: Draws, null: Floats, hypothesis: str) -> None:
        statistic, rank, pvalue = draws.wald(null)
        super().__init__(F=statistic, df_num=rank, df_denom=draws.df)
        self.pvalue = np.float64(pvalue)
        self.hypothesis = hypothesis

    def summary(self, xname: Any = None, alpha: float = 0.05, title: str | None = None) -> Summary:
        """Return the test as a table."""
        long = len(self.hypothesis) > _LONGEST_HYPOTHESIS
        header = [
            ("H0", self.hypothesis[:_LONGEST_HYPOTHESIS] + (" ..." if long else "")),
            ("F statistic", self.statistic),
            ("P-value", float(self.pvalue)),
            ("Df constraint", int(self.df_num)),
            ("Df denominator", round(self.df_denom)),
        ]
        return Summary(title or "Wald test", header)


def terms_table(rows: Mapping[str, tuple[float, int]], df: float) -> contrast.WaldTestResults:
    """Return joint tests, given each one's F statistic and number of restrictions."""
    table = pd.DataFrame(list(rows.values()), list(rows), ["statistic", "df_constraint"])
    table = table.astype({"statistic": float, "df_constraint": int})
    table.insert(1, "pvalue", special.fdtrc(table["df_constraint"], df, table["statistic"]))
    table["df_denom"] = df
    return contrast.WaldTestResults(None, "F", None, table=table)
