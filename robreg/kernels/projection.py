"""Passes over a table's rows, (n, p): centring them, and projecting them on a subspace."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, kernel

# Centred values stop here, so that their squares stay finite.
FARTHEST = 1e120
# Less than this share of a row's squared length is rounding error.
_ROUNDING = 1e-20


@kernel
def add_centred(x: Floats, center: Floats, rows: Ints, total: Floats) -> None:
    """Add `rows` of ``x - center`` to `total`, (p,)."""
    for i in rows:
        for j in range(len(total)):
            total[j] += min(max(x[i, j] - center[j], -FARTHEST), FARTHEST)


@kernel
def lengths(x: Floats, center: Floats, metric: Floats, out: Floats) -> None:
    """Fill `out`, (n,), with the length of each row of ``(x - center) * metric``."""
    for i in range(len(x)):
        total = 0.0
        for j in range(len(center)):
            value = (x[i, j] - center[j]) * metric[j]
            total += value * value
        if total > FARTHEST:  # rare, and bounding every value would be slow
            total = 0.0
            for j in range(len(center)):
                value = min(max(x[i, j] - center[j], -FARTHEST), FARTHEST) * metric[j]
                total += value * value
        out[i] = np.sqrt(total)


@kernel
def gather(
    x: Floats, center: Floats, factor: Floats, shrink: Floats, rows: Ints, first: int, out: Floats
) -> None:
    """Fill `out`, (m, w), with `rows` of ``x - center`` from column `first` on.

    Columns are multiplied by `factor`, (p,), and rows by `shrink`, (m,).
    """
    offset = np.uint64(first)
    for at in range(len(rows)):
        i = rows[at]
        for column in range(np.uint64(out.shape[1])):
            j = offset + column
            value = min(max(x[i, j] - center[j], -FARTHEST), FARTHEST)
            out[at, column] = value * (factor[j] * shrink[at])


@kernel
def add_scatter_times(x: Floats, center: Floats, rows: Ints, vector: Floats, out: Floats) -> None:
    """Add to `out`, (p,), the scatter of `rows` about their mean `center`, times `vector`."""
    for i in rows:
        score = 0.0
        for j in range(len(out)):
            score += (x[i, j] - center[j]) * vector[j]
        for j in range(len(out)):
            out[j] += score * x[i, j]


@kernel
def inner_products(few: Floats, many: Floats, out: Floats) -> None:
    """Fill `out`, (b, m), with ``few @ many.T``.

    BLAS first repacks `many`, which takes longer than the products if b is small.
    """
    b, m = out.shape
    # Twelve sums and their factors fill the 16 vector registers of AVX2.
    for i0 in range(0, m, 4):
        i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
        for f in range(0, b, 3):
            g, h = min(f + 1, b - 1), min(f + 2, b - 1)
            f0 = f1 = f2 = f3 = g0 = g1 = g2 = g3 = h0 = h1 = h2 = h3 = 0.0
            for j in range(few.shape[1]):
                x0, x1, x2, x3 = many[i0, j], many[i1, j], many[i2, j], many[i3, j]
                u, v, w = few[f, j], few[g, j], few[h, j]
                f0, f1, f2, f3 = f0 + u * x0, f1 + u * x1, f2 + u * x2, f3 + u * x3
                g0, g1, g2, g3 = g0 + v * x0, g1 + v * x1, g2 + v * x2, g3 + v * x3
                h0, h1, h2, h3 = h0 + w * x0, h1 + w * x1, h2 + w * x2, h3 + w * x3
            out[f, i0], out[f, i1], out[f, i2], out[f, i3] = f0, f1, f2, f3
            out[g, i0], out[g, i1], out[g, i2], out[g, i3] = g0, g1, g2, g3
            out[h, i0], out[h, i1], out[h, i2], out[h, i3] = h0, h1, h2, h3


@kernel
def centre_gram(gram: Floats, rows: Ints, means: Floats, out: Floats) -> None:
    """Fill `out`, (m, m), with the inner products of `rows` about their mean.

    `gram`, (n, n), has those of all rows, and `means`, (m,), those of `rows` with their mean.
    """
    middle = 0.0
    for mean in means:
        middle += mean / len(rows)
    for a in range(len(rows)):
        i, shift = rows[a], means[a] - middle
        for b in range(len(rows)):
            out[a, b] = gram[i, np.uint64(rows[b])] - means[b] - shift


@kernel
def project(
    x: Floats,
    models: Ints,
    centers: Floats,
    rotations: Floats,
    loadings: Floats,
    metric: Floats,
    scores: Floats,
    distances: Floats,
) -> None:
    """Find each row's scores in a subspace, and its distance from it.

    Parameters
    ----------
    x : (n, p)
    models : (n,), or (1,) for one model throughout
        Which of the b subspaces each row is to use.
    centers : (b, p)
    rotations, loadings : (b, k, p)
        Centred rows times rotations are scores; scores times loadings are projections.
    metric : (p,)
        What each column is multiplied by in a distance.
    scores : (n, k)
    distances : (n,)
        Both filled.
    """
    n, p = x.shape
    left = np.empty(p)
    for i in range(n):
        b = models[min(i, len(models) - 1)]
        whole = 0.0
        for j in range(p):
            value = min(max(x[i, j] - centers[b, j], -FARTHEST), FARTHEST)
            left[j] = value
            whole += (value * metric[j]) * (value * metric[j])
        for a in range(rotations.shape[1]):
            score = 0.0
            for j in range(p):
                score += left[j] * rotations[b, a, j]
            for j in range(p):
                left[j] -= score * loadings[b, a, j]
            scores[i, a] = score
        part = 0.0
        for j in range(p):
            part += (left[j] * metric[j]) * (left[j] * metric[j])
        distances[i] = 0.0 if part < _ROUNDING * whole else np.sqrt(part)
