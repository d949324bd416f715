"""Coordinates around one θ in which every point is a valid model.

Each block of τ is (L + δ)(L + δ)' in its own eigenbasis, largest first, with L diagonal and δ
lower triangular. The boundary is then an ordinary point, where Newton's method still converges
quadratically. Error variances move on the log scale, unless their errors covary with others.
"""

from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.optimise.objective import Derivatives
from mlpath.optimise.variances import VarianceParameters

# Eigenvalues of τ, in their own standard errors, that count as zero and as near it.
_ZERO = 1e-5
_NEAR_ZERO = 0.1
# Curvature, relative to the coordinates' own, below which the data say nothing of a direction.
_FLAT = 1e-9


class Quadratic:
    """A quadratic model of the deviance, with negative curvature turned positive."""

    def __init__(self, gradient: Array, hessian: Array, scale: Array) -> None:
        values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
        self.values = values
        self.directions = vectors / scale[:, None]
        self._slopes = gradient @ self.directions
        self._curvatures = np.maximum(np.abs(values), _FLAT)

    @property
    def gain(self) -> float:
        """The fall in deviance that the full step promises."""
        return float(np.sum(self._slopes**2 / self._curvatures)) / 2

    def step(self, damping: float = 0.0) -> Array:
        return self.directions @ (-self._slopes / (self._curvatures + damping))

    def inverse_root(self) -> Array:
        """F with F F' the pseudo-inverse of the Hessian."""
        informed = self.values > 10 * _FLAT
        return self.directions[:, informed] / np.sqrt(self.values[informed])


class LocalCholesky:
    """The deviance near θ, in root coordinates."""

    def __init__(self, space: VarianceParameters, theta: Array, derivatives: Derivatives) -> None:
        self.space, self.theta, self.derivatives = space, theta, derivatives
        values, self.vectors = eigenbasis(space, space.tau(theta))
        self.rotated_gradient = (
            self.vectors.T @ space.as_matrices(derivatives.gradient)[0] @ self.vectors
        )
        self.distance = values * np.sqrt(self._information_along(self.vectors))
        vanished = (self.distance < _ZERO) & (np.diag(self.rotated_gradient) * values > -1e-14)
        self.values = np.where(vanished, 0.0, values)
        # The deviance that setting those eigenvalues to zero gains.
        self.boundary_gain = float(np.diag(self.rotated_gradient) @ (values - self.values))
        self.jacobian, self._bend = self._differentiate()

    @property
    def singular(self) -> bool:
        return bool((self.values == 0).any())

    def moved(self, step: Array) -> Array:
        """θ after a step in these coordinates."""
        space = self.space
        theta = self.theta + self.jacobian @ step
        root = np.diag(np.sqrt(self.values))
        root[*space.tau_entries] += step[space.tau_part]
        root = self.vectors @ root
        theta[space.tau_part] = (root @ root.T)[*space.tau_entries]
        variances = self._error_variances
        theta[variances] = self.theta[variances] * np.exp(np.clip(step[variances], -5, 5))
        return theta

    def quadratic(self, hessian: Array) -> Quadratic:
        """The model that a Hessian on the variance scale gives here.

        A Hessian over the variance parameters alone leaves the others out.
        """
        kept = slice(len(hessian))
        jacobian = self.jacobian[kept, kept]
        return Quadratic(
            self.derivatives.gradient[kept] @ jacobian,
            jacobian.T @ hessian @ jacobian + self._bend[kept, kept],
            self._scale[kept],
        )

    @cached_property
    def newton(self) -> Quadratic:
        return self.quadratic(self.derivatives.observed)

    @cached_property
    def boundary_step(self) -> tuple[float, Array]:
        """The gain from, and the change in θ for, raising a variance that is at or near zero.

        The root's gradient vanishes there whatever the data say, so this looks at G itself.
        """
        space, best = self.space, (0.0, np.zeros(len(self.theta)))
        for block in space.blocks:
            small = [row for row in block if self.distance[row] < _NEAR_ZERO]
            if not small:
                continue
            slopes, vectors = np.linalg.eigh(self.rotated_gradient[np.ix_(small, small)])
            direction = self.vectors[:, small] @ vectors[:, :1]
            length = -slopes[0] / max(self._information_along(direction)[0], _FLAT)
            if length > 0 and (gain := -slopes[0] * length / 2) > best[0]:
                change = np.zeros(len(self.theta))
                change[space.tau_part] = length * direction[space.tau_entries, 0].prod(axis=0)
                best = (gain, change)
        return best

    @property
    def gap(self) -> float:
        """The deviance left to gain: zero just when G is positive semidefinite and Gτ = 0."""
        return max(self.newton.gain, self.boundary_step[0], self.boundary_gain)

    def _information_along(self, vectors: Array) -> Array:
        """The expected curvature along v v', for each column v."""
        rows, columns = self.space.tau_entries
        changes = vectors[rows] * vectors[columns]
        part = self.space.tau_part
        return np.abs(np.sum(changes * (self.derivatives.expected[part, part] @ changes), axis=0))

    @cached_property
    def _error_variances(self) -> Array:
        """Those on the log scale, which would bend the valley that a high correlation makes."""
        rows, columns = entries = self.space.error_entries
        alone = ~np.isin(rows, entries[:, rows != columns])
        return self.space.error_part.start + np.flatnonzero(alone)

    def _differentiate(self) -> tuple[Array, Array]:
        """∂θ/∂δ, and the part of the Hessian that comes from the coordinates' own curvature."""
        space, size = self.space, len(self.theta)
        jacobian, second_order = np.eye(size), np.zeros((size, size))
        rows, columns = space.tau_entries
        first, second = self.vectors[rows], self.vectors[columns]
        part = space.tau_part
        jacobian[part, part] = np.sqrt(self.values[columns]) * (
            first[:, rows] * second[:, columns] + first[:, columns] * second[:, rows]
        )
        second_order[part, part] = (
            2 * self.rotated_gradient[rows][:, rows] * (columns == columns[:, None])
        )
        errors = np.arange(space.error_part.start, space.error_part.stop)
        deviations = np.sqrt(np.diag(space.psi(self.theta)))
        jacobian[errors, errors] = deviations[space.error_entries].prod(axis=0)
        variances = self._error_variances
        second_order[variances, variances] = (self.derivatives.gradient * self.theta)[variances]
        return jacobian, second_order

    @cached_property
    def _scale(self) -> Array:
        """A length for each coordinate, kept off zero where the data are silent."""
        own = np.sum(self.jacobian * (self.derivatives.expected @ self.jacobian), axis=0)
        floor = np.full(len(own), 1e-8)
        floor[self.space.tau_part] = 1e-4 / (1 + self.values[self.space.tau_entries[0]])
        return np.sqrt(np.abs(own) + np.abs(np.diag(self._bend)) + floor)


def eigenbasis(space: VarianceParameters, tau: Array) -> tuple[Array, Array]:
    """Each block's eigenvalues, largest first and none negative, and its eigenvectors."""
    values, vectors = np.diag(tau).copy(), np.eye(len(tau))
    for block in space.blocks:
        if len(block) > 1:
            rows = np.array(block)
            found, scaling = np.linalg.eigh(tau[rows[:, None], rows])
            values[rows], vectors[rows[:, None], rows] = found[::-1], scaling[:, ::-1]
    return np.maximum(values, 0), vectors
