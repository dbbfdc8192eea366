"""A formula's Python expression as code that can remember what it learnt from the training rows.

formulaic supplies the transforms, but not the evaluation: it would code ``I(a > 0)`` as 0 where
``a`` is missing, lose every row of ``scale(a)`` to one gap, and take ``a.mean()`` from new rows.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.column_values import missing_rows
from robreg.exceptions import DataError
from robreg.kernels.jit import Ints

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_LOOPS = (ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)

# No value tells a gap that was filled from one that was compared, so these are known by name.
_FINDS_GAPS = set("isna isnan isnull notna notnull isfinite".split())
_FILLS_GAPS = set("fillna ffill bfill interpolate combine_first nan_to_num lag shift".split())


class Code(ast.NodeTransformer):
    """A compiled expression, in which any name may be a column.

    Attributes
    ----------
    values, functions : dict
        From each name that it reads, or calls, to its identifier in the code.
    """

    def __init__(self, text: str, is_column: Callable[[str], bool]) -> None:
        self.values: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self._is_column = is_column
        self._quoted: dict[str, str] = {}
        tree = ast.parse(_QUOTED.sub(self._unquote, text).strip(), mode="eval").body
        self._bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self._bound |= {it.id for it in _names(tree) if isinstance(it.ctx, ast.Store)}
        tree = self.visit(tree)
        tests = [node for node in ast.walk(tree) if _called(node) in _FINDS_GAPS]
        parts = list(_gap_carriers(tree))
        self._carriers = {part.id for part in parts if isinstance(part, ast.Name)}
        self._carriers -= {name.id for test in tests for name in _names(test)}
        for number, call in enumerate(list(_single_calls(tree)), 1):
            arguments = [ast.Constant(str(number)), call.func]
            call.func = ast.Call(ast.Name("_remember", ast.Load()), arguments, [])
        fills = [part for part in parts if isinstance(part, ast.Call)]
        whole = ast.Expression(ast.Tuple([*fills, tree], ast.Load()))
        self._compiled = compile(ast.fix_missing_locations(whole), "<formula>", "eval")

    def run(
        self, data: Mapping[str, Any], objects: Mapping[str, Any], state: dict[str, Any]
    ) -> tuple[Any, list[Any]]:
        """Return the value, and the parts whose gaps are its gaps. What `state` lacks is learnt."""
        names = {code: objects[name] for name, code in self.functions.items()}
        for name, code in self.values.items():
            # A copy, since the caller's function may work in place.
            names[code] = data[name].copy() if name in data else objects[name]
        names["_remember"] = lambda number, function: _remembering(function, number, state)
        *fills, result = eval(self._compiled, names)
        return result, fills + [data[name] for name in data if self.values[name] in self._carriers]

    def _unquote(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        identifier = f"_quoted{len(self._quoted)}"
        self._quoted[identifier] = match[2]
        return f" {identifier} "

    def _value(self, name: str) -> ast.Name:
        return ast.Name(self.values.setdefault(name, f"_value{len(self.values)}"), ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Rename a value."""
        return node if node.id in self._bound else self._value(self._quoted.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Rename a column such as Sepal.Length."""
        dotted = ast.unparse(node)
        return self._value(dotted) if self._is_column(dotted) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Rename a function, since a column may be called C or scale too."""
        if isinstance(node.func, ast.Name) and (name := node.func.id) not in self._bound:
            if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
                return self._value(str(node.args[0].value))
            node.func.id = self.functions.setdefault(name, f"_call_{name}")
            self._bound.add(node.func.id)
        return self.generic_visit(node)


def _names(node: ast.AST) -> list[ast.Name]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Name)]


def _called(node: ast.AST) -> str:
    """Return the name of the function or method, if the node is a call."""
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", getattr(function, "id", ""))).removeprefix("_call_")


def _single_calls(node: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls that run only once. Saved models rely on this order."""
    if isinstance(node, ast.Call):
        for part in (*node.args, *node.keywords, node.func):
            yield from _single_calls(part)
        yield node
    elif not isinstance(node, _LOOPS):
        for child in ast.iter_child_nodes(node):
            yield from _single_calls(child)


def _gap_carriers(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the outermost calls that fill or move gaps, and the names outside them."""
    parts = [it.value if isinstance(it, ast.keyword) else it for it in ast.iter_child_nodes(node)]
    looped = {_called(it) for part in parts if isinstance(part, _LOOPS) for it in ast.walk(part)}
    fills = _called(node) in _FILLS_GAPS or looped & (_FILLS_GAPS | _FINDS_GAPS)
    if isinstance(node, ast.Name) or (fills and isinstance(node, ast.Call)):
        yield node
    elif not isinstance(node, ast.Lambda):
        for part in parts:
            yield from _gap_carriers(part)


def _remembering(function: Any, number: str, state: dict[str, Any]) -> Callable[..., Any]:
    def summary(*args: Any, **kwargs: Any) -> object:
        if number in state:
            return state[number]
        result = function(*args, **kwargs)
        if isinstance(result, int | float | np.number | pd.Timestamp):
            state[number] = result
        return result

    def transform(data: Any, *args: Any, **kwargs: Any) -> object:
        if number not in state and (gaps := missing_rows(data)).any():
            function(data[~gaps], *args, _state=state.setdefault(number, {}), **kwargs)
        return function(data, *args, _state=state.setdefault(number, {}), **kwargs)

    # A `_state` argument is formulaic's documented mark of a stateful transform.
    stateful = inspect.isfunction(function) and "_state" in inspect.signature(function).parameters
    return transform if stateful else summary


def time_step(index: pd.Index) -> int:
    """Return the length of a panel's period: the greatest common divisor of its steps in time."""
    return int(np.gcd.reduce(np.diff(np.unique(_times(index))))) or 1


def lag_within_units(index: pd.Index, step: int, data: Any, offset: int = 1) -> pd.Series:
    """Return each row's value `offset` periods earlier in its own unit, or NaN if it has none."""
    times, units = _times(index), index.get_level_values(0)
    values = pd.Series(data).set_axis(pd.MultiIndex.from_arrays([units, times]))
    earlier = pd.MultiIndex.from_arrays([units, times - int(offset) * step])
    return values.reindex(earlier).reset_index(drop=True)


def _times(index: pd.Index) -> Ints:
    times = index.get_level_values(-1)
    if isinstance(times, pd.PeriodIndex):
        times = pd.Index(times.asi8).where(times.notna())
    numbers = np.asarray(times)
    whole = numbers.dtype.kind in "iuf" and not (numbers % 1).any()
    if whole and index.nlevels == 2 and index.is_unique:
        return numbers.astype(np.int64)
    raise DataError(
        "In a panel, lag() needs an index of unit and time, as from set_index(['firm', 'year']), "
        "with no pair twice. Times are whole numbers, or periods as from dates.dt.to_period('M'). "
        "For the row before, whatever its unit, write x.shift()."
    )
