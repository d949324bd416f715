"""The one interface between the optimiser and every likelihood.

The deviance is minus twice the log-likelihood, constants included, of the standardised
problem. All derivatives are the deviance's, in θ as `VarianceParameters` lays it out.
"""

from dataclasses import dataclass
from typing import Protocol

from mlpath.arrays import Array
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class Derivatives:
    """What a step needs.

    Attributes
    ----------
    gradient : (n,)
        Valid at a singular τ too.
    observed : (n, n)
        The Hessian, or a close stand-in where that is dear.
    expected : (n, n)
        Its expectation, or another positive semidefinite stand-in.
    """

    gradient: Array
    observed: Array
    expected: Array


@dataclass(frozen=True)
class ProfiledInformation:
    """What inference needs: γ at given variances, and how it moves with those v parameters.

    Attributes
    ----------
    gamma : (p,)
    cov : (p, p)
        C, γ's covariance with the variances taken as known.
    gamma_slopes : (v, p)
        ∂γ/∂θ.
    cov_slopes : (v, p, p) or None
        ∂C/∂θ; None where tests use the normal distribution.
    hessian : (v, v)
        The exact Hessian, with γ profiled out.
    expected : (n, n)
        The Hessian's expectation over all of θ: exact wherever it has a closed form.
    """

    gamma: Array
    cov: Array
    gamma_slopes: Array
    cov_slopes: Array | None
    hessian: Array
    expected: Array


@dataclass(frozen=True)
class Dependence:
    """How γ's covariance depends on the variances, along r directions of θ.

    The forms are taken in the basis of γ in which C is the identity.

    Attributes
    ----------
    root : (p, p)
        That basis: C = root root'.
    first : (r, p, p)
        X'V⁻¹ V_r V⁻¹X, the change in C along each direction.
    second : (p, p)
        X'V⁻¹ V_r V⁻¹ V_r V⁻¹X, summed over the directions.
    """

    root: Array
    first: Array
    second: Array

    @property
    def added_cov(self) -> Array:
        """Kackar and Harville's Λ: the covariance that γ gains if θ varies along the directions."""
        return self.second - (self.first @ self.first).sum(axis=0)


@dataclass(frozen=True)
class Leverage:
    """What a sandwich needs of M clusters, in the basis of γ in which C is the identity.

    A cluster's score is M'r for its residuals r. M is V⁻¹X, or A V⁻¹X with Bell and McCaffrey's A.

    Attributes
    ----------
    root : (p, p)
        That basis: C = root root'.
    scores : (M, p)
    own, shared : (M, p, p)
        M'VM and X'M.
    """

    root: Array
    scores: Array
    own: Array
    shared: Array


@dataclass(frozen=True)
class Posterior:
    """The q random effects of one factor's J levels, given the data, γ and θ.

    Attributes
    ----------
    mean : (q, J)
    cov : (q, q, J)
    gamma_slopes : (q, p, J) or None
        ∂mean/∂γ, where it was asked for.
    """

    mean: Array
    cov: Array
    gamma_slopes: Array | None = None


class Evaluation(Protocol):
    """A likelihood at one θ. Only the deviance is computed up front.

    `noise` is how far the deviance can be off by rounding or quadrature. `dependence` and
    `leverage` belong to a linear model: where an equation is not Gaussian, to the working one.
    A `factor` is the place of one in which all others nest, so that its levels are independent.
    """

    theta: Array
    deviance: float
    noise: float

    @property
    def gamma(self) -> Array: ...

    def derivatives(self) -> Derivatives: ...

    def profile(self) -> ProfiledInformation: ...

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]: ...

    def dependence(self, directions: Array) -> Dependence: ...

    def scores(self, factor: int) -> Array:
        """(M, v + p): the slopes of each cluster's log-likelihood in the variances and in γ.

        Under REML a cluster's includes -tr(C X'V⁻¹X) / 2 over its own rows, with C held fixed.
        """

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage: ...


class Likelihood(Protocol):
    """A function to optimise. It raises `LinAlgError` where θ gives no valid model."""

    space: VarianceParameters

    def start(self) -> Array: ...

    def evaluate(self, theta: Array) -> Evaluation: ...
