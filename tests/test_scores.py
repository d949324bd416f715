"""Every likelihood's scores by cluster, against differences of each cluster's own likelihood."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from mlpath.fitting.kernels import by_cluster, likelihood_of
from mlpath.likelihood.generalized import Generalized
from mlpath.likelihood.sparse import SeveralFactors
from tests import test_generalized_likelihood as discrete
from tests import test_several_factors_likelihood as several
from tests.dense import CASES, assert_close, case, differences, fitted
from tests.samples import build, three_level_data


def only(system, factor, cluster):
    """The system of one cluster's rows."""
    rows = system.codes[factor] == cluster
    codes = tuple(np.unique(each[rows], return_inverse=True)[1] for each in system.codes)
    equations = tuple(
        replace(
            e,
            outcome=e.outcome[rows],
            fixed=e.fixed[:, rows],
            random=tuple(z[:, rows] for z in e.random),
        )
        for e in system.equations
    )
    counts = tuple(int(each.max()) + 1 for each in codes)
    return replace(system, equations=equations, codes=codes, counts=counts)


def marginal(system, theta):
    """y, X and V of a Gaussian system, stacked by equation."""
    space, equations = system.space, system.equations
    rows, tau = len(equations[0].outcome), space.tau(theta)
    cov = np.kron(space.psi(theta), np.eye(rows))
    units = np.eye(len(equations))
    for f, codes in enumerate(system.codes):
        z = np.hstack([np.kron(units[:, [k]], e.random[f].T) for k, e in enumerate(equations)])
        same = np.tile(codes == codes[:, None], (len(equations),) * 2)
        cov += z @ tau[space.factors[f], space.factors[f]] @ z.T * same
    x = np.hstack([np.kron(units[:, [k]], e.fixed.T) for k, e in enumerate(equations)])
    return np.concatenate([e.outcome for e in equations]), x, cov


def gaussian_loglike(y, x, cov, gamma, restricted=None):
    """One cluster's; REML adds its part of the first-order change in -log|X'V⁻¹X| / 2."""
    value = stats.multivariate_normal.logpdf(y, x @ gamma, cov)
    if restricted is None:
        return value
    return value - np.trace(restricted @ x.T @ np.linalg.solve(cov, x)) / 2


def gaussian_scores(system, factor, theta, gamma, restricted):
    def scores(own):
        def loglike(at):
            return gaussian_loglike(*marginal(own, at), at[len(theta) :], restricted)

        return differences(loglike, np.append(theta, gamma))

    return np.array([scores(only(system, factor, j)) for j in range(system.counts[factor])])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("reml", [True, False], ids=["REML", "ML"])
def test_from_moments(name, reml):
    (result, dense), design = fitted(name, reml), case(name)[1].design
    system, scaling, space = dense.system, design.problem.scaling, design.layout.space
    point = by_cluster(design, reml, result._fit.point)
    at = np.append(point.theta, point.gamma)

    def loglikes(at):
        theta = space.pack(scaling.tau(space.tau(at)), scaling.psi(space.psi(at)))
        cov = system.known + np.tensordot(theta, system.patterns, 1)
        gamma = scaling.origin + scaling.fixed @ at[space.variances :]
        restricted = dense.C if reml else None
        return np.array(
            [
                gaussian_loglike(system.y[j], system.X[j], cov[np.ix_(j, j)], gamma, restricted)
                if len(j)
                else 0.0
                for j in system.members
            ]
        )

    assert_close(point.scores(0), differences(loglikes, at, 1e-6).T, 1e-6)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("nested", 1),
        ("coarsest first", 0),
        ("four levels", 2),
        ("crossed in schools", 0),
        ("two equations nested", 1),
    ],
)
@pytest.mark.parametrize(("reml", "rank"), [(True, None), (False, None), (True, 1)])
def test_with_several_factors(name, factor, reml, rank):
    system = several.design(name)
    theta = several.some_theta(system.space, rank)
    point = SeveralFactors(system, reml).evaluate(theta)
    restricted = point.profile().cov if reml else None
    found = point.scores(factor)
    assert_close(found, gaussian_scores(system, factor, theta, point.gamma, restricted), 1e-6)
    assert_close(-2 * found.sum(axis=0)[: len(theta)], point.derivatives().gradient, 1e-9)


@pytest.mark.parametrize("widths", [[(2, 0)], [(0, 2)], [(0, 0)]])
def test_with_a_factor_that_has_no_random_coefficient(widths):
    rng = np.random.default_rng(0)
    system = several.generate(rng, several.nested(rng, 30, 7), widths)
    theta = several.some_theta(system.space)
    point = SeveralFactors(system, False).evaluate(theta)
    assert_close(point.scores(1), gaussian_scores(system, 1, theta, point.gamma, None), 1e-6)


