"""The multifrontal extend-add, which scatters update matrices into their parents' fronts.

The same indices gather a border's block back from those fronts, for the selected inversion.
"""

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import product, transposed


class UpdateMap:
    """Where the m border effects of each of J nodes lie in its parent's front.

    Parameters
    ----------
    rows, columns : (m, J)
        A row's and a column's offsets add up to the entry's place in the parents' array.
    keep_places
        Whether to store those m² J places, or to add them up at each use.
    """

    def __init__(self, rows: Array, columns: Array, keep_places: bool) -> None:
        self.rows, self.columns = rows, columns
        self._kept = self._add_offsets() if keep_places else None

    def extend_add(self, parents: Array, left: Array, right: Array, block: Array | None) -> None:
        """Add the Schur complements block − left'right, for (r, m, J) each, to the parents."""
        update = product(transposed(-left), right)
        if block is not None:
            update += block
        np.add.at(parents, self._places().ravel(), update.ravel())

    def block(self, parents: Array) -> Array:
        """(m, m, J): the parents' fronts over the border; the padding's entries are arbitrary."""
        return parents.take(self._places())

    def times(self, left: Array, block: Array) -> Array:
        """(r, m, J) times the result of `block`."""
        return product(left, block)

    def _places(self) -> Array:
        return self._add_offsets() if self._kept is None else self._kept

    def _add_offsets(self) -> Array:
        return self.rows[:, None] + self.columns


class DenseUpdateMap(UpdateMap):
    """An `UpdateMap` stored node by node, which suits BLAS and the cache once m is large.

    Offsets of shape (m, 1) stand for one border that all the nodes share. Their rows are then
    stacked, so that one matrix product serves them all.
    """

    def extend_add(self, parents: Array, left: Array, right: Array, block: Array | None) -> None:
        second = self._node_first(right)
        # matmul halves its work when both sides are one array.
        first = (second if left is right else self._node_first(left)).mT
        # matmul has no fast loop for outer products.
        update = np.einsum("jar,jrb->jab", first, second) if first.shape[2] == 1 else first @ second
        if block is not None:
            update -= block.transpose(2, 0, 1)
        np.subtract.at(parents, self._places().ravel(), update.ravel())

    def block(self, parents: Array) -> Array:
        return parents.take(self._places()).transpose(1, 2, 0)

    def times(self, left: Array, block: Array) -> Array:
        result = self._node_first(left) @ block.transpose(2, 0, 1)
        return result.reshape(left.shape[2], *left.shape[:2]).transpose(1, 2, 0)

    def _add_offsets(self) -> Array:
        return self.rows.T.copy()[:, :, None] + self.columns.T.copy()[:, None]

    def _node_first(self, matrices: Array) -> Array:
        stacked = np.ascontiguousarray(matrices.transpose(2, 0, 1))
        return stacked.reshape(self.rows.shape[1], -1, len(self.rows))
