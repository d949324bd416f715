"""The pooling comparison for several factors and discrete outcomes, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from mlpath import PathModel
from mlpath.families import find_family
from mlpath.likelihood.generalized import separated

FAMILIES = {
    "logit": ("b", sm.families.Binomial()),
    "probit": ("b", sm.families.Binomial(sm.families.links.Probit())),
    "poisson": ("c", sm.families.Poisson()),
}
NESTED, CROSSED = "(x | g) + (1 | top)", "(x | g) + (1 | area)"


@pytest.fixture(scope="module")
def data():
    """Shuffled. Group 0 has one row, 1 has no events, and x separates 2 wholly and 3 in part."""
    rng = np.random.default_rng(3)
    g = rng.permutation(np.repeat(np.arange(36), np.r_[1, rng.integers(12, 30, 35)]))
    top, area = g // 3, rng.integers(10, size=len(g))

    def normal(codes):
        return rng.normal(size=codes.max() + 1)[codes]

    x, w, v = rng.normal(size=len(g)).round(1) * (g != 3), normal(g), normal(g) + normal(top)
    x[g == 3] = np.arange(np.sum(g == 3)) % 2
    eta = (0.6 + 0.3 * normal(g)) * x + 0.3 * w + 0.5 * (normal(g) + normal(top) + normal(area))
    b, c = (eta + rng.logistic(size=len(g)) > 0).astype(int), rng.poisson(np.exp(eta))
    b[g == 1] = c[g == 1] = 0
    b[g == 2] = x[g == 2] > 0
    b[(g == 3) & (x == 1)] = c[(g == 3) & (x == 1)] = 0
    columns = {"g": g, "top": top, "area": area, "x": x, "w": w, "v": v, "b": b, "c": c}
    return pd.DataFrame(columns).assign(y=eta + rng.normal(size=len(g)), a=normal(area))


def fit(data, formula, groups="g", **options):
    return PathModel.from_formula(formula, data, groups=groups, **options).fit()


def by(codes):
    return {"cov_type": "cluster", "cov_kwds": {"groups": np.asarray(codes)}}


def glm(formula, data, family, **options):
    model = smf.glm(formula, data, family=FAMILIES[family][1])
    return model.fit(method="newton", tol=1e-12, **options)


def assert_column(table, column, reference, terms):
    assert_allclose(table[column], reference.params[terms], rtol=1e-6)
    assert_allclose(table[f"{column}_se"], reference.bse[terms], rtol=1e-6)


@pytest.fixture(scope="module", params=FAMILIES)
def discrete(request, data):
    outcome = FAMILIES[request.param][0]
    result = fit(data, f"{outcome} ~ x + w + (1 | g)", family=request.param)
    return request.param, outcome, result


def test_pooled_is_a_glm(data, discrete):
    family, outcome, result = discrete
    for cov_type, options in (("nonrobust", {}), ("cluster", by(data.g))):
        reference = glm(f"{outcome} ~ w + x", data, family, **options)
        table = result.compare_pooling(cov_type=cov_type)
        assert_column(table, "pooled", reference, ["Intercept", "w", "x"])


def test_within_is_a_glm_with_dummies(data, discrete):
    family, outcome, result = discrete
    means = data.groupby("g")[outcome].transform("mean")
    rows = data[(means > 0) & ((means < 1) | (family == "poisson"))]
    formula, table = f"{outcome} ~ x + C(g)", result.compare_pooling(cov_type="nonrobust")
    assert_column(table.iloc[-1:], "within", glm(formula, rows, family), ["x"])
    assert table["within"].iloc[:2].isna().all()
    robust = glm(formula, rows, family, **by(rows.g))
    one_for_the_dummies = np.sqrt(robust.df_resid / (len(rows) - 2))
    found = result.compare_pooling()["within_se"].iloc[-1]
    assert_allclose(found, robust.bse["x"] * one_for_the_dummies, rtol=1e-6)


def test_each_group_has_its_own_glm_or_missing_values(data, discrete):
    family, outcome, result = discrete
    own = {
        g: glm(f"{outcome} ~ x", rows, family)
        for g, rows in data.groupby("g")
        if g
        and separated(rows[outcome].to_numpy(), np.array([rows.x**0, rows.x]), find_family(family))
        is None
    }
    assert not {1, 3} & set(own)
    table = result.compare_pooling(by_group=True)
    slopes = table.xs(f"x->{outcome}", level="coefficient")
    assert slopes.drop(list(own))[["unpooled", "unpooled_se"]].isna().all(axis=None)
    expected = pd.DataFrame({g: (f.params.x, f.bse.x) for g, f in own.items()}, ["x", "se"]).T
    assert_allclose(slopes.loc[list(own), ["unpooled", "unpooled_se"]], expected, atol=1e-6)
    assert_allclose(slopes["pooled"], glm(f"{outcome} ~ w + x", data, family).params.x)
    assert_allclose(table["multilevel"], result.group_params.to_numpy().ravel())

    table = result.compare_pooling()
    assert_allclose(
        table.iloc[-1][["unpooled", "unpooled_se"]], expected.x.agg(["mean", "sem"]), 1e-6
    )
    groups = data.groupby("g").first().loc[list(own)]
    groups["own"] = [each.params.Intercept for each in own.values()]
    second = smf.ols("own ~ w", groups).fit(cov_type="HC2")
    assert_column(table.iloc[:2], "two_stage", second, ["Intercept", "w"])


@pytest.mark.parametrize("options", [{}, {"cov_type": "nonrobust"}, {"by_group": True}])
def test_a_gaussian_equation_is_the_same_beside_a_logit(data, options):
    shared = {"between": ["x -> y ~ w", "v ~ w"], "path_cov": "by_equation"}
    alone = fit(data, "y ~ x + (1 | g)", **shared).compare_pooling(**options)
    both = fit(data, ["y ~ x + (1 | g)", "b ~ x + (1 | g)"], family={"b": "logit"}, **shared)
    columns = [name for name in alone if not name.startswith(("multilevel", "pooling"))]
    found = both.compare_pooling(**options).loc[alone.index, columns]
    assert_allclose(found, alone[columns], rtol=1e-7)


def test_nested_errors_are_clustered_by_the_outermost_factor(data):
    table = fit(data, f"y ~ x + w + {NESTED}").compare_pooling()
    pooled = smf.ols("y ~ w + x", data).fit(**by(data.top))
    assert_column(table, "pooled", pooled, ["Intercept", "w", "x"])
    demeaned = data[["x", "y"]] - data.groupby("g")[["x", "y"]].transform("mean")
    assert_column(table.iloc[-1:], "within", smf.ols("y ~ x", demeaned).fit(**by(data.top)), ["x"])
    slopes = {g: smf.ols("y ~ x", rows).fit().params.x for g, rows in data.groupby("g") if g}
    own = pd.DataFrame({"slope": slopes})
    mean = smf.ols("slope ~ 1", own).fit(**by(own.index // 3))
    assert_column(table.iloc[-1:], "unpooled", mean, ["Intercept"])


def test_crossed_errors_are_clustered_by_both_factors(data):
    table = fit(data, f"y ~ x + w + a + {CROSSED}").compare_pooling()
    model = smf.ols("y ~ w + a + x", data)
    errors = [model.fit(**by(data[each])).bse for each in ("g", "area", ["g", "area"])]
    assert_allclose(table["pooled"], model.fit().params)
    assert_allclose(table["pooled_se"], np.max(errors, axis=0))
    assert (errors[2] > np.maximum(*errors[:2])).any()


def test_another_factors_variable_is_a_column_of_each_groups_regression(data):
    result = fit(data, f"y ~ x + a + {CROSSED}")
    table = result.compare_pooling(cov_type="nonrobust")
    assert_column(table.iloc[1:], "within", smf.ols("y ~ a + x + C(g)", data).fit(), ["a", "x"])
    fits = {g: smf.ols("y ~ a + x", rows).fit() for g, rows in data.groupby("g") if g}
    own = pd.DataFrame({g: each.params for g, each in fits.items()}).T
    assert_allclose(table[["unpooled", "unpooled_se"]].T, own.agg(["mean", "sem"]))
    intercepts = result.compare_pooling(by_group=True).xs("Intercept->y", level="coefficient")
    at_means = own["Intercept"] + own["a"] * data.groupby("g").a.mean()
    assert_allclose(intercepts["unpooled"], at_means)


def test_a_nested_group_level_equation_is_pooled_over_its_units(data):
    table = fit(data, f"y ~ x + {NESTED}", between="v ~ w").compare_pooling().iloc[-2:]
    groups = data.groupby("g").first()
    assert_column(
        table, "pooled", smf.ols("v ~ w", groups).fit(**by(groups.top)), ["Intercept", "w"]
    )
    assert table[["within", "unpooled", "two_stage"]].isna().all(axis=None)


def test_units_and_origins_do_not_matter(data):
    tables = [
        fit(rows, "c ~ x + (1 | g)", family="poisson").compare_pooling().loc["x->c"]
        for rows in (data, data.assign(x=1e3 * data.x + 1e9))
    ]
    assert_allclose(tables[1] * 1e3, tables[0], rtol=1e-5)


def test_within_omits_what_the_dummies_confound(data):
    data = data.assign(age=data.x + data.w)
    table = fit(data, "c ~ x + age + y + (1 | g)", family="poisson").compare_pooling()
    assert table.loc[["x->c", "age->c"], "within"].isna().all()
    rows = data[data.groupby("g").c.transform("sum") > 0]
    assert_allclose(table.loc["y->c", "within"], glm("c ~ x + y + C(g)", rows, "poisson").params.y)


def test_shrinkage_is_drawn_for_a_logit(discrete):
    _, outcome, result = discrete
    (axes,) = result.plot_shrinkage().axes
    expected = result.group_params[f"Intercept->{outcome}"]
    drawn = [np.sort(line.get_ydata()) for line in axes.lines if len(line.get_ydata()) == 36]
    drawn += [np.sort(each.get_offsets()[:, 1]) for each in axes.collections]
    assert any(len(each) == 36 and np.allclose(each, np.sort(expected)) for each in drawn)
