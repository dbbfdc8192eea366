"""PLS at the call that users make, with K chosen: real spectra, the options and the summary."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import robreg as rr
from tests import pls_designs as designs
from tests.base.helpers import PLS, assert_close, each

seeded = np.random.default_rng


@pytest.fixture
def spectra(real_data):
    return lambda name, *responses, **how: designs.calibration(
        name, list(responses), loader=real_data, **how
    )


def mean_ratio(x, y, share, fault, splits=12):
    """Return the default's test error over that of SIMPLS on the sound rows."""
    ratios = []
    for seed in range(splits):
        x_train, y_train, m, x_test, y_test = designs.split(x, y, share, fault, seeded(seed))
        fits = rr.RSIMPLS(y_train, x_train).fit(), rr.SIMPLS(y_train[m:], x_train[m:]).fit()
        ratios.append(np.divide(*(designs.rmse(it.predict(x_test), y_test) for it in fits)))
    return np.exp(np.log(ratios).mean())


@pytest.mark.parametrize("shift", [3, 10])
def test_wrong_values_do_not_hide_behind_a_small_k(shift, spectra):
    x, y = spectra("corn", "oil")
    wrong = np.arange(80) % 5 == 2
    results = rr.RSIMPLS(y + shift * y.std(ddof=1) * wrong[:, None], x).fit()
    assert not results.weights[wrong].any() and results.weights[~wrong].sum() >= 63
    assert set(results.reasons[wrong]) == {"residual"}
    assert results.n_components > 12
    sound = rr.SIMPLS(y[~wrong], x[~wrong]).fit().cross_validate().table["rmse"].min()
    assert results.cross_validate().table["rmse"].min() == pytest.approx(sound, rel=0.15)


def test_scattered_leverage_points_do_not_break_the_fit():
    rng = seeded(0)
    x = rng.normal(size=(400, 6))
    y = x.sum(axis=1) + rng.normal(size=400)
    x[:40] *= 10 / np.linalg.norm(x[:40], axis=1, keepdims=True)
    y[:40] = x[:40] @ [-1, -1, -1, 1, 1, 1]
    assert_allclose(rr.RSIMPLS(y, x).fit().coef, 1, atol=0.3)


@pytest.mark.parametrize(
    ("name", "response", "fault", "limit"),
    [
        ("mash", "Glucose", "3 s.d.", 1.25),  # a cluster that only a start from one end leaves out
        ("corn", "oil", "spectra", 1.25),  # their responses often agree
        ("meats", "fat", "leverage", 1.25),
        ("cookie", "fat", "clusters", 1.25),
        ("cookie", "fat", "swapped", 1.7),  # SIMPLS has 2.2
    ],
)
def test_a_fifth_of_the_rows_spoilt_costs_little(name, response, fault, limit, spectra):
    assert mean_ratio(*spectra(name, response), 0.2, fault) < limit


def test_unusual_spectra_are_allowed_their_larger_errors(spectra):
    x, y = spectra("mash", "Glucose")
    lost = []
    for seed in range(12):
        x_train, y_train, *_ = designs.split(x, y, 0, None, seeded(seed))
        lost.append(np.sum(rr.RSIMPLS(y_train, x_train).fit().weights == 0))
    assert np.mean(lost) < 1.5


def test_many_responses_with_faults_of_their_own_leave_enough_rows():
    x, y = designs.spectra(20).draw(seeded(10), 60)
    responses = y + 0.1 * seeded(11).normal(size=(60, 12))
    responses[np.arange(60), np.arange(60) % 12] += 20
    results = rr.RSIMPLS(responses, x).fit()
    assert results.weights.sum() >= 30 and np.isfinite(results.params).all()


@each(PLS)
def test_neighbours_with_one_reference_value_are_one_sample(name):
    rng, samples = seeded(12), np.arange(90) // 3
    x = rng.normal(size=(30, 200))[samples] + 0.7 * rng.normal(size=(90, 200))
    y = rng.normal(size=30)[samples]
    assert getattr(rr, name)(y, x).fit().cross_validate().table["rmse"].min() > 0.8 * y.std()


