"""Forwards to the new place."""

from robreg.regression.fitting import RegressionFit

__all__ = ["RegressionFit"]
