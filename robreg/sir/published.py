"""The τ-estimator of sliced inverse regression as published (Yohai and Szretter Noste)."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from robreg.core import geometry, tau
from robreg.core.columns import (
    WILD,
    Columns,
    DegenerateError,
    fit_around_degeneracy,
    require_independent,
    require_rows,
)
from robreg.core.cutoffs import predictive_quantile
from robreg.core.records import Screening
from robreg.inference import rank
from robreg.inference.rank import DimensionTest
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Flags, Floats
from robreg.robust.screening import find_fences, screen, within_classes
from robreg.robust.tuning import TUNING
from robreg.sir.classical import InverseRegression, Regressors, Response, SIRFit, make_regressors
from robreg.sir.diagnostics import FLAG_LEVEL, Metric, ResponseRange, TauModel

# In quartile steps from the median: where a response is wild, and where it has such leverage on a
# basis that it starts with no weight.
_WILD_RESPONSE, _BASIS_LEVERAGE = 20.0, 6.0


def fit_published_sir(
    x: Floats,
    response: Response,
    k: int | None,
    efficiency: float,
    breakdown: float,
    scheme: Scheme | None = None,
) -> tuple[SIRFit, DimensionTest | None]:
    """Minimise |Σ| at τ = τ₀, with the means in a plane of dimension `k`: equations (9) to (12).

    If `k` is None, the robust χ² test chooses it under the `scheme`, and is returned too.
    """
    require_rows(len(x), x.shape[1], "TauSIR")
    regressors = make_regressors(response, x.shape[1])

    def attempt(columns: Columns) -> tuple[SIRFit, DimensionTest | None]:
        start = _safe_rows(columns.standardise(x), response)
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
        data = TauData(x, response, model, regressors)
        if k is not None:
            return data.fit(k), None
        test = rank.test_rank(data.rank_problem(), scheme=scheme, stop_early=True)
        return data.fit(test.n_components), test

    (fit, test), exact_fit = fit_around_degeneracy(x, attempt)
    return replace(fit, exact_fit=exact_fit), test


def _safe_rows(z: Floats, response: Response) -> Flags:
    """Return rows among which the standardised predictors, (p, n), have no outlier."""
    require_independent(z, geometry.not_gross(z, z.shape[1] // 2))
    z = within_classes(z, response.y) if response.grouped else z
    screened = screen(z, find_fences(z))
    return screened.passed & screened.inlying


class TauData:
    """The data of a τ-SIR fit, stacked for the τ iteration.

    Attributes
    ----------
    z : ndarray, (p + r, n)
        The tied columns' groupings, the regressors, and the continuous columns.
    start, active : ndarray of bool, (n,)
        Rows among which there is no outlier, and those that take part.
    problem : tau.Problem or None
        None if every column is tied.
    """

    def __init__(
        self, x: Floats, response: Response, model: TauModel, regressors: Regressors
    ) -> None:
        self.x, self.response, self.model, self.regressors = x, response, model, regressors
        columns, start, r = model.columns, model.screened, regressors.count
        self.n_tied = int(columns.tied.sum())
        self.z = columns.continuous_after_groupings(x, r)
        self.z[self.n_tied :][:r] = values = regressors.values(response.y, response.basis)
        if response.basis is not None:
            start = start & geometry.not_gross(values, len(x) // 2)
            if model.response_range is not None:
                start &= model.response_range.distance(response.y) <= _BASIS_LEVERAGE
        self.start = self._with_full_rank(start.astype(float))
        self.active = (self.start > 0) | (
            model.screened if model.screen else columns.tied_distance(x) <= WILD
        )
        self.problem = None
        if not columns.tied.all():
            layout = self.z, self.n_tied, r, self.active.astype(float)
            self.problem = tau.make_problem(*layout, model.efficiency, model.breakdown)

    @cached_property
    def _design(self) -> Floats:
        """The regressors above all standardised predictors, (r + p, n)."""
        columns = self.model.columns
        if not self.n_tied:
            return self.z
        return self.regressors.above(self.x, self.response, columns.center, columns.scale)

    def _with_full_rank(self, weights: Floats) -> Floats:
        """Return `weights`, with a row put back for any level or class that has lost all."""
        if not self.n_tied and not self.response.categorical:
            return weights
        size = np.einsum("ji,ji->i", self._design, self._design)
        return geometry.restore_rank(self._design, weights, np.where(size < 1e8, size, np.inf))

    def tilt(self, metric: Metric | None) -> Floats | float:
        """Return the factor on τ weights that keeps tied and continuous columns on one scale."""
        if not self.n_tied or metric is None or self.problem is None:
            return 1.0
        tuning = self.problem.tuning
        squares = geometry.squared_distances(self.z, metric.transform)
        return 1 + tuning.tilt * np.minimum(squares, tuning.c2**2)

    def rank_problem(self) -> rank.RankProblem:
        """Return the data of the tests for K, which weigh the rows anew under each null."""
        problem, r, weighted = self.problem, self.regressors.count, self.response.weighted
        if problem is None:
            return rank.RankProblem(self._design, r, weighted(self.start))
        full = np.maximum(problem.solve(self.start, r, tau.ROUGH).weights, 1e-6 * self.start)

        def under_null(k: int) -> Floats:
            return weighted(problem.solve(full, k, tau.ROUGH).weights)

        return rank.RankProblem(self._design, r, weighted(full), under_null)

    def _lowest(self, problem: tau.Problem, k: int) -> tau.Solution:
        """Return the lower of the minima reached from the safe start and from all rows."""
        starts = self.start, geometry.not_gross(self.z, len(self.x) // 2)
        rough = (problem.solve(start, k, tau.ROUGH) for start in starts)
        best = min(rough, key=lambda found: found.objective)
        if best.exact or (best := problem.solve(best.weights, k)).exact:
            planes = problem.hyperplanes(best.weights)
            first = self.n_tied + self.regressors.count
            variables = np.zeros(1, dtype=int) if planes is None else planes.variables - first
            raise DegenerateError(variables, best.weights > 0)
        return best

    def fit(self, k: int) -> SIRFit:
        """Return SIR under the τ weights of `k` directions, with the rows' diagnostics."""
        x, response, regressors = self.x, self.response, self.regressors
        regressors.require(k, x.shape[1])
        weights, metric, factor = self.start, None, 1.0
        if self.problem is not None:
            found = self._lowest(self.problem, k)
            weights = self._with_full_rank(found.weights)
            factor = found.factor
            metric = Metric(
                transform=found.transform, first=1 + self.n_tied, count=regressors.count, rank=k
            )
        model = replace(self.model, metric=metric, active=self.active)
        diagnostics = model.diagnose(x, response.y, self.z[self.n_tied :][: regressors.count])
        free = x.shape[1] - self.n_tied
        df = weights.sum() - self.n_tied - k - 1
        limits = {
            "distance": predictive_quantile(FLAG_LEVEL, free, df) ** 0.5,
            "orthogonal_distance": predictive_quantile(TUNING.level, max(free - k, 0), df) ** 0.5,
            "response_distance": _WILD_RESPONSE,
            "tied_distance": WILD,
        }
        screening = Screening(
            cutoffs={name: limits[name] for name in diagnostics},
            decisive=tuple(diagnostics),
            diagnostics=diagnostics,
            weights=weights,
        )
        inverse = InverseRegression(x, response, weights * self.tilt(metric), regressors)
        fit = inverse.fit(k, screening=screening, robust=model)
        kept = weights > 0
        indices = fit.transform(x[kept]).T.copy()
        mass = response.weighted(kept)[kept]
        variances = geometry.covariance_of(geometry.moments_of(indices, mass)).diagonal()
        scatter = fit.scatter * (1.0 if self.n_tied else factor)
        return replace(fit, directions=fit.directions / np.sqrt(variances), scatter=scatter)
