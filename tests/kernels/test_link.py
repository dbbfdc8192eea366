import numpy as np
import pytest

from robreg.kernels import link

PENALTIES = np.logspace(2, -7, 27, endpoint=False)[::-1]


def ridge(x, y, free, penalty):
    """Return the coefficients, the penalised ones' df and the mean square error, literally."""
    gram = x.T @ x / len(y)
    inverse = np.linalg.inv(gram + penalty * np.diag(np.arange(len(gram)) >= free))
    coefficients = inverse @ x.T @ y / len(y)
    return coefficients, np.trace(inverse @ gram) - free, np.mean((y - x @ coefficients) ** 2)


def penalised_fit(x, y, free, spare, penalty):
    table, solution = np.column_stack([x, y]), np.empty(x.shape[1])
    return solution, *link.penalised_fit(table.T @ table / len(y), free, spare, penalty, solution)


@pytest.mark.parametrize("curves", [1, 2, 15])
@pytest.mark.parametrize("given", [0.0, PENALTIES[9]])
def test_the_penalised_fit_is_the_ridge_of_least_generalised_cross_validation(curves, given):
    rng = np.random.default_rng(curves)
    x = rng.normal(size=(60, 3 + curves)) * 0.7 ** np.arange(3 + curves)
    y, spare = x.sum(axis=1) + 0.3 * rng.normal(size=60), 60 - 3 * link.DF_PRICE
    fits = {penalty: ridge(x, y, 3, penalty) for penalty in ([given] if given else PENALTIES)}
    best = min(fits, key=lambda it: fits[it][2] / (spare - link.DF_PRICE * fits[it][1]) ** 2)
    solution, df, penalty = penalised_fit(x, y, 3, spare, given)
    assert (df, penalty) == pytest.approx((fits[best][1], best))
    np.testing.assert_allclose(solution, fits[best][0], rtol=1e-7)


def test_a_penalty_that_rounding_would_swamp_is_not_chosen():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(50), 1e6 * rng.normal(size=(50, 3)) @ rng.normal(size=(3, 12))])
    solution, df, _ = penalised_fit(x, y := x[:, 1] / 1e6, 1, 48.0, 0.0)
    assert 2 < df < 5
    np.testing.assert_allclose(x @ solution, y, atol=1e-6)
