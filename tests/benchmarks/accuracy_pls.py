"""Prediction error of SIMPLS, of RSIMPLS as published and of RSIMPLS by default; false alarms.

Further calibrations may be given as CSV files, with the response in the first column. A name
that ends in "scaled" is fitted with ``scale=True``.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import robreg as rr
from tests import pls_designs as designs
from tests import real_tables
from tests.benchmarks.speed_timing import print_table

# The share of training rows spoilt, and the fault.
SCENARIOS = {
    "clean": (0.0, None),
    "5% of y + 3 s.d.": (0.05, "3 s.d."),
    "20% of y + 3 s.d.": (0.2, "3 s.d."),
    "5% of y + 10 s.d.": (0.05, "10 s.d."),
    "20% of y + 10 s.d.": (0.2, "10 s.d."),
    "5% bad spectra": (0.05, "spectra"),
    "20% bad spectra": (0.2, "spectra"),
    "5% scattered leverage": (0.05, "leverage"),
    "20% scattered leverage": (0.2, "leverage"),
    "5% in two clusters": (0.05, "clusters"),
    "20% in two clusters": (0.2, "clusters"),
    "20% of y swapped": (0.2, "swapped"),
}
SPLITS, LARGE_SPLITS, PEER_SPLITS = 12, 4, 2
SIMULATIONS = 30


def geometric_mean(values, axis=None):
    return np.exp(np.log(values).mean(axis=axis))


def calibrations():
    """Yield each one's label, x and y, and whether its columns need scaling."""
    for name, analytes in designs.ANALYTES.items():
        for analyte, derivative in itertools.product(
            analytes, (False, True)[: 1 + (name != "pac")]
        ):
            label = f"{name} {analyte}{', derivative' * derivative}"
            x, y = designs.calibration(name, [analyte], derivative)
            yield label, x, y, False
    for name, responses in designs.OTHER_KINDS.items():
        for response in responses:
            yield f"{name} {response}", *designs.calibration(name, [response]), name == "ash"


def further_calibrations(paths):
    for path in map(Path, paths):
        frame = pd.read_csv(path)
        x, y = designs.arrays(frame, list(frame)[:1])
        yield path.stem, x, y, path.stem.endswith("scaled")


def splits(x, y, share=0.0, fault=None):
    """Yield the same splits of the rows under every fault."""
    for seed in range(SPLITS if len(x) < 400 else LARGE_SPLITS):
        yield designs.split(x, y, share, fault, np.random.default_rng([1993, seed]))


def real_errors(label, x, y, scale):
    """Return the test RMSE of the default and of SIMPLS over the yardstick's, (scenarios, 2)."""
    # Six of the octane samples hold alcohol, which the published method takes for a fault.
    unscored = x[designs.ALCOHOL, 0] if label.startswith("octane") else []
    yardsticks, found = {}, []
    for share, fault in SCENARIOS.values():
        cell = []
        for at, (x_train, y_train, m, *test) in enumerate(splits(x, y, share, fault)):
            x_test, y_test = (it[~np.isin(test[0][:, 0], unscored)] for it in test)
            if (at, m) not in yardsticks:
                sound = rr.SIMPLS(y_train[m:], x_train[m:]).fit(rule="minimum", scale=scale)
                yardsticks[at, m] = designs.rmse(sound.predict(x_test), y_test)
            models = (rr.RSIMPLS, rr.SIMPLS)[: 1 + (at < PEER_SPLITS)]
            fits = [it(y_train, x_train).fit(scale=scale) for it in models]
            errors = [designs.rmse(fit.predict(x_test), y_test) for fit in fits]
            cell.append(np.append(errors, np.nan)[:2] / yardsticks[at, m])
        found.append(np.exp(np.nanmean(np.log(cell), axis=0)))
    return found


