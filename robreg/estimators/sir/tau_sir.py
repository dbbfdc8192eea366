"""The τ-estimator of sliced inverse regression (Yohai and Szretter Noste), and its screen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robreg.estimators.core import geometry, tau
from robreg.estimators.core.checks import require_full_rank, require_independent, require_rows
from robreg.estimators.core.columns import WILD, Columns
from robreg.estimators.core.cutoffs import chi2_quantile, predictive_quantile
from robreg.estimators.core.records import Screening
from robreg.estimators.outliers.screen import (
    SCREEN_LEVEL,
    DegenerateError,
    fit_around_degeneracy,
    screen_rows,
)
from robreg.estimators.sir import classical
from robreg.estimators.sir.slicing import Regressors, Response, make_regressors
from robreg.estimators.sir.tau_model import WILD_RESPONSE, Metric, ResponseRange, TauModel
from robreg.kernels.jit import Flags, Floats

_FLAG_LEVEL = 0.99
# Heavy tails are taken back up to this multiple of the squared distance that flags a row.
_HEAVY_TAIL = 6.0
_HEAVY_SHARE = 0.03
_WORTH_RESLICING = 0.01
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

    def solve(
        self, k: int, start: Floats | Flags, least: Floats | None = None, *, rough: bool = False
    ) -> tau.Solution:
        """Run the τ iteration with `k` directions."""
        assert self.problem is not None
        problem = replace(self.problem, least=least)
        solution = problem.solve(start, k, tau.ROUGH if rough else tau.PRECISE)
        if solution.exact:
            planes = problem.hyperplanes(solution.weights)
            first = self.n_tied + self.regressors.count
            variables = np.zeros(1, dtype=int) if planes is None else planes.variables - first
            raise DegenerateError(variables, solution.weights > 0)
        return solution

    def metric(self, solution: tau.Solution, k: int, *, tails: bool) -> Metric:
        """Return the distances that `solution` defines."""
        first, count, offsets = self.n_tied, self.regressors.count, None
        if tails and k and self.regressors.edges is not None and not self.response.grouped:
            shares = self.z[first : first + count] @ solution.weights / solution.weights.sum()
            effects = -solution.transform[:, 1 + first :][:, :count]
            offsets = np.array([-effects @ shares, effects[:, -1] - effects @ shares])
        return Metric(
            transform=solution.transform, first=1 + first, count=count, rank=k, tails=offsets
        )


def fit_tau_sir(
    x: Floats,
    response: Response,
    n_components: int | Callable[[Setup], int],
    efficiency: float,
    breakdown: float,
    screen: bool,
    rng: np.random.Generator,
) -> classical.SIRFit:
    """Fit τ-SIR to `x`, (n, p). `n_components` may be a function that chooses it."""
    require_rows(len(x), x.shape[1], "TauSIR")
    response_range = None if response.grouped else ResponseRange.of(response.y)

    def attempt(columns: Columns) -> classical.SIRFit:
        model = _screen(x, response, columns, response_range, efficiency, breakdown, screen, rng)
        setup = screened_setup(x, response, model)
        k = n_components(setup) if callable(n_components) else n_components
        classical.require_directions(k, x.shape[1], setup.regressors)
        if setup.problem is None:
            return _finish(setup, model, k, None)
        if not screen:
            return _finish(setup, model, k, _published(setup, k))
        solution = setup.solve(k, setup.start, rough=True)
        metric = setup.metric(solution, k, tails=True)
        explained, diffuse = _second_thoughts(setup, model, metric)
        back = np.count_nonzero(explained | diffuse)
        if back:
            setup = replace(setup, active=setup.active | explained | diffuse)
        if back > _WORTH_RESLICING * len(x):
            weights = setup.solve(k, solution.weights, rough=True).weights + explained
            active, regressors = setup.active, make_regressors(response, x.shape[1], weights > 0)
            del setup  # frees its stacked data before the next is made
            setup = make_setup(x, response, model, regressors, active)
            solution = setup.solve(k, np.minimum(weights, 1.0), rough=True)
            metric = setup.metric(solution, k, tails=True)
        # Where tails are heavy, full weight for a few far rows would cost more than it gains.
        least = None if diffuse.sum() > _HEAVY_SHARE * len(x) else _tail_weights(setup, metric)
        solution = setup.solve(k, solution.weights, least)
        return _finish(setup, replace(model, least=least), k, solution)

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


def screened_setup(x: Floats, response: Response, model: TauModel) -> Setup:
    """Return the setup that follows the screen, before K has had any say."""
    active = model.screened if model.screen else model.columns.tied_distance(x) <= WILD
    regressors = make_regressors(response, x.shape[1], active if model.screen else None)
    setup = make_setup(x, response, model, regressors, active)
    start = setup.with_full_rank(setup.start.astype(float)) > 0
    return replace(setup, start=start, active=active | start)


def _screen(
    x: Floats,
    response: Response,
    columns: Columns,
    response_range: ResponseRange | None,
    efficiency: float,
    breakdown: float,
    screen: bool,
    rng: np.random.Generator,
) -> TauModel:
    n_groupings, y = int(columns.tied.sum()), response.y
    # Classes are real and may lie far apart, so rows are screened within them.
    classes = make_regressors(replace(response, basis=None), 0) if response.grouped else None
    z = columns.continuous_after_groupings(x, classes.count if classes else 0)
    if classes:
        classes.fill(y, None, z[n_groupings:][: classes.count])
        n_groupings += classes.count
    usable = geometry.not_gross(z, (len(x) + x.shape[1] + 1) // 2)
    if columns.tied.any() or columns.constant.any() or classes:
        whole = columns.standardise(x)
        require_independent(whole, geometry.not_gross(whole, len(x) // 2))
        usable &= columns.tied_distance(x) <= WILD
    if response_range is not None:
        usable &= response_range.distance(y) <= WILD_RESPONSE
    require_rows(int(usable.sum()), x.shape[1], "TauSIR, once rows with wild values are set aside,")
    keep = screen_rows(z, n_groupings, usable, rng, None if classes else y)
    return TauModel(
        columns=columns,
        metric=None,
        response_range=response_range,
        efficiency=efficiency,
        breakdown=breakdown,
        screen=screen,
        screened=keep,
        active=keep,
        least=None,
    )


def _published(setup: Setup, k: int) -> tau.Solution:
    """Return the lower of the minima reached from the screened rows and from all rows."""
    everyone = geometry.not_gross(setup.z, len(setup.active) // 2)
    starts = (setup.solve(k, start, rough=True) for start in (setup.start, everyone))
    return setup.solve(k, min(starts, key=lambda found: found.objective).weights)


def _second_thoughts(setup: Setup, model: TauModel, metric: Metric) -> tuple[Flags, Flags]:
    """Return two kinds of rows that were set aside, and that are safe to take back.

    The first are far out only along the fitted directions. The second are moderately far in
    all directions alike, as heavy tails are; the τ iteration can be left to weigh those.
    """
    assert setup.problem is not None
    aside = ~setup.active & (model.columns.tied_distance(setup.x) <= WILD)
    if model.response_range is not None:
        aside &= model.response_range.distance(setup.response.y) <= WILD_RESPONSE
    squares = metric.squares(setup.z, setup.regressors.ends(setup.response.y), reach=100.0)
    limit = chi2_quantile(_FLAG_LEVEL, setup.problem.n_responses)
    explained = aside & (squares <= limit)
    diffuse = aside & ~explained & (squares <= _HEAVY_TAIL * limit)
    return (
        explained & _evenly_spread(setup, metric, explained, reach=10.0),
        diffuse & _evenly_spread(setup, metric, diffuse, reach=3.0),
    )


def _evenly_spread(setup: Setup, metric: Metric, rows: Flags, reach: float) -> bool:
    """Tell whether `rows` lie all round the fit, and so cannot pull it.

    The fit's own error is allowed for, at `reach` standard deviations along it.
    """
    m, p = np.count_nonzero(rows), len(metric.transform) - metric.rank
    if m < 3 or p <= 0:
        return True
    across, moments = metric.orthogonal(), geometry.moments_of(setup.z, rows)
    offset = across @ moments[0]
    variance = ((across @ moments * across).sum() - offset @ offset) * m / (p * (m - 1))
    allowed = variance / m + reach**2 / np.count_nonzero(setup.active)
    return bool(variance > 0.25 and offset @ offset <= chi2_quantile(SCREEN_LEVEL, p) * allowed)


def _tail_weights(setup: Setup, metric: Metric) -> Floats:
    """Return the weights due to rows in the end slices' tails, and 0 for other rows."""
    assert setup.problem is not None
    squares = metric.squares(setup.z, setup.regressors.ends(setup.response.y))
    in_tail = squares < geometry.squared_distances(setup.z, metric.transform) - 4
    return setup.problem.tuning.weights(squares, setup.problem.active) * (in_tail & setup.active)


def _finish(
    setup: Setup, model: TauModel, k: int, solution: tau.Solution | None
) -> classical.SIRFit:
    x, y, r = setup.x, setup.response.y, setup.regressors.count
    weights = setup.with_full_rank(
        setup.start.astype(float) if solution is None else solution.weights
    )
    tilt = 1.0 if solution is None else setup.tilt(solution.transform)
    moments = geometry.moments_of(setup.design, weights * tilt)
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
    spread = index_spread((fit.directions.T * fit.scale) @ predictors, weights > 0)
    metric = None if solution is None else setup.metric(solution, k, tails=model.screen)
    model = replace(model, metric=metric, active=setup.active)
    diagnostics = model.diagnose_stacked(setup.z, x, y, setup.regressors)
    continuous, df = x.shape[1] - setup.n_tied, weights.sum() - setup.n_tied - k - 1
    limits = {
        "distance": predictive_quantile(_FLAG_LEVEL, continuous, df) ** 0.5,
        "orthogonal_distance": predictive_quantile(SCREEN_LEVEL, max(continuous - k, 0), df) ** 0.5,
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
