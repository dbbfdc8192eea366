"""Whether a robust fit and its classical twin differ beyond chance, and through which rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from robreg.inference.parallel import replicate
from robreg.inference.resampling import SWAY, Refit, Scheme, bootstrap
from robreg.kernels.jit import Floats, Ints

_NEXT_TO_NOTHING = 1e-6  # a weight that leaves a row out, but cannot lose a factor level
_ROUNDING = 1e-12
_ROWS_PER_PARAMETER = 3
_MOST_REFITS = 200  # beyond this many rows, their influence picks those worth a refit


@dataclass(frozen=True)
class _Difference:
    """The robust fit less the classical, each taken through its map to common coordinates."""

    robust: Refit
    classical: Refit
    maps: tuple[Floats, Floats]

    def of(self, robust: Floats, classical: Floats) -> Floats:
        return robust @ self.maps[0] - classical @ self.maps[1]

    def __call__(self, prior: Floats) -> Floats:
        # Opposite weights cancel the curvature, which is as large as so small a difference.
        there, back = (
            self.of(self.robust.deviations(it), self.classical.deviations(it))
            for it in (prior, 2 - prior)
        )
        return (there - back) / (2 * SWAY)


def spread_of(x: Floats, weights: Floats, leading: int) -> Floats:
    """Return the map from an equation's parameters to a vector as long as its centred fit.

    It ignores the `leading` parameters, unless there are no others.
    """
    if not x.shape[1]:
        return np.eye(leading)
    root = (x - np.average(x, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    return np.pad(np.asarray(np.linalg.qr(root, mode="r")).T, [(leading, 0), (0, 0)])


def as_subspaces(robust: Refit, classical: Refit, spread: Floats) -> tuple[Refit, Floats]:
    """Match the classical directions to the robust ones, and blind `spread` to the latter's span.

    They are scaled as well as turned: outliers inflate the variance that fixed their length.
    """
    target, own = (it.estimate @ _mapped(it, spread) for it in (robust, classical))
    (within, size), (span, own_size) = np.linalg.qr(target.T), np.linalg.qr(own.T)
    left, _, right = np.linalg.svd(within.T @ span)
    turn = size.T @ left @ right @ np.linalg.pinv(own_size.T)
    influence = None if classical.influence is None else np.asarray(classical.influence)
    if influence is not None:
        influence = turn @ influence.reshape(len(influence), len(turn), -1)
    turned = replace(
        classical,
        solve=partial(_turned, turn, classical),
        influence=influence,
        estimate=turn @ classical.estimate,
        origin=None,
    )
    return turned, spread - spread @ within @ within.T


def _turned(turn: Floats, refit: Refit, prior: Floats) -> Floats:
    return turn @ (refit.estimate + refit.deviations(prior))


def _mapped(refit: Refit, spread: Floats) -> Floats:
    return spread if refit.basis is None else refit.basis @ spread


def difference_test(
    robust: Refit,
    classical: Refit,
    spread: Floats,
    scheme: Scheme,
    *,
    reps: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> tuple[float, float]:
    """Test that two fits estimate the same parameters.

    The difference rests on a few rows with large residuals, so it is far from normal, and the
    inverse of its covariance is unstable. Its squared length is therefore taken in a fixed metric,
    and compared with those that result when the units' parts in it get random signs.

    Parameters
    ----------
    robust, classical : Refit
    spread : ndarray, (m, k)
        An equation's parameters d have the length of ``d @ spread``.

    Returns
    -------
    statistic : float
        The squared length over its mean under the null, averaged over the equations.
    pvalue : float
    """
    difference = _Difference(
        robust, classical, (_mapped(robust, spread), _mapped(classical, spread))
    )
    observed = difference.of(robust.estimate, classical.estimate)
    if np.linalg.norm(observed) <= _ROUNDING * np.linalg.norm(robust.estimate @ difference.maps[0]):
        return 0.0, 1.0
    influence = None
    if robust.influence is not None and classical.influence is not None:
        shape = (scheme.nobs, len(observed), -1)
        influence = difference.of(
            *(np.asarray(it.influence).reshape(shape) for it in (robust, classical))
        )
        influence /= SWAY
    joint = Refit(
        solve=difference,
        influence=influence,
        estimate=np.zeros_like(observed),
        cells=robust.cells + classical.cells,
        df_resid=robust.df_resid,
    )
    draws = bootstrap(joint, replace(scheme, symmetric=True), reps=reps, rng=rng, n_jobs=n_jobs)
    squares = (draws.deviations**2).sum(axis=2)
    size = np.maximum(squares.mean(axis=0), _ROUNDING**2 * (observed**2).sum())
    statistic = float(((observed**2).sum(axis=1) / size).mean())
    beyond = np.sum((squares / size).mean(axis=1) >= statistic)
    return statistic, float(1 + beyond) / (1 + len(squares))


def strongest_rows(
    refit: Refit, nobs: int, rows: Ints, n_jobs: int | None = None
) -> tuple[Ints, Floats]:
    """Return which of `rows` move each flat parameter most, and how far; each (k, parameters).

    A row's move is the estimate with it less the estimate without it.
    """

    def flat(moves: Floats) -> Floats:
        moves = moves.reshape(len(moves), *refit.estimate.shape)
        return (moves if refit.basis is None else moves @ refit.basis).reshape(len(moves), -1)

    def largest(moves: Floats) -> Ints:
        return np.argsort(-np.abs(moves), axis=0, kind="stable")[:_ROWS_PER_PARAMETER]

    if not len(rows):
        moves = flat(refit.estimate[None])[:0]
        return moves.astype(np.int64), moves
    if refit.influence is not None and len(rows) > _MOST_REFITS:
        rows = rows[np.unique(largest(flat(np.asarray(refit.influence)[rows])))]
    batch = partial(_left_out, refit, nobs, rows)
    rng = np.random.default_rng(0)  # nothing is drawn
    moves = flat(replicate(batch, len(rows), cells=refit.cells, rng=rng, n_jobs=n_jobs))
    order = largest(moves)
    return rows[order], np.take_along_axis(moves, order, axis=0)


def _left_out(
    refit: Refit, nobs: int, rows: Ints, _: np.random.Generator, numbers: range
) -> Floats:
    return -refit.deviations(np.where(np.arange(nobs) == rows[numbers, None], _NEXT_TO_NOTHING, 1))