@pytest.mark.parametrize(
    ("model", "leverage"),
    [
        (designs.spectra(300), 0),  # no start is free of it until it is refitted
        (designs.independent(5), 3),  # a start that swallowed it would win if its rows could vote
    ],
)
def test_a_cluster_six_deviations_away_mostly_stays_out(model, leverage):
    rng = seeded(6)
    fits = (rr.RSIMPLS(*model.draw(rng, 100, 20, leverage, 6)[::-1]).fit() for _ in range(30))
    assert np.mean([it.weights[:20].mean() for it in fits]) < 0.25


def test_a_skewed_analyte_costs_nothing_and_does_not_hide_a_cluster_of_wrong_values(spectra):
    x, y = spectra("soil", "Ciso")
    assert mean_ratio(x, y, 0, None, splits=4) < 1.1
    y[::5] += 10 * y.std()
    assert not rr.RSIMPLS(y, x).fit().weights[::5].any()


def test_errors_that_thin_out_are_a_tail_and_no_cluster(real_data):
    soil = real_data("soil").query("set == 'train'").dropna(subset="Nt")
    results = rr.RSIMPLS(soil.Nt, soil.filter(regex=r"^\d")).fit()
    assert np.mean(results.weights == 0) < 0.03


def test_spectra_of_another_kind_return_if_they_cost_little_and_are_still_flagged(spectra):
    results, alcohol = rr.RSIMPLS(*spectra("octane", "y")[::-1]).fit(), [24, 25, 35, 36, 37, 38]
    assert results.weights[alcohol].sum() >= 5 and results.outliers[alcohol].all()


def test_one_row_of_a_wrong_kind_does_not_return_alone():
    simulation = rr.datasets.make_spectra(contamination=0.1)
    assert (
        not rr.RSIMPLS(simulation.endog, simulation.exog).fit().weights[simulation.outliers].any()
    )


def test_a_bad_spectrum_is_set_apart_for_its_distance():
    x, y = designs.spectra(50).draw(seeded(1), 100)
    x[0, 20:26] += 30
    results = rr.RSIMPLS(y, x).fit()
    assert results.reasons.dropna().to_dict() == {0: "distance"}


def test_no_class_is_an_outlier_for_being_rare(real_data):
    table = real_data("mayonnaise")
    x, train = table.iloc[:, 3:].to_numpy(), (table["set"] == "train").to_numpy()
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    results = rr.RSIMPLS(pd.get_dummies(table.oil).to_numpy(float)[train], x[train]).fit()
    assert np.mean(results.predict(x[~train]).argmax(axis=1) + 1 == table.oil[~train]) >= 0.95


def test_the_units_of_one_response_change_nothing(spectra):
    x, y = spectra("cookie", *designs.ANALYTES["cookie"])
    units = np.array([1, 1, 1, 1e4])
    first, second = (rr.RSIMPLS(y[:40] * it, x[:40]).fit() for it in (1, units))
    assert_close(second.predict(x[40:]) / units, first.predict(x[40:]), 1e-6)
    assert_close(second.bootstrap(20).bse[:701], first.bootstrap(20).bse[:701], 1e-5)
    assert_close(second.vip, first.vip, 1e-6)


@pytest.mark.parametrize("jitter", [1e-5, 2e-3])
def test_scans_of_one_sample_share_a_fold(jitter, spectra):
    x, y = spectra("cookie", "fat")
    order = seeded(0).permutation(72)
    x, y = x[order], y[order, 0]
    scans = np.repeat(x[:50], 3, axis=0) + jitter * seeded(1).normal(size=(150, 700))
    results = rr.RSIMPLS(np.repeat(y[:50], 3), scans).fit()
    band = results.get_prediction(x[50:]).summary_frame()
    assert np.mean((band.obs_ci_lower < y[50:]) & (y[50:] < band.obs_ci_upper)) >= 0.8
    assert "groups that share a fold" in results.cross_validate().hypothesis


