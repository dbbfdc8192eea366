"""The fits that are kept as saved files, and the answers that those files must go on giving.

This uses only the public interface, so that a release can run it to make files of its own format.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import robreg as rr

CONTEXT = {"POWER": 3, "KNOTS": [-0.5, 0.5], "RATES": {"north": 1.0, "south": 2.5, "west": 4.0}}
PLAIN = "a + b + c + d"
SPECTRUM = " + ".join(f"w{k}" for k in range(12))
WIDE = " + ".join(f"s{k}" for k in range(60))


def table(n, seed):
    """Return rows of which the first four are outliers, with a column for each kind of case."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.normal(size=(4, n))
    noise = 0.3 * rng.normal(size=(4, n))
    g = rng.permutation(np.resize(["north", "south", "west"], n))
    data = pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "g": g, "firm": np.arange(n) % 20})
    data["y"] = 1 + 2 * a - b + 0.5 * c + (g == "west") + noise[0]
    data["z"] = d - a + noise[1]
    data["curved"] = a / (0.5 + (b + 1.5) ** 2) + 0.2 * noise[2]
    data["exact"] = 1 + 2 * a - b
    data["kind"] = np.where(a + noise[3] > 0.5, "high", np.where(b > 0, "low", "mid"))
    data["mostly_zero"] = np.where(np.arange(n) % 5 == 0, np.abs(d), 0.0)
    data["gappy"] = np.where(np.arange(n) % 11 == 6, np.nan, c)
    data["dummy"] = (g == "west") * 1.0
    spectra = np.c_[a, b, c] @ np.cos(np.outer([1, 2, 3], np.arange(12)) / 4)
    data[SPECTRUM.split(" + ")] = spectra + 0.05 * rng.normal(size=(n, 12))
    wide = np.c_[a, b, c] @ np.cos(np.outer([1, 2, 3], np.arange(60)) / 20)
    data[WIDE.split(" + ")] = wide + 0.05 * rng.normal(size=(n, 60))
    data = data.assign(
        mass=1.0 + np.arange(n) % 3, year=np.arange(n) // 20, fan=np.exp(a) * noise[0]
    )
    data.loc[:3, ["b", "c", "w3", "w4"]] += 9
    data.loc[:3, ["y", "z", "exact"]] += 25
    return data.round(6).assign(exact=lambda it: it.exact.where(it.index < 4, 1 + 2 * it.a - it.b))


@dataclass
class Case:
    """`stage` is "fresh" (saved straight after the fit), "used" or "stripped"."""

    model: str
    formula: str
    options: dict = field(default_factory=dict)
    stage: str = "used"
    rows: int = 80
    as_arrays: bool = False
    index: object = None
    intake: dict = field(default_factory=dict)
    damaged: bool = False

    def fit(self):
        data = table(self.rows, seed=1)
        data = data if self.index is None else data.set_axis(self.index)
        if self.damaged:
            data.loc[10::7, "s5"] += 30
            data.loc[12::9, ["s20", "s21"]] = np.nan
        cls = getattr(rr, self.model)
        model = cls.from_formula(self.formula, data, context=CONTEXT, **self.intake)
        return (cls(model.endog, model.exog) if self.as_arrays else model).fit(**self.options)


def k(count, **options):
    return {"n_components": count, **options}


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
DUMMIES = "y ~ a + I(a**2) + b + c + g"
SPLINES = "y ~ bs(a, df=4, extrapolation='clip') + poly(b, 2) + center(c) + C(g, contr.sum)"
CONSTANTS = "y ~ I(a**POWER) + bs(b, knots=KNOTS, extrapolation='extend') + c:I(g.map(RATES))"
SUMMARIES = "y ~ I(a - a.mean()) + scale(np.arcsinh(b)) + I(center(c) * center(d)) + gappy"
CONTRASTS = "y ~ a * C(g, contr.treatment('south')) + C(kind, contr.helmert) + cr(b, df=3)"
WEIGHTED, IMPUTED = {"sample_weight": "mass"}, {"missing": "impute"}
POLYNOMIAL = np.polynomial.polynomial.polyvander(table(80, seed=1).y, 2)[:, 1:]

