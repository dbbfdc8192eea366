"""What is stored of a fit of ROBPCA."""

from robreg.estimators.pca.robpca import PCAFit
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import EXACT_FIT, SCREENING

FIT = Record(
    PCAFit,
    "location scale loadings eigenvalues choice h axis_rows scatter_rows",
    {"exact_fit": EXACT_FIT, "screening": SCREENING},
)

STEPS: Steps = {}
