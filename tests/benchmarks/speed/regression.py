"""TauRegression against lmrob, the cost of its summary, and absorbed effects against their peers.

python -m tests.benchmarks.speed.regression
"""

import statistics
from argparse import Namespace
from functools import partial
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

import robreg as rr
from tests.benchmarks.speed.peers import cloud, time_peer
from tests.benchmarks.speed.scaling import peak_memory
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size
from tests.regression_designs import panel

SHAPES = [(500, 5), (2000, 10), (10_000, 10), (60_000, 15), (3000, 100)]
TERMS = "y ~ x1 + x2 + x3 + x4 + x5"


def fit(data):
    return rr.TauRegression(data.y, data.x).fit()


def summarise(data):
    return str(fit(data).summary())


def against_lmrob(options):
    ratios = []
    for shape in SHAPES:
        if options.selects(f"peers TauRegression {size(shape)}"):
            calls = (partial(call, cloud(shape)) for call in (fit, summarise))
            own, both = (fastest(call, options.seconds) for call in calls)
            peer = time_peer("lmrob", cloud, shape, threads=1, options=options)
            ratios.append(peer / own)
            cells = [*map(milliseconds, (own, peer)), f"{ratios[-1]:.0f}×", f"{both / own - 1:.1f}"]
            yield [size(shape), *cells]
    if len(ratios) == len(SHAPES):
        yield ["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.0f}×", ""]


def by_robreg(data):
    model = rr.TauRegression.from_formula(f"{TERMS} | firm + year", data)
    return str(model.fit(cov_type="cluster", cov_kwds={"groups": "firm"}).summary())


def by_linearmodels(data):
    from linearmodels import PanelOLS

    formula = f"{TERMS} + EntityEffects + TimeEffects"
    model = PanelOLS.from_formula(formula, data.set_index(["firm", "year"]))
    return str(model.fit(cov_type="clustered", cluster_entity=True).summary)


def by_pyfixest(data):
    from pyfixest import feols

    return str(feols(f"{TERMS} | firm + year", data, vcov={"CRV1": "firm"}).tidy())


def panels(options):
    for firms in (10_000, 100_000):
        if options.selects(f"panel TauRegression {firms:,}"):
            data, cells = panel(np.random.default_rng(0), firms, 10, 0.1, p=5), []
            for call in (by_robreg, by_linearmodels, by_pyfixest):
                try:
                    cells.append(milliseconds(fastest(partial(call, data), options.seconds)))
                except ImportError:
                    cells.append("not installed")
            memory = peak_memory(partial(by_robreg, data), data.drop(columns="bad").to_numpy())
            yield [f"{len(data):,}", f"{firms:,}", *cells, f"{memory:.1f}×"]


def plain_panels(options):
    """Time the fit alone, from the formula on, against the default call of ``feols``."""
    formula = "y ~ x1 + x2 + x3 | firm + year"
    for firms in (8_000, 80_000):
        if options.selects(f"panel fit TauRegression {firms:,}") and find_spec("pyfixest"):
            from pyfixest import feols

            data = panel(np.random.default_rng(0), firms, 10, 0.1, p=3).drop(columns="bad")
            calls = partial(fit_formula, formula, data), partial(feols, formula, data)
            own, peer = (fastest(call, options.seconds) for call in calls)
            cells = [*map(milliseconds, (own, peer)), f"{own / peer:.1f}×"]
            yield [f"{len(data):,}", *cells, f"{peak_memory(calls[0], data.to_numpy()):.1f}×"]


def fit_formula(formula, data):
    return rr.TauRegression.from_formula(formula, data).fit()


def report(options):
    headings = ["n × p", "TauRegression, ms", "lmrob, ms", "Speed-up", "Summary, in fits"]
    print_table("TauRegression and R's lmrob", headings, against_lmrob(options))
    headings = ["Rows", "TauRegression, ms", "pyfixest, ms", "Costs", "Peak memory"]
    print_table("Firm and year effects: the fit", headings, plain_panels(options))
    headings = ["Rows", "Firms", "TauRegression, ms", "PanelOLS, ms", "pyfixest, ms", "Peak memory"]
    print_table("Firm and year effects, with a clustered table", headings, panels(options))


if __name__ == "__main__":
    with threadpool_limits(1):
        report(Namespace(selects=bool, seconds=1.0))
