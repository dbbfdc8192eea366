"""y-scrambling of the whole estimator."""

import numpy as np
import pytest

import robreg as rr
from robreg.datasets import make_spectra
from robreg.pls.validation import shuffled


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])
def test_a_real_calibration_beats_every_shuffle(model, classes):
    made = make_spectra(40, 30, contamination=0)
    results = model(
        np.where(made.endog > made.endog.median(), "a", "b") if classes else made.endog, made.exog
    ).fit()
    test = results.permutation_test(4)
    assert test.statistic == results.validate().table.loc["cv", "accuracy" if classes else "r2"]
    assert test.pvalue == 1 / 5 and test.null.max() < (0.75 if classes else 0.3)
    assert test.name in str(test)


def test_pvalues_of_noise_are_uniform_at_20_rows():
    rng = np.random.default_rng(0)
    fits = (rr.SIMPLS(rng.normal(size=20), rng.normal(size=(20, 30))) for _ in range(30))
    pvalues = [it.fit(n_components=2).permutation_test(3).pvalue for it in fits]
    assert np.mean(pvalues) == pytest.approx(5 / 8, abs=0.12)


def test_replicates_keep_one_response_and_batches_swap_whole():
    rng, units = np.random.default_rng(1), np.array([0, 1, 1, 2, 2, 0, 3, 3, 3])
    orders = np.array([shuffled(units[:, None], units, rng, within=True) for _ in range(50)])
    assert all(len(set(zip(units, units[it], strict=True))) == 4 for it in orders)
    assert set(units[orders[:, -1]]) == {0, 1, 2, 3}
    y = np.arange(9.0)[:, None]
    orders = np.array([shuffled(y, units, rng, within=True) for _ in range(50)])
    assert (np.sort(orders) == np.arange(9)).all()
    assert all(len(set(zip(units, units[it], strict=True))) == 4 for it in orders)
    assert set(orders[:, -1]) == {6, 7, 8} and set(orders[:, 0]) == set(range(6))


def test_the_workers_change_nothing_and_the_plot_shows_every_shuffle():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    made = make_spectra(30, 20, contamination=0)
    results = rr.SIMPLS(made.endog, made.exog).fit(groups=np.arange(30) // 2)
    test = results.permutation_test(5, n_jobs=2)
    np.testing.assert_array_equal(test.null, results.permutation_test(5).null)
    test.plot(ax := Figure().subplots())
    assert sum(bar.get_height() for bar in ax.patches) == 5
    assert ax.lines[0].get_xdata()[0] == test.statistic
    results.remove_data()
    with pytest.raises(rr.DataError, match="remove_data"):
        results.permutation_test()
