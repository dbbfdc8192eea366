"""Sets of rows on trial: how every row looks to cross-validated PLS of one response on a set."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robreg.estimators.core.cutoffs import QUARTILE
from robreg.estimators.core.row_space import middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.held_out import RowProducts, held_out_paths
from robreg.estimators.pls.simpls import Components, extract
from robreg.kernels.jit import Flags, Floats, Ints

# In working units, a residual or a distance below this is the inner products' rounding error.
ROUNDING = 1e-6


def ordinary_of(remoteness: Floats) -> Flags:
    """Return which rows are ordinary in x, (n,): at least half of them."""
    return remoteness <= max(PLS_RULE.ordinary, middle(remoteness))


@dataclass(frozen=True)
class Trial:
    """Every row as PLS sees it when fitted, with its best K, to the kept rows outside its fold.

    Attributes
    ----------
    judge : Judge
    kept : ndarray of bool, (n,)
    k : int
    y, residuals, leverages : ndarray, (n,)
    squares : ndarray, (n,)
        The squared residuals, allowing for leverage.
    logs : ndarray, (2, n)
        The logarithms of the score and orthogonal distances over their medians in the kept rows.
    remoteness : ndarray, (n,)
        The larger of those two ratios.
    """

    judge: Judge
    kept: Flags
    k: int
    y: Floats
    residuals: Floats
    leverages: Floats
    squares: Floats
    logs: Floats
    remoteness: Floats

    @classmethod
    def of(
        cls, judge: Judge, kept: Flags, k: int, y: Floats, residuals: Floats, distances: Floats
    ) -> Trial:
        """Work out the other attributes from the squared score and orthogonal distances, (2, n)."""
        leverages = (1 + distances[0]) / np.count_nonzero(kept)
        # The cap denies a bad leverage point the excuse of being hard to predict.
        squares = residuals**2 / (1 + np.minimum(leverages, 1.0))
        logs = np.log(np.maximum(distances, ROUNDING**2)) / 2
        logs[0] -= max(middle(logs[0, kept]), 0.0)
        logs[1] -= middle(logs[1, kept])
        return cls(judge, kept, k, y, residuals, leverages, squares, logs, np.exp(logs.max(axis=0)))

    @property
    def df(self) -> float:
        """The degrees of freedom that the residuals have lost: none, out of sample."""
        return 0.0

    @cached_property
    def floor(self) -> float:
        """The least that the errors' variance is taken to be.

        Neither a response's commonest value nor its other values are outliers for being so. But if
        both are predicted well, as the levels of a design are, the errors are that small.
        """
        worse = max((middle(self.squares[rows]) for rows in self.judge.parts), default=np.inf)
        return max(min(worse / QUARTILE**2, self.judge.blur), ROUNDING**2)

    @cached_property
    def apart(self) -> Flags:
        """Which rows a gap in x parts from the kept ones, (n,)."""
        kept = self.logs[:, self.kept]
        reach = np.array([RULE.wild * middle(np.abs(row)) / QUARTILE for row in kept])
        # In spectra a far cluster of wrong values can agree by chance, and then vouch for itself.
        lenient = self.judge.products.is_tall or self.usual(self.kept)
        most = np.where(lenient, np.log(PLS_RULE.farthest), np.log(PLS_RULE.novel))
        reach = np.minimum(reach.clip(min=np.log(PLS_RULE.far))[:, None], most)
        return np.asarray((np.maximum(reach, kept.max(axis=1)[:, None]) < self.logs).any(axis=0))

    def usual(self, rows: Flags) -> Flags:
        """Return which responses lie about within the range of those of some `rows`, (n,)."""
        own = self.y[rows]
        margin = PLS_RULE.usual * own.std()
        return np.asarray((self.y >= own.min() - margin) & (self.y <= own.max() + margin))

    def refit(self, weights: Floats | Flags) -> Trial:
        """Return the trial of the judge's rows that have `weights`."""
        rows = weights > 0
        return self if np.array_equal(rows, self.kept) else self.judge.trials(rows)[0]

    def components(self) -> Components:
        """Return the fit to all the kept rows."""
        return extract(
            self.judge.products.z, self.y[:, None], self.kept[None].astype(float), self.k
        )

    def mean_square(self, rows: Flags) -> float:
        """Return the mean squared residual of some `rows`, (n,), and at least the floor."""
        return max(float(np.mean(self.residuals[rows] ** 2)), self.floor)

    def variance(self, rows: Flags) -> float:
        """Return the errors' variance, robustly, from the residuals of some `rows`, (n,)."""
        loss = self.judge.loss
        typical = middle(self.squares[loss.census(rows) > 0])
        if loss.untied is not None and loss.untied.any():  # among blanks, the few others are faults
            typical = min(typical, middle(self.squares[loss.untied]))
        return max(typical / QUARTILE**2, self.floor)


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Runs the trials of one response.

    Attributes
    ----------
    products : RowProducts
    y : ndarray, (n,)
    folds : ndarray of int, (n,)
    most : int
        The largest K.
    blur : float
        The variance that makes the response's levels run together.
    parts : tuple of ndarray of bool, (n,)
        The rows with its commonest value, and the others. Empty where small residuals need not
        mean small errors: for a class indicator, and in a table whose dummies can fit levels.
    loss : Loss
        Its scale leaves out a mass point of the response.
    """

    products: RowProducts
    y: Floats
    folds: Ints
    most: int
    blur: float
    parts: tuple[Flags, ...]
    loss: Loss

    def trials(self, *sets: Flags) -> list[Trial]:
        """Return the trial of each of the `sets` of rows, (n,)."""
        weights = np.array(sets, dtype=np.float64)
        paths = held_out_paths(self.products, self.y, weights, self.folds, self.most)
        best = (np.abs(paths[0, :, 1:]) @ weights[..., None]).argmin(axis=1)[:, 0] + 1
        return [
            Trial.of(self, rows, k, self.y, paths[0, s, k], paths[1:, s, k])
            for s, (rows, k) in enumerate(zip(sets, best.tolist(), strict=True))
        ]
