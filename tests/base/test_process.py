"""Fits leave the process as they found it, and survive threads, forks and read-only installs."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import ALL, apply, each, fit_formula, model, table


def errors_of(name):
    return fit_formula(name, table(), "a + center(b) + c + d").bootstrap(40, n_jobs=2).bse.tolist()


def test_fits_from_several_threads_at_once():
    expected = [errors_of(name) for name in ALL]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(errors_of, ALL * 3)) == expected * 3


def test_threads_that_share_results_see_one_bootstrap():
    results, expected = (fit_formula("TauRegression", table()) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: results.bse.equals(expected.bse), range(4)))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux only")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_after_a_fork():
    expected = [errors_of(name) for name in ALL]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(errors_of, ALL).get(timeout=120) == expected


def test_an_install_with_no_writable_cache_directory(tmp_path):
    package = tmp_path / "robreg"
    shutil.copytree(Path(rr.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each directory would go stops even root from writing.
    for folder in [package, *(path for path in package.iterdir() if path.is_dir())]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    code = (
        "import numpy, robreg; x = numpy.random.default_rng(0).normal(size=(50, 2));"
        "fit = robreg.SIMPLS(x @ [1, 2], x).fit(n_components=2);"
        "print(robreg.__file__, fit.coef.ravel().round(6).tolist())"
    )
    command = [sys.executable, "-W", "error", "-c", code]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.strip() == f"{package / '__init__.py'} [1.0, 2.0]"
    assert not list(tmp_path.rglob("*.nbi"))


def global_state():
    legacy = np.random.get_state()  # noqa: NPY002
    return legacy[1].tolist(), legacy[2], np.geterr(), list(warnings.filters)


@each(ALL)
def test_the_callers_data_and_global_state_are_untouched(name):
    def clip_in_place(values):
        values[values > 1] = 1 + values[values > 1] / 2
        return values

    data = table().rename(columns={"a": "a 1", "b": "a_1"})
    x, y = data[["c", "d"]].to_numpy(copy=True), data.y.to_numpy(copy=True)
    originals = data.copy(), x.copy(), y.copy()
    right, context = "I(`a 1` + a_1) + f(c) + d", {"f": clip_in_place}
    fit_formula(name, data, right, context=context).bootstrap(10).summary()  # imports come first
    before = global_state()
    for results, new in [
        (fit_formula(name, data, right, context=context), data),
        (model(name, y, x).fit(), x),
    ]:
        apply(results, new), results.bootstrap(20).summary()
        if hasattr(results, "outliers"):
            results.diagnose(new)
    assert global_state() == before
    pd.testing.assert_frame_equal(data, originals[0])
    np.testing.assert_array_equal(x, originals[1])
    np.testing.assert_array_equal(y, originals[2])
