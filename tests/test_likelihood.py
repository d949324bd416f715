"""The two-level likelihood, its derivatives and its optimum, against dense formulas."""

import numpy as np
import pytest

from mlpath.likelihood.moments.two_level import TwoLevel
from tests.dense import CASES, Dense, assert_close, case, differences, fitted

every_case = pytest.mark.parametrize("name", CASES)
both_likelihoods = pytest.mark.parametrize("reml", [True, False], ids=["REML", "ML"])


def away_from_optimum(name, reml):
    """The fast and the dense likelihood at one θ, and the Jacobian between their two scales."""
    problem, system = case(name)[1].design.problem, fitted(name, reml)[1].system
    likelihood, scaling, space = TwoLevel(problem.system, reml), problem.scaling, system.space
    theta = likelihood.start()
    theta += 0.01 * np.random.default_rng(0).uniform(0, 0.5, len(theta))
    units = np.eye(len(theta))
    jacobian = np.array(
        [space.pack(scaling.tau(space.tau(u)), scaling.psi(space.psi_change(u))) for u in units]
    )
    return likelihood.evaluate(theta), Dense(system, theta @ jacobian, reml), jacobian, scaling


@every_case
@both_likelihoods
def test_likelihood_and_derivatives_anywhere(name, reml):
    point, dense, jacobian, scaling = away_from_optimum(name, reml)
    derivatives, profile = point.derivatives(), point.profile()
    assert_close(scaling.loglike(point.deviance, reml), dense.llf, 1e-11)
    assert_close(-derivatives.gradient / 2, jacobian @ dense.gradient)
    assert_close(derivatives.expected / 2, jacobian @ dense.expected @ jacobian.T)
    assert_close(derivatives.observed / 2, jacobian @ dense.observed @ jacobian.T)
    assert_close(profile.gamma_slopes @ scaling.fixed.T, jacobian @ dense.gamma_slopes)
    cov_slopes = scaling.fixed @ profile.cov_slopes @ scaling.fixed.T
    assert_close(cov_slopes, np.tensordot(jacobian, dense.cov_slopes, 1))


@every_case
@both_likelihoods
def test_derivatives_equal_numerical_ones(name, reml):
    point = away_from_optimum(name, reml)[0]
    at, theta, exact = point.likelihood.evaluate, point.theta, point.derivatives()
    assert_close(exact.gradient, differences(lambda t: at(t).deviance, theta), 1e-5)
    assert_close(exact.observed, differences(lambda t: at(t).derivatives().gradient, theta), 1e-5)
    slopes = point.profile()
    assert_close(slopes.gamma_slopes, differences(lambda t: at(t).gamma, theta), 1e-5)
    assert_close(slopes.cov_slopes, differences(lambda t: at(t).profile().cov, theta), 1e-5)


@every_case
@both_likelihoods
def test_the_fit_is_the_dense_optimum(name, reml):
    result, dense = fitted(name, reml)
    assert result.converged
    assert list(result.params.index) == list(dense.system.params)
    assert_close(result.llf, dense.llf, 1e-10)
    assert_close(result.params, dense.gamma)
    tau_slope, psi_slope = dense.system.space.as_matrices(dense.gradient)
    assert np.abs(psi_slope).max() < 1e-3
    assert np.abs(tau_slope @ dense.tau).max(initial=0) < 1e-3
    assert np.linalg.eigvalsh(tau_slope).max(initial=0) < 1e-3
    assert result.singular == (np.linalg.eigvalsh(dense.tau).min(initial=1) < 1e-9)


def test_the_cases_hold_singular_and_regular_optima():
    assert fitted("singular")[0].singular
    assert fitted("mediation")[0].singular
    assert not fitted("moderated slope")[0].singular
    assert not fitted("fixed mediation")[0].singular


@every_case
@both_likelihoods
def test_posterior_moments(name, reml):
    result, dense = fitted(name, reml)
    system = dense.system
    means, covs, _ = zip(*map(dense.posterior, range(len(system.groups))), strict=True)
    assert_close(result.random_effects, means)
    assert_close(result.levels["g"].posterior_var, [np.diag(cov) for cov in covs])
    coefficients = system.W @ dense.gamma
    coefficients[system.random] += np.ravel(means)
    wanted = system.coefficients.get_level_values("coefficient").isin(result.group_params.columns)
    assert_close(result.group_params.to_numpy().ravel(), coefficients[wanted])


@every_case
@both_likelihoods
@pytest.mark.parametrize("method", ["em", "igls"])
def test_other_methods_climb_to_newtons_optimum(name, reml, method):
    newton, dense = fitted(name, reml)
    result = newton.model.fit(reml=reml, method=method, ddf="satterthwaite")
    assert result.converged
    assert np.diff(result.llf_trace).min(initial=0) > -1e-9
    assert result.llf_trace.iloc[-1] == result.llf
    assert_close(dense.at(dense.system.theta(result)).llf, newton.llf, 1e-11)
    assert abs(result.llf - newton.llf) < 1e-9
    for member in "params", "bse", "cov_re", "cov_resid":
        assert_close(getattr(result, member), getattr(newton, member), 1e-4)


def test_deviation_scores_count_one_contrast_fewer_than_rows():
    data = case("deviation scores")[0]
    system = fitted("deviation scores")[1].system
    assert len(system.y) == 2 * (len(data) - data["g"].nunique())
    centred = data[["x", "m"]] - data.groupby("g")[["x", "m"]].transform("mean")
    rows = (system.rows["outcome"] == "m").to_numpy()
    contrasts = np.column_stack([system.X[rows, 0], system.y[rows]])
    assert_close(contrasts.T @ contrasts, centred.T @ centred)
