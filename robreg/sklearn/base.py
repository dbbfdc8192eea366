"""What the scikit-learn estimators share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from robreg.kernels.jit import Floats

if TYPE_CHECKING:
    from sklearn.utils import Tags
    from typing_extensions import Self


class Adapter(BaseEstimator):
    """Checks input by scikit-learn's rules and hands it to a robreg model.

    Subclasses are dataclasses, whose fields are the parameters; printing stays scikit-learn's.
    """

    _model: ClassVar[Any]
    _supervised: ClassVar[bool] = True

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model to `X`, (n, p), and, if it has a response, to `y`, (n,) or (n, q).

        `sample_weight`, (n,), holds sampling weights: their scale does not matter.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        checks = self._checks | {"ensure_min_samples": 2}
        own = self.get_params(deep=False)
        own["rng"] = own.pop("random_state", None)
        missing = own.pop("missing", "raise")
        if missing not in ("raise", "impute"):
            raise ValueError(f"missing must be 'raise' or 'impute'; got {missing!r}.")
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and not weights.any():  # in the words that scikit-learn expects
            raise ValueError("sample_weight is zero in every row.")
        if self._supervised:
            x, endog = self._checked_with_response(X, y, checks)
            model = self._model(endog, self._named(x), missing, sample_weight=weights)
        else:
            x = validate_data(self, X, **checks)
            model = self._model(self._named(x), missing, sample_weight=weights)
        self.results_ = model.fit(**own, **options)
        self._copy_attributes(self.results_)
        return self

    @property
    def _imputes(self) -> bool:
        return getattr(self, "missing", None) == "impute"

    @property
    def _checks(self) -> dict[str, Any]:
        return {"dtype": np.float64, "ensure_all_finite": "allow-nan" if self._imputes else True}

    def _checked_with_response(self, X: Any, y: Any, checks: dict[str, Any]) -> tuple[Floats, Any]:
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._supervised
        tags.input_tags.allow_nan = self._imputes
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
            return np.asarray(np.asarray(rows) @ self.coef_.T + self.intercept_)
        return np.array(self.results_.predict(rows)).reshape(len(rows), *np.shape(self.intercept_))

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        coef = np.nan_to_num(results.coef).reshape(self.n_features_in_, -1).T
        intercept = np.array(results.intercept).ravel()
        self.coef_ = coef[0] if self._flat_response else coef
        self.intercept_ = intercept[0] if self._flat_response else intercept
