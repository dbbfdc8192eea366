"""The regressions' accuracy on real tables and in simulation, beside least squares and lmrob.

The columns for ``lmrob(setting="KS2014")`` need R with robustbase, and are empty without it.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import robreg as rr
from tests import real_tables
from tests.benchmarks.speed_timing import print_table
from tests.designs import bad_leverage
from tests.regression_designs import least_squares, panel

MODELS = (rr.TauRegression, rr.MCDRegression)
LMROB = """
suppressMessages(library(robustbase)); set.seed(1)
for (file in commandArgs(trailingOnly = TRUE)) {
  d <- as.matrix(read.table(file))
  found <- rep(NaN, ncol(d))
  for (attempt in 1:5) if (is.nan(found[1])) try(silent = TRUE, {
    fit <- suppressWarnings(lmrob(d[, 1] ~ d[, -1], setting = "KS2014", cov = "none"))
    found <- ifelse(is.na(coef(fit)), 0, coef(fit))
  })
  cat(format(found, digits = 15), "\\n")
}
"""


def lmrob(samples):
    """Return the intercept and slopes for each pair of x and y."""
    if shutil.which("Rscript") is None:
        return [np.full(x.shape[1] + 1, np.nan) for x, _ in samples]
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, str(number))) for number in range(len(samples))]
        for file, (x, y) in zip(files, samples, strict=True):
            np.savetxt(file, np.column_stack([y, x]))
        script = Path(folder, "lmrob.R")
        script.write_text(LMROB)
        run = subprocess.run(
            ["Rscript", script, *files], capture_output=True, text=True, check=True
        )
    return [np.array(line.split(), dtype=float) for line in run.stdout.splitlines()]


def errors_on(table, kind):
    """Return the held-out errors of least squares, lmrob and the two defaults."""
    splits = list(real_tables.splits(table, kind))
    samples = [split[:2] for split in splits]
    fits = [[least_squares(x, y) for x, y in samples], lmrob(samples)]
    fits += [[model(y, x).fit().params for x, y in samples] for model in MODELS]
    return [
        np.concatenate(
            [np.abs(y - b[0] - x @ b[1:]) for (_, _, x, y), b in zip(splits, found, strict=True)]
        ).mean()
        for found in fits
    ]


def table_rows(tables):
    ratios = []
    for table in tables:
        errors = np.array([errors_on(table, kind) for kind in (None, *real_tables.SPOILINGS)])
        ratios.append(errors / errors[0, 0])
    ratios, names = np.array(ratios), np.array([table.name for table in tables])

    def cell(values):
        if (failed := np.isnan(values)).all():
            return ""
        mean, worst = np.exp(np.nanmean(np.log(values))), np.nanargmax(values)
        note = f"; lmrob fails on {', '.join(names[failed])}" * bool(failed.any())
        return f"{mean:.3f} ({values[worst]:.2f}, {names[worst]}{note})"

    if len(tables):
        yield ["none; over lmrob", "", "", *map(cell, ratios[:, 0, 2:].T / ratios[:, 0, 1])]
        for at, kind in enumerate(["none", *real_tables.SPOILINGS]):
            yield [kind, *map(cell, ratios[:, at].T)]


def slope_errors(designs, fitters):
    """Return each fitter's mean squared error in the slopes, over that of OLS on the clean rows."""
    squares = []
    for x, y, slopes, m in designs:
        found = [least_squares(x[m:], y[m:])[1:], *(fit(y, x).coef for fit in fitters)]
        squares.append([((coef - slopes) ** 2).sum() for coef in found])
    return np.mean(squares, axis=0)[1:] / np.mean(squares, axis=0)[0]


def fitter(model, **options):
    return lambda y, x: model(y, x).fit(**options)


