"""The constants of the default RSIMPLS, beside those of the rule that all defaults share."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PLSRule:
    """The constants that decide which rows the default RSIMPLS keeps, but for `mixture`'s priors.

    Distances in x are multiples of the kept rows' median, and residuals are in standard deviations.

    Attributes
    ----------
    most_components : int
        The largest K with which rows are judged, unless the caller sets one.
    end_share : float
        Two starts take this share of the support from either end of the response.
    near : float
        A start keeps the residuals within this.
    growths : int
        How often the best start is refitted to the rows that agree with it.
    least_chance : float
        A row agrees if its response is sound with more than this probability.
    least_cut, cut : float
        Residuals within the first always agree. Within the second they agree in a one-sided tail,
        and in a group that returns.
    ordinary : float
        Rows within this distance can start and vote. The others may return in groups.
    far, farthest : float
        The gap in x that sets a row apart lies between these distances.
    crowd : float
        A tail holds less than this share of the ordinary rows.
    gain, doubling_share : float
        Ordinary rows return together if that multiplies the residual variance of all rows by less
        than the first. That of the kept rows may double for each such share that they add.
    alike : float
        Rows may be of one kind if the cosine between what the fit leaves of them exceeds this.
    whole : float
        A group returns only if this share of it agrees.
    credit : float
        A group whose residuals are no lump sets this share of its gain against its cost.
    usual : float
        A response is usual within this many standard deviations of the range of those kept.
    sway : float
        A group with unusual responses may move the ordinary rows' predictions by this share of
        the errors' variance.
    novel, novel_cost : float
        In spectra beyond the first, a row with an unusual response is apart, and the cost of a
        group with usual ones is taken at the second times the errors' variance. Kinds are
        looked for so far out, and a kept spectrum so far from all is not scored in validation.
    lone : float
        A spectrum may return alone if it lies between `farthest` and this.
    near_identical, replicate_gap : float
        Rows are replicates if they are closer than the first times a typical row's length, and
        all others are the second times further.
    """

    most_components: int = 25
    end_share: float = 0.9
    near: float = 2.0
    growths: int = 3
    least_chance: float = 0.2
    least_cut: float = 2.5
    cut: float = 4.0
    ordinary: float = 2.5
    far: float = 3.0
    farthest: float = 30.0
    crowd: float = 0.14
    gain: float = 0.9
    doubling_share: float = 0.07
    alike: float = 0.9
    whole: float = 0.75
    credit: float = 0.3
    usual: float = 0.25
    sway: float = 0.3
    novel: float = 10.0
    novel_cost: float = 2.0
    lone: float = 100.0
    near_identical: float = 0.1
    replicate_gap: float = 3.0


PLS_RULE = PLSRule()
