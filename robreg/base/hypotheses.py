"""The test for K, and outcomes of tests, which print what they tested."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.model import naming_columns
from robreg.base.results import Part, remembered
from robreg.inference import rank
from robreg.inference.rank import DimensionTest

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_TEST_STREAM = 2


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
        self._columns = test.columns
        self.table = pd.DataFrame(
            test.columns, pd.RangeIndex(len(test.columns["pvalue"]), name="K")
        )
        self.n_components = int(test.n_components)
        self.method = test.method
        self.hypothesis = test.hypothesis
        self.alpha = test.alpha
        self.failed = test.failed

    def _shown(self) -> tuple[str, pd.DataFrame]:
        shown = {name: it for name, it in self._columns.items() if not np.isnan(it).all()}
        if "df" in shown and not (shown["df"] % 1).any():
            shown["df"] = shown["df"].astype(int)
        return f"K = {self.n_components}, by {self.method}", pd.DataFrame(shown, self.table.index)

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


class RankTests(Part):
    """The member of SIR's and the regressions' results that tests the rank of the coefficients.

    It runs their ``_test_rank``, by one of their ``_methods``, of which the first is the default.
    """

    _why_absent = "Its number of components has no test."

    @remembered
    def _dimension(self) -> DimensionTest:
        results = self._results
        with naming_columns(results._rows):
            return results._test_rank(results._methods[0], rank.ALPHA, scheme=results._scheme())

    @options.spellchecked
    def test_dimension(
        self,
        method: str | None = None,
        alpha: float = rank.ALPHA,
        *,
        reps: int = rank.REPS,
        groups: Any = None,
        block_length: int | None = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> DimensionResults:
        """Test for the number of directions or, in a regression, the rank of the coefficients.

        Parameters
        ----------
        method : {"forward", "asymptotic", "bootstrap", "permutation", "bic", "ladle", "likelihood"}
            By default, the test that chooses K. That is "forward", a score test of the fitted
            link, for the default `TauSIR` of a numeric response. Otherwise it is "asymptotic":
            Li's χ² test for SIR, and a robust χ² test for the others. "likelihood", the
            likelihood-ratio test, is for SIR only. "bic" and "ladle" are criteria.
        alpha : float
            The level of each test.
        reps : int
            The number of replicates of the methods that resample.
        groups, block_length, rng, n_jobs
            As for `bootstrap`.

        Returns
        -------
        DimensionResults
        """
        results, methods = self._results, self._results._methods
        method = options.choice("method", method or methods[0], methods)
        request = (method, options.fraction("alpha", alpha))
        if request == (methods[0], rank.ALPHA) and groups is None and block_length is None:
            return DimensionResults(self._dimension)
        plan = results._replanned(groups, block_length, rng)
        with naming_columns(results._rows):
            test = results._test_rank(
                *request,
                reps=options.count("reps", reps),
                scheme=results._scheme(plan),
                rng=plan.generator(_TEST_STREAM),
                n_jobs=options.workers(n_jobs),
            )
        return DimensionResults(test)

    def _table(self, fitted: int) -> tuple[str, pd.DataFrame]:
        """Return the test for the summary, to one row past the K chosen or the rank `fitted`."""
        test = DimensionResults(self._memo.choice or self._dimension)
        title, table = test._shown()
        return f"Test for K: {title}", table.iloc[: max(test.n_components, fitted) + 2]
