"""Plots that say why a row of ROBPCA or PLS stands out: its cells, columns and scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.core.cutoffs import predictive_quantile
from robreg.exceptions import DataError
from robreg.plots.canvas import GUIDE, OUTLIER, REGULAR, axes, finish
from robreg.plots.predictors import by_predictor, wavelengths
from robreg.plots.rows import draw_points, kinds_of, name_furthest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def cell_map(results: Any, ax: Axes | None = None, *, exog: Any = None) -> Figure:
    """Plot where cells were replaced as bad, or filled as missing.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    exog : DataFrame or array_like, (m, p), optional
        New rows, to plot in place of the training rows.

    Returns
    -------
    Figure
    """
    bad = np.asarray(results.find_bad_cells(exog))
    where, title = wavelengths([str(label) for label in results.model.exog_labels])
    ax = axes(ax)
    missing = np.asarray(results.find_bad_cells(exog, missing=True))
    for kind, cells, color, size in [
        ("filled", missing, REGULAR, 2),
        ("replaced", bad, OUTLIER, 4),
    ]:
        rows, columns = np.nonzero(cells)
        label = f"{kind}: {len(rows)}"
        ax.plot(where[columns], rows, "s", color=color, markersize=size, label=label)
    ax.update_datalim([(where[0], 0), (where[-1], len(bad) - 1)])
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    ax.locator_params(axis="y", integer=True, min_n_ticks=1)
    figure = finish(ax, title or "Predictor", "Row position")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncol=2, fontsize="small", frameon=False)
    return figure


def contributions(
    results: Any,
    ax: Axes | None = None,
    *,
    exog: Any = None,
    rows: Any = None,
    distance: str | None = None,
) -> Figure:
    """Plot how much each column adds to the distance of some rows from the fit.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    exog, distance
        As for ``contributions``.
    rows : label or list of labels, optional
        By default, the three furthest rows.

    Returns
    -------
    Figure
    """
    table = pd.DataFrame(results.contributions(exog, distance))
    if rows is None:
        chosen = table.iloc[np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")[:3]]
    else:
        chosen = table.loc[rows if isinstance(rows, list | np.ndarray | pd.Index) else [rows]]
    values = {
        f"row {label} (sum {row.sum():.3g})": row.to_numpy() for label, row in chosen.iterrows()
    }
    return by_predictor(results, ax, values, "Contribution, in squared cutoffs", 0)


def scores(
    results: Any,
    ax: Axes | None = None,
    *,
    components: tuple[int, ...] | None = None,
    exog: Any = None,
    alpha: float = 0.01,
    n_labels: int = 6,
) -> Figure:
    """Plot two scores against each other, or one by row, with Hotelling's limit for them.

    The limit rests on the rows that have weight. An outlier inside it stands out in another way.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    components : tuple of int, optional
        One or two numbers, from 1. By default, the first two.
    exog : DataFrame or array_like, (m, p), optional
        New rows, to plot in place of the training rows.
    alpha : float
        The share of regular rows expected outside the limit.
    n_labels : int
        The most rows outside the limit to label with their index.

    Returns
    -------
    Figure
    """
    numbers, level = range(1, results.n_components + 1), 1 - options.fraction("alpha", alpha)
    if not numbers:
        raise DataError("This fit has no scores to plot. Give n_components to get some.")
    chosen = list(numbers[:2] if components is None else np.ravel(components))
    if len(set(chosen) & set(numbers)) != len(chosen) or len(chosen) not in (1, 2):
        raise ValueError(f"components must be one or two of {list(numbers)}, not {components!r}.")
    columns, kinds = np.array(chosen) - 1, kinds_of(results)
    used = np.asarray(results.scores)[kinds != "no weight"][:, columns]
    center, covariance = used.mean(axis=0), np.atleast_2d(np.cov(used.T))
    table = pd.DataFrame(results.transform(exog))
    points = table.to_numpy()[:, columns]
    if exog is not None:
        flags = results.diagnose(exog)["outlier"] if hasattr(results, "cutoffs") else False
        kinds = np.where(pd.Series(flags, table.index).fillna(False), "outlier", "regular")
    limit = predictive_quantile(level, len(chosen), len(used) - 1)
    reach = np.sum((points - center) @ np.linalg.pinv(covariance) * (points - center), axis=1)
    variances, rotation = np.linalg.eigh(covariance)
    radii = rotation * np.sqrt(limit * variances.clip(0))
    ax, label = axes(ax), f"{100 * level:g}% limit"
    titles = [f"Component {number}" for number in chosen]
    if len(chosen) == 2:
        angles = np.linspace(0, 2 * np.pi, 200)
        ax.plot(*(center[:, None] + radii @ [np.cos(angles), np.sin(angles)]), label=label, **GUIDE)
    else:
        points, titles = np.c_[np.arange(len(points)), points], ["Row position", *titles]
        ax.axhline(center[0] + radii[0, 0], label=label, **GUIDE)
        ax.axhline(center[0] - radii[0, 0], **GUIDE)
    across, up = points.T
    draw_points(ax, across, up, kinds)
    name_furthest(ax, across, up, table.index, np.where(reach > limit, reach, 0), n_labels)
    return finish(ax, *titles)
