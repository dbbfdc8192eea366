"""Plots with a point for each row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats
from robreg.options import choice, locate
from robreg.plots.canvas import FLAGGED, GUIDE, OUTLIER, REGULAR, axes, finish, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In order of preference. The outlier map has leverage across and misfit up.
_LEVERAGE = ("score_distance", "leverage_distance", "distance")
_MISFIT = ("residual_distance", "response_distance", "tied_distance", "orthogonal_distance")
_MARKERS: dict[str, dict[str, Any]] = {
    "regular": {"marker": "o", "color": REGULAR, "alpha": 0.6},
    "only flagged": {"marker": "s", "color": FLAGGED},
    "no weight": {"marker": "^", "color": OUTLIER},
    "outlier": {"marker": "^", "color": OUTLIER},  # among new rows, which have no weights
}
_GRID = 100
_CUTOFFS_BEFORE_LOG = 50
_LARGEST_DRAWN = 1e150
_MANY_POINTS = 5000
_MOST_POINTS_AVOIDED = 200


def outlier_map(
    results: Any,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    diagnostics: pd.DataFrame | None = None,
    n_labels: int = 6,
) -> Figure:
    """Plot two diagnostics against each other, with their cutoffs and the furthest rows named.

    Triangles are rows with no weight, and squares those that are only flagged. A hollow one is
    within both cutoffs. A fit with only one diagnostic has it plotted by row. An axis with very
    distant rows turns logarithmic.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    x, y : str, optional
        Keys of ``cutoffs``. By default `x` is the distance among the predictors, and `y` the
        residual distance or, without one, the distance that catches the most rows.
    diagnostics : DataFrame, optional
        What ``diagnose`` returned for new rows, to plot in place of the training rows.
    n_labels : int
        The most outliers to label with their index.

    Returns
    -------
    Figure
    """
    cutoffs = results.cutoffs
    if diagnostics is None:
        diagnostics, kinds = results.diagnostics, kinds_of(results)
    else:
        kinds = np.where(diagnostics["outlier"].fillna(False).to_numpy(bool), "outlier", "regular")
    beyond = {name: diagnostics[name] > cutoffs[name] for name in cutoffs if name in diagnostics}
    if not hasattr(results, "outliers"):  # a classical fit gives all rows weight
        kinds = np.where(np.any(list(beyond.values()), axis=0), "only flagged", "regular")
    x, y = _map_axes({name: rows.sum() for name, rows in beyond.items()}, x, y)
    flagged = kinds != "regular"
    ax = axes(ax)
    vertical = _distance_axis(ax, "y", diagnostics[y], cutoffs[y])
    reach = _in_cutoffs(vertical, cutoffs[y])
    if x is None:
        horizontal = np.arange(len(vertical), dtype=float)
    else:
        horizontal = _distance_axis(ax, "x", diagnostics[x], cutoffs[x])
        reach = np.fmax(reach, _in_cutoffs(horizontal, cutoffs[x]))
    by_other = flagged & ~(beyond[y] | beyond[x or y]).to_numpy()
    draw_points(ax, horizontal, vertical, kinds, by_other)
    name_furthest(ax, horizontal, vertical, diagnostics.index, reach * flagged, n_labels)
    return finish(ax, _title(x or "row_position"), _title(y))


def distances(results: Any, ax: Axes | None = None, *, n_labels: int = 6) -> Figure:
    """Plot robust against classical distances of the predictors, or of the scores if there are any.

    Rows at the upper left are outliers that mask themselves in a classical analysis.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    n_labels : int
        The most rows beyond the robust cutoff to label with their index.

    Returns
    -------
    Figure
    """
    from scipy.special import chdtri

    _ = results.outliers  # says so if the fit is not robust
    if not results.model.exog_names:
        raise DataError("This fit has no predictors, and so no distances among them to plot.")
    name = next(name for name in (*_LEVERAGE, *results.cutoffs) if name in results.cutoffs)
    cutoff = results.cutoffs[name]
    table = results.scores if name == "score_distance" else results.model.exog
    classical, rank = _mahalanobis(np.asarray(table))
    ax = axes(ax)
    classical_cutoff = np.sqrt(chdtri(rank, 0.025))
    horizontal = _distance_axis(ax, "x", classical, classical_cutoff)
    vertical = _distance_axis(ax, "y", results.diagnostics[name], cutoff)
    draw_points(ax, horizontal, vertical, kinds_of(results))
    if cutoff > 0.9 * classical_cutoff:  # else the robust distance leaves out tied columns
        diagonal(ax, 0, min(horizontal.max(), vertical.max()))
    reach = np.where(vertical > cutoff, vertical, 0)
    name_furthest(ax, horizontal, vertical, results.model.row_labels, reach, n_labels)
    return finish(ax, "Classical distance", f"Robust {_title(name).lower()}")


def link(results: Any, ax: Axes | None = None, *, direction: int | str | None = None) -> Figure:
    """Plot the fitted link with the data: a curve over one index, or a surface over two.

    The surface is a map of contours, on which each row has the colour of its response. On axes
    made with ``projection="3d"`` it is drawn in relief.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    direction : int or str, optional
        The index of a curve, by position or name, with any others at their medians. By default
        the first, unless there are just two.

    Returns
    -------
    Figure
    """
    if results.n_components == 0:
        raise DataError("This fit has no index to plot. Give n_components to get one.")
    position = locate("direction", direction or 0, results.equation_names)
    indices, kinds = np.asarray(results.indices), kinds_of(results)
    used = indices[kinds != "no weight"]
    ranges = np.linspace(used.min(axis=0), used.max(axis=0), _GRID)
    ax = axes(ax)
    if direction is None and results.n_components == 2:
        return _surface(results, ax, indices, kinds, np.meshgrid(*ranges.T))
    grid = np.tile(np.median(used, axis=0), (_GRID, 1))
    grid[:, position] = ranges[:, position]
    observed, fitted = _on_one_axis(results, [results.model.endog, results.link(grid)], [ax.yaxis])
    draw_points(ax, indices[:, position], observed, kinds)
    label = "link" if results.n_components == 1 else "link (others at median)"
    ax.plot(grid[:, position], fitted, color="k", label=label)
    title = f"Index {position + 1}" if results.n_components > 1 else "Index"
    return finish(ax, title, results.model.endog_names)


def _surface(results: Any, ax: Any, indices: Floats, kinds: np.ndarray, grid: Any) -> Figure:
    responses = [results.model.endog, results.link(np.reshape(grid, (2, -1)).T)]
    observed, fitted = _on_one_axis(results, responses, [])
    heights, used = fitted.reshape(grid[0].shape), kinds != "no weight"
    dots = {"s": 4 if len(used) > _MANY_POINTS else 16, "rasterized": len(used) > _MANY_POINTS}
    if ax.name == "3d":
        ax.plot_surface(*grid, heights, cmap="viridis", alpha=0.6)
        ax.scatter(*indices[used].T, observed[used], color="0.2", **dots)
        scale = ax.zaxis
    else:
        classes = results.model.classes
        levels = 14 if classes is None else np.arange(len(classes) + 1) - 0.5
        bands = ax.contourf(*grid, heights, levels, alpha=0.7)
        colours = {"c": observed[used], "norm": bands.norm, "edgecolors": "w"}
        ax.scatter(*indices[used].T, **colours, **dots, linewidths=dots["s"] / 40, zorder=3)
        across, up = indices[~used].T
        draw_points(ax, across, up, kinds[~used], **point_style(len(used)))
        ax.set(xlim=grid[0][0, [0, -1]], ylim=grid[1][[0, -1], 0])
        scale = ax.figure.colorbar(bands, ax=ax).ax.yaxis
    _on_one_axis(results, responses, [scale])
    scale.set_label_text(plain(results.model.endog_names))
    return finish(ax, "Index 1", "Index 2")


def predictions(
    results: Any, ax: Axes | None = None, *, response: int | str = 0, n_labels: int = 6
) -> Figure:
    """Plot predicted against observed responses of the training rows.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    response : int or str
        The response, by position or name.
    n_labels : int
        The most outliers to label with their index.

    Returns
    -------
    Figure
    """
    model, kinds = results.model, kinds_of(results)
    flagged = kinds != "regular"
    names = np.atleast_1d(model.endog_names).tolist()
    position = locate("response", response, names)
    columns = [
        np.asarray(table).reshape(len(flagged), -1)[:, position]
        for table in (model.endog, results.predict())
    ]
    ax = axes(ax)
    observed, predicted = _on_one_axis(results, columns, [ax.xaxis, ax.yaxis])
    draw_points(ax, observed, predicted, kinds)
    diagonal(ax, observed[~flagged].min(), observed[~flagged].max())
    reach = np.abs(observed - predicted) * flagged
    name_furthest(ax, observed, predicted, model.row_labels, reach, n_labels)
    return finish(ax, f"Observed {names[position]}", f"Predicted {names[position]}")


def _map_axes(beyond: dict[str, int], x: str | None, y: str | None) -> tuple[str | None, str]:
    """Choose the diagnostics to show, given the number of rows beyond the cutoff of each."""
    names = list(beyond)
    for argument, name in [("x", x), ("y", y)]:
        if name is not None:
            choice(argument, name, names)
    if y is None:
        # An inverse regression has no residual: show whichever distance catches the most rows.
        misfits = [name for name in _MISFIT if name in names and name != x]
        y = max(misfits or names, key=lambda name: (name == "residual_distance", beyond[name]))
    across = (name for name in (*_LEVERAGE, *names) if name in names and name != y)
    return x or next(across, None), y


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def kinds_of(results: Any) -> np.ndarray:
    """Return each training row's key in `_MARKERS`."""
    if not hasattr(results, "outliers"):
        return np.full(results.nobs, "regular")
    kinds = np.where(results.outliers, "only flagged", "regular")
    return np.where(np.asarray(results.weights) == 0, "no weight", kinds)


