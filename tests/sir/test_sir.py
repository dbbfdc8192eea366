import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import sqrtm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from statsmodels.regression.dimred import SlicedInverseReg

from robreg import TauSIR
from robreg.core.tau import tune
from robreg.inference.rank import classical_test
from robreg.inference.resampling import Scheme
from robreg.sir import inference
from robreg.sir.classical import InverseRegression, Response
from robreg.sir.link import discriminant, smooth
from robreg.sir.published import fit_published_sir
from tests import literal
from tests.designs import angle, index_model


@pytest.fixture
def ais(real_data, reference):
    frame = real_data("ais")
    x = np.log(frame[["Ht", "Wt", "RCC", "WCC", "Hc", "Hg", "Ferr", "SSF"]].to_numpy())
    slices = Response(np.array(reference("sir_ais")["slice"], dtype=float), categorical=True)
    return np.ascontiguousarray(x), np.array(frame["LBM"]), slices


def index_angle(x, first, second):
    centred = x - x.mean(axis=0)
    return angle(centred @ first, centred @ np.array(second))


def published(x, response, k):
    return fit_published_sir(x, response, k, 0.95, 0.5)[0]


def fit_sir(x, response, k):
    return InverseRegression(x, response).fit(k)


def test_sir_matches_r(ais, reference):
    (x, _, slices), expected = ais, reference("sir_ais")
    fit, scheme = fit_sir(x, slices, 3), Scheme(len(x))
    np.testing.assert_allclose(fit.eigenvalues, expected["eigenvalues"], atol=1e-6)
    unit = fit.directions / np.linalg.norm(fit.directions, axis=0)
    np.testing.assert_allclose(np.abs(unit), np.abs(expected["directions"]), atol=1e-6)
    table = inference.test_directions(fit, x, slices, "asymptotic", 0.05, scheme).columns
    for ours, theirs in (("statistic", "Stat"), ("df", "df"), ("pvalue", "p.value")):
        np.testing.assert_allclose(
            table[ours][:4], [r[theirs] for r in expected["li_test"]], atol=1e-6
        )
    tests = np.array(
        [inference.test_predictors(fit, x, slices, np.array([j]), scheme) for j in range(8)]
    )
    np.testing.assert_allclose(tests[:, 0], expected["coordinate_test"]["statistic"], atol=1e-6)
    np.testing.assert_allclose(tests[:, 2], expected["coordinate_test"]["pvalue"], atol=1e-6)


