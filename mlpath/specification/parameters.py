"""The table of a model's parameters, and the map from its values to γ, τ and Ψ.

Like lavaan's parameter table, it is complete before any matrix exists. Estimates and their
covariance are in the order of its rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from mlpath.arrays import Array
from mlpath.specification.constraints import Constraint, cancelling_product, solve

Role = Literal["coefficient", "variance", "covariance", "error_variance", "error_covariance"]
Pair = tuple[int, int]


class Parameter(NamedTuple):
    """A row of the table.

    Attributes
    ----------
    place
        Its index in γ, or its row and column on or below the diagonal of τ or Ψ.
    factor
        The level of a variance or covariance of random coefficients; otherwise None.
    value, equals
        None and nothing if it is free. Otherwise it is `value`, plus these multiples of free
        parameters by their labels; with none, it is fixed.
    """

    label: str
    role: Role
    place: tuple[int, ...]
    factor: str | None = None
    value: float | None = None
    equals: tuple[tuple[str, float], ...] = ()

    @property
    def free(self) -> bool:
        return self.value is None

    @property
    def fixed(self) -> bool:
        return not self.free and not self.equals

    @property
    def key(self) -> tuple[Role, str | None, str]:
        """What identifies it, in this model and in others."""
        return self.role, self.factor, self.label


@dataclass(frozen=True)
class ParameterTable:
    """γ in its order; each factor's variances and then its covariances; and likewise the errors'.

    Attributes
    ----------
    infinite
        How many further coefficients have no row because their estimates are infinite.
    """

    rows: tuple[Parameter, ...]
    infinite: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.rows)

    @cached_property
    def coefficients(self) -> tuple[Parameter, ...]:
        return tuple(row for row in self.rows if row.role == "coefficient")

    @cached_property
    def free_variances(self) -> dict[int, Parameter]:
        """The free entries of τ and Ψ, by their places in the table."""
        return {i: row for i, row in enumerate(self.rows) if row.free and row.role != "coefficient"}

    @property
    def free_count(self) -> int:
        """The number of parameters that information criteria and likelihood ratios count."""
        return sum(row.free for row in self.rows) + self.infinite

    @cached_property
    def free_coefficients(self) -> Array:
        """(p,): whether each γ is free."""
        return np.array([row.free for row in self.coefficients], dtype=bool)

    @cached_property
    def fixed_coefficients(self) -> Array:
        """(p,): whether each γ is a constant."""
        return np.array([row.fixed for row in self.coefficients], dtype=bool)

    @property
    def constrained(self) -> bool:
        return not self.free_coefficients.all()

    @cached_property
    def solution(self) -> Array:
        """(p + 1, p + 1): S with [γ, 1] = S [γ, 1], in which only free coefficients have weight."""
        places = {row.label: place for place, row in enumerate(self.coefficients)}
        matrix = np.diag(np.append(self.free_coefficients, 1.0))
        for place, row in enumerate(self.coefficients):
            matrix[place, -1] = row.value or 0.0
            for label, weight in row.equals:
                matrix[place, places[label]] = weight
        return matrix

    def in_free_terms(self, contrasts: Array, values: Array | float = 0.0) -> tuple[Array, Array]:
        """The hypotheses Rγ = q with weights on free coefficients only.

        One that the constraints decide is left with no weight, and with q = 0 if it is true.
        """
        forms = np.column_stack([contrasts, np.zeros(len(contrasts)) - values])
        if self.constrained:
            forms = cancelling_product(forms, self.solution)
        return forms[:, :-1], -forms[:, -1]

    def count_free(self, places: Sequence[int] | Array) -> int:
        """The number of dimensions in which some of γ can vary."""
        if not self.constrained or not len(places):
            return len(places)
        return int(np.linalg.matrix_rank(self.solution[places, :-1]))

    @cached_property
    def tau_places(self) -> Array:
        """(Q, Q): each entry's row of the table, or −1 where the model has a zero."""
        return self._places("variance", "covariance")

    @cached_property
    def psi_places(self) -> Array:
        """(K, K), like `tau_places`."""
        return self._places("error_variance", "error_covariance")

    def gamma(self, values: Array) -> Array:
        """γ from the table's values. Here and below, leading axes are kept."""
        return values[..., : len(self.coefficients)]

    def tau(self, values: Array) -> Array:
        return np.where(self.tau_places >= 0, values[..., self.tau_places], 0.0)

    def psi(self, values: Array) -> Array:
        return np.where(self.psi_places >= 0, values[..., self.psi_places], 0.0)

    def vector(self, gamma: Array, tau: Array, psi: Array) -> Array:
        """The table's values from γ, τ and Ψ."""
        values = np.empty((*gamma.shape[:-1], len(self)))
        values[..., : gamma.shape[-1]] = gamma
        for places, matrix in ((self.tau_places, tau), (self.psi_places, psi)):
            rows, columns = np.nonzero((places >= 0) & np.tri(len(places), dtype=bool))
            values[..., places[rows, columns]] = matrix[..., rows, columns]
        return values

    def variances_of(self, row: Parameter) -> Array:
        """The places of the two variances that a covariance joins."""
        return np.diag(self.psi_places if row.factor is None else self.tau_places)[list(row.place)]

    def with_correlations(self, values: Array) -> Array:
        """The values with each covariance as a correlation; missing where a variance is zero."""
        values = values.copy()
        for place, row in enumerate(self.rows):
            if row.role in ("covariance", "error_covariance"):
                bound = np.sqrt(values[..., self.variances_of(row)].prod(axis=-1))
                ratio = values[..., place] / np.where(bound > 0, bound, np.nan)
                values[..., place] = np.clip(ratio, -1, 1)
        return values

    def without_variances(self) -> "ParameterTable":
        return replace(self, rows=self.coefficients)

    def places_of(self, other: "ParameterTable") -> Array:
        """Where each parameter of a model with no more of them stands in this table."""
        places = {row.key: place for place, row in enumerate(self.rows)}
        return np.array([places[row.key] for row in other], dtype=int)

    def _places(self, variance: Role, covariance: Role) -> Array:
        places = np.full((sum(row.role == variance for row in self.rows),) * 2, -1)
        for place, row in enumerate(self.rows):
            if row.role in (variance, covariance):
                places[row.place] = places[row.place[::-1]] = place
        return places


