"""The test for the rank, which inverse and reduced-rank regressions share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import pandas as pd

from robreg import options
from robreg.base.hypotheses import DimensionResults
from robreg.base.results import Results, naming_columns
from robreg.inference.dimension import DimensionTest
from robreg.sir import rank_tests as rank

if TYPE_CHECKING:
    _Host = Results[Any]
else:
    _Host = ABC

_TEST_STREAM = 2
_ALPHA = 0.05


class RankedResults(_Host):
    """A mixin for results whose coefficients have a rank that can be tested."""

    @property
    @abstractmethod
    def _rank(self) -> int:
        """The rank that was fitted."""

    @abstractmethod
    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        """Run this family's test."""

    @property
    def _methods(self) -> tuple[str, ...]:
        """The tests that apply, the default first."""
        return rank.METHODS

    @property
    def _default_test(self) -> DimensionTest:
        if self._memo.dimension is None:
            with naming_columns(self._rows):
                self._memo.dimension = self._test_rank(
                    self._methods[0], _ALPHA, scheme=self._scheme()
                )
        return self._memo.dimension

    @options.spellchecked
    def test_dimension(
        self,
        method: str | None = None,
        alpha: float = 0.05,
        *,
        reps: int = 499,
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
        method = options.choice("method", method or self._methods[0], self._methods)
        request = (method, options.fraction("alpha", alpha))
        if request == (self._methods[0], _ALPHA) and groups is None and block_length is None:
            return DimensionResults(self._default_test)
        plan = self._replanned(groups, block_length, rng)
        with naming_columns(self._rows):
            test = self._test_rank(
                *request,
                reps=options.count("reps", reps),
                scheme=self._scheme(plan),
                rng=plan.generator(_TEST_STREAM),
                n_jobs=options.workers(n_jobs),
            )
        return DimensionResults(test)

    def _rank_table(self) -> tuple[str, pd.DataFrame]:
        """Return the test for the summary, to one row past the K chosen or fitted."""
        test = DimensionResults(self._memo.choice or self._default_test)
        title, table = test._shown()
        return f"Test for K: {title}", table.iloc[: max(test.n_components, self._rank) + 2]
