"""The likelihood for non-Gaussian systems, against brute force and dense textbook formulas."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg, special, stats

from mlpath.families import FAMILIES
from mlpath.likelihood.generalized import Generalized, separated
from mlpath.likelihood.rows import RowEquation, RowSystem
from mlpath.optimise.newton import minimise
from mlpath.optimise.variances import VarianceParameters

DISCRETE = ["logit", "probit", "poisson"]
DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "logit": lambda rng, eta: 1.0 * (rng.random(np.shape(eta)) < special.expit(eta)),
    "probit": lambda rng, eta: 1.0 * (rng.random(np.shape(eta)) < special.ndtr(eta)),
    "poisson": lambda rng, eta: 1.0 * rng.poisson(np.exp(eta)),
}
LOG_DENSITIES = {
    "logit": lambda y, eta: special.log_expit((2 * y - 1) * eta),
    "probit": lambda y, eta: special.log_ndtr((2 * y - 1) * eta),
    "poisson": lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
}


def grouping(kind, rows):
    """Level codes in shuffled row order."""
    rng, row = np.random.default_rng(1), np.arange(rows)
    codes = {
        "one": [row // 6],
        "pairs": [row // 2],
        "nested": [row // 12, row // 3],
        "deep": [row // 2, row // 12, row // 6],
        "crossed": [row % 5, row // 4],
        "sparse": [rng.permutation(row // 3), row // 2],
        "three-way": [row // 6, row % 4, rng.permutation(row % 3)],
    }[kind]
    shuffle = rng.permutation(rows)
    return tuple(rng.permutation(c.max() + 1)[c[shuffle]] for c in codes)


def simulate(families, widths, kind="one", rows=48, sd=0.7, seed=0, blocks=None):
    """A system in which equation k has widths[f][k] random coefficients over factor f."""
    rng, codes = np.random.default_rng(seed), grouping(kind, rows)
    equations = []
    for k, family in enumerate(families):
        columns = np.vstack([np.ones(rows), rng.normal(size=(4, rows))])
        random = tuple(columns[: width[k]] for width in widths)
        eta = 0.2 + 0.4 * columns[1]
        for z, code in zip(random, codes, strict=True):
            eta += (z * rng.normal(0, sd, (len(z), code.max() + 1))[:, code]).sum(axis=0)
        outcome = DRAWS[family](rng, eta)
        equations.append(RowEquation(FAMILIES[family], outcome, columns[:2], random))
    sizes = tuple(map(sum, widths))
    full = tuple(tuple(range(a, b)) for a, b in pairwise(np.cumsum((0, *sizes))) if b > a)
    gaussian = [k for k, family in enumerate(families) if family == "gaussian"]
    errors = tuple((a, b) for a in gaussian for b in gaussian if a >= b)
    space = VarianceParameters(sizes, blocks or full, len(families), errors)
    return RowSystem(tuple(equations), codes, tuple(int(c.max()) + 1 for c in codes), space)


def some_theta(system, rank=None):
    rng, space = np.random.default_rng(2), system.space
    size = sum(space.sizes)
    root = np.hstack([0.3 * rng.normal(size=(size, size)), 0.4 * np.eye(size)])[:, :rank]
    gamma = 0.3 * rng.normal(size=2 * space.equations)
    return space.pack(root @ root.T, 0.8 * np.eye(space.equations) + 0.3, gamma)


class Dense:
    """The model with all random effects in one vector, u = root v for standard normal v."""

    def __init__(self, system, theta):
        self.system, space = system, system.space
        self.psi, tau = space.psi(theta), space.tau(theta)
        gammas = theta[space.variances :].reshape(-1, 2)
        self.offset = np.array([g @ e.fixed for g, e in zip(gammas, system.equations, strict=True)])
        designs, roots = [], []
        for f, (code, count) in enumerate(zip(system.codes, system.counts, strict=True)):
            for k, equation in enumerate(system.equations):
                for z in equation.random[f]:
                    designs.append(np.zeros((*self.offset.shape, count)))
                    designs[-1][k, np.arange(len(code)), code] = z
            values, vectors = np.linalg.eigh(tau[space.factors[f], space.factors[f]])
            roots.append(np.kron(vectors * np.sqrt(np.maximum(values, 0)), np.eye(count)))
        self.root = linalg.block_diag(*roots)
        self.design = np.concatenate(designs, axis=-1) @ self.root

    def log_density(self, eta, rows=slice(None)):
        """Each individual's, for (..., K, n) linear predictors."""
        equations = self.system.equations
        gaussian = [k for k, e in enumerate(equations) if e.family.name == "gaussian"]
        total = sum(
            LOG_DENSITIES[e.family.name](e.outcome[rows], eta[..., k, :])
            for k, e in enumerate(equations)
            if k not in gaussian
        )
        if gaussian:
            errors = np.stack([equations[k].outcome[rows] - eta[..., k, :] for k in gaussian], -1)
            normal = stats.multivariate_normal(cov=self.psi[np.ix_(gaussian, gaussian)])
            total = total + normal.logpdf(errors).reshape(total.shape)
        return total

    def laplace(self):
        """The deviance, mode and covariance, with the rows differentiated numerically."""
        v, steps = np.zeros(len(self.root)), 1e-3 * np.eye(len(self.offset))[..., None]

        def scores(eta):
            changes = [self.log_density(eta + h) - self.log_density(eta - h) for h in steps]
            return np.array(changes) / 2e-3

        for _ in range(25):
            eta = self.offset + self.design @ v
            weights = np.array([scores(eta - h) - scores(eta + h) for h in steps]) / 2e-3
            weighted = np.einsum("kln,lna->kna", weights, self.design)
            hessian = np.eye(len(v)) + np.tensordot(self.design, weighted, ((0, 1), (0, 1)))
            step = np.linalg.solve(hessian, np.tensordot(scores(eta), self.design, 2) - v)
            v += step / max(1, np.abs(step).max())
        deviance = -2 * self.log_density(eta).sum() + v @ v + np.linalg.slogdet(hessian)[1]
        return deviance, self.root @ v, self.root @ np.linalg.solve(hessian, self.root.T)

    def integrated(self, points):
        """The deviance, posterior means and variances, by the trapezoid rule in each top group."""
        axis, code = np.linspace(-6.5, 6.5, points), self.system.codes[0]
        deviance, mean, variance = 0.0, np.zeros(len(self.root)), np.zeros(len(self.root))
        for group in range(code.max() + 1):
            rows = np.flatnonzero(code == group)
            own = np.flatnonzero(self.design[:, rows].any(axis=(0, 1)))
            grid = np.stack(np.meshgrid(*[axis] * len(own)), -1).reshape(-1, len(own))
            eta = self.offset[:, rows] + np.tensordot(grid, self.design[:, rows][..., own], (1, 2))
            logs = self.log_density(eta, rows).sum(axis=1) + stats.norm.logpdf(grid).sum(axis=1)
            deviance -= 2 * (special.logsumexp(logs) + len(own) * np.log(axis[1] - axis[0]))
            shares, effects = special.softmax(logs), grid @ self.root[:, own].T
            mean += shares @ effects
            variance += shares @ effects**2 - (shares @ effects) ** 2
        return deviance, mean, variance


