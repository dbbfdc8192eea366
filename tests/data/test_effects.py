"""Absorbed effects, and formulas with no predictor or no intercept."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import robreg as rr
from tests.base.helpers import COLUMNS, table
from tests.data.samples import PLAIN, of_formula


def labels_of(rows, codes):
    return [it.levels[codes[:, way]].tolist() for way, it in enumerate(rows.exog.effects)]


def test_codes_and_levels_give_back_the_labels():
    data = table().drop(columns="z").assign(id=[f"Firm {k // 2}" for k in range(100)])
    rows = of_formula("y ~ . | id + g + C(firm // 10)", data)
    assert rows.exog.names == COLUMNS and not rows.intercept
    assert [effect.name for effect in rows.exog.effects] == ["id", "g", "C(firm // 10)"]
    expected = [data.id.tolist(), data.g.tolist(), (data.firm // 10).tolist()]
    assert labels_of(rows, rows.effect_codes) == expected


def test_effects_and_clusters_may_be_levels_of_the_index():
    panel = table().set_index(["firm", "g"])
    rows, expected = (of_formula("y ~ a | firm + g", data) for data in (panel, table()))
    for codes in (rows.exog.read(panel, "new").effect_codes, rows.cluster_ways(["firm", "g"])):
        np.testing.assert_array_equal(codes, expected.effect_codes)


@pytest.mark.parametrize("term", ["g:half", "g^half"])
def test_the_cells_of_several_factors_are_one_way(term):
    data = table().assign(half=np.arange(100) // 50).query("g != 'south' or half == 0")
    rows = of_formula(f"y ~ a:g | {term}", data)
    assert labels_of(rows, rows.effect_codes) == [list(zip(data.g, data.half, strict=True))]
    np.testing.assert_array_equal(rows.exog.read(data, "new").effect_codes, rows.effect_codes)
    assert not rows.exog.read({"a": 1.0, "g": "south", "half": 1}, "new").complete.item()


@pytest.mark.parametrize("seed", range(3))
def test_singletons_are_dropped_until_none_is_left(seed):
    rng = np.random.default_rng(seed)
    data = table(300).assign(firm=rng.integers(100, size=300), year=rng.integers(100, size=300))
    data = data.assign(w=np.arange(300) % 30, firm=data.firm.where(data.index % 100 != 1))
    rest, passes = data.dropna().query("w > 0"), 0
    while not (stay := rest.duplicated("firm", False) & rest.duplicated("year", False)).all():
        rest, passes = rest[stay], passes + 1
    rows = of_formula("y ~ a | firm + year", data, sample_weight="w")
    assert passes > 1 and rows.row_labels.equals(rest.index)
    assert (rows.dropped, rows.zero_weight, rows.singletons) == (3, 10, 287 - len(rest))
    assert labels_of(rows, rows.effect_codes) == [rest.firm.tolist(), rest.year.tolist()]
    assert np.bincount(rows.effect_codes[:, 0]).min() >= 2
    np.testing.assert_allclose(rows.sample_weight, rest.w / rest.w.mean())


def test_new_rows_get_the_codes_of_the_fit():
    data = table()
    rows = of_formula("y ~ a | firm + g", data)
    new = data.loc[[50, 7, 31]].assign(firm=[10.0, None, 11.0])
    read = rows.exog.read(new, "new")
    assert read.complete.tolist() == [True, False, True]
    np.testing.assert_array_equal(read.effect_codes, rows.effect_codes[[50, 31]])
    unseen = rows.exog.read(new.assign(firm=[10, None, 20]), "new")
    assert unseen.complete.tolist() == [True, False, False]
    with pytest.raises(rr.DataError, match="DataFrame with the columns 'a', 'firm', 'g'"):
        rows.exog.read(np.ones((3, 1)), "new")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a | firm | b ~ c",
        "y ~ a | b ~ c",
        "y ~ a + [b ~ c]",
        "y ~ a + (b ~ c)",
        "y ~ a + b | a + c",
        "y ~ a + b | . - b + c",
        "y ~ a | b | c",
        "y ~ a | c",
    ],
)
def test_instruments_are_refused(formula):
    for rows in (lambda: of_formula(formula, table()), lambda: of_formula(formula, table(), PLAIN)):
        with pytest.raises(rr.DataError, match="Instrumental variables are not supported"):
            rows()


def test_effects_that_leave_no_rows():
    with pytest.raises(rr.DataError, match="No rows are left once those that are alone"):
        of_formula("y ~ a | id", table().assign(id=range(100)))


@pytest.mark.parametrize(
    "right", ["a - 1", "0 + a + g", "g + C(firm % 2) - 1", "-1 + a:g", "0 + a * g", "0 + a + 1 + g"]
)
def test_without_an_intercept_the_first_factor_keeps_every_level(right):
    data = table()
    expected = pd.DataFrame(formulaic.model_matrix(right, data))
    rows = of_formula(f"y ~ {right}", data)
    assert rows.intercept == ("Intercept" in expected)
    expected = expected.drop(columns="Intercept", errors="ignore")
    assert rows.exog.names == list(expected)
    np.testing.assert_array_equal(rows.x, expected)


def test_a_model_may_have_no_predictors():
    data = table()
    for formula in ("y ~ 1", "y ~ 1 | firm"):
        rows = of_formula(formula, data)
        assert rows.x.shape == (100, 0) and rows.exog.read(data[:3], "new").values.shape == (3, 0)
    with pytest.raises(rr.DataError, match="no predictors"):
        of_formula("y ~ 0", data)


@pytest.mark.parametrize("twin", ["Firm\xa00", "FIRM 0", "Firm 0\x00."])
@pytest.mark.parametrize("dtype", [object, "string[python]", str])
def test_two_spellings_of_a_unit_are_not_taken_for_two_units(twin, dtype):
    names = [twin] + [f"Firm {k // 4}" for k in range(1, 100)]
    data = table().assign(id=pd.Series(names, dtype=dtype))
    with pytest.raises(rr.DataError, match=r"'id' of data has the levels.*Spell them alike"):
        of_formula("y ~ a | id", data)
    assert of_formula("y ~ a | C(id)", data).singletons == 1


def test_an_effect_that_is_missing_in_every_row_is_named():
    with pytest.raises(rr.DataError, match="'id' is missing in every row"):
        of_formula("y ~ a | id", table().assign(id=np.nan))
