"""Which of the rows that the default RSIMPLS first leaves out come back."""

import numpy as np
import pytest

import robreg as rr
from robreg.estimators.core.columns import describe_columns
from robreg.estimators.pls.working_rows import OrderedRows, SearchedRows
from tests import pls_designs as designs
from tests.benchmarks.real_tables import read
from tests.models.test_calibration import mean_ratio

ALCOHOL = np.array([24, 25, 35, 36, 37, 38])


@pytest.fixture
def octane(real_data):
    return designs.calibration("octane", ["y"], loader=real_data)


def test_two_spectra_of_another_kind_vouch_for_each_other(octane):
    (x, y), unseen = octane, [25, 36, 37, 38]
    results = rr.RSIMPLS(np.delete(y, unseen), np.delete(x, unseen, axis=0)).fit()
    assert designs.rmse(results.predict(x[unseen]), y[unseen]) < y.std() / 2


@pytest.mark.parametrize(("shift", "weight"), [(0, 1), (3, 0)])
def test_one_spectrum_of_another_kind_returns_if_its_response_is_usual(shift, weight, octane):
    x, y = (np.delete(it, ALCOHOL[:-1], axis=0) for it in octane)
    y[-1] += shift * y.std()
    assert rr.RSIMPLS(y, x).fit().weights[-1] == weight


def test_of_a_kind_with_wrong_and_sound_responses_the_sound_ones_return(octane):
    (x, y), wrong = octane, np.array([0, 5, 10, 24, 36, 38])
    y[wrong] += 3 * y.std()
    weights = rr.RSIMPLS(y, x).fit().weights
    assert not weights[wrong].any() and weights[[35, 37]].all()


@pytest.mark.parametrize(
    ("fault", "limit"), [("3 s.d.", 1.2), ("leverage", 1.4), ("clusters", 1.25)]
)
def test_wrong_rows_do_not_keep_a_second_kind_out(fault, limit, octane):
    assert mean_ratio(*octane, 0.2, fault, splits=60) < limit


def test_a_few_spectra_with_a_further_compound_are_found_among_many_wrong_rows():
    rng, taken = np.random.default_rng(0), []
    bands = np.exp(-(((np.linspace(0, 1, 200) - np.linspace(0.1, 0.9, 9)[:, None]) / 0.1) ** 2))
    for _ in range(10):
        amounts = rng.normal(size=(200, 9))
        amounts[:, 4] = np.pad(rng.uniform(2, 4, 4), (196, 0))
        y = amounts[:, [3]] + amounts[:, [5]] + 0.1 * rng.normal(size=(200, 1))
        x = amounts @ bands + 0.01 * rng.normal(size=(200, 200))
        x, y = designs.spoil(x, y, 40, "leverage", rng)
        taken.append(rr.RSIMPLS(y, x).fit().weights[-4:].mean())
    assert np.mean(taken) > 0.85


