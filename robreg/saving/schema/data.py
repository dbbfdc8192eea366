"""What is stored of the rows, and of the recipe that turns new data into columns."""

from robreg.data.design import Block, Design, Variable
from robreg.data.expressions import Expression
from robreg.data.sample import Sample
from robreg.saving.records import Each, Record, Steps

EXPRESSION = Record(Expression, "text inputs context state rowwise")
VARIABLE = Record(Variable, "levels", {"expression": EXPRESSION})
BLOCK = Record(Block, "term start width codings")
DESIGN = Record(
    Design,
    "width prefix labels inputs by_name",
    {"variables": Each(VARIABLE), "blocks": Each(BLOCK)},
)
SAMPLE = Record(
    Sample, "x y nobs dropped labelled formula kept index table", {"exog": DESIGN, "endog": DESIGN}
)

STEPS: Steps = {}
