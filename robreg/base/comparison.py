"""A robust fit beside its classical twin."""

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
from robreg.inference import comparison
from robreg.inference.intervals import ratio
from robreg.inference.parallel import blas_threads_for
from robreg.inference.resampling import Linearisation
from robreg.inference.subsets import combined
from robreg.kernels.jit import Floats
from robreg.kernels.linalg import FARTHEST

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_MOST_SHOWN = 40
_STREAM = 3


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
        if self.errors is not None:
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

    _why_absent = "Only a robust fit with a response has a twin: TauSIR does, and RSIMPLS does."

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
        results, n_jobs = self._results, options.workers(n_jobs)
        results._require_parameters()
        with naming_columns(results._rows), blas_threads_for(self._sample.x.size):
            return _compare(results, results._refits(n_jobs), results._plan.generator(_STREAM))


def _compare(results: Any, refits: Refits, rng: np.random.Generator) -> Comparison:
    """Compare robust `results` with their classical twin, on all rows and in the `refits`."""
    rows, metrics = results._rows, _metrics(results)
    robust, classical = results._linearisation().held(), results._classical_linearisation().held()
    own = np.array([it.estimate if it else robust.estimate * np.nan for it in refits.each])
    twins = np.array([_twin(results, it, robust.estimate.shape) for it in refits.each])
    if results._is_subspace:
        matching = partial(comparison.matching, robust.estimate, metric=metrics[0])
        classical = comparison.turned(classical, matching(classical.estimate))
        twins = np.array([it if np.isnan(it).any() else matching(it) @ it for it in twins])
        metrics = [comparison.outside_span(robust.estimate, metrics[0]) @ it for it in metrics]

    scheme, reps = results._scheme(), results._plan.reps
    difference, null = comparison.difference_draws(robust, classical, scheme, reps, rng)
    null = combined(null, difference, refits.subsets, own - twins - difference.estimate, rng)
    statistic, pvalue = comparison.difference_test(null, robust.estimate, metrics)

    draws = results._linear_draws(classical, rng)
    if not (results._plan.sandwich and classical.complete):
        draws = combined(draws, classical, refits.subsets, twins - classical.estimate, rng)
    twin = results._as_params(draws)
    columns = {
        "robust": results.params,
        "robust_se": results.bse,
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
    paired = comparison.paired_test(first, second, kept, scheme, reps, rng)
    errors = _error_table(results, {"robust": first, "classical": second})
    return Comparison(table, statistic, min(2 * min(pvalue, paired), 1.0), influential, errors)


def _metrics(results: Any) -> list[Floats]:
    """Return the metrics of the fitted values in the rows kept, and in any that are excluded."""
    rows, weights = results._rows, results._screening.weights
    mass = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
    x = rows.x.clip(-FARTHEST, FARTHEST)
    center = (weights * mass) @ x / (weights @ mass)
    parts = (it * mass for it in (weights, weights == 0) if it.any())
    return [comparison.metric_of(x, it, results._leading, center) for it in parts]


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
    rows, excluded = results._rows, np.flatnonzero(results._screening.weights == 0)
    strongest, moves = comparison.strongest_rows(classical, excluded, rows.sample_weight)
    shifts = ratio(moves.ravel(), np.tile(errors, len(moves))).reshape(moves.shape)
    parameters = pd.Index(results.param_names, name="parameter")[results._places]
    labels = rows.row_labels[strongest.T.ravel()].to_flat_index()
    return pd.DataFrame({"row": labels, "shift": shifts.T.ravel()}, parameters.repeat(len(moves)))


def _held_out_errors(results: Any, refits: Refits, estimates: Floats) -> Floats:
    """Return the errors, (n, q, b), of `estimates`, (b, q, m). NaN in the rows that they fitted."""
    x, y = (it.clip(-FARTHEST, FARTHEST) for it in (results._rows.x, results._rows.y))
    design = np.pad(x, [(0, 0), (results._leading, 0)], constant_values=1)
    fitted = np.array([it.rows if it else np.ones(len(x), dtype=bool) for it in refits.each])
    return np.where(fitted[:, None], np.nan, estimates @ design.T - y.T).T


def _error_table(results: Any, errors: dict[str, Floats]) -> pd.DataFrame:
    """Return the RMSE of each fit's `errors`, (n, q, b), in the rows kept and in the others."""
    kept, mass, found = results._screening.weights > 0, results._rows.sample_weight, {}
    for j, response in enumerate(results.equation_names):
        for label, some in {"kept": kept, "excluded": ~kept}.items():
            row, refit = np.nonzero(np.isfinite(errors["classical"][:, j]) & some[:, None])
            if len(row):
                mean = partial(np.average, weights=None if mass is None else mass[row])
                rmse = {name: mean(it[row, j, refit] ** 2) ** 0.5 for name, it in errors.items()}
                found[response, label] = {"n": len(np.unique(row)), **rmse}
    table = pd.DataFrame.from_dict(found, "index")
    return table if len(results.equation_names) > 1 or table.empty else table.droplevel(0)
