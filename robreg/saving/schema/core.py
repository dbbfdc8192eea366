"""What is stored of the records that the families share."""

from robreg.estimators.core.columns import Columns
from robreg.estimators.core.geometry import Equations
from robreg.estimators.core.records import ExactFit, Screening
from robreg.estimators.outliers.spread import Spread
from robreg.saving.records import Record, Steps

COLUMNS = Record(Columns, "center scale constant tied discrete dependent")
EQUATIONS = Record(Equations, "variables equations tolerance")
EXACT_FIT = Record(ExactFit, "normals offsets rows")
SCREENING = Record(Screening, "cutoffs decisive diagnostics weights", added={"reasons": None})
SPREAD = Record(Spread, "effects largest")

STEPS: Steps = {}
