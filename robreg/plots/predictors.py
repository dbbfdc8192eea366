"""Plots with a value for each predictor: a curve for spectra, or else a named point each."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg.exceptions import DataError, listing
from robreg.plots.canvas import GUIDE, axes, finish, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED = 40  # of a spectrum
_MOST_TICKS = 13
_TALLEST = 200  # inches
_LINE_HEIGHT = 11  # points
_NUMBERED_NAME = re.compile(r"([^\d[]*)(\d+(?:\.\d+)?)(\D*)")  # and no factor's level


def coefficients(
    results: Any,
    ax: Axes | None = None,
    *,
    equation: int | str = 0,
    alpha: float = 0.05,
    term: str | None = None,
) -> Figure:
    """Plot the slopes with their confidence intervals, as a band over wavelength for spectra.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    equation : int or str
        The response or direction, by position or name.
    alpha : float
        One minus the level of the intervals, which hold for each coefficient alone.
    term : str, optional
        For an event study: a term with a factor of periods, or a part of its name such as
        ``"year"``. Its effects are drawn over the periods, with the reference at zero.

    Returns
    -------
    Figure
    """
    if not results.model.exog_names:
        raise DataError("This fit has no slopes to plot.")
    if not results.equation_names:
        raise DataError("This fit has no direction to plot. Give n_components to get one.")
    view = results.equation(equation)
    (name,) = view.equation_names
    if term is not None:
        return _event_study(view, ax, term, alpha)
    table = np.c_[view.params, view.conf_int(alpha)]
    slopes = table[~np.isnan(table[:, 0])][-len(results.model.exog_names) :]
    quantity = f"{name}: slope, {100 * (1 - alpha):g}% interval"
    return _by_predictor(results, ax, {name: slopes[:, 0]}, quantity, interval=slopes[:, 1:].T)


def _event_study(view: Any, ax: Axes | None, term: str, alpha: float) -> Figure:
    design = view.model._sample.exog
    factors = {name for name, it in design.variables.items() if it.levels is not None}
    blocks = [it for it in design.blocks if factors & set(it.codings) and it.term in design.terms]
    found = [it for it in blocks if it.term.replace(" ", "") == term.replace(" ", "")]
    found = found or [it for it in blocks if term in it.term]
    codings = {name: it.codings[name] for it in found for name in it.codings if name in factors}
    factor = max(codings, key=lambda name: len(codings[name]), default="")
    if len(found) != 1 or found[0].width != codings[factor].shape[1]:
        raise DataError(
            f"term={term!r} must name one term that has a coefficient for each period. "
            f"The terms with factors are {listing([it.term for it in blocks])}."
        )
    variable, coding = design.variables[factor], codings[factor]
    start = len(view.params) - len(design.all_labels) + found[0].start
    contrasts = np.zeros((len(coding), len(view.params)))
    contrasts[:, start : start + found[0].width] = coding
    reference = ~coding.any(axis=1)
    estimable = ~reference & ~contrasts[:, np.isnan(view.params)].any(axis=1)
    test = view.t_test(contrasts[estimable])

    ax, periods = axes(ax), variable.levels
    where = np.asarray(periods) if periods.dtype.kind in "iuf" else np.arange(len(periods))
    colour = ax.plot(where[estimable], test.effect, "o")[0].get_color()
    ax.vlines(where[estimable], *test.conf_int(alpha).T, color=colour)
    ax.plot(where[reference], np.zeros(reference.sum()), "o", color=colour, mfc="white")
    ax.axhline(0, **GUIDE)
    ticks = np.flatnonzero(estimable | reference)[:: len(periods) // _MOST_TICKS + 1]
    ax.set_xticks(where[ticks], list(map(plain, periods[ticks])))
    effect = f"Effect on {view.equation_names[0]}, {100 * (1 - alpha):g}% interval"
    return finish(ax, ", ".join(variable.sources(factor)), effect)


def loadings(results: Any, ax: Axes | None = None, *, n_components: int = 3) -> Figure:
    """Plot the loadings.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    n_components : int
        The most components to show.

    Returns
    -------
    Figure
    """
    columns = np.asarray(results.loadings).T[:n_components]
    values = {f"component {number}": column for number, column in enumerate(columns, 1)}
    return _by_predictor(results, ax, values, "Loading")


def vip(results: Any, ax: Axes | None = None) -> Figure:
    """Plot each predictor's importance in the projection. Above 1 is more than average.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    Figure
    """
    return _by_predictor(results, ax, {"VIP": results.vip}, "VIP", guide=1)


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
    values = {f"row {label} (sum {row.sum():.3g})": row for label, row in chosen.iterrows()}
    return _by_predictor(results, ax, values, "Contribution, in squared cutoffs")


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
    filled, replaced = results.find_bad_cells(exog, missing=True), results.find_bad_cells(exog)
    ax = axes(ax)
    where, title = _wavelengths(results.model.exog_names)
    for kind, cells, marker, size in ("filled", filled, "sC0", 2), ("replaced", replaced, "sC3", 4):
        rows, columns = np.nonzero(cells)
        ax.plot(where[columns], rows, marker, ms=size, label=f"{kind}: {len(rows)}")
    ax.update_datalim([(where[0], 0), (where[-1], len(filled) - 1)])
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    ax.locator_params("y", integer=True, min_n_ticks=1)
    figure = finish(ax, title or "Predictor", "Row position")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncol=2, fontsize="small", frameon=False)
    return figure


def _by_predictor(
    results: Any,
    ax: Axes | None,
    values: dict[str, Any],
    quantity: str,
    guide: float = 0,
    interval: Any = None,
) -> Figure:
    """Plot each of `values`, (p,), with any `interval`, (2, p), and a line at `guide`."""
    names = list(map(plain, results.model.exog_names))
    where, title = _wavelengths(names)
    # The space makes a legend show a label that starts with an underscore.
    values = {f" {plain(label)}": np.asarray(it) for label, it in values.items()}
    if len(names) > _MOST_NAMED and (title == "Wavelength" or hasattr(results, "loadings")):
        ax = axes(ax)
        if not title:
            ticks = np.linspace(0, len(names) - 1, 8).round().astype(int)
            ax.set_xticks(ticks, np.take(names, ticks), rotation=30, ha="right")
        for label, curve in values.items():
            (line,) = ax.plot(where, curve, lw=1.2, label=label)
        if interval is not None:
            ax.fill_between(where, *interval, color=line.get_color(), alpha=0.3, lw=0)
        ax.axhline(guide, **GUIDE)
        return finish(ax, title or "Predictor", quantity)

    ax = axes(ax, np.clip(1 + 0.2 * len(names), 2.5, _TALLEST))
    rows = range(len(names))
    for label, points in values.items():
        (line,) = ax.plot(points, rows, "o", label=label)
    if interval is not None:
        ax.hlines(rows, *interval, color=line.get_color())
    ax.axvline(guide, **GUIDE)
    ax.set_yticks(rows, names)
    room = ax.bbox.height * 72 / ax.figure.dpi / len(names)
    if room < _LINE_HEIGHT:
        ax.tick_params("y", labelsize=max(room * 0.9, 1))
    ax.set_ylim(len(names) - 0.5, -0.5)
    return finish(ax, quantity, "")


def _wavelengths(names: list[str]) -> tuple[np.ndarray, str]:
    """Return where to put each column: at the number in a name like "nm900", if ordered."""
    parts = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if len(parts) == len(names) and len({(part[1], part[3]) for part in parts}) == 1:
        numbers = np.array([float(part[2]) for part in parts])
        steps = np.diff(numbers)
        if (steps > 0).all() or (steps < 0).all():
            counting = numbers[0] <= 1 and (steps == 1).all()
            return numbers, "Predictor" if counting else "Wavelength"
    return np.arange(len(names)), ""
