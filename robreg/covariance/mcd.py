"""The reweighted minimum covariance determinant estimator, and its influence function."""

from __future__ import annotations

from dataclasses import dataclass
from math import log

import numpy as np

from robreg.core import cutoffs, geometry
from robreg.core.columns import Columns, describe_columns, require_independent, require_rows
from robreg.core.cutoffs import LEVEL, consistency
from robreg.core.geometry import Equations
from robreg.core.records import ExactFit, Screening, per_row
from robreg.covariance.mcd_search import ENOUGH_STEPS, best_subset
from robreg.exceptions import DataError
from robreg.inference.resampling import Blockwise, Linearisation
from robreg.kernels.jit import Flags, Floats

# The draws of a larger matrix would far outweigh the data, so the refits alone give its errors.
MOST_LINEARISED = 900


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
    columns, transform, planes
        How rows are standardised, their whitening then, and the hyperplanes of an exact fit.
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
        return _diagnose(self.columns.standardise(x), self.transform, self.planes)


@dataclass(frozen=True)
class Concentration:
    """The MCD's two choices of rows in standardised data.

    Attributes
    ----------
    members, weights : ndarray, (n,)
        1 for the h-subset, and for the rows kept by reweighting; else 0.
    moments : ndarray, (p + 1, p + 1)
        Of the h-subset.
    planes : Equations or None
        The hyperplanes that hold the h-subset.
    """

    members: Floats
    weights: Floats
    moments: Floats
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
    """Fit the reweighted MCD (Rousseeuw and Van Driessen, 1999) to `x`, (n, p).

    The raw estimate is the mean and covariance of the h rows whose covariance has the least
    determinant. The final one is that of the rows within the 0.975 quantile of the raw distances.
    The raw estimate ignores any `sample_weight`, (n,), so that a heavy outlier cannot choose it.
    """
    n, p = x.shape
    require_rows(n, p, "MCD")
    h = subset_size(support, n, p)
    columns = describe_columns(x)
    z = columns.standardise(x)
    usable = geometry.not_gross(z, h)
    raw = concentrate(z, h, usable, rng)
    weights, planes, rank, exact_fit = raw.weights, raw.planes, p, None
    if planes:
        rank -= len(planes.variables)
        exact_fit = columns.exact_fit(planes.equations, planes.hold(z))
        if exact_fit.rows.all():
            require_independent(z, usable)
    elif sample_weight is not None:
        weights = _kept_in_population(z, raw, sample_weight)
    if weights.any() and np.count_nonzero(geometry.whitening(z, weights).diagonal(1)) < rank:
        # Just under h rows lie on a hyperplane. Alone, they would leave no distance across it.
        weights = np.maximum(weights, raw.members)

    if (kept := float(weights.sum())) < 2:
        raise DataError(
            f"The {h} rows of the subset include values so large that they swamp the others' "
            "digits. Use a smaller support, or remove those rows."
        )
    moments = geometry.moments_of(z, weights if sample_weight is None else weights * sample_weight)
    factor = consistency(LEVEL, rank) * kept / (kept - 1)
    transform = geometry.whitening_of(moments) / factor**0.5
    raw_factor = consistency(h / n, rank) * cutoffs.raw_volume_factor(n, rank, h) * h / (h - 1)
    units = columns.scale * columns.scale[:, None]
    pivots = geometry.factorise(raw.moments)[0].diagonal()[1:] * columns.scale
    limits = {"distance": cutoffs.predictive_quantile(LEVEL, rank, kept - 1) ** 0.5}
    return MCDFit(
        location=columns.center + columns.scale * moments[0, 1:],
        scatter=geometry.covariance_of(moments) * factor * units,
        raw_location=columns.center + columns.scale * raw.moments[0, 1:],
        raw_scatter=geometry.covariance_of(raw.moments) * raw_factor * units,
        raw_support=raw.members > 0,
        h=h,
        log_det=-np.inf if planes else 2 * float(np.log(pivots).sum()) + p * log(h / (h - 1)),
        exact_fit=exact_fit,
        screening=Screening(
            cutoffs=limits,
            decisive=tuple(limits),
            diagnostics=_diagnose(z, transform, planes),
            weights=weights,
        ),
        columns=columns,
        transform=transform,
        planes=planes,
    )


