"""Tables of any kind as pandas, and their columns as numbers or as factors."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Flags, Floats
from robreg.options import suggestion

NUMERIC = "biuf"  # the kinds of dtype that hold real numbers
_NUMBERS = "integer floating mixed-integer-float decimal boolean empty".split()
_TEXT = "string mixed mixed-integer bytes".split()

_UNNAMED = re.compile(r"Unnamed: \d+")  # pandas' name for a column of a file that has no heading
_SEPARATOR_OR_CURRENCY = "[.,'\u2019\\s%$€£¥()\u2212]|-$"
_BOUND_OR_UNIT = r"^[<>~≤≥]|\D{1,8}$"
# Not before a digit, as in 1.5, and no signs, as in A+ or C#: those tell levels apart.
_PUNCTUATION = re.compile(r"[.,;:](?!\d)")
_IF_FACTOR = "If it is a factor as it stands, use astype('category') or C()."

_MOST_CODES = 10
_FEW_LEVELS = 20
_LEVELS_EXAMINED = 1000


def as_table(data: Any, argument: str) -> Any:
    """Return labelled data as a DataFrame or Series, and the rest as an array of 1 or 2 axes."""
    try:
        table = _convert(data)
    except ValueError as error:
        raise DataError(
            f"{argument} is not a table: its rows or columns differ in length ({error})."
        ) from None
    if table.ndim not in (1, 2):
        got = f"the shape {table.shape}" if table.ndim else type(data).__name__
        hint = "".join(f" Use its {it}()." for it in ("toarray", "collect") if hasattr(data, it))
        raise DataError(
            f"{argument} must be an array or table of 1 or 2 dimensions; got {got}.{hint}"
        )
    return table


def _convert(data: Any) -> Any:
    match data:
        case np.ma.MaskedArray():
            return np.ma.filled(
                data.astype(float if data.dtype.kind in NUMERIC else object), np.nan
            )
        case np.ndarray():
            return pd.DataFrame(data) if data.dtype.names else np.asarray(data)
        case pd.DataFrame() | pd.Series():
            return data
        case pd.Index() | pd.api.extensions.ExtensionArray():
            return pd.Series(data)
        case Mapping() if any(map(np.ndim, data.values())):
            return pd.DataFrame({name: _as_column(value) for name, value in data.items()})
        case Mapping():
            return pd.DataFrame([dict(data)])
        case [Mapping(), *_]:
            return pd.DataFrame(data)
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "shape"):
        if len(data.shape) == 1:
            return _from_polars(data)
        return pd.DataFrame({column.name: _from_polars(column) for column in data})
    if library == "pyarrow":
        return data.to_pandas()
    array = np.asarray(data)
    # NumPy turns the numbers of a mixed list into text.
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
    return data.index if isinstance(data, (pd.DataFrame, pd.Series)) else None


def row_name(index: pd.Index | None, position: Any) -> str:
    """Return how a message refers to a row."""
    if index is None:
        return f"row {position}"
    (label,) = index[[position]].tolist()
    name = f"row {label!r}" if isinstance(label, str) else f"row {label}"
    return name if index.is_unique else f"{name} (position {position})"


def check_same_rows(first: tuple[str, Any], second: tuple[str, Any]) -> None:
    """Raise unless two named tables have as many rows and, if both are pandas, the same index."""
    name, data = first
    other_name, other = second
    if len(data) != len(other):
        raise DataError(
            f"{name} has {len(data)} rows and {other_name} has {len(other)}. Give them the same "
            "rows, one for each observation."
        )
    if own_index(data) is None or own_index(other) is None or data.index.equals(other.index):
        return
    for position, (label, other_label) in enumerate(zip(data.index, other.index, strict=True)):
        if repr(label) != repr(other_label):
            raise DataError(
                f"The indexes of {name} and {other_name} disagree, first at position {position} "
                f"({label!r} and {other_label!r}). Align them, or pass arrays to pair rows by "
                "position."
            )


class Frame:
    """The variables that a formula can name: columns, then index levels, then those in `scope`.

    Names are matched as text, whatever their type. Messages call the table `argument`.
    """

    def __init__(
        self, data: pd.DataFrame, argument: str, scope: Mapping[str, Any] | None = None
    ) -> None:
        self.data = data
        self.argument = argument
        self.scope = scope or {}
        self.index = data.index
        self.dtypes = data.dtypes.to_numpy()

    @cached_property
    def labels(self) -> list[Any]:
        """The labels of the columns."""
        return self.data.columns.tolist()

    @cached_property
    def _exact(self) -> dict[str, tuple[int, ...]]:
        return _places(map(str, self.labels))

    @cached_property
    def _loose(self) -> dict[str, tuple[int, ...]]:
        return _places(map(_canonical, self.labels))

    def find(self, name: object) -> tuple[int, ...]:
        """Return the positions of the columns that have this name, or else one just like it."""
        return self._exact.get(str(name)) or self._loose.get(_canonical(name), ())

    def has(self, name: object) -> bool:
        """Return whether the table itself has this variable."""
        return bool(self.find(name)) or name in self.index.names

    def __contains__(self, name: Any) -> bool:
        value: Any = self.scope.get(name)
        is_array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | list)
        return self.has(name) or (is_array and np.shape(value)[:1] == self.index.shape)

    def positions(self, names: list[Any]) -> list[int]:
        """Return where the named columns are. Each must be there once."""
        if names == self.labels and self.data.columns.is_unique:
            return list(range(len(names)))
        found = list(map(self.find, names))
        if not all(found):
            absent = [name for name in names if not self.find(name)]
            headings = list(map(str, self.labels))
            remedy = "add or rename what is missing"
            if len(headings) == 1 and re.search(r"[;\t|,]", headings[0]):
                remedy = "if they come from a file, read it with the right sep="
            elif any(map(_UNNAMED.fullmatch, headings[1:])):
                remedy = "if their file has lines above its headings, read it with header="
            hint = suggestion(absent[0], set(headings) - set(map(str, names)))
            raise DataError(
                f"{self.argument} has no column {listing(absent)}.{hint} Its columns are "
                f"{listing(self.labels)}: {remedy}."
            )
        if sum(map(len, found)) > len(found):
            repeated = list({name: None for name in names if self.find(name)[1:]})
            raise DataError(
                f"{self.argument} has more than one column named {listing(repeated)}. Rename or "
                "drop the duplicates."
            )
        return [position for (position,) in found]

    def select(self, labels: pd.Index) -> Floats:
        """Return the `numbers` of the columns with these distinct labels."""
        columns = self.data.columns
        if columns.equals(labels):
            return self.numbers()
        if columns.is_unique and columns.dtype == labels.dtype and columns.nlevels == 1:
            positions = columns.get_indexer(labels).tolist()  # far quicker than matching as text
            if -1 not in positions:
                return self.numbers(positions)
        return self.numbers(self.positions(labels.tolist()))

    def all_but(self, names: list[Any]) -> list[Any]:
        """Return the other columns' labels, less the empty ones that stray separators make."""
        taken = {position for name in names for position in self.find(name)}
        return [
            label
            for position, label in enumerate(self.labels)
            if position not in taken
            and not (_UNNAMED.fullmatch(str(label)) and self.column(label).isna().all())
        ]

    def column(self, name: Any) -> Any:
        """Return a variable as a Series or, if it is a matrix, as an array or DataFrame."""
        if name in self and not self.find(name):
            if name in self.index.names:
                return pd.Series(self.index.get_level_values(name))
            check_same_rows((name, self.scope[name]), (self.argument, self.data))
            return as_table(self.scope[name], name)
        column = self.data.iloc[:, self.positions([name])[0]]
        if str(column.dtype).startswith("dictionary<"):  # Arrow's factors
            return column.array.__arrow_array__().to_pandas()
        if column.dtype == object and len(column):  # it may hold a matrix, a row in each cell
            if all(type(row) is dict for row in column):
                return pd.DataFrame(column.tolist())
            if isinstance(column.iloc[0], np.ndarray) and len(set(map(np.shape, column))) == 1:
                return np.stack(column.tolist())
        return column

    def numbers(self, positions: list[int] | None = None) -> Floats:
        """Return a private, C-contiguous copy of some columns, or all, which have to be numeric."""
        part, dtypes = self.data, self.dtypes
        if positions is not None and positions != list(range(len(dtypes))):
            part = part.take(positions, axis=1)
            dtypes = dtypes[positions]
        distinct = set(dtypes)
        if all(dtype.kind in NUMERIC for dtype in distinct):
            nullable = not all(isinstance(dtype, np.dtype) for dtype in distinct)
            gap = np.nan if nullable else pd.api.extensions.no_default  # a value costs a copy
            return np.array(part.to_numpy(float, na_value=gap), order="C")
        columns = [
            read_numbers(column, f"Column {name!r} of {self.argument}", self.index)
            for name, column in part.items()
        ]
        return np.array(columns).T.copy()


