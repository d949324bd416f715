"""A step of the parameter-expanded EM algorithm (PX-EM) for a two-level system."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.optimise.local_cholesky import eigenbasis

if TYPE_CHECKING:
    from mlpath.likelihood.moments.two_level import TwoLevelPoint


def em_steps(point: "TwoLevelPoint") -> Iterator[Array]:
    """One EM step, then shorter ones, which only correlated errors can need.

    With U = Λb and b standard normal, the M-step takes τ from the mean of E(bb' | Y), as Jenkins
    (1988) does for U, and also refits Λ by least squares. By Fisher's identity the expected
    complete-data scores that this needs are the deviance's own gradient.
    """
    likelihood, space = point.likelihood, point.likelihood.space
    gradient = point.derivatives().gradient
    slope = space.as_matrices(gradient)[0]
    values, vectors = eigenbasis(space, point.tau)
    root = vectors * np.sqrt(values)
    free = space.tau(np.ones(space.variances)) > 0

    second_moment = np.eye(len(root)) - free * (root.T @ slope @ root) / likelihood.reduced.groups
    refit = np.zeros(root.shape)
    refit[free] = -np.linalg.lstsq(
        _expansion_information(point, root, free), (slope @ root)[free], rcond=1e-12
    )[0]
    tau = (root + refit) @ second_moment @ (root + refit).T

    patterns = likelihood.traces.psi_patterns @ point.error_precision
    information = np.einsum("aij,bji,i->ab", patterns, patterns, likelihood.reduced.observations)
    theta = space.pack(tau, point.psi)
    theta[space.error_part] -= np.linalg.solve(information, gradient[space.error_part])
    yield from (point.theta + (theta - point.theta) / 2**halvings for halvings in range(8))


def _expansion_information(point: "TwoLevelPoint", root: Array, free: Array) -> Array:
    """Σ_j R'Σ⁻¹R ⊗ E(bb' | Y) over Λ's free entries; REML adds γ's uncertainty to b's."""
    reduced, size = point.likelihood.reduced, len(root)
    error_precision = reduced.error_cov(point.error_precision)
    total = np.zeros((size * size, size * size))
    for terms in point.group_terms():
        columns = terms.columns[:size, 0 if point.likelihood.reml else -1 :]
        excess = batched.gram(batched.transposed(columns)) - terms.precision[:size, :size]
        moment = batched.congruent(root.T, excess) + np.eye(size)[..., None]
        random = reduced.random[..., terms.groups]
        design = batched.product(
            batched.transposed(random), np.tensordot(error_precision, random, 1)
        )
        shape = (size * size, random.shape[-1])
        total += design.reshape(shape) @ moment.reshape(shape).T
    rows, columns = np.nonzero(free)
    return total[rows[:, None] * size + rows, columns[:, None] * size + columns]
