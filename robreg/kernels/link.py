"""A link that is a plane plus cubed distances from knots, and a Gauss-Newton step through it."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, kernel
from robreg.kernels.linalg import add_moments

_BLOCK = 240


@kernel
def link_values(indices: Floats, knots: Floats, coefficients: Floats, out: Floats) -> None:
    """Fill `out`, (n,), with the link at `indices`, (K, n).

    `coefficients` are a constant, K slopes, and one for each of the `knots`, (m, K).
    """
    k, n = indices.shape
    squares = np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        size, offset = np.uint64(min(_BLOCK, n - start)), np.uint64(start)
        for i in range(size):
            out[offset + i] = coefficients[0]
        for a in range(k):
            slope = coefficients[1 + a]
            for i in range(size):
                out[offset + i] += slope * indices[a, offset + i]
        for j in range(len(knots)):
            for i in range(size):
                squares[i] = 0.0
            for a in range(k):
                knot = knots[j, a]
                for i in range(size):
                    squares[i] += (indices[a, offset + i] - knot) ** 2
            factor = coefficients[1 + k + j]
            for i in range(size):
                out[offset + i] += factor * squares[i] * np.sqrt(squares[i])


@kernel
def fill_design(
    z: Floats,
    center: Floats,
    indices: Floats,
    knots: Floats,
    coefficients: Floats,
    start: int,
    design: Floats,
) -> None:
    """Fill `design` for the observations from `start` on, as many as fit.

    Its rows are the K indices, the link's slope in each times the p centred predictors, the m
    cubed distances, and the response, which is the last row of `z`, (p + 1, n).
    """
    (k, n), p = indices.shape, len(z) - 1
    size, offset = np.uint64(min(design.shape[1], n - start)), np.uint64(start)
    slopes, lengths = np.empty((k, design.shape[1])), np.empty(design.shape[1])
    for a in range(k):
        for i in range(size):
            design[a, i], slopes[a, i] = indices[a, offset + i], coefficients[1 + a]
    for j in range(len(knots)):
        row, factor = k + k * p + j, 3 * coefficients[1 + k + j]
        for i in range(size):
            lengths[i] = 0.0
        for a in range(k):
            knot = knots[j, a]
            for i in range(size):
                lengths[i] += (design[a, i] - knot) ** 2
        for i in range(size):
            length = np.sqrt(lengths[i])
            design[row, i], lengths[i] = length * lengths[i], length
        for a in range(k):
            knot = knots[j, a]
            for i in range(size):
                slopes[a, i] += factor * lengths[i] * (design[a, i] - knot)
    for a in range(k):
        for j in range(p):
            row, middle = k + a * p + j, center[j]
            for i in range(size):
                design[row, i] = slopes[a, i] * (z[j, offset + i] - middle)
    last = len(design) - 1
    for i in range(size):
        design[last, i] = z[p, offset + i]


@kernel
def add_design_moments(
    z: Floats,
    center: Floats,
    indices: Floats,
    knots: Floats,
    coefficients: Floats,
    weights: Floats,
    moments: Floats,
) -> None:
    """Add the weighted moments of a constant and the rows of `fill_design` to `moments`."""
    n = len(weights)
    size = -(-n // -(-n // _BLOCK))
    design, part = np.zeros((len(moments) - 1, size)), np.empty(size)
    for start in range(0, n, size):
        for i in range(size):
            part[i] = weights[start + i] if start + i < n else 0.0
        fill_design(z, center, indices, knots, coefficients, start, design)
        add_moments(design, part, moments)
