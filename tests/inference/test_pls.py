import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import robreg as rr
from robreg.estimators.pca.robpca import fit_robpca
from robreg.estimators.pls.simpls import fit_simpls
from robreg.exceptions import DataError
from robreg.inference.cross_validation import cross_validate, randomization_test
from robreg.inference.refits.pls import noise_variance, refit_pls
from robreg.inference.refits.robpca import refit_robpca
from robreg.inference.resampling import Scheme, bootstrap
from tests import pls_designs as designs

seeded = np.random.default_rng


def parameters(fit):
    return np.column_stack([fit.intercept, fit.coef.T])


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("p", [10, 120])
def test_a_replicate_is_simpls_on_copies_of_the_rows(p, scale):
    x, y = designs.noisy_factors(p).draw(seeded(0), 50)
    x, y, counts = x + 100, np.hstack([y, y**2]), seeded(1).integers(1, 4, 50)
    refit = pickle.loads(pickle.dumps(refit_pls(fit_simpls(x, y, 3, scale), x, y)))
    found = refit.solve(counts[None].astype(float))[0]
    expected = fit_simpls(x.repeat(counts, axis=0), y.repeat(counts, axis=0), 3, scale)
    found = found if refit.basis is None else found @ refit.basis
    assert_allclose(found, parameters(expected), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("k", "q"), [(2, 1), (5, 1), (3, 2)])
def test_tall_data_get_the_same_errors_without_refits(k, q, scale):
    x, y = designs.noisy_factors(10).draw(seeded(13), 6000, 300)
    x, y = np.c_[x + 5, np.ones(6000)], np.hstack([y, 100 * x[:, :1] + 300 * y])[:, :q].copy()
    refit = refit_pls(designs.robust_fit(x, y, k, scale), x, y, seeded(14).uniform(1, 3, 6000))
    prior = Scheme(6000).weights(seeded(15), 40)
    refitted = refit.deviations(prior).reshape(40, -1)
    gaps = np.linalg.norm((prior - 1) @ refit.influence - refitted, axis=0)
    assert (gaps <= 0.15 * np.linalg.norm(refitted, axis=0) + 1e-9).all()


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("p", [10, 150])
def test_standard_errors_match_the_spread_of_estimates(p, refine):
    model, rng, estimates, errors = designs.spectra(p), seeded(2), [], []
    for repeat in range(60):
        x, y = model.draw(rng, 80, 8)
        fit = designs.robust_fit(x, y, 3, refine=refine)
        estimates.append(parameters(fit)[0])
        if repeat < 8:
            draws = bootstrap(refit_pls(fit, x, y), Scheme(80), reps=60, rng=rng)
            assert_allclose(draws.estimate, estimates[-1], atol=1e-8)
            errors.append(draws.standard_errors())
    assert 0.8 < np.mean(np.mean(errors, axis=0) / np.std(estimates, axis=0)) < 1.3


@pytest.mark.parametrize("p", [10, 150])
def test_standard_errors_of_robpca_match_the_spread_of_estimates(p):
    model, rng, estimates, errors = designs.noisy_factors(p), seeded(3), [], []
    for repeat in range(60):
        x = model.draw(rng, 100, 10, leverage=15)[0]
        fit = fit_robpca(x, 3, 0.75, False, rng)
        signs = np.sign(np.diag(np.linalg.svd(model.bands)[2][:3] @ fit.loadings))
        estimates.append(np.column_stack([fit.eigenvalues, (fit.loadings * signs).T]))
        if repeat < 8:
            draws = bootstrap(refit_robpca(fit, x), Scheme(100), reps=60, rng=rng)
            errors.append(draws.standard_errors().reshape(3, -1))
    ratios = np.mean(errors, axis=0) / np.std(estimates, axis=0)
    assert 0.75 < ratios[:, 0].mean() < 1.3 and 0.75 < ratios[:, 1:].mean() < 1.3


