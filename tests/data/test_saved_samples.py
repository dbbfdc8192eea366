"""What intake adds to a sample is saved with the model, and the rows' part goes with the rows."""

import io
import pickle

import numpy as np
import pytest

import robreg as rr
from tests.base.helpers import table


@pytest.fixture
def model():
    data = table().assign(w=np.arange(100.0))
    data.loc[9, "firm"] = 99
    formula = "y ~ a + b + I(a - b) | half(firm) + g:C(c > 0)"
    return rr.TauRegression.from_formula(
        formula, data, sample_weight="w", context={"half": lambda v: v // 2}
    )


def test_weights_effects_and_relations_are_saved(model):
    rows, loaded = model._sample, pickle.loads(pickle.dumps(model))._sample
    assert (loaded.zero_weight, loaded.singletons, loaded.intercept) == (1, 1, False)
    np.testing.assert_array_equal(loaded.sample_weight, model.sample_weight)
    np.testing.assert_array_equal(loaded.effect_codes, rows.effect_codes)
    assert loaded.exog.effects[1].levels.equals(rows.exog.effects[1].levels)
    new = loaded.exog.read(table().drop(index=[0, 9]), "new")
    np.testing.assert_array_equal(new.values, rows.x)
    np.testing.assert_array_equal(new.effect_codes, rows.effect_codes)


def test_weights_and_codes_go_with_the_rows(model):
    stream = io.BytesIO()
    model.fit().bootstrap(20).save(stream, remove_data=True)
    loaded = rr.load(stream)._sample
    assert loaded.weighted and loaded.sample_weight is None and loaded.effect_codes is None
