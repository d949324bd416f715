"""Henderson's mixed model equations for the random effects, with the rows' working weights W.

With A = Z'WZ, the effects' conditional covariance is Σ = τ(I + Aτ)⁻¹. Only τ's root is used, so a
singular τ is no special case. This module solves them for one factor and nested ones, in linear
time.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import congruent, gram, inverse_root, product, transposed
from mlpath.likelihood.generalized.sorted_rows import SortedRows

# An imaginary step this small gives a derivative with no error from differencing.
_COMPLEX_STEP = 1e-30


@dataclass(frozen=True)
class ConditionalCovariance:
    """The entries of Σ that the gradient needs, as derivatives of log |I + τA|.

    Attributes
    ----------
    covariance : (Q, Q, C)
        In each cell's share of A. It is Σ over that cell's coefficients.
    information
        In each level's copy of τ, as (q, q, J) for each factor: the diagonal blocks of A - AΣA.
    """

    covariance: Array
    information: tuple[Array, ...]


class MixedModelEquations(Protocol):
    """I + τA, factorised."""

    log_determinant: float

    def solve(self, vectors: Array) -> Array:
        """Σ times vectors laid out like u."""

    def conditional_cov(self) -> ConditionalCovariance: ...


def whitener(root: Array, cross: Array) -> tuple[Array, float]:
    """F, with F'F each level's covariance given the other factors' effects, and Σ log |I + τA|.

    A - (FA)'(FA) keeps its digits under the huge weights of large counts; A - A(F'F)A does not.
    """
    inverse, diagonal = inverse_root(congruent(root.T, cross.real) + np.eye(len(root))[..., None])
    if not (diagonal > 0).all():
        raise np.linalg.LinAlgError("The weights are too extreme to factorise.")
    whitening = root @ inverse
    if np.iscomplexobj(cross):
        whitening = whitening - 0.5j * product(whitening, product(cross.imag, gram(whitening)))
    return whitening, -2 * float(np.log(diagonal).sum())


def times(matrices: Array, vectors: Array) -> Array:
    """(a, b, J) times (..., b, J)."""
    return np.einsum("abj,...bj->...aj", matrices, vectors)


@dataclass(frozen=True)
class _EliminatedFactor:
    """One factor, eliminated after those inside it; r coefficients remain outside it.

    Attributes
    ----------
    cross : (q, q + r, J)
        Its rows of what is left of A once its own effects are integrated out too.
    covariance : (q, q, J)
        Given the effects outside.
    regression : (q, r, J)
        Minus the slopes of its effects on those outside.
    parents : (J,)
        Each level's level in the next factor.
    starts
        The first child of each of those.
    """

    cross: Array
    covariance: Array
    regression: Array
    parents: Array
    starts: Array


class NestedEquations:
    """Block Cholesky factorisation level by level, from the innermost factor outwards."""

    def __init__(self, data: SortedRows, roots: list[Array], cross: Array) -> None:
        self._data, self._roots, self._cross = data, roots, cross
        self._stages: list[_EliminatedFactor] = []
        self.log_determinant = 0.0
        for depth, (factor, root) in enumerate(zip(data.factors, roots, strict=True)):
            q, outer = factor.size, data.factors[depth + 1 :]
            whitening, log_determinant = whitener(root, cross[:q, :q])
            self.log_determinant += log_determinant
            whitened = product(whitening, cross[:q])
            left = cross - gram(whitened)
            regression = product(transposed(whitening), whitened[:, q:])
            parents = outer[0].codes[factor.first_cells] if outer else np.zeros(factor.count, int)
            starts = factor.codes[outer[0].first_cells] if outer else parents[:1]
            self._stages.append(
                _EliminatedFactor(left[:q], gram(whitening), regression, parents, starts)
            )
            cross = np.add.reduceat(left[q:, q:], starts, axis=-1)

    def solve(self, vectors: Array) -> Array:
        """Forward substitution outwards, and then back substitution inwards."""
        leading, reduced = vectors.shape[:-1], []
        passed = np.zeros((*leading, len(self._data.order), self._data.count))
        for factor, stage in zip(self._data.factors, self._stages, strict=True):
            own = factor.effects(vectors) + passed[..., : factor.size, :]
            reduced.append((factor, stage, own))
            passed = passed[..., factor.size :, :] - times(transposed(stage.regression), own)
            passed = np.add.reduceat(passed, stage.starts, axis=-1)
        solved, outside = np.empty(vectors.shape), passed
        for factor, stage, own in reversed(reduced):
            outside = outside.take(stage.parents, axis=-1)
            effects = times(stage.covariance, own) - times(stage.regression, outside)
            solved[..., factor.part] = effects.reshape(*leading, -1)
            outside = np.concatenate([effects, outside], axis=-2)
        return solved

    def conditional_cov(self) -> ConditionalCovariance:
        """The selected inverse, by Takahashi's recursion from the outermost factor inwards."""
        covariance, information = np.zeros((0, 0, 1)), []
        for stage in reversed(self._stages):
            outside = covariance.take(stage.parents, axis=-1)
            between = -product(stage.regression, outside)
            own = stage.covariance - product(between, transposed(stage.regression))
            covariance = np.vstack(
                [np.hstack([own, between]), np.hstack([transposed(between), outside])]
            )
            within, coupling = np.split(stage.cross, [len(own)], axis=1)
            information.append(within - product(coupling, product(outside, transposed(coupling))))
        return ConditionalCovariance(covariance, tuple(reversed(information)))

    def conditional_cov_with(self, slopes: Array) -> ConditionalCovariance:
        """The derivatives of log |I + τA| + f(Σ), given f's (Q, Q, C) slopes in each cell's Σ.

        Σ is itself the first term's derivative in A, and second derivatives are symmetric, so f
        adds just the change in `conditional_cov` as A moves along those slopes. Complex-step
        differentiation finds it.
        """
        moved = self._cross + 1j * _COMPLEX_STEP * slopes
        both = NestedEquations(self._data, self._roots, moved).conditional_cov()
        covariance, *information = (
            part.real + part.imag / _COMPLEX_STEP for part in (both.covariance, *both.information)
        )
        return ConditionalCovariance(covariance, tuple(information))
