import numpy as np
import pandas as pd
import pytest

from robreg.estimators.sir.classical import fit_sir
from robreg.estimators.sir.slicing import Response
from robreg.estimators.sir.tau_sir import fit_tau_sir
from tests.benchmarks.accuracy_sir import SCENARIOS
from tests.designs import angle, index_model


def fit(x, y, k=1, screen=True, **response):
    return fit_tau_sir(x, Response(y, **response), k, 0.95, 0.5, screen, np.random.default_rng(0))


@pytest.mark.parametrize(("scenario", "target"), [pytest.param(*s[1:], id=s[0]) for s in SCENARIOS])
def test_stays_near_the_oracle(scenario, target):
    rng, angles = np.random.default_rng(7), []
    for _ in range(40):
        x, y, truth, m = index_model(rng, 400, 10, 1, **scenario)
        fits = fit(x, y), fit_sir(x[m:], Response(y[m:]), 1)
        angles.append([angle(found.directions, truth) for found in fits])
    robust, oracle = np.mean(angles, axis=0)
    assert robust <= target * oracle


@pytest.mark.parametrize("screen", [False, True])
@pytest.mark.parametrize(("n", "k"), [(300, 1), (300, 2), (2500, 1)])
def test_is_affine_equivariant_and_ignores_row_order(screen, n, k):
    rng = np.random.default_rng(8)
    x, y, _, _ = index_model(rng, n, 6, k, share=0.08, distance=12, where="x")
    matrix, order, y = rng.normal(size=(6, 6)), rng.permutation(n), y.round(1)
    first, second = fit(x, y, k, screen), fit(x[order] @ matrix + 5, 3 * y[order] + 1, k, screen)
    np.testing.assert_allclose(matrix @ second.directions, first.directions, atol=1e-6)
    np.testing.assert_allclose(second.scatter, matrix.T @ first.scatter @ matrix, atol=1e-6)
    np.testing.assert_array_equal(second.screening.outliers, first.screening.outliers[order])


def test_keeps_a_small_distant_class():
    x = np.random.default_rng(9).normal(size=(300, 5))
    y = np.repeat([0.0, 1.0, 2.0], [150, 138, 12])
    x[y == 1, 0] += 2
    x[y == 2, 1] += 30
    found = fit(x, y, 2, categorical=True)
    assert found.robust.screened[y == 2].all() and found.screening.weights[y == 2].mean() > 0.75
    assert angle(found.directions, np.eye(5, 2)) < 15


@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_keeps_the_tail_of_a_skewed_response(noise):
    rng = np.random.default_rng(10)
    x = rng.normal(size=(1000, 5))
    y = np.exp(1.5 * x[:, 0] + noise * rng.normal(size=1000))
    screening, top = fit(x, y).screening, np.argsort(y)[-20:]
    assert screening.outliers[top].sum() <= 1 and screening.weights[top].mean() > 0.8


def test_a_step_in_the_link_is_signal_and_no_outlier():
    rng = np.random.default_rng(11)
    x = rng.normal(size=(600, 5))
    found = fit(x, 10.0 * (x[:, 0] > 1.3) + rng.normal(size=600))
    assert angle(found.directions, np.eye(5, 1)) < 15


def test_two_populations_along_the_index_both_count():
    rng = np.random.default_rng(12)
    x = rng.normal(size=(500, 5))
    x[:150, 0] += 8
    found = fit(x, x[:, 0] + rng.normal(size=500) / 2)
    assert found.screening.outliers.mean() < 0.05 and angle(found.directions, np.eye(5, 1)) < 8


@pytest.mark.parametrize("share", [0.3, 0.5, 0.7])
def test_dummies_and_interactions_keep_their_proportions(share):
    rng = np.random.default_rng(13)
    c, d = rng.normal(size=20_000), (rng.random(20_000) < share).astype(float)
    x = np.column_stack([c, d, c * d])
    found = fit(x, x @ [0.4, 0.4, 0.2] + rng.normal(size=20_000))
    classical = fit_sir(x, Response(x @ [0.4, 0.4, 0.2] + rng.normal(size=20_000)), 1)
    assert found.exact_fit is None and found.screening.outliers.mean() < 0.03
    np.testing.assert_allclose(found.directions, classical.directions, atol=0.1)


def test_a_wild_code_in_a_tied_column_is_flagged(real_data):
    frame = real_data("cps1985")
    terms = frame[["education", "experience", "gender", "union", "occupation"]]
    x = np.ascontiguousarray(pd.get_dummies(terms, drop_first=True).to_numpy(float))
    y, coded = np.log(frame["wage"].to_numpy()), x.copy()
    coded[::50, 0] = 99
    clean, found = fit(x, y), fit(coded, y)
    assert found.screening.outliers[::50].all()
    assert np.corrcoef(clean.transform(x).T, found.transform(x).T)[0, 1] > 0.99


def test_a_missing_value_code_in_many_rows_is_no_factor_level():
    x, y, truth, _ = index_model(np.random.default_rng(14), 400, 5, 1)
    x[:120, 0] = -9999
    found = fit(x, y)
    assert found.screening.outliers[:120].all() and angle(found.directions, truth) < 10


def test_a_polynomial_basis_is_not_captured_by_far_responses():
    x, y, truth, _ = index_model(np.random.default_rng(15), 400, 5, 1)
    y[:40] += 12
    assert angle(fit(x, y, basis=np.column_stack([y, y**2, y**3])).directions, truth) < 7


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
    classical = fit_sir(x, Response(y), 1)
    x[:30, 3] += 25
    found = fit(x, y)
    assert found.robust.columns.dependent.tolist() == [True, False, False, False]
    assert found.screening.outliers[:30].all() and found.screening.outliers[30:].mean() < 0.05
    assert np.corrcoef(found.transform(x[30:]).T, classical.transform(x[30:]).T)[0, 1] > 0.995


def test_nearly_collinear_columns_still_have_their_own_outliers():
    x, y, _, _ = index_model(np.random.default_rng(17), 300, 4, 1)
    x[:, 3] = x[:, 2] + 1e-3 * x[:, 3] + 0.05 * (np.arange(300) < 60)
    assert fit(x, y).screening.outliers[:60].all()


def test_the_long_tail_of_a_mostly_zero_column_is_not_wild():
    rng = np.random.default_rng(18)
    x, y, _, _ = index_model(rng, 600, 3, 1)
    x[:, 2] = np.maximum(x[:, 2], 0) ** 3
    x[0, 2] = 10 * x[:, 2].max()
    wild = fit(x, y).screening.diagnostics["tied_distance"] > 7
    assert np.flatnonzero(wild).tolist() == [0]
