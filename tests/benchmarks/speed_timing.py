"""How every call is timed, robreg's and its peers', and how the results are printed."""

import time


def fastest(call, seconds):
    """Return the least time of `call`, over at least three calls and about `seconds` in all.

    A call that takes longer than `seconds` is made twice, so that one of them is warm.
    """
    times = []
    while sum(times[1:]) < seconds or len(times) < (2 if min(times) > seconds else 3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def milliseconds(seconds):
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def size(shape):
    return f"{shape[0]:,} × {shape[1]:,}"


def print_table(title, headings, rows):
    """Print a Markdown table row by row, or nothing if there are no rows."""
    for position, row in enumerate(rows):
        if position == 0:
            print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
        print(f"| {' | '.join(row)} |", flush=True)
