"""Empty cells, nested factors and levels without events, against fits that avoid them."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError, PathResults
from mlpath.likelihood.scaling import new_columns
from tests.samples import build, fit


@pytest.fixture(scope="module")
def whole():
    rng, count = np.random.default_rng(1), 480
    g = np.arange(count) // 12
    x, u = rng.normal(size=count), rng.normal(size=40)[g]
    frame = pd.DataFrame({"g": g, "h": np.arange(count) % 7, "x": x, "w": rng.normal(size=40)[g]})
    frame["a"], frame["b"] = rng.choice(list("pqr"), count), rng.choice(list("uv"), count)
    frame["district"] = [f"d{j % 6}" for j in g]
    frame["region"] = [f"r{j % 6 // 2}" for j in g]
    frame["y"] = u + 0.3 * x + rng.normal(size=count)
    frame["hit"] = 1.0 * (0.5 * x + u + rng.logistic(size=count) > 0)
    frame["n"] = rng.poisson(np.exp(0.4 * x + 0.5 * u))
    return frame


def emptied(frame, level="r", other="b", its="v"):
    some = frame[(frame.a != level) | (frame[other] != its)]
    return some.assign(cell=some.a + some[other])


def reloaded(result):
    result.save(file := io.BytesIO())
    return PathResults.load(file)


def notes(result):
    return " ".join(result.summary().document.notes)


@pytest.mark.parametrize("empty", [("r", "b", "v"), ("p", "b", "u"), ("q", "region", "r2")])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ {} + x + (1 | g)", {}),
        ("y ~ ({}) * x + ({}) * w + (1 | g)", {}),
        ("y ~ {} + (1 | g) + (1 | h)", {}),
        ("hit ~ {} + x + (1 | g)", {"family": "logit"}),
    ],
)
def test_an_empty_cell_gives_the_model_of_the_other_cells(whole, empty, formula, options):
    data = emptied(whole, *empty)
    found, cells = (
        build(data, formula.replace("{}", terms), **options).fit(reml=False)
        for terms in (f"a * {empty[1]}", "cell")
    )
    assert len(found.params) == len(cells.params)
    assert_allclose(found.llf, cells.llf, atol=1e-6)
    assert_allclose(reloaded(found).predict(data), cells.predict(), atol=1e-5)
    assert "aliased" in notes(found)
    with pytest.raises(DataError, match="combination of levels"):
        reloaded(found).predict(whole)


def test_a_likelihood_ratio_tests_an_interaction_with_an_empty_cell(whole):
    full, additive, cells = (
        build(emptied(whole), f"y ~ {terms} + (1 | g)").fit(reml=False)
        for terms in ("a * b", "a + b", "cell")
    )
    found = full.compare_lr_test(additive)
    assert_allclose((found.statistic, found.df), (2 * (cells.llf - additive.llf), 1), atol=1e-6)


def test_an_empty_cell_takes_its_random_path_with_it(whole):
    model = build(emptied(whole), "y ~ a * b")
    assert len(model.exog_names) == 5 and "a[T.r]:b[T.v]->y" not in model.exog_names
    assert list(model.fit().cov_re.index) == model.exog_names


@pytest.mark.parametrize("center", [None, "group", "grand"])
def test_centring_and_partitions_find_the_same_empty_cell(whole, center):
    data = emptied(whole)
    found, parts = (
        fit(each, "y ~ a * b + (1 | g)", center=center)
        for each in (data, dd.from_pandas(data, npartitions=3))
    )
    assert "'a[T.r]:b[T.v]->y': left out" in notes(found)
    pd.testing.assert_series_equal(parts.params, found.params, atol=1e-8)
    assert_allclose(parts.predict(data), found.predict(), atol=1e-8)


@pytest.mark.parametrize(
    ("terms", "between"),
    [
        ("region + district", None),
        ("district + region", None),
        ("1", "Intercept -> y ~ region / district"),
    ],
)
def test_a_nested_factor_gives_the_model_of_the_finer_one(whole, terms, between):
    found = build(whole, f"y ~ {terms} + x + (1 | g)", between=between).fit(reml=False)
    finer = build(whole, "y ~ district + x + (1 | g)").fit(reml=False)
    assert_allclose([found.llf, found.aic], [finer.llf, finer.aic])
    assert_allclose(found.predict(whole), finer.predict(), atol=1e-7)


@pytest.mark.parametrize("terms", ["size + district", "district + size"])
def test_a_number_that_a_factor_determines_is_refused(whole, terms):
    data = whole.assign(size=np.sqrt(whole.g % 6))
    with pytest.raises(DataError, match=r"collinear.*'size|'size->y' is collinear"):
        build(data, f"y ~ {terms} + (1 | g)")


def with_level(frame, level, **values):
    rare = frame.index.isin([5, 105, 300])
    changed = {name: frame[name].mask(rare, value) for name, value in values.items()}
    return frame.assign(a=frame.a.mask(rare, level), **changed), rare


@pytest.mark.parametrize("level", ["s", "a", "pq"])
@pytest.mark.parametrize(
    ("formula", "family", "value"),
    [
        ("hit ~ x + a + (1 | g)", "logit", 0),
        ("hit ~ x * a + b + (1 | g)", "probit", 1),
        ("n ~ x + a + (1 | g) + (1 | h)", "poisson", 0),
    ],
)
def test_a_certain_level_gives_the_fit_without_its_rows(whole, level, formula, family, value):
    name = formula.split()[0]
    data, rare = with_level(whole, level, **{name: value})
    found, expected = (fit(rows, formula, family=family) for rows in (data, data[~rare]))
    pd.testing.assert_series_equal(found.params, expected.params, atol=1e-5)
    assert_allclose(found.bse, expected.bse, rtol=1e-4)
    assert_allclose(found.llf, expected.llf, atol=1e-5)
    assert f"events where 'a' is '{level}'" in notes(found) and "infinite" in notes(found)
    predicted = reloaded(found).predict(data)[name]
    assert_allclose(predicted[~rare], expected.predict()[name], atol=1e-4)
    assert_allclose(predicted[rare], value, atol=1e-12)
    assert (found.simulate(seed=0)[name][rare] == value).all()


def test_the_other_equations_keep_the_rows_of_a_certain_level(whole):
    data, rare = with_level(whole, "s", hit=0)
    formulas = ["y ~ x + a + (1 | g)", "hit ~ y + a + (1 | g)"]
    both = fit(data, formulas, family={"hit": "logit"}, path_cov="by_equation")
    parts = build(data, formulas[0]).fit(reml=False), fit(data[~rare], formulas[1], family="logit")
    assert_allclose(both.params, pd.concat([each.params for each in parts]), atol=1e-3)
    assert_allclose(both.llf, sum(each.llf for each in parts), atol=1e-2)


@pytest.mark.parametrize(
    ("terms", "certain"),
    [
        ("region", "region == 'r0'"),
        ("C(a, Sum)", "a == 'q'"),
        ("a * b", "a == 'r' and b == 'v'"),
        ("a + b", "b == 'u'"),
    ],
)
def test_certain_cells_of_other_kinds(whole, terms, certain):
    inside = whole.eval(certain)
    data = whole.assign(hit=whole.hit.mask(inside, 0))
    found, rest = (
        build(rows, f"hit ~ x + {each} + (1 | g)", family="logit").fit(quadrature=11)
        for rows, each in ((data, terms), (data[~inside], terms.replace(" + b", "")))
    )
    assert_allclose(found.llf, rest.llf, atol=1e-5)
    assert_allclose(found.predict(data)[~inside], rest.predict(), atol=1e-4)
    assert len(found.bootstrap(3, seed=0).params) == 3


@pytest.mark.parametrize(
    ("larger", "smaller", "certain", "df"),
    [
        ("x + a", "x", "a == 'p'", 2),
        ("x + a", "x", "a == 'r'", 2),
        ("a * b", "a + b", "a == 'p' and b == 'u'", 2),
        ("x + a", "a", "a == 'r'", 1),
    ],
)
def test_a_likelihood_ratio_counts_a_certain_level(whole, larger, smaller, certain, df):
    inside = whole.eval(certain)
    data = whole.assign(hit=whole.hit.mask(inside, 0))
    full, restricted, rest = (
        build(rows, f"hit ~ {terms} + (1 | g)", family="logit").fit(quadrature=11)
        for rows, terms in ((data, larger), (data, smaller), (data[~inside], larger))
    )
    found = full.compare_lr_test(restricted)
    assert_allclose((found.statistic, found.df), (2 * (rest.llf - restricted.llf), df), atol=1e-4)


@pytest.mark.parametrize(
    ("larger", "smaller", "words"),
    [
        ("x + w + a + (1 | g)", "b + (1 | g)", "not nested"),
        ("x + b + (x | g)", "x + (0 | g)", "separate steps"),
    ],
)
def test_likelihood_ratios_that_a_certain_level_rules_out(whole, larger, smaller, words):
    data = whole.assign(hit=whole.hit.mask(whole.b == "u", 0))
    full, restricted = (fit(data, f"hit ~ {each}", family="logit") for each in (larger, smaller))
    with pytest.raises(FormulaError, match=words):
        full.compare_lr_test(restricted)


def test_a_level_that_no_coefficient_frees_keeps_its_rows(whole):
    data, _ = with_level(whole, "s", hit=0)
    assert (
        "a[T.s]->hit" in build(data, "hit ~ a + (1 | g)", family="logit", center="group").exog_names
    )


def test_a_factor_that_decides_every_row_is_refused(whole):
    with pytest.raises(DataError, match="Separation"):
        build(whole.assign(hit=1.0 * (whole.a == "p")), "hit ~ a + (1 | g)", family="logit")


@pytest.mark.parametrize("rows", [4, 50])
def test_new_columns_are_those_that_raise_the_rank(rows):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, rows))
    ones = np.ones(rows)
    columns = np.array([ones, a, 3 * ones, a - a.mean(), 0 * a, b + 100, a - b, c, d])
    ranks = [np.linalg.matrix_rank(columns[: count + 1]) for count in range(len(columns))]
    assert new_columns(columns).tolist() == (np.diff(ranks, prepend=0) > 0).tolist()
