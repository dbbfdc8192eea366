"""The results of PLS when the responses are not all known in the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robreg.base.cells import Cells, CleanedDiagnostics, Contributions
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Outliers
from robreg.base.labels import Matrix, Vector, for_rows
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts
from robreg.inference.plan import Memo
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Floats
from robreg.options import locate
from robreg.pls.results import PLSResults
from robreg.pls.separate import SeparateFits, side_by_side
from robreg.pls.validation import ValidatedResults


class SeparatePLSResults(ValidatedResults):
    """The results of `SIMPLS` and `RSIMPLS` if ``missing="impute"`` finds gaps in the responses.

    Each response has its own K, components and outliers, from all the rows that have it:
    see `for_response`. The bootstrap is joint. A row's `diagnostics` are its largest in any
    response, in units of the cutoff, and its weight is 0 if any response left it out.
    """

    _fit: SeparateFits

    def for_response(self, name: str | int) -> PLSResults:
        """Return the fit of one response to the rows that have it.

        Parameters
        ----------
        name : str or int
            Its name or position.

        Returns
        -------
        PLSResults
        """
        j = locate("response", name, self.equation_names)
        rows, plan, choice = self._sample.with_response(j), self._plan, self._fit.choices[j]
        keep = self._memo.keep
        if rows.x is None:
            rows = replace(rows, nobs=self._fit.counts[j])
        else:
            present = ~np.isnan(rows.y[:, 0])
            rows, plan = rows.only(present), plan.only(present)
            keep = None if keep is None else keep[present]
        fit = replace(self._fit.fits[j], cleaner=self._fit.cleaner)
        memo = Memo(choice=choice, dimension=choice, basis=None, keep=keep)
        return PLSResults(self._model._of(rows), fit, self._options, plan, memo)

    @cached_property
    def _responses(self) -> list[PLSResults]:
        return [self.for_response(name) for name in self.equation_names]

    @property
    def _parts(self) -> list[type[Part]]:
        return [Outliers, CleanedDiagnostics, Cells, ClassicalTwin] if self._robust else [Cells]

    def __getattr__(self, name: str) -> Any:
        of_each = hasattr(PLSResults, name) or hasattr(Contributions, name)
        if of_each and not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"Each response has its own fit. Use for_response(name).{name}.")
        return super().__getattr__(name)

    @property
    def n_components(self) -> Vector:
        """Each response's number of components, (q,)."""
        counts = np.array([fit.n_components for fit in self._fit.fits])
        return self._label(counts, self._sample.endog.index, "K")

    @property
    def df_model(self) -> int:
        """The largest number of components."""
        return int(self.n_components.max())

    def _equation_size(self, position: int) -> tuple[int, int, int]:
        nobs, k = self._fit.counts[position], self._fit.fits[position].n_components
        return nobs, k, int(self._training_figures[0, position, -1]) - k - 1

    def transform(self, exog: Any = None) -> Matrix:
        """Return the scores of new rows in each response's components, side by side.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, the sum of the K)
        """
        rows, parts = self._read(exog), self._responses
        names = [f"{it.equation_names[0]}:{name}" for it in parts for name in it._components]
        return for_rows(rows, np.hstack([it._fit.transform(rows.values) for it in parts]), names)

    def _linearisation(self) -> Linearisation:
        return side_by_side(
            [it._linearisation() for it in self._responses], ~np.isnan(self._rows.y.T)
        )

    def _classical_linearisation(self) -> Linearisation:
        twins = [it._classical_linearisation() for it in self._responses]
        return side_by_side(twins, ~np.isnan(self._rows.y.T))

    @property
    def _each_fit(self) -> list[Any]:
        return list(self._fit.fits)

    @remembered
    def _rsquared(self) -> Floats:
        return np.hstack([it._rsquared for it in self._responses])

    def _importance(self) -> tuple[Floats, str]:
        return np.max([fit.vip for fit in self._fit.fits], axis=0), "VIP"

    @property
    def _estimator(self) -> str:
        return self._responses[0].estimator

    @property
    def _options_used(self) -> Sequence[str]:
        return self._responses[0]._options_used

    def _facts(self) -> Facts:
        return [*super()._facts(), ("No. Predictors", self._sample.exog.width)]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        calibration, cv = self._training_figures
        columns = {"rows": self._fit.counts, "with weight": calibration[:, -1].astype(int)}
        columns |= {"K": np.asarray(self.n_components), "CV rmse": cv[:, 0]}
        table = pd.DataFrame(columns | {"R-squared": self._rsquared}, index=self.equation_names)
        return [("Fit of each response", table)]

    def _notes(self) -> list[str]:
        return [
            *super()._notes(),
            "Each response is fitted by itself, to the rows that have it. See for_response().",
        ]
