"""The former place of `METHODS`."""

from robreg.inference.rank import METHODS

__all__ = ["METHODS"]
