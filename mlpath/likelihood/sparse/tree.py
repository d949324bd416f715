"""The assembly tree: the levels that fill-in joins into nodes, found from the codes alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from mlpath.arrays import Array
from mlpath.errors import DataError

# The order of the dense block that crossed factors may leave. Several blocks count as the one
# block that has as many entries.
MAX_CROSSED_EFFECTS = 4_000


@dataclass(frozen=True)
class TreeLevel:
    """One factor's nodes. They partition the rows, and each lies in one node of the next factor.

    Attributes
    ----------
    members
        For this factor and then each later one, the (node, level) pairs that share a row.
    parents : (nodes,)
        Each node's node among the next factor's; empty in the last.
    """

    factor: int
    nodes: int
    members: dict[int, tuple[Array, Array]]
    parents: Array


def assembly_tree(
    codes: Sequence[Array], counts: Sequence[int], sizes: Sequence[int]
) -> list[TreeLevel]:
    """The nodes of each factor that has random coefficients, in the order of elimination."""
    # A nested factor has at least as many levels as the one around it, so it comes first.
    order = sorted(np.flatnonzero(sizes).tolist(), key=lambda f: (-counts[f], -sizes[f]))
    if not order:
        return []
    nodes = counts[order[0]]
    members = {order[0]: (np.arange(nodes), np.arange(nodes))}
    members |= {f: _distinct(codes[order[0]], codes[f], counts[f]) for f in order[1:]}
    tree = []
    for factor, following in pairwise(order):
        parents = _components(*members[following], nodes, counts[following])
        tree.append(TreeLevel(factor, nodes, members, parents))
        nodes = int(parents.max()) + 1
        members = {
            f: _distinct(parents[node], level, counts[f])
            for f, (node, level) in members.items()
            if f != factor
        }
    return [*tree, TreeLevel(order[-1], nodes, members, np.empty(0, dtype=int))]


def check_size(codes: Sequence[Array], counts: Sequence[int], sizes: Sequence[int]) -> None:
    """Refuse crossed factors that leave too large a dense block; nested ones always pass.

    Parameters
    ----------
    codes, counts
        For each factor, every row's level and the number of levels.
    sizes
        For each factor, its number of random coefficients over all equations.
    """
    check_tree(assembly_tree(codes, counts, sizes), sizes)


def check_tree(tree: Sequence[TreeLevel], sizes: Sequence[int]) -> None:
    """Apply the limit to each factor after the first, whose nodes need no square block."""
    for tree_level in tree[1:]:
        widths = sum(sizes[f] * np.bincount(node) for f, (node, _) in tree_level.members.items())
        nested_width = sum(sizes[f] for f in tree_level.members)
        effects = round(float(np.linalg.norm(np.extract(widths > nested_width, widths))))
        if effects > MAX_CROSSED_EFFECTS:
            raise DataError(
                f"The grouping factors are crossed, and beside the largest one they tie "
                f"{effects:,} random effects (levels times random coefficients) together; the "
                f"limit is {MAX_CROSSED_EFFECTS:,}. Give the smaller factors fewer random "
                "coefficients or fewer levels. If the factors are meant to be nested, with ids "
                "that restart in each unit, write them as 'outer/inner'."
            )


def _distinct(nodes: Array, levels: Array, count: int) -> tuple[Array, Array]:
    keys = np.sort(nodes.astype(np.int64) * count + levels.astype(np.int64, copy=False))
    return np.divmod(keys[np.append(True, keys[1:] != keys[:-1])], count)


def _components(node: Array, level: Array, nodes: int, levels: int) -> Array:
    """Label the nodes so that two which share a level get the same label."""
    if len(node) == nodes:
        return level
    graph = csr_array((np.ones(len(node)), (node, nodes + level)), shape=(nodes + levels,) * 2)
    return connected_components(graph, directed=False)[1][:nodes].astype(np.int64)
