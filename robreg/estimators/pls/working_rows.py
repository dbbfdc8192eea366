"""The samples of rows that the refinement of RSIMPLS works on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from robreg.estimators.core.columns import Columns
from robreg.estimators.core.geometry import evenly
from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.core.row_space import REACH, Cloud, find_cloud, lengths_of, middle, span_of
from robreg.estimators.pca.robpca import NEGLIGIBLE
from robreg.estimators.pls.simpls import residual_metric
from robreg.estimators.pls.tied_columns import Ties, find_ties
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.kernels.projection import FARTHEST

# The search looks at this many rows, or five for each column; the rest are judged by its result.
_SEARCHED_ROWS = 2500
_MOST_COPIES = 0.1
_LEAK = 0.01


@dataclass(frozen=True, kw_only=True)
class WorkingRows:
    """Some rows, in working units.

    Attributes
    ----------
    z : ndarray, (m, r)
    y : ndarray, (m, q)
    y_spread : ndarray, (q,)
    two_valued : bool
        Whether the responses are all class indicators.
    metric : ndarray, (r,)
        1 for the coordinates that count in an orthogonal distance, else 0.
    excess : ndarray, (m,)
        What wild values in tied columns add to it.
    floor : float
        The least that a typical orthogonal distance is taken to be.
    ranks : ndarray of int, (m,)
        Equal for identical rows, and otherwise consecutive.
    """

    z: Floats
    y: Floats
    y_spread: Floats
    two_valued: bool
    metric: Floats
    excess: Floats
    floor: float
    ranks: Ints

    def residual_metric(self, residuals: Floats) -> tuple[Floats, int]:
        """Return what standardises `residuals`, (m, q), and their rank."""
        if self.two_valued:  # however rare a class, belonging to it is no gross error
            return np.diag(2 / self.y_spread), len(self.y_spread)
        return residual_metric(residuals, self.y_spread)


@dataclass(frozen=True, kw_only=True)
class ArrangedRows:
    """All the rows, from which samples are taken.

    Attributes
    ----------
    x : ndarray, (n, p)
    standard : ndarray, (n, q)
        The responses that vary, each robustly standardised.
    y_scale : ndarray, (q,)
    order, ranks : ndarray of int, (n,)
        As from `canonical_order`. A row's place is its position in this order.
    """

    x: Floats
    standard: Floats
    y_scale: Floats
    two_valued: bool
    cloud: Cloud
    ties: Ties
    order: Ints
    ranks: Ints

    @classmethod
    def of(cls, x: Floats, y: Floats, responses: Columns, scales: Floats | None) -> ArrangedRows:
        """Describe `x`, (n, p), with columns divided by `scales`, and `y`, (n, q)."""
        cloud, standard, order, ranks = arrange(x, y, responses, scales)
        ends = (standard == standard.min(axis=0)) | (standard == standard.max(axis=0))
        return cls(
            x=x,
            standard=standard,
            y_scale=responses.scale[~responses.constant],
            two_valued=bool(ends.all()),
            cloud=cloud,
            ties=find_ties(x, order[np.flatnonzero(np.diff(ranks, prepend=-1))]),
            order=order,
            ranks=ranks,
        )

    def identical_majority(self) -> Flags | None:
        """Return which rows are copies of one row, (n,), if more than half are."""
        rows = np.empty(len(self.order), dtype=bool)
        rows[self.order] = self.ranks == self.ranks[len(rows) // 2]
        return rows if 2 * np.count_nonzero(rows) > len(rows) else None

    def searched(self, h: int) -> Ints:
        """Return the places of the rows to search.

        Many copies of one row, or of one response, would shrink every scale to zero, so those
        are thinned. But `h` equal responses are an exact fit.
        """
        n, p = self.x.shape
        most = min(max(int(_MOST_COPIES * n), 4), n)
        wanted = np.concatenate([np.ones(most, bool), self.ranks[most:] != self.ranks[:-most]])
        common = np.flatnonzero(wanted & (lengths_of(self.standard)[self.order] == 0))
        others = int(np.count_nonzero(wanted)) - len(common)
        if n - h < others < len(common):
            wanted[common] = False
            wanted[common[evenly(len(common), others // 2)]] = True
        places = np.flatnonzero(wanted)
        return places[evenly(len(places), max(_SEARCHED_ROWS, 5 * p))]

    def sample(self, places: Ints, further: Ints | None = None) -> WorkingRows:
        """Return the rows at `places`, followed by those at any `further` ones."""
        x, tied, searched = self.x, self.ties.columns, len(places)
        if further is not None:
            places = np.concatenate([places, further])
        rows = self.order[places]
        cloud, levels = self.cloud, x[rows[:, None], tied]
        metric = np.ones(x.shape[1])
        metric[tied] = 0.0
        if x.shape[1] <= len(rows):
            z = cloud.gather(x, rows)
        else:
            z = span_of(replace(cloud, factor=cloud.factor * metric), x, rows).coordinates
            metric = np.repeat([1.0, 0.0], [z.shape[1], len(tied)])
            steps = (levels - cloud.center[tied]).clip(-FARTHEST, FARTHEST) * cloud.factor[tied]
            z = np.ascontiguousarray(np.hstack([z, steps.clip(-REACH, REACH)]))
        floor = NEGLIGIBLE
        if len(tied):
            # Where the components span the other columns, their distances are a leak from these.
            floor = max(floor, _LEAK * middle(np.sqrt(z[:searched] ** 2 @ metric)))
        y_spread = self.y_scale / self.y_scale.max()
        return WorkingRows(
            z=z,
            y=self.standard[rows] * y_spread,
            y_spread=y_spread,
            two_valued=self.two_valued,
            metric=metric,
            excess=np.minimum(self.ties.excess(levels, cloud.factor), REACH),
            floor=floor,
            ranks=np.cumsum(np.diff(self.ranks[places], prepend=-1) != 0),
        )


def arrange(
    x: Floats, y: Floats, responses: Columns, scales: Floats | None
) -> tuple[Cloud, Floats, Ints, Ints]:
    """Return the cloud of `x`, the varying responses standardised, and `canonical_order`'s two."""
    cloud = find_cloud(x, scales)
    standard = responses.standardise(y, ~responses.constant).T.clip(-REACH, REACH)
    return cloud, standard, *canonical_order(cloud.lengths + lengths_of(standard) / np.e, x, y)
