"""Coverage of the regressions' 95% intervals, and the levels of their tests."""

import itertools

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import robreg as rr
from tests import regression_designs as designs
from tests.benchmarks.speed_timing import print_table
from tests.designs import bad_leverage

REPEATS = 200
INTERVALS = ("normal", "percentile", "bca")
MODELS = (rr.TauRegression, rr.MCDRegression)


def percent(shares):
    return [f"{100 * share:.1f}" for share in shares]


def covers(results, truth, interval="normal"):
    low, high = np.asarray(results.conf_int(interval=interval)).T
    return (low <= truth) & (truth <= high)


def normal_rows():
    fits = [(model, {}) for model in MODELS] + [(model, {"refine": False}) for model in MODELS]
    cases = list(itertools.product(fits, [(100, 1, 0.0), (100, 3, 0.1), (500, 1, 0.1)]))
    cases += itertools.product(fits[:2], [(30, 1, 0.1), (500, 3, 0.0)])
    cases.append(((rr.TauRegression, {"rank": 1}), (100, 3, 0.1)))
    for (model, options), (n, q, share) in cases:
        rng, hits = np.random.default_rng(42), []
        for _ in range(REPEATS // 2 if options else REPEATS):
            x, y, slopes, _ = bad_leverage(rng, n, 5, q, share)
            fit = model(y, x).fit(**options)
            truth = np.column_stack([np.zeros(q), slopes.T]).ravel()
            new_x, new_y, _, _ = bad_leverage(rng, 50, 5, q, 0.0)
            low, high = fit.get_prediction(new_x).conf_int(obs=True).reshape(-1, 2).T
            inside = (low <= new_y.ravel()) & (new_y.ravel() <= high)
            hits.append([*(covers(fit, truth, kind).mean() for kind in INTERVALS), inside.mean()])
        name = fit.estimator + ", rank 1" * ("rank" in options)
        yield [name, f"{n}", f"{q}", f"{share:.0%}", *percent(np.mean(hits, axis=0))]


def spread_rows():
    noisy = [(500, 5), (500, 10), (200, 10), (100, 10)]
    cases = {f"a tenth {k} times as noisy, n = {n}": (designs.noisy_tenth, n, k) for n, k in noisy}
    cases["spread proportional to a lognormal x"] = (designs.lognormal_spread, 500)
    cases["firm-specific variances, clustered"] = (designs.noisy_firms, 50, 10)
    for name, (design, *sizes) in cases.items():
        rng, hits, errors = np.random.default_rng(44), [], []
        for _ in range(2 * REPEATS):
            x, y, groups = design(rng, *sizes)
            fits = [model(y, x).fit().bootstrap(groups=groups) for model in MODELS]
            hits.append([covers(fit, 1.0)[1] for fit in fits])
            errors.append([designs.least_squares(x, y)[1], *(fit.params[1] for fit in fits)])
        spread = np.sqrt(np.mean((np.array(errors) - 1) ** 2, axis=0))
        yield [
            name,
            *percent(np.mean(hits, axis=0)),
            *(f"{it:.2f}" for it in spread[1:] / spread[0]),
        ]


def skewed_rows():
    """The truth is the mean estimate: the intercept is not that of the errors' mean."""
    for kind, slope in itertools.product(("exponential", "lognormal"), (0.0, 0.5)):
        rng, cells = np.random.default_rng(49), []
        x = rng.normal(size=(REPEATS, 500, 2))
        y = x[..., 0] + np.exp(slope * x[..., 1]) * getattr(rng, kind)(size=(REPEATS, 500))
        for model in MODELS:
            cells += percent(own_coverage([model(*it).fit() for it in zip(y, x, strict=True)]))
        yield [kind + ", growing with x₂" * bool(slope), *cells]


def own_coverage(fits):
    truth = np.mean([fit.params for fit in fits], axis=0)
    return np.mean([covers(fit, truth) for fit in fits], axis=0)


def dependent_rows():
    schemes = {"50 clusters": {"groups": np.arange(500) // 10}, "AR(1)": {"block_length": 10}}
    for (name, options), share in itertools.product(schemes.items(), (0.0, 0.1)):
        rng, hits = np.random.default_rng(43), []
        for _ in range(REPEATS):
            data = rng.normal(size=(550, 6))
            if "groups" in options:
                data = (data + np.repeat(rng.normal(size=(55, 6)), 10, axis=0)) / 2**0.5
            else:
                data = lfilter([0.75**0.5], [1, -0.5], data, axis=0)
            x, y, bad = (
                data[50:, :5].copy(),
                data[50:, 0] + data[50:, 5] / 2,
                rng.random(500) < share,
            )
            x[bad, 1], y[bad] = x[bad, 1] + 10, y[bad] + 15
            fits = [model(y, x).fit().bootstrap(**options) for model in MODELS]
            hits.append([covers(fit, np.eye(6)[1]).mean() for fit in fits])
        yield [name, f"{share:.0%}", *percent(np.mean(hits, axis=0))]


def weighted_rows():
    for share in (0.0, 0.1):
        rng, hits = np.random.default_rng(46), []
        for _ in range(REPEATS):
            x, y, weights = designs.sampled_on_the_response(rng, 500, share)
            models = [model(y, x, sample_weight=weights) for model in MODELS]
            fits = [it.fit() for it in (*models, rr.TauRegression(y, x))]
            hits.append([covers(fit, 1.0).mean() for fit in fits])
        yield [f"{share:.0%}", *percent(np.mean(hits, axis=0))]


def panel_rows():
    cases = [
        ("x1 + x2 | firm + year", (100, 6), {"persistence": 0.7}, "firm"),
        ("x1 + x2 | firm + year", (100, 3), {"persistence": 0.7}, "firm"),
        ("x1 + x2 | firm + year", (100, 2), {}, "firm"),
        ("x1 + x2 | firm + year", (100, 6), {}, None),
        ("x1 + x2 | firm + year", (100, 2), {}, None),
        ("x1 + x2 + C(firm) + C(year)", (48, 2), {}, None),
        ("x1 + x2", (40, 40), {"crossed": True}, ["firm", "year"]),
    ]
    for (terms, shape, options, groups), share in itertools.product(cases, (0.0, 0.1)):
        rng, hits = np.random.default_rng(47), []
        for _ in range(REPEATS):
            data = designs.panel(rng, *shape, share, **options)
            fit = rr.TauRegression.from_formula(f"y ~ {terms}", data).fit()
            inside = covers(fit.bootstrap(groups=groups), 1.0)
            hits.append(pd.Series(inside, fit.param_names)[["x1", "x2"]].mean())
        cells = [f"`{terms}`".replace("|", r"\|"), "{} × {}".format(*shape), f"{share:.0%}"]
        yield [*cells, ", ".join(np.atleast_1d(groups or "none")), *percent([np.mean(hits)])]


def rank_rows():
    for share in (0.0, 0.1):
        rng, rejected = np.random.default_rng(52), []
        for _ in range(REPEATS):
            x, y, _, _ = bad_leverage(rng, 200, 5, 3, share)
            fit, methods = rr.TauRegression(y, x).fit(), ("asymptotic", "bootstrap", "permutation")
            tests = [fit.test_dimension(method, reps=99, rng=rng) for method in methods]
            rejected.append([test.table["pvalue"][1] <= 0.05 for test in tests])
        yield [f"{share:.0%}", *percent(np.mean(rejected, axis=0))]


def comparison_rows():
    cases = {
        "τ, 200 × 3": lambda rng, share: rr.TauRegression(*_arrays(rng, 200, 3, share)),
        "τ, 1,000 × 5": lambda rng, share: rr.TauRegression(*_arrays(rng, 1000, 5, share)),
        "MCD, 200 × 3": lambda rng, share: rr.MCDRegression(*_arrays(rng, 200, 3, share)),
        "MCD, 1,000 × 5": lambda rng, share: rr.MCDRegression(*_arrays(rng, 1000, 5, share)),
        "τ, 100 firms × 6 years absorbed": lambda rng, share: rr.TauRegression.from_formula(
            "y ~ x1 + x2 | firm + year", designs.panel(rng, 100, 6, share)
        ),
    }
    for name, make in cases.items():
        rng, shares = np.random.default_rng(48), []
        for share, repeats in [(0.0, 3 * REPEATS), (0.05, REPEATS // 5)]:
            pvalues = [make(rng, share).fit().compare_classical().pvalue for _ in range(repeats)]
            shares.append(np.mean(np.array(pvalues) <= 0.05))
        yield [name, *percent(shares)]


def _arrays(rng, n, p, share):
    return bad_leverage(rng, n, p, 1, share)[1::-1]


def main():
    headings = ["Estimator", "n", "Responses", "Outliers", "Normal", "Percentile", "BCa"]
    print_table("Normal errors", [*headings, "Prediction"], normal_rows())
    headings = ["Errors", "τ", "MCD", "τ's error over OLS's", "MCD's"]
    print_table("Errors of unequal size", headings, spread_rows())
    headings = ["Errors", "τ: intercept", "x₁", "x₂", "MCD: intercept", "x₁", "x₂"]
    print_table("Skewed errors", headings, skewed_rows())
    print_table("Dependent rows", ["Data", "Outliers", "τ", "MCD"], dependent_rows())
    print_table("Sampling weights", ["Outliers", "τ", "MCD", "τ, unweighted"], weighted_rows())
    print_table("Panels", ["Terms", "Firms × years", "Outliers", "Clusters", "τ"], panel_rows())
    headings = ["Outliers", "Asymptotic", "Bootstrap", "Permutation"]
    print_table("Rejections of a true rank at 5%", headings, rank_rows())
    headings = ["Fit", "Clean", "5% bad leverage points"]
    print_table("Rejections by `compare_classical` at 5%", headings, comparison_rows())


if __name__ == "__main__":
    main()
