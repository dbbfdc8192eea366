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
        rows = np.asarray(self.matrix[:, known].any(axis=1))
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
    matrix = np.atleast_2d(np.asarray(matrix, dtype=np.float64))
    values = np.ravel(np.asarray(values, dtype=np.float64))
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
    equations = len(names) // max(len(shared), 1)
    places: dict[str, list[int]] = {}
    for position, name in enumerate(shared):
        if name in text:
            places[name] = [position + number * len(shared) for number in range(equations)]
    places |= {name: [position] for position, name in enumerate(names) if name in text}
    mentioned = sorted(places, key=len, reverse=True)
    code = _with_identifiers(text, mentioned)

    rows: list[dict[int, float]] = []
    values = []
    for constraint in code.split(","):
        for form in _forms(constraint, text, len(mentioned), names):
            involved = {mentioned[at]: form[at] for at in np.flatnonzero(form[:-1])}
            copies = {len(places[name]) for name in involved}
            if len(copies) != 1:
                raise ValueError(
                    f"Each constraint in {text!r} must involve a parameter, and name either all "
                    "its parameters with their equation or none. A name that is a number goes "
                    "in backticks."
                )
            for copy in range(copies.pop()):
                rows.append({places[name][copy]: weight for name, weight in involved.items()})
                values.append(0.0 - form[-1])
    positions = sorted({position for row in rows for position in row})
    matrix = np.array([[row.get(position, 0.0) for position in positions] for row in rows])
    labels = [_describe(row, value, names) for row, value in zip(rows, values, strict=True)]
    return Constraints(np.array(positions), matrix, np.array(values), labels)


def _with_identifiers(text: str, mentioned: list[str]) -> str:
    """Replace names, which may hold any character, by Python identifiers."""
    spellings = {f"`{name}`": at for at, name in enumerate(mentioned)}
    spellings |= {name: at for at, name in enumerate(mentioned) if not _NUMBER.fullmatch(name)}
    if not spellings:
        return text
    pattern = rf"(?<![\w.])(?:{'|'.join(map(re.escape, spellings))})(?![\w.])"
    return re.sub(pattern, lambda match: f"_parameter{spellings[match[0]]}", text)


def _forms(constraint: str, text: str, count: int, names: Sequence[str]) -> list[Floats]:
    """Return what must be zero: the weights of the mentioned names, then a constant."""
    basis = {f"_parameter{at}": at for at in range(count)}
    try:
        sides = [
            _linear(ast.parse(side.strip(), mode="eval").body, basis)
            for side in re.split("==?", constraint)
        ]
    except SyntaxError as error:
        unknown = re.search(r"(?<![\w.])(?!_parameter)[^\W\d][^\s=+*/,-]*", constraint)
        cause = error.msg
        if unknown:
            cause = f"there is no parameter {unknown[0]!r}.{suggestion(unknown[0], names)}"
        raise ValueError(
            f"Cannot read the constraints {text!r}: {cause.rstrip('.')}"
            f"{'' if cause.endswith('?') else '.'} The parameters are {listing(names)}."
        ) from None
    return [side - sides[-1] for side in sides[:-1]] or sides


def _linear(node: ast.AST, basis: Mapping[str, int]) -> Floats:
    form = np.zeros(len(basis) + 1)
    match node:
        case ast.Name(name) if name in basis:
            form[basis[name]] = 1.0
            return form
        case ast.Constant(int() | float() as number):
            form[-1] = number
            return form
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, basis) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            first, second = _linear(left, basis), _linear(right, basis)
            if isinstance(operator, ast.Add | ast.Sub):
                return first + second if isinstance(operator, ast.Add) else first - second
            if isinstance(operator, ast.Mult) and not first[:-1].any():
                return first[-1] * second
            if isinstance(operator, ast.Mult) and not second[:-1].any():
                return first * second[-1]
            if isinstance(operator, ast.Div) and not second[:-1].any() and second[-1]:
                return first / second[-1]
    raise SyntaxError("they must be linear in the parameters")


def _describe(row: Mapping[int, float], value: float, names: Sequence[str]) -> str:
    parts = [
        ("- " if weight < 0 else "+ ")
        + ("" if abs(weight) == 1 else f"{abs(weight):g}*")
        + names[at]
        for at, weight in sorted(row.items())
    ]
    return f"{' '.join(parts).removeprefix('+ ')} = {value:g}"
