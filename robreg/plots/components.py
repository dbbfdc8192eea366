"""Plots that help to choose the number of components."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from robreg.plots.canvas import FLAGGED, GUIDE, axes, finish, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def scree(results: Any, ax: Axes | None = None) -> Figure:
    """Plot the eigenvalues, or for PLS the share of variance that each component explains.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    Figure
    """
    if hasattr(results, "vip"):
        curves = dict(
            zip(["predictors", "responses"], np.asarray(results.explained_variance).T, strict=True)
        )
        quantity = "Share of variance explained"
    else:
        curves, quantity = {"eigenvalue": np.asarray(results.eigenvalues)}, "Eigenvalue"
    ax = axes(ax)
    for name, values in curves.items():
        ax.plot(np.arange(1, len(values) + 1), values, "o-", label=name)
    kept = results.n_components
    return _finish(ax, kept if 0 < kept < len(values) else None, "Component", quantity)


def ladle(results: Any, ax: Axes | None = None, **options: Any) -> Figure:
    """Plot the ladle criterion, which is lowest at the estimated number of directions.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    **options
        Passed to ``test_dimension``.

    Returns
    -------
    Figure
    """
    test = results.test_dimension(method="ladle", **options)
    ax = axes(ax)
    ax.plot(test.table["ladle"], "o-", label="ladle")
    return _finish(ax, test.n_components, "Number of directions", "Ladle criterion")


def cross_validation(
    results: Any, ax: Axes | None = None, *, new: Any = None, endog: Any = None, **options: Any
) -> Figure:
    """Plot the cross-validated error, with its standard error, for each number of components.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, a new figure.
    new, endog
        As for ``validate``. A test set, whose error is drawn up to the K of the fit.
    **options
        Passed to ``cross_validate``.

    Returns
    -------
    Figure
    """
    validation = results.cross_validate(**options)
    table = validation.table
    test = None if new is None else results.validate(new, endog).by_components
    if new is not None and test is None:
        raise ValueError("Classes and the published RSIMPLS have no test error for each K.")
    ax, label = axes(ax), "cross-validation, ± 1 standard error"
    if test is None or test.shape[1] == 1:
        ax.errorbar(table.index, table["rmse"], table["std_err"], fmt="o-", label=label)
        if test is not None:
            ax.plot(test, "D--", color=FLAGGED, label="test")
    else:  # the pooled error has no units, so each response gets its own pair of curves
        for j, name in enumerate(test):
            label = f"cross-validation, {plain(name)}"
            ax.plot(table[f"rmse_{j + 1}"], "o-", color=f"C{j}", label=label)
            ax.plot(test[name], "D--", color=f"C{j}", label=f"test, {plain(name)}")
    quantity = "Cross-validated RMSE" if test is None else "RMSE"
    return _finish(ax, validation.n_components, "Number of components", quantity)


def _finish(ax: Axes, chosen: int | None, xlabel: str, ylabel: str) -> Figure:
    if chosen is not None:
        ax.axvline(chosen, label=f"K = {chosen}", **GUIDE)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_ylim(bottom=0)
    return finish(ax, xlabel, ylabel)
