"""Upper triangular (o, o, J) matrices: by LAPACK if they are few and large, or else batched."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dlauum, dpotrf, dtrtri

from mlpath.arrays import Array
from mlpath.likelihood.batched import gram, inverse_root, product, transposed
from mlpath.optimise.variances import matrix_root

_MIRROR_ROWS = 64


def upper_root(covariance: Array) -> Array:
    """Upper triangular L with L L' equal to one positive semidefinite matrix."""
    if len(covariance) == 1:
        return matrix_root(covariance)
    return np.linalg.qr(matrix_root(covariance)[::-1].T).R.T[::-1, ::-1].copy()


def upper_inverse_root(matrices: Array) -> Array:
    """Upper triangular U with U U' the inverse of each matrix. It may overwrite them."""
    if _are_large(matrices):
        return _each(_inverse_cholesky, matrices)
    inverse, diagonal = inverse_root(matrices)
    if not diagonal.all():
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return transposed(inverse)


def times_transpose(upper: Array) -> Array:
    """U U'."""
    if _are_large(upper):
        return _each(lambda lower: _mirrored(dlauum(lower, lower=True)[0]), upper)
    return gram(transposed(upper))


def upper_times(upper: Array, right: Array, transpose: bool = False) -> Array:
    """U, or U', times (o, c, J)."""
    if not right.size:
        return right
    if _are_large(upper):
        return _each(
            lambda lower, left: dtrmm(1.0, lower, left, side=1, lower=True, trans_a=transpose),
            upper,
            right,
        )
    return product(transposed(upper) if transpose else upper, right)


def _are_large(matrices: Array) -> bool:
    """Whether a loop over the matrices is shorter than one over their rows."""
    return len(matrices) >= matrices.shape[2]


def _each(routine: Callable[..., Array], *stacks: Array) -> Array:
    """Call a routine on each matrix's transpose, which LAPACK reads without a copy."""
    results = [routine(*matrices) for matrices in zip(*(s.T for s in stacks), strict=True)]
    return results[0].T[:, :, None] if len(results) == 1 else np.array(results).T.copy()


def _inverse_cholesky(matrix: Array) -> Array:
    lower, failure = dpotrf(matrix, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return dtrtri(lower, lower=True, overwrite_c=True)[0]


def _mirrored(lower: Array) -> Array:
    """Fill the upper triangle from the lower, in strips that stay in the cache."""
    for start in range(0, len(lower), _MIRROR_ROWS):
        stop = start + _MIRROR_ROWS
        corner = lower[start:stop, start:stop]
        corner += np.tril(corner, -1).T
        lower[start:stop, stop:] = lower[stop:, start:stop].T
    return lower