@each(PLS)
def test_groups_declare_replicates_that_cannot_be_seen(name):
    rng, samples = seeded(2), np.arange(90) // 3
    x = rng.normal(size=(30, 200))[samples] + 0.7 * rng.normal(size=(90, 200))
    y = rng.normal(size=30)[samples] + 0.01 * rng.normal(size=90)
    model = getattr(rr, name)(y, x)
    leaky, honest = (model.fit(groups=it) for it in (None, samples))
    assert leaky.cross_validate().table["rmse"].min() < 0.6 * y.std()
    assert honest.cross_validate().table["rmse"].min() > 0.8 * y.std()
    assert honest.cov_type == "cluster"
    with pytest.raises(ValueError, match="groups or cov_kwds"):
        model.fit(groups=samples, cov_type="cluster", cov_kwds={"groups": samples})


def test_vip_is_that_of_nipals(spectra):
    peers = pytest.importorskip("sklearn.cross_decomposition")
    x, y = spectra("gasoline", "octane")
    peer = peers.PLSRegression(3, scale=False).fit(x, y)
    share = (peer.x_scores_**2).sum(axis=0) * peer.y_loadings_[0] ** 2
    usual = np.sqrt(x.shape[1] * peer.x_weights_**2 @ share / share.sum())
    assert_allclose(rr.SIMPLS(y, x).fit(n_components=3).vip, usual, atol=1e-8)


@each(PLS)
def test_the_rules_read_one_table_and_max_components_ends_it(name, spectra):
    model = getattr(rr, name)(*spectra("meats", "protein")[::-1])
    table = model.fit().cross_validate().table
    squares, best = table["rmse"] ** 2, table["rmse"].idxmin()
    assert model.fit(rule="minimum").n_components == best
    within = table["rmse"] <= table["rmse"][best] + table["std_err"][best]
    assert model.fit(rule="one-se").n_components == within.idxmax() < best
    assert squares[model.fit().n_components] <= 1.01 * squares[best]
    short = model.fit(max_components=4)
    assert short.n_components == 4 and len(short.cross_validate().table) == 5
    assert model.fit(max_components=1000).n_components < 30
    with pytest.raises(ValueError, match="rule"):
        model.fit(rule="best")


def test_the_search_widens_while_the_minimum_is_at_its_edge():
    rng = seeded(3)
    factors = rng.normal(size=(300, 60))
    y = factors.sum(axis=1) + 0.01 * rng.normal(size=300)
    assert rr.SIMPLS(y, factors * np.logspace(0, -3, 60)).fit().n_components > 50


def test_the_summary_leads_with_the_error_of_the_final_fit(spectra):
    x, y = spectra("corn", "oil")
    y[:4] += 10 * y.std()
    results = rr.RSIMPLS(y, x).fit()
    text = " ".join(str(results.summary()).split())
    error = float(text.split("CV RMSE: ")[1].split()[0])
    assert error == pytest.approx(results.validate().table.loc["cv", "rmse"], 0.01)
    assert error > 2 * results.scale**0.5 and "Residual s.d." not in text
    assert "scores the 76 rows" in text
    assert "Rule:" in text and "Regression:" not in text
    published = str(rr.RSIMPLS(y, x).fit(n_components=3, refine=False).summary())
    assert "Regression:" in published and "Rule:" not in published and "CV RMSE:" in published


def test_a_new_row_that_extrapolates_is_marked():
    model = designs.spectra(30)
    results = rr.RSIMPLS(*model.draw(seeded(4), 100)[::-1]).fit()
    new = model.draw(seeded(5), 200, 2, leverage=10, residual=0)[0]
    new[2, 0] = np.nan
    flags = results.diagnose(new)
    assert flags.extrapolates[:2].all() and flags.extrapolates[3:].mean() < 0.05
    assert flags.extrapolates[2] is pd.NA and flags.outlier[2] is pd.NA


@pytest.mark.parametrize("p", [8, 150])
def test_weighted_simpls_is_simpls_on_copies(p):
    (x, y), counts = designs.noisy_factors(p).draw(seeded(6), 60), seeded(7).integers(1, 4, 60)
    weighted = rr.SIMPLS(y, x, sample_weight=7.0 * counts).fit(
        n_components=3, groups=np.arange(60) % 6
    )
    copies = rr.SIMPLS(y.repeat(counts, 0), x.repeat(counts, 0))
    copies = copies.fit(n_components=3, groups=(np.arange(60) % 6).repeat(counts))
    assert_close(weighted.params, copies.params)
    assert_close(*(it.cross_validate(5).table["rmse"] for it in (weighted, copies)), 1e-7)
    assert_close(*(it.bootstrap(30).bse for it in (weighted, copies)), 1e-5)


