"""robreg's models as scikit-learn estimators.

Each takes the options of its model's ``fit``, with ``random_state`` for ``rng``; None is
robreg's fixed seed. After `fit`, ``results_`` holds the full results, with ``summary()``,
``outliers`` and the rest. They include the training rows until ``results_.remove_data()``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from robreg.kernels.jit import Floats, Ints
from robreg.models import mcd, pls, regression, robpca, sir

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        MultiOutputMixin,
        OutlierMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "robreg.sklearn needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

__all__ = ["MCD", "ROBPCA", "RSIMPLS", "SIMPLS", "SIR", "MCDRegression", "TauRegression", "TauSIR"]

Seed = int | np.random.RandomState | np.random.Generator | None
Basis = Callable[[Floats], ArrayLike] | None


class _Estimator(BaseEstimator):
    """Checks input by scikit-learn's rules and hands it to a robreg model."""

    _model: ClassVar[Any]
    _supervised: ClassVar[bool] = True

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """Fit the model to `X`, (n, p), and, if it has a response, to `y`, (n,) or (n, q).

        `sample_weight`, (n,), holds sampling weights: their scale does not matter.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Any:
        checks = {"dtype": np.float64, "ensure_min_samples": 2}
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and not weights.any():  # in the words that scikit-learn expects
            raise ValueError("sample_weight is zero in every row.")
        if self._supervised:
            x, endog = self._checked_with_response(X, y, checks)
            model = self._model(endog, self._named(x), sample_weight=weights)
        else:
            x = validate_data(self, X, **checks)
            model = self._model(self._named(x), sample_weight=weights)
        self.results_ = model.fit(**self._options(), **options)
        self._copy_attributes(self.results_)
        return self

    def _checked_with_response(self, X: Any, y: Any, checks: dict[str, Any]) -> tuple[Floats, Any]:
        x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **checks)
        self._flat_response = y.ndim == 1
        return x, y

    def _options(self) -> dict[str, Any]:
        options = self.get_params(deep=False)
        seed = options.pop("random_state", None)
        if isinstance(seed, np.random.RandomState):
            seed = int(seed.randint(2**31 - 1))
        return options if seed is None else options | {"rng": seed}

    def _copy_attributes(self, results: Any) -> None:
        """Set the fitted attributes that scikit-learn's users look for."""

    def _named(self, x: Floats) -> Any:
        names = getattr(self, "feature_names_in_", None)
        return x if names is None else pd.DataFrame(x, columns=names, copy=False)

    def _new_rows(self, X: ArrayLike) -> Any:
        check_is_fitted(self, "results_")
        return self._named(validate_data(self, X, dtype=np.float64, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._supervised
        return tags


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    def transform(self, X: ArrayLike) -> Floats:
        """Return the indices or scores, (m, K), of the rows of `X`, (m, p)."""
        rows = self._new_rows(X)
        return np.array(self.results_.transform(rows))

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.n_components_ = self._n_features_out = results.n_components


class _Regressor(MultiOutputMixin, RegressorMixin, _Estimator):
    def predict(self, X: ArrayLike) -> Floats:
        """Return the predictions, (m,) or (m, q), for the rows of `X`, (m, p)."""
        rows = self._new_rows(X)
        return np.array(self.results_.predict(rows)).reshape(len(rows), *np.shape(self.intercept_))

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        coef = np.nan_to_num(results.coef).reshape(self.n_features_in_, -1).T
        intercept = np.array(results.intercept).ravel()
        self.coef_ = coef[0] if self._flat_response else coef
        self.intercept_ = intercept[0] if self._flat_response else intercept


class _InverseRegression(_Transformer):
    def _checked_with_response(self, X: Any, y: Any, checks: dict[str, Any]) -> tuple[Floats, Any]:
        x, values = validate_data(self, X, y, **checks)
        classes = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        return x, pd.Categorical(y) if classes else values

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.components_ = np.array(results.directions).T


class SIR(_InverseRegression):
    """Sliced inverse regression as a transformer. The options are those of `robreg.SIR.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The directions.
    n_components_ : int
        K.
    """

    _model = sir.SIR

    def __init__(
        self, n_components: int | None = None, *, n_slices: int | None = None, basis: Basis = None
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.basis = basis


class TauSIR(_InverseRegression):
    """τ-SIR as a transformer. The options are those of `robreg.TauSIR.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The directions.
    n_components_ : int
        K.
    """

    _model = sir.TauSIR

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_slices: int | None = None,
        basis: Basis = None,
        efficiency: float = 0.95,
        breakdown: float = 0.5,
        screen: bool = True,
        refine: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.basis = basis
        self.efficiency = efficiency
        self.breakdown = breakdown
        self.screen = screen
        self.refine = refine
        self.random_state = random_state


class ROBPCA(_Transformer):
    """Robust principal components as a transformer. The options are those of `robreg.ROBPCA.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The loadings.
    explained_variance_ : ndarray, (K,)
        The eigenvalues.
    n_components_ : int
        K.
    """

    _model = robpca.ROBPCA
    _supervised = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        support: float = 0.75,
        scale: bool = False,
        refine: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.support = support
        self.scale = scale
        self.refine = refine
        self.random_state = random_state

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.components_ = np.array(results.loadings).T
        self.explained_variance_ = np.array(results.eigenvalues)


class _PLS(_Transformer, _Regressor):
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Any:
        """Fit the model to `X`, (n, p), and `y`, (n,) or (n, q).

        `sample_weight`, (n,), holds sampling weights. Rows that share one of the `groups`, (n,),
        share a fold.
        """
        return self._fit(X, y, sample_weight, groups=None if groups is None else np.asarray(groups))


class SIMPLS(_PLS):
    """SIMPLS as a regressor and transformer. The options are those of `robreg.SIMPLS.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    n_components_ : int
    """

    _model = pls.SIMPLS

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_components: int | None = None,
        rule: str = "near-minimum",
        scale: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.rule = rule
        self.scale = scale
        self.random_state = random_state


class RSIMPLS(_PLS):
    """RSIMPLS as a regressor and transformer. The options are those of `robreg.RSIMPLS.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    n_components_ : int
    """

    _model = pls.RSIMPLS

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_components: int | None = None,
        rule: str = "near-minimum",
        scale: bool = False,
        support: float = 0.75,
        regression: str = "mcd",
        refine: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.rule = rule
        self.scale = scale
        self.support = support
        self.regression = regression
        self.refine = refine
        self.random_state = random_state


class MCDRegression(_Regressor):
    """MCD regression as a regressor. The options are those of `robreg.MCDRegression.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    """

    _model = regression.MCDRegression

    def __init__(
        self, *, support: float = 0.75, refine: bool = True, random_state: Seed = None
    ) -> None:
        self.support = support
        self.refine = refine
        self.random_state = random_state


class TauRegression(_Regressor):
    """τ regression as a regressor. The options are those of `robreg.TauRegression.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    """

    _model = regression.TauRegression

    def __init__(
        self,
        *,
        rank: int | None = None,
        efficiency: float = 0.95,
        breakdown: float = 0.5,
        refine: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.rank = rank
        self.efficiency = efficiency
        self.breakdown = breakdown
        self.refine = refine
        self.random_state = random_state


class MCD(OutlierMixin, _Estimator):
    """The MCD as an outlier detector. The options are those of `robreg.MCD.fit`.

    Attributes
    ----------
    location_ : ndarray, (p,)
    covariance_ : ndarray, (p, p)
    offset_ : float
        Minus the cutoff for the robust distance, fixed at fit time.
    """

    _model = mcd.MCD
    _supervised = False

    def __init__(self, *, support: float = 0.5, random_state: Seed = None) -> None:
        self.support = support
        self.random_state = random_state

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