def concentrate(
    z: Floats, h: int, usable: Flags, rng: np.random.Generator, *, small_sample: bool = True
) -> Concentration:
    """Find the h-subset of standardised `z`, (p, n), and the rows that reweighting keeps."""
    p, n = z.shape
    members = best_subset(z, h, usable, rng)
    planes = None
    rank = p
    while True:
        transform = geometry.whitening_of(moments := geometry.moments_of(z, members))
        if np.count_nonzero(transform.diagonal(1)) >= rank:
            break
        # Every subset on the hyperplanes is singular, so choose among them by what is left.
        planes = Equations.through(z, members)
        assert planes
        rank = p - len(planes.variables)
        rows = planes.hold(z) | (members > 0)
        if rank:
            inside = np.delete(z, planes.variables, axis=0).compress(rows, axis=1)
            members[rows] = best_subset(inside, h, geometry.not_gross(inside, h), rng)
    limit = cutoffs.reweighting_limit(n, rank, h, small_sample)
    kept = _diagnose(z, transform, planes)["distance"] <= limit**0.5
    return Concentration(members, kept.astype(np.float64), moments, planes)


def _kept_in_population(z: Floats, raw: Concentration, sample_weight: Floats) -> Floats:
    """Move the h-subset to the population's by weighted C-steps, and reweight from there.

    The subset holds the share h / n of the weight. Rows beyond the cutoff count with the mean
    weight of the others, so that heavy outliers cannot force their way in.
    """
    p, n = z.shape
    members = raw.members
    share = raw.members.mean()
    kept = raw.weights > 0
    # Unequal weights add noise to the distances, so a row that the unweighted fit keeps has
    # the wider cutoff of the effective sample size (Kish, 1965).
    effective = max(sample_weight[kept].mean() ** 2 / np.mean(sample_weight[kept] ** 2) * n, 3 * p)
    narrow, wide = (cutoffs.reweighting_limit(m, p, share * m) for m in (n, effective))
    limits = np.where(kept, wide, narrow)
    for _ in range(ENOUGH_STEPS):
        squares = geometry.squared_distances(z, geometry.whitening(z, members * sample_weight))
        order = squares.argsort()
        kept = squares <= limits
        if kept.sum() <= p:  # a few rows have nearly all the weight
            return raw.weights
        below = np.where(kept, sample_weight, sample_weight[kept].mean())[order].cumsum()
        edge = max(below.searchsorted(share * below[-1]), p + 1)
        members = squares <= squares[order[edge]]
    return kept.astype(np.float64)


def _diagnose(z: Floats, transform: Floats, planes: Equations | None) -> dict[str, Floats]:
    distances = np.sqrt(geometry.squared_distances(z, transform))
    return {"distance": np.where(planes.hold(z), distances, np.inf) if planes else distances}


def linearise_mcd(fit: MCDFit, x: Floats, sample_weight: Floats | None = None) -> Linearisation:
    """Linearise each column's location and row of the scatter, with the rows kept held fixed."""
    n, p = x.shape
    kept = fit.screening.weights
    mass = kept if sample_weight is None else kept * sample_weight
    shares = mass / mass.sum()
    factor = consistency(LEVEL, p)
    count = p if p * p <= MOST_LINEARISED else 0

    def influence(rows: slice) -> Floats:
        centred = np.where(kept[rows, None] > 0, x[rows] - fit.location, 0.0)[..., None]
        products = factor * centred * centred.swapaxes(1, 2)[..., :count] - fit.scatter[:, :count]
        return np.dstack([centred, products]).reshape(len(centred), -1) * shares[rows, None]

    return Linearisation(
        influence=Blockwise(influence, (n, p * (1 + count))),
        estimate=np.column_stack([fit.location, fit.scatter]),
        df_resid=kept.sum() - 1,
        basis=None if count else np.eye(1, 1 + p),
        complete=False,
    )
