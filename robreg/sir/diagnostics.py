"""What the default τ-SIR keeps in order to judge rows, old and new."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns
from robreg.core.records import per_row
from robreg.kernels.jit import Flags, Floats
from robreg.robust.variance import VarianceFunction
from robreg.sir.forward import IndexModel
from robreg.sir.link import Link, link_of

FLAG_LEVEL = 0.99


@dataclass(frozen=True, kw_only=True)
class ForwardFit:
    """The forward fit of a numeric response.

    Attributes
    ----------
    columns : Columns
        Of the predictors followed by the response.
    model : IndexModel
    whitening : ndarray, (p, 1 + p)
        Of the predictors, over the rows with weight.
    scale, variance : float, and VarianceFunction or None
        The squared size of the median row's errors, and how that size varies.
    df : float
        The degrees of freedom used.
    bounds : ndarray, (2, K + 1)
        The range of the model's indices and of its link, over the rows with weight.
    spread_index : ndarray, (1 + p,), or None
        A last index, which moves only the size of the errors.
    efficiency, breakdown : float
    refined : bool
        Whether the fit's directions are these, and not those of the inverse regression.
    admitted : ndarray of bool, (n,)
        The rows that are not screened out.
    """

    columns: Columns
    model: IndexModel
    whitening: Floats
    scale: float
    variance: VarianceFunction | None
    df: float
    bounds: Floats
    spread_index: Floats | None
    efficiency: float
    breakdown: float
    refined: bool
    admitted: Flags = per_row()

    @property
    def span(self) -> Floats:
        """All the directions, (K, p), in the units of the data."""
        last = [] if self.spread_index is None else [self.spread_index[1:]]
        return np.vstack([self.model.directions, *last]) / self.columns.scale[:-1]

    def standardise(self, x: Floats, y: Floats) -> Floats:
        """Return the predictors above the response, (p + 1, n)."""
        return self.columns.standardise_pair(x, y[:, None].copy())

    def diagnose(self, x: Floats, y: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows, less the residual's if `y` is absent."""
        found = self.diagnose_standardised(
            self.standardise(x, np.zeros(len(x)) if y is None else y)
        )
        return found if y is not None else {"leverage_distance": found["leverage_distance"]}

    def diagnose_standardised(self, z: Floats) -> dict[str, Floats]:
        """Do as `diagnose`, given `standardise` of the rows."""
        indices = self.model.indices(z[:-1]).clip(*self.bounds[:, :-1, None])
        fitted = self.model.link(indices).clip(*self.bounds[:, -1])
        residuals = np.abs(z[-1] - fitted) / self.scale**0.5
        if self.variance is not None:
            residuals /= self.variance.sizes(np.vstack([z[:-1], fitted]))
        leverage = np.sqrt(geometry.squared_distances(z[:-1], self.whitening))
        return {"residual_distance": residuals, "leverage_distance": leverage}

    def link(self, center: Floats, directions: Floats) -> Link:
        """Return the link for the indices ``(x - center) @ directions``, which span these."""
        return link_of(self.model, self.columns, center, directions, self.bounds)


@dataclass(frozen=True, kw_only=True)
class DiscriminantFit:
    """The linear discriminant rule of a response of classes, or of two values.

    Attributes
    ----------
    columns : Columns
    whitening : ndarray, (p, 1 + p)
    scores : ndarray, (H, 1 + p)
        Each class's log probability, up to a term that they share.
    labels : ndarray, (H,)
        The responses that stand for the classes, in rising order.
    """

    columns: Columns
    whitening: Floats
    scores: Floats
    labels: Floats

    def diagnose(self, x: Floats, y: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of rows, less the residual's if `y` is absent."""
        z, found = self.columns.standardise(x), {}
        if y is not None:
            found["residual_distance"] = np.sqrt(deviances(z, y, self.scores, self.labels))
        return found | {"leverage_distance": np.sqrt(geometry.squared_distances(z, self.whitening))}


def deviances(z: Floats, y: Floats, scores: Floats, labels: Floats) -> Floats:
    """Return -2 log of how likely each row's own class is, next to the likeliest, (n,)."""
    logs = geometry.apply(scores, z)
    own = np.searchsorted((labels[1:] + labels[:-1]) / 2, y)
    return 2 * (logs.max(axis=0) - logs[own, np.arange(len(y))])
