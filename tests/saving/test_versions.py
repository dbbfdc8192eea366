"""Files that earlier releases wrote open whole, and give the answers that they gave then."""

import io
import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from robreg.saving.saved_model import FORMAT_VERSION
from tests.base.helpers import ALL, apply, assert_close, each, table
from tests.real_data import FOLDER
from tests.saving import make_fixtures
from tests.saving.cases import ALWAYS, FROM_DRAWS, new_rows, plain
from tests.saving.make_fixtures import LATER_REPS, SAVED, saved_files, to_bytes

SHARED = FOLDER.with_name("saved")
FILES = {
    f"{folder.name}/{name}": content
    for folder in sorted(SAVED.iterdir())
    for name, content in saved_files(folder).items()
}
FITS = [name for name in FILES if not name.endswith(".json")]


def opened(name, files=FILES):
    expected = json.loads(files[name.rpartition(".")[0] + ".json"])
    pickled = name.endswith(".pickle")
    return pickle.loads(files[name]) if pickled else rr.load(io.BytesIO(files[name])), expected


def has_its_noise(results):
    """Tell whether prediction intervals were stored. Those of PLS are otherwise nested anew."""
    return "SIMPLS" not in type(results.model).__name__ or results._sample.x is None


def check_answers(results, expected):
    x, y = new_rows(results, expected["new rows"])
    stored_noise = has_its_noise(results)
    for question, columns in expected["answers"].items():
        found = plain((ALWAYS | FROM_DRAWS)[question](results, x, y))
        for column, values in columns.items():
            message = f"{question} {column}"
            if "_ci_" in column and not stored_noise:
                assert np.array_equal(np.isnan(found[column]), np.isnan(values)), message
            elif np.asarray(values).dtype.kind == "f":
                size = np.abs(np.nan_to_num(values, posinf=0)).max(initial=1e-3)
                np.testing.assert_allclose(found[column], values, 0, 1e-9 * size, err_msg=message)
            else:
                assert found[column] == values, message


@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_gives_the_same_answers(name):
    results, expected = opened(name)
    check_answers(results, expected)
    check_answers(rr.load(io.BytesIO(to_bytes(results))), expected)
    if expected.get("later bse"):  # no draws were stored, and the bootstrap is free to improve
        results = results.bootstrap(LATER_REPS)
        # Those held the rows and K fixed. Today's also include the gap to today's estimate.
        assert 0.7 < np.nanmedian(np.divide(results.bse, expected["later bse"])) < 10
    text = str(results.summary())
    assert type(results.model).__name__ in text
    if "row labels" in expected["answers"]:
        assert np.shape(results.bootstrap(20).bse) == np.shape(results.params)
        results.remove_data()
        assert str(rr.load(io.BytesIO(to_bytes(results))).summary()) == text


def test_every_earlier_version_has_files():
    assert {f"v{k}" for k in range(1, FORMAT_VERSION)} <= {name.split("/")[0] for name in FITS}


def test_making_fixtures_adds_only_what_is_missing(tmp_path):
    folder = tmp_path / f"v{FORMAT_VERSION}"
    make_fixtures.main(tmp_path, ["mcd_fresh"])
    first = (folder / "cases-1.tar.xz").read_bytes()
    for _ in range(2):
        make_fixtures.main(tmp_path, ["mcd_fresh", "labels_times"])
    assert sorted(path.name for path in folder.iterdir()) == ["cases-1.tar.xz", "cases-2.tar.xz"]
    assert (folder / "cases-1.tar.xz").read_bytes() == first
    check_answers(*opened("labels_times.robreg", saved_files(folder)))


def answers(results):
    """Return the numbers that the loose files in saved/v1 were recorded with."""
    new = table(14, seed=3).assign(g=["north", "west"] * 7).iloc[8:]
    found = {"applied": apply(results, new), "params": results.params, "bse": results.bse}
    if hasattr(results, "n_outliers"):
        found["diagnosed"] = results.diagnose(new)[[*results.cutoffs, "outlier"]]
    if hasattr(results, "get_prediction"):
        found["intervals"] = results.get_prediction(new).summary_frame()
    return {name: np.asarray(values, dtype=float).tolist() for name, values in found.items()}


@each(ALL)
def test_the_first_files_of_version_1(name):
    folder = SAVED / "v1"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))[name]
    loaded = [rr.load(folder / f"{name}.robreg")]
    loaded += [pickle.loads(path.read_bytes()) for path in folder.glob(f"{name}.pickle")]
    for results in loaded:
        for key, values in answers(results).items():
            stored = 4 if key == "intervals" and not has_its_noise(results) else None
            assert_close(np.array(values)[..., :stored], np.array(expected[key])[..., :stored])
        assert "cluster bootstrap (20 clusters)" in str(results.summary())
    assert np.isfinite(loaded[0].bootstrap(20).bse).all()


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/saved")
def test_a_file_whose_periods_an_older_pandas_spelt():
    results = rr.load(SHARED / "hourly_index.robreg")
    assert results.resid.index.dtype == pd.PeriodDtype(pd.offsets.Hour())
    new = pd.DataFrame({"x1": [1.0], "x2": [3.0]})
    assert_close(results.predict(new), [results.params @ [1, 1, 3]])


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/saved")
def test_a_file_whose_function_an_older_joblib_pickled():
    # Byte code runs only under the Python that wrote it.
    context = None if sys.version_info[:2] == (3, 11) else {"half": lambda v: v / 2}
    results = rr.load(SHARED / "script_function.robreg", context)
    new = pd.DataFrame({"x1": [1.0], "x2": [3.0]})
    assert_close(results.predict(new), [results.params @ [1, 1, 1.5]])
