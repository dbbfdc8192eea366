"""The default τ-SIR on simulated data."""

import numpy as np
import pytest

import robreg as rr
from tests.designs import SCENARIOS, angle, index_model
from tests.regression_designs import least_squares


def fit(x, y, k=1, **options):
    return rr.TauSIR(y, x).fit(n_components=k, **options)


def mean_angles(k, reference, repeats=20, **design):
    """Return the default's mean angle, and that of `reference` on the clean rows."""
    rng, angles = np.random.default_rng(7), []
    for _ in range(repeats):
        x, y, truth, m = index_model(rng, 400, 10, k, **design)
        found = fit(x, y, k).directions, reference(x[m:], y[m:], k)
        angles.append([angle(directions, truth) for directions in found])
    return np.mean(angles, axis=0)


def sir(x, y, k):
    return rr.SIR(y, x).fit(n_components=k).directions


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_linear_link_is_fitted_nearly_as_by_least_squares_on_the_clean_rows(name):
    robust, oracle = mean_angles(
        1, lambda x, y, _: least_squares(x, y[:, None])[1:], 30, **SCENARIOS[name]
    )
    assert robust <= 1.1 * oracle


@pytest.mark.parametrize(
    "outliers", ["clean", "20% at 8 in x and y, tight", "30% at 10 in x and y"]
)
@pytest.mark.parametrize(
    ("link", "k", "ratio"), [("sinh", 1, 0.7), ("tanh", 1, 0.7), ("ratio", 2, 0.55)]
)
def test_a_curved_link_is_fitted_better_than_by_sir_on_the_clean_rows(link, k, ratio, outliers):
    robust, oracle = mean_angles(k, sir, link=link, **SCENARIOS[outliers])
    assert robust <= ratio * oracle


@pytest.mark.parametrize(
    ("outliers", "link", "k", "degrees"),
    [
        ("20% at 8 in x (scattered) and y", "ratio", 2, 14),  # only y shows the cluster
        ("20% at 5 in x and y", "sinh", 1, 1.5),  # beside sound rows rejected on the other side
    ],
)
def test_a_cluster_neither_hides_nor_passes_for_noise(outliers, link, k, degrees):
    assert mean_angles(k, sir, 60, link=link, **SCENARIOS[outliers])[0] < degrees


@pytest.mark.parametrize("tails", ["t3", "lognormal"])
def test_predictors_need_not_be_normal(tails):
    robust, oracle = mean_angles(1, sir, link="tanh", tails=tails)
    assert robust <= 0.4 * oracle


@pytest.mark.parametrize(("link", "k"), [("square", 1), ("square and line", 2)])
def test_a_symmetric_link_is_found(link, k):
    assert mean_angles(k, sir, link=link)[0] < 6


def test_an_index_of_the_spread_alone_is_found_as_well_as_by_sir():
    rng, angles = np.random.default_rng(8), []
    for _ in range(20):
        x = rng.normal(size=(400, 10))
        y = np.exp(x[:, 0]) * rng.normal(size=400)
        angles.append([angle(it, np.eye(10, 1)) for it in (fit(x, y).directions, sir(x, y, 1))])
    robust, classical = np.mean(angles, axis=0)
    assert robust < 1.1 * classical


@pytest.mark.parametrize(("n", "k"), [(300, 1), (300, 2), (2500, 1)])
@pytest.mark.parametrize("screen", [False, True])
def test_is_equivariant_and_ignores_row_order(screen, n, k):
    rng = np.random.default_rng(8)
    x, y, _, _ = index_model(rng, n, 6, k, share=0.08, distance=12, where="x")
    matrix, order, y = rng.normal(size=(6, 6)), rng.permutation(n), y.round(1)
    matrix = np.diag(np.abs(matrix[0])) if screen else matrix
    first = fit(x, y, k, screen=screen)
    second = fit(x[order] @ matrix + 5, 3 * y[order] + 1, k, screen=screen)
    np.testing.assert_allclose(matrix @ second.directions, first.directions, atol=1e-6)
    np.testing.assert_allclose(second.scatter, matrix.T @ first.scatter @ matrix, atol=1e-6)
    np.testing.assert_array_equal(second.outliers, first.outliers[order])


def test_without_the_forward_step_it_is_sir_on_the_same_rows():
    x, y, _, _ = index_model(np.random.default_rng(9), 400, 5, 1, share=0.1, distance=10)
    refined, inverse = fit(x, y), fit(x, y, refine=False)
    kept = refined.weights > 0
    np.testing.assert_array_equal(inverse.weights, refined.weights)
    np.testing.assert_allclose(inverse.directions, sir(x[kept], y[kept], 1), atol=1e-9)
    assert (refined.estimator, inverse.estimator) == (
        "robust multi-index model",
        "SIR on the rows kept",
    )


