"""The mixture of sound and wrong responses by which robust PLS judges its rows."""

from __future__ import annotations

from math import gamma

import numpy as np

from robreg.kernels.jit import Floats, kernel

# Sound errors follow Student's t. With an odd number of degrees of freedom it needs no logarithm.
_DF = 9
_DENSITY_AT_ZERO = gamma((_DF + 1) / 2) / gamma(_DF / 2) / (np.pi * _DF) ** 0.5
_INFORMATION = 2 * _DF / (_DF + 3)
# So many features explain the log of the errors' size, and the others the log odds of a fault.
_SIZE_FEATURES = 3
_SWEEPS = 8


@kernel
def weigh_rows(
    squares: Floats,
    wrong: Floats,
    features: Floats,
    least: float,
    largest: Floats,
    priors: Floats,
    steps: int,
    effects: Floats,
    sound: Floats,
) -> None:
    """Take `steps` of the EM algorithm, and find each row's chance of being sound.

    Parameters
    ----------
    squares : (n,)
        The squared residuals.
    wrong : (n,)
        The density of each response if it is wrong. If it is negative, the row takes no part.
    features : (f, n)
    least, largest : float and (n,)
        The bounds on the errors' size.
    priors : (3, f)
        Each effect's prior mean, prior precision and greatest value.
    effects : (f,)
        Updated.
    sound : (n,)
        Updated. The first of the steps takes it as it comes.
    """
    f, n = features.shape
    gradient, information = np.empty(f), np.empty((f, f))
    for step in range(steps + 1):
        for j in range(f):
            gradient[j] = priors[1, j] * (priors[0, j] - effects[j])
            for k in range(f):
                information[j, k] = priors[1, j] if j == k else 0.0
        for i in range(n):
            if wrong[i] < 0:
                sound[i] = 0.0
                continue
            log_size = log_odds = 0.0
            for j in range(f):
                term = effects[j] * features[j, i]
                log_size += term if j < _SIZE_FEATURES else 0.0
                log_odds += 0.0 if j < _SIZE_FEATURES else term
            inverse = 1 / max(min(np.exp(log_size), largest[i]), least)
            odds = np.exp(min(log_odds, 30.0))
            nearness = 1 / (1 + squares[i] * inverse * inverse / _DF)
            if step or not steps:
                density = _DENSITY_AT_ZERO * inverse * nearness ** ((_DF + 1) // 2)
                sound[i] = density / (density + odds * wrong[i] + 1e-300)
            chance = odds / (1 + odds)
            for j in range(f if step < steps else 0):
                first, score, weight = _SIZE_FEATURES, 1 - sound[i] - chance, chance * (1 - chance)
                if j < _SIZE_FEATURES:
                    first, score = 0, sound[i] * (_DF - (_DF + 1) * nearness)
                    weight = sound[i] * _INFORMATION
                gradient[j] += score * features[j, i]
                for k in range(first, j + 1):
                    information[j, k] += weight * features[j, i] * features[k, i]
        # A scoring step by Gauss-Seidel sweeps, which can respect the bounds.
        for _ in range(_SWEEPS if step < steps else 0):
            for j in range(f):
                change = max(min(gradient[j] / (information[j, j] + 1e-9), 1.0), -1.0)
                change = min(change, priors[2, j] - effects[j])
                effects[j] += change
                for k in range(f):
                    gradient[k] -= information[max(j, k), min(j, k)] * change
