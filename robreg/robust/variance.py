"""Forwards to the new place."""

from robreg.robust.irls import VarianceFunction

__all__ = ["VarianceFunction"]
