"""Frames from polars, SPSS, Stata and Dask, and formulas that only look like another program's."""

import datetime
import itertools
import subprocess
import sys
import unicodedata
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError, PathResults
from mlpath.data import tables
from tests.samples import assert_same_fit, build, fit, mediation_data

DATA = mediation_data()
DATA["passed"] = np.where(DATA.y > DATA.y.median(), "yes", "no")
BACKWARDS = DATA.sort_values(["passed", "f"], ascending=False, ignore_index=True)


@pytest.mark.parametrize(
    "right",
    ["0*x", "x*0", "(0)*x", "0:x", "1*x", "-1*x", "x/2", ".5 * np.log(x**2)", "(0*x | g)"],
)
def test_no_product_with_a_number_is_a_term(right):
    with pytest.raises(FormulaError, match="by a number"):
        build(DATA, f"y ~ m + {right}")
    with pytest.raises(FormulaError, match="by a number"):
        build(DATA, "y ~ m", between=f"m -> y ~ w + {right}")


@pytest.mark.parametrize(
    "right",
    [
        "0 + m + x:z  # not 0*x",
        "x*z - 1",
        "(x + z)**2:m",
        "I(2*x) + {z/2}*m + np.log((m*m + 1)*2)",
        "`0*x − 1`*z + center(x)*z",
        "I((x > 0) | (z > 1) | (m > 2)) + I(f == 'a')",
        "poly(x, degree=T)",
    ],
)
def test_what_only_resembles_a_habit_is_read(right):
    data = DATA.assign(**{"0*x − 1": DATA.x**2})
    assert len(build(data, f"y ~ (1 | g) + {right}", context={"T": 2}).exog_names) > 1


def test_a_polars_categorical_is_its_text():
    frame = pl.from_pandas(BACKWARDS).with_columns(pl.col("f", "passed").cast(pl.Categorical))
    model = {"formula": "passed ~ m + f + (1 | g)", "family": "logit"}
    found = fit(frame, **model)
    assert found.params["m->passed"] > 0
    assert_same_fit(found, fit(DATA, **model), rtol=1e-5)


def test_a_polars_enum_keeps_its_order():
    order = ["c", "unused", "a", "b"]
    frame = pl.from_pandas(DATA).with_columns(pl.col("f").cast(pl.Enum(order)))
    expected = fit(DATA.assign(f=pd.Categorical(DATA.f, order)), "y ~ f + (1 | g)")
    assert "f[T.a]->y" in expected.params
    assert_same_fit(fit(frame, "y ~ f + (1 | g)"), expected)


@pytest.mark.parametrize(
    "ids",
    [
        pl.col("g") + 2**60,
        pl.col("g").cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
        pl.col("g").cast(pl.Int128),
        pl.col("g").cast(pl.String).cast(pl.Categorical),
        pl.col("g").cast(pl.Date),
        pl.col("g").cast(pl.Date).cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
        pl.col("g").cast(pl.Decimal(10, 2)),
    ],
    ids=["int64", "uint64", "int128", "categorical", "date", "zoned", "decimal"],
)
def test_polars_ids_with_a_gap(ids):
    frame = pl.from_pandas(DATA).with_columns(g=pl.when(pl.int_range(240) > 0).then(ids))
    found = fit(frame.lazy(), "y ~ x")
    assert_same_fit(found, fit(DATA[1:], "y ~ x"))
    first, label = frame["g"][1], found.model.design.levels["g"].labels[0]
    assert label == (pd.Timestamp(first) if isinstance(first, datetime.date) else first)


def test_only_the_models_polars_columns_are_converted(monkeypatch):
    converted, convert = set(), tables.from_polars
    monkeypatch.setattr(tables, "from_polars", lambda c: converted.add(c.name) or convert(c))
    fit(pl.from_pandas(DATA), "y ~ x")
    assert converted == {"g", "x", "y"}


def test_polars_needs_no_pyarrow(tmp_path):
    pl.from_pandas(DATA).write_csv(tmp_path / "data.csv")
    program = """if True:
        import sys
        sys.modules["pyarrow"] = None
        import mlpath, polars as pl
        data = pl.read_csv("data.csv", schema_overrides={"f": pl.Categorical})
        data = data.with_columns(wide=pl.col("g").cast(pl.Int128), nested=pl.concat_list("x"))
        result = mlpath.PathModel.from_formula("y ~ f + passed + (1 | g)", data).fit()
        assert len(result.simulate(seed=0)) == len(result.predict(data)) == 240
        print(result.llf)
    """.replace("data.csv", (tmp_path / "data.csv").as_posix())
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    assert_allclose(float(printed.stdout), fit(DATA, "y ~ f + passed + (1 | g)").llf)


