"""Dask DataFrames give the pandas result, however their groups are split."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mlpath
from tests.samples import build, fit, mediation_data

TIGHT = {"rtol": 1e-8, "atol": 1e-8}


@pytest.fixture(scope="module")
def data():
    """Shuffled rows with gaps, a lost group, a rare level and a rare dummy."""
    data = mediation_data(4, groups=40, size=12)
    data.loc[data["g"] == 7, "x"] = np.nan
    data.loc[[3, 200], "y"] = np.nan
    data.loc[[50, 51, 300], "f"] = "rare"
    data["k"] = np.arange(len(data)) % 3
    data["id"] = "school " + data["g"].astype(str)
    data["kind"] = np.where(data["g"] % 3, "public", "private")
    return data.sample(frac=1, random_state=0).reset_index(drop=True)


def partitioned(data, count=7):
    return dd.from_pandas(data, npartitions=count, sort=False)


def assert_same(found, expected):
    assert_allclose(found.llf, expected.llf, rtol=1e-11)
    assert_frame_equal(found.coefficients(), expected.coefficients(), **TIGHT)
    assert_frame_equal(found.variance_tests(), expected.variance_tests(), **TIGHT)
    assert_frame_equal(found.level2_residuals(), expected.level2_residuals(), **TIGHT)
    assert found.summary().document.notes == expected.summary().document.notes
    assert found.summary().document.facts == expected.summary().document.facts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": "group", "between": ["x -> m ~ kind + center(w)", "m -> y ~ group_sd(z)"]},
        {"center": "grand", "formula": "y ~ x * w + f + C(k) + (x | id)", "groups": None},
        {"formula": "y ~ scale(x) + center(np.exp(z)) + I(z > 2.5) + (1 | g)"},
        {"formula": "y ~ I(x - group_mean(x)) + scale(group_mean(x)) + bs(w, df=3) + (1 | g)"},
        {"formula": ["m ~ 0 + x", "y ~ 0 + m + x"], "center": "group", "groups": "kind:g"},
        {"formula": ["m ~ x + (1 | g)", "y ~ z + (1 | g)", "m ~~ y"], "between": "w ~ kind"},
    ],
)
def test_partitions_give_the_pandas_result(data, options):
    found, expected = fit(partitioned(data), **options), fit(data, **options)
    assert_same(found, expected)
    assert_frame_equal(found.predict(data), expected.predict(data), **TIGHT)


def test_any_split_serves(data):
    ordered = data.sort_values("g").assign(x=lambda d: d["x"] + 1e6)
    pieces = [ordered[:1], ordered[:0], ordered[1:84], ordered[84:96], ordered[96:]]
    frame = dd.from_map(lambda place: pieces[place], range(5), meta=ordered[:0])
    options = {"center": "grand"}
    assert_allclose(fit(frame, **options).params, fit(ordered, **options).params, rtol=1e-8)
    assert_same(fit(partitioned(data.set_index("g"), 1)), fit(data))


def test_group_data_and_later_analyses_need_no_rows(data):
    schools = data.groupby("g")[["w"]].first()
    schools.loc[3, "w"] = np.nan
    options = {"group_data": schools, "between": "x -> m ~ w"}
    models = [
        build(each, **options)
        for each in (partitioned(data.drop(columns="w")), data.drop(columns="w"))
    ]
    found, expected = (model.fit(cov_type="CR2") for model in models)
    assert_same(found, expected)
    for call in (
        lambda r: r.effects("x", "y", at={"w": [0, 1]}),
        lambda r: r.effects("w", "y"),
        lambda r: r.compare_pooling(),
        lambda r: r.homogeneity_test(),
        lambda r: r.variance_explained().to_frame(),
        lambda r: r.icc().to_frame(),
    ):
        assert_frame_equal(call(found), call(expected), rtol=1e-6, atol=1e-7)
    file = io.BytesIO()
    found.save(file)
    assert_same(mlpath.PathResults.load(file), expected)


def test_checks_look_across_partitions(data):
    halves = [data.assign(v=data["w"]), data.assign(v=data["w"] + (data["g"] == 5))]
    frame = dd.from_map(lambda place: halves[place], range(2), meta=halves[0][:0])
    with pytest.raises(mlpath.DataError, match=r"'v' varies within .* '5'"):
        build(frame, between="x -> m ~ v")
    halves = [data, data.assign(id=data["id"].str.upper())]
    with pytest.raises(mlpath.DataError, match="differ only in case"):
        build(dd.from_map(lambda place: halves[place], range(2), meta=data[:0]), groups="id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ x + (1 | g) + (1 | k)"}, "one grouping factor"),
        ({"formula": "k ~ x", "family": "poisson"}, "Gaussian equations"),
        ({"formula": "y ~ lag(x)", "time": "z"}, "without lags"),
        ({"formula": "y ~ bs(x, df=4) + (1 | g)"}, "bs.*depends on other rows"),
        ({"formula": "y ~ I(x - x.mean())"}, "depends on other rows"),
        ({"formula": "y ~ x + group_mean(center(x))"}, "group_mean.*one inside another"),
        ({"groups": np.arange(480)}, "name of the grouping column"),
    ],
)
def test_what_needs_all_rows_together_is_refused(data, options, message):
    with pytest.raises(mlpath.FormulaError, match=message):
        build(partitioned(data), **options)


def test_calls_that_need_rows_say_why_they_cannot_run(data):
    result = fit(partitioned(data))
    for call in (result.level1_residuals, result.bootstrap, result.simulate, result.model.matrices):
        with pytest.raises(mlpath.DataError, match="Dask"):
            call()


def test_a_cluster_reads_parquet(data, tmp_path):
    partitioned(data).to_parquet(tmp_path)
    options = {"formula": "y ~ halve(x) + f + (1 | g)", "context": {"halve": lambda x: x / 2}}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        found = fit(dd.read_parquet(tmp_path), **options)
    assert_same(found, fit(pd.read_parquet(tmp_path), **options))
