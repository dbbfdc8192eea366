"""The step from format version 1 to version 2."""

from __future__ import annotations

from typing import Any

import numpy as np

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
_UNITS = {spelling: unit for unit, known in _SPELLINGS.items() for spelling in known.split()}
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_DAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]


def upgrade(state: State) -> State:
    """Return the state of version 2. The schema supplies the fields that were only added."""
    state = respell(state)
    if "fit" not in state:
        return state
    name, fit, settings = state["model"], state["fit"], state["settings"]
    if name == "ROBPCA":
        settings["refine"] = False
    elif name in ("MCDRegression", "TauRegression"):
        settings["refine"] = None  # the estimator was neither of today's
        del fit["tau_options"]  # the settings have them too
    elif name in ("SIMPLS", "RSIMPLS"):
        # Only identical rows shared a fold, and prediction intervals rest on the folds.
        settings |= {"max_components": None, "rule": "one-se", "identical_folds": True}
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
    return int(step.removesuffix(unit) or 1), _UNITS[unit], number
