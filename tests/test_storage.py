"""Saved results."""

import datetime
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mlpath
from mlpath import PathResults
from mlpath.storage import archive
from tests.samples import build, fit, mediation_data

SAVED = Path(__file__).parent / "saved"


def sample():
    data = mediation_data(2).assign(t=np.tile(range(8), 30), s=lambda d: d["g"] // 3)
    return data.assign(b=np.where(data["y"] > 2.5, "yes", "no"), v=1 + data["z"] ** 2)


MODELS = {
    "moderated": {
        "formula": [
            "m ~ x + f + bs(z, df=4) + (x | g)",
            "y ~ m + center(x) + poly(z, 2) + (m | g)",
        ],
        "between": ["x -> m ~ scale(w) + group_mean(z)"],
        "center": "group",
    },
    "levels": {"formula": ["m ~ x + (1 | s/g)", "y ~ m + (1 | s)"], "groups": None},
    "panel": {
        "formula": ["m ~ x + (1 | g)", "b ~ m + lag(b) + (1 | g)"],
        "time": "t",
        "family": {"b": "logit"},
    },
    "known": {"formula": "m ~ x", "known_variance": "v"},
}


def reloaded(result, **options):
    file = io.BytesIO()
    result.save(file, **options)
    return PathResults.load(file)


def assert_same_results(found, expected, data):
    assert str(found.summary()) == str(expected.summary())
    assert_frame_equal(found.predict(data), expected.predict(data))
    assert_frame_equal(found.effects("x", "m"), expected.effects("x", "m"))
    assert_frame_equal(found.group_params, expected.group_params)
    assert_frame_equal(found.variance_intervals(), expected.variance_intervals())


@pytest.mark.parametrize("name", MODELS)
def test_a_result_opens_whole(name):
    data = sample().assign(x=lambda d: d["x"].mask(d.index == 5))
    result = fit(data, **MODELS[name])
    found = reloaded(result)
    assert_same_results(found, result, data)
    assert_frame_equal(found.resid, result.resid)
    assert_frame_equal(found.level1_residuals(), result.level1_residuals())
    assert_frame_equal(found.level2_residuals(), result.level2_residuals(), atol=1e-5)
    assert_allclose(found.model.fit().params, result.params, atol=1e-6)
    assert_allclose(found.simulate(0)["m"].dropna().tail(), result.simulate(0)["m"].tail())


@pytest.mark.parametrize("name", MODELS)
def test_a_result_without_data_keeps_its_summary_predictions_and_effects(name):
    data = sample()
    result = fit(data, **MODELS[name])
    assert_same_results(reloaded(result, remove_data=True), result, data)
    emptied = result.model.fit()
    emptied.remove_data()
    assert_same_results(emptied, result, data)
    assert len(result.resid) == len(data)
    with pytest.raises(mlpath.DataError, match="data were removed"):
        emptied.level1_residuals()


def test_refits_from_moments_outlast_the_rows():
    result = fit(sample(), between="x -> m ~ w")
    found = reloaded(result, remove_data=True)
    assert_frame_equal(found.effects("w", "y"), result.effects("w", "y"), atol=1e-6)
    assert_allclose(found.icc(), result.icc())


@pytest.mark.parametrize("size", [8, [1, *[8] * 29]])
def test_no_row_is_left_in_the_file(size, tmp_path):
    data = mediation_data(size=size)
    fit(data).save(tmp_path / "r", remove_data=True)
    content = (tmp_path / "r").read_bytes()
    assert not any(value.tobytes() in content for value in data[["x", "m", "y"]].to_numpy().ravel())


@pytest.mark.parametrize(
    "labels",
    [
        lambda g: g.astype(str).str.zfill(3),
        lambda g: g.astype("uint64") + 2**63,
        lambda g: pd.Timestamp("2020-03-01", tz="Europe/Oslo") + pd.to_timedelta(g, "D"),
        lambda g: g.map(lambda day: datetime.date(2020, 1, day + 1)),
        lambda g: pd.cut(g, 30),
        lambda g: g.map(lambda month: pd.Period("2020-01") + month),
        lambda g: g.map(lambda each: each if each % 2 else f"id{each}"),
    ],
)
def test_labels_of_every_type_survive(labels):
    data = mediation_data().assign(g=lambda d: labels(d["g"]))
    result = fit(data.set_index(["g", "f"], drop=False), "m ~ x")
    found = reloaded(result)
    assert_frame_equal(found.random_effects, result.random_effects)
    assert_frame_equal(found.fittedvalues, result.fittedvalues)


def test_the_users_functions_come_back_through_context(tmp_path):
    data, own = mediation_data(), {"scale": lambda values: values / 10, "knots": [0.0]}
    result = fit(data, "m ~ scale(x) + bs(z, knots=knots) + (1 | g)", context=own)
    result.save(tmp_path / "r")
    without = PathResults.load(tmp_path / "r")
    assert str(without.summary()) == str(result.summary())
    with pytest.raises(mlpath.FormulaError, match="context="):
        without.predict(data)
    assert_frame_equal(PathResults.load(tmp_path / "r", own).predict(data), result.predict(data))


def test_a_result_opens_in_a_new_process(tmp_path):
    result = build(sample(), **MODELS["moderated"]).fit(cov_type="CR2")
    result.save(tmp_path / "r")
    code = "import sys, mlpath; print(mlpath.PathResults.load(sys.argv[1]).summary())"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "r"], text=True)
    assert printed.strip() == str(result.summary())