@pytest.mark.parametrize("values", [5, 62])
@pytest.mark.parametrize("code_occurs", [False, True])
@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.filterwarnings("ignore::pandas.errors.CategoricalConversionWarning")
def test_a_label_on_a_missing_code_makes_no_dummies(tmp_path, suffix, code_occurs, values):
    data = DATA[["g", "y"]].assign(age=18.0 + DATA.index % values)
    data.loc[0, "age"] = 99 if code_occurs else 18
    path, labels = tmp_path / f"survey.{suffix}", {"age": {99: "refused"}}
    if suffix == "sav":
        pyreadstat.write_sav(data, path, variable_value_labels=labels)
    else:
        data.to_stata(path, value_labels=labels)
    read = pd.read_spss if suffix == "sav" else pd.read_stata
    with pytest.raises(DataError, match=r"'age' holds numbers.*convert_categoricals=False"):
        build(read(path), "y ~ age + (1 | g)")
    numbers = read(path, convert_categoricals=False)
    assert_same_fit(fit(numbers, "y ~ age + (1 | g)"), fit(data, "y ~ age + (1 | g)"))
    assert len(build(read(path), "y ~ C(age) + (1 | g)").exog_names) == values + code_occurs


def test_a_few_integers_made_categorical_are_a_factor():
    data = DATA.assign(k=(DATA.index % 4).astype("category"))
    assert len(build(data, "y ~ k + (1 | g)").exog_names) == 4


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_single_precision_decimals_meet_their_thresholds(dtype):
    data = DATA.assign(dose=(DATA.index % 7 - 1) / 10).assign(dose=lambda d: d.dose.mask(d.z > 2))
    formula = "y ~ I(dose > 0.2) + I(dose == 0.1) + (1 | g)"
    assert_same_fit(fit(data.astype({"dose": dtype}), formula), fit(data, formula))


def test_levels_are_found_in_either_precision():
    data = DATA.assign(dose=DATA.index % 3 / 3)
    result = fit(data, "y ~ C(dose) + (1 | g)")
    assert_allclose(result.predict(data.astype({"dose": "float32"})), result.predict(data))


@pytest.mark.parametrize(
    "twin",
    [
        "São\xa0José",
        "São\u202fJosé",
        "São  José",
        "São José.",
        "São José\u200b",
        "\ufeffSão José",
        unicodedata.normalize("NFD", "São José"),
    ],
)
def test_labels_that_print_alike(twin):
    names = DATA.g.map("school {}".format).mask(DATA.g == 0, "São José")
    mixed = names.mask(DATA.index == 0, twin)
    with pytest.raises(DataError, match="differ only") as refusal:
        build(DATA.assign(g=mixed))
    assert ascii(twin) in str(refusal.value)
    with pytest.raises(DataError, match="differ only"):
        build(DATA.assign(f=mixed, g=DATA.index % 8), "y ~ f + (1 | g)")
    with pytest.raises(DataError, match="only in case or spaces"):
        fit(DATA.assign(g=names), "y ~ 1").predict({"g": [twin]})


def rereads(change):
    """A Dask frame to which `change` is applied with a new random stream at every reading."""
    seeds = itertools.count()
    return dd.from_pandas(DATA, npartitions=3).map_partitions(
        lambda part: change(part, np.random.default_rng(next(seeds))), meta=DATA[:0]
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda part, rng: part.sample(frac=0.8, random_state=rng),
        lambda part, rng: part.assign(y=part.y + rng.normal(size=len(part))),
        lambda part, rng: part.assign(x=rng.permutation(part.x)),
        lambda part, rng: part.assign(g=rng.integers(10**6) + part.g),
    ],
    ids=["rows", "values", "pairing", "ids"],
)
def test_a_dask_frame_that_changes_between_readings(change):
    with pytest.raises(DataError, match=r"persist\(\)"):
        build(rereads(change), "y ~ x")
    fixed = rereads(change).persist()
    assert_same_fit(fit(fixed, "y ~ x"), fit(fixed.compute(), "y ~ x"))


def test_row_order_and_rounding_may_change_between_readings():
    def change(part, rng):
        return part.assign(x=part.x * (1 + 1e-15 * rng.normal())).sample(frac=1, random_state=rng)

    assert_same_fit(fit(rereads(change), "y ~ x"), fit(DATA, "y ~ x"))


def test_no_warnings_filter_is_set(monkeypatch):
    """Filters belong to the process, so threads would restore them out of turn."""
    callers, real = [], warnings.catch_warnings

    def spy(**options):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return real(**options)

    monkeypatch.setattr(warnings, "catch_warnings", spy)
    before = list(warnings.filters)
    fit(DATA, "y ~ x * C(f, levels=['c', 'b', 'a']) + (1 | g)").summary()
    assert not [name for name in callers if name.startswith("mlpath")]
    assert warnings.filters == before


def test_a_filter_that_dasks_threads_leave_is_removed():
    def change(part, _):
        warnings.filterwarnings("ignore", "left behind")
        return part

    data, before = rereads(change), list(warnings.filters)
    build(data, "y ~ x")
    assert warnings.filters == before


def test_a_saved_formula_is_not_judged_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("mlpath.model.refuse_habits", lambda *_: None)
        result = fit(DATA, "y ~ m + 0*x + (1 | g)")
    result.save(tmp_path / "fit")
    assert_allclose(PathResults.load(tmp_path / "fit").predict(DATA), result.predict(DATA))
