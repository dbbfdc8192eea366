"""Efficiency and bias of the robust regressions, and false alarms of all affine models."""

import itertools

import numpy as np

import robreg as rr
from tests.benchmarks.speed_timing import print_table
from tests.designs import bad_leverage


def least_squares(x, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y, rcond=None)[0][1:]


def efficiency_rows(repeats=1000):
    for q in (1, 3, 5):
        rng, squares = np.random.default_rng(31), []
        for _ in range(repeats):
            x, y, slopes, _ = bad_leverage(rng, 500, 5, q, 0.0)
            fits = [rr.TauRegression(y, x).fit(efficiency=asked) for asked in (0.85, 0.9, 0.95)]
            fits.append(rr.MCDRegression(y, x).fit())
            found = [least_squares(x, y), *(fit.coef.reshape(5, q) for fit in fits)]
            squares.append([((coef - slopes) ** 2).sum() for coef in found])
        mean = np.mean(squares, axis=0)
        yield [f"{q}", *(f"{100 * mean[0] / value:.1f}" for value in mean[1:])]


def leverage_rows(repeats=200):
    for (n, p), q, tight in itertools.product([(100, 4), (500, 10)], (1, 3, 5), (False, True)):
        rng, squares = np.random.default_rng(32), []
        for _ in range(repeats):
            x, y, slopes, m = bad_leverage(rng, n, p, q, 0.3, tight=tight)
            fits = rr.MCDRegression(y, x).fit(support=0.5), rr.TauRegression(y, x).fit()
            found = [least_squares(x[m:], y[m:]), least_squares(x, y)]
            found += [fit.coef.reshape(p, q) for fit in fits]
            squares.append([((coef - slopes) ** 2).sum() for coef in found])
        errors = np.sqrt(np.mean(squares, axis=0))
        cells = [f"{n} × {p}", f"{q}", "tight" if tight else "spread"]
        yield cells + [f"{error / errors[0]:.2f}" for error in errors[1:]]


def flag_rows():
    for n, p in [(10, 2), (25, 5), (50, 10), (200, 40), (100, 4), (1000, 10)]:
        rng, shares = np.random.default_rng(33), []
        for _ in range(max(20_000 // n, 50)):
            x, y, _, _ = bad_leverage(rng, n, p, 1, 0.0)
            fits = [rr.MCD(x).fit(), rr.TauSIR(y[:, 0], x).fit()]
            fits += [rr.MCDRegression(y, x).fit(), rr.TauRegression(y, x).fit()]
            shares.append([fit.outliers.mean() for fit in fits])
        yield [f"{n} × {p}", *(f"{100 * share:.1f}" for share in np.mean(shares, axis=0))]


def main():
    headings = ["Responses", "τ, 85 asked", "τ, 90 asked", "τ, 95 asked", "MCD regression"]
    print_table("Efficiency at the normal (%)", headings, efficiency_rows())
    headings = ["n × p", "Responses", "Outliers", "Least squares", "MCD regression", "τ regression"]
    print_table("Slope error with 30% bad leverage points", headings, leverage_rows())
    headings = ["n × p", "MCD", "TauSIR", "MCDRegression", "TauRegression"]
    print_table("Rows flagged in clean normal data (%)", headings, flag_rows())


if __name__ == "__main__":
    main()
