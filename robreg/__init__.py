"""Dimension reduction and regression that outliers cannot mislead."""

import importlib
from typing import TYPE_CHECKING

from robreg import datasets
from robreg.base.comparison import Comparison
from robreg.base.diagnostics import Hyperplanes
from robreg.base.hypotheses import DimensionResults, PredictorTest
from robreg.base.linear import LinearResults, Prediction
from robreg.base.marginal_effects import MarginalEffects
from robreg.base.model import Model
from robreg.base.results import Results
from robreg.base.supervised import Equation, SupervisedResults
from robreg.covariance.model import MCD, MCDResults
from robreg.exceptions import (
    ConvergenceWarning,
    DataError,
    ExactFitWarning,
    ResamplingError,
    RobregWarning,
    SizeLimitError,
)
from robreg.pca.model import ROBPCA, ROBPCAResults
from robreg.pls.model import RSIMPLS, SIMPLS
from robreg.pls.results import PLSClassResults, PLSResults, SeparatePLSResults
from robreg.pls.validation import PermutationTest, Validation
from robreg.regression.model import MCDRegression, RegressionResults, TauRegression
from robreg.report.exporters import for_maketables
from robreg.saving.saved_model import load, restore
from robreg.sir.model import SIR, TauSIR
from robreg.sir.results import SIRResults

if TYPE_CHECKING:
    from robreg.base.contrasts import ContrastResults
    from robreg.report.tables import Summary

__version__ = "0.6.0"

# The manual of 0.5.0 shows these names, whose members are now parts of any results.
ScreenedResults = RankedResults = Results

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
    "ContrastResults": "robreg.base.contrasts",
    "Summary": "robreg.report.tables",
}


def __getattr__(name: str) -> type:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'robreg' has no attribute {name!r}")
    return getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)
