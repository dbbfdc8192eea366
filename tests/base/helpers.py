"""One small contaminated data set, and one way to fit any of the eight models to it."""

import numpy as np
import pandas as pd
import pytest

import robreg as rr

OPTIONS = {
    "SIR": {"n_components": 1},
    "TauSIR": {"n_components": 1},
    "SIMPLS": {"n_components": 2},
    "RSIMPLS": {"n_components": 2},
    "MCD": {},
    "ROBPCA": {"n_components": 2},
    "MCDRegression": {},
    "TauRegression": {},
}
ALL = list(OPTIONS)
UNSUPERVISED = ["MCD", "ROBPCA"]
SUPERVISED = [name for name in ALL if name not in UNSUPERVISED]
ROBUST = [name for name in ALL if name not in ("SIR", "SIMPLS")]
INVERSE = ["SIR", "TauSIR"]
PLS = ["SIMPLS", "RSIMPLS"]
REGRESSIONS = ["MCDRegression", "TauRegression"]
LINEAR = PLS + REGRESSIONS
AFFINE = [*INVERSE, *REGRESSIONS, "MCD"]

COLUMNS = ["a", "b", "c", "d"]
SLOPES = np.array([2.0, -1.0, 0.5, 0.0])
PLANTED = 10


def each(names):
    return pytest.mark.parametrize("name", names)


def arrays(n=100, seed=1, planted=PLANTED):
    """Return y and x, whose first rows are bad leverage points."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    y = 1 + x @ SLOPES + 0.3 * rng.normal(size=n)
    x[:planted] += [0, 9, 9, -9]
    y[:planted] += 25
    return y, x


def table(n=100, seed=1, planted=PLANTED):
    """Return the same as a frame, with a second response, a factor and clusters."""
    y, x = arrays(n, seed, planted)
    rng = np.random.default_rng(seed + 1)
    frame = pd.DataFrame(x, columns=COLUMNS).assign(y=y)
    return frame.assign(
        z=x[:, 3] - x[:, 0] + 0.3 * rng.normal(size=n),
        g=rng.choice(["north", "south", "west"], n),
        firm=np.arange(n) % 20,
    )


def model(name, y, x, **arguments):
    cls = getattr(rr, name)
    return cls(x, **arguments) if name in UNSUPERVISED else cls(y, x, **arguments)


def fit(name, y, x, **options):
    return model(name, y, x).fit(**OPTIONS[name] | options)


def fit_formula(name, data, right="a + b + c + d", left="y", context=None, **options):
    formula = f"{'' if name in UNSUPERVISED else left} ~ {right}"
    built = getattr(rr, name).from_formula(formula, data, context=context or {})
    return built.fit(**OPTIONS[name] | options)


def apply(results, new):
    """Return what the fit says of new rows: predictions, or else scores or distances."""
    if hasattr(results, "predict"):
        return results.predict(new)
    if hasattr(results, "transform"):
        return results.transform(new)
    return results.diagnose(new)["distance"]


def assert_close(actual, expected, rtol=1e-9):
    """Compare relative to the largest entry, since single entries may be near zero."""
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * np.nanmax(np.abs(expected)))


def assert_same_fit(actual, expected, rtol=1e-9):
    assert_close(actual.params, expected.params, rtol)
    if hasattr(expected, "outliers"):
        np.testing.assert_array_equal(actual.outliers, expected.outliers)
