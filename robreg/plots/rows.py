"""Plots with a point for each row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats
from robreg.plots.canvas import GUIDE, OUTLIER, REGULAR, axes, finish, plain, position_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In order of preference. The outlier map has leverage across and misfit up.
_LEVERAGE = ("score_distance", "leverage_distance", "distance")
_MISFIT = ("residual_distance", "response_distance", "tied_distance", "orthogonal_distance")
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

    A hollow marker is an outlier that is within both cutoffs. A fit with only one
    diagnostic has it plotted by row. An axis with very distant rows turns logarithmic.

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
    """
    cutoffs = results.cutoffs
    if diagnostics is None:
        diagnostics = results.diagnostics.assign(outlier=np.asarray(results.outliers))
    beyond = {name: diagnostics[name] > cutoffs[name] for name in cutoffs if name in diagnostics}
    x, y = _map_axes({name: rows.sum() for name, rows in beyond.items()}, x, y)
    flagged = diagnostics["outlier"].fillna(False).to_numpy(dtype=bool)
    ax = axes(ax)
    vertical = _distance_axis(ax, "y", diagnostics[y], cutoffs[y])
    reach = _in_cutoffs(vertical, cutoffs[y])
    if x is None:
        horizontal = np.arange(len(vertical), dtype=float)
    else:
        horizontal = _distance_axis(ax, "x", diagnostics[x], cutoffs[x])
        reach = np.fmax(reach, _in_cutoffs(horizontal, cutoffs[x]))
    by_other = flagged & ~(beyond[y] | beyond[x or y]).to_numpy()
    _points(ax, horizontal, vertical, flagged, by_other)
    _name_furthest(ax, horizontal, vertical, diagnostics.index, reach * flagged, n_labels)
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
    """
    from scipy.special import chdtri

    name = next(name for name in (*_LEVERAGE, *results.cutoffs) if name in results.cutoffs)
    cutoff = results.cutoffs[name]
    table = results.scores if name == "score_distance" else results.model.exog
    classical, rank = _mahalanobis(np.asarray(table))
    ax = axes(ax)
    classical_cutoff = np.sqrt(chdtri(rank, 0.025))
    horizontal = _distance_axis(ax, "x", classical, classical_cutoff)
    vertical = _distance_axis(ax, "y", results.diagnostics[name], cutoff)
    _points(ax, horizontal, vertical, np.asarray(results.outliers))
    if cutoff > 0.9 * classical_cutoff:  # else the robust distance leaves out tied columns
        _diagonal(ax, 0, min(horizontal.max(), vertical.max()))
    reach = np.where(vertical > cutoff, vertical, 0)
    _name_furthest(ax, horizontal, vertical, results.model.row_labels, reach, n_labels)
    return finish(ax, "Classical distance", f"Robust {_title(name).lower()}")


def link(results: Any, ax: Axes | None = None, *, direction: int | str = 0) -> Figure:
    """Plot the response against an index, with the fitted link.

    With several indices, the link is drawn with the others at their medians.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    direction : int or str
        The index, by position or name.
    """
    if results.n_components == 0:
        raise DataError("This fit has no index to plot. Give n_components to get one.")
    position = position_of(direction, results.equation_names, "direction")
    indices, flagged = np.asarray(results.indices), _outliers(results)
    regular = indices[~flagged]
    grid = np.tile(np.median(regular, axis=0), (200, 1))
    grid[:, position] = np.linspace(regular[:, position].min(), regular[:, position].max(), 200)
    ax = axes(ax)
    observed, fitted = _on_one_axis(results, [results.model.endog, results.link(grid)], [ax.yaxis])
    _points(ax, indices[:, position], observed, flagged)
    label = "link" if results.n_components == 1 else "link (others at median)"
    ax.plot(grid[:, position], fitted, color="k", label=label)
    title = f"Index {position + 1}" if results.n_components > 1 else "Index"
    return finish(ax, title, results.model.endog_names)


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
    """
    model, flagged = results.model, _outliers(results)
    names = np.atleast_1d(model.endog_names).tolist()
    position = position_of(response, names, "response")
    columns = [
        np.asarray(table).reshape(len(flagged), -1)[:, position]
        for table in (model.endog, results.predict())
    ]
    ax = axes(ax)
    observed, predicted = _on_one_axis(results, columns, [ax.xaxis, ax.yaxis])
    _points(ax, observed, predicted, flagged)
    _diagonal(ax, observed[~flagged].min(), observed[~flagged].max())
    reach = np.abs(observed - predicted) * flagged
    _name_furthest(ax, observed, predicted, model.row_labels, reach, n_labels)
    return finish(ax, f"Observed {names[position]}", f"Predicted {names[position]}")


def _map_axes(beyond: dict[str, int], x: str | None, y: str | None) -> tuple[str | None, str]:
    """Choose the diagnostics to show, given the number of rows beyond the cutoff of each."""
    names = list(beyond)
    for argument, name in [("x", x), ("y", y)]:
        if name is not None and name not in names:
            raise ValueError(f"{argument} must be one of {names}, not {name!r}.")
    if y is None:
        # An inverse regression has no residual: show whichever distance catches the most rows.
        misfits = [name for name in _MISFIT if name in names and name != x]
        y = max(misfits or names, key=lambda name: (name == "residual_distance", beyond[name]))
    across = (name for name in (*_LEVERAGE, *names) if name in names and name != y)
    return x or next(across, None), y


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _outliers(results: Any) -> Flags:
    return np.asarray(getattr(results, "outliers", np.zeros(results.nobs, dtype=bool)))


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


def _points(ax: Axes, x: Floats, y: Floats, flagged: Flags, by_other: Flags | None = None) -> None:
    many = len(x) > _MANY_POINTS
    style: dict[str, Any] = {"linestyle": "", "markersize": 2 if many else 4.5, "rasterized": many}
    x, y = (np.clip(values, -_LARGEST_DRAWN, _LARGEST_DRAWN) for values in (x, y))
    label = "regular" if flagged.any() else None
    ax.plot(x[~flagged], y[~flagged], marker="o", color=REGULAR, alpha=0.6, label=label, **style)
    hollow = np.zeros_like(flagged) if by_other is None else by_other
    for rows, face, label in [
        (flagged & ~hollow, OUTLIER, "outlier"),
        (hollow, "none", "outlier by another distance"),
    ]:
        if rows.any():
            ax.plot(x[rows], y[rows], marker="^", color=OUTLIER, mfc=face, label=label, **style)


def _diagonal(ax: Axes, start: float, stop: float) -> None:
    line = np.linspace(start, stop, 100)  # a curve if only one axis is logarithmic
    ax.plot(line, line, ":", color="0.4", linewidth=0.9, zorder=1)


def _name_furthest(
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
