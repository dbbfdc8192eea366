"""Two-way clusters, functions of coefficients, and the test against the classical fit.

Run ``python -m tests.benchmarks.calibration_questions [REPEATS]``.
"""

import itertools
import sys

import numpy as np

import robreg as rr
from tests.benchmarks.calibration_coverage import percent
from tests.benchmarks.speed_timing import print_table
from tests.designs import bad_leverage

REPEATS = 200
REPLICATES = 199


def two_way_rows(repeats):
    firm, year = np.divmod(np.arange(1600), 40)
    shocks = {"none": (0, 0), "by firm": (1, 0), "both ways, weak": (0.3, 0.3), "both ways": (1, 1)}
    for name, (by_firm, by_year) in shocks.items():
        rng, found = np.random.default_rng(51), []
        for _ in range(repeats // 2):
            data = rng.normal(size=(1600, 4)) + by_firm * rng.normal(size=(40, 4))[firm]
            data += by_year * rng.normal(size=(40, 4))[year]
            fit = rr.TauRegression(data[:, 3], data[:, :3]).fit()
            schemes = (fit.bootstrap(REPLICATES, groups=it, rng=rng) for it in ([firm, year], firm))
            found.append([[it.params, it.bse, it.pvalues > 0.05] for it in schemes])
        estimates, errors, hits = np.moveaxis(found, 2, 0)
        size = np.mean(errors[:, 0].mean(axis=0) / estimates[:, 0].std(axis=0))
        both, one = percent(hits.mean(axis=(0, 2)))
        yield [name, both, f"{size:.2f}", one]


def turning_point_rows(repeats):
    for n in (100, 500):
        rng, hits = np.random.default_rng(52), []
        for _ in range(repeats // 2):
            x = rng.normal(size=n)
            fit = rr.TauRegression(x - x**2 / 3 + rng.normal(size=n), np.c_[x, x**2]).fit()
            fit = fit.bootstrap(REPLICATES, rng=rng)
            tests = (
                fit.nonlinear_test(lambda b: -b[1] / (2 * b[2]), 1.5, interval=kind)
                for kind in ("percentile", "bca", "normal")
            )
            hits.append([test.pvalue > 0.05 for test in tests])
        yield [f"{n}", *percent(np.mean(hits, axis=0))]


def comparison_sample(rng, n, p, kind):
    x, y, slopes, _ = bad_leverage(rng, n, p, 1, 0.05 if kind == "bad leverage" else 0.0)
    if kind == "t₄":
        y = x @ slopes + rng.standard_t(4, size=(n, 1))
    if kind == "unequal":
        y = x @ slopes + rng.normal(size=(n, 1)) * np.exp(x[:, :1] / 2)
    return y[:, 0], x


def comparison_rows(repeats):
    fits = {rr.TauSIR: {"n_components": 1}, rr.RSIMPLS: {"n_components": 2}}
    for (model, options), (n, p) in itertools.product(fits.items(), [(200, 3), (1000, 5)]):
        rng, rates = np.random.default_rng(53), []
        for kind in ("normal", "t₄", "unequal", "bad leverage"):
            pvalues = []
            for _ in range(repeats // 10 if kind == "bad leverage" else repeats):
                fit = model(*comparison_sample(rng, n, p, kind)).fit(**options)
                pvalues.append(fit.compare_classical().pvalue)
            rates.append(np.mean(np.array(pvalues) <= 0.05))
        yield [model.__name__, f"{n} × {p}", *percent(rates)]


def main(repeats=REPEATS):
    headings = ["Dependence", "Two-way coverage", "Std. error over true", "By firm alone"]
    print_table("Clusters in two ways", headings, two_way_rows(repeats))
    headings = ["n", "Percentile", "BCa", "Normal"]
    print_table("A turning point", headings, turning_point_rows(repeats))
    headings = ["Model", "n × p", "Normal", "t₄", "Unequal", "5% bad leverage"]
    print_table("Rejections by `compare_classical`", headings, comparison_rows(repeats))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
