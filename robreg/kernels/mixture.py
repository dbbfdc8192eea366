"""The steps of the EM algorithm for a mixture of sound and wrong responses."""

from __future__ import annotations

from math import gamma

import numpy as np

from robreg.kernels.jit import Floats, inner, kernel

# Sound errors follow Student's t. With an odd number of degrees of freedom it needs no logarithm.
_DF = 9
_DENSITY_AT_ZERO = gamma((_DF + 1) / 2) / gamma(_DF / 2) / (np.pi * _DF) ** 0.5
_INFORMATION_OF_LOG_SCALE = 2 * _DF / (_DF + 3)


@kernel
def t_density(residuals: Floats, scales: Floats, out: Floats) -> None:
    """Fill `out` with the density of the `residuals` at their `scales`; all are (n,)."""
    for i in range(len(out)):
        nearness = 1 / (1 + (residuals[i] / scales[i]) ** 2 / _DF)
        out[i] = _DENSITY_AT_ZERO / scales[i] * nearness ** ((_DF + 1) // 2)


@kernel
def update_scale(
    residuals: Floats, scales: Floats, sound: Floats, feature: Floats, prior: Floats, line: Floats
) -> None:
    """Improve the `line` of the log scale on a `feature`, given each row's chance to be `sound`."""
    scores, weights = np.empty(len(sound)), np.empty(len(sound))
    for i in range(len(sound)):
        square = (residuals[i] / scales[i]) ** 2
        scores[i] = sound[i] * ((_DF + 1) * square / (_DF + square) - 1)
        weights[i] = sound[i] * _INFORMATION_OF_LOG_SCALE
    _scoring_step(feature, scores, weights, prior, line)


@kernel
def classify(
    densities: Floats, feature: Floats, prior: Floats, line: Floats, update: bool, out: Floats
) -> None:
    """Take the E-step, and if asked `update` the `line` of a fault's log odds on a `feature`.

    `densities`, (3, n), are those of a sound response, an unrelated one and a shifted one.
    `out`, (3, n), gets the likelihood if sound, that if wrong, and the chance of being sound.
    """
    scores, weights = np.empty(len(feature)), np.empty(len(feature))
    for i in range(len(feature)):
        chance = 1 / (1 + np.exp(-line[0] - line[1] * feature[i]))
        sound, unrelated = (1 - chance) * densities[0, i] + 1e-300, chance * densities[1, i]
        total = sound + unrelated + densities[2, i]
        out[0, i], out[1, i], out[2, i] = sound, unrelated + densities[2, i], sound / total
        scores[i] = (unrelated * (1 - chance) - sound * chance) / total
        weights[i] = chance * (1 - chance)
    if update:
        _scoring_step(feature, scores, weights, prior, line)


@inner
def _scoring_step(
    feature: Floats, scores: Floats, weights: Floats, prior: Floats, line: Floats
) -> None:
    """Move an intercept and slope by Fisher scoring. `prior` has their means, then precisions."""
    first, second = prior[1, 0] * (prior[0, 0] - line[0]), prior[1, 1] * (prior[0, 1] - line[1])
    total, cross, squares = prior[1, 0] + 1e-9, 0.0, prior[1, 1]
    for i in range(len(feature)):
        first, second = first + scores[i], second + scores[i] * feature[i]
        total, cross = total + weights[i], cross + weights[i] * feature[i]
        squares += weights[i] * feature[i] ** 2
    along, across = squares * first - cross * second, total * second - cross * first
    divisor = max(total * squares - cross**2, abs(along), abs(across))  # no step exceeds 1
    line[0] += along / divisor
    line[1] += across / divisor
