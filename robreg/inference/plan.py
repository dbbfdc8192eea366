"""What results keep beside their fit: how to resample it, and what has been computed."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robreg.inference.intervals import Draws
from robreg.inference.rank import DimensionTest
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.diagnostics import Limits
from robreg.sir.link import Link

DEFAULT_REPS = 999
_PER_ROW = {"per_row": True}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a fit is to be resampled, when that is first needed.

    With clusters in several ways, `groups` is the way with the fewest and `crossed`, of shape
    (n, ways - 1), has the others. With `block_length` too, `groups` are periods.

    Attributes
    ----------
    refits : int or None
        The number of refits to subsets, if it is not the model's default.
    sandwich : str or None
        "HC0" to "HC3".
    older : bool
        Whether an earlier release made the fit, by an estimator that has since been replaced.
    release : str
        The release that made the fit, unless it is `older`.
    """

    seed: int
    groups: Ints | None = field(default=None, metadata=_PER_ROW)
    crossed: Ints | None = field(default=None, metadata=_PER_ROW)
    clustered: bool = False
    block_length: int | None = None
    reps: int = DEFAULT_REPS
    interval: str = "normal"
    refits: int | None = None
    sandwich: str | None = None
    older: bool = False
    # The package imports this module, and so cannot be imported by it.
    release: str = field(default_factory=lambda: sys.modules["robreg"].__version__)

    def scheme(self, nobs: int) -> Scheme:
        """Return which of `nobs` rows share a weight."""
        return Scheme(nobs, self.groups, self.block_length, self.crossed)

    def regrouped(self, ways: Ints) -> Plan:
        """Return the plan with these codes of clusters, (n, ways), in place of its own scheme."""
        fewest, *others = sorted(np.ascontiguousarray(ways.T), key=np.max)
        crossed = np.column_stack(others) if others else None
        return replace(
            self, groups=fewest, crossed=crossed, clustered=True, block_length=None, sandwich=None
        )

    def only(self, rows: Flags) -> Plan:
        """Return the plan for some of the rows."""
        if self.groups is None:
            return self
        ways = self.groups[:, None] if self.crossed is None else np.c_[self.groups, self.crossed]
        return replace(self.regrouped(renumbered(ways[rows])), block_length=self.block_length)

    def generator(self, purpose: int = 0) -> np.random.Generator:
        """Return a fresh generator: the fit's by default, and an independent one otherwise."""
        return np.random.default_rng([self.seed, purpose] if purpose else self.seed)


@dataclass(kw_only=True)
class Memo:
    """What is computed from the rows on first use, and outlives them.

    Attributes
    ----------
    choice : DimensionTest or None
        What chose K, if it was not given.
    dimension : DimensionTest or None
        The test for K, or the cross-validation, under the default options.
    noise : ndarray, (q,), or None
        The variance of a new response about its true mean, plus any `fit_variance`.
    fit_variance : ndarray, (q,), or None
        The mean squared standard error of PLS's predictions of its training rows.
    axes : ndarray, (k, p), or None
        The leading axes of the predictors, for the error of imputed cells.
    rsquared, rsquared_within : ndarray, (q,), or None
    validation : ndarray or None
        The figures of ``validate`` for the calibration and for cross-validation.
    n_outliers, n_exact, n_exempt : int or None
        The rows flagged, those on an exact fit's hyperplanes, and those in `keep`.
    row_counts : dict of int, or None
        The summary's counts of rows, by label.
    excluded : dict of int, or None
        The number of rows without weight, for each reason that occurs.
    basis : ndarray, (n, r), or None
        The functions of y in an inverse regression.
    keep : ndarray of bool, (n,), or None
        The rows that the user exempted from downweighting.
    losses : list of str, or None
        The summary's notes on levels and clusters that lost many rows.
    instability : list of str, or None
        Its notes on what comes and goes between the refits.
    limits : Limits or None
        T² and Q of a classical PLS fit.
    kinds : ndarray of int, (4,), or None
        The number of rows in each quarter of ROBPCA's outlier map.
    older_estimator : str or None
        The name of an earlier release's estimator, if no option gives it now.
    fixed_choices_cv : bool
        Whether an earlier release found `validation` with the rows and K held fixed.
    refits : Refits or None
        Never saved, as the seed gives them again.
    """

    choice: DimensionTest | None = None
    dimension: DimensionTest | None = None
    draws: Draws | None = None
    noise: Floats | None = None
    fit_variance: Floats | None = None
    link: Link | None = None
    rsquared: Floats | None = None
    validation: Floats | None = None
    n_outliers: int | None = None
    row_counts: dict[str, int] | None = None
    excluded: dict[str, int] | None = None
    n_exact: int | None = None
    basis: Floats | None = field(default=None, metadata=_PER_ROW)
    keep: Flags | None = field(default=None, metadata=_PER_ROW)
    n_exempt: int | None = None
    axes: Floats | None = None
    rsquared_within: Floats | None = None
    losses: list[str] | None = None
    instability: list[str] | None = None
    limits: Limits | None = None
    kinds: Ints | None = None
    older_estimator: str | None = None
    fixed_choices_cv: bool = False
    refits: Any = field(default=None, metadata=_PER_ROW)


def renumbered(codes: Any) -> Ints:
    """Return codes, (n, ways), numbered 0, 1, ... in each way with no gaps."""
    ways = codes.T.astype(np.int64, copy=False)
    return np.array([np.cumsum(np.bincount(way) > 0)[way] - 1 for way in ways]).T
