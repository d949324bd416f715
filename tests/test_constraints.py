"""Linear constraints on the coefficients, against dense formulas and equivalent models."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import linalg, optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import mlpath
from mlpath import FormulaError
from tests.dense import CASES, Dense, System, assert_close, case
from tests.samples import build, fit, mediation_data

# By dense case: the constraints as typed, and as weights with a value.
DENSE = {
    "intercept": ("x->y = z->y", [({"x->y": 1, "z->y": -1}, 0)]),
    "moderated slope": ("x->m~w = 0.25", [({"x->m~w": 1}, 0.25)]),
    "mediation": (
        "x->m = m->y, x->y = 0.3",
        [({"x->m": 1, "m->y": -1}, 0), ({"x->y": 1}, 0.3)],
    ),
    "fixed mediation": (
        "Intercept->m + x->y = Intercept->y - 1",
        [({"Intercept->m": 1, "x->y": 1, "Intercept->y": -1}, -1)],
    ),
    "deviation scores": ("x->m = x->y", [({"x->m": 1, "x->y": -1}, 0)]),
    "correlated errors": ("x->m = x->y", [({"x->m": 1, "x->y": -1}, 0)]),
    "group-level equation": ("w->climate = x->y", [({"w->climate": 1, "x->y": -1}, 0)]),
    "known variances": ("z->m = 0", [({"z->m": 1}, 0)]),
}


@cache
def dense_case(name, reml):
    """The constrained model; and with γ = origin + basis β, that of y − X origin on X basis."""
    (data, free), (text, rows) = case(name), DENSE[name]
    model = build(data, CASES[name][1], **CASES[name][2], constraints=text)
    R = np.array([[weights.get(label, 0) for label in free.exog_names] for weights, _ in rows])
    origin, basis = np.linalg.pinv(R) @ [value for _, value in rows], linalg.null_space(R)
    system = System(free, data)
    _ = system.units
    system.y, system.X = system.y - system.X @ origin, system.X @ basis
    return model, Dense(system, system.theta(model.fit(reml=reml)), reml), origin, basis


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("name", DENSE)
def test_the_fit_is_the_optimum_of_the_dense_restricted_model(name, reml):
    model, dense, origin, basis = dense_case(name, reml)
    result = model.fit(reml=reml, cov_type="gls")
    assert result.converged
    assert_close(result.params, origin + basis @ dense.gamma)
    assert_close(result.cov_params(), basis @ dense.C @ basis.T)
    # REML's constant depends on the units of β, which here are the free coefficients'.
    free = basis[model.design.layout.parameters.free_coefficients]
    assert result.llf == pytest.approx(dense.llf + reml * np.linalg.slogdet(free)[1], abs=1e-7)
    assert dense.gradient @ dense.cov_theta @ dense.gradient < 1e-8
    assert result.df_modelwc == basis.shape[1] + len(dense.theta)


@pytest.mark.parametrize("name", DENSE)
def test_standard_errors_are_those_of_the_dense_restricted_model(name):
    model, dense, _, basis = dense_case(name, True)
    joint = model.design.specification.system.endogenous
    cov = dense.C + joint * dense.correction
    result = model.fit(ddf="satterthwaite")
    assert_close(result.cov_params(), basis @ cov @ basis.T, 1e-5)
    tested = result.bse.to_numpy() > 0
    freedom = [dense.satterthwaite(row, cov) for row in basis[tested]]
    assert_allclose(result.df_coef[tested], freedom, rtol=1e-4)
    adjusted = dense.kenward_roger + joint * dense.correction
    assert_close(model.fit(ddf="kenward-roger").cov_params(), basis @ adjusted @ basis.T, 1e-5)
    for cov_type in ("CR0", "CR2"):
        expected = basis @ dense.sandwich(cov_type == "CR2", joint) @ basis.T
        assert_close(model.fit(cov_type=cov_type).cov_params(), expected, 1e-5)


@pytest.mark.parametrize("method", ["em", "igls"])
def test_every_method_reaches_the_constrained_optimum(method):
    model = dense_case("fixed mediation", True)[0]
    assert model.fit(method=method).llf == pytest.approx(model.fit().llf, abs=1e-7)


@cache
def sample(seed=0, groups=36):
    rng = np.random.default_rng(seed)
    data = mediation_data(seed, groups, 8)
    data = data.assign(s=data["g"] // 3, t=np.tile(range(8), groups), a=data["x"], b=data["z"] + 1)
    shared = rng.normal(size=groups)[data["g"]] + rng.normal(size=groups)[data["s"]]
    eta = 0.4 * (data["a"] + data["b"]) + 0.5 * shared + 0.3 * rng.normal(size=8)[data["t"]]
    return data.assign(
        v=eta + rng.normal(size=len(data)),
        event=(rng.random(len(data)) < special.expit(eta)).astype(int),
        count=rng.poisson(np.exp(eta - 0.5)),
        climate=0.5 * data["w"] + rng.normal(size=groups)[data["g"]],
    )


# By kind: the formulas, with {} for the terms whose paths into the outcome are equal.
KINDS = {
    "two levels": ("v", ["v ~ {} + m + w + (m | g)"], {}),
    "nested": ("v", ["v ~ {} + w + (1 | s) + (1 | g)"], {}),
    "crossed": ("v", ["v ~ {} + (1 | g) + (1 | t)"], {}),
    "logit": ("event", ["event ~ {} + (1 | g)"], {"family": "logit"}),
    "nested probit": ("event", ["event ~ {} + (1 | s) + (1 | g)"], {"family": "probit"}),
    "crossed counts": ("count", ["count ~ {} + (1 | g) + (1 | t)"], {"family": "poisson"}),
    "linked probit": (
        "event",
        ["v ~ w + (1 | g)", "event ~ {} + (1 | g)", "v ~~ event"],
        {"family": {"event": "probit"}},
    ),
    "group-level equation": ("v", ["v ~ {} + (1 | s) + (1 | g)"], {"between": "climate ~ w"}),
    "group-level equation, logit": (
        "event",
        ["event ~ {} + (1 | g)"],
        {"between": "climate ~ w", "family": {"event": "logit"}},
    ),
}


def kind(name, terms, constraints=None):
    outcome, formulas, options = KINDS[name]
    constraints = constraints and constraints.format(y=outcome)
    return build(sample(), [f.format(terms) for f in formulas], **options, constraints=constraints)


@cache
def equal_and_summed(name):
    return kind(name, "a + b", "a->{y} = b->{y}").fit(), kind(name, "I(a + b)").fit()


def assert_equal_paths(equal, summed, y, rtol=1e-4):
    names = [f"I(a + b)->{y}" if n in (f"a->{y}", f"b->{y}") else n for n in equal.params.index]
    numbers = ["estimate", "se", "df", "pvalue", "lower", "upper"]
    found, expected = equal.coefficients()[numbers], summed.coefficients().loc[names, numbers]
    assert_allclose(found, expected, rtol=10 * rtol, atol=rtol / 10)


@pytest.mark.parametrize("name", KINDS)
def test_equal_paths_are_the_path_of_a_sum(name):
    (equal, summed), y = equal_and_summed(name), KINDS[name][0]
    assert equal.converged
    assert equal.params[f"a->{y}"] == pytest.approx(equal.params[f"b->{y}"], rel=1e-14)
    assert_equal_paths(equal, summed, y)
    assert_allclose([equal.llf, equal.aic], [summed.llf, summed.aic], atol=1e-4)
    assert equal.df_model == summed.df_model
    for read in (
        lambda r: r.variance_intervals(),
        lambda r: r.variance_tests()[["variance", "statistic", "df_denom", "reliability"]],
        lambda r: r.predict(sample()),
        lambda r: r.level2_residuals().filter(regex="^(mdist|eb|pv[0-9])"),
        lambda r: r.level1_residuals().filter(regex="^(l1resid|sigma)"),
        lambda r: r.icc(),
    ):
        assert_allclose(read(equal), read(summed), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("cov_type", ["CR0", "CR2"])
@pytest.mark.parametrize("name", [name for name in KINDS if "crossed" not in name])
def test_robust_errors_see_one_path(name, cov_type):
    equal, summed = (each.model.fit(cov_type=cov_type) for each in equal_and_summed(name))
    assert_equal_paths(equal, summed, KINDS[name][0])


@pytest.mark.parametrize("ddf", ["satterthwaite", "hlm", "normal"])
@pytest.mark.parametrize("name", ["two levels", "nested", "logit"])
def test_every_rule_for_degrees_of_freedom_sees_one_path(name, ddf):
    equal, summed = (each.model.fit(ddf=ddf) for each in equal_and_summed(name))
    assert_equal_paths(equal, summed, KINDS[name][0])


@pytest.mark.parametrize("name", KINDS)
def test_a_constrained_result_survives_saving(name, tmp_path):
    result = equal_and_summed(name)[0]
    result.save(tmp_path / "r")
    loaded = mlpath.PathResults.load(tmp_path / "r")
    assert loaded.summary().as_text() == result.summary().as_text()
    assert_frame_equal(loaded.level2_residuals(), result.level2_residuals(), atol=1e-4)
    assert_allclose(loaded.model.fit().params, result.params)


@pytest.mark.parametrize("name", ["two levels", "nested", "logit"])
@pytest.mark.parametrize("how", ["groups", "parametric"])
def test_the_bootstrap_keeps_the_constraints(name, how):
    equal, summed = (each.bootstrap(3, how).params for each in equal_and_summed(name))
    assert_allclose(equal.drop(columns=f"b->{KINDS[name][0]}"), summed, atol=1e-3)


@pytest.mark.parametrize("name", KINDS)
def test_the_likelihood_ratio_tests_the_constraint(name):
    (equal, summed), free = equal_and_summed(name), kind(name, "a + b").fit()
    found = free.compare_lr_test(equal)
    expected = 2 * (free.model.fit(reml=False).llf - summed.model.fit(reml=False).llf)
    assert found.df == 1
    assert found.statistic == pytest.approx(expected, abs=1e-3)
    assert found.pvalue == pytest.approx(stats.chi2.sf(found.statistic, 1))


def test_likelihood_ratios_need_the_larger_models_constraints():
    def fitted(terms, constraints=None):
        return fit(sample(), f"v ~ {terms} + (1 | g)", constraints=constraints)

    larger = fitted("a + b + m + w", "a->v = b->v")
    same = [
        larger.compare_lr_test(smaller)
        for smaller in (fitted("a + b", "b->v = a->v"), fitted("I(a + b)"))
    ]
    assert_allclose(same[0], same[1], rtol=1e-6)
    assert same[0].df == 2
    assert larger.compare_lr_test(fitted("m")).df == 2
    for other in (fitted("a + b"), fitted("a"), fitted("a + b", "a->v = b->v + 1")):
        with pytest.raises(FormulaError, match="lacks the constraint 'a->v = b->v'"):
            larger.compare_lr_test(other)


def test_models_with_the_same_constraints_are_compared_by_reml():
    larger, smaller = (
        fit(sample(), f"v ~ a + b + ({bar} | g)", constraints="a->v = b->v") for bar in "a1"
    )
    assert larger.compare_lr_test(smaller).statistic == pytest.approx(
        2 * (larger.llf - smaller.llf)
    )


def test_the_test_of_fit_counts_the_constraints():
    formulas = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]
    free = build(sample(), formulas).fit(ddf="kenward-roger")
    result = fit(sample(), formulas, constraints="x->m = m->y, x->y = 0.2")
    found, ratio = result.fit_test(), free.compare_lr_test(result)
    assert (found.df, found.statistic) == (2, pytest.approx(ratio.statistic))
    assert found.pvalue == pytest.approx(free.f_test("x->m = m->y, x->y = 0.2").pvalue, rel=0.02)
    zero, omitted = (
        fit(sample(), formulas, constraints="x->y = 0"),
        fit(sample(), [formulas[0], "y ~ m + (1 | g)"]),
    )
    assert_allclose(zero.fit_test(), omitted.fit_test(), rtol=1e-6)


@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | s) + (1 | g)"])
@pytest.mark.parametrize("value", [0.5, 300.0])
def test_a_fixed_path_is_a_term_moved_to_the_outcome(bars, value):
    data = sample().assign(a=lambda d: d["a"] + 1000)
    result = fit(data, f"v ~ a + b + {bars}", constraints=f"a->v = {value}")
    moved = fit(data.assign(v=data["v"] - value * data["a"]), f"v ~ b + {bars}")
    assert result.converged
    assert result.llf == pytest.approx(moved.llf, abs=1e-6)
    table = result.coefficients().iloc[:, 3:]
    assert_frame_equal(table.drop("a->v"), moved.coefficients().iloc[:, 3:], rtol=1e-3)
    fixed = table.loc["a->v"]
    assert fixed[["estimate", "lower", "upper", "se"]].tolist() == [value, value, value, 0]
    assert fixed[["df", "statistic", "pvalue"]].isna().all()


@pytest.mark.parametrize("value", [-3, 6])
def test_a_search_converges_when_a_false_constraint_inflates_a_variance(value):
    formulas = ["m ~ x + w + (1 | g) + (1 | t)", "y ~ m + x + (1 | g) + (1 | t)"]
    result = build(sample(), formulas, constraints=f"Intercept->m = {value}").fit(reml=False)
    assert result.converged
    assert len(result.llf_trace) < 50


def test_an_offset_is_not_centred_within_groups():
    data, formula = sample(), "count ~ a + b + (1 | g)"
    options = {"family": "poisson", "constraints": "b->count = 1"}
    with pytest.raises(mlpath.FormulaError, match="names only the other terms"):
        build(data, formula, center="group", **options)
    assert fit(data, formula, center={"a": "group"}, **options).params["b->count"] == 1


def test_a_fixed_path_is_an_offset_of_a_count():
    data = sample()
    result = fit(data, "count ~ a + b + (0 | g)", family="poisson", constraints="b->count = 1")
    glm = sm.GLM(data["count"], sm.add_constant(data["a"]), sm.families.Poisson(), data["b"]).fit()
    assert_allclose(result.params[:2], glm.params, rtol=1e-6)
    assert_allclose(result.bse[:2], glm.bse, rtol=1e-4)
    assert_allclose([result.llf, result.aic], [glm.llf, glm.aic], rtol=1e-9)


def test_a_tie_between_families_is_the_optimum_of_the_summed_likelihoods():
    data = sample()
    formulas, family = ["count ~ a + (0 | g)", "event ~ b + (0 | g)"], {"count": "poisson"}
    result = fit(
        data, formulas, family=family | {"event": "logit"}, constraints="a->count = b->event"
    )

    def minus_llf(free):
        counts = stats.poisson.logpmf(data["count"], np.exp(free[0] + free[1] * data["a"]))
        events = stats.bernoulli.logpmf(data["event"], special.expit(free[2] + free[1] * data["b"]))
        return -counts.sum() - events.sum()

    best = optimize.minimize(minus_llf, np.zeros(3))
    assert result.llf == pytest.approx(-best.fun, abs=1e-7)
    assert_allclose(result.params, best.x[[0, 1, 2, 1]], atol=1e-5)
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best.x, minus_llf))))
    assert_allclose(result.bse, errors[[0, 1, 2, 1]], rtol=1e-4)


def test_the_fit_is_lavaans():
    """lavaan 0.7-2, with cluster = "school" and this model:

    level: 1; ses ~ a*minority + female; mathach ~ 2*ses + b*minority + female; b == 6*a
    level: 2; ses ~~ ses; mathach ~ 2*ses
    """
    result = build(
        mlpath.datasets.load_hsb()[0],
        [
            "ses ~ minority + female + (1 | school)",
            "mathach ~ ses + minority + female + (1 | school)",
        ],
        "school",
        path_cov="diagonal",
        constraints="ses->mathach = 2, minority->mathach = 6 * minority->ses",
    ).fit(reml=False, ddf="normal")
    assert (result.llf, result.df_modelwc) == (pytest.approx(-30594.48725, abs=1e-4), 9)
    estimates = [0.149678, -0.401727, -0.086281, 13.964214, 2, -2.410365, -1.234090]
    assert_allclose(result.params, estimates, atol=1e-4)
    errors = [0.031066, 0.019115, 0.018182, 0.193592, 0, 0.114688, 0.162811]
    assert_allclose(result.bse, errors, atol=2e-6)


def test_intervals_of_equal_paths_cover_the_truth():
    generators = np.random.default_rng(5).spawn(200)
    formulas, scores = ["m ~ x + (x | g)", "y ~ m + (m | g)"], []
    for rng in generators:
        g, (x, first, second) = np.repeat(np.arange(25), 8), rng.normal(size=(3, 200))
        u = 0.4 * rng.normal(size=(4, 25))[:, g]
        m = u[0] + (0.4 + u[1]) * x + first
        data = pd.DataFrame({"g": g, "x": x, "m": m, "y": u[2] + (0.4 + u[3]) * m + second})
        test = fit(data, formulas, constraints="x->m = m->y").t_test("m->y = 0.4")
        scores.append(float(test.pvalue))
    assert 0.92 <= np.mean(np.array(scores) > 0.05) <= 0.985
    assert stats.kstest(scores, "uniform").pvalue > 0.01


@pytest.mark.parametrize("name", ["two levels", "nested", "logit"])
def test_every_coefficient_may_be_fixed(name):
    free = kind(name, "a").fit(reml=False)
    _, formulas, options = KINDS[name]
    model = build(sample(), formulas[0].format("a"), **options, constraints=free.params.to_dict())
    result = model.fit()
    assert result.llf == pytest.approx(free.llf, abs=1e-4)
    assert result.df_modelwc == free.df_modelwc - len(free.params)
    assert result.summary().as_text().count("fixed") >= len(free.params)


def test_the_summary_shows_what_is_fixed_and_why():
    result = fit(sample(), "v ~ a + b + m + (1 | g)", constraints="b->v = a->v, 2 * m->v = 1")
    summary = result.summary()
    assert summary.tables[0].rows[-1] == ("m->v", "0.5000", "fixed", "", "", "")
    assert "a->v = b->v" in summary.as_text()
    assert "2 * m->v = 1" in summary.as_text()


def test_hypotheses_are_tested_in_the_free_coefficients():
    equal = fit(sample(), "v ~ a + b + m + f + (1 | g)", constraints="a->v = b->v, m->v = 0.1")
    data = sample().assign(v=lambda d: d["v"] - 0.1 * d["m"], c=lambda d: d["a"] + d["b"])
    summed = fit(data, "v ~ c + f + (1 | g)")
    found, expected = equal.t_test("a->v + b->v + m->v = 1"), summed.t_test("c->v = 0.45")
    assert_allclose(found.pvalue, expected.pvalue, rtol=1e-5)
    found, expected = equal.f_test("a->v = 0.3, b->v = 0.3, m->v = 0.1"), summed.f_test("c->v = .3")
    assert found.df_num == 1
    assert_allclose([found.fvalue, found.df_denom], [expected.fvalue, expected.df_denom], 1e-5)
    table = equal.anova()
    assert_allclose(table.loc[["b->v", "f->v"]], summed.anova().loc[["c->v", "f->v"]], rtol=1e-4)
    assert table.loc["m->v", "df_num"] == 0
    assert np.isnan(table.loc["m->v", "pvalue"])
    assert np.isnan(equal.wald_test_terms().table.loc["m->v", "pvalue"])
    for call, hypothesis in (
        (equal.t_test, "a->v = b->v"),
        (equal.t_test, "m->v"),
        (equal.f_test, "a->v = b->v"),
        (equal.f_test, "a->v = 0, b->v = 1"),
    ):
        with pytest.raises(FormulaError, match="`constraints` decide this hypothesis"):
            call(hypothesis)


def test_effects_follow_the_constraints_into_their_refits():
    formulas = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]
    result = fit(sample(), formulas, constraints="x->m = m->y, x->y = 0.25")
    # The refit for x -> m keeps the equation for y, which informs that path.
    path, table = result.effects("x", "m").loc["total"], result.effects("x", "y")
    assert table.loc["direct", ["estimate", "se", "lower", "upper"]].tolist() == pytest.approx(
        [0.25, 0, 0.25, 0.25]
    )
    assert np.isnan(table.loc["direct", "pvalue"])
    assert table.loc["indirect", "estimate"] == pytest.approx(path["estimate"] ** 2, rel=1e-6)
    assert table.loc["indirect", "se"] == pytest.approx(2 * path["estimate"] * path["se"], rel=1e-4)


def test_an_effect_that_is_only_a_fixed_path_has_no_uncertainty():
    row = fit(sample(), "m ~ x + (1 | g)", constraints="x->m = 0.5").effects("x", "m").loc["total"]
    assert_allclose(row[["estimate", "lower", "upper", "se"]], [0.5, 0.5, 0.5, 0])


def test_a_refit_that_recentres_frees_the_intercept_and_keeps_the_paths():
    def between(constraints):
        formulas = ["m ~ x + w + (1 | g)", "y ~ m + x + (1 | g)"]
        result = fit(sample(), formulas, center="group", constraints=constraints)
        return result.effects("w", "y", level="between")

    paths = "x->m = m->y"
    assert_allclose(between(f"{paths}, Intercept->y = 2.5"), between(paths), atol=1e-6)
    assert not np.allclose(between(paths), between(None), atol=1e-3)


def test_equal_cross_lags_keep_the_terms_that_lags_bring():
    formulas = ["m ~ lag(m) + lag(v) + (1 | g)", "v ~ lag(v) + lag(m) + (1 | g)"]
    free, equal = (
        build(sample(), formulas, time="t", constraints=each).fit(reml=False, cov_type="gls")
        for each in (None, "lag(v)->m = lag(m)->v")
    )
    assert list(equal.params.index) == list(free.params.index)
    wald = free.wald_test("lag(v)->m = lag(m)->v", use_f=False).statistic
    assert free.compare_lr_test(equal).statistic == pytest.approx(wald, rel=0.1)
    forth, back = (equal.effects(*pair, lag=1).iloc[-1] for pair in ("mv", "vm"))
    assert_allclose(forth[["estimate", "se"]], back[["estimate", "se"]], rtol=1e-5)


def test_a_dask_frame_gives_the_same_constrained_fit():
    found, expected = (
        fit(data, constraints="x->m = m->y") for data in (dd.from_pandas(sample(), 3), sample())
    )
    assert_frame_equal(found.coefficients(), expected.coefficients(), rtol=1e-5)


@pytest.mark.parametrize(
    "constraints",
    [
        "a->v = b->v = m->v",
        ["a -> v = b -> v", "m->v - a->v"],
        "a->v = m->v  # as in theory\n b->v = m->v",
        np.array([[0, 1, -1, 0], [0, 1, 1, -2]]),
    ],
)
def test_spellings_of_the_same_constraints(constraints):
    rows = build(sample(), "v ~ a + b + m + (1 | g)", constraints=constraints)
    table = rows.design.layout.parameters
    assert [row.equals for row in table.coefficients] == [(), (), *[(("a->v", 1.0),)] * 2]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("a->v = 1, a->v = 2", "'a->v = 2' contradicts 'a->v = 1'"),
        ("a->v = b->v, b->v = m->v, a->v = m->v", "'a->v = m->v' follows from"),
        ("a->v = 0.1, b->v = 0.2, a->v + b->v = 0.3", "follows from"),
        ("a->v * b->v = 1", "Cannot read the constraint.*multiply one variable by another"),
        ("a->v = a->v", "no variables|a weight that is not 0"),
        ("a->v = bb->v", "no coefficient 'bb->v'.*b->v"),
        ("a = b", "no coefficient 'a'"),
        ("a->v == b->v", "equality with one ="),
        ("a->v > 0", "equality with one ="),
        ("a->v >= 0", "equality with one ="),
        ("v ~~ v = 1", "only coefficients"),
        (3, "Cannot read the constraint"),
    ],
)
def test_bad_constraints_are_refused(constraints, message):
    with pytest.raises(FormulaError, match=message):
        build(sample(), "v ~ a + b + m + (1 | g)", constraints=constraints)


def test_what_cannot_honour_constraints_is_refused():
    result = equal_and_summed("two levels")[0]
    for call in (
        result.model.fit_gme,
        result.compare_pooling,
        lambda: result.compare_pooling(by_group=True),
    ):
        with pytest.raises(FormulaError, match="needs a model without `constraints`"):
            call()
    with pytest.raises(FormulaError, match="joins a group-level equation"):
        kind("group-level equation", "a", "a->v = w->climate")
    assert kind("group-level equation", "a", "w->climate = 1").fit().params["w->climate"] == 1
