"""Linear algebra on one small matrix per group, with the group axis last."""

from collections.abc import Iterator

import numpy as np

from mlpath.arrays import Array

_CACHE_FLOATS = 120_000
_FEWEST_PER_BLOCK = 512
# From this many multiplications per group, one BLAS call a group beats einsum.
_BLAS_FROM = 1_500


def blocks(count: int, floats_each: int) -> Iterator[slice]:
    """Cut groups into runs whose matrices stay in the processor's cache."""
    runs = -(-count // max(_FEWEST_PER_BLOCK, _CACHE_FLOATS // max(floats_each, 1)))
    for run in range(runs):
        yield slice(run * count // runs, (run + 1) * count // runs)


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    """(a, b, J) times (b, c, J)."""
    if left.shape[0] * left.shape[1] * right.shape[1] < _BLAS_FROM:
        return np.einsum("abj,bcj->acj", left, right, out=out)
    first, second = (np.ascontiguousarray(side.transpose(2, 0, 1)) for side in (left, right))
    result = (first @ second).transpose(1, 2, 0)
    if out is None:
        return np.ascontiguousarray(result)
    out[...] = result
    return out


def apply(matrices: Array, vectors: Array) -> Array:
    """(a, b, J) times (b, J)."""
    return np.einsum("abj,bj->aj", matrices, vectors)


def gram(matrices: Array) -> Array:
    """A'A for each (a, b) matrix A."""
    return product(transposed(matrices), matrices)


def congruent(scaling: Array, matrices: Array) -> Array:
    """B A B' for one matrix B and each matrix A."""
    return scaling @ transposed(scaling @ matrices)


def eliminate(cross: Array, floor: Array) -> Array:
    """Run Cholesky's elimination over the leading columns of cross-products.

    Parameters
    ----------
    cross : (r, c, J)
        The first r rows of symmetric matrices.
    floor : (r, J)
        A pivot at or below it marks a dependent column, whose row is left zero.

    Returns
    -------
    (r, c, J)
        The first r rows of the upper triangular roots.
    """
    root = np.zeros(cross.shape)
    for i in range(len(cross)):
        row = cross[i, i:]
        if i:
            row = row - np.einsum("kj,kcj->cj", root[:i, i], root[:i, i:])
        np.divide(row, np.sqrt(np.where(row[0] > floor[i], row[0], np.inf)), out=root[i, i:])
    return root


def inverse_root(matrices: Array, floor: Array | float = 0.0) -> tuple[Array, Array]:
    """Lower triangular L with L A L' = I for each symmetric A, and L's diagonal.

    A pivot at or below `floor` gives a zero row, so that L'L is a generalised inverse.
    """
    size = len(matrices)
    inverse = np.zeros(matrices.shape)
    diagonal = np.empty(matrices.shape[1:])
    for i in range(size):
        pivot = matrices[i, i]
        if i:
            above = apply(inverse[:i, :i], matrices[i, :i])
            pivot = pivot - np.einsum("kj,kj->j", above, above)
        diagonal[i] = inverse[i, i] = 1 / np.sqrt(np.where(pivot > floor, pivot, np.inf))
        if i:
            above *= -diagonal[i]
            np.einsum("kj,kcj->cj", above, inverse[:i, :i], out=inverse[i, :i])
    return inverse, diagonal
