"""A PLS fit for each response, on the rows that have it, and their joint influence."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.core.records import KEPT, Screening
from robreg.inference.dimension import DimensionTest
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats
from robreg.pls.simpls import PLSFit
from robreg.robust.cells import Cleaner


@dataclass(frozen=True, kw_only=True)
class SeparateFits:
    """The fits of q responses. A row's distance is its largest in any of them, over the cutoff.

    Attributes
    ----------
    fits : tuple of PLSFit
    choices : tuple of DimensionTest or None
        What chose each K.
    counts : tuple of int
        The number of rows that have each response.
    screening : Screening or None
        A row has no weight if any response's fit left it out.
    cleaner : Cleaner or None
    """

    fits: tuple[PLSFit, ...]
    choices: tuple[DimensionTest | None, ...]
    counts: tuple[int, ...]
    screening: Screening | None = None
    cleaner: Cleaner | None = None

    exact_fit = None

    @property
    def coef(self) -> Floats:
        """The slopes, (p, q)."""
        return np.hstack([fit.coef for fit in self.fits])

    @property
    def intercept(self) -> Floats:
        """The intercepts, (q,)."""
        return np.hstack([fit.intercept for fit in self.fits])

    @property
    def residual_cov(self) -> Floats:
        """The errors' variances, on the diagonal of a (q, q) matrix that is otherwise NaN."""
        variances = [fit.residual_cov.item() for fit in self.fits]
        return np.where(np.eye(len(variances)), variances, np.nan)

    def predict(self, x: Floats) -> Floats:
        """Return the fitted responses of rows `x`, (m, q)."""
        return np.hstack([fit.predict(x) for fit in self.fits])

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Return the distances of rows, each (m,). Only the responses that a row has count."""
        found: dict[str, Floats] = {}
        for j, fit in enumerate(self.fits):
            assert fit.screening is not None
            for name, values in fit.diagnose(x, None if y is None else y[:, [j]]).items():
                if y is not None and name == "residual_distance":
                    values[np.isnan(y[:, j])] = 0.0
                relative = values / max(fit.screening.cutoffs[name], 1e-100)
                found[name] = np.maximum(found.get(name, 0.0), relative)
        return found

    def screened(self, x: Floats, y: Floats) -> SeparateFits:
        """Return these fits with their joint verdict on the training rows, if they are robust."""
        weights, reasons = np.ones(len(y)), np.full(len(y), KEPT)
        for fit, rows in zip(self.fits, ~np.isnan(y.T), strict=True):
            if (own := fit.screening) is None:
                return self
            weights[rows] *= own.weights
            reasons[rows] = np.maximum(reasons[rows], KEPT if own.reasons is None else own.reasons)
        assert own is not None
        screening = Screening(
            cutoffs=dict.fromkeys(own.cutoffs, 1.0),
            decisive=own.decisive,
            diagnostics=self.diagnose(x, y),
            weights=weights,
            reasons=reasons,
        )
        return replace(self, screening=screening)


def side_by_side(parts: list[Linearisation], present: Flags) -> Linearisation:
    """Join the linearisations of one equation each, on the rows that are `present`, (q, n)."""
    basis = np.vstack([np.asarray(it.basis) for it in parts])
    influence, start = np.zeros((present.shape[1], len(parts), len(basis))), 0
    for j, (part, rows) in enumerate(zip(parts, present, strict=True)):
        width = part.influence.shape[1]
        influence[rows, j, start : start + width] = part.influence
        start += width
    return Linearisation(
        estimate=np.vstack([it.estimate for it in parts]),
        influence=influence.reshape(len(influence), -1),
        df_resid=min(it.df_resid for it in parts),
        basis=basis,
        complete=False,
    )
