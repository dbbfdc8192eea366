"""What all plots share: the axes, the colours, and labels that stay plain text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

REGULAR, FLAGGED, OUTLIER = "C0", "C1", "C3"
GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 0.9, "zorder": 1}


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


def finish(ax: Axes, xlabel: object, ylabel: object) -> Figure:
    """Label the axes, add a legend if there are several series, and return the figure."""
    ax.set_xlabel(plain(xlabel))
    ax.set_ylabel(plain(ylabel))
    if len(ax.get_legend_handles_labels()[1]) > 1:
        # Finding the best place visits every point.
        crowded = any(len(line.get_xydata()) > 10_000 for line in ax.lines)  # type: ignore[arg-type]
        ax.legend(loc="upper left" if crowded else "best", fontsize="small")
    return ax.figure.figure  # the root, if the axes are in a subfigure


def plain(label: object) -> str:
    """Return a label that matplotlib prints as it is, and not as mathematics."""
    return str(label).replace("$", r"\$")


def legend_entry(label: object) -> str:
    """Return a plain label that a legend shows even if it starts with an underscore."""
    return " " + plain(label)