def coefficient_rows(labels: Sequence[str], constraints: Sequence[Constraint]) -> list[Parameter]:
    rows = [Parameter(label, "coefficient", (place,)) for place, label in enumerate(labels)]
    if constraints:
        solution = solve(constraints, labels)
        for place in np.flatnonzero(np.diag(solution) == 0):
            *weights, value = solution[place].tolist()
            equals = tuple((label, w) for label, w in zip(labels, weights, strict=True) if w)
            rows[place] = rows[place]._replace(value=value, equals=equals)
    return rows


def random_rows(
    random: Mapping[str, Sequence[str]], blocks: Sequence[Sequence[int]]
) -> Iterator[Parameter]:
    """τ's rows, from each factor's random coefficients and the sets of them that covary."""
    members = [(factor, label) for factor, labels in random.items() for label in labels]
    for factor in random:
        own = [block for block in blocks if members[block[0]][0] == factor]
        for a in (a for block in own for a in block):
            yield Parameter(members[a][1], "variance", (a, a), factor)
        for a, b in ((a, b) for block in own for a in block for b in block if a > b):
            yield Parameter(f"{members[b][1]} ~~ {members[a][1]}", "covariance", (a, b), factor)


def error_rows(
    outcomes: Sequence[str], estimated: Sequence[bool], pairs: Sequence[Pair]
) -> Iterator[Parameter]:
    """Ψ's rows. An error variance that is not estimated is fixed at 1."""
    for k, (name, free) in enumerate(zip(outcomes, estimated, strict=True)):
        yield Parameter(name, "error_variance", (k, k), value=None if free else 1.0)
    for j, k in map(sorted, pairs):
        yield Parameter(f"{outcomes[j]} ~~ {outcomes[k]}", "error_covariance", (k, j))
