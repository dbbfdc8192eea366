"""What the results of ROBPCA and PLS say about single cells."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from robreg import options, plots
from robreg.base.labels import Matrix, for_rows
from robreg.base.screened import ScreenedResults
from robreg.base.summary import Facts
from robreg.data.design import Rows
from robreg.data.sample import Sample
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import FARTHEST
from robreg.pls.simpls import Gauge
from robreg.robust.cells import why_no_spectra

if TYPE_CHECKING:
    _Host = ScreenedResults[Any]
else:
    _Host = object

_DISTANCES = ("orthogonal_distance", "score_distance")


class CellResults(_Host):
    """A mixin, listed first, by which results see all rows through their fit's ``cleaner``."""

    plot_cell_map = plots.cell_map
    plot_contributions = plots.contributions
    plot_scores = plots.scores

    def _clean(self, x: Floats) -> tuple[Floats, Flags]:
        cleaner = self._fit.cleaner
        return (x, np.zeros(x.shape, dtype=bool)) if cleaner is None else cleaner.clean(x)

    @property
    def _rows(self) -> Sample:
        if "cleaned" not in self._cache:
            rows = super()._rows
            self._cache["cleaned"] = replace(rows, x=self._clean(rows.x)[0])
        return self._cache["cleaned"]

    def _read(self, exog: Any) -> Rows:
        rows = super()._read(exog)
        return rows if exog is None else self._cleaned(rows)

    def _cleaned(self, rows: Rows) -> Rows:
        if self._fit.cleaner is None:
            return rows
        values = self._clean(rows.values)[0]
        return rows if values is rows.values else replace(rows, values=values)

    def _diagnose(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        if not self._replaces_cells:
            return super()._diagnose(self._cleaned(rows), y)
        values, changed = self._clean(rows.values)
        spikes = (changed & ~np.isnan(rows.values)).sum(axis=1, dtype=np.float64)
        return super()._diagnose(replace(rows, values=values), y) | {"cells_replaced": spikes}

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
        rows = super()._read(exog)
        given = super()._rows.x if exog is None else rows.values
        bad = rows.restore(self._clean(given)[1] & (np.isnan(given) == missing), False)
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
        rows = self._read(exog)
        return for_rows(rows, rows.values.copy(), self._sample.exog.index)

    @property
    def _gauge(self) -> Gauge:
        """How the two distances among the predictors are measured."""
        return self._gauged.gauge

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
        cutoffs, gauge, rows = self.cutoffs, self._gauge, self._read(exog)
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

    @property
    def _replaces_cells(self) -> bool:
        cleaner = self._fit.cleaner
        return cleaner is not None and bool(np.isfinite(cleaner.limits).any())

    def _notes(self) -> list[str]:
        if self._replaces_cells or not self._settings.get("despike"):
            return super()._notes()
        reason = why_no_spectra(self._sample.exog.width)
        return [*super()._notes(), f"No spikes were looked for: {reason}."]

    def _row_counts(self) -> Facts:
        cleaner, cells = self._fit.cleaner, self.nobs * self._sample.exog.width
        counts = {"Cells replaced": cleaner.n_replaced} if self._replaces_cells else {}
        if self._sample.exog.keeps_gaps:
            counts["Cells filled"] = cleaner.n_filled
        shown = [(label, f"{count} ({count / cells:.2%})") for label, count in counts.items()]
        return [*super()._row_counts(), *shown]
