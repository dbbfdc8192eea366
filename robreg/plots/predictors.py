"""Plots with a value for each predictor: a curve for spectra, or else a named point each."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Floats
from robreg.plots.canvas import GUIDE, axes, finish, legend_entry, plain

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
    estimable = np.flatnonzero(~np.isnan(np.asarray(view.params)))
    slopes = estimable[len(estimable) - len(results.model.exog_names) :]
    values = {name: np.asarray(view.params)[slopes]}
    interval = np.asarray(view.conf_int(alpha))[slopes]
    quantity = f"{name}: slope, {100 * (1 - alpha):g}% interval"
    return by_predictor(results, ax, values, quantity, 0, interval)


def _event_study(view: Any, ax: Axes | None, term: str, alpha: float) -> Figure:
    design = view.model._sample.exog
    blocks = [it for it in design.blocks if any(c is not None for c in it.codings.values())]
    blocks = [it for it in blocks if it.term in design.terms]  # and not absorbed
    found = [it for it in blocks if it.term.replace(" ", "") == term.replace(" ", "")]
    found = found or [it for it in blocks if term in it.term]
    codings = {k: c for it in found for k, c in it.codings.items() if c is not None}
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
    estimable = ~reference & ~contrasts[:, np.isnan(np.asarray(view.params))].any(axis=1)
    test = view.t_test(contrasts[estimable])

    ax, periods = axes(ax), variable.levels
    where = np.asarray(periods) if periods.dtype.kind in "iuf" else np.arange(len(periods))
    (line,) = ax.plot(where[estimable], test.effect, "o")
    ax.vlines(where[estimable], *test.conf_int(alpha).T, color=line.get_color())
    ax.plot(where[reference], np.zeros(reference.sum()), "o", color=line.get_color(), mfc="white")
    ax.axhline(0, **GUIDE)
    ticks = np.flatnonzero(estimable | reference)[:: len(periods) // _MOST_TICKS + 1]
    ax.set_xticks(where[ticks], [plain(period) for period in periods[ticks]])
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
    return by_predictor(results, ax, values, "Loading", 0)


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
    values = {"VIP": np.asarray(results.vip)}
    return by_predictor(results, ax, values, "VIP", 1)


def by_predictor(
    results: Any,
    ax: Axes | None,
    values: Mapping[str, Floats],
    quantity: str,
    guide: float,
    interval: Floats | None = None,
) -> Figure:
    """Plot each of `values`, (p,), with a line at `guide`."""
    names = [str(label) for label in results.model.exog_labels]
    where, title = wavelengths(names)
    if len(names) > _MOST_NAMED and (title == "Wavelength" or hasattr(results, "loadings")):
        ax = axes(ax)
        if not title:
            ticks = np.linspace(0, len(names) - 1, 8).round().astype(int)
            ax.set_xticks(ticks, [plain(names[at]) for at in ticks], rotation=30, ha="right")
        for label, curve in values.items():
            (line,) = ax.plot(where, curve, linewidth=1.2, label=legend_entry(label))
            if interval is not None:
                ax.fill_between(where, *interval.T, color=line.get_color(), alpha=0.3, linewidth=0)
        ax.axhline(guide, **GUIDE)
        return finish(ax, title or "Predictor", quantity)

    ax = axes(ax, height=min(max(2.5, 1 + 0.2 * len(names)), _TALLEST))
    rows = np.arange(len(names))
    for label, points in values.items():
        (line,) = ax.plot(points, rows, "o", label=legend_entry(label))
        if interval is not None:
            ax.hlines(rows, *interval.T, color=line.get_color())
    ax.axvline(guide, **GUIDE)
    ax.set_yticks(rows, [plain(name) for name in names])
    room = ax.bbox.height * 72 / ax.figure.dpi / max(len(names), 1)
    if room < _LINE_HEIGHT:
        ax.tick_params("y", labelsize=max(room * 0.9, 1))
    ax.set_ylim(len(names) - 0.5, -0.5)
    return finish(ax, quantity, "")


def wavelengths(names: list[str]) -> tuple[Floats, str]:
    """Return where to put each column: at the number in a name like "nm900", if ordered."""
    parts = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if len(parts) == len(names) and len({(part[1], part[3]) for part in parts}) == 1:
        numbers = np.array([float(part[2]) for part in parts])
        steps = np.diff(numbers)
        if (steps > 0).all() or (steps < 0).all():
            counting = numbers[0] <= 1 and (steps == 1).all()
            return numbers, "Predictor" if counting else "Wavelength"
    return np.arange(len(names), dtype=float), ""
