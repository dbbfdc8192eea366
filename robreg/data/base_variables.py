"""The variables of which a formula's columns are powers, products and contrasts.

The robust defaults screen these, so that formulas with the same column space give the same fit.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robreg.data.design import Design
from robreg.data.expressions import parse
from robreg.data.variables import Variable
from robreg.kernels.jit import Floats

# Functions that only shift, scale or expand their first argument.
_EXPANSIONS = "I center scale standardize poly bs cr cs cc square".split()


def base_variables(design: Design, x: Floats) -> Floats | None:
    """Return the variables, (n, k), behind the columns `x`, (n, p); None if they are the columns.

    ``poly(np.log(a), 3):b`` has ``np.log(a)`` and ``b``. A factor has a dummy for every level, so
    that none is the base.
    """
    if not design.variables or any(it.values is None for it in design.variables.values()):
        return None
    columns = list(x.T[np.isin(design.estimable, design.copied)])
    for variable in design.variables.values():
        if variable.levels is None:
            columns += _numbers(variable)
        else:
            levels = np.unique(variable.values)
            columns += [1.0 * (variable.values == it) for it in levels[len(levels) <= 2 :]]
    distinct = list({column.tobytes(): column for column in columns}.values())
    return np.column_stack(distinct) if distinct else None


def _numbers(variable: Variable) -> list[Floats]:
    """Return the operands of a numeric variable, or else its own columns."""
    expression = variable.expression
    inputs = variable.inputs
    own = list(variable.values.T)
    if expression is None or not inputs or not expression.rowwise or expression.time_step:
        return own
    operands = list(_operands(tree := parse(expression.text)))
    if operands == [tree]:
        return own
    try:
        with np.errstate(all="ignore"):
            parts = [replace(expression, text=ast.unparse(it), state={}) for it in operands]
            values = [np.asarray(part.call(inputs, None)[0], dtype=float) for part in parts]
    except Exception:  # noqa: BLE001 - the caller's code may raise anything on a part of itself
        return own
    found = [value for value in values if value.ndim]
    usable = all(it.shape == own[0].shape and np.isfinite(it).all() for it in found)
    return found if found and usable else own


def _operands(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the smallest parts of an expression in which it is a polynomial or a spline."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            yield from _operands(left)
            yield from _operands(right)
        case (
            ast.BinOp(inner, ast.Pow(), ast.Constant(int()))
            | ast.BinOp(inner, ast.Div(), ast.Constant())
            | ast.UnaryOp(ast.USub(), inner)
        ):
            yield from _operands(inner)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inner, *_]) if name in _EXPANSIONS:
            yield from _operands(inner)
        case ast.Constant():
            pass
        case _:
            yield node
