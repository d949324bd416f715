"""Saved results."""

import datetime
import io
import json
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import mlpath
from mlpath import GMEResults, PathResults
from mlpath.storage import archive
from mlpath.storage.values import Record
from tests.samples import build, fit, mediation_data
from tests.saved_results import FILES, MODELS, SAVED, entropy_numbers, numbers, sample

RECORDED = {
    (version, name): found
    for version in range(1, archive.VERSION + 1)
    for name, found in json.loads((SAVED / f"version-{version}.json").read_text()).items()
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


@pytest.mark.parametrize("name", ["moderated", "levels", "panel", "known"])
def test_a_result_opens_whole(name):
    data = sample().assign(x=lambda d: d["x"].mask(d.index == 5))
    result = fit(data, **MODELS[name])
    found = reloaded(result)
    assert_same_results(found, result, data)
    assert_frame_equal(found.resid, result.resid)
    assert_frame_equal(found.level1_residuals(), result.level1_residuals())
    assert_frame_equal(found.level2_residuals(), result.level2_residuals(), atol=1e-7)
    assert_allclose(found.model.fit().params, result.params, atol=1e-6)
    assert_allclose(found.simulate(0)["m"].dropna().tail(), result.simulate(0)["m"].tail())


@pytest.mark.parametrize("name", ["moderated", "levels", "panel", "known"])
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


def opened(version, name):
    kind = GMEResults if name == "entropy" else PathResults
    return kind.load(SAVED / f"version-{version}-{name}.mlpath")


def forbid(monkeypatch, *names):
    """Make functions fail, in every module that has imported them."""
    for module_name, module in list(sys.modules.items()):
        for name in names if module_name.startswith("mlpath") else ():
            if name in vars(module):
                monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("It was called."))


@pytest.mark.parametrize(("version", "name"), RECORDED)
def test_a_file_of_every_version_gives_the_numbers_that_it_gave(version, name):
    expected, result = dict(RECORDED[version, name]), opened(version, name)
    assert list(result.params.index) == expected.pop("names")
    found = entropy_numbers(result) if name == "entropy" else numbers(result, "resid" in expected)
    for topic, values in expected.items():
        # These come from further fits, which stop within the optimiser's tolerance.
        refitted = topic in ("icc", "variance_tests", "level2_residuals")
        assert_allclose(found[topic], values, 1e-4 if refitted else 1e-8, 1e-9, err_msg=topic)
    assert "Equation for" in str(result.summary())


@pytest.mark.parametrize("name", [n for v, n in RECORDED if v == 1 and "resid" in RECORDED[v, n]])
def test_the_model_of_a_version_1_file_is_still_the_one_that_was_fitted(name):
    expected = RECORDED[1, name]
    options = {"sandwich": {"cov_type": "CR2"}, "crossed": {"quadrature": 1}}.get(name, {})
    again = reloaded(opened(1, name)).model.fit(ddf="satterthwaite", **options)
    for topic in ("params", "bse", "llf"):
        assert_allclose(getattr(again, topic), expected[topic], rtol=1e-3, err_msg=topic)


def test_a_version_1_file_with_moments_gains_the_f_behind_its_p_values():
    tests = opened(1, "no-rows").variance_tests()
    assert_allclose(stats.f.sf(tests.statistic, tests.df_num, tests.df_denom), tests.pvalue)


@pytest.mark.parametrize("name", MODELS)
def test_loading_neither_parses_nor_optimises(name, monkeypatch):
    result = fit(sample(), **MODELS[name])
    expected = result.predict(sample()), result.level2_residuals()
    forbid(monkeypatch, "parse_system", "parse_terms", "parse_expression", "minimise")
    found = reloaded(result)
    assert_frame_equal(found.predict(sample()), expected[0])
    assert_frame_equal(found.level2_residuals(), expected[1], rtol=1e-3)
    assert found._fit.point.deviance == pytest.approx(result._fit.point.deviance, abs=1e-4)


