"""Setting aside the rows whose predictors are outlying, before a fit can be drawn to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.checks import require_independent
from robreg.estimators.core.columns import Columns, describe_columns
from robreg.estimators.core.cutoffs import (
    LEVEL,
    consistency,
    predictive_quantile,
    reweighting_limit,
)
from robreg.estimators.core.geometry import Equations
from robreg.estimators.core.records import ExactFit
from robreg.estimators.core.row_order import canonical_sample
from robreg.estimators.covariance import mcd_search
from robreg.estimators.outliers.clusters import find_cluster, find_end_group
from robreg.estimators.outliers.derived import derived_columns
from robreg.kernels.jit import Flags, Floats, Ints

SCREEN_LEVEL = 0.999

_RANDOM_STARTS = 8
_MOST_CLUSTERS = 4
_MEDIAN_STEPS = 10

_Fit = TypeVar("_Fit")


class DegenerateError(Exception):
    """Half the rows determine some continuous columns exactly; see `fit_around_degeneracy`."""

    def __init__(self, variables: Ints, rows: Flags) -> None:
        self.variables, self.rows = variables, rows


def fit_around_degeneracy(
    x: Floats, attempt: Callable[[Columns], _Fit]
) -> tuple[_Fit, ExactFit | None]:
    """Run `attempt` on the description of the predictors `x`, (n, p), until it succeeds.

    Functions of other columns are treated as tied. So are, in the next attempt, columns that it
    finds on a hyperplane, which is reported.
    """
    columns, exact_fit = describe_columns(x, ties=True), None
    derived = derived_columns(x, ~columns.tied)
    if derived.any():
        columns = columns.with_dependent(x, np.flatnonzero(derived))
    while True:
        try:
            return attempt(columns), exact_fit
        except DegenerateError as found:
            z = columns.standardise(x)
            require_independent(z, geometry.not_gross(z, len(x) // 2))
            if exact_fit is None and (planes := Equations.through(z, found.rows)):
                exact_fit = columns.exact_fit(planes.equations, planes.hold(z))
            columns = columns.with_dependent(x, np.flatnonzero(~columns.tied)[found.variables])


def screen_rows(
    z: Floats, n_groupings: int, usable: Flags, rng: np.random.Generator, y: Floats | None = None
) -> Flags:
    """Find the rows that are neither in a separate cluster nor far from a 50% MCD.

    Parameters
    ----------
    z : ndarray, (n_groupings + p, n)
        Bounded regressors, such as dummies, whose effect is allowed for; then the variables.
    usable : ndarray of bool, (n,)
        Other rows are set aside unseen.
    y : ndarray, (n,), optional
        A response. Clusters are sought with special care at its two ends.

    Raises
    ------
    DegenerateError
        If half the rows lie on a hyperplane.
    """
    if len(z) == n_groupings:
        return usable
    return choose_allowing_for_groups(z, n_groupings, usable, lambda e: _screen(e, usable, rng, y))


def choose_allowing_for_groups(
    z: Floats, n_groupings: int, usable: Flags, choose: Callable[[Floats], Flags]
) -> Flags:
    """Apply `choose`, which picks regular rows, to the residuals of `z` on its first rows.

    The residuals come from a median regression. It has no leverage points to fear, and it fits
    a level however few its rows. A second pass uses what the first has found.
    """
    if n_groupings == 0:
        return choose(z)
    keep = usable
    for first_pass in (True, False):
        trust = np.where(keep, 1.0, 0.01 * usable)
        if first_pass:
            transform = np.eye(len(z) - n_groupings, len(z) + 1, n_groupings + 1)
        else:
            transform = geometry.whitening(z, keep)[n_groupings:]
        metric = transform[:, n_groupings + 1 :]
        for _ in range(_MEDIAN_STEPS):
            squares = geometry.squared_distances(z, transform)
            typical = max(float(np.median(squares[usable])), 1e-20)
            weights = trust / np.sqrt(np.maximum(squares / typical, 1.0))
            effects = geometry.least_squares(geometry.moments_of(z, weights), n_groupings)
            transform = np.hstack([-metric @ effects, metric])
        keep = choose(z[n_groupings:] - geometry.apply(effects, z[:n_groupings]))
    return keep


def _screen(z: Floats, usable: Flags, rng: np.random.Generator, y: Floats | None) -> Flags:
    p = len(z)
    positions = canonical_sample(z, usable, mcd_search.sample_size(p))
    sample, m = z.take(positions, axis=1), len(positions)
    h = min((m + p + 1) // 2, m)
    keep, remaining = usable.copy(), np.ones(m, dtype=bool)
    regular, searched = remaining, False

    response = np.zeros(0) if y is None else y[positions]
    hints = None if y is None else _ends(response)

    def outside_a_cluster() -> Flags | None:
        boundary = find_cluster(sample, regular, hints)
        if boundary is not None:
            return geometry.apply(boundary, z) <= 0
        if y is not None and (end := find_end_group(sample, regular, response)):
            return end[0] * y < end[1]
        return None

    for attempt in range(_MOST_CLUSTERS + 1):
        inside = outside_a_cluster() if attempt < _MOST_CLUSTERS else None
        if inside is not None and np.count_nonzero(remaining & inside[positions]) >= h:
            keep &= inside
            remaining = remaining & inside[positions]
            regular, searched = remaining, False
            continue
        if searched:
            break
        rest = sample.compress(remaining, axis=1)
        members, moments = mcd_search.search(rest, h, _RANDOM_STARTS, rng, thorough=False)
        transform = geometry.factorise(moments[0] / h)[1][1:]
        if not transform.diagonal(1).all() and (planes := Equations.through(rest, members[0])):
            raise DegenerateError(planes.variables, usable & planes.hold(z))
        limit = reweighting_limit(rest.shape[1], p, h)
        reweighted = geometry.squared_distances(rest, transform) <= limit
        count = int(np.count_nonzero(reweighted))
        limit = predictive_quantile(SCREEN_LEVEL, p, count - 1) * consistency(LEVEL, p)
        near = geometry.squared_distances(z, geometry.whitening(rest, reweighted)) <= limit
        regular, searched = remaining & near[positions], True
        # Far rows can hide a cluster from the search, which is worth repeating without them.
        if np.count_nonzero(regular) > 0.99 * rest.shape[1]:
            break
    return keep & near


def _ends(y: Floats) -> Floats:
    ordered, tenth = np.sort(y), len(y) // 10
    return np.array([y <= ordered[tenth], y >= ordered[-1 - tenth]], dtype=np.float64)
