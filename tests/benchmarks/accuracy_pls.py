"""Prediction error of SIMPLS, of RSIMPLS as published and of RSIMPLS by default; false alarms.

Further calibrations may be given as CSV files, with the response in the first column.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import robreg as rr
from tests import pls_designs as designs
from tests.benchmarks import real_tables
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
FURTHER = 10  # times as many splits, for a cell that is run again
SIMULATIONS = 30


def geometric_mean(values, axis=None):
    return np.exp(np.log(values).mean(axis=axis))


def calibrations():
    """Yield each one's label, x and y."""
    for name, analytes in designs.ANALYTES.items():
        for analyte, derivative in itertools.product(
            analytes, (False, True)[: 1 + (name != "pac")]
        ):
            label = f"{name} {analyte}{', derivative' * derivative}"
            x, y = designs.calibration(name, [analyte], derivative)
            yield label, x, y


def further_calibrations(paths):
    for path in map(Path, paths):
        frame = pd.read_csv(path)
        x, y = designs.arrays(frame, list(frame)[:1])
        yield path.stem, x, y
        yield f"{path.stem}, derivative", designs.derivatives(x), y


def splits(x, y, share=0.0, fault=None, further=False):
    """Yield the same splits of the rows under every fault."""
    count = SPLITS if len(x) < 400 else LARGE_SPLITS
    for seed in range(count, (1 + FURTHER) * count) if further else range(count):
        yield designs.split(x, y, share, fault, np.random.default_rng([1993, seed]))


def real_errors(x, y, scenarios, further=False):
    """Return the test RMSE of the default and of SIMPLS over the yardstick's, (scenarios, 2)."""
    yardsticks, found = {}, []
    for share, fault in map(SCENARIOS.get, scenarios):
        cell = []
        for at, (x_train, y_train, m, *test) in enumerate(splits(x, y, share, fault, further)):
            if (at, m) not in yardsticks:
                sound = rr.SIMPLS(y_train[m:], x_train[m:]).fit(rule="minimum")
                yardsticks[at, m] = designs.rmse(sound.predict(test[0]), test[1])
            models = (rr.RSIMPLS, rr.SIMPLS)[: 1 + (fault == "swapped" or at < PEER_SPLITS)]
            fits = [it(y_train, x_train).fit() for it in models]
            errors = [designs.rmse(fit.predict(test[0]), test[1]) for fit in fits]
            cell.append(np.append(errors, np.nan)[:2] / yardsticks[at, m])
        found.append(np.exp(np.nanmean(np.log(cell), axis=0)))
    return found


def real_rows(cases):
    """Yield a row for each scenario. One split can decide a cell, so the worst are run again."""
    data = {label.replace(", derivative", "′"): (x, y) for label, x, y in cases}
    labels, errors = list(data), np.array([real_errors(*it, SCENARIOS) for it in data.values()])
    # Six of the octane samples hold alcohol, and are outliers that the test rows hold too.
    usual = np.array([not label.startswith("octane") for label in labels])

    def again(at, scenario):
        return real_errors(*data[labels[at]], [scenario], further=True)[0]

    for scenario, (default, plain) in zip(SCENARIOS, errors.transpose(1, 2, 0), strict=True):
        above = [
            f"{labels[at]} {default[at]:.2f} ({again(at, scenario)[0]:.2f})"
            for at in np.flatnonzero(default > 1.2)
        ]
        means = [f"{geometric_mean(it):.2f}" for it in (plain, default, default[usual])]
        yield [scenario, *means[: 2 + (not usual.all())], ", ".join(above)]
    swapped, against = list(SCENARIOS)[-1], np.divide(*errors[:, -1].T)
    for at in np.argsort(against)[-3:]:
        both = f"{against[at]:.2f} ({np.divide(*again(at, swapped)):.2f})"
        print(f"Swapped values, over SIMPLS on the same rows: {labels[at]} {both}")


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
    """Yield what the other rules and the published estimator cost, and the intervals' coverage."""
    options = {
        'SIMPLS, "near-minimum"': (rr.SIMPLS, {}),
        'SIMPLS, "one-se"': (rr.SIMPLS, {"rule": "one-se"}),
        "Default RSIMPLS": (rr.RSIMPLS, {}),
        "Published RSIMPLS": (rr.RSIMPLS, {"refine": False}),
    }
    found = {name: [] for name in options}
    for *_, x, y in calibrations():
        for x_train, y_train, _, x_test, y_test in itertools.islice(splits(x, y), LARGE_SPLITS):
            best = rr.SIMPLS(y_train, x_train).fit(rule="minimum").predict(x_test)
            for name, (model, chosen) in options.items():
                fit = model(y_train, x_train).fit(**chosen)
                ratio = designs.rmse(fit.predict(x_test), y_test) / designs.rmse(best, y_test)
                covered = np.nan
                if not chosen:
                    band = fit.bootstrap(50).get_prediction(x_test).summary_frame()
                    covered = np.mean(
                        band.obs_ci_lower.le(y_test[:, 0]) & band.obs_ci_upper.ge(y_test[:, 0])
                    )
                found[name].append([np.log(ratio), covered])
    for name, values in found.items():
        ratio, covered = np.mean(values, axis=0)
        yield [name, f"{np.exp(ratio):.2f}", "" if np.isnan(covered) else f"{100 * covered:.1f}"]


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


