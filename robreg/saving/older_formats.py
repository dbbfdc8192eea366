"""The steps from each format's plain state to the next, and what only the older formats need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats
from robreg.kernels.link import DF_PRICE, penalised_fit
from robreg.saving import values
from robreg.saving.archive import State
from robreg.sir.forward import cubed_distances, roughness_basis
from robreg.sir.link import Link

# A period's unit was stored as pandas spelt it, which changed in pandas 2.2.
_SPELLINGS = {
    "year": "A Y",
    "quarter": "Q",
    "month": "M",
    "week": "W",
    "business day": "B",
    "day": "D",
    "hour": "H h",
    "minute": "T min",
    "second": "S s",
    "millisecond": "L ms",
    "microsecond": "U us",
    "nanosecond": "N ns",
}
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()
_DAYS = "MON TUE WED THU FRI SAT SUN".split()

# The link of formats 1 and 2
_MOST_ROWS = 5000
_ROWS_PER_KNOT = 6
_BISQUARE = 4.685


def from_version_1(state: State) -> State:
    """Return the state of version 2. The schema supplies the fields that were only added."""
    state = {name: _value(part) for name, part in state.items()}
    if "fit" not in state:
        return state
    name, fit, settings = state["model"], state["fit"], state["settings"]
    settings["despike"] = False
    if name == "TauSIR":
        settings["refine"] = True
    elif name in ("MCDRegression", "TauRegression"):
        settings["refine"] = True
        kind = "MCD" if name == "MCDRegression" else "tau"
        state["memo"]["older_estimator"] = f"{kind} regression of format 1"
        del fit["tau_options"]  # the settings have them too
    elif name in ("SIMPLS", "RSIMPLS"):
        settings["rule"] = "one-se"
        fit["score_reach"] = None
        if fit["gauge"] is not None:
            ties = fit["gauge"].pop("ties")
            bounds = np.array([ties["mode"] - ties["reach"], ties["mode"] + ties["reach"]])
            fit["gauge"] |= {"bounded": ties["columns"], "bounds": bounds}
            fit["score_reach"] = fit["screening"]["cutoffs"]["score_distance"]
    return state


def _value(state: Any) -> Any:
    """Return a value of version 1 in today's spelling."""
    if isinstance(state, list):
        return [_value(item) for item in state]
    if not isinstance(state, dict):
        return state
    ((kind, content),) = state.items()
    if kind in ("record", "dict"):
        return values.mapping([(_value(key), _value(item)) for key, item in content])
    if kind == "tuple":
        return tuple(_value(content))
    if kind == "index":
        ((form, parts),) = content[0].items()
        parts = [parts[0], *_period(parts[1])] if form == "periods" else _value(parts)
        return {"$index": [form, parts, _value(content[1])]}
    return {f"${kind}": content}


def _period(spelling: str) -> tuple[int, str, int | None]:
    """Return the multiple, unit and end of such a period as "15T" or "Q-DEC"."""
    step, _, end = spelling.partition("-")
    unit = step.lstrip("0123456789")
    number = None if not end else _DAYS.index(end) if end in _DAYS else _MONTHS.index(end) + 1
    (name,) = (name for name in _SPELLINGS if unit in _SPELLINGS[name].split())
    return int(step.removesuffix(unit) or 1), name, number


@dataclass(frozen=True, kw_only=True)
class LogLinearSizes:
    """The variance function of version 2, which was log-linear in bounded regressors.

    If `of_fitted`, the last regressor holds the fitted values.
    """

    effects: Floats
    largest: float
    of_fitted: bool

    def sizes(self, regressors: Floats) -> Floats:
        """Do as `VarianceFunction.sizes`."""
        bounded = regressors / (1 + np.abs(regressors) / 4)
        if self.of_fitted:
            bounded[-1] = np.arcsinh(regressors[-1])
        logs = np.minimum(geometry.apply(self.effects, bounded), self.largest)
        return np.maximum(np.exp(logs), 0.5)


def from_version_2(state: State) -> State:
    """Return the state of version 3. The schema supplies the fields that were only added."""
    if left_out := state["sample"]["exog"].get("not_estimable"):
        left_out.pop("terms", None)
    if "fit" not in state:
        return state
    plan, memo = dict(state["plan"]), dict(state["memo"])
    plan["older"] = True
    fit = state["fit"]
    for holder in (fit, fit.get("forward") or {}):
        if holder.get("spread"):
            holder["spread"]["of_fitted"] = holder is not fit
    if absorbed := fit.get("absorbed"):  # the levels were taken to be all connected
        edges = values.decode(absorbed["edges"])
        absorbed["count"] = int(edges[-1]) - len(edges) + 2
    # PLS was cross-validated with its rows and K fixed. That is kept only if it cannot be redone.
    if state["sample"]["x"] is not None:
        memo["validation"] = None
    elif memo.get("validation") is not None:
        memo["fixed_choices_cv"] = True
    return state | {"plan": plan, "memo": memo}


