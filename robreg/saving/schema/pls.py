"""What is stored of a fit of SIMPLS or RSIMPLS."""

from dataclasses import replace

import numpy as np

from robreg.estimators.pls.classes import ClassFit
from robreg.estimators.pls.simpls import Gauge, PLSFit, Stages
from robreg.inference.separate import SeparateFits
from robreg.saving.archive import State
from robreg.saving.records import Each, Either, Record, Steps
from robreg.saving.schema.cells import CLEANER
from robreg.saving.schema.core import EXACT_FIT, SCREENING
from robreg.saving.schema.inference import DIMENSION_TEST

GAUGE = Record(Gauge, "center rotations loadings factor residual_transform bounded bounds")
STAGES = Record(Stages, "axis_rows scatter_rows h regression")
JOINT_FIT = Record(
    PLSFit,
    "coef intercept residual_cov center scale x_weights loadings y_loadings vip "
    "explained_variance score_reach",
    {
        "screening": SCREENING,
        "gauge": GAUGE,
        "exact_fit": EXACT_FIT,
        "stages": STAGES,
        "cleaner": CLEANER,
    },
    added={"y_scale": None, "cleaner": None},
)
SEPARATE_FITS = Record(
    SeparateFits,
    "counts",
    {
        "fits": Each(JOINT_FIT),
        "choices": Each(DIMENSION_TEST),
        "screening": SCREENING,
        "cleaner": CLEANER,
    },
)
CLASS_FIT = replace(
    JOINT_FIT, cls=ClassFit, plain=f"{JOINT_FIT.plain} class_logs log_sizes sharpness"
)
FIT = Either(JOINT_FIT, {"fits": SEPARATE_FITS, "class_logs": CLASS_FIT})


def from_version_1(state: State) -> None:
    """Turn tied columns into bounded ones, and say how K was chosen."""
    fit = state["fit"]
    # Only identical rows shared a fold, and prediction intervals rest on the folds.
    state["settings"] |= {"max_components": None, "rule": "one-se", "identical_folds": True}
    fit["score_reach"] = None
    if fit["gauge"] is not None:
        ties = fit["gauge"].pop("ties")
        bounds = np.array([ties["mode"] - ties["reach"], ties["mode"] + ties["reach"]])
        fit["gauge"] |= {"bounded": ties["columns"], "bounds": bounds}
        fit["score_reach"] = fit["screening"]["cutoffs"]["score_distance"]


STEPS: Steps = {1: from_version_1}