def test_a_chosen_k_gives_the_fit_with_that_k():
    x, y, _, _ = index_model(np.random.default_rng(9), 800, 5, 2, share=0.1, distance=10)
    np.testing.assert_array_equal(rr.TauSIR(y, x).fit().directions, fit(x, y, 2).directions)


@pytest.mark.parametrize("refine", [False, True])
def test_predictions_level_off_beyond_the_data(refine):
    x, y, _, _ = index_model(np.random.default_rng(10), 400, 3, 1)
    far = fit(x, y, refine=refine).predict(np.outer([10, 1e3, 1e300], [1, 0, 0]))
    assert np.ptp(far) == 0 and 2 < far[0] < 1.2 * y.max()


def test_each_excluded_row_has_its_reason():
    x, y, _, _ = index_model(np.random.default_rng(11), 400, 5, 1, share=0.1, distance=9)
    x[50, 0], y[60] = -9999, y[60] + 4
    reasons = fit(x, y).reasons.dropna()
    assert reasons.to_dict() == dict.fromkeys(range(40), "cluster") | {
        50: "wild cell",
        60: "residual",
    }


def test_keeps_a_small_distant_class():
    x = np.random.default_rng(9).normal(size=(300, 5))
    y = np.repeat(["a", "b", "c"], [150, 138, 12])
    x[y == "b", 0] += 2
    x[y == "c", 1] += 30
    found = fit(x, y, 2)
    assert found.weights[y == "c"].min() > 0.5 and angle(found.directions, np.eye(5, 2)) < 15


def test_classes_resist_far_rows_with_the_wrong_label():
    rng = np.random.default_rng(12)
    y = np.arange(400) % 2 == 0
    x = rng.normal(size=(400, 5)) + np.outer(2 * y, np.eye(5)[0])
    x[:60:2] += [-10, 6, 0, 0, 0]
    found = fit(x, y)
    assert found.outliers[:60:2].all() and angle(found.directions, np.eye(5, 1)) < 15


@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_keeps_nearly_all_of_a_very_skewed_response(noise):
    rng = np.random.default_rng(10)
    x = rng.normal(size=(1000, 5))
    y = np.exp(1.5 * x[:, 0] + noise * rng.normal(size=1000))
    found = fit(x, y)
    # The noisiest rows count in full, as in nonlinear least squares, which costs precision here.
    assert np.mean(found.weights == 0) < 0.03 and angle(found.directions, np.eye(5, 1)) < 6


def test_a_step_in_the_link_is_signal_and_no_outlier():
    rng = np.random.default_rng(11)
    x = rng.normal(size=(600, 5))
    found = rr.TauSIR(10.0 * (x[:, 0] > 1.3) + rng.normal(size=600), x).fit()
    assert angle(found.directions[:, :1], np.eye(5, 1)) < 15


def test_a_mass_point_does_not_take_over_the_scale():
    rng, angles = np.random.default_rng(13), []
    for _ in range(15):
        x, y, truth, _ = index_model(rng, 600, 5, 1)
        y = np.maximum(y - 0.5, 0)
        found = fit(x, y)
        assert np.mean(found.weights == 0) < 0.03
        angles.append([angle(it, truth) for it in (found.directions, sir(x, y, 1))])
    robust, classical = np.mean(angles, axis=0)
    assert robust < 1.15 * classical


def test_two_populations_along_the_index_both_count():
    rng = np.random.default_rng(12)
    x = rng.normal(size=(500, 5))
    x[:150, 0] += 8
    found = fit(x, x[:, 0] + rng.normal(size=500) / 2)
    assert found.outliers.mean() < 0.05 and angle(found.directions, np.eye(5, 1)) < 8


@pytest.mark.parametrize(("share", "screen"), [(0.3, True), (0.5, True), (0.7, True), (0.3, False)])
def test_dummies_and_interactions_keep_their_proportions(share, screen):
    rng = np.random.default_rng(13)
    c, d = rng.normal(size=20_000), (rng.random(20_000) < share).astype(float)
    x = np.column_stack([c, d, c * d])
    found = fit(x, x @ [0.4, 0.4, 0.2] + rng.normal(size=20_000), screen=screen)
    classical = sir(x, x @ [0.4, 0.4, 0.2] + rng.normal(size=20_000), 1)
    assert found.exact_fit is None and found.outliers.mean() < 0.03
    np.testing.assert_allclose(found.directions, classical, atol=0.1)


