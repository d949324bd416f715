"""The likelihood that serves each kind of model."""

from mlpath.arrays import Array
from mlpath.design.problem import prepare
from mlpath.design.record import Design
from mlpath.fitting.estimates import Estimates
from mlpath.likelihood.correlated_errors import ConditionalModel, without_discrete_links
from mlpath.likelihood.generalized import Generalized, separated
from mlpath.likelihood.independent import IndependentSystems, Sum
from mlpath.likelihood.moments.reduction import Reduced
from mlpath.likelihood.moments.two_level import TwoLevel
from mlpath.likelihood.reparameterised import Reparameterised
from mlpath.likelihood.restriction import RestrictedCoefficients
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.sparse import SeveralFactors
from mlpath.optimise.objective import Evaluation, Likelihood


def likelihood_of(design: Design, reml: bool, quadrature: int | None) -> Likelihood:
    return _likelihood(design.problem.system, reml, quadrature)


def _likelihood(
    system: Reduced | RowSystem | IndependentSystems, reml: bool, quadrature: int | None
) -> Likelihood:
    if isinstance(system, IndependentSystems):
        return Sum(system, [_likelihood(part, reml, quadrature) for part in system.parts])
    if isinstance(system, Reduced):
        return TwoLevel(system, reml)
    if all(equation.family.normal_errors for equation in system.equations):
        return SeveralFactors(system, reml)
    if system.restriction is not None:
        kernel = _likelihood(system.restricted(None), reml, quadrature)
        mapping = RestrictedCoefficients(kernel.space, system.restriction)
        return Reparameterised(system, kernel, mapping, lambda: mapping.nearest(kernel.start()))
    unlinked = without_discrete_links(system)
    if unlinked.space == system.space:
        return Generalized(system, quadrature)
    return _with_discrete_links(system, unlinked, quadrature)


def _with_discrete_links(system: RowSystem, unlinked: RowSystem, nodes: int | None) -> Likelihood:
    """The conditional model's likelihood in the marginal parameters, from independent errors."""
    model = ConditionalModel(system)
    discrete = (e for e in model.system.equations if not e.family.normal_errors)
    if nodes is None and any(separated(e.outcome, e.fixed, e.family) is not None for e in discrete):
        # An outcome's own descendant brings it among its columns. Only the map keeps that model
        # finite, so the kernel's pilot fit could not choose the nodes.
        nodes = Generalized(unlinked).nodes
    guess = Generalized(unlinked, 1)
    theta, space = guess.start(), guess.space
    start = model.space.pack(space.tau(theta), space.psi(theta), theta[space.variances :])
    return Reparameterised(system, Generalized(model.system, nodes), model, lambda: start)


def evaluate_at(design: Design, reml: bool, nodes: int | None, found: Estimates) -> Evaluation:
    """The likelihood at estimates that an earlier fit found, under that fit's `nodes`."""
    likelihood = likelihood_of(design, reml, nodes)
    theta = design.problem.scaling.theta(likelihood.space, found.gamma, found.tau, found.psi)
    if nodes is not None:
        _resume(likelihood, nodes, theta)
    return likelihood.evaluate(theta)


def by_cluster(design: Design, reml: bool, point: Evaluation) -> Evaluation:
    """The same point, of a likelihood that pools nothing over clusters and so can give scores."""
    if not design.layout.moments_suffice:
        return point
    complete = prepare(design.layout, design.complete_statistics, None, complete=True)
    return TwoLevel(complete.reduced, reml).evaluate(point.theta)


def _resume(likelihood: Likelihood, nodes: int, theta: Array) -> None:
    if isinstance(likelihood, Sum):
        _resume(likelihood.parts[0], nodes, theta[likelihood.places[0]])
    elif isinstance(likelihood, Reparameterised):
        _resume(likelihood.kernel, nodes, likelihood.mapping(theta))
    elif isinstance(likelihood, Generalized):
        likelihood.resume(nodes, theta)


def quadrature_of(likelihood: Likelihood) -> tuple[int | None, bool]:
    """The nodes per dimension, and whether no finer grid could confirm them."""
    if isinstance(likelihood, Sum):
        likelihood = likelihood.parts[0]
    while isinstance(likelihood, Reparameterised):
        likelihood = likelihood.kernel
    if isinstance(likelihood, Generalized):
        return likelihood.nodes, likelihood.nodes_capped
    return None, False
