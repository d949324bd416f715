"""Tables as people bring them: missing values, ids, indexes, types and names."""

import re
from ast import literal_eval
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError
from tests.samples import assert_same_fit, build, fit, mediation_data

DATA = mediation_data()
STUDENTS, SCHOOLS = DATA.drop(columns="w"), DATA.groupby("g", as_index=False).w.first()
MODERATED = {"between": "x -> m ~ w"}
WITH_FACTOR = "y ~ x + f + (x | g)"


@pytest.fixture(scope="module")
def base():
    return fit(DATA, **MODERATED)


def test_missing_values_leave_every_equation():
    students, schools = STUDENTS.astype({"g": float}), SCHOOLS.copy()
    for row, name in enumerate(["x", "m", "y", "g", "z"]):
        students.loc[10 * row, name] = np.nan
    students.loc[50] = np.nan
    schools.loc[29, "w"] = np.nan
    result = fit(students, group_data=schools, **MODERATED)
    assert_same_fit(result, fit(DATA.drop([0, 10, 20, 30, 50, *range(232, 240)]), **MODERATED))
    losses = result.model.design.losses
    assert (result.nobs, losses.rows, losses.groups) == (227, 13, 1)
    assert "13 rows" in " ".join(str(result.summary()).split())


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "x + group_mean(x)", "poly(x, 2)"])
@pytest.mark.parametrize("gap", ["x", "y"])
def test_statistics_are_taken_on_the_sample(term, gap):
    formula, data = f"y ~ {term} + (1 | g)", DATA.assign(**{gap: DATA[gap].mask(DATA.index == 6)})
    assert_same_fit(fit(data, formula), fit(DATA.drop(6), formula))


def test_unusable_values_are_named():
    gap = DATA.assign(x=DATA.x.mask(DATA.index == 3))
    with pytest.raises(DataError, match=r"'x' is missing in 1 rows, first at position 3"):
        build(gap, missing="raise")
    with pytest.raises(DataError, match="'x' holds infinity"):
        build(gap.fillna(np.inf))
    with pytest.raises(DataError, match=r"'np.log\(x\)' is missing or infinite for 124"):
        build(DATA, "y ~ np.log(x)")
    with pytest.raises(DataError, match="'x' is missing in 240"):
        build(DATA.assign(x=None))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: g + 2**60,
        lambda g: g / 4,
        lambda g: g.map("school {:02}".format),
        lambda g: pd.to_datetime(g, unit="D"),
        lambda g: pd.Categorical(g, categories=range(-3, 40)),
    ],
)
def test_ids_of_any_type(base, relabel):
    students, schools = (table.assign(g=relabel(table.g)) for table in (STUDENTS, SCHOOLS))
    result = fit(students, group_data=schools[::-1], **MODERATED)
    assert_same_fit(result, base)
    assert list(result.random_effects.index) == list(result.group_params.index) == list(schools.g)


@pytest.mark.parametrize(
    ("usual", "twin"),
    [("7", 7), ("7", "7.0")]
    + [("a b", twin) for twin in ("A b", "a b ", "a  b", "a\tb", "a\r\nb", "a b\u200b")],
)
def test_ids_that_look_alike(usual, twin):
    ids = DATA.g.map("s{}".format).astype(object)
    ids[:4], ids[4:8] = usual, twin
    with pytest.raises(DataError, match="differ only in case, spaces or type") as refusal:
        build(DATA.assign(g=ids))
    remedy = literal_eval(re.search(r"\.replace\((\{.*\})\)", str(refusal.value))[1])
    assert len(fit(DATA.assign(g=ids.replace(remedy))).random_effects) == DATA.g.nunique()


def test_float_ids_that_may_have_merged():
    with pytest.raises(DataError, match="too large to be exact"):
        build(DATA.assign(g=(DATA.g + 10**8).astype("float32")))


@pytest.mark.parametrize(
    ("students", "schools", "cause"),
    [
        (STUDENTS, SCHOOLS.astype({"g": str}), "numbers in data but text in group_data"),
        (
            STUDENTS.assign(g=DATA.g.map("s{}".format)),
            SCHOOLS.assign(g=SCHOOLS.g.map("S{} ".format)),
            "case or spaces",
        ),
        (STUDENTS, pd.concat([SCHOOLS, SCHOOLS[4:5]]), "several rows for '4' in 'g'"),
        (STUDENTS, SCHOOLS.drop(7), "no row for '7' in 'g'"),
        (STUDENTS.assign(g=DATA.g + 1), SCHOOLS[["w"]], "needs the ids 'g'"),
        (DATA, SCHOOLS.assign(w=SCHOOLS.w + (SCHOOLS.g == 2)), "'w' differs .* for '2'"),
    ],
)
def test_group_data_that_do_not_match(students, schools, cause):
    with pytest.raises(DataError, match=cause):
        build(students, group_data=schools, **MODERATED)


