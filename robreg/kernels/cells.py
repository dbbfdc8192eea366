"""Finding the spikes in rows, and filling them and the missing cells from the sound ones."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Flags, Floats, Ints, inner, kernel
from robreg.kernels.order import LARGEST, kth_smallest

# Of the cells in a window about a spike, at most two, itself included, reach a sixth of its
# height. A peak that is two columns wide at half height has more.
_WINDOW = 7
_WIDEST = 2
_ISOLATION = 6.0


@kernel
def find_suspects(x: Floats, center: Floats, curve: Ints, limits: Floats, out: Flags) -> None:
    """Mark in `out`, (n,), the rows that have NaN or a sharp bend. Most need no closer look."""
    for i in range(len(x)):
        out[i] = _is_suspect(x[i], center, curve, limits)


@inner
def _is_suspect(row: Floats, center: Floats, curve: Ints, limits: Floats) -> bool:
    count = 0
    for j in range(len(row)):
        count += np.isnan(row[j])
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
    rows: Ints,
    center: Floats,
    scale: Floats,
    curve: Ints,
    limits: Floats,
    vectors: Floats,
    ridge: Floats,
    gaps: Flags,
    values: Floats,
) -> int:
    """Mark the spikes and missing cells of some `rows` of `x`, (n, p), in `gaps`; count them.

    What should stand in them goes to `values`, (n, p). The other arguments are as in `Cleaner`.
    """
    p = x.shape[1]
    left, model, bends, work = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    sound, sharp = np.empty(p, np.int64), np.empty(p, np.bool_)
    system, window = np.empty((len(ridge) + 1, len(ridge))), np.empty(_WINDOW)
    total = 0
    for i in rows:
        row, gap, count = x[i], gaps[i], 0
        for j in range(p):
            left[j] = row[j] - center[j]
            gap[j] = sharp[j] = np.isnan(row[j])
            count += gap[j]
        if not count:  # the components explain a real peak that other rows have too
            _project(row, center, scale, vectors, ridge, gap, system, model)
            if not _is_suspect(left, model, curve, limits):
                continue
        # Look in the row as it is; then in its residuals from a model that ignores all sharp
        # bends, lest a spike draw the model to itself. The last model uses all sound cells.
        for ignored in (sharp, gap):
            found = 1
            while found:
                size = 0
                for j in curve:
                    sound[size] = j
                    size += not gap[j]
                found = _mark_spikes(
                    left, scale, limits, sound[:size], gap, sharp, bends, window, work
                )
                count += found
            _project(row, center, scale, vectors, ridge, ignored, system, model)
            for j in range(p):
                left[j] = row[j] - center[j] - model[j]
        total += count
        if count:
            for j in range(p):
                values[i, j] = center[j] + model[j]
            _bridge(left, curve, sound[:size], gap, values[i])
    return total


@inner
def _mark_spikes(
    left: Floats,
    scale: Floats,
    limits: Floats,
    sound: Ints,
    gap: Flags,
    sharp: Flags,
    bends: Floats,
    window: Floats,
    work: Floats,
) -> int:
    """Mark in `gap` the `sound` cells of `left` that are tall and alone, and count them.

    All that bend sharply are marked in `sharp`.
    """
    size, found, noise = len(sound), 0, 0.0
    if size < _WINDOW:
        return 0
    for at in range(size):
        j, before, after = sound[at], sound[abs(at - 1)], sound[size - 1 - abs(size - 2 - at)]
        bends[at] = abs(left[j] - (left[before] + left[after]) / 2) / scale[j]
    for at in range(size):
        j, first = sound[at], min(max(at - _WINDOW // 2, 0), size - _WINDOW)
        # Each of two adjacent spikes bends the curve by half its height.
        if not bends[at] * scale[j] > limits[j] / 2:
            continue
        for step in range(_WINDOW):
            window[step] = left[sound[first + step]]
        level, company = kth_smallest(window, _WINDOW // 2, work), 0
        tall, sharp[j] = abs(left[j] - level), True
        for step in range(_WINDOW):
            company += abs(window[step] - level) * _ISOLATION > tall
        if company <= _WIDEST:
            noise = noise or max(kth_smallest(bends[:size], 3 * size // 4, work), 1.0)
            gap[j] = tall > noise * limits[j]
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
    """Add to each gap in the curve the line between the residuals on its two sides."""
    changes = passed = 0
    for at in range(len(sound) - 1):
        changes += (left[sound[at]] > 0) != (left[sound[at + 1]] > 0)
    # Residuals that change sign at every other step are noise, and say nothing of a gap.
    smoothness = min(2 - 4 * changes / len(sound), 1.0) if len(sound) else 0.0
    for j in curve:
        passed += not gap[j]
        if gap[j] and smoothness > 0:
            before, after = sound[max(passed - 1, 0)], sound[min(passed, len(sound) - 1)]
            share = (j - before) / max(after - before, 1)
            values[j] += smoothness * (left[before] + share * (left[after] - left[before]))
