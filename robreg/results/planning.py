"""Reading how the caller wants a fit to be resampled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from robreg import options
from robreg.data.sample import Sample
from robreg.inference.plan import Plan

# statsmodels' names, and the one entry of cov_kwds that each needs.
_KEYWORDS = {
    **dict.fromkeys(["bootstrap", "HC0", "HC1", "HC2", "HC3"], ""),
    "cluster": "groups",
    "HAC": "maxlags",
}
_EXAMPLES = {"groups": "labels or a column's name", "maxlags": "a number of lags"}
_NEAREST = {
    "nonrobust": "the default, which does not need equal error variances",
    "hac-panel": "cov_type='cluster', cov_kwds={'groups': 'unit'}",
    "hac-groupsum": "cov_type='cluster', cov_kwds={'groups': ['unit', 'period']}",
}


def first_plan(sample: Sample, rng: options.Seed, cov_type: str, cov_kwds: Any) -> Plan:
    """Return the plan that the options of ``fit`` ask for."""
    if isinstance(cov_type, str) and cov_type in _NEAREST:
        raise ValueError(f"There is no cov_type={cov_type!r}. The nearest is {_NEAREST[cov_type]}.")
    keyword = _KEYWORDS[options.choice("cov_type", cov_type, list(_KEYWORDS))]
    plan = Plan(seed=options.seed(rng), groups=None)
    if not keyword:
        if cov_kwds:
            raise ValueError("cov_kwds goes with cov_type='cluster' or 'HAC'. Pass that too.")
        return plan
    if not isinstance(cov_kwds, Mapping) or list(cov_kwds) != [keyword]:
        raise ValueError(
            f"cov_type={cov_type!r} needs cov_kwds={{{keyword!r}: {_EXAMPLES[keyword]}}}, and "
            "no other key."
        )
    if keyword == "groups":
        return regrouped(plan, sample, cov_kwds[keyword], None)
    # Blocks from a random offset weight the lags as Bartlett's kernel does.
    lags = options.count(keyword, cov_kwds[keyword], 0)
    if lags >= sample.nobs // 2:
        raise ValueError(f"maxlags must be below {sample.nobs // 2}, half the rows; got {lags}.")
    return regrouped(plan, sample, None, lags + 1)


def regrouped(plan: Plan, sample: Sample, groups: Any, block_length: int | None) -> Plan:
    """Return a plan with other clusters or blocks."""
    block_length = options.optional_count("block_length", block_length)
    if groups is None and block_length is not None:
        return replace(plan, groups=None, crossed=None, clustered=False, block_length=block_length)
    fewest, *others = sorted(np.ascontiguousarray(sample.cluster_ways(groups).T), key=np.max)
    crossed = np.column_stack(others) if others else None
    return replace(plan, groups=fewest, crossed=crossed, clustered=True, block_length=block_length)
