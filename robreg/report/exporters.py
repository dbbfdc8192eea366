"""What summary_col, stargazer and maketables need to know of a fit."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from wrapt import register_post_import_hook, wrap_function_wrapper


def register(cls: type) -> None:
    """Teach the libraries to read instances of `cls`, now or whenever they are imported."""

    def teach_stargazer(module: ModuleType) -> None:
        with suppress(AttributeError):  # a version that lacks a name must still import
            module.register_class(cls, _for_stargazer)

    def amend(module_name: str, name: str, change: Callable[..., object]) -> None:
        """Pass a function's answer through `change`, if it is about one of our fits."""

        def wrapper(function: Any, _: object, args: Any, kwargs: Any) -> object:
            answer = function(*args, **kwargs)
            return change(answer, *args) if args and isinstance(args[0], cls) else answer

        def teach(module: ModuleType) -> None:
            with suppress(AttributeError):
                wrap_function_wrapper(module, name, wrapper)

        register_post_import_hook(teach, module_name)

    register_post_import_hook(teach_stargazer, "stargazer.stargazer")
    # summary_col has no hook, and maketables' is never asked about what has `params`.
    amend("statsmodels.iolib.summary2", "_col_params", _without_nan)
    amend("maketables.extractors", "StatsmodelsExtractor.coef_table", _estimable_by_name)
    amend("maketables.extractors", "StatsmodelsExtractor.fixef_string", _absorbed)
    amend("maketables.extractors", "StatsmodelsExtractor.stat", _statistic)


def _without_nan(column: pd.DataFrame, *_: object) -> pd.DataFrame:
    return column.replace(r"(?i)^\(?\s*\+?nan\s*\)?$", "", regex=True)


def _estimable_by_name(table: pd.DataFrame, results: Any) -> pd.DataFrame:
    return table.set_axis(pd.Index(results.param_names, name=table.index.name)).dropna(subset="b")


def _absorbed(_: object, results: Any) -> str | None:
    return "+".join(effect.name for effect in results._design.effects) or None


def _statistic(value: object, results: Any, key: str = "") -> object:
    marked = _rsquared(results) if key == "r2" else None
    return format(marked, ".3f") if isinstance(marked, _Marked) else value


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
