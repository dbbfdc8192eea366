"""The constants of the default RSIMPLS, beside those of the rule that all defaults share."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PLSRule:
    """Every constant that decides which rows the default RSIMPLS keeps.

    Attributes
    ----------
    most_components : int
        The largest K with which rows are judged, unless the caller sets one.
    growths : int
        How often the best start is refitted to the rows that agree with it, and how often the
        errors' scale is taken anew for each fit.
    cut : float
        A residual agrees up to this many standard deviations, or their t quantile.
    end_share : float
        Two starts take this share of the support from either end of the response.
    near : float
        A start keeps the rows within this many standard deviations in the response, and this
        many medians in x.
    far, farthest : float
        The gap in x that sets a row apart lies between these multiples of the median distance.
    crowd, crowd_cut, least_cut : float
        If more than this share of the rows lie beyond the first cut, they are a crowd. The cut is
        then halfway to them, but not under the second, at which growth also begins.
    alike : float
        Rows that are set apart may be of one kind if the cosine between them exceeds this.
    near_identical, replicate_gap : float
        Rows are replicates if they are closer than the first times a typical row's length, and
        all others are the second times further.
    """

    most_components: int = 25
    growths: int = 3
    cut: float = 4.0
    crowd_cut: float = 3.0
    least_cut: float = 2.5
    end_share: float = 0.9
    near: float = 2.0
    far: float = 3.0
    farthest: float = 30.0
    crowd: float = 0.14
    alike: float = 0.9
    near_identical: float = 0.1
    replicate_gap: float = 3.0


PLS_RULE = PLSRule()
