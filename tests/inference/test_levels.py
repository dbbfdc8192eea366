"""Quick versions of the calibration study. Their bounds allow for the few repeats."""

import numpy as np
import pytest

from robreg.estimators.core.cutoffs import LEVEL, consistency
from robreg.estimators.covariance.mcd import fit_mcd
from robreg.inference.refits.mcd import refit_mcd
from robreg.inference.refits.robpca import tilting
from robreg.inference.resampling import Scheme, bootstrap


def test_mcd_errors_match_its_sampling_spread():
    rng = np.random.default_rng(2)
    refits = [refit_mcd(fit_mcd(x, 0.5, rng), x) for x in rng.normal(size=(300, 200, 4))]
    errors = [bootstrap(r, Scheme(200), reps=49, rng=rng).standard_errors() for r in refits[:40]]
    spread = np.std([refit.estimate.ravel() for refit in refits], axis=0)
    np.testing.assert_allclose(np.mean(errors, axis=0), spread, rtol=0.2)


@pytest.mark.parametrize("weighted", [False, True])
def test_mcd_errors_follow_the_trimming_of_skewed_data(weighted):
    # With the rows held fixed, these errors are under half of the spread.
    rng, estimates, errors = np.random.default_rng(3), [], []
    for repeat in range(200):
        x = rng.exponential(size=(1500, 2))
        mass = rng.uniform(0.3, 1.7, len(x)) if weighted else None
        fit = fit_mcd(x, 0.5, rng, sample_weight=mass)
        estimates.append([fit.location, fit.scatter.diagonal()])
        if repeat < 30:
            draws = bootstrap(refit_mcd(fit, x, mass), Scheme(len(x)), reps=99, rng=rng)
            table = draws.standard_errors().reshape(2, 3)
            errors.append([table[:, 0], table.diagonal(1)])
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(estimates, axis=0), rtol=0.2)


def test_mcd_of_all_rows_has_the_errors_of_a_mean_and_a_variance():
    x = np.random.default_rng(4).uniform(-1, 1, (5000, 3))  # no row is near the cutoff
    refit = refit_mcd(fit_mcd(x, 1.0, np.random.default_rng(0)), x)
    draws = bootstrap(refit, Scheme(len(x)), reps=2000, rng=np.random.default_rng(0))
    table = draws.standard_errors().reshape(3, 4) * len(x) ** 0.5
    np.testing.assert_allclose(table[:, 0], 3**-0.5, rtol=0.06)
    np.testing.assert_allclose(table.diagonal(1) / consistency(LEVEL, 3), 2 / 45**0.5, rtol=0.06)


@pytest.mark.parametrize("third", [1.0, 3.9])
def test_robpca_tilts_as_weighted_principal_components_do(third):
    # The larger third spread is a rival to the second, so that those axes swap at times.
    rng = np.random.default_rng(5)
    x = rng.normal(size=(2000, 6)) * [8, 4, third, 1, 1, 1]
    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    x, prior = left * singular, Scheme(len(x)).weights(rng, 40)
    tilt = tilting(x, singular**2 / len(x), np.full(len(x), 1 / len(x)), 2)
    found = tilt.estimates((prior - 1) @ tilt.totals(np.arange(len(x))))
    exact = np.array([np.linalg.eigh(np.cov(x.T, aweights=w))[1][:, -2:].T for w in prior])
    exact, found = (axes.swapaxes(1, 2) @ axes for axes in (exact, found))
    assert np.linalg.norm(found - exact) < 0.15 * np.linalg.norm(exact - exact.mean(axis=0))


def test_draws_of_a_small_skewed_sample_are_covariance_matrices():
    x = np.random.default_rng(6).lognormal(size=(30, 3))
    refit = refit_mcd(fit_mcd(x, 0.5, np.random.default_rng(0)), x)
    draws = bootstrap(refit, Scheme(30), reps=500, rng=np.random.default_rng(0))
    assert np.linalg.eigvalsh((draws.coordinates + draws.deviations)[..., 1:]).min() > 0


def test_gross_values_in_the_subset_do_not_reach_the_errors():
    x = np.random.default_rng(7).normal(size=(200, 3))
    x[:5, 0] = 1e20
    refit = refit_mcd(fit_mcd(x, 1.0, np.random.default_rng(0)), x)
    draws = bootstrap(refit, Scheme(200), reps=200, rng=np.random.default_rng(0))
    np.testing.assert_allclose(draws.standard_errors()[::4], 200**-0.5, rtol=0.25)
