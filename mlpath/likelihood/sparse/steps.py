"""The partial Cholesky factorisation of one batch of fronts.

A node's panel is [A B], A over its own effects. With τ = L L', T = L (I + L'A L)⁻¹ L' is their
covariance given the border's, and needs no inverse of τ. The update matrix loses B'T B.
"""

from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import gram, product, transposed
from mlpath.likelihood.sparse.batches import FrontBatch
from mlpath.likelihood.sparse.triangles import times_transpose, upper_inverse_root, upper_times

# From this many own effects, products of a node's square matrices dominate its cost.
_LARGE = 64
# The factor by which each of two causes may magnify rounding errors before τ⁻¹ is avoided.
_MAGNIFICATION = 1e3


class FrontalStep:
    """One batch of fronts, with their own effects eliminated.

    Attributes
    ----------
    own, border
        A and B.
    root : (o, o, J)
        Upper triangular U, with U U' = T.
    whitened_border : (o, m, J)
        U'B.
    regression : (o, m, J)
        T B: how far the own effects fall as the border's rise.
    """

    def __init__(self, batch: FrontBatch, panel: Array, tau_root: Array) -> None:
        self.batch, self.tau_root = batch, tau_root
        self.own, self.border = panel[:, : batch.own], panel[:, batch.own :]
        inner = batch.congruent(tau_root.T, self.own)
        np.einsum("aaj->aj", inner)[...] += 1
        inverse = upper_inverse_root(inner)
        self.log_determinant = -2 * float(np.log(inverse.diagonal()).sum())
        self.root = batch.each_level(tau_root, inverse)
        self.whitened_border = upper_times(self.root, self.border, transpose=True)
        self.regression = upper_times(self.root, self.whitened_border)

    @cached_property
    def cov(self) -> Array:
        """T."""
        return times_transpose(self.root)

    @cached_property
    def coupling(self) -> Array:
        """H = B - A T B: the border's part of the panel once V holds the own effects too."""
        return self.border - product(self.own, self.regression)

    def solver(self) -> Array:
        """[U -TB], the batch's rows of the triangular solves, in the panel's shape."""
        return np.concatenate([self.root, -self.regression], 1) if self.border.size else self.root

    def remainder(self) -> Array:
        """I - A T, which τ turns into T."""
        absorbed = upper_times(self.root, self._whitened_own)
        remainder = np.negative(transposed(absorbed), order="C")
        np.einsum("aaj->aj", remainder)[...] += 1
        return remainder

    def information(self) -> Array:
        """A - A T A: the own part of the panel once V holds the own effects too."""
        return self.own - gram(self._whitened_own)

    def summed_information(self) -> Array:
        """(q, q): the sum of that matrix's blocks for each level, without forming the others."""
        absorbed = self._whitened_own.reshape(self.batch.own, len(self.tau_root), -1)
        return self.batch.level_sum(self.own) - (absorbed @ absorbed.mT).sum(axis=0)

    @cached_property
    def _whitened_own(self) -> Array:
        """U'A."""
        return upper_times(self.root, self.own, transpose=True)


class InteriorFrontalStep(FrontalStep):
    """Where τ is far from singular, I - A T is τ⁻¹T, which spares every product with A."""

    def remainder(self) -> Array:
        return self.batch.each_level(self._tau_inverse, self.cov)

    def information(self) -> Array:
        information = self.batch.each_level(-self._tau_inverse, transposed(self.remainder()))
        self.batch.level_blocks(information)[...] += self._tau_inverse[:, :, None, None]
        return information

    def summed_information(self) -> Array:
        inverse = self._tau_inverse
        return self.batch.levels.size * inverse - inverse @ self.batch.level_sum(self.cov) @ inverse

    @cached_property
    def _tau_inverse(self) -> Array:
        inverse = np.linalg.inv(self.tau_root)
        return inverse.T @ inverse


def eliminate(batch: FrontBatch, panel: Array, tau_root: Array) -> FrontalStep:
    """The cheaper kind of step wherever it is accurate."""
    interior = batch.own >= _LARGE and _is_interior(batch, panel, tau_root)
    return (InteriorFrontalStep if interior else FrontalStep)(batch, panel, tau_root)


def _is_interior(batch: FrontBatch, panel: Array, tau_root: Array) -> bool:
    """Whether τ is well conditioned, and nowhere tiny beside a level's sampling variance."""
    typical = batch.level_sum(panel[:, : batch.own]) / batch.levels.size
    signal = np.linalg.eigvalsh(tau_root.T @ typical @ tau_root)[0]
    variances = np.linalg.eigvalsh(tau_root.T @ tau_root)
    return bool(signal * _MAGNIFICATION > 1 and variances[0] * _MAGNIFICATION > variances[-1])
