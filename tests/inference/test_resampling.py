from functools import partial

import joblib
import numpy as np
import pytest
import statsmodels.api as sm
from threadpoolctl import threadpool_info, threadpool_limits

from robreg.estimators.sir.published import fit_published_sir
from robreg.estimators.sir.slicing import Response
from robreg.exceptions import ResamplingError
from robreg.inference.intervals import INTERVALS
from robreg.inference.refits.sir import refit_sir
from robreg.inference.resampling import Leverage, Refit, Scheme, bootstrap
from tests.designs import index_model


def weighted_least_squares(x, y, sampling, weights):
    return np.array([np.linalg.solve(x.T * w @ x, x.T * w @ y) for w in weights * sampling])[
        :, None
    ]


def design_of(x):
    return Leverage(x.T[1:].copy(), np.ones(len(x)), np.zeros(x.shape[1] - 1))


def draws_of(x, y, scheme=None, reps=1999, seed=0, linear=False, sampling=None, **options):
    weights = np.ones(len(y)) if sampling is None else sampling
    solve = partial(weighted_least_squares, x, y, weights)
    estimate = solve(np.ones((1, len(y))))[0]
    if linear:
        scores = x * (weights * (y - x @ estimate[0]))[:, None]
        options["influence"] = scores @ np.linalg.inv(x.T * weights @ x)
    refit = Refit(solve=solve, estimate=estimate, cells=x.size, df_resid=len(y) - 3, **options)
    scheme, rng = scheme or Scheme(len(y)), np.random.default_rng(seed)
    return bootstrap(refit, scheme, reps=reps, rng=rng, sample_weights=sampling)


both_routes = pytest.mark.parametrize("linear", [False, True])


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    smooth = np.repeat(rng.normal(size=(200, 3)), 5, axis=0) + rng.normal(size=(1000, 3)) / 2
    x = sm.add_constant(smooth[:, :2])
    return x, 0.1 * x[:, 1] + smooth[:, 2] * (1 + np.abs(x[:, 1]))


@pytest.mark.parametrize(
    ("scheme", "cov_type", "cov_kwds"),
    [
        ({}, "HC2", {}),
        ({"groups": np.arange(1000) // 5}, "cluster", {"groups": np.arange(1000) // 5}),
        ({"block_length": 10}, "HAC", {"maxlags": 9}),
    ],
)
@both_routes
def test_errors_match_the_sandwich_estimators(regression, linear, scheme, cov_type, cov_kwds):
    x, y = regression
    expected = sm.OLS(y, x).fit(cov_type=cov_type, cov_kwds=cov_kwds)
    draws = draws_of(x, y, Scheme(1000, **scheme), linear=linear, design=design_of(x))
    np.testing.assert_allclose(draws.standard_errors(), expected.bse, rtol=0.06)
    statistic, rank, _ = draws.take(np.array([1, 2])).wald()
    assert rank == 2 and statistic == pytest.approx(expected.fvalue, rel=0.15)


@both_routes
@pytest.mark.parametrize("groups", [None, np.arange(60) % 6])
@pytest.mark.parametrize("sampling", [None, np.resize([1.0, 2.0, 9.0, 1.0, 1.0], 60)])
def test_a_level_with_few_rows_gets_an_honest_error(linear, groups, sampling):
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(60), rng.normal(size=60), np.arange(60) < 3])
    options = {"linear": linear, "sampling": sampling, "design": design_of(x)}
    # The variances are quadratic in y, so their sum over a basis is their mean for unit noise.
    draws = [draws_of(x, y, Scheme(60, groups), 199, rng, **options) for y in np.eye(60)]
    variances = np.sum([it.standard_errors() ** 2 for it in draws], axis=0)
    truth = np.sum([it.estimate**2 for it in draws], axis=0)
    np.testing.assert_allclose(variances, truth, rtol=0.15)


@both_routes
def test_the_means_of_small_cells_get_honest_errors_without_a_constant(linear):
    counts, rng = np.array([3, 7, 20]), np.random.default_rng(1)
    x = np.repeat(np.eye(3), counts, axis=0)
    design = Leverage(x.T.copy(), np.ones(30), constant=False)
    draws = [draws_of(x, y, None, 399, rng, linear, design=design) for y in np.eye(30)]
    variances = np.sum([it.standard_errors() ** 2 for it in draws], axis=0)
    np.testing.assert_allclose(variances, 1 / counts, rtol=0.15)


def test_pooling_many_rows_keeps_variance_and_skewness():
    rng = np.random.default_rng(5)
    y = rng.normal(size=30_000) + 200 * (np.arange(30_000) < 3)
    draws, influence = draws_of(np.ones((len(y), 1)), y, reps=9999, linear=True), y - y.mean()
    for power, rtol in [(2, 0.05), (3, 0.15)]:
        moment = np.mean((len(y) * draws.deviations) ** power)
        assert moment == pytest.approx(np.sum(influence**power), rel=rtol)


