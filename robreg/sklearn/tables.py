"""What the scikit-learn estimators share, and those for more rows than columns.

Their dataclass fields are their parameters. Pickles of pipelines name their modules.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    OutlierMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from robreg.kernels.jit import Floats, Ints
from robreg.options import Seed, choice
from robreg.saving.saved_model import MODELS

if TYPE_CHECKING:
    from typing_extensions import Self

Basis = Callable[[Floats], ArrayLike] | None

# A model refuses an option that cannot affect its fit. But a grid or a pickled estimator spells
# out every parameter, so these do not count as given.
_DEFAULTS = {"rule": "near-minimum", "regression": "mcd", "efficiency": 0.95, "refine": True}


class Adapter(BaseEstimator):
    """Checks input by scikit-learn's rules and hands it to the robreg model named `_model`."""

    _model: str
    missing = "raise"  # for those that have no such parameter

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model to `X`, (n, p), and, if it has a response, to `y`, (n,) or (n, q).

        `sample_weight`, (n,), holds sampling weights: their scale does not matter.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        given = self.get_params(deep=False).items()
        own = {name: it for name, it in given if name not in _DEFAULTS or it != _DEFAULTS[name]}
        own["rng"] = own.pop("random_state", None)
        missing = choice("missing", own.pop("missing", "raise"), ("raise", "impute"))
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and not weights.any():  # in the words that scikit-learn expects
            raise ValueError("sample_weight is zero in every row.")
        checks = self._checks | {"ensure_min_samples": 2}
        if self._supervised:
            x, *endog = self._checked_with_response(X, y, **checks)
        else:
            x, endog = validate_data(self, X, **checks), []
        model = MODELS[self._model](*endog, self._named(x), missing, sample_weight=weights)
        self.results_ = model.fit(**own, **options)
        self._copy_attributes(self.results_)
        return self

    @property
    def _supervised(self) -> bool:
        return MODELS[self._model]._needs.response

    @property
    def _checks(self) -> dict[str, Any]:
        finite = "allow-nan" if self.missing == "impute" else True
        return {"dtype": np.float64, "ensure_all_finite": finite}

    def _checked_with_response(self, X: Any, y: Any, **checks: Any) -> tuple[Floats, Any]:
        x, y = validate_data(
            self, X, y, validate_separately=(checks, checks | {"ensure_2d": False})
        )
        self._flat_response = y.ndim == 1
        return x, y

    def _copy_attributes(self, results: Any) -> None:
        """Set the fitted attributes that scikit-learn's users look for."""

    def _named(self, x: Floats) -> Floats | pd.DataFrame:
        names = getattr(self, "feature_names_in_", None)
        return x if names is None else pd.DataFrame(x, columns=names, copy=False)

    def _new_rows(self, X: ArrayLike) -> Floats | pd.DataFrame:
        check_is_fitted(self, "results_")
        return self._named(validate_data(self, X, reset=False, **self._checks))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._supervised
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Adapter):
    """An estimator with components."""

    def transform(self, X: ArrayLike) -> Floats:
        """Return the indices or scores, (m, K), of the rows of `X`, (m, p)."""
        rows = self._new_rows(X)
        return np.array(self.results_.transform(rows))

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.n_components_ = self._n_features_out = int(np.sum(results.n_components))


class Regressor(MultiOutputMixin, RegressorMixin, Adapter):
    """An estimator with a linear rule."""

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predictions, (m,) or (m, q), for the rows of `X`, (m, p)."""
        rows = self._new_rows(X)
        if np.isnan(np.asarray(self.results_.coef)).any():
            # As in scikit-learn, a column that was constant in a training fold counts for nothing.
            return np.asarray(rows) @ self.coef_.T + self.intercept_
        return np.array(self.results_.predict(rows)).reshape(len(rows), *np.shape(self.intercept_))

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        coef = np.nan_to_num(results.coef).reshape(self.n_features_in_, -1).T
        intercept = np.array(results.intercept).ravel()
        self.coef_ = coef[0] if self._flat_response else coef
        self.intercept_ = intercept[0] if self._flat_response else intercept


class _InverseRegression(Transformer):
    def _checked_with_response(self, X: Any, y: Any, **checks: Any) -> tuple[Floats, Any]:
        x, values = validate_data(self, X, y, **checks)
        classes = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        return x, pd.Categorical(y) if classes else values

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.components_ = np.nan_to_num(results.directions).T

    def transform(self, X: ArrayLike) -> Floats:
        """Return the indices, (m, K), of the rows of `X`, (m, p)."""
        rows = np.asarray(self._new_rows(X))
        estimable = self.results_.model._sample.exog.estimable
        centred = rows[:, estimable] - np.asarray(self.results_.center)
        return centred @ self.components_[:, estimable].T


@dataclass(eq=False, repr=False)
class SIR(_InverseRegression):
    """Sliced inverse regression as a transformer. The options are those of `robreg.SIR.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The directions.
    n_components_ : int
        K.
    """

    _model = "SIR"

    n_components: int | None = None
    _: KW_ONLY
    n_slices: int | None = None
    basis: Basis = None


@dataclass(eq=False, repr=False)
class TauSIR(_InverseRegression):
    """τ-SIR as a transformer. The options are those of `robreg.TauSIR.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The directions.
    n_components_ : int
        K.
    """

    _model = "TauSIR"

    n_components: int | None = None
    _: KW_ONLY
    n_slices: int | None = None
    basis: Basis = None
    efficiency: float | None = None
    breakdown: float = 0.5
    screen: bool = True
    refine: bool | None = None
    random_state: Seed = None


@dataclass(eq=False, repr=False)
class MCDRegression(Regressor):
    """MCD regression as a regressor. The options are those of `robreg.MCDRegression.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    """

    _model = "MCDRegression"

    _: KW_ONLY
    support: float = 0.75
    refine: bool = True
    random_state: Seed = None


@dataclass(eq=False, repr=False)
class TauRegression(Regressor):
    """τ regression as a regressor. The options are those of `robreg.TauRegression.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    """

    _model = "TauRegression"

    _: KW_ONLY
    rank: int | None = None
    efficiency: float | None = None
    breakdown: float = 0.5
    refine: bool = True
    random_state: Seed = None


@dataclass(eq=False, repr=False)
class MCD(OutlierMixin, Adapter):
    """The MCD as an outlier detector. The options are those of `robreg.MCD.fit`.

    Attributes
    ----------
    location_ : ndarray, (p,)
    covariance_ : ndarray, (p, p)
    offset_ : float
        Minus the cutoff for the robust distance, fixed at fit time.
    """

    _model = "MCD"

    _: KW_ONLY
    support: float = 0.5
    random_state: Seed = None

    def _copy_attributes(self, results: Any) -> None:
        self.location_ = np.array(results.location)
        self.covariance_ = np.array(results.scatter)
        self.offset_ = -results.cutoffs["distance"]

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return minus the robust distance, (m,), of each row of `X`, (m, p)."""
        rows = self._new_rows(X)
        return -self.results_.diagnose(rows)["distance"].to_numpy()

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the cutoff less the robust distance, (m,): negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Ints:
        """Return -1 for each outlier among the rows of `X`, (m, p), and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)
