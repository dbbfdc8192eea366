"""Discriminant PLS: SIMPLS on the classes' dummies, then a linear discriminant of its scores."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.core.cutoffs import chi2_quantile
from robreg.core.geometry import evenly
from robreg.core.records import RESIDUAL
from robreg.kernels.jit import Floats, Ints
from robreg.kernels.linalg import FARTHEST
from robreg.pca.robpca import FLAG_LEVEL
from robreg.pls.cross_validation import FOLDS, MOST_ROWS, Training, training_rows
from robreg.pls.simpls import PLSFit
from robreg.sir.link import discriminant

# The grids on which the likelihood of the labels is maximised.
_GRID = np.linspace(0, 1, 13)
_WRONG_SHARES = 0.001 + 0.4 * _GRID**2
_SHARPNESS = 2 ** (1 - 6 * _GRID[::-1])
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

    is_nested = False

    def _logs(self, x: Floats) -> Floats:
        return x.clip(-FARTHEST, FARTHEST) @ self.class_logs[:, 1:].T + self.class_logs[:, 0]

    def probabilities(self, x: Floats) -> Floats:
        """Return the probability of each class for rows `x`, (m, H)."""
        return special.softmax(self._logs(x) + self.log_sizes, axis=1)

    def diagnose(self, x: Floats, y: Floats | None = None) -> dict[str, Floats]:
        """Do as `PLSFit.diagnose`, for class codes `y`, (m, 1). A class's size does not count."""
        distances = super().diagnose(x)
        if y is not None:
            distances["residual_distance"] = _root_deviances(self._logs(x), y)
        return distances


def dummies(y: Floats) -> Floats:
    """Return a column for each class, (n, H), given codes `y`, (n, 1)."""
    return (y == np.arange(y.max() + 1)).astype(np.float64)


def log_densities(scores: Floats, members: Floats) -> Floats:
    """Return each class's log density as a linear function of the `scores`, (1 + K, H).

    This is Fisher's discriminant with equal priors. `members`, (n, H), has each row's weight in
    the column of its class.
    """
    sizes = members.sum(axis=0)
    codes = members.argmax(axis=1)
    linear = discriminant(scores, codes, members.sum(axis=1) + 1e-300, len(sizes)).linear
    linear[0] = np.where(sizes > 0, linear[0] - np.log(sizes + 1e-300), _IMPOSSIBLE)
    return linear


def with_classifier(
    fit: PLSFit, x: Floats, y: Floats, mass: Floats, groups: Ints | None, rng: np.random.Generator
) -> ClassFit:
    """Add a discriminant to a fit to the dummies of codes `y`, (n, 1), with sample weights `mass`.

    Its log densities are multiplied by the factor, at most 1, under which held-out labels are
    likeliest. A robust fit also estimates the share of wrong labels. It flags a label that is rare
    by chance, or that is probably one of those.
    """
    members, screening = dummies(y), fit.screening
    kept = scored = np.ones(len(x), dtype=bool)
    if screening is not None:  # excluded labels are scored too, or only successes would be left
        kept = screening.weights > 0
        scored = kept | (screening.reasons == RESIDUAL)
    data = training_rows(replace(fit, screening=None), x, members, mass * scored, groups)
    logs = _held_out_logs(data, members[data.rows], kept[data.rows], fit.n_components, rng)
    seen = np.sum(logs * members[data.rows], axis=1) > _IMPOSSIBLE / 2  # the class, in other folds
    rows, logs = data.rows[seen], logs[seen]
    some = evenly(len(rows), MOST_ROWS)
    tempered = _SHARPNESS[:, None, None] * logs[some] + np.log(mass * scored @ members + 1e-300)
    right = np.sum(special.softmax(tempered, axis=2) * members[rows[some]], axis=2)
    shares = _WRONG_SHARES[: 1 if screening is None else None, None, None]
    others = members.shape[1] - 1
    likelihood = np.log((1 - shares) * right + shares * (1 - right) / others) @ mass[rows[some]]
    best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    share = _WRONG_SHARES[best[0]]
    sharpness = min(float(_SHARPNESS[best[1]]), 1.0)

    scores = fit.transform(x[kept])
    weighted = (members * mass[:, None])[kept]
    deviations = scores.std(axis=0)
    linear = sharpness * log_densities(scores / deviations, weighted)
    slopes = linear[1:].T / deviations @ fit.rotations
    found = ClassFit(
        **vars(replace(fit, exact_fit=None)),
        class_logs=np.column_stack([linear[0] - slopes @ fit.center, slopes]),
        log_sizes=np.log(weighted.sum(axis=0)),
        sharpness=sharpness,
    )
    if screening is None:
        return found
    distances = found.diagnose(x, y)
    # A wrong label that was fitted shows only out of sample.
    distances["residual_distance"][rows] = _root_deviances(sharpness * logs, y[rows])
    limit = min(chi2_quantile(FLAG_LEVEL, 1), 2 * np.log(others * (1 - share) / share))
    cutoffs = screening.cutoffs | {"residual_distance": float(limit) ** 0.5}
    return replace(found, screening=replace(screening, cutoffs=cutoffs, diagnostics=distances))


def _held_out_logs(
    data: Training, members: Floats, kept: np.ndarray, k: int, rng: np.random.Generator
) -> Floats:
    """Return the classes' log densities, (m, H), by fits to the `kept` rows of the other folds."""
    folds = data.split(FOLDS, rng)[0]
    logs = np.empty(members.shape)
    for left_out in folds == np.unique(folds)[:, None]:
        fit = data.fit(fitted := kept & ~left_out, k)
        scores = data.z @ fit.rotations.T - fit.rotations @ fit.x_mean
        linear = log_densities(scores, members * (fitted * data.weights)[:, None])
        logs[left_out] = linear[0] + scores[left_out] @ linear[1:]
    return logs


def _root_deviances(logs: Floats, y: Floats) -> Floats:
    """Return the root of twice the log of how much denser the likeliest class is than a row's."""
    own = np.take_along_axis(logs, y.astype(np.int64), axis=1)[:, 0]
    return np.sqrt(2 * (logs.max(axis=1) - own))
