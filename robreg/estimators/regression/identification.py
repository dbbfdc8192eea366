"""How many absorbed effects are free, and which sums of them are estimable."""

from __future__ import annotations

import numpy as np

from robreg.estimators.regression.absorbed import Levels
from robreg.kernels.jit import Floats, Ints


def rank_of_dummies(levels: Levels) -> int:
    """Return the rank of the dummies of all levels, which span the constant.

    Two ways lose one dimension for each connected set of their levels (Abowd, Creecy and
    Kramarz, 2002). Each way loses the most that it loses to any one larger way. That is exact for
    two ways and for nested ones, and otherwise errs upward. Levels without rows do not count.
    """
    sizes = [int(np.count_nonzero(np.bincount(way))) for way in levels.codes]
    ways = levels.codes[np.argsort(sizes)[::-1]]
    redundant = [
        max(_connected_sets(way, larger, int(levels.edges[-1])) for larger in ways[:position])
        for position, way in enumerate(ways[1:], 1)
    ]
    return sum(sizes) - sum(redundant)


def _connected_sets(first: Ints, second: Ints, count: int) -> int:
    """Count the sets of levels that rows link, each row having a level in either way."""
    from scipy.sparse import csgraph, csr_array

    links = csr_array((np.ones(len(first)), (first, second)), shape=(count, count))
    labels = csgraph.connected_components(links, directed=False)[1]
    return int(np.count_nonzero(np.bincount(labels[first])))


def null_effects(levels: Levels) -> Floats:
    """Return random effects, (levels,), whose sum is zero in every row.

    Adding them to a fit's effects changes no fitted value. So a new combination of levels is
    estimable only if they sum to zero there too and, as they are random, then almost surely.
    """
    effects = np.random.default_rng(0).normal(size=levels.edges[-1])
    sums = levels.total(effects)
    return np.asarray(effects - levels.demean(sums[None], np.ones(len(sums)))[1][0])
