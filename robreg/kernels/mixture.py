"""The loops of the search for rows in RSIMPLS: EM for a mixture, and leaving out replicates."""

from __future__ import annotations

from math import gamma
from typing import Any

import numpy as np

from robreg.kernels.jit import Flags, Floats, Ints, inner, kernel

# Sound errors follow Student's t. With an odd number of degrees of freedom it needs no logarithm.
_DF = 9
_DENSITY_AT_ZERO = gamma((_DF + 1) / 2) / gamma(_DF / 2) / (np.pi * _DF) ** 0.5
_INFORMATION_OF_LOG_SCALE = 2 * _DF / (_DF + 3)


@inner
def t_density(residuals: Any, scales: Any) -> Any:
    """Return the density of sound errors at their scales; for numbers or for arrays."""
    return _DENSITY_AT_ZERO / scales / (1 + (residuals / scales) ** 2 / _DF) ** ((_DF + 1) // 2)


@kernel
def fit_mixture(
    log_distances: Floats,
    priors: Floats,
    lines: Floats,
    likelihoods: Floats,
    densities: Floats,
    errors: Floats,
    floor: float,
    steps: int,
) -> None:
    """Fit the log odds of a wrong response, and the log scale of the errors, by EM.

    Parameters
    ----------
    log_distances : (n,)
        The covariate of the log odds.
    priors : (2, 2, 2)
        For each line, the means of its intercept and slope, and then their precisions.
    lines : (2, 2)
        The intercept and slope of the log odds, and those of the log factor. Updated.
    likelihoods : (2, n)
        Filled with the joint density of each response and its being sound, and being wrong.
    densities : (3, n)
        Those of a sound response, an unrelated one and a shifted one.
    errors : (3, n), or (3, 0) to take the first density as given
        The residuals, their scales, and the covariate of the log of the scales' factor.
    floor : float
        The least scale.
    steps : int
        The number of E-steps. An M-step, by one step of Fisher scoring, lies between each two.
    """
    n = len(log_distances)
    scores, information = np.zeros((2, n)), np.zeros((2, n))
    for step in range(steps):
        if step:
            _scoring_step(log_distances, scores[0], information[0], priors[0], lines[0])
            _scoring_step(errors[2], scores[1], information[1], priors[1], lines[1])
        for i in range(n):
            density, square = densities[0, i], 0.0
            if errors.size:
                scale = max(errors[1, i] * np.exp(lines[1, 0] + lines[1, 1] * errors[2, i]), floor)
                density, square = t_density(errors[0, i], scale), (errors[0, i] / scale) ** 2
            chance = 1 / (1 + np.exp(-lines[0, 0] - lines[0, 1] * log_distances[i]))
            sound, unrelated = (1 - chance) * density + 1e-300, chance * densities[1, i]
            likelihoods[0, i], likelihoods[1, i] = sound, unrelated + densities[2, i]
            total = sound + likelihoods[1, i]
            scores[0, i] = (unrelated * (1 - chance) - sound * chance) / total
            information[0, i] = chance * (1 - chance)
            scores[1, i] = sound / total * ((_DF + 1) * square / (_DF + square) - 1)
            information[1, i] = sound / total * _INFORMATION_OF_LOG_SCALE


@inner
def _scoring_step(
    covariate: Floats, scores: Floats, information: Floats, prior: Floats, line: Floats
) -> None:
    """Move an intercept and slope by Fisher scoring, each by at most 1."""
    first, second = prior[1, 0] * (prior[0, 0] - line[0]), prior[1, 1] * (prior[0, 1] - line[1])
    total, cross, squares = prior[1, 0] + 1e-9, 0.0, prior[1, 1]
    for i, value in enumerate(covariate):
        first, second = first + scores[i], second + scores[i] * value
        total, cross = total + information[i], cross + information[i] * value
        squares += information[i] * value**2
    along, across = squares * first - cross * second, total * second - cross * first
    divisor = max(total * squares - cross**2, abs(along), abs(across))
    line[0] += along / divisor
    line[1] += across / divisor


@kernel
def leave_out_samples(
    basis: Floats, shrinkage: Floats, kept: Flags, samples: Ints, fitted: Floats, out: Floats
) -> None:
    """Fill `out` with leverages and residuals in the fits that lack each row's whole sample.

    Leaving out row j adds H_ij e_j / (1 - H_jj) to each residual e_i, and does the same to each
    column of the hat matrix H. That is done for one row of the sample after another.

    Parameters
    ----------
    basis : (r, n)
    shrinkage : (P, r)
        For each of P penalties, H is ``basis.T * shrinkage @ basis``, plus the intercept's share.
    kept : (n,)
    samples : (s, m)
        The rows of samples that were measured m times.
    fitted, out : (1 + q, P, n)
        The diagonal of H, and then the residuals.
    """
    m, share = samples.shape[1], 1 / np.count_nonzero(kept)
    block = np.empty((m, m + len(fitted)))
    for rows in samples:
        for p, factors in enumerate(shrinkage):
            for a, i in enumerate(rows):
                for b in range(a + 1):
                    total = share
                    for k, factor in enumerate(factors):
                        total += factor * basis[k, i] * basis[k, rows[b]]
                    block[a, b] = block[b, a] = total
                for c in range(len(fitted)):
                    block[a, m + c] = fitted[c, p, i]
            for j in range(m):
                step = kept[rows[j]] / max(1 - block[j, j], 1e-12)
                for a in range(j + 1, j + 1 + m):  # row j is needed for the others, so comes last
                    multiple = step * block[a % m, j]
                    for c in range(block.shape[1]):
                        block[a % m, c] += multiple * block[j, c]
            for a, i in enumerate(rows):
                for c in range(len(fitted)):
                    out[c, p, i] = block[a, m + c if c else a]
