"""The τ-estimator of sliced inverse regression as published (Yohai and Szretter Noste)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robreg.core import geometry, tau
from robreg.core.columns import (
    WILD,
    Columns,
    DegenerateError,
    fit_around_degeneracy,
    require_full_rank,
    require_independent,
    require_rows,
)
from robreg.core.cutoffs import predictive_quantile
from robreg.core.records import Screening
from robreg.kernels.jit import Flags, Floats
from robreg.robust.screening import find_fences, screen, within_classes
from robreg.robust.tuning import TUNING
from robreg.sir import classical
from robreg.sir.diagnostics import FLAG_LEVEL
from robreg.sir.slicing import Regressors, Response, make_regressors
from robreg.sir.tau_distances import WILD_RESPONSE, Metric, ResponseRange, TauModel

# With a basis, a response this many quartile steps out has leverage, and starts with no weight.
_BASIS_LEVERAGE = 6.0


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The data of a τ-SIR fit, stacked for the τ iteration.

    Attributes
    ----------
    z : ndarray, (p + r, n)
        The tied columns' groupings, the regressors, and the continuous columns.
    active : ndarray of bool, (n,)
    start : ndarray of bool, (n,)
        Rows among which there is no outlier.
    """

    x: Floats
    response: Response
    columns: Columns
    regressors: Regressors
    z: Floats
    active: Flags
    start: Flags
    efficiency: float
    breakdown: float

    @property
    def n_tied(self) -> int:
        """The number of tied columns."""
        return int(self.columns.tied.sum())

    @cached_property
    def problem(self) -> tau.Problem | None:
        """The τ problem of the continuous columns, if there are any."""
        if self.columns.tied.all():
            return None
        layout = self.z, self.n_tied, self.regressors.count
        return tau.make_problem(*layout, self.active.astype(float), self.efficiency, self.breakdown)

    @cached_property
    def design(self) -> Floats:
        """The regressors above all standardised predictors, (r + p, n)."""
        if not self.n_tied:
            return self.z
        center, scale = self.columns.center, self.columns.scale
        return classical.stack_design(self.x, self.response, self.regressors, center, scale)

    def with_full_rank(self, weights: Floats) -> Floats:
        """Return `weights`, with a row put back for any level or class that has lost all."""
        if not self.n_tied and not self.response.categorical:
            return weights
        size = np.einsum("ji,ji->i", self.design, self.design)
        return geometry.restore_rank(self.design, weights, np.where(size < 1e8, size, np.inf))

    def tilt(self, transform: Floats) -> Floats | float:
        """Return the factor on τ weights that keeps tied and continuous columns on one scale."""
        if not self.n_tied or self.problem is None:
            return 1.0
        tuning = self.problem.tuning
        squares = geometry.squared_distances(self.z, transform)
        return 1 + tuning.tilt * np.minimum(squares, tuning.c2**2)

    def solve(self, k: int, start: Floats | Flags, *, rough: bool = False) -> tau.Solution:
        """Run the τ iteration with `k` directions."""
        problem = self.problem
        assert problem is not None
        solution = problem.solve(start, k, tau.ROUGH if rough else tau.PRECISE)
        if solution.exact:
            planes = problem.hyperplanes(solution.weights)
            first = self.n_tied + self.regressors.count
            variables = np.zeros(1, dtype=int) if planes is None else planes.variables - first
            raise DegenerateError(variables, solution.weights > 0)
        return solution