CASES = {
    "sir_chosen": Case("SIR", f"y ~ {PLAIN}", stage="fresh"),
    "sir_classes": Case("SIR", f"kind ~ {PLAIN}", k(2), "stripped"),
    "sir_basis": Case("SIR", f"y ~ {PLAIN}", k(1, basis=POLYNOMIAL)),
    "tau_sir_chosen": Case("TauSIR", f"y ~ {PLAIN}"),
    "tau_sir_fresh": Case("TauSIR", f"y ~ {PLAIN}", stage="fresh"),
    "tau_sir_stripped": Case("TauSIR", f"y ~ {PLAIN}", stage="stripped"),
    "tau_sir_published": Case("TauSIR", f"y ~ {PLAIN}", k(1, screen=False, n_slices=5)),
    "tau_sir_published_fresh": Case(
        "TauSIR", f"y ~ {PLAIN}", k(1, screen=False, efficiency=0.9), "fresh"
    ),
    "tau_sir_dummies": Case("TauSIR", DUMMIES, k(1, **CLUSTERED), rows=120),
    "tau_sir_dummies_fresh": Case("TauSIR", DUMMIES, k(1), "fresh", rows=120),
    "tau_sir_dummies_published": Case("TauSIR", DUMMIES, k(1, screen=False), "stripped", rows=120),
    "tau_sir_k0": Case("TauSIR", f"y ~ {PLAIN}", k(0), "fresh"),
    "tau_sir_k2": Case("TauSIR", f"curved ~ {PLAIN}", k(2), "fresh", rows=150),
    "tau_sir_k2_normalized": Case(
        "TauSIR", f"curved ~ {PLAIN}", k(2, normalize=["a", "b"]), rows=150
    ),
    "tau_sir_classes": Case("TauSIR", f"kind ~ {PLAIN}", k(2), "fresh"),
    "tau_sir_classes_stripped": Case("TauSIR", f"kind ~ {PLAIN}", stage="stripped"),
    "tau_sir_basis": Case("TauSIR", f"y ~ {PLAIN}", k(1, basis=POLYNOMIAL, refine=False), "fresh"),
    "tau_sir_basis_function": Case("TauSIR", f"y ~ {PLAIN}", k(1, basis=np.arcsinh, refine=False)),
    "tau_sir_slices": Case("TauSIR", f"y ~ {PLAIN}", k(1, refine=False), "stripped"),
    "tau_sir_spread": Case("TauSIR", f"fan ~ {PLAIN}", rows=300),
    "tau_sir_weighted": Case("TauSIR", f"y ~ {PLAIN}", k(1), "fresh", intake=WEIGHTED),
    "tau_sir_collinear": Case("TauSIR", f"y ~ {PLAIN} + I(a + b)", k(1)),
    "absorbed": Case("TauRegression", f"y ~ {PLAIN} | firm + year", CLUSTERED, rows=120),
    "absorbed_fresh": Case("TauRegression", f"y ~ {PLAIN} | g", stage="fresh", intake=WEIGHTED),
    "absorbed_stripped": Case("TauRegression", f"y ~ {PLAIN} | g", stage="stripped"),
    "rsimpls_weighted": Case("RSIMPLS", f"y ~ {SPECTRUM}", {"groups": "firm"}, intake=WEIGHTED),
    "rsimpls_cells": Case("RSIMPLS", f"y ~ {WIDE}", intake=IMPUTED, damaged=True),
    "rsimpls_cells_stripped": Case("RSIMPLS", f"y ~ {WIDE}", k(3), "stripped", damaged=True),
    "simpls_classes_stripped": Case("SIMPLS", f"kind ~ {SPECTRUM}", k(3), "stripped"),
    "robpca_cells": Case("ROBPCA", f"~ {WIDE}", k(3), intake=IMPUTED, damaged=True),
    "mcd_weighted": Case("MCD", f"~ {PLAIN}", intake=WEIGHTED),
    "tau_sir_arrays": Case("TauSIR", f"y ~ {PLAIN}", k(1), as_arrays=True),
    "tau_regression_rank": Case("TauRegression", f"y + z + curved ~ {PLAIN}", {"rank": 2}),
    "tau_regression_rank_fresh": Case("TauRegression", f"y + z ~ {PLAIN}", {"rank": 1}, "fresh"),
    "tau_regression_tuned": Case(
        "TauRegression",
        f"y ~ {PLAIN}",
        {"efficiency": 0.85, "breakdown": 0.3},
        "fresh",
        as_arrays=True,
    ),
    "simpls_chosen": Case("SIMPLS", f"y ~ {SPECTRUM}", stage="fresh", rows=40),
    "simpls_responses": Case("SIMPLS", f"y + z ~ {PLAIN}", k(2, scale=True), "stripped"),
    "rsimpls_chosen": Case("RSIMPLS", f"y ~ {SPECTRUM}", rows=40),
    "rsimpls_chosen_fresh": Case("RSIMPLS", f"y ~ {SPECTRUM}", stage="fresh", rows=40),
    "rsimpls_given": Case("RSIMPLS", f"y ~ {SPECTRUM}", k(3), "stripped", rows=40),
    "rsimpls_published": Case("RSIMPLS", f"y ~ {SPECTRUM}", k(3, refine=False), "fresh", rows=40),
    "rsimpls_published_chosen": Case("RSIMPLS", f"y ~ {PLAIN}", {"refine": False}, "stripped"),
    "rsimpls_published_robpca": Case(
        "RSIMPLS", f"y + z ~ {PLAIN}", k(2, refine=False, regression="robpca"), "fresh"
    ),
    "rsimpls_responses": Case("RSIMPLS", f"y + z ~ {PLAIN}", k(3, **CLUSTERED)),
    "rsimpls_tied": Case("RSIMPLS", f"y ~ {PLAIN} + mostly_zero + g", k(3), "fresh"),
    "rsimpls_tied_scaled": Case("RSIMPLS", f"y ~ {PLAIN} + mostly_zero + g", k(3, scale=True)),
    "rsimpls_scaled": Case("RSIMPLS", f"y ~ {PLAIN}", k(2, scale=True), "fresh", as_arrays=True),
    "rsimpls_exact": Case("RSIMPLS", "exact ~ a + b", k(2)),
    "rsimpls_classes": Case("RSIMPLS", f"kind ~ {PLAIN}", stage="fresh"),
    "simpls_classes": Case("SIMPLS", f"kind ~ {PLAIN}", k(2), "fresh"),
    "rsimpls_imputed": Case("RSIMPLS", "y ~ a + b + gappy", k(3), "stripped", intake=IMPUTED),
    "rsimpls_separate": Case("RSIMPLS", "y + gappy ~ a + b + w1", intake=IMPUTED),
    "robpca_chosen": Case("ROBPCA", f"~ {SPECTRUM}", stage="fresh", rows=40),
    "robpca_scaled": Case("ROBPCA", f"~ {PLAIN} + y", k(2, scale=True)),
    "robpca_stripped": Case("ROBPCA", f"~ {SPECTRUM}", k(3), "stripped", rows=40),
    "robpca_exact": Case("ROBPCA", "~ a + b + exact", k(2)),
    "mcd_fresh": Case("MCD", f"~ {PLAIN}", {"support": 0.75}, "fresh"),
    "mcd_dummy": Case("MCD", f"~ {PLAIN} + dummy", stage="stripped"),
    "mcd_exact": Case("MCD", "~ a + b + exact"),
    "formula_splines": Case("SIMPLS", SPLINES, k(4)),
    "formula_constants": Case("SIMPLS", CONSTANTS, k(3), "stripped"),
    "formula_summaries": Case("TauRegression", SUMMARIES),
    "formula_contrasts": Case("SIMPLS", CONTRASTS, k(4), "fresh"),
    "formula_response": Case(
        "TauRegression", "I(scale(y) / POWER) ~ standardize(a) + b + g:c", stage="stripped"
    ),
    "labels_quarters": Case(
        "SIMPLS", "y ~ a + b", k(2), index=pd.period_range("2001Q1", periods=80, freq="Q-MAR")
    ),
    "labels_times": Case(
        "SIMPLS", "y ~ a + gappy", k(2), index=pd.date_range("2020", periods=80, tz="Asia/Tokyo")
    ),
}
for prefix, model in {"tau_regression": "TauRegression", "mcd_regression": "MCDRegression"}.items():
    CASES |= {
        f"{prefix}_fresh": Case(model, f"y ~ {PLAIN}", stage="fresh"),
        f"{prefix}_dummies": Case(model, DUMMIES, CLUSTERED),
        f"{prefix}_dummies_fresh": Case(model, f"{DUMMIES} + mostly_zero", stage="fresh"),
        f"{prefix}_responses": Case(model, f"y + z ~ {PLAIN}", stage="fresh"),
        f"{prefix}_responses_stripped": Case(model, f"y + z ~ {PLAIN} + g", stage="stripped"),
        f"{prefix}_exact": Case(model, "exact ~ a + b + c"),
        f"{prefix}_published": Case(model, f"y ~ {PLAIN}", {"refine": False}),
        f"{prefix}_spread": Case(model, f"fan ~ {PLAIN}", rows=300, intake=WEIGHTED),
        f"{prefix}_collinear": Case(model, f"y ~ {PLAIN} + I(a + b) - 1", stage="stripped"),
        f"{prefix}_mean": Case(model, "y ~ 1"),
    }

