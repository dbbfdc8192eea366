"""The step from format version 2 to version 3."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robreg.core import geometry
from robreg.kernels.jit import Floats
from robreg.saving import values
from robreg.saving.archive import State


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


def upgrade(state: State) -> State:
    """Return the state of version 3. The schema supplies the fields that were only added."""
    if left_out := state["sample"]["exog"].get("not_estimable"):
        left_out.pop("terms", None)
    if "fit" not in state:
        return state
    plan, memo, settings = (dict(state[part]) for part in ("plan", "memo", "settings"))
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
        settings["fixed_choices_cv"] = True
    return state | {"plan": plan, "memo": memo, "settings": settings}