@pytest.mark.parametrize(
    ("students", "schools"),
    [
        (STUDENTS, pd.concat([SCHOOLS, pd.DataFrame({"g": [99], "w": [np.nan]})])),
        (STUDENTS, SCHOOLS.set_index("g")[::-1]),
        (STUDENTS, SCHOOLS.set_index("g").w),
        (STUDENTS.astype({"g": float}), pl.from_pandas(SCHOOLS)),
        (DATA.assign(w=DATA.w.astype("float32").mask(DATA.index % 3 == 0)), SCHOOLS),
    ],
)
def test_group_data_that_match(base, students, schools):
    assert_same_fit(fit(students, group_data=schools, **MODERATED), base)


@pytest.mark.parametrize(
    "data",
    [
        DATA.set_axis(np.arange(240) % 7),
        DATA.set_axis(np.arange(240)[::-1]),
        DATA.set_index("g"),
        DATA.set_index(["f", "g"]),
    ],
)
def test_any_index(data):
    def with_gap(frame):
        return frame.assign(x=np.where(np.arange(240) == 5, np.nan, frame.x))

    resid = fit(with_gap(data)).resid
    assert resid.index.equals(data.index)
    assert_allclose(resid, fit(with_gap(DATA)).resid)
    assert resid.iloc[5].isna().all()


def test_a_series_of_ids_is_aligned_and_an_array_is_not(base):
    shuffled = DATA.g.sample(frac=1, random_state=0)
    assert_same_fit(fit(DATA, groups=shuffled, **MODERATED), base)
    assert_same_fit(fit(DATA[::-1], groups=DATA.g.to_numpy()[::-1], **MODERATED), base)
    with pytest.raises(DataError, match="index of `groups`"):
        build(DATA, groups=DATA.g[1:])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[
            ("f", t)
            for t in ("string", "string[python]", "large_string[pyarrow]", object, "category")
        ],
        *[("n", t) for t in ("Int64", "int8", "uint8", "int16[pyarrow]", "float32", object)],
        *[("x", t) for t in ("Float64", "double[pyarrow]", object)],
        *[("b", t) for t in (bool, "boolean", "bool[pyarrow]")],
    ],
)
def test_column_types(name, dtype):
    data = DATA.assign(n=np.arange(240.0) % 101, b=(DATA.z > 0) * 1.0)
    formula = "y ~ f + n:b + I(n * n) + x + (1 | g)"
    assert_same_fit(fit(data.astype({name: dtype}), formula), fit(data, formula))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda d: pl.from_pandas(d, nan_to_null=False).lazy(),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.assign(x=d.x.map(Decimal)),
        lambda d: d.to_dict("list"),
    ],
)
def test_other_frames_with_gaps(convert):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 1), f=DATA.f.mask(DATA.index == 2))
    assert_same_fit(fit(convert(data), WITH_FACTOR), fit(DATA.drop([1, 2]), WITH_FACTOR))


@pytest.mark.parametrize(
    ("write", "read"),
    [(pyreadstat.write_sav, pd.read_spss), (pyreadstat.write_dta, pd.read_stata)],
)
def test_frames_from_spss_and_stata(tmp_path, write, read):
    """They hold value labels as categories, and missing text as empty strings."""
    stored = DATA.assign(f=DATA.f.map({"a": 1, "b": 2, "c": 3}), g=DATA.g.astype(str))
    stored.loc[0, "g"] = ""
    labels = {"f": {1: "a", 2: "b", 3: "c", 9: "refused"}}
    write(stored, str(tmp_path / "data"), variable_value_labels=labels)
    assert_same_fit(fit(read(tmp_path / "data"), WITH_FACTOR), fit(DATA[1:], WITH_FACTOR))


@pytest.mark.parametrize("term", ["x", "center(x)", "I(x * 2)", "x:z", "group_mean(x)"])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        (DATA.x.round(1).astype(str), r"\d"),
        (DATA.x.abs().map("({:.1f})".format), r"\(\d"),
        (DATA.x.round(1).astype(str).mask(DATA.index == 0, ""), r"\d"),
        (DATA.x.astype(object).mask(DATA.index == 0, "."), r"'\.'"),
        (DATA.x.round(1).astype(str).str.replace(".", ","), r"\d,\d"),
    ],
)
def test_numbers_held_as_text(term, column, value):
    with pytest.raises(DataError, match=f"'x' holds numbers as text.*{value}"):
        build(DATA.assign(x=column), f"y ~ {term}")


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pd.Categorical(DATA.x.round().astype(object).mask(DATA.z > 2, "refused")), "'refused'"),
        (pd.to_datetime(DATA.index % 3, unit="D"), "datetime"),
        (pd.to_datetime(DATA.index % 3, unit="D").date, "datetime"),
        (DATA.f.replace("c", " "), "spaces alone"),
        (DATA.f.replace("c", "A"), "only in case"),
    ],
)
def test_accidental_factors(column, cause):
    with pytest.raises(DataError, match=cause):
        build(DATA.assign(x=column), "y ~ x + (1 | g)")


