"""The symbolic factorisation: frontal matrices of like shape side by side, the node axis last.

A node's *front*, or frontal matrix, is the square block of Z'V⁻¹Z over its own (fully summed)
effects and its *border*, the later effects that share its rows. The front's first rows, those of
its own effects, are its *panel*. Eliminating them leaves a Schur complement over the border, the
*update matrix*, which is added to the parent's front. A *stage* is one factor's fronts, which share
one flat array. The first stage has no children and so needs only panels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mlpath.arrays import Array
from mlpath.likelihood.sparse.cross_products import CrossProducts
from mlpath.likelihood.sparse.extend_add import DenseUpdateMap, UpdateMap
from mlpath.likelihood.sparse.tree import TreeLevel

_BATCH_FLOATS = 200_000
# Borders within this ratio of each other, or below this width, are padded to one width.
_WIDTH_RATIO = 1.25
_NARROW = 8
# From this share of the parent's front, padding to all of it and calling BLAS is faster.
_FULL_FROM = 0.2
# How many places of border entries are worth the memory to store.
_KEPT_PLACES = 8_000_000
_PADDING = -1


@dataclass(frozen=True)
class FrontBatch:
    """J nodes with o own effects each, in fronts of order w with borders of m = w - o.

    Attributes
    ----------
    levels : (k, J)
        Each node's levels. Its own effects run by coefficient and then by these levels.
    equations : (w, J)
        The equation of each effect of the front.
    cross : (o, w, J)
        The panel's unweighted cross-products; zero in the padding.
    storage
        The fronts' place in the stage's flat array; None in the first stage.
    """

    levels: Array
    equations: Array
    cross: Array
    storage: slice | None
    border: UpdateMap

    @property
    def own(self) -> int:
        return len(self.cross)

    def fronts(self, flat: Array) -> Array:
        """A (w, w, J) view of the stage's flat array."""
        return flat[self.storage].reshape(len(self.equations), *self.equations.shape)

    def assemble(self, inherited: Array, precision: Array) -> tuple[Array, Array | None]:
        """The panel under Ψ⁻¹, and the border's block, plus the children's update matrices."""
        own = self.own
        if len(precision) == 1:
            panel = precision[0, 0] * self.cross
        else:
            panel = precision[self.equations[:own, 0]].take(self.equations, axis=1)
            panel *= self.cross
        if self.storage is None:
            return panel, None
        fronts = self.fronts(inherited)
        panel += fronts[:own]
        return panel, fronts[own:, own:]

    def each_level(self, matrix: Array, matrices: Array) -> Array:
        """Multiply each level's rows of (o, c, J) by one (q, q) matrix."""
        if len(matrix) == 1:
            return matrix[0, 0] * matrices
        return (matrix @ matrices.reshape(len(matrix), -1)).reshape(matrices.shape)

    def congruent(self, matrix: Array, matrices: Array) -> Array:
        """Multiply each level's rows and columns of (o, o, J) by one (q, q) matrix."""
        if len(matrix) == 1:
            return matrix[0, 0] ** 2 * matrices
        columns = matrix @ matrices.reshape(self.own, len(matrix), -1)
        return self.each_level(matrix, columns.reshape(matrices.shape))

    def level_blocks(self, matrices: Array) -> Array:
        """(q, q, k, J): each level's diagonal block of (o, o, J)."""
        shape = (self.own // len(self.levels), len(self.levels))
        return np.einsum("aibij->abij", matrices.reshape(*shape, *shape, -1))

    def level_sum(self, matrices: Array) -> Array:
        """(q, q): the sum of those blocks."""
        return self.level_blocks(matrices).sum(axis=(2, 3))

    def summed_over_levels(self, left: Array, right: Array) -> Array:
        """(q, q): the sum of every level's diagonal block of left right', for (o, c, J) each."""
        shape = (self.own // len(self.levels), left.size * len(self.levels) // self.own)
        return left.reshape(shape) @ right.reshape(shape).T


@dataclass(frozen=True)
class FactorFronts:
    """One stage of the elimination: the batches of one factor's fronts.

    Attributes
    ----------
    span
        The factor's effects.
    parent_floats
        The length of the next stage's flat array.
    pattern
        A row for each of these effects and a column for each from here on. It holds each
        entry's place in the batches' panels, flattened and joined. It leaves out the padding,
        and the own effects' lower triangle. A single node needs none: its panel is the matrix.
    """

    factor: int
    span: slice
    batches: tuple[FrontBatch, ...]
    parent_floats: int
    pattern: csr_array | None

    def matrix(self, panels: Sequence[Array]) -> csr_array | Array:
        """The batches' panels as one matrix."""
        pattern = self.pattern
        if pattern is None:
            return panels[0][:, :, 0]
        joined = np.concatenate(panels, axis=None) if len(panels) > 1 else panels[0]
        values = joined.take(pattern.data)
        return csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape)


class _FrontIndex:
    """The effects in each of one factor's fronts, as (node, effect) pairs in ascending order."""

    def __init__(self, tree_level: TreeLevel, data: CrossProducts) -> None:
        self._total = total = len(data.equations)
        keys = []
        for factor, (node, level) in tree_level.members.items():
            span = data.spans[factor]
            first_effects = np.arange(span.start, span.stop, data.counts[factor])
            keys.append(((node * total + level)[:, None] + first_effects).ravel())
        self._keys = np.sort(np.concatenate(keys))
        self.node, self.effect = np.divmod(self._keys, total)
        self.widths = np.bincount(self.node)
        self.starts = np.cumsum(self.widths) - self.widths
        self.own = np.bincount(self.node[self.effect < data.spans[tree_level.factor].stop])
        # Entry (i, j) of a node's front is at origin + i row_step + j column_step.
        self.origin, self.row_step, self.column_step = np.zeros((3, tree_level.nodes), dtype=int)
        self.floats = 0

    def table(self, nodes: Array) -> Array:
        """(w, J): these nodes' effects, padded to the widest."""
        ranks = np.arange(self.widths[nodes].max())[:, None]
        effects = self.effect.take(self.starts[nodes] + ranks, mode="clip")
        return np.where(ranks < self.widths[nodes], effects, _PADDING)

    def ranks(self, nodes: Array, effects: Array) -> Array:
        """Where each of (m, J) effects stands in its node's front; zero for padding."""
        keys = nodes * self._total + np.maximum(effects, 0)
        return np.searchsorted(self._keys, keys) - self.starts[nodes]

    def reserve(self, nodes: Array, width: int) -> slice:
        """Give a batch of nodes its place in the flat array."""
        start = self.floats
        self.origin[nodes] = start + np.arange(len(nodes))
        self.row_step[nodes], self.column_step[nodes] = width * len(nodes), len(nodes)
        self.floats += width * width * len(nodes)
        return slice(start, self.floats)


def symbolic_factorisation(tree: Sequence[TreeLevel], data: CrossProducts) -> list[FactorFronts]:
    """Every front's effects and storage, by factor in the order of elimination."""
    stages, above, room = [], None, _KEPT_PLACES
    for tree_level in reversed(tree):
        fronts, span = _FrontIndex(tree_level, data), data.spans[tree_level.factor]
        first, batches, tables = tree_level is tree[0], [], []
        full_width = int(above.widths[0]) if first and above and len(above.widths) == 1 else 0
        for nodes, full in _similar_fronts(fronts, full_width):
            table, own = fronts.table(nodes), int(fronts.own[nodes[0]])
            rows = columns = np.empty((0, len(nodes)), dtype=int)
            if above:
                parents = tree_level.parents[nodes]
                ranks = above.ranks(parents, table[own:])
                if full:
                    table = _widened(table, ranks, full_width)
                    parents, ranks = parents[:1], np.arange(full_width)[:, None]
                rows = above.origin[parents] + ranks * above.row_step[parents]
                columns = ranks * above.column_step[parents]
            levels = table[: own * data.counts[tree_level.factor] // (span.stop - span.start)]
            storage = None if first else fronts.reserve(nodes, len(table))
            cross = np.zeros((own, *table.shape))
            room -= len(rows) * rows.size
            border = (DenseUpdateMap if full or len(rows) > _NARROW else UpdateMap)(
                rows, columns, room >= 0
            )
            batches.append(
                FrontBatch(levels - span.start, data.equations[table], cross, storage, border)
            )
            tables.append(table.astype(data.zz.indices.dtype))
            _fill_panel(batches[-1], tables[-1], data)
        pattern = _pattern(batches, tables, span, data) if tree_level.nodes > 1 else None
        stages.append(
            FactorFronts(
                tree_level.factor, span, tuple(batches), above.floats if above else 0, pattern
            )
        )
        above = fronts
    return stages[::-1]


def _similar_fronts(fronts: _FrontIndex, full_width: int) -> Iterator[tuple[Array, bool]]:
    """Runs of nodes of like shape, and whether their border is to be the parent's whole front."""
    borders = fronts.widths - fronts.own
    classes = np.ceil(np.log(np.maximum(borders, _NARROW)) / np.log(_WIDTH_RATIO)).astype(int)
    if full_width:
        classes[borders >= _FULL_FROM * full_width] = 0
    shapes = fronts.own * (classes.max() + 1) + classes
    for shape in np.unique(shapes):
        nodes = np.flatnonzero(shapes == shape)
        full = bool(classes[nodes[0]] == 0)
        if full:
            length = max(_BATCH_FLOATS, full_width**2) // (fronts.own[nodes[0]] * full_width)
        else:
            length = _BATCH_FLOATS // fronts.widths[nodes].max() ** 2
        yield from ((run, full) for run in np.array_split(nodes, -(-len(nodes) // max(length, 1))))


def _widened(table: Array, ranks: Array, width: int) -> Array:
    """Move each border effect to its rank in the parent's front."""
    own = len(table) - len(ranks)
    border = np.full((width, table.shape[1]), _PADDING)
    row, node = np.nonzero(table[own:] != _PADDING)
    border[ranks[row, node], node] = table[own + row, node]
    return np.vstack([table[:own], border])


def _fill_panel(batch: FrontBatch, table: Array, data: CrossProducts) -> None:
    """Copy the cross-products into a batch."""
    rows, columns = np.broadcast_arrays(table[: batch.own, None], table)
    # Two levels of one factor share no row.
    met, levels = columns != _PADDING, np.arange(batch.own) % len(batch.levels)
    met[:, : batch.own] = (levels[:, None] == levels)[:, :, None]
    batch.cross[met] = data.zz[rows[met], columns[met]]


def _pattern(
    batches: Sequence[FrontBatch], tables: Sequence[Array], span: slice, data: CrossProducts
) -> csr_array:
    """The sparsity pattern that gathers the batches' panels into one matrix."""
    entries, offset = [], 0
    for batch, table in zip(batches, tables, strict=True):
        rows, columns = np.broadcast_arrays(table[: batch.own, None], table)
        real, own = columns != _PADDING, np.arange(batch.own)
        real[:, : batch.own] = (own[:, None] <= own)[:, :, None]
        entries.append(
            (offset + np.flatnonzero(real), rows[real] - span.start, columns[real] - span.start)
        )
        offset += real.size
    places, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    shape = (span.stop - span.start, len(data.equations) - span.start)
    return csr_array((places, (rows, columns)), shape=shape)
