"""What is stored of the rows, and of the recipe that turns new data into columns."""

from robreg.data.collinearity import Relations
from robreg.data.design import Block, Design, NotEstimable
from robreg.data.expressions import Expression
from robreg.data.sample import Sample
from robreg.data.variables import Effect, Variable
from robreg.saving.records import Each, Record, Steps

EXPRESSION = Record(Expression, "text inputs context state rowwise", added={"integers": ()})
VARIABLE = Record(Variable, "levels", {"expression": EXPRESSION}, added={"fields": ()})
BLOCK = Record(Block, "term start width codings")
EFFECT = Record(Effect, "cells", {"variables": Each(VARIABLE)})
RELATIONS = Record(Relations, "positions center normals offsets tolerance")
NOT_ESTIMABLE = Record(NotEstimable, "all_labels terms", {"relations": RELATIONS})
DESIGN = Record(
    Design,
    "width prefix labels inputs by_name",
    {
        "variables": Each(VARIABLE),
        "blocks": Each(BLOCK),
        "not_estimable": NOT_ESTIMABLE,
        "effects": Each(EFFECT),
    },
    added={"not_estimable": None, "effects": (), "keeps_gaps": False},
)
SAMPLE = Record(
    Sample,
    "x y nobs dropped labelled formula kept index table",
    {"exog": DESIGN, "endog": DESIGN},
    added={
        "zero_weight": 0,
        "singletons": 0,
        "intercept": True,
        "weighted": False,
        "sample_weight": None,
        "effect_codes": None,
    },
)

STEPS: Steps = {}
