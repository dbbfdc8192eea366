"""The other things that users call, which have no peer to race."""

import io
from functools import partial

import robreg as rr
from robreg.datasets import make_index_model, make_regression, make_spectra
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size

MAKERS = {
    "SIR": make_index_model,
    "TauSIR": make_index_model,
    "MCDRegression": make_regression,
    "TauRegression": make_regression,
    "SIMPLS": make_spectra,
    "RSIMPLS": make_spectra,
    "ROBPCA": make_spectra,
    "MCD": make_regression,
}


def build(name, simulation):
    tables = [simulation.exog] if name in ("MCD", "ROBPCA") else [simulation.endog, simulation.exog]
    return getattr(rr, name)(*tables)


# Each of these takes a model's name and a simulation, and returns the call to time.


def fit(name, simulation):
    return lambda: build(name, simulation).fit()


def summary(name, simulation):
    return lambda: str(build(name, simulation).fit().summary())


def dot_formula(name, simulation):
    return partial(getattr(rr, name).from_formula, "y ~ .", simulation.data)


def long_formula(name, simulation):
    formula = "y ~ " + " + ".join(simulation.exog.columns)
    return partial(getattr(rr, name).from_formula, formula, simulation.data)


def from_arrays(name, simulation):
    return partial(getattr(rr, name), simulation.endog.to_numpy(), simulation.exog.to_numpy())


def save_counts(name, simulation):
    counts = (1000 * simulation.exog).astype(int)
    results = getattr(rr, name)(simulation.endog, counts).fit(n_components=3)
    return lambda: results.save(io.BytesIO())


def on_new_rows(method):
    def prepare(name, simulation):
        results = getattr(rr, name).from_formula("y ~ .", simulation.data[:1000]).fit()
        return partial(getattr(results, method), simulation.data)

    return prepare


def after_fit(action, **options):
    # A new fit each time, since results keep what they have computed.
    return lambda name, simulation: (
        lambda: getattr(build(name, simulation).fit(), action)(**options)
    )


def tasks():
    yield "the model alone, from arrays", "RSIMPLS", (150, 6), from_arrays
    yield "`from_formula`, few terms", "TauRegression", (150, 6), long_formula
    yield "`save`, integer spectra", "SIMPLS", (100, 10_000), save_counts
    yield "`from_formula`, `y ~ .`", "RSIMPLS", (200, 2000), dot_formula
    yield "`from_formula`, every term written", "RSIMPLS", (200, 2000), long_formula
    for name, make in MAKERS.items():
        shape = (200, 500) if make is make_spectra else (1000, 10)
        yield "default `fit`", name, shape, fit
        yield "default `fit` and `summary`", name, shape, summary
    for name in ["TauSIR", "TauRegression", "RSIMPLS"]:
        for method in ["predict", "diagnose"]:
            yield f"`{method}`, formula", name, (1_000_000, 10), on_new_rows(method)
    yield "`predict`, formula", "RSIMPLS", (1, 2000), one_new_row
    for method in ["forward", "asymptotic", "bootstrap", "permutation", "bic", "ladle"]:
        prepare = after_fit("test_dimension", method=method)
        yield f"`fit` and `test_dimension`, {method}", "TauSIR", (1000, 10), prepare
    for action in ["cross_validate", "test_dimension"]:
        yield f"`fit` and `{action}`", "RSIMPLS", (200, 500), after_fit(action)


def one_new_row(name, simulation):
    training = make_spectra(100, simulation.exog.shape[1]).data
    results = getattr(rr, name).from_formula("y ~ .", training).fit(n_components=3)
    return partial(results.predict, simulation.exog)


def rows(options):
    for task, name, shape, prepare in tasks():
        if options.selects(f"everyday {name} {task}"):
            call = prepare(name, MAKERS[name](*shape, contamination=0.1))
            yield [name, task, size(shape), milliseconds(fastest(call, options.seconds / 2))]


def report(options):
    print_table("Other calls, on DataFrames", ["Model", "Call", "n × p", "ms"], rows(options))
