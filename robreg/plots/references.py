"""Predicted against reference values, in and out of sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.options import locate
from robreg.plots.canvas import FLAGGED, OUTLIER, REGULAR, axes, finish, plain
from robreg.plots.rows import diagonal, draw_points, name_furthest, point_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "calibration": ("calibration", {"marker": "o", "color": "0.6", "fillstyle": "none"}),
    "cv": ("cross-validation", {"marker": "o", "color": REGULAR, "alpha": 0.6}),
    "test": (
        "test",
        {"marker": "D", "color": FLAGGED, "markeredgecolor": "k", "mew": 0.4, "zorder": 3},
    ),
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
        The most rows to label with their index: the worst of the test set, or else of those
        without weight or not scored.

    Returns
    -------
    Figure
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
    unscored = rows.query("weight == 0 and set == 'cv'")
    unscored = unscored[~unscored.index.isin(out.index)]
    ax, style = axes(ax), point_style(results.nobs)
    for key, part in used.groupby("set"):
        title, look = _SETS[key]
        label = f"{title}, RMSE {errors[key]:.3g}"
        ax.plot(part["reference"], part["predicted"], label=label, **look, **point_style(len(part)))
    across, up = out[["reference", "predicted"]].to_numpy().T
    draw_points(ax, across, up, np.full(len(out), "no weight"), **style)
    if len(unscored):
        look = {"marker": "x", "color": OUTLIER, "label": "cross-validation, not scored"}
        ax.plot(unscored["reference"], unscored["predicted"], **look, **style)
    diagonal(ax, used["reference"].min(), used["reference"].max())
    named = pd.concat([out, unscored]) if new is None else used[used["set"] == "test"]
    across, up = named[["reference", "predicted"]].to_numpy().T
    name_furthest(ax, across, up, named.index, np.abs(across - up), n_labels)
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
    """Plot the statistic of the data against a histogram of those of the shuffles.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    Figure
    """
    ax = axes(ax)
    ax.hist(test.null[np.isfinite(test.null)], "sqrt", color=REGULAR, label="shuffled responses")
    ax.axvline(test.statistic, color=FLAGGED, label=f"the data, p = {test.pvalue:.3g}")
    return finish(ax, test.name, "Shuffles")