def test_sir_spans_the_space_of_statsmodels():
    x, y, _, _ = index_model(np.random.default_rng(0), 403, 6, 2, correlated=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = SlicedInverseReg(y, x).fit(slice_n=50).params[:, :2]
    assert angle(fit_sir(x, Response(y, n_slices=8), 2).directions, theirs) < 1e-6


def test_sir_agrees_with_the_papers_equations():
    n, p, k = 360, 4, 2
    x, y, _, _ = index_model(np.random.default_rng(1), n, p, k, correlated=True)
    fit = fit_sir(x, Response(y, n_slices=12), k)
    means = np.array([x[fit.slices == h].mean(axis=0) for h in range(12)])
    between, within = (
        np.cov(means[fit.slices].T, bias=True),
        np.cov((x - means[fit.slices]).T, bias=True),
    )
    root = sqrtm(between)
    c = np.linalg.eigh(np.linalg.inv(root) @ within @ np.linalg.inv(root))[1][:, ::-1]
    scatter = within + root @ c @ np.diag([1] * (p - k) + [0] * k) @ c.T @ root  # (3)
    half, inverse_half = sqrtm(scatter), np.linalg.inv(sqrtm(scatter))
    d = np.linalg.eigh(inverse_half @ between @ inverse_half)[1][:, -k:]
    alphas = (means - x.mean(axis=0)) @ (half @ d @ d.T @ inverse_half).T + x.mean(axis=0)  # (7)
    np.testing.assert_allclose(fit.scatter, scatter, atol=1e-10)
    np.testing.assert_allclose(fit.slice_means, alphas, atol=1e-10)
    assert angle(fit.directions, np.linalg.solve(np.cov(x.T), half @ d)) < 1e-6  # (8)
    llf = stats.multivariate_normal(cov=scatter).logpdf(x - alphas[fit.slices]).sum()
    assert fit.llf == pytest.approx(llf)
    ratio = classical_test(fit.eigenvalues, 11, n, "likelihood", 0.05).columns["statistic"][k]
    assert ratio == pytest.approx(2 * (fit_sir(x, Response(y, n_slices=12), p).llf - llf))


def test_equal_responses_share_a_slice():
    x, y, _, _ = index_model(np.random.default_rng(2), 300, 4, 1)
    y = np.maximum(y, 0).round(1)
    slices = fit_sir(x, Response(y), 1).slices
    assert all(len(set(slices[y == value])) == 1 for value in set(y))
    assert slices.max() == 9 and np.bincount(slices).min() >= 7


@pytest.mark.parametrize(
    ("p", "c1", "c2"), [(7, 4.332, 4.734), (8, 4.647, 4.918), (10, 5.219, 5.258)]
)
def test_tuning_constants(p, c1, c2):
    tuning = tune(p, 0.95, 0.5)
    assert (tuning.c1, tuning.c2) == pytest.approx((c1, c2), abs=1e-3)
    assert literal.expected_rho(tune(p, 0.9, 0.25).c1, p) == pytest.approx(0.25, abs=1e-6)


@pytest.mark.parametrize("k", [1, 2])
def test_published_tau_sir_matches_taupfc(k, ais, reference):
    (x, _, slices), expected = ais, reference(f"tau_sir_ais_k{k}")
    fit, tuning = published(x, slices, k), tune(8, 0.95, 0.5)
    assert index_angle(x, fit.directions, expected["directions"]) < 1
    d = literal.distances(x - fit.slice_means[fit.slices], fit.scatter)
    np.testing.assert_allclose(fit.screening.diagnostics["distance"], d, rtol=1e-6)
    assert literal.tau_squared(d, tuning) == pytest.approx(literal.expected_rho(tuning.c2, 8), 1e-5)
    theirs = literal.objective(np.array(expected["distance"]), expected["scatter"], tuning)
    assert literal.objective(d, fit.scatter, tuning) <= theirs


def test_a_cubic_basis_matches_taupfc(ais, reference):
    x, y, _ = ais
    fit = published(x, Response(y, basis=np.column_stack([y, y**2, y**3])), 1)
    assert index_angle(x, fit.directions, reference("tau_pfc_ais")["directions"]) < 1


@pytest.mark.parametrize("estimator", [fit_sir, published])
def test_slice_indicators_as_a_basis_give_the_sliced_fit(estimator):
    x, y, _, _ = index_model(np.random.default_rng(3), 300, 5, 2)
    sliced = estimator(x, Response(y, n_slices=6), 2)
    fit = estimator(x, Response(y, basis=np.eye(6)[sliced.slices]), 2)
    np.testing.assert_allclose(fit.directions, sliced.directions, atol=1e-6)
    np.testing.assert_allclose(fit.scatter, sliced.scatter, atol=1e-6)


@pytest.mark.parametrize(("link", "limit"), [(np.sinh, 0.12), (np.square, 0.1), (np.tanh, 0.07)])
def test_the_link_follows_a_curve_through_outliers(link, limit):
    rng = np.random.default_rng(4)
    indices, grid = rng.normal(size=(500, 1)), np.linspace(-2, 2, 41)[:, None]
    y = link(indices[:, 0]) + rng.normal(size=500) / 4
    y[:50], y[50] = 20, 1e300
    errors = smooth(indices, y, np.ones(len(y))).predict(grid) - link(grid[:, 0])
    assert np.sqrt(np.mean(errors**2)) < limit


def test_the_link_fits_a_surface_and_classes():
    x, y, _, _ = index_model(np.random.default_rng(5), 2000, 2, 2)
    errors = smooth(x[:1000], y[:1000], np.ones(1000)).predict(x[1000:]) - y[1000:]
    assert np.median(np.abs(errors)) < 1.1 * 0.5 * stats.norm.ppf(0.75)  # the noise alone
    classes = np.digitize(x[:, 0], [-0.5, 0.5]).astype(float)
    theirs = LinearDiscriminantAnalysis().fit(x, classes).predict(x)
    assert (
        np.mean(
            discriminant(x, classes.astype(int), np.ones(len(x)), len(set(classes))).predict(x)
            == theirs
        )
        > 0.998
    )


def test_one_unrelated_predictor_gives_no_direction():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    results = TauSIR(y, x[:, None]).fit()
    assert results.n_components == 0
    assert results.predict() == pytest.approx(y.mean(), abs=0.05)
