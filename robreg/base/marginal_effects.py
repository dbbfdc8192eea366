"""Average marginal effects of the user's variables, through all the terms that they enter.

The effect of a continuous variable is the derivative of the prediction. That of a factor or a 0/1
variable is the change in the prediction from its reference level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.estimates import Estimates
from robreg.base.hypotheses import Printed
from robreg.base.labels import Vector
from robreg.base.model import Model
from robreg.base.supervised import SupervisedResults
from robreg.data.design import Design
from robreg.data.frames import Frame
from robreg.data.sample import Sample
from robreg.data.variables import Expression, Variable
from robreg.exceptions import DataError, listing
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Flags, Floats

if TYPE_CHECKING:
    from robreg.report.tables import Summary

_STEP = 1e-3  # of the typical gap between a variable's values


class Changes:
    """The changes of variables that define a fit's marginal effects, in the rows with weight.

    Attributes
    ----------
    rows : ndarray of bool, (nobs,)
    shares : ndarray, (n,)
        The sampling weights of those rows, with sum 1.
    names, undefined : list of str
        The effects, and those that are left out because they are not estimable.
    slopes : ndarray, (effects, p)
        The mean change in each column. Times a linear fit's coefficients, it gives the effects.
    """

    def __init__(
        self, results: SupervisedResults, at: str, atexog: Mapping[Any, Any] | None
    ) -> None:
        self.at = options.choice("at", at, ("overall", "mean", "median", "zero"))
        self.rows = np.ones(results._rows.nobs, dtype=bool)
        if results._robust:
            self.rows = results._screening.weights > 0
        sample = results._rows.only(self.rows)
        weights = sample.mass
        self.shares = weights / weights.sum()
        self._fitted = sample.exog
        self._design, self._observed = _users_variables(sample)
        self._names = self._design.names
        self._levels = _factor_levels(self._design, self._observed)
        self._table = self._held(atexog or {}, results._all_regressors)
        held = self._design.read(self._table, "the point that at and atexog give")
        self._columns = held.restore(held.values)
        self._effects = dict(self._list_effects())
        slopes = {name: self._mean_slopes(*it) for name, it in self._effects.items()}
        self.undefined = [name for name, it in slopes.items() if np.isnan(it).any()]
        self.names = [name for name in slopes if name not in self.undefined]
        if not self.names:
            raise DataError("This fit has no variable whose marginal effect is estimable.")
        self.slopes = np.array([slopes[name] for name in self.names])[:, sample.exog.estimable]

    def of(self, function: Callable[[Floats], Floats]) -> Iterator[Floats]:
        """Yield each effect on a function that takes the columns, (n, p), to values (..., n)."""
        for name in self.names:
            low, high, step = self._change(*self._effects[name])
            low, high = (it.take(self._fitted.estimable, axis=1) for it in (low, high))
            yield (function(high) - function(low)) / step

    def means_of(self, function: Callable[[Floats], Floats], some: Flags | None = None) -> Floats:
        """Return what `of` yields, averaged over all rows or `some`, (nobs,): (effects, ...)."""
        shares = self.shares if some is None else self.shares * some[self.rows]
        return np.array([effect @ shares for effect in self.of(function)]) / shares.sum()

    def _held(self, atexog: Mapping[Any, Any], regressors: list[str]) -> pd.DataFrame:
        """Return the variables as `at` and `atexog` hold them. At the mean, factors stay."""
        table = self._observed.copy()
        for name, column in self._observed.items() if self.at != "overall" else ():
            if name not in self._levels:
                mean = np.average(column.fillna(column.mean()), weights=self.shares)
                table[name] = {"mean": mean, "median": column.median(), "zero": 0.0}[self.at]
            elif self.at != "mean":
                reference = next(iter(self._levels[name].values()))
                table.loc[:, name] = column.mode()[0] if self.at == "median" else reference
        for key, value in atexog.items():
            numbered = isinstance(key, int) and 0 <= key < len(regressors)
            if (name := regressors[key] if numbered else str(key)) not in table:
                raise ValueError(f"atexog has {key!r}. The variables are {listing(list(table))}.")
            if pd.isna(value):
                raise ValueError(f"atexog has a missing value for {key!r}.")
            table[name] = value
        return table

    def _list_effects(self) -> Iterator[tuple[str, tuple[str, Any]]]:
        """Yield each effect's name, its variable, and its two levels or None for a derivative."""
        absorbed = [key for name, it in self._fitted.absorbed.items() for key in it.sources(name)]
        for name, column in self._observed.items():
            if name in absorbed:
                continue
            if name in self._levels:
                (_, reference), *others = self._levels[name].items()
                yield from ((label, (name, (reference, level))) for label, level in others)
            else:
                yield name, (name, (0.0, 1.0) if np.isin(column, [0, 1]).all() else None)

    def _change(self, name: str, levels: Any, size: float = _STEP) -> tuple[Floats, ...]:
        """Return all columns, (n, p), at two values of a variable, and the step between those."""
        step = np.ones(len(self.shares))
        if levels is None:
            values = self._table[name].to_numpy()
            seen = np.unique(self._observed[name].to_numpy())
            seen = seen[~np.isnan(seen)]
            half = size * (np.median(np.diff(seen)) if len(seen) > 1 else 0.0)
            # At the ends of its range the difference is one-sided, since a spline ends there.
            levels = values - half * (values != seen[0]), values + half * (values != seen[-1])
            step = np.where(levels[1] > levels[0], levels[1] - levels[0], 1.0)
        columns = [self._columns_at(name, level) for level in levels]
        if self.at != "overall":  # so that the dummies of factors stand at their means
            columns = [np.broadcast_to(self.shares @ it, it.shape) for it in columns]
        return columns[0], columns[1], step

    def _columns_at(self, name: str, values: Any) -> Floats:
        design = self._design
        if any(name in it.sources(key) for key, it in design.variables.items()):
            rows = design.read(self._table.assign(**{name: values}), "data")
            return rows.restore(rows.values)
        columns = self._columns.copy()
        columns[:, self._names.index(name)] = values
        return columns

    def _mean_slopes(self, name: str, levels: Any) -> Floats:
        """Return the mean change in all columns, or NaN if it is undefined or not estimable."""

        def quotients(size: float) -> Floats:
            low, high, step = self._change(name, levels, size)
            return (high - low).T / step

        slopes = quotients(_STEP)
        mean = slopes @ self.shares
        size = np.abs(slopes) @ self.shares
        defined = size.any()
        if levels is None and self._design.transforms:  # at a jump, a shorter step gives more
            defined &= np.sum(np.abs(quotients(_STEP / 4)) @ self.shares) < 2 * size.sum()
        if self._fitted.not_estimable is not None:
            normals = self._fitted.not_estimable.relations.normals
            defined &= np.all(np.abs(normals @ mean) <= 1e-6 * np.abs(normals) @ size)
        return mean if defined else mean * np.nan


