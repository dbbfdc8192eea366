import importlib
import pkgutil

import numba
import numpy as np
import pandas as pd

import robreg as rr
from robreg import kernels


def test_each_kernel_is_compiled_once_whatever_the_input():
    rng = np.random.default_rng(0)
    x = (100 * rng.normal(size=(80, 4))).round()
    y = x[:, 0] + (30 * rng.normal(size=80)).round()
    read_only = x.copy()
    read_only.flags.writeable = False
    forms = [x.astype("f4"), x.astype(int), np.asfortranarray(x), x.repeat(2, 1)[:, ::2]]
    for form in [*forms, read_only, pd.DataFrame(x)]:
        fits = [rr.MCD(form).fit(), rr.ROBPCA(form).fit()]
        published = [rr.TauRegression(y, form).fit(refine=False)]
        for model in (rr.SIR, rr.TauSIR, rr.SIMPLS, rr.RSIMPLS, rr.MCDRegression, rr.TauRegression):
            fits.append(model(y, form).fit())
            fits[-1].predict(form)
        for fit in fits + published:
            fit.bootstrap(20)
        fits[3].diagnose(form, y)

    modules = [f"{kernels.__name__}.{info.name}" for info in pkgutil.iter_modules(kernels.__path__)]
    compiled = {
        name: len(value.signatures)
        for module in map(importlib.import_module, modules)
        for name, value in vars(module).items()
        if isinstance(value, numba.core.dispatcher.Dispatcher)
    }
    assert compiled["iterate"] == 1
    assert {name: count for name, count in compiled.items() if count > 1} == {}
