"""A formula's Python code, which remembers what it learnt, and the caller's objects in it.

formulaic supplies the transforms, but not the evaluation: it would code ``I(a > 0)`` as 0 where
``a`` is missing, lose every row of ``scale(a)`` to one gap, and take ``a.mean()`` from new rows.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from robreg.data.frames import missing_rows
from robreg.exceptions import DataError
from robreg.kernels.jit import Ints

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_LOOPS = (ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)

# No value tells a gap that was filled from one that was compared, so these are known by name.
_FINDS_GAPS = set("isna isnan isnull notna notnull isfinite".split())
_FILLS_GAPS = set("fillna ffill bfill interpolate combine_first nan_to_num lag shift".split())


def parse(text: str) -> ast.expr:
    """Return an expression's syntax tree, in which a name in backticks is ``Q("name")``."""
    python = QUOTED.sub(lambda match: match[1] or f" Q({match[2]!r}) ", text)
    return ast.parse(python.strip(), mode="eval").body


class Code(ast.NodeTransformer):
    """A compiled expression, in which any name may be one of the `columns`.

    Attributes
    ----------
    values, functions : dict
        Their keys are the names that it reads, and those that it calls. In the code the former
        start with "$", since a column may be called C or scale too.
    """

    def __init__(self, text: str, columns: Container[str]) -> None:
        self.values: dict[str, None] = {}
        self.functions: dict[str, None] = {}
        self._columns, tree = columns, parse(text)
        nodes = list(ast.walk(tree))
        self._callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._local |= {it.id for it in _names(nodes) if isinstance(it.ctx, ast.Store)}
        tree = self.visit(tree)
        parts = list(_gap_carriers(tree))
        tested = [it for node in nodes if _called(node) in _FINDS_GAPS for it in ast.walk(node)]
        self._carriers = {it.id for it in _names(parts)} - {it.id for it in _names(tested)}
        for number, call in enumerate(list(_single_calls(tree)), 1):
            call.args[:0] = ast.Constant(str(number)), call.func
            call.func = ast.Name("_call", ast.Load())
        fills = [part for part in parts if isinstance(part, ast.Call)]
        whole = ast.Expression(ast.Tuple([*fills, tree], ast.Load()))
        self._compiled = compile(ast.fix_missing_locations(whole), "<formula>", "eval")

    def run(
        self, data: Mapping[str, Any], objects: Mapping[str, Any], state: dict[str, Any]
    ) -> tuple[Any, list[Any]]:
        """Return the value, and the parts whose gaps are its gaps. What `state` lacks is learnt."""
        names = {name: objects[name] for name in self.functions}
        for name in self.values:
            # A copy, since the caller's function may work in place.
            names[f"${name}"] = data[name].copy() if name in data else objects[name]
        *fills, result = eval(self._compiled, names | {"_call": partial(_call, state)})
        return result, fills + [data[name] for name in data if f"${name}" in self._carriers]

    def visit(self, node: ast.AST) -> Any:
        """Note the names, and mark those of values."""
        match node:
            case ast.Name(name) if name in self._local:
                return node
            case ast.Name(name) if node in self._callees:
                self.functions[name] = None
                return node
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                name = str(name)
            case ast.Attribute() if ast.unparse(node) in self._columns:  # as Sepal.Length
                name = ast.unparse(node)
            case _:
                return self.generic_visit(node)
        self.values[name] = None
        return ast.Name(f"${name}", ast.Load())


def _names(nodes: list[ast.AST]) -> list[ast.Name]:
    return [node for node in nodes if isinstance(node, ast.Name)]


def _called(node: ast.AST) -> str | None:
    """Return the name of the function or method, if the node is a call."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return None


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


def _call(state: dict[str, Any], number: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, and keep under its `number` what it learns, or the scalar that it gives."""
    # A `_state` argument is formulaic's documented mark of a stateful transform.
    if inspect.isfunction(function) and "_state" in inspect.signature(function).parameters:
        return _transform(partial(function, _state=state.setdefault(number, {})), *args, **kwargs)
    if number in state:
        return state[number]
    result = function(*args, **kwargs)
    if isinstance(result, int | float | np.number | pd.Timestamp):
        state[number] = result
    return result


def _transform(function: Any, /, data: Any, *args: Any, **kwargs: Any) -> Any:
    """Apply a stateful transform, which learns at its first call: so first to the complete rows."""
    if not function.keywords["_state"] and (gaps := missing_rows(data)).any():
        function(data[~gaps], *args, **kwargs)
    return function(data, *args, **kwargs)


def time_step(index: pd.Index) -> int:
    """Return the length of a panel's period: the greatest common divisor of its steps in time."""
    return int(np.gcd.reduce(np.diff(np.unique(_times(index))))) or 1


def lag_within_units(index: pd.Index, step: int, data: Any, offset: int = 1) -> pd.Series:
    """Return each row's value `offset` periods earlier in its own unit, or NaN if it has none."""
    times = _times(index)
    units = index.get_level_values(0)
    values = pd.Series(data).set_axis([units, times])
    return values.reindex([units, times - int(offset) * step]).reset_index(drop=True)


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


@dataclass(frozen=True)
class Unavailable:
    """Stands for an object of the caller's that was not saved. `reason` follows "which"."""

    reason: str


class Packed:
    """A module's name, or a pickle and what `loads` it, which runs no code until it is needed.

    If it may hold byte code, `python` is the only version that can run it. As a label of a row or
    a level, it prints and compares as its value.
    """

    def __init__(self, content: Any, python: str | None = None, loads: Any = None) -> None:
        self.content, self.python, self._loads = content, python, loads

    @cached_property
    def value(self) -> object:
        """The object, or `Unavailable`."""
        if self.python not in (None, PYTHON):
            return Unavailable(f"was saved under Python {self.python}")
        try:
            return (self._loads or importlib.import_module)(self.content)
        except Exception as error:  # noqa: BLE001 - this runs the caller's code
            return Unavailable(f"cannot be rebuilt here ({error!r})")

    def __eq__(self, other: object) -> bool:
        return self.value == unpack(other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return str(self.value)


def unpack(value: Any) -> Any:
    """Return a value with all that is `Packed` in it rebuilt, or `Unavailable` if any of it is."""
    if isinstance(value, Packed):
        return value.value
    if type(value) not in (list, tuple, dict):
        return value
    items = [unpack(item) for item in (value.items() if type(value) is dict else value)]
    return next((it for it in items if isinstance(it, Unavailable)), None) or type(value)(items)
