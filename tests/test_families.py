"""Families against textbook formulas, and a new family taken through the whole library."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import mlpath
from mlpath import DataError, FormulaError, PathModel, PathResults
from mlpath.families import FAMILIES, find_family
from mlpath.families.binary import Binary
from mlpath.families.registry import register

NODES, WEIGHTS = special.roots_hermitenorm(60)
ETA = np.array([-2.5, -0.4, 0.3, 1.2])


class ComplementaryLogLog(Binary):
    """All that a new family's file holds."""

    name = "cloglog"
    statsmodels = "Binomial", "CLogLog"
    left_side = "cloglog P({})"
    ratio = "hazard ratio"
    latent_variance = np.pi**2 / 6

    def link(self, mean):
        return np.log(-np.log1p(-mean))

    def log_kernel(self, outcome, eta):
        return np.where(outcome, np.log(self.mean(eta)), -hazard(eta))

    def derivatives(self, outcome, eta):
        rate = hazard(eta)
        score = 1 / special.exprel(rate)
        weight = score * (score + rate - 1)
        slope = score * (rate - weight) - weight * (score + rate - 1)
        return tuple(np.where(outcome, [score, weight, slope], [-rate, rate, rate]))

    def mean(self, eta):
        return -np.expm1(-hazard(eta))

    def marginal_mean(self, eta, variance):
        return self.mean(eta[..., None] + np.sqrt(variance)[..., None] * NODES) @ (
            WEIGHTS / WEIGHTS.sum()
        )


def hazard(eta):
    return np.exp(np.clip(eta, -200, 200))


def chance(eta):
    return 1 - np.exp(-np.exp(eta))


DISTRIBUTIONS = {
    "gaussian": stats.norm,
    "logit": lambda eta: stats.bernoulli(special.expit(eta)),
    "probit": lambda eta: stats.bernoulli(stats.norm.cdf(eta)),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    "cloglog": lambda eta: stats.bernoulli(chance(eta)),
}
CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())


@pytest.fixture(scope="module", autouse=True)
def registered():
    register(ComplementaryLogLog)
    yield
    del FAMILIES["cloglog"]


@pytest.fixture(params=DISTRIBUTIONS)
def family(request):
    return FAMILIES[request.param]


def test_every_family_has_a_reference():
    assert set(FAMILIES) == set(DISTRIBUTIONS)


def test_densities_and_moments_are_scipys(family):
    reference, outcome = DISTRIBUTIONS[family.name](ETA), np.array([1.0, 0, 0, 1])
    outcome *= 1 if family.binary else 3
    logs = reference.logpdf(outcome) if family.normal_errors else reference.logpmf(outcome)
    assert_allclose(family.log_kernel(outcome, ETA).sum() + family.log_constant(outcome), sum(logs))
    assert_allclose(family.mean(ETA), reference.mean())
    assert_allclose(family.variance(family.mean(ETA)), reference.var())
    values, weights = family.support(ETA)
    assert_allclose(np.vecdot(weights, values**2), reference.var() + reference.mean() ** 2, 1e-6)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_derivatives_match_differences(family, value):
    outcome = np.full(len(ETA), value)

    def chain(eta):
        score, weight, slope = family.derivatives(outcome, eta)
        return np.array([family.log_kernel(outcome, eta), score, -weight, -slope])

    differences = (chain(ETA + 1e-5) - chain(ETA - 1e-5)) / 2e-5
    assert_allclose(chain(ETA)[1:], differences[:-1], atol=1e-8)
    assert_allclose(family.score(outcome, ETA), differences[0], atol=1e-8)
    assert np.isfinite(family.start(outcome)).all()


@pytest.mark.parametrize("variance", [0.0, 0.8])
def test_marginal_means_are_integrals(family, variance):
    z = np.linspace(-9, 9, 361)
    means = DISTRIBUTIONS[family.name](ETA[:, None] + np.sqrt(variance) * z).mean()
    expected = integrate.trapezoid(means * stats.norm.pdf(z), z)
    assert_allclose(family.marginal_mean(ETA, np.full(4, variance)), expected, atol=1e-7)


def test_draws_are_quantiles(family):
    deviates = np.linspace(-3, 3, 50)[:, None]
    expected = DISTRIBUTIONS[family.name](ETA).ppf(special.ndtr(deviates))
    assert_allclose(family.draw(ETA, deviates), expected, atol=1e-10)


