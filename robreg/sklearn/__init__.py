"""robreg's models as scikit-learn estimators.

Each takes the options of its model's ``fit``, with ``random_state`` for ``rng``; None is
robreg's fixed seed. After `fit`, ``results_`` holds the full results, with ``summary()``,
``outliers`` and the rest. They include the training rows until ``results_.remove_data()``.
PLS and `ROBPCA` accept NaN with ``missing="impute"``.
"""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "robreg.sklearn needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

from robreg.sklearn.spectra import ROBPCA, RSIMPLS, SIMPLS, RSIMPLSClassifier, SIMPLSClassifier
from robreg.sklearn.tables import MCD, SIR, MCDRegression, TauRegression, TauSIR

__all__ = [
    "MCD",
    "ROBPCA",
    "RSIMPLS",
    "SIMPLS",
    "SIR",
    "MCDRegression",
    "RSIMPLSClassifier",
    "SIMPLSClassifier",
    "TauRegression",
    "TauSIR",
]
