"""The results of sliced inverse regression, classical or robust."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robreg import plots
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Diagnostics, Outliers
from robreg.base.hypotheses import PredictorTest
from robreg.base.labels import Matrix, Vector, as_classes, for_rows
from robreg.base.marginal_effects import Changes, MarginalEffects
from robreg.base.model import naming_columns
from robreg.base.ranked import RankTests
from robreg.base.refits import fit_again
from robreg.base.results import Part, SupervisedResults
from robreg.base.summary import Facts
from robreg.data.base_variables import base_variables
from robreg.data.basis import evaluate_basis
from robreg.data.design import Rows
from robreg.data.expressions import unpack
from robreg.exceptions import DataError, listing
from robreg.inference.dimension import DimensionTest
from robreg.inference.intervals import Draws
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.options import locate
from robreg.saving.older_link import older_smoother
from robreg.sir import influence as inference
from robreg.sir import rank_tests as rank
from robreg.sir.classical import SIRFit, fit_sir
from robreg.sir.index_influence import Linearised, inverse_marginal_effects
from robreg.sir.link import Link, fit_link
from robreg.sir.normalize import change_of_basis, fixed_parameters, normalized_draws
from robreg.sir.slicing import Response

_EIGENVALUES_SHOWN = 5


class Likelihood(Part):
    """The members of `SIR`'s results that rest on its normal likelihood."""

    _why_absent = "Only SIR has a likelihood. See test_dimension()."

    @property
    def llf(self) -> float:
        """The normal log-likelihood of the predictors given the slices."""
        return float(self._fit.llf)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * self._fit.n_parameters

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(-2 * self.llf + np.log(self._sample.nobs) * self._fit.n_parameters)