def flattened(point):
    """Posterior means and variances in the dense model's order."""
    posteriors = point.posteriors()
    variances = [np.einsum("aaj->aj", p.cov).ravel() for p in posteriors]
    return np.concatenate([p.mean.ravel() for p in posteriors]), np.concatenate(variances)


@pytest.mark.parametrize(
    ("families", "widths", "kind", "rows", "points"),
    [
        (["logit"], [[1]], "one", 48, 201),
        (["probit"], [[2]], "one", 24, 61),
        (["poisson"], [[2]], "one", 24, 121),
        (["gaussian", "logit"], [[2, 1]], "one", 12, 41),
        (["gaussian", "probit", "gaussian"], [[1, 1, 0]], "one", 24, 61),
        (["logit", "poisson"], [[1, 1]], "one", 24, 101),
        (["logit"], [[1], [1]], "nested", 18, 21),
        (["logit"], [[1], [0]], "nested", 24, 101),
        (["gaussian", "logit"], [[1, 0], [0, 1]], "nested", 6, 41),
    ],
)
def test_quadrature_matches_brute_force(families, widths, kind, rows, points):
    system = simulate(families, widths, kind, rows)
    theta = some_theta(system)
    point = Generalized(system, 21).evaluate(theta)
    deviance, mean, variance = Dense(system, theta).integrated(points)
    assert point.deviance == pytest.approx(deviance, abs=1e-5)
    np.testing.assert_allclose(flattened(point), (mean, variance), atol=1e-5)


def test_nested_quadrature_covers_the_gaussian_effects_that_tie_inner_groups():
    system = simulate(["gaussian", "logit"], [[1, 0], [1, 1]], "nested", 6)
    theta = some_theta(system)
    # With a τ of rank one within, brute force needs three dimensions instead of five.
    theta[:4] = 0.5, 0.25, 0.5, 1.0
    dense = Dense(system, theta)
    dense.design[np.abs(dense.design) < 1e-7] = 0
    deviance, mean, variance = dense.integrated(41)
    point = Generalized(system, 15).evaluate(theta)
    assert point.deviance == pytest.approx(deviance, abs=1e-6)
    np.testing.assert_allclose(flattened(point), (mean, variance), atol=1e-5)


