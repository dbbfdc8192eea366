"""The whole state of a model or its results: its parts, and its version."""

from __future__ import annotations

from typing import Any

from robreg.data.sample import Sample
from robreg.exceptions import DataError
from robreg.inference.plan import Memo, Plan
from robreg.saving import values, version_1, version_2
from robreg.saving.archive import State
from robreg.saving.schema import FITS, MEMO, PLAN, SAMPLE
from robreg.saving.user_objects import for_saving, unless_data

FORMAT_VERSION = 3
# From the plain state of a version to that of the next.
STEPS = {1: version_1.upgrade, 2: version_2.upgrade}


def of_model(name: str, rows: Sample) -> State:
    """Return the state of a model."""
    sample = SAMPLE.encode(for_saving(rows))
    return {"version": FORMAT_VERSION, "model": name, "sample": sample}


def of_results(
    name: str, rows: Sample, fit: Any, settings: dict[str, Any], plan: Plan, memo: Memo
) -> State:
    """Return the state of a model's results."""
    return of_model(name, rows) | {
        "fit": FITS[name].encode(fit),
        "settings": values.encode({key: unless_data(it, rows) for key, it in settings.items()}),
        "plan": PLAN.encode(plan),
        "memo": MEMO.encode(memo),
    }


def parts(state: State) -> tuple[str, Sample, tuple[Any, dict[str, Any], Plan, Memo] | None]:
    """Return the model's name, its sample, and the other arguments of `of_results` or None."""
    state = _upgraded(state)
    name, rows = state["model"], SAMPLE.decode(state["sample"])
    if "fit" not in state:
        return name, rows, None
    fit, settings = FITS[name].decode(state["fit"]), values.decode(state["settings"])
    plan, memo = PLAN.decode(state["plan"]), MEMO.decode(state["memo"])
    return name, rows, (fit, settings, plan, memo)


def _upgraded(state: State) -> State:
    version, name = state["version"], state["model"]
    if version > FORMAT_VERSION:
        raise DataError(
            f"This model was saved in format version {version} by a newer robreg, and "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade robreg to load it."
        )
    if name not in FITS:
        raise DataError(f"This robreg has no model {name!r}. Upgrade robreg to load it.")
    for old in range(version, FORMAT_VERSION):
        state = STEPS[old](state)
    return state
