"""What stargazer and maketables need to know of a fit, given through their public hooks."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from wrapt import register_post_import_hook


def register(cls: type) -> None:
    """Register instances of `cls` with stargazer, now or whenever that is imported."""

    def with_stargazer(module: ModuleType) -> None:
        with suppress(AttributeError):  # a version that lacks the name must still import
            module.register_class(cls, _for_stargazer)

    register_post_import_hook(with_stargazer, "stargazer.stargazer")


def for_maketables(fits: Iterable[Any]) -> list[Any]:
    """Return fits for maketables' ``ETable``, with robreg's in its plug-in format.

    Given robreg's results directly, maketables takes them for statsmodels'. It then shows no
    absorbed effects, and does not mark R² as robust.

    Parameters
    ----------
    fits : iterable
        Results and marginal effects. Those of other libraries are returned as they are.
    """
    return [_plug_in(fit) if hasattr(fit, "equation_names") else fit for fit in fits]


def _plug_in(results: Any) -> SimpleNamespace:
    from maketables import get_extractor

    usual = get_extractor(results)
    table = usual.coef_table(results).set_axis(results.param_names).dropna(subset="b")
    effects = ["^".join(it.variables) for it in results.model._sample.exog.effects]  # as pyfixest

    def statistic(key: str) -> object:
        if key not in ("r2", "r2_within"):
            return usual.stat(results, key)
        value = _rsquared(results, key.replace("r2", "rsquared"))
        return format(value, ".3f") if isinstance(value, _Marked) else value

    return SimpleNamespace(
        __maketables_coef_table__=table,
        __maketables_depvar__=", ".join(np.atleast_1d(results.model.endog_names)),
        __maketables_fixef_string__="+".join(effects) or None,
        __maketables_vcov_info__=usual.vcov_info(results),
        __maketables_stat__=statistic,
    )


@dataclass(frozen=True)
class _Marked:
    """A number with words, which takes the precision that the table asks for."""

    template: str
    value: float = np.nan

    def __format__(self, spec: str) -> str:
        return self.template.format(format(self.value, spec))


def _rsquared(results: Any, name: str = "rsquared") -> float | _Marked | None:
    if np.isnan(value := getattr(results, name, np.nan)):
        return None
    return _Marked("{} (robust)", value) if results._robust else value


def _for_stargazer(results: Any) -> dict[str, Any]:
    def by_name(values: Any, missing: object = None) -> dict[str, object]:
        pairs = zip(results.param_names, np.asarray(values), strict=True)
        return {name: missing if pd.isna(value) else value for name, value in pairs}

    estimates = by_name(results.params)
    fixed = _Marked("fixed")
    lower, upper = np.asarray(results.conf_int()).T
    responses = np.atleast_1d(results.model.endog_names)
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