def _places(names: Iterable[str]) -> dict[str, tuple[int, ...]]:
    places: dict[str, tuple[int, ...]] = {}
    for position, name in enumerate(names):
        places[name] = (*places.get(name, ()), position)
    return places


def _canonical(label: object) -> str:
    """Return a name without the differences that cannot be seen, or that a file adds."""
    name = unicodedata.normalize("NFKC", str(label)).strip()
    return name.removesuffix(".0") if name[:-2].isdigit() else name


def missing_rows(values: Any) -> Flags:
    """Return which rows of a column or matrix have a missing value."""
    absent: Any = np.asarray(pd.isna(values))
    return absent.any(axis=1) if absent.ndim == 2 else absent


def holds_numbers(column: pd.Series) -> bool:
    """Return whether a column holds only real numbers, booleans and missing values."""
    if column.dtype.kind in NUMERIC:
        return True
    return column.dtype != "category" and (infer_dtype(column) in _NUMBERS or column.isna().all())


def holds_text(column: Any) -> bool:
    """Return whether a column holds only text and missing values."""
    return infer_dtype(column) == "string"


def is_boolean(column: pd.Series) -> bool:
    """Return whether a column holds only booleans and missing values."""
    return column.dtype.kind == "b" or infer_dtype(column) == "boolean"


