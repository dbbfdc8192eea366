"""Absorbed effects, sampling weights, and formulas with no intercept or nothing else."""

import io

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from robreg.regression.identification import Levels
from tests import regression_designs as designs
from tests.base.helpers import REGRESSIONS, assert_close, table

both = pytest.mark.parametrize("model", [getattr(rr, name) for name in REGRESSIONS])
EFFECTS = "y ~ x1 + x2 | firm + year"
DUMMIES = "y ~ x1 + x2 + C(firm) + C(year)"


def panel(firms=60, years=6, share=0.1, seed=0, **options):
    return designs.panel(np.random.default_rng(seed), firms, years, share, **options)


def fit(formula, data, **options):
    return rr.TauRegression.from_formula(formula, data, **options).fit()


def test_the_projection_is_least_squares_on_dummies_even_along_a_chain():
    rng = np.random.default_rng(0)
    worker = np.arange(600) // 3
    codes = np.column_stack([worker, (np.arange(600) + 1) // 6, rng.integers(3, size=600)])
    z, root = rng.normal(size=(2, 600)), rng.uniform(0.1, 1, 600)
    dummies = pd.get_dummies(pd.DataFrame(codes).astype(str)).to_numpy(float)
    exact = z.T - dummies @ np.linalg.lstsq((dummies.T * root).T, (z * root).T, rcond=None)[0]
    levels = Levels.number(codes)
    residuals, effects, _ = levels.demean(z, root**2)
    assert_close(residuals.T, exact, 1e-7)
    assert_close(z.T - levels.total(effects.T), exact, 1e-7)


@pytest.mark.parametrize("share", [0, 0.1])
def test_absorbed_and_dummy_fits_agree_on_an_unbalanced_panel(share):
    data = panel(share=share).sample(frac=0.85, random_state=0)
    absorbed, dummies = fit(EFFECTS, data), fit(DUMMIES, data)
    assert ((absorbed.params - dummies.params[["x1", "x2"]]).abs() < 0.25 * absorbed.bse).all()
    assert_close(absorbed.bse, dummies.bse[["x1", "x2"]], 0.15)
    assert np.median(np.abs(absorbed.predict(data) - dummies.predict(data))) < 0.02
    assert abs(absorbed.df_resid - dummies.df_resid) <= 3
    first, second = (it.get_prediction(data[~data.bad]).se_mean for it in (absorbed, dummies))
    assert first.mean() == pytest.approx(second.mean(), rel=0.2)


@pytest.mark.parametrize("years", [2, 3, 6])
def test_bad_leverage_points_leave_the_slopes_of_a_panel(years):
    slopes = [fit(EFFECTS, panel(300, years, seed=seed)).params for seed in range(10)]
    np.testing.assert_allclose(slopes, 1, atol=0.25)
    np.testing.assert_allclose(np.mean(slopes, axis=0), 1, atol=0.05)


@pytest.mark.parametrize("column", ["y", "x1"])
@pytest.mark.parametrize("wild", [50, 1e300])
def test_one_bad_row_does_not_spoil_its_firm(column, wild):
    data = panel(share=0)
    without = fit(EFFECTS, data.drop(index=8))
    data.loc[8, column] = wild
    results = fit(EFFECTS, data)
    assert results.weights[8] == 0 and results.weights[data.firm == 1].drop(index=8).min() > 0.5
    assert_close(results.fixed_effects["firm"], without.fixed_effects["firm"], 0.01)
    assert_close(results.bse, without.bse, 0.15)


def test_effects_predictions_and_diagnoses_agree_and_are_saved():
    data = panel().assign(firm=lambda it: "f" + it.firm.astype(str))
    results = fit(EFFECTS, data)
    firm, year = results.fixed_effects.values()
    by_hand = data[["x1", "x2"]] @ results.params + data.firm.map(firm) + data.year.map(year)
    assert_close(results.fittedvalues, by_hand)
    assert abs(year.mean()) < 1e-12 and abs(results.resid @ results.weights) < 1e-6
    assert_close(results.diagnose(data).iloc[:, :3], results.diagnostics, 1e-7)
    assert results.outliers[data.bad].mean() > 0.9 > 0.05 > results.outliers[~data.bad].mean()
    file = io.BytesIO()
    results.save(file, remove_data=True)
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert_close(loaded.predict(data), by_hand)
    assert str(loaded.summary()) == str(results.summary())


def test_shifting_a_firm_or_reordering_rows_leaves_the_slopes():
    data = panel()
    moved = data.assign(y=data.y + 1e4 * data.firm + data.year**2).sample(frac=1, random_state=0)
    assert_close(fit(EFFECTS, moved).params, fit(EFFECTS, data).params, 1e-3)


def test_a_treatment_that_starts_in_a_few_firms_is_estimated():
    data = panel(200, 8, 0.05)
    data["treated"] = (data.firm < 20) * (data.year >= 2 + data.firm % 4) * 1.0
    results = fit("y ~ x1 + x2 + treated | firm + year", data.assign(y=data.y + 6 * data.treated))
    assert results.params["treated"] == pytest.approx(6, abs=0.5)
    assert results.outliers[(data.treated > 0) & ~data.bad].mean() < 0.05


@pytest.mark.parametrize("term", ["size", "age", "I(x1 + size)"])
def test_a_predictor_that_the_effects_absorb_is_left_out(term):
    data = panel().sample(frac=0.8, random_state=0)
    data = data.assign(size=np.sqrt(data.firm), age=data.firm / 7 + data.year)
    results = fit(f"y ~ x1 + {term} | firm + year", data)
    assert np.isnan(results.params[term])
    assert results.params["x1"] == pytest.approx(fit("y ~ x1 | firm + year", data).params["x1"])


def test_effects_go_with_several_responses_a_rank_and_no_predictors():
    data = panel(share=0.05)
    data["z"] = 2 * data.y + np.random.default_rng(1).normal(size=len(data)) - data.firm
    results = rr.TauRegression.from_formula("y + z ~ x1 + x2 | firm + year", data).fit(rank=1)
    np.testing.assert_allclose(results.coef, [[1, 2], [1, 2]], rtol=0.15)
    assert results.fixed_effects["firm"].shape == (60, 2) and "1, given" in str(results.summary())
    assert results.compare_classical().pvalue < 0.05
    alone = fit("y ~ 1 | firm", data[~data.bad])
    assert (
        np.corrcoef(alone.fixed_effects["firm"], data[~data.bad].groupby("firm").y.mean())[0, 1]
        > 0.99
    )
    assert "firm" in str(alone.summary())


def test_the_classical_twin_of_absorbed_effects_is_the_within_estimator():
    data = panel()
    dummies = rr.TauRegression.from_formula(DUMMIES, data)
    within = designs.least_squares(dummies.exog, dummies.endog)[1:3]
    comparison = fit(EFFECTS, data).compare_classical()
    assert_close(comparison.table["classical"], within, 1e-7)
    assert comparison.pvalue < 0.01 and data.bad[comparison.influential.row].all()


def test_the_comparison_does_not_depend_on_an_offset():
    data = panel()
    first, second = (
        fit("y ~ x1 + x2", it).compare_classical().table
        for it in (data, data.eval("x2 = x2 + 1e9"))
    )
    assert_close(second[1:], first[1:], 1e-4)


@pytest.mark.parametrize(("years", "groups"), [(2, None), (6, None), (4, "firm")])
def test_intervals_cover_with_absorbed_effects(years, groups):
    hits, persistence = [], 0.7 if groups else 0.0
    for seed in range(100):
        results = fit(EFFECTS, panel(60, years, 0.05, seed, persistence=persistence))
        hits.append(
            results.bootstrap(199, groups=groups, rng=seed).t_test("x1 = 1, x2 = 1").pvalue > 0.05
        )
    assert 0.9 <= np.mean(hits) <= 0.985


@both
@pytest.mark.parametrize("refine", [True, False])
def test_sampling_weights_give_the_population_and_no_licence_to_outliers(model, refine):
    x, y, weights = designs.sampled_on_the_response(np.random.default_rng(0), 4000, 0.05)
    weights[0] = 500
    results = model(y, x, sample_weight=weights).fit(refine=refine)
    np.testing.assert_allclose(results.params, 1, atol=0.08)
    assert model(y, x).fit(refine=refine).params[0] > 1.2 and results.weights[0] == 0
    assert_close(model(y, x, sample_weight=1e6 * weights).fit(refine=refine).params, results.params)


def test_whole_weights_are_like_copies_of_rows():
    data = panel().assign(w=lambda it: 1 + it.index % 3)
    for formula in (EFFECTS, "y ~ x1 + x2"):
        weighted = fit(formula, data, sample_weight="w")
        assert_close(
            weighted.params, fit(formula, data.loc[data.index.repeat(data.w)]).params, 0.01
        )


@both
def test_weighted_intervals_cover_the_population(model):
    rng, hits = np.random.default_rng(1), []
    for _ in range(100):
        x, y, weights = designs.sampled_on_the_response(rng, 400, 0.05)
        low, high = model(y, x, sample_weight=weights).fit().bootstrap(99).conf_int().T
        hits.append((low < 1) & (high > 1))
    assert 0.91 < np.mean(hits) < 0.98


def test_mcd_regression_is_least_squares_on_the_rows_it_keeps():
    x, y, _ = designs.lognormal_spread(np.random.default_rng(2), 300)
    y[:20] += 500
    results = rr.MCDRegression(y, x).fit()
    kept = results.weights == 1
    assert not results.weights[~kept].any() and not kept[:20].any()
    assert_close(results.params, designs.least_squares(x[kept], y[kept]))


@both
def test_an_intercept_alone_is_a_robust_location(model):
    y = 5 + np.random.default_rng(3).normal(size=400) + 40 * (np.arange(400) < 80)
    results = model.from_formula("y ~ 1", {"y": y}).fit()
    assert results.params["Intercept"] == pytest.approx(y[80:].mean(), abs=0.03)
    assert results.bse["Intercept"] == pytest.approx(320**-0.5, rel=0.15)
    assert results.outliers[:80].all() and results.compare_classical().pvalue < 0.01
    results.remove_data()
    assert "Intercept" in str(results.summary())


@both
def test_a_line_through_the_origin(model):
    rng = np.random.default_rng(4)
    x = rng.uniform(5, 10, 300)
    y = 2 * x + rng.normal(size=300) + 30 * (np.arange(300) < 30)
    results = model.from_formula("y ~ x - 1", {"x": x, "y": y}).fit()
    x, y = x[30:], y[30:]
    assert results.params.to_dict() == pytest.approx({"x": x @ y / (x @ x)}, abs=0.005)
    assert results.bse["x"] == pytest.approx((x @ x) ** -0.5, rel=0.15)
    assert results.predict({"x": [0.0]}).tolist() == [0] and results.outliers[:30].all()


@both
def test_a_fully_coded_factor_stands_in_for_the_intercept(model):
    coded, plain = (
        model.from_formula(f"y ~ a + b + c + g{end}", table()).fit() for end in (" - 1", "")
    )
    assert_close(coded.predict(), plain.predict(), 1e-6)
    assert_close(coded.bse["g[north]"], plain.bse["Intercept"], 1e-2)  # refits see the coding


def test_the_published_estimator_refuses_what_it_does_not_define():
    for formula in (EFFECTS, "y ~ x1 - 1"):
        with pytest.raises(rr.DataError, match="refine=False"):
            rr.TauRegression.from_formula(formula, panel()).fit(refine=False)


def test_sampling_weights_do_not_shrink_the_scale_beside_absorbed_effects():
    data = panel(400, 5, 0).assign(w=np.random.default_rng(1).lognormal(0, 1.5, 2000))
    results = fit(EFFECTS, data, sample_weight="w")
    assert np.mean(results.weights == 0) < 0.01 and results.scale == pytest.approx(1, abs=0.2)


def test_absorbed_effects_resist_scattered_leverage_as_the_plain_fit_does():
    rng, slopes = np.random.default_rng(0), []
    for _ in range(5):
        x, errors, effects = rng.normal(size=(3, 2000))
        data = pd.DataFrame({"firm": np.arange(2000) // 5, "plain": x + errors})
        data = data.assign(x=np.where(rng.random(2000) < 0.1, 10 * x, x))
        data["y"] = data.plain + 2 * effects[data.firm]
        slopes.append([fit(it, data).params["x"] for it in ("y ~ x | firm", "plain ~ x")])
    absorbed, plain = np.mean(slopes, axis=0)
    assert absorbed > plain > 0.7
