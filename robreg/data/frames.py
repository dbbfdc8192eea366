"""Tables and arrays of any kind, brought to one form."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from robreg.data.column_values import read_numbers
from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.options import suggestion

Tabular: TypeAlias = pd.DataFrame | pd.Series | np.ndarray

_HEADINGS_EXAMINED = 8
_UNNAMED = re.compile(r"Unnamed: \d+")  # what pandas calls a column of a file that has no heading
_UNMATERIALISED = ("_matrix", "_array", "LazyFrame")


def as_table(data: Any, argument: str) -> Tabular:
    """Return labelled data as pandas, and the rest as an array of one or two dimensions."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if type(data) is not np.ndarray or data.dtype.names:
        try:
            data = _convert(data)
        except ValueError as error:
            raise DataError(
                f"{argument} is not a table: its rows or columns differ in length ({error})."
            ) from None
    if isinstance(data, np.ndarray) and data.ndim not in (1, 2):
        got = type(data.item()).__name__ if data.ndim == 0 else f"the shape {data.shape}"
        hint = " Call its toarray() or collect()." if got.endswith(_UNMATERIALISED) else ""
        raise DataError(
            f"{argument} must be an array or table of 1 or 2 dimensions; got {got}.{hint}"
        )
    return data


def _convert(data: Any) -> Tabular:
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    if library == "polars" and hasattr(data, "to_numpy"):
        return _from_polars(data)
    if library == "pyarrow":
        return data.to_pandas()
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data)
    if isinstance(data, Mapping):
        if all(np.ndim(value) == 0 for value in data.values()):
            return pd.DataFrame([dict(data)])
        return pd.DataFrame({name: _as_column(value) for name, value in data.items()})
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return pd.DataFrame(list(data))
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(
            data.astype(np.float64 if data.dtype.kind in "biuf" else object), np.nan
        )
    array = np.asarray(data)
    if array.dtype.names:
        return pd.DataFrame(array)
    # NumPy would turn the numbers of a mixed list into text.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _as_column(value: Any) -> object:
    """Return a matrix as one column that has a row in each cell. `Frame.column` undoes this."""
    if isinstance(value, pd.DataFrame):
        return pd.Series(value.to_dict("records"), value.index)
    return list(np.asarray(value)) if np.ndim(value) == 2 else value


def _from_polars(column: Any) -> pd.Series:
    # The conversions of polars and of narwhals need pyarrow, which polars users may not have.
    values = column.to_list() if column.dtype.is_nested() else column.to_numpy()
    kind = type(column.dtype).__name__
    if kind in ("Enum", "Categorical"):
        levels = column.dtype.categories.to_list() if kind == "Enum" else None
        values = pd.Categorical(values, levels)
    elif column.dtype.is_integer() and column.null_count():
        values = pd.array(column.to_list())
    return pd.Series(values, name=column.name or None)


def own_index(data: Any) -> pd.Index | None:
    """Return the row labels of the caller's object, if it has any."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def check_same_rows(first: tuple[str, Any], second: tuple[str, Any]) -> None:
    """Raise unless two named tables have as many rows and, if both are pandas, the same index."""
    (name, data), (other_name, other) = first, second
    if len(data) != len(other):
        raise DataError(
            f"{name} has {len(data)} rows and {other_name} has {len(other)}. Give them the same "
            "rows, one for each observation."
        )
    index, other_index = own_index(data), own_index(other)
    if index is None or other_index is None or index.equals(other_index):
        return
    for position, (label, other_label) in enumerate(zip(index, other_index, strict=True)):
        if repr(label) != repr(other_label):
            raise DataError(
                f"The indexes of {name} and {other_name} disagree, first at position {position} "
                f"({label!r} and {other_label!r}). Align them, or pass arrays to pair rows by "
                "position."
            )


def align(
    data: Any, argument: str, index: pd.Index | None, kept: Flags | None, given: int
) -> Tabular:
    """Return the rows kept of a table that has a row for each row given, or for each row kept.

    If both it and the rows given have an `index`, they are matched by label.
    """
    table, labels = as_table(data, argument), own_index(data)
    used = given if kept is None else int(kept.sum())
    if labels is not None and index is not None:
        if not labels.equals(index):
            wanted = index if kept is None else index[kept]
            if labels.equals(wanted):
                return table
            if labels.is_unique and wanted.is_unique and wanted.isin(labels).all():
                return pd.DataFrame(table).loc[wanted]
            raise DataError(
                f"The index of {argument} disagrees with that of the data. Align them, or pass "
                "an array to pair rows by position."
            )
    elif len(table) == used:
        return table
    elif len(table) != given:
        before = f" ({given} before dropping)" if given > used else ""
        raise DataError(
            f"{argument} has {len(table)} rows and the data have {used}{before}. Give it one for "
            "each observation."
        )
    return table if kept is None else table[kept]


def is_numeric(dtype: object) -> bool:
    """Return whether NumPy alone can cast this dtype to float64."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


