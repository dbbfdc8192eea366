"""The outcomes of tests for K and for predictors, which print what they tested."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from robreg.inference.dimension import DimensionTest

if TYPE_CHECKING:
    from robreg.report.tables import Summary


class Printed(ABC):
    """An outcome that prints as its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return the outcome as tables."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class DimensionResults(Printed):
    """Tests, or a criterion, for the number of components K.

    Attributes
    ----------
    table : DataFrame
        Indexed by K. ``pvalue`` is NaN for a criterion that is no test.
    n_components : int
        The K chosen.
    method, hypothesis : str
    alpha : float
    failed : int
        How many replicates or folds failed.
    """

    def __init__(self, test: DimensionTest) -> None:
        self.table = pd.DataFrame(test.columns, copy=True).rename_axis("K")
        self.n_components = int(test.n_components)
        self.method = test.method
        self.hypothesis = test.hypothesis
        self.alpha = test.alpha
        self.failed = test.failed

    def _shown(self) -> tuple[str, pd.DataFrame]:
        table = self.table.dropna(axis=1, how="all")
        if "df" in table and (table["df"] % 1 == 0).all():
            table = table.astype({"df": int})
        return f"K = {self.n_components}, by {self.method}", table

    def summary(self) -> Summary:
        """Return the table with its hypotheses.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary, Table

        title, table = self._shown()
        failures = [f"{self.failed} replicates failed and were left out."] if self.failed else []
        return Summary("", tables=[Table(table, title)], notes=[self.hypothesis, *failures])


@dataclass(frozen=True, repr=False)
class PredictorTest(Printed):
    """The test that some terms are in none of the directions.

    Attributes
    ----------
    terms : tuple of str
    statistic, df, pvalue : float
        The statistic is referred to a χ² distribution whose `df` need not be whole.
    """

    terms: tuple[str, ...]
    statistic: float
    df: float
    pvalue: float

    def summary(self) -> Summary:
        """Return the test with its hypothesis.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary

        null = f"given the other predictors, y does not depend on {', '.join(self.terms)}"
        facts = [("Chi-squared", self.statistic), ("Df", self.df), ("P-value", self.pvalue)]
        return Summary("Test of predictors", [("H0", null), *facts])