def read_numbers(column: pd.Series, what: str = "", index: pd.Index | None = None) -> Floats:
    """Return a column that has to be numeric, (n,), with NaN for what is missing.

    Messages call it `what`, and its rows by `index`.
    """
    if column.dtype.kind in "mMc" and column.notna().any():
        raise _wrong_kind(what, column.dtype)
    if column.dtype.kind not in NUMERIC:
        column = column.astype(object).where(column.notna(), np.nan)
    if not holds_numbers(column):
        raise DataError(
            f"{what} must be numeric, but holds text such as {_first_text(column, index)}. "
            "Convert it with pandas.to_numeric, or leave it out."
        )
    return column.to_numpy(float, na_value=np.nan)


def to_factor(column: pd.Series) -> pd.Categorical:
    """Return any column as a factor. Text loses its padding, and blank text is missing."""
    if column.dtype == "category":
        return column.array
    # pandas compares an array of nothing but Python strings only up to any NUL: hence the None,
    # and the dict.
    objects = isinstance(column.array, pd.arrays.NumpyExtensionArray) and column.dtype.kind == "O"
    codes, seen = pd.factorize(np.r_[column, None] if objects else column)
    codes = codes[: len(column)]
    found = seen.tolist()
    labels = pd.Index(found, tupleize_cols=False)
    if labels.inferred_type in _TEXT:
        texts = [(it.decode() if isinstance(it, bytes) else str(it)).strip() for it in found]
        levels = sorted(filter(None, dict.fromkeys(texts)))
        places = {"": -1} | dict(zip(levels, itertools.count()))
        return pd.Categorical.from_codes(np.take([*map(places.get, texts), -1], codes), levels)
    if labels.dtype.kind == "f" and np.all((abs(labels) < 2**53) & (labels == np.round(labels))):
        labels = labels.astype(np.int64)  # a missing value must not rename 1 to 1.0
    return pd.Categorical(labels).take(codes, allow_fill=True)


