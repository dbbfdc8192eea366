import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import robreg as rr
from robreg.core.geometry import canonical_order
from robreg.core.row_space import SubsetPCA, robust_centring, span_of
from robreg.covariance.outlyingness import location_and_scale, outlyingness
from robreg.pca.robpca import fit_robpca
from tests import pls_designs as designs

ALCOHOL = [24, 25, 35, 36, 37, 38]


def fit(x, k, scale=False, support=0.75):
    return fit_robpca(np.ascontiguousarray(x), k, support, scale, np.random.default_rng(0))


def planted(n, p, seed=0):
    """Return three factors with a fifth of the rows far from their subspace."""
    rng, model = np.random.default_rng(seed), designs.noisy_factors(p)
    x = model.draw(rng, n)[0]
    x[: n // 5] += 8 * rng.standard_normal(p)
    return x, model


def test_octane_has_six_outliers(real_data):
    screening = fit(designs.arrays(real_data("octane"), ["y"])[0], 2).screening
    assert sorted(np.argsort(screening.diagnostics["orthogonal_distance"])[-6:]) == ALCOHOL
    assert screening.outliers[ALCOHOL].all() and screening.outliers.sum() <= 8


@pytest.mark.parametrize(("n", "p"), [(100, 8), (60, 150), (12_000, 8)])
def test_outliers_do_not_turn_the_subspace(n, p):
    x, _ = planted(n, p)
    found, clean = fit(x, 3), x[n // 5 :]
    axes = np.linalg.svd(clean - clean.mean(axis=0), full_matrices=False)[2][:3]
    assert np.degrees(linalg.subspace_angles(found.loadings, axes.T).max()) < 3
    assert found.screening.outliers[: n // 5].all()
    assert found.screening.outliers[n // 5 :].sum() <= stats.binom.ppf(0.99, len(clean), 0.05)


@pytest.mark.parametrize(("n", "p"), [(100, 8), (60, 150)])
def test_orthogonal_equivariance_in_any_row_order(n, p):
    x, _ = planted(n, p)
    x[-1] *= 1e12
    rotation = stats.ortho_group.rvs(p, random_state=1)
    order = np.random.default_rng(2).permutation(n)
    first, second = fit(x, 4), fit(3 * x[order] @ rotation + 7, 4)
    assert_allclose(second.location, 3 * first.location @ rotation + 7, atol=1e-8)
    assert_allclose(second.eigenvalues, 9 * first.eigenvalues, rtol=1e-8)
    assert_allclose(np.abs(second.loadings.T @ rotation.T @ first.loadings), np.eye(4), atol=1e-8)
    assert_array_equal(second.screening.outliers, first.screening.outliers[order])


def test_eigenvalues_are_consistent_over_sixteen_orders_of_magnitude():
    spreads = np.array([1e4, 1.0, 1e-4])
    x = np.random.default_rng(3).standard_normal((4000, 3)) * spreads
    assert_allclose(fit(x, 3).eigenvalues, spreads**2, rtol=0.1)


@pytest.mark.parametrize(("n", "p", "k"), [(20, 4, 2), (50, 10, 7), (100, 20, 1), (40, 400, 3)])
def test_few_clean_rows_are_flagged(n, p, k):
    rng, shares = np.random.default_rng(4), []
    for _ in range(25):
        found = fit(rng.standard_normal((n, p)), k)
        new = found.screening.flag(found.diagnose(rng.standard_normal((100, p))))
        shares.append([found.screening.outliers.mean(), new.mean()])
    assert (np.mean(shares, axis=0) < 0.05).all()


def test_the_chosen_fit_is_the_one_with_that_k():
    x = designs.spectra(50).draw(np.random.default_rng(5), 80)[0]
    chosen = fit(x, None)
    assert chosen.n_components == 2 and "90%" in chosen.choice
    assert_allclose(chosen.loadings, fit(x, 2).loadings, atol=1e-9)


def test_k_is_the_number_of_factors_when_noise_holds_most_variance():
    rng = np.random.default_rng(6)
    x = rng.standard_normal((100, 3)) @ rng.standard_normal((3, 300))
    assert fit(x + 2 * rng.standard_normal(x.shape), None).n_components == 3


def test_rows_on_a_hyperplane_are_an_exact_fit():
    x = np.random.default_rng(7).standard_normal((100, 4))
    x[20:, 3] = x[20:, 0] - x[20:, 1] + 2
    found = fit(x, 4)
    assert found.eigenvalues[-1] == 0
    assert_allclose(found.loadings.T @ found.loadings, np.eye(4), atol=1e-10)
    assert_array_equal(found.exact_fit.rows, np.arange(100) >= 20)
    assert_allclose(x[20:] @ found.exact_fit.normals[0], found.exact_fit.offsets[0])


def test_outlyingness_in_one_dimension_is_a_robust_z_score():
    z = np.random.default_rng(8).standard_normal((3000, 1))
    z[:300] += 20
    (location,), (scale,) = location_and_scale(z.T.copy(), 0.75)
    assert abs(location) < 0.06 and abs(scale - 1) < 0.1
    found = outlyingness(z, 2250, np.random.default_rng(0))
    assert_allclose(found, np.abs(z[:, 0] - location) / scale, atol=1e-9)


@pytest.mark.parametrize("shape", [(50, 6), (50, 50), (700, 320)])
def test_axes_of_successive_subsets_match_the_svd(shape):
    rng = np.random.default_rng(9)
    z = rng.standard_normal(shape)
    decomposer = SubsetPCA(z)
    for rows in rng.random((2, len(z))) < 0.8:
        axes = decomposer.axes(rows, 3)
        _, singular, vectors = np.linalg.svd(z[rows] - z[rows].mean(axis=0), full_matrices=False)
        assert_allclose(axes.variances, singular[:3] ** 2 / (rows.sum() - 1))
        assert_allclose(np.abs(axes.vectors @ vectors[:3].T), np.eye(3), atol=1e-6)


def test_clear_axes_of_a_tall_table_match_the_svd():
    rng = np.random.default_rng(9)
    z = rng.standard_normal((1200, 3)) @ rng.standard_normal((3, 850)) + 2
    z += 0.1 * rng.standard_normal(z.shape)
    rows = rng.random(len(z)) < 0.8
    axes = SubsetPCA(z).axes(rows, 3)
    _, singular, vectors = np.linalg.svd(z[rows] - z[rows].mean(axis=0), full_matrices=False)
    assert_allclose(axes.variances, singular[:3] ** 2 / (rows.sum() - 1))
    assert_allclose(np.abs(axes.vectors @ vectors[:3].T), np.eye(3), atol=1e-6)


def test_outlyingness_is_the_same_from_the_rows_inner_products():
    z = np.random.default_rng(8).standard_normal((60, 50))
    z[:3], z[3:9] = z[10], 1e5 * z[3:9]
    found = (outlyingness(z, 45, np.random.default_rng(0), gram) for gram in (None, z @ z.T))
    assert_allclose(*found, rtol=1e-9)


def test_coordinates_of_wide_rows_lose_nothing_beside_a_huge_row():
    x = np.random.default_rng(10).standard_normal((30, 15_000))
    x[3] *= 1e5
    x[7] = x[8]
    centring, rows = robust_centring(x), np.arange(30)
    span = span_of(centring, x, rows)
    lengths = centring.lengths[:, None]
    assert_allclose(
        span.expand(span.coordinates) / lengths, centring.gather(x, rows) / lengths, atol=1e-9
    )


def test_ties_in_the_canonical_order_are_parted_by_value():
    design = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1).T.repeat(2, axis=0)
    shuffled = np.random.default_rng(11).permutation(design)
    (first, ranks), (second, _) = (canonical_order(np.ones(16), x) for x in (design, shuffled))
    assert_array_equal(design[first], shuffled[second])
    assert_array_equal(ranks, np.arange(16) // 2)


@pytest.mark.parametrize("seed", range(20))
def test_cutoffs_are_finite_where_most_rows_are_identical(seed):
    x = np.random.default_rng(seed).normal(size=(100, 3))
    x[:70] = 1.0
    fit = fit_robpca(x, 3, 0.75, False, np.random.default_rng(0))
    assert np.isfinite(list(fit.screening.cutoffs.values())).all()


def test_refits_alone_give_the_errors_of_many_components():
    sizes = np.r_[100, 30, 0.95 ** np.arange(58)]
    results = rr.ROBPCA(np.random.default_rng(12).normal(size=(1000, 60)) * sizes).fit(
        n_components=25
    )
    # The classical error of an axis far above the others, for the rows that are kept.
    expected = sizes[2:] / sizes[0] / results.weights.sum() ** 0.5
    assert 0.85 < np.mean(results.loadings_bse[2:, 0] / expected) < 1.25
