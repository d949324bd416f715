"""A likelihood in other parameters than its kernel's, by the chain rule.

With the kernel's θ' = f(θ), gradient g and Hessian H, and D = ∂f/∂θ, the gradient in θ is D'g and
the Hessian is D'HD + Σ g_i ∂²f_i. The map f is cheap beside the kernel and takes many θ at once,
so its derivatives come from central differences.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Protocol

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.working_model import working_dependence, working_leverage
from mlpath.optimise.newton import Approximate, Verdict, first_descent
from mlpath.optimise.objective import (
    Dependence,
    Derivatives,
    Evaluation,
    Leverage,
    Likelihood,
    Posterior,
    ProfiledInformation,
)
from mlpath.optimise.variances import VarianceParameters, matrix_root

# Relative steps that balance truncation against rounding, in first and in second differences.
_FIRST_STEP = 1e-5
_SECOND_STEP = 1e-4
# The search for a start ends with steps that are worth less than this much deviance.
_NEAR = 0.01
_PROJECTION_STEPS, _HALVINGS = 30, 20


class ParameterMap(Protocol):
    """A smooth map from a model's θ, which `space` lays out and which ends in γ, to a kernel's."""

    space: VarianceParameters

    def __call__(self, theta: Array) -> Array:
        """The kernel's θ; leading axes are kept."""

    def require_valid(self, theta: Array) -> None:
        """Raise `LinAlgError` unless θ lies well inside the map's domain."""

    def random_effects(self, theta: Array) -> Array:
        """(Q', Q): the kernel's random effects as combinations of the model's; of full rank."""


def jacobian(mapping: ParameterMap, theta: Array) -> Array:
    """(n', n): how the kernel's θ moves with the model's."""
    sizes = _FIRST_STEP * _scales(mapping.space, theta)
    steps = np.diag(sizes)
    return (mapping(theta + steps) - mapping(theta - steps)).T / (2 * sizes)


def curvature(mapping: ParameterMap, theta: Array, slopes: Array) -> Array:
    """(n, n): the Hessian of `slopes @ mapping(theta)`."""
    sizes = _SECOND_STEP * _scales(mapping.space, theta)
    steps, centre = np.diag(sizes), mapping(theta)

    def second_differences(moves: Array) -> Array:
        return (mapping(theta + np.array([moves, -moves])) - centre).sum(axis=0) @ slopes

    single = second_differences(steps)
    paired = np.zeros(steps.shape)
    for i, step in enumerate(steps):
        paired[i, i:] = paired[i:, i] = second_differences(step + steps[i:])
    return (paired - single - single[:, None]) / (2 * np.outer(sizes, sizes))


def _scales(space: VarianceParameters, theta: Array) -> Array:
    """Each parameter's size. That of an entry of Ψ shrinks as Ψ nears a singular matrix."""
    scales, psi = np.maximum(np.abs(theta), 1), space.psi(theta)
    deviations = np.sqrt(np.diag(psi))
    room = np.linalg.eigvalsh(psi / deviations / deviations[:, None])[0]
    scales[space.error_part] = room * deviations[space.error_entries].prod(axis=0)
    return scales


