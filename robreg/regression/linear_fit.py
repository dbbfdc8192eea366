"""The record of a robust regression, and how it judges rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit, Screening, per_row
from robreg.kernels.jit import Floats, Ints
from robreg.regression.absorbed import Absorbed
from robreg.robust.screening import Fences
from robreg.robust.variance import VarianceFunction

RESIDUAL_LEVEL = 0.99


@dataclass(frozen=True, kw_only=True)
class RegressionFit:
    """A robust linear regression with one or more responses.

    Attributes
    ----------
    coef : ndarray, (p, q)
    intercept : ndarray, (q,)
        Zero if there is none.
    residual_cov : ndarray, (q, q)
        Of a row whose `error_sizes` is 1.
    rank : int
        Of `coef`.
    exact_fit : ExactFit or None
        In the predictors followed by the responses.
    screening : Screening
        "leverage_distance" makes no row an outlier, nor does the residual of a binary response.
    columns : Columns
        Of the predictors followed by the responses.
    effects, residual_transform, leverage_transform, planes, fences, variance
        The fit in standardised variables. The published estimators lack the last two.
    absorbed : Absorbed or None
    mass : ndarray, (n,), or None
        What multiplies the rows' weights in the last least squares, if anything does.
    bisquare : ndarray, (n,), or None
        The rows' bisquare weights. The published estimators lack them.
    """

    coef: Floats
    intercept: Floats
    residual_cov: Floats
    rank: int
    exact_fit: ExactFit | None
    screening: Screening
    columns: Columns
    effects: Floats
    residual_transform: Floats
    leverage_transform: Floats
    planes: Equations | None
    fences: Fences | None
    variance: VarianceFunction | None
    absorbed: Absorbed | None
    mass: Floats | None = per_row()
    bisquare: Floats | None = per_row()

    @property
    def linear_probability(self) -> bool:
        """Whether the response is binary, so that only the predictors were screened."""
        return "residual_distance" not in self.screening.decisive

    def predict(self, x: Floats, codes: Ints | None = None) -> Floats:
        """Return the fitted responses, (m, q), of rows `x`, (m, p), with any effects' `codes`."""
        if self.absorbed is None:
            return self.intercept + x @ self.coef
        return self.absorbed.levels(codes).total(self.absorbed.effects(self.coef)) + x @ self.coef

    def within(self, x: Floats, codes: Ints | None, start: int = 0) -> Floats:
        """Return the variables `x`, (m, k), numbered from `start`, less any absorbed effects."""
        if self.absorbed is None:
            return x
        offsets = self.absorbed.offsets[:, start : start + x.shape[1]]
        return self.absorbed.levels(codes).less(x, offsets)

    def standardise(self, x: Floats, y: Floats, codes: Ints | None = None) -> Floats:
        """Return the variables in which the fit was made, (p + q, m)."""
        y = self.within(y, codes, len(self.coef))
        return self.columns.standardise_pair(self.within(x, codes), y)

    def error_sizes(self, x: Floats) -> Floats:
        """Return the size of the errors of rows `x`, (m, p), over that of a typical row's, (m,)."""
        if self.variance is None:
            return np.ones(len(x))
        overall = self.absorbed.overall if self.absorbed else self.columns.first(len(self.coef))
        return self.variance.sizes(overall.standardise(x))

    def diagnose(
        self, x: Floats, y: Floats | None = None, codes: Ints | None = None
    ) -> dict[str, Floats]:
        """Return the diagnostics of new rows; those of the predictors alone if `y` is None."""
        if y is None:
            z = self.columns.first(len(self.coef)).standardise(self.within(x, codes))
            return self.diagnose_standardised(x, z, 1.0)
        return self.diagnose_standardised(x, self.standardise(x, y, codes), self.error_sizes(x))

    def diagnose_standardised(
        self, x: Floats, z: Floats, sizes: Floats | float
    ) -> dict[str, Floats]:
        """Do as `diagnose`, given also `z`, with or without the responses, and `error_sizes`."""
        found, p = {}, len(self.coef)
        if len(z) > p:
            residuals = z[p:] - geometry.apply(self.effects, z[:p])
            distances = np.sqrt(
                geometry.squared_distances(residuals / sizes, self.residual_transform)
            )
            on_plane = True if self.planes is None else self.planes.hold(z)
            found["residual_distance"] = np.where(on_plane, distances, np.inf)
        tied = self.columns.first(p) if self.columns.tied.any() else None
        stacked = z[:p] if tied is None else tied.continuous_after_groupings(x)
        leverage = geometry.squared_distances(stacked, self.leverage_transform)
        found["leverage_distance"] = np.sqrt(leverage)
        if tied is not None:
            found["tied_distance"] = tied.tied_distance(x)
        if self.fences is not None and len(z) > p:  # without a response, leverage decides
            found["cell_distance"] = self.fences.distance(z[:p])
        return found