class SIRResults(SupervisedResults):
    """The results of `SIR` and `TauSIR`. Only the second has outliers and diagnostics."""

    _fit: SIRFit
    _is_subspace = True

    plot_ladle = plots.ladle
    plot_link = plots.link
    plot_scree = plots.scree

    @property
    def _parts(self) -> list[type[Part]]:
        if self._robust:
            return [Outliers, Diagnostics, ClassicalTwin, RankTests]
        return [Likelihood, RankTests]

    @property
    def n_components(self) -> int:
        """The number of directions, K. It is 0 if y was not found to depend on the predictors."""
        return int(self._fit.n_components)

    @property
    def equation_names(self) -> list[str]:
        """The names of the directions: dir1, dir2, ..."""
        return [f"dir{number + 1}" for number in range(self.n_components)]

    @property
    def _anchors(self) -> list[int]:
        """The predictors that ``normalize`` named."""
        return list(self._options.normalize) if self.n_components else []

    @property
    def _change(self) -> Floats:
        """The matrix (K, K) that turns the fit's indices into the normalised ones."""
        return change_of_basis(self._fit.directions.T, self._anchors).T

    @property
    def _fixed(self) -> Ints:
        return fixed_parameters(self._fit.directions.T.shape, self._anchors)

    @property
    def _estimate(self) -> Floats:
        estimate = np.ascontiguousarray((self._fit.directions @ self._change).T)
        estimate.ravel()[self._fixed] = estimate.ravel()[self._fixed].round() + 0.0
        return estimate

    @property
    def directions(self) -> Matrix:
        """The directions, (p, K).

        Each index has unit (robust) variance and rises with y, unless ``normalize`` was given.
        """
        return self._by_predictor(self._estimate.T, self.equation_names)

    @property
    def center(self) -> Vector:
        """The centre of the predictors, at which the indices are 0, (p,)."""
        return self._by_column(self._fit.center, "center")

    @property
    def eigenvalues(self) -> Vector:
        """Li's eigenvalues: the share of each index's variance that y explains, (p,)."""
        values = self._fit.eigenvalues
        return self._label(values, lambda: pd.RangeIndex(1, len(values) + 1), "eigenvalue")

    @property
    def scatter(self) -> Matrix:
        """The covariance matrix of the predictors about their fitted means, (p, p)."""
        return self._by_column(self._fit.scatter, self._sample.exog.index)

    @property
    def slice_means(self) -> Matrix | None:
        """The fitted mean of the predictors in each slice, (H, p). None with a basis."""
        means, classes = self._fit.slice_means, self._sample.classes
        if means is None:
            return None
        slices = pd.RangeIndex(len(means), name="slice") if classes is None else classes
        return self._label(means, slices, self._sample.exog.index)

    @property
    def slices(self) -> Vector | None:
        """Each row's slice, numbered from 0, (n,). None with a basis."""
        _ = self._rows
        return None if self._fit.slices is None else self._by_row(self._fit.slices, "slice")

    @property
    def indices(self) -> Matrix:
        """The training rows' indices, (n, K)."""
        return self.transform()

    def _indices(self, x: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild cell gets a wild index
            return self._fit.transform(x)

    def transform(self, exog: Any = None) -> Matrix:
        """Return the indices, ``(exog - center) @ directions``.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            Columns are matched by name. By default, the training rows.

        Returns
        -------
        DataFrame or ndarray, (m, K)
            NaN for a row with a missing value.
        """
        rows = self._read(exog)
        indices = self._indices(rows.values)
        indices = indices @ self._change if self._anchors else indices
        return for_rows(rows, indices, self.equation_names)

    @property
    def _response(self) -> Response:
        rows, slices = self._rows, self._options.n_slices
        categorical = rows.classes is not None
        basis, k = self._memo.basis, self.n_components
        response = Response(rows.y[:, 0], categorical, slices, basis, k, rows.sample_weight)
        return replace(response, keep=self._memo.keep)

    @property
    def _refined(self) -> bool:
        return self._fit.forward is not None and self._fit.forward.refined

    @property
    def _link(self) -> Link:
        fit = self._fit
        if self._memo.link is None and fit.forward is not None and self._refined:
            self._memo.link = fit.forward.link(fit.center, fit.directions)
        if self._memo.link is None:
            indices = self._indices(self._rows.x)
            weights = self._screening.weights if self._robust else np.ones(len(indices))
            link = fit_link(
                indices, self._response, weights, older_smoother if self._plan.older else None
            )
            level = self._robust and fit.robust is None and not link.categorical
            self._memo.link = link.flat_beyond(indices[weights > 0]) if level else link
        return self._memo.link

    def _classes(self, codes: Floats) -> pd.Categorical:
        whole = np.nan_to_num(codes, nan=-1).astype(np.int64)
        return pd.Categorical.from_codes(whole, self._sample.classes)

    def link(self, indices: Any) -> np.ndarray:
        """Return the typical response, or the class, at some indices.

        Parameters
        ----------
        indices : array_like, (m, K)
            As from `transform`.

        Returns
        -------
        ndarray, (m,)
        """
        values = np.asarray(indices, dtype=np.float64)
        values = values[:, None] if values.ndim == 1 and self.n_components == 1 else values
        if values.ndim != 2 or values.shape[1] != self.n_components:
            raise DataError(f"indices must be (m, {self.n_components}); got {values.shape}.")
        predicted = self._link.predict(values @ np.linalg.inv(self._change))
        predicted[np.isnan(values).any(axis=1)] = np.nan
        return predicted if self._sample.classes is None else np.asarray(self._classes(predicted))

    def _predict(self, x: Floats) -> Floats:
        return self._link.predict(self._indices(x))

    def predict(self, exog: Any = None) -> Vector:
        """Predict the typical response from the link of the indices, or else the class.

        Parameters
        ----------
        exog : DataFrame or array_like, (m, p), optional
            Columns are matched by name. By default, the training rows.

        Returns
        -------
        Series or ndarray, (m,)
            NaN for a row with a missing value.
        """
        rows, name = self._read(exog), self._sample.endog.index[0]
        predicted = self._predict(rows.values)
        if self._sample.classes is None:
            return for_rows(rows, predicted, name)
        return as_classes(rows, predicted, self._sample.classes, name)

    def get_margeff(
        self, at: str = "overall", *, atexog: Mapping[Any, Any] | None = None
    ) -> MarginalEffects:
        """Return each variable's effect on the prediction, through all the terms that it enters.

        It is a derivative or, for a factor or a 0/1 variable, the change from the reference.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Average the effects over the rows with weight, or take them at one point.
        atexog : dict, optional
            Values at which to hold variables, by name or by position in `params`.

        Returns
        -------
        MarginalEffects
        """
        if self._sample.classes is not None or not self.n_components:
            raise DataError("Marginal effects need a numeric response and at least one direction.")
        changes, x, response = Changes(self, at, atexog), self._rows.x, self._response
        own = np.zeros((self.nobs, len(changes.names)))
        own[changes.rows] = np.column_stack(list(changes.of(self._predict)))
        if self._refined:
            linear = Linearised(self._fit, x, response).marginal_effects(
                own, changes.slopes, changes.means_of
            )
        else:
            directions = inference.linearise_sir(self._fit, x, response)
            indices, mass = self._indices(x), response.weighted(changes.rows)
            linear = inverse_marginal_effects(
                directions,
                self._link,
                indices,
                response.y,
                mass,
                own,
                changes.slopes,
                self._fit.scale,
            )

        def of_refit(other: SIRResults) -> Floats:
            theirs = Changes(other, at, atexog)
            effects = pd.Series(linear.estimate[0], changes.names, copy=True)
            effects.update(pd.Series(theirs.means_of(other._predict), theirs.names))
            return effects.to_numpy()[None]

        return MarginalEffects(self, changes, self._resample(linear, of_refit))

    def _distances(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        basis = None
        if y is not None and len(y) and callable(function := unpack(self._options.basis)):
            basis = evaluate_basis(function, y[:, 0])
        return self._fit.diagnose(rows.values, y, basis)

    def _linearisation(self) -> Linearisation:
        return inference.linearise_sir(self._fit, self._rows.x, self._response)

    def _comparable(self, other: SIRResults, rows: Flags) -> Floats:
        if other.n_components != self.n_components:
            other = fit_again(self, other._sample, rows, n_components=self.n_components)
        return inference.matched_directions(self._fit, self._rows.x, other._fit)

    def _classical_linearisation(self) -> Linearisation:
        x, response = self._rows.x, self._response
        return inference.linearise_sir(fit_sir(x, response, self.n_components), x, response)

    def _as_params(self, draws: Draws) -> Draws:
        return normalized_draws(draws, self._anchors) if self._anchors else draws

    @property
    def _methods(self) -> tuple[str, ...]:
        if self._fit.forward is not None:
            return ("forward", *rank.METHODS)
        return rank.METHODS + (() if self._robust else ("likelihood",))

    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        x, design = self._rows.x, self._rows.exog
        response = replace(self._response, variables=base_variables(design, x))
        return inference.test_directions(self._fit, x, response, method, alpha, **resampling)

    def test_predictors(self, terms: str | int | Sequence[str | int]) -> PredictorTest:
        """Test whether terms can be left out: that they are in none of the directions.

        The test depends neither on K nor on the basis of the subspace. It allows for the
        clusters or blocks of these results.

        Parameters
        ----------
        terms : str, int or list of either
            Terms of the formula, such as a whole factor; or columns, by name or position.

        Returns
        -------
        PredictorTest
        """
        names, known = self._regressors, self._terms
        wanted: list[Any] = [terms] if np.isscalar(terms) else list(terms)  # type: ignore[arg-type]
        if isinstance(terms, str) and terms not in known and terms not in names:
            wanted = [part.strip() for part in terms.split("+")]
        tested = {}
        for term in wanted:
            name = str(term) if str(term) in known else names[locate("terms", term, names)]
            tested[name] = known.get(name) or [names.index(name)]
        if not tested:
            raise ValueError(f"terms is empty. Name some of {listing(list(known))}.")
        columns = np.unique(np.concatenate(list(tested.values())))
        with naming_columns(self._rows):
            outcome = inference.test_predictors(
                self._fit, self._rows.x, self._response, columns, self._scheme()
            )
        return PredictorTest(tuple(tested), *map(float, outcome))

    @property
    def _estimator(self) -> str:
        if not self._robust:
            return "SIR"
        if self._fit.robust is not None:
            return "screened tau-SIR" if self._fit.robust.screen else "published tau-SIR"
        return "robust multi-index model" if self._refined else "SIR on the rows kept"

    @property
    def _options_used(self) -> Sequence[str]:
        names = ("breakdown",) if self._fit.discriminant else ("efficiency", "breakdown")
        return names if self._robust else ()

    def _facts(self) -> Facts:
        regressors = self._fit.regressors
        if regressors.edges is None:
            facts: Facts = [("Basis functions", regressors.count)]
        else:
            facts = [
                ("Slices" if self._sample.classes is None else "Classes", regressors.count + 1)
            ]
        # Slices and their eigenvalues have no part in the multi-index model.
        facts = [] if self._refined else facts
        if not self._robust:
            facts += [("Log-Likelihood", self.llf), ("AIC", self.aic), ("BIC", self.bic)]
        leading = self._fit.eigenvalues[: min(regressors.count, _EIGENVALUES_SHOWN)]
        eigenvalues = ("Eigenvalues", ", ".join(f"{value:.4f}" for value in leading))
        return [*facts, *self._component_facts(), *[eigenvalues] * (not self._refined)]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        return [RankTests(self)._table(self.n_components)]

    def _notes(self) -> list[str]:
        if self.n_components == 0:
            note = (
                "K = 0: the response was not found to depend on the predictors, so there are no "
                "coefficients."
            )
            if self._fit.forward is None:
                note += " Slicing cannot see a dependence that is symmetric, such as x²."
        elif self._anchors:
            names = ", ".join(self._regressors[anchor] for anchor in self._anchors)
            note = f"Coefficients of {names} are fixed by normalize, so have no standard errors."
        else:
            variance = "robust variance" if self._robust else "variance"
            note = (
                f"Each index has unit {variance} and rises with the response. Only ratios of "
                "its coefficients are identified."
            )
        if (
            self._fit.forward is not None
            and self._refined
            and self._fit.forward.spread_index is not None
        ):
            note += " One index within their span moves only the spread of the response."
        return [note]

    def _remember(self) -> None:
        _ = self._link, RankTests(self)._dimension
        super()._remember()
