"""Saved results: the same answers in a new process and a later release, and no rows on request."""

import copy
import datetime
import io
import os
import pickle
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import robreg as rr
from robreg.saving import saved_model
from tests.base.helpers import (
    ALL,
    COLUMNS,
    OPTIONS,
    ROBUST,
    SUPERVISED,
    UNSUPERVISED,
    arrays,
    each,
    fit,
    fit_formula,
    model,
    table,
)
from tests.saving.test_versions import answers


def saved(results, **options):
    stream = io.BytesIO()
    results.save(stream, **options)
    return stream


def formula_fit(name, data=None):
    right = "poly(a, 2) + scale(b) + np.arcsinh(c)"
    right += "" if name in UNSUPERVISED else " + C(g, contr.sum):d"
    return fit_formula(name, table() if data is None else data, right).bootstrap(20)


@each(ALL)
def test_every_route_gives_identical_answers(name, tmp_path):
    results = formula_fit(name)
    results.save(tmp_path / "fit")
    joblib.dump(results, tmp_path / "fit.joblib")
    copies = [
        rr.load(tmp_path / "fit"),
        type(results).load(str(tmp_path / "fit")),
        rr.load(saved(results, remove_data=True)),
        pickle.loads(pickle.dumps(results)),
        joblib.load(tmp_path / "fit.joblib", mmap_mode="r"),
        copy.deepcopy(results),
    ]
    for loaded in copies:
        assert answers(loaded) == answers(results)
        assert str(loaded.summary()) == str(results.summary())


@each(ALL)
def test_loaded_results_can_still_be_resampled_and_refitted(name):
    results = fit_formula(name, table())
    loaded = rr.load(saved(results))
    for options in ({}, {"groups": "firm"}, {"groups": "g"}):
        assert loaded.bootstrap(20, **options).bse.equals(results.bootstrap(20, **options).bse)
    again = pickle.loads(pickle.dumps(loaded.model)).fit(**OPTIONS[name])
    assert again.params.equals(results.params)


SCRIPT = """
import pickle, sys, joblib, numpy as np, robreg as rr
from tests.base.helpers import table
if sys.argv[1] == "save":
    POWER = 3
    def squash(values):
        return np.tanh(values / POWER)
    fit = rr.SIMPLS.from_formula("y ~ squash(a) + bs(b, df=4) + g", table()).fit(n_components=3)
    fit.save("fit.robreg"), joblib.dump(fit, "fit.joblib")
    with open("fit.pickle", "wb") as file:
        pickle.dump(fit, file)
    fits = [fit] * 3
else:
    with open("fit.pickle", "rb") as file:
        fits = [rr.load("fit.robreg"), joblib.load("fit.joblib"), pickle.load(file)]
for fit in fits:
    print(fit.predict(table().head()).tolist(), fit.summary())
"""