class Reparameterised:
    """A kernel that holds γ in its θ, seen through a map from the model's own parameters.

    `system` is the model in those parameters, which its working model is made from.
    """

    def __init__(
        self,
        system: RowSystem,
        kernel: Likelihood,
        mapping: ParameterMap,
        guess: Callable[[], Array],
    ) -> None:
        self.system = system
        self.kernel, self.mapping, self.space, self._guess = kernel, mapping, mapping.space, guess

    def start(self) -> Array:
        """The guess, or if it is better the θ whose image is nearest the kernel's own start.

        A descent crawls along a narrow valley that the map bends; these steps cut across it.
        """
        target = self.kernel.evaluate(self.kernel.start())
        metric = target.derivatives().expected
        theta = first = self._guess()
        for _ in range(_PROJECTION_STEPS):
            change, gap = jacobian(self.mapping, theta), target.theta - self.mapping(theta)
            step = np.linalg.lstsq(change.T @ metric @ change, change.T @ metric @ gap)[0]
            theta = self._valid_move(theta, step)
            if (change @ step) @ metric @ (change @ step) < _NEAR:
                break
        guess = self.evaluate(first)
        return (first_descent(self, guess, [theta]) or guess).theta.copy()

    def _valid_move(self, theta: Array, step: Array) -> Array:
        """θ after as much of a step as the map's domain allows, with τ kept semidefinite."""
        for halvings in range(_HALVINGS):
            moved = theta + step / 2**halvings
            root = matrix_root(self.space.tau(moved))
            moved[self.space.tau_part] = (root @ root.T)[*self.space.tau_entries]
            with suppress(np.linalg.LinAlgError):
                self.mapping.require_valid(moved)
                return moved
        return theta

    def evaluate(self, theta: Array) -> "MappedPoint":
        self.mapping.require_valid(theta)
        return MappedPoint(self, theta, self.kernel.evaluate(self.mapping(theta)))

    def check(self, theta: Array) -> Verdict:
        kernel = self.kernel
        return kernel.check(self.mapping(theta)) if isinstance(kernel, Approximate) else "confirmed"


class MappedPoint:
    """The likelihood at one θ, from the kernel's at the image of θ."""

    def __init__(self, likelihood: Reparameterised, theta: Array, image: Evaluation) -> None:
        self._mapping, self._image = likelihood.mapping, image
        self._system, self._kernel_space = likelihood.system, likelihood.kernel.space
        self.theta, self.deviance, self.noise = theta, image.deviance, image.noise
        self.gamma = theta[likelihood.space.variances :]

    def derivatives(self) -> Derivatives:
        found, change = self._image.derivatives(), self._jacobian
        expected = change.T @ found.expected @ change
        return Derivatives(found.gradient @ change, self._hessian(found.observed), expected)

    def profile(self) -> ProfiledInformation:
        found, v = self._image.profile(), self._mapping.space.variances
        hessian = self._hessian(_joint_hessian(found))
        inverse = np.linalg.pinv(hessian[v:, v:], hermitian=True)
        slopes = -hessian[:v, v:] @ inverse
        profiled = hessian[:v, :v] + slopes @ hessian[v:, :v]
        expected = self._jacobian.T @ found.expected @ self._jacobian
        return ProfiledInformation(self.gamma, 2 * inverse, slopes, None, profiled, expected)

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]:
        forward, posteriors = self._mapping.random_effects(self.theta), []
        factors = zip(self._kernel_space.factors, self._mapping.space.factors, strict=True)
        for (rows, columns), found in zip(factors, self._image.posteriors(), strict=True):
            back = np.linalg.pinv(forward[rows, columns])
            posteriors.append(Posterior(back @ found.mean, batched.congruent(back, found.cov)))
        return tuple(posteriors)

    def dependence(self, directions: Array) -> Dependence:
        return working_dependence(self._system, self, directions)

    def scores(self, factor: int) -> Array:
        return self._image.scores(factor) @ self._jacobian

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage:
        return working_leverage(self._system, self, factor, reduce_bias)

    def _hessian(self, kernel_hessian: Array) -> Array:
        return self._jacobian.T @ kernel_hessian @ self._jacobian + self._curvature

    @cached_property
    def _jacobian(self) -> Array:
        return jacobian(self._mapping, self.theta)

    @cached_property
    def _curvature(self) -> Array:
        return curvature(self._mapping, self.theta, self._image.derivatives().gradient)


def _joint_hessian(profile: ProfiledInformation) -> Array:
    """The Hessian over the variances and γ, from the parts into which profiling splits it."""
    fixed = 2 * np.linalg.pinv(profile.cov, hermitian=True)
    cross = -profile.gamma_slopes @ fixed
    return np.block([[profile.hessian - cross @ profile.gamma_slopes.T, cross], [cross.T, fixed]])