def _on_one_axis(results: Any, columns: list[Any], axis_list: list[Any]) -> list[Floats]:
    """Return responses as numbers to draw, naming the classes on the axes if they are classes."""
    classes = results.model.classes
    if classes is None:
        return [np.asarray(column, dtype=float).ravel() for column in columns]
    for axis in axis_list:
        slant = 90 if axis.axis_name == "x" and len(classes) > 5 else 0
        axis.set_ticks(range(len(classes)), [plain(name) for name in classes], rotation=slant)
    observed, fitted = columns
    return [np.ravel(observed), pd.Index(classes).get_indexer(np.ravel(fitted)).astype(float)]


def _mahalanobis(table: Floats) -> tuple[Floats, int]:
    """Return the classical distances and the rank of the table."""
    centred = table - table.mean(axis=0)
    size = np.abs(centred).max(axis=0)
    basis, singular_values, _ = np.linalg.svd(centred[:, size > 0] / size[size > 0], False)
    basis = basis[:, singular_values > 1e-10 * singular_values[0]]
    return np.sqrt(len(table) - 1) * np.linalg.norm(basis, axis=1), basis.shape[1]


def _in_cutoffs(values: Floats, cutoff: float) -> Floats:
    return values / cutoff if cutoff > 0 else values


def _distance_axis(ax: Axes, axis: str, values: Any, cutoff: float) -> Floats:
    """Draw a cutoff, choose the scale, and return the distances with infinite ones at the edge."""
    values = np.asarray(values, dtype=float)
    edge = np.max(values, initial=cutoff, where=values < _LARGEST_DRAWN)
    drawn = np.minimum(values, 2 * edge or 1.0)
    if np.isfinite(cutoff):
        (ax.axvline if axis == "x" else ax.axhline)(cutoff, **GUIDE)
    if 0 < _CUTOFFS_BEFORE_LOG * cutoff < edge:
        set_scale = ax.set_xscale if axis == "x" else ax.set_yscale
        decades = np.log10(edge / cutoff)
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(cutoff)), linscale=decades / 2)
        ax.locator_params(axis, numticks=6)  # type: ignore[arg-type]
    return drawn


