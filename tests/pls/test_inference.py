import numpy as np
import pytest
from numpy.testing import assert_allclose

import robreg as rr
from robreg.exceptions import DataError
from robreg.pls.cross_validation import sequential_pvalue
from robreg.pls.simpls import fit_simpls
from tests import pls_designs as designs

seeded = np.random.default_rng


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("p", [10, 150])
def test_standard_errors_match_the_spread_of_estimates(p, refine):
    model, rng = designs.spectra(p), seeded(2)
    samples = (model.draw(rng, 80, 8) for _ in range(60))
    fits = [rr.RSIMPLS(y, x).fit(n_components=3, refine=refine) for x, y in samples]
    spread = np.std([fit.params for fit in fits], axis=0)
    assert 0.8 < np.mean(np.mean([fit.bse for fit in fits[:8]], axis=0) / spread) < 1.3


@pytest.mark.parametrize("p", [10, 150])
def test_standard_errors_of_robpca_match_the_spread_of_estimates(p):
    model, rng, estimates, errors = designs.noisy_factors(p), seeded(3), [], []
    for repeat in range(60):
        fit = rr.ROBPCA(model.draw(rng, 100, 10, leverage=15)[0]).fit(n_components=3)
        signs = np.sign(np.diag(np.linalg.svd(model.bands)[2][:3] @ fit.loadings))
        estimates.append(np.column_stack([fit.eigenvalues, (fit.loadings * signs).T]))
        if repeat < 8:
            errors.append(fit.bse.reshape(3, -1))
    ratios = np.mean(errors, axis=0) / np.std(estimates, axis=0)
    assert 0.75 < ratios[:, 0].mean() < 1.3 and 0.75 < ratios[:, 1:].mean() < 1.3


def test_noise_is_that_of_new_rows_where_residuals_understate_it():
    model = designs.noisy_factors(300)
    (x, y), (x_new, y_new) = model.draw(seeded(4), 100), model.draw(seeded(5), 1000)
    fit = rr.SIMPLS(y, x).fit(n_components=6)
    actual = np.mean((fit.predict(x_new) - y_new[:, 0]) ** 2)
    assert fit.scale < actual / 3
    assert 0.7 < np.mean(fit.get_prediction(x_new).se_obs ** 2) / actual < 1.3


def test_prediction_intervals_hold_where_the_fit_leans_on_each_row():
    model, rng, ratios = designs.independent(300), seeded(14), []
    for _ in range(12):
        (x, y), (x_new, y_new) = model.draw(rng, 100), model.draw(rng, 200)
        found = rr.SIMPLS(y, x).fit(n_components=1).get_prediction(x_new)
        ratios.append(np.mean(found.se_obs**2) / np.mean((found.predicted - y_new[:, 0]) ** 2))
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_prediction_intervals_are_not_inflated_by_a_k_that_varies(real_data):
    x, y = designs.calibration("mash", ["Glucose"], loader=real_data)
    test = seeded(15).permutation(len(x)) < 40
    results = rr.SIMPLS(y[~test], x[~test]).fit()
    found, error = results.get_prediction(x[test]), results.validate().table.loc["cv", "rmse"]
    assert error * (1 - 1e-9) <= found.se_obs.min() and np.median(found.se_obs) < 1.15 * error
    mean, new = found.conf_int(), found.conf_int(obs=True)
    assert (new[:, 0] <= mean[:, 0]).all() and (mean[:, 1] <= new[:, 1]).all()


def test_prediction_intervals_of_an_unstable_fit_hold_far_from_its_rows():
    rng, hits = seeded(17), []
    for _ in range(30):
        x = rng.normal(size=(240, 15)) * np.repeat([1, 8], [40, 200])[:, None]
        y = x.sum(axis=1) + rng.normal(size=240)
        results = rr.RSIMPLS(y[:40], x[:40]).fit(refine=False)
        low, high = results.get_prediction(x[40:]).conf_int(obs=True).T
        hits.append((low < y[40:]) & (y[40:] < high))
    assert np.mean(hits) > 0.91


def test_prediction_intervals_of_a_far_row_are_those_of_least_squares():
    x, y = designs.independent(3).draw(seeded(16), 400)
    design, far = np.c_[np.ones(400), x], np.array([[1, 30.0, 0, 0]])
    results = rr.SIMPLS(y, x).fit(n_components=3)
    expected = results.scale * (1 + far @ np.linalg.solve(design.T @ design, far[0]))
    assert_allclose(results.get_prediction(far[:, 1:]).se_obs ** 2, expected, rtol=0.2)


@pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])
def test_slopes_of_noise_are_not_significant_in_a_fit_that_interpolates(model):
    x, y = designs.noisy_factors(150).draw(seeded(6), 50)
    fit = model(y, np.c_[x, seeded(7).normal(size=(50, 200))]).fit(n_components=12)
    assert np.mean(fit.pvalues[-200:] < 0.05) < 0.1


def test_a_shuffled_response_and_random_labels_are_not_predicted():
    x = designs.spectra(100).draw(seeded(8), 30)[0] + seeded(9).normal(size=(30, 100))
    labels, found = np.repeat(["a", "b"], 15), []
    for rng in map(seeded, range(6)):
        fits = (rr.RSIMPLS(y, x).fit() for y in (rng.normal(size=30), rng.permutation(labels)))
        numbers, classes = (fit.validate().table.loc["cv"] for fit in fits)
        found.append([numbers["r2"], classes["accuracy"]])
    assert np.max(found, axis=0)[0] < 0.3 and abs(np.mean(found, axis=0)[1] - 0.5) < 0.12


@pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])
def test_prediction_intervals_allow_for_imputed_cells(model):
    x, gap = seeded(10).normal(size=(600, 5)), np.arange(600) % 7 == 0
    y = 2 * x[:, 0] + x[:, 1] + 0.3 * seeded(11).normal(size=600)
    x[gap, 0] = np.nan
    fit = model(y, x, missing="impute").fit()
    fit.remove_data()
    spread = fit.get_prediction(x).se_obs
    assert_allclose([spread[gap].mean(), spread[~gap].mean()], [2.02, 0.3], rtol=0.2)


def test_a_blank_or_wild_spectrum_gets_no_finite_interval():
    sample = rr.datasets.make_spectra(40, 50)
    results = rr.SIMPLS(sample.endog, sample.exog, missing="impute").fit()
    for factor in (np.nan, 1e200):
        limits = results.get_prediction(sample.exog[:1] * factor).conf_int(obs=True)
        assert not np.isfinite(limits).any()


def test_a_joint_test_asks_for_more_refits_if_it_needs_them():
    x, y = designs.spectra(40).draw(seeded(12), 30)
    fit, slopes = rr.SIMPLS(y, x).fit(n_components=6), np.eye(41)[1:9]
    with pytest.raises(ValueError, match=r"bootstrap\(refits=32\)"):
        fit.wald_test(slopes)
    assert fit.bootstrap(refits=32).wald_test(slopes).df_num == 8


def test_the_summary_says_when_k_is_at_the_limit_of_the_search():
    x, y = designs.spectra(30).draw(seeded(13), 60)
    model = rr.SIMPLS(y, x)
    assert "K = 2 is at the limit" in str(model.fit(max_components=2).summary())
    assert "at the limit" not in str(model.fit().summary())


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
    table = rr.SIMPLS(y, x).fit(n_components=2, scale=scale).cross_validate(4, groups=groups).table
    assert_allclose(table["rmse"][1:], np.sqrt(np.mean(residuals**2, axis=0)))


def test_replicate_spectra_flatter_the_error_unless_they_share_a_fold():
    rng = seeded(7)
    x, y = rng.standard_normal((30, 100)).repeat(3, axis=0), rng.standard_normal((30, 1))
    x, y = x + 0.01 * rng.standard_normal(x.shape), y.repeat(3, axis=0)
    validate = rr.SIMPLS(y, x).fit(n_components=1).cross_validate
    assert validate(groups=np.arange(90)).table["rmse"].iloc[-1] < 0.5 * y.std()
    assert validate().table["rmse"].iloc[-1] > 0.9 * y.std()
    assert validate(groups=np.arange(90) // 3).table["rmse"].iloc[-1] > 0.9 * y.std()


def test_tables_depend_on_neither_row_order_nor_workers():
    x, y = designs.noisy_factors(10).draw(seeded(8), 60)
    order = seeded(9).permutation(60)
    fits = [rr.SIMPLS(y[rows], x[rows]).fit(n_components=2) for rows in (slice(None), order)]
    for method in ("cross_validate", "test_dimension"):
        first, second = getattr(fits[0], method)(), getattr(fits[1], method)(n_jobs=2)
        assert_allclose(first.table, second.table)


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
        test = rr.SIMPLS(y, x).fit(n_components=3).test_dimension(reps=39, rng=rng)
        pvalues.append(test.table["pvalue"].iloc[:4])
    assert (np.mean(np.array(pvalues) <= 0.05, axis=0)[:3] > 0.85).all()
    assert 0.1 < np.mean(np.array(pvalues)[:, 3] <= 0.2) < 0.32


def test_sequential_pvalues_are_uniform_and_need_few_draws():
    rng, counts = seeded(17), []

    def draws(count):
        counts.append(count)
        return rng.random(count)

    pvalues = np.array([sequential_pvalue(it, draws, 499, 0.05) for it in rng.random(4000)])
    levels = np.array([0.01, 0.05, 0.2, 0.5])
    assert_allclose(np.mean(pvalues[:, None] <= levels, axis=0), levels, rtol=0.1, atol=0.004)
    assert sum(counts) < 0.3 * 499 * 4000 and sequential_pvalue(2.0, draws, 499, 0.05) == 1 / 500


def test_too_many_components_are_refused():
    x, y = designs.spectra(30).draw(seeded(12), 20)
    with pytest.raises(DataError, match="at most 17"):
        rr.SIMPLS(y, x).fit(n_components=1).cross_validate(18)


@pytest.mark.parametrize("p", [100, 400])
def test_the_table_that_chose_k_is_that_of_the_rows_kept(p):
    x, y = designs.noisy_factors(p).draw(seeded(0), 80)
    y[:4] += 30 * y.std()
    results = rr.RSIMPLS(y, x).fit()
    lent = results._memo.choice.columns["rmse"]
    anew = results.cross_validate(len(lent) - 1).table["rmse"]
    assert_allclose(lent, anew, rtol=1e-6)
