"""The former place of `Summary2`."""

from robreg.report.tables import Summary2

__all__ = ["Summary2"]
