"""Finding the spikes in rows, and filling them and the missing cells from the sound ones."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Flags, Floats, Ints, inner, kernel
from robreg.kernels.order import LARGEST, kth_smallest

_WINDOW = 7
_WIDEST = 2  # cells of a window that may be spikes


@kernel
def mend(
    x: Floats,
    center: Floats,
    scale: Floats,
    curve: Ints,
    vectors: Floats,
    ridge: Floats,
    height: float,
    isolation: float,
    gaps: Flags,
    values: Floats,
) -> int:
    """Mark the spikes and missing cells of `x`, (n, p), in `gaps`, and return their number.

    What should stand in them goes to `values`, (n, p). The other arguments are as in `Cleaner`.
    """
    n, p = x.shape
    left, model, work = np.empty(p), np.empty(p), np.empty((3, p))
    sound, system = np.empty(p, np.int64), np.empty((len(ridge) + 1, len(ridge)))
    total = 0
    for i in range(n):
        row, gap, suspect = x[i], gaps[i], 0
        # A cheap pass clears most rows. NaN fails it too.
        for j in range(p):
            left[j] = row[j] - center[j]
        for j in range(p - 1):
            suspect += not abs(left[j + 1] - left[j]) <= height * min(scale[j], scale[j + 1]) / 2
        if p > 1 and not suspect:
            continue
        count = 0
        for j in range(p):
            model[j], gap[j] = 0.0, np.isnan(row[j])
            count += gap[j]
        projected = False
        while True:
            size = 0
            for j in curve:
                sound[size] = j
                size += not gap[j]
                left[j] = row[j] - center[j] - model[j]
            found = _mark_spikes(left, scale, sound[:size], height, isolation, gap, work)
            count += found
            if projected and not found:
                break
            _project(row, center, scale, vectors, ridge, gap, system, model)
            projected = True
        total += count
        if count:
            for j in range(p):
                values[i, j] = center[j] + model[j]
            _bridge(left, curve, sound[:size], gap, values[i])
    return total


@inner
def _mark_spikes(
    left: Floats, scale: Floats, sound: Ints, height: float, ratio: float, gap: Flags, work: Floats
) -> int:
    """Mark the `sound` cells whose residual in `left` is tall, and alone among its neighbours."""
    size, found, noise = len(sound), 0, 0.0
    if size < _WINDOW:
        return 0
    bends, window = work[0][:size], work[1][:_WINDOW]
    for at in range(size):
        j, before, after = sound[at], sound[abs(at - 1)], sound[size - 1 - abs(size - 2 - at)]
        bends[at] = abs(left[j] - (left[before] + left[after]) / 2) / scale[j]
    for at in range(size):
        # Each of two adjacent spikes bends the curve by half its height.
        if not bends[at] > height / 2:
            continue
        j, first = sound[at], min(max(at - _WINDOW // 2, 0), size - _WINDOW)
        for step in range(_WINDOW):
            window[step] = left[sound[first + step]]
        level, company = kth_smallest(window, _WINDOW // 2, work[2]), 0
        tall = abs(left[j] - level)
        for step in range(_WINDOW):
            company += abs(window[step] - level) * ratio > tall
        if company <= _WIDEST:
            noise = noise or max(kth_smallest(bends, 3 * size // 4, work[2]), 1.0)
            gap[j] = tall > height * noise * scale[j]
            found += gap[j]
    return found


@inner
def _project(
    row: Floats,
    center: Floats,
    scale: Floats,
    vectors: Floats,
    ridge: Floats,
    gap: Flags,
    system: Floats,
    model: Floats,
) -> None:
    """Fill `model`, (p,), with the ridge regression of a row's sound cells on `vectors`."""
    k, p = vectors.shape
    scores = system[k]
    for j in range(p):
        model[j] = 0.0 if gap[j] else min(max((row[j] - center[j]) / scale[j], -LARGEST), LARGEST)
    for a in range(k):
        score = 0.0
        for j in range(p):
            score += model[j] * vectors[a, j]
        for b in range(k):
            system[a, b] = (a == b) * (1 + ridge[a])
        scores[a] = score
    for j in range(p):
        model[j] = 0.0
        if gap[j]:
            for a in range(k):
                for b in range(a + 1):
                    system[a, b] -= vectors[a, j] * vectors[b, j]
    # Elimination in the lower triangle, with the right-hand side as its last row.
    for a in range(k):
        for b in range(a + 1, k + 1):
            if system[b, a]:
                share = system[b, a] / system[a, a]
                for c in range(a + 1, min(b + 1, k)):
                    system[b, c] -= share * system[c, a]
    for a in range(k - 1, -1, -1):
        score = scores[a]
        for b in range(a + 1, k):
            score -= system[b, a] * scores[b]
        scores[a] = score = score / system[a, a]
        for j in range(p):
            model[j] += score * vectors[a, j]
    for j in range(p):
        model[j] *= scale[j]


@inner
def _bridge(left: Floats, curve: Ints, sound: Ints, gap: Flags, values: Floats) -> None:
    """Add to each gap in the curve the straight line between the residuals on its two sides."""
    passed = 0
    for j in curve:
        if not gap[j]:
            passed += 1
        elif len(sound):
            before, after = sound[max(passed - 1, 0)], sound[min(passed, len(sound) - 1)]
            share = (j - before) / max(after - before, 1)
            values[j] += left[before] + share * (left[after] - left[before])
