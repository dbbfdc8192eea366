"""Discriminant PLS."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import robreg as rr
from tests.pls_designs import classes, mislabel

NAMES = np.array(["canola", "olive", "soy", "sunflower"])
models = pytest.mark.parametrize("model", [rr.SIMPLS, rr.RSIMPLS])


def table(seed, sizes=(40, 40, 40), separation=6):
    x, codes = classes(default_rng(seed), sizes, separation)
    return pd.DataFrame(x).add_prefix("w").assign(oil=NAMES[codes])


@pytest.mark.parametrize("scale", [False, True])
def test_the_classical_rule_is_lda_of_the_scores_in_each_fold(scale):
    lda = pytest.importorskip("sklearn.discriminant_analysis").LinearDiscriminantAnalysis
    data, folds = table(0, separation=3).sort_values("oil"), np.arange(120) % 5
    options = {"n_components": 5, "scale": scale}
    results = rr.SIMPLS.from_formula("oil ~ .", data).fit(groups=folds, **options)
    peer = lda().fit(results.scores, data.oil)
    assert results.predict().tolist() == peer.predict(results.scores).tolist()
    held_out = data.oil.copy()
    for out in np.arange(5)[:, None] == folds:
        held_out[out] = (
            rr.SIMPLS.from_formula("oil ~ .", data[~out]).fit(**options).predict(data[out])
        )
    found = results.validate()
    assert_allclose(found.confusion.loc["cv"], pd.crosstab(data.oil, held_out))
    assert found.table.loc["cv", "accuracy"] == pytest.approx(np.mean(held_out == data.oil))


@models
def test_probabilities_hold_for_new_rows(model):
    results = model.from_formula("oil ~ .", table(1, separation=2.5)).fit()
    new = table(2, [500] * 3, 2.5)
    chances, predicted = results.predict_proba(new), results.predict(new)
    assert chances.idxmax(axis=1).tolist() == predicted.tolist()
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(predicted == new.oil), abs=0.06)


def test_wrong_labels_and_faulty_spectra_are_left_out_in_any_order_of_the_rows():
    x, codes = classes(default_rng(3), [40] * 4, 6)
    new, truth = classes(default_rng(4), [200] * 4, 6)
    given = np.r_[codes[:8], mislabel(codes[8:], 0.15, default_rng(5))]
    x[:4] *= 1000
    x[4:8, 20:40] += default_rng(6).normal(size=(4, 20))
    results = rr.RSIMPLS(NAMES[given], x).fit()
    assert np.mean(results.predict(new) == NAMES[truth]) > 0.96
    assert results.outliers[given != codes].mean() > 0.9
    assert (results.reasons[:4] == "distance").all() and results.outliers[:8].all()
    out = results.weights == 0  # the others are scored by fits that left them out
    assert results.diagnose(x, NAMES[given])["outlier"][out].mean() > 0.9
    backwards = rr.RSIMPLS(NAMES[given][::-1], x[::-1]).fit()
    assert_allclose(backwards.predict_proba(new), results.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize(("size", "separation"), [(1, 60), (2, 60), (4, 60), (4, 8)])
def test_no_class_is_lost_for_being_small(size, separation):
    results = rr.RSIMPLS.from_formula("oil ~ .", table(7, [100, 60, size], separation)).fit()
    assert results.weights[results.model.endog == 2].all()
    assert np.mean(results.predict(table(8, [1, 1, 100], separation)) == "soy") > 0.9


def test_mayonnaise(real_data):
    train, test = (part for _, part in real_data("mayonnaise").groupby("set", sort=False))
    given = mislabel(train.oil.to_numpy() - 1, 0.15, default_rng(0)) + 1
    for labels, least in (train.oil, 1.0), (given, 0.96):
        results = rr.RSIMPLS.from_formula(
            "C(oil) ~ . - set - sample", train.assign(oil=labels)
        ).fit()
        assert results.validate(test).table.loc["test", "accuracy"] >= least
    assert results.outliers[given != train.oil].mean() >= 0.8


@models
def test_all_survives_saving_without_the_rows(model):
    results, new = model.from_formula("oil ~ .", table(9), missing="impute").fit(), table(10)
    new.iloc[0, :-1], new.iloc[1, 3], stream = np.nan, np.nan, io.BytesIO()
    assert results.predict(new).isna().tolist() == [True] + [False] * 119
    results.save(stream, remove_data=True)
    loaded = rr.load(io.BytesIO(stream.getvalue()))
    assert str(loaded.summary()) == str(results.summary()) and "CV accuracy" in str(
        loaded.summary()
    )
    assert str(loaded.validate(new)) == str(results.validate(new))
    assert loaded.predict_proba(new).equals(results.predict_proba(new))


def test_what_classes_do_not_have_is_refused():
    model = rr.RSIMPLS.from_formula("oil ~ .", table(11))
    with pytest.raises(ValueError, match="takes no labels"):
        model.fit(refine=False)
    assert not hasattr(model.fit(), "get_prediction")


def test_residuals_and_r_squared_are_those_of_the_dummies():
    data = table(11)
    results = rr.SIMPLS.from_formula("oil ~ .", data).fit(n_components=2)
    dummies = pd.get_dummies(data.pop("oil"), dtype=float)
    residuals = dummies - data @ results.coef - results.intercept
    assert_allclose(results.resid, residuals, atol=1e-10)
    results.remove_data()
    assert results.rsquared == pytest.approx((1 - residuals.var() / dummies.var()).mean())


def test_whole_samples_with_a_wrong_label_are_found_without_groups(real_data):
    train = real_data("mayonnaise").query("set == 'train'")
    x, codes, found = train.iloc[:, 3:].to_numpy(), train.oil.to_numpy() - 1, []
    for seed in range(8):
        given = mislabel(codes, 0.15, default_rng(seed), scans=3)
        found.append(rr.RSIMPLS(pd.Categorical(given), x).fit().outliers[given != codes].mean())
    assert np.mean(found) > 0.6


def test_the_file_of_many_classes_is_not_much_larger_without_the_rows():
    x, codes = classes(default_rng(12), [20] * 30, 8, p=200)
    results, files = rr.SIMPLS(pd.Categorical(codes), x).fit(n_components=15), []
    for remove_data in (False, True):
        results.save(stream := io.BytesIO(), remove_data)
        files.append(len(stream.getvalue()))
    assert files[1] < 2 * files[0]