@pytest.mark.parametrize(
    "coarsen",
    [np.round, lambda x: x.round().clip(-2, 2) + 3, lambda x: np.maximum(x - 0.7, 0)],
    ids=["integers", "five points", "mostly zero"],
)
def test_coarse_columns_cost_no_protection(coarsen):
    rng, angles = np.random.default_rng(14), []
    for _ in range(10):
        x = coarsen(rng.normal(size=(400, 5)))
        y = x[:, 0] / x[:, 0].std() + rng.normal(size=400) / 2
        x[:60, 1], y[:60] = x[:60, 1] + 8, y[:60] + 8
        found = fit(x, y)
        assert not found.weights[:60].any()
        angles.append(
            [angle(it, np.eye(5, 1)) for it in (found.directions, sir(x[60:], y[60:], 1))]
        )
    robust, oracle = np.mean(angles, axis=0)
    assert robust < 1.1 * oracle


def test_a_missing_value_code_in_many_rows_is_no_factor_level():
    x, y, truth, _ = index_model(np.random.default_rng(14), 400, 5, 1)
    x[:120, 0] = -9999
    found = fit(x, y)
    assert found.outliers[:120].all() and angle(found.directions, truth) < 10


@pytest.mark.parametrize("options", [{"refine": False}, {"screen": False}])
def test_a_polynomial_basis_is_not_captured_by_far_responses(options):
    x, y, truth, _ = index_model(np.random.default_rng(15), 400, 5, 1)
    y[:40] += 12
    found = fit(x, y, basis=np.column_stack([y, y**2, y**3]), **options)
    assert angle(found.directions, truth) < 7


@pytest.mark.parametrize(
    "derive", [lambda a, b: a**2, lambda a, b: a**3, lambda a, b: np.exp(a / 4), np.multiply]
)
@pytest.mark.parametrize("whole", [False, True])
def test_a_function_of_other_columns_makes_no_outliers(derive, whole):
    rng = np.random.default_rng(16)
    x = rng.normal(4, 2, size=(600, 3))
    x = (5 * x).round() / 5 if whole else x
    x = np.column_stack([derive(x[:, 0], x[:, 1]), x])
    y = (x / x.std(axis=0)) @ [-0.5, 1, 0.3, 0.5] + rng.normal(size=600) / 2
    classical = rr.SIR(y, x).fit(n_components=1)
    x[:30, 3] += 25
    found = fit(x, y)
    assert found.outliers[:30].all() and found.outliers[30:].mean() < 0.05
    assert np.corrcoef(found.transform(x[30:]).T, classical.transform(x[30:]).T)[0, 1] > 0.995


@pytest.mark.parametrize(
    ("model", "options"), [(rr.SIR, {}), (rr.TauSIR, {}), (rr.TauSIR, {"screen": False})]
)
def test_sampling_weights_give_the_populations_direction(model, options):
    rng = np.random.default_rng(17)
    x = rng.normal(size=(4000, 3))
    second = np.arange(4000) % 2 == 0
    y = x[:, 0] + np.where(second, 0.5, -0.5) * x[:, 1] + rng.normal(size=4000)
    weights = np.where(second, 9.0, 1.0)
    found, rescaled = (
        model(y, x, sample_weight=it).fit(n_components=1, **options)
        for it in (weights, 1e6 * weights)
    )
    assert found.params[1] / found.params[0] == pytest.approx(0.4, abs=0.07)
    np.testing.assert_allclose(rescaled.bse, found.bse, rtol=1e-6)


def test_an_outlier_with_a_large_sampling_weight_is_still_an_outlier():
    x, y, truth, _ = index_model(np.random.default_rng(18), 400, 5, 1, share=0.02, distance=10)
    found = rr.TauSIR(y, x, sample_weight=np.where(np.arange(400) < 8, 1e3, 1)).fit()
    assert not found.weights[:8].any() and angle(found.directions, truth) < 8


def test_a_cluster_that_one_index_let_in_is_judged_again_by_two():
    rng, angles = np.random.default_rng(12), []
    design = {"share": 0.3, "distance": 10, "where": "oblique", "link": "square and line"}
    for _ in range(8):
        x, y, truth, _ = index_model(rng, 400, 10, 2, **design)
        angles.append(angle(fit(x, y, 2).directions, truth))
    assert np.mean(angles) < 8


@pytest.mark.parametrize(
    ("classes", "options", "refused"),
    [
        (True, {"efficiency": 0.9}, "efficiency"),
        (True, {"refine": True}, "refine"),
        (False, {"screen": False, "refine": True}, "refine"),
        (False, {"screen": False, "keep": [0]}, "keep"),
    ],
)
def test_an_option_that_cannot_affect_the_fit_is_refused(classes, options, refused):
    x, y, _, _ = index_model(np.random.default_rng(0), 100, 3, 1)
    with pytest.raises(ValueError, match=f"{refused}= cannot affect this fit"):
        fit(x, y > 0 if classes else y, **options)