def _users_variables(sample: Sample) -> tuple[Design, pd.DataFrame]:
    """Return the variables in the sample's rows, and a design that makes all columns of them.

    An expression that cannot be followed back to its inputs counts as a variable itself.
    """
    design, variables = sample.exog, {}
    x = np.zeros((sample.nobs, len(design.all_labels)))
    x[:, design.estimable] = sample.x
    found = {at: {str(design.all_labels[at]): x[:, at]} for at in design.copied}
    for block in design.blocks:
        for name in [it for it in block.codings if it not in variables]:
            variable = design.variables[name]
            columns = found.setdefault(block.start, {})
            if variable.values is None:
                raise DataError("This file does not hold the formula's variables. Fit again.")
            if _follows_inputs(name, variable):
                columns |= {key: it.array for key, it in (variable.inputs or {}).items()}
            elif variable.fields:
                own = tuple(f"{name}[{field}]" for field in variable.fields)
                columns |= zip(own, variable.values.T, strict=True)
                text = f"np.c_[`{'`, `'.join(own)}`]"
                stacked = Expression(text=text, inputs=own, context={}, state={})
                variable = replace(variable, expression=stacked)
            else:
                values = np.ravel(variable.values)
                levels = variable.levels
                if levels is not None:
                    values = pd.Categorical.from_codes(values, levels)
                columns[name] = values
                variable = replace(variable, expression=None)
            variables[name] = variable
    table = {name: values for at in sorted(found) for name, values in found[at].items()}
    for block in design.blocks:  # a copied column that was left out has no values in `x`
        table |= found.get(block.start, {})
    labels = design.all_labels
    whole = Design(width=len(labels), prefix="x", labels=labels, by_name=True, blocks=design.blocks)
    return replace(whole, variables=variables), pd.DataFrame(table)


