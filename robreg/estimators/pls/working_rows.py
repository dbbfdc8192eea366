"""The rows as robust PLS works on them: in canonical order, and sampled if they are many."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robreg.estimators.core import geometry
from robreg.estimators.core.columns import Columns, summarise_columns
from robreg.estimators.core.geometry import evenly
from robreg.estimators.core.row_order import canonical_order
from robreg.estimators.core.row_space import (
    REACH,
    Cloud,
    Span,
    find_cloud,
    lengths_of,
    project,
    span_of,
)
from robreg.estimators.outliers.gaps import Fences
from robreg.estimators.outliers.loss import make_loss
from robreg.estimators.pls.constants import PLS_RULE
from robreg.estimators.pls.held_out import RowProducts
from robreg.estimators.pls.mixture import Mixture
from robreg.estimators.pls.replicates import fold_units
from robreg.estimators.pls.trials import ROUNDING, Judge, Trial
from robreg.kernels.jit import Flags, Floats, Ints

# The search looks at about this many cells, in so many rows; its fit judges the other rows.
_SEARCHED_CELLS = 500_000
_SEARCHED_ROWS = (1000, 2500)
# Folds hold about this many rows in all, so that small samples lose little to each.
_ROWS_IN_FOLDS = 2000
_FOLDS = (5, 20)
_ROWS_PER_COLUMN = 5
_MOST_COPIES = 0.1


@dataclass(frozen=True)
class OrderedRows:
    """All the rows. A row's place is its position in the canonical order.

    Attributes
    ----------
    x : ndarray, (n, p)
    cloud : Cloud
    standard : ndarray, (q, n)
        The responses that vary, each robustly standardised, by place.
    order, ranks : ndarray of int, (n,)
        As from `canonical_order`.
    """

    x: Floats
    cloud: Cloud
    standard: Floats
    order: Ints
    ranks: Ints

    @classmethod
    def of(cls, x: Floats, y: Floats, responses: Columns, scales: Floats | None) -> OrderedRows:
        """Describe `x`, (n, p), with columns divided by `scales`, and `y`, (n, q)."""
        cloud = find_cloud(x, scales)
        standard = responses.standardise(y, ~responses.constant).clip(-REACH, REACH)
        order, ranks = canonical_order(cloud.lengths + lengths_of(standard.T) / np.e, x, y)
        return cls(x, cloud, standard.take(order, axis=1), order, ranks)

    def searched(self) -> Ints:
        """Return the places of the rows to search. Copies of one row may not shrink the scale."""
        (n, p), ranks = self.x.shape, self.ranks
        most = min(max(int(_MOST_COPIES * n), 4), n)
        places = np.flatnonzero(np.append(np.ones(most, bool), ranks[most:] != ranks[:-most]))
        return places[evenly(len(places), int(np.clip(_SEARCHED_CELLS // p, *_SEARCHED_ROWS)))]

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, given by place, in the order of the data."""
        out = np.empty_like(values)
        out[self.order] = values
        return out


