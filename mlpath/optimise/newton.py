"""The one loop, trace and convergence test behind every likelihood and method."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from mlpath.arrays import Array
from mlpath.optimise.local_cholesky import LocalCholesky, Quadratic, eigenbasis
from mlpath.optimise.objective import Evaluation, Likelihood

# A fit has converged when less deviance than this is left to gain.
TOLERANCE = 1e-10
# Rounding can keep the gap above that. If it stops falling below this, nothing is left to find.
_STALLED = 1e-4
_SCORING_STEPS = 2
_DAMPINGS = (0.0, *(0.03 * 4.0**power for power in range(16)))

# Candidates for the next θ, best first, from a point, its chart and the iteration's number.
Method = Callable[[Evaluation, LocalCholesky, int], Iterable[Array]]
Verdict = Literal["confirmed", "refined", "unconfirmed"]


@runtime_checkable
class Approximate(Protocol):
    """A likelihood with an integral that it can only approximate."""

    def check(self, theta: Array) -> Verdict:
        """Compare an optimum with a better approximation's, and adopt that one if they differ."""


@dataclass(frozen=True)
class Optimum:
    """Where a search ended; `trace` is the deviance at the start and after each iteration."""

    point: Evaluation
    coordinates: LocalCholesky
    trace: Array
    converged: bool

    @property
    def theta(self) -> Array:
        """θ, with the variances that have vanished set to zero exactly."""
        return self.coordinates.moved(np.zeros(len(self.point.theta)))


def newton(point: Evaluation, coordinates: LocalCholesky, iteration: int) -> Iterator[Array]:
    """Scoring while far off, then damped Newton steps on τ's root."""
    if iteration < _SCORING_STEPS and coordinates.gap > 1e-3:
        yield _scored(coordinates)
    yield from _damped(coordinates, coordinates.newton)


def igls(point: Evaluation, coordinates: LocalCholesky, iteration: int) -> Iterator[Array]:
    """Goldstein's IGLS, which is scoring, kept inside the space by steps on τ's root."""
    # The chart at hand may hold stand-ins for the two curvatures.
    profile = point.profile()
    exact = replace(coordinates.derivatives, observed=profile.hessian, expected=profile.expected)
    coordinates = LocalCholesky(coordinates.space, coordinates.theta, exact)
    if iteration < _SCORING_STEPS:
        yield _scored(coordinates)
    scoring = coordinates.quadratic(coordinates.derivatives.expected)
    step = scoring.step()
    # Where the expected curvature is far below the real one, full steps circle the optimum.
    change = coordinates.jacobian @ step
    excess = change @ (coordinates.derivatives.observed - coordinates.derivatives.expected) @ change
    if excess > scoring.gain and coordinates.boundary_step[0] <= 2 * scoring.gain:
        yield coordinates.moved(step / (1 + excess / (2 * scoring.gain)))
    yield from _damped(coordinates, scoring)


def minimise(
    likelihood: Likelihood,
    method: Method = newton,
    maxiter: int = 200,
    start: Array | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> Optimum:
    """Minimise a deviance over positive semidefinite τ."""
    point = likelihood.evaluate(likelihood.start() if start is None else start)
    trace, before = [point.deviance], np.inf
    while True:
        coordinates = LocalCholesky(likelihood.space, point.theta, point.derivatives())
        stalled = before <= coordinates.gap < min(point.noise, _STALLED)
        iteration, converged, before = (
            len(trace) - 1,
            coordinates.gap < TOLERANCE or stalled,
            coordinates.gap,
        )
        if converged or iteration >= maxiter:
            break
        better = first_descent(likelihood, point, method(point, coordinates, iteration))
        if better is None:
            break
        point = better
        trace.append(point.deviance)
        on_step()
    if isinstance(likelihood, Approximate) and (converged or iteration < maxiter):
        verdict = likelihood.check(point.theta)
        if verdict == "refined":
            return minimise(likelihood, method, maxiter - iteration, point.theta, on_step)
        converged = converged and verdict == "confirmed"
    return Optimum(point, coordinates, np.array(trace), bool(converged))


def first_descent(
    likelihood: Likelihood, point: Evaluation, candidates: Iterable[Array]
) -> Evaluation | None:
    """The first candidate that is a valid model and no worse than `point`."""
    for theta in candidates:
        try:
            trial = likelihood.evaluate(theta)
        except np.linalg.LinAlgError:
            continue
        if trial.deviance <= point.deviance + point.noise:
            return trial
    return None


def _scored(coordinates: LocalCholesky) -> Array:
    """A scoring step on the variance scale, with τ's negative eigenvalues set to zero."""
    space, expected = coordinates.space, coordinates.derivatives.expected
    scale = np.sqrt(np.abs(np.diag(expected)) + 1e-12)
    theta = coordinates.theta + Quadratic(coordinates.derivatives.gradient, expected, scale).step()
    values, vectors = eigenbasis(space, space.tau(theta))
    theta[space.tau_part] = ((vectors * values) @ vectors.T)[*space.tau_entries]
    return theta


def _damped(coordinates: LocalCholesky, model: Quadratic) -> Iterator[Array]:
    gain, change = coordinates.boundary_step
    if gain > 2 * model.gain:
        yield from (coordinates.theta + change / 4**shortening for shortening in range(6))
    yield from (coordinates.moved(model.step(damping)) for damping in _DAMPINGS)
