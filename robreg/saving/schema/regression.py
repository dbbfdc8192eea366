"""What is stored of a fit of MCDRegression or TauRegression."""

from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import COLUMNS, EQUATIONS, EXACT_FIT, SCREENING

FIT = Record(
    RegressionFit,
    "coef intercept residual_cov rank tau_options effects residual_transform leverage_transform",
    {"exact_fit": EXACT_FIT, "screening": SCREENING, "columns": COLUMNS, "planes": EQUATIONS},
)

STEPS: Steps = {}