def test_a_copy_is_the_same_family_and_no_other(family):
    copy = pickle.loads(pickle.dumps(family))
    assert [other for other in FAMILIES.values() if other == copy] == [family]


def test_a_family_without_its_own_marginal_mean_is_refused():
    class Unfinished(ComplementaryLogLog):
        marginal_mean = Binary.marginal_mean

    with pytest.raises(TypeError, match="marginal_mean"):
        register(Unfinished)


def test_only_the_families_package_names_a_family():
    names = {name for family in FAMILIES.values() for name in (family.name, *family.aliases)}
    classes = {kind.__name__ for each in FAMILIES.values() for kind in type(each).__mro__}
    classes -= {"Family", "ABC", "object"}

    def names_one(node):
        match node:
            case ast.Constant(value=str(text)):
                return text in names
            case ast.Name(id=name) | ast.alias(name=name):
                return name in classes
            case ast.Compare():
                sides = [ast.unparse(side) for side in (node.left, *node.comparators)]
                return any(side.endswith(("family.name", "family.ratio")) for side in sides) or any(
                    isinstance(each, ast.Name) and each.id == "GAUSSIAN" for each in ast.walk(node)
                )
        return False

    root = Path(mlpath.__file__).parent
    found = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if path.parent.name != "families"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if names_one(node)
    ]
    assert not found


