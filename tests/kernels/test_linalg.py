import numba
import numpy as np
import pytest

from robreg.core import geometry
from robreg.core.columns import describe_columns
from robreg.kernels import linalg, order
from robreg.kernels.mcd import univariate_mcd


@pytest.mark.parametrize(("p", "n"), [(1, 7), (2, 256), (5, 257), (11, 700)])
def test_moments_and_distances_match_numpy(p, n):
    rng = np.random.default_rng(p)
    z, weights = rng.normal(size=(p, n)), rng.random(n)
    covariance = np.atleast_2d(np.cov(z, aweights=weights, bias=True))
    np.testing.assert_allclose(geometry.covariance_of(geometry.moments_of(z, weights)), covariance)
    centred = z - np.average(z, axis=1, weights=weights)[:, None]
    expected = (centred * np.linalg.solve(covariance, centred)).sum(axis=0)
    found = geometry.squared_distances(z, geometry.whitening(z, weights))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(("b", "m", "n"), [(1, 1, 1), (3, 4, 16), (5, 7, 37), (10, 41, 3)])
def test_inner_products_match_numpy(b, m, n):
    few, many = np.split(np.random.default_rng(b).normal(size=(b + m, n)), [b])
    linalg.inner_products(few, many, out := np.full((b, m), np.nan))
    np.testing.assert_allclose(out, few @ many.T, atol=1e-12)


def test_a_dependent_variable_is_skipped_and_its_equation_found():
    z = np.random.default_rng(0).normal(size=(4, 50))
    z[2] = 3 + z[0] - 2 * z[1]
    dependent, equations = geometry.relations(geometry.moments_of(z, np.ones(50)))
    assert dependent.tolist() == [2]
    np.testing.assert_allclose(equations, [[-3, -1, 2, 1, 0]], atol=1e-10)


def test_jacobi_rotations_give_the_singular_values():
    matrix = np.random.default_rng(1).normal(size=(5, 8))
    rotated, rotation = matrix.copy(), np.eye(5)
    numba.njit(linalg.orthogonalise_rows)(rotated, rotation)
    np.testing.assert_allclose(np.linalg.norm(rotated, axis=1), np.linalg.svd(matrix)[1])
    np.testing.assert_allclose(rotation @ matrix, rotated, atol=1e-12)


def test_selection_matches_sorting_with_ties():
    values = np.random.default_rng(2).integers(9, size=40).astype(float)
    select = numba.njit(order.kth_smallest)
    assert [select(values, k, np.empty(40)) for k in range(40)] == sorted(values)


@pytest.mark.parametrize("n", [2, 3, 10, 51])
def test_column_scale_is_the_median_nonzero_deviation(n):
    x = np.random.default_rng(n).exponential(size=(n, 30)).round(1)
    x[0] += 20
    columns = describe_columns(x)
    center = np.quantile(x, 0.5, axis=0, method="lower")
    steps = np.where(x == center, np.nan, np.abs(x - center))
    np.testing.assert_array_equal(columns.center, center)
    np.testing.assert_allclose(columns.scale, np.nanquantile(steps, 0.5, axis=0, method="lower"))


def test_univariate_mcd_is_the_tightest_window_despite_a_huge_value():
    values = np.sort(np.append(np.random.default_rng(3).normal(size=30), -1e30))
    windows = np.lib.stride_tricks.sliding_window_view(values, 17)
    best = windows[windows.var(axis=1).argmin()]
    np.testing.assert_allclose(
        np.ravel(univariate_mcd(values[None], 17)), [best.mean(), best.var()]
    )
