"""Plots that help to choose the number of components, and to test a calibration."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from robreg.plots.canvas import GUIDE, axes, finish, plain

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
        values, quantity = results.explained_variance, "Share of variance explained"
        label: Any = ["predictors", "responses"]
    else:
        values, label, quantity = results.eigenvalues, "eigenvalue", "Eigenvalue"
    ax, kept = axes(ax), results.n_components
    ax.plot(range(1, len(values) + 1), np.asarray(values), "o-", label=label)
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
    ax = axes(ax)
    label = "cross-validation, ± 1 standard error"
    if test is None or test.shape[1] == 1:
        ax.errorbar(table.index, table["rmse"], table["std_err"], fmt="o-", label=label)
        if test is not None:
            ax.plot(test, "D--C1", label="test")
    else:  # the pooled error has no units, so each response gets its own pair of curves
        for j, name in enumerate(test):
            ax.plot(
                table[f"rmse_{j + 1}"], "o-", c=f"C{j}", label=f"cross-validation, {plain(name)}"
            )
            ax.plot(test[name], "D--", c=f"C{j}", label=f"test, {plain(name)}")
    quantity = "Cross-validated RMSE" if test is None else "RMSE"
    return _finish(ax, validation.n_components, "Number of components", quantity)


def _finish(ax: Axes, chosen: int | None, xlabel: str, ylabel: str) -> Figure:
    if chosen is not None:
        ax.axvline(chosen, label=f"K = {chosen}", **GUIDE)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_ylim(bottom=0)
    return finish(ax, xlabel, ylabel)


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
    ax.hist(test.null[np.isfinite(test.null)], "sqrt", label="shuffled responses")
    ax.axvline(test.statistic, color="C1", label=f"the data, p = {test.pvalue:.3g}")
    return finish(ax, test.name, "Shuffles")
