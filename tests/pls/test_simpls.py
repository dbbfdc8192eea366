import numpy as np
import pytest
from numpy.testing import assert_allclose

from robreg.exceptions import ColumnError, DataError
from robreg.pls.simpls import extract, fit_simpls
from tests.pls_designs import arrays


def data(n=60, p=8, q=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) * np.linspace(3, 1, p) + 5
    return x, x @ rng.standard_normal((p, q)) + rng.standard_normal((n, q))


@pytest.mark.parametrize(
    ("name", "responses"), [("gasoline", ["octane"]), ("meats", ["water", "fat", "protein"])]
)
def test_matches_r(name, responses, real_data, reference):
    expected = reference(f"simpls_{name}")
    fit = fit_simpls(*arrays(real_data(name), responses), expected["k"], False)
    coef = np.transpose(expected["coef"])
    assert_allclose(fit.coef, coef, rtol=0, atol=1e-8 * np.abs(coef).max())
    assert_allclose(fit.intercept, expected["intercept"], rtol=1e-8)
    assert_allclose(fit.explained_variance[:, 0], expected["x_share"], rtol=1e-7)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("n", [57, 58, 59, 60])
def test_all_components_give_least_squares(n, scale):
    x, y = data(n)
    fit, design = fit_simpls(x, y, 8, scale), np.column_stack([np.ones(n), x])
    solution = np.linalg.lstsq(design, y, rcond=None)[0]
    residuals = y - design @ solution
    assert_allclose(np.vstack([fit.intercept, fit.coef]), solution, atol=1e-9)
    assert_allclose(fit.residual_cov, residuals.T @ residuals / (n - 9), rtol=1e-8)


@pytest.mark.parametrize("p", [8, 200])
def test_one_response_is_least_squares_in_the_krylov_space(p):
    x, y = data(p=p, q=1)
    centred = x - x.mean(axis=0)
    scatter, cross = centred.T @ centred, centred.T @ y
    krylov = np.linalg.qr(np.hstack([cross, scatter @ cross, scatter @ scatter @ cross]))[0]
    expected = krylov @ np.linalg.solve(krylov.T @ scatter @ krylov, krylov.T @ cross)
    assert_allclose(fit_simpls(x, y, 3, False).coef, expected, atol=1e-9)


@pytest.mark.parametrize("scale", [False, True])
def test_the_parts_describe_the_fit(scale):
    x, y = data()
    fit = fit_simpls(x, y, 3, scale)
    standard = (x - x.mean(axis=0)) / (x.std(axis=0, ddof=1) if scale else 1)
    scores = fit.transform(x)
    assert_allclose(scores, standard @ fit.x_weights, atol=1e-10)
    assert_allclose(np.corrcoef(scores.T), np.eye(3), atol=1e-10)
    assert_allclose(np.linalg.lstsq(scores, standard, rcond=None)[0].T, fit.loadings, atol=1e-10)
    assert_allclose(y.mean(axis=0) + scores @ fit.y_loadings.T, fit.predict(x))
    explained = 1 - (y - fit.predict(x)).var(axis=0).sum() / y.var(axis=0).sum()
    assert_allclose([fit.explained_variance[:, 1].sum(), np.mean(fit.vip**2)], [explained, 1])


@pytest.mark.parametrize("standardise", [False, True])
def test_whole_weights_act_as_copies_of_rows(standardise):
    x, y = data()
    counts = np.random.default_rng(1).integers(3, size=(2, 60))
    x[(counts == 0).all(axis=0)] = np.nan  # never read
    fits = extract(x, y, counts.astype(float), 3, standardise)
    slopes = fits.y_loadings.swapaxes(1, 2) @ fits.rotations
    for found, copies in zip(slopes, counts, strict=True):
        expected = fit_simpls(x.repeat(copies, axis=0), y.repeat(copies, axis=0), 3, standardise)
        assert_allclose(found.T, expected.coef, atol=1e-10)


def test_components_end_with_the_rank():
    x, y = data(p=3)
    doubled = np.hstack([x, x, np.full((60, 1), 0.1)])
    fit = fit_simpls(doubled, y, 6, False)
    assert fit.n_components == 3 and not fit.coef[-1].any()
    assert_allclose(fit.coef[:3], fit_simpls(x, y, 3, False).coef / 2)


def test_a_perfect_fit_has_no_residual_variance():
    x, y = data()
    y[:, 0] = x @ np.arange(8.0)
    covariance = fit_simpls(x, y, 8, False).residual_cov
    assert not covariance[0].any() and covariance[1, 1] > 0.5


def test_impossible_requests_name_the_cause():
    x, y = data(n=6)
    with pytest.raises(DataError, match="at most 5"):
        fit_simpls(x, y, 6, False)
    with pytest.raises(ColumnError, match="Every predictor is constant"):
        fit_simpls(np.ones((6, 2)), y, 1, False)
    x[4, 2] = 1e300
    with pytest.raises(ColumnError, match="Values in 2 .* position 4"):
        fit_simpls(x, y, 2, False)
