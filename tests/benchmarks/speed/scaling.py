"""How time and memory grow with rows and columns, and what a second thread gains."""

import io
import tracemalloc
from functools import partial

import robreg as rr
from robreg import datasets
from tests.benchmarks.speed.peers import arrays
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size

FITS = {
    "SIR": lambda y, x: rr.SIR(y, x).fit(n_components=1),
    "TauSIR": lambda y, x: rr.TauSIR(y, x).fit(n_components=1),
    "MCD": lambda y, x: rr.MCD(x).fit(),
    "MCDRegression": lambda y, x: rr.MCDRegression(y, x).fit(),
    "TauRegression": lambda y, x: rr.TauRegression(y, x).fit(),
    "ROBPCA": lambda y, x: rr.ROBPCA(x).fit(n_components=3),
    "SIMPLS": lambda y, x: rr.SIMPLS(y, x).fit(n_components=3),
    "RSIMPLS": lambda y, x: rr.RSIMPLS(y, x).fit(n_components=3),
}
FOR_SPECTRA = ["ROBPCA", "SIMPLS", "RSIMPLS"]
TALL, WIDE = [(100_000, 20), (1_000_000, 20)], [(100, 10_000), (100, 100_000)]


def data_for(name, shape):
    if name in FOR_SPECTRA:
        return arrays(datasets.make_spectra, *shape)
    return arrays(datasets.make_index_model if "SIR" in name else datasets.make_regression, *shape)


def peak_memory(call, x):
    """Return the input's size plus the most that NumPy and Numba hold at once, over the former."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / x.nbytes


def growth(options):
    for names, shapes in [(FITS, TALL), (FOR_SPECTRA, WIDE)]:
        for name in names:
            if not options.selects(f"scaling {name} {size(shapes[1])}"):
                continue
            times = []
            for shape in shapes:
                y, x = data_for(name, shape)
                times.append(fastest(partial(FITS[name], y, x), options.seconds))
            ratio, memory = times[1] / times[0], peak_memory(partial(FITS[name], y, x), x)
            cells = [*map(milliseconds, times), f"{ratio:.1f}×", f"{memory:.1f}×"]
            yield [name, size(shapes[1]), *cells]


def summary_costs(options):
    robust = [name for name in FITS if name not in ("SIR", "SIMPLS")]
    cases = [(name, shape) for name in robust for shape in [(10_000, 20), (2000, 50)]]
    cases += [("MCD", (150, 6)), ("ROBPCA", (150, 6)), ("MCD", (1000, 100))]
    for name, shape in [("TauSIR", (1_000_000, 10)), *cases]:
        if options.selects(f"scaling summary {name} {size(shape)}"):
            fit = partial(FITS[name], *data_for(name, shape))
            calls = fit, lambda fit=fit: str(fit().summary())
            alone, both = (fastest(call, options.seconds) for call in calls)
            yield [name, size(shape), *map(milliseconds, (alone, both)), f"{both / alone - 1:.1f}"]


def many_components(options):
    for shape in [(200, 500), (1000, 200), (2000, 1000)]:
        if options.selects(f"scaling summary ROBPCA K = 50 {size(shape)}"):
            x = data_for("ROBPCA", shape)[1]
            fit, file = partial(rr.ROBPCA(x).fit, n_components=50), io.BytesIO()
            calls = fit, lambda fit=fit: str(fit().summary())
            alone, both = (fastest(call, options.seconds) for call in calls)
            fit().bootstrap().save(file)
            peaks = (peak_memory(call, x) for call in (calls[1], partial(rr.load, file)))
            yield [size(shape), f"{both / alone - 1:.1f}", *(f"{peak:.1f}×" for peak in peaks)]


def summaries(options):
    cases = [(name, TALL[0], 50 if name == "SIR" else 999) for name in FITS]
    cases += [(name, WIDE[1], 999) for name in FOR_SPECTRA]
    for name, shape, reps in cases:
        if options.selects(f"scaling summary {name} {size(shape)}"):
            y, x = data_for(name, shape)
            summarise(name, y[:100], x[:100, :10], reps)  # imports and compilation do not count
            memory = peak_memory(partial(summarise, name, y, x, reps), x)
            yield [name, size(shape), str(reps), f"{memory:.1f}×"]


def summarise(name, y, x, reps):
    results = FITS[name](y, x).bootstrap(reps)
    return results.summary(), results.bse


def threads(options):
    for name, shape in [
        ("TauSIR", (200_000, 10)),
        ("TauRegression", (300_000, 10)),
        ("MCD", (200_000, 20)),
        ("ROBPCA", (3000, 1000)),
        ("RSIMPLS", (4000, 1000)),
    ]:
        if options.selects(f"threads {name} {size(shape)}"):
            bootstrap = FITS[name](*data_for(name, shape)).bootstrap
            times = [fastest(partial(bootstrap, n_jobs=jobs), options.seconds) for jobs in (1, 2)]
            gain = times[0] / times[1]
            cells = [*map(milliseconds, times), f"{gain:.2f}×"]
            yield [name, size(shape), *cells]


def report(options):
    print_table(
        "Ten times the data",
        ["Model", "n × p", "A tenth of it, ms", "ms", "Growth", "Peak memory"],
        growth(options),
    )
    print_table(
        "The default summary",
        ["Model", "n × p", "Fit, ms", "With its summary, ms", "Summary, in fits"],
        summary_costs(options),
    )
    print_table(
        "ROBPCA with 50 components",
        ["n × p", "Summary, in fits", "Its peak memory", "That of `load`"],
        many_components(options),
    )
    print_table(
        "Memory of a fit with `summary()` and `bse`",
        ["Model", "n × p", "Replicates", "Peak memory"],
        summaries(options),
    )
    if not options.one_thread:
        print_table(
            "The refits and draws on two threads",
            ["Model", "n × p", "One thread, ms", "Two, ms", "Gain"],
            threads(options),
        )
