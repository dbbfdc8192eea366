"""The statsmodels interface: errors, intervals and tests from one shared bootstrap."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.signal import lfilter

import robreg as rr
from robreg.inference import resampling
from tests.base.helpers import (
    ALL,
    COLUMNS,
    INVERSE,
    LINEAR,
    PLS,
    SUPERVISED,
    arrays,
    assert_close,
    each,
    fit,
    fit_formula,
    table,
)


@pytest.fixture(scope="module")
def two_responses():
    return fit_formula("TauRegression", table(), "a + d + g + a:d", "y + z").bootstrap(199)


@each(ALL)
def test_one_lazy_bootstrap_serves_everything(name, monkeypatch):
    calls = []
    bootstrap = resampling.bootstrap
    monkeypatch.setattr(
        resampling, "bootstrap", lambda *a, **k: calls.append(1) or bootstrap(*a, **k)
    )
    results = fit_formula(name, table())
    assert results.params.ndim == 1 and not calls
    results.summary(), results.summary2(), results.conf_int(), results.pvalues
    assert_close(np.diag(results.cov_params()) ** 0.5, results.bse)
    assert_close(results.tvalues, results.params / results.bse)
    assert len(calls) == 1
    other = results.bootstrap(20, rng=5)
    assert not other.bse.equals(results.bse) and other.params.equals(results.params)
    assert "999 replicates" in str(results.summary()) and "20 replicates" in str(other.summary())


def test_errors_and_prediction_intervals_of_least_squares_match_statsmodels():
    formula, data, new = "y ~ a + b + c + d", table(1000, planted=0), table(5, 7, 0)
    expected = smf.ols(formula, data).fit(cov_type="HC2")
    results = rr.SIMPLS.from_formula(formula, data).fit(n_components=4)
    np.testing.assert_allclose(results.bse, expected.bse, rtol=0.1)
    ours, theirs = (it.get_prediction(new).summary_frame() for it in (results, expected))
    pd.testing.assert_frame_equal(ours, theirs, atol=0.02)


@each(SUPERVISED)
@pytest.mark.parametrize("interval", ["normal", "percentile", "bca"])
def test_intervals_pvalues_t_tests_and_the_summary_agree(name, interval):
    results = fit_formula(name, table(), "a + b + d + g").bootstrap(199, interval=interval)
    for alpha in (0.05, 0.3, 0.7):
        lower, upper = results.conf_int(alpha).to_numpy().T
        np.testing.assert_array_equal((lower > 0) | (upper < 0), results.pvalues <= alpha + 1e-12)
    assert results.bootstrap(199).conf_int(interval=interval).equals(results.conf_int())
    test = results.t_test(np.eye(len(results.params)))
    assert_close(test.pvalue, results.pvalues)
    assert_close(test.conf_int(), results.conf_int())
    shown = results.summary().tables[1].frame
    assert_close(shown["P>|t|"], results.pvalues)
    assert_close(shown.iloc[:, -2:], results.conf_int())


def test_several_equations_have_flat_names_and_views(two_responses):
    results = two_responses
    own = ["Intercept", "a", "d", "g[T.south]", "g[T.west]", "a:d"]
    assert list(results.params.index) == [f"{y}_{name}" for y in "yz" for name in own]
    view = results.equation("z")
    assert list(view.params.index) == own and view.model.endog_names == "z"
    assert_close(view.params, [results.intercept["z"], *results.coef["z"]], 0)
    assert_close(view.bse, results.bse[6:])
    assert_close(view.cov_params(), results.cov_params().iloc[6:, 6:])
    assert view.t_test("a = 1").pvalue == pytest.approx(results.t_test("z_a = 1").pvalue)
    pd.testing.assert_series_equal(view.resid, results.resid["z"])
    assert results.rsquared == pytest.approx((view.rsquared + results.equation(0).rsquared) / 2)
    frame = results.get_prediction(table(3, 5, 0)).summary_frame()
    pd.testing.assert_frame_equal(view.get_prediction(table(3, 5, 0)).summary_frame(), frame["z"])
    with pytest.raises(ValueError, match="equation must be one of 'y', 'z'"):
        results.equation("w")


def test_constraints_across_equations(two_responses):
    results = two_responses
    weights = pd.Series({"y_a": 1, "z_g[T.west]": -2, "z_a:d": 0.25})
    covariance = results.cov_params(list(weights.index))
    effect, error = weights @ results.params[weights.index], (weights @ covariance @ weights) ** 0.5
    test = results.t_test("y_a + z_a:d / 4 = 2 * z_g[T.west] + 1.5")
    assert [test.effect[0], test.sd[0]] == pytest.approx([effect, error])
    assert test.tvalue[0] == pytest.approx((effect - 1.5) / error)
    row = weights.reindex(results.params.index, fill_value=0)
    assert results.wald_test((row, 1.5)).pvalue == pytest.approx(test.pvalue)
    assert "y_a - 2*z_g[T.west] + 0.25*z_a:d = 1.5" in str(test)


def test_a_joint_test_is_the_quadratic_form_in_every_spelling(two_responses):
    results, names = two_responses, ["y_d", "z_d"]
    gap = results.params[names]
    expected = gap @ np.linalg.solve(results.cov_params(names), gap) / 2
    for spelling in ("y_d = 0, z_d = 0", "y_d = z_d = 0", names, "d = 0", "`d`"):
        test = results.wald_test(spelling)
        assert (test.statistic, test.df_num) == (pytest.approx(expected, rel=0.01), 2)
    assert "H0" in str(test)


def test_constraints_in_statsmodels_other_forms():
    results = fit_formula("TauRegression", table())
    for given in ("a = -1e-3", "a == -0.001", "2 * -a = 0.002", {"a": -0.001}, {1: -0.001}):
        expected = (results.params["a"] + 0.001) / results.bse["a"]
        assert abs(results.t_test(given).tvalue[0]) == pytest.approx(expected)
    assert results.wald_test({"a + b": 1, "d": 0}).pvalue == results.wald_test("a+b=1, d").pvalue
    contrast = np.array([0, 1, -1, 0, 0])
    assert_close(results.cov_params(contrast), [[contrast @ results.cov_params() @ contrast]])


def test_terms_are_tested_in_all_equations(two_responses):
    terms = two_responses.wald_test_terms(combine_terms=["d"], extra_constraints=[("one", "y_a=2")])
    expected = {"Intercept": 2, "a": 2, "d": 2, "g": 4, "a:d": 2, "one": 1}
    assert terms.table["df_constraint"].to_dict() == expected | {"d": 4}
    joint = two_responses.wald_test("g[T.south] = 0, g[T.west] = 0")
    assert terms.table.loc["g", "pvalue"] == pytest.approx(joint.pvalue)
    # d matters in the second equation only.
    results = fit_formula("TauRegression", table(), left="y + z").bootstrap(99)
    assert results.wald_test_terms().table.pvalue["d"] < 1e-9
    single = results.equation("y")
    assert_close(single.wald_test_terms().table.pvalue, single.pvalues)
    assert single.pvalues["d"] > 0.01


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("y_aa = 0", "no parameter 'y_aa'. Did you mean 'y_a'"),
        ("y_a * z_a = 0", "must be linear"),
        ("y_a = d", "with their equation or none"),
        ("1 = 0", "must involve a parameter"),
        (np.eye(3), "a column for each of the 12 parameters"),
    ],
)
def test_a_bad_constraint_says_why(two_responses, constraint, message):
    with pytest.raises(ValueError, match=message):
        two_responses.t_test(constraint)


def test_constraints_on_names_that_are_numbers_or_hold_signs():
    y, x = arrays()
    results = fit("TauRegression", y, pd.DataFrame(x, columns=[0, 900, "a, b", "a = 1"]))
    test = results.bootstrap(20).t_test("`900` = 0, a, b = 900, `0` + a = 1 = 0")
    assert_close(
        test.effect,
        [results.params["900"], results.params["a, b"], results.params[["0", "a = 1"]].sum()],
    )


@each(ALL)
def test_groups_in_any_form_line_up_with_the_rows_used(name):
    data = table().rename(index="s{}".format)
    data.iloc[[20, 45], 0] = np.nan
    complete = data.dropna()
    expected = fit_formula(name, complete).bootstrap(20, groups=complete.firm.to_numpy())
    results = fit_formula(name, data)
    for groups in ("firm", data.firm, data.firm.tolist(), complete.firm, data.firm[::-1]):
        pd.testing.assert_series_equal(results.bootstrap(20, groups=groups).bse, expected.bse)
    clustered = fit_formula(name, data, cov_type="cluster", cov_kwds={"groups": "firm"})
    pd.testing.assert_series_equal(clustered.bootstrap(20).bse, expected.bse)
    assert clustered.cov_type == "cluster"
    panel = fit_formula(name, data.set_index("firm", append=True))
    pd.testing.assert_series_equal(panel.bootstrap(20, groups="firm").bse, expected.bse)
    assert "cluster bootstrap (20 clusters)" in str(expected.summary())
    assert "block bootstrap (length 5)" in str(clustered.bootstrap(20, block_length=5).summary())


@each(ALL)
def test_two_ways_of_clustering_in_any_form(name):
    data = table().assign(year=np.arange(100) // 10)
    clustered = fit_formula(name, data, cov_type="cluster", cov_kwds={"groups": ["firm", "year"]})
    expected, both = clustered.bootstrap(20), data[["year", "firm"]]
    for groups in (both, both.to_numpy(), ("firm", data.year)):
        assert_close(fit_formula(name, data).bootstrap(20, groups=groups).bse, expected.bse)
    assert "cluster bootstrap (10 x 20 clusters)" in str(expected.summary())
    assert not expected.bse.equals(clustered.bootstrap(20, groups="year").bse)


def test_statsmodels_kinds_of_errors_work_or_name_their_equivalent():
    data = table()
    results = fit_formula("TauRegression", data)
    serial = fit_formula("TauRegression", data, cov_type="HAC", cov_kwds={"maxlags": 4})
    assert serial.bse.equals(results.bootstrap(block_length=5).bse)
    for cov_type, message in [("HAC", "needs cov_kwds={'maxlags'"), ("hac-panel", "nearest is")]:
        with pytest.raises(ValueError, match=message):
            fit_formula("TauRegression", data, cov_type=cov_type)


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
def test_sandwiches_are_those_of_statsmodels(kind, weighted):
    formula, data = "y ~ a + b + c + d", table(30, planted=0)
    weights = 1.0 + weighted * data.firm
    expected = smf.wls(formula, data, weights=weights).fit(cov_type=kind)
    for model, options in [(rr.MCDRegression, {"support": 1.0}), (rr.SIMPLS, {"n_components": 4})]:
        built = model.from_formula(formula, data, sample_weight=weights)
        results = built.fit(cov_type=kind, **options)
        assert_close(results.cov_params(), expected.cov_params(), 1e-8)
        assert results.cov_type == kind and f"{kind} sandwich" in str(results.summary())


def test_driscoll_kraay_errors_follow_the_periods_in_any_order_of_rows():
    rng, year = np.random.default_rng(0), np.arange(2000) % 200
    shocks = lfilter([1], [1, -0.5], rng.normal(size=(2, 200)))
    x, y = shocks[:, year] + rng.normal(size=(2, 2000))
    data = pd.DataFrame({"x": x, "y": y, "year": 1800 + year}).sample(frac=1, random_state=0)
    kind = {"cov_type": "hac-groupsum"}
    expected = smf.ols("y ~ x", data).fit(
        **kind, cov_kwds={"time": data.year.to_numpy() - 1800, "maxlags": 4}
    )
    model = rr.TauRegression.from_formula("y ~ x", data)
    results = model.fit(**kind, cov_kwds={"time": "year", "maxlags": 4})
    np.testing.assert_allclose(results.bse, expected.bse, rtol=0.12)
    assert "Driscoll-Kraay" in str(results.summary())
    for wrong, message in [
        ({"time": "year"}, "'maxlags': a number of lags"),
        ({"time": "year", "maxlags": 100}, "half the periods"),
        ({"time": data.year.mask(data.index == 7), "maxlags": 1}, "time .*is missing in row 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(**kind, cov_kwds=wrong)


def test_clusters_of_copies_do_not_shrink_the_errors():
    data = table(planted=0)
    once = fit_formula("TauRegression", data)
    copies = fit_formula("TauRegression", pd.concat([data] * 4).reset_index())
    assert np.mean(copies.bse / once.bse) == pytest.approx(0.5, abs=0.06)
    assert np.mean(copies.bootstrap(groups="index").bse / once.bse) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "firms"}, "no column 'firms'. Did you mean 'firm'"),
        ({"groups": np.arange(90)}, "groups has 90 rows and the data have 100"),
        ({"groups": pd.Series(range(100), range(1, 101))}, "index of groups disagrees"),
        ({"groups": [None, *range(99)]}, "groups is missing in row 0"),
        ({"groups": np.zeros(100)}, "one cluster only"),
        ({"groups": ["firm", "years"]}, "no column 'years'"),
        ({"groups": "firm", "block_length": 5}, "not both"),
        ({"block_length": 80}, "block_length must be from 1 to 50"),
        ({"interval": "BCA"}, "Did you mean 'bca'"),
        ({"reps": 1}, "reps must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_a_bad_bootstrap_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        fit_formula("SIR", table()).bootstrap(**options)


@each(ALL)
def test_draws_depend_on_the_seed_and_not_on_the_workers(name):
    results = fit(name, *arrays())
    errors = results.bootstrap(70, rng=np.random.default_rng(3)).bse
    again = results.bootstrap(70, rng=np.random.default_rng(3), n_jobs=2).bse
    np.testing.assert_array_equal(errors, again)


@each(INVERSE)
def test_normalize_fixes_a_coefficient(name):
    data = table(400, planted=0)
    plain, results = fit_formula(name, data), fit_formula(name, data, normalize="b")
    assert results.params["b"] == 1
    assert_close(results.params, plain.params / plain.params["b"])
    assert_close(results.indices, plain.indices / plain.params["b"])
    assert_close(results.link(results.indices), plain.predict())
    for values in (results.bse, results.tvalues, results.pvalues, results.conf_int()[0]):
        assert values.isna().tolist() == [False, True, False, False]
    gradient = pd.Series({"a": 1, "b": -results.params["a"]}) / plain.params["b"]
    by_delta_method = (gradient @ plain.cov_params(["a", "b"]) @ gradient) ** 0.5
    assert results.bse["a"] == pytest.approx(by_delta_method, rel=0.05)
    assert np.isfinite(results.bootstrap(99, interval="bca").conf_int().loc["a"]).all()


@each(INVERSE)
def test_two_directions_can_be_normalised_to_the_identity(name):
    data = rr.datasets.make_index_model(600, 4, 2, contamination=0, rng=1)
    plain = fit(name, data.endog, data.exog, n_components=2)
    results = fit(name, data.endog, data.exog, n_components=2, normalize=["x1", "x2"])
    directions = np.asarray(plain.directions)
    assert_close(results.directions, directions @ np.linalg.inv(directions[:2]))
    assert results.param_names[4] == "dir2_x1"
    assert np.isnan(results.equation("dir2").bse).tolist() == [True, True, False, False]


@each(INVERSE)
def test_the_test_of_predictors_takes_terms(name):
    results = fit_formula(name, table(300, planted=0), "a + b + c + d + g")
    assert results.test_predictors("a").pvalue < 1e-6
    together = results.test_predictors(["d", "g"])
    assert together.pvalue > 0.01 and "does not depend on d, g" in str(together)
    assert results.test_predictors("d + g") == together
    assert results.test_predictors([3, "g[T.south]", "g[T.west]"]).pvalue == together.pvalue
    with pytest.raises(ValueError, match="terms must be one of"):
        results.test_predictors("e")


@each([*INVERSE, "TauRegression"])
@pytest.mark.parametrize("method", ["asymptotic", "bootstrap", "permutation", "bic", "ladle"])
def test_every_test_for_k_finds_one_index(name, method):
    data = table(300, planted=0 if name == "SIR" else 10)
    data["z"] = 2 * data.y + np.random.default_rng(0).normal(size=300)
    results = fit_formula(name, data, left="y" if name in INVERSE else "y + z")
    test = results.test_dimension(method, alpha=0.01, reps=199)
    assert test.n_components == 1
    assert test.table.index.name == "K" and test.table.index[0] == 0 and "pvalue" in test.table
    assert test.hypothesis.split()[0] in str(test)


@each(PLS)
def test_cross_validation_keeps_replicates_together(name):
    rng = np.random.default_rng(0)
    x, y = np.repeat(rng.normal(size=(30, 60)), 3, axis=0), np.repeat(rng.normal(size=30), 3)
    x += 0.01 * rng.normal(size=x.shape)
    samples = np.repeat(np.arange(30), 3)
    results = fit(name, y, x)
    declared = np.arange(90), samples, None
    leaky, honest, found = (results.cross_validate(6, groups=it).table.rmse for it in declared)
    assert_close(found, honest)
    assert leaky[6] < 0.6 * leaky[0] and honest[6] > 0.9 * honest[0]
    chosen = fit(name, y, x, n_components=None, cov_type="cluster", cov_kwds={"groups": samples})
    assert chosen.cross_validate().n_components == chosen.n_components <= 1
    assert results.test_dimension(max_components=4, groups=samples).n_components == 0


@each(LINEAR)
def test_predictions_with_intervals_keep_incomplete_rows_in_place(name):
    results = fit_formula(name, table(planted=0)).bootstrap(99, interval="percentile")
    new = table(4, 9, 0).set_axis(list("pqrs"))
    new.loc["q", "a"] = np.nan
    prediction = results.get_prediction(new)
    frame = prediction.summary_frame(alpha=0.1)
    pd.testing.assert_series_equal(frame["mean"], results.predict(new), check_names=False)
    assert frame.loc["q"].isna().all()
    row = np.r_[1, new.loc["r", COLUMNS].to_numpy(dtype=float)]
    assert_close(
        frame.loc["r", ["mean_ci_lower", "mean_ci_upper"]], results.t_test(row).conf_int(0.1)[0]
    )
    assert_close(prediction.conf_int(obs=True, alpha=0.1), frame.iloc[:, -2:])
    assert (prediction.se_obs > prediction.se_mean).sum() == 3
    assert results.get_prediction(new.loc[["q"]]).summary_frame().shape == (1, 6)


def test_mcd_and_robpca_have_errors_of_the_right_size():
    x = np.random.default_rng(0).normal(size=(800, 3)) * [4, 2, 1]
    mcd = rr.MCD(x).fit().bootstrap(199)
    np.testing.assert_allclose(mcd.location_bse, np.array([4, 2, 1]) / 800**0.5, rtol=0.3)
    np.testing.assert_allclose(np.diag(mcd.scatter_bse), np.array([16, 4, 1]) / 17, rtol=0.4)
    assert_close(mcd.scatter_bse, mcd.scatter_bse.T)
    pca = rr.ROBPCA(x).fit(n_components=2).bootstrap(199)
    np.testing.assert_allclose(pca.eigenvalues_bse, np.array([16, 4]) / 17, rtol=0.4)
    assert pca.loadings_bse[1, 0] == pytest.approx(8 / 12 / 800**0.5, rel=0.5)
