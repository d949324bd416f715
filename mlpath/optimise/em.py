"""The EM algorithm, accelerated by SQUAREM so that it reaches the optimum."""

from collections.abc import Iterator
from typing import Protocol, cast

import numpy as np

from mlpath.arrays import Array
from mlpath.optimise.local_cholesky import LocalCholesky, eigenbasis
from mlpath.optimise.newton import first_descent
from mlpath.optimise.objective import Evaluation, Likelihood
from mlpath.optimise.variances import VarianceParameters


class EMEvaluation(Evaluation, Protocol):
    """A point of a likelihood whose E and M steps have a closed form."""

    @property
    def likelihood(self) -> "EMLikelihood": ...

    def em_steps(self) -> Iterator[Array]:
        """θ after one EM step, and then after shorter ones."""


class EMLikelihood(Likelihood, Protocol):
    def evaluate(self, theta: Array) -> EMEvaluation: ...


def em(start: Evaluation, coordinates: LocalCholesky, iteration: int) -> Iterator[Array]:
    """Two EM steps, a leap along their path if that helps, and a third step to settle."""
    point = cast(EMEvaluation, start)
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
        following = first_descent(likelihood, path[-1], path[-1].em_steps())
        if following is None:
            return
        path.append(cast(EMEvaluation, following))
    origin, first, second = (_to_roots(space, each.theta) for each in path)
    slope, second_difference = first - origin, second - 2 * first + origin
    length = float(np.sqrt(slope @ slope / max(second_difference @ second_difference, 1e-300)))
    while 1.2 < length < 1e8:
        try:
            leap = likelihood.evaluate(
                _from_roots(space, origin + 2 * length * slope + length**2 * second_difference)
            )
            settled = likelihood.evaluate(next(leap.em_steps()))
            if settled.deviance <= min(path[-1].deviance + point.noise / 100, point.deviance):
                yield settled.theta
        except np.linalg.LinAlgError:
            pass
        length /= 3
    yield path[-1].theta


def _to_roots(space: VarianceParameters, theta: Array) -> Array:
    values, vectors = eigenbasis(space, space.tau(theta))
    return space.pack((vectors * np.sqrt(values)) @ vectors.T, space.psi(theta))


def _from_roots(space: VarianceParameters, roots: Array) -> Array:
    root = space.tau(roots)
    return space.pack(root @ root, space.psi(roots))