def test_noise_is_that_of_new_rows_where_residuals_understate_it():
    model = designs.noisy_factors(300)
    (x, y), (x_new, y_new) = model.draw(seeded(4), 100), model.draw(seeded(5), 1000)
    fit = fit_simpls(x, y, 6, False)
    actual = np.mean(fit.residuals(x_new, y_new) ** 2)
    assert fit.residual_cov[0, 0] < actual / 3
    assert 0.7 < noise_variance(fit, x, y)[0] / actual < 1.3


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("p", [10, 120])
def test_cross_validation_equals_leaving_each_group_out(p, scale):
    x, y = designs.noisy_factors(p).draw(seeded(6), 40)
    groups, residuals = np.arange(40) % 7, np.empty((40, 4))
    for group in range(7):
        out = groups == group
        for k in range(1, 5):
            fit = fit_simpls(x[~out], y[~out], k, scale)
            residuals[out, k - 1] = fit.residuals(x[out], y[out])[:, 0]
    fit = fit_simpls(x, y, 2, scale)
    table = cross_validate(fit, x, y, max_components=4, groups=groups, rng=seeded(0))
    assert_allclose(table.columns["rmse"][1:], np.sqrt(np.mean(residuals**2, axis=0)))


def test_replicate_spectra_flatter_the_error_unless_they_share_a_fold():
    rng = seeded(7)
    x, y = rng.standard_normal((30, 100)).repeat(3, axis=0), rng.standard_normal((30, 1))
    x, y = x + 0.01 * rng.standard_normal(x.shape), y.repeat(3, axis=0)
    validate = partial(cross_validate, fit_simpls(x, y, 1, False), x, y, rng=rng)
    assert validate(groups=np.arange(90)).columns["rmse"][-1] < 0.5 * y.std()
    assert validate().columns["rmse"][-1] > 0.9 * y.std()
    assert validate(groups=np.arange(90) // 3).columns["rmse"][-1] > 0.9 * y.std()


def test_tables_depend_on_neither_row_order_nor_workers():
    x, y = designs.noisy_factors(10).draw(seeded(8), 60)
    order, fit = seeded(9).permutation(60), fit_simpls(x, y, 2, False)
    for method, column in ((cross_validate, "rmse"), (randomization_test, "pvalue")):
        first = method(fit, x, y, rng=seeded(0))
        second = method(fit, x[order], y[order], rng=seeded(0), n_jobs=2)
        assert_allclose(first.columns[column], second.columns[column])


@pytest.mark.parametrize("p", [10, 200])
def test_the_choice_finds_three_components_among_outliers(p):
    rng, chosen = seeded(10), []
    for _ in range(40):
        x, y = designs.spectra(p).draw(rng, 100, 10)
        chosen.append(rr.RSIMPLS(y, x).fit().n_components)
    assert chosen.count(3) >= 36


def test_the_randomisation_test_has_its_level_and_power():
    rng, pvalues = seeded(11), []
    for _ in range(100):
        x, y = designs.spectra(30).draw(rng, 60)
        test = randomization_test(fit_simpls(x, y, 3, False), x, y, reps=39, rng=rng)
        pvalues.append(test.columns["pvalue"][:4])
    assert (np.mean(np.array(pvalues) <= 0.05, axis=0)[:3] > 0.85).all()
    assert 0.1 < np.mean(np.array(pvalues)[:, 3] <= 0.2) < 0.32


def test_too_many_components_are_refused():
    x, y = designs.spectra(30).draw(seeded(12), 20)
    with pytest.raises(DataError, match="at most 17"):
        cross_validate(fit_simpls(x, y, 1, False), x, y, max_components=18, rng=seeded(0))


@pytest.mark.parametrize("p", [100, 400])
def test_the_choice_of_k_is_unchanged_by_the_inner_products_that_the_search_lends(p):
    x, y = designs.noisy_factors(p).draw(seeded(0), 80)
    y[:4] += 30 * y.std()
    results = rr.RSIMPLS(y, x).fit()
    lent = results._memo.choice.columns["rmse"]
    anew = results.cross_validate(len(lent) - 1).table["rmse"]
    assert_allclose(lent, anew, rtol=1e-6)
