"""What is stored of a fit of MCDRegression or TauRegression."""

from robreg.estimators.outliers.gaps import Fences
from robreg.estimators.regression.absorbed import Absorbed
from robreg.estimators.regression.linear_fit import RegressionFit
from robreg.saving.archive import State
from robreg.saving.records import Record, Steps
from robreg.saving.schema.core import COLUMNS, EQUATIONS, EXACT_FIT, SCREENING, SPREAD

FENCES = Record(Fences, "center below above blur")
ABSORBED = Record(Absorbed, "edges offsets variances", {"overall": COLUMNS})
FIT = Record(
    RegressionFit,
    "coef intercept residual_cov rank effects residual_transform leverage_transform",
    {
        "exact_fit": EXACT_FIT,
        "screening": SCREENING,
        "columns": COLUMNS,
        "planes": EQUATIONS,
        "fences": FENCES,
        "spread": SPREAD,
        "absorbed": ABSORBED,
    },
    added=dict.fromkeys(["fences", "spread", "absorbed", "mass", "agreement"]),
)


def from_version_1(state: State) -> None:
    """Mark the estimator as neither of today's. Its options are in the settings too."""
    del state["fit"]["tau_options"]
    state["settings"]["refine"] = None


STEPS: Steps = {1: from_version_1}