def test_a_formula_with_a_scripts_own_function_reaches_a_new_process(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    first, second = (
        subprocess.check_output([sys.executable, "-c", SCRIPT, step], cwd=tmp_path, env=environment)
        for step in ("save", "load")
    )
    assert first == second and b"squash(a)" in second


def test_a_function_that_cannot_travel_is_asked_for_by_name():
    data = table()

    def demean(values):
        return values - data.a.mean()

    results = fit_formula("SIMPLS", data, "demean(a) + b", context={"demean": demean})
    stream = saved(results, remove_data=True)
    assert data.z.to_numpy()[:1].tobytes() not in stream.getvalue()
    loaded = rr.load(stream)
    assert str(loaded.summary()) == str(results.summary())
    with pytest.raises(rr.DataError, match=r"uses 'demean'.*context=\{'demean': demean\}"):
        loaded.predict(data)
    assert rr.load(stream, context={"demean": demean}).predict(data).equals(results.predict(data))


def test_a_table_that_the_formula_names_is_not_saved():
    everything = table(500)
    results = fit_formula(
        "SIMPLS", everything[:50], "b + I(a - df.a.mean())", context={"df": everything}
    )
    assert everything.a.to_numpy()[:2].tobytes() not in saved(results, remove_data=True).getvalue()


def test_a_basis_function_takes_no_rows_into_a_stripped_file():
    y, x = arrays()
    results = fit("TauSIR", y, x, basis=lambda values: (values - y.mean())[:, None] ** [1, 2])
    assert rr.load(saved(results)).diagnose(x, y).equals(results.diagnose(x, y))
    stream = saved(results, remove_data=True)
    assert y[:2].tobytes() not in stream.getvalue()
    assert rr.load(stream).diagnose(x, y).outlier[:10].all()


def test_byte_code_from_another_python_is_never_run(monkeypatch):
    results = fit_formula("SIMPLS", table(), "twice(a) + b", context={"twice": lambda v: 2 * v})
    stream = saved(results)
    monkeypatch.setattr("robreg.data.expressions.PYTHON", "4.0")
    with pytest.raises(rr.DataError, match="'twice', which was saved under Python 3"):
        rr.load(stream).predict(table())


LABELS = {
    "dates": pd.date_range("2020-03-01", periods=100, tz="Europe/Paris", name="day"),
    "offset": pd.to_datetime([f"2020-01-01 00:00:00.{k:03}+02:00" for k in range(100)]),
    "periods": pd.period_range("2000Q1", periods=100, freq="Q"),
    "months": pd.period_range("2000-01", periods=100, freq="M"),
    "durations": pd.to_timedelta(np.arange(100), "s"),
    "intervals": pd.interval_range(0, 100),
    "panel": pd.MultiIndex.from_product([range(20), list("abcde")], names=["firm", "year"]),
    "categories": pd.CategoricalIndex(list("ba") * 50, list("ba"), ordered=True),
    "mixed": pd.Index([1, "é", (2, 3), None, datetime.date(2020, 1, 1)] * 20, dtype=object),
    "text": pd.Index([f"s{k}" for k in range(100)]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_rows_and_levels_survive(kind):
    data = table().set_axis(LABELS[kind])
    data["level"] = LABELS[kind].to_flat_index()[np.arange(100) % 3]
    results = fit_formula("SIMPLS", data, "a + C(level)")
    loaded = rr.load(saved(results))
    pd.testing.assert_series_equal(loaded.resid, results.resid, check_freq=False)
    pd.testing.assert_series_equal(loaded.predict(data), results.predict(data))


def arrays_in(stream):
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return [np.load(io.BytesIO(archive.read(name))) for name in names], archive.read(
            "robreg.json"
        )


@each(ALL)
def test_remove_data_leaves_none_of_the_rows(name):
    data = table(101).rename(index="patient {}".format).assign(secret="confidential")
    results = fit_formula(name, data, cov_type="cluster", cov_kwds={"groups": "firm"})
    assert b"confidential" not in arrays_in(saved(results))[1]
    sibling = results.bootstrap(20)
    results.remove_data()
    stored, text = arrays_in(saved(results))
    assert b"patient" not in text and all(101 not in array.shape for array in stored)
    numbers = np.concatenate([array.ravel().astype(float) for array in stored])
    # A median is a value of some row, but no row may be there whole.
    present = np.isin(data[[*COLUMNS, "y", "z"]], numbers)
    assert present.sum(axis=1).max() <= 2 and present.sum() <= 15
    assert len(pickle.dumps(results)) < 1.2 * len(saved(results).getvalue())
    assert str(results.summary()) and results.t_test(np.eye(len(results.params))[0]).sd > 0
    assert sibling.model.exog.shape == (101, 4)
    for attribute in ("outliers", "diagnostics", "resid", "scores", "indices", "distances"):
        if hasattr(sibling, attribute):
            with pytest.raises(rr.DataError, match="remove_data"):
                getattr(results, attribute)
    with pytest.raises(rr.DataError, match="remove_data"):
        results.bootstrap()


@each(["SIMPLS", "RSIMPLS", "ROBPCA"])
def test_remove_data_leaves_no_spectrum_of_wide_data(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 200))
    stored, _ = arrays_in(saved(fit(name, x[:, 0], x).bootstrap(20), remove_data=True))
    rows = x - x.mean(axis=0)
    for array in stored:
        for axis, length in enumerate(array.shape):
            if length in (200, 201):
                vectors = np.moveaxis(array, axis, -1).reshape(-1, length)[:, -200:]
                lengths = np.linalg.norm(vectors, axis=1)[:, None] * np.linalg.norm(rows, axis=1)
                assert (np.abs(vectors @ rows.T) <= 0.9 * lengths).all()


@each(SUPERVISED)
def test_an_array_fit_predicts_after_remove_data(name):
    y, x = arrays()
    results = model(name, y, x).fit().bootstrap(20)
    loaded = rr.load(saved(results, remove_data=True))
    np.testing.assert_array_equal(loaded.predict(x), results.predict())
    assert str(loaded.summary()) == str(results.summary())
    if name in ROBUST:
        assert loaded.n_outliers == results.outliers.sum()


def test_the_state_names_no_class_or_module_but_the_entry_point():
    operations = pickletools.genops(pickle.dumps(formula_fit("TauSIR"), protocol=2))
    names = {argument for operation, argument, _ in operations if operation.name == "GLOBAL"}
    foreign = {name for name in names if not name.startswith(("numpy", "_codecs", "__builtin__"))}
    assert foreign == {"robreg restore"}


def test_an_equation_pickles_through_its_results():
    view = fit_formula("TauRegression", table(), left="y + z").bootstrap(20).equation("z")
    pickled = pickle.dumps(view)
    assert b"robreg.regression" not in pickled and pickle.loads(pickled).bse.equals(view.bse)


def test_columns_that_the_model_does_not_use_may_hold_anything():
    extras = {"lists": [[1]] * 100, "day": pd.date_range("2020", periods=100), "none": None}
    results = fit_formula("SIMPLS", table().assign(**extras, complex=1j, infinite=np.inf))
    assert rr.load(saved(results)).resid.equals(results.resid)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path, results = tmp_path / "fit", fit("SIMPLS", *arrays())
    results.save(path)
    path.chmod(0o600)
    mode = path.stat().st_mode
    results.save(path)
    before = path.read_bytes()

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        results.save(path)
    assert path.read_bytes() == before and path.stat().st_mode == mode
    assert list(tmp_path.iterdir()) == [path]


def test_files_that_cannot_be_loaded_say_why(tmp_path, monkeypatch):
    results = fit("SIMPLS", *arrays())
    stream = saved(results)
    with pytest.raises(TypeError, match="holds PLSResults, not MCDResults"):
        rr.MCDResults.load(stream)
    for content in (stream.getvalue()[:-99], pickle.dumps(results), b""):
        with pytest.raises(rr.DataError, match="not written by save.*or is damaged"):
            rr.load(io.BytesIO(content))
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        results.save(tmp_path / "absent" / "fit")
    with monkeypatch.context() as patch:
        patch.setattr(saved_model, "FORMAT_VERSION", 99)
        newer, pickled = saved(results), pickle.dumps(results)
    with pytest.raises(rr.DataError, match="version 99 by a newer robreg.*Upgrade"):
        rr.load(newer)
    with pytest.raises(rr.DataError, match="version 99"):
        pickle.loads(pickled)


def test_a_predictor_is_stored_once_and_still_labels_clusters():
    counts = (100 * table()[COLUMNS]).astype(int).assign(y=table().y, firm=table().firm)
    counts.loc[3, "y"] = np.nan
    results = fit_formula("SIMPLS", counts, ".")
    loaded = rr.load(saved(results))
    assert not set(loaded._sample.table) & {*COLUMNS, "firm"}
    assert loaded.bootstrap(20, groups="firm").bse.equals(results.bootstrap(20, groups="firm").bse)
