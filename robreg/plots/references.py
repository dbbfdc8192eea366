"""Predicted against reference values, in and out of sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.options import locate
from robreg.plots.canvas import FLAGGED, REGULAR, axes, finish, plain
from robreg.plots.rows import diagonal, draw_points, name_furthest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "calibration": ("calibration", {"marker": "o", "color": "0.6", "fillstyle": "none"}),
    "cv": ("cross-validation", {"marker": "o", "color": REGULAR, "alpha": 0.6}),
    "test": ("test", {"marker": "D", "color": FLAGGED}),
}


def validation(
    results: Any,
    ax: Axes | None = None,
    *,
    new: Any = None,
    endog: Any = None,
    response: int | str = 0,
    n_labels: int = 6,
) -> Figure:
    """Plot predicted against reference values for calibration, cross-validation and a test set.

    For classes, plot the confusion table of the test set, or else of cross-validation.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    new, endog
        As for ``validate``.
    response : int or str
        The response, by position or name.
    n_labels : int
        The most rows without weight to label with their index.
    """
    found = results.validate(new, endog)
    if found.confusion is not None:
        name = found.table.index[-1]
        return _confusion(axes(ax), found.confusion.loc[name], _SETS[name][0])
    if new is None:
        _ = results.model.row_labels  # says so if the rows have been removed
    names = results.equation_names
    name = names[locate("response", response, names)]
    errors = (found.table.loc[name] if len(names) > 1 else found.table)["rmse"]
    rows = found.predictions[found.predictions["response"] == name]
    rows = rows[rows["split"] == 0]
    used, out = rows[rows["weight"] > 0], rows.query("weight == 0 and set == 'calibration'")
    ax = axes(ax)
    for key, part in used.groupby("set"):
        title, look = _SETS[key]
        label = f"{title}, RMSE {errors[key]:.3g}"
        ax.plot(part["reference"], part["predicted"], ls="", ms=4, label=label, **look)
    across, up = out[["reference", "predicted"]].to_numpy().T
    draw_points(ax, across, up, np.full(len(out), "no weight"))
    diagonal(ax, used["reference"].min(), used["reference"].max())
    name_furthest(ax, across, up, out.index, np.abs(across - up), n_labels)
    return finish(ax, f"Reference {name}", f"Predicted {name}")


def _confusion(ax: Axes, table: pd.DataFrame, title: str) -> Figure:
    counts, names = table.to_numpy(), [plain(name) for name in table.index]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        text, colour = f"{round(counts[row, column], 1):g}", "kw"[int(shares[row, column] > 0.6)]
        ax.text(column, row, text, ha="center", va="center", color=colour)
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right")
    ax.set_yticks(range(len(names)), names)
    return finish(ax, f"Predicted class ({title})", "True class")


def permutations(test: Any, ax: Axes | None = None) -> Figure:
    """Plot the statistic of the data against a histogram of those of the shuffles."""
    ax = axes(ax)
    ax.hist(test.null[np.isfinite(test.null)], "sqrt", color=REGULAR, label="shuffled responses")
    ax.axvline(test.statistic, color=FLAGGED, label=f"the data, p = {test.pvalue:.3g}")
    return finish(ax, test.name, "Shuffles")
