"""From the indices back to the response: a spline, or a linear discriminant rule."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.columns import Columns
from robreg.core.geometry import GROSS
from robreg.kernels.jit import Floats, Ints
from robreg.kernels.link import link_values
from robreg.robust.default import allow_for_heteroskedasticity
from robreg.robust.irls import huber_start, irls, make_loss
from robreg.robust.screening import standardise_and_fence
from robreg.sir.forward import Forward, IndexModel


@dataclass(frozen=True, kw_only=True)
class Link:
    """A natural cubic spline in the indices, or a linear discriminant rule.

    Attributes
    ----------
    linear : ndarray, (1 + K, outputs)
        One output for a number; one score for each class.
    knots : ndarray, (m, K)
        Never rows themselves.
    radial : ndarray, (m, outputs)
        The coefficients of the cubed distances from the knots.
    categorical : bool
    frame : ndarray, (1 + K of the fit, K), or None
        Takes the fit's indices to the link's own, if those are others.
    bounds : ndarray, (2, K + 1), or None
        The least and the greatest of the link's own indices, and of its value.
    """

    linear: Floats
    knots: Floats
    radial: Floats
    categorical: bool
    frame: Floats | None = None
    bounds: Floats | None = None

    def predict(self, indices: Floats) -> Floats:
        """Return the typical response, or the class code, at `indices`, (m, K), as (m,)."""
        if self.frame is not None:
            indices = self.frame[0] + indices.clip(-1e100, 1e100) @ self.frame[1:]
        if self.bounds is not None:
            indices = indices.clip(*self.bounds[:, :-1])
        values = self.linear[0] + indices @ self.linear[1:]
        if self.categorical:
            return values.argmax(axis=1).astype(float)
        # Far out the cubes cancel to a line, in which rounding error would grow without end.
        near = indices.clip(-GROSS, GROSS).T.copy()
        radial = np.append(np.zeros(len(self.linear)), self.radial)
        values = values[:, 0] + link_values(near, self.knots.copy(), radial)
        return values if self.bounds is None else values.clip(*self.bounds[:, -1])

    def flat_beyond(self, indices: Floats) -> Link:
        """Return the link that levels off beyond `indices`, (n, K), and its values there."""
        values = np.column_stack([indices, self.predict(indices)])
        return replace(self, bounds=np.array([values.min(axis=0), values.max(axis=0)]))


def discriminant(indices: Floats, classes: Ints, weights: Floats, count: int) -> Link:
    """Return the linear discriminant rule for `count` classes, under row weights."""
    k = indices.shape[1]
    members = (classes == np.arange(count)[:, None]) * weights
    sizes = members.sum(axis=1) + 1e-300
    means = members @ indices / sizes[:, None]
    residuals = indices - means[classes]
    within = (residuals.T * weights) @ residuals / weights.sum()
    slopes = np.linalg.solve(within + 1e-10 * np.eye(k), means.T)
    constants = np.log(sizes) - (means.T * slopes).sum(axis=0) / 2
    linear = np.vstack([constants, slopes])
    return Link(
        linear=linear, knots=np.empty((0, k)), radial=np.empty((0, count)), categorical=True
    )


def link_of(
    model: IndexModel, columns: Columns, center: Floats, directions: Floats, bounds: Floats | None
) -> Link:
    """Return the link of `model` for the indices ``(x - center) @ directions``.

    `columns` standardised the model's predictors and response, and `bounds` are in its units.
    """
    k = len(model.axes)
    shift = columns.center[-1]
    unit = columns.scale[-1]
    origin = model.indices(columns.first(len(center)).standardise(center[None].copy()))
    turn = np.linalg.lstsq(directions * columns.scale[:-1, None], model.directions.T, rcond=None)[0]
    coefficients = unit * model.coefficients[:, None]
    coefficients[0] += shift
    if bounds is not None:
        bounds = np.column_stack([bounds[:, :-1], shift + unit * bounds[:, -1]])
    return Link(
        linear=coefficients[: k + 1],
        knots=model.knots.copy(),
        radial=coefficients[k + 1 :],
        categorical=False,
        frame=np.vstack([origin.T, turn]),
        bounds=bounds,
    )


def smooth(indices: Floats, y: Floats, sample_weight: Floats) -> Link:
    """Fit the default τ-SIR's spline by the same IRLS, on fixed `indices`, (n, K), unscreened."""
    z, columns, _ = standardise_and_fence(indices, y[:, None].copy())
    loss = make_loss(1).beside_mass_point(z[-1])
    rows = np.ones(len(y), dtype=bool)
    axes = np.eye(len(z) - 1)
    first = Forward.along(z, axes, 1 / np.maximum(np.abs(z[-1]), 1.0))
    estimate = allow_for_heteroskedasticity(irls(huber_start(first, rows, rows, loss), loss), loss)
    model = irls(estimate, loss, sample_weight=sample_weight).fit.model
    return link_of(model, columns, np.zeros(len(axes)), axes, None)
