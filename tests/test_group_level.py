"""Equations among group-level variables, beside several factors or a discrete outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from mlpath import DataError, PathModel, PathResults, fitting
from mlpath.specification.layout import Kind, Outcome, Regressor

SCHOOLS, CLASSES, AREAS = 24, 90, 15
NESTED = "(1 | room) + (1 | school)"
CROSSED = "(1 | school) + (1 | area)"
# Each kind of model: its formula, its family and the model's groups.
KINDS = {
    "nested": (f"y ~ x + z + {NESTED}", "gaussian", "room"),
    "nested, by school": (f"y ~ x + z + {NESTED}", "gaussian", "school"),
    "crossed": (f"y ~ x + z + {CROSSED}", "gaussian", "area"),
    "logit": ("b ~ x + z + (1 | school)", "logit", "school"),
    "probit": ("b ~ x + z + (1 | school)", "probit", "school"),
    "poisson": ("c ~ x + z + (1 | school)", "poisson", "school"),
    "nested logit": (f"b ~ x + z + {NESTED}", "logit", "room"),
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    of_room = np.append(np.arange(SCHOOLS), rng.integers(SCHOOLS, size=CLASSES - SCHOOLS))
    room = rng.permutation(np.repeat(np.arange(CLASSES), rng.integers(4, 10, CLASSES)))
    school, area = of_room[room], rng.integers(AREAS, size=len(room))

    def normal(codes):
        return rng.normal(size=codes.max() + 1)[codes]

    w, v, x = normal(school), normal(room), rng.normal(size=len(room)) + normal(school)
    z, q = 3 + 0.6 * w + 2 * normal(school), 0.5 * w + 0.4 * v + normal(school) + normal(room)
    eta = 0.4 * x + 0.2 * (z - 3) + 0.6 * normal(school) + 0.5 * normal(room)
    columns = {"room": room, "school": school, "area": area, "w": w, "v": v, "x": x, "z": z, "q": q}
    return pd.DataFrame(columns).assign(
        a=normal(area),
        y=eta + 0.5 * normal(area) + rng.normal(size=len(room)),
        b=(eta + rng.logistic(size=len(room)) > 0).astype(int),
        c=rng.poisson(np.exp(eta / 2)),
    )


def model_of(kind, data, between=None):
    formula, family, groups = KINDS[kind]
    return PathModel.from_formula(formula, data, groups=groups, family=family, between=between)


@pytest.mark.parametrize("kind", KINDS)
def test_a_school_equation_is_least_squares_on_schools(kind, data):
    line = "z ~ w + group_mean(x, 'school')"
    both, alone = model_of(kind, data, line).fit(), model_of(kind, data).fit()
    ols = smf.ols("z ~ w + x", data.groupby("school").mean()).fit()
    count = len(alone.params)
    assert both.converged
    assert_allclose(both.params, [*alone.params, *ols.params], atol=2e-5)
    assert_allclose(both.bse[count:], ols.bse, rtol=1e-6)
    assert_allclose(both.pvalues[count:], ols.pvalues, rtol=1e-6)
    assert_allclose(both.cov_params().iloc[:count, count:], 0, atol=1e-10)
    if both.reml:
        design = ols.model.exog
        own = ols.df_resid * (1 + np.log(2 * np.pi * ols.scale))
        own = -(own + np.linalg.slogdet(design.T @ design)[1]) / 2
    else:
        own = ols.llf
        assert_allclose(both.pvalues[:count], alone.pvalues, rtol=1e-3)
    assert both.llf == pytest.approx(alone.llf + own, abs=1e-5)
    assert both.resid_var["z"] == pytest.approx(ols.ssr / (ols.df_resid if both.reml else SCHOOLS))
    assert_allclose(both.predict(), alone.predict(), atol=1e-4)


@pytest.mark.parametrize("kind", ["nested", "nested, by school", "nested logit"])
def test_a_class_equation_has_a_random_intercept_over_schools(kind, data):
    both, alone = (model_of(kind, data, line).fit(reml=False) for line in ("q ~ w + v", None))
    rooms = data.groupby("room").first()
    mixed = smf.mixedlm("q ~ w + v", rooms, groups="school").fit(reml=False, gtol=1e-9)
    apart = PathModel.from_formula("q ~ w + v + (1 | school)", rooms).fit(reml=False)
    school = both.levels["school"]
    assert_allclose(both.params, [*alone.params, *mixed.fe_params], atol=1e-4)
    assert both.llf == pytest.approx(alone.llf + mixed.llf, abs=1e-5)
    assert_allclose(both.bse, [*alone.bse, *apart.bse], rtol=1e-4)
    assert_allclose(school.cov_re.iloc[-1], [0, mixed.cov_re.iloc[0, 0]], rtol=1e-3)
    assert_allclose(school.bse_re.iloc[-1, -1], apart.bse_re.iloc[0, 0], rtol=1e-4)
    assert_allclose(school.random_effects["Intercept->q"], apart.random_effects.iloc[:, 0], 1e-4)
    expected = apart.levels["school"].posterior_var
    assert_allclose(school.posterior_var[["Intercept->q"]], expected, 1e-4)
    assert both.variance_explained("school")["Intercept->q"] > 0
    assert "u2[school] + e[q]" in repr(both.model)


def test_a_coefficient_for_each_school_replaces_the_random_intercept(data):
    result = model_of("nested", data, "q ~ v + C(school)").fit()
    ols = smf.ols("q ~ v + C(school)", data.groupby("room").first()).fit()
    assert_allclose(result.bse["v->q"], ols.bse["v"])


def test_each_equation_has_its_own_factor(data):
    result = model_of("crossed", data, ["z ~ w", "a ~ group_mean(x)"]).fit()
    for line, factor, name in (("z ~ w", "school", "w->z"), ("a ~ x", "area", "group_mean(x)->a")):
        ols = smf.ols(line, data.groupby(factor).mean()).fit()
        assert_allclose(result.pvalues[name], ols.pvalues.iloc[1])


@pytest.mark.parametrize(
    ("kind", "predictor", "remedy"),
    [
        ("nested", "v", "group_mean(v, 'school')"),
        ("nested", "group_mean(x)", "group_mean(x, 'school')"),
        ("nested, by school", "v", "group_mean(v)"),
        ("crossed", "a", "group_mean(a, 'school')"),
    ],
)
def test_a_predictor_that_varies_where_the_outcome_does_not(kind, predictor, remedy, data):
    with pytest.raises(DataError, match="one outcome for each group of 'school'") as refusal:
        model_of(kind, data, f"z ~ w + {predictor}")
    assert remedy in str(refusal.value)
    assert model_of(kind, data, f"z ~ w + {remedy}").fit().converged


def test_collinear_predictors_are_named(data):
    with pytest.raises(DataError, match=r"equation for 'z'.*collinear"):
        model_of("logit", data.assign(twice=2 * data["w"]), "z ~ w + twice")


@pytest.mark.parametrize(("predictor", "factors"), [("w", ["school"]), ("a", ["school", "area"])])
def test_a_derived_layout_needs_no_typed_equation(predictor, factors, data):
    given = PathModel.from_formula(f"y ~ x + z + w + a + {CROSSED}", data).fit()._fit
    layout = given.design.layout
    added = (Regressor("constant", 1, ()), Regressor("slope", 1, (), (predictor,)))
    outcomes = (*layout.outcomes, Outcome("z", kind=Kind.GROUP_LEVEL))
    design = given.design.with_layout(
        replace(layout, outcomes=outcomes, params=layout.params + added)
    )
    found = fitting.fit(design, given.options)
    ols = smf.ols(f"z ~ {predictor}", data.groupby(factors).mean()).fit()
    assert_allclose(found.estimates.gamma[-2:], ols.params)
    assert_allclose(found.covariance.cov[-2:, -2:], ols.cov_params())


@pytest.mark.parametrize("kind", ["nested", "nested, by school", "nested logit"])
def test_a_simulation_draws_one_outcome_for_each_unit(kind, data):
    result = model_of(kind, data, ["z ~ w", "q ~ v"]).fit()
    tables = [result.simulate(seed) for seed in range(40)]
    assert (tables[0].groupby("school")["z"].nunique() == 1).all()
    assert (tables[0].groupby("room")["q"].nunique() == 1).all()
    rooms = pd.concat([each.groupby("room").first() for each in tables], keys=range(40))
    errors = rooms["q"] - result.params["Intercept->q"] - result.params["v->q"] * rooms["v"]
    within = errors.groupby([rooms.index.get_level_values(0), rooms["school"]]).var().mean()
    between = result.levels["school"].cov_re.iloc[-1, -1]
    assert within == pytest.approx(result.resid_var["q"], rel=0.12)
    assert errors.var() == pytest.approx(within + between, rel=0.15)


@pytest.mark.parametrize(
    ("kind", "how"), [("nested", "groups"), ("nested", "parametric"), ("logit", "groups")]
)
def test_a_bootstrap_has_the_spread_of_least_squares(kind, how, data):
    result = model_of(kind, data, "z ~ w").fit()
    found = result.bootstrap(60, how)
    assert len(found.params) == 60
    assert_allclose(found.bse["Intercept->z"], result.bse["Intercept->z"], rtol=0.3)


def test_hlm_degrees_of_freedom_count_each_equations_units(data):
    freedom = model_of("nested", data, ["z ~ w", "q ~ w + v"]).fit(ddf="hlm").df_coef
    assert freedom[["w->z", "w->q", "v->q"]].tolist() == [SCHOOLS - 2, SCHOOLS - 2, CLASSES - 3]


def test_the_stacked_system_has_a_row_for_each_unit(data):
    matrices = model_of("nested", data, ["z ~ w", "q ~ v"]).matrices()
    counts = matrices.rows.get_level_values("outcome").value_counts()
    assert counts.to_dict() == {"y": len(data), "q": CLASSES, "z": SCHOOLS}


@pytest.mark.parametrize("kind", ["nested", "logit"])
def test_a_likelihood_ratio_is_that_of_least_squares(kind, data):
    small, large = (model_of(kind, data, line).fit(reml=False) for line in ("z ~ 1", "z ~ w"))
    first, second = (smf.ols(f, data.groupby("school").mean()).fit() for f in ("z ~ 1", "z ~ w"))
    statistic, _, freedom = large.compare_lr_test(small)
    assert (statistic, freedom) == (pytest.approx(2 * (second.llf - first.llf), abs=1e-5), 1)


@pytest.mark.parametrize("kind", ["nested", "nested logit"])
def test_a_saved_result_opens_whole(kind, data, tmp_path):
    result = model_of(kind, data, ["z ~ w", "q ~ z + v"]).fit()
    result.save(tmp_path / "fit.mlpath")
    loaded = PathResults.load(tmp_path / "fit.mlpath")
    assert "Group-level equation for q" in str(result.summary())
    assert str(loaded.summary()) == str(result.summary())
    for mediators in ("observed", "predicted"):
        expected = result.predict(mediators=mediators)
        assert_allclose(loaded.predict(data, mediators=mediators), expected)


@pytest.mark.parametrize("kind", ["nested", "nested, by school", "nested logit"])
def test_residual_files_hold_a_group_level_intercept(kind, data):
    result = model_of(kind, data, "q ~ w").fit(reml=False)
    rooms = data.groupby("room").first()
    apart = PathModel.from_formula("q ~ w + (1 | school)", rooms).fit(reml=False)
    found = result.level2_residuals(factor="school").set_index("l2id").sort_index()
    expected = apart.level2_residuals().set_index("l2id").sort_index()
    assert_allclose(
        found[["ecintrcp_q", "pv11", "pvc11"]], expected[["ecintrcp", "pv00", "pvc00"]], atol=1e-4
    )
    assert len(result.level2_residuals(factor="room")) == CLASSES
