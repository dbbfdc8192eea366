"""What stargazer needs to know of a fit. summary_col and maketables read its attributes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pandas as pd


def register_with_stargazer(cls: type) -> None:
    """Teach stargazer, if it has been imported, to read instances of `cls`."""
    known = getattr(sys.modules.get("stargazer.stargazer"), "RESULTS_CLASSES", None)
    if known is not None:
        known.setdefault(cls, _for_stargazer)


def _for_stargazer(results: Any) -> dict[str, Any]:
    names = results.param_names
    lower, upper = np.asarray(results.conf_int()).T
    columns = {
        "cov_values": results.params,
        "cov_std_err": results.bse,
        "p_values": results.pvalues,
        "conf_int_low_values": lower,
        "conf_int_high_values": upper,
    }
    responses = np.atleast_1d(getattr(results.model, "endog_names", ""))
    scale = getattr(results, "scale", None)
    return {
        **{key: pd.Series(np.asarray(values), index=names) for key, values in columns.items()},
        **dict.fromkeys(["r2_adj", "pseudo_r2", "f_statistic", "f_p_value"]),
        "cov_names": names,
        "dependent_variable": ", ".join(responses),
        "nobs": results.nobs,
        "r2": getattr(results, "rsquared", None),
        "degree_freedom": getattr(results, "df_model", None),
        "degree_freedom_resid": getattr(results, "df_resid", None),
        "resid_std_err": scale**0.5 if isinstance(scale, float) else None,
    }
