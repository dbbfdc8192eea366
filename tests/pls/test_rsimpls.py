import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robreg.pls.simpls import fit_simpls
from tests import pls_designs as designs
from tests.pls_designs import ALCOHOL
from tests.pls_designs import robust_fit as fit

VARIANTS = [{}, {"refine": False}, {"refine": False, "regression": "robpca"}]


@pytest.mark.parametrize(
    ("name", "responses", "tolerance"),
    [
        ("octane", ["y"], 0.1),
        ("meats", ["water", "fat", "protein"], 0.1),
        # Here the outcome hangs on the random directions; see docs/methods/pls.md.
        ("gasoline", ["octane"], 0.6),
    ],
)
def test_the_published_fit_matches_libra(name, responses, tolerance, real_data, reference):
    libra, (x, y) = reference(f"rsimpls_{name}"), designs.arrays(real_data(name), responses)
    found = fit(x, y, libra["k"], support=libra["h"], regression="robpca", refine=False)
    expected = x @ np.reshape(libra["slope"], found.coef.shape) + libra["intercept"]
    gaps = (found.predict(x) - expected) / np.sqrt(np.atleast_2d(libra["residual_cov"]).diagonal())
    regular = np.abs(libra["residual_distance"]) <= libra["cutoffs"]["resd"]
    regular &= np.array(libra["orthogonal_distance"]) <= libra["cutoffs"]["od"]
    assert np.sqrt(np.mean(gaps[regular] ** 2)) < tolerance


@pytest.mark.parametrize("options", VARIANTS)
def test_known_outliers_are_flagged(options, real_data):
    screening = fit(*designs.arrays(real_data("octane"), ["y"]), 2, **options).screening
    assert sorted(np.argsort(screening.diagnostics["orthogonal_distance"])[-6:]) == ALCOHOL
    assert screening.outliers[ALCOHOL].all()
    for k in (1, 2, 3):
        outliers = fit(*designs.arrays(real_data("hbk"), ["Y"]), k, **options).screening.outliers
        assert outliers[:10].all() and outliers[14:].sum() <= 3


