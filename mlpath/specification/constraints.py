"""Linear equalities among coefficients, solved by Gaussian elimination."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlpath.arrays import Array
from mlpath.errors import FormulaError

# A sum that is smaller than this share of its terms has cancelled, up to rounding.
_CANCELLED = 1e-11


@dataclass(frozen=True)
class Constraint:
    """A weighted sum of coefficients, by their labels, that equals `value`."""

    weights: Mapping[str, float] = field(hash=False)
    value: float = 0.0

    def __str__(self) -> str:
        sign = np.sign(next(iter(self.weights.values())))
        left = {label: sign * w for label, w in self.weights.items() if sign * w > 0}
        right = {label: -sign * w for label, w in self.weights.items() if sign * w < 0}
        return f"{_sum(left, 0.0)} = {_sum(right, sign * self.value)}"

    def relabelled(self, labels: Mapping[str, str]) -> "Constraint":
        weights = {labels.get(label, label): weight for label, weight in self.weights.items()}
        return Constraint(weights, self.value)


def _sum(weights: Mapping[str, float], constant: float) -> str:
    text = " + ".join(label if w == 1 else f"{w:.12g} * {label}" for label, w in weights.items())
    if text and constant:
        return f"{text} {'+' if constant > 0 else '-'} {abs(constant):.12g}"
    return text or f"{constant + 0.0:.12g}"


def solve(constraints: Sequence[Constraint], labels: Sequence[str], strict: bool = False) -> Array:
    """(p + 1, p + 1): the S for which [γ, 1] = S [γ, 1] is the constraints' general solution.

    Each constraint gives its last coefficient in terms of earlier ones, so S is canonical, and
    has a 1 on its diagonal just for the free coefficients. Labels that are not among `labels`
    come last, and are so eliminated: a model that lacks them keeps what is implied for the rest.
    `strict` refuses a constraint that adds nothing to those before it.
    """
    everything = dict.fromkeys([*labels, *(label for c in constraints for label in c.weights)])
    solution = np.eye(len(everything) + 1)
    for number, constraint in enumerate(constraints):
        (form,) = cancelling_product(forms([constraint], everything), solution)
        if form[:-1].any():
            last = np.flatnonzero(form[:-1])[-1]
            substitution = np.eye(len(form))
            substitution[last] -= form / form[last]
            solution = cancelling_product(solution, substitution)
        elif strict:
            earlier = ", ".join(map(str, constraints[:number]))
            reason = "contradicts" if form[-1] else "follows from"
            raise FormulaError(f"The constraint '{constraint}' {reason} '{earlier}'. Leave it out.")
    kept = [*range(len(labels)), -1]
    return solution[np.ix_(kept, kept)]


def forms(constraints: Sequence[Constraint], labels: Iterable[str]) -> Array:
    """(n, p + 1): the rows [R, −q] of the equations Rγ = q."""
    rows = [[*(c.weights.get(label, 0.0) for label in labels), -c.value] for c in constraints]
    return np.array(rows).reshape(len(rows), len(list(labels)) + 1)


def cancelling_product(left: Array, right: Array) -> Array:
    """A matrix product in which terms that cancel leave exactly zero."""
    product = left @ right
    return np.where(np.abs(product) > _CANCELLED * (np.abs(left) @ np.abs(right)), product, 0.0)
