"""The step from format version 2 to version 3."""

from __future__ import annotations

from robreg.saving.archive import State


def upgrade(state: State) -> State:
    """Return the state of version 3. The schema supplies the fields that were only added."""
    if left_out := state["sample"]["exog"].get("not_estimable"):
        left_out.pop("terms", None)
    if "fit" not in state:
        return state
    plan, memo, settings = (dict(state[part]) for part in ("plan", "memo", "settings"))
    plan["older"] = True
    # PLS was cross-validated with its rows and K fixed. That is kept only if it cannot be redone.
    if state["sample"]["x"] is not None:
        memo["validation"] = None
    elif memo.get("validation") is not None:
        settings["fixed_choices_cv"] = True
    return state | {"plan": plan, "memo": memo, "settings": settings}
