"""The constants of the rule that decides which rows a default fit believes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """The constants of the rule, beside the user's efficiency and breakdown point.

    Attributes
    ----------
    level : float
        The quantile beyond which something is not put down to chance.
    wild : float
        How many robust standard deviations make a cell wild, once its column is symmetric; and
        by how many the other rows' fit must miss a large cluster to condemn it.
    most_skew : float
        The largest ratio of a column's two quartile steps that is allowed for.
    remote : float
        Rows this many times as far out as a wild cell return only one by one.
    separation : float
        How many standard deviations a cluster lies from the other rows, at least.
    most_clusters : int
    blur : float
        Distances add noise to a column of this many steps times its share of ties, so that its
        levels are not clusters.
    return_cost : float
        By what share a cluster may raise the other rows' loss, and return.
    large_share : float
        Against that cost, the gain of a cluster that is not far off counts by the square of its
        share of the rows over this.
    clip_level : float
        The quantile at which squared residuals are clipped for the scale.
    squash : float
        The bound on standardised predictors in the model of the errors' spread.
    least_spread : float
        No row's errors count as smaller than this share of the median row's.
    near_together : float
        Takes the place of `wild` for clusters that were refused one by one and are tried together.
    """

    level: float = 0.999
    wild: float = 7.0
    most_skew: float = 1.45
    remote: float = 3.0
    separation: float = 4.0
    most_clusters: int = 3
    blur: float = 0.7
    return_cost: float = 0.06
    large_share: float = 0.4
    clip_level: float = 0.9
    squash: float = 4.0
    least_spread: float = 0.5
    near_together: float = 9.0


RULE = Rule()
