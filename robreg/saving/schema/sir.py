"""What is stored of a fit of SIR or TauSIR."""

from robreg.estimators.sir.classical import SIRFit
from robreg.estimators.sir.link import Link
from robreg.estimators.sir.slicing import Regressors
from robreg.estimators.sir.tau_model import Metric, ResponseRange, TauModel
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import COLUMNS, EXACT_FIT, SCREENING

LINK = Record(Link, "linear knots radial categorical")
REGRESSORS = Record(Regressors, "edges independent", {"columns": COLUMNS})
METRIC = Record(Metric, "transform first count rank tails")
RESPONSE_RANGE = Record(ResponseRange, "median below above")
TAU_MODEL = Record(
    TauModel,
    "efficiency breakdown screen screened active least",
    {"columns": COLUMNS, "metric": METRIC, "response_range": RESPONSE_RANGE},
)
FIT = Record(
    SIRFit,
    "n_components directions center scale eigenvalues scatter slice_means slices llf n_parameters",
    {"regressors": REGRESSORS, "screening": SCREENING, "exact_fit": EXACT_FIT, "robust": TAU_MODEL},
)

STEPS: Steps = {}
