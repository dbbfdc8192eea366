"""robreg against R's and Python's implementations, on the same data."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import robreg as rr
from robreg import datasets
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size
from tests.real_data import load

ROOT = Path(__file__).parents[3]
MCD_SIZES = [(100, 5), (1000, 10), (10_000, 20), (100_000, 20)]
OCTANE = (39, 226)
SEEDS_FOR_LOG_DET = 5


def arrays(make, *sizes):
    """Return y and x with 10% outliers, as arrays."""
    simulation = make(*sizes, contamination=0.1)
    return simulation.endog.to_numpy(), np.ascontiguousarray(simulation.exog)


@dataclass(frozen=True)
class Data:
    y: np.ndarray
    x: np.ndarray
    k: int = 1

    @property
    def joint(self):
        return np.column_stack([self.x, self.y])


def cloud(shape):
    return Data(*arrays(datasets.make_regression, *shape))


def index_model(shape):
    return Data(*arrays(datasets.make_index_model, *shape))


def two_indices(shape):
    return Data(*arrays(datasets.make_index_model, *shape, 2), k=2)


def spectra(shape):
    if shape != OCTANE:
        return Data(*arrays(datasets.make_spectra, *shape, 5), k=5)
    octane = load("octane")
    return Data(octane["y"].to_numpy(), np.ascontiguousarray(octane.drop(columns="y")), k=2)


def summarise(results, threads):
    return str((results if threads == 1 else results.bootstrap(n_jobs=threads)).summary())


# Each takes the data and the number of threads, and returns the call to time.
CALLS = {
    "MCD": lambda d, _: lambda: rr.MCD(d.x).fit(support=0.75),
    "ROBPCA": lambda d, _: lambda z=d.joint: rr.ROBPCA(z).fit(n_components=d.k + 1),
    "RSIMPLS, refine=False": lambda d, _: lambda: rsimpls(d, refine=False),
    "RSIMPLS": lambda d, _: lambda: rsimpls(d),
    "RSIMPLS summary": lambda d, threads: lambda: summarise(rsimpls(d), threads),
    "TauSIR": lambda d, _: lambda: tau_sir(d),
    "TauSIR, K = 2": lambda d, _: lambda: tau_sir(d),
    "TauSIR, K chosen": lambda d, _: lambda: rr.TauSIR(d.y, d.x).fit(),
    "TauSIR summary": lambda d, threads: lambda: summarise(tau_sir(d), threads),
    "SIR": lambda d, _: lambda: rr.SIR(d.y, d.x).fit(n_components=1),
    "SIMPLS": lambda d, _: lambda: rr.SIMPLS(d.y, d.x).fit(n_components=d.k),
}


def rsimpls(data, **options):
    return rr.RSIMPLS(data.y, data.x).fit(n_components=data.k, **options)


def tau_sir(data):
    return rr.TauSIR(data.y, data.x).fit(n_components=data.k)


@dataclass(frozen=True)
class Case:
    """One comparison, with the fastest of `peers`."""

    name: str
    make: Callable
    shape: tuple
    peers: tuple

    @property
    def label(self):
        return "octane" if self.shape == OCTANE else size(self.shape)


def cases():
    hubert = ("PcaHubert", "robpy")
    for shape in MCD_SIZES:
        yield Case("MCD", cloud, shape, ("covMcd",))
    for name in ["ROBPCA", "RSIMPLS, refine=False", "RSIMPLS"]:
        for shape in [OCTANE, (200, 500), (2000, 1000)]:
            yield Case(name, spectra, shape, hubert)
    for shape in [OCTANE, (200, 500)]:
        yield Case("RSIMPLS summary", spectra, shape, ("PcaHubert",))
    for n in [200, 1000, 5000]:
        yield Case("TauSIR", index_model, (n, 10), ("CovSest",))
    for name in ["TauSIR, K = 2", "TauSIR, K chosen"]:
        yield Case(name, two_indices, (400, 10), ("CovSest",))
    yield Case("TauSIR summary", index_model, (1000, 10), ("CovSest",))
    for n in [100_000, 1_000_000]:
        yield Case("SIR", index_model, (n, 20), ("statsmodels",))
    for shape in [(200, 500), (2000, 1000)]:
        yield Case("SIMPLS", spectra, shape, ("ikpls",))
        yield Case("SIMPLS", spectra, shape, ("scikit-learn",))
        yield Case("SIMPLS", spectra, shape, ("simpls.fit",))


def python_peer(peer, data):
    from ikpls.numpy import PLS
    from sklearn.cross_decomposition import PLSRegression
    from statsmodels.regression.dimred import SlicedInverseReg

    x, y, k = data.x, data.y, data.k
    if peer == "statsmodels":
        # The same number of slices as robreg's; its own default of 20 rows a slice is slower.
        rows_in_slice = len(y) // len(rr.SIR(y, x).fit(n_components=1).slice_means)
        return lambda: SlicedInverseReg(y, x).fit(slice_n=rows_in_slice)
    if peer == "ikpls":
        return lambda: PLS(algorithm=1, scale_X=False, scale_Y=False).fit(x, y, k)
    return lambda: PLSRegression(k, scale=False).fit(x, y)


def other_process(peer, matrix, k, threads, options):
    """Return the numbers that the script for R or robpy prints."""
    program = ["Rscript", Path(__file__).with_suffix(".R")]
    if peer == "robpy":
        program = [options.robpy, "-m", "tests.benchmarks.speed.time_robpy"]
    limits = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], str(threads))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix")
        matrix.tofile(path)
        command = map(str, [*program, peer, path, len(matrix), k, options.seconds])
        output = subprocess.check_output(list(command), cwd=ROOT, env=os.environ | limits)
    return [float(word) for word in output.split()]


def time_peer(peer, make, shape, *, threads, options):
    data = make(shape)
    if peer in ("statsmodels", "ikpls", "scikit-learn"):
        return fastest(python_peer(peer, data), options.seconds)
    matrix = data.x if peer in ("covMcd", "CovSest") else data.joint
    k = data.k if peer == "simpls.fit" else data.k + 1
    return other_process(peer, matrix, k, threads, options)[0]


def comparisons(threads, options):
    peer_time = cache(partial(time_peer, threads=threads, options=options))
    mcd_ratios = []
    for case in cases():
        if not options.selects(f"peers {case.name} {case.label}"):
            continue
        try:
            data = case.make(case.shape)
        except FileNotFoundError as error:
            print(f"Left out {case.name}, {case.label}: {error}", file=sys.stderr)
            continue
        own = fastest(CALLS[case.name](data, threads), options.seconds)
        peers = {
            peer: peer_time(peer, case.make, case.shape)
            for peer in case.peers
            if peer != "robpy" or options.robpy
        }
        ratio = min(peers.values()) / own
        shown = ", ".join(f"{peer} {milliseconds(time)}" for peer, time in peers.items())
        yield [case.name, case.label, milliseconds(own), shown, speed_up(case.name, ratio)]
        if case.name == "MCD":
            mcd_ratios.append(ratio)
            if len(mcd_ratios) == len(MCD_SIZES):
                mean = statistics.geometric_mean(mcd_ratios)
                yield ["MCD", "geometric mean", "", "", speed_up("MCD", mean)]


def speed_up(name, ratio):
    return f"costs {1 / ratio:.2g} calls" if name.endswith("summary") else f"{ratio:.1f}×"


def log_determinants(options):
    for shape in MCD_SIZES:
        if not options.selects(f"determinant MCD {size(shape)}"):
            continue
        x = cloud(shape).x
        h, theirs = other_process("log_det", x, SEEDS_FOR_LOG_DET, 1, options)
        fits = [rr.MCD(x).fit(support=0.75, rng=seed) for seed in range(SEEDS_FOR_LOG_DET)]
        assert {fit.raw_support.sum() for fit in fits} == {h}, "the subsets differ in size"
        own = np.median([np.linalg.slogdet(np.cov(x[fit.raw_support].T))[1] for fit in fits])
        yield [size(shape), f"{own:.6f}", f"{theirs:.6f}"]


def report(options):
    headings = ["robreg", "n × p", "ms", "Peers, ms", "Speed-up"]
    print_table("One thread each", headings, comparisons(1, options))
    print_table(
        "Median log-determinant of the MCD subset",
        ["n × p", "robreg", "covMcd"],
        log_determinants(options),
    )
    if not options.one_thread:
        with threadpool_limits(2):
            print_table("Two threads each", headings, comparisons(2, options))
