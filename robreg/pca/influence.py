"""The influence of each row on ROBPCA, with the rows that it keeps held fixed."""

from __future__ import annotations

import numpy as np

from robreg.core.principal_axes import Decomposer
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Floats
from robreg.pca.robpca import PCAFit

# The loadings turn mostly toward the next few axes. The refits supply their turn toward the rest.
_FURTHER_AXES = 30


def linearise_robpca(fit: PCAFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise an equation for each component: its eigenvalue, then its loadings.

    As in classical PCA, a row turns one axis toward another by the product of its two scores,
    over the gap between the two eigenvalues.
    """
    (n, p), k, kept = x.shape, fit.n_components, fit.axis_rows
    z = np.where((kept | fit.scatter_rows)[:, None], x - fit.location, 0.0)
    z /= 1.0 if fit.scale is None else fit.scale
    scores = z @ fit.loadings
    z -= scores @ fit.loadings.T
    further = Decomposer(z).axes(kept, min(_FURTHER_AXES, p - k)).vectors
    scores = np.hstack([scores, z @ further.T])
    # Some rows gave the subspace, and others the scatter within it.
    shares = np.where(np.arange(scores.shape[1]) < k, fit.scatter_rows[:, None], kept[:, None])
    shares = shares * (1.0 if sample_weight is None else sample_weight[:, None])
    shares /= shares.sum(axis=0)
    own, other = (shares.T @ scores[:, :k] ** 2).T, np.sum(shares * scores**2, axis=0)
    # A gap that is lost in its own sampling error cannot turn an axis by more than a radian or so.
    gaps, noise = own - other, own * other * np.sum(shares**2, axis=0)
    turns = np.divide(gaps, gaps**2 + noise, out=np.zeros_like(gaps), where=noise > 0)
    factors = fit.eigenvalues / np.where(other[:k] > 0, other[:k], 1.0)

    def influence(rows: slice) -> Floats:
        leading = scores[rows, :k]
        of_values = (factors * leading**2 - fit.eigenvalues) * shares[rows, :k]
        of_axes = leading[..., None] * (scores[rows] * shares[rows])[:, None] * turns
        return np.dstack([of_values, of_axes]).reshape(len(leading), -1)

    basis = np.pad(np.vstack([fit.loadings.T, further]), [(1, 0), (1, 0)])
    basis[0, 0] = 1.0
    return Linearisation(
        influence=Blockwise(influence, (n, k * len(basis))),
        estimate=np.column_stack([fit.eigenvalues, fit.loadings.T]),
        df_resid=fit.screening.weights.sum() - 1,
        basis=basis,
        complete=False,
    )


def matched_components(fit: PCAFit, other: PCAFit) -> Floats:
    """Return the first K eigenvalues and axes of `other`, (K, 1 + p), with the signs of `fit`."""
    values, axes = other.eigenvalues[: fit.n_components], other.loadings.T[: fit.n_components]
    signs = np.copysign(1, np.sum(fit.loadings.T * axes, axis=1, keepdims=True))
    return np.column_stack([values, axes * signs])
