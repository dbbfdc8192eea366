"""The bounded loss by which a row's response agrees with a fit: Tukey's bisquare."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from robreg.estimators.core.columns import TIED_SHARE, summarise_columns
from robreg.estimators.core.cutoffs import chi2_grid, chi2_quantile
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.gaps import find_fences
from robreg.kernels import bisquare
from robreg.kernels.jit import Flags, Floats


@dataclass(frozen=True, kw_only=True)
class SearchLoss:
    """The bisquare loss for residuals in q dimensions. Residuals and scales are all squared.

    Attributes
    ----------
    q : int
    cutoff : float
        The residual, over the scale, from which a row has no weight.
    clip, clipped_mean : float
        The scale is the weighted mean of the residuals, clipped at `clip` scales, over
        `clipped_mean`.
    quantile : float
        The normal quantile that leaves out the share `breakdown`.
    breakdown : float
        The scale never falls so low that more than this share of the rows is rejected.
    chance : float
        The normal quantile at the rule's level.
    untied : ndarray of bool, (n,), or None
        If given, only these rows inform the scale; see `beside_mass_point`.
    least : float
        The scale never falls below this.
    """

    q: int
    cutoff: float
    clip: float
    clipped_mean: float
    quantile: float
    breakdown: float
    chance: float
    untied: Flags | None = None
    least: float = 0.0

    @property
    def shape(self) -> tuple[float, float, float, float, float, float]:
        """The constants as the kernels take them."""
        return self.cutoff, self.clip, self.clipped_mean, self.quantile, self.breakdown, self.least

    @property
    def unit(self) -> float:
        """What a squared residual of one scale adds to the loss, near zero."""
        return 3 / self.cutoff

    def beside_mass_point(self, y: Floats) -> Loss:
        """Return the loss whose scale leaves out the commonest value of `y`, (n,), if it is common.

        A constant fits those rows exactly, so they would shrink the scale onto themselves. `y` must
        be in the units of the residuals.
        """
        mode, count = summarise_columns(y[:, None])[2:4, 0]
        if count < max(TIED_SHARE * len(y), 4):
            return self
        untied = y != mode
        # Counts have further common values, onto which the scale must not shrink either.
        least = find_fences(y[None], untied).blur[0] if untied.any() else 0.0
        return replace(self, untied=untied, least=float(least))

    def census(self, rows: Flags | Floats) -> Floats:
        """Return how much each of `rows`, (n,), counts in the scale."""
        if self.untied is not None and (counted := rows * self.untied).any():
            rows = counted
        return np.asarray(rows, dtype=float)

    def total(self, squares: Floats, scale: float, rows: Flags | Floats) -> float:
        """Return the loss of some `rows`, (n,), to which a rejected row adds 1."""
        return bisquare.total_loss(squares, rows.astype(float, copy=False), self.cutoff * scale)

    def weigh(
        self, squares: Floats, allowed: Flags | Floats, df: float = 0.0
    ) -> tuple[float, Floats]:
        """Return the scale of the rows kept and all rows' weights, for fixed `squares`, (n,)."""
        mass, census, scale = allowed.astype(float), self.census(allowed), 0.0
        weights, working = np.zeros(len(squares)), np.empty(len(squares))
        for _ in range(100):
            scale, change = bisquare.reweigh(
                squares, mass, census, self.shape, df, scale, weights, working
            )
            if change < 1e-3:
                break
        return scale, weights


Loss = SearchLoss  # only the PLS search still uses this module


@lru_cache(maxsize=256)
def make_loss(q: int, efficiency: float = 0.95, breakdown: float = 0.5) -> Loss:
    """Return the loss that has this efficiency at normal errors in `q` dimensions."""
    squares, mass = chi2_grid(q)
    low, high = chi2_quantile(0.9, q), 1e4 * q
    for _ in range(40):
        cutoff = (low * high) ** 0.5
        weights = np.maximum(1 - squares / cutoff, 0.0) ** 2
        moment = mass * weights * squares
        short = moment.sum() ** 2 < efficiency * q * (moment @ weights)
        low, high = (cutoff, high) if short else (low, cutoff)
    clip = chi2_quantile(RULE.clip_level, q)
    return Loss(
        q=q,
        cutoff=cutoff,
        clip=clip,
        clipped_mean=float(np.average(np.minimum(squares, clip), weights=mass * weights)),
        quantile=chi2_quantile(1 - breakdown, q),
        breakdown=breakdown,
        chance=chi2_quantile(RULE.level, q),
    )
