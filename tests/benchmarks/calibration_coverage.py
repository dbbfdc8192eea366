"""Coverage of the 95% intervals of the index models."""

import itertools
import sys

import numpy as np
from scipy.signal import lfilter

import robreg as rr
from tests.benchmarks import real_tables
from tests.benchmarks.speed_timing import print_table
from tests.designs import index_model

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


def wage_rows():
    yield from wage_samples(
        "education + experience + I(experience**2) + ethnicity + smsa + parttime"
    )
    for row in wage_samples("education + experience + ethnicity + smsa + parttime"):
        yield [*row[:4], "left out", *row[4:]]


def wage_samples(terms):
    """Samples from a real table, whose own fit is the truth."""
    table = real_tables.read("CPS1988", "AER", "CPS1988", f"np.log(wage) ~ {terms}")
    whole = rr.TauSIR(table.y, table.x).fit(n_components=1)
    truths = whole.params, whole.get_margeff().margeff
    for n in (500, 2000):
        rng, hits = np.random.default_rng(44), []
        for _ in range(REPEATS):
            rows = rng.integers(len(table.y), size=n)
            fit = rr.TauSIR(table.y[rows], table.x[rows]).fit(n_components=1, rng=rng)
            limits = fit.conf_int(), fit.get_margeff().conf_int()
            hits.append(
                [(it[:, 0] <= t) & (t <= it[:, 1]) for it, t in zip(limits, truths, strict=True)]
            )
        for name, mean in zip(("Direction", "Marginal effect"), np.mean(hits, axis=0), strict=True):
            yield [name, f"{n}", *percent(mean)]


def dependent(rng, scheme):
    """Return 500 rows of five predictors and an error, all of unit variance, and dependent."""
    if scheme == "clusters":
        return (
            rng.normal(size=(500, 6)) + np.repeat(rng.normal(size=(50, 6)), 10, axis=0)
        ) / 2**0.5
    return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(550, 6)), axis=0)[50:]


def dependence_rows():
    schemes = {"clusters": {"groups": np.arange(500) // 10}, "AR(1)": {"block_length": 10}}
    fits = [(rr.SIR, 0.0), (rr.TauSIR, 0.0), (rr.TauSIR, 0.1)]
    for (scheme, options), (model, share) in itertools.product(schemes.items(), fits):
        rng, hits = np.random.default_rng(43), []
        for _ in range(REPEATS):
            data = dependent(rng, scheme)
            x, y = data[:, :5].copy(), data[:, 0] + data[:, 5] / 2
            bad = rng.random(500) < share
            x[bad, 1], y[bad] = x[bad, 1] + 10, y[bad] + 15
            fit, truth = model(y, x).fit(n_components=1), np.eye(5)[0]
            draws = (fit.bootstrap(reps=REPLICATES, rng=rng, **given) for given in (options, {}))
            hits.append([covered(results, truth) for results in draws])
        mean = np.mean(hits, axis=0)
        yield [scheme, model.__name__, f"{share:.0%}", *percent(mean)]


WAGE_TERMS = ["Education", "Experience", "Its square", "Ethnicity", "City", "Part time"]
TABLES = {
    "directions": (["Model", "n", "K", "Outliers", "Normal", "Percentile", "BCa"], index_rows),
    "wages": (["Estimate", "n", *WAGE_TERMS], wage_rows),
    "dependence": (
        ["Data", "Model", "Outliers", "Cluster or block", "Independent"],
        dependence_rows,
    ),
}


def main(names=TABLES):
    for name in names:
        headings, rows = TABLES[name]
        print_table(f"Coverage: {name}", headings, rows())


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