def precision_rows(repeats=1000):
    for n, p, q, share in [(20, 4, 1, 0), (100, 3, 1, 0), (100, 3, 1, 0.2), (500, 3, 3, 0.2)]:
        rng, designs = np.random.default_rng(31), []
        for _ in range(repeats * (5 if n == 20 else 1)):
            x, y, slopes, _ = bad_leverage(rng, n, p, q, 0.0)
            y[: round(share * n)] += 30
            designs.append((x, y, slopes, round(share * n)))
        precisions = 100 / slope_errors(designs, list(map(fitter, MODELS)))
        yield [f"{n} × {p}", f"{q}", f"{share:.0%}", *(f"{value:.1f}" for value in precisions)]


def estimand_rows(people=5000):
    """A trial whose effect grows with income. Each person has both treatments and both errors."""
    rng = np.random.default_rng(36)
    income, errors = rng.lognormal(0, 0.6, people).repeat(4), rng.normal(size=people).repeat(4)
    treated, errors = np.tile([0, 1, 0, 1], people), errors * np.tile([1, 1, -1, -1], people)
    x = np.column_stack([treated, income])
    for name, power in {"constant": 0, "income": 1, "income²": 2, "1 / income": -1}.items():
        y = income * (1 + 0.1 * treated) + 0.3 * income**power * errors
        found = [model(y, x).fit().params[1] for model in MODELS]
        index = rr.TauSIR(y, x).fit(n_components=1)
        found.append(np.mean(index.predict(x[treated == 1]) - index.predict(x[treated == 0])))
        yield [name, *(f"{it / least_squares(x, y)[1]:.3f}" for it in found)]


def code_rows():
    """Three cells of each continuous column, if its own values are under a tenth of the code."""
    tables = real_tables.development_tables() + real_tables.confirmation_tables()
    for code in (-9999, 999999):
        found = []
        for table in tables:
            for j, column in enumerate(table.x.T):
                if len(np.unique(column)) > 10 and 10 * np.abs(column).max() < abs(code):
                    x, rows = table.x.copy(), np.random.default_rng(j).permutation(len(column))[:3]
                    x[rows, j] = code
                    fits = [model(table.y, x).fit() for model in MODELS]
                    fits.append(rr.TauSIR(table.y, x).fit(n_components=1))
                    found.append([not fit.weights[rows].any() for fit in fits])
        yield [f"{code}", f"{len(found)}", *(f"{100 * it:.1f}" for it in np.mean(found, axis=0))]


def leverage_rows(repeats=50):
    fitters = [
        fitter(model, refine=refine, **options)
        for refine in (True, False)
        for model, options in zip(MODELS, [{}, {"support": 0.5}], strict=True)
    ]
    for (n, p), q, (share, tight) in itertools.product(
        [(100, 4), (500, 10)], (1, 3), [(0.3, False), (0.4, True)]
    ):
        rng = np.random.default_rng(32)
        designs = [bad_leverage(rng, n, p, q, share, tight=tight) for _ in range(repeats)]
        cells = [f"{n} × {p}", f"{q}", f"{share:.0%}" + ", tight" * tight]
        yield cells + [f"{ratio**0.5:.2f}" for ratio in slope_errors(designs, fitters)]


def hard_rows(repeats=100):
    """Outliers of 20% that no gap, or only a few rows, set apart."""
    for (n, p), kind in itertools.product([(30, 2), (200, 5)], ("near", "far", "scattered")):
        rng, designs, m = np.random.default_rng(34), [], n // 5
        for _ in range(repeats):
            x, y, slopes, _ = bad_leverage(rng, n, p, 1, 0.0)
            errors, shift = y - x @ slopes, rng.normal(size=(m if kind == "scattered" else 1, p))
            shift *= (3 if kind == "near" else 10) / np.linalg.norm(shift, axis=1, keepdims=True)
            x[:m] += shift
            errors[:m] += {"near": 6, "far": 10, "scattered": 2 * x[:m, :1]}[kind]
            designs.append((x, x @ slopes + errors, slopes, m))
        clean = np.mean(
            [((least_squares(x[m:], y[m:])[1:] - 1) ** 2).sum() for x, y, *_ in designs]
        )
        peer = ((np.array(lmrob([it[:2] for it in designs]))[:, 1:] - 1) ** 2).sum(axis=1).mean()
        ratios = [peer / clean, *slope_errors(designs, list(map(fitter, MODELS)))]
        yield [f"{n} × {p}", kind, *(f"{ratio**0.5:.1f}" for ratio in ratios)]


