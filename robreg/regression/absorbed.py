"""Forwards to the new places."""

from robreg.regression.fitting import Absorbed
from robreg.regression.identification import Levels

__all__ = ["Absorbed", "Levels"]
