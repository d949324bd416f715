"""The parameters that the optimiser moves, as one vector θ on the variance scale."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from mlpath.arrays import Array


@dataclass(frozen=True)
class VarianceParameters:
    """Which entries of τ and Ψ are free.

    θ holds the lower triangle of each block of τ, then the free entries of Ψ, then any
    unconstrained parameters. An off-diagonal entry stands for both of its mirror images.

    Attributes
    ----------
    sizes
        The number of random coefficients of each grouping factor. τ is one matrix over all
        of them, factor by factor, and within a factor equation by equation.
    blocks
        A partition of τ's rows, each part ascending and inside one factor. Coefficients covary
        freely within a part and not at all across parts.
    equations
        K, the order of Ψ.
    errors
        The free entries (k, l) of Ψ, with k >= l. A variance that is not listed is 1.
    unconstrained
        How many further parameters end θ: γ, where a likelihood cannot profile it out.
    """

    sizes: tuple[int, ...]
    blocks: tuple[tuple[int, ...], ...]
    equations: int
    errors: tuple[tuple[int, int], ...]
    unconstrained: int = 0

    @cached_property
    def tau_entries(self) -> Array:
        """(2, n): the row and column in τ of each of θ's first entries."""
        pairs = [(a, b) for block in self.blocks for a in block for b in block if a >= b]
        return np.array(pairs, dtype=int).reshape(-1, 2).T

    @cached_property
    def error_entries(self) -> Array:
        """(2, n): the row and column in Ψ of each of θ's next entries."""
        return np.array(self.errors, dtype=int).reshape(-1, 2).T

    @cached_property
    def tau_part(self) -> slice:
        return slice(0, self.tau_entries.shape[1])

    @cached_property
    def error_part(self) -> slice:
        return slice(self.tau_part.stop, self.tau_part.stop + len(self.errors))

    @property
    def variances(self) -> int:
        """The number of variance parameters."""
        return self.error_part.stop

    @cached_property
    def factors(self) -> tuple[slice, ...]:
        """Each factor's rows of τ."""
        return tuple(slice(a, b) for a, b in pairwise(np.cumsum((0, *self.sizes)).tolist()))

    @cached_property
    def multiplicity(self) -> Array:
        """How many times each variance parameter stands in its matrix."""
        rows, columns = np.hstack([self.tau_entries, self.error_entries])
        return np.where(rows == columns, 1.0, 2.0)

    def tau(self, theta: Array) -> Array:
        """τ over all factors; leading axes of `theta` are kept."""
        return _symmetric(theta[..., self.tau_part], self.tau_entries, sum(self.sizes))

    def psi_change(self, change: Array) -> Array:
        """The change in Ψ that a change in θ makes; leading axes are kept."""
        return _symmetric(change[..., self.error_part], self.error_entries, self.equations)

    def psi(self, theta: Array) -> Array:
        """Ψ; leading axes of `theta` are kept."""
        psi = np.zeros((*theta.shape[:-1], 1, 1)) + np.eye(self.equations)
        rows, columns = self.error_entries
        psi[..., rows, columns] = psi[..., columns, rows] = theta[..., self.error_part]
        return psi

    def pack(self, tau: Array, psi: Array, rest: Array | tuple[()] = ()) -> Array:
        """θ from the matrices and the unconstrained parameters; leading axes are kept."""
        parts = [tau[..., *self.tau_entries], psi[..., *self.error_entries], rest]
        return np.concatenate(parts, axis=-1)

    def as_matrices(self, gradient: Array) -> tuple[Array, Array]:
        """A gradient in θ as symmetric G for τ and for Ψ, so that the change is tr(G dτ)."""
        halved = gradient[: self.variances] / self.multiplicity
        return self.tau(halved), self.psi_change(halved)


def _symmetric(values: Array, entries: Array, size: int) -> Array:
    matrix = np.zeros((*values.shape[:-1], size, size))
    rows, columns = entries
    matrix[..., rows, columns] = matrix[..., columns, rows] = values
    return matrix


def matrix_root(covariance: Array) -> Array:
    """L with L L' equal to a positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))