STRUCTURES = [
    (["probit"], [[3]], "one"),
    (["poisson"], [[2], [1]], "nested"),
    (["gaussian", "logit", "gaussian"], [[1, 1, 1], [1, 0, 0], [0, 1, 0]], "deep"),
    (["logit"], [[2], [2]], "crossed"),
    (["logit"], [[1], [1]], "sparse"),
    (["gaussian", "poisson"], [[1, 2], [1, 1], [0, 1]], "three-way"),
]


@pytest.mark.parametrize("rank", [None, 1])
@pytest.mark.parametrize(("families", "widths", "kind"), STRUCTURES)
def test_laplace_matches_the_dense_formula(families, widths, kind, rank):
    system = simulate(families, widths, kind, rows=96)
    theta = some_theta(system, rank)
    point = Generalized(system, 1).evaluate(theta)
    deviance, mode, covariance = Dense(system, theta).laplace()
    assert point.deviance == pytest.approx(deviance, abs=1e-4)
    np.testing.assert_allclose(flattened(point), (mode, np.diag(covariance)), atol=1e-5)


@pytest.mark.parametrize(
    ("families", "widths", "kind", "nodes"),
    [(*structure, 1) for structure in STRUCTURES] + [(*s, 3) for s in STRUCTURES[:3]],
)
def test_derivatives_match_differences(families, widths, kind, nodes):
    system = simulate(families, widths, kind, rows=96)
    likelihood, theta = Generalized(system, nodes), some_theta(system)
    point, steps = likelihood.evaluate(theta), 1e-5 * np.eye(len(theta))
    pairs = [(likelihood.evaluate(theta + h), likelihood.evaluate(theta - h)) for h in steps]
    slopes = [(up.deviance - down.deviance) / 2e-5 for up, down in pairs]
    np.testing.assert_allclose(point.derivatives().gradient, slopes, rtol=1e-6, atol=1e-6)

    changes = [up.derivatives().gradient - down.derivatives().gradient for up, down in pairs]
    hessian, v, profile = np.array(changes) / 2e-5, system.space.variances, point.profile()
    gamma_slopes = -np.linalg.solve(hessian[v:, v:], hessian[v:, :v]).T
    profiled = hessian[:v, :v] + gamma_slopes @ hessian[v:, :v]
    np.testing.assert_allclose(profile.cov, 2 * np.linalg.inv(hessian[v:, v:]), atol=1e-5)
    np.testing.assert_allclose(profile.gamma_slopes, gamma_slopes, atol=1e-4)
    np.testing.assert_allclose(profile.hessian, profiled, atol=1e-4 * np.abs(profiled).max())


@pytest.mark.parametrize("nodes", [1, 7])
@pytest.mark.parametrize("rank", [0, 1])
def test_gradient_at_a_singular_tau_is_the_slope_into_the_interior(rank, nodes):
    system = simulate(["gaussian", "logit"], [[1, 2]])
    likelihood, theta = Generalized(system, nodes), some_theta(system, rank)
    direction = some_theta(system) - theta
    start, near, far = (likelihood.evaluate(theta + t * direction) for t in (0, 1e-5, 2e-5))
    slope = (4 * near.deviance - far.deviance - 3 * start.deviance) / 2e-5
    assert start.derivatives().gradient @ direction == pytest.approx(slope, rel=1e-5)


def test_a_block_diagonal_tau_gives_the_sum_of_its_parts():
    blocks = ((0, 1), (2, 3), (4,))
    system = simulate(["logit", "poisson", "probit"], [[2, 2, 1]], rows=180, blocks=blocks)
    parts = []
    for equation, block in zip(system.equations, blocks, strict=True):
        space = VarianceParameters((len(block),), (tuple(range(len(block))),), 1, ())
        parts.append(RowSystem((equation,), system.codes, system.counts, space))
    for nodes, allowed in ((1, 1e-8), (None, 2e-3)):
        whole, *apart = (minimise(Generalized(s, nodes)).point.deviance for s in (system, *parts))
        assert whole == pytest.approx(sum(apart), abs=allowed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("families", "widths", "kind"),
    [(["logit"], [[2]], "one"), (["gaussian", "poisson"], [[2, 1]], "one"), *STRUCTURES[3:]],
)
def test_fits_without_true_variance_converge_with_finite_inference(families, widths, kind, seed):
    found = minimise(Generalized(simulate(families, widths, kind, rows=180, sd=0, seed=seed)))
    profile = found.point.profile()
    assert found.converged
    assert len(found.trace) < 30
    assert np.isfinite(found.coordinates.quadratic(profile.hessian).inverse_root()).all()
    assert (np.linalg.eigvalsh(profile.cov) > 0).all()