def real_rows(cases):
    cases = list(cases)
    errors = np.array([real_errors(*case) for case in cases])
    for scenario, (default, plain) in zip(SCENARIOS, errors.transpose(1, 2, 0), strict=True):
        means = (f"{geometric_mean(it):.2f}" for it in (plain, default))
        yield [scenario, *means, f"{default.max():.2f}, {cases[default.argmax()][0]}"]


def table_rows():
    """Yield the default's held-out error over SIMPLS's, and its loss of rows, on plain tables."""
    sets = real_tables.development_tables(), real_tables.confirmation_tables()
    for (name, tables), scale in itertools.product(
        zip(("Development", "Confirmation"), sets, strict=True), (False, True)
    ):
        ratios, lost = [], []
        for table in tables:
            errors, weights = [], []
            for test in (table.fold == fold for fold in range(real_tables.FOLDS)):
                fits = [
                    model(table.y[~test], table.x[~test]).fit(scale=scale)
                    for model in (rr.RSIMPLS, rr.SIMPLS)
                ]
                errors.append([fit.predict(table.x[test]) - table.y[test] for fit in fits])
                weights.append(np.mean(fits[0].weights))
            ratios.append(np.divide(*np.linalg.norm(np.hstack(errors), axis=1)))
            lost.append(100 * (1 - np.mean(weights)))
        worst = f"{max(ratios):.2f}, {tables[np.argmax(ratios)].name}"
        shares = f"{np.median(lost):.1f}", f"{max(lost):.1f}"
        yield [name, f"{scale}", f"{geometric_mean(ratios):.2f}", worst, *shares]


def clean_rows():
    """Return what the other rules and the published estimator cost."""
    options = {
        'SIMPLS, "near-minimum"': (rr.SIMPLS, {}),
        'SIMPLS, "one-se"': (rr.SIMPLS, {"rule": "one-se"}),
        "Default RSIMPLS": (rr.RSIMPLS, {}),
        "Published RSIMPLS": (rr.RSIMPLS, {"refine": False}),
    }
    found = {name: [] for name in options}
    for _, x, y, scale in calibrations():
        for x_train, y_train, _, x_test, y_test in itertools.islice(splits(x, y), LARGE_SPLITS):
            best = rr.SIMPLS(y_train, x_train).fit(rule="minimum", scale=scale).predict(x_test)
            for name, (model, chosen) in options.items():
                predicted = model(y_train, x_train).fit(scale=scale, **chosen).predict(x_test)
                found[name].append(designs.rmse(predicted, y_test) / designs.rmse(best, y_test))
    return [[name, f"{geometric_mean(ratios):.2f}"] for name, ratios in found.items()]


def joint_rows():
    for name, analytes in designs.ANALYTES.items():
        for derivative in (False, True)[: 2 * (len(analytes) > 1)]:
            ratios = []
            for x, y, _, x_test, y_test in splits(*designs.calibration(name, analytes, derivative)):
                alone = np.transpose([rr.RSIMPLS(it, x).fit().predict(x_test) for it in y.T])
                together = rr.RSIMPLS(y, x).fit().predict(x_test)
                ratios.append(
                    np.divide(*(np.linalg.norm(it - y_test, axis=0) for it in (together, alone)))
                )
            each = geometric_mean(ratios, axis=0)
            listed = ", ".join(f"{a} {it:.2f}" for a, it in zip(analytes, each, strict=True))
            yield [f"{name}{', derivative' * derivative}", f"{geometric_mean(each):.2f}", listed]


def rsimpls(x, y, k):
    return rr.RSIMPLS(y, x).fit(n_components=k)


def ratio(x, y, m, x_test, y_test):
    """Return the default's test RMSE over that of SIMPLS on all but the first `m` rows."""
    fits = rr.RSIMPLS(y, x).fit(), rr.SIMPLS(y[m:], x[m:]).fit(rule="minimum")
    return np.divide(*(designs.rmse(fit.predict(x_test), y_test) for fit in fits))