def point_style(count: int) -> dict[str, Any]:
    """Return the style of markers in a plot of so many rows."""
    many = count > _MANY_POINTS
    return {"linestyle": "", "markersize": 2 if many else 4.5, "rasterized": many}


def draw_points(
    ax: Axes, x: Floats, y: Floats, kinds: np.ndarray, hollow: Flags | bool = False, **style: Any
) -> None:
    """Draw a marker of its kind for each row."""
    style = point_style(len(x)) | style
    x, y = (np.clip(values, -_LARGEST_DRAWN, _LARGEST_DRAWN) for values in (x, y))
    for kind, marker in _MARKERS.items():
        for empty in (False, True):
            rows = (kinds == kind) & (hollow == empty)
            look = {**marker, "fillstyle": "none" if empty else "full"}
            label = f"{kind}, within both cutoffs" if empty else kind
            if rows.any():
                alone = kind == "regular" and rows.all()
                ax.plot(x[rows], y[rows], label=None if alone else label, **look, **style)


def diagonal(ax: Axes, start: float, stop: float) -> None:
    """Draw the line on which both axes agree."""
    line = np.linspace(start, stop, 100)  # a curve if only one axis is logarithmic
    ax.plot(line, line, ":", color="0.4", linewidth=0.9, zorder=1)


def name_furthest(
    ax: Axes, x: Floats, y: Floats, labels: pd.Index, reach: Floats, count: int
) -> None:
    """Label the rows of largest positive `reach`, moving a label down until it stands free."""
    ax.margins(0.08)
    ax.autoscale_view()
    rows = np.argsort(-reach, kind="stable")[: min(np.sum(reach > 0), _MOST_POINTS_AVOIDED)]
    points = np.clip(np.column_stack([x[rows], y[rows]]), -_LARGEST_DRAWN, _LARGEST_DRAWN)
    places = ax.transData.transform(points) * 72 / ax.figure.dpi
    taken = [(across - 3, across + 3, height) for across, height in places]
    for at in sorted(range(min(count, len(rows))), key=lambda at: -places[at, 1]):
        text = plain(labels[rows[at]])
        left, height = places[at, 0] + 6, places[at, 1]
        right, drop = left + 6 * len(text), 0
        while any(left < b and a < right and abs(height - drop - h) < 9 for a, b, h in taken):
            drop += 3
        taken.append((left, right, height - drop))
        leader = {"arrowstyle": "-", "linewidth": 0.4, "relpos": (0, 0.5), "shrinkA": 0}
        ax.annotate(
            text,
            tuple(points[at]),
            (6, -drop),
            textcoords="offset points",
            fontsize="small",
            verticalalignment="center",
            arrowprops=leader if drop > 3 else None,
        )
