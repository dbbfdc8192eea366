"""Robust standardisation of columns, their ties, and checks that they can support a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from robreg.core import geometry
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit
from robreg.exceptions import ColumnError, DataError
from robreg.kernels import linalg, order
from robreg.kernels.jit import Flags, Floats, Ints

# A value of a tied column is wild this many typical steps from the commonest value.
WILD = 7.0

# One value in this share of the rows is a mass point, and in the second makes a column tied.
TIED_SHARE = 0.25
_SINGULAR_SHARE = 0.45
_MOST_LEVELS = 10

_Fit = TypeVar("_Fit")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How each column of a table is standardised, and whether it is tied.

    A tied column, such as a dummy, has one value in nearly half the rows or more. It would make
    the published estimators' scatter singular, so they leave it out and allow for its effect.

    Attributes
    ----------
    center : ndarray, (p,)
        The median; for a tied column, the commonest value.
    scale : ndarray, (p,)
        The median of the nonzero distances from the centre; 1 for a constant column.
    constant, tied : ndarray of bool, (p,)
    discrete : ndarray of bool, (p,)
        Which tied columns have only a few values.
    dependent : ndarray of bool, (p,)
        Which columns count as tied only because others determine them.
    """

    center: Floats
    scale: Floats
    constant: Flags
    tied: Flags
    discrete: Flags
    dependent: Flags

    @classmethod
    def of(cls, summary: Floats) -> Columns:
        """Describe columns, none of them tied, from `summarise_columns`."""
        constant = summary[1] == 0
        none = np.zeros((3, summary.shape[1]), dtype=bool)
        return cls(
            center=summary[0],
            scale=summary[1] + constant,
            constant=constant,
            tied=none[0],
            discrete=none[1],
            dependent=none[2],
        )

    def standardise(
        self, x: Floats, which: Flags | None = None, out: Floats | None = None
    ) -> Floats:
        """Return all or some columns of `x`, (n, p), standardised and as rows, (k, n)."""
        positions = np.arange(len(self.center)) if which is None else np.flatnonzero(which)
        if out is None:
            out = np.empty((len(positions), len(x)))
        order.standardise(x, positions, self.center, self.scale, out)
        return out

    def standardise_pair(self, x: Floats, y: Floats) -> Floats:
        """Do as `standardise` for the columns of `x` followed by those of `y`."""
        p = x.shape[1]
        z = np.empty((p + y.shape[1], len(x)))
        order.standardise(x, np.arange(p), self.center, self.scale, z[:p])
        order.standardise(y, np.arange(y.shape[1]), self.center[p:], self.scale[p:], z[p:])
        return z

    def groupings(self, x: Floats) -> Floats:
        """Return the tied columns as bounded regressors for the other columns' means, (k, n).

        One with many values counts only as being at its commonest value or not. As itself, an
        interaction would predict its own continuous part exactly.
        """
        tied = self.standardise(x, self.tied)
        unusual = (tied != 0) & ~self.dependent[self.tied, None]
        return np.where(self.discrete[self.tied, None], tied.clip(-WILD, WILD), unusual)

    def continuous_after_groupings(self, x: Floats, gap: int = 0) -> Floats:
        """Return the groupings, `gap` rows of zeros, and the columns that are not tied."""
        m = int(self.tied.sum())
        z = np.zeros((len(self.tied) + gap, len(x)))
        if m:
            z[:m] = self.groupings(x)
        self.standardise(x, ~self.tied, z[m + gap :])
        return z

    def tied_distance(self, x: Floats) -> Floats:
        """Return each row's largest step in a tied column, (n,). Above `WILD` it is wild."""
        if not self.tied.any():
            return np.broadcast_to(0.0, len(x))
        return np.abs(self.standardise(x, self.tied)).max(axis=0, initial=0.0)

    def first(self, count: int) -> Columns:
        """Return the description of the first `count` columns."""
        return Columns(**{name: value[:count] for name, value in vars(self).items()})

    def followed_by(self, other: Columns) -> Columns:
        """Return the description of these columns and then those of `other`."""
        return Columns(**{k: np.concatenate([v, vars(other)[k]]) for k, v in vars(self).items()})

    def with_dependent(self, x: Floats, positions: Ints) -> Columns:
        """Return these columns with those at `positions` left out of distances too."""
        dependent = self.dependent.copy()
        scale = self.scale.copy()
        dependent[positions] = True
        for j in positions:
            scale[j] = _widened(scale[j], np.abs(x[:, j] - self.center[j]))
        return replace(self, tied=self.tied | dependent, dependent=dependent, scale=scale)

    def exact_fit(self, equations: Floats, rows: Flags) -> ExactFit:
        """Report `equations` in standardised variables, (r, p + 1), in the columns' own units."""
        normals = np.where(np.abs(equations[:, 1:]) > 1e-9, equations[:, 1:], 0.0) / self.scale
        length = np.hypot.reduce(np.abs(normals), axis=1)
        offsets = normals @ self.center - equations[:, 0]
        return ExactFit(normals=normals / length[:, None], offsets=offsets / length, rows=rows)


