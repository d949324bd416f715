"""The likelihood that the optimiser sees, and the pilot fit that chooses how to integrate."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.families import Family
from mlpath.likelihood.clusters import Clusters
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.hessians import (
    HessianCorrection,
    exact_hessian,
    working_information,
)
from mlpath.likelihood.generalized.integrals import LAPLACE
from mlpath.likelihood.generalized.laplace import Grid, Laplace
from mlpath.likelihood.generalized.modes import PenalisedLikelihood
from mlpath.likelihood.generalized.rules import IntegrationRules
from mlpath.likelihood.generalized.sorted_rows import SortedRows
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.working_model import working_dependence, working_leverage
from mlpath.optimise.local_cholesky import LocalCholesky
from mlpath.optimise.newton import Verdict, minimise, newton
from mlpath.optimise.objective import (
    Dependence,
    Derivatives,
    Evaluation,
    Leverage,
    Posterior,
    ProfiledInformation,
)

# A pilot fit stops with this much deviance left to gain, and checks its nodes every few steps.
_PILOT_GAP = 0.1
_PILOT_STEPS = 5
_PILOT_ROUNDS = 10
_START_VARIANCE = 0.4


class GeneralizedPoint:
    """The likelihood at one θ."""

    def __init__(self, search: "FixedRule", approximation: GaussianApproximation) -> None:
        self._search, self._approximation = search, approximation
        self.theta, self.deviance = approximation.theta, approximation.deviance
        self.gamma = self.theta[search.space.variances :]
        self.noise, self._system = approximation.noise, approximation.data.system

    def derivatives(self) -> Derivatives:
        return self._derivatives

    def profile(self) -> ProfiledInformation:
        hessian = exact_hessian(self._approximation, self._working_information.expected)
        v = self._search.space.variances
        inverse = np.linalg.pinv(hessian[v:, v:], hermitian=True)
        slopes = -hessian[:v, v:] @ inverse
        profiled = hessian[:v, :v] + slopes @ hessian[v:, :v]
        return ProfiledInformation(
            self.gamma, 2 * inverse, slopes, None, profiled, self._working_information.expected
        )

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]:
        return self._approximation.posteriors()

    def dependence(self, directions: Array) -> Dependence:
        return working_dependence(self._system, self, directions)

    def scores(self, factor: int) -> Array:
        return self._approximation.scores(Clusters.of(self._system, factor))

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage:
        return working_leverage(self._system, self, factor, reduce_bias)

    @cached_property
    def _working_information(self) -> Derivatives:
        return working_information(self._approximation)

    @cached_property
    def _derivatives(self) -> Derivatives:
        # Only points that a search has accepted get here, so the next modes start from these.
        self._search.last = self._approximation
        return self._search.correction.derivatives(self._approximation, self._working_information)


class FixedRule:
    """The likelihood under one integration rule, warm-started from the last accepted point."""

    def __init__(self, nodes: int, first: GaussianApproximation) -> None:
        self.nodes, self.space, self._start = nodes, first.data.space, first.theta
        self.last, self.correction = first, HessianCorrection()

    def start(self) -> Array:
        self.correction = HessianCorrection()
        return self._start.copy()

    def evaluate(self, theta: Array) -> GeneralizedPoint:
        if not self.last.resolved and np.trace(self.space.tau(theta - self.last.theta)) > 0:
            raise np.linalg.LinAlgError("Larger variances are beyond the approximation.")
        return GeneralizedPoint(self, self.approximation(theta))

    def approximation(self, theta: Array) -> GaussianApproximation:
        return self.last if np.array_equal(theta, self.last.theta) else self.last.at(theta.copy())


class Generalized:
    """The ML deviance of a system with non-Gaussian equations, over τ, Ψ and γ.

    Parameters
    ----------
    nodes
        Gauss-Hermite nodes per dimension; 1 is Laplace's approximation, and 0 is expectation
        propagation alone. By default a rough pilot fit finds how many are enough.

    Attributes
    ----------
    nodes_capped
        Whether the finest rule that the default can afford left its optimum unconfirmed.
    """

    def __init__(self, system: RowSystem, nodes: int | None = None) -> None:
        self._rules = IntegrationRules(system, nodes)
        self.space = self._rules.data.space
        self._automatic = nodes is None and self._rules.choices != (LAPLACE,)
        self.nodes_capped = False

    @property
    def nodes(self) -> int:
        return self._search.nodes

    def start(self) -> Array:
        return self._search.start()

    def evaluate(self, theta: Array) -> GeneralizedPoint:
        return self._search.evaluate(theta)

    def resume(self, nodes: int, theta: Array) -> None:
        """Take up the rule and the θ that an earlier fit ended with, in place of a pilot fit."""
        laplace = Laplace(PenalisedLikelihood(self._rules.data, theta), Grid())
        self._search = FixedRule(nodes, self._rules.apply(nodes, laplace))

    def check(self, theta: Array) -> Verdict:
        """Check an optimum against a finer rule, unless the caller chose the nodes."""
        if not self._automatic:
            return "confirmed"
        rules, point = self._rules, self._search.approximation(theta)
        needed = rules.needed(self.nodes, point)
        self.nodes_capped = needed is None
        if needed is None:
            return "unconfirmed"
        if needed == self.nodes:
            return "confirmed"
        self._search = FixedRule(needed, rules.apply(needed, point))
        return "refined"

    @cached_property
    def _search(self) -> FixedRule:
        rules = self._rules
        model = PenalisedLikelihood(rules.data, _starting_values(rules.data))
        search = FixedRule(LAPLACE, Laplace(model, Grid()))
        if rules.choices == (LAPLACE,):
            return search
        for _ in range(_PILOT_ROUNDS):
            # Laplace only opens: in tiny groups its own optimum can be far from the true one.
            steps = 2 if search.nodes == LAPLACE else _PILOT_STEPS
            rough = minimise(search, _pilot_steps, maxiter=steps).coordinates.gap < _PILOT_GAP
            before, nodes = search.nodes, rules.enough(search.last, search.nodes)
            search = FixedRule(nodes, rules.apply(nodes, search.last))
            if nodes == rules.choices[-1] or (nodes == before and rough):
                break
        return search


def _pilot_steps(point: Evaluation, coordinates: LocalCholesky, iteration: int) -> Iterable[Array]:
    return newton(point, coordinates, iteration) if coordinates.gap >= _PILOT_GAP else ()


def _starting_values(data: SortedRows) -> Array:
    """Moderate variances, and each equation's regression without random effects."""
    space, equation_of = data.space, data.equation_of
    gammas, scales = [], np.ones(space.equations)
    for k, (outcome, fixed) in enumerate(zip(data.outcomes, data.fixed, strict=True)):
        gammas.append(_regression(outcome, fixed, data.families.get(k)))
        if k in data.gaussian:
            scales[k] = max(np.mean((outcome - gammas[k] @ fixed) ** 2), 1e-8)
    shares = (_START_VARIANCE * scales[equation_of]) / np.bincount(equation_of)[equation_of]
    tau = np.diag(shares[np.argsort(data.order)])
    return space.pack(tau, np.diag((1 - _START_VARIANCE) * scales), np.concatenate(gammas))


def _regression(outcome: Array, fixed: Array, family: Family | None) -> Array:
    """Least squares, or for a non-Gaussian outcome two steps of its iterative reweighting."""
    if family is None:
        return np.linalg.lstsq(fixed @ fixed.T, fixed @ outcome)[0]
    eta = family.start(outcome)
    for _ in range(2):
        score, weight, _ = family.derivatives(outcome, eta)
        gamma = np.linalg.lstsq((fixed * weight) @ fixed.T, fixed @ (weight * eta + score))[0]
        eta = gamma @ fixed
    return gamma
