"""What the published estimators do when half the rows lie on a hyperplane of the predictors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from robreg.core.columns import Columns, describe_columns
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit
from robreg.kernels.jit import Flags, Floats, Ints

_Fit = TypeVar("_Fit")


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
    columns, exact_fit = describe_columns(x, ties=True), None
    while True:
        try:
            return attempt(columns), exact_fit
        except DegenerateError as found:
            z = columns.standardise(x)
            if exact_fit is None and (planes := Equations.through(z, found.rows)):
                exact_fit = columns.exact_fit(planes.equations, planes.hold(z))
            columns = columns.with_dependent(x, np.flatnonzero(~columns.tied)[found.variables])
