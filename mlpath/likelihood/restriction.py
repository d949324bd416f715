"""Linear constraints on γ, imposed by substitution in the standardised problem.

With γ° = origin + basis β, the model y = Xγ° becomes y − X origin = (X basis) β. A Gaussian
likelihood profiles β as it would γ°, and its REML criterion is that of the smaller design. Any
other is seen through `RestrictedCoefficients`. Either way its `gamma` is then β.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.scaling import Scaling, upper_inverse
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class Restriction:
    """The (p,) point nearest zero that meets the constraints, and (p, f) orthonormal directions."""

    origin: Array
    basis: Array

    def __call__(self, free: Array) -> Array:
        """γ° from β; leading axes are kept."""
        return self.origin + free @ self.basis.T

    @cached_property
    def columns(self) -> Array:
        """(p + 1, f + 1): from [X y] to the restricted model's design and outcome."""
        matrix = np.zeros(np.add(self.basis.shape, 1))
        matrix[:-1, :-1], matrix[:-1, -1], matrix[-1, -1] = self.basis, -self.origin, 1
        return matrix


def restrict(scaling: Scaling, solution: Array) -> tuple[Restriction, Scaling]:
    """The restriction for which [γ, 1] = solution [γ, 1], and the way back from its β.

    That way leads through the free coefficients, so a fixed one is exactly its value.
    """
    free = np.diag(solution)[:-1] != 0
    weights, near = solution[:-1, :-1][:, free], solution[:-1] @ np.append(scaling.origin, 1)
    basis, root = np.linalg.qr(scaling.standardised(weights))
    point, fixed = scaling.standardised(near - scaling.origin), weights @ upper_inverse(root)
    along = point @ basis
    restricted = replace(scaling, origin=near - fixed @ along, fixed=fixed, free=free)
    return Restriction(point - basis @ along, basis), restricted


class RestrictedCoefficients:
    """The map from a θ that ends in β to that of a kernel that holds all of γ°."""

    def __init__(self, kernel: VarianceParameters, restriction: Restriction) -> None:
        self.space = replace(kernel, unconstrained=restriction.basis.shape[1])
        self._restriction = restriction

    def __call__(self, theta: Array) -> Array:
        variances, free = np.split(theta, [self.space.variances], axis=-1)
        return np.concatenate([variances, self._restriction(free)], axis=-1)

    def nearest(self, image: Array) -> Array:
        """The θ whose image is nearest one of the kernel's."""
        variances, gamma = np.split(image, [self.space.variances])
        return np.append(variances, gamma @ self._restriction.basis)

    def require_valid(self, theta: Array) -> None:
        """Every θ has an image."""

    def random_effects(self, theta: Array) -> Array:
        return np.eye(sum(self.space.sizes))
