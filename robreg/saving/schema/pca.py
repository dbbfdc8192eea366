"""What is stored of a fit of ROBPCA."""

from robreg.estimators.pca.robpca import PCAFit
from robreg.saving.archive import State
from robreg.saving.records import Record, Steps
from robreg.saving.schema.cells import CLEANER
from robreg.saving.schema.core import EXACT_FIT, SCREENING

FIT = Record(
    PCAFit,
    "location scale loadings eigenvalues choice h axis_rows scatter_rows",
    {"exact_fit": EXACT_FIT, "screening": SCREENING, "cleaner": CLEANER},
    added={"cleaner": None},
)


def from_version_1(state: State) -> None:
    """Say that the estimator was the published one."""
    state["settings"]["refine"] = False


STEPS: Steps = {1: from_version_1}