@pytest.mark.parametrize(
    ("families", "widths", "kind"),
    [
        (["logit"], [(2,)], "one"),
        (["poisson"], [(1,), (1,)], "nested"),
        (["gaussian", "probit"], [(1, 1), (1, 0)], "nested"),
    ],
)
def test_under_laplaces_approximation(families, widths, kind):
    system = discrete.simulate(families, widths, kind, rows=36)
    theta = discrete.some_theta(system)
    found = Generalized(system, 1).evaluate(theta).scores(0)
    for j in (0, system.counts[0] - 1):
        own = only(system, 0, j)
        slopes = differences(lambda at, own=own: discrete.Dense(own, at).laplace()[0], theta, 1e-3)
        assert_close(found[j], -slopes / 2, 2e-4)


@pytest.mark.parametrize(
    ("families", "widths"),
    [(["logit"], [(2,)]), (["poisson"], [(1,)]), (["gaussian", "probit"], [(1, 1)])],
)
def test_under_quadrature(families, widths):
    system = discrete.simulate(families, widths, rows=18)
    theta = discrete.some_theta(system)
    found = Generalized(system, 21).evaluate(theta).scores(0)
    for j, scores in enumerate(found):
        own = only(system, 0, j)
        slopes = differences(lambda at, own=own: discrete.Dense(own, at).integrated(61)[0], theta)
        assert_close(scores, -slopes / 2, 1e-5)


def crossed_in_clusters():
    system = discrete.simulate(["logit"], [(1,), (1,)], "crossed", rows=120)
    halves = system.codes[1] % 2
    (equation,) = system.equations
    return replace(
        system,
        equations=(replace(equation, random=(equation.random[0], *equation.random)),),
        codes=(halves, 2 * system.codes[0] + halves, system.codes[1]),
        counts=(2, 2 * system.counts[0], system.counts[1]),
        space=replace(system.space, sizes=(1, 1, 1), blocks=((0,), (1,), (2,))),
    )


@pytest.mark.parametrize(
    ("make", "nodes"),
    [
        (lambda: discrete.simulate(["logit", "gaussian"], [(1, 1), (1, 1)], "nested"), 3),
        (lambda: discrete.simulate(["logit", "poisson"], [(2, 1), (1, 1)], "nested"), 0),
        (crossed_in_clusters, 0),
        (crossed_in_clusters, 1),
        (crossed_in_clusters, 5),
    ],
)
def test_every_rule_gives_a_cluster_the_gradient_that_it_has_alone(make, nodes):
    system = make()
    theta = discrete.some_theta(system)

    def point(system):
        likelihood = Generalized(system, nodes or None)
        likelihood.resume(nodes, theta)
        return likelihood.evaluate(theta)

    whole = point(system)
    found = whole.scores(0)
    assert_close(-2 * found.sum(axis=0), whole.derivatives().gradient, 1e-9)
    for j, scores in enumerate(found):
        assert_close(-2 * scores, point(only(system, 0, j)).derivatives().gradient, 1e-5)


@pytest.mark.parametrize("reml", [True, False], ids=["REML", "ML"])
def test_of_independent_systems(reml):
    formula = "y ~ x + climate + (1 | school) + (x | room)"
    design = build(three_level_data(schools=6), formula, None, between="climate ~ w").design
    likelihood, system = likelihood_of(design, reml, None), design.problem.system
    point = likelihood.evaluate(likelihood.start())
    factor, count = list(design.levels).index("school"), system.space.variances
    found, cov, first = point.scores(factor), point.profile().cov, 0
    assert len(system.parts) == 2
    for part, places in zip(system.parts, system.variance_places, strict=True):
        own = first + np.arange(sum(len(e.fixed) for e in part.equations))
        restricted, first = cov[np.ix_(own, own)] if reml else None, own[-1] + 1
        expected = gaussian_scores(part, factor, point.theta[places], point.gamma[own], restricted)
        assert_close(found[:, np.append(places, count + own)], expected, 1e-6)


def test_of_a_reparameterised_likelihood():
    formulas = ["m ~ x + (1 | school)", "event ~ x + (1 | school)", "m ~~ event"]
    design = build(three_level_data(schools=8), formulas, None, family={"event": "probit"}).design
    likelihood = likelihood_of(design, False, 21)
    theta = likelihood.start()
    theta[:3] = 0.5, 0.2, 0.4  # Differences must not leave the semidefinite matrices.
    point = likelihood.evaluate(theta)
    found, mapping = point.scores(0), likelihood.mapping
    for j in (0, 5):
        alone = Generalized(only(mapping.system, 0, j), 21)
        alone.resume(21, mapping(point.theta))
        slopes = differences(lambda at, f=alone: f.evaluate(mapping(at)).deviance, point.theta)
        assert_close(found[j], -slopes / 2, 1e-5)
