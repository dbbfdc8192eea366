"""What is stored of a fit of SIMPLS or RSIMPLS."""

from robreg.estimators.pls.simpls import Gauge, PLSFit, Stages
from robreg.estimators.pls.tied_columns import Ties
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import EXACT_FIT, SCREENING

TIES = Record(Ties, "columns mode reach discrete")
GAUGE = Record(Gauge, "center rotations loadings factor residual_transform", {"ties": TIES})
STAGES = Record(Stages, "axis_rows scatter_rows h regression")
FIT = Record(
    PLSFit,
    "coef intercept residual_cov center scale x_weights loadings y_loadings vip explained_variance",
    {"screening": SCREENING, "gauge": GAUGE, "exact_fit": EXACT_FIT, "stages": STAGES},
)

STEPS: Steps = {}
