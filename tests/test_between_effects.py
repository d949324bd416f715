"""Effects between groups, against known truth and the fit's own coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlpath
from tests.samples import build, fit, mediation_data

A, B, C = "x->m", "m->y", "x->y"
INFERENCE = ["estimate", "se", "lower", "upper", "pvalue"]


@pytest.fixture(scope="module")
def data():
    return mediation_data(3, groups=60, size=12).assign(t=lambda d: d["g"] % 2, x=lambda d: d.x + 2)


def contextual_data(groups, seed=0):
    """m -> y is 0.7 within groups and 0.2 between; w -> m is 0.5, and w -> y 0.3."""
    rng = np.random.default_rng(seed)
    w, rest_m, rest_y = rng.normal(size=(3, groups, 1)) * np.array([1, 0.7, 0.5])[:, None, None]
    mean_m, m = 3 + 0.5 * w + rest_m, rng.normal(size=(groups, 5))
    y = 0.2 * mean_m + 0.3 * w + rest_y + 0.7 * m + rng.normal(size=(groups, 5))
    columns = {"w": np.repeat(w, 5), "m": (mean_m + m).ravel(), "y": y.ravel()}
    return pd.DataFrame(columns).assign(g=np.repeat(np.arange(groups), 5))


def test_between_path_is_the_regression_of_latent_means():
    result = fit(contextual_data(200), ["m ~ 1", "y ~ m + (1 | g)"])
    tau = result.cov_re.to_numpy()
    found = result.effects("m", "y", level="between").loc["total", "estimate"]
    assert_allclose(found, result.params[B] + tau[0, 1] / tau[0, 0], rtol=1e-5)


@pytest.mark.parametrize("center", [None, "group"])
def test_between_effects_are_recovered_in_groups_of_five(center):
    result = fit(contextual_data(4000), ["m ~ w", "y ~ m + w"], center=center)
    table = result.effects("w", "y")
    rows = ["direct", "w->m->y", "w->latent_mean(m)->y", "indirect"]
    assert_allclose(table.loc[rows, "estimate"], [0.3, 0.35, -0.25, 0.1], atol=0.03)
    contextual = result.contextual_effects("m", "y")["estimate"]
    assert_allclose(contextual, [0.7, 0.2, -0.5], atol=0.05)


def test_a_level_1_cause_gets_a_latent_mean():
    result = fit(contextual_data(4000), "y ~ m + w", center="group")
    assert_allclose(
        result.effects("m", "y", level="between").loc["total", "estimate"], 0.2, atol=0.05
    )


@pytest.mark.parametrize("center", [None, "grand"])
def test_the_means_path_does_not_depend_on_a_random_mediators_origin(data, center):
    formula, columns = ["m ~ w", "y ~ m + w"], ["estimate", "se"]
    shifted = fit(data.assign(m=data["m"] + 50), formula, center=center).effects("w", "y")
    assert_allclose(shifted[columns], fit(data, formula).effects("w", "y")[columns], rtol=1e-3)


@pytest.mark.parametrize("center", [None, "group"])
def test_contextual_effects_read_an_observed_group_mean(center):
    data = contextual_data(100)
    raw = fit(data, "y ~ m + group_mean(m) + (1 | g)").params
    table = fit(data, "y ~ m + group_mean(m) + (1 | g)", center=center).contextual_effects("m", "y")
    within, contextual = raw[[B, "group_mean(m)->y"]]
    assert_allclose(table["estimate"], [within, within + contextual, contextual], rtol=1e-5)


def test_group_level_equations_join_the_graph(data):
    data = data.assign(c=0.8 * data["w"] + np.random.default_rng(1).normal(size=60)[data["g"]])
    result = fit(data, "m ~ x", between=["x -> m ~ c + w", "c ~ w"])
    p, table = result.params, result.effects("w", "x -> m")
    expected = [p["x->m~w"], p["w->c"] * p["x->m~c"]]
    assert_allclose(table.loc[["direct", "indirect"], "estimate"], expected)
    through = result.effects("w", "m").loc["w->c->m", "estimate"]
    assert_allclose(
        through, p["w->c"] * (p["Intercept->m~c"] + p["x->m~c"] * data["x"].mean()), rtol=1e-4
    )


def test_between_effects_are_refused_where_they_are_not_identified(data):
    centred = data.assign(x=data["x"] - data.groupby("g")["x"].transform("mean"))
    with pytest.raises(mlpath.DataError, match="same mean in every group"):
        fit(centred).effects("x", "y", level="between")


def test_a_product_with_a_latent_cause_is_refused_with_a_remedy(confounded):
    data = confounded.head(1000).assign(v=lambda d: d["y"] + d["z"])
    formula = ["m ~ x + (1 | g)", "y ~ m * x + (1 | g)", "v ~ y + (1 | g)"]
    with pytest.raises(mlpath.FormulaError, match=r"Put group_mean\(x\) in the model"):
        fit(data, formula).effects("x", "v", level="between")
    table = fit(data, [f"{formula[0]} + group_mean(x)", *formula[1:]]).effects(
        "x", "v", level="between"
    )
    assert table.loc["total", "lower"] > 0


@pytest.fixture(scope="module")
def confounded():
    """Between groups x causes m and y, and m causes nothing. Within them, m -> y is 0.3."""
    rng = np.random.default_rng(0)
    (mean_x, rest_m, rest_y), (x, m, y, z) = (
        rng.normal(size=(3, 3000, 1)),
        rng.normal(size=(4, 3000, 5)),
    )
    m += 0.3 * x
    columns = {
        "x": mean_x + x,
        "m": 0.8 * mean_x + 0.6 * rest_m + m,
        "y": mean_x + 0.5 * rest_y + 0.3 * m + 0.2 * x + 0.4 * z + y,
        "z": z,
    }
    data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return data.assign(g=data.index // 5)


@pytest.mark.parametrize("center", [None, "group"])
@pytest.mark.parametrize("first", [[], ["m ~ center(x) + (1 | g)"]])
def test_a_between_path_is_adjusted_for_the_covariates_means(confounded, center, first):
    result = fit(confounded, [*first, "y ~ m + x + z + (1 | g)"], center=center)
    table = result.contextual_effects("m", "y")
    assert_allclose(table["estimate"], [0.3, 0, -0.3], atol=0.06)
    assert table["se"].max() < 0.05
    direct = result.effects("x", "y", level="between").loc["direct", "estimate"]
    assert_allclose(direct, 1, atol=0.06)


def test_a_factor_is_a_cause_between_groups_whatever_its_coding(confounded):
    data = confounded.assign(f=pd.cut(confounded["x"], [-99, -1, 1, 99], labels=list("abc")))
    first, second = (
        fit(data.head(1500), f"y ~ {term} + (1 | g)").effects("f", "y", level="between")
        for term in ("f", "C(f, Sum)")
    )
    assert_allclose(first[["estimate", "se"]], second[["estimate", "se"]], rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"cov_type": "CR2"}, {"ddf": "normal"}])
def test_a_group_level_cause_with_no_mediator_is_its_own_coefficient(data, options):
    result = build(data, ["m ~ x + (1 | g)", "y ~ m + x + t + (x || g)"]).fit(**options)
    expected = result.coefficients().loc["t->y", INFERENCE].astype(float)
    assert_allclose(result.effects("t", "y").loc["total", INFERENCE], expected)


@pytest.mark.parametrize("center", [None, "grand", "group"])
def test_a_group_level_cause_has_simple_slopes_at_a_level_1_moderator(data, center):
    result, mean = fit(data, "y ~ x * w", center=center), data["x"].mean()
    main, product = result.params[["w->y", "x:w->y"]]
    origin = mean if center else 0
    table = result.effects("w", "y", at={"x": [0, 3]}).xs("total", level="effect")
    assert_allclose(table["estimate"], main + product * (np.array([0, 3]) - origin))
    average = result.effects("w", "y").loc["total", "estimate"]
    assert_allclose(average, main + product * (mean - origin))


def test_a_group_level_moderator_of_a_group_level_cause(data):
    result, mean = fit(data, ["m ~ t * w + (1 | g)", "y ~ m + t + (1 | g)"]), data["w"].mean()
    effects = result.effects("t", "m", at={"w": [-1, 1]}).xs("total", level="effect")["estimate"]
    assert_allclose(effects, result.params["t->m"] + result.params["t:w->m"] * np.array([-1, 1]))
    average, at_mean = (result.effects("t", "y", at)["estimate"] for at in (None, {"w": mean}))
    assert_allclose(average, at_mean)


def test_a_curved_group_level_cause_is_averaged(data):
    result = fit(data, "y ~ w + I(w**2) + (1 | g)")
    expected = result.params["w->y"] + result.params["I(w ** 2)->y"] * (2 * data["w"].mean() + 1)
    assert_allclose(result.effects("w", "y").loc["total", "estimate"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "center"),
    [
        ("y ~ m + mean * I(1 - t)", "group"),
        ("y ~ m + center(mean) * I(t + 10)", None),
        ("y ~ I(m - group_mean(m)) + group_mean(m) * t", None),
    ],
)
def test_contextual_effects_do_not_depend_on_how_the_model_is_written(data, formula, center):
    data = data.assign(mean=data.groupby("g")["m"].transform("mean"))
    p = fit(data, "y ~ m + mean * t + (1 | g)").params
    contextual = p["mean->y"] + p["mean:t->y"] / 2
    table = fit(data, f"{formula} + (1 | g)", center=center).contextual_effects("m", "y")
    assert_allclose(table["estimate"], [p[B], p[B] + contextual, contextual], rtol=1e-5)


def test_predicted_mediators_include_group_level_ones(data):
    data = data.assign(c=0.8 * data["w"] + np.random.default_rng(1).normal(size=60)[data["g"]])
    result = fit(data, "y ~ x + c + (1 | g)", between="c ~ w")
    new = pd.DataFrame({"x": 0, "w": [0, 1]})
    change = result.predict(new, mediators="predicted")["y"].diff().iloc[1]
    assert_allclose(change, result.params["w->c"] * result.params["c->y"])


def test_holding_a_mediator_closes_both_of_a_group_level_causes_routes():
    result = fit(contextual_data(1000), ["m ~ w + (1 | g)", "y ~ m + w + (1 | g)"])
    direct = result.effects("w", "y").loc["direct", "estimate"]
    held = result.effects("w", "y", at={"m": 0})["estimate"]
    assert_allclose(held, [direct, 0, direct], atol=1e-3)


def test_a_group_level_effect_on_a_logit_is_a_probability_at_either_level(data):
    result = fit(data.assign(y=data["y"] > 2), "y ~ t + (1 | g)", family="logit")
    assert_allclose(result.effects("t", "y", level="between"), result.effects("t", "y"))


def test_the_parametric_bootstrap_simulates_the_predictors_latent_means(confounded):
    result = fit(confounded.head(1500), "y ~ m + x + (1 | g)")
    resampled = result.bootstrap(100, "parametric").effects("m", "y", level="between")
    assert_allclose(resampled["se"], result.effects("m", "y", level="between")["se"], rtol=0.3)


@pytest.mark.parametrize("level", ["within", "fitted"])
def test_a_variable_moderates_through_the_group_level_outcome_that_it_moves(data, level):
    data = data.assign(w=data["w"] + data["t"])
    result = fit(data, "m ~ x + (x | g)", between=["w ~ t", "x -> m ~ w"], center="group")
    table = result.compare_effects("x", "m", at={"t": [0, 1]}, level=level)
    a, b = result.params[["t->w", "x->m~w"]]
    se_a, se_b = result.bse[["t->w", "x->m~w"]]
    assert a * b > 0.1
    assert_allclose(table["estimate"], a * b, rtol=1e-6)
    assert_allclose(table["se"], np.hypot(a * se_b, b * se_a), rtol=0.05)
    held = result.compare_effects("x", "m", at={"t": [0, 1], "w": 0}, level=level)
    assert_allclose(held["estimate"], 0, atol=1e-12)


@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | site/g)"])
@pytest.mark.parametrize(
    ("first", "second", "plain"),
    [("bs(z, df=4)", "z", "bs(z, df=4)"), ("0 + f", "f", "f"), ("z + x", "I(z + x)", "z + x")],
)
def test_covariates_that_determine_each_other_share_latent_means(data, first, second, plain, bars):
    data = data.assign(site=data["g"] // 4)
    typed, expected = (
        fit(data, [f"m ~ {a} + w + {bars}", f"y ~ m + {b} + {bars}"]).effects("w", "y")
        for a, b in ((first, second), (plain, plain))
    )
    assert_allclose((typed["estimate"] - expected["estimate"]) / expected["se"], 0, atol=0.5)
    assert "group_mean" not in "".join(typed.formulas)


def test_a_cause_whose_columns_determine_each_other_is_refused_with_a_remedy(data):
    formula = ["m ~ bs(x, df=4) + (1 | g)", "y ~ m + x + (1 | g)"]
    with pytest.raises(mlpath.FormulaError, match=r"Put group_mean\(x\) in the model"):
        fit(data, formula).effects("x", "y", level="between")
    formula[1] += " + group_mean(x)"
    table = fit(data, formula).effects("x", "y", level="between")
    assert np.isfinite(table[INFERENCE]).all(axis=None)


def test_raw_powers_of_a_covariate_serve_as_its_polynomial_does(data):
    data = data.assign(age=data["z"] + data["g"] % 5 + 40)
    raw, expected = (
        fit(data, [f"m ~ w + {terms} + (1 | g)", "y ~ m + age + (1 | g)"]).effects("w", "y")
        for terms in ("age + I(age**2) + I(age**3)", "poly(age, 3)")
    )
    assert_allclose((raw["estimate"] - expected["estimate"]) / expected["se"], 0, atol=0.5)
