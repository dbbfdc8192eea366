"""The multi-index model as a `MeanModel`: where each new index starts from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from robreg.core import geometry
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import add_moments
from robreg.robust.irls import Estimate
from robreg.robust.screening import Screen
from robreg.sir.forward import Forward
from robreg.sir.slicing import centred_ranks


@dataclass
class MultiIndexMean:
    """The fit of `k` indices to `z`, (p + 1, n): the predictors above the response.

    Attributes
    ----------
    screened : Screen
        The same for every `k`. Groups that fewer indices readmitted are checked again.
    previous : Estimate or None
        The fit with one index fewer or, if `k` is 0, with one. None if `k` is 1.
    """

    z: Floats
    k: int
    screened: Screen
    previous: Estimate[Forward] | None
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        # At the BIC's price, a start does not win by bending its link to one far row.
        self.responses, self.df_price = self.z[-1:], float(np.log(self.z.shape[1]))

    def screen(self) -> Screen:
        """Return the screen."""
        return self.screened

    def starts(self, screened: Screen) -> Iterator[tuple[Forward, Floats | Flags]]:
        """Start the first index from the response's ranks, and a further one from the residuals."""
        x, rows, leverage = self.z[:-1], screened.passed, screened.leverage_weights
        if self.previous is None:
            ranks, central = centred_ranks(self.z[-1]), screened.central_weights
            yield self._along(_new_directions(x, ranks, central, x[:0, :0])[:1], central)
            yield self._along(_new_directions(x, ranks, leverage * rows, x[:0, :0])[1:], rows)
            return
        fit, weights = self.previous.fit, self.previous.weights * rows
        bound, known = 2 * self.previous.scale**0.5, fit.model.directions
        if self.k > len(known):
            scores = fit.residuals.clip(-bound, bound)
            new = _new_directions(x, scores, leverage * (weights > 0), known)[1:]
            known = np.vstack([known, new])
        yield self._along(known[: self.k], weights)

    def _along(self, directions: Floats, weights: Floats | Flags) -> tuple[Forward, Floats | Flags]:
        sizes = np.maximum(np.abs(self.z[-1]), 1.0)
        return Forward.along(self.z, directions, weights / sizes), weights

    def restart(self, fit: Forward, weights: Floats) -> Forward:
        """Go on from the directions of `fit`, or from the slopes, which only new rows may fix."""
        z, known = self.z, fit.model.directions
        slope = _new_directions(z[:-1], z[-1], weights, z[:0, :0])[:1]
        rivals = known, np.vstack([slope, known[1:]])[: self.k]
        fits = (Forward.along(z, directions, weights).refit(weights) for directions in rivals)
        return min(
            fits, key=lambda it: weights @ it.squares * np.exp(self.df_price * it.df / z.shape[1])
        )

    def final_form(self, estimate: Estimate[Forward]) -> Forward:
        """Fix the link's penalty, which could otherwise swing between two values."""
        return replace(estimate.fit, penalty_fixed=True)


def _new_directions(x: Floats, scores: Floats, weights: Floats, known: Floats) -> Floats:
    """Return two directions, (2, p), along which `scores`, (n,), vary, beside the `known`, (K, p).

    The first is that of their slope. The second allows for curvature too (Li's principal Hessian
    directions), and so finds a link that is symmetric.
    """
    factor, transform = geometry.factorise(geometry.moments_of(x, weights))
    centred = weights * (scores - weights @ scores / weights.sum())
    sums = np.zeros(factor.shape)
    add_moments(x, centred, sums)
    trends = (transform @ sums @ transform.T)[1:]
    trends[:, 1:] *= 0.5**0.5
    outside = np.eye(len(x))
    if len(known):
        outside = np.linalg.qr(factor[1:, 1:].T @ known.T, mode="complete")[0][:, len(known) :]
    trends = outside.T @ trends
    leading = lapack.dsyev(trends @ trends.T)[1][:, -1]  # NumPy's wrapper costs as much again
    return np.array([trends[:, 0], leading]) @ outside.T @ transform[1:, 1:]
