"""Extreme units, wild cells, ties and degenerate shapes, through the public classes."""

import re

import numpy as np
import pytest

import robreg as rr
from tests.base.helpers import (
    AFFINE,
    ALL,
    INVERSE,
    LINEAR,
    OPTIONS,
    PLANTED,
    PLS,
    REGRESSIONS,
    ROBUST,
    SLOPES,
    SUPERVISED,
    UNSUPERVISED,
    apply,
    arrays,
    assert_close,
    assert_same_fit,
    each,
    fit,
    fit_formula,
    model,
    table,
)


def assert_equivariant(name, x_units=1.0, y_units=1.0, offset=0.0, rtol=1e-6, **options):
    """Check a fit in other units against the tidy one: estimates, errors and flags."""
    y, x = arrays()
    tidy = fit(name, y, x, **options)
    moved = x * x_units + offset
    results = fit(name, y * y_units + offset, moved, **options)
    units = np.ones(4) * x_units
    if name in ROBUST:
        np.testing.assert_array_equal(results.outliers, tidy.outliers)
    if name in SUPERVISED:
        assert_close((results.predict(moved) - offset) / y_units, tidy.predict(x), rtol)
    errors, tidy_errors = (it.bootstrap(20).bse for it in (results, tidy))
    if name in LINEAR:
        assert_close(results.coef[:, 0] * units / y_units, tidy.coef[:, 0], rtol)
        assert_close(errors[1:] * units / y_units, tidy_errors[1:], 100 * rtol)
        assert_close(moved @ results.coef[:, 0] + results.intercept, results.predict(moved))
    elif name in INVERSE:
        assert_close(results.params * units, tidy.params, rtol)
        assert_close(errors * units, tidy_errors, 100 * rtol)
    else:
        assert_close((results.location - offset) / units, tidy.location, 10 * rtol)
        assert_close(results.diagnose(moved).iloc[:, 0], tidy.diagnostics.iloc[:, 0], rtol)


@each(ALL)
def test_columns_in_very_different_units(name):
    assert_equivariant(name, [1e-8, 1e8, 1, 1e3], **({} if name in AFFINE else {"scale": True}))


@each(ALL)
@pytest.mark.parametrize("units", [1e-8, 1e8])
def test_everything_in_extreme_units(name, units):
    assert_equivariant(name, units, units)


@each(ALL)
def test_a_large_offset(name):
    assert_equivariant(name, offset=1e9, rtol=1e-5)


@each(SUPERVISED)
def test_a_response_in_tiny_units(name):
    assert_equivariant(name, y_units=1e-12)


@each(ALL)
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_the_order_of_rows_does_not_matter(name, ties, given):
    y, x = arrays()
    y = np.round(y) if ties else y
    order = np.random.default_rng(5).permutation(len(y))
    options = OPTIONS[name] if given else {}
    first, second = model(name, y, x).fit(**options), model(name, y[order], x[order]).fit(**options)
    assert_close(second.params, first.params, 1e-6)
    if name in ROBUST:
        np.testing.assert_array_equal(second.outliers, first.outliers[order])


@each(ALL)
def test_the_same_call_twice_is_identical(name):
    first, second = (model(name, *arrays()).fit() for _ in range(2))
    assert_same_fit(first, second, rtol=0)
    np.testing.assert_array_equal(first.bootstrap(20).bse, second.bootstrap(20).bse)


@each(ROBUST)
@pytest.mark.parametrize("wild", [1e300, -1.7e308, -9999])
@pytest.mark.parametrize("column", ["b", "y"])
def test_one_wild_cell_is_flagged_and_harmless(name, wild, column):
    if name in UNSUPERVISED and column == "y":
        column = "d"
    data = table()
    without = fit_formula(name, data.drop(index=50))
    data.loc[50, column] = wild
    results = fit_formula(name, data)
    assert results.outliers[50] and results.outliers[:PLANTED].all()
    assert results.diagnose(data).outlier[50]
    if name == "ROBPCA":
        assert_close(results.eigenvalues, without.eigenvalues, 0.15)
    else:
        assert_close(results.params, without.params, 0.15)
    assert np.isfinite(apply(results, data).drop(index=50)).all(axis=None)
    results = results.bootstrap(30)
    assert (results.bse < 1).all()
    results.remove_data()
    assert not re.search(r"\b(nan|inf)\b", str(results.summary()))


@each(["SIR", "SIMPLS"])
def test_a_classical_fit_names_a_cell_that_overflows(name):
    data = table()
    data.loc[50, "b"] = 1e300
    with pytest.raises(rr.DataError, match="'b'"):
        fit_formula(name, data)


@each(ALL)
def test_duplicated_rows(name):
    y, x = arrays()
    once, twice = fit(name, y, x), fit(name, np.tile(y, 2), np.tile(x, (2, 1)))
    if name == "ROBPCA":
        assert_close(twice.eigenvalues, once.eigenvalues, 0.2)
    else:
        assert_close(twice.params, once.params, 0.2 if name in ROBUST else 1e-2)
    if name in ROBUST:
        assert twice.outliers[:PLANTED].all()
        np.testing.assert_array_equal(twice.outliers[:100], twice.outliers[100:])


@each(ALL)
@pytest.mark.parametrize("n", [7, 9])
def test_barely_more_rows_than_columns(name, n):
    y, x = arrays(n, planted=0)
    results = fit(name, y, x)
    assert np.isfinite(results.params).all()
    if name in SUPERVISED:
        assert np.corrcoef(results.predict(x), y)[0, 1] > 0.6
    assert f" {n} " in str(results.summary())