@pytest.mark.parametrize(
    ("share", "fault"),
    [(0, None), (0.2, "3 s.d."), (0.2, "spectra"), (0.2, "leverage"), (0.1, "gain")],
)
def test_the_default_predicts_nearly_as_well_as_the_oracle(share, fault, real_data):
    sets = {
        "gasoline": (["octane"], 4),
        "meats": (["fat"], 12),
        "mash": (["Glucose", "Ethanol"], 10),
        "pac": (["y"], 8),
    }
    ratios = []
    for name, (responses, k) in sets.items():
        (x, y), rng = (
            designs.calibration(name, responses, loader=real_data),
            np.random.default_rng(1),
        )
        for _ in range(6):
            x_train, y_train, m, x_test, y_test = designs.split(x, y, share, fault, rng)
            fits = fit(x_train, y_train, k), fit_simpls(x_train[m:], y_train[m:], k, False)
            ratios.append(np.divide(*(designs.rmse(it.predict(x_test), y_test) for it in fits)))
    assert np.exp(np.log(ratios).mean()) < 1.08


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "p"), [(100, 10), (60, 300), (6000, 10)])
def test_the_default_is_simpls_on_the_good_rows(n, p, scale):
    m = n // 5
    x, y = designs.spectra(p).draw(np.random.default_rng(2), n, m)
    x[0, 0], y[1] = 1e300, -1e300
    found = fit(x, y, 3, scale)
    assert found.screening.outliers[:m].all() and not found.screening.weights[:m].any()
    assert found.screening.weights[m:].mean() > 0.999
    assert_allclose(
        found.predict(x[m:]), fit_simpls(x[m:], y[m:], 3, scale).predict(x[m:]), atol=0.02
    )


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize(("n", "p"), [(100, 10), (60, 300), (3000, 10)])
def test_row_order_and_a_constant_response_change_nothing(n, p, options):
    rng = np.random.default_rng(3)
    x, y = designs.noisy_factors(p).draw(rng, n, n // 10, residual=6)
    order = rng.permutation(n)
    first = fit(x, y, 3, **options)
    second = fit(x[order], np.column_stack([np.full(n, 0.1), y[order]]), 3, **options)
    assert_allclose(second.coef, np.column_stack([np.zeros(p), first.coef]), atol=1e-9)
    assert_allclose(second.intercept, [0.1, *first.intercept])
    assert_array_equal(second.screening.outliers, first.screening.outliers[order])


def test_row_order_does_not_part_the_ties_of_discrete_data():
    rng = np.random.default_rng(0)
    for _ in range(40):
        x, order = rng.normal(size=(60, 30)).round(), rng.permutation(60)
        y = rng.poisson(np.exp(x[:, :1].clip(-2, 2))).astype(float)
        first, second = fit(x, y, 3), fit(x[order], y[order], 3)
        assert second.screening.cutoffs == pytest.approx(first.screening.cutoffs)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_units_of_y_change_nothing(unit):
    x, y = designs.spectra(100).draw(np.random.default_rng(4), 80, 12, residual=7)
    assert_allclose(fit(x, y * unit, 3).coef / unit, fit(x, y, 3).coef, atol=1e-9)


def test_a_cluster_of_near_wrong_responses_does_not_creep_in():
    rng, taken = np.random.default_rng(5), []
    for _ in range(10):
        x, y = designs.spectra(20).draw(rng, 150, 30, leverage=0, residual=6)
        taken.append(fit(x, y, 3).screening.weights[:30].mean())
    assert np.mean(taken) < 0.05


@pytest.mark.parametrize(("leverage", "residual"), [(10, 12), (4, 12), (3, 20)])
def test_a_cluster_of_bad_leverage_points_does_not_tilt_its_way_in(leverage, residual):
    rng, model, ratios = np.random.default_rng(6), designs.spectra(20), []
    new, truth = model.draw(np.random.default_rng(7), 500)
    for _ in range(25):
        x, y = model.draw(rng, 100, 20, leverage, residual)
        fits = fit(x, y, 3), fit_simpls(x[20:], y[20:], 3, False)
        ratios.append(np.divide(*(designs.rmse(it.predict(new), truth) for it in fits)))
    assert np.median(ratios) == pytest.approx(1) and np.mean(ratios) < 1.1


def test_rows_taken_back_still_show_on_the_outlier_map():
    x, y = designs.spectra(50).draw(np.random.default_rng(7), 100, 8, leverage=8, residual=0)
    screening = fit(x, y, 3).screening
    assert screening.weights[:8].all()
    assert (screening.diagnostics["score_distance"][:8] > 5).all()


@pytest.mark.parametrize(("n", "p", "k"), [(25, 5, 2), (50, 10, 9), (100, 20, 3), (40, 400, 3)])
def test_few_clean_rows_are_flagged(n, p, k):
    model, rng, shares = designs.independent(p), np.random.default_rng(8), []
    for _ in range(25):
        found = fit(*model.draw(rng, n), k)
        new = found.screening.flag(found.diagnose(*model.draw(rng, 100)))
        shares.append([found.screening.outliers.mean(), new.mean()])
    assert (np.mean(shares, axis=0) < 0.05).all()


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("rare", [0, 2])
@pytest.mark.parametrize("scale", [False, True])
def test_a_level_of_three_rows_keeps_its_effect(n, rare, scale):
    rng = np.random.default_rng(9)
    levels = rng.choice([level for level in range(3) if level != rare], n)
    levels[-3:] = rare
    x = np.column_stack([rng.standard_normal((n, 2)), levels == 1, levels == 2])
    y = x[:, :1] + 15 * (levels == rare)[:, None] + rng.standard_normal((n, 1))
    y[: n // 10] += 30
    found = fit(x, y, 4, scale)
    assert found.screening.weights[-3:].all() and not found.screening.weights[: n // 10].any()
    assert np.abs(found.residuals(x, y)[-3:]).max() < 3


@pytest.mark.parametrize("k", [2, 8, 12])
def test_a_mostly_zero_column_is_kept_but_a_wild_value_in_it_is_not(k, real_data):
    x, y = designs.arrays(real_data("boston"), ["medv"])
    x[100, 1] = 1000
    found = fit(x, y, k)
    assert found.coef.all() and found.screening.weights.mean() > 0.95
    assert not found.screening.weights[100]
    # With enough components the cell lies within them, and the row happens to be predicted well.
    score = found.screening.diagnostics["score_distance"][100]
    assert found.screening.outliers[100] or (k == 12 and score > 5 * found.score_reach)


@pytest.mark.parametrize(
    "link",
    [lambda y: 1.0 * (y > 2.8), lambda y: np.maximum(y - 0.8, 0), lambda y: np.exp(y / 4)],
    ids=["rare class", "mostly zero", "skewed"],
)
def test_the_tail_of_a_response_is_kept(link):
    x, y = designs.independent(4).draw(np.random.default_rng(10), 1000)
    found = fit(x, link(y), 4)
    assert found.screening.weights.mean() > 0.98
    assert_allclose(found.coef, fit_simpls(x, link(y), 4, False).coef, rtol=0.15)


@pytest.mark.parametrize("options", VARIANTS)
def test_a_perfect_fit_is_found_and_reported(options):
    x = np.random.default_rng(11).standard_normal((100, 4))
    y = x @ np.arange(1.0, 5)[:, None] + 2
    y[:10] += 20
    found = fit(x, y, 4, **options)
    assert_allclose(found.coef[:, 0], [1, 2, 3, 4])
    assert not found.residual_cov.any()
    assert_array_equal(found.exact_fit.rows, np.arange(100) >= 10)
    assert_array_equal(found.screening.outliers, np.arange(100) < 10)


def test_many_copies_of_one_row_are_reported_and_do_not_decide_the_slopes():
    x, y = designs.independent(4).draw(np.random.default_rng(12), 100)
    x[40:], y[40:] = x[40], y[40]
    found = fit(x, y, 4)
    assert_array_equal(found.exact_fit.rows, np.arange(100) >= 40)
    assert_allclose(found.coef, fit_simpls(x, y, 4, False).coef)


@pytest.mark.parametrize("options", VARIANTS)
def test_rows_dropped_for_leaving_a_hyperplane_are_reported(options):
    x, y = designs.independent(4).draw(np.random.default_rng(13), 100)
    x[:, 3] = x[:, 0] - x[:, 1] + 2
    x[:20, 3] += 30
    exact = fit(x, y, 3, **options).exact_fit
    assert_array_equal(exact.rows, np.arange(100) >= 20)
    assert_allclose(np.hstack([x, y])[20:] @ exact.normals[0], exact.offsets[0])
