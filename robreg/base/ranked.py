"""The former place of `RankTests`."""

from robreg.base.hypotheses import RankTests

__all__ = ["RankTests"]
