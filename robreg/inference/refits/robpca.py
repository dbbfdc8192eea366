"""The bootstrap's refit of ROBPCA."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import LEVEL, consistency, reweighting_limit
from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.core.row_space import Span, find_cloud, span_of
from robreg.estimators.pca.robpca import PCAFit
from robreg.inference.refits.mcd import retrim
from robreg.inference.resampling import Refit
from robreg.kernels.jit import Flags, Floats, Ints

_CONCENTRATION_STEPS = 4
# A replicate's axes are sought among this many more of the full sample's, then corrected.
_SPARE_AXES = 20


@dataclass(frozen=True, kw_only=True)
class WeightedSubspace:
    """ROBPCA's last steps under random row weights, started from the full sample's solution.

    Attributes
    ----------
    z : ndarray, (n, r)
    leading : ndarray, (r, m)
        The full sample's leading axes, with some to spare.
    axis_rows, scatter_rows : ndarray of bool, (n,)
    mass : ndarray, (n,)
        The sampling weights.
    """

    z: Floats
    leading: Floats
    axis_rows: Flags
    scatter_rows: Flags
    mass: Floats
    k: int
    h: int
    small_sample: bool

    @classmethod
    def of(
        cls,
        z: Floats,
        axis_rows: Flags,
        scatter_rows: Flags,
        k: int,
        h: int,
        small_sample: bool,
        mass: Floats,
    ) -> WeightedSubspace:
        """Prepare the refit of at most `k` axes."""
        rows = z[axis_rows]
        rows -= rows.mean(axis=0)
        values, vectors = np.linalg.eigh(rows.T @ rows)
        k = min(k, int((values > 1e-14 * values[-1]).sum()))
        return cls(
            z=z,
            leading=vectors[:, : -2 * k - _SPARE_AXES - 1 : -1].copy(),
            axis_rows=axis_rows,
            scatter_rows=scatter_rows,
            mass=mass,
            k=k,
            h=h,
            small_sample=small_sample,
        )

    def __call__(self, prior: Floats) -> tuple[Floats, Floats, Floats]:
        """Return centres (b, r), axes (b, k, r) and their variances (b, k)."""
        z, k, (b, n) = self.z, self.k, prior.shape
        weights = prior * (self.axis_rows * self.mass)
        weights /= weights.sum(axis=1, keepdims=True)
        centers = weights @ z
        reduced = self.leading.T @ z.T
        values, vectors = np.linalg.eigh(
            geometry.covariance_of(geometry.moments_of_each(reduced, weights))
        )
        values, vectors = values[:, : -k - 1 : -1], vectors[..., : -k - 1 : -1].swapaxes(1, 2)
        if len(reduced) < z.shape[1]:
            # One power step brings in the directions beyond those searched.
            scores = vectors @ reduced - vectors @ (centers @ self.leading)[..., None]
            pulled = (scores * weights[:, None]).reshape(b * k, n) @ z
            axes = np.linalg.qr(pulled.reshape(b, k, -1).swapaxes(1, 2))[0].swapaxes(1, 2)
        else:
            axes = vectors @ self.leading.T
        spread = np.sqrt(values.clip(1e-300))[..., None]
        scores = (
            (axes.reshape(b * k, -1) @ z.T).reshape(b, k, n) - axes @ centers[..., None]
        ) / spread
        limit = reweighting_limit(n, k, self.h, self.small_sample)
        moments = np.empty((b, k + 1, k + 1))
        for i, one in enumerate(prior[:, None]):
            kept = retrim(scores[i], 0, one, self.scatter_rows, _CONCENTRATION_STEPS, h=self.h)
            kept = retrim(scores[i], 0, one, kept, 1, limit=limit)
            moments[i] = geometry.moments_of(scores[i], one[0] * kept[0] * self.mass)
        scatter = geometry.covariance_of(moments) * spread * spread.swapaxes(1, 2)
        variances, rotation = np.linalg.eigh(scatter * consistency(LEVEL, k))
        centers += (moments[:, :1, 1:] @ (axes * spread))[:, 0]
        return centers, rotation[..., ::-1].swapaxes(1, 2) @ axes, variances[:, ::-1].clip(0.0)


@dataclass(frozen=True, kw_only=True)
class _EigenvaluesAndLoadings:
    subspace: WeightedSubspace
    order: Ints
    estimate: Floats
    unit: float

    def __call__(self, prior: Floats) -> Floats:
        from scipy.optimize import linear_sum_assignment

        out = _unchanged(self.estimate, prior)
        _, axes, variances = self.subspace(prior.take(self.order, axis=1))
        k = self.subspace.k
        # Close eigenvalues swap places, so match each axis with the one that it is nearest.
        for i, cosines in enumerate(self.estimate[:k, 1:] @ axes.swapaxes(1, 2)):
            own, match = linear_sum_assignment(-(cosines**2))
            out[i, :k, 0] = variances[i, match] * self.unit
            out[i, :k, 1:] = axes[i, match] * np.where(cosines[own, match] < 0, -1.0, 1.0)[:, None]
        return out


def refit_robpca(fit: PCAFit, x: Floats, sample_weight: Floats | None = None) -> Refit:
    """Return the refit with an equation for each component: its eigenvalue, then its loadings."""
    rank = int(np.count_nonzero(fit.eigenvalues))
    if not rank:
        estimate = np.column_stack([fit.eigenvalues, fit.loadings.T])
        return Refit(solve=partial(_unchanged, estimate), estimate=estimate, cells=1, df_resid=1)
    cloud = find_cloud(x, fit.scale)
    order = canonical_order(cloud.lengths, x)[0]
    z, basis = rotated(span_of(cloud, x, order))
    loadings = fit.loadings.T if basis is None else fit.loadings.T @ basis[1:, 1:].T
    estimate = np.column_stack([fit.eigenvalues, loadings])
    mass = np.ones(len(x)) if sample_weight is None else sample_weight[order]
    subspace = WeightedSubspace.of(
        z, fit.axis_rows[order], fit.scatter_rows[order], rank, fit.h, True, mass
    )
    solve = _EigenvaluesAndLoadings(
        subspace=subspace, order=order, estimate=estimate, unit=cloud.spread**2
    )
    return Refit(
        solve=solve,
        estimate=estimate,
        origin=solve(np.ones((1, len(x))))[0],
        cells=z.size,
        df_resid=fit.screening.weights.sum() - 1,
        basis=basis,
    )


def _unchanged(estimate: Floats, prior: Floats) -> Floats:
    return np.repeat(estimate[None], len(prior), axis=0)


def rotated(span: Span) -> tuple[Floats, Floats | None]:
    """Return the rows' coordinates, (n, r), and for wide rows a basis, (1 + r, 1 + p).

    The basis passes a first parameter through. The rest of it is the principal axes, because
    it is saved with the draws and so may not spell out any row.
    """
    z = span.coordinates
    if span.pivots is None:
        return z, None
    rotation = np.linalg.eigh(z.T @ z)[1]
    basis = np.zeros((z.shape[1] + 1, span.width + 1))
    basis[0, 0] = 1.0
    span.expand(rotation.T, out=basis[1:, 1:])
    return z @ rotation, basis
