"""The default τ-SIR beside SIR: held-out errors on real tables, and angles to a known truth."""

import itertools
import sys
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import robreg as rr
from tests import real_tables
from tests.benchmarks.speed_timing import print_table
from tests.designs import SCENARIOS, angle, cell, index_model, simulated_response
from tests.regression_designs import least_squares

REPEATS = 100
FIGURE = Path(__file__).parents[2] / "docs" / "images" / "breakdown.png"
DISTANCES = (2, 2.5, 3, 3.5, 4, 5, 6, 8, 12, 20, 50)
STUDIED = [
    "clean",
    "10% in y",
    "20% at 12 in x, tight",
    "10% at 6 in x and y",
    "30% at 10 in x and y",
    "30% at 10 in x (oblique)",
    "20% at 8 in x (scattered) and y",
]
MODELS = {
    "linear": (1, {}),
    "sinh": (1, {"link": "sinh"}),
    "tanh, t₃": (1, {"link": "tanh", "tails": "t3"}),
    "tanh, lognormal": (1, {"link": "tanh", "tails": "lognormal"}),
    "K = 2": (2, {}),
    "x₁² (°)": (1, {"link": "square"}),
    "x₁² + x₂ (°)": (2, {"link": "square and line"}),
}


def table_rows(tables):
    ratios = []
    for table in tables:
        base = real_tables.held_out_error(lambda y, x: rr.SIR(y, x).fit(n_components=1), table)
        one, free = (lambda y, x, k=k: rr.TauSIR(y, x).fit(n_components=k) for k in (1, None))
        errors = [real_tables.held_out_error(free, table)]
        errors += [
            real_tables.held_out_error(one, table, it) for it in (None, *real_tables.SPOILINGS)
        ]
        ratios.append(np.divide(errors, base))
        fit = free(table.y, table.x)
        facts = [f"{fit.n_components}", f"{100 * np.mean(fit.weights == 0):.1f}"]
        yield [table.name, *facts, *(f"{ratio:.2f}" for ratio in ratios[-1])]
    if ratios:
        yield ["Geometric mean", "", "", *(f"{ratio:.3f}" for ratio in gmean(ratios))]


def real_predictor_rows(tables, repeats=15):
    tables = [table for table in tables if table.x.shape[1] > 1]
    for link in ("linear", "tanh", "sinh") * bool(tables):
        rng, found = np.random.default_rng(314), []
        for table, _ in itertools.product(tables, range(repeats)):
            y, truth, root = simulated_response(rng, table.x, link)
            model, sir = rr.TauSIR(y, table.x), rr.SIR(y, table.x).fit(n_components=1)
            fit = model.fit(n_components=1)
            angles = [angle(root @ it.directions, root @ truth) for it in (fit, sir)]
            rejected = fit.test_dimension().table["pvalue"].get(1, 1.0) <= 0.05
            found.append(
                [*angles, np.mean(fit.weights == 0), model.fit().n_components == 1, rejected]
            )
        ours, theirs, *shares = np.mean(found, axis=0)
        yield [link, f"{ours:.1f}", f"{theirs:.1f}", *(f"{100 * share:.1f}" for share in shares)]


def angles(k, design, shape=(400, 10), repeats=REPEATS, published=False):
    """Return the mean angles of the default, and of SIR and least squares on the clean rows."""
    rng, found = np.random.default_rng(2718), []
    for _ in range(repeats):
        x, y, truth, m = index_model(rng, *shape, k, **design)
        fits = [rr.TauSIR(y, x).fit(n_components=k), rr.SIR(y[m:], x[m:]).fit(n_components=k)]
        if published:
            fits += [
                rr.SIR(y, x).fit(n_components=k),
                rr.TauSIR(y, x).fit(n_components=k, screen=False),
            ]
        spans = [fit.directions for fit in fits] + [least_squares(x[m:], y[m:, None])[1:]]
        found.append([angle(span, truth) for span in spans])
    return np.mean(found, axis=0)


def model_cell(name, scenario):
    k, design = MODELS[name]
    default, sir, plane = angles(k, design | scenario)
    if name.endswith("(°)"):
        return f"{default:.1f}"
    return f"{default / (plane if name == 'linear' else sir):.2f}"


def scenario_rows():
    for name in STUDIED:
        yield [name, *(model_cell(model, SCENARIOS[name]) for model in MODELS)]


def spread_rows():
    for name, mean, k in [("exp(x₁) ε", 0, 1), ("x₂ + exp(x₁) ε", 1, 2)]:
        rng, found = np.random.default_rng(161), []
        for _ in range(REPEATS):
            x = rng.normal(size=(400, 10))
            y = mean * x[:, 1] + np.exp(x[:, 0]) * rng.normal(size=400)
            fits = (model(y, x).fit(n_components=k) for model in (rr.TauSIR, rr.SIR))
            found.append([angle(fit.directions, np.eye(10, k)) for fit in fits])
        yield [name, *(f"{value:.1f}" for value in np.mean(found, axis=0))]


def sweep():
    """Return the angles, by distance, for each share of outliers at n = 400, p = 10 and K = 1."""
    return {
        share: np.array(
            [angles(1, cell(share, it)[1], repeats=20, published=True) for it in DISTANCES]
        )
        for share in (0.1, 0.2, 0.3)
    }


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.1), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    styles = {"default": "C0o-", "SIR, clean rows": "k:", "SIR": "C1-", "τ-SIR, published": "C2--"}
    for ax, share in zip(panels, (0.1, 0.2, 0.3), strict=True):
        for values, (label, style) in zip(results[share].T, styles.items(), strict=False):
            ax.plot(DISTANCES, values, style, label=label, markersize=3)
        ax.set(xscale="log", title=f"{share:.0%} outliers in x and y", xlabel="distance in x")
        ax.set_xticks([2, 5, 10, 20, 50], ["2", "5", "10", "20", "50"])
        ax.minorticks_off()
    panels[0].set(ylabel="angle to the truth (degrees)", ylim=(0, 90))
    panels[2].legend(loc="center right")
    figure.savefig(FIGURE, dpi=100)


def real(tables, kind):
    headings = [
        "Table",
        "K",
        "No weight (%)",
        "K chosen",
        "K = 1",
        "y + 8 s.d.",
        "Cell × 100",
        "Cluster",
    ]
    print_table(f"Error over SIR's, {kind} tables", headings, table_rows(tables))
    headings = [
        "Link",
        "Default (°)",
        "SIR (°)",
        "No weight (%)",
        "K = 1 (%)",
        "K = 1 rejected (%)",
    ]
    print_table(f"Simulated responses, {kind} tables", headings, real_predictor_rows(tables))


def simulated():
    print_table("Simulated data", ["Outliers", *MODELS], scenario_rows())
    print_table("An index of the spread", ["y", "Default (°)", "SIR (°)"], spread_rows())


PARTS = {
    "development": lambda: real(real_tables.development_tables(), "development"),
    "confirmation": lambda: real(real_tables.confirmation_tables(), "confirmation"),
    "simulated": simulated,
    "sweep": lambda: plot(sweep()),
}


def main(parts=PARTS):
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
