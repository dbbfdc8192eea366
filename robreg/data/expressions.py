"""The Python expressions in a formula, evaluated alike on training rows and on new ones."""

from __future__ import annotations

import ast
import builtins
import copy
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robreg.data import column_values
from robreg.data.column_values import Values
from robreg.data.frames import Frame, check_same_rows
from robreg.data.user_objects import Unavailable, unpack
from robreg.exceptions import DataError, RobregWarning
from robreg.kernels.jit import Flags

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")

# Elsewhere a missing input makes a missing output, even where NumPy would say NaN > 0 is False.
_HANDLES_MISSING = re.compile(
    r"\b(fillna|[fb]fill|interpolate|combine_first|nan_to_num|(is|not)(na|nan|null)|isfinite"
    r"|lag|shift)\("
)

_ROWS_RETRIED = 50


@dataclass(frozen=True)
class Marked:
    """What ``C(...)`` returns: a column that is a factor, and how to code it."""

    data: Any
    contrasts: Any = None
    levels: Any = None


@dataclass(frozen=True)
class Outcome:
    """An evaluated expression: its values, the names of its columns, and any contrasts."""

    values: Values
    fields: tuple[str, ...] = ()
    contrasts: Any = None
    boolean: bool = False


@dataclass(frozen=True, kw_only=True)
class Expression:
    """An expression, with all that it took from the training data and from the caller.

    Attributes
    ----------
    text : str
    inputs : tuple of str
        The columns it reads.
    context : dict
        The caller's functions and constants that it uses.
    state : dict
        By the number of the call: what a stateful transform learnt, such as a spline's knots,
        or the value of a summary such as ``x.mean()``.
    rowwise : bool
        False if a row's value depends on the other rows in a way that `state` does not fix.
    """

    text: str
    inputs: tuple[str, ...]
    context: dict[str, Any]
    state: dict[str, Any]
    rowwise: bool = True

    def evaluate(self, frame: Frame) -> Values:
        """Return the values for new rows."""
        if not self.rowwise:
            raise DataError(
                f"The value of {self.text} in one row depends on the other rows, so new data "
                "would not be treated as the training data were. Use center(), scale() or fixed "
                "constants in the formula, or compute the column beforehand."
            )
        context = {name: unpack(value) for name, value in self.context.items()}
        for name, value in context.items():
            if isinstance(value, Unavailable):
                raise DataError(
                    f"The formula uses {name!r}, which {value.reason}. Supply it with "
                    f"robreg.load(path, context={{{name!r}: {name}}})."
                )
        parsed = _Parsed(self.text, self.inputs.__contains__)
        data = {name: _tidy(frame.column(name)) for name in self.inputs}
        ready = replace(self, context=context, state=unpack(self.state))
        return _run(ready, parsed, data, frame, learning=False).values


def names_in(text: str, frame: Frame) -> list[str]:
    """Return the columns of `frame` that an expression reads."""
    return [name for name in _Parsed(text, frame.__contains__).values if name in frame]


def adopt(name: str, frame: Frame, scope: Mapping[str, Any]) -> bool:
    """Return whether `name` is data: a column, or a caller's variable with a value per row."""
    value: Any = scope.get(name)
    per_row = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | list)
    if name not in frame and per_row and np.shape(value)[:1] == (len(frame),):
        check_same_rows((name, value), (frame.argument, frame.data))
        frame.outside[name] = value if np.ndim(value) > 1 else pd.Series(value)
    return name in frame


def learn(text: str, frame: Frame, scope: Mapping[str, Any]) -> tuple[Expression, Outcome]:
    """Evaluate an expression on the training rows, with the caller's names in `scope`."""
    parsed = _Parsed(text, frame.__contains__)
    inputs = tuple(name for name in parsed.values if adopt(name, frame, scope))
    context = {}
    for name in (*(name for name in parsed.values if name not in inputs), *parsed.functions):
        if name in scope and _overrides(name, scope[name], called=name in parsed.functions):
            mutable = isinstance(scope[name], list | dict | set | np.ndarray | pd.Series)
            context[name] = copy.copy(scope[name]) if mutable else scope[name]
        elif name not in _library() and not hasattr(builtins, name):
            if name in parsed.functions:
                raise DataError(f"The formula calls {name!r}, which is not defined or imported.")
            frame.positions([name])
    expression = Expression(text=text, inputs=inputs, context=context, state={})
    data = {name: _tidy(frame.column(name)) for name in inputs}
    outcome = _run(expression, parsed, data, frame, learning=True)
    return replace(expression, rowwise=_is_rowwise(expression, parsed, data, outcome)), outcome


