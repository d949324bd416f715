"""What a formula means: its columns, their names, and what is random."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError, PathModel
from tests.samples import MEDIATION, assert_same_fit, build, fit, mediation_data

DATA = mediation_data().assign(
    h=lambda d: d.g // 5, s=lambda d: np.where(d.g % 2, "u", "v"), b=lambda d: (d.y > 2.5) * 1
)


def means(column, by="g"):
    return column.groupby(DATA[by]).transform("mean")


def within(column):
    return column - means(column)


def assert_columns(model, expected):
    """The fixed design of a model with one equation."""
    stacked = model.matrices()
    assert model.exog_names == list(expected)
    assert_allclose((stacked.Z @ stacked.W).toarray(), pd.DataFrame(expected), atol=1e-12)


def blocks(model):
    layout = model.design.layout
    return [" ".join(layout.all_random[row].name for row in block) for block in layout.blocks]


@pytest.mark.parametrize(
    ("formula", "path_cov", "expected"),
    [
        (MEDIATION, "full", ["Intercept->m x->m Intercept->y m->y x->y"]),
        (MEDIATION, "by_equation", ["Intercept->m x->m", "Intercept->y m->y x->y"]),
        ("y ~ x", "diagonal", ["Intercept->y", "x->y"]),
        ("y ~ x * w + s", "full", ["Intercept->y x->y"]),
        ("y ~ x + I(x * w)", "full", ["Intercept->y x->y"]),
        ("y ~ 0 + s + s:x", "full", ["Intercept->y x->y"]),
        ("y ~ I(x - group_mean(x))", "full", ["Intercept->y I(x - group_mean(x))->y"]),
        ("y ~ x + z + (x | g)", "full", ["Intercept->y x->y"]),
        ("y ~ x + (0 | g)", "full", []),
        ("y ~ x + (x || g)", "full", ["Intercept->y", "x->y"]),
        ("y ~ x + (1 | g) + (0 + x | g)", "full", ["Intercept->y", "x->y"]),
        (["m ~ x + (1 | g)", "y ~ m + (0 + m | g)"], "full", ["Intercept->m m->y"]),
        ("y ~ x + (x | g) + (1 | h)", "full", ["Intercept->y x->y", "Intercept->y"]),
    ],
)
def test_what_is_random(formula, path_cov, expected):
    assert blocks(build(DATA, formula, path_cov=path_cov)) == expected


@pytest.mark.parametrize("groups", [None, "g", "g:h", DATA.g, DATA.g.to_numpy()])
def test_a_nested_bar_holds_the_groups(groups):
    levels = build(DATA, "y ~ x + (1 | h/g)", groups).design.levels
    assert [(name, len(level.labels)) for name, level in levels.items()] == [("h:g", 30), ("h", 6)]


def test_group_data_join_on_the_inner_factor_of_a_nested_bar():
    table = DATA.groupby("g").w.first()
    model = build(DATA.drop(columns="w"), "y ~ w + (1 | h/g)", group_data=table)
    assert_same_fit(model.fit(), fit(DATA, "y ~ w + (1 | h/g)"))


def test_a_composite_key():
    assert_same_fit(fit(DATA.assign(g=DATA.g % 5), groups="h:g"), fit(DATA))


def test_a_moderator_reaches_the_intercept():
    model = build(DATA, "y ~ x", between="x -> y ~ w")
    x, w = DATA.x, DATA.w
    assert_columns(model, {"Intercept->y": 1, "Intercept->y~w": w, "x->y": x, "x->y~w": x * w})
    typed = fit(DATA, "y ~ x * w")
    assert list(typed.params.index) == ["Intercept->y", "w->y", "x->y", "x:w->y"]
    assert_allclose(typed.params, model.fit().params)


@pytest.mark.parametrize(
    ("formula", "between", "expected"),
    [
        ("y ~ x", ["x -> y ~ w", "Intercept -> y ~ 1"], "Intercept->y x->y x->y~w"),
        ("y ~ x", ["x -> y ~ 0 + w", "1 -> y ~ 1"], "Intercept->y x->y~w"),
        ("y ~ x + w", "x->y ~ center(w)", "Intercept->y w->y x->y x->y~center(w)"),
        ("y ~ 0 + x", "x -> y ~ s", "x->y x->y~s[T.v]"),
        (
            "y ~ C(f)",
            ["f -> y ~ w", "Intercept -> y ~ 1"],
            "Intercept->y C(f)[T.b]->y C(f)[T.b]->y~w C(f)[T.c]->y C(f)[T.c]->y~w",
        ),
        ("y ~ x", "w ~ s", "Intercept->y x->y Intercept->w s[T.v]->w"),
    ],
)
def test_between_models(formula, between, expected):
    assert build(DATA, formula, between=between).exog_names == expected.split()


def test_group_level_transforms_weigh_each_group_once():
    data = mediation_data(size=np.arange(2, 32))
    model = build(data, "y ~ 1", between="Intercept -> y ~ center(w)")
    centred = data.w - data.groupby("g").w.first().mean()
    assert_columns(model, {"Intercept->y": 1, "Intercept->y~center(w)": centred})


def test_group_statistics():
    model = build(DATA, "y ~ 0 + group_mean(x) + group_sd(x) + group_mean(f == 'a', h)")
    expected = {
        "group_mean(x)->y": means(DATA.x),
        "group_sd(x)->y": DATA.groupby("g").x.transform("std"),
        "group_mean(f == 'a', h)->y": means(DATA.f == "a", "h"),
    }
    assert_columns(model, expected)


@pytest.mark.parametrize(("how", "centre"), [("group", within), ("grand", lambda v: v - v.mean())])
def test_centring_covers_dummies_and_products_but_not_moderators(how, centre):
    x, z, w = DATA.x, DATA.z, DATA.w
    expected = {
        "Intercept->y": 1,
        "x->y": centre(x),
        "x:w->y": centre(x) * w,
        "f[T.b]->y": centre((DATA.f == "b") * 1),
        "f[T.c]->y": centre((DATA.f == "c") * 1),
        "x:z->y": centre(centre(x) * centre(z)),
    }
    assert_columns(build(DATA, "y ~ x + f + x:z + x:w", center=how), expected)


def test_centring_by_term():
    model = build(DATA, "y ~ x + z + m", center={"x": "group", "z -> y": "grand"})
    expected = {"x->y": within(DATA.x), "z->y": DATA.z - DATA.z.mean(), "m->y": DATA.m}
    assert_columns(model, {"Intercept->y": 1} | expected)


def test_a_centred_mediator_stays_raw_as_an_outcome():
    found = fit(DATA, center="group", path_cov="by_equation")
    centred = DATA.assign(x=within(DATA.x))
    parts = [fit(centred, "m ~ x"), fit(centred.assign(m=within(DATA.m)), "y ~ m + x")]
    assert_allclose(found.params, pd.concat([part.params for part in parts]), rtol=1e-5)


def test_deviation_scores_count_one_row_less_in_each_group():
    stacked = build(DATA, "y ~ 0 + x", center="group").matrices()
    contrasts = np.column_stack([(stacked.Z @ stacked.W).toarray(), stacked.Y])
    deviations = np.column_stack([within(DATA.x), within(DATA.y)])
    assert len(contrasts) == 240 - 30
    assert_allclose(contrasts.T @ contrasts, deviations.T @ deviations)


@pytest.mark.parametrize(("digits", "rtol"), [(15, 1e-6), (2, 5e-3)])
@pytest.mark.parametrize(("stored", "formula"), [("y", "y ~ x"), ("x", "y ~ 0 + x")])
def test_stored_deviation_scores(stored, formula, digits, rtol):
    found = fit(DATA.assign(**{stored: within(DATA[stored]).round(digits)}), formula)
    expected = fit(DATA, "y ~ 0 + x", center="group")
    assert_allclose(found.params, expected.params, rtol=rtol)
    assert_allclose(found.resid_var, expected.resid_var, rtol=rtol)
    assert ("sums to zero" in str(found.summary())) == (stored == "y")


@pytest.mark.parametrize("center", ["group", {"f": "group"}])
def test_a_factor_in_deviation_scores_loses_a_level(center):
    assert build(DATA, "y ~ 0 + f", center=center).exog_names == ["f[T.b]->y", "f[T.c]->y"]


def test_the_callers_functions_and_constants():
    def above(values, cut):
        return values > cut

    cut, center, x = 0.3, "a setting", "not the column"  # noqa: F841
    formula = "y ~ 0 + above(x, cut) + center(z) + m.map(lambda v: v * v)"
    expected = {
        "above(x, cut)->y": (DATA.x > cut) * 1,
        "center(z)->y": DATA.z - DATA.z.mean(),
        "m.map(lambda v: v * v)->y": DATA.m**2,
    }
    assert_columns(PathModel.from_formula(formula, DATA, "g"), expected)


@pytest.mark.parametrize("digits", [15, 3])
def test_an_outcomes_group_mean_is_found_by_value(digits):
    data = DATA.assign(mean_m=means(DATA.m).round(digits))
    with pytest.raises(DataError, match="'mean_m' is the group mean of the outcome 'm'"):
        build(data, between="Intercept -> y ~ mean_m")
    assert fit(data, between="Intercept -> y ~ mean_m", path_cov="by_equation").converged


@pytest.mark.parametrize(
    ("equations", "identified"),
    [
        (["m ~ x", "y ~ x"], True),
        (["m ~ x + z", "y ~ m + z"], True),
        (["m ~ x", "y ~ m + x"], False),
        (["m ~ 1", "y ~ m"], False),
        (["m ~ x", "y ~ m + x + z"], False),
        (["m ~ x + I(x**2)", "y ~ m + x"], False),
    ],
)
def test_covarying_errors_need_an_exclusion(equations, identified):
    if identified:
        result = fit(DATA, [*equations, "m ~~ y"])
        assert result.converged
        assert result.cov_resid.loc["m", "y"] != 0
    else:
        with pytest.raises(FormulaError, match="'m ~~ y' is not identified"):
            build(DATA, [*equations, "m ~~ y"])


@pytest.mark.parametrize(
    "column",
    [
        DATA.b == 1,
        DATA.b + 1,
        np.where(DATA.b, "yes", "no"),
        np.where(DATA.b, "Yes", "no"),
        pd.Categorical.from_codes(DATA.b, ["pass", "fail", "unused"]),
    ],
)
def test_the_later_of_two_labels_is_the_event(column):
    model = build(DATA.assign(b=column), "b ~ x + (1 | g)", family="logit")
    assert_allclose(model.matrices().Y, DATA.b)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (sm.families.Binomial(), "logit"),
        (sm.families.Binomial(sm.families.links.Probit()), "probit"),
        (sm.families.Poisson, "poisson"),
    ],
)
def test_statsmodels_families(family, name):
    model = build(DATA, ["m ~ x", "b ~ m"], family={"b": family})
    assert [outcome.family.name for outcome in model.design.layout.outcomes] == ["gaussian", name]


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x", {"groups": None}, "Name the grouping column"),
        ("y ~ x", {"path_cov": "free"}, "path_cov must be"),
        ("y ~ x", {"center": True}, "center must be"),
        ("y ~ x + w", {"center": {"w": "grand"}}, r"center\(w\)"),
        ("y ~ x", {"between": ["x -> y ~ w", "x -> y ~ s"]}, "two lines"),
        ("y ~ x + (1 | g) + (x | g)", {}, "twice"),
        ("y ~ factor(h)", {}, r"is C\(\)"),
        ("y ~ I(x ^ 2)", {}, r"written \*\*"),
        ("y ~ I(~b)", {}, "read as 0 and 1"),
        ("y ~ np.mean(x)", {}, "one value for each row"),
        ("y ~ C(f, Treatment('q'))", {}, "not among"),
        ("y ~ C(f, levels=['a', 'b'])", {}, "leave out"),
        ("y ~ I(1e200 * x)", {}, "too large"),
        ("f ~ x", {}, "family="),
        ("f ~ x", {"family": "logit"}, "takes 3"),
        ("y ~ x", {"family": "poisson"}, "must be a count"),
        ("y ~ x", {"family": sm.families.Gamma()}, "Gamma"),
        (MEDIATION, {"family": "logit"}, "whose family"),
        (
            ["m ~ 0 + x", "y ~ x", "m ~~ y"],
            {"center": "group"},
            "both equations on deviation scores",
        ),
        ("b ~ y + (1 | g)", {"family": "logit"}, "Separation.*'y->b'"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises((FormulaError, DataError), match=cause):
        build(DATA, formula, **options)


def test_a_binary_mediator_is_not_compared_with_its_labels():
    data = DATA.assign(b=np.where(DATA.b, "yes", "no"))
    with pytest.raises(FormulaError, match="coded 1 for 'yes'"):
        build(data, ["b ~ x", "m ~ I((b == 'yes') + z)"], family={"b": "logit"})
