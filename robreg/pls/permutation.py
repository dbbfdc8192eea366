"""The permutation test of a calibration, which chemometricians call y-scrambling."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from robreg import plots
from robreg.base.hypotheses import Printed
from robreg.base.refits import fit_again
from robreg.inference.parallel import run_all
from robreg.kernels.jit import Floats, Ints

if TYPE_CHECKING:
    from robreg.report.tables import Summary


@dataclass(frozen=True, repr=False)
class PermutationTest(Printed):
    """What ``permutation_test`` returns.

    Attributes
    ----------
    statistic : float
        The cross-validated R² of ``validate``, as a mean of the responses; or the accuracy.
    null : ndarray, (reps,)
        The same for each shuffle of the responses.
    name : str
        What the statistic is.
    """

    statistic: float
    null: Floats
    name: str

    plot = plots.permutations

    @property
    def pvalue(self) -> float:
        """The share of the shuffles, with the data counted as one, that do no worse."""
        return float(1 + np.sum(~(self.null < self.statistic - 1e-12))) / (1 + len(self.null))

    def summary(self) -> Summary:
        """Return the test with its hypothesis.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary

        facts = [
            ("H0", "the response does not depend on the predictors"),
            (self.name, self.statistic),
            ("P-value", self.pvalue),
            ("Shuffles", len(self.null)),
            ("Best of the shuffles", np.nanmax(self.null)),
        ]
        return Summary("Permutation test", facts)


def permutation_test(
    results: Any, reps: int, rng: np.random.Generator, n_jobs: int | None
) -> PermutationTest:
    """Fit and cross-validate the estimator of PLS `results` on `reps` shuffles of the responses."""
    y, units, serial = results._model._rows.y, results._units, results._plan.block_length
    orders = [shuffled(y, units, rng, within=serial is None) for _ in range(reps)]
    null = run_all(partial(_statistic_of_shuffle, results), orders, n_jobs, "shuffles")
    name = "CV R-squared" if results._sample.classes is None else "CV accuracy"
    return PermutationTest(_statistic(results), np.array(null), name)


def shuffled(y: Floats, units: Ints, rng: np.random.Generator, *, within: bool) -> Ints:
    """Return the row, (n,), whose responses each row takes when whole `units` swap theirs.

    If a unit's rows share one response, as replicates do, any two units can swap. Otherwise those
    of equal size can, and the rows `within` each may be shuffled too.
    """
    rows = np.lexsort([rng.random(len(y)) if within else np.arange(len(y)), units])
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    if np.array_equal(y, y[rows[starts]][units], equal_nan=True):
        return rng.permutation(rows[starts])[units]
    partner = np.empty_like(sizes)
    partner[np.argsort(sizes, kind="stable")] = np.lexsort([rng.random(len(sizes)), sizes])
    place = np.argsort(np.argsort(units, kind="stable")) - starts[units]
    return rows[starts[partner[units]] + place]


def _statistic_of_shuffle(results: Any, order: Ints) -> float:
    sample = replace(results._sample, y=results._sample.y[order])
    other = fit_again(results, sample, np.ones(len(order), dtype=bool))
    other._refits(n_jobs=1)  # the shuffles have the workers
    return _statistic(other)


def _statistic(results: Any) -> float:
    cv = results._training_figures[1]
    return float(cv[:, 3].mean() if results._sample.classes is None else cv.trace() / cv.sum())
