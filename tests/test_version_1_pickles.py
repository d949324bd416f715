"""Maximum entropy results as the first release saved them: statsmodels' pickles.

Both files hold one fit to `rows()`, with a function of the user's and a constant.
"""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mlpath
from mlpath import GMEResults, PathResults
from tests.samples import mediation_data

SAVED = Path(__file__).parent / "saved"
WHOLE, NO_ROWS = SAVED / "entropy-1.pickle", SAVED / "entropy-1-no-rows.pickle.gz"


def halve(values):
    return values / 2


def rows():
    data = mediation_data(groups=8, size=10)
    day = pd.Timestamp("2020-03-01", tz="Europe/Oslo") + pd.to_timedelta(data["g"], "D")
    return data.assign(g=day, z=data["z"].mask(data.index == 3), unused=object())


def numbers(result, with_rows):
    found = {
        "coefficients": result.coefficients().select_dtypes("float"),
        "cov_params": result.cov_params(),
        "group_params": result.group_params,
        "supports": result.supports(),
        "probabilities": result.probabilities(),
        "effect_probabilities": result.probabilities("effects").tail(1),
        "normalized_entropy": result.normalized_entropy,
        "trace": result.trace,
        "predict": result.predict(rows()).head(6),
    }
    if with_rows:
        found["resid"] = result.resid.head(6)
        found["error_probabilities"] = result.probabilities("errors").tail(1)
        found["fitted_again"] = result.model.fit_gme().params
    return {topic: np.ravel(values).tolist() for topic, values in found.items()}


@pytest.mark.parametrize("path", [WHOLE, NO_ROWS], ids=["whole", "no-rows"])
def test_a_pickle_gives_the_numbers_that_it_gave_and_saves_in_todays_format(path):
    expected = json.loads((SAVED / "entropy-1.json").read_text())
    first, file = GMEResults.load(path), io.BytesIO()
    first.save(file)
    for result in (first, GMEResults.load(file)):
        assert list(result.params.index) == expected["names"]
        assert list(result.group_params.index) == list(rows()["g"].unique())
        for topic, values in numbers(result, path == WHOLE).items():
            assert_allclose(values, expected[topic], rtol=1e-7, atol=1e-10, err_msg=topic)
        assert "1 row was dropped" in str(result.summary())


def test_an_open_file_serves_and_the_users_function_comes_from_context():
    found = GMEResults.load(io.BytesIO(WHOLE.read_bytes()), context={})
    assert_frame_equal(found.coefficients(), GMEResults.load(WHOLE).coefficients())
    with pytest.raises(mlpath.FormulaError, match="context="):
        found.predict(rows())


def test_the_wrong_class_and_a_cut_file_are_refused():
    with pytest.raises(mlpath.DataError, match=r"GMEResults\.load"):
        PathResults.load(WHOLE)
    with pytest.raises(mlpath.DataError, match="not a whole file"):
        GMEResults.load(io.BytesIO(WHOLE.read_bytes()[:-200]))


def test_another_pickle_is_refused_and_what_it_names_is_not_called(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    for other in (Touch(), rows(), [1, 2]):
        with pytest.raises(mlpath.DataError, match="of another kind"):
            GMEResults.load(io.BytesIO(pickle.dumps(other)))
    assert not list(tmp_path.iterdir())
