"""How the default RSIMPLS tells sound responses from wrong ones, on spectra and plain tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import robreg as rr
from robreg.kernels.mixture import weigh_rows
from tests import pls_designs as designs
from tests.benchmarks.real_tables import read
from tests.estimators.test_tau_sir_on_tables import TABLES
from tests.models.test_calibration import mean_ratio


def test_the_em_steps_find_the_size_of_the_errors_and_the_share_of_faults():
    rng, n = np.random.default_rng(0), 40_000
    features = np.ones((5, n))
    features[[1, 2, 4]] = rng.uniform(-1, 1, (3, n))
    truth = np.array([-1.0, 0.5, 0.0, -2.0, 1.0])
    sizes, odds = np.exp(truth[:3] @ features[:3]), np.exp(truth[3:] @ features[3:])
    faulty = rng.random(n) < odds / (1 + odds)
    errors = np.where(faulty, rng.normal(0, 5, n), sizes * rng.standard_t(9, n))
    wrong, priors = stats.norm.pdf(errors, 0, 5), np.array([[0.0] * 5, [0.0] * 5, [np.inf] * 5])
    effects, sound = np.array([0.0, 0, 0, -3, 0]), 1.0 * (abs(errors) < 1)
    weigh_rows(errors**2, wrong, features, 0.0, np.full(n, np.inf), priors, 40, effects, sound)
    assert_allclose(effects, truth, atol=0.08)
    density = stats.t.pdf(errors, 9, scale=np.exp(effects[:3] @ features[:3]))
    assert_allclose(sound, special.expit(np.log(density / wrong) - effects[3:] @ features[3:]))


@pytest.mark.parametrize("name", ["guns", "mroz", "firms", "credit"])
@pytest.mark.parametrize("scale", [False, True])
def test_far_groups_mass_points_and_growing_errors_of_a_table_are_data(name, scale):
    table = read(name, *TABLES[name])
    train = table.fold > 0
    fits = [it(table.y[train], table.x[train]).fit(scale=scale) for it in (rr.RSIMPLS, rr.SIMPLS)]
    errors = [designs.rmse(fit.predict(table.x[~train]), table.y[~train]) for fit in fits]
    assert errors[0] < 1.1 * errors[1] and fits[0].weights.mean() > 0.95


def test_wrong_values_do_not_hide_in_the_tail_of_a_skewed_analyte(real_data):
    x, y = designs.calibration("soil", ["Ciso"], loader=real_data)
    for seed in range(4):
        x_train, y_train, m, *_ = designs.split(x, y, 0.05, "10 s.d.", np.random.default_rng(seed))
        assert rr.RSIMPLS(y_train, x_train).fit().weights[:m].sum() == 0


def test_scattered_leverage_does_not_flatten_a_weak_calibration(real_data):
    x, y = designs.calibration("tablet", ["weight"], loader=real_data)
    assert mean_ratio(x, y, 0.2, "leverage", splits=3) < 1.2


@pytest.mark.parametrize("small", ["first", "third"])
def test_a_small_level_is_neither_flagged_nor_an_exact_fit(small):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "e"])
    frame["g"] = np.where(frame.index < 20, small, np.where(frame.index % 2, "other", "second"))
    frame["y"] = frame.a + frame.b + (frame.g == small) + frame.e / 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = rr.RSIMPLS.from_formula("y ~ a + b + g", frame).fit(n_components=4)
    assert results.exact_fit is None and results.outliers[:20].sum() <= 2


def test_a_flexible_fit_to_few_rows_does_not_learn_its_wrong_responses():
    rng, taken = np.random.default_rng(0), []
    for _ in range(60):
        x, y = designs.spectra(100).draw(rng, 21)
        y[:4] += 10 * y.std()
        taken.append(rr.RSIMPLS(y, x).fit().weights[:4].sum())
    assert not any(taken)


@pytest.mark.parametrize("errors", ["heavy-tailed", "unequal"])
def test_symmetric_errors_do_not_steepen_the_slopes(errors):
    rng, steps = np.random.default_rng(0), []
    for _ in range(20):
        x = rng.normal(size=(10_000, 5))
        noise = rng.standard_t(4, len(x)) if errors == "heavy-tailed" else rng.normal(size=len(x))
        y = x.sum(axis=1) + noise * np.exp(x[:, 0] / 2 * (errors == "unequal"))
        fits = [it(y, x).fit(n_components=2) for it in (rr.RSIMPLS, rr.SIMPLS)]
        steps.append(np.mean(fits[0].coef - fits[1].coef))
    assert abs(np.mean(steps)) < 0.002  # a standard error is 0.013


@pytest.mark.parametrize(
    ("levels", "p"), [([0, 1, 2], 100), ([0, 1, 2, 3, 4], 10), ([0] * 6 + [1, 2, 3, 4], 100)]
)
def test_the_levels_of_a_design_do_not_hide_wrong_values(levels, p):
    rng, bands = np.random.default_rng(0), designs.spectra(p).bands
    y = np.resize(levels, 60).astype(float)
    x = np.c_[y, rng.normal(size=(60, 2))] @ bands + 0.02 * rng.normal(size=(60, p))
    wrong = np.arange(60) % 11 == 0
    results = rr.RSIMPLS(y + 0.3 * wrong, x).fit()
    assert np.array_equal(results.weights == 0, wrong) and results.outliers[wrong].all()


def test_counts_are_kept_though_a_dummy_fits_most_of_them_exactly():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(300, 4)), rng.random(300) < 0.5]
    y = x[:, 4] * (1 + rng.poisson(np.exp(x[:, 0] / 2 - 2)))
    assert rr.RSIMPLS(y, x).fit().weights.mean() > 0.99
