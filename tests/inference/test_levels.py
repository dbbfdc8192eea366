"""Quick versions of the calibration study. Their bounds allow for the few repeats."""

import numpy as np
import pytest

from robreg.estimators.covariance.mcd import fit_mcd
from robreg.estimators.sir.slicing import Response
from robreg.inference import rank
from robreg.inference.refits import sir
from robreg.inference.refits.mcd import refit_mcd
from robreg.inference.resampling import Scheme, bootstrap
from tests.benchmarks.calibration_coverage import aligned, dependent
from tests.designs import index_model


def coverage(refit, n, truth, rng):
    low, high = bootstrap(refit, Scheme(n), reps=49, rng=rng).conf_int().T
    return np.mean((low <= truth) & (truth <= high))


def choose(x, response):
    return sir.choose_tau_sir(x, response, 0.95, 0.5, True, np.random.default_rng(0))[0]


def test_tau_sir_finds_k_and_covers_among_outliers():
    rng, hits = np.random.default_rng(0), []
    for _ in range(50):
        x, y, truth, _ = index_model(rng, 400, 10, 1, share=0.1, distance=10)
        fit = choose(x, Response(y))
        if fit.n_components == 1:
            hits.append(coverage(sir.refit_sir(fit, x, Response(y)), 400, aligned(truth, fit), rng))
    assert len(hits) >= 44 and 0.92 < np.mean(hits) < 0.98


def test_mcd_errors_match_its_sampling_spread():
    rng = np.random.default_rng(2)
    refits = [refit_mcd(fit_mcd(x, 0.5, rng), x) for x in rng.normal(size=(300, 200, 4))]
    errors = [bootstrap(r, Scheme(200), reps=49, rng=rng).standard_errors() for r in refits[:40]]
    spread = np.std([refit.estimate.ravel() for refit in refits], axis=0)
    np.testing.assert_allclose(np.mean(errors, axis=0), spread, rtol=0.2)


@pytest.mark.parametrize("tails", [None, "t3", "dummies"])
def test_pvalues_of_true_nulls_are_uniform(tails):
    rng, pvalues = np.random.default_rng(3), []
    for _ in range(60):
        x, y, _, _ = index_model(rng, 300, 7, 1, tails=tails)
        response = Response(y, n_slices=4)
        fit = choose(x, response)
        tests = [
            sir.test_dimension(fit, x, response, m, reps=19, rng=rng) for m in rank.METHODS[:3]
        ]
        assert all(test.columns["pvalue"][0] <= 0.05 for test in tests)
        assert sir.test_predictors(fit, x, response, np.array([0, 2]))[2] < 1e-6
        left_out = sir.test_predictors(fit, x, response, np.array([2, 4]))[2]
        pvalues.append([left_out, *(test.columns["pvalue"][1] for test in tests)])
    np.testing.assert_allclose(np.mean(pvalues, axis=0), 0.5, atol=0.12)


def test_tests_allow_for_clusters():
    rng, pvalues, scheme = np.random.default_rng(4), [], Scheme(500, groups=np.arange(500) // 10)
    for _ in range(60):
        data = dependent(rng, "clusters")
        x, response = data[:, :5].copy(), Response(data[:, 5].copy(), n_slices=4)
        fit = sir.choose_sir(x, response)[0]
        test = sir.test_dimension(fit, x, response, "bootstrap", reps=19, scheme=scheme, rng=rng)
        left_out = [
            sir.test_predictors(fit, x, response, np.array([0, 1]), s)[2] for s in (scheme, None)
        ]
        chosen_by = sir.choose_sir(x, response, scheme)[1]
        pvalues.append([chosen_by.columns["pvalue"][0], test.columns["pvalue"][0], *left_out])
    mean = np.mean(pvalues, axis=0)
    assert np.abs(mean[:3] - 0.5).max() < 0.12 and mean[3] < 0.3


@pytest.mark.parametrize("method", rank.METHODS)
def test_every_method_finds_two_directions(method):
    x, y, _, _ = index_model(np.random.default_rng(5), 1500, 6, 2, share=0.1, distance=10)
    assert (
        sir.test_dimension(choose(x, Response(y)), x, Response(y), method, reps=99).n_components
        == 2
    )


def test_a_small_distant_class_is_a_direction_and_noise_is_none():
    x, y, _, _ = index_model(np.random.default_rng(6), 300, 5, 0)
    assert choose(x, Response(y)).n_components == 0
    x[:15, 0] += 30
    assert choose(x, Response((np.arange(300) < 15).astype(float), True)).n_components == 1
