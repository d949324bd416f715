"""Sums within clusters: the levels of a factor in which every other factor nests."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from mlpath.arrays import Array
from mlpath.likelihood.rows import RowSystem
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class Clusters:
    """The cluster of each of n things, such as rows or inner groups, among `count` clusters."""

    codes: Array
    count: int

    @classmethod
    def of(cls, system: RowSystem, factor: int) -> "Clusters":
        """Those of a system's rows."""
        return cls(system.codes[factor], system.counts[factor])

    def take(self, places: Array) -> "Clusters":
        return Clusters(self.codes[places], self.count)

    def of_levels(self, codes: Array, count: int) -> "Clusters":
        """The clusters of an inner factor's `count` levels, from each thing's level."""
        parents = np.zeros(count, dtype=int)
        parents[codes] = self.codes
        return Clusters(parents, self.count)

    def sums(self, values: Array, weights: Array | None = None) -> Array:
        """(count, ...) sums of (n, ...) values."""
        size, shape = len(self.codes), values.shape[1:]
        entries = np.ones(size) if weights is None else weights, self.codes, np.arange(size + 1)
        sums = csc_array(entries, shape=(self.count, size)) @ values.reshape(
            size, np.prod(shape, dtype=int)
        )
        return sums.reshape(self.count, *shape)

    def products(self, left: Array, right: Array) -> Array:
        """(count, a, b) cross-products of (n, a) and (n, b) columns."""
        right = np.ascontiguousarray(right)
        products = np.empty(
            (self.count, left.shape[1], right.shape[1]), np.result_type(left, right)
        )
        for place, column in enumerate(left.T):
            products[:, place] = self.sums(right, column)
        return products


def as_scores(space: VarianceParameters, tau: Array, psi: Array, gamma: Array) -> Array:
    """The log-likelihood's (M, v + p) slopes, from the deviance's in each entry of τ, Ψ and γ."""
    slopes = space.pack(tau + tau.mT, psi + psi.mT, gamma)
    slopes[:, : space.variances] *= space.multiplicity / 2
    return -slopes / 2