# Each question is put to results `r`, with the arguments `x` and `y` for new rows.
ALWAYS = {
    "params": lambda r, x, y: r.params,
    "predict": lambda r, x, y: r.predict(x),
    "transform": lambda r, x, y: r.transform(x),
    "diagnose": lambda r, x, y: r.diagnose(x, *y),
    "diagnose without y": lambda r, x, y: r.diagnose(
        x if y else x.drop(columns=r.model.endog_names)
    ),
    "cutoffs": lambda r, x, y: pd.DataFrame([dict(r.cutoffs)]),
    "counts": lambda r, x, y: [r.nobs, r.n_dropped, *np.ravel(getattr(r, "n_components", -1))],
    "predict_proba": lambda r, x, y: r.predict_proba(x),
    "n_outliers": lambda r, x, y: r.n_outliers,
    "weights": lambda r, x, y: r.weights,
    "outliers": lambda r, x, y: r.outliers,
    "diagnostics": lambda r, x, y: r.diagnostics,
    "fitted": lambda r, x, y: r.predict(),
    "reasons": lambda r, x, y: [it if isinstance(it, str) else "" for it in r.reasons],
    "bad_cells": lambda r, x, y: r.bad_cells,
    "row labels": lambda r, x, y: r.model.row_labels.astype(str),
}
FROM_DRAWS = {
    "bse": lambda r, x, y: r.bse,
    "covariance of the draws": lambda r, x, y: np.asarray(r.cov_params())[:4],
    "conf_int": lambda r, x, y: r.conf_int(),
    "intervals": lambda r, x, y: r.get_prediction(x).summary_frame(),
}


def new_rows(results, rows):
    """Return `x` and `y` for the questions, from the columns of `table` as lists."""
    data = pd.DataFrame(rows).astype({"gappy": float})
    if results.model.formula is None:
        return data[PLAIN.split(" + ")].to_numpy(), [data.y.to_numpy()]
    return data, []


def plain(answer):
    """Return an answer as lists by column name, so that a release may add columns."""
    columns = answer.items() if isinstance(answer, pd.DataFrame) else [("", answer)]
    lists = {str(name): np.asarray(values).tolist() for name, values in columns}
    if "extrapolates" in lists:
        lists["extrapolates"] = answer.extrapolates.fillna(False).astype(bool).tolist()
    if "outlier" in lists:  # version 1 said False of a row whose distances cannot be told
        known = answer.drop(columns="outlier").notna().all(axis=1)
        lists["outlier"] = (
            answer.outlier.mask(~known & answer.outlier.isna(), False).astype(bool).tolist()
        )
    return lists
