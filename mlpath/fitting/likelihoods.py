"""The likelihood that serves each kind of model."""

from mlpath.design.model_design import Design
from mlpath.estimation.generalized import Generalized
from mlpath.estimation.likelihood import Likelihood
from mlpath.estimation.reduction import Reduced
from mlpath.estimation.several_factors import SeveralFactors
from mlpath.estimation.two_level import TwoLevel


def likelihood_of(design: Design, reml: bool, quadrature: int | None) -> Likelihood:
    system = design.problem.system
    if isinstance(system, Reduced):
        return TwoLevel(system, reml)
    if design.layout.gaussian:
        return SeveralFactors(system, reml)
    return Generalized(system, quadrature)


def quadrature_of(likelihood: Likelihood) -> tuple[int | None, bool]:
    """The nodes per dimension, and whether no finer grid could confirm them."""
    if isinstance(likelihood, Generalized):
        return likelihood.nodes, likelihood.nodes_capped
    return None, False