def test_the_record_names_no_class(tmp_path):
    fit(sample(), **MODELS["moderated"]).save(tmp_path / "r")
    with zipfile.ZipFile(tmp_path / "r") as file:
        text = file.read("record.json").decode()
    assert text.count("mlpath") == 1
    assert "formulaic" not in text


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "r").write_text("old")

    def full_disk(*args, **kwargs):
        raise OSError("No space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit(sample()).save(tmp_path / "r")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("r", "old")]


def test_other_files_are_refused(tmp_path):
    fit(sample()).save(tmp_path / "r")
    (tmp_path / "cut").write_bytes((tmp_path / "r").read_bytes()[:-200])
    with pytest.raises(mlpath.DataError, match="not a whole file"):
        PathResults.load(tmp_path / "cut")
    with zipfile.ZipFile(tmp_path / "new", "w") as file:
        content = {"format": archive.FORMAT, "version": archive.VERSION + 1}
        file.writestr("record.json", json.dumps(content))
    with pytest.raises(mlpath.DataError, match="Upgrade"):
        PathResults.load(tmp_path / "new")


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
@pytest.mark.parametrize("name", ["moderated", "levels", "panel", "no-rows"])
def test_a_file_of_every_format_version_still_opens(version, name, monkeypatch):
    if version == 1:
        # The panel was saved when a covariate whose groups differed little brought no mean.
        monkeypatch.setattr("mlpath.design.conditioning._has_means", lambda *_: False)
    data, found = sample(), PathResults.load(SAVED / f"version-{version}-{name}.mlpath")
    expected = build(data, **MODELS.get(name, MODELS["moderated"])).fit(ddf=found._fit.options.ddf)
    assert_frame_equal(found.coefficients(), expected.coefficients(), rtol=1e-3, atol=1e-5)
    # Version 1 kept the p-value of a variance's F test, and not the F.
    absent = ["statistic", "df_num", "df_denom"] if version == 1 else []
    tests = [result.variance_tests().drop(columns=absent) for result in (found, expected)]
    assert_frame_equal(*tests, rtol=1e-3, atol=1e-5)
    assert_frame_equal(found.predict(data), expected.predict(data), atol=1e-4)
    assert_frame_equal(found.effects("x", "m"), expected.effects("x", "m"), rtol=1e-3, atol=1e-5)
    assert "Equation for m" in str(found.summary())
    if name != "no-rows":
        assert_frame_equal(found.resid, expected.resid, atol=1e-4)
