"""The bootstrap's refit of ROBPCA."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import LEVEL, consistency, reweighting_limit
from robreg.estimators.core.row_space import Span, find_cloud, span_of
from robreg.estimators.pca.robpca import PCAFit
from robreg.inference.refits.mcd import retrim, trimmed_moments
from robreg.inference.resampling import Refit
from robreg.inference.row_sums import Products, RowSums, runs_of, sums_of_products
from robreg.kernels.jit import Flags, Floats

_CONCENTRATION_STEPS = 4
# The fit keeps no record of its h-subset, which is found again from the rows that it kept.
_SUBSET_STEPS = 12
# A replicate's axes are sought among some more of the full sample's.
_SPARE_AXES = 10
# A gap between eigenvalues of this many standard errors keeps their axes apart.
_CLEAR_GAP = 6.0


@dataclass(frozen=True, kw_only=True)
class WeightedSubspace:
    """ROBPCA's last steps under random row weights, started from the full sample's solution.

    The published RSIMPLS refits them: its last axis is often noise, which no tilt describes.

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

    @classmethod
    def of(
        cls, z: Floats, axis_rows: Flags, scatter_rows: Flags, k: int, h: int, mass: Floats
    ) -> WeightedSubspace:
        """Prepare the refit of at most `k` axes."""
        rows = z[axis_rows]
        rows -= rows.mean(axis=0)
        values, vectors = np.linalg.eigh(rows.T @ rows)
        k = min(k, int((values > 1e-14 * values[-1]).sum()))
        return cls(
            z=z,
            leading=vectors[:, : -2 * (k + _SPARE_AXES) - 1 : -1].copy(),
            axis_rows=axis_rows,
            scatter_rows=scatter_rows,
            mass=mass,
            k=k,
            h=h,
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
        limit = reweighting_limit(n, k, self.h, small_sample=False)
        moments = np.empty((b, k + 1, k + 1))
        for i, one in enumerate(prior[:, None]):
            kept = retrim(scores[i], 0, one, self.scatter_rows, _CONCENTRATION_STEPS, h=self.h)
            kept = retrim(scores[i], 0, one, kept, 1, limit=limit)
            moments[i] = geometry.moments_of(scores[i], one[0] * kept[0] * self.mass)
        scatter = geometry.covariance_of(moments) * spread * spread.swapaxes(1, 2)
        variances, rotation = np.linalg.eigh(scatter * consistency(LEVEL, k))
        centers += (moments[:, :1, 1:] @ (axes * spread))[:, 0]
        return centers, rotation[..., ::-1].swapaxes(1, 2) @ axes, variances[:, ::-1].clip(0.0)


def refit_robpca(fit: PCAFit, x: Floats, sample_weight: Floats | None = None) -> Refit:
    """Return the refit with an equation for each component: its eigenvalue, then its loadings.

    The subspace tilts with the weights, and the MCD within it is that of the fit's own scores.
    """
    from scipy.optimize import linear_sum_assignment

    n, k = len(x), int(np.count_nonzero(fit.eigenvalues))
    if not k:
        estimate = np.column_stack([fit.eigenvalues, fit.loadings.T])
        return Refit(influence=np.zeros((n, estimate.size)), estimate=estimate, df_resid=1)
    cloud = find_cloud(x, fit.scale)
    z, basis = rotated(span_of(cloud, x, np.arange(n)))
    loadings = fit.loadings.T if basis is None else fit.loadings.T @ basis[1:, 1:].T
    shares = np.where(fit.axis_rows, 1.0 if sample_weight is None else sample_weight, 0.0)
    shares /= shares.sum()
    z -= shares @ z
    values, axes = np.linalg.eigh(sums_of_products(z, shares))
    values, axes = values[::-1].clip(0), axes.T[::-1].copy()
    for (part,) in runs_of(z):
        part[:] = part @ axes.T
    k = min(k, int((values > 1e-14 * values[0]).sum()))
    tilt, spread = tilting(z, values, shares, k), np.sqrt(values[:k, None])
    scores, kept = np.ones((n, 1 + k)), fit.scatter_rows.astype(np.float64)
    scores[:, 1:] = z[:, :k] / spread.T
    members = retrim(scores.T[1:].copy(), 0, np.ones((1, n)), kept, _SUBSET_STEPS, h=fit.h)[0]
    within = trimmed_moments(scores, kept, sample_weight, reweighting_limit(n, k, fit.h), members)
    units = consistency(LEVEL, k) * cloud.spread**2

    def estimates(changes: Floats) -> Floats:
        scatter = geometry.covariance_of(within.estimates(changes[:, tilt.width :]))
        variances, rotation = np.linalg.eigh(scatter * spread * spread.T)
        found = rotation.swapaxes(1, 2) @ tilt.estimates(changes[:, : tilt.width])
        found = (found.reshape(-1, len(axes)) @ axes).reshape(found.shape)
        # Close eigenvalues swap places, so match each axis with the one that it is nearest.
        cosines, each = loadings[:k] @ found.swapaxes(1, 2), np.arange(len(found))[:, None]
        match = np.array([linear_sum_assignment(costs)[1] for costs in -(cosines**2)])
        signs = np.copysign(1, cosines[each, range(k), match])[..., None]
        out = np.zeros((len(found), len(loadings), 1 + len(axes)))
        out[:, :k, 0], out[:, :k, 1:] = variances[each, match] * units, found[each, match] * signs
        return out

    return Refit(
        linearised=RowSums(tilt.sums + within.sums, estimates),
        estimate=np.column_stack([fit.eigenvalues, loadings]),
        df_resid=fit.screening.weights.sum() - 1,
        basis=basis,
    )


def tilting(z: Floats, values: Floats, shares: Floats, k: int) -> RowSums:
    """Linearise the span of the first `k` axes, as the orthonormal basis, (k, r), nearest them.

    `z`, (n, r), is on its principal axes, with variances `values` under the weights `shares`.
    """
    # An axis turns by its new covariance with another over their gap in variance, unless that
    # gap is lost in the noise. The axes up to the last such rival are decomposed anew.
    r, gaps = len(values), values[:k, None] - values
    noise = np.sqrt(values[:k, None] * values * (shares @ shares))
    give = (np.arange(r) >= k) / np.hypot(gaps, noise / 2)
    m = min(int((gaps[-1] < _CLEAR_GAP * noise[-1]).sum()), k + _SPARE_AXES)

    def estimates(changes: Floats) -> Floats:
        tilted = np.eye(k, r) + changes[:, : k * r].reshape(-1, k, r) * give
        if m > k:
            among = np.diag(values[:m]) + changes[:, k * r :].reshape(-1, m, m)
            leading = np.linalg.eigh(among)[1][..., -k:].swapaxes(1, 2)
            left, _, right = np.linalg.svd(leading[..., :k])
            tilted[..., :m] = (left @ right).swapaxes(1, 2) @ leading
        return geometry.factorise(tilted @ tilted.swapaxes(1, 2))[1] @ tilted

    widths = [np.full(k, r), np.full(m * (m > k), m)]
    return RowSums([Products(z, each, shares) for each in widths], estimates)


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
