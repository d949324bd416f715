"""Errors that covary between equations of which one is binary or a count."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks.cross_lags import fit_panel, panel
from mlpath import PathResults
from mlpath.families import FAMILIES
from mlpath.fitting.kernels import likelihood_of
from mlpath.inference.bootstrap import bootstrap
from tests.samples import build, fit

LINKED = ["a ~ x + (1 | g)", "b ~ x + (1 | g)", "a ~~ b"]
TRUTH = [0, 0.4, -0.3, 0.5]
PAIRS = [
    ("gaussian", "probit"),
    ("gaussian", "logit"),
    ("gaussian", "poisson"),
    ("probit", "probit"),
    ("logit", "poisson"),
    ("poisson", "poisson"),
]


def copula_data(families, groups=60, size=5, correlation=0.5, seed=0):
    """Each outcome at the quantile of its own normal deviate."""
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    effects = rng.multivariate_normal([0, 0], [[0.3, 0.1], [0.1, 0.3]], groups).T[:, g]
    deviates = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], len(g)).T
    etas = np.reshape(TRUTH, (2, 2)) @ [x**0, x] + effects
    draw = {
        "gaussian": lambda eta, z: eta + z,
        "probit": lambda eta, z: 1.0 * (eta + z > 0),
        "logit": lambda eta, z: 1.0 * (eta + special.logit(special.ndtr(z)) > 0),
        "poisson": lambda eta, z: stats.poisson.ppf(special.ndtr(z), np.exp(eta)),
    }
    a, b = (draw[f](eta, z) for f, eta, z in zip(families, etas, deviates, strict=True))
    return pd.DataFrame({"g": g, "x": x, "a": a, "b": b})


def linked(data, families, formula=LINKED):
    return build(data, formula, family=dict(zip("ab", families, strict=True)))


def correlation_of(result):
    return result.variance_intervals().loc["error", "a ~~ b"]["estimate"]


def test_a_probit_beside_a_gaussian_outcome_has_the_textbook_likelihood():
    data = copula_data(PAIRS[0])
    result = linked(data, PAIRS[0]).fit(quadrature=15)
    nodes, weights = special.roots_hermitenorm(40)
    grid = np.linalg.cholesky(result.cov_re) @ np.reshape(np.meshgrid(nodes, nodes), (2, -1))
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    x, a, b = (data[name].to_numpy().reshape(60, 5, 1) for name in "xab")
    gamma, sd, rho = result.params.to_numpy(), result.resid_var["a"] ** 0.5, correlation_of(result)
    error = (a - gamma[0] - gamma[1] * x - grid[0]) / sd
    latent = (gamma[2] + gamma[3] * x + grid[1] + rho * error) / np.sqrt(1 - rho**2)
    joint = np.prod(stats.norm.pdf(error) / sd * special.ndtr((2 * b - 1) * latent), axis=1)
    assert_allclose(result.llf, np.log(joint @ weights).sum(), atol=1e-4)
    means = (joint * weights) @ grid.T / (joint @ weights)[:, None]
    assert_allclose(result.random_effects, means, atol=1e-3)


@pytest.mark.parametrize("families", PAIRS)
def test_the_derivatives_are_those_of_the_deviance(families):
    likelihood = likelihood_of(linked(copula_data(families), families).design, False, 11)
    theta = likelihood.start()
    theta[likelihood.space.variances - 1] = 0.3
    point, steps = likelihood.evaluate(theta), 1e-4 * np.eye(len(theta))
    pairs = [(likelihood.evaluate(theta + s), likelihood.evaluate(theta - s)) for s in steps]
    gradient = [(up.deviance - down.deviance) / 2e-4 for up, down in pairs]
    assert_allclose(point.derivatives().gradient, gradient, rtol=1e-3, atol=0.01)
    changes = [up.derivatives().gradient - down.derivatives().gradient for up, down in pairs]
    hessian, v = np.array(changes) / 2e-4, likelihood.space.variances
    assert_allclose(point.profile().cov, 2 * np.linalg.inv(hessian[v:, v:]), rtol=0.01, atol=1e-5)


@pytest.mark.parametrize("families", PAIRS)
def test_paths_are_marginal_and_simulations_keep_the_correlation(families):
    result = linked(copula_data(families, groups=1000), families).fit()
    assert np.all(np.abs(result.params - TRUTH) < 3.5 * result.bse)
    assert_allclose(correlation_of(result), 0.5, atol=0.15 if "poisson" in families else 0.06)
    again = linked(result.simulate(seed=0), families).fit()
    assert np.all(np.abs(again.params - result.params) < 3.5 * result.bse)
    assert_allclose(correlation_of(again), correlation_of(result), atol=0.07)


@pytest.mark.parametrize("family", ["gaussian", "probit", "logit"])
def test_shared_shocks_make_no_cross_lag(family):
    data = panel(np.random.default_rng(0), 4000, ("gaussian", family), 0.5)
    found, independent = (
        fit_panel(data, ("gaussian", family), error_cov).tvalues[["lag(a)->b", "lag(b)->a"]].abs()
        for error_cov in ("unordered", "diagonal")
    )
    assert found.max() < 3
    assert independent.max() > 4


def test_without_a_lagged_outcome_a_binary_error_stays_independent():
    assert not linked(copula_data(PAIRS[0]), PAIRS[0], LINKED[:2]).design.layout.error_pairs


def test_an_instrument_frees_a_path_to_a_binary_outcome_from_confounding():
    rng = np.random.default_rng(0)
    g, (x, shared, first, second) = np.repeat(np.arange(500), 8), rng.normal(size=(4, 4000))
    a = x + rng.normal(0, 0.5, 500)[g] + shared + first
    b = 0.3 * a + rng.normal(0, 0.5, 500)[g] + (shared + second) / np.sqrt(2) > 0
    data = pd.DataFrame({"g": g, "x": x, "a": a, "b": b})
    result = linked(data, PAIRS[0], [LINKED[0], "b ~ a + (1 | g)", "a ~~ b"]).fit()
    assert_allclose([result.params["a->b"], correlation_of(result)], [0.3, 0.5], atol=0.07)


@pytest.mark.parametrize("rate", [2, 200, 1000])
def test_counts_may_share_far_more_than_poisson_noise(rate):
    data = copula_data(("gaussian", "gaussian"), correlation=0.9)
    data["b"] = np.random.default_rng(0).poisson(rate * np.exp(data.b / 2))
    assert linked(data, PAIRS[2]).fit().converged


def test_an_unlinked_count_is_its_poisson_quantile():
    rng = np.random.default_rng(0)
    eta, z = rng.uniform(-8, 12, 5000), rng.normal(0, 1.3, 5000)
    expected = stats.poisson.ppf(special.ndtr(z), np.exp(eta))
    assert_allclose(FAMILIES["poisson"].copula.draw(eta, 0 * z, z, 0 * z, 1.0), expected, rtol=0)


@pytest.fixture(scope="module")
def data():
    return panel(np.random.default_rng(1), 150, PAIRS[1], 0.5)


def test_the_likelihood_ratio_tests_the_link(data):
    full, restricted = (fit_panel(data, PAIRS[1], each) for each in ("unordered", "diagonal"))
    found = full.compare_lr_test(restricted)
    assert_allclose([found.statistic, found.df], [2 * (full.llf - restricted.llf), 1], atol=0.01)
    assert "a ~~ b" in full.summary().as_text()


@pytest.mark.parametrize("kind", ["cluster", "parametric"])
def test_a_bootstrap_keeps_the_link(data, kind):
    result = fit_panel(data, PAIRS[1])
    replicates = bootstrap(result._fit, 6, kind, 0)
    assert len(replicates) == 6
    found = np.mean([each.psi[1, 0] for each in replicates])
    assert_allclose(found, result._fit.estimates.psi[1, 0], atol=0.1)


def test_a_saved_result_keeps_the_link(data):
    result, file = fit_panel(data, PAIRS[1]), io.BytesIO()
    result.save(file)
    file.seek(0)
    loaded = PathResults.load(file)
    assert loaded.summary().as_text() == result.summary().as_text()
    pd.testing.assert_frame_equal(loaded.predict(data), result.predict(data))
    assert_allclose(loaded.simulate(seed=0).b.mean(), result.simulate(seed=0).b.mean(), atol=0.05)


def test_predictions_do_not_read_the_other_outcome_of_the_same_row():
    data = copula_data(PAIRS[0])
    result = fit(data, LINKED, family={"b": "probit"})
    eta = result.params["Intercept->b"] + result.params["x->b"] * data.x
    expected = special.ndtr(eta / np.sqrt(1 + result.cov_re.iloc[1, 1]))
    assert_allclose(result.predict(data, level="population")["b"], expected, rtol=1e-6)
