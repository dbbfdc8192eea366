"""The outcome of a test for the number of components, for all models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.kernels.jit import Floats


@dataclass(frozen=True, kw_only=True)
class DimensionTest:
    """A sequence of tests, or a criterion, over K = 0, 1, 2, ...

    Attributes
    ----------
    method : str
        The method, in words that can follow "chosen by".
    hypothesis : str
        What each row tests, or what the criterion is.
    columns : dict of ndarray
        The table, a row for each K from 0. It always has "pvalue", which is NaN for a
        criterion.
    n_components : int
        The K chosen.
    alpha : float
        The level of each test.
    failed : int
        How many replicates failed, if the method resamples.
    """

    method: str
    hypothesis: str
    columns: dict[str, Floats]
    n_components: int
    alpha: float
    failed: int = 0


def first_accepted(pvalues: Floats, alpha: float) -> int:
    """Return the first K whose null is not rejected, or one more than the last tested."""
    accepted = np.flatnonzero(~(pvalues <= alpha))
    return int(accepted[0]) if len(accepted) else len(pvalues)