def describe_columns(x: Floats, *, ties: bool = False) -> Columns:
    """Find the robust centre and scale of each column of `x`, (n, p), and if asked its ties."""
    summary = summarise_columns(x)
    columns = Columns.of(summary)
    mode, count = summary[2:4]
    if not ties:
        return columns
    for j in np.flatnonzero(~columns.constant & (count >= max(_SINGULAR_SHARE * len(x), 4))):
        steps = np.abs(x[:, j] - mode[j])
        step = np.quantile(steps[steps > 0], 0.5, method="lower")
        columns.discrete[j] = len(np.unique(x[steps <= WILD * step, j])) <= _MOST_LEVELS
        columns.tied[j] = True
        columns.center[j] = mode[j]
        columns.scale[j] = _widened(step, steps)
    return columns


def summarise_columns(x: Floats, y: Floats | None = None) -> Floats:
    """Return what `order.summarise_sorted` says of the columns of `x`, (n, p), and then of `y`."""
    n, p = x.shape
    ordered = np.empty((p if y is None else p + y.shape[1], n))
    for rows in geometry.row_blocks(n, 4 * p, linalg.BLOCK):  # small blocks transpose fastest
        ordered[:p, rows] = x[rows].T
    if y is not None:
        ordered[p:] = y.T
    ordered.sort(axis=1)
    summary = np.empty((order.SUMMARIES, len(ordered)))
    order.summarise_sorted(ordered, summary)
    return summary


def _widened(step: float, steps: Floats) -> float:
    """Return a typical `step`, enlarged so that a long but unbroken tail is not wild."""
    inside = steps <= WILD * step
    tail = np.append(steps[inside].max(), np.sort(steps[~inside & (steps < geometry.GROSS * step)]))
    unbroken = np.append(tail[1:] <= 2 * tail[:-1], False).argmin()
    return max(step, 2 * tail[unbroken] / WILD)


def require_rows(n: int, p: int, what: str, spare: int = 2) -> None:
    """Raise a `DataError` unless `n` rows exceed `p` columns by `spare`."""
    if n < p + spare:
        raise DataError(
            f"{what} needs at least {p + spare} rows for these {p} columns, and has {n}. For wide "
            "data use RSIMPLS or SIMPLS (with a response) or ROBPCA (without)."
        )


def require_components(n_components: int, most: int, x: Floats) -> None:
    """Raise a `DataError` if more than `most` components are asked of `x`."""
    n, p = x.shape
    if most < 1:
        raise DataError(f"There are too few rows ({n}) for even one component.")
    if n_components > most:
        raise DataError(
            f"n_components={n_components} is too many components for {n} rows and {p} columns; "
            f"use at most {most}."
        )


def require_independent(z: Floats, weights: Floats | Flags, positions: Ints | None = None) -> None:
    """Raise a `ColumnError` if a standardised column, a row of `z`, is redundant."""
    require_full_rank(geometry.moments_of(z, weights), positions)


def require_full_rank(moments: Floats, positions: Ints | None = None) -> None:
    """Do as `require_independent`, given the moments. `positions` are the columns' numbers."""
    dependent, equations = geometry.relations(moments)
    if not len(dependent):
        return
    if positions is None:
        positions = np.arange(len(moments) - 1)
    involved = np.abs(equations[:, 1:]) > 1e-6
    alone = involved.sum(axis=1) == 1
    if alone.any():
        raise ColumnError(
            "Constant columns carry no information for this model: {columns}. Remove them.",
            np.sort(positions[dependent[alone]]),
        )
    raise ColumnError(
        "These columns are collinear, each a linear combination of the others: {columns}. "
        "Remove one of them, or use SIMPLS, RSIMPLS or ROBPCA, which accept that.",
        np.sort(positions[involved[0]]),
    )


class DegenerateError(Exception):
    """Half the rows determine some continuous columns exactly; see `fit_around_degeneracy`."""

    def __init__(self, variables: Ints, rows: Flags) -> None:
        self.variables, self.rows = variables, rows


def fit_around_degeneracy(
    x: Floats, attempt: Callable[[Columns], _Fit]
) -> tuple[_Fit, ExactFit | None]:
    """Run `attempt` on the description of the predictors `x`, (n, p), until it succeeds.

    Columns that it finds on a hyperplane are treated as tied in the next attempt, and the
    hyperplane is reported.
    """
    columns = describe_columns(x, ties=True)
    exact_fit = None
    while True:
        try:
            return attempt(columns), exact_fit
        except DegenerateError as found:
            z = columns.standardise(x)
            if exact_fit is None and (planes := Equations.through(z, found.rows)):
                exact_fit = columns.exact_fit(planes.equations, planes.hold(z))
            columns = columns.with_dependent(x, np.flatnonzero(~columns.tied)[found.variables])
