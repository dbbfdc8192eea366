"""What is stored of a fit of MCD."""

from robreg.estimators.covariance.mcd import MCDFit
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import COLUMNS, EQUATIONS, EXACT_FIT, SCREENING

FIT = Record(
    MCDFit,
    "location scatter raw_location raw_scatter raw_support h log_det transform",
    {"exact_fit": EXACT_FIT, "screening": SCREENING, "columns": COLUMNS, "planes": EQUATIONS},
)

STEPS: Steps = {}
