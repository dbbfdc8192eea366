"""The influence of each row on the MCD, with the rows that it keeps held fixed."""

from __future__ import annotations

import numpy as np

from robreg.core.cutoffs import LEVEL, consistency
from robreg.covariance.mcd import MCDFit
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Floats


def linearise_mcd(fit: MCDFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise an equation for each column: its location, then its row of the scatter."""
    (n, p), kept = x.shape, fit.screening.weights
    mass = kept if sample_weight is None else kept * sample_weight
    shares, factor = mass / mass.sum(), consistency(LEVEL, p)

    def influence(rows: slice) -> Floats:
        centred = np.where(kept[rows, None] > 0, x[rows] - fit.location, 0.0)[..., None]
        products = factor * centred * centred.swapaxes(1, 2) - fit.scatter
        return np.dstack([centred, products]).reshape(len(centred), -1) * shares[rows, None]

    return Linearisation(
        influence=Blockwise(influence, (n, p * (1 + p))),
        estimate=np.column_stack([fit.location, fit.scatter]),
        df_resid=kept.sum() - 1,
        complete=False,
    )
