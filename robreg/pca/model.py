"""Robust principal components."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.base.cells import Cells, CleanedDiagnostics, Contributions, replaces_cells
from robreg.base.diagnostics import Outliers
from robreg.base.labels import Matrix, Vector, for_rows
from robreg.base.model import TableModel
from robreg.base.refits import fit_again, half_samples
from robreg.base.results import Part, Results
from robreg.base.summary import Facts
from robreg.data.sample import Needs
from robreg.inference.parallel import blas_threads_for
from robreg.inference.plan import Memo, Plan
from robreg.inference.resampling import Linearisation
from robreg.inference.subsets import Subsets
from robreg.kernels.jit import Flags, Floats
from robreg.options import Options
from robreg.pca.robpca import PCAFit, fit_robpca, linearise_robpca
from robreg.pls.simpls import Gauge
from robreg.robust.cells import fit_cleaner

# Beyond neither cutoff, that of the score distance, that of the orthogonal distance, and both.
_KINDS = ["regular", "good leverage", "orthogonal outlier", "bad leverage"]
# In half of a smaller sample components change places far more often than in the whole, which
# would overstate the loadings' errors. So its refits leave out a quarter.
_SMALL_SAMPLE = 200


class ROBPCAResults(Results):
    """The results of `ROBPCA`.

    `params` has an equation for each component: its eigenvalue, then its loadings.
    """

    _fit: PCAFit
    _first_name = "eigenvalue"

    plot_loadings = plots.loadings
    plot_scores = plots.scores
    plot_scree = plots.scree

    @property
    def _parts(self) -> list[type[Part]]:
        return [Outliers, CleanedDiagnostics, Cells, Contributions]

    @property
    def n_components(self) -> int:
        """The number of components, K."""
        return self._fit.n_components

    @property
    def equation_names(self) -> list[str]:
        """The names of the components: pc1, pc2, ..."""
        return [f"pc{number + 1}" for number in range(self.n_components)]

    @property
    def location(self) -> Vector:
        """The centre, (p,)."""
        return self._by_column(self._fit.location, "location")

    @property
    def x_scale(self) -> Vector | None:
        """What the columns were divided by, (p,); None unless ``scale=True``."""
        return None if self._fit.scale is None else self._by_column(self._fit.scale, "scale")

    @property
    def loadings(self) -> Matrix:
        """The orthonormal axes, (p, K). With ``scale=True``, those of the scaled columns."""
        return self._by_column(self._fit.loadings, self.equation_names)

    @property
    def eigenvalues(self) -> Vector:
        """The robust variance of each component, (K,)."""
        return self._label(self._fit.eigenvalues, self.equation_names, "eigenvalue")

    @property
    def eigenvalues_bse(self) -> Vector:
        """The bootstrap standard errors of `eigenvalues`, (K,)."""
        errors = self._errors.reshape(self._estimate.shape)[:, 0]
        return self._label(errors, self.equation_names, "eigenvalue")

    @property
    def loadings_bse(self) -> Matrix:
        """The bootstrap standard errors of `loadings`, (p, K)."""
        errors = self._errors.reshape(self._estimate.shape)[:, 1:]
        return self._by_column(errors.T, self.equation_names)

    @property
    def scores(self) -> Matrix:
        """The training rows' coordinates on the components, (n, K)."""
        return self.transform()

    def transform(self, data: Any = None) -> Matrix:
        """Return the scores of rows.

        Parameters
        ----------
        data : DataFrame or array_like, (m, p), optional
            By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, K)
            NaN for a row that is left out as missing.
        """
        rows = self._read(data)
        return for_rows(rows, self._fit.transform(rows.values), self.equation_names)

    @property
    def _gauge(self) -> Gauge:
        return self._fit.gauge

    @property
    def _estimate(self) -> Floats:
        return np.column_stack([self._fit.eigenvalues, self._fit.loadings.T])

    def _linearisation(self) -> Linearisation:
        return linearise_robpca(self._fit, self._rows.x, self._rows.sample_weight)

    def _comparable(self, other: ROBPCAResults, rows: Flags) -> Floats:
        if other.n_components < self.n_components:
            other = fit_again(self, other._sample, rows, n_components=self.n_components)
        estimate = other._estimate[: self.n_components]
        cosines = np.sum(estimate[:, 1:] * self._fit.loadings.T, axis=1, keepdims=True)
        estimate[:, 1:] *= np.copysign(1, cosines)
        return estimate

    def _subsets(self, rng: np.random.Generator) -> Subsets:
        return half_samples(self, rng, 4 if self.nobs < _SMALL_SAMPLE else 2)

    @property
    def _n_fitted(self) -> int:
        return self.n_components + 1

    def _importance(self) -> tuple[Floats, str]:
        return self._fit.loadings**2 @ self._fit.eigenvalues, "variance in the components"

    def _blocks(
        self, alpha: float, shown: np.ndarray | None, equations: Sequence[int]
    ) -> list[tuple[str, pd.DataFrame]]:
        names, width = self.equation_names, self._estimate.shape[1]
        eigenvalues = self._coefficients(alpha, width * np.array(equations), names, tested=False)
        return [("Eigenvalues", eigenvalues)]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        memo, tables = self._memo, []
        if memo.kinds is None and self._sample.x is not None:
            distances = self._screening.diagnostics
            score, orthogonal = (distances[name] > limit for name, limit in self.cutoffs.items())
            memo.kinds = np.bincount(score + 2 * orthogonal, minlength=len(_KINDS))
        if memo.kinds is not None:
            counts = {"rows": memo.kinds, "share": memo.kinds / self.nobs}
            tables.append(("Outlier map", pd.DataFrame(counts, _KINDS)))
        loadings = pd.DataFrame(self._fit.loadings, self._sample.exog.names, self.equation_names)
        return [*tables, ("Loadings", loadings if shown is None else loadings.iloc[shown])]

    def _notes(self) -> list[str]:
        return ["The loadings' errors are in loadings_bse and summary2()."]

    @property
    def _estimator(self) -> str:
        return "ROBPCA with cell cleaning" if replaces_cells(self._fit) else "published ROBPCA"

    @property
    def _options_used(self) -> Sequence[str]:
        return "support", "scale", "despike"

    def _facts(self) -> Facts:
        how = "given" if self._fit.choice is None else f"chosen by {self._fit.choice}"
        return [
            ("No. Variables", len(self._fit.location)),
            ("Components (K)", f"{self.n_components}, {how}"),
        ]


