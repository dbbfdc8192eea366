"""The test for the rank, which inverse and reduced-rank regressions share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pandas as pd

from robreg import options
from robreg.data.sample import Sample
from robreg.inference import rank
from robreg.inference.dimension import DimensionTest
from robreg.inference.plan import Memo, Plan
from robreg.inference.resampling import Scheme
from robreg.results.base import naming_columns
from robreg.results.hypotheses import DimensionResults

_TEST_STREAM = 2
_DEFAULT_TEST = ("asymptotic", 0.05)


class RankedResults(ABC):
    """A mixin for results whose coefficients have a rank that can be tested."""

    _classical_methods: ClassVar[tuple[str, ...]] = ()
    _memo: Memo

    @property
    @abstractmethod
    def _rank(self) -> int:
        """The rank that was fitted."""

    @abstractmethod
    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        """Run this family's test."""

    @property
    @abstractmethod
    def _rows(self) -> Sample: ...

    @property
    @abstractmethod
    def _robust(self) -> bool: ...

    @abstractmethod
    def _scheme(self, plan: Plan | None = None) -> Scheme: ...

    @abstractmethod
    def _replanned(self, groups: Any, block_length: int | None, rng: options.Seed) -> Plan: ...

    @property
    def _default_test(self) -> DimensionTest:
        if self._memo.dimension is None:
            with naming_columns(self._rows):
                self._memo.dimension = self._test_rank(*_DEFAULT_TEST, scheme=self._scheme())
        return self._memo.dimension

    @options.spellchecked
    def test_dimension(
        self,
        method: str = "asymptotic",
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
        method : {"asymptotic", "bootstrap", "permutation", "bic", "ladle", "likelihood"}
            "asymptotic" is Li's χ² test for SIR, and a robust χ² test otherwise. "likelihood",
            the likelihood-ratio test, is for SIR only. "bic" and "ladle" are criteria.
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
        methods = rank.METHODS + (() if self._robust else self._classical_methods)
        request = (options.choice("method", method, methods), options.fraction("alpha", alpha))
        if request == _DEFAULT_TEST and groups is None and block_length is None:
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
