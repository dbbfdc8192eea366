"""A model's own copy of its data, with the labels that came off it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from robreg.core.records import per_row
from robreg.data.design import Design
from robreg.data.frames import Frame, as_table, is_boolean, own_index, row_name, to_factor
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


@dataclass(kw_only=True)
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
        codes of those columns that are not in `x`.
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
    def mass(self) -> Floats:
        """The sampling weights, (n,), which are 1 if there are none."""
        return np.ones(self.nobs) if self.sample_weight is None else self.sample_weight

    @property
    def classes(self) -> pd.Index | None:
        """The levels of a categorical response."""
        return next((variable.levels for variable in self.endog.variables.values()), None)

    @property
    def _used(self) -> Flags:
        return np.ones(self.given, dtype=bool) if self.kept is None else self.kept

    @property
    def _labels_given(self) -> pd.Index:
        return pd.RangeIndex(self.given) if self.index is None else self.index

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the rows used."""
        return self._labels_given.copy() if self.kept is None else self._labels_given[self.kept]

    def with_response(self, position: int) -> Sample:
        """Return the sample with only one of its responses."""
        one = slice(position, position + 1)
        endog = Design(
            width=1, prefix="y", labels=self.endog.index[one], by_name=self.endog.by_name
        )
        return replace(self, endog=endog, y=None if self.y is None else self.y[:, one])

    def only(self, rows: Flags) -> Sample:
        """Return the sample with some of its rows, and the others counted as missing."""
        some = Sample(**vars(self))  # every refit comes here, and `replace` is slower
        some.x = self.x.compress(rows, axis=0)
        some.y = self.y.compress(rows, axis=0)
        some.nobs, some.kept = len(some.x), rows.copy()
        some.dropped += self.nobs - some.nobs
        if self.kept is not None:
            some.kept = self.kept.copy()
            some.kept[self.kept] = rows
        if variables := self.exog.variables:
            some.exog = replace(
                self.exog, variables={k: it.only(rows) for k, it in variables.items()}
            )
        if self.effect_codes is not None:
            some.effect_codes = self.effect_codes.T.compress(rows, axis=1).T
        if self.sample_weight is not None:
            some.sample_weight = self.sample_weight[rows] / self.sample_weight[rows].mean()
        return some

    def align(self, data: Any, argument: str) -> Any:
        """Return the rows used of a table that has a row for each row given, or each row used."""
        return align(data, argument, self.index, self._used)

    def kept_by_user(self, keep: Any) -> Flags:
        """Return which of the rows used, (n,), a caller's ``keep=`` selects. None selects none.

        `keep` is a mask, or row labels as ``.loc`` takes them; for arrays, positions.
        """
        if keep is None:
            return np.zeros(self.nobs, dtype=bool)
        if len(getattr(keep, "shape", ())) > 1:
            raise DataError(f"keep must be a mask or labels of rows; got the shape {keep.shape}.")
        index = self._labels_given
        one_label = not is_list_like(keep) or (isinstance(keep, tuple) and index.nlevels > 1)
        values = pd.Series([keep] if one_label else list(keep), dtype=object)
        dummy = len(values) in (self.nobs, self.given) and values.dropna().isin([0, 1]).all()
        if dummy or is_boolean(values):
            mask = np.ravel(self.align(values.array if own_index(keep) is None else keep, "keep"))
            if (gaps := pd.isna(mask)).any():
                where = row_name(self.row_labels, gaps.argmax())
                raise DataError(f"keep is missing in {where}. Make it True or False.")
            return mask.astype(bool)
        chosen = np.zeros(self.given, dtype=bool)
        for label in values:
            try:
                chosen[index.get_loc(label)] = True
            except (KeyError, TypeError, pd.errors.InvalidIndexError):
                raise DataError(
                    f"keep names {label!r}, which is not the label of a row. Give labels from "
                    "the data's index, or a mask such as data['treated'] == 1."
                ) from None
        return chosen[self._used]

    def cluster_ways(self, groups: Any) -> Ints:
        """Return codes 0, 1, ... for the rows used in each way of clustering, (n, k).

        `groups` is a column's name, labels, a list of either, or a table of labels.
        """
        ways = []
        for way in groups if self._lists_ways(groups) else [groups]:
            labels = self._column(way) if np.isscalar(way) else way
            for name, column in pd.DataFrame(self.align(labels, "groups")).items():
                what = f"groups {name!r}" if isinstance(name, str) else "groups"
                factor = to_factor(column)
                if (gaps := factor.isna()).any():
                    where = row_name(self.row_labels, gaps.argmax())
                    raise DataError(f"{what} is missing in {where}. Fill it in, or drop the row.")
                ways.append(pd.factorize(factor.codes, sort=True)[0])
                if not ways[-1].any():
                    raise DataError(f"{what} has one cluster only; clustering needs at least 2.")
        if not ways:
            raise DataError("groups has no columns.")
        return np.column_stack(ways)

    def _lists_ways(self, groups: Any) -> bool:
        """Return whether `groups` lists names or columns, and is not itself a list of labels."""
        if not isinstance(groups, list | tuple) or len(groups) >= self.nobs:
            return False
        names = {way for way in groups if isinstance(way, str)}
        columns = [way for way in groups if np.ndim(way) == 1 and len(way) >= self.nobs]
        return len(names) + len(columns) == len(groups)

    def _column(self, name: Any) -> Any:
        """Return a column of the rows given, or else a level of their index."""
        if isinstance(self.table, dict) and str(name) in self.exog.names:
            return self.x[:, self.exog.names.index(str(name))]
        frame = Frame(pd.DataFrame(self.table, self.index), "data")
        if self.table is None and name not in frame:
            raise DataError(
                f"groups={name!r} names a column, but the model has no table to find it in. "
                "Pass the labels themselves, or use from_formula."
            )
        return pd.DataFrame(frame.column(name)).set_axis(self._labels_given)


def align(data: Any, argument: str, index: pd.Index | None, kept: Flags) -> Any:
    """Return the rows `kept` of a table that has a row for each row given, or for each row kept.

    If both it and the rows given have an `index`, they are matched by label.
    """
    table = as_table(data, argument)
    labels = own_index(data)
    if labels is None or index is None or labels.equals(index):
        if len(table) in (kept.sum(), len(kept)):
            return table if len(table) == kept.sum() else table[kept]
        before = "" if kept.all() else f" ({len(kept)} before dropping)"
        raise DataError(
            f"{argument} has {len(table)} rows and the data have {kept.sum()}{before}. Give it "
            "one for each observation."
        )
    wanted = index[kept]
    if labels.equals(wanted):
        return table
    if labels.is_unique and wanted.is_unique and wanted.isin(labels).all():
        return table.reindex(wanted)
    raise DataError(
        f"The index of {argument} disagrees with that of the data. Align them, or pass an array "
        "to pair rows by position."
    )
