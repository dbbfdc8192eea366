"""The shared rule for one response, with cross-validated PLS as its fit: rows and K compete."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from robreg.estimators.core.cutoffs import QUARTILE, chi2_quantile
from robreg.estimators.core.row_space import lengths_of, middle
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import make_loss
from robreg.estimators.outliers.rule import Candidate, best_of, costs_little
from robreg.estimators.outliers.spread import size_trend, squashed
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.held_out import RowProducts, held_out_paths
from robreg.kernels.jit import Flags, Floats, Ints

# In working units, a residual or a distance below this is the inner products' rounding error.
ROUNDING = 1e-6

_SCORING_STEPS = 3


@dataclass(frozen=True)
class Trial:
    """Every row as PLS sees it when fitted, with its best K, to the kept rows outside its fold.

    Attributes
    ----------
    judge : Judge
    kept : ndarray of bool, (n,)
    k : int
    y, residuals : ndarray, (n,)
    distances : ndarray, (2, n)
        The squared score and orthogonal distances.
    squares : ndarray, (n,)
        The squared residuals, allowing for leverage.
    logs : ndarray, (2, n)
        The logarithms of the distances over their medians in the kept rows.
    """

    judge: Judge
    kept: Flags
    k: int
    y: Floats
    residuals: Floats
    distances: Floats
    squares: Floats
    logs: Floats

    @classmethod
    def of(
        cls, judge: Judge, kept: Flags, k: int, y: Floats, residuals: Floats, distances: Floats
    ) -> Trial:
        """Work out the other attributes."""
        # The cap denies a bad leverage point the excuse of being hard to predict.
        squares = residuals**2 / (1 + np.minimum((1 + distances[0]) / kept.sum(), 1.0))
        logs = np.log(np.maximum(distances, ROUNDING**2)) / 2
        logs[0] -= max(middle(logs[0, kept]), 0.0)
        logs[1] -= middle(logs[1, kept])
        return cls(judge, kept, k, y, residuals, distances, squares, logs)

    @property
    def df(self) -> float:
        """The degrees of freedom that the residuals have lost: none, out of sample."""
        return 0.0

    def refit(self, weights: Floats | Flags) -> Trial:
        """Return the trial of the judge's rows that have `weights`."""
        return self.judge.trials(weights > 0)[0]

    @property
    def remoteness(self) -> Floats:
        """How far out in x each row is, as a multiple of the kept rows' median, (n,)."""
        return np.asarray(np.exp(self.logs.max(axis=0)))

    @property
    def apart(self) -> Flags:
        """Which rows a gap in x parts from the kept ones, (n,)."""
        kept = self.logs[:, self.kept]
        reach = np.array([RULE.wild * middle(np.abs(row)) / QUARTILE for row in kept])
        reach = reach.clip(np.log(PLS_RULE.far), np.log(PLS_RULE.farthest))
        return np.asarray((np.maximum(reach, kept.max(axis=1)) < self.logs.T).any(axis=1))


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Runs trials of one response, and says which rows agree with them.

    Attributes
    ----------
    products : RowProducts
    y : ndarray, (n,)
    folds : ndarray of int, (n,)
    most : int
        The largest K.
    floor : float
        The least that the errors' variance is taken to be.
    chance : float
        The share of normal errors, on one side, that are to disagree.
    """

    products: RowProducts
    y: Floats
    folds: Ints
    most: int
    floor: float
    chance: float

    def trials(self, *sets: Flags) -> list[Trial]:
        """Return the trial of each of the `sets` of rows, (n,)."""
        weights = np.array(sets, dtype=np.float64)
        paths = held_out_paths(self.products, self.y, weights, self.folds, self.most)
        best = (np.abs(paths[0, :, 1:]) @ weights[..., None]).argmin(axis=1)[:, 0] + 1
        return [
            Trial.of(self, rows, k, self.y, paths[0, s, k], paths[1:, s, k])
            for s, (rows, k) in enumerate(zip(sets, best.tolist(), strict=True))
        ]

    def limit(self, squares: Floats) -> float:
        """Return the largest square that agrees with the `squares` of the rows kept."""
        cut = special.stdtrit(len(squares), self.chance)
        return float(cut**2 * max(squares.mean(), self.floor))

    def agreeing(self, trial: Trial, steps: int = 1) -> Flags:
        """Return the rows whose response agrees with `trial`, and that are not set apart.

        Each further step takes the scale and the spread from the rows of the step before.
        """
        kept, allowed = trial.kept, ~trial.apart
        for _ in range(steps):
            before, kept = kept, self._within_cut(trial, kept, allowed)
            if (kept == before).all():
                break
        return kept

    def _within_cut(self, trial: Trial, kept: Flags, allowed: Flags) -> Flags:
        squares = trial.squares
        limit, per_cut = self.limit(squares[kept]), 1 / PLS_RULE.cut**2
        if squares[allowed].max() <= limit * per_cut * PLS_RULE.crowd_cut**2:
            return allowed
        # Only a row that the fit brings nearer than the median does may be in the response's tail.
        spread = _spread(trial, kept)
        nearer = np.abs(trial.residuals) < np.abs(trial.y - middle(trial.y[kept]))
        excess = np.where(nearer, squares / spread, squares)
        unit = self.limit((squares / spread)[kept]) * per_cut
        agree = allowed & (excess <= limit)
        beyond = squares[allowed & (excess > unit * PLS_RULE.crowd_cut**2)]
        if len(beyond) > PLS_RULE.crowd * len(excess):  # cut halfway to it, or it would creep in
            crowd = middle(beyond)
            cut = max(unit * PLS_RULE.least_cut**2, crowd / 4)
            is_tail = _thins_out(squares[allowed], cut, crowd)
            agree &= (excess if is_tail else squares) <= cut
        return np.asarray(agree)


def best_start(judge: Judge, regular: Flags, central: Flags) -> tuple[Flags, Flags]:
    """Let three starts compete; return the rows to grow from, and those that are ordinary in x.

    `regular` are the rows that ROBPCA finds so, and `central` the least outlying.
    """
    y, loss = judge.y, make_loss(1)
    ordered, count = np.sort(y), max(int(PLS_RULE.end_share * central.sum()), 1)
    # A crowd of wrong responses lies to one side, which one of these two starts leaves out.
    sets = [regular, central & (y <= ordered[count - 1]), central & (y >= ordered[-count])]
    trials = judge.trials(*[rows if rows.sum() > 2 else central for rows in sets])
    trials += judge.trials(*[_nearest(trial, judge.floor) for trial in trials])
    # Only central rows vote, or a start would gain by fitting a cluster that it had swallowed.
    rivals = [
        Candidate(it, central, it.kept.astype(float), max(_variance(it.squares), judge.floor))
        for it in trials
    ]
    best = best_of(rivals, loss).fitted
    ordinary = best.remoteness <= PLS_RULE.far
    scale = max(loss.weigh(best.squares, ordinary)[0], judge.floor)
    return ordinary & (best.squares <= PLS_RULE.least_cut**2 * scale), ordinary


def grow(judge: Judge, kept: Flags) -> Trial:
    """Refit to the rows that agree, a few times; return the last trial."""
    (trial,) = judge.trials(kept)
    for _ in range(PLS_RULE.growths - 1):
        kept = judge.agreeing(trial, PLS_RULE.growths)
        if (kept == trial.kept).all():
            break
        trial = trial.refit(kept)
    return trial


def returning(trial: Trial, strangers: Flags) -> Flags:
    """Return those of the `strangers` that agree once their group is in, if that costs little.

    A lone row has no other to vouch for it.
    """
    judge, kept, loss, found = trial.judge, trial.kept, make_loss(1), np.zeros_like(strangers)
    limit, rows = judge.limit(trial.squares[kept]), np.flatnonzero(strangers)
    # Among about as many columns as rows, any two can be fitted together.
    fewest = 2 if len(kept) > 2 * judge.products.z.shape[1] else 3
    if len(rows) < fewest:
        return found
    kinds = _groups(judge.products.z[rows], trial.residuals[rows], limit)
    groups = [rows[list(kind)] for kind in kinds if len(kind) >= fewest]
    if not groups:
        return found
    scale = max(trial.squares[kept].mean(), judge.floor)
    sets = [kept | np.isin(np.arange(len(kept)), group) for group in groups]
    for group, after in zip(groups, judge.trials(*sets), strict=True):
        if costs_little(trial.squares, after.squares, kept, scale, loss):
            # One like row in the fit makes a row far less remote, or its leverage about 1.
            vouched = 2 * after.remoteness <= trial.remoteness
            vouched |= after.distances[0] <= 2 * kept.sum()
            agree = (vouched & (after.squares <= limit))[group]
            found[group] |= agree & (agree.sum() >= fewest)
    return found


def _groups(z: Floats, residuals: Floats, limit: float) -> list[tuple[int, ...]]:
    """Return the largest sets of rows that may be of one kind.

    They lie in one direction, as spectra with an added compound do. Or no gap parts their
    residuals, as with a rare level or a second setting.
    """
    order = np.argsort(residuals)
    runs = np.split(order, np.flatnonzero(np.diff(residuals[order]) ** 2 > limit) + 1)
    directions = z / (lengths_of(z)[:, None] + ROUNDING)
    alike = directions @ directions.T > PLS_RULE.alike
    largest = [
        *sorted(runs, key=len)[-RULE.most_clusters :],
        np.flatnonzero(max(alike, key=np.sum)),
    ]
    return list(dict.fromkeys(tuple(np.sort(rows)) for rows in largest))


def _thins_out(squares: Floats, inner: float, outer: float) -> bool:
    """Tell whether clearly more rows lie about the `inner` square than the `outer`: a tail."""
    gaps = np.abs(np.sqrt(squares) - np.sqrt([[inner], [outer]]))
    near, far = (gaps < inner**0.5 / 4).sum(axis=1)
    return bool(near - far > 2 * (near + far) ** 0.5)


def _variance(squares: Floats) -> float:
    return middle(squares) / QUARTILE**2


def _nearest(trial: Trial, floor: float) -> Flags:
    """Return the rows near a trial's fit, in x and in the response; at least half of all."""
    squares = (trial.residuals - middle(trial.residuals)) ** 2
    distance = np.maximum(np.sqrt(squares / max(_variance(squares), floor)), trial.remoteness)
    return distance <= max(PLS_RULE.near, middle(distance))


def _spread(trial: Trial, kept: Flags) -> Floats:
    """Return the relative variance of each row's errors, (n,), from its fitted value and x."""
    sizes = np.sqrt(trial.squares)
    level = (trial.y - trial.residuals - middle(trial.y[kept])) / (trial.y[kept].std() + ROUNDING)
    features = np.array([squashed(level), squashed(np.abs(level)), trial.logs.max(axis=0)])
    logs = np.zeros(len(kept))
    for step in range(_SCORING_STEPS):
        effects, statistic, df = size_trend(features, sizes / np.exp(logs), kept.astype(float))
        if not step and statistic <= chi2_quantile(RULE.level, df):
            break
        logs += effects[1:] @ features
        logs = logs.clip(logs[kept].min(), logs[kept].max()) - middle(logs[kept])
    return np.exp(2 * logs)
