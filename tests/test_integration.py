"""The default rule where Laplace's approximation fails, against exact likelihoods and the truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import mlpath
from benchmarks.integration import Crossed, Slopes, fit
from mlpath.likelihood.generalized import Generalized, integrals
from mlpath.likelihood.generalized.hessians import _differenced, exact_hessian, working_information
from mlpath.optimise.newton import minimise
from tests.test_generalized_likelihood import (
    DISCRETE,
    DRAWS,
    STRUCTURES,
    Dense,
    flattened,
    simulate,
    some_theta,
)


@pytest.mark.parametrize(("seed", "variance"), [(1, 0.239), (3, 0.982)])
def test_rare_events_with_crossed_factors_reach_the_exact_optimum(seed, variance):
    """Each variance is where a search of `Crossed.llf` ends."""
    case = Crossed(seed)
    result = fit(case)
    theta = case.parameters(result)
    assert result.converged
    assert theta[0] == pytest.approx(variance, abs=0.03)
    assert result.llf == pytest.approx(case.llf(theta, result), abs=0.05)
    assert case.parameters(fit(case, quadrature=1))[0] > 30


def test_five_random_coefficients_with_rare_events_are_near_the_exact_optimum():
    case = Slopes(0)
    result = fit(case)
    theta = case.parameters(result)
    exact = case.llf(theta)
    assert result.converged
    assert result.llf == pytest.approx(exact, abs=1.5)
    for factor in (0.8, 1.3):
        assert case.llf(np.append(factor * theta[:15], theta[15:])) < exact


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("family", "intercept"), [("logit", -4), ("probit", -2.5), ("poisson", -4)]
)
def test_a_variance_of_one_is_recovered_from_rare_events(family, intercept, nested):
    rng, data = np.random.default_rng(0), Crossed(0, persons=3000).data
    data["item"] = data.g % 20 if nested else data.item
    eta = intercept + 0.5 * data.x + rng.normal(size=3000)[data.g]
    data["y"] = DRAWS[family](rng, eta + rng.normal(0, 0.5, 20)[data.item])
    result = mlpath.PathModel.from_formula(Crossed.formula, data, family=family).fit()
    assert result.converged
    assert 0.5 < result.levels["g"].cov_re.iloc[0, 0] < 1.6


@pytest.mark.parametrize("family", DISCRETE)
def test_crossed_factors_match_brute_force(family):
    system = simulate([family], [[1], [1]], rows=12, kind="crossed")
    row = np.arange(12)
    system = replace(system, codes=(row % 2, row // 4), counts=(2, 3))
    theta = np.array([0.5, 1.5, -1, 0.3])
    dense, (nodes, weights) = Dense(system, theta), special.roots_hermitenorm(13)
    # The grid lies over the posterior, which counts make much narrower than the prior.
    _, mode, covariance = dense.laplace()
    index = np.indices((13,) * 5).reshape(5, -1).T
    effects = mode + nodes[index] @ np.linalg.cholesky(covariance).T
    v = np.linalg.solve(dense.root, effects.T).T
    logs = dense.log_density(dense.offset + np.tensordot(v, dense.design, (1, 2))).sum(axis=1)
    logs += (np.log(weights / weights.sum())[index] + (nodes[index] ** 2 - v**2) / 2).sum(axis=1)
    volume = np.linalg.slogdet(covariance)[1] - 2 * np.linalg.slogdet(dense.root)[1]
    deviance, mean = -2 * special.logsumexp(logs) - volume, special.softmax(logs) @ effects

    laplace, default = (Generalized(system, nodes).evaluate(theta) for nodes in (1, 15))
    assert abs(default.deviance - deviance) < min(0.05, abs(laplace.deviance - deviance))
    np.testing.assert_allclose(flattened(default)[0], mean, atol=0.01)


@pytest.mark.parametrize("nodes", [0, 5])
@pytest.mark.parametrize(("families", "widths", "kind"), [STRUCTURES[0], *STRUCTURES[3:]])
def test_the_gradient_matches_differences(families, widths, kind, nodes):
    system = simulate(families, widths, kind, rows=96)
    likelihood, theta = Generalized(system, nodes), some_theta(system)
    gradient = likelihood.evaluate(theta).derivatives().gradient
    for step in 1e-4 * np.random.default_rng(0).normal(size=(3, len(theta))):
        up, down = (likelihood.evaluate(theta + h).deviance for h in (step, -step))
        assert gradient @ step == pytest.approx((up - down) / 2, rel=2e-3, abs=1e-6)


@pytest.mark.parametrize(("persons", "answers", "borrowed"), [(60, 60, True), (300, 2, False)])
def test_laplaces_hessian_is_borrowed_only_where_it_gives_the_same_errors(
    persons, answers, borrowed
):
    point = fit(Crossed(0, persons, answers, intercept=0))._fit.point._approximation
    expected = working_information(point).expected
    used, own = exact_hessian(point, expected), _differenced(point, expected)
    assert np.allclose(used, own, rtol=1e-4, atol=0) != borrowed
    np.testing.assert_allclose(*(np.diag(np.linalg.inv(h)) for h in (used, own)), rtol=0.02)


def test_a_grid_that_fails_its_check_gives_way_to_a_finer_one(monkeypatch):
    system = simulate(["logit"], [[1]], "pairs", rows=400, sd=5)
    exact = minimise(Generalized(system, 101))
    monkeypatch.setattr(integrals, "_SMALL_GRID", 5)
    monkeypatch.setattr(integrals, "_LARGE_GRID", 5)
    likelihood = Generalized(system)
    assert likelihood.nodes == 5
    found = minimise(likelihood)
    assert found.converged
    assert likelihood.nodes > 5
    assert found.theta[0] == pytest.approx(exact.theta[0], rel=0.15)


def test_a_variance_too_large_to_integrate_is_not_converged():
    case = Crossed(0, persons=200, answers=4)
    case.formula = "y ~ x + (1 | g)"
    case.data["y"] = (case.data.g % 2 == 0) ^ case.data.index.isin([0, 4])
    with pytest.warns(ConvergenceWarning):
        assert not fit(case).converged


def test_a_crossed_fit_is_refitted_compared_and_saved_under_its_own_rule(tmp_path):
    case = Crossed(0, persons=100, answers=4, items=8, intercept=-1)
    result = fit(case)
    case.formula = "y ~ 1 + (1 | g) + (1 | item)"
    smaller = fit(case)
    ratio = result.compare_lr_test(smaller).statistic
    assert ratio == pytest.approx(2 * (result.llf - smaller.llf), abs=0.5)
    assert ratio == pytest.approx(result.tvalues["x->y"] ** 2, rel=0.15)
    result.save(tmp_path / "fit")
    assert str(mlpath.PathResults.load(tmp_path / "fit").summary()) == str(result.summary())
