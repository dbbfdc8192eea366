"""Angles to the truth of SIR, of τ-SIR as published and of τ-SIR by default."""

import itertools
from pathlib import Path

import numpy as np

import robreg as rr
from tests.benchmarks.speed_timing import print_table, verdict
from tests.designs import angle, index_model

REPEATS = 200
FIGURE = Path(__file__).parents[2] / "docs" / "images" / "breakdown.png"
SETTINGS = list(itertools.product([(400, 10), (1000, 30)], [1, 2], [False, True]))
DISTANCES = (2, 2.5, 3, 3.5, 4, 5, 6, 8, 12, 20, 50)


def cell(share, distance, where="xy", tight=False):
    place = {
        "xy": "x and y",
        "x": "x",
        "oblique": "x (oblique)",
        "scattered": "x (scattered) and y",
    }[where]
    name = f"{share:.0%} at {distance} in {place}" + ", tight" * tight
    return name, {"share": share, "distance": distance, "where": where, "tight": tight}, 1.25


SHIFTS = [(0.1, 6, False), (0.2, 8, False), (0.3, 10, False), (0.1, 6, True), (0.2, 12, True)]
SCENARIOS = [
    ("clean", {}, 1.1),
    ("t₃ predictors", {"tails": "t3"}, 0.6),
    ("10% in y", {"share": 0.1, "where": "y"}, 1.4),
    *(cell(share, far, where, tight) for where in ("x", "xy") for share, far, tight in SHIFTS),
    cell(0.1, 6, "oblique"),
    cell(0.3, 10, "oblique"),
    cell(0.2, 8, "scattered"),
    cell(0.2, 5),
    cell(0.2, 8, tight=True),
    cell(0.3, 10, tight=True),
]


def angles(shape, k, correlated, scenario, repeats=REPEATS):
    """Return the mean angles of the oracle, SIR, the published fit and the default fit."""
    rng, found = np.random.default_rng(2718), []
    for _ in range(repeats):
        x, y, truth, m = index_model(rng, *shape, k, correlated=correlated, **scenario)
        fits = [rr.SIR(y[m:], x[m:]).fit(n_components=k), rr.SIR(y, x).fit(n_components=k)]
        fits += [rr.TauSIR(y, x).fit(n_components=k, screen=screen) for screen in (False, True)]
        found.append([angle(fit.directions, truth) for fit in fits])
    return np.mean(found, axis=0)


def scenario_rows():
    for name, scenario, target in SCENARIOS:
        results = [angles(*setting, scenario) for setting in SETTINGS]
        ratios = [result[3] / result[0] for result in results]
        yield [
            name,
            *(f"{value:.1f}" for value in results[0]),
            *(f"{ratio:.2f}" for ratio in ratios),
            f"{target}",
            verdict(max(ratios) <= target),
        ]


def sweep():
    """Return the angles, by distance, for each kind of contamination at n = 400, p = 10."""
    kinds = itertools.product((1, 2), (0.1, 0.2, 0.3), (False, True))
    return {
        (k, share, tight): np.array(
            [
                angles((400, 10), k, False, cell(share, far, tight=tight)[1], 100)
                for far in DISTANCES
            ]
        )
        for k, share, tight in kinds
    }


def sweep_rows(results):
    for (k, share, tight), found in results.items():
        ratios = found[:, 3] / found[:, 0]
        worst, failing = ratios.argmax(), np.flatnonzero(ratios > 1.25)
        safe = DISTANCES[failing[-1] + 1 :] if len(failing) else DISTANCES
        yield [
            f"{k}",
            f"{share:.0%}" + ", tight" * tight,
            f"{found[0, 0]:.1f}",
            *(f"{found[:, fit].max():.1f}" for fit in (1, 2, 3)),
            f"{DISTANCES[worst]}",
            f"{safe[0]}" if safe else "never",
        ]


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.1), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    styles = {"oracle": "k:", "SIR": "C1-", "τ-SIR, published": "C2--", "τ-SIR, default": "C0o-"}
    for ax, share in zip(panels, (0.1, 0.2, 0.3), strict=True):
        for values, (label, style) in zip(results[1, share, False].T, styles.items(), strict=True):
            ax.plot(DISTANCES, values, style, label=label, markersize=3)
        ax.set(xscale="log", title=f"{share:.0%} outliers in x and y", xlabel="distance in x")
        ax.set_xticks([2, 5, 10, 20, 50], ["2", "5", "10", "20", "50"])
        ax.minorticks_off()
    panels[0].set(ylabel="angle to the truth (degrees)", ylim=(0, 90))
    panels[2].legend(loc="center right")
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=100)


def main():
    fits = ["Oracle", "SIR", "Published", "Default"]
    settings = [f"p={p} K={k}{' corr.' * correlated}" for (_, p), k, correlated in SETTINGS]
    print_table("τ-SIR", ["Scenario", *fits, *settings, "Target", "Met"], scenario_rows())
    small = [(k, angles((100, 5), k, False, {})) for k in (1, 2)]
    rows = ([f"{k}", *(f"{v:.1f}" for v in a[1:]), f"{a[3] / a[0]:.2f}"] for k, a in small)
    print_table("Clean, n = 100, p = 5", ["K", *fits[1:], "Default / SIR"], rows)
    results = sweep()
    headings = ["K", "Outliers", *fits, "Default's worst distance", "Within 1.25x from"]
    print_table("Worst angle over distances 2 to 50", headings, sweep_rows(results))
    plot(results)


if __name__ == "__main__":
    main()