def test_a_spectrum_that_no_other_resembles_chooses_neither_k_nor_the_error():
    x, y = designs.spectra(200).draw(np.random.default_rng(0), 60)
    intact = rr.RSIMPLS(y, x).fit()
    x[0] += 12 * np.exp(-(((np.linspace(0, 1, 200) - 0.4) / 0.05) ** 2))
    results = rr.RSIMPLS(y, x).fit()
    assert results.weights.all() and results.outliers[0]
    assert results.n_components == intact.n_components + 1
    assert "59 of the 60 rows" in results.cross_validate().hypothesis
    beside = rr.RSIMPLS(np.column_stack([np.ones(60), y]), x).fit()
    assert beside.n_components == results.n_components
    errors = [it.validate().table.loc["cv", "rmse"] for it in (results, intact)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
    for table in (results.cross_validate().table, results.cross_validate(rng=1).table):
        assert table["rmse"][results.n_components] == pytest.approx(errors[0], rel=0.05)
    bands = [it.get_prediction(x[1:]).summary_frame() for it in (results, intact)]
    widths = [np.mean(band.obs_ci_upper - band.obs_ci_lower) for band in bands]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


def test_a_flexible_fit_seldom_learns_clusters_of_wrong_responses(real_data):
    data, taken = designs.calibration("corn", ["oil"], derivative=True, loader=real_data), []
    for seed in range(24):
        x, y, m, *_ = designs.split(*data, 0.2, "clusters", np.random.default_rng(seed))
        taken.append(rr.RSIMPLS(y, x).fit().weights[:m].mean())
    assert np.mean(taken) < 1 / 3


def test_a_kind_that_the_others_overrate_returns_beside_responses_that_are_too_high(real_data):
    x, y = designs.calibration("mash", ["Glucose"], loader=real_data)
    assert mean_ratio(x, y, 0.05, "10 s.d.", splits=20) < 1.1


def test_the_rich_quarter_of_a_skewed_analyte_mostly_returns():
    rng, lost = np.random.default_rng(0), []
    for _ in range(30):
        x, t = designs.spectra(50).draw(rng, 80)
        y = t / 6 + 0.4 * rng.normal(size=t.shape) + (t > 1) * 3 * rng.lognormal(0, 0.5, t.shape)
        lost.append(np.mean(rr.RSIMPLS(y, x).fit().weights == 0))
    assert np.mean(lost) < 0.04


def test_wrong_values_of_the_richest_samples_stay_out_though_the_spectra_tell_which(real_data):
    x, y = designs.calibration("mash", ["Ethanol"], loader=real_data)
    rich = y[:, 0] > np.quantile(y, 0.9)
    y[rich] += y.std() * np.random.default_rng(0).uniform(3, 20, (rich.sum(), 1))
    assert not rr.RSIMPLS(y, x).fit().weights[rich].any()


def test_two_rare_levels_return_beside_a_wrong_cluster():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.standard_normal((300, 3)), np.zeros((300, 2))])
    x[:4, 3] = x[4:8, 4] = 1
    y = x @ [1, 1, 1, 15, -15] + rng.standard_normal(300)
    x[-20:, 0] += 12
    y[-20:] -= 30
    results = rr.RSIMPLS(y, x).fit()
    assert results.weights[:8].all() and not results.weights[-20:].any()


def test_many_rare_levels_return_whatever_their_effects():
    rng, levels = np.random.default_rng(3), np.arange(400)[:, None] // 3 == np.arange(8)
    x = np.column_stack([rng.standard_normal((400, 2)), levels])
    y = x @ [1, 1, *np.linspace(20, 160, 8)] + rng.standard_normal(400)
    results = rr.RSIMPLS(y, x).fit()
    assert results.weights[:24].all() and results.exact_fit is None


def test_two_typing_errors_in_a_table_mostly_stay_out():
    rng, taken = np.random.default_rng(2), []
    for _ in range(100):
        x = rng.normal(size=(60, 3))
        y = x @ [0.7, 1, 1] + rng.normal(size=60)
        x[:2, 0] = 99, 100
        taken.append(rr.RSIMPLS(y, x).fit().weights[:2].mean())
    assert np.mean(taken) < 0.45


def test_one_house_on_a_vast_lot_mostly_stays_out():
    table = read("houses", "wooldridge", "hprice1", "price ~ lotsize + sqrft + bdrms")
    (*others, vast), rng, taken = np.argsort(table.x[:, 0]), np.random.default_rng(0), []
    for _ in range(300):
        rows = [vast, *rng.choice(others, 69, replace=False)]
        taken.append(rr.RSIMPLS(table.y[rows], table.x[rows]).fit().weights[0])
    assert np.mean(taken) < 0.125


def test_rows_that_join_the_search_get_their_inner_products():
    x, y = designs.spectra(120).draw(np.random.default_rng(0), 200)
    table = OrderedRows.of(x, y, describe_columns(y), None)
    searched = SearchedRows(table, np.flatnonzero(np.arange(192) % 4), None)
    products = searched.joined_by(np.array([0, 8, 199])).products
    assert len(products.z) == 147
    np.testing.assert_allclose(products.gram, products.z @ products.z.T, atol=1e-12)
