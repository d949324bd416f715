"""The likelihood for several factors against dense textbook formulas."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from mlpath.errors import DataError
from mlpath.families import GAUSSIAN
from mlpath.likelihood.rows import RowEquation, RowSystem
from mlpath.likelihood.sparse import MAX_CROSSED_EFFECTS, SeveralFactors, batches, check_size, steps
from mlpath.optimise.newton import igls, minimise
from mlpath.optimise.variances import VarianceParameters

ROWS = 120


def nested(rng, *counts, rows=ROWS):
    codes = [rng.integers(counts[0], size=rows)]
    for inner, outer in pairwise(counts):
        codes.append(rng.integers(outer, size=inner)[codes[-1]])
    return codes


def crossed(rng, *counts, rows=ROWS):
    return [rng.integers(count, size=rows) for count in counts]


def crossed_in_schools(rng):
    school, pupil, teacher = crossed(rng, 5, 6, 3)
    return [school, 6 * school + pupil, 3 * school + teacher % (1 + school % 3)]


# Each design's codes, and for each equation its number of random coefficients by factor.
DESIGNS = {
    "nested": (lambda rng: nested(rng, 30, 7), [(2, 2)]),
    "coarsest first": (lambda rng: nested(rng, 30, 7)[::-1], [(1, 3)]),
    "four levels": (lambda rng: nested(rng, 40, 14, 5), [(1, 2, 2)]),
    "crossed": (lambda rng: crossed(rng, 9, 14), [(2, 2)]),
    "sparsely crossed": (lambda rng: crossed(rng, 40, 30, 25), [(1, 2, 1)]),
    "nested and crossed": (lambda rng: nested(rng, 40, 12) + crossed(rng, 6), [(1, 2, 2)]),
    "crossed in schools": (crossed_in_schools, [(2, 1, 2)]),
    "a level for each row": (lambda rng: [np.arange(ROWS), *crossed(rng, 9)], [(1, 2)]),
    "same partition twice": (lambda rng: crossed(rng, 12) * 2, [(1, 2)]),
    "two equations nested": (lambda rng: nested(rng, 25, 6), [(2, 1), (1, 2)]),
    "two equations crossed": (lambda rng: crossed(rng, 20, 8), [(1, 0), (2, 1)]),
    "an equation without effects": (lambda rng: crossed(rng, 20, 8), [(0, 0), (1, 2)]),
    "a factor without effects": (lambda rng: crossed(rng, 20, 8), [(0, 2)]),
    "no effects": (lambda rng: crossed(rng, 20, 8), [(0, 0)]),
}


def generate(rng, codes, widths, errors=None, independent=False, fixed=2, spread=0.7):
    codes = tuple(np.unique(code, return_inverse=True)[1] for code in codes)
    counts, rows = tuple(int(code.max()) + 1 for code in codes), len(codes[0])
    equations, shared = [], rng.normal(size=rows)
    for sizes in widths:
        columns = np.vstack([np.ones(rows), rng.normal(size=(3, rows))])
        outcome = rng.normal(size=rows) + 0.5 * shared
        for size, code, count in zip(sizes, codes, counts, strict=True):
            effects = rng.normal(scale=spread, size=(size, count))
            outcome += (effects[:, code] * columns[:size]).sum(axis=0)
        random = tuple(columns[:size] for size in sizes)
        equations.append(RowEquation(GAUSSIAN, outcome / outcome.std(), columns[:fixed], random))
    sizes = tuple(np.sum(widths, axis=0).tolist())
    edges = range(sum(sizes) + 1) if independent else np.cumsum((0, *sizes))
    blocks = tuple(tuple(range(a, b)) for a, b in pairwise(edges) if b > a)
    if errors is None:
        errors = tuple((a, b) for a in range(len(widths)) for b in range(a + 1))
    return RowSystem(
        tuple(equations), codes, counts, VarianceParameters(sizes, blocks, len(widths), errors)
    )


def design(name, **options):
    rng = np.random.default_rng(7)
    make_codes, widths = DESIGNS[name]
    return generate(rng, make_codes(rng), widths, **options)


def some_theta(space, rank=None):
    rng = np.random.default_rng(3)
    root = rng.normal(scale=0.3, size=(sum(space.sizes), 8))[:, :rank]
    return space.pack(root @ root.T, 0.5 * np.eye(space.equations) + 0.2)


class Dense:
    """The stacked model with V written out."""

    def __init__(self, system, reml, theta):
        self.system, self.reml, space = system, reml, system.space
        self.x = block_diag(*(e.fixed.T for e in system.equations))
        self.y = np.concatenate([e.outcome for e in system.equations])
        self.z = [self.random_design(factor) for factor in range(len(system.codes))]
        self.tau = space.tau(theta)
        self.v = self.covariance(self.tau, space.psi(theta))
        self.inverse = np.linalg.inv(self.v)
        self.cov = np.linalg.inv(self.x.T @ self.inverse @ self.x)
        self.gamma = self.cov @ self.x.T @ self.inverse @ self.y
        self.p = self.inverse - self.inverse @ self.x @ self.cov @ self.x.T @ self.inverse

    def random_design(self, factor):
        indicators = np.eye(self.system.counts[factor])[self.system.codes[factor]]
        parts = [
            e.random[factor].T[:, :, None] * indicators[:, None] for e in self.system.equations
        ]
        return block_diag(*(part.reshape(len(indicators), -1) for part in parts))

    def prior(self, tau, factor):
        rows = self.system.space.factors[factor]
        return np.kron(tau[rows, rows], np.eye(self.system.counts[factor]))

    def covariance(self, tau, psi):
        errors = np.kron(psi, np.eye(len(self.system.codes[0])))
        return errors + sum(z @ self.prior(tau, f) @ z.T for f, z in enumerate(self.z))

    def deviance(self):
        value = len(self.y) * np.log(2 * np.pi) + np.linalg.slogdet(self.v)[1]
        restricted = np.linalg.slogdet(2 * np.pi * self.cov)[1]
        return value + self.y @ self.p @ self.y - self.reml * restricted

    def derivatives(self):
        space, scores = self.system.space, self.p @ self.y
        units = np.eye(space.variances)
        changes = np.array([self.covariance(space.tau(u), space.psi_change(u)) for u in units])
        relative, moved = (self.p if self.reml else self.inverse) @ changes, changes @ scores
        gradient = np.einsum("aii->a", relative) - moved @ scores
        expected = np.einsum("aij,bji->ab", relative, relative)
        return gradient, 2 * moved @ self.p @ moved.T - expected, expected

    def posterior(self, factor):
        shape = (self.system.space.sizes[factor], self.system.counts[factor])
        prior = self.prior(self.tau, factor)
        gain = prior @ self.z[factor].T @ self.inverse
        cov = (prior - gain @ self.z[factor] @ prior).reshape(shape * 2)
        mean = gain @ (self.y - self.x @ self.gamma)
        slopes = -(gain @ self.x).reshape(*shape, len(self.gamma))
        return mean.reshape(shape), np.einsum("ajbj->abj", cov), slopes.swapaxes(1, 2)


def assert_equals_dense(system, reml, theta):
    point, dense = SeveralFactors(system, reml).evaluate(theta), Dense(system, reml, theta)
    gradient, hessian, expected = dense.derivatives()
    profile = point.profile()
    assert point.deviance == pytest.approx(dense.deviance(), abs=1e-9)
    assert_allclose(point.derivatives().gradient, gradient, rtol=1e-9, atol=1e-9)
    assert_allclose(profile.hessian, hessian, rtol=1e-9, atol=1e-8)
    assert_allclose(profile.expected, expected, rtol=1e-9, atol=1e-8)
    assert_allclose(profile.gamma, dense.gamma, atol=1e-11)
    assert_allclose(profile.cov, dense.cov, atol=1e-11)
    for factor, posterior in enumerate(point.posteriors(with_slopes=True)):
        found = posterior.mean, posterior.cov, posterior.gamma_slopes
        for value, wanted in zip(found, dense.posterior(factor), strict=True):
            assert_allclose(value, wanted, atol=1e-11, strict=True)


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("rank", [None, 1, 0])
def test_equals_the_dense_formulas(name, reml, rank):
    system = design(name)
    assert_equals_dense(system, reml, some_theta(system.space, rank))


@pytest.mark.parametrize(
    "options",
    [
        {"errors": ()},
        {"errors": ((1, 1),)},
        {"errors": ((0, 0), (1, 1))},
        {"independent": True},
        {"fixed": 0},
    ],
    ids=str,
)
def test_restricted_models_equal_the_dense_formulas(options):
    system = design("two equations crossed", **options)
    assert_equals_dense(system, True, some_theta(system.space))


@pytest.mark.parametrize("name", ["four levels", "crossed", "crossed in schools"])
@pytest.mark.parametrize("full_from", [0, 2])
def test_the_layout_of_batches_changes_nothing(name, full_from, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_FLOATS", 100)
    monkeypatch.setattr(batches, "_FULL_FROM", full_from)
    monkeypatch.setattr(batches, "_KEPT_PLACES", 0)
    system = design(name)
    assert_equals_dense(system, True, some_theta(system.space))


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize(("rank", "ridge"), [(None, 0), (1, 0), (1, 1e-3), (1, 1e-7), (0, 1e-7)])
def test_large_nodes_invert_tau_only_where_no_accuracy_is_lost(name, rank, ridge, monkeypatch):
    monkeypatch.setattr(steps, "_LARGE", 1)
    system = design(name)
    space = system.space
    lift = space.pack(ridge * np.eye(sum(space.sizes)), np.zeros((space.equations,) * 2))
    assert_equals_dense(system, True, some_theta(space, rank) + lift)


@pytest.mark.parametrize("make_codes", [nested, crossed])
@pytest.mark.parametrize("reml", [True, False])
def test_igls_takes_the_scoring_step_of_the_exact_expected_information(make_codes, reml):
    rng = np.random.default_rng(1)
    system = generate(rng, make_codes(rng, 50, 15, rows=300), [(2, 1)])
    likelihood = SeveralFactors(system, reml)
    start = minimise(likelihood).theta * np.linspace(1, 1.1, system.space.variances)
    gradient, _, expected = Dense(system, reml, start).derivatives()
    found = minimise(likelihood, method=igls, maxiter=1, start=start)
    assert_allclose(found.point.theta, start - np.linalg.solve(expected, gradient), rtol=1e-8)


@pytest.mark.parametrize("name", ["four levels", "nested and crossed", "two equations crossed"])
@pytest.mark.parametrize("reml", [True, False])
def test_slopes_equal_numerical_derivatives(name, reml):
    likelihood = SeveralFactors(design(name), reml)
    theta, step = some_theta(likelihood.space), 1e-6
    point = likelihood.evaluate(theta)
    profile = point.profile()
    pairs = [
        (likelihood.evaluate(theta + change), likelihood.evaluate(theta - change))
        for change in step * np.eye(len(theta))
    ]
    for slopes, value in [
        (point.derivatives().gradient, lambda at: at.deviance),
        (profile.hessian, lambda at: at.derivatives().gradient),
        (profile.gamma_slopes, lambda at: at.profile().gamma),
        (profile.cov_slopes, lambda at: at.profile().cov),
    ]:
        numerical = [(value(up) - value(down)) / (2 * step) for up, down in pairs]
        assert_allclose(slopes, numerical, atol=1e-6 * np.abs(slopes).max())


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("spread", [0.0, 0.7])
def test_both_methods_meet_the_dense_optimality_conditions(name, spread):
    system = design(name, spread=spread)
    space, likelihood = system.space, SeveralFactors(system, reml=True)
    for optimum in minimise(likelihood), minimise(likelihood, method=igls):
        assert optimum.converged
        slope, error_slope = space.as_matrices(Dense(system, True, optimum.theta).derivatives()[0])
        assert (np.linalg.eigvalsh(slope) > -1e-2).all()
        assert_allclose(slope @ space.tau(optimum.theta), 0, atol=1e-3)
        assert_allclose(error_slope, 0, atol=1e-2)


@pytest.mark.parametrize("name", ["nested", "crossed"])
def test_a_short_step_teaches_the_stand_in_the_curvature_along_it(name):
    likelihood = SeveralFactors(design(name), reml=True)
    theta = minimise(likelihood).theta
    step = 1e-4 * theta * np.linspace(0, 1, len(theta))
    likelihood.evaluate(theta + step).derivatives()
    point = likelihood.evaluate(theta)
    found, exact = point.derivatives(), point.profile().hessian @ step
    error, uncorrected = (np.abs(h @ step - exact).max() for h in (found.observed, found.expected))
    assert error < 0.01 * uncorrected


@pytest.mark.parametrize("make_codes", [nested, crossed])
def test_converges_when_the_errors_are_tiny(make_codes):
    rng = np.random.default_rng(1)
    system = generate(rng, make_codes(rng, 150, 20, rows=900), [(2, 2)], spread=300)
    assert minimise(SeveralFactors(system, reml=True)).converged


@pytest.mark.parametrize("errors", [((0, 0),), ()])
@pytest.mark.parametrize("name", ["nested", "crossed"])
def test_an_outcome_with_no_trace_of_the_factors_gives_zero_variances(name, errors):
    system = design(name, errors=errors)
    dense = Dense(system, True, some_theta(system.space))
    columns = np.hstack([dense.x, *dense.z])
    outcome = dense.y - columns @ np.linalg.lstsq(columns, dense.y)[0]
    system = replace(system, equations=(replace(system.equations[0], outcome=outcome),))
    optimum = minimise(SeveralFactors(system, reml=True))
    assert optimum.converged
    assert not system.space.tau(optimum.theta).any()
    assert optimum.point.deviance == pytest.approx(Dense(system, True, optimum.theta).deviance())


def test_an_invalid_error_covariance_is_no_model():
    likelihood = SeveralFactors(design("nested"), reml=True)
    with pytest.raises(np.linalg.LinAlgError):
        likelihood.evaluate(-some_theta(likelihood.space))


def test_deep_nesting_takes_memory_in_proportion_to_the_rows():
    rng, rows = np.random.default_rng(2), 50_000
    system = generate(rng, nested(rng, 10_000, 5_000, 3, rows=rows), [(1, 2, 1)])
    tracemalloc.start()
    try:
        likelihood = SeveralFactors(system, reml=True)
        likelihood.evaluate(likelihood.start()).profile()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * 8 * rows


def test_too_large_a_crossed_design_is_refused():
    levels = MAX_CROSSED_EFFECTS // 2
    # A ring: each level of the first factor joins two neighbours of the second.
    first = np.arange(4 * levels) // 2
    codes, counts = (first, (first + np.arange(4 * levels) % 2) % levels), (2 * levels, levels)
    check_size(codes, counts, (5, 2))
    with pytest.raises(DataError, match=f"{3 * levels:,} random.*{MAX_CROSSED_EFFECTS:,}"):
        check_size(codes, counts, (1, 3))
    with pytest.raises(DataError, match="crossed"):
        SeveralFactors(generate(np.random.default_rng(0), codes, [(1, 3)]), reml=True)


def test_nested_designs_are_never_too_large():
    rows = np.arange(200_000)
    check_size((rows // 100_000, rows // 2, rows // 4), (2, 100_000, 50_000), (20, 20, 20))
