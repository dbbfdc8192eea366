"""The regressions' Monte Carlo designs, shared by quick tests and full studies. Slopes are 1."""

import numpy as np
import pandas as pd


def least_squares(x, y):
    """Return the intercept above the slopes."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y, rcond=None)[0]


def noisy_tenth(rng, n, times):
    """Return x, y and no clusters. The first predictor marks the noisy rows."""
    x = np.column_stack([np.arange(n) < n // 10, rng.normal(size=n)])
    return x, x.sum(axis=1) + (1 + (times - 1) * x[:, 0]) * rng.normal(size=n), None


def lognormal_spread(rng, n):
    x = rng.lognormal(size=(n, 2))
    return x, x.sum(axis=1) + x[:, 0] * rng.normal(size=n), None


def noisy_firms(rng, firms, years):
    """Return x, y and the firms, which have lognormal error sizes and effects in x and y."""
    firm = np.arange(firms * years) // years
    data = rng.normal(size=(len(firm), 3)) + rng.normal(size=(firms, 3))[firm]
    return data[:, :2], data[:, :2].sum(axis=1) + rng.lognormal(size=firms)[firm] * data[:, 2], firm


def sampled_on_the_response(rng, n, share):
    """Return x, y and sampling weights. Rows with y above its mean are five times as likely."""
    x = rng.normal(size=(5 * n, 2))
    y = 1 + x.sum(axis=1) + rng.normal(size=5 * n)
    chance = np.where(y > 1, 1.0, 0.2)
    rows = np.flatnonzero(rng.random(5 * n) < chance)[:n]
    bad = rows[: round(share * n)]
    x[bad, 0], y[bad] = x[bad, 0] + 10, y[bad] - 10
    return x[rows], y[rows], 1 / chance[rows]


def panel(rng, firms, years, share=0.0, *, p=2, persistence=0.0, crossed=False):
    """Return a table of y, x1, x2, ..., firm, year, and which rows are bad leverage points.

    Those are 10 out in x1 and 10 below in y. The effects of firms and years are in the
    predictors too; with `crossed`, each variable has effects of its own, and none need absorbing.
    """
    firm, year = np.divmod(np.arange(firms * years), years)
    data = rng.normal(size=(firms, years, p + 1))
    for t in range(1, years):
        data[:, t] = persistence * data[:, t - 1] + (1 - persistence**2) ** 0.5 * data[:, t]
    width, size = (p + 1, 1) if crossed else (1, 3)
    effects = size * rng.normal(size=(firms, width))[firm] + rng.normal(size=(years, width))[year]
    data = data.reshape(-1, p + 1) + effects
    x, y, bad = data[:, :p], data.sum(axis=1), rng.random(len(data)) < share
    x[bad, 0], y[bad] = x[bad, 0] + 10, y[bad] - 10
    table = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(p)])
    return table.assign(y=y, firm=firm, year=year, bad=bad)
