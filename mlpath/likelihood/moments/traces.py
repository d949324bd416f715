"""Sums over groups that the derivatives of a two-level deviance are made of.

Write a group's covariance as A Θ A', with A = [R I] and Θ = diag(τ, Σ), so that parameter a
changes it by A E_a A'. Every derivative is then a trace in H = A'V⁻¹A and B = A'V⁻¹[X r].
"""

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.moments.reduction import Reduced


class Traces:
    """Contractions with the patterns E_a, each a few matrix products over the group axis.

    Attributes
    ----------
    psi_patterns : (n, K, K)
        E_a for the error parameters, in Ψ.
    patterns : (v, d, d)
        E_a for all parameters, in Θ.
    """

    def __init__(self, reduced: Reduced) -> None:
        space = self._space = reduced.space
        size = self._size = reduced.random.shape[1]
        unit = np.eye(space.variances)
        self.psi_patterns = space.psi_change(unit[space.error_part])
        in_sigma = reduced.error_cov(self.psi_patterns)
        first, second = np.nonzero(in_sigma.any(axis=0))
        self._incidence = in_sigma[:, first, second]
        self._first, self._second = _as_index(first + size), _as_index(second + size)
        self.patterns = np.zeros((space.variances, *(size + len(reduced.row_slot),) * 2))
        self.patterns[:, :size, :size] = space.tau(unit)
        self.patterns[space.error_part, size:, size:] = in_sigma

        self._lower = np.nonzero(np.tri(size))
        packed = np.zeros((size, size), dtype=int)
        packed[self._lower] = packed.T[self._lower] = np.arange(len(self._lower[0]))
        i, j = space.tau_entries
        self._pairings = [
            (packed[a][:, b], packed[c][:, d])
            for a, b, c, d in ((j, i, i, j), (j, j, i, i), (i, i, j, j), (i, j, j, i))
        ]
        self._halves = space.multiplicity[space.tau_part] / 2

    def linear(self, matrix: Array) -> Array:
        """tr(E_a M) for each a."""
        return self.patterns.reshape(len(self.patterns), matrix.size) @ matrix.ravel()

    def bilinear(self, left: Array, right: Array) -> Array:
        """Σ_j tr(E_a H_j E_b N_j) for (d, d, J) H and each of several N in (n, d, d, J)."""
        space, size, first, second = self._space, self._size, self._first, self._second
        tau, errors, (i, j) = space.tau_part, space.error_part, space.tau_entries
        result = np.empty((len(right), space.variances, space.variances))

        products = left[self._lower] @ right[:, self._lower[0], self._lower[1]].mT
        result[:, tau, tau] = sum(products[:, a, b] for a, b in self._pairings) * np.outer(
            self._halves, self._halves
        )
        mixed = left[first, :size] @ right[:, second, :size].mT
        mixed = self._incidence @ (mixed[..., i, j] + mixed[..., j, i]) * self._halves
        result[:, errors, tau], result[:, tau, errors] = mixed, mixed.mT
        pairs = np.vecdot(left[first][:, first], right[:, second][:, :, second])
        result[:, errors, errors] = self._incidence @ pairs @ self._incidence.T
        return result

    def quadratic_forms(self, columns: Array) -> Array:
        """Σ_j B_j' E_a B_j for each a, from (d, n, J) B."""
        size, (i, j), (_, width, groups) = self._size, self._space.tau_entries, columns.shape
        flat = columns[:size].reshape(size * width, groups)
        products = (flat @ flat.T).reshape(size, width, size, width)[i, :, j]
        by_pair = (columns[self._first] @ columns[self._second].mT).reshape(-1, width * width)
        return np.concatenate(
            [
                (products + products.mT) * self._halves[:, None, None],
                (self._incidence @ by_pair).reshape(-1, width, width),
            ]
        )


def _as_index(rows: Array) -> Array | slice:
    """A slice where one serves, since it copies nothing."""
    consecutive = len(rows) and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows
