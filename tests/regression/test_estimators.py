import numpy as np
import pytest

from robreg.core.tau import tune
from robreg.regression.default import fit_mcd_regression, fit_tau_regression
from robreg.regression.fitting import Regression
from robreg.regression.published import fit_published_mcd, fit_published_tau
from tests import literal
from tests.designs import bad_leverage
from tests.regression_designs import least_squares


def by_mcd(x, y, support=0.75):
    return fit_mcd_regression(Regression(x, y), support)


def by_tau(x, y):
    return fit_tau_regression(Regression(x, y), 0.95, 0.5)


def by_published_mcd(x, y, support=0.75):
    return fit_published_mcd(Regression(x, y), support, np.random.default_rng(0))


def by_published_tau(x, y, rank=None):
    return fit_published_tau(Regression(x, y, rank), 0.95, 0.5, np.random.default_rng(0))


def split(frame, p):
    return (np.array(part, order="C") for part in np.hsplit(frame.to_numpy(float), [p]))


each_fit = pytest.mark.parametrize("fit", [by_mcd, by_tau, by_published_mcd, by_published_tau])


def test_mcd_regression_matches_libra(real_data, reference):
    (x, y), expected = split(real_data("pulpfiber"), 4), reference("mcd_regression_pulpfiber")
    gap = (
        by_published_mcd(x, y, expected["h"]).predict(x)
        - expected["intercept"]
        - x @ expected["slope"]
    )
    rms = np.sqrt(np.average(gap**2, axis=0, weights=expected["weights"]))
    assert (rms < 0.25 * np.sqrt(np.diag(expected["residual_cov"]))).all()


def test_reduced_rank_objective_is_below_that_of_taupfc(real_data, reference):
    (x, y), expected = split(real_data("pulpfiber"), 4), reference("tau_regression_pulpfiber_rank2")
    fit = by_published_tau(x, y, 2)
    assert np.linalg.matrix_rank(fit.coef, tol=1e-9) == 2
    ours, theirs = (
        literal.objective(literal.distances(y - fitted, scatter), scatter, tune(4, 0.95, 0.5))
        for fitted, scatter in [
            (fit.predict(x), fit.residual_cov),
            (expected["intercept"] + x @ expected["slope"], expected["residual_cov"]),
        ]
    )
    assert ours < theirs


def test_hbk_has_ten_bad_leverage_points_and_four_good(real_data):
    screening = by_tau(*split(real_data("hbk"), 3)).screening
    assert np.flatnonzero(screening.outliers).tolist() == list(range(10))
    leverage = screening.diagnostics["leverage_distance"] > screening.cutoffs["leverage_distance"]
    assert leverage[:14].all()


def test_hbk_keeps_its_good_leverage_points_beside_wild_cells(real_data):
    x, y = split(real_data("hbk"), 3)
    x[30, 0], y[31] = 1e300, -9999
    assert np.flatnonzero(by_tau(x, y).screening.outliers).tolist() == [*range(10), 30, 31]


@pytest.mark.parametrize("q", [1, 3, 5])
def test_efficiency_is_as_asked(q):
    rng, squares = np.random.default_rng(q), []
    for _ in range(60):
        x, y, _, _ = bad_leverage(rng, 400, 5, q, 0.0)
        classical = least_squares(x, y)[1:]
        squares.append(((by_tau(x, y).coef - classical) ** 2).mean() * (400 - 7))
    # An efficient estimate is uncorrelated with its difference from any other.
    assert 1 / (1 + np.mean(squares)) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("q", [1, 5])
def test_resists_thirty_percent_bad_leverage(q, tight):
    rng = np.random.default_rng(q)
    for _ in range(10):
        x, y, slopes, m = bad_leverage(rng, 200, 5, q, 0.3, tight=tight)
        error = np.linalg.norm(by_tau(x, y).coef - slopes)
        assert error < 2 * np.linalg.norm(least_squares(x[m:], y[m:])[1:] - slopes)


@each_fit
def test_is_equivariant_and_ignores_row_order(fit):
    rng = np.random.default_rng(0)
    x, y, _, _ = bad_leverage(rng, 150, 3, 2, 0.1)
    a, b, added = rng.normal(size=(3, 3)), rng.normal(size=(2, 2)), rng.normal(size=(3, 2))
    order = rng.permutation(150)
    first, second = fit(x, y), fit(x[order] @ a + 1, (y + x @ added)[order] @ b)
    np.testing.assert_allclose(a @ second.coef, (first.coef + added) @ b, atol=1e-6)
    np.testing.assert_array_equal(second.screening.outliers, first.screening.outliers[order])


@each_fit
def test_a_rare_level_with_a_large_effect_is_fitted(fit):
    rng, kept = np.random.default_rng(1), []
    for _ in range(20):
        x, y, _, _ = bad_leverage(rng, 200, 3, 1, 0.1)
        rare = (np.arange(200) >= 197).astype(float)[:, None]
        found = fit(np.hstack([x, rare]), y + 25 * rare)
        assert found.coef[3, 0] == pytest.approx(25, abs=2.5)
        kept.append(found.screening.weights[197:] > 0)
    assert np.mean(kept) > 0.9


@each_fit
@pytest.mark.parametrize("off", [0, 12])
def test_an_exact_fit_is_returned_with_zero_scale(fit, off):
    x, noisy, slopes, _ = bad_leverage(np.random.default_rng(2), 100, 3, 2, 0.0)
    y = np.column_stack([2 + x @ slopes[:, 0], noisy[:, 1]])
    y[:off, 0] += np.random.default_rng(3).normal(size=off)
    y[-10:, 1] += 50
    found = fit(x, y)
    np.testing.assert_allclose([found.intercept[0], *found.coef[:, 0]], [2, 1, 1, 1])
    np.testing.assert_allclose(found.coef[:, 1], 1, atol=0.4)
    np.testing.assert_array_equal(found.exact_fit.rows, np.arange(100) >= off)
    assert found.residual_cov[0, 0] < 1e-20 and found.screening.outliers[-10:].all()


@each_fit
def test_copies_of_one_row_fix_a_point_and_the_other_rows_the_slopes(fit):
    x, y, slopes, _ = bad_leverage(np.random.default_rng(4), 200, 3, 1, 0.05)
    x[80:], y[80:] = 0.5, 1.5
    found = fit(x, y, 0.5) if "mcd" in fit.__name__ else fit(x, y)
    np.testing.assert_array_equal(found.exact_fit.rows, np.arange(200) >= 80)
    np.testing.assert_array_equal(found.screening.outliers, np.arange(200) < 80)
    np.testing.assert_allclose(found.predict(x[80:]), 1.5)
    np.testing.assert_allclose(found.coef, slopes, atol=0.4)


@each_fit
def test_outliers_do_not_inflate_the_residual_variance(fit):
    x, y, _, _ = bad_leverage(np.random.default_rng(5), 4000, 3, 2, 0.2)
    np.testing.assert_allclose(fit(x, y).residual_cov, np.eye(2), atol=0.08)


@pytest.mark.parametrize("fit", [by_mcd, by_tau])
def test_the_levels_of_a_design_do_not_hide_wrong_values(fit):
    rng, y = np.random.default_rng(0), np.arange(60.0)[:, None] % 3
    x = np.c_[y + 0.01 * rng.normal(size=y.shape), rng.normal(size=(60, 2))]
    wrong = np.arange(60) % 11 == 0
    weights = fit(x, y + 0.3 * wrong[:, None]).screening.weights
    assert np.array_equal(weights == 0, wrong)