def test_text_can_be_declared_a_factor_or_converted():
    data = DATA.assign(k=(DATA.index % 2).astype(str))
    expected = fit(data.astype({"k": int}), "y ~ k").params
    for term in ("C(k)", "k.astype(float)", "pd.to_numeric(k)", "I(k == '1')"):
        assert_allclose(fit(data, f"y ~ {term}", context={"pd": pd}).params, expected)


@pytest.mark.parametrize("name", ["my y", "IQ.verb", "größe", "class", "C", "center", "a:b ~ c"])
@pytest.mark.parametrize("quoted", ["`{}`", "Q('{}')"])
def test_one_quoting_rule(base, name, quoted):
    m = quoted.format(name)
    result = fit(
        DATA.rename(columns={"m": name}), [f"{m} ~ x", f"y ~ {m} + x"], between=f"x -> {m} ~ w"
    )
    assert_allclose(result.params, base.params)
    assert f"{name}->y" in result.params
    assert_allclose(result.t_test(f"{m}->y = 0").effect, base.params["m->y"])
    model = build(
        DATA.rename(columns={"m": name}), f"y ~ C(f) + center({m})", between=f"{m}->y ~ w"
    )
    assert model.exog_names[-1].endswith(")->y~w")


def test_the_users_data_are_neither_changed_nor_followed():
    data = DATA.copy()
    model = build(data, center="group")
    pd.testing.assert_frame_equal(data, DATA)
    data.loc[:, "y"] = 0.0
    assert_allclose(model.fit().resid, fit(DATA, center="group").resid)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("students.csv", "must be a data frame"),
        ({"g": [1, 2], "y": [1]}, "one length"),
        (DATA[:0], "No row"),
        (pd.concat([DATA, DATA.x], axis=1), "several columns named 'x'"),
    ],
)
def test_unusable_tables(data, cause):
    with pytest.raises(DataError, match=cause):
        build(data)


@pytest.mark.parametrize("renumbered", [False, True])
def test_left_over_row_numbers_are_not_taken_for_ids(renumbered):
    schools = SCHOOLS.rename(columns={"g": "id"}).sample(frac=1, random_state=0)
    schools.index = range(len(schools)) if renumbered else schools.index[::-1]
    with pytest.raises(DataError, match="needs the ids 'g'"):
        build(STUDENTS, "y ~ x + w", group_data=schools)


def test_a_mistyped_group_level_cell_does_not_become_a_random_path():
    data = DATA.assign(w=DATA.w.mask(DATA.index == 9, 5))
    with pytest.raises(DataError, match="'w' differs between groups, but varies within only 1"):
        build(data, "y ~ x * w")
    assert fit(data, "y ~ x * w + (x | g)").converged
    assert fit(DATA.assign(rare=DATA.index.isin([0, 1])), "y ~ rare").converged


def test_categories_may_be_counts_with_an_open_end():
    data = DATA.assign(k=pd.Categorical.from_codes(DATA.index % 3, ["1", "2", "3 or more"]))
    assert "k[T.3 or more]->y" in fit(data, "y ~ k + (1 | g)").params


@pytest.mark.parametrize("shift", [1e2, 1e4, 3e4, 1e5, 1e6])
def test_a_far_origin_in_a_random_product_is_harmless_or_refused(shift):
    data = DATA.assign(z=DATA.z + shift)
    if shift > 1e4:
        with pytest.raises(DataError, match="centre any variable"):
            build(data, "y ~ x * z")
    else:
        assert_allclose(fit(data, "y ~ x * z").llf, fit(DATA, "y ~ x * z").llf, atol=1e-3)


def test_arguments_of_the_wrong_kind_are_refused():
    with pytest.raises(FormulaError, match="name of a column"):
        build(DATA, "y ~ x", known_variance=DATA.x**2)
    with pytest.raises(FormulaError, match="reml must be"):
        build(DATA, "y ~ x").fit(reml="ML")


def test_a_dot_covers_a_column_named_none():
    data = DATA[["g", "y", "x"]].rename(columns={"x": "None"})
    assert build(data, "y ~ . + (1 | g)").exog_names == ["Intercept->y", "None->y"]
