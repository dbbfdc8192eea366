"""Discriminant PLS with right and wrong labels.

python -m tests.benchmarks.accuracy_classes
"""

import numpy as np
import pandas as pd

import robreg as rr
from tests.benchmarks.speed_timing import print_table
from tests.pls_designs import classes, mislabel
from tests.real_data import load

REPEATS = 20


def mayonnaise(rng):
    data = load("mayonnaise")
    x, codes = data.iloc[:, 3:].to_numpy(), data["oil"].to_numpy() - 1
    train = (data["set"] == "train").to_numpy()
    return x[train], codes[train], x[~train], codes[~train]


def simulated(sizes, separation):
    many = 10 * np.array(sizes)
    return lambda rng: (*classes(rng, sizes, separation), *classes(rng, many, separation))


CASES = [
    ("mayonnaise", mayonnaise, 0, 1, False),
    ("mayonnaise", mayonnaise, 0.15, 1, False),
    ("mayonnaise, whole samples wrong, `groups` given", mayonnaise, 0.15, 3, True),
    ("mayonnaise, whole samples wrong, no `groups`", mayonnaise, 0.15, 3, False),
    *(
        (name, simulated(sizes, separation), share, 1, False)
        for name, sizes, separation in [
            ("2 classes of 60", [60] * 2, 5),
            ("4 classes of 40", [40] * 4, 6),
            ("classes of 100, 50 and 8", [100, 50, 8], 6),
            ("3 overlapping classes of 60", [60] * 3, 3),
        ]
        for share in (0, 0.15)
    ),
]


def one_draw(draw, share, scans, grouped, rng):
    x, codes, new, truth = draw(rng)
    given, groups = mislabel(codes, share, rng, scans), np.arange(len(x)) // scans
    options, labels = {"groups": groups} if grouped else {}, pd.Categorical(given)
    on_dummies = rr.SIMPLS(np.eye(codes.max() + 1)[given], x).fit(**options)
    classical, robust = (model(labels, x).fit(**options) for model in (rr.SIMPLS, rr.RSIMPLS))
    answers = on_dummies.predict(new).argmax(axis=1), classical.predict(new), robust.predict(new)
    flagged, wrong = np.asarray(robust.outliers), given != codes
    found = flagged[wrong].mean() if share else np.nan
    return [*(np.mean(it == truth) for it in answers), found, flagged[~wrong].mean()]


def rows():
    for name, draw, share, *scans in CASES:
        seeds = range(100, 100 + REPEATS)
        means = np.mean([one_draw(draw, share, *scans, np.random.default_rng(s)) for s in seeds], 0)
        yield [name, f"{share:.0%}", *("" if np.isnan(it) else f"{it:.1%}" for it in means)]


if __name__ == "__main__":
    headings = ["Data", "Labels wrong", "SIMPLS on dummies", "`SIMPLS`", "`RSIMPLS`"]
    print_table("Accuracy", [*headings, "Wrong rows flagged", "Others flagged"], rows())
