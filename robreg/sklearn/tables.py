"""The scikit-learn estimators for more rows than columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import validate_data

from robreg.covariance import model as mcd
from robreg.kernels.jit import Floats, Ints
from robreg.options import Seed
from robreg.regression import model as regression
from robreg.sir import model as sir
from robreg.sklearn.base import Adapter, Regressor, Transformer

Basis = Callable[[Floats], ArrayLike] | None


class _InverseRegression(Transformer):
    def _checked_with_response(self, X: Any, y: Any, checks: dict[str, Any]) -> tuple[Floats, Any]:
        x, values = validate_data(self, X, y, **checks)
        classes = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        return x, pd.Categorical(y) if classes else values

    def _copy_attributes(self, results: Any) -> None:
        super()._copy_attributes(results)
        self.components_ = np.nan_to_num(results.directions).T

    def transform(self, X: ArrayLike) -> Floats:
        """Return the indices, (m, K), of the rows of `X`, (m, p)."""
        rows, estimable = np.asarray(self._new_rows(X)), self.results_.model._sample.exog.estimable
        centred = rows[:, estimable] - np.asarray(self.results_.center)
        return np.asarray(centred @ self.components_[:, estimable].T)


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

    _model = sir.SIR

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

    _model = sir.TauSIR

    n_components: int | None = None
    _: KW_ONLY
    n_slices: int | None = None
    basis: Basis = None
    efficiency: float = 0.95
    breakdown: float = 0.5
    screen: bool = True
    refine: bool = True
    random_state: Seed = None


@dataclass(eq=False, repr=False)
class MCDRegression(Regressor):
    """MCD regression as a regressor. The options are those of `robreg.MCDRegression.fit`.

    Attributes
    ----------
    coef_ : ndarray, (p,) or (q, p)
    intercept_ : float or ndarray, (q,)
    """

    _model = regression.MCDRegression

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

    _model = regression.TauRegression

    _: KW_ONLY
    rank: int | None = None
    efficiency: float = 0.95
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

    _model = mcd.MCD
    _supervised = False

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