def soil_rows():
    for derivative in (False, True):
        (x, y), found = designs.calibration("soil", ["Ciso"], derivative), []
        for seed in range(SPLITS):
            x_train, y_train, _, *test = designs.split(x, y, 0, None, np.random.default_rng(seed))
            fit = rr.RSIMPLS(y_train, x_train).fit()
            best = rr.SIMPLS(y_train, x_train).fit(rule="minimum")
            ratio = np.divide(*(designs.rmse(it.predict(test[0]), test[1]) for it in (fit, best)))
            found.append([np.log(ratio), (fit.weights[np.argsort(y_train[:, 0])[-10:]] == 0).sum()])
        ratio, dropped = np.mean(found, axis=0)
        yield ["derivative" if derivative else "raw", f"{np.exp(ratio):.2f}", f"{dropped:.1f}"]


def rsimpls(x, y, k):
    return rr.RSIMPLS(y, x).fit(n_components=k)


def ratio(x, y, m, x_test, y_test):
    """Return the default's test RMSE over that of SIMPLS on all but the first `m` rows."""
    fits = rr.RSIMPLS(y, x).fit(), rr.SIMPLS(y[m:], x[m:]).fit(rule="minimum")
    return np.divide(*(designs.rmse(fit.predict(x_test), y_test) for fit in fits))


def leverage_rows(residuals, repeats=8):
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
    if sys.argv[1:]:
        rows = real_rows(further_calibrations(sys.argv[1:]))
        print_table("Further spectra", ["Further data", "SIMPLS", "Default", "Above 1.2"], rows)
    headings = ["Training data", "SIMPLS", "Default", "Without octane", "Above 1.2"]
    print_table("Test RMSE over the yardstick's", headings, real_rows(calibrations()))
    headings = ["Tables", "`scale`", "Test RMSE", "Worst", "Rows left out (%), median", "Most"]
    print_table("Plain tables, over SIMPLS", headings, table_rows())
    print_table("Clean data", ["Fit", "Test RMSE", "Coverage (%)"], clean_rows())
    print_table("Responses together, over each alone", ["Data", "Mean", "Each"], joint_rows())
    print_table("Soil carbon", ["Spectra", "Test RMSE", "Of the 10 richest, dropped"], soil_rows())
    residuals = (4, 6, 10, 50)
    headings = ["Leverage", *(f"Residual {residual}" for residual in residuals)]
    print_table("The default's worst ratio with shifted rows", headings, leverage_rows(residuals))
    headings = ["Response", "n = 100", "n = 1,000"]
    print_table("The default on clean data that are not normal", headings, shape_rows())
    headings = [
        "n × p",
        "K",
        "Predictors",
        "RSIMPLS",
        "RSIMPLS, new rows",
        "ROBPCA",
        "ROBPCA, new rows",
    ]
    print_table("Rows flagged in clean normal data (%)", headings, flag_rows())


if __name__ == "__main__":
    main()
