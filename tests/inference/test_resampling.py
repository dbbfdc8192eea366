import numpy as np
import pytest
import statsmodels.api as sm

from robreg.inference.intervals import INTERVALS
from robreg.inference.resampling import Leverage, Linearisation, Scheme, bootstrap


def design_of(x):
    return Leverage(x.T[1:].copy(), np.ones(len(x)), combinations=np.eye(x.shape[1]))


def draws_of(x, y, scheme=None, reps=1999, seed=0, sampling=None, basis=None, **options):
    weights = np.ones(len(y)) if sampling is None else sampling
    bread = np.linalg.inv(x.T * weights @ x)
    estimate = bread @ (x.T * weights @ y)
    fit = Linearisation(
        estimate=estimate[None] if basis is None else estimate[None] @ basis,
        influence=x * (weights * (y - x @ estimate))[:, None] @ bread,
        df_resid=len(y) - 3,
        basis=basis,
        **options,
    )
    scheme, rng = scheme or Scheme(len(y)), np.random.default_rng(seed)
    return bootstrap(fit, scheme, reps=reps, rng=rng, sample_weights=sampling)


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
        (
            {"groups": np.arange(1000) // 4, "block_length": 3},
            "hac-groupsum",
            {"time": np.arange(1000) // 4, "maxlags": 2},
        ),
    ],
)
def test_errors_match_the_sandwich_estimators(regression, scheme, cov_type, cov_kwds):
    x, y = regression
    expected = sm.OLS(y, x).fit(cov_type=cov_type, cov_kwds=cov_kwds)
    draws = draws_of(x, y, Scheme(1000, **scheme), design=design_of(x))
    np.testing.assert_allclose(draws.standard_errors(), expected.bse, rtol=0.06)
    statistic, rank, _ = draws.take(np.array([1, 2])).wald()
    assert rank == 2 and statistic == pytest.approx(expected.fvalue, rel=0.15)


@pytest.mark.parametrize("groups", [None, np.arange(60) % 6])
@pytest.mark.parametrize("sampling", [None, np.resize([1.0, 2.0, 9.0, 1.0, 1.0], 60)])
def test_a_level_with_few_rows_gets_an_honest_error(groups, sampling):
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(60), rng.normal(size=60), np.arange(60) < 3])
    options = {"sampling": sampling, "design": design_of(x)}
    # The variances are quadratic in y, so their sum over a basis is their mean for unit noise.
    draws = [draws_of(x, y, Scheme(60, groups), 199, rng, **options) for y in np.eye(60)]
    variances = np.sum([it.standard_errors() ** 2 for it in draws], axis=0)
    truth = np.sum([it.estimate**2 for it in draws], axis=0)
    np.testing.assert_allclose(variances, truth, rtol=0.15)


def test_the_means_of_small_cells_get_honest_errors_without_a_constant():
    counts, rng = np.array([3, 7, 20]), np.random.default_rng(1)
    x = np.repeat(np.eye(3), counts, axis=0)
    design = Leverage(x.T.copy(), np.ones(30), constant=False)
    draws = [draws_of(x, y, None, 399, rng, design=design) for y in np.eye(30)]
    variances = np.sum([it.standard_errors() ** 2 for it in draws], axis=0)
    np.testing.assert_allclose(variances, 1 / counts, rtol=0.15)


def test_pooling_many_rows_keeps_variance_and_skewness():
    rng = np.random.default_rng(5)
    y = rng.normal(size=30_000) + 200 * (np.arange(30_000) < 3)
    draws, influence = draws_of(np.ones((len(y), 1)), y, reps=9999), y - y.mean()
    for power, rtol in [(2, 0.05), (3, 0.15)]:
        moment = np.mean((len(y) * draws.deviations) ** power)
        assert moment == pytest.approx(np.sum(influence**power), rel=rtol)


@pytest.mark.parametrize("dependence", [0, 1])
def test_two_way_errors_match_the_sandwich_estimator(dependence):
    rng, (firm, year) = np.random.default_rng(6), np.divmod(np.arange(1600), 40)
    shocks = rng.normal(size=(40, 3))[firm] + rng.normal(size=(40, 3))[year]
    data = dependence * shocks + rng.normal(size=(1600, 3))
    x, y = sm.add_constant(data[:, :2]), data[:, 2]
    expected = sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": np.c_[firm, year]})
    scheme = Scheme(1600, firm, crossed=year[:, None])
    draws = draws_of(x, y, scheme, 999, design=design_of(x))
    # Without dependence the subtraction is mostly noise, and the true errors are the better guide.
    wanted, tolerance = (expected.bse, 0.1) if dependence else (1600**-0.5, 0.2)
    np.testing.assert_allclose(draws.standard_errors(), wanted, rtol=tolerance)
    assert draws.df == 39


def test_a_way_that_shows_no_variance_takes_none_from_the_other():
    # As in an event study: each coefficient rests on one year, whose residuals sum to zero.
    firm, year = np.divmod(np.arange(1000), 10)
    x, y = np.eye(10)[year], np.random.default_rng(7).normal(size=1000)
    draws = draws_of(x, y, Scheme(1000, year, crossed=firm[:, None]))
    np.testing.assert_allclose(draws.standard_errors().mean(), 100**-0.5, rtol=0.1)


def test_two_ways_count_each_cell_once_with_more_parameters_than_draws():
    influence = np.random.default_rng(0).normal(size=(900, 500))
    refit = Linearisation(influence=influence, estimate=np.zeros((1, 500)), df_resid=899)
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


def test_bca_leans_the_way_of_scipys():
    from scipy import stats

    y = np.random.default_rng(2).exponential(size=60) ** 1.5
    ours = draws_of(np.ones((60, 1)), y, reps=9999).conf_int(interval="bca")[0]
    theirs = stats.bootstrap((y,), np.mean, random_state=0).confidence_interval
    np.testing.assert_allclose(ours, theirs, atol=0.25 * stats.sem(y))


def test_a_basis_gives_what_expanded_draws_would(regression):
    basis = np.random.default_rng(3).normal(size=(3, 700))
    plain, wide = draws_of(*regression, reps=99), draws_of(*regression, reps=99, basis=basis)
    expanded = plain.mapped(lambda points: points @ basis)
    for interval in INTERVALS:
        np.testing.assert_allclose(wide.conf_int(0.1, interval), expanded.conf_int(0.1, interval))
    np.testing.assert_allclose(wide.covariance(), basis.T @ plain.covariance() @ basis)
