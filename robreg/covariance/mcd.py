"""The reweighted minimum covariance determinant estimator."""

from __future__ import annotations

from dataclasses import dataclass
from math import log

import numpy as np

from robreg.core import geometry
from robreg.core.columns import Columns, describe_columns, require_independent, require_rows
from robreg.core.cutoffs import (
    LEVEL,
    consistency,
    predictive_quantile,
    raw_volume_factor,
    reweighting_limit,
)
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit, Screening, per_row
from robreg.covariance.mcd_search import MOST_STARTS, best_subset
from robreg.exceptions import DataError
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Flags, Floats

POPULATION_STEPS = 10


@dataclass(frozen=True, kw_only=True)
class MCDFit:
    """The MCD of a table.

    Attributes
    ----------
    location, raw_location : ndarray, (p,)
    scatter, raw_scatter : ndarray, (p, p)
        Consistent at the normal. The raw ones come from the h-subset, before reweighting.
    raw_support : ndarray of bool, (n,)
    h : int
    log_det : float
        Of the h-subset's covariance, with divisor h - 1 and no consistency factor.
    exact_fit : ExactFit or None
        Set if h rows lie on a hyperplane. Rows off it are at an infinite distance.
    screening : Screening
        With the diagnostic "distance".
    """

    location: Floats
    scatter: Floats
    raw_location: Floats
    raw_scatter: Floats
    raw_support: Flags = per_row()
    h: int
    log_det: float
    exact_fit: ExactFit | None
    screening: Screening
    columns: Columns
    transform: Floats
    planes: Equations | None

    def diagnose(self, x: Floats, y: None = None) -> dict[str, Floats]:
        """Return the robust distances of new rows, (m, p)."""
        z = self.columns.standardise(x)
        return {"distance": np.sqrt(_squared_distances(z, self.transform, self.planes))}


@dataclass(frozen=True, kw_only=True)
class Concentration:
    """The MCD's two choices of rows in standardised data.

    Attributes
    ----------
    members, weights : ndarray, (n,)
        1 for the h-subset, and for the rows kept by reweighting; else 0.
    moments : ndarray, (p + 1, p + 1)
        Of the h-subset.
    limit : float
        The squared distance, under those moments, up to which rows were kept.
    planes : Equations or None
    """

    members: Floats
    weights: Floats
    moments: Floats
    limit: float
    planes: Equations | None


def subset_size(support: float, n: int, p: int) -> int:
    """Return h for `support`: a fraction from 0.5 to 1, or h itself as an integer."""
    least = (n + p + 1) // 2
    if not isinstance(support, int | np.integer):
        return min(int(2 * least - n + 2 * (n - least) * support + 1e-9), n)
    if not least <= support <= n:
        raise DataError(
            f"support={support} is a count of rows, which must be from {least} to {n} here. "
            "For a fraction, give a float from 0.5 to 1.0."
        )
    return int(support)


def fit_mcd(
    x: Floats, support: float, rng: np.random.Generator, *, sample_weight: Floats | None = None
) -> MCDFit:
    """Fit the reweighted MCD to `x`, (n, p).

    The raw estimate ignores any `sample_weight`, (n,), so that a heavy outlier cannot choose it.
    """
    n, p = x.shape
    require_rows(n, p, "MCD")
    h = subset_size(support, n, p)
    columns = describe_columns(x)
    z = columns.standardise(x)
    usable = geometry.not_gross(z, h)
    found = concentrate(z, h, usable, rng)
    planes = found.planes
    if planes is not None and planes.hold(z).all():
        require_independent(z, usable)
    rank = p if planes is None else p - len(planes.variables)

    weights = found.weights
    if sample_weight is not None and planes is None:
        weights = _reweigh_for_population(z, weights, sample_weight)
    kept = float(weights.sum())
    moments = geometry.moments_of(z, weights if sample_weight is None else weights * sample_weight)
    factor = consistency(LEVEL, rank) * kept / (kept - 1)
    transform = geometry.factorise(moments)[1][1:] / factor**0.5
    raw_factor = consistency(h / n, rank) * h / (h - 1) * raw_volume_factor(n, rank, h)
    units = np.outer(columns.scale, columns.scale)
    spreads = geometry.factorise(found.moments)[0].diagonal()[1:] * columns.scale
    return MCDFit(
        location=columns.center + columns.scale * moments[0, 1:],
        scatter=geometry.covariance_of(moments) * factor * units,
        raw_location=columns.center + columns.scale * found.moments[0, 1:],
        raw_scatter=geometry.covariance_of(found.moments) * raw_factor * units,
        raw_support=found.members > 0,
        h=h,
        log_det=-np.inf if planes else 2 * float(np.log(spreads).sum()) + p * log(h / (h - 1)),
        exact_fit=None if planes is None else columns.exact_fit(planes.equations, planes.hold(z)),
        screening=Screening(
            cutoffs={"distance": predictive_quantile(LEVEL, rank, kept - 1) ** 0.5},
            decisive=("distance",),
            diagnostics={"distance": np.sqrt(_squared_distances(z, transform, planes))},
            weights=weights,
        ),
        columns=columns,
        transform=transform,
        planes=planes,
    )