def mediation_data(groups, size, deviation, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    m = 0.6 * x + rng.normal(0, 0.5, groups)[g] + rng.normal(size=len(g))
    eta = -0.8 + 0.3 * x + 0.5 * m + rng.normal(0, deviation, groups)[g]
    y = np.where(rng.random(len(g)) < chance(eta), "yes", "no")
    return pd.DataFrame({"g": g, "t": np.arange(len(g)) % size, "x": x, "m": m, "y": y})


def events(data):
    return data.assign(y=1.0 * (data.y == "yes"))


def mediation(data, family="cloglog"):
    formula = ["m ~ x + (1 | g)", "y ~ x + m + (1 | g)"]
    return PathModel.from_formula(formula, data, family={"y": family}, path_cov="by_equation")


@pytest.fixture(scope="module")
def data():
    return mediation_data(120, 15, 0.7)


@pytest.fixture(scope="module")
def result(data):
    return mediation(data, CLOGLOG).fit()


def test_a_new_family_is_statsmodels_glm_where_groups_do_not_differ():
    rows = events(mediation_data(1, 60, 0))
    data = pd.concat([rows.assign(g=g) for g in range(8)], ignore_index=True)
    result = PathModel.from_formula("y ~ x + m + (1 | g)", data, family="cloglog").fit()
    glm = smf.glm("y ~ x + m", data, family=CLOGLOG).fit(method="newton")
    assert result.cov_re.iloc[0, 0] < 1e-10
    assert_allclose(result.llf, glm.llf)
    assert_allclose(result.params, glm.params, rtol=1e-5)
    assert_allclose(result.bse, glm.bse, rtol=1e-4)
    assert_allclose(result.predict(rows).squeeze(), glm.predict(rows), rtol=1e-4)
    residuals = result.level1_residuals()
    assert_allclose(residuals.l1resid / residuals.sigma, glm.resid_pearson, rtol=1e-4)


def test_a_new_familys_likelihood_is_the_integral(data):
    data = events(data)
    result = PathModel.from_formula("y ~ x + (1 | g)", data, family="cloglog").fit(quadrature=15)
    (a, b), z = result.params, np.linspace(-7, 7, 141)
    eta = a + b * data.x.to_numpy()[:, None] + np.sqrt(result.cov_re.iloc[0, 0]) * z
    each = np.where(data[["y"]], chance(eta), 1 - chance(eta)).reshape(120, 15, -1).prod(axis=1)
    assert_allclose(result.llf, np.log(integrate.trapezoid(each * stats.norm.pdf(z), z)).sum())


def test_a_new_family_is_reported_in_its_own_words(result):
    assert find_family(CLOGLOG).name == "cloglog"
    text = str(result.summary())
    assert "Equation for y (cloglog)" in text
    assert "hazard ratio" in text
    assert "logit" not in text.casefold()
    with pytest.raises(FormulaError, match="logit"):
        result.odds_ratios()
    with pytest.raises(DataError, match="cloglog outcome takes two values"):
        mediation(mediation_data(10, 5, 0).assign(y=np.arange(50) % 3))


def population_chance(result, x, m, variance=0.0):
    """P(y) over new groups, where m is normal with this mean and variance."""
    a, direct, b = result.params.iloc[2:]
    deviation = np.sqrt(result.cov_re.iloc[1, 1] + b**2 * variance)
    eta = np.asarray(a + direct * x + b * m)[:, None] + deviation * NODES
    return chance(eta) @ WEIGHTS / WEIGHTS.sum()


def test_a_new_family_is_averaged_over_groups_by_its_own_link(result, data):
    found = result.predict(data, level="population")
    assert_allclose(found["y"], population_chance(result, data.x, data.m))


def test_a_new_familys_effects_are_changes_in_its_probability(result, data):
    constant, a = result.params.iloc[:2]
    variance = result.cov_re.iloc[0, 0] + result.cov_resid.iloc[0, 0]
    before, direct, after = (
        population_chance(result, data.x + own, constant + a * (data.x + mediated), variance).mean()
        for own, mediated in [(0, 0), (1, 0), (1, 1)]
    )
    found = result.effects("x", "y", level="fitted").estimate[["direct", "indirect"]]
    assert_allclose(found, [direct - before, after - direct], rtol=2e-3)


def test_a_new_family_can_be_a_mediator(data):
    data = events(data)
    data["w"] = 2 * data.y + np.random.default_rng(1).normal(size=len(data))
    formula = ["y ~ x + (1 | g)", "w ~ x + y + (1 | g)"]
    result = PathModel.from_formula(formula, data, family={"y": "cloglog"}).fit()
    constant, a, b = result.params[["Intercept->y", "x->y", "y->w"]]
    eta = constant + a * data.x.to_numpy()[:, None] + np.sqrt(result.cov_re.iloc[0, 0]) * NODES
    change = np.mean((chance(eta + a) - chance(eta)) @ WEIGHTS) / WEIGHTS.sum()
    assert_allclose(
        result.effects("x", "w", level="fitted").estimate["indirect"], b * change, rtol=2e-3
    )


def test_a_new_family_takes_crossed_factors(data):
    crossed = PathModel.from_formula("y ~ x + m + (1 | g) + (1 | t)", data, family="cloglog").fit()
    assert crossed.converged
    assert (abs(crossed.params - [-0.8, 0.3, 0.5]) < 3 * crossed.bse).all()


def test_a_family_without_a_copula_has_no_correlated_errors(data):
    formula = ["m ~ lag(m) + lag(y) + (1 | g)", "y ~ lag(m) + lag(y) + (1 | g)"]
    options = {"family": {"y": "cloglog"}, "time": "t"}
    with pytest.raises(FormulaError, match="'m ~~ y' needs families whose errors can covary"):
        PathModel.from_formula(formula, data, **options)
    result = PathModel.from_formula(formula, data, error_cov="diagonal", **options).fit()
    # The states are independent over time, so the rows are alike.
    assert_allclose(result.transition_matrix().iloc[:, 1], events(data).y.mean(), atol=0.05)


def test_a_new_family_is_simulated(result):
    again = mediation(result.simulate(seed=1)).fit()
    assert (abs(again.params - result.params) < 3 * result.bse).all()


def test_a_new_family_is_bootstrapped(result):
    draws = result.bootstrap(30, seed=0)
    assert_allclose(draws.bse, result.bse, rtol=0.4)


def test_a_new_familys_icc_is_its_latent_responses(result, data):
    tau = PathModel.from_formula("y ~ 1 + (1 | g)", data, family="cloglog").fit().cov_re.iloc[0, 0]
    assert_allclose(result.icc()["y"], tau / (tau + np.pi**2 / 6), rtol=1e-3)


def test_a_new_family_is_pooled_as_statsmodels_pools_it(result, data):
    glm = smf.glm("y ~ x + m", events(data), family=CLOGLOG).fit()
    assert_allclose(result.compare_pooling()["pooled"].iloc[2:], glm.params, rtol=1e-5)


def test_a_new_family_is_saved_by_name(result, data, tmp_path, monkeypatch):
    result.save(path := tmp_path / "fit.mlpath")
    loaded = PathResults.load(path)
    assert str(loaded.summary()) == str(result.summary())
    assert_allclose(loaded.predict(data), result.predict(data))
    monkeypatch.delitem(FAMILIES, "cloglog")
    with pytest.raises(DataError, match="'cloglog', which this mlpath lacks"):
        PathResults.load(path)
