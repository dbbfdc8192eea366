"""Plots with a point for each row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import orth

from robreg.core.cutoffs import predictive_quantile
from robreg.exceptions import DataError
from robreg.kernels.jit import Floats
from robreg.options import choice, fraction, locate
from robreg.plots import canvas
from robreg.plots.canvas import (
    GUIDE,
    axes,
    diagonal,
    draw_kind,
    draw_points,
    finish,
    kinds_of,
    name_furthest,
    plain,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In order of preference. The outlier map has leverage across and misfit up.
_LEVERAGE = ("score_distance", "leverage_distance", "distance")
_MISFIT = ("residual_distance", "response_distance", "tied_distance", "orthogonal_distance")
_SETS = {"calibration": "calibration", "cv": "cross-validation", "test": "test"}
_GRID = 100
_CUTOFFS_BEFORE_LOG = 50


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
    table = results.diagnostics if diagnostics is None else diagnostics
    cutoffs = {name: cutoff for name, cutoff in results.cutoffs.items() if name in table}
    names = list(cutoffs)
    beyond = table[list(cutoffs)] > pd.Series(cutoffs)
    if hasattr(results, "outliers"):
        kinds = kinds_of(results, diagnostics)
    else:  # a classical fit gives all rows weight
        kinds = np.where(beyond.any(axis=1), "only flagged", "regular")
    if y is None:
        # An inverse regression has no residual: show whichever distance catches the most rows.
        misfits = [name for name in _MISFIT if name in names and name != x] or names
        y = max(misfits, key=lambda name: (name == "residual_distance", beyond[name].sum()))
    x = x or next((name for name in (*_LEVERAGE, *names) if name in names and name != y), None)
    shown = [choice("y", y, names), choice("x", x or y, names)]
    ax, flagged = axes(ax), kinds != "regular"
    up = _distance_axis(ax, "y", table[y], cutoffs[y])
    across = _distance_axis(ax, "x", table[x], cutoffs[x]) if x else np.arange(len(up))
    draw_points(ax, across, up, kinds, flagged & ~beyond[shown].to_numpy().any(axis=1))
    reach = np.fmax(*(table[name].to_numpy() / (cutoffs[name] or 1) for name in shown))
    name_furthest(ax, across, up, table.index, np.where(flagged, reach, 0), n_labels)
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

    if not results.model.exog_names:
        raise DataError("This fit has no predictors, and so no distances among them to plot.")
    name = next(name for name in (*_LEVERAGE, *results.cutoffs) if name in results.cutoffs)
    table = np.asarray(results.scores if name == "score_distance" else results.model.exog)
    centred = table - table.mean(axis=0)
    size = np.abs(centred).max(axis=0)
    basis = orth(centred[:, size > 0] / size[size > 0], rcond=1e-10)
    mahalanobis = np.sqrt(len(table) - 1) * np.linalg.norm(basis, axis=1)
    cutoff = results.cutoffs[name]
    classical_cutoff = np.sqrt(chdtri(basis.shape[1], 0.025))
    ax = axes(ax)
    across = _distance_axis(ax, "x", mahalanobis, classical_cutoff)
    up = _distance_axis(ax, "y", results.diagnostics[name], cutoff)
    draw_points(ax, across, up, kinds_of(results))
    if cutoff > 0.9 * classical_cutoff:  # else the robust distance leaves out tied columns
        diagonal(ax, 0, min(across.max(), up.max()))
    name_furthest(ax, across, up, results.model.row_labels, up * (up > cutoff), n_labels)
    return finish(ax, "Classical distance", f"Robust {_title(name).lower()}")


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _distance_axis(ax: Any, axis: str, values: Any, cutoff: float) -> Floats:
    """Draw a cutoff, choose the scale, and return the distances with infinite ones at the edge."""
    values = np.asarray(values)
    edge = values.max(initial=cutoff, where=values < canvas.LARGEST_DRAWN)
    draw_line = ax.axvline if axis == "x" else ax.axhline
    set_scale = ax.set_xscale if axis == "x" else ax.set_yscale
    if np.isfinite(cutoff):
        draw_line(cutoff, **GUIDE)
    if 0 < _CUTOFFS_BEFORE_LOG * cutoff < edge:
        decades = np.log10(edge / cutoff)
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(cutoff)), linscale=decades / 2)
        ax.locator_params(axis, numticks=6)
    return np.minimum(values, 2 * edge or 1.0)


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
    numbers = range(1, results.n_components + 1)
    level = 1 - fraction("alpha", alpha)
    if not numbers:
        raise DataError("This fit has no scores to plot. Give n_components to get some.")
    chosen = np.ravel(numbers[:2] if components is None else components)
    if not 0 < len(chosen) == len(set(chosen) & set(numbers)) <= 2:
        raise ValueError(f"components must be one or two of {list(numbers)}, not {components!r}.")
    kinds = kinds_of(results)
    table = pd.DataFrame(results.transform(exog))
    used = np.asarray(results.scores)[kinds != "no weight"][:, chosen - 1]
    if exog is not None:
        kinds = np.full(len(table), "regular")
        if hasattr(results, "cutoffs"):
            kinds = kinds_of(results, results.diagnose(exog))
    center = used.mean(axis=0)
    points = table.to_numpy()[:, chosen - 1]
    variances, rotation = np.linalg.eigh(np.atleast_2d(np.cov(used.T)))
    limit = predictive_quantile(level, len(chosen), len(used) - 1)
    radii = rotation * np.sqrt(limit * variances.clip(0))
    reach = np.linalg.norm((points - center) @ np.linalg.pinv(radii).T, axis=1)
    ax, label = axes(ax), f"{100 * level:g}% limit"
    titles = [f"Component {number}" for number in chosen]
    if len(chosen) == 2:
        angles = np.linspace(0, 2 * np.pi, 2 * _GRID)
        ax.plot(*center[:, None] + radii @ [np.cos(angles), np.sin(angles)], label=label, **GUIDE)
    else:
        points = np.c_[np.arange(len(points)), points]
        titles = ["Row position", *titles]
        ax.axhline(center[0] + radii[0, 0], label=label, **GUIDE)
        ax.axhline(center[0] - radii[0, 0], **GUIDE)
    across, up = points.T
    draw_points(ax, across, up, kinds)
    name_furthest(ax, across, up, table.index, reach * (reach > 1), n_labels)
    return finish(ax, *titles)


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
    model = results.model
    indices = np.asarray(results.indices)
    kinds = kinds_of(results)
    used = indices[kinds != "no weight"]
    ax = axes(ax)
    ranges = np.linspace(used.min(axis=0), used.max(axis=0), _GRID)
    if direction is None and results.n_components == 2:
        return _surface(results, ax, indices, kinds, ranges)
    grid = np.tile(np.median(used, axis=0), (_GRID, 1))
    grid[:, position] = ranges[:, position]
    draw_points(ax, indices[:, position], model.endog, kinds)
    label = "link (others at median)"
    title = f"Index {position + 1}"
    if results.n_components == 1:
        label, title = "link", "Index"
    ax.plot(grid[:, position], _coded(model, results.link(grid)), "k", label=label)
    _name_classes(model, ax.yaxis)
    return finish(ax, title, model.endog_names)


def _surface(results: Any, ax: Any, indices: Floats, kinds: np.ndarray, ranges: Floats) -> Figure:
    model = results.model
    used = kinds != "no weight"
    grid = np.meshgrid(*ranges.T)
    heights = _coded(model, results.link(np.reshape(grid, (2, -1)).T)).reshape(_GRID, _GRID)
    many = len(used) > canvas.MANY_POINTS
    dots = {"s": 4 if many else 16, "rasterized": many}
    if ax.name == "3d":
        ax.plot_surface(*grid, heights, cmap="viridis", alpha=0.6)
        ax.scatter(*indices[used].T, model.endog[used], color="0.2", **dots)
        scale = ax.zaxis
    else:
        levels = 14 if model.classes is None else np.arange(len(model.classes) + 1) - 0.5
        bands = ax.contourf(*grid, heights, levels, alpha=0.7)
        edges = {"ec": "w", "lw": dots["s"] / 40}
        ax.scatter(
            *indices[used].T, c=model.endog[used], norm=bands.norm, zorder=3, **dots, **edges
        )
        across, up = indices[~used].T
        draw_kind(ax, across, up, "no weight", len(used))
        ax.set(xlim=ranges[[0, -1], 0], ylim=ranges[[0, -1], 1])
        scale = ax.figure.colorbar(bands, ax=ax).ax.yaxis
    _name_classes(model, scale)
    scale.set_label_text(plain(model.endog_names))
    return finish(ax, "Index 1", "Index 2")


def _coded(model: Any, responses: Any) -> np.ndarray:
    """Return responses as numbers to draw: for classes, their codes."""
    return np.asarray(responses if model.classes is None else model.classes.get_indexer(responses))


def _name_classes(model: Any, axis: Any, rotation: float = 0) -> None:
    if model.classes is not None:
        names = list(map(plain, model.classes))
        axis.set_ticks(range(len(names)), names, rotation=rotation if len(names) > 5 else 0)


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
    names = np.atleast_1d(model.endog_names).tolist()
    position = locate("response", response, names)
    regular = kinds == "regular"
    observed = model.endog.reshape(len(kinds), -1)[:, position]
    predicted = _coded(model, results.predict()).reshape(len(kinds), -1)[:, position]
    ax = axes(ax)
    _name_classes(model, ax.xaxis, 90)
    _name_classes(model, ax.yaxis)
    draw_points(ax, observed, predicted, kinds)
    diagonal(ax, observed[regular].min(), observed[regular].max())
    reach = np.abs(observed - predicted) * ~regular
    name_furthest(ax, observed, predicted, model.row_labels, reach, n_labels)
    return finish(ax, f"Observed {names[position]}", f"Predicted {names[position]}")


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
        return _confusion(axes(ax), found.confusion.loc[name], _SETS[name])
    if new is None:
        _ = results.model.row_labels  # says so if the rows have been removed
    names = results.equation_names
    name = names[locate("response", response, names)]
    errors = (found.table.loc[name] if len(names) > 1 else found.table)["rmse"]
    rows = found.predictions.query("split == 0 and response == @name")
    used, out = rows.query("weight > 0"), rows.query("weight == 0 and set == 'calibration'")
    unscored = rows[~rows.index.isin(out.index)].query("weight == 0 and set == 'cv'")
    parts = [
        (part, _SETS[key], f"{_SETS[key]}, RMSE {errors[key]:.3g}")
        for key, part in used.groupby("set")
    ]
    parts += [
        (out, "no weight", "no weight"),
        (unscored, "not scored", "cross-validation, not scored"),
    ]
    ax = axes(ax)
    for part, kind, label in parts:
        count = len(part) if kind == "test" else results.nobs
        draw_kind(ax, part["reference"], part["predicted"], kind, count, label=label)
    diagonal(ax, used["reference"].min(), used["reference"].max())
    named = pd.concat([out, unscored]) if new is None else used.query("set == 'test'")
    across, up = named[["reference", "predicted"]].to_numpy().T
    name_furthest(ax, across, up, named.index, np.abs(across - up), n_labels)
    return finish(ax, f"Reference {name}", f"Predicted {name}")


def _confusion(ax: Axes, table: pd.DataFrame, title: str) -> Figure:
    counts = table.to_numpy()
    names = list(map(plain, table.index))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        text = f"{round(counts[row, column], 1):g}"
        colour = "w" if shares[row, column] > 0.6 else "k"
        ax.text(column, row, text, ha="center", va="center", color=colour)
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right")
    ax.set_yticks(range(len(names)), names)
    return finish(ax, f"Predicted class ({title})", "True class")
