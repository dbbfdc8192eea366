"""Finding the spikes in rows, and filling them and the missing cells from the other cells.

Arguments that are not described are the fields of `robreg.robust.cells.Cleaner`.
"""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Flags, Floats, Ints, inner, kernel
from robreg.kernels.linalg import dot
from robreg.kernels.order import LARGEST, kth_smallest

# Of the cells in a window about a spike, at most two, itself included, reach a sixth of its
# height. A peak that is two columns wide at half height has more.
WINDOW = 7
_ISOLATION = 6.0


@inner
def _is_suspect(row: Floats, center: Floats, curve: Ints, limits: Floats) -> bool:
    """Return whether a row has NaN or a large second difference. Most need no closer look."""
    count = 0
    for value in row:
        count += np.isnan(value)
    if len(curve):
        last, second = np.uint64(curve[0]), curve[1]
        before, here = row[second] - center[second], row[last] - center[last]
        for at in range(len(curve) - 1):
            column = np.uint64(curve[at + 1])
            after = row[column] - center[column]
            count += abs(here - (before + after) / 2) > limits[last]
            before, here, last = here, after, column
        count += abs(here - before) > limits[last]
    return count > 0


@kernel
def mend(
    x: Floats,
    center: Floats,
    scale: Floats,
    curve: Ints,
    limits: Floats,
    vectors: Floats,
    ridge: Floats,
    gaps: Flags,
    values: Floats,
) -> None:
    """Mark the spikes and missing cells of `x`, (n, p), in `gaps`.

    What should stand in them goes to `values`, (n, p).
    """
    p = len(center)
    centred, residuals = np.empty(p), np.empty(p)
    regular, curved = np.empty(p, np.int64), np.empty(p, np.bool_)
    for i in range(len(x)):
        if not _is_suspect(x[i], center, curve, limits):
            continue
        gap, missing = gaps[i], 0
        for j in range(p):
            centred[j] = residuals[j] = x[i, j] - center[j]
            gap[j] = curved[j] = np.isnan(x[i, j])
            missing += gap[j]
        if not missing:  # the components explain a real peak that other rows have too
            fitted = _regress(centred, gap, scale, vectors, ridge)
            if not _is_suspect(centred, fitted, curve, limits):
                continue
        # Look in the row as it is; then in its residuals from a fit that ignores all large second
        # differences, lest a spike attract it. The last fit uses all regular cells.
        for ignored in (curved, gap):
            found = True
            while found:
                size = 0
                for j in curve:
                    regular[size] = j
                    size += not gap[j]
                found = _mark_spikes(residuals, scale, limits, regular[:size], gap, curved)
            fitted = _regress(centred, ignored, scale, vectors, ridge)
            for j in range(p):
                residuals[j], values[i, j] = centred[j] - fitted[j], center[j] + fitted[j]
        _interpolate(residuals, curve, regular[:size], gap, values[i])


@inner
def _mark_spikes(
    row: Floats, scale: Floats, limits: Floats, regular: Ints, gap: Flags, curved: Flags
) -> bool:
    """Mark in `gap` the `regular` cells that are tall and isolated, and say if there are any.

    All that have a large second difference are marked in `curved`.
    """
    size, found, noise = len(regular), False, 0.0
    if size < WINDOW:
        return False
    differences, window, work = np.empty(size), np.empty(WINDOW), np.empty(size)
    for at, j in enumerate(regular):
        before, after = regular[abs(at - 1)], regular[size - 1 - abs(size - 2 - at)]
        differences[at] = abs(row[j] - (row[before] + row[after]) / 2) / scale[j]
    for at, j in enumerate(regular):
        # Each of two adjacent spikes has a second difference of half its height.
        if not differences[at] * scale[j] > limits[j] / 2:
            continue
        first = min(max(at - WINDOW // 2, 0), size - WINDOW)
        for step in range(WINDOW):
            window[step] = row[regular[first + step]]
        median, tall_cells = kth_smallest(window, WINDOW // 2, work), 0
        height, curved[j] = abs(row[j] - median), True
        for value in window:
            tall_cells += abs(value - median) * _ISOLATION > height
        if tall_cells <= 2:
            noise = noise or max(kth_smallest(differences, 3 * size // 4, work), 1.0)
            gap[j] = height > noise * limits[j]
            found |= gap[j]
    return found


@inner
def _regress(row: Floats, gap: Flags, scale: Floats, vectors: Floats, ridge: Floats) -> Floats:
    """Return the ridge regression of a centred row on `vectors`, from its cells outside `gap`."""
    k, p = vectors.shape
    system, scaled, fitted = np.zeros((k + 1, k)), np.zeros(p), np.zeros(p)
    for j in range(p):
        if gap[j]:
            for a in range(k):
                for b in range(a + 1):
                    system[a, b] -= vectors[a, j] * vectors[b, j]
        else:
            scaled[j] = min(max(row[j] / scale[j], -LARGEST), LARGEST)
    for a in range(k):
        system[a, a] += 1 + ridge[a]
        system[k, a] = dot(scaled, vectors[a])
    # Elimination in the lower triangle, with the right-hand side as its last row.
    for a in range(k):
        for b in range(a + 1, k + 1):
            share = system[b, a] / system[a, a]
            for c in range(a + 1, min(b + 1, k) if share else 0):
                system[b, c] -= share * system[c, a]
    for a in range(k - 1, -1, -1):
        score = system[k, a] / system[a, a]
        for b in range(a):
            system[k, b] -= system[a, b] * score
        for j in range(p):
            fitted[j] += score * vectors[a, j] * scale[j]
    return fitted


@inner
def _interpolate(residuals: Floats, curve: Ints, regular: Ints, gap: Flags, values: Floats) -> None:
    """Add to each gap in the curve the line between the residuals on its two sides."""
    changes = passed = 0
    for at in range(len(regular) - 1):
        changes += (residuals[regular[at]] > 0) != (residuals[regular[at + 1]] > 0)
    # Residuals that change sign at every other step are noise, and say nothing of a gap.
    smoothness = min(2 - 4 * changes / len(regular), 1.0) if len(regular) else 0.0
    for j in curve:
        passed += not gap[j]
        if gap[j] and smoothness > 0:
            before, after = regular[max(passed - 1, 0)], regular[min(passed, len(regular) - 1)]
            share = (j - before) / max(after - before, 1)
            values[j] += smoothness * ((1 - share) * residuals[before] + share * residuals[after])
