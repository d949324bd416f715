"""Generalized maximum entropy for one equation, by Newton's method on the dual.

Every unknown is the mean of a distribution on equally spaced points from −1 to 1; the design's
columns carry the real bounds. With a multiplier λ for each row, the best distributions are
proportional to exp(t·point), where the tilt t is F'λ for γ, Z_j'λ_j for U_j and λ for the errors.
The dual is the sum of their log normalisers less y'λ. Its gradient is Fγ + ZU + R − y, and its
Hessian is the covariance of a mixed model whose variances are those distributions' own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.sums import Moments

# The largest violation of a data equation at convergence, as a share of the errors' bound.
_TOLERANCE = 1e-11
# A distribution that is pressed against its bound must not make the Hessian singular.
_LEAST_VARIANCE = 1e-10
_HALVINGS = 60


@dataclass(frozen=True)
class EntropyEquation:
    """The N data equations, in units of the errors' bound.

    Attributes
    ----------
    outcome : (N,)
    fixed : (p, N)
    random : (q, N)
        Each column is multiplied by its unknown's bound.
    codes : (N,)
        Each row's group, among `groups`.
    points
        The number of support points.
    summarise
        From columns, the number whose products are needed by group, and (N,) weights, to moments.
    """

    outcome: Array
    fixed: Array
    random: Array
    codes: Array
    groups: int
    points: int
    summarise: Callable[[Sequence[Array], int, Array], Moments]


@dataclass(frozen=True)
class Tilted:
    """Distributions proportional to exp(tilt·point), with the sum of their log normalisers."""

    tilt: Array
    mean: Array
    variance: Array
    log_normaliser: float

    @classmethod
    def of(cls, tilt: Array, points: int) -> "Tilted":
        # Counted from the favoured end, the weights are powers of one ratio that cannot overflow.
        gap, size, steps = 2 / (points - 1), np.abs(tilt).ravel(), np.arange(points, dtype=float)
        mean, variance, log_normaliser = np.empty(tilt.size), np.empty(tilt.size), size.sum()
        for run in batched.blocks(tilt.size, 4):
            ratio = np.exp(-gap * size[run])
            total, first, second = (polyval(ratio, steps**power) for power in range(3))
            first /= total
            mean[run], variance[run] = 1 - gap * first, gap**2 * (second / total - first**2)
            log_normaliser += np.log(total).sum()
        floored = np.maximum(variance, _LEAST_VARIANCE).reshape(tilt.shape)
        return cls(tilt, np.sign(tilt) * mean.reshape(tilt.shape), floored, float(log_normaliser))

    @property
    def entropy(self) -> float:
        return self.log_normaliser - float(np.vdot(self.tilt, self.mean))


def probabilities(tilt: Array, points: int) -> Array:
    """The distributions themselves, with the points on a new last axis."""
    return special.softmax(tilt[..., None] * np.linspace(-1, 1, points), axis=-1)


class DualPoint:
    """The dual at the (p,), (q, J) and (N,) tilts of γ, U and the errors."""

    def __init__(self, equation: EntropyEquation, tilts: Sequence[Array]) -> None:
        self.equation = equation
        self.parts = tuple(Tilted.of(tilt, equation.points) for tilt in tilts)
        self.coefficients, self.effects, self.errors = self.parts
        self._linear = float(equation.outcome @ self.errors.tilt)
        total = sum(part.log_normaliser for part in self.parts)
        self.value, self.noise = total - self._linear, 1e-13 * (total + abs(self._linear))

    @cached_property
    def shortfall(self) -> Array:
        """The residuals of the data equations, which are minus the dual's gradient."""
        fitted = _predict(self.equation, self.coefficients.mean, self.effects.mean)
        return self.equation.outcome - fitted - self.errors.mean

    @property
    def proves_infeasible(self) -> bool:
        """Whether y'λ exceeds all that the supports can reach along λ (Farkas's lemma)."""
        return sum(np.abs(part.tilt).sum() for part in self.parts) < self._linear - self.noise

    def eliminate_effects(self, last: Array, by_group: bool) -> tuple[Array, Array, Array]:
        """Weighted products of C = [F last], and the part of them that the effects absorb.

        Returns
        -------
        cross : (p + 1, p + 1), or (p + 1, p + 1, J) if `by_group`
            C'WC, where W holds the errors' precisions.
        inverse : (q, q, J)
            L, where L'L is the inverse of Z'WZ plus the effects' precisions.
        absorbed : (q, p + 1, J)
            L Z'WC.
        """
        equation, size = self.equation, len(self.equation.random)
        columns = [*equation.random, *equation.fixed, last]
        leading = len(columns) if by_group else size
        moments = equation.summarise(columns, leading, 1 / self.errors.variance)
        sums = moments.means * moments.weight
        products = moments.cross + sums[:leading, None] * moments.means
        cross = products if by_group else moments.pooled + sums @ moments.means.T
        precision = np.eye(size)[..., None] / self.effects.variance
        inverse, _ = batched.inverse_root(products[:size, :size] + precision)
        return cross[size:, size:], inverse, batched.product(inverse, products[:size, size:])

    def newton_step(self) -> tuple[Array, Array, Array]:
        """The tilts' changes, from the mixed model equations for the shortfall.

        Those of γ and U come from that solution and not from F'λ and Z'λ, sums whose rounding
        wide supports would magnify.
        """
        cross, inverse, absorbed = self.eliminate_effects(self.shortfall, by_group=False)
        cross = cross - (absorbed @ absorbed.mT).sum(axis=0)
        precision = np.diag(1 / self.coefficients.variance)
        gamma = np.linalg.solve(cross[:-1, :-1] + precision, cross[:-1, -1])
        effects = batched.apply(batched.transposed(inverse), np.append(-gamma, 1) @ absorbed)
        errors = self.shortfall - _predict(self.equation, gamma, effects)
        return (
            gamma / self.coefficients.variance,
            effects / self.effects.variance,
            errors / self.errors.variance,
        )