class ROBPCA(TableModel):
    """Principal components that outliers cannot attract, for any number of columns.

    Parameters
    ----------
    data : array_like, (n, p)
        Numbers. There may be more columns than rows.
    missing : {"raise", "drop", "impute"}
        What to do with rows that have a missing value. "impute" fills it, also in new rows.
    sample_weight : array_like, (n,), or str, optional
        Sampling weights, or the name of their column in `data`.

    References
    ----------
    Hubert, M., Rousseeuw, P. J. and Vanden Branden, K. (2005). ROBPCA: a new approach to robust
    principal component analysis. Technometrics, 47, 64-79.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_spectra(n=60, p=50, contamination=0.1)
    >>> results = rr.ROBPCA(sample.exog).fit(n_components=3)
    >>> results.loadings.shape
    (50, 3)
    """

    _needs = Needs("ROBPCA", response=False, imputes=True)
    _results = ROBPCAResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> PCAFit:
        rows = self._rows
        k = options.n_components
        rng = plan.generator()
        with blas_threads_for(rows.x.size):
            cleaner, x = fit_cleaner(rows.x, replaces=options.despike, fills=rows.exog.keeps_gaps)
            fit = fit_robpca(
                x, k, options.support, options.scale, rng=rng, sample_weight=rows.sample_weight
            )
        return replace(fit, cleaner=cleaner)

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        support: float = 0.75,
        scale: bool = False,
        refine: bool = True,
        despike: bool | None = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> ROBPCAResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            By default, chosen from the eigenvalues.
        support : float or int
            The share of rows, from 0.5 to 1, taken to be regular; or their number.
        scale : bool
            Divide each column by its robust standard deviation first.
        refine : bool
            False gives the published estimator.
        despike : bool, optional
            Replace spikes in spectra, also in new rows. By default, unless ``refine=False``.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.

        Returns
        -------
        ROBPCAResults
        """
        refine = options.flag("refine", refine)
        checked = Options(
            n_components=options.optional_count("n_components", n_components),
            support=options.support(support),
            scale=options.flag("scale", scale),
            despike=options.flag("despike", refine if despike is None else despike),
        )
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds))
