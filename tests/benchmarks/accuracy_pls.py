"""Prediction error of SIMPLS, of RSIMPLS as published and of RSIMPLS by default; false alarms."""

import itertools
from functools import partial

import numpy as np

import robreg as rr
from tests import pls_designs as designs
from tests.benchmarks.speed_timing import print_table

SPLITS = 50
MAIN_SETS = ["gasoline", "meats", "mash", "pac"]
# The share of training rows spoilt, the fault, and the unit of y.
SCENARIOS = {
    "clean": (0.0, None, 1.0),
    "10% of y + 3 s.d.": (0.1, "y", 1.0),
    "20% of y + 3 s.d.": (0.2, "y", 1.0),
    "10%, also a false peak": (0.1, "peak", 1.0),
    "20%, also a false peak": (0.2, "peak", 1.0),
    "10% with a spike": (0.1, "spike", 1.0),
    "10% with a baseline shift": (0.1, "baseline", 1.0),
    "10% 1,000 times too large": (0.1, "large", 1.0),
    "20% of y + 3 s.d., y × 1e-6": (0.2, "y", 1e-6),
    "20% of y + 3 s.d., y × 1e6": (0.2, "y", 1e6),
}


def rsimpls(x, y, k, **options):
    return rr.RSIMPLS(y, x).fit(n_components=k, **options)


METHODS = {
    "SIMPLS": lambda x, y, k: rr.SIMPLS(y, x).fit(n_components=k),
    'Published, "robpca"': partial(rsimpls, refine=False, regression="robpca"),
    'Published, "mcd"': partial(rsimpls, refine=False),
    "Default": rsimpls,
}


def ratios(x, y, k, m, x_test, y_test, methods):
    """Return each method's test RMSE over that of SIMPLS on all but the first `m` rows."""
    fits = [METHODS["SIMPLS"](x[m:], y[m:], k), *(METHODS[name](x, y, k) for name in methods)]
    errors = np.array([designs.rmse(fit.predict(x_test), y_test) for fit in fits])
    return errors[1:] / errors[0]


def real_cell(name, scenario, methods):
    x, y, k = designs.calibration(name)
    (share, fault, unit), rng, found = SCENARIOS[scenario], np.random.default_rng(1993), []
    for _ in range(SPLITS):
        x_train, y_train, m, x_test, y_test = designs.split(x, y * unit, share, fault, rng)
        found.append(ratios(x_train, y_train, k, m, x_test, y_test, methods))
    return np.mean(found, axis=0)


def real_tables():
    overall, by_set = [], []
    for scenario in SCENARIOS:
        cells = np.array([real_cell(name, scenario, METHODS) for name in MAIN_SETS])
        alone = [real_cell(name, scenario, ["Default"])[0] for name in ("glucose", "ethanol")]
        overall.append([scenario, *(f"{value:.2f}" for value in np.exp(np.log(cells).mean(0)))])
        by_set.append([scenario, *(f"{value:.2f}" for value in [*cells[:, -1], *alone])])
    return overall, by_set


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
                    found.append(ratios(x, y, model.k, m, *model.draw(rng, 300), ["Default"]))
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
            for _ in range(SPLITS):
                x, y = designs.spectra(20).draw(rng, n + 2000)
                y = link(y, rng)
                found.append(ratios(x[:n], y[:n], 3, 0, x[n:], y[n:], ["Default"]))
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
    overall, by_set = real_tables()
    title = "Test RMSE over the oracle's, geometric mean of four data sets"
    print_table(title, ["Training data", *METHODS], overall)
    headings = ["Training data", *MAIN_SETS, "mash, glucose alone", "mash, ethanol alone"]
    print_table("The default on each data set", headings, by_set)
    residuals = (4, 6, 10, 20, 50)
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
