"""How the likelihood's integral factorises, and the Gauss–Hermite product grids it can afford."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components

from mlpath.arrays import Array
from mlpath.errors import FormulaError
from mlpath.likelihood.generalized.sorted_rows import SortedRows

# The two rules without a grid, as numbers of nodes.
LAPLACE = 1
PROPAGATION = 0

_LADDER = (5, 7, 9, 11, 15, 21, 31, 45, 65, 101, 151, 201)
_MOST_DEFAULT_DIMENSIONS = 4
# By default a grid has at most so many points: on any data, and on few enough rows, not crossed.
_SMALL_GRID = 225
_LARGE_GRID = 10_000
_MOST_ROWS_TIMES_POINTS = 50_000_000
# A grid that a check has shown to be necessary may be this many times larger.
_WHEN_NECESSARY = 10
# Beyond these a request is refused. With more nodes the outer weights underflow.
_MOST_NODES = 300
_MOST_POINTS = 200_000


@dataclass(frozen=True)
class Integral:
    """Non-Gaussian equations that must be integrated together.

    Attributes
    ----------
    coefficients : (D,)
        Those among the Q that need nodes, outermost factor first.
    dimensions
        How many of them each factor has, innermost first.
    """

    equations: tuple[int, ...]
    coefficients: Array
    dimensions: tuple[int, ...]

    def pivoted(self, tau: Array) -> "Integral":
        """With each factor's coefficients in Cholesky's pivot order for a (Q, Q) τ.

        The grid turns abruptly where a variance vanishes, unless that variance comes last.
        """
        parts = []
        for start, stop in pairwise(np.cumsum((0, *reversed(self.dimensions)))):
            part = self.coefficients[start:stop]
            if len(part) > 1:
                part = part[lapack.dpstrf(tau[np.ix_(part, part)])[1] - 1]
            parts.append(part)
        return replace(self, coefficients=np.concatenate(parts))


def find_integrals(data: SortedRows) -> list[Integral]:
    """One integral for each set of equations that τ and Ψ leave independent of the rest."""
    space, equation_of = data.space, data.equation_of
    covarying = np.argsort(data.order)[space.tau_entries]
    linked = np.eye(space.equations, dtype=bool)
    linked[*equation_of[covarying]] = linked[*space.error_entries] = True
    set_of = connected_components(linked, directed=False)[1]
    gaussian = np.isin(equation_of, data.gaussian)
    bridges = covarying[0, gaussian[covarying[0]] != gaussian[covarying[1]]]
    integrals = []
    for label in np.unique(set_of[equation_of[~gaussian]]):
        member, parts, bridged = set_of[equation_of] == label, [], False
        for factor in data.factors:
            own = factor.span.start + np.flatnonzero(member[factor.span])
            # Once an inner factor ties the two kinds of equation together, its levels are
            # independent only given the Gaussian effects outside them as well.
            parts.append(own if bridged else own[~gaussian[own]])
            bridged = bridged or bool(np.isin(own, bridges).any())
        coefficients = np.concatenate(parts[::-1])
        equations = tuple(k for k in data.families if k in equation_of[coefficients])
        integrals.append(Integral(equations, coefficients, tuple(map(len, parts))))
    return integrals


def node_choices(data: SortedRows, dimensions: int, nodes: int | None) -> tuple[int, ...]:
    """The ascending numbers of nodes per dimension to choose from."""
    if nodes == LAPLACE or not dimensions:
        return (LAPLACE,)
    if nodes is not None:
        _require_feasible(int(nodes), dimensions)
        return (int(nodes),)
    if dimensions > _MOST_DEFAULT_DIMENSIONS:
        return (PROPAGATION,)
    points = max(_SMALL_GRID, min(_LARGE_GRID, _MOST_ROWS_TIMES_POINTS // data.rows))
    points = points if data.nested else _SMALL_GRID
    grids = tuple(count for count in _LADDER if count**dimensions <= points)
    return grids if grids and data.nested else (PROPAGATION, *grids)


def finer(nodes: int) -> int:
    """The number of nodes that checks another."""
    return next((count for count in _LADDER if count > nodes), _MOST_NODES)


def affordable(data: SortedRows, dimensions: int, nodes: int) -> bool:
    """Whether the default goes on to a grid beyond its choices, once it has proved necessary."""
    points = min(_MOST_POINTS, _WHEN_NECESSARY * _MOST_ROWS_TIMES_POINTS // data.rows)
    return nodes in _LADDER and nodes**dimensions <= max(points, _WHEN_NECESSARY * _SMALL_GRID)


def _require_feasible(nodes: int, dimensions: int) -> None:
    most = min(_MOST_NODES, int(_MOST_POINTS ** (1 / dimensions)))
    if nodes > most:
        raise FormulaError(
            f"quadrature={nodes} asks for a grid of {nodes}^{dimensions} points in every group, "
            f"which is too large. Use at most quadrature={most}, or leave `quadrature` out."
        )
