"""The results of sliced inverse regression, classical or robust."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robreg import plots
from robreg.base.comparison import ClassicalTwin
from robreg.base.diagnostics import Diagnostics, Outliers
from robreg.base.hypotheses import PredictorTest, RankTests
from robreg.base.labels import Matrix, Vector, as_classes, for_rows
from robreg.base.marginal_effects import Changes, MarginalEffects
from robreg.base.model import naming_columns
from robreg.base.refits import Refit, fit_again
from robreg.base.results import Part, remembered
from robreg.base.summary import Facts
from robreg.base.supervised import SupervisedResults
from robreg.data.base_variables import base_variables
from robreg.data.design import Rows
from robreg.data.expressions import unpack
from robreg.data.sample import Sample
from robreg.exceptions import DataError, listing
from robreg.inference import rank
from robreg.inference.intervals import Draws
from robreg.inference.plan import Memo
from robreg.inference.rank import DimensionTest
from robreg.inference.resampling import Linearisation
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.options import Options, locate
from robreg.saving.older_formats import older_smoother
from robreg.sir import inference
from robreg.sir.basis import evaluate_basis
from robreg.sir.classical import InverseRegression, Response, SIRFit
from robreg.sir.link import Link, discriminant, link_of, smooth

_EIGENVALUES_SHOWN = 5
_BIAS_STREAM = 0  # the fit's own, which it does not use


def response_of(rows: Sample, options: Options, memo: Memo) -> Response:
    """Return the response of these rows, with all that the estimators need to know of it."""
    return Response(
        rows.y[:, 0],
        rows.classes is not None,
        options.n_slices,
        memo.basis,
        options.n_components or 0,
        rows.sample_weight,
        base_variables(rows.exog, rows.x) if options.screen else None,
        memo.keep,
    )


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

    def _change(self, estimates: Floats) -> Floats:
        """Return the matrices, (..., K, K), that normalise `estimates`, (..., K, p), from the left.

        One anchor gets 1 in every direction. K anchors get the identity matrix.
        """
        identity = np.eye(self.n_components)
        block = estimates[..., self._anchors]
        if len(self._anchors) > 1:
            return np.asarray(np.linalg.inv(block))
        return identity / block if self._anchors else identity

    def _normalised(self, estimates: Floats) -> Floats:
        estimates = self._change(estimates) @ estimates
        estimates[..., self._anchors] = estimates[..., self._anchors].round() + 0.0
        return estimates

    @property
    def _fixed(self) -> Ints:
        places = np.arange(self._fit.directions.size).reshape(-1, len(self._fit.center))
        return places[:, self._anchors].ravel()

    @property
    def _estimate(self) -> Floats:
        return self._normalised(self._fit.directions.T)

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
        indices = indices @ self._change(self._fit.directions.T).T if self._anchors else indices
        return for_rows(rows, indices, self.equation_names)

    @property
    def _data(self) -> tuple[SIRFit, Floats, Response]:
        """The fit, the predictors and the response, with which `inference`'s functions begin."""
        return self._fit, self._rows.x, response_of(self._rows, self._options, self._memo)

    @remembered
    def _link(self) -> Link:
        if model := self._fit.multi_index:
            center, directions = self._fit.center, self._fit.directions
            return link_of(model.model, model.columns, center, directions, model.bounds)
        fit, x, response = self._data
        classes = self._sample.classes
        weights = fit.weights(len(x))
        kept = weights > 0
        indices = self._indices(x)[kept]
        y = response.y[kept]
        if classes is not None:
            mass = response.weighted(weights)[kept]
            return discriminant(indices, y.astype(int), mass, len(classes))
        smoother = older_smoother if self._plan.older else smooth
        link = smoother(indices, y, response.weighted(kept)[kept])
        return link.flat_beyond(indices) if self._robust and fit.robust is None else link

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
        predicted = self._link.predict(
            values @ np.linalg.inv(self._change(self._fit.directions.T).T)
        )
        predicted[np.isnan(values).any(axis=1)] = np.nan
        if self._sample.classes is None:
            return predicted
        codes = np.nan_to_num(predicted, nan=-1).astype(np.int64)
        return np.asarray(pd.Categorical.from_codes(codes, self._sample.classes))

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
        rows = self._read(exog)
        name = self._sample.endog.index[0]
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
        changes = Changes(self, at, atexog)
        linear, bias = inference.linearise_effects(*self._data, self._predict, changes)

        def of_refit(refit: Refit) -> Floats:
            other: SIRResults = refit.results(self)
            return changes.means_of(other._predict, refit.rows)[None]

        draws = self._resample(linear, of_refit)
        multipliers = self._plan.generator(_BIAS_STREAM).standard_normal((len(draws.deviations), 1))
        return MarginalEffects(self, changes, draws.plus(multipliers, bias[None, None]))

    def _distances(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        basis = None
        if y is not None and len(y) and callable(function := unpack(self._options.basis)):
            basis = evaluate_basis(function, y[:, 0])
        return self._fit.diagnose(rows.values, None if y is None else y[:, 0], basis)

    def _linearisation(self) -> Linearisation:
        return inference.linearise_sir(*self._data)

    @cached_property
    def _loadings(self) -> Floats:
        """The products of the predictors with the indices, over the rows with weight, (p, K)."""
        x = self._rows.x[self._fit.weights(self.nobs) > 0] - self._fit.center
        return x.T @ (x @ self._fit.directions)

    def _comparable(self, other: SIRResults, rows: Flags) -> Floats:
        if other.n_components != self.n_components:
            other = fit_again(self, other._sample, rows, n_components=self.n_components)
        # The orthogonal Procrustes rotation takes the other's indices nearest to these.
        left, _, right = np.linalg.svd(other._fit.directions.T @ self._loadings)
        return (other._fit.directions @ left @ right).T

    def _classical_linearisation(self) -> Linearisation:
        _, x, response = self._data
        classical = InverseRegression(x, response).fit(self.n_components)
        return inference.linearise_sir(classical, x, response)

    def _as_params(self, draws: Draws) -> Draws:
        """Return the draws with every replicate normalised by itself."""
        return draws.mapped(self._normalised) if self._anchors else draws

    @property
    def _methods(self) -> tuple[str, ...]:
        if self._fit.forward is not None:
            return ("forward", *rank.METHODS)
        return rank.METHODS + (() if self._robust else ("likelihood",))

    def _test_rank(self, method: str, alpha: float, **resampling: Any) -> DimensionTest:
        return inference.test_directions(*self._data, method, alpha, **resampling)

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
            outcome = inference.test_predictors(*self._data, columns, self._scheme())
        return PredictorTest(tuple(tested), *map(float, outcome))

    @property
    def _estimator(self) -> str:
        if not self._robust:
            return "SIR"
        if self._fit.robust is not None:
            return "screened tau-SIR" if self._fit.robust.screen else "published tau-SIR"
        return "robust multi-index model" if self._fit.multi_index else "SIR on the rows kept"

    @property
    def _options_used(self) -> Sequence[str]:
        names = ("breakdown",) if self._fit.discriminant else ("efficiency", "breakdown")
        return names if self._robust else ()

    def _facts(self) -> Facts:
        if self._fit.multi_index:  # slices and their eigenvalues have no part in it
            return self._component_facts()
        r = self._fit.regressors.count
        kind = "Slices" if self._sample.classes is None else "Classes"
        facts: Facts = [("Basis functions", r) if self._fit.slice_means is None else (kind, r + 1)]
        if not self._robust:
            facts += [("Log-Likelihood", self.llf), ("AIC", self.aic), ("BIC", self.bic)]
        leading = (f"{value:.4f}" for value in self._fit.eigenvalues[: min(r, _EIGENVALUES_SHOWN)])
        return [*facts, *self._component_facts(), ("Eigenvalues", ", ".join(leading))]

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
        if (model := self._fit.multi_index) and model.variance_index is not None:
            note += " One index within their span moves only the variance of the response."
        return [note]

    def _remember(self) -> None:
        _ = self._link, RankTests(self)._dimension
        super()._remember()
