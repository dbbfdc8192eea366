"""Discriminant PLS: SIMPLS on the classes' dummies, then a linear discriminant of its scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.core.cutoffs import chi2_quantile
from robreg.core.geometry import evenly
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.linalg import FARTHEST
from robreg.pls.simpls import Components, PLSFit
from robreg.sir.diagnostics import FLAG_LEVEL, deviances
from robreg.sir.link import discriminant

# The grids on which the likelihood of the labels is searched.
WRONG_SHARES = np.array([0.001, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4])
_SHARPNESS = 2.0 ** np.arange(-5, 1.1, 0.5)
_MOST_ROWS = 2000
_IMPOSSIBLE = -1e100


@dataclass(frozen=True, kw_only=True)
class ClassFit(PLSFit):
    """A fit to the dummies of H classes. A row's residual distance is the root of its deviance.

    Attributes
    ----------
    class_logs : ndarray, (H, 1 + p)
        Each class's log density, up to a term that they share.
    log_sizes : ndarray, (H,)
    sharpness : float
        What the discriminant's log densities were multiplied by, to hold out of sample.
    """

    class_logs: Floats
    log_sizes: Floats
    sharpness: float

    def probabilities(self, x: Floats) -> Floats:
        """Return the probability of each class for rows `x`, (m, H)."""
        logs = x.clip(-FARTHEST, FARTHEST) @ self.class_logs[:, 1:].T + self.class_logs[:, 0]
        return np.asarray(special.softmax(logs + self.log_sizes, axis=1))

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Do as `PLSFit.diagnose`, for class codes `y`, (m, 1). A class's size does not count."""
        found = super().diagnose(x)
        if y is not None:
            z, codes = x.clip(-FARTHEST, FARTHEST).T, np.arange(float(len(self.log_sizes)))
            found["residual_distance"] = np.sqrt(deviances(z, y[:, 0], self.class_logs, codes))
        return found


def dummies(y: Floats) -> Floats:
    """Return a column for each class, (n, H), given codes `y`, (n, 1)."""
    return (y == np.arange(y.max() + 1)).astype(np.float64)


def with_classes(
    fit: PLSFit, x: Floats, y: Floats, weights: Floats, share: float, sharpness: float
) -> ClassFit:
    """Add the discriminant of rows `x` with codes `y`, (n, 1), and judge the labels by it.

    A label is flagged if it is rare by chance, or, when a `share` are wrong, probably one of them.
    """
    kept = weights > 0
    scores, codes = fit.transform(x[kept]), y[kept, 0].astype(int)
    spread = scores.std(axis=0)
    linear = sharpness * _log_densities(scores / spread, codes, weights[kept])
    slopes = (linear[1:].T / spread) @ fit.x_weights.T / (1.0 if fit.scale is None else fit.scale)
    found = ClassFit(
        **vars(replace(fit, exact_fit=None)),
        class_logs=np.column_stack([linear[0] - slopes @ fit.center, slopes]),
        log_sizes=np.log(np.bincount(codes, weights[kept])),
        sharpness=sharpness,
    )
    if fit.screening is None:
        return found
    limit = min(chi2_quantile(FLAG_LEVEL, 1), 2 * np.log((len(slopes) - 1) * (1 - share) / share))
    cutoffs = fit.screening.cutoffs | {"residual_distance": limit**0.5}
    screening = replace(fit.screening, cutoffs=cutoffs, diagnostics=found.diagnose(x, y))
    return replace(found, screening=screening)


def _log_densities(scores: Floats, codes: Ints, weights: Floats) -> Floats:
    """Return the discriminant without the classes' sizes, (1 + K, H)."""
    sizes = np.bincount(codes, weights)
    linear = discriminant(scores, codes, weights, len(sizes)).linear
    linear[0] = np.where(sizes > 0, linear[0] - np.log(sizes + 1e-300), _IMPOSSIBLE)
    return linear


def held_out_logs(
    parts: Components, z: Floats, codes: Ints, folds: Ints, weights: Floats, ks: Sequence[int]
) -> Floats:
    """Return the log densities of rows `z` for each of `ks`, (len(ks), n, H), out of sample.

    `parts` are the fits under the `weights`, (F, n), that leave out each fold.
    """
    logs = np.zeros((len(ks), len(z), codes.max() + 1))
    for fold in np.flatnonzero(weights.any(axis=1)):
        rotations, inside = parts.rotations[fold].T, folds == fold
        scores = z @ rotations - parts.x_mean[fold] @ rotations
        for i, k in enumerate(ks):
            linear = _log_densities(scores[:, :k], codes, weights[fold])
            logs[i, inside] = linear[0] + scores[inside, :k] @ linear[1:]
    return np.asarray(logs - logs.max(axis=2, keepdims=True))


def likeliest(
    logs: Floats, codes: Ints, weights: Floats, shares: Floats
) -> tuple[float, float, int]:
    """Return the share of wrong labels, sharpness and position in `logs` that fit `codes` best."""
    sizes = np.log(np.bincount(codes, weights) + 1e-300)
    rows = np.flatnonzero((weights > 0) & judged(logs[0], codes))
    rows = rows[evenly(len(rows), _MOST_ROWS)] if len(rows) else rows
    tempered = _SHARPNESS[:, None, None, None] * logs[:, rows] + sizes
    right, wrong = _chances(tempered, codes[rows], shares[:, None, None, None])
    likelihood = np.log(right + wrong) @ weights[rows]
    share, sharpness, best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return float(shares[share]), float(_SHARPNESS[sharpness]), int(best)


def judged(logs: Floats, codes: Ints) -> Flags:
    """Return the rows whose class has members outside their fold."""
    return np.asarray(logs[np.arange(len(codes)), codes] > _IMPOSSIBLE / 2)


def _chances(logs: Floats, codes: Ints, share: Floats | float) -> tuple[Floats, Floats]:
    """Return the chance that each row got its label rightly, and that it got it wrongly."""
    own = special.softmax(logs, axis=-1)[..., np.arange(len(codes)), codes]
    return (1 - share) * own, share * (1 - own) / (logs.shape[-1] - 1)
