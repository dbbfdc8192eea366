"""Coverage of the 95% intervals of the inverse regressions and the regressions."""

import itertools

import numpy as np
from scipy.signal import lfilter

import robreg as rr
from tests.benchmarks.speed_timing import print_table
from tests.designs import bad_leverage, index_model

REPEATS = 500
REPLICATES = 199
INTERVALS = ("normal", "percentile", "bca")


def covered(results, truth, interval="normal"):
    limits = np.asarray(results.conf_int(interval=interval))
    return np.mean((limits[:, 0] <= truth) & (truth <= limits[:, 1]))


def aligned(truth, fit):
    """Return the true directions, flat, in the basis of their span that is nearest the fit's."""
    left, _, right = np.linalg.svd(truth.T @ fit.directions)
    return (truth @ left @ right).T.ravel()


def percent(shares):
    return [f"{100 * share:.1f}" for share in shares]


def index_rows():
    fits = [(rr.SIR, 0.0), (rr.TauSIR, 0.0), (rr.TauSIR, 0.1)]
    for (model, share), n, k in itertools.product(fits, (200, 1000), (1, 2)):
        rng, hits = np.random.default_rng(41), []
        for _ in range(REPEATS):
            x, y, truth, _ = index_model(rng, n, 10, k, share=share, distance=10)
            fit = model(y, x).fit(n_components=k).bootstrap(reps=REPLICATES, rng=rng)
            hits.append([covered(fit, aligned(truth, fit), kind) for kind in INTERVALS])
        mean = np.mean(hits, axis=0)
        cells = [model.__name__, f"{n}", f"{k}", f"{share:.0%}"]
        yield [*cells, *percent(mean)]


def regression_rows():
    models = (rr.MCDRegression, rr.TauRegression)
    for model, n, q, share in itertools.product(models, (100, 500), (1, 3), (0.0, 0.1)):
        rng, hits = np.random.default_rng(42), []
        for _ in range(REPEATS):
            x, y, slopes, _ = bad_leverage(rng, n, 5, q, share)
            fit = model(y, x).fit().bootstrap(reps=REPLICATES, rng=rng)
            truth = np.column_stack([np.zeros(q), slopes.T]).ravel()
            new_x, new_y, _, _ = bad_leverage(rng, 50, 5, q, 0.0)
            frame = fit.get_prediction(new_x).summary_frame()
            low, high = (frame.filter(like=f"obs_ci_{side}") for side in ("lower", "upper"))
            inside = (low.to_numpy() <= new_y) & (new_y <= high.to_numpy())
            hits.append([*(covered(fit, truth, kind) for kind in INTERVALS), inside.mean()])
        mean = np.mean(hits, axis=0)
        yield [model.__name__, f"{n}", f"{q}", f"{share:.0%}", *percent(mean)]


def dependent(rng, scheme):
    """Return 500 rows of five predictors and an error, all of unit variance, and dependent."""
    if scheme == "clusters":
        return (
            rng.normal(size=(500, 6)) + np.repeat(rng.normal(size=(50, 6)), 10, axis=0)
        ) / 2**0.5
    return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(550, 6)), axis=0)[50:]


def dependence_rows():
    schemes = {"clusters": {"groups": np.arange(500) // 10}, "AR(1)": {"block_length": 10}}
    fits = [(rr.SIR, 0.0)]
    fits += itertools.product((rr.TauSIR, rr.MCDRegression, rr.TauRegression), (0.0, 0.1))
    for (scheme, options), (model, share) in itertools.product(schemes.items(), fits):
        rng, hits = np.random.default_rng(43), []
        for _ in range(REPEATS):
            data = dependent(rng, scheme)
            x, y = data[:, :5].copy(), data[:, 0] + data[:, 5] / 2
            bad = rng.random(500) < share
            x[bad, 1], y[bad] = x[bad, 1] + 10, y[bad] + 15
            if model in (rr.SIR, rr.TauSIR):
                fit, truth = model(y, x).fit(n_components=1), np.eye(5)[0]
            else:
                fit, truth = model(y, x).fit(), np.eye(6)[1]
            draws = (fit.bootstrap(reps=REPLICATES, rng=rng, **given) for given in (options, {}))
            hits.append([covered(results, truth) for results in draws])
        mean = np.mean(hits, axis=0)
        yield [scheme, model.__name__, f"{share:.0%}", *percent(mean)]


def main():
    kinds = ["Normal", "Percentile", "BCa"]
    print_table("Directions", ["Model", "n", "K", "Outliers", *kinds], index_rows())
    headings = ["Model", "n", "Responses", "Outliers", *kinds, "Prediction"]
    print_table("Regression coefficients", headings, regression_rows())
    headings = ["Data", "Model", "Outliers", "Cluster or block", "Independent"]
    print_table("Dependent rows", headings, dependence_rows())


if __name__ == "__main__":
    main()