@pytest.mark.parametrize("width", [0, 1])
def test_identical_groups_give_the_ordinary_regression(width):
    codes, outcome = np.repeat(np.arange(10), 4), np.tile([0.0, 1, 1, 1], 10)
    equation = RowEquation(FAMILIES["logit"], outcome, np.ones((1, 40)), (np.ones((width, 40)),))
    space = VarianceParameters((width,), ((0,),) * width, 1, ())
    found = minimise(Generalized(RowSystem((equation,), (codes,), (10,), space)))
    assert found.converged
    assert found.theta == pytest.approx([0] * width + [np.log(3)], abs=1e-5)
    assert found.point.profile().cov[0, 0] == pytest.approx(1 / (40 * 3 / 16), rel=1e-4)
    assert found.point.posteriors()[0].cov == pytest.approx(np.zeros((width, width, 10)), abs=1e-9)


@pytest.mark.parametrize(
    ("widths", "kind"), [([[2]], "one"), ([[1], [2]], "nested"), ([[1], [2]], "crossed")]
)
def test_huge_counts_beside_zeros_leave_the_derivatives_clean(widths, kind):
    system = simulate(["poisson"], widths, kind, rows=240, sd=2.5, seed=1)
    assert system.equations[0].outcome.max() > 1e4
    found = minimise(Generalized(system, 1))
    assert found.converged
    afresh = Generalized(system, 1).evaluate(found.point.theta)
    np.testing.assert_allclose(afresh.profile().cov, found.point.profile().cov, atol=1e-3)


def test_the_default_is_accurate_for_a_large_variance_in_pairs():
    system = simulate(["logit"], [[1]], "pairs", rows=400, sd=5)
    likelihood = Generalized(system)
    found = minimise(likelihood)
    assert found.converged
    assert found.theta[0] > 10
    assert not likelihood.nodes_capped
    deviance = Dense(system, found.theta).integrated(151)[0]
    assert found.point.deviance == pytest.approx(deviance, abs=3e-3)


def test_the_default_has_a_grid_where_one_is_affordable_and_is_never_laplace():
    assert Generalized(simulate(["logit"], [[1], [1]], "nested")).nodes > 1
    assert Generalized(simulate(["gaussian", "logit"], [[5, 1]], rows=180)).nodes > 1
    assert Generalized(simulate(["logit"], [[1], [1]], "crossed")).nodes != 1
    assert Generalized(simulate(["logit"], [[5]])).nodes == 0


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_have_the_familys_mean_and_variance(name):
    family, eta = FAMILIES[name], np.full(100_000, 0.7)
    deviates = np.random.default_rng(0).normal(size=len(eta))
    draws, mean = family.draw(eta, deviates), family.mean(eta[:1])
    assert [draws.mean(), draws.var()] == pytest.approx([*mean, *family.variance(mean)], rel=0.02)


def noisy(family, rows=20_000):
    rng = np.random.default_rng(3)
    fixed = np.vstack([np.ones(rows), rng.normal(size=(4, rows))])
    return DRAWS[family](rng, fixed[1]), fixed


@pytest.mark.parametrize("family", DISCRETE)
def test_a_rare_category_separates_until_one_row_contradicts_it(family):
    outcome, fixed = noisy(family)
    assert separated(outcome, fixed, FAMILIES[family]) is None
    rare = np.isin(np.arange(len(outcome)), [1234, 7777, 15_001])
    fixed[3], outcome[rare] = (rare - rare.mean()) / rare.std(), 0
    direction = separated(outcome, fixed, FAMILIES[family])
    assert np.flatnonzero(direction).tolist() == [0, 3]
    assert direction[3] == -1
    outcome[7777] = 1
    assert separated(outcome, fixed, FAMILIES[family]) is None


def test_complete_separation_names_only_the_columns_it_needs():
    logit, fixed = FAMILIES["logit"], noisy("logit")[1]
    outcome = (fixed[1] - fixed[4] > 0.5).astype(float)
    assert np.flatnonzero(separated(outcome, fixed, logit)).tolist() == [0, 1, 4]
    assert separated(np.zeros(len(outcome)), fixed, logit).tolist() == [-1, 0, 0, 0, 0]
    assert separated(outcome, fixed, FAMILIES["poisson"]) is None
