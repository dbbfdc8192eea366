"""Dimension reduction and regression that outliers cannot mislead."""

from robreg import datasets
from robreg.exceptions import (
    ConvergenceWarning,
    DataError,
    ExactFitWarning,
    ResamplingError,
    RobregWarning,
    SizeLimitError,
)
from robreg.models.mcd import MCD, MCDResults
from robreg.models.pls import RSIMPLS, SIMPLS, PLSResults
from robreg.models.regression import MCDRegression, RegressionResults, TauRegression
from robreg.models.robpca import ROBPCA, ROBPCAResults
from robreg.models.sir import SIR, TauSIR
from robreg.models.sir_results import SIRResults
from robreg.results.base import Results
from robreg.results.model import load, restore

__version__ = "0.1.0"

__all__ = [
    "MCD",
    "ROBPCA",
    "RSIMPLS",
    "SIMPLS",
    "SIR",
    "ConvergenceWarning",
    "DataError",
    "ExactFitWarning",
    "MCDRegression",
    "MCDResults",
    "PLSResults",
    "ROBPCAResults",
    "RegressionResults",
    "ResamplingError",
    "Results",
    "RobregWarning",
    "SIRResults",
    "SizeLimitError",
    "TauRegression",
    "TauSIR",
    "datasets",
    "load",
    "restore",
]
