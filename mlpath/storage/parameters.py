"""The table of parameters: where each one's estimate stands in γ, τ or Ψ.

The table is made from a model's record, and read by role and place, so its order is free. A
covariance stands below the diagonal, which is the half that LAPACK reads: a seed then gives the
same draws before and after saving.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from mlpath.arrays import Array
from mlpath.families import find_family
from mlpath.storage.values import Record

# By role, which of γ, τ and Ψ holds a parameter.
_HOLDERS = {
    "coefficient": 0,
    "variance": 1,
    "covariance": 1,
    "error_variance": 2,
    "error_covariance": 2,
}


def parameter_table(model: Record, with_variances: bool) -> list[Record]:
    """The coefficients, and then any variances and covariances."""
    table = [
        Record(label=each["label"], role="coefficient", factor=None, place=[place], free=True)
        for place, each in enumerate(model["coefficients"])
    ]
    return [*table, *_random_effects(model), *_errors(model)] if with_variances else table


def _random_effects(model: Record) -> Iterator[Record]:
    members = [
        (f["factor"], r["label"]) for f in model["random_effects"] for r in f["coefficients"]
    ]
    for block in model["correlated_effects"]:
        for a, b in combinations_with_replacement(block, 2):
            (factor, first), (_, second) = members[a], members[b]
            label, role = (first, "variance") if a == b else (f"{first} ~~ {second}", "covariance")
            yield Record(label=label, role=role, factor=factor, place=[b, a], free=True)


def _errors(model: Record) -> Iterator[Record]:
    names = [equation["outcome"] for equation in model["equations"]]
    for k, equation in enumerate(model["equations"]):
        free = find_family(equation["family"]).normal_errors and not equation["known_variance"]
        yield Record(label=names[k], role="error_variance", factor=None, place=[k, k], free=free)
    for j, k in map(sorted, model["correlated_errors"]):
        label = f"{names[j]} ~~ {names[k]}"
        yield Record(label=label, role="error_covariance", factor=None, place=[k, j], free=True)


def to_vector(table: Sequence[Record], gamma: Array, tau: Array, psi: Array) -> Array:
    """The table's values, on the last axis; leading axes are kept."""
    holders = gamma, tau, psi
    values = np.zeros((*gamma.shape[:-1], len(table)))
    for place, row in enumerate(table):
        values[..., place] = holders[_HOLDERS[row["role"]]][..., *row["place"]]
    return values


def from_vector(table: Sequence[Record], values: Array) -> tuple[Array, Array, Array]:
    """γ, τ and Ψ; leading axes are kept."""
    owners = [_HOLDERS[row["role"]] for row in table]
    p, q, k = (
        sum(row["role"] == role for row in table)
        for role in ("coefficient", "variance", "error_variance")
    )
    gamma, tau, psi = (np.zeros((*values.shape[:-1], *shape)) for shape in ([p], [q, q], [k, k]))
    for place, (owner, row) in enumerate(zip(owners, table, strict=True)):
        holder = (gamma, tau, psi)[owner]
        holder[..., *row["place"]] = holder[..., *row["place"][::-1]] = values[..., place]
    return gamma, tau, psi


def coefficient_places(table: Sequence[Record]) -> Array:
    """The rows that hold γ, in its order."""
    rows = {row["place"][0]: i for i, row in enumerate(table) if row["role"] == "coefficient"}
    return np.array([rows[place] for place in range(len(rows))], dtype=int)


def directions(table: Sequence[Record], tau: Array, psi: Array) -> Array:
    """(r, n): the table's changes along r directions that move only τ and Ψ."""
    return to_vector(table, np.zeros((len(tau), len(coefficient_places(table)))), tau, psi)


def joint_covariance(
    table: Sequence[Record], cov: Array, moves: Array, cross: Array, moves_cov: Array
) -> Array:
    """All parameters' covariance.

    Parameters
    ----------
    cov : (p, p)
        γ's covariance.
    moves : (r, n)
        The `directions` in which the other parameters vary.
    cross, moves_cov : (p, r), (r, r)
        Those directions' covariance with γ, and their own.
    """
    places, joint = coefficient_places(table), moves.T @ moves_cov @ moves
    joint[places] = cross @ moves
    joint[:, places] = joint[places].T
    joint[np.ix_(places, places)] = cov
    return joint
