"""Samples for a model that takes everything, and for one that takes nothing extra."""

from robreg.data import intake
from robreg.data.sample import Needs

PLAIN = Needs("Plain")
REGRESSION = Needs("Regression", absorbs=True, optional_intercept=True, drops_collinear=True)
CALIBRATION = Needs("Calibration", classes=True, imputes=True)


def of_formula(formula, data, needs=REGRESSION, missing="drop", sample_weight=None):
    return intake.from_formula(needs, formula, data, {}, missing, sample_weight)


def of_tables(endog, exog, needs=REGRESSION, missing="raise", sample_weight=None):
    return intake.from_tables(needs, endog, exog, missing, sample_weight)