class SearchedRows:
    """The rows of `table` at some `places`, ready for trials.

    Attributes
    ----------
    rows : ndarray of int, (m,)
        Their positions in the data.
    span : Span
    products : RowProducts
    y : ndarray, (q, m)
    folds : ndarray of int, (m,)
    """

    def __init__(
        self, table: OrderedRows, places: Ints, groups: Ints | None, gram: Floats | None = None
    ) -> None:
        self.table, self.places, self.groups = table, places, groups
        self.rows = rows = table.order[places]
        self.span: Span = span_of(table.cloud, table.x, rows)
        self.products = RowProducts(self.span.coordinates, gram)
        self.y = table.standard.take(places, axis=1)
        # Too few groups would leave too little in each fit.
        enough = groups is not None and len(np.unique(groups[rows])) >= _FOLDS[0]
        declared = groups[rows] if groups is not None and enough else None
        units = fold_units(self.products, self.y.T, table.ranks[places], declared)
        self.folds = units % int(np.clip(_ROWS_IN_FOLDS // len(rows), *_FOLDS))

    def joined_by(self, places: Ints) -> SearchedRows:
        """Return these rows and those at further `places`."""
        table, joined = self.table, np.union1d(self.places, places)
        gram = self.products.among(self.places.searchsorted(joined).clip(max=len(self.places) - 1))
        if gram is not None:  # only the new rows' products are unknown
            z, new = table.cloud.gather(table.x, table.order[joined]), joined.searchsorted(places)
            gram[new] = z[new] @ z.T
            gram[:, new] = gram[new].T
        return SearchedRows(table, joined, self.groups, gram)

    def judge(self, response: int, most: int) -> Judge:
        """Return the judge of one response, for up to `most` components."""
        (m, r), y = self.products.z.shape, self.y[response]
        summary = summarise_columns(y[:, None])
        common, blur = y == summary[2, 0], Fences.of(summary, m).blur[0]
        measured = blur > 0 and len(np.unique(y)) > 2 and not self._has_dummies
        return Judge(
            products=self.products,
            y=y,
            folds=self.folds,
            most=max(min(most, m // 2, r), 1),
            blur=blur,
            parts=(common, ~common) if measured else (),
            loss=make_loss(1).beside_mass_point(y),
        )

    @cached_property
    def _has_dummies(self) -> bool:
        """Whether the rows are a table, not spectra, and some column has just two values."""
        if not self.products.is_tall:
            return False
        x = self.table.x[self.rows]
        return bool(np.ptp(x[:, _two_valued(x)], axis=0).any())

    def everywhere(self, rows: Flags | bool) -> Flags:
        """Return `rows`, (m,), among all the places, (n,)."""
        out = np.zeros(len(self.table.order), dtype=bool)
        out[self.places] = rows
        return out

    def leveraged(self, kept: Flags, out: Flags) -> Flags:
        """Return which of the places that are `out` lie far from the `kept` ones in all of x.

        A few components can miss a rare level, but where the rows are many, their covariance
        cannot.
        """
        table, z, found = self.table, self.products.z, np.zeros_like(out)
        if out.any() and _ROWS_PER_COLUMN * table.x.shape[1] <= len(z):
            white = geometry.whitening(np.ascontiguousarray(z.T), kept[self.places], ROUNDING)
            others = np.ascontiguousarray(table.cloud.gather(table.x, table.order[out]).T)
            found[out] = geometry.squared_distances(others, white) > PLS_RULE.far**2 * len(others)
        return found

    def other_levels(self, usual: Flags, rows: Flags) -> Flags:
        """Return those of `rows`, (m,), whose dummies leave a hyperplane of the `usual` rows'.

        They have another level of a factor, and are no stranger for that.
        """
        if not rows.any() or _ROWS_PER_COLUMN * self.table.x.shape[1] > len(rows):
            return np.zeros_like(rows)
        x = self.table.x[self.rows]
        low, dummies = x[usual].min(axis=0), _two_valued(x[usual])
        z = (x != low)[:, dummies] - (x[usual] != low)[:, dummies].mean(axis=0)
        squares, axes = np.linalg.eigh(z[usual].T @ z[usual])
        return rows & (np.abs(z @ axes[:, squares < ROUNDING]) > ROUNDING).any(axis=1)

    def extended(
        self, trial: Trial, response: int, mixture: Mixture, sound: Flags
    ) -> tuple[Trial, Flags]:
        """Return a trial and the rows that its `mixture` finds `sound`, for all the places, (n,).

        The fit to the trial's kept rows predicts those that are not here.
        """
        table, cloud = self.table, self.table.cloud
        if len(self.places) == len(table.order):
            return trial, sound
        parts = trial.components()
        basis, to_scores = np.linalg.qr(parts.rotations[0, : parts.n_used].T)
        vectors = self.span.expand(np.vstack([parts.x_mean, basis.T]))
        center, axes = cloud.center + vectors[0] / cloud.factor, vectors[1:]
        along, away = project(
            table.x, center, axes * cloud.factor, axes / cloud.factor, cloud.factor
        )
        scores = along.clip(-(REACH**2), REACH**2, out=along) @ to_scores
        fitted = parts.y_mean[0, 0] + scores @ parts.y_loadings[0, : parts.n_used, 0]
        y = table.standard[response]
        residuals = y - fitted[table.order]
        distances = np.array([lengths_of(scores), away.clip(max=REACH)]).take(table.order, 1) ** 2
        whole = Trial.of(trial.judge, self.everywhere(trial.kept), trial.k, y, residuals, distances)
        agree = mixture.agreeing(whole, whole.kept) & ~whole.apart
        agree[self.places] = sound
        return whole, agree


def _two_valued(x: Floats) -> Flags:
    """Return which columns of `x`, (m, p), have at most two values."""
    return np.asarray(((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0))