def leverage_rows(residuals, repeats=20):
    models = [designs.independent(5), designs.noisy_factors(10), designs.spectra(300)]
    for leverage in (0, 3, 6, 10, 30):
        row = [f"{leverage}"]
        for residual in residuals:
            rng, worst = np.random.default_rng(1994), 0.0
            for model, m in itertools.product(models, (10, 20)):
                found = []
                for _ in range(repeats):
                    x, y = model.draw(rng, 100, m, leverage, residual)
                    found.append(ratio(x, y, m, *model.draw(rng, 300)))
                worst = max(worst, np.mean(found))
            row.append(f"{worst:.2f}")
        yield row


def shape_rows():
    links = {
        "t₃ errors": lambda y, rng: y + rng.standard_t(3, y.shape),
        "log-normal errors": lambda y, rng: y + rng.lognormal(size=y.shape),
        "65% zeros": lambda y, rng: np.maximum(y - 0.8, 0),
        "a square term": lambda y, rng: y + 0.3 * y**2,
        "log-normal y": lambda y, rng: np.exp(y / 2 + 0.3 * rng.standard_normal(y.shape)),
    }
    for name, link in links.items():
        row, rng = [name], np.random.default_rng(1996)
        for n in (100, 1000):
            found = []
            for _ in range(SIMULATIONS):
                x, y = designs.spectra(20).draw(rng, n + 2000)
                y = link(y, rng)
                found.append(ratio(x[:n], y[:n], 0, x[n:], y[n:]))
            row.append(f"{np.mean(found):.2f}")
        yield row


def flag_rows():
    cells = [(20, 4, 2), (50, 10, 3), (50, 10, 9), (100, 20, 3), (1000, 10, 2), (50, 300, 3)]
    for (n, p, k), make in itertools.product(cells, (designs.independent, designs.noisy_factors)):
        model, rng, shares = make(p), np.random.default_rng(1995), []
        for _ in range(max(5000 // n, 20)):
            (x, y), (x_new, y_new) = model.draw(rng, n), model.draw(rng, 200)
            pls, pca = rsimpls(x, y, k), rr.ROBPCA(x).fit(n_components=k)
            flags = pls.outliers, pls.diagnose(x_new, y_new)["outlier"]
            shares.append(
                [np.mean(f) for f in (*flags, pca.outliers, pca.diagnose(x_new)["outlier"])]
            )
        kind = "independent" if make is designs.independent else "3 factors"
        yield [f"{n} × {p}", f"{k}", kind, *(f"{100 * s:.1f}" for s in np.mean(shares, axis=0))]


def main():
    headings = ["Training data", "SIMPLS", "Default", "Its worst set"]
    if sys.argv[1:]:
        print_table("Further data", headings, real_rows(further_calibrations(sys.argv[1:])))
        return
    print_table("Test RMSE over the yardstick's", headings, real_rows(calibrations()))
    headings = ["Tables", "`scale`", "Test RMSE", "Worst", "Rows left out (%), median", "Most"]
    print_table("Plain tables, over SIMPLS", headings, table_rows())
    print_table("Clean data", ["Fit", "Test RMSE"], clean_rows())
    print_table("Responses together, over each alone", ["Data", "Mean", "Each"], joint_rows())
    residuals = (4, 6, 10, 20, 50)
    headings = ["Leverage", *(f"Residual {residual}" for residual in residuals)]
    print_table("The default's worst ratio with shifted rows", headings, leverage_rows(residuals))
    headings = ["Response", "n = 100", "n = 1,000"]
    print_table("The default on clean data that are not normal", headings, shape_rows())
    fits = ["RSIMPLS", "RSIMPLS, new rows", "ROBPCA", "ROBPCA, new rows"]
    headings = ["n × p", "K", "Predictors", *fits]
    print_table("Rows flagged in clean normal data (%)", headings, flag_rows())


if __name__ == "__main__":
    main()
