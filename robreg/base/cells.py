"""What the results of ROBPCA and PLS say about single cells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from robreg import options, plots
from robreg.base.diagnostics import Diagnostics
from robreg.base.labels import Matrix, for_rows
from robreg.base.results import Part
from robreg.base.summary import Facts
from robreg.data.design import Rows
from robreg.kernels.jit import Floats
from robreg.kernels.linalg import FARTHEST
from robreg.robust.cells import why_no_spectra

_DISTANCES = ("orthogonal_distance", "score_distance")


def replaces_cells(fit: Any) -> bool:
    """Return whether a fit's cleaner looks for spikes."""
    return fit.cleaner is not None and bool(np.isfinite(fit.cleaner.limits).any())


class Cells(Part):
    """The members of the results of ROBPCA and PLS that show which cells are replaced."""

    _why_absent = "Only ROBPCA and PLS replace cells."

    plot_cell_map = Part._plot(plots.cell_map)

    @property
    def bad_cells(self) -> Matrix:
        """Which cells of the training rows were replaced as spikes, (n, p) of bool."""
        return self.find_bad_cells()

    def find_bad_cells(self, exog: Any = None, *, missing: bool = False) -> Matrix:
        """Return which cells of rows are replaced as spikes.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.
        missing : bool
            Return instead the cells that are filled as missing.

        Returns
        -------
        DataFrame or ndarray of bool, (m, p)
        """
        results, design = self._results, self._sample.exog
        rows = results._read(None) if exog is None else design.read(exog, "the new data")
        given = self._sample.x if exog is None else rows.values
        changed = results._clean(given)[1]
        bad = np.zeros(given.shape, dtype=bool) if changed is None else changed
        bad = rows.restore(bad & (np.isnan(given) == missing), False)
        return for_rows(replace(rows, complete=None), bad, self._sample.exog.index)

    def clean(self, exog: Any = None) -> Matrix:
        """Return rows with their bad and missing cells mended.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, p)
        """
        rows = self._results._read(exog)
        return for_rows(rows, rows.values.copy(), self._sample.exog.index)

    def _notes(self) -> list[str]:
        if replaces_cells(self._fit) or not self._results._options.despike:
            return []
        return [f"No spikes were looked for: {why_no_spectra(self._sample.exog.width)}."]

    def _counts(self) -> Facts:
        cleaner = self._fit.cleaner
        cells = self._sample.nobs * self._sample.exog.width
        counts = {"Cells replaced": cleaner.n_replaced} if replaces_cells(self._fit) else {}
        if self._sample.exog.keeps_gaps:
            counts["Cells filled"] = cleaner.n_filled
        return [(label, f"{count} ({count / cells:.2%})") for label, count in counts.items()]


class CleanedDiagnostics(Diagnostics):
    """`Diagnostics` of rows whose bad cells are replaced first."""

    def _measure(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        values, changed = self._results._clean(rows.values)
        found = dict(self._fit.diagnose(values, y))
        if replaces_cells(self._fit):
            spikes = changed & ~np.isnan(rows.values)
            found["cells_replaced"] = spikes.sum(axis=1, dtype=np.float64)
        return found


class Contributions(Part):
    """The members that trace a row's distances to its columns and scores."""

    _why_absent = "It needs one set of components, and cutoffs for their distances."

    plot_contributions = Part._plot(plots.contributions)

    def contributions(self, exog: Any = None, distance: str | None = None) -> Matrix:
        """Return how much each column adds to each row's distance from the fit, (m, p).

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows. Bad cells are replaced first.
        distance : {"orthogonal_distance", "score_distance"}, optional
            A row's contributions sum to the square of this distance over its cutoff. By default
            those to both are added. A column can lower the score distance.

        Returns
        -------
        DataFrame or ndarray, (m, p)
        """
        names = [options.choice("distance", distance, _DISTANCES)] if distance else _DISTANCES
        cutoffs = self._results.cutoffs
        gauge = self._results._gauge
        rows = self._results._read(exog)
        x = rows.values.clip(-FARTHEST, FARTHEST)
        centred = x - gauge.center
        scores = centred @ gauge.rotations.T
        left = centred - scores @ gauge.loadings
        if gauge.bounds is not None:
            left[:, gauge.bounded] = x[:, gauge.bounded] - x[:, gauge.bounded].clip(*gauge.bounds)
        parts = {
            "orthogonal_distance": (left * gauge.factor) ** 2,
            "score_distance": centred * (scores @ gauge.rotations),
        }
        total = np.sum([parts[name] / (cutoffs[name] or 1.0) ** 2 for name in names], axis=0)
        return for_rows(rows, total, self._sample.exog.index)
