"""Ridge regression with exact leave-one-out residuals, by which RSIMPLS scores sets of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas, lapack

from robreg.core.row_space import high_median
from robreg.kernels.jit import Flags, Floats, Ints

# In working units, in which a typical row and response have length 1, this is rounding error.
ROUNDING = 1e-6
_PENALTIES = np.geomspace(ROUNDING**2, 1, 13)[:, None]


@dataclass(frozen=True)
class Ridge:
    """How each row looks to ridge regression on the kept rows of the other samples.

    Attributes
    ----------
    residuals : ndarray, (q, n)
    deviations, log_distances : ndarray, (n,)
        The predictive s.d., and the log of the root of the leverage, which is at least 0. Both
        are relative to the median of the kept rows.
    influence : ndarray, (n,)
        Cook's distance, unscaled: how far a row would move the kept rows' fitted values.
    penalty : ndarray, (1, 1)
    """

    residuals: Floats
    deviations: Floats
    log_distances: Floats
    influence: Floats
    penalty: Floats


@dataclass(frozen=True)
class Predictors:
    """The principal components `z`, (r, n), and the squared `remainder` of each row, (n,).

    Each array in `scans`, (samples, m), has the rows of the samples that were measured m times.
    """

    z: Floats
    remainder: Floats
    scans: Sequence[Ints] = ()
    penalties: Floats = field(default_factory=lambda: _PENALTIES)

    def leave_one_out(self, y: Floats, kept: Flags) -> Ridge:
        """Regress `y`, (q, n), at the penalty of least absolute error out of sample.

        A pivoted Cholesky factor makes the components orthogonal, far quicker than eigenvectors.
        """
        share = 1 / np.count_nonzero(kept)
        inside, y = self.z.compress(kept, axis=1), y - (y @ kept * share)[:, None]
        inside -= (center := inside.sum(axis=1, keepdims=True) * share)
        scatter = inside @ inside.T
        scatter.flat[:: len(scatter) + 1] += 1e-14 * scatter.trace() + ROUNDING**4
        factor, pivots, _, _ = lapack.dpstrf(scatter.T, tol=0.0, overwrite_a=1)
        z = self.z[pivots - 1]
        z -= center[pivots - 1]
        z = blas.dtrsm(1.0, factor, z.T, side=1, overwrite_b=1).T
        sizes = factor.diagonal() ** 2
        # The remainder acts as a penalty, without which r + 2 rows could fit exactly by chance.
        penalties = np.maximum(self.penalties, high_median(self.remainder))
        shrinkage = sizes / (sizes + penalties)
        misfits = y[:, None] - (shrinkage * ((y * kept) @ z.T)[:, None]) @ z
        hat = shrinkage @ (squared := z**2) + share
        spare = np.maximum(1 - hat * kept, 1e-12)
        errors, leverages = misfits / spare, hat / spare
        for rows in self.scans:  # the same formulas, for blocks of the hat matrix
            own = z.T[rows]
            blocks = (own * shrinkage[:, None, None]) @ own.swapaxes(1, 2) + share
            inverse = np.linalg.inv(
                (1 + 1e-12) * np.eye(rows.shape[1]) - blocks * kept[rows][:, None]
            )
            errors[..., rows] = np.einsum("psij,qpsj->qpsi", inverse, misfits[..., rows])
            leverages[:, rows] = np.einsum("psij,psji->psi", inverse, blocks)
        best = (np.abs(errors) @ kept).sum(axis=0).argmin()
        squares = (leverages[best] - share).clip(0) + self.remainder / penalties[best]
        typical = max(high_median(squares[kept]), ROUNDING**2)
        deviations = np.sqrt((1 + squares) / (1 + typical))
        log_distances = np.log(np.maximum(squares / typical, 1.0)) / 2
        moves = (shrinkage[best] ** 2 @ squared + share) / (1 + squares) ** 2
        influence = (errors[:, best] ** 2).sum(axis=0) * moves
        return Ridge(errors[:, best], deviations, log_distances, influence, self.penalties[[best]])
