"""Order statistics, column summaries and z-scores. Sorting is left to NumPy, which is quicker."""

from __future__ import annotations

import numpy as np

from robreg.kernels.jit import Floats, Ints, inner, kernel
from robreg.kernels.linalg import BLOCK

# Standardised values stop here, so that no product of a few of them overflows.
LARGEST = 1e30
SUMMARIES = 5


@inner
def kth_smallest(values: Floats, k: int, work: Floats) -> float:
    """Return the k-th smallest of `values`, from 0. `work` is scratch of the same length."""
    size = len(values)
    for i in range(size):
        work[i] = values[i]
    while True:
        a, b, c = work[0], work[size // 2], work[size - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        below = above = 0
        for i in range(size):
            below += work[i] < pivot
            above += work[i] > pivot
        if below <= k < size - above:
            return pivot
        sign = 1.0
        if k >= below:
            k -= size - above
            sign = -1.0
        # Writing always and advancing by the comparison leaves no branch to mispredict.
        kept = np.uint64(0)
        for i in range(size):
            value = work[i]
            work[kept] = value
            kept += np.uint64(sign * value < sign * pivot)
        size = np.int64(kept)  # type: ignore[assignment]


@kernel
def summarise_sorted(ordered: Floats, summary: Floats) -> None:
    """Describe each sorted row of `ordered`, (p, n), in a column of `summary`, (5, p).

    The numbers are the lower median, the median of the nonzero distances from it (0 for a
    constant), the commonest value, its count, and the skew: the typical step above the median
    over that below. With values on one side only, it compares their upper quartile and median.
    """
    p, n = ordered.shape
    for j in range(p):
        middle = (n - 1) // 2
        median = ordered[j, middle]
        low = high = middle
        while low >= 0 and ordered[j, low] == median:
            low -= 1
        while high < n and ordered[j, high] == median:
            high += 1
        # Bisect for the window about the median that takes in half of the other values.
        wanted = (low + 1 + n - high + 1) // 2
        fewest, most = max(wanted - (n - high), 0), min(wanted, low + 1)
        while fewest < most:
            left = (fewest + most) // 2
            if median - ordered[j, low - left] < ordered[j, high + wanted - left - 1] - median:
                fewest = left + 1
            else:
                most = left
        deviation = max(
            median - ordered[j, low + 1 - fewest], ordered[j, high - 1 + wanted - fewest] - median
        )
        mode, longest, run, repeats = median, 1, 1, 0
        for i in range(np.uint64(n - 1)):  # this loop vectorises, and mostly spares the next
            repeats += ordered[j, i] == ordered[j, i + np.uint64(1)]
        for i in range(1, n if repeats else 0):
            run = run + 1 if ordered[j, i] == ordered[j, i - 1] else 1
            if run > longest:
                mode, longest = ordered[j, i], run
        summary[0, j] = median
        summary[1, j] = deviation
        summary[2, j] = mode
        summary[3, j] = longest
        below = median - ordered[j, max(low, 0) // 2]
        above = ordered[j, min((high + n) // 2, n - 1)] - median
        if low < 0:
            below, above = above, ordered[j, (high + 3 * n - 3) // 4] - median
        elif high == n:
            below, above = median - ordered[j, low // 4], below
        summary[4, j] = above / below if below > 0 else 1.0


@kernel
def largest_steps(z: Floats, center: Floats, below: Floats, above: Floats, out: Floats) -> None:
    """Raise `out`, (n,), to each observation's largest distance from `center`, in sided units."""
    for j in range(len(z)):
        middle, down, up = center[j], 1 / below[j], 1 / above[j]
        for i in range(z.shape[1]):
            out[i] = max(out[i], (z[j, i] - middle) * up, (middle - z[j, i]) * down)


@kernel
def standardise(x: Floats, columns: Ints, center: Floats, scale: Floats, out: Floats) -> None:
    """Fill the rows of `out` with `columns` of `(x - center) / scale`, clipped at `LARGEST`."""
    n = len(x)
    for start in range(0, n, BLOCK):
        for row in range(len(columns)):
            j = columns[row]
            shift, factor = center[j], 1.0 / scale[j]
            for i in range(np.uint64(start), np.uint64(min(start + BLOCK, n))):
                out[row, i] = min(max((x[i, j] - shift) * factor, -LARGEST), LARGEST)


@kernel
def reweight(values: Floats, reach: float, location: Floats, variance: Floats) -> None:
    """Replace the `location` and `variance`, (m,), of each row of `values`, (m, n).

    The new ones are those of the values whose squared deviation is at most `reach` times the
    old variance.
    """
    m, n = values.shape
    for d in range(m):
        center, limit = location[d], reach * variance[d]
        count = total = squares = 0.0
        for i in range(n):
            gap = values[d, i] - center
            inside = gap * gap <= limit
            gap = gap if inside else 0.0
            count += 1.0 if inside else 0.0
            total += gap
            squares += gap * gap
        if count > 1:
            location[d] += total / count
            variance[d] = max(squares - total * total / count, 0.0) / (count - 1)


@kernel
def outlyingness(projected: Floats, location: Floats, scale: Floats, out: Floats) -> None:
    """Raise `out`, (n,), to the largest absolute z-score among the rows of `projected`, (m, n)."""
    m, n = projected.shape
    for d in range(m):
        center, factor = location[d], 1.0 / scale[d]
        for i in range(n):
            out[i] = max(out[i], np.abs(projected[d, i] - center) * factor)