def test_mcd_with_150_columns():
    x = np.random.default_rng(0).normal(size=(600, 150))
    x[:30] += 3
    results = rr.MCD(x).fit()
    assert results.outliers[:30].all() and results.outliers[30:].mean() < 0.06
    assert np.median(results.scatter.diagonal()) == pytest.approx(1, abs=0.1)


@each(ALL)
def test_a_single_predictor(name):
    rng = np.random.default_rng(2)
    x = rng.normal(size=100)
    y = 1 + 2 * x + 0.1 * rng.normal(size=100)
    if name in ROBUST:
        x[:PLANTED] += 12
    results = model(name, y, x).fit()
    if name in SUPERVISED:
        assert results.predict([0.5, -0.5]) == pytest.approx([2, 0], abs=0.1)
    else:
        assert results.params == pytest.approx([0, 1] if name == "MCD" else [1, 1], abs=0.35)
    if name in ROBUST:
        assert results.outliers[:PLANTED].all()
    assert "x1" in str(results.summary())


@each(INVERSE)
def test_a_binary_response_gives_one_direction(name):
    y, x = arrays(300, planted=0)
    results = model(name, (y > 1).astype(int), x).fit()
    assert results.n_components == 1
    assert np.corrcoef(results.transform(x)[:, 0], x @ SLOPES)[0, 1] > 0.98


@each(LINEAR)
@pytest.mark.filterwarnings("ignore::robreg.ExactFitWarning")
def test_a_perfect_fit_is_returned_with_zero_scale(name):
    _, x = arrays(planted=0)
    results = fit(name, 1 + x @ SLOPES, x, **({"n_components": 4} if name in PLS else {}))
    assert_close(results.params, [1, *SLOPES])
    assert results.scale < 1e-20 and results.rsquared == pytest.approx(1)
    assert results.bse.max() < 1e-9
    if name in ROBUST:
        assert not results.outliers.any()
    assert "1.0000" in str(results.summary())


@each([*REGRESSIONS, "RSIMPLS", "MCD", "ROBPCA"])
def test_most_rows_on_a_hyperplane_are_an_exact_fit(name):
    y, x = arrays(planted=0)
    y[20:] = 1 + x[20:] @ SLOPES
    both = np.column_stack([x, y])
    options = {"n_components": 4} if name in ("RSIMPLS", "ROBPCA") else {}
    with pytest.warns(rr.ExactFitWarning, match="80 of 100 rows satisfy") as caught:
        results = fit(name, y, both if name in ("MCD", "ROBPCA") else x, **options)
    assert caught[0].filename.endswith("helpers.py")
    exact = results.exact_fit
    np.testing.assert_array_equal(exact.rows, np.arange(100) >= 20)
    assert_close(exact.normals[0] / exact.normals[0, -1], [*-SLOPES, 1])
    assert exact.offsets[0] / exact.normals[0, -1] == pytest.approx(1)
    assert results.outliers[:20].all()
    results.remove_data()
    assert "Exact fit: 80 of 100 rows" in str(results.summary())


@each(ROBUST)
def test_most_rows_identical_are_an_exact_fit(name):
    y, x = arrays(planted=0)
    y[40:], x[40:] = y[40], x[40]
    options = {"support": 0.5} if name in ("ROBPCA", "RSIMPLS", "MCDRegression") else {}
    with pytest.warns(rr.ExactFitWarning):
        results = fit(name, y, x, **options)
    assert results.exact_fit.rows[40:].all() and not results.outliers[40:].any()
    if name in UNSUPERVISED:
        assert_close(results.location, x[40])
    elif name in LINEAR:
        # RSIMPLS reports the point, and takes its slopes from all the rows that it keeps.
        assert_close(results.predict(x[40]), [y[40]], 0.05 if name == "RSIMPLS" else 1e-9)
    results.remove_data()
    assert "Exact fit" in str(results.summary())


@each([*PLS, "ROBPCA"])
@pytest.mark.parametrize("scale", [False, True])
def test_constant_and_collinear_columns_are_harmless_to_projections(name, scale):
    y, x = arrays()
    tidy = fit(name, y, x, scale=scale)
    padded = np.column_stack([x, np.full(100, 7.0)])
    assert_close(apply(fit(name, y, padded, scale=scale), padded), apply(tidy, x), 1e-6)
    doubled = np.hstack([x, x]) / 2**0.5
    results = fit(name, y, doubled, scale=scale)
    if name in PLS:
        assert_close(results.predict(doubled)[PLANTED:], tidy.predict(x)[PLANTED:], 0.1)
    if name in ROBUST:
        assert results.outliers[:PLANTED].all()
    assert np.isfinite(results.bootstrap(20).bse).all()


@each(PLS)
def test_one_constant_response_among_several_is_harmless_to_pls(name):
    data = table().assign(z=5.0)
    results, alone = fit_formula(name, data, left="y + z"), fit_formula(name, data)
    assert_close(results.equation("y").params, alone.params, 0.05)
    assert_close(results.equation("z").params, [5, 0, 0, 0, 0])
    assert results.rsquared == results.equation("y").rsquared
    assert "Fit of each response" in str(results.summary())


@each(SUPERVISED)
def test_a_level_with_one_row_survives_resampling(name):
    data = table()
    data.loc[60, "g"] = "rare"
    results = fit_formula(name, data, "a + b + c + g").bootstrap(50)
    assert np.isfinite(results.params["g[T.rare]"]) and np.isfinite(results.bse).all()
    assert "failed" not in str(results.summary())
    if name in PLS:
        assert np.isfinite(results.cross_validate().table["rmse"]).all()