def population_limit(kept: float, p: int) -> float:
    """Return the squared distance, under the `kept` rows' own moments, up to which rows stay."""
    return predictive_quantile(LEVEL, p, kept - 1) * consistency(LEVEL, p) * kept / (kept - 1)


def _reweigh_for_population(z: Floats, weights: Floats, sample_weight: Floats) -> Floats:
    """Trim about the weighted moments, which may lie off the sample's own, until the rows stay."""
    limit = population_limit(weights.sum(), len(z))
    for _ in range(POPULATION_STEPS):
        squares = geometry.squared_distances(z, geometry.whitening(z, weights * sample_weight))
        weights, last = (squares <= limit).astype(np.float64), weights
        if (weights == last).all():
            break
    return weights


def concentrate(
    z: Floats,
    h: int,
    usable: Flags,
    rng: np.random.Generator,
    *,
    small_sample: bool = True,
    most_starts: int = MOST_STARTS,
) -> Concentration:
    """Find the h-subset of standardised `z`, (p, n), and the rows that reweighting keeps."""
    p, n = z.shape
    members = best_subset(z, h, usable, rng, most_starts)
    moments = geometry.moments_of(z, members)
    transform = geometry.factorise(moments)[1][1:]
    rank = int(np.count_nonzero(transform.diagonal(1)))
    planes = None
    while rank < p and (found := Equations.through(z, members)) is not None:
        if planes is not None and len(found.variables) <= len(planes.variables):
            break
        # Every subset on the hyperplanes is singular, so choose among them by what is left.
        planes, rank = found, p - len(found.variables)
        rows = planes.hold(z) | (members > 0)
        if rank > 0:
            inside = np.delete(z, planes.variables, axis=0).compress(rows, axis=1)
            members = np.zeros(n)
            members[rows] = best_subset(inside, h, geometry.not_gross(inside, h), rng)
        moments = geometry.moments_of(z, members)
        transform = geometry.factorise(moments)[1][1:]
    limit = reweighting_limit(n, rank, h, small_sample)
    weights = (_squared_distances(z, transform, planes) <= limit).astype(np.float64)
    return Concentration(
        members=members, weights=weights, moments=moments, limit=limit, planes=planes
    )


def _squared_distances(z: Floats, transform: Floats, planes: Equations | None) -> Floats:
    distances = geometry.squared_distances(z, transform)
    return distances if planes is None else np.where(planes.hold(z), distances, np.inf)


def linearise_mcd(fit: MCDFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise an equation for each column: its location, then its row of the scatter."""
    (n, p), kept = x.shape, fit.screening.weights
    mass = kept if sample_weight is None else kept * sample_weight
    shares, factor = mass / mass.sum(), consistency(LEVEL, p)

    def influence(rows: slice) -> Floats:
        centred = np.where(kept[rows, None] > 0, x[rows] - fit.location, 0.0)[..., None]
        products = factor * centred * centred.swapaxes(1, 2) - fit.scatter
        return np.dstack([centred, products]).reshape(len(centred), -1) * shares[rows, None]

    return Linearisation(
        influence=Blockwise(influence, (n, p * (1 + p))),
        estimate=np.column_stack([fit.location, fit.scatter]),
        df_resid=kept.sum() - 1,
        complete=False,
    )
