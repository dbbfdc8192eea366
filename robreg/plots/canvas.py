"""What all plots share: the axes, a marker for each kind of row, and labels that stay text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GUIDE: dict[str, Any] = {"color": "0.4", "ls": "--", "lw": 0.9, "zorder": 1}
LARGEST_DRAWN = 1e150
MANY_POINTS = 5000

# Each kind of row, in the order of drawing: its marker and colour, and any further style.
_MARKERS: dict[str, tuple[str, dict[str, Any]]] = {
    "calibration": ("o", {"color": "0.6", "mfc": "none"}),
    "regular": ("oC0", {"alpha": 0.6}),
    "cross-validation": ("oC0", {"alpha": 0.6}),
    "only flagged": ("sC1", {}),
    "no weight": ("^C3", {}),
    "outlier": ("^C3", {}),  # among new rows, which have no weights
    "not scored": ("xC3", {}),
    "test": ("DC1", {"mec": "k", "mew": 0.4, "zorder": 3}),
}
_MOST_POINTS_AVOIDED = 200


def axes(ax: Axes | None, height: float | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure of this height in inches."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    width, usual_height = plt.rcParams["figure.figsize"]
    return plt.subplots(figsize=(width, height or usual_height), layout="constrained")[1]


def finish(ax: Any, xlabel: object, ylabel: object) -> Figure:
    """Label the axes, add a legend if there are several series, and return the figure."""
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    if len(ax.get_legend_handles_labels()[1]) > 1:
        # Finding the best place visits every point.
        dense = any(len(line.get_xydata()) > 2 * MANY_POINTS for line in ax.lines)
        ax.legend(loc="upper left" if dense else "best", fontsize="small")
    return ax.figure.figure  # the root, if the axes are in a subfigure


def plain(label: object) -> str:
    """Return a label that matplotlib prints as it is, and not as mathematics."""
    return str(label).replace("$", r"\$")


def kinds_of(results: Any, diagnostics: Any = None) -> np.ndarray:
    """Return the kind of each training row or, given their `diagnostics`, of each new row."""
    if diagnostics is not None:
        return np.where(diagnostics["outlier"].fillna(False), "outlier", "regular")
    if not hasattr(results, "outliers"):
        return np.full(results.nobs, "regular")
    return np.select(
        [results.weights == 0, results.outliers], ["no weight", "only flagged"], "regular"
    )


def draw_kind(ax: Axes, x: Any, y: Any, kind: str, count: int, **style: Any) -> None:
    """Draw rows of one kind, in a plot of `count` rows."""
    if len(x):
        marker, look = _MARKERS[kind]
        many = count > MANY_POINTS
        points = np.clip([x, y], -LARGEST_DRAWN, LARGEST_DRAWN)
        ax.plot(*points, marker, ms=2 if many else 4.5, rasterized=many, **look, **style)


def draw_points(ax: Axes, x: Any, y: Any, kinds: np.ndarray, hollow: Any = False) -> None:
    """Draw a marker of its kind for each row. The `hollow` ones are within both cutoffs."""
    for kind in _MARKERS:
        rows = kinds == kind
        empty = rows & hollow
        full = rows & ~empty
        label = None if kind == "regular" and full.all() else kind
        draw_kind(ax, x[full], y[full], kind, len(x), label=label)
        label = f"{kind}, within both cutoffs"
        draw_kind(ax, x[empty], y[empty], kind, len(x), label=label, mfc="none")


def diagonal(ax: Any, start: float, stop: float) -> None:
    """Draw the line on which both axes agree."""
    line = np.linspace(start, stop, 100)  # a curve if only one axis is logarithmic
    ax.plot(line, line, **GUIDE | {"ls": ":"})


def name_furthest(ax: Axes, x: Any, y: Any, labels: Any, reach: Any, count: int) -> None:
    """Label the rows of largest positive `reach`, moving a label down until it stands free."""
    ax.margins(0.08)
    ax.autoscale_view()
    rows = np.argsort(-reach, kind="stable")[: min(np.sum(reach > 0), _MOST_POINTS_AVOIDED)]
    points = np.c_[x, y][rows].clip(-LARGEST_DRAWN, LARGEST_DRAWN)
    across, up = ax.transData.transform(points).T * 72 / ax.figure.dpi
    taken = list(zip(across - 3, across + 3, up, strict=True))  # left, right, height, in points
    for at in np.argsort(-up[:count], kind="stable"):
        text = plain(labels[rows[at]])
        left = across[at] + 6
        drop = 0
        right = left + 6 * len(text)
        while any(left < b and a < right and abs(up[at] - drop - h) < 9 for a, b, h in taken):
            drop += 3
        taken.append((left, right, up[at] - drop))
        leader = {"arrowstyle": "-", "lw": 0.4, "relpos": (0, 0.5), "shrinkA": 0}
        ax.annotate(
            text,
            points[at],
            (6, -drop),
            textcoords="offset points",
            fontsize="small",
            va="center",
            arrowprops=leader if drop > 3 else None,
        )
