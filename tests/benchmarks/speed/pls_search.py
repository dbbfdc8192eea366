"""The default RSIMPLS against ikpls's plain cross-validation; its summary; and one spectrum.

python -m tests.benchmarks.speed.pls_search
"""

import io
import time
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import robreg as rr
from tests.benchmarks.speed_timing import fastest, milliseconds, print_table, size
from tests.pls_designs import calibration, classes

FOLDS, COMPONENTS = 10, 20


def plain_validation(x, y):
    from ikpls.numpy import PLS

    for fold in range(FOLDS):
        out = np.arange(len(x)) % FOLDS == fold
        model = PLS(algorithm=1, scale_X=False, scale_Y=False)
        model.fit(x[~out], y[~out], COMPONENTS)
        model.predict(x[out])


def fit(x, y):
    return rr.RSIMPLS(y, x).fit()


def summarise(x, y):
    return str(fit(x, y).summary())


def rows(options):
    for name, response in [("corn", "oil"), ("tablet", "assay"), ("soil", "Ciso")]:
        if options.selects(f"search RSIMPLS {name}"):
            x, y = calibration(name, [response])
            calls = fit, plain_validation, summarise
            own, peer, both = (fastest(partial(call, x, y), options.seconds) for call in calls)
            ratios = f"{own / peer:.1f}×", f"{both / own - 1:.1f}"
            yield [name, size(x.shape), milliseconds(own), milliseconds(peer), *ratios]


def one_spectrum(options):
    from sklearn.cross_decomposition import PLSRegression

    for name, response in [("corn", "oil"), ("meats", "fat"), ("tablet", "assay")]:
        for kind, table in [("array", np.array), ("DataFrame", named)]:
            if options.selects(f"one spectrum {name} {kind}"):
                x, y = calibration(name, [response])
                results, row = fit(table(x), y), x[:1].copy()
                row[0, 50] += 10 * x[:, 50].std()
                peer = PLSRegression(results.n_components).fit(table(x), y)
                calls = peer.predict, results.predict, results.diagnose
                base, *own = (fastest(partial(it, table(row)), options.seconds) for it in calls)
                yield [name, kind, milliseconds(base), *(f"{it / base:.1f}×" for it in own)]


def many_equations(options):
    x, codes = classes(np.random.default_rng(0), [20] * 40, 8, p=200)
    models = {"40 classes, 800 × 200": (rr.RSIMPLS(pd.Categorical(codes), x), None)}
    models["corn, K = 41"] = rr.RSIMPLS(*calibration("corn", ["oil"])[::-1]), 41
    for name, (model, k) in models.items():
        if options.selects(f"search calls {name}"):
            fit, costs = partial(model.fit, n_components=k), []
            once = fastest(fit, options.seconds)
            for call in ("summary", "compare_classical", "test_dimension"):
                method, start = getattr(fit(), call), time.perf_counter()
                method()
                costs.append(f"{(time.perf_counter() - start) / once:.0f}")
            whole, stripped = (file_size(fit(), it) for it in (False, True))
            yield [name, milliseconds(once), *costs, f"{stripped / whole:.1f}×"]


def file_size(results, remove_data):
    results.save(stream := io.BytesIO(), remove_data)
    return len(stream.getvalue())


def named(x):
    return pd.DataFrame(x).add_prefix("w")


def report(options):
    headings = ["Data", "n × p", "RSIMPLS, ms", "ikpls, ms", "Costs", "Summary, in fits"]
    print_table("RSIMPLS with K chosen, and plain 10-fold validation", headings, rows(options))
    headings = ["Data", "Given as", "PLSRegression.predict, ms", "predict costs", "diagnose costs"]
    print_table("One spectrum with a spike, through RSIMPLS", headings, one_spectrum(options))
    headings = ["Data", "Fit, ms", "`summary`", "`compare_classical`", "`test_dimension`"]
    headings.append("File without the rows")
    print_table("Calls on RSIMPLS's results, in fits", headings, many_equations(options))


if __name__ == "__main__":
    with threadpool_limits(1):
        report(Namespace(selects=bool, seconds=1.0))
