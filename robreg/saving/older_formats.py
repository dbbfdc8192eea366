"""The steps from each format's plain state to the next one's, and records that only they have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats
from robreg.saving import values
from robreg.saving.archive import State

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


def from_version_1(state: State) -> State:
    """Return the state of version 2. The schema supplies the fields that were only added."""
    state = respell(state)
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


def respell(state: State) -> State:
    """Return a copy of the state with the same records and fields, in today's spelling."""
    return {name: _value(part) for name, part in state.items()}


def _value(state: Any) -> Any:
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
    only_flagged, excluded = memo.pop("n_only_flagged", None), values.decode(memo.get("excluded"))
    if only_flagged is not None:
        memo["row_counts"] = {"No weight": sum(excluded.values()), "Only flagged": only_flagged}
    elif state["sample"]["x"] is None:  # version 1 counted nothing else
        memo["row_counts"] = {"Flagged": memo["n_outliers"]}
    return state | {"memo": memo, "settings": settings}
