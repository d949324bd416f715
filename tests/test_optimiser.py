"""Reaching the optimum on hard problems, and saying so when it is not reached."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

import mlpath
from benchmarks.hard_problems import CLOSE, attempt, damped_newton, hard_problem
from mlpath.fitting.kernels import likelihood_of
from mlpath.optimise.newton import minimise
from tests.samples import build, fit, mediation_data


@pytest.mark.parametrize("seed", range(30))
def test_hard_problems_reach_the_best_of_many_starts(seed):
    found = attempt(seed, starts=3)
    assert found["converged"]
    assert found["finite"]
    assert found["mlpath"] < CLOSE


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("method", ["em", "igls"])
def test_every_method_reaches_the_same_optimum(seed, method):
    problem = hard_problem(seed)
    model = mlpath.PathModel.from_formula(problem.formula, problem.data)
    result = model.fit(method=method)
    assert_allclose(result.llf, model.fit().llf, atol=1e-7, rtol=0)
    assert result.llf_trace.diff().min() > -1e-8


@pytest.mark.parametrize("seed", range(10))
def test_the_optimality_conditions_hold_on_the_variance_scale(seed):
    problem = hard_problem(seed)
    point = mlpath.PathModel.from_formula(problem.formula, problem.data).fit()._fit.point
    slope = point.likelihood.space.as_matrices(point.derivatives().gradient)[0]
    size = np.sqrt(np.abs(point.derivatives().expected).max())
    assert np.linalg.eigvalsh(slope).min() > -1e-4 * size
    assert np.abs(slope @ point.tau).max() < 1e-3


def test_a_start_at_zero_variance_is_not_taken_for_an_optimum():
    likelihood = likelihood_of(build(mediation_data()).design, True, None)
    start = likelihood.space.pack(np.zeros((5, 5)), np.eye(2))
    found = minimise(likelihood, damped_newton, start=start)
    assert_allclose(found.trace[-1], minimise(likelihood).trace[-1], atol=1e-8)


def test_no_group_differences_give_least_squares():
    data = mediation_data().head(8)
    data = data.loc[np.tile(data.index, 10)].assign(g=np.repeat(range(10), 8))
    result, ols = fit(data, "y ~ x"), smf.ols("y ~ x", data).fit()
    assert result.converged
    assert result.singular
    assert (result.cov_re == 0).all(axis=None)
    assert_allclose([result.params, result.bse], [ols.params, ols.bse], rtol=1e-6)
    assert_allclose(result.df_coef, ols.df_resid, rtol=1e-4)


def test_a_fit_that_stops_early_says_so_three_times():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        result = build(mediation_data()).fit(maxiter=1)
    assert not result.converged
    assert "did not converge" in "".join(str(result.summary()).splitlines()[:4])


def test_two_rows_at_the_same_times_cannot_separate_errors_from_slopes():
    data = mediation_data(size=2).assign(x=np.tile([0, 1], 30))
    with pytest.raises(mlpath.DataError, match="error variance of 'y' is not identified"):
        fit(data, "y ~ x")


def test_a_fit_leaves_the_blas_threads_as_it_found_them():
    with threadpool_limits(2):
        before = threadpool_info()
        fit(mediation_data())
        assert threadpool_info() == before
