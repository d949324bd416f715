"""A pickle holds the model's columns once, and none of the user's others."""

import pickle

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from tests.samples import build, mediation_data

DATA = mediation_data().assign(name="SECRET", t=np.arange(240) % 8, yes=lambda d: d.y > 2)
SCHOOLS = DATA.groupby("g").w.first().to_frame().assign(head="SECRET")


def copies(values, content):
    return content.count(values.to_numpy()[-5:].tobytes())


@pytest.mark.parametrize(
    ("formula", "options", "method"),
    [
        ("y ~ x + w", {}, "fit"),
        ("y ~ x + w", {}, "fit_gme"),
        ("y ~ x + (1 | g) + (1 | t)", {}, "fit"),
        ("y ~ lag(y) + x + (1 | g)", {"time": "t"}, "fit"),
        ("yes ~ x + (1 | g)", {"family": "logit"}, "fit"),
    ],
)
def test_only_the_models_columns_are_held(formula, options, method):
    model = build(DATA.drop(columns="w"), formula, group_data=SCHOOLS, **options)
    result = getattr(model, method)()
    summary = str(result.summary())
    for content in map(pickle.dumps, (model, result)):
        assert b"SECRET" not in content
        assert (copies(DATA.x, content), copies(DATA.z, content)) == (1, 0)
    restored = pickle.loads(pickle.dumps(result))
    assert str(restored.summary()) == summary
    assert_frame_equal(restored.resid, result.resid)
    refit = getattr(pickle.loads(pickle.dumps(model)), method)()
    assert_frame_equal(refit.coefficients(), result.coefficients())


def test_the_live_result_keeps_the_users_table():
    result = build(DATA, "y ~ x").fit()
    pickle.dumps(result)
    assert list(result.simulate(0)) == list(DATA)


def test_a_function_that_cannot_be_pickled_leaves_its_column():
    result = build(DATA, "y ~ twice(x)", context={"twice": lambda x: 2 * x}).fit()
    assert_frame_equal(pickle.loads(pickle.dumps(result)).resid, result.resid)
