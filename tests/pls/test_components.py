"""Fewer components, the selectivity ratio, and T² and Q of plain SIMPLS."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import robreg as rr
from tests.pls_designs import noisy_factors

ROW, COLUMN = np.arange(1, 13)[:, None], np.arange(1, 7)
X = np.sin(ROW * COLUMN) + np.cos(ROW + COLUMN**2) * COLUMN
Y = X @ COLUMN + 3 * np.sin(ROW[:, 0] ** 2)

# From mdatools 0.14.2: pls(X, Y, 2, scale=, lim.type="chisq", alpha=0.025), selratio and
# ddmoments.param. T² and Q are those of the first four rows.
MDATOOLS = {
    False: {
        "t2": [2.002562, 1.887424, 1.491905, 1.43294],
        "q": [1.516537, 1.532226, 0.4295855, 1.491076],
        "ratios": [0.003317231, 1.882465, 0.03688569, 0.3376213, 0.004513468, 66.20037],
        "q_moments": (1.341222, 10.22968),
    },
    True: {
        "t2": [2.180526, 1.462294, 1.527575, 1.290299],
        "q": [0.2656369, 0.4033947, 0.05532722, 0.3819834],
        "ratios": [0.003613147, 2.737989, 0.04078782, 0.3325132, 0.004064777, 19.21259],
        "q_moments": (0.2432921, 7.669056),
    },
}


def reloaded(results):
    stream = io.BytesIO()
    results.save(stream, remove_data=True)
    stream.seek(0)
    return rr.load(stream)


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 6)) * COLUMN + 5
    return x @ rng.standard_normal((6, 2)) + rng.standard_normal((60, 2)), x


@pytest.mark.parametrize("scale", [False, True])
def test_t2_q_and_the_selectivity_ratio_are_those_of_mdatools(scale):
    results, expected = rr.SIMPLS(Y, X).fit(n_components=2, scale=scale), MDATOOLS[scale]
    squares, (mean, df) = results.diagnostics[:4] ** 2, expected["q_moments"]
    assert_allclose(squares["score_distance"], expected["t2"], rtol=1e-6)
    assert_allclose(squares["orthogonal_distance"], expected["q"], rtol=1e-6)
    assert_allclose(results.selectivity_ratio, expected["ratios"], rtol=1e-6)
    limits = [12.00407, mean / df * stats.chi2.ppf(0.975, df), stats.chi2.ppf(0.975, 1)]
    assert_allclose(np.square(list(results.cutoffs.values())), limits, rtol=1e-6)
    cv = results.validate().predictions.query("set == 'cv'")
    errors = (cv["predicted"] - cv["reference"]) ** 2
    assert_allclose(results.diagnostics["residual_distance"] ** 2, errors / errors.mean())


def test_simpls_diagnoses_new_rows_also_without_its_data(sample):
    y, x = sample
    results, new = rr.SIMPLS(y, x).fit(n_components=2), x.mean(axis=0) + np.zeros((3, 6))
    new[1, 0] += 100
    new[2] += 50 * results.loadings[:, 0]
    found = reloaded(results).diagnose(new)
    assert found.equals(results.diagnose(new))
    assert found["outlier"].tolist() == [False, True, True] and found["extrapolates"][2]
    parts = results.contributions(new, "orthogonal_distance")
    limit = results.cutoffs["orthogonal_distance"]
    assert_allclose(parts.sum(axis=1), (found["orthogonal_distance"] / limit) ** 2, atol=1e-12)
    assert parts[1].argmax() == 0


def test_rounding_error_passes_no_limit_when_the_components_span_all_columns(sample):
    results = rr.SIMPLS(*sample).fit(n_components=6)
    assert (
        results.diagnostics["orthogonal_distance"].max() <= results.cutoffs["orthogonal_distance"]
    )


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])
def test_fewer_components_predict_as_a_fit_with_so_many(sample, model, scale):
    y, x = sample
    y[:4] += 100
    new, reference = x[40:].copy(), y[40:].copy()
    new[0, 0] = reference[1, 0] = np.nan
    full, small = (model(y[:40], x[:40]).fit(n_components=k, scale=scale) for k in (5, 2))
    assert_allclose(full.predict(new, n_components=2), small.predict(new))
    found, errors = full.validate(new, reference), full.predict(new) - reference
    assert_allclose(found.by_components.loc[5], np.nanmean(errors**2, axis=0) ** 0.5)
    fewer = small.predict(new) - reference
    assert_allclose(found.by_components.loc[2], np.nanmean(fewer**2, axis=0) ** 0.5)
    assert_allclose(found.table.xs("test", level="set")["sep"], np.nanstd(errors, axis=0, ddof=1))
    with pytest.raises(ValueError, match="the fit has only 5"):
        full.predict(new, n_components=6)


def test_the_published_rsimpls_has_no_fit_with_fewer_components_in_it(sample):
    with pytest.raises(ValueError, match="fitted anew"):
        rr.RSIMPLS(*sample).fit(n_components=3, refine=False).predict(n_components=2)


def test_the_selectivity_ratio_ignores_rows_without_weight_and_constant_columns(sample):
    y, x = sample[0][:, 0], sample[1]
    y[:4], x[:, 5] = 1000, 0.1
    robust = rr.RSIMPLS(y, x).fit(n_components=3)
    kept = robust.weights > 0
    expected = rr.SIMPLS(y[kept], x[kept]).fit(n_components=3).selectivity_ratio
    assert not kept[:4].any() and expected[5] == 0
    assert_allclose(robust.selectivity_ratio, expected)


@pytest.mark.parametrize("q", [1, 2])
def test_the_plots_show_the_test_set_and_the_limits_of_simpls(sample, q):
    plt = pytest.importorskip("matplotlib.pyplot")
    y, x = sample[0][:, :q], sample[1]
    results, test = rr.SIMPLS(y[:40], x[:40]).fit(n_components=3), {"new": x[40:], "endog": y[40:]}
    curve = results.plot_cross_validation(**test).axes[0].lines[-2]
    assert_array_equal(curve.get_ydata(), results.validate(**test).by_components.iloc[:, -1])
    top = max(results.plot_predictions(**test).axes[0].lines, key=lambda it: it.zorder)
    assert top.get_label().startswith("test")
    limit = results.plot_outlier_map(y="orthogonal_distance").axes[0].lines[0]
    assert limit.get_ydata()[0] == results.cutoffs["orthogonal_distance"]
    plt.close("all")


def test_robpcas_summary_counts_the_outliers_before_the_loadings(sample):
    x = sample[1]
    x[:5, 0] += 10
    results = rr.ROBPCA(x).fit(n_components=3)
    far, off = (results.diagnostics[name] > limit for name, limit in results.cutoffs.items())
    text = " ".join(str(reloaded(results).summary()).split())
    assert text.index(f"orthogonal outlier {np.sum(off & ~far)} ") < text.index("Loadings")
    assert "P>|t|" not in text


def test_few_sound_new_rows_are_flagged_when_k_is_a_large_share_of_the_rows():
    x, y = noisy_factors(300).draw(np.random.default_rng(0), 540)
    results = rr.SIMPLS(y[:40], x[:40]).fit(n_components=12)
    found = results.diagnose(x[40:])
    assert np.mean(found["orthogonal_distance"] > results.cutoffs["orthogonal_distance"]) > 0.5
    assert found["outlier"].mean() < 0.05
