"""Time robreg and its peers in one run, and print the tables of docs/speed.md.

python -m tests.benchmarks.speed --robpy PYTHON_WITH_ROBPY
"""

import argparse
import os
import platform
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import scipy.linalg  # noqa: F401  (Numba's BLAS must be loaded before its threads are limited)
from threadpoolctl import threadpool_limits

from tests.benchmarks.speed import everyday, peers, pls_search, regression, scaling, startup

LIBRARIES = ["numba", "numpy", "scipy", "statsmodels", "scikit-learn", "ikpls"]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        default="",
        metavar="REGEX",
        help="the rows to run. A row is named by its group (peers, determinant, panel, "
        "search, startup, scaling, threads, everyday), model and size: 'peers MCD 1,000 × 10'",
    )
    parser.add_argument("--robpy", metavar="PYTHON", help="an interpreter that has robpy")
    parser.add_argument("--seconds", type=float, default=0.6, help="the time given to each timing")
    parser.add_argument("--one-thread", action="store_true", help="leave out two-thread timings")
    options = parser.parse_args()
    options.selects = re.compile(options.only).search
    if not shutil.which("Rscript"):
        print("R is missing, so only the rows without peers are run.\n")
        selects = options.selects
        options.selects = lambda row: selects(row) and not row.startswith(("peers", "determinant"))
    return options


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return found[1] if found else platform.processor()


def main():
    options = parse_options()
    versions = ", ".join(f"{library} {version(library)}" for library in LIBRARIES)
    print(f"{processor()}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}.")
    with threadpool_limits(1):
        for part in [peers, regression, pls_search, startup, scaling, everyday]:
            part.report(options)


if __name__ == "__main__":
    main()
