"""A robust fit beside its classical twin."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.exceptions import DataError
from robreg.inference import comparison
from robreg.inference.intervals import ratio
from robreg.inference.resampling import Linearisation
from robreg.inference.subsets import combined
from robreg.kernels.jit import Floats
from robreg.kernels.projection import FARTHEST
from robreg.results.hypotheses import Printed
from robreg.results.refits import Refit, Refits

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_MOST_SHOWN = 40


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
        For the hypothesis that both estimate the same slopes.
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
        """Return the test and both fits, with the row that moves each classical estimate most."""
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


def compare(results: Any, refits: Refits, rng: np.random.Generator) -> Comparison:
    """Compare robust `results` with their classical twin, on all rows and in the `refits`."""
    rows, weights = results._rows, results._screening.weights
    mass = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
    x = rows.x.clip(-FARTHEST, FARTHEST)
    center = (weights * mass) @ x / (weights @ mass)
    shares = [it * mass for it in (weights, weights == 0) if it.any()]
    spreads = [comparison.spread_of(x, it, results._leading, center) for it in shares]
    robust, classical = results._linearisation().held(), results._classical_linearisation().held()
    if results._is_subspace:
        kept = spreads[0]
        turn = comparison.matching(robust.estimate, classical.estimate, kept)
        classical = comparison.turned(classical, turn)
        spreads = [comparison.outside_span(robust.estimate, kept) @ it for it in spreads]

    def twin_of(refit: Refit | None) -> Floats:
        if refit is None:
            return robust.estimate * np.nan
        other = refit.results(results)
        if results._is_subspace:
            other._fit = results._fit  # for its K
        try:
            found = other._classical_linearisation().estimate
        except DataError:
            return twin_of(None)
        if found.shape != robust.estimate.shape:  # a class is missing
            return twin_of(None)
        return (
            comparison.matching(robust.estimate, found, kept) @ found
            if results._is_subspace
            else found
        )

    twins = np.array([twin_of(refit) for refit in refits.each])
    own = np.array([it.estimate if it else twin_of(None) for it in refits.each])
    scheme, reps = results._scheme(), results._plan.reps
    difference, null = comparison.difference_draws(robust, classical, scheme, reps, rng)
    null = combined(null, difference, refits.subsets, own - twins - difference.estimate, rng)
    test = comparison.difference_test(null, robust.estimate, spreads)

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
    errors = None
    if not results._is_subspace and rows.effect_codes is None:
        errors = _errors(results, refits, {"robust": own, "classical": twins})
    return Comparison(table, *test, influential, errors)


def _influential(results: Any, classical: Linearisation, errors: Floats) -> pd.DataFrame:
    rows, excluded = results._rows, np.flatnonzero(results._screening.weights == 0)
    strongest, moves = comparison.strongest_rows(classical, excluded, rows.sample_weight)
    shifts = ratio(moves.ravel(), np.tile(errors, len(moves))).reshape(moves.shape)
    parameters = pd.Index(results.param_names, name="parameter")[results._places]
    labels = rows.row_labels[strongest.T.ravel()].to_flat_index()
    return pd.DataFrame({"row": labels, "shift": shifts.T.ravel()}, parameters.repeat(len(moves)))


def _errors(results: Any, refits: Refits, estimates: dict[str, Floats]) -> pd.DataFrame:
    """Return the RMSE of the refits' `estimates`, each (b, q, m), in the rows that they lacked."""
    rows, kept, found = results._rows, results._screening.weights > 0, {}
    mass = np.ones(rows.nobs) if rows.sample_weight is None else rows.sample_weight
    design = np.pad(
        rows.x.clip(-FARTHEST, FARTHEST), [(0, 0), (results._leading, 0)], constant_values=1
    )
    lacked = np.array([~it.rows if it else np.zeros_like(kept) for it in refits.each]).T
    for j, response in enumerate(results.equation_names):
        y = rows.y[:, j, None].clip(-FARTHEST, FARTHEST)
        squares = {name: (design @ it[:, j].T - y) ** 2 for name, it in estimates.items()}
        known = lacked & np.isfinite(squares["classical"])
        for label, some in {"kept": kept, "excluded": ~kept}.items():
            if (scored := known & some[:, None]).any():
                weights = mass[scored.nonzero()[0]]
                rmse = {
                    name: np.average(it[scored], weights=weights) ** 0.5
                    for name, it in squares.items()
                }
                found[response, label] = {"n": np.sum(scored.any(axis=1)), **rmse}
    table = pd.DataFrame.from_dict(found, "index")
    return table if len(results.equation_names) > 1 or table.empty else table.droplevel(0)
