"""What stargazer and maketables need to know of a fit. summary_col reads its attributes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from wrapt import register_post_import_hook


def register(cls: type) -> None:
    """Teach both libraries to read instances of `cls`, now or whenever they are imported."""

    def rsquared(fit: Any) -> object:
        value = _rsquared(fit) if isinstance(fit, cls) else getattr(fit, "rsquared", None)
        return format(value, ".3f") if isinstance(value, _Marked) else value

    # A version that lacks these names must still import.
    def teach_stargazer(module: ModuleType) -> None:
        with suppress(AttributeError):
            module.register_class(cls, _for_stargazer)

    def teach_maketables(module: ModuleType) -> None:
        with suppress(AttributeError):  # its reader of statsmodels claims all that has `params`
            module.StatsmodelsExtractor.STAT_MAP["r2"] = rsquared

    register_post_import_hook(teach_stargazer, "stargazer.stargazer")
    register_post_import_hook(teach_maketables, "maketables.extractors")


@dataclass(frozen=True)
class _Marked:
    """A number with words, which takes the precision that the table asks for."""

    template: str
    value: float = np.nan

    def __format__(self, spec: str) -> str:
        return self.template.format(format(self.value, spec))


def _rsquared(results: Any) -> float | _Marked | None:
    value = getattr(results, "rsquared", None)
    return _Marked("{} (robust)", value) if value is not None and results._robust else value


def _for_stargazer(results: Any) -> dict[str, Any]:
    def by_name(values: Any, missing: object = None) -> dict[str, object]:
        pairs = zip(results.param_names, np.asarray(values), strict=True)
        return {name: missing if pd.isna(value) else value for name, value in pairs}

    estimates, fixed = by_name(results.params), _Marked("fixed")
    lower, upper = np.asarray(results.conf_int()).T
    responses = np.atleast_1d(getattr(results.model, "endog_names", ""))
    scale = getattr(results, "scale", None)
    return {
        **dict.fromkeys(["r2_adj", "pseudo_r2", "f_statistic", "f_p_value"]),
        "cov_names": [name for name, value in estimates.items() if value is not None],
        "cov_values": estimates,
        "cov_std_err": by_name(results.bse, fixed),
        "p_values": by_name(results.pvalues),
        "conf_int_low_values": by_name(lower, fixed),
        "conf_int_high_values": by_name(upper, fixed),
        "dependent_variable": ", ".join(responses),
        "nobs": results.nobs,
        "r2": _rsquared(results),
        "degree_freedom": getattr(results, "df_model", None),
        "degree_freedom_resid": getattr(results, "df_resid", None),
        "resid_std_err": scale**0.5 if isinstance(scale, float) else None,
    }
