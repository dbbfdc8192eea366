import numpy as np
import pandas as pd
import pytest

from robreg.datasets import make_index_model, make_regression, make_spectra

MAKERS = [make_index_model, make_regression, make_spectra]


def least_squares(simulation):
    x, y = simulation.exog, pd.DataFrame(simulation.endog)
    return np.linalg.lstsq(x - x.mean(), y - y.mean(), rcond=None)[0]


@pytest.mark.parametrize("make", MAKERS)
def test_contamination_changes_only_the_marked_rows(make):
    clean, dirty = make(100, rng=4), make(100, contamination=0.1, rng=4)
    assert dirty.outliers.sum() == 10
    assert (clean.data != dirty.data).any(axis=1).tolist() == dirty.outliers.tolist()


@pytest.mark.parametrize("make", MAKERS)
def test_another_seed_gives_other_rows_of_the_same_population(make):
    first, second = make(rng=1), make(rng=2)
    assert first.truth.equals(second.truth)
    assert not first.data.equals(second.data)


def test_least_squares_finds_the_true_slopes():
    for simulation in [make_regression(50_000, 4, 2, correlation=0.5), make_spectra(50_000, 8, 3)]:
        error = np.abs(least_squares(simulation) - simulation.truth).to_numpy().max()
        assert error < 0.05 * np.abs(simulation.truth.to_numpy()).max()


@pytest.mark.parametrize("n_components", [1, 2])
def test_the_response_is_a_function_of_the_true_indices(n_components):
    simulation = make_index_model(20_000, 5, n_components, noise=0, correlation=0.5)
    indices = (simulation.exog @ simulation.truth).to_numpy()
    u, v = indices[:, 0], indices[:, -1]
    expected = u + u**3 / 10 if n_components == 1 else u / (0.5 + (v + 1.5) ** 2)
    np.testing.assert_allclose(simulation.endog, expected)
    np.testing.assert_allclose(indices.std(axis=0), 1, atol=0.02)


def test_spectra_have_as_many_components_as_constituents():
    x = make_spectra(100, 200, 4).exog
    singular_values = np.linalg.svd(x - x.mean(), compute_uv=False)
    assert singular_values[3] > 5 * singular_values[4]


@pytest.mark.parametrize(
    "option", [{"n": 0}, {"p": 2.5}, {"contamination": 10}, {"correlation": 1}, {"n_components": 3}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        make_index_model(**option)
