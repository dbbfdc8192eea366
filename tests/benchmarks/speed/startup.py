"""The time to a first result in a new process, against that of importing statsmodels."""

import os
import subprocess
import sys
import tempfile
import time

from tests.benchmarks.speed_timing import print_table

SCRIPT = """
import numpy as np
import robreg as rr
x = np.random.default_rng(0).standard_normal((200, 10))
y = x[:, 0] + x[:, 1] + np.random.default_rng(1).standard_normal(200)
rr.{model}(y, x).fit()
"""
REPEATS = 3


def process_time(code, cache):
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    return time.perf_counter() - start


def rows(options):
    for model in ["TauSIR", "RSIMPLS"]:
        if not options.selects(f"startup {model}"):
            continue
        script = SCRIPT.format(model=model)
        with tempfile.TemporaryDirectory() as cache:
            first = process_time(script, cache)
            later = min(process_time(script, cache) for _ in range(REPEATS))
            unit = min(process_time("import statsmodels.api", cache) for _ in range(REPEATS))
        for run, seconds in [("first ever, compiling", first), ("later", later)]:
            ratio = seconds / unit
            times = [f"{seconds:.2f}", f"{unit:.2f}", f"{ratio:.1f}"]
            yield [model, run, *times]


def report(options):
    print_table(
        "Start-up: import and a default fit, 200 × 10",
        ["Model", "Process", "s", "`import statsmodels.api`, s", "Ratio"],
        rows(options),
    )