def read_factor(column: pd.Series, what: str, index: pd.Index) -> pd.Categorical:
    """Return a column that is not numeric as a factor, if it plainly is one."""
    if column.dtype == "category":
        return column.array
    kind = infer_dtype(column)
    if column.dtype.kind in "mMc" or not (kind in _TEXT or isinstance(column.dtype, pd.ArrowDtype)):
        raise _wrong_kind(what, kind)
    try:
        factor = to_factor(column)
    except TypeError:
        raise _wrong_kind(what, "nested") from None
    check_not_numbers(column, factor, what, index)
    levels, rows = factor.categories, column.count()
    if len(levels) > max(_FEW_LEVELS, rows / 2):
        raise DataError(
            f"{what} is text with {len(levels)} different values in {rows} rows, such as "
            f"{levels[0]!r}. Leave it out, make it the index, or convert it to numbers. "
            f"{_IF_FACTOR}"
        )
    check_spelling(levels, what)
    return factor


def check_not_numbers(
    column: pd.Series, factor: pd.Categorical, what: str, index: pd.Index
) -> None:
    """Raise if a column of text, read as `factor`, looks like numbers that were not parsed."""
    step = len(factor.categories) // _LEVELS_EXAMINED + 1
    levels = list(map(str, factor.categories[::step]))
    codes = len(levels) <= _MOST_CODES and all(re.fullmatch(r"\d{1,4}", it) for it in levels)
    if codes and column.count() == factor.notna().sum():
        return  # with no blank among them, no parser leaves these as text: they are labels
    if len(levels) > _FEW_LEVELS:
        levels = [re.sub(_BOUND_OR_UNIT, "", level) for level in levels]
    digits = [re.sub(_SEPARATOR_OR_CURRENCY, "", level) for level in levels]
    if pd.notna(pd.to_numeric(digits, errors="coerce")).mean() >= 0.5:
        raise DataError(
            f"{what} looks like numbers read as text, such as {_first_text(column, index)}. "
            "Read the file with the right decimal=, thousands= and na_values=, or convert the "
            f"column with pandas.to_numeric. {_IF_FACTOR}"
        )


def check_spelling(levels: pd.Index, what: str) -> None:
    """Raise if two labels look like spellings of one."""
    labels = levels.tolist()
    lines = "\n".join([str(label).replace("\n", " ") for label in labels])  # one pass is quicker
    lines = _PUNCTUATION.sub("", unicodedata.normalize("NFKC", lines)).casefold()
    spellings: dict[str, Any] = {}
    for level, line in zip(labels, lines.split("\n"), strict=False):
        text = " ".join(line.split())
        visible = text if text.isprintable() else "".join(filter(str.isprintable, text))
        if (other := spellings.setdefault(visible, level)) != level:
            raise DataError(
                f"{what} has the levels {other!r} and {level!r}, which differ only in case, "
                f"spacing, punctuation or encoding. Spell them alike. {_IF_FACTOR}"
            )


def _first_text(column: pd.Series, index: pd.Index | None) -> str:
    """Return the first value that is no number, or else the first value, and its row."""
    values = column.tolist()
    unparsed = pd.isna(pd.to_numeric(list(map(str, values)), errors="coerce"))
    position = np.argmax(column.notna() * (1 + unparsed))
    return f"{values[position]!r} in {row_name(index, position)}"


def _wrong_kind(what: str, kind: object) -> DataError:
    return DataError(
        f"{what} holds {kind} values, which are neither real numbers nor labels. Convert it to "
        "numbers, make it a factor with astype('category'), or leave it out."
    )