@both_routes
@pytest.mark.parametrize("dependence", [0, 1])
def test_two_way_errors_match_the_sandwich_estimator(linear, dependence):
    rng, (firm, year) = np.random.default_rng(6), np.divmod(np.arange(1600), 40)
    shocks = rng.normal(size=(40, 3))[firm] + rng.normal(size=(40, 3))[year]
    data = dependence * shocks + rng.normal(size=(1600, 3))
    x, y = sm.add_constant(data[:, :2]), data[:, 2]
    expected = sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": np.c_[firm, year]})
    scheme = Scheme(1600, firm, crossed=year[:, None])
    draws = draws_of(x, y, scheme, 999, linear=linear, design=design_of(x))
    np.testing.assert_allclose(
        draws.standard_errors(), expected.bse, rtol=0.1 if dependence else 0.3
    )
    assert draws.df == 39


def test_two_ways_count_each_cell_once_with_more_parameters_than_draws():
    influence = np.random.default_rng(0).normal(size=(900, 500))
    refit = Refit(influence=influence, estimate=np.zeros((1, 500)), df_resid=899)
    scheme = Scheme(900, np.arange(900) // 3, crossed=np.arange(900)[:, None] % 300)
    draws = bootstrap(refit, scheme, reps=499, rng=np.random.default_rng(1))
    assert 1 < draws.standard_errors().mean() / 30 < 1.25  # 1.41 if both ways counted in full


@pytest.mark.parametrize("interval", INTERVALS)
def test_intervals_and_pvalues_agree(regression, interval):
    draws = draws_of(*regression, reps=399)
    for alpha in (0.05, 0.2):
        for limit, outward in zip(draws.conf_int(alpha, interval).T, (-1e-9, 1e-9), strict=True):
            assert (draws.pvalues(interval, limit + outward) <= alpha + 1e-12).all()
            assert (draws.pvalues(interval, limit - outward) > alpha).all()


@both_routes
def test_bca_leans_the_way_of_scipys(linear):
    from scipy import stats

    y = np.random.default_rng(2).exponential(size=60) ** 1.5
    ours = draws_of(np.ones((60, 1)), y, reps=9999, linear=linear).conf_int(interval="bca")[0]
    theirs = stats.bootstrap((y,), np.mean, random_state=0).confidence_interval
    np.testing.assert_allclose(ours, theirs, atol=0.25 * stats.sem(y))


def test_a_basis_gives_what_expanded_draws_would(regression):
    basis = np.random.default_rng(3).normal(size=(3, 700))
    plain, wide = draws_of(*regression, reps=99), draws_of(*regression, reps=99, basis=basis)
    expanded = plain.across(basis.T)
    for interval in INTERVALS:
        np.testing.assert_allclose(wide.conf_int(0.1, interval), expanded.conf_int(0.1, interval))
    np.testing.assert_allclose(wide.covariance(), basis.T @ plain.covariance() @ basis)


def test_failures_are_counted_and_too_many_are_an_error():
    def run(rows):
        def solve(weights):
            return np.where((weights[:, :rows] > 1).all(axis=1), np.nan, weights.mean(axis=1))[
                :, None, None
            ]

        refit = Refit(solve=solve, estimate=np.ones((1, 1)), cells=20, df_resid=19)
        return bootstrap(refit, Scheme(20), reps=999, rng=np.random.default_rng(0))

    draws = run(3)
    assert draws.failed == 999 - len(draws.deviations) > 0
    with pytest.raises(ResamplingError, match="of 999 replicates failed"):
        run(1)


@pytest.fixture(scope="module")
def run_tau_sir():
    x, y, _, _ = index_model(np.random.default_rng(4), 30, 10, 1)
    fit = fit_published_sir(x, Response(y), 1, 0.95, 0.5)
    refit = refit_sir(fit, x, Response(y))
    return lambda **jobs: bootstrap(
        refit, Scheme(30), reps=199, rng=np.random.default_rng(0), **jobs
    )


def test_draws_are_the_same_for_any_number_of_threads(run_tau_sir):
    serial = run_tau_sir()
    assert serial.failed == 0 and (serial.standard_errors() < 0.5).all()
    np.testing.assert_array_equal(run_tau_sir(n_jobs=3).deviations, serial.deviations)


def test_the_multiprocessing_backend_gives_the_same_draws(run_tau_sir):
    with joblib.parallel_config(backend="multiprocessing"):
        deviations = run_tau_sir().deviations
    np.testing.assert_array_equal(deviations, run_tau_sir().deviations)


def test_draws_are_the_same_on_a_dask_cluster(run_tau_sir):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        remote = run_tau_sir(n_jobs=2)
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    # Another process compiles for itself, and older Numba then orders its sums differently.
    np.testing.assert_allclose(remote.deviations, run_tau_sir().deviations, rtol=0, atol=1e-12)


def test_blas_threads_are_limited_and_then_restored():
    def threads():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    def solve(weights):
        seen.append(threads())
        return weights[:, None, :1]

    seen, refit = [], Refit(solve=solve, estimate=np.ones((1, 1)), cells=9, df_resid=8)
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        bootstrap(refit, Scheme(9), reps=99, rng=np.random.default_rng(0), n_jobs=2)
        assert set(seen) == {1} and threads() == before
