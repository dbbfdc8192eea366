"""Dimension reduction and regression that outliers cannot mislead."""

import importlib
from typing import TYPE_CHECKING

from robreg import datasets
from robreg.exceptions import (
    ConvergenceWarning,
    DataError,
    ExactFitWarning,
    ResamplingError,
    RobregWarning,
    SizeLimitError,
)
from robreg.models.base import Model
from robreg.models.class_results import PLSClassResults
from robreg.models.marginal_effects import MarginalEffects
from robreg.models.mcd import MCD, MCDResults
from robreg.models.permutation import PermutationTest
from robreg.models.pls import RSIMPLS, SIMPLS
from robreg.models.pls_results import PLSResults
from robreg.models.regression import MCDRegression, RegressionResults, TauRegression
from robreg.models.robpca import ROBPCA, ROBPCAResults
from robreg.models.separate_results import SeparatePLSResults
from robreg.models.sir import SIR, TauSIR
from robreg.models.sir_results import SIRResults
from robreg.models.validation import Validation
from robreg.report.exporters import for_maketables
from robreg.results.base import Results
from robreg.results.comparison import Comparison
from robreg.results.hypotheses import DimensionResults, PredictorTest
from robreg.results.linear import LinearResults
from robreg.results.prediction import Prediction
from robreg.results.ranked import RankedResults
from robreg.results.screened import Hyperplanes, ScreenedResults
from robreg.results.supervised import Equation, SupervisedResults
from robreg.saving.loading import load, restore

if TYPE_CHECKING:
    from robreg.report.tables import Summary
    from robreg.results.contrasts import ContrastResults

__version__ = "0.5.0"

__all__ = [
    "MCD",
    "ROBPCA",
    "RSIMPLS",
    "SIMPLS",
    "SIR",
    "Comparison",
    "ContrastResults",
    "ConvergenceWarning",
    "DataError",
    "DimensionResults",
    "Equation",
    "ExactFitWarning",
    "Hyperplanes",
    "LinearResults",
    "MCDRegression",
    "MCDResults",
    "MarginalEffects",
    "Model",
    "PLSClassResults",
    "PLSResults",
    "PermutationTest",
    "Prediction",
    "PredictorTest",
    "ROBPCAResults",
    "RankedResults",
    "RegressionResults",
    "ResamplingError",
    "Results",
    "RobregWarning",
    "SIRResults",
    "ScreenedResults",
    "SeparatePLSResults",
    "SizeLimitError",
    "Summary",
    "SupervisedResults",
    "TauRegression",
    "TauSIR",
    "Validation",
    "datasets",
    "for_maketables",
    "load",
    "restore",
]

# These need statsmodels, which is slow to import.
_IMPORTED_ON_USE = {
    "ContrastResults": "robreg.results.contrasts",
    "Summary": "robreg.report.tables",
}


def __getattr__(name: str) -> type:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'robreg' has no attribute {name!r}")
    return getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)