@pytest.mark.parametrize("options", [{}, {"refine": False}])
def test_weights_give_the_population_and_cannot_save_an_outlier(options):
    rng, rare = seeded(8), np.arange(4000) % 2 == 1
    x = rng.normal(size=(4000, 2))
    y = x[:, 0] * np.where(rare, 1.5, 1.0) + rng.normal(size=4000)
    weights = np.where(rare, 1.0, 9.0)
    y[0], weights[0] = 50, 1e4

    results = rr.RSIMPLS(y, x, sample_weight=weights).fit(n_components=2, **options)
    assert results.weights[0] == 0
    assert results.params[1] == pytest.approx(1.05, abs=0.06)
    assert results.bootstrap(99).bse[1] == pytest.approx(0.021, rel=0.35)
    rescaled = rr.RSIMPLS(y, x, sample_weight=weights / 1e3).fit(n_components=2, **options)
    assert_close(rescaled.params, results.params)


def test_weights_give_the_populations_components():
    rare = np.arange(4000) % 2 == 1
    x = seeded(9).normal(size=(4000, 3)) * np.where(rare[:, None], [1, 1.5, 0.3], [1.3, 1, 0.3])
    weights = np.where(rare, 1.0, 19.0)
    x[0], weights[0] = 30, 1e4
    results = rr.ROBPCA(x, sample_weight=weights).fit(n_components=2)
    assert results.outliers[0] and abs(results.loadings[0, 0]) > 0.98
    assert_allclose(results.eigenvalues, [1.66, 1.06], rtol=0.1)
    assert results.bootstrap(99).eigenvalues_bse[0] == pytest.approx(0.06, rel=0.35)
    assert abs(rr.ROBPCA(x).fit(n_components=2).loadings[1, 0]) > 0.9


def test_spikes_are_replaced_in_training_and_new_rows_but_not_by_the_published_fit():
    x, y = designs.spectra(100).draw(seeded(2), 120)
    spiked = x.copy()
    spiked[np.arange(80), seeded(3).integers(100, size=80)] += 10
    results, intact = rr.RSIMPLS(y, spiked).fit(), rr.RSIMPLS(y, x).fit()
    assert np.array_equal(results.bad_cells, spiked != x)
    assert designs.rmse(results.predict(spiked), intact.predict(x)) < 0.05
    assert results.diagnose(spiked)["outlier"].mean() < 0.1
    assert not rr.RSIMPLS(y, spiked).fit(n_components=3, refine=False).bad_cells.any()


@pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])
def test_missing_cells_are_filled_if_asked_and_intervals_still_cover(model):
    x, y = designs.spectra(100).draw(seeded(4), 1100)
    x[seeded(5).random(x.shape) < 0.05] = np.nan
    with pytest.raises(rr.DataError, match="missing='impute'"):
        model(y, x)
    assert "missing='impute'" in str(model(y, x[:, :20], "drop").fit().summary())
    limits = model(y[:100], x[:100], "impute").fit().get_prediction(x[100:]).conf_int(obs=True)
    assert 0.92 < np.mean((limits[:, :1] < y[100:]) & (y[100:] < limits[:, 1:])) < 0.98


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"n_components": 2, "rule": "one-se"}, "leave out n_components"),
        ({"n_components": 2, "max_components": 4}, "leave out n_components"),
        ({"regression": "robpca"}, "refine=False"),
    ],
)
def test_an_option_that_cannot_affect_the_fit_is_refused(options, remedy):
    x, y = designs.spectra(10).draw(seeded(13), 40)
    with pytest.raises(ValueError, match=f"{list(options)[-1]}= cannot affect.*{remedy}"):
        rr.RSIMPLS(y, x).fit(**options)