def plain(value):
    """A record's fields, all the way down, in a form that `assert_equal` compares."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, pd.Series | pd.Index) else value


@pytest.mark.parametrize("name", FILES)
def test_no_field_of_a_fit_is_lost(name):
    """A new field fails here until the format has a key for it."""
    model, options, remove_data = FILES[name]
    result = build(sample(), **model).fit(**options)
    if remove_data:
        result.remove_data()
    found, expected = (plain(each._fit) for each in (reloaded(result), result))
    for each in (found, expected):
        each["design"] |= {"sources": None, "context": each["design"]["context"].objects}
        # Loading leaves these to be computed from the rows.
        each["memo"]["point"] = each["design"]["stored_columns"] = None
        if not remove_data:
            each["design"]["stored_statistics"] = None
        del each["memo"]["refits"]
    assert_equal(found, expected)


def test_the_parameters_are_one_labelled_vector_with_one_covariance():
    record = archive.read_record(SAVED / "version-2-sandwich.mlpath")["parameters"]
    result = opened(2, "sandwich")
    rows = [(row["role"], row["factor"], row["label"]) for row in record["table"]]
    assert rows == [
        *(("coefficient", None, name) for name in result.params.index),
        ("variance", "g", "Intercept->m"),
        ("variance", "g", "x->m"),
        ("covariance", "g", "Intercept->m ~~ x->m"),
        ("error_variance", None, "m"),
    ]
    expected = RECORDED[2, "sandwich"]
    variances = np.take(expected["cov_re"], [0, 3, 1])
    assert_allclose(record["estimates"], [*expected["params"], *variances, *expected["cov_resid"]])
    assert record["covariance"].shape == (7, 7)
    assert_allclose(np.diag(record["covariance"])[:3], np.square(expected["bse"]))


@pytest.mark.parametrize("cov_type", ["nonrobust", "CR2"])
def test_intervals_that_draw_variances_survive(cov_type):
    result = build(sample(), center="group").fit(cov_type=cov_type)
    assert_frame_equal(reloaded(result).effects("x", "y"), result.effects("x", "y"))


def test_refits_and_between_paths_outlast_rows_that_leave_no_moments():
    result = fit(sample(), **FILES["mediated-no-rows"][0])
    found = reloaded(result, remove_data=True)
    assert found._fit.memo.between_paths == result._fit.memo.between_paths != []
    assert str(found.summary()) == str(result.summary())
    result = fit(sample(), **MODELS["levels"])
    found = reloaded(result, remove_data=True)
    assert any(found._fit.memo.refits.values())
    assert_frame_equal(found.effects("x", "y"), result.effects("x", "y"))


def keys_in(value, path=""):
    """The paths of the format's own keys. A part that holds its own kind starts again."""
    if isinstance(value, list):
        return set().union(*(keys_in(each, path) for each in value))
    found = set()
    for key, each in value.items() if isinstance(value, Record) else ():
        inner = {"result": "", "of": "expressions.definitions."}.get(key, f"{path}{key}.")
        found |= {path + key} | keys_in(each, inner)
    return found


def keys_of(sources):
    return sorted(set().union(*(keys_in(archive.read_record(each)) for each in sources)))


def test_the_keys_are_those_of_this_versions_files():
    """To change a key is to change the version."""
    files = [io.BytesIO() for _ in range(len(FILES) + 1)]
    build(sample(), "m ~ x").fit_gme().save(files[-1])
    for file, (model, options, remove_data) in zip(files, FILES.values(), strict=False):
        build(sample(), **model).fit(**options).save(file, remove_data)
    pinned = keys_of(SAVED.glob(f"version-{archive.VERSION}-*.mlpath"))
    assert keys_of(files) == pinned
    assert set(keys_of(SAVED.glob("*.mlpath"))) == set(pinned)
    manual = (SAVED.parents[1] / "docs" / "saving.md").read_text()
    assert all(f"`{key}`" in manual for key in pinned if "." not in key)
