"""Linear constraints on parameters, from text or from matrices.

Python parses the text. formulaic's parser refuses ``a = -1`` and ``a = 1e-3``, and reads
``a = b = 0`` as one constraint.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from robreg.exceptions import DataError, listing
from robreg.kernels.jit import Floats, Ints
from robreg.options import locate, suggestion

_IDENTIFIER = "_parameter"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Constraints:
    """The hypothesis ``matrix @ params[positions] == values``, and a name for each row."""

    positions: Ints
    matrix: Floats
    values: Floats
    names: list[str]

    def on_estimable(self, places: Ints, names: Sequence[str]) -> Constraints:
        """Return the constraints on the parameters at `places`, skipping any on others alone."""
        known = np.isin(self.positions, places)
        rows: Any = self.matrix[:, known].any(axis=1)
        if not rows.any() or self.matrix[rows][:, ~known].any():
            lacking = listing([names[position] for position in self.positions[~known]])
            raise DataError(
                f"{lacking} is not estimable: other columns determine it. Leave it out."
            )
        return Constraints(
            places.searchsorted(self.positions[known]),
            self.matrix[rows][:, known],
            self.values[rows],
            list(compress(self.names, rows)),
        )


def read_constraints(given: Any, names: Sequence[str], shared: Sequence[str]) -> Constraints:
    """Read constraints in any of the forms that statsmodels takes.

    Parameters
    ----------
    given : str, list of str, dict, array or (array, values)
    names : sequence of str
        The flat parameters.
    shared : sequence of str
        The parameters of one equation. A constraint in these names holds in every equation.
    """
    if isinstance(given, Mapping):
        given = ", ".join(f"{_left_side(key, names)} = {value}" for key, value in given.items())
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list | tuple) and given and all(isinstance(it, str) for it in given):
        return _from_text(", ".join(given), names, shared)
    pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
    matrix, values = given if pair else (given, 0.0)
    matrix = np.atleast_2d(np.asarray(matrix, float))
    values = np.ravel(values).astype(float)
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or len(values) not in (1, len(matrix)):
        raise ValueError(
            f"A constraint matrix needs a column for each of the {len(names)} parameters and a "
            f"value for each row; got the shape {matrix.shape} and {len(values)} values."
        )
    if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()):
        raise ValueError("Each row of a constraint matrix must be finite, and not all zero.")
    used = np.flatnonzero(matrix.any(axis=0))
    labels = [f"c{row}" for row in range(len(matrix))]
    return Constraints(used, matrix[:, used], values * np.ones(len(matrix)), labels)


def _left_side(key: object, names: Sequence[str]) -> str:
    """Return a dict's key as text. It is an expression, a name or a position."""
    if isinstance(key, str) and key not in names:
        return key
    return f"`{names[locate('A key', key, names)]}`"


def _from_text(text: str, names: Sequence[str], shared: Sequence[str]) -> Constraints:
    # Each name that is mentioned stands for one parameter, or for one in each equation.
    places = {
        name: range(at, len(names), len(shared)) for at, name in enumerate(shared) if name in text
    }
    places |= {name: range(at, at + 1) for at, name in enumerate(names) if name in text}
    mentioned = sorted(places, key=len, reverse=True)
    # Names may hold any character, so identifiers take their place.
    spellings = {f"`{name}`": at for at, name in enumerate(mentioned)}
    spellings |= {name: at for at, name in enumerate(mentioned) if not _NUMBER.fullmatch(name)}
    pattern = rf"(?<![\w.])(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})(?![\w.])"
    code = re.sub(pattern, lambda match: f"{_IDENTIFIER}{spellings[match[0]]}", text)

    rows, values = [], []
    for constraint in code.split(","):
        for form in _forms(constraint, text, len(mentioned), names):
            involved = np.flatnonzero(form[:-1])
            copies = [places[mentioned[at]] for at in involved]
            if len(set(map(len, copies))) != 1:
                raise ValueError(
                    f"Each constraint in {text!r} must involve a parameter, and name either all "
                    "its parameters with their equation or none. A name that is a number goes "
                    "in backticks."
                )
            for positions in zip(*copies, strict=True):
                rows.append(dict(zip(positions, form[involved], strict=True)))
                values.append(0.0 - form[-1])
    used = sorted(set().union(*rows))
    matrix = np.array([[row.get(position, 0.0) for position in used] for row in rows])
    labels = [_describe(row, value, names) for row, value in zip(rows, values, strict=True)]
    return Constraints(np.array(used), matrix, np.array(values), labels)


def _forms(constraint: str, text: str, count: int, names: Sequence[str]) -> list[Floats]:
    """Return what must be zero: the weights of the `count` mentioned names, then a constant."""
    try:
        trees = [ast.parse(side.strip(), mode="eval") for side in re.split("==?", constraint)]
        *sides, last = (_linear(tree.body, count) for tree in trees)
    except SyntaxError as error:
        cause = f"{error.msg}."
        if unknown := re.search(rf"(?<![\w.])(?!{_IDENTIFIER})[^\W\d][^\s=+*/,-]*", constraint):
            cause = f"there is no parameter {unknown[0]!r}.{suggestion(unknown[0], names)}"
        raise ValueError(
            f"Cannot read the constraints {text!r}: {cause} The parameters are {listing(names)}."
        ) from None
    return [side - last for side in sides] or [last]


def _linear(node: ast.AST, count: int) -> Floats:
    match node:
        case ast.Name(name) if name.startswith(_IDENTIFIER):
            return np.eye(1, count + 1, int(name.removeprefix(_IDENTIFIER)))[0]
        case ast.Constant(int() | float() as number):
            return np.append(np.zeros(count), number)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _linear(operand, count)
        case ast.UnaryOp(ast.USub(), operand):
            return -_linear(operand, count)
        case ast.BinOp(left, operator, right):
            first, second = _linear(left, count), _linear(right, count)
            match operator:
                case ast.Add():
                    return first + second
                case ast.Sub():
                    return first - second
                case ast.Mult() if not first[:-1].any():
                    return first[-1] * second
                case ast.Mult() if not second[:-1].any():
                    return first * second[-1]
                case ast.Div() if second[-1] and not second[:-1].any():
                    return first / second[-1]
    raise SyntaxError("they must be linear in the parameters")


def _describe(row: dict[int, float], value: float, names: Sequence[str]) -> str:
    text = ""
    for at, weight in sorted(row.items()):
        factor = "" if abs(weight) == 1 else f"{abs(weight):g}*"
        text += f"{'-' if weight < 0 else '+'} {factor}{names[at]} "
    return f"{text.removeprefix('+ ')}= {value:g}"
