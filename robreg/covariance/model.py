"""The minimum covariance determinant estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.diagnostics import Diagnostics, Outliers
from robreg.base.labels import Matrix, Vector
from robreg.base.model import TableModel
from robreg.base.results import Part, Results
from robreg.base.summary import Facts
from robreg.covariance.mcd import MCDFit, fit_mcd, linearise_mcd
from robreg.data.sample import Needs
from robreg.inference.plan import Memo, Plan
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Floats
from robreg.options import Options

_MOST_CORRELATIONS = 8


class MCDResults(Results):
    """The results of `MCD`.

    `params` has an equation for each column: its location, then its row of `scatter`.
    """

    _fit: MCDFit
    _first_name = "location"

    @property
    def _parts(self) -> list[type[Part]]:
        return [Outliers, Diagnostics]

    def _square(self, values: Floats) -> Matrix:
        return self._by_column(values, self._sample.exog.index if self._labelled else None)

    @property
    def location(self) -> Vector:
        """The reweighted centre, (p,)."""
        return self._by_column(self._fit.location, "location")

    @property
    def scatter(self) -> Matrix:
        """The reweighted covariance matrix, consistent at the normal, (p, p)."""
        return self._square(self._fit.scatter)

    @property
    def correlation(self) -> Matrix:
        """The correlation matrix of `scatter`, (p, p). NaN for a column that does not vary."""
        deviations = np.sqrt(self._fit.scatter.diagonal())
        deviations[deviations == 0] = np.nan
        return self._square(self._fit.scatter / deviations / deviations[:, None])

    @property
    def distances(self) -> Vector:
        """Each row's robust Mahalanobis distance, not squared, (n,)."""
        return self._by_row(self._screening.diagnostics["distance"], "distance")

    @property
    def raw_location(self) -> Vector:
        """The mean of the `h` rows of least covariance determinant, (p,)."""
        return self._by_column(self._fit.raw_location, "raw_location")

    @property
    def raw_scatter(self) -> Matrix:
        """Their covariance matrix, made consistent at the normal, (p, p)."""
        return self._square(self._fit.raw_scatter)

    @property
    def raw_support(self) -> Vector:
        """Whether each row is one of them, (n,)."""
        _ = self._rows
        return self._by_row(self._fit.raw_support, "raw_support")

    @property
    def h(self) -> int:
        """The number of rows in `raw_support`."""
        return int(self._fit.h)

    @property
    def log_det(self) -> float:
        """The log-determinant of their covariance matrix, with divisor h - 1 and no factor."""
        return float(self._fit.log_det)

    @property
    def location_bse(self) -> Vector:
        """The bootstrap standard errors of `location`, (p,)."""
        return self._by_column(self._errors.reshape(self._estimate.shape)[:, 0], "location")

    @property
    def scatter_bse(self) -> Matrix:
        """The bootstrap standard errors of `scatter`, (p, p)."""
        return self._square(self._errors.reshape(self._estimate.shape)[:, 1:])

    @property
    def equation_names(self) -> list[str]:
        """The names of the columns."""
        return self._sample.exog.names

    @property
    def _estimate(self) -> Floats:
        return np.column_stack([self._fit.location, self._fit.scatter])

    def _linearisation(self) -> Linearisation:
        return linearise_mcd(self._fit, self._rows.x, self._rows.sample_weight)

    def _importance(self) -> tuple[Floats, str]:
        return self._fit.scatter.diagonal(), "variance"

    def _blocks(
        self, alpha: float, shown: np.ndarray | None, equations: Sequence[int]
    ) -> list[tuple[str, pd.DataFrame]]:
        p = len(self._fit.location)
        columns = np.arange(p) if shown is None else shown
        positions = np.r_[columns * (p + 1), columns * (p + 2) + 1]
        table = self._coefficients(alpha, positions, None, tested=False)
        table.index = pd.Index(2 * [self.equation_names[j] for j in columns])
        return [("Location", table[: len(columns)]), ("Variance", table[len(columns) :])]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        names = self.equation_names
        if not 1 < len(names) <= _MOST_CORRELATIONS:
            return []
        return [("Correlation", pd.DataFrame(np.asarray(self.correlation), names, names))]

    @property
    def _estimator(self) -> str:
        return "reweighted MCD"

    def _facts(self) -> Facts:
        return [
            ("No. Variables", len(self._fit.location)),
            ("Support (h)", self.h),
            ("Log-determinant", self.log_det),
            ("Distance cutoff", self.cutoffs["distance"]),
        ]


class MCD(TableModel):
    """The minimum covariance determinant: a centre and covariance that outliers cannot move.

    Parameters
    ----------
    data : array_like, (n, p)
        Numbers, with more rows than columns.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    sample_weight : array_like, (n,), optional
        Sampling weights, for `location` and `scatter`. The raw estimate ignores them.

    References
    ----------
    Rousseeuw, P. J. and Van Driessen, K. (1999). A fast algorithm for the minimum covariance
    determinant estimator. Technometrics, 41, 212-223.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_regression(n=100, p=2, contamination=0.1)
    >>> results = rr.MCD(sample.data).fit()
    >>> bool(results.outliers[sample.outliers].all())  # the planted outliers are found
    True
    """

    _needs = Needs("MCD", response=False)
    _results = MCDResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> MCDFit:
        rows = self._rows
        return fit_mcd(rows.x, options.support, plan.generator(), sample_weight=rows.sample_weight)

    @options.spellchecked
    def fit(
        self,
        *,
        support: float = 0.5,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> MCDResults:
        """Fit the model.

        Parameters
        ----------
        support : float or int
            The share of rows, from 0.5 to 1, that the raw estimate rests on; or their number.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.

        Returns
        -------
        MCDResults
        """
        checked = Options(support=options.support(support))
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds))
