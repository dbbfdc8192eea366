"""How often the tests for K and for predictors reject a true null, and how often K is found."""

import itertools

import numpy as np

import robreg as rr
from tests.benchmarks.calibration_coverage import percent
from tests.benchmarks.speed_timing import print_table
from tests.designs import index_model

REPEATS = 600
REPLICATES = 99
TESTS = ("asymptotic", "bootstrap", "permutation")
DESIGNS = {
    "normal": {},
    "dummies": {"tails": "dummies"},
    "t₃": {"tails": "t3"},
    "10% outliers": {"share": 0.1, "distance": 10},
}


def rejections(fit, k, rng):
    tests = (fit.test_dimension(method=method, reps=REPLICATES, rng=rng) for method in TESTS)
    return [test.table["pvalue"][k] <= 0.05 for test in tests]


def level_row(cells, rejected):
    mean = np.mean(rejected, axis=0)
    return [*cells, *percent(mean)]


def level_rows():
    fits = [(rr.SIR, "normal"), (rr.SIR, "dummies"), *((rr.TauSIR, name) for name in DESIGNS)]
    for (model, design), k in itertools.product(fits, (0, 1)):
        rng, rejected = np.random.default_rng(51), []
        for _ in range(REPEATS):
            x, y, _, _ = index_model(rng, 400, 10, k, **DESIGNS[design])
            fit = model(y, x).fit(n_components=1)
            left_out = (fit.test_predictors(terms).pvalue for terms in (["x5"], ["x7", "x8", "x9"]))
            forward = fit.test_dimension().table["pvalue"].get(k, 1.0) <= 0.05
            rejected.append(
                [forward, *rejections(fit, k, rng)] + [pvalue <= 0.05 for pvalue in left_out]
            )
        yield level_row([model.__name__, design, f"{k}"], rejected)


def choice_rows():
    for (n, k), design in itertools.product([(400, 0), (400, 1), (1000, 2)], DESIGNS):
        rng, right = np.random.default_rng(53), []
        for _ in range(REPEATS // 2):
            x, y, _, _ = index_model(rng, n, 10, k, **DESIGNS[design])
            fit = rr.TauSIR(y, x).fit()
            others = [fit.test_dimension(method="bic"), fit.test_dimension(method="ladle", reps=49)]
            right.append([found.n_components == k for found in (fit, *others, rr.SIR(y, x).fit())])
        yield [f"{n}", f"{k}", design, *percent(np.mean(right, axis=0))]


def main():
    tests = [name.capitalize() for name in TESTS]
    headings = ["Model", "Predictors", "K", "Default", *tests, "One predictor", "Three"]
    print_table("Rejections of a true null at 5%", headings, level_rows())
    headings = ["n", "K", "Predictors", "τ-SIR default", "τ-SIR BIC", "τ-SIR ladle", "SIR default"]
    print_table("How often K is found", headings, choice_rows())


if __name__ == "__main__":
    main()