@dataclass(frozen=True)
class Solution:
    """Where a search ended. `trace` is (iterations + 1, 2): the dual and the largest violation."""

    point: DualPoint
    trace: Array
    converged: bool


def solve_dual(
    equation: EntropyEquation, maxiter: int, on_step: Callable[[], object] = lambda: None
) -> Solution:
    """Minimise the dual from uniform distributions, or stop at a proof that it is unbounded."""
    shapes = len(equation.fixed), (len(equation.random), equation.groups), len(equation.outcome)
    point, trace = DualPoint(equation, [np.zeros(shape) for shape in shapes]), []
    reach = sum(np.abs(c).max() for c in (equation.outcome, *equation.fixed, *equation.random))
    while True:
        violation = np.abs(point.shortfall).max()
        trace.append((point.value, violation))
        converged = violation < _TOLERANCE + 1e-14 * reach
        if converged or len(trace) > maxiter or point.proves_infeasible:
            break
        if (better := _descend(point)) is None:
            break
        point = better
        on_step()
    return Solution(point, np.array(trace), bool(converged))


def _descend(point: DualPoint) -> DualPoint | None:
    """A backtracking line search along Newton's step, under Armijo's condition."""
    step = point.newton_step()
    promised = point.shortfall @ step[-1]
    for length in 0.5 ** np.arange(_HALVINGS):
        tilts = [part.tilt + length * each for part, each in zip(point.parts, step, strict=True)]
        trial = DualPoint(point.equation, tilts)
        if trial.value <= point.value - 0.1 * length * promised + point.noise:
            return trial
    return None


def _predict(equation: EntropyEquation, gamma: Array, effects: Array) -> Array:
    total = gamma @ equation.fixed
    for column, values in zip(equation.random, effects, strict=True):
        total += column * values[equation.codes]
    return total
