"""The constants of the default regressions and of the default τ-SIR."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TuningConstants:
    """The constants of `robust_fit`, beside the user's efficiency and breakdown point.

    Attributes
    ----------
    level : float
        The quantile at which every test is made.
    fence : float
        How many robust standard deviations make a cell wild, once its column is symmetric.
    most_skew : float
        The largest ratio of a column's two quartile steps that is allowed for.
    jitter : float
        Distances add noise to a column, of this many steps times its share of ties, so that its
        levels are not clusters.
    separation : float
        How many standard deviations a cluster lies from the other rows, at least.
    gap : float
        The density of rows midway between the two, over that in the cluster, at most.
    least_group, most_clusters : int
        The fewest rows that make a cluster, and how many clusters are sought.
    tail : float
        The share of rows, at each end of a variable, from which a search for clusters starts.
    concentration_steps : int
        Taken toward the central rows, and toward each candidate cluster.
    outer_weight : float
        Of a row just outside the central ones, in the start that rests on those.
    leverage : float
        Rows count for less in second moments from this squared distance, over the median one.
    lost_df : float
        The scale counts this many degrees of freedom beyond the coefficients'. It restores the
        efficiency of small samples.
    rows_per_coefficient : int
        The fewest with which a variance function is fitted.
    least_size : float
        No row's errors count as smaller than this share of the median row's.
    other_side : float
        Rejected rows may be noise where at least this share of them lies on each side of the fit.
    extrapolation_rows : float
        No model is exact, so a fit extrapolates to a large group no better than if it had this
        many rows.
    hard_cutoff : float
        `MCDRegression` keeps a row up to this share of the bisquare's squared cutoff.
    most_steps : int
        Of any iteration.
    tolerance : float
        The relative change at which a start's scale, or the variance function, has converged.
        Error sizes that vary by under half as much count as constant.
    """

    level: float = 0.999
    fence: float = 7.0
    most_skew: float = 1.45
    jitter: float = 0.7
    separation: float = 4.0
    gap: float = 1 / 3
    least_group: int = 3
    most_clusters: int = 3
    tail: float = 0.1
    concentration_steps: int = 2
    outer_weight: float = 0.01
    leverage: float = 6.0
    lost_df: float = 0.5
    rows_per_coefficient: int = 10
    least_size: float = 0.5
    other_side: float = 1 / 8
    extrapolation_rows: float = 100.0
    hard_cutoff: float = 0.5
    most_steps: int = 30
    tolerance: float = 0.05


TUNING = TuningConstants()