def _library() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    return {**TRANSFORMS, "C": Marked, "exp10": lambda x: 10.0**x}


def _overrides(name: str, value: Any, *, called: bool) -> bool:
    """Return whether the caller's object is meant, and not formulaic's of the same name."""
    library = str(getattr(value, "__module__", "")).partition(".")[0]
    if name in _library() and (value is _library()[name] or library in ("patsy", "formulaic")):
        return False
    return callable(value) or not called


class _Parsed(ast.NodeTransformer):
    """An expression compiled so that its names and its calls pass through our hands."""

    def __init__(self, text: str, is_column: Callable[[str], bool]) -> None:
        self.values: dict[str, str] = {}  # from each name to its identifier in the code
        self.functions: dict[str, str] = {}
        self._is_column = is_column
        self._quoted: dict[str, str] = {}
        self._calls = 0
        self._depth = 0
        tree = ast.parse(_QUOTED.sub(self._unquote, text).strip(), mode="eval")
        self._bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.code = compile(ast.fix_missing_locations(self.visit(tree)), "<formula>", "eval")

    def _unquote(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        identifier = f"_quoted{len(self._quoted)}"
        self._quoted[identifier] = match[2]
        return f" {identifier} "

    def _value(self, name: str) -> ast.Name:
        return ast.Name(self.values.setdefault(name, f"_value{len(self.values)}"), ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return node if node.id in self._bound else self._value(self._quoted.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)  # such as Sepal.Length
        return self._value(dotted) if self._is_column(dotted) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, node.func = node.func, ast.Constant(None)
        name = function.id if isinstance(function, ast.Name) else None
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._value(str(node.args[0].value))
        self.generic_visit(node)
        if name is None or name in self._bound:
            node.func = self.visit(function)
        else:
            node.func = ast.Name(self.functions.setdefault(name, f"_call_{name}"), ast.Load())
        if not self._depth:
            self._calls += 1
            number = ast.Constant(str(self._calls))
            node.func = ast.Call(ast.Name("_remember", ast.Load()), [number, node.func], [])
        return node

    def _visit_repeated(self, node: ast.AST) -> ast.AST:
        self._depth += 1  # a call in here runs many times, so has no one value to remember
        self.generic_visit(node)
        self._depth -= 1
        return node

    visit_Lambda = visit_ListComp = visit_GeneratorExp = _visit_repeated
    visit_SetComp = visit_DictComp = _visit_repeated


def _tidy(column: Any) -> Any:
    """Return a column in a dtype on which arithmetic neither overflows nor meets pd.NA."""
    if isinstance(column, np.ndarray):
        return column
    column = column.reset_index(drop=True)
    if isinstance(column, pd.DataFrame):
        return column
    if column_values.is_boolean(column) and not column.hasnans:
        return column.astype(bool)
    if column_values.holds_numbers(column):
        floats = pd.Series(column_values.to_floats(column), name=column.name, copy=False)
        identifiers = column.dtype.kind in "iu" and floats.abs().max() >= 2**53
        return column if identifiers else floats
    if pd.api.types.infer_dtype(column) == "string":
        return pd.Series(
            np.asarray(column_values.to_factor(column), dtype=object), name=column.name
        )
    return column


def _remembering(state: dict[str, Any], learning: bool) -> Callable[[str, Any], Any]:
    def remember(number: str, function: Any) -> Any:
        def summary(*args: Any, **kwargs: Any) -> Any:
            if number in state:
                return state[number]
            result = function(*args, **kwargs)
            if learning and isinstance(result, int | float | np.number | pd.Timestamp):
                state[number] = result
            return result

        def transform(data: Any, *args: Any, **kwargs: Any) -> Any:
            if learning:
                state[number] = {}
                known = ~_missing(data)
                complete = data if known.all() else data[known]
                result = function(complete, *args, _state=state[number], **kwargs)
                if known.all():
                    return result
            return function(data, *args, _state=copy.deepcopy(state[number]), **kwargs)

        return transform if getattr(function, "__is_stateful_transform__", False) else summary

    return remember


def _missing(data: Any) -> Flags:
    absent = np.asarray(pd.isna(data))
    return np.asarray(absent.any(axis=1) if absent.ndim == 2 else absent)


def _compute(expression: Expression, parsed: _Parsed, data: dict[str, Any], learning: bool) -> Any:
    known = {**vars(builtins), **_library(), **expression.context}
    names: dict[str, Any] = {"_remember": _remembering(expression.state, learning)}
    names |= {code: known[name] for name, code in parsed.functions.items()}
    for name, code in parsed.values.items():
        # A copy, since the caller's function may work in place.
        names[code] = data[name].copy() if name in data else known[name]
    return eval(parsed.code, names)


def _run(
    expression: Expression, parsed: _Parsed, data: dict[str, Any], frame: Frame, *, learning: bool
) -> Outcome:
    text = expression.text
    undefined: list[str] = []
    try:
        with np.errstate(all="ignore", invalid="call", call=lambda kind, _: undefined.append(kind)):
            result = _compute(expression, parsed, data, learning)
    except Exception as error:
        for name, column in data.items():
            if isinstance(column, pd.Series) and column.dtype.kind == "O":
                what = frame.describe(name)
                column_values.check_not_numbers(column_values.to_factor(column), what, frame.index)
        raise DataError(f"Cannot evaluate {text}: {type(error).__name__}: {error}") from error
    outcome = _read(result, text, len(frame), frame.index, strict=learning)
    absent = np.zeros(len(frame), dtype=bool)
    for column in data.values():
        if not isinstance(column, pd.DataFrame):
            absent |= _missing(column)
    lost = np.flatnonzero(_missing(outcome.values) & ~absent).tolist() if undefined else []
    if len(lost):
        warnings.warn(
            f"{text} is undefined in {len(lost)} of {len(frame)} rows, first in "
            f"{column_values.row_name(frame.index, lost[0])}. They are treated as missing.",
            RobregWarning,
            stacklevel=2,
        )
    if absent.any() and not _HANDLES_MISSING.search(text):
        values = outcome.values.copy()
        values[absent] = np.nan
        return replace(outcome, values=values)
    return outcome


def read_variable(value: Any, name: str, frame: Frame, *, strict: bool = True) -> Outcome:
    """Return the values of a variable that a formula names with no expression around it."""
    return _read(value, name, len(frame), frame.index, strict=strict)


def _read(result: Any, text: str, rows: int, index: pd.Index | None, *, strict: bool) -> Outcome:
    metadata = getattr(result, "__formulaic_metadata__", None)
    result = result if metadata is None else result.__wrapped__
    if metadata is not None and metadata.kind.value == "categorical":
        result = Marked(result)
    marked = result if isinstance(result, Marked) else None
    data = result if marked is None else marked.data
    if isinstance(data, dict):
        data = pd.DataFrame(data)
    if np.ndim(data) not in (1, 2) or len(data) != rows:
        raise DataError(f"{text} must give a value for each of the {rows} rows.")
    if marked is not None:
        return Outcome(_with_levels(marked, text, index), contrasts=marked.contrasts)
    if np.ndim(data) == 2:
        table = pd.DataFrame(data)
        fields = getattr(metadata, "column_names", None) or table.columns
        values = Frame(table, text).numbers(np.arange(table.shape[1]))
        return Outcome(values, tuple(f"[{field}]" for field in fields))
    column = pd.Series(data)
    if strict or column_values.holds_numbers(column):
        values = column_values.read_column(column, f"Column {text!r}", index)
        return Outcome(values, boolean=column_values.is_boolean(column))
    return Outcome(column_values.to_factor(column))


def _with_levels(marked: Marked, text: str, index: pd.Index | None) -> pd.Categorical:
    factor = column_values.to_factor(pd.Series(marked.data))
    if marked.levels is None:
        return factor
    ordered = factor.set_categories(list(marked.levels))
    unlisted = np.flatnonzero((ordered.codes < 0) & (factor.codes >= 0))
    if len(unlisted):
        raise DataError(
            f"{text} does not list the level {factor.tolist()[unlisted[0]]!r} of "
            f"{column_values.row_name(index, unlisted[0])}. Add it to levels, or leave those "
            "rows out."
        )
    return ordered


def _is_rowwise(
    expression: Expression, parsed: _Parsed, data: dict[str, Any], outcome: Outcome
) -> bool:
    """Return whether the first rows get the same values when evaluated without the others."""
    rows = min(len(outcome.values) // 2, _ROWS_RETRIED)
    head = {name: column[:rows] for name, column in data.items()}
    try:
        with np.errstate(all="ignore"):
            result = _compute(expression, parsed, head, learning=False)
        alone = _read(result, expression.text, rows, None, strict=False).values
    except Exception:  # noqa: BLE001 - the caller's code may need more rows, which proves nothing
        return True
    together = outcome.values[:rows]
    known = ~(_missing(alone) | _missing(together))
    if isinstance(alone, pd.Categorical) or isinstance(together, pd.Categorical):
        return bool(alone[known].tolist() == together[known].tolist())
    if alone.shape != together.shape:
        return False
    tolerance = 1e-9 * np.median(np.abs(together[known])) if known.any() else 0.0
    return bool(np.allclose(alone[known], together[known], rtol=1e-6, atol=tolerance))
