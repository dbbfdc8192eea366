"""A model's own copy of its data, with the labels that came off it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from robreg.core.records import per_row
from robreg.data.column_values import is_boolean, row_name, to_factor, used_levels
from robreg.data.design import Design
from robreg.data.frames import Frame, Tabular, align, own_index
from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats, Ints


@dataclass(frozen=True)
class Needs:
    """What a model asks of its data, and what more it can take.

    Attributes
    ----------
    name : str
    response : bool
    inverse : bool
        Whether it is an inverse regression: one response, which may be labels or booleans, and
        no intercept.
    classes : bool
        Whether the response may be labels.
    absorbs : bool
        Whether it takes ``y ~ x | firm``.
    optional_intercept : bool
        Whether it takes ``y ~ 1`` and ``y ~ x - 1``.
    drops_collinear : bool
        Whether columns that earlier ones determine are left out for it.
    imputes : bool
        Whether it takes ``missing="impute"``.
    """

    name: str
    response: bool = True
    inverse: bool = False
    _: KW_ONLY
    classes: bool = False
    absorbs: bool = False
    optional_intercept: bool = False
    drops_collinear: bool = False
    imputes: bool = False


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The rows that a model is fitted to.

    Attributes
    ----------
    x : ndarray, (n, p)
    y : ndarray, (n, q)
        Class codes for a categorical response. Without columns if there is no response.
    exog, endog : Design
    nobs : int
    dropped, zero_weight, singletons : int
        The rows left out for a missing value, for a sampling weight of 0, and for being alone
        in a level of an absorbed effect.
    labelled : bool
        Whether results carry labels.
    formula : str or None
    kept : ndarray of bool, or None
        Which of the rows given are used. None if all.
    index : Index or None
        The labels of the rows given.
    table : DataFrame, dict or None
        The rows given, with any columns that may be named as clusters. Once saved, only the
        codes of those columns.
    intercept : bool
        False after ``- 1`` in a regression, and with absorbed effects, which hold it.
    weighted : bool
    sample_weight : ndarray, (n,), or None
        Positive, with mean 1. None if they are all equal.
    effect_codes : ndarray of int, (n, ways), or None
        Each row's level of each of ``exog.effects``.
    """

    x: Floats = per_row()
    y: Floats = per_row()
    exog: Design
    endog: Design
    nobs: int
    dropped: int
    labelled: bool
    formula: str | None
    kept: Flags | None = per_row()
    index: pd.Index | None = per_row()
    table: pd.DataFrame | dict[str, np.ndarray] | None = per_row()
    zero_weight: int = 0
    singletons: int = 0
    intercept: bool = True
    weighted: bool = False
    sample_weight: Floats | None = field(default=None, repr=False, metadata={"per_row": True})
    effect_codes: Ints | None = field(default=None, repr=False, metadata={"per_row": True})

    @property
    def given(self) -> int:
        """The number of rows given."""
        return self.nobs + self.dropped + self.zero_weight + self.singletons

    @property
    def classes(self) -> pd.Index | None:
        """The levels of a categorical response."""
        return next((variable.levels for variable in self.endog.variables.values()), None)

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the rows used."""
        index = pd.RangeIndex(self.given) if self.index is None else self.index
        return index.copy() if self.kept is None else index[self.kept]

    def with_response(self, position: int) -> Sample:
        """Return the sample with only one of its responses."""
        one = slice(position, position + 1)
        labels, by_name = self.endog.index[one], self.endog.by_name
        endog = Design(width=1, prefix="y", labels=labels, by_name=by_name)
        return replace(self, endog=endog, y=None if self.y is None else self.y[:, one])

    def only(self, rows: Flags) -> Sample:
        """Return the sample with some of its rows, and the others counted as missing."""
        kept = np.ones(self.given, dtype=bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)] = rows
        count, weights = int(rows.sum()), self.sample_weight
        variables = {name: it.only(rows) for name, it in self.exog.variables.items()}
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            exog=replace(self.exog, variables=variables),
            effect_codes=None if self.effect_codes is None else self.effect_codes[rows],
            nobs=count,
            dropped=self.dropped + self.nobs - count,
            kept=kept,
            sample_weight=None if weights is None else weights[rows] / weights[rows].mean(),
        )

    def align(self, data: Any, argument: str) -> Tabular:
        """Return the rows used of a table that has a row for each row given, or each row used."""
        return align(data, argument, self.index, self.kept, self.given)

    def kept_by_user(self, keep: Any) -> Flags:
        """Return which of the rows used, (n,), a caller's ``keep=`` selects. None selects none.

        `keep` is a mask, or row labels as ``.loc`` takes them; for arrays, positions.
        """
        if keep is None:
            return np.zeros(self.nobs, dtype=bool)
        if np.ndim(np.asarray(keep, dtype=object)) > 1 and not isinstance(keep, list):
            raise DataError(
                f"keep must be a mask or labels of rows; got the shape {np.shape(keep)}."
            )
        one_label = not is_list_like(keep) or (
            isinstance(keep, tuple) and isinstance(self.index, pd.MultiIndex)
        )
        values = pd.Series([keep] if one_label else list(keep), dtype=object)
        dummy = len(values) in (self.nobs, self.given) and values.dropna().isin([0, 1]).all()
        if dummy or is_boolean(values):
            mask = np.ravel(
                self.align(values.to_numpy() if own_index(keep) is None else keep, "keep")
            )
            if (gaps := pd.isna(mask)).any():
                where = row_name(self.row_labels, int(gaps.argmax()))
                raise DataError(f"keep is missing in {where}. Make it True or False.")
            return mask.astype(bool)
        index = pd.RangeIndex(self.given) if self.index is None else self.index
        chosen = np.zeros(self.given, dtype=bool)
        for label in values:
            try:
                chosen[index.get_loc(label)] = True
            except (KeyError, TypeError, pd.errors.InvalidIndexError):
                raise DataError(
                    f"keep names {label!r}, which is not the label of a row. Give labels from "
                    "the data's index, or a mask such as data['treated'] == 1."
                ) from None
        return chosen if self.kept is None else chosen[self.kept]

    def cluster_ways(self, groups: Any) -> Ints:
        """Return codes 0, 1, ... for the rows used in each way of clustering, (n, k).

        `groups` is a column's name, labels, a list of either, or a table of labels.
        """
        ways = []
        for way in groups if self._lists_ways(groups) else [groups]:
            labels = self.align(self._column(way) if np.isscalar(way) else way, "groups")
            for name, column in pd.DataFrame(labels).items():
                named = np.isscalar(way) or isinstance(way, pd.DataFrame)
                what = f"groups {way if np.isscalar(way) else name!r}" if named else "groups"
                codes, levels = used_levels(to_factor(column))
                if codes.min() < 0:
                    where = row_name(self.row_labels, int(codes.argmin()))
                    raise DataError(f"{what} is missing in {where}. Fill it in, or drop the row.")
                if len(levels) < 2:
                    raise DataError(f"{what} has one cluster only; clustering needs at least 2.")
                ways.append(codes)
        if not ways:
            raise DataError("groups has no columns.")
        return np.column_stack(ways)

    def _lists_ways(self, groups: Any) -> bool:
        """Return whether `groups` lists names or columns, and is not itself a list of labels."""
        if not isinstance(groups, list | tuple) or len(groups) >= self.nobs:
            return False
        names = [way for way in groups if isinstance(way, str)]
        columns = [way for way in groups if np.ndim(way) == 1 and len(way) >= self.nobs]
        return len(set(names)) + len(columns) == len(groups)

    def _column(self, name: Any) -> Tabular:
        """Return a column of the rows given, or else a level of their index."""
        frame = Frame(pd.DataFrame(self.table, self.index), "data")
        frame.adopt_levels([name])
        if self.table is None and name not in frame:
            raise DataError(
                f"groups={name!r} names a column, but the model has no table to find it in. "
                "Pass the labels themselves, or use from_formula."
            )
        column = frame.column(name)
        return getattr(column, "array", column)
