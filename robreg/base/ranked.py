"""The test for the rank, which inverse and reduced-rank regressions share."""

from __future__ import annotations

from typing import Any

import pandas as pd

from robreg import options
from robreg.base.hypotheses import DimensionResults
from robreg.base.model import naming_columns
from robreg.base.results import Part, remembered
from robreg.inference.dimension import DimensionTest

_TEST_STREAM = 2
_ALPHA = 0.05


class RankTests(Part):
    """The member of SIR's and the regressions' results that tests the rank of the coefficients.

    It runs their ``_test_rank``, by one of their ``_methods``, of which the first is the default.
    """

    _why_absent = "Its number of components has no test."

    @remembered
    def _dimension(self) -> DimensionTest:
        results = self._results
        with naming_columns(results._rows):
            return results._test_rank(results._methods[0], _ALPHA, scheme=results._scheme())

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
        results, methods = self._results, self._results._methods
        method = options.choice("method", method or methods[0], methods)
        request = (method, options.fraction("alpha", alpha))
        if request == (methods[0], _ALPHA) and groups is None and block_length is None:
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

    def _table(self, rank: int) -> tuple[str, pd.DataFrame]:
        """Return the test for the summary, to one row past the K chosen or the `rank` fitted."""
        test = DimensionResults(self._memo.choice or self._dimension)
        title, table = test._shown()
        return f"Test for K: {title}", table.iloc[: max(test.n_components, rank) + 2]
