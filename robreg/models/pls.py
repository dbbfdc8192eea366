"""Partial least squares: SIMPLS and its robust twin."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from robreg import options, plots
from robreg.data.sample import Needs
from robreg.estimators.pls.rsimpls import fit_rsimpls
from robreg.estimators.pls.simpls import PLSFit, fit_simpls
from robreg.exceptions import DataError, ResamplingError
from robreg.inference import cross_validation
from robreg.inference.dimension import DimensionTest
from robreg.inference.parallel import blas_threads_for
from robreg.inference.plan import Memo, Plan
from robreg.inference.refits.pls import noise_variance, refit_pls
from robreg.inference.resampling import Refit
from robreg.kernels.jit import Floats, Ints
from robreg.models.base import SupervisedModel
from robreg.results.base import naming_columns
from robreg.results.hypotheses import DimensionResults
from robreg.results.labels import Matrix, Vector, for_rows
from robreg.results.linear import LinearResults
from robreg.results.summary import Facts

_FOLD_STREAM = 2
_FOLDS = 10
_MOST_CELLS_VALIDATED_UNASKED = 1_000_000


class PLSResults(LinearResults[SupervisedModel]):
    """The results of `SIMPLS` and `RSIMPLS`. Only the second has outliers and diagnostics."""

    _fit: PLSFit

    plot_cross_validation = plots.cross_validation
    plot_loadings = plots.loadings
    plot_scree = plots.scree
    plot_vip = plots.vip

    @property
    def n_components(self) -> int:
        """The number of components, K."""
        return self._fit.n_components

    @property
    def df_model(self) -> int:
        """The number of components."""
        return self.n_components

    @property
    def _components(self) -> list[str]:
        return [f"comp{number + 1}" for number in range(self.n_components)]

    @property
    def center(self) -> Vector:
        """The centre of the predictors, (p,)."""
        return self._by_column(self._fit.center, "center")

    @property
    def x_scale(self) -> Vector | None:
        """What the predictors were divided by, (p,); None unless ``scale=True``."""
        return None if self._fit.scale is None else self._by_column(self._fit.scale, "scale")

    @property
    def x_weights(self) -> Matrix:
        """The unit vectors that turn centred (and scaled) predictors into scores, (p, K)."""
        return self._by_column(self._fit.x_weights, self._components)

    @property
    def loadings(self) -> Matrix:
        """The slopes of the (scaled) predictors on the scores, (p, K)."""
        return self._by_column(self._fit.loadings, self._components)

    @property
    def y_loadings(self) -> Matrix:
        """The slopes of the responses on the scores, (q, K)."""
        return self._label(self._fit.y_loadings, self._sample.endog.index, self._components)

    @property
    def scores(self) -> Matrix:
        """The training rows' components, (n, K)."""
        return self.transform()

    @property
    def vip(self) -> Vector:
        """Each predictor's importance in the projection, (p,). The squares average 1."""
        return self._by_column(self._fit.vip, "vip")

    @property
    def explained_variance(self) -> Matrix:
        """Each component's share of the variance of x and of y, in the rows kept, (K, 2)."""
        return self._label(self._fit.explained_variance, self._components, ["x", "y"])

    def transform(self, exog: Any = None) -> Matrix:
        """Return the scores of new rows, (m, K), with NaN for a row that has a missing value."""
        rows = self._read(exog)
        return for_rows(rows, self._fit.transform(rows.values), self._components)

    def _refit(self) -> Refit:
        return refit_pls(self._fit, self._rows.x, self._rows.y)

    def _classical_refit(self) -> Refit:
        x, y = self._rows.x, self._rows.y
        return refit_pls(fit_simpls(x, y, self.n_components, self._settings["scale"]), x, y)

    def _units(self, plan: Plan) -> Ints | None:
        """Return the codes of the rows that belong in one fold together, if any do."""
        return plan.groups if plan.block_length is None else self._scheme(plan).units

    def _noise_variance(self) -> Floats:
        rows = self._rows
        return noise_variance(self._fit, rows.x, rows.y, self._units(self._plan))

    def _validate(
        self,
        method: Callable[..., DimensionTest],
        max_components: int | None,
        groups: Any,
        rng: options.Seed,
        n_jobs: int | None,
        **own: Any,
    ) -> DimensionTest:
        plan, rows = self._replanned(groups, None, rng), self._rows
        with naming_columns(rows), blas_threads_for(rows.x.size):
            return method(
                self._fit,
                rows.x,
                rows.y,
                max_components=options.optional_count("max_components", max_components),
                groups=self._units(plan),
                rng=plan.generator(_FOLD_STREAM),
                n_jobs=options.workers(n_jobs),
                **own,
            )

    @options.spellchecked
    def cross_validate(
        self,
        max_components: int | None = None,
        *,
        folds: int = _FOLDS,
        groups: Any = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> DimensionResults:
        """Estimate the error of prediction for each number of components.

        If K was chosen from the data, the default options return the table that chose it.

        Parameters
        ----------
        max_components : int, optional
            The largest K tried.
        folds : int
        groups : array_like or str, optional
            Rows of one group, such as replicate spectra, are left out together. By default,
            the clusters of these results.
        rng, n_jobs
            As for `bootstrap`.

        Returns
        -------
        DimensionResults
            Its table has ``rmse``, which outliers cannot steer, and ``std_err``. It chooses
            the least K within one standard error of the best.
        """
        folds = options.count("folds", folds, 2)
        default = folds == _FOLDS and max_components is None and groups is None and rng is None
        test = self._memo.dimension if default else None
        if test is None:
            method = cross_validation.cross_validate
            test = self._validate(method, max_components, groups, rng, n_jobs, folds=folds)
        if default:
            self._memo.dimension = test
        return DimensionResults(test)

    @options.spellchecked
    def test_dimension(
        self,
        method: str = "randomization",
        alpha: float = 0.05,
        *,
        max_components: int | None = None,
        reps: int = 499,
        groups: Any = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> DimensionResults:
        """Test, for each K, whether one more component explains more than noise would.

        Parameters
        ----------
        method : {"randomization"}
            Also spelt "randomisation" or "permutation".
        alpha : float
            The level of each test.
        reps : int
            The number of random changes of sign.
        max_components, groups, rng, n_jobs
            As for `cross_validate`.

        Returns
        -------
        DimensionResults
        """
        options.choice("method", method, ("randomization", "randomisation", "permutation"))
        own = {"alpha": options.fraction("alpha", alpha), "reps": options.count("reps", reps)}
        test = cross_validation.randomization_test
        return DimensionResults(self._validate(test, max_components, groups, rng, n_jobs, **own))

    def _importance(self) -> tuple[Floats, str]:
        return self._fit.vip, "VIP"

    @property
    def estimator(self) -> str:
        """The estimator that was run, in words."""
        if not self._robust:
            return "SIMPLS"
        return "refined RSIMPLS" if self._settings["refine"] else "published RSIMPLS"

    def _options(self) -> dict[str, object]:
        hidden = ("n_components", "refine")
        return {name: value for name, value in self._settings.items() if name not in hidden}

    def _facts(self) -> Facts:
        return [
            ("No. Predictors", len(self._fit.coef)),
            *super()._facts(),
            *self._component_facts(),
        ]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        shares = np.vstack([[0.0, 0.0], self._fit.explained_variance]).cumsum(axis=0)
        table = pd.DataFrame(shares, columns=["x explained", "y explained"]).rename_axis("K")
        title, test = "Components", self._summary_validation()
        if test is not None:
            errors = test.table[["rmse", "std_err"]].set_axis(["CV rmse", "std err"], axis=1)
            rows = max(self.n_components, test.n_components) + 3
            table = table.join(errors.iloc[:rows], how="outer")
            if self._memo.choice is None:
                title += f": {test.method} would choose K = {test.n_components}"
        return [*super()._tables(shown), (title, table)]

    def _summary_validation(self) -> DimensionResults | None:
        if self._memo.choice is not None:
            return DimensionResults(self._memo.choice)
        if self.nobs * len(self._fit.coef) <= _MOST_CELLS_VALIDATED_UNASKED:
            with suppress(DataError, ResamplingError):  # too few rows to leave any out
                return self.cross_validate()
        return None

    def _notes(self) -> list[str]:
        notes = super()._notes()
        asked = self._settings["n_components"]
        if self.n_components == 0:
            notes.append("K = 0: no component predicts better than the mean of the response.")
        elif asked is not None and asked > self.n_components:
            notes.append(f"Of the {asked} components asked for, the rest had nothing to explain.")
        if self._summary_validation() is None:
            notes.append("K has not been cross-validated: see cross_validate().")
        return [*notes, "The errors are those of the K-component fit, with K taken as known."]


class _PLSModel(SupervisedModel):
    _results = PLSResults

    def _fitted(
        self, fit_with: Callable[[int], PLSFit], settings: dict[str, Any], plan: Plan, robust: bool
    ) -> PLSResults:
        rows, choice = self._rows, None
        with naming_columns(rows):
            if settings["n_components"] is not None:
                fit = fit_with(settings["n_components"])
            else:
                rng = plan.generator(_FOLD_STREAM)
                fit, choice = cross_validation.choose_components(
                    fit_with, rows.x, rows.y, robust=robust, groups=plan.groups, rng=rng
                )
        return PLSResults(
            self, fit, settings, plan, Memo(choice=choice, dimension=choice, basis=None)
        )


class SIMPLS(_PLSModel):
    """Partial least squares by de Jong's SIMPLS. It is not robust; `RSIMPLS` is.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        There may be more columns than rows. Text and categorical columns of a DataFrame
        become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("SIMPLS")

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        scale: bool = False,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> PLSResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            By default, chosen by cross-validation.
        scale : bool
            Divide each predictor by its standard deviation first. `coef` is in the units of
            the data either way.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``. The groups
            also stay together in cross-validation.
        """
        n_components = options.optional_count("n_components", n_components)
        scale = options.flag("scale", scale)
        plan, rows = self._plan(rng, cov_type, cov_kwds), self._rows
        settings = {"n_components": n_components, "scale": scale}
        return self._fitted(lambda k: fit_simpls(rows.x, rows.y, k, scale), settings, plan, False)


class RSIMPLS(_PLSModel):
    """Partial least squares that outliers in the predictors or the responses cannot mislead.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
    exog : array_like, (n, p)
        There may be more columns than rows. Text and categorical columns of a DataFrame
        become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("RSIMPLS")

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        scale: bool = False,
        support: float = 0.75,
        regression: str = "mcd",
        refine: bool = True,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> PLSResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            By default, chosen by robust cross-validation.
        scale : bool
            Divide each predictor by its robust standard deviation first. `coef` is in the
            units of the data either way.
        support : float or int
            The share of rows, from 0.5 to 1, taken to be regular; or their number.
        regression : {"mcd", "robpca"}
            How the responses are regressed on the scores: by MCD regression, or by least
            squares on ROBPCA's regular rows.
        refine : bool
            Take back the rows that predict well out of sample. False gives the published
            estimator.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``. The groups
            also stay together in cross-validation.
        """
        n_components = options.optional_count("n_components", n_components)
        own: dict[str, Any] = {
            "scale": options.flag("scale", scale),
            "support": options.support(support),
            "regression": options.choice("regression", regression, ("mcd", "robpca")),
            "refine": options.flag("refine", refine),
        }
        plan, rows = self._plan(rng, cov_type, cov_kwds), self._rows

        def fit_with(k: int) -> PLSFit:
            with blas_threads_for(rows.x.size):
                return fit_rsimpls(rows.x, rows.y, k, **own, rng=plan.generator())

        return self._fitted(
            fit_with, {"n_components": n_components, **own}, plan, True
        )._announced()
