"""Spikes and missing cells: ``python -m tests.benchmarks.accuracy_cells``."""

import itertools
from functools import partial

import numpy as np
from scipy.linalg import subspace_angles
from sklearn.cross_decomposition import PLSRegression

import robreg as rr
from robreg.robust.cells import fit_cleaner
from tests import pls_designs as designs
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size
from tests.cell_designs import DAMAGES, damage, raman

DEVELOPMENT = ("corn", "meats", "gasoline", "mash")  # these set the constants
OTHERS = ("cookie", "octane", "soil", "tablet")
SPLITS, LARGE_SPLITS, SIMULATIONS = 20, 6, 20


def calibrate(x, y, train, test, hit, despike=True):
    """Return the squared error, the coverage, and the cells replaced that were and were not hit."""
    missing = "impute" if np.isnan(x).any() else "raise"
    results = rr.RSIMPLS(y[train], x[train], missing=missing).fit(despike=despike)
    low, high = np.asarray(results.get_prediction(x[test]).conf_int(obs=True)).T
    replaced = results.find_bad_cells(x)
    return [
        np.mean((results.predict(x[test]) - y[test]) ** 2),
        np.mean((low <= y[test]) & (y[test] <= high)),
        replaced[hit].sum() / max(hit.sum(), 1),
        replaced[~hit].mean(),
    ]


def real_spectra(name):
    x, y = designs.calibration(name, designs.ANALYTES[name][:1])
    y, none, found = y[:, 0], np.zeros(x.shape, dtype=bool), []
    for seed in range(SPLITS if len(x) < 400 else LARGE_SPLITS):
        rng = np.random.default_rng([2018, seed])
        train, test = np.split(rng.permutation(len(x)), [3 * len(x) // 4])
        damaged = [(x, none), *(damage(x, kind, rng) for kind in DAMAGES)]
        only_new = damaged[1][0].copy()
        only_new[train] = x[train]
        figures = [calibrate(z, y, train, test, hit) for z, hit in [*damaged, (only_new, none)]]
        raw = [calibrate(z, y, train, test, hit, despike=False) for z, hit in damaged[:2]]
        found.append(figures + raw)
    squares, covered, replaced, touched = np.mean(found, axis=0).T
    return [
        name + " *" * (name in DEVELOPMENT),
        f"{touched[0]:.4%}",
        f"{replaced[1]:.1%}",
        f"{np.sqrt(squares[0] / squares[5]):.3f}",
        *(f"{ratio:.2f}" for ratio in np.sqrt(squares[[1, 4, 6, 2, 3]] / squares[0])),
        " / ".join(f"{100 * share:.1f}" for share in covered[[0, 2, 3]]),
    ]


def subspace(n, p, outliers):
    model, angles = designs.spectra(p), []
    for seed in range(SIMULATIONS):
        rng = np.random.default_rng([2005, seed])
        x = designs.spoil(*model.draw(rng, n), round(outliers * n), outliers and "spectra", rng)[0]
        spiky, *gappy = (damage(x, kind, rng)[0] for kind in DAMAGES)
        fits = [
            *(rr.ROBPCA(z).fit(n_components=3) for z in (x, spiky)),
            *(rr.ROBPCA(z, missing="impute").fit(n_components=3) for z in gappy),
            rr.ROBPCA(spiky).fit(n_components=3, refine=False),
        ]
        angles.append([subspace_angles(fit.loadings, model.bands.T).max() for fit in fits])
    intact, *others = np.degrees(np.mean(angles, axis=0))
    ratios = (f"{angle / intact:.2f}" for angle in others)
    return [size((n, p)), f"{outliers:.0%}", f"{intact:.2f}°", *ratios]


def narrow_peaks(width):
    counts, found = [], []
    for seed in range(SIMULATIONS):
        rng = np.random.default_rng([1928, seed])
        tables = [raman(100, 500, width, rare, rng) for rare in (0, 1, 5, 20)]
        counts.append([rr.ROBPCA(x).fit().bad_cells.sum() for x in tables])
        spiky, hit = damage(tables[0], "spikes", rng)
        found.append(rr.ROBPCA(spiky).fit().bad_cells[hit].mean())
    return [str(width), *(f"{it:.1f}" for it in np.mean(counts, axis=0)), f"{np.mean(found):.1%}"]


def speed(label, x, y, k):
    spiky = damage(x, "spikes", np.random.default_rng(0))[0]
    results, peer = rr.RSIMPLS(y, x).fit(n_components=k), PLSRegression(k).fit(x, y)
    row = spiky[(spiky != x).any(axis=1)][:1]
    calls = [
        *(partial(fit_cleaner, z, replaces=True, fills=False) for z in (x, spiky)),
        lambda: rr.ROBPCA(x).fit(n_components=k + 1),
        lambda: rr.RSIMPLS(y, x).fit(n_components=k),
        *(partial(model.predict, row) for model in (results, peer)),
    ]
    return [label, *(milliseconds(fastest(call, 0.5)) for call in calls)]


def timed_tables():
    for name, k in [("octane", 2), ("corn", 20), ("tablet", 5)]:
        yield name, *designs.calibration(name, designs.ANALYTES[name][:1]), k
    for shape in [(200, 500), (2000, 1000)]:
        simulation = rr.datasets.make_spectra(*shape, 5, contamination=0.1)
        yield size(shape), np.ascontiguousarray(simulation.exog), simulation.endog.to_numpy(), 5


def main():
    print_table(
        "Real spectra",
        [
            *("Spectra", "Intact cells replaced", "Spikes found", "Intact", "Spikes"),
            *("Spikes in new rows", "Spikes, not cleaned", "Scattered", "Runs", "Coverage, %"),
        ],
        map(real_spectra, DEVELOPMENT + OTHERS),
    )
    print_table(
        "ROBPCA's subspace",
        ["n × p", "Bad rows", "Intact", *map(str.title, DAMAGES), "Spikes, `refine=False`"],
        (
            subspace(*shape, bad)
            for shape, bad in itertools.product([(60, 200), (200, 500)], (0, 0.1))
        ),
    )
    print_table(
        "Narrow peaks",
        ["Width", "No rare rows", "1", "5", "20", "Spikes found"],
        map(narrow_peaks, (1, 1.5, 2, 3, 5)),
    )
    print_table(
        "Milliseconds",
        ["Spectra", "Cleaner", "Cleaner, spikes", "ROBPCA", "RSIMPLS", "`predict`", "scikit-learn"],
        itertools.starmap(speed, timed_tables()),
    )


if __name__ == "__main__":
    main()
