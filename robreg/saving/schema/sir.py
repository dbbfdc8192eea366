"""What is stored of a fit of SIR or TauSIR."""

from robreg.estimators.sir.classical import SIRFit
from robreg.estimators.sir.forward import IndexModel
from robreg.estimators.sir.judges import ClassJudge, ForwardJudge
from robreg.estimators.sir.link import Link
from robreg.estimators.sir.slicing import Regressors
from robreg.estimators.sir.tau_distances import Metric, ResponseRange, TauModel
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import COLUMNS, EXACT_FIT, SCREENING, SPREAD

LINK = Record(Link, "linear knots radial categorical", added={"frame": None, "bounds": None})
REGRESSORS = Record(Regressors, "edges independent", {"columns": COLUMNS})
METRIC = Record(Metric, "transform first count rank tails")
RESPONSE_RANGE = Record(ResponseRange, "median below above")
TAU_MODEL = Record(
    TauModel,
    "efficiency breakdown screen screened active least",
    {"columns": COLUMNS, "metric": METRIC, "response_range": RESPONSE_RANGE},
)
INDEX_MODEL = Record(IndexModel, "center whitening axes coefficients penalty")
FORWARD = Record(
    ForwardJudge,
    "whitening scale df bounds spread_index efficiency breakdown refined allowed",
    {"columns": COLUMNS, "model": INDEX_MODEL, "spread": SPREAD},
)
DISCRIMINANT = Record(ClassJudge, "whitening scores labels", {"columns": COLUMNS})
FIT = Record(
    SIRFit,
    "n_components directions center scale eigenvalues scatter slice_means slices llf n_parameters",
    {
        "regressors": REGRESSORS,
        "screening": SCREENING,
        "exact_fit": EXACT_FIT,
        "robust": TAU_MODEL,
        "forward": FORWARD,
        "discriminant": DISCRIMINANT,
    },
    added={"forward": None, "discriminant": None},
)

STEPS: Steps = {}
