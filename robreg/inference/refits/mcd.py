"""The bootstrap's refit of the MCD."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import LEVEL, consistency, reweighting_limit
from robreg.estimators.covariance.mcd import POPULATION_STEPS, MCDFit, population_limit
from robreg.inference.resampling import Refit
from robreg.kernels import mcd as kernels
from robreg.kernels.jit import Flags, Floats

_CONCENTRATION_STEPS = 10


def retrim(
    z: Floats,
    n_regressors: int,
    prior: Floats,
    start: Floats | Flags,
    steps: int,
    *,
    h: int = 0,
    limit: Floats | float = 0.0,
) -> Floats:
    """Return the rows that each replicate keeps, (b, n); see `kernels.mcd.retrim`."""
    kept = np.broadcast_to(start, prior.shape).astype(np.float64, order="C")
    kernels.retrim(z, n_regressors, h, limit * np.ones(len(prior)), steps, prior, kept)
    return kept


@dataclass(frozen=True)
class _LocationAndScatter:
    fit: MCDFit
    z: Floats
    sample_weight: Floats | None

    def __call__(self, prior: Floats) -> Floats:
        fit, (p, n) = self.fit, self.z.shape
        kept = fit.screening.weights
        if self.sample_weight is not None:
            prior = prior * self.sample_weight
        if fit.planes is None and self.sample_weight is not None:
            limit = population_limit(kept.sum(), p)
            kept = retrim(self.z, 0, prior, kept, POPULATION_STEPS, limit=limit)
        elif fit.planes is None:
            kept = retrim(self.z, 0, prior, fit.raw_support, _CONCENTRATION_STEPS, h=fit.h)
            # The subset holds h rows, but a share of the weight that varies, as a sample's would.
            shares = (prior * kept).sum(axis=1) / prior.sum(axis=1)
            factors = np.array([consistency(share, p) for share in shares])
            limits = reweighting_limit(n, p, fit.h) * factors / consistency(fit.h / n, p)
            kept = retrim(self.z, 0, prior, kept, 1, limit=limits)
        moments = geometry.moments_of_each(self.z, prior * kept)
        center, scale = fit.columns.center, fit.columns.scale
        location = center + scale * moments[:, 0, 1:]
        scatter = geometry.covariance_of(moments) * (consistency(LEVEL, p) * np.outer(scale, scale))
        return np.concatenate([location[..., None], scatter], axis=2)


def refit_mcd(fit: MCDFit, x: Floats, sample_weight: Floats | None = None) -> Refit:
    """Return the refit with an equation for each column: its location, then its row of scatter."""
    solve = _LocationAndScatter(fit, fit.columns.standardise(x), sample_weight)
    return Refit(
        solve=solve,
        estimate=np.column_stack([fit.location, fit.scatter]),
        origin=solve(np.ones((1, len(x))))[0],
        cells=x.size,
        df_resid=fit.screening.weights.sum() - 1,
    )
