"""Reading how the caller wants a fit to be resampled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from robreg import options
from robreg.data.sample import Sample
from robreg.exceptions import DataError
from robreg.inference.plan import Plan
from robreg.inference.resampling import SANDWICHES
from robreg.kernels.jit import Ints

# statsmodels' names, and the entries of cov_kwds that each needs.
_KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["bootstrap", *SANDWICHES], ()),
    "cluster": ("groups",),
    "HAC": ("maxlags",),
    "hac-groupsum": ("time", "maxlags"),
}
_EXAMPLES = {
    "groups": "labels or a column's name",
    "time": "periods or a column's name",
    "maxlags": "a number of lags",
}
_NEAREST = {
    "nonrobust": "the default, which does not need equal error variances",
    "hac-panel": "cov_type='cluster', cov_kwds={'groups': 'unit'}",
}


def first_plan(sample: Sample, rng: options.Seed, cov_type: str, cov_kwds: Any) -> Plan:
    """Return the plan that the options of ``fit`` ask for."""
    if isinstance(cov_type, str) and cov_type in _NEAREST:
        raise ValueError(f"There is no cov_type={cov_type!r}. The nearest is {_NEAREST[cov_type]}.")
    keywords = _KEYWORDS[options.choice("cov_type", cov_type, list(_KEYWORDS))]
    plan = Plan(seed=options.seed(rng), groups=None)
    if not keywords:
        if cov_kwds:
            raise ValueError(
                "cov_kwds goes with cov_type='cluster', 'HAC' or 'hac-groupsum'. Pass that too."
            )
        return replace(plan, sandwich=cov_type if cov_type in SANDWICHES else None)
    if not isinstance(cov_kwds, Mapping) or set(cov_kwds) != set(keywords):
        entries = ", ".join(f"{keyword!r}: {_EXAMPLES[keyword]}" for keyword in keywords)
        raise ValueError(f"cov_type={cov_type!r} needs cov_kwds={{{entries}}}, and no other key.")
    if "groups" in keywords:
        return regrouped(plan, sample, cov_kwds["groups"], None)
    length, what = sample.nobs, "rows"
    if "time" in keywords:
        periods = _periods(sample, cov_kwds["time"])
        plan = replace(plan, groups=periods, clustered=True)
        length, what = periods.max() + 1, "periods"
    lags = options.count("maxlags", cov_kwds["maxlags"], 0)
    if lags >= length // 2:
        raise ValueError(f"maxlags must be below {length // 2}, half the {what}; got {lags}.")
    # Blocks from a random offset weight the lags as Bartlett's kernel does.
    return replace(plan, block_length=lags + 1)


def _periods(sample: Sample, time: Any) -> Ints:
    """Return each row's place, (n,), among the sorted periods."""
    try:
        ways = sample.cluster_ways(time)
    except DataError as error:
        raise DataError(str(error).replace("groups", "time")) from None
    if ways.shape[1] > 1:
        raise DataError(f"time must be one column; got {ways.shape[1]}.")
    return np.ascontiguousarray(ways[:, 0])


def regrouped(plan: Plan, sample: Sample, groups: Any, block_length: int | None) -> Plan:
    """Return a plan with other clusters or blocks."""
    block_length = options.optional_count("block_length", block_length)
    if groups is not None and block_length is not None:
        raise ValueError("Give groups or block_length, not both.")
    plan = replace(plan, sandwich=None, block_length=block_length, clustered=block_length is None)
    if block_length is not None:
        return replace(plan, groups=None, crossed=None)
    fewest, *others = sorted(np.ascontiguousarray(sample.cluster_ways(groups).T), key=np.max)
    crossed = np.column_stack(others) if others else None
    return replace(plan, groups=fewest, crossed=crossed)
