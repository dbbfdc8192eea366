"""What is stored of the plan for resampling, and of what has been computed since the fit."""

from robreg.inference.dimension import DimensionTest
from robreg.inference.intervals import Draws
from robreg.inference.plan import Memo, Plan
from robreg.saving.records import Record, Steps
from robreg.saving.schema.sir import LINK

PLAN = Record(Plan, "seed groups clustered block_length reps interval", added={"crossed": None})
DIMENSION_TEST = Record(DimensionTest, "method hypothesis columns n_components alpha failed")
DRAWS = Record(Draws, "coordinates deviations influence basis df scheme reps failed")
MEMO = Record(
    Memo,
    "noise rsquared n_outliers n_exact basis",
    {"choice": DIMENSION_TEST, "dimension": DIMENSION_TEST, "draws": DRAWS, "link": LINK},
    added={"n_only_flagged": None, "excluded": None, "validation": None},
)

STEPS: Steps = {}
