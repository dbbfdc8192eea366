"""Whether a robust fit and its classical twin differ beyond chance, and through which rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.inference.leverage import hat_values
from robreg.inference.resampling import Linearisation, Scheme, multiplier_draws
from robreg.kernels.jit import Floats, Ints

_ROUNDING = 1e-12
_ROWS_PER_PARAMETER = 3


def spread_of(x: Floats, weights: Floats, leading: int) -> Floats:
    """Return the map from an equation's parameters to a vector as long as its centred fit.

    It ignores the `leading` parameters, unless there are no others.
    """
    if not x.shape[1]:
        return np.eye(leading)
    root = (x - np.average(x, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    return np.pad(np.asarray(np.linalg.qr(root, mode="r")).T, [(leading, 0), (0, 0)])


def as_subspaces(robust: Floats, classical: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Return the matrix that matches classical directions, (K, p), to robust ones from the left.

    They are scaled as well as turned: outliers inflate the variance that fixed their length. With
    it comes `spread`, made blind to the robust directions' span.
    """
    (within, size), (span, own_size) = (np.linalg.qr((it @ spread).T) for it in (robust, classical))
    left, _, right = np.linalg.svd(within.T @ span)
    turn = size.T @ left @ right @ np.linalg.pinv(own_size.T)
    return turn, spread - spread @ within @ within.T


def turned(fit: Linearisation, turn: Floats) -> Linearisation:
    """Return a linearisation with its equations combined by `turn`."""
    influence = turn @ fit.as_parameters(np.asarray(fit.influence))
    return replace(
        fit, estimate=turn @ fit.estimate, influence=influence.reshape(len(influence), -1)
    )


def difference_test(
    robust: Linearisation,
    classical: Linearisation,
    spread: Floats,
    scheme: Scheme,
    *,
    reps: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Test that two fits estimate the same parameters.

    The difference rests on a few rows with large residuals, so it is far from normal, and the
    inverse of its covariance is unstable. Its squared length is therefore taken in a fixed metric,
    and compared with those that result when the units' parts in it get random signs.

    Parameters
    ----------
    robust, classical : Linearisation
    spread : ndarray, (m, k)
        An equation's parameters d have the length of ``d @ spread``.

    Returns
    -------
    statistic : float
        The squared length over its mean under the null, averaged over the equations.
    pvalue : float
    """
    observed = (robust.estimate - classical.estimate) @ spread
    if np.linalg.norm(observed) <= _ROUNDING * np.linalg.norm(robust.estimate @ spread):
        return 0.0, 1.0
    seed, ones = rng.integers(2**63), np.ones(scheme.nobs)
    first, second = (
        it.as_parameters(
            multiplier_draws(it, scheme, reps, np.random.default_rng(seed), ones, signs=True)
        )
        for it in (robust, classical)
    )
    squares = (((first - second) @ spread) ** 2).sum(axis=2)
    size = np.maximum(squares.mean(axis=0), _ROUNDING**2 * (observed**2).sum())
    statistic = float(((observed**2).sum(axis=1) / size).mean())
    beyond = np.sum((squares / size).mean(axis=1) >= statistic)
    return statistic, float(1 + beyond) / (1 + len(squares))


def strongest_rows(
    fit: Linearisation, rows: Ints, sample_weights: Floats | None
) -> tuple[Ints, Floats]:
    """Return which of `rows` move each flat parameter most, and how far; each (k, parameters).

    A row's move is its influence over one less its leverage. In least squares that is exactly the
    estimate with the row less the estimate without it.
    """
    if not len(rows):
        return np.empty((0, fit.estimate.size), dtype=np.int64), np.empty((0, fit.estimate.size))
    moves = fit.as_parameters(np.asarray(fit.influence)[rows]).reshape(len(rows), -1)
    if fit.design is not None:
        moves /= np.maximum(1 - hat_values(fit.design, sample_weights)[rows, None], _ROUNDING)
    order = np.argsort(-np.abs(moves), axis=0, kind="stable")[:_ROWS_PER_PARAMETER]
    return rows[order], np.take_along_axis(moves, order, axis=0)
