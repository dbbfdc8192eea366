"""Least squares on all rows: the classical twin of the robust regressions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.inference.leverage import Leverage
from robreg.inference.resampling import Refit
from robreg.kernels.jit import Floats


@dataclass(frozen=True)
class _Reweighted:
    """Refits on an orthonormal basis of the predictors, which a wild row cannot make singular."""

    basis: Floats
    residuals: Floats
    to_coefficients: Floats
    estimate: Floats

    def __call__(self, prior: Floats) -> Floats:
        weighted = (self.basis.T * weights for weights in prior)
        steps = [np.linalg.solve(it @ self.basis, it @ self.residuals).T for it in weighted]
        return self.estimate + np.array(steps) @ self.to_coefficients


def refit_least_squares(
    x: Floats, y: Floats, sample_weights: Floats | None = None, intercept: bool = True
) -> Refit:
    """Return the refit of the coefficients: an equation for each response, any intercept first."""
    from scipy import linalg

    n = len(x)
    root = np.ones((n, 1)) if sample_weights is None else np.sqrt(sample_weights)[:, None]
    basis, triangle = np.linalg.qr(root * (np.column_stack([np.ones(n), x]) if intercept else x))
    to_coefficients = linalg.solve_triangular(triangle, np.eye(len(triangle))).T
    coordinates = basis.T @ (root * y)
    estimate, residuals = coordinates.T @ to_coefficients, root * y - basis @ coordinates
    center = x.mean(axis=0) * intercept
    size = np.abs(x - center).max(axis=0)
    z = np.ascontiguousarray(((x - center) / size).T)
    return Refit(
        solve=_Reweighted(basis, residuals, to_coefficients, estimate),
        influence=(residuals[:, :, None] * (basis @ to_coefficients)[:, None]).reshape(n, -1),
        estimate=estimate,
        cells=basis.size,
        df_resid=n - len(triangle),
        design=Leverage(z, np.ones(n), -center / size if intercept else None, intercept),
    )