def _follows_inputs(name: str, variable: Variable) -> bool:
    """Return whether an expression depends on its own row alone, by no steps and no dates."""
    if variable.expression is None or not variable.inputs:
        return False
    inputs = pd.DataFrame(variable.inputs)
    values = variable.values
    discrete = variable.levels is not None or np.isin(values, [0, 1]).all()
    merges_values = discrete and inputs.nunique().max() > max(len(np.unique(values)), 2)
    if merges_values or any(dtype.kind in "mM" for dtype in inputs.dtypes):
        return False
    with suppress(DataError):  # a lag, for one, comes out otherwise with the rows reversed
        again = variable.read(name, Frame(inputs[::-1], "data"))
        return np.allclose(variable.code(again), values[::-1])
    return False


def _factor_levels(design: Design, table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the levels of each variable that is a factor, by name, with the reference first."""
    levels = {
        name: {f"{name}[T.{level}]": level for level in column.drop_duplicates().sort_values()}
        for name, column in table.select_dtypes(exclude="number").items()
    }
    for block in reversed(design.blocks):
        for name, coding in block.codings.items():
            variable = design.variables[name]
            source, *others = variable.sources(name)
            if coding is None or variable.levels is None or others:
                continue
            codes, rows = np.unique(variable.values, return_index=True)
            if table[source].nunique() == len(codes):
                order = np.argsort(coding[codes].any(axis=1), kind="stable")
                labels = [f"{name}[T.{level}]" for level in variable.levels[codes[order]]]
                levels[source] = dict(zip(labels, table[source].iloc[rows[order]], strict=True))
    return levels


class MarginalEffects(Estimates, Printed):
    """Marginal effects, with `conf_int`, `pvalues` and tests as for any coefficients.

    Attributes
    ----------
    nobs : int
        The number of rows of the fit.
    """

    def __init__(self, results: SupervisedResults, changes: Changes, draws: Draws) -> None:
        effects = Design(width=len(changes.names), prefix="x", labels=pd.Index(changes.names))
        super().__init__(replace(results._sample, exog=effects), results._interval, results._robust)
        self._results, self._own_draws, self.nobs = results, draws, results.nobs
        self._at, self._undefined = changes.at, changes.undefined

    @property
    def equation_names(self) -> list[str]:
        """The names of the responses."""
        return self._results._sample.endog.names

    @property
    def model(self) -> Model:
        """The model, where tables of several fits find the response's name."""
        model = self._results.model
        model.data.param_names = self.param_names
        return model

    @property
    def _estimate(self) -> Floats:
        return self._own_draws.estimate.reshape(len(self.equation_names), -1)

    @property
    def _draws(self) -> Draws:
        return self._own_draws

    @property
    def margeff(self) -> Vector:
        """The effects, in the units of the fitted response; as `params`."""
        return self.params

    @property
    def margeff_se(self) -> Vector:
        """Their standard errors; as `bse`."""
        return self.bse

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects with their errors, tests and intervals.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        DataFrame
        """
        table = self._coefficients(options.fraction("alpha", alpha), self._places, self.param_names)
        return table.rename(columns={"coef": "dy/dx"})

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return `summary_frame` to print or export.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        Summary
        """
        from robreg.report.tables import Summary, Table

        facts = [
            ("Dep. Variable", ", ".join(self.equation_names)),
            ("Estimator", self._results.estimator),
            ("No. Observations", self.nobs),
            ("At", self._at),
        ]
        notes = [
            "For a factor or a 0/1 variable, dy/dx is the change from its reference level.",
            f"Standard errors: {self._draws.scheme}.",
        ]
        if self._results._is_subspace:
            notes.append("They also allow for the choice of K, and for the link's estimated bias.")
        if self._undefined:
            notes.append(f"Not estimable: {', '.join(self._undefined)}.")
        return Summary("Marginal effects", facts, [Table(self.summary_frame(alpha))], notes)
