"""The dissertation's EM algorithm, with parameter expansion and SQUAREM to reach the optimum."""

from collections.abc import Iterator

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.two_level import TwoLevelPoint
from mlpath.optimise.local_cholesky import LocalCholesky, eigenbasis
from mlpath.optimise.newton import first_descent
from mlpath.optimise.objective import Evaluation
from mlpath.optimise.variances import VarianceParameters


def em(point: Evaluation, coordinates: LocalCholesky, iteration: int) -> Iterator[Array]:
    """Two EM steps, a leap along their path if that helps, and a third step to settle."""
    assert isinstance(point, TwoLevelPoint)
    likelihood, space = point.likelihood, point.likelihood.space
    gain, change = coordinates.boundary_step
    if gain > 2 * coordinates.newton.gain:
        # EM only multiplies a variance, so it cannot lift one that a leap has left at zero.
        yield point.theta + change
    if coordinates.boundary_gain > coordinates.newton.gain:
        # Nor does it ever reach zero.
        yield coordinates.moved(np.zeros(len(change)))
    path = [point]
    for _ in range(2):
        following = first_descent(likelihood, path[-1], em_steps(path[-1]))
        if not isinstance(following, TwoLevelPoint):
            return
        path.append(following)
    start, first, second = (_to_roots(space, each.theta) for each in path)
    slope, second_difference = first - start, second - 2 * first + start
    length = float(np.sqrt(slope @ slope / max(second_difference @ second_difference, 1e-300)))
    while 1.2 < length < 1e8:
        try:
            leap = likelihood.evaluate(
                _from_roots(space, start + 2 * length * slope + length**2 * second_difference)
            )
            settled = likelihood.evaluate(next(em_steps(leap)))
            if settled.deviance <= min(path[-1].deviance + point.noise / 100, point.deviance):
                yield settled.theta
        except np.linalg.LinAlgError:
            pass
        length /= 3
    yield path[-1].theta


def em_steps(point: TwoLevelPoint) -> Iterator[Array]:
    """One EM step, then shorter ones, which only correlated errors can need.

    With U = Λb and b standard normal, the M-step takes τ from the mean of E(bb' | Y), as the
    dissertation does for U, and also refits Λ by least squares. By Fisher's identity the expected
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


def _expansion_information(point: TwoLevelPoint, root: Array, free: Array) -> Array:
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


def _to_roots(space: VarianceParameters, theta: Array) -> Array:
    values, vectors = eigenbasis(space, space.tau(theta))
    return space.pack((vectors * np.sqrt(values)) @ vectors.T, space.psi(theta))


def _from_roots(space: VarianceParameters, roots: Array) -> Array:
    root = space.tau(roots)
    return space.pack(root @ root, space.psi(roots))
