"""Reading one column of any dtype as numbers or as a factor."""

from __future__ import annotations

import re
import unicodedata
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from robreg.exceptions import DataError
from robreg.kernels.jit import Flags, Floats, Ints

# A numeric variable is (n, k) with NaN where it is missing.
Values: TypeAlias = "Floats | pd.Categorical"

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEXT_KINDS = {"string", "mixed", "mixed-integer", "bytes"}

_ORNAMENTS = "[.,'\u2019\\s%$€£¥()\u2212]|-$"  # separators, currencies, and other minus signs
_BOUND_OR_UNIT = r"^[<>~≤≥]|\D{1,8}$"
# Not before a digit, as in 1.5, and no signs, as in A+ or C#: those tell levels apart.
_PUNCTUATION = re.compile(r"[.,;:](?!\d)")

_AS_IT_IS = "If it is a factor as it stands, use astype('category') or C()."

_MOST_CODES = 10
_FEW_LEVELS = 20
_LEVELS_EXAMINED = 1000


def row_name(index: pd.Index | None, position: int) -> str:
    """Return how a message refers to a row."""
    if index is None:
        return f"row {position}"
    label = index[position : position + 1].tolist()[0]
    name = f"row {label!r}" if isinstance(label, str) else f"row {label}"
    return name if index.is_unique else f"{name} (position {position})"


def missing_rows(values: Any) -> Flags:
    """Return which rows of a column or matrix have a missing value."""
    absent = np.asarray(pd.isna(values))
    return np.asarray(absent.any(axis=1) if absent.ndim == 2 else absent)


def used_levels(factor: pd.Categorical) -> tuple[Ints, pd.Index]:
    """Return a factor's codes, with -1 for a gap, and its levels, less those that no row has."""
    used = np.bincount(factor.codes + np.int64(1), minlength=len(factor.categories) + 1)[1:] > 0
    return np.append(np.cumsum(used) - 1, -1)[factor.codes], factor.categories[used]


def holds_numbers(column: pd.Series) -> bool:
    """Return whether a column holds only real numbers, booleans and missing values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "biuf":
        return True
    return infer_dtype(column) in _NUMBER_KINDS or bool(column.isna().all())


def is_boolean(column: pd.Series) -> bool:
    """Return whether a column holds only booleans and missing values."""
    return bool(column.dtype.kind == "b" or infer_dtype(column) == "boolean")


def to_floats(column: pd.Series) -> Floats:
    """Return a column of numbers as float64, (n,), with NaN for what is missing."""
    if column.dtype.kind not in "biuf":
        column = column.astype(object).where(column.notna(), np.nan)
    return np.asarray(column.to_numpy(dtype=np.float64, na_value=np.nan))


def to_factor(column: pd.Series) -> pd.Categorical:
    """Return any column as a factor. Text loses its padding, and blank text is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Categorical(column)
    codes, seen = pd.factorize(column)
    labels = pd.Index(seen.tolist(), tupleize_cols=False)
    if infer_dtype(labels) in _TEXT_KINDS:
        labels = pd.Index([_text(label) or None for label in labels], dtype=object)
    elif labels.dtype.kind == "f" and np.all((abs(labels) < 2**53) & (labels == np.round(labels))):
        labels = labels.astype(np.int64)  # a missing value must not rename 1 to 1.0
    return pd.Categorical(labels).take(codes, allow_fill=True)


def read_column(column: pd.Series, what: str, index: pd.Index | None) -> Values:
    """Return a column as numbers or as a factor, whichever it plainly is.

    Parameters
    ----------
    column : Series
    what : str
        How messages refer to it.
    index : Index or None
        The labels of its rows.
    """
    if holds_numbers(column):
        return to_floats(column)[:, None]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return to_factor(column)
    kind = infer_dtype(column)
    if kind not in _TEXT_KINDS and not isinstance(column.dtype, pd.ArrowDtype):
        raise _wrong_kind(what, kind)
    if column.dtype.kind in "mMc":
        raise _wrong_kind(what, str(column.dtype))
    try:
        factor = to_factor(column)
    except TypeError:
        raise _wrong_kind(what, "nested") from None
    check_not_numbers(column, factor, what, index)
    levels, rows = factor.categories, int((factor.codes >= 0).sum())
    if len(levels) > max(_FEW_LEVELS, rows / 2):
        raise DataError(
            f"{what} is text with {len(levels)} different values in {rows} rows, such as "
            f"{levels[0]!r}. Leave it out, make it the index, or convert it to numbers. {_AS_IT_IS}"
        )
    check_spelling(levels, what)
    return factor


def read_numbers(column: pd.Series, what: str, index: pd.Index | None) -> Floats:
    """Return a column that has to be numeric, (n,)."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if holds_numbers(column):
        return to_floats(column)
    if column.dtype.kind in "mMc":
        raise _wrong_kind(what, str(column.dtype))
    raise DataError(
        f"{what} must be numeric, but holds text such as {_culprit(column, index)}. "
        "Convert it with pandas.to_numeric, or leave it out."
    )


def check_not_numbers(
    column: pd.Series, factor: pd.Categorical, what: str, index: pd.Index | None
) -> None:
    """Raise if a column of text, read as `factor`, looks like numbers that were not parsed."""
    step = len(factor.categories) // _LEVELS_EXAMINED + 1
    levels = pd.Series(list(map(str, factor.categories[::step])), dtype=object)
    codes = len(levels) <= _MOST_CODES and levels.str.fullmatch(r"\d{1,4}").all()
    if codes and column[factor.isna()].isna().all():
        return  # with no blank among them, no parser leaves these as text: they are labels
    if len(levels) > _FEW_LEVELS:
        levels = levels.str.replace(_BOUND_OR_UNIT, "", regex=True)
    digits = levels.str.replace(_ORNAMENTS, "", regex=True)
    if pd.to_numeric(digits, errors="coerce").notna().mean() >= 0.5:
        raise DataError(
            f"{what} looks like numbers read as text, such as {_culprit(column, index)}. "
            "Read the file with the right decimal=, thousands= and na_values=, or convert the "
            "column with pandas.to_numeric. If it is a factor, use astype('category') or C()."
        )


def check_spelling(levels: pd.Index, what: str) -> None:
    """Raise if two labels look like spellings of one."""
    spellings: dict[str, Any] = {}
    for level in levels.tolist():
        text = _PUNCTUATION.sub("", unicodedata.normalize("NFKC", str(level))).casefold()
        text = " ".join(text.split())
        visible = text if text.isprintable() else "".join(filter(str.isprintable, text))
        other = spellings.setdefault(visible, level)
        if other != level:
            raise DataError(
                f"{what} has the levels {other!r} and {level!r}, which differ only in case, "
                f"spacing, punctuation or encoding. Spell them alike. {_AS_IT_IS}"
            )


def _culprit(column: pd.Series, index: pd.Index | None) -> str:
    """Return the first value that is no number, or else the first value, and its row."""
    present = column.notna().to_numpy()
    unparsed = present & pd.isna(pd.to_numeric(list(map(str, column)), errors="coerce"))
    position = int((unparsed if unparsed.any() else present).argmax())
    return f"{column.iloc[[position]].tolist()[0]!r} in {row_name(index, position)}"


def _text(label: object) -> str:
    return (label.decode() if isinstance(label, bytes) else str(label)).strip()


def _wrong_kind(what: str, kind: str) -> DataError:
    return DataError(
        f"{what} holds {kind} values, which are neither real numbers nor labels. Convert it to "
        "numbers, make it a factor with astype('category'), or leave it out."
    )
