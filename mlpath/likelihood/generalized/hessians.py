"""Second derivatives: the working model's for the search, and exact ones for inference.

The working model holds the rows' weights fixed, and its average information is cheap. The exact
Hessian comes from forward differences of the exact gradient.
"""

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.laplace import Grid, Laplace
from mlpath.optimise.local_cholesky import LocalCholesky, eigenbasis
from mlpath.optimise.newton import TOLERANCE
from mlpath.optimise.objective import Derivatives

_BLOCK_FLOATS = 500_000
# The first steps are long ones, and say little of how good the working information is.
_OPENING_STEPS = 3
# A borrowed Hessian must recover a step from the change in the gradient to within this share.
_ALIKE = 0.03


def working_information(point: GaussianApproximation) -> Derivatives:
    """The gradient, with the working linear model's observed and expected information."""
    data, space, mode = point.data, point.data.space, point.mode
    size, variances = len(point.theta), space.variances
    average = np.empty((size, size))
    length = max(_BLOCK_FLOATS // data.outcomes.size, 1)
    for start in range(0, size, length):
        variates = point.working_variates(np.eye(size)[start : start + length])
        weighted = mode.model.weigh(mode.weights, variates)
        average[start : start + length] = point.to_slopes(point.absorbed(weighted))
    average = (average + average.T) / 2

    expected, observed = np.zeros((size, size)), 2 * average
    expected[variances:, variances:] = observed[variances:, variances:]
    # The observed information is twice the average one less the expected. Where the expected
    # one is dear (between factors, and for Ψ), the average one stands in for both.
    observed[:variances, :variances] = average[:variances, :variances]
    errors = space.error_part
    expected[errors, errors] = average[errors, errors]
    for factor, information in zip(data.factors, point.conditional_cov.information, strict=True):
        entries = space.tau_entries - space.factors[factor.position].start
        own = np.flatnonzero((entries[0] >= 0) & (entries[0] < factor.size))
        block = np.ix_(own, own)
        expected[block] = _traces(information, entries[:, own], space.multiplicity[own])
        observed[block] = 2 * average[block] - expected[block]
    return Derivatives(point.gradient, observed, expected)


def _traces(information: Array, entries: Array, multiplicity: Array) -> Array:
    """Σ_j tr(M_j dτ M_j dτ) for each pair of τ's entries."""
    flat = information.reshape(-1, information.shape[-1])
    sums = (flat @ flat.T).reshape((len(information),) * 4)
    (a, b), (c, d) = entries[..., None], entries
    return (sums[a, c, b, d] + sums[a, d, b, c]) * np.outer(multiplicity, multiplicity) / 2


def exact_hessian(point: GaussianApproximation, expected: Array) -> Array:
    """Differences of the exact gradient, along steps that keep τ positive semidefinite.

    Laplace's cost far less than expectation propagation's, and serve if they pass a trial step.
    """
    if not isinstance(point, Laplace):
        hessian = _differenced(Laplace(point.mode.model, Grid(), point.mode), expected)
        steps = _steps(point, expected)
        change = point.at(point.theta + steps.sum(axis=0)).gradient - point.gradient
        if np.allclose(np.linalg.lstsq(hessian @ steps.T, change)[0], 1, 0, _ALIKE):
            return hessian
    return _differenced(point, expected)


def _differenced(point: GaussianApproximation, expected: Array) -> Array:
    steps = _steps(point, expected)
    changes = [point.at(point.theta + step).gradient - point.gradient for step in steps]
    hessian = np.linalg.solve(steps, np.reshape(changes, steps.shape))
    return (hessian + hessian.T) / 2


def _steps(point: GaussianApproximation, expected: Array) -> Array:
    """A step in θ for each parameter. Those in τ are vv', for v one eigenvector or two summed."""
    space = point.data.space
    steps = np.diag(point.step / np.sqrt(np.maximum(np.diag(expected), 1e-4)))
    part, (rows, columns) = space.tau_part, space.tau_entries
    values, vectors = eigenbasis(space, space.tau(point.theta))
    squares = vectors[rows] * vectors[columns]
    information = np.einsum("ia,ij,ja->a", squares, expected[part, part], squares)
    vectors = (
        vectors * np.sqrt(point.step) / np.maximum(information, 1e-2 / (1 + values) ** 2) ** 0.25
    )
    sums = vectors[:, rows] + vectors[:, columns] * (rows != columns)
    steps[part, part] = (sums[rows] * sums[columns]).T
    return steps


class HessianCorrection:
    """Corrects the working information by the exact Hessian when that saves more than it costs.

    The working model ignores how the weights move, which matters in small groups. Its error changes
    slowly with θ, so one correction serves for several steps.
    """

    def __init__(self) -> None:
        self._correction: Array | float = 0.0
        self._gaps: list[float] = []

    def derivatives(self, point: GaussianApproximation, rough: Derivatives) -> Derivatives:
        derivatives, gap = self._corrected(point, rough)
        if self._too_slow(gap, len(point.theta)):
            self._correction = exact_hessian(point, rough.expected) - rough.observed
            derivatives, gap = self._corrected(point, rough)
        self._gaps.append(gap)
        return derivatives

    def _corrected(
        self, point: GaussianApproximation, rough: Derivatives
    ) -> tuple[Derivatives, float]:
        derivatives = Derivatives(rough.gradient, rough.observed + self._correction, rough.expected)
        return derivatives, LocalCholesky(point.data.space, point.theta, derivatives).gap

    def _too_slow(self, gap: float, parameters: int) -> bool:
        """Whether the last step's rate would still leave a gap after a correction's cost."""
        if len(self._gaps) < _OPENING_STEPS or gap < TOLERANCE:
            return False
        rate = gap / max(self._gaps[-1], gap)
        return gap * rate ** (4 + parameters / 2) > TOLERANCE and (gap < 10 or rate > 0.25)