def fit_published_sir(
    x: Floats,
    response: Response,
    n_components: int | Callable[[Setup], int],
    efficiency: float,
    breakdown: float,
) -> classical.SIRFit:
    """Fit τ-SIR to `x`, (n, p). `n_components` may be a function that chooses it."""
    require_rows(len(x), x.shape[1], "TauSIR")

    def attempt(columns: Columns) -> classical.SIRFit:
        z = columns.standardise(x)
        require_independent(z, geometry.not_gross(z, len(x) // 2))
        within = within_classes(z, response.y) if response.grouped else z
        screened = screen(within, find_fences(within))
        start = screened.passed & screened.inlying
        model = TauModel(
            columns=columns,
            metric=None,
            response_range=None if response.grouped else ResponseRange.of(response.y),
            efficiency=efficiency,
            breakdown=breakdown,
            screen=False,
            screened=start,
            active=start,
            least=None,
        )
        del z
        setup = starting_setup(x, response, model)
        k = n_components(setup) if callable(n_components) else n_components
        classical.require_directions(k, x.shape[1], setup.regressors)
        return _finish(setup, model, k, None if setup.problem is None else _lowest(setup, k))

    fit, exact_fit = fit_around_degeneracy(x, attempt)
    return replace(fit, exact_fit=exact_fit)


def make_setup(
    x: Floats, response: Response, model: TauModel, regressors: Regressors, active: Flags
) -> Setup:
    """Stack the data for the τ iteration on the `active` rows."""
    z = model.columns.continuous_after_groupings(x, regressors.count)
    f = regressors.fill(
        response.y, response.basis, z[model.columns.tied.sum() :][: regressors.count]
    )
    start = model.screened
    if response.basis is not None:
        start = start & geometry.not_gross(f, len(x) // 2)
        if model.response_range is not None:
            start &= model.response_range.distance(response.y) <= _BASIS_LEVERAGE
    return Setup(
        x=x,
        response=response,
        columns=model.columns,
        regressors=regressors,
        z=z,
        active=active,
        start=start,
        efficiency=model.efficiency,
        breakdown=model.breakdown,
    )


def starting_setup(x: Floats, response: Response, model: TauModel) -> Setup:
    """Return the setup before K has had any say."""
    active = model.screened if model.screen else model.columns.tied_distance(x) <= WILD
    regressors = make_regressors(response, x.shape[1], active if model.screen else None)
    setup = make_setup(x, response, model, regressors, active)
    start = setup.with_full_rank(setup.start.astype(float)) > 0
    return replace(setup, start=start, active=active | start)


def _lowest(setup: Setup, k: int) -> tau.Solution:
    """Return the lower of the minima reached from the safe start and from all rows."""
    everyone = geometry.not_gross(setup.z, len(setup.active) // 2)
    starts = (setup.solve(k, start, rough=True) for start in (setup.start, everyone))
    return setup.solve(k, min(starts, key=lambda found: found.objective).weights)


def _finish(
    setup: Setup, model: TauModel, k: int, solution: tau.Solution | None
) -> classical.SIRFit:
    x, y, r = setup.x, setup.response.y, setup.regressors.count
    weights = setup.with_full_rank(
        setup.start.astype(float) if solution is None else solution.weights
    )
    tilt = 1.0 if solution is None else setup.tilt(solution.transform)
    moments = geometry.moments_of(setup.design, setup.response.weighted(weights * tilt))
    of_x = [0, *range(r + 1, len(moments))]
    require_full_rank(moments.take(of_x, axis=0).take(of_x, axis=1))
    slices, predictors = setup.regressors.slices(y), setup.design[r:]
    data = classical.InverseMoments(
        moments=moments,
        trend=classical.rank_trend(predictors, y, weights)
        if slices is None
        else classical.slice_trend(moments, r),
        center=setup.columns.center,
        scale=setup.columns.scale,
        regressors=setup.regressors,
        slices=slices,
        nobs=len(x),
    )
    fit = classical.solve_inverse(data, k)
    indices = (fit.directions.T * fit.scale) @ predictors
    spread, metric = index_spread(indices, setup.response.weighted(weights > 0)), None
    if solution is not None:
        metric = Metric(transform=solution.transform, first=1 + setup.n_tied, count=r, rank=k)
    model = replace(model, metric=metric, active=setup.active)
    diagnostics = model.diagnose_stacked(setup.z, x, y, setup.regressors)
    continuous, df = x.shape[1] - setup.n_tied, weights.sum() - setup.n_tied - k - 1
    limits = {
        "distance": predictive_quantile(FLAG_LEVEL, continuous, df) ** 0.5,
        "orthogonal_distance": predictive_quantile(TUNING.level, max(continuous - k, 0), df) ** 0.5,
        "response_distance": WILD_RESPONSE,
        "tied_distance": WILD,
    }
    return replace(
        fit,
        directions=fit.directions / spread,
        scatter=fit.scatter * (1.0 if solution is None or setup.n_tied else solution.factor),
        llf=np.nan,
        screening=Screening(
            cutoffs={name: limits[name] for name in diagnostics},
            decisive=tuple(diagnostics),
            diagnostics=diagnostics,
            weights=weights,
        ),
        robust=model,
    )


def index_spread(indices: Floats, weights: Floats | Flags) -> Floats:
    """Return the standard deviations, (..., K), of indices (..., K, n) under weights (..., n)."""
    shares = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    return np.sqrt((indices * indices) @ shares - (indices @ shares) ** 2)[..., 0]