def flag_rows():
    for n, p in [(10, 2), (25, 5), (50, 10), (200, 40), (100, 4), (1000, 10)]:
        rng, shares = np.random.default_rng(33), []
        for _ in range(max(20_000 // n, 50)):
            x, y, _, _ = bad_leverage(rng, n, p, 1, 0.0)
            fits = [model(y, x).fit() for model in MODELS]
            shares.append([[fit.outliers.mean(), np.mean(fit.weights == 0)] for fit in fits])
        yield [f"{n} × {p}", *(f"{100 * share:.1f}" for share in np.mean(shares, axis=0).ravel())]


def panel_rows(repeats=100):
    for years in (2, 3, 5, 10):
        rng, found = np.random.default_rng(35), []
        for _ in range(repeats):
            data = panel(rng, 1000 // years, years, p=1)
            within = data[["x1", "y"]] - data.groupby("firm")[["x1", "y"]].transform("mean")
            within -= within.groupby(data.year).transform("mean")
            classical = least_squares(within.x1, within.y)[1]
            x, errors, effects = rng.normal(size=(3, len(data)))
            slipped = data.assign(x1=np.where(rng.random(len(x)) < 0.1, 10 * x, x), y=x + errors)
            tables = [data, panel(rng, 1000 // years, years, 0.1, p=1)]
            tables.append(slipped.assign(y=slipped.y + 2 * effects[data.firm]))
            slopes = [_slope("y ~ x1 | firm + year", table) for table in tables]
            squares = (classical - 1) ** 2, (slopes[0] - classical) ** 2
            found.append([*squares, *slopes[1:], _slope("y ~ x1", slipped)])
        own, added, *slopes = np.mean(found, axis=0)
        yield [f"{years}", f"{100 * own / (own + added):.0f}", *(f"{it:.2f}" for it in slopes)]


def _slope(formula, data):
    return rr.TauRegression.from_formula(formula, data).fit().params["x1"]


def real():
    headings = ["Spoilt", "Least squares", "lmrob", "τ", "MCD"]
    print_table("Development tables", headings, table_rows(real_tables.development_tables()))
    print_table("Confirmation tables", headings, table_rows(real_tables.confirmation_tables()))
    print_table("Codes rejected (%)", ["Code", "Columns", "τ", "MCD", "τ-SIR"], code_rows())


def simulated():
    print_table("Estimand", ["Errors' size", "τ", "MCD", "τ-SIR"], estimand_rows())
    headings = ["n × p", "Responses", "Far outliers", "τ", "MCD"]
    print_table("Precision (%)", headings, precision_rows())
    headings = ["n × p", "Responses", "Outliers", "τ", "MCD", "Published τ", "Published MCD"]
    print_table("Bad leverage points", headings, leverage_rows())
    print_table("Harder outliers", ["n × p", "Outliers", "lmrob", "τ", "MCD"], hard_rows())
    headings = ["n × p", "τ, flagged", "τ, no weight", "MCD, flagged", "MCD, no weight"]
    print_table("False alarms (%)", headings, flag_rows())
    headings = ["Years", "Precision (%)", "Bad leverage", "x × 10", "x × 10, no effects"]
    print_table("Absorbed effects", headings, panel_rows())


def main(parts=("real", "simulated")):
    for part in parts:
        {"real": real, "simulated": simulated}[part]()


if __name__ == "__main__":
    main(sys.argv[1:] or ("real", "simulated"))
