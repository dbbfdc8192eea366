"""Columns that earlier ones determine are left out, in the order in which R leaves them out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import (
    INVERSE,
    REGRESSIONS,
    arrays,
    assert_close,
    each,
    fit,
    fit_formula,
    table,
)
from tests.data.samples import of_formula, of_tables


def left_out(rows):
    found = rows.exog.not_estimable
    return [] if found is None else rows.exog.all_labels[found.relations.positions].tolist()


def redundant(n=100):
    data = table(n)
    return data.assign(e=data.a - 2 * data.b + 3, one=7.0)


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("a + b + c", []),
        ("a + b + e + c", ["e"]),
        ("e + b + one + a + c", ["one", "a"]),
        ("0 + a + b + e", []),
        ("0 + one + a + b + e", ["e"]),
        ("0 + g + one", ["one"]),
        ("a + I((a + 1) - a)", ["I(a + 1 - a)"]),
        ("bs(a, df=5, include_intercept=True)", ["bs(a, df=5, include_intercept=True)[4]"]),
        ("C(g, spans_intercept=False) + a", ["C(g, spans_intercept=False)[west]"]),
    ],
)
def test_what_is_left_has_full_rank_and_the_same_span(right, names, n):
    data = redundant(n)
    rows = of_formula(f"y ~ {right}", data)
    assert left_out(rows) == names
    assert rows.exog.all_labels[rows.exog.estimable].equals(rows.exog.index)
    matrix = np.column_stack([np.ones((n, int(rows.intercept))), rows.x])
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1]
    np.testing.assert_array_equal(rows.exog.read(data, "new").values, rows.x)


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda d: d.assign(a=d.a * 1e-150, c=d.c * 1e150, e=d.e + 1e6),
        lambda d: d.assign(c=d.c.where(d.index != 50, 1e300)),
        lambda d: d.assign(a=d.a.where(d.index != 50, 1e12)),
        lambda d: d.mask(pd.Series(d.index == 50), 1e12, axis=0),
    ],
    ids=["units", "wild cell", "wild cell in the relation", "wild row"],
)
def test_wild_cells_and_units_change_nothing(spoil, n):
    data = spoil(redundant(n).drop(columns=["g", "firm"]))
    assert left_out(of_formula("y ~ a + b + c + e + d", data)) == ["e"]
    assert left_out(of_formula("y ~ a + b + c + d", data)) == []


def test_a_rare_dummy_stays_even_if_its_rows_are_far_out():
    data = table(3000).assign(rare=lambda d: d.index.isin([1, 2]))
    assert left_out(of_formula("y ~ a + rare", data)) == []
    assert left_out(of_formula("y ~ a + rare", data.assign(a=data.a + 1e9 * data.rare))) == []


def test_an_empty_cell_cannot_be_predicted():
    cells = [(soil, seed) for soil in "abc" for seed in "PQR"]
    grid = pd.DataFrame(cells, columns=["soil", "seed"])
    data = pd.concat([grid[:-1]] * 3).assign(y=np.arange(24))
    rows = of_formula("y ~ soil * seed", data)
    assert left_out(rows) == ["soil[T.c]:seed[T.R]"]
    assert rows.exog.terms == {"soil": [0, 1], "seed": [2, 3], "soil:seed": [4, 5, 6]}
    assert rows.exog.read(grid, "new").complete.tolist() == [True] * 8 + [False]
    # Here no column is all zeros, since the empty cell is the reference.
    rows = of_formula("y ~ soil * seed", pd.concat([grid[1:]] * 3).assign(y=np.arange(24)))
    assert rows.x.shape == (24, 7) and len(rows.exog.read(grid[1:], "new").values) == 8
    assert rows.exog.read(grid, "new").complete.tolist() == [False] + [True] * 8


def test_arrays_keep_their_names_and_new_rows_keep_the_relation():
    y, x = arrays()
    x[:, 1] = 2 * x[:, 0]
    rows = of_tables(y, x)
    assert rows.exog.names == ["x1", "x3", "x4"] and not rows.labelled
    np.testing.assert_array_equal(rows.exog.read(1e9 * x, "new").values, 1e9 * rows.x)
    x[2, 3], x[5, 1] = np.nan, x[5, 1] + 1e-3
    assert np.flatnonzero(~rows.exog.read(x, "new").complete).tolist() == [2, 5]


@each(INVERSE + REGRESSIONS)
@pytest.mark.parametrize(
    ("spanning", "reduced"),
    [
        ("C(g, spans_intercept=False)", "C(g, Treatment('west'))"),
        ("bs(d, df=5, include_intercept=True)", "bs(d, df=5, include_intercept=True)"),
    ],
)
def test_a_term_that_spans_the_intercept_is_fitted(name, spanning, reduced, monkeypatch):
    cls, data = getattr(rr, name), table(300, planted=0)
    monkeypatch.setattr(cls, "_needs", replace(cls._needs, drops_collinear=True))
    results = fit_formula(name, data, f"a + b + {spanning}")
    columns = rr.SIMPLS.from_formula(f"y ~ a + b + {reduced}", data).exog[:, :6]
    # A formula is screened by its variables, so the iterations start from another point.
    assert_close(results.predict(data), fit(name, data.y, columns).predict(columns), 1e-4)
