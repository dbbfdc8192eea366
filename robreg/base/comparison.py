"""A robust fit beside its classical twin: whether they differ, and through which rows."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.hypotheses import Printed
from robreg.base.model import naming_columns
from robreg.base.refits import Refit, Refits
from robreg.base.results import Part
from robreg.exceptions import DataError
from robreg.inference.intervals import Draws
from robreg.inference.leverage import hat_values
from robreg.inference.parallel import blas_threads_for
from robreg.inference.resampling import Linearisation, Scheme, multiplier_draws
from robreg.inference.subsets import combined
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import FARTHEST

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_MOST_SHOWN = 40
_STREAM = 3
_ROUNDING = 1e-10
_ROWS_PER_PARAMETER = 3


@dataclass(frozen=True, repr=False)
class Comparison(Printed):
    """What ``compare_classical`` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each parameter: ``robust``, ``robust_se``, ``classical``, ``classical_se``, and
        ``difference``, the first less the second.
    statistic : float
        The squared distance between the fits' slopes, over its mean if they differ only by chance.
        It is measured in the rows kept and in those excluded, which count equally.
    pvalue : float
        For the hypothesis that both estimate the same slopes. Where there are `errors`, it also
        tests whether one fit predicts the excluded rows better, with Bonferroni's correction.
    influential : DataFrame
        For each parameter, the three rows without weight that move the classical estimate most:
        the ``row``'s label, and the ``shift`` that it causes, in classical standard errors.
    errors : DataFrame or None
        For the ``kept`` and the ``excluded`` rows: their number ``n``, and the RMSE of the
        ``robust`` and the ``classical`` fit, each made without the row that it predicts. Several
        responses have rows each. None for index models and absorbed effects.
    """

    table: pd.DataFrame
    statistic: float
    pvalue: float
    influential: pd.DataFrame
    errors: pd.DataFrame | None

    def summary(self) -> Summary:
        """Return the test and both fits, with the row that moves each classical estimate most.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary, Table

        header = [
            ("H0", "the robust and the classical fit estimate the same slopes"),
            ("Statistic", self.statistic),
            ("P-value", self.pvalue),
        ]
        table, notes = self.table, []
        if len(table) > _MOST_SHOWN:
            gaps = (table["difference"] / table["classical_se"]).abs()
            table = table[gaps.rank(ascending=False, method="first") <= _MOST_SHOWN // 2]
            notes.append(f"Shown are the {len(table)} parameters that differ most. See table.")
        tables = [Table(table)]
        if self.errors is not None and len(self.errors):
            errors = self.errors
            if errors.index.nlevels > 1:
                errors = errors.set_axis([": ".join(key) for key in errors.index])
            tables.append(Table(errors, "RMSE out of sample"))
        if len(self.influential):
            first = self.influential[~self.influential.index.duplicated()]
            shown = first[first.index.isin(table.index)].astype({"row": str})
            tables.append(Table(shown, "The excluded row that moves each classical estimate most"))
            notes.append("A shift is in classical standard errors. See influential for more rows.")
        return Summary("Robust against classical", header, tables, notes)


class ClassicalTwin(Part):
    """The member of a robust fit with a response that compares it with the classical fit."""

    _why_absent = "It needs a robust fit with a response, such as TauSIR or RSIMPLS."

    def compare_classical(self, *, n_jobs: int | None = None) -> Comparison:
        """Ask whether outliers drive the result: set this fit beside the classical one.

        The twin is least squares, `SIMPLS` or `SIR`, on all rows and with the same K. SIR's
        directions are turned and scaled to match the robust ones. Both fits are repeated on
        the same subsets, under the clusters or blocks of these results.

        Parameters
        ----------
        n_jobs : int, optional
            As for `bootstrap`.

        Returns
        -------
        Comparison
        """
        results = self._results
        n_jobs = options.workers(n_jobs)
        results._require_parameters()
        with naming_columns(results._rows), blas_threads_for(self._sample.x.size):
            return _compare(results, results._refits(n_jobs), results._plan.generator(_STREAM))


def _compare(results: Any, refits: Refits, rng: np.random.Generator) -> Comparison:
    """Compare robust `results` with their classical twin, on all rows and in the `refits`."""
    # The errors come first, so that their influence is not held beside the two below.
    rows = results._rows
    robust_se = results.bse
    metrics = _metrics(results)
    robust = results._linearisation()
    classical = results._classical_linearisation()
    own = np.array([it.estimate if it else robust.estimate * np.nan for it in refits.each])
    twins = np.array([_twin(results, it, robust.estimate.shape) for it in refits.each])
    if results._is_subspace:
        matching = partial(_matching, robust.estimate, metric=metrics[0])
        turn = matching(classical.estimate)
        influence = (turn @ classical.as_parameters(np.asarray(classical.influence))).reshape(
            rows.nobs, -1
        )
        classical = replace(classical, estimate=turn @ classical.estimate, influence=influence)
        twins = np.array([it if np.isnan(it).any() else matching(it) @ it for it in twins])
        # Only the part of a difference that lies outside the robust subspace counts.
        along = metrics[0] @ np.linalg.pinv(robust.estimate @ metrics[0]) @ robust.estimate
        metrics = [it - along @ it for it in metrics]

    scheme = results._scheme()
    reps = results._plan.reps
    difference, null = _difference_draws(robust, classical, scheme, reps, rng)
    null = combined(null, difference, refits.subsets, own - twins - difference.estimate, rng)
    statistic, pvalue = _difference_test(null, robust.estimate, metrics)
    del robust, difference, null

    classical = classical.held()
    draws = results._linear_draws(classical, rng)
    if not (results._plan.sandwich and classical.complete):
        draws = combined(draws, classical, refits.subsets, twins - classical.estimate, rng)
    twin = results._as_params(draws)
    columns = {
        "robust": results.params,
        "robust_se": robust_se,
        "classical": results._flat(twin.estimate),
        "classical_se": results._flat(results._unless_fixed(twin.standard_errors())),
    }
    table = pd.DataFrame(columns, index=results.param_names)
    table["difference"] = table["robust"] - table["classical"]
    influential = _influential(results, classical, draws.standard_errors())
    if results._is_subspace or rows.effect_codes is not None:
        return Comparison(table, statistic, pvalue, influential, None)
    first, second = (_held_out_errors(results, refits, it) for it in (own, twins))
    kept = results._screening.weights > 0
    paired = paired_test(first, second, kept, scheme, reps, rng)
    errors = _error_table(results, {"robust": first, "classical": second})
    return Comparison(table, statistic, min(2 * min(pvalue, paired), 1.0), influential, errors)


def _metrics(results: Any) -> list[Floats]:
    """Return maps, (m, k), from an equation's parameters to a vector as long as its centred fit.

    One is for the rows kept, and one for any that are excluded. An intercept alone is its own fit.
    """
    rows, weights = results._rows, results._screening.weights
    if not rows.exog.width:
        return [np.eye(1)]
    mass = rows.mass
    x = rows.x.clip(-FARTHEST, FARTHEST)
    x -= (weights * mass) @ x / (weights @ mass)
    parts = (it * mass for it in (weights, weights == 0) if it.any())
    roots = (np.linalg.qr(x[it > 0] * np.sqrt(it[it > 0, None]), mode="r") for it in parts)
    return [np.pad(np.asarray(root).T, [(results._leading, 0), (0, 0)]) for root in roots]


def _matching(robust: Floats, classical: Floats, metric: Floats) -> Floats:
    """Return the matrix that matches classical directions, (K, p), to robust ones from the left.

    They are scaled as well as turned: outliers inflate the variance that fixed their length.
    """
    (within, size), (span, own_size) = (np.linalg.qr((it @ metric).T) for it in (robust, classical))
    left, _, right = np.linalg.svd(within.T @ span)
    return size.T @ left @ right @ np.linalg.pinv(own_size.T)


def _difference_draws(
    robust: Linearisation,
    classical: Linearisation,
    scheme: Scheme,
    reps: int,
    rng: np.random.Generator,
) -> tuple[Linearisation, Draws]:
    """Linearise the robust fit less the classical, and give the units' parts in it random signs."""
    fits = (robust, classical)
    equations, width = robust.estimate.shape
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


def _difference_test(draws: Draws, robust: Floats, metrics: list[Floats]) -> tuple[float, float]:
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
    so has too much variance for `_difference_test`.
    """
    gaps = (second - first)[kept]
    second = second - np.nansum(gaps, axis=0) / np.maximum(np.isfinite(gaps).sum(axis=0), 1)
    gains = np.nansum(np.abs(first[~kept]) - np.abs(second[~kept]), axis=2)
    gains *= np.abs(gains) > _ROUNDING * np.nansum(np.abs(first[~kept]), axis=2)
    units = np.unique(scheme.units[~kept], return_inverse=True)[1]
    signs = np.sign([np.bincount(units, it) for it in gains.T]).T
    null = Scheme(len(signs)).signs(rng, reps) @ signs
    return float(1 + np.sum((null**2).sum(axis=1) >= np.sum(signs.sum(axis=0) ** 2))) / (1 + reps)


def _twin(results: Any, refit: Refit | None, shape: tuple[int, ...]) -> Floats:
    """Return the classical estimate on a refit's rows, or NaN if they give none of this shape."""
    if refit is not None:
        if results._is_subspace:  # directions are compared at the full fit's K
            refit = replace(refit, state=(results._fit, *refit.state[1:]))
        with suppress(DataError):
            estimate = refit.results(results)._classical_linearisation().estimate
            if estimate.shape == shape:
                return np.asarray(estimate)
    return np.full(shape, np.nan)


def _influential(results: Any, classical: Linearisation, errors: Floats) -> pd.DataFrame:
    """Return the excluded rows that move each classical estimate most, and how far.

    A row's move is its influence over one less its leverage. In least squares that is exactly the
    estimate with the row less the estimate without it.
    """
    rows = results._rows
    excluded = np.flatnonzero(results._screening.weights == 0)
    influence = np.asarray(classical.influence)[excluded]
    moves = np.empty((0, len(errors)))
    if len(excluded):
        moves = classical.as_parameters(influence).reshape(len(excluded), -1)
    if classical.design is not None:
        hats = hat_values(classical.design, rows.sample_weight)[excluded, None]
        moves /= np.maximum(1 - hats, _ROUNDING)
    order = np.argsort(-np.abs(moves), axis=0, kind="stable")[:_ROWS_PER_PARAMETER].T
    shifts = (
        np.take_along_axis(moves.T, order, axis=1) / np.where(errors > 0, errors, np.nan)[:, None]
    )
    parameters = pd.Index(results.param_names, name="parameter")[results._places]
    labels = rows.row_labels[excluded[order.ravel()]].to_flat_index()
    return pd.DataFrame({"row": labels, "shift": shifts.ravel()}, parameters.repeat(order.shape[1]))


def _held_out_errors(results: Any, refits: Refits, estimates: Floats) -> Floats:
    """Return the errors, (n, q, b), of `estimates`, (b, q, m). NaN in the rows that they fitted."""
    x, y = (it.clip(-FARTHEST, FARTHEST) for it in (results._rows.x, results._rows.y))
    design = np.pad(x, [(0, 0), (results._leading, 0)], constant_values=1)
    fitted = np.array([it.rows if it else np.ones(len(x), dtype=bool) for it in refits.each])
    return np.where(fitted[:, None], np.nan, estimates @ design.T - y.T).T


def _error_table(results: Any, errors: dict[str, Floats]) -> pd.DataFrame:
    """Return the RMSE of each fit's `errors`, (n, q, b), in the rows kept and in the others."""
    kept = results._screening.weights > 0
    mass = results._rows.sample_weight
    found = {}
    for j, response in enumerate(results.equation_names):
        for label, some in {"kept": kept, "excluded": ~kept}.items():
            row, refit = np.nonzero(np.isfinite(errors["classical"][:, j]) & some[:, None])
            if len(row):
                mean = partial(np.average, weights=None if mass is None else mass[row])
                rmse = {name: mean(it[row, j, refit] ** 2) ** 0.5 for name, it in errors.items()}
                found[response, label] = {"n": len(np.unique(row)), **rmse}
    table = pd.DataFrame.from_dict(found, "index")
    return table if len(results.equation_names) > 1 or table.empty else table.droplevel(0)
