"""Which rows inform absorbed effects, how many effects are free, and which sums are estimable."""

from __future__ import annotations

import numpy as np

from robreg.estimators.regression.absorbed import Levels
from robreg.kernels.jit import Flags, Floats, Ints


def not_singletons(codes: Ints) -> Flags:
    """Return the rows of `codes`, (n, ways), that stay once no row is left alone in a level."""
    ways = np.ascontiguousarray(codes.T)
    stay = np.ones(ways.shape[1], dtype=bool)
    counts = [np.bincount(codes) for codes in ways]
    # Once a level has one row left, the sum of its rows' positions is that row.
    sums = [np.bincount(codes, np.arange(len(stay))).astype(np.int64) for codes in ways]
    alone = [total[count == 1] for count, total in zip(counts, sums, strict=True)]
    while len(rows := np.unique(np.concatenate(alone))):
        stay[rows], alone = False, []
        for levels, count, total in zip(ways[:, rows], counts, sums, strict=True):
            np.subtract.at(count, levels, 1)
            np.subtract.at(total, levels, rows)
            alone.append(total[levels[count[levels] == 1]])
    return stay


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


def null_effects(levels: Levels) -> tuple[Floats, ...]:
    """Return random effects for each way, (L,), whose sum is zero in every row.

    Adding them to a fit's effects changes no fitted value. So a new combination of levels is
    estimable only if they sum to zero there too and, as they are random, then almost surely.
    """
    effects = np.random.default_rng(0).normal(size=levels.edges[-1])
    sums = levels.total(effects)
    effects -= levels.demean(sums[None], np.ones(len(sums)))[1][0]
    return tuple(np.split(effects, levels.edges[1:-1]))


def are_estimable(codes: Ints, null: tuple[Floats, ...]) -> Flags:
    """Return which new rows, (m, ways), have known levels over which `null_effects` sum to 0."""
    sums = sum(effects[codes[:, way]] for way, effects in enumerate(null))
    return np.asarray((codes >= 0).all(axis=1) & (np.abs(sums) < 1e-6))