class Frame:
    """A DataFrame whose columns are found by name, whatever type the names have.

    Parameters
    ----------
    data : DataFrame
    argument : str
        How messages refer to it.
    """

    def __init__(self, data: pd.DataFrame, argument: str) -> None:
        self.data = data
        self.argument = argument
        self.index = data.index
        self.outside: dict[str, Any] = {}  # index levels, and the caller's variables for each row
        self._places: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.outside or bool(self._find(name))

    def identity(self, name: str) -> int | str:
        """Return what all spellings of a column's name share: its position."""
        places = self._find(name)
        return places[0] if len(places) == 1 else name

    def describe(self, name: object) -> str:
        """Return how a message refers to a column."""
        return f"Column {name!r} of {self.argument}"

    def positions(self, names: Sequence[object] | pd.Index) -> Ints:
        """Return where the named columns are."""
        columns = self.data.columns
        if isinstance(names, pd.Index) and columns.equals(names) and columns.is_unique:
            return np.arange(len(names))
        names = names.tolist() if isinstance(names, pd.Index) else names
        found = [self._find(name) for name in names]
        absent = [name for name, places in zip(names, found, strict=True) if not places]
        if absent:
            hint = suggestion(absent[0], set(map(str, columns)) - set(map(str, names)))
            raise DataError(
                f"{self.argument} has no column {listing(absent)}.{hint} Its columns are "
                f"{listing(columns.tolist())}: {_remedy(columns)}."
            )
        repeated = [name for name, places in zip(names, found, strict=True) if len(places) > 1]
        if repeated:
            raise DataError(
                f"{self.argument} has more than one column named "
                f"{listing(list(dict.fromkeys(repeated)))}. Rename or drop the duplicates."
            )
        return np.array([places[0] for places in found], dtype=np.int64)

    def column(self, name: object) -> Tabular:
        """Return one column, or one of the `outside` variables."""
        if str(name) in self.outside:
            return self.outside[str(name)]
        column = self.data.iloc[:, int(self.positions([name])[0])]
        if column.dtype.name.startswith("dictionary<"):  # Arrow's factors
            return column.array.__arrow_array__().to_pandas().set_axis(column.index)
        if column.dtype == object and len(column):  # it may hold a matrix, a row in each cell
            if isinstance(column.iloc[0], dict) and all(type(row) is dict for row in column):
                return pd.DataFrame(column.tolist())
            if isinstance(column.iloc[0], np.ndarray) and len(set(map(np.shape, column))) == 1:
                return np.stack(column.tolist())
        return column

    def adopt(self, name: str, scope: Mapping[str, Any]) -> bool:
        """Return whether `name` is data: a column, an index level or a caller's column."""
        self.adopt_levels([name])
        value: Any = scope.get(name)
        per_row = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | list)
        if name not in self and per_row and np.shape(value)[:1] == (len(self),):
            check_same_rows((name, value), (self.argument, self.data))
            value = np.asarray(value) if isinstance(value, list) and np.ndim(value) > 1 else value
            self.outside[name] = value if np.ndim(value) > 1 else pd.Series(value)
        return name in self

    def adopt_levels(self, names: Iterable[Any]) -> None:
        """Let those of the names that are levels of the index, and no columns, serve as columns."""
        for name in names:
            if name in self.index.names and name not in self:
                level = self.index.get_level_values(self.index.names.index(name))
                self.outside[str(name)] = pd.Series(level)

    def numbers(self, positions: Ints | None = None) -> Floats:
        """Return a private, C-contiguous copy of some columns, or all, which have to be numeric."""
        part = self.data
        if positions is not None and not np.array_equal(positions, np.arange(part.shape[1])):
            part = part.iloc[:, _as_slice(positions)]
        dtypes = set(part.dtypes.to_numpy())
        if all(map(is_numeric, dtypes)):
            return np.array(part.to_numpy(dtype=np.float64), order="C")
        if all(dtype.kind in "biuf" for dtype in dtypes):
            return np.array(part.to_numpy(dtype=np.float64, na_value=np.nan), order="C")
        matrix = np.empty(part.shape, order="F")
        for place, (name, column) in enumerate(part.items()):
            matrix[:, place] = read_numbers(column, self.describe(name), self.index)
        return np.ascontiguousarray(matrix)

    def _find(self, name: object) -> list[int]:
        if not self._places:
            for position, label in enumerate(self.data.columns.tolist()):
                self._places.setdefault(str(label), []).append(position)
        if str(name) in self._places:
            return self._places[str(name)]
        if not self._loose:
            for spelling, positions in self._places.items():
                self._loose.setdefault(_canonical(spelling), []).extend(positions)
        return self._loose.get(_canonical(str(name)), [])


def stray_columns(table: pd.DataFrame, names: Iterable[object], argument: str) -> list[str]:
    """Return those of the columns named that a spreadsheet's stray separators made.

    They have neither a heading nor values. One that looks like a saved index is an error.
    """
    empty = []
    for name in names:
        if not (isinstance(name, str) and _UNNAMED.fullmatch(name)):
            continue
        if table[name].isna().all(axis=None):
            empty.append(name)
        elif name == "Unnamed: 0":
            raise DataError(
                f"Column {name!r} of {argument} had no heading, so looks like a saved index. "
                "Read the file with index_col=0, or drop or rename the column."
            )
    return empty


def _remedy(columns: pd.Index) -> str:
    names = [str(label) for label in columns[:_HEADINGS_EXAMINED]]
    if len(names) == 1 and re.search(r"[;\t|,]", names[0]):
        return "if they come from a file, read it with the right sep="
    if any(map(_UNNAMED.fullmatch, names[1:])):
        return "if they come from a file with lines above its headings, read it with header="
    return "add or rename what is missing"


def _canonical(name: str) -> str:
    """Return a name without the differences that cannot be seen, or that a file adds."""
    name = unicodedata.normalize("NFKC", name).strip()
    return name.removesuffix(".0") if name[:-2].isdigit() else name


def _as_slice(positions: Ints) -> Ints | slice:
    """Return a run of positions as a slice, which pandas can take without a copy."""
    run = len(positions) > 0 and bool(np.all(np.diff(positions) == 1))
    return slice(int(positions[0]), int(positions[-1]) + 1) if run else positions