def from_version_3(state: State) -> State:
    """Return the state of version 4. The schema supplies the fields that were only added."""
    if "fit" not in state:
        return state
    name, fit = state["model"], state["fit"]
    memo, settings = dict(state["memo"]), dict(state["settings"])
    for one in fit.get("fits", [fit]):
        if "stages" in one:  # the rows of each stage of the published RSIMPLS, which nothing read
            one["published"] = one.pop("stages") is not None
    # The options now hold all that a refit needs.
    settings.pop("identical_folds", None)
    memo.setdefault("fixed_choices_cv", settings.pop("fixed_choices_cv", False))
    if name in ("RSIMPLS", "ROBPCA"):
        settings.setdefault("despike", settings.get("refine"))
    if name == "ROBPCA" and fit["choice"] is None:
        settings["n_components"] = len(values.decode(fit["eigenvalues"]))
    elif name in ("SIR", "TauSIR") and memo["choice"] is None:
        settings["n_components"] = fit["n_components"]
    elif name == "TauRegression":
        settings["rank"] = fit["rank"]
    if memo["draws"] is not None:  # the estimate was stored as coordinates too
        memo["draws"] = draws = {name: it for name, it in memo["draws"].items() if name != "reps"}
        center, basis = values.decode(draws.pop("coordinates")), values.decode(draws["basis"])
        draws["center"] = center if basis is None else center @ basis
    only_flagged = memo.pop("n_only_flagged", None)
    excluded = values.decode(memo.get("excluded"))
    if only_flagged is not None:
        memo["row_counts"] = {"No weight": sum(excluded.values()), "Only flagged": only_flagged}
    elif state["sample"]["x"] is None:  # version 1 counted nothing else
        memo["row_counts"] = {"Flagged": memo["n_outliers"]}
    return state | {"memo": memo, "settings": settings}


def older_smoother(indices: Floats, y: Floats, mass: Floats) -> Link:
    """Smooth `y` on `indices`, (n, K), under sampling weights `mass`, as in formats 1 and 2.

    Their files need not hold the link of an inverse regression, and must predict as they did.
    """
    rows = np.lexsort((y, *indices.T))[:: -(-len(y) // _MOST_ROWS)]
    indices, y, mass = indices[rows], y[rows], mass[rows]
    n, k = indices.shape
    center = float(np.median(y))
    steps = np.abs(y - center)
    unit = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    target = np.clip(y - center, -1e8 * unit, 1e8 * unit) / unit
    knots = _knots(indices, 4 if k == 1 else 6) if k else np.empty((0, 0))
    curves = roughness_basis(knots)
    design = np.hstack([np.ones((n, 1)), indices, cubed_distances(indices, knots) @ curves])
    columns = np.vstack([design.T, target])

    # A mostly tied response has no spread to judge rows by: its mean is the useful summary.
    robust = 2 * np.count_nonzero(steps) > n and not (steps[steps > 0] == steps.max()).all()
    weights = 1 / np.maximum(np.abs(target), 1.0) ** 2 if robust else np.ones(n)
    coefficients = _penalised_fit(columns, k + 1, weights * mass)
    for step in range(14 if robust else 0):
        size = np.abs(target - design @ coefficients) + 1e-9
        if step < 8:  # near a median regression, which has one minimum
            weights = np.minimum(np.median(size) / size, 1.0)
        else:
            if step == 8:
                spread = _local_spread(design[:, : k + 1], size)
            weights = np.maximum(1 - (size / (_BISQUARE * spread)) ** 2, 1e-8) ** 2
        coefficients = _penalised_fit(columns, k + 1, weights * mass)
    coefficients = coefficients[:, None] * unit
    coefficients[0] += center
    radial = curves @ coefficients[k + 1 :]
    return Link(linear=coefficients[: k + 1], knots=knots, radial=radial, categorical=False)


def _knots(indices: Floats, depth: int) -> Floats:
    """Return the means of the cells made by halving the rows `depth` times, and of the ends."""
    cells = [indices]
    for _ in range(depth):
        cells = [half for cell in cells for half in _halve(cell)]
    for _ in range(3 * (indices.shape[1] == 1)):  # the tails are long, and a link bends in them
        cells = [*_halve(cells[0]), *cells[1:-1], *_halve(cells[-1])] if len(cells) > 1 else cells
    return np.array([cell.mean(axis=0) for cell in cells])


def _halve(cell: Floats) -> list[Floats]:
    widest = cell[:, cell.var(axis=0).argmax()]
    lower = widest <= np.median(widest) + 1e-9
    enough = min(lower.sum(), (~lower).sum()) >= _ROWS_PER_KNOT
    return [cell[lower], cell[~lower]] if enough else [cell]


def _penalised_fit(columns: Floats, free: int, weights: Floats) -> Floats:
    moments = (columns * weights) @ columns.T / weights.sum()
    solution = np.empty(len(columns) - 1)
    penalised_fit(moments, free, len(weights) - DF_PRICE * free, 0.0, solution)
    return solution


def _local_spread(linear: Floats, size: Floats) -> Floats:
    """Return the residuals' standard deviation as a log-linear function of the indices."""
    logs = np.log(size + 0.1 * np.median(size))
    weights = np.ones(len(size))
    for _ in range(6):
        fitted = linear @ np.linalg.lstsq(linear * weights[:, None], logs * weights, rcond=None)[0]
        weights = 1 / np.sqrt(np.maximum(np.abs(logs - fitted), 0.3))
    return 1.48 * np.exp(fitted)
