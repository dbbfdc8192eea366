"""Whether a robust fit and its classical twin differ beyond chance, and through which rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robreg.inference.intervals import Draws
from robreg.inference.leverage import hat_values
from robreg.inference.resampling import Linearisation, Scheme, multiplier_draws
from robreg.kernels.jit import Flags, Floats, Ints

_ROUNDING = 1e-10
_ROWS_PER_PARAMETER = 3


def metric_of(x: Floats, weights: Floats, leading: int, center: Floats) -> Floats:
    """Return the map from an equation's parameters to a vector as long as its centred fit.

    It ignores the `leading` parameters, unless there are no others.
    """
    if not x.shape[1]:
        return np.eye(leading)
    root = (x[weights > 0] - center) * np.sqrt(weights[weights > 0])[:, None]
    return np.pad(np.asarray(np.linalg.qr(root, mode="r")).T, [(leading, 0), (0, 0)])


def matching(robust: Floats, classical: Floats, metric: Floats) -> Floats:
    """Return the matrix that matches classical directions, (K, p), to robust ones from the left.

    They are scaled as well as turned: outliers inflate the variance that fixed their length.
    """
    (within, size), (span, own_size) = (np.linalg.qr((it @ metric).T) for it in (robust, classical))
    left, _, right = np.linalg.svd(within.T @ span)
    return size.T @ left @ right @ np.linalg.pinv(own_size.T)


def outside_span(directions: Floats, metric: Floats) -> Floats:
    """Return the projection, (p, p), that takes from a direction its part along `directions`."""
    return np.eye(len(metric)) - metric @ np.linalg.pinv(directions @ metric) @ directions


def turned(fit: Linearisation, turn: Floats) -> Linearisation:
    """Return a linearisation with its equations combined by `turn`."""
    influence = turn @ fit.as_parameters(np.asarray(fit.influence))
    return replace(
        fit, estimate=turn @ fit.estimate, influence=influence.reshape(len(influence), -1)
    )


def difference_draws(
    robust: Linearisation,
    classical: Linearisation,
    scheme: Scheme,
    reps: int,
    rng: np.random.Generator,
) -> tuple[Linearisation, Draws]:
    """Linearise the robust fit less the classical, and give the units' parts in it random signs."""
    fits, (equations, width) = (robust, classical), robust.estimate.shape
    own, twin = (np.eye(width) if it.basis is None else it.basis for it in fits)
    influence = np.dstack([np.reshape(it.influence, (scheme.nobs, equations, -1)) for it in fits])
    difference = Linearisation(
        estimate=robust.estimate - classical.estimate,
        influence=influence.reshape(scheme.nobs, -1),
        df_resid=robust.df_resid,
        basis=np.vstack([own, -twin]),
        complete=robust.complete,
    )
    draws = multiplier_draws(difference, scheme, reps, rng, np.ones(scheme.nobs), signs=True)[0]
    draws = draws.reshape(reps, equations, -1)
    return difference, Draws(
        center=difference.estimate,
        deviations=draws,
        influence=draws[:1],
        basis=difference.basis,
        df=robust.df_resid,
        scheme="",
    )


def difference_test(draws: Draws, robust: Floats, metrics: list[Floats]) -> tuple[float, float]:
    """Test that two fits estimate the same parameters, given the `draws` of their difference.

    The difference rests on a few rows with large residuals, so it is far from normal, and the
    inverse of its covariance is unstable. Its squared length is therefore taken in fixed metrics:
    in each of the `metrics`, (m, k), an equation's parameters d have the length of ``d @ metric``.

    Returns
    -------
    statistic : float
        The squared length over its mean under the null, averaged over equations and metrics.
    pvalue : float
    """
    ratios = []
    for metric in metrics:
        squares = draws.within(metric.T).squared_lengths()
        rounding = (_ROUNDING * np.linalg.norm(robust @ metric)) ** 2 + np.finfo(float).tiny
        ratios.append(
            np.where(squares[0] > rounding, squares, 0) / (squares[1:].mean(0) + rounding)
        )
    statistic, *null = np.mean(ratios, axis=(0, 2))
    return float(statistic), float(1 + np.sum(null >= statistic)) / (1 + len(null))


def paired_test(
    first: Floats, second: Floats, kept: Flags, scheme: Scheme, reps: int, rng: np.random.Generator
) -> float:
    """Return the p-value that two fits predict the rows not `kept` equally well, by a sign test.

    Their errors out of sample are (n, q, b), with NaN where there is none. A gap between the fits'
    intercepts does not count. This finds a difference that comes and goes between the refits, and
    so has too much variance for `difference_test`.
    """
    gaps = (second - first)[kept]
    second = second - np.nansum(gaps, axis=0) / np.maximum(np.isfinite(gaps).sum(axis=0), 1)
    gains = np.nansum(np.abs(first[~kept]) - np.abs(second[~kept]), axis=2)
    gains *= np.abs(gains) > _ROUNDING * np.nansum(np.abs(first[~kept]), axis=2)
    units = np.unique(scheme.units[~kept], return_inverse=True)[1]
    signs = np.sign([np.bincount(units, it) for it in gains.T]).T
    null = Scheme(len(signs)).signs(rng, reps) @ signs
    return float(1 + np.sum((null**2).sum(axis=1) >= np.sum(signs.sum(axis=0) ** 2))) / (1 + reps)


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
