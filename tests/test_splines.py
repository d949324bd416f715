"""Splines beyond the fitted range, and R's natural splines."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import FormulaError, PathModel, PathResults

SPLINES = [
    "bs(x, df=5)",
    "bs(x, df=3, degree=1)",
    "bs(x, knots=[0], degree=2, lower_bound=-1, upper_bound=1)",
    "cr(x, df=4, constraints='center')",
    "cs(x, df=4, constraints='center')",
    "ns(x, 4)",
    "ns(x, knots=[0], lower_bound=-1, upper_bound=1)",
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(30), 8), rng.uniform(-2, 2, 240)
    y = np.sin(x) + rng.normal(size=30)[g] + rng.normal(0, 0.3, 240)
    return pd.DataFrame({"g": g, "x": x, "y": y, "z": x + rng.normal(size=240)})


def curve(result, x):
    return result.predict(pd.DataFrame({"x": x}))["y"].to_numpy()


@pytest.mark.parametrize("term", SPLINES)
def test_a_spline_follows_its_tangent_beyond_the_data(data, term):
    result = PathModel.from_formula(f"y ~ {term} + (1 | g)", data).fit()
    for bound, outwards in ((data.x.min(), -1), (data.x.max(), 1)):
        steps = np.array([-1e-6, 0, 1, 10])
        inside, edge, *beyond = curve(result, bound + outwards * steps)
        assert_allclose(beyond, edge + (edge - inside) / 1e-6 * steps[2:], rtol=1e-4, atol=1e-4)


def test_a_typed_extrapolation_is_obeyed(data):
    clipped = PathModel.from_formula("y ~ bs(x, df=4, extrapolation='clip') + (1 | g)", data).fit()
    assert_allclose(*curve(clipped, [data.x.max(), 9.0]))
    strict = PathModel.from_formula("y ~ bs(x, df=4, extrapolation='raise') + (1 | g)", data).fit()
    with pytest.raises(FormulaError, match="beyond"):
        curve(strict, [9.0])


@pytest.mark.parametrize("term", ["bs(x, df=4)", "ns(x, 3)"])
def test_a_spline_of_a_mediator_is_simulated_and_saved(data, term, tmp_path):
    result = PathModel.from_formula(["x ~ z + (1 | g)", f"y ~ {term} + (1 | g)"], data).fit()
    drawn = result.simulate(seed=1)
    assert drawn["x"].max() > data.x.max()
    assert np.isfinite(drawn["y"]).all()
    result.save(tmp_path / "fit")
    new = data.assign(x=3 * data.x)
    assert_allclose(PathResults.load(tmp_path / "fit").predict(new), result.predict(new))


def test_a_version_1_file_continues_its_spline():
    result = PathResults.load(Path(__file__).parent / "saved" / "version-1-moderated.mlpath")
    new = pd.DataFrame({"z": [10.0, 20, 30], "x": 0.0, "m": 0.0, "w": 0.0, "f": "a", "g": 0})
    first, second, third = result.predict(new)["m"]
    assert_allclose(third - second, second - first)
    assert first != second
