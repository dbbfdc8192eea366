"""The scikit-learn estimators for any number of columns: ROBPCA and PLS."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from robreg.kernels.jit import Floats
from robreg.options import Seed
from robreg.sklearn.tables import Regressor, Transformer


@dataclass(eq=False, repr=False)
class ROBPCA(Transformer):
    """Robust principal components as a transformer. The options are those of `robreg.ROBPCA.fit`.

    Attributes
    ----------
    components_ : ndarray, (K, p)
        The loadings.
    explained_variance_ : ndarray, (K,)
        The eigenvalues.
    explained_variance_ratio_ : ndarray, (K,)
        Each component's share of the variance of the rows that have weight.
    mean_ : ndarray, (p,)
        The robust centre.
    n_components_ : int
        K.
    """

    _model = "ROBPCA"

    n_components: int | None = None
    _: KW_ONLY
    support: float = 0.75
    scale: bool = False
    refine: bool = True
    despike: bool | None = None
    missing: str = "raise"
    random_state: Seed = None

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.components_ = np.array(results.loadings).T
        self.explained_variance_ = np.array(results.eigenvalues)
        self.mean_ = np.array(results.location)
        weights = np.asarray(results.weights)
        sampling = results.model.sample_weight
        z = (np.asarray(results.clean())[weights > 0] - self.mean_) / self._scale
        weights = (weights if sampling is None else weights * sampling)[weights > 0]
        total = np.sum(weights @ z**2) or 1.0
        self.explained_variance_ratio_ = weights @ (z @ self.components_.T) ** 2 / total

    @property
    def _scale(self) -> Any:
        return 1.0 if self.results_.x_scale is None else np.asarray(self.results_.x_scale)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the rows, (m, p), in the components' span that have the scores `X`, (m, K)."""
        check_is_fitted(self, "results_")
        return check_array(X) @ self.components_ * self._scale + self.mean_


@dataclass(eq=False, repr=False)
class _PLS(Transformer):
    n_components: int | None = None
    _: KW_ONLY
    max_components: int | None = None
    rule: str | None = None
    scale: bool = False
    missing: str = "raise"
    random_state: Seed = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> _PLS:
        """Fit the model to `X`, (n, p), and `y`, (n,) or (n, q).

        `sample_weight`, (n,), holds sampling weights. Rows that share one of the `groups`, (n,),
        share a fold.
        """
        return self._fit(X, y, sample_weight, groups=None if groups is None else np.asarray(groups))


class SIMPLS(_PLS, Regressor):
    """SIMPLS as a regressor and transformer. The options are those of `robreg.SIMPLS.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    n_components_ : int
    """

    _model = "SIMPLS"


@dataclass(eq=False, repr=False)
class RSIMPLS(_PLS, Regressor):
    """RSIMPLS as a regressor and transformer. The options are those of `robreg.RSIMPLS.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    n_components_ : int
    """

    _model = "RSIMPLS"

    _: KW_ONLY
    support: float = 0.75
    regression: str | None = None
    refine: bool = True
    despike: bool | None = None


class _Classifier(ClassifierMixin, _PLS):
    def _checked_with_response(self, X: Any, y: Any, **checks: Any) -> tuple[Floats, Any]:
        x, y = validate_data(self, X, y, **checks)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class only, so there is nothing to tell apart.")
        return x, pd.Categorical.from_codes(codes, self.classes_)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each of `classes_`, (m, H), for the rows of `X`, (m, p)."""
        rows = self._new_rows(X)
        found = np.zeros((len(rows), len(self.classes_)))  # a class may have had no weight
        columns = pd.Index(self.classes_).get_indexer(self.results_.model.classes)
        found[:, columns] = self.results_.predict_proba(rows)
        return found

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class, (m,), of each row of `X`, (m, p)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class SIMPLSClassifier(_Classifier):
    """Discriminant PLS as a classifier and transformer, with the options of `robreg.SIMPLS.fit`.

    Attributes
    ----------
    classes_ : ndarray, (H,)
    n_components_ : int
    """

    _model = "SIMPLS"


class RSIMPLSClassifier(_Classifier):
    """`SIMPLSClassifier` without the rows that have a wrong label or a faulty spectrum."""

    _model = "RSIMPLS"
