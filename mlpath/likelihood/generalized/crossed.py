"""The mixed model equations of crossed factors, by block Cholesky factorisation.

The largest factor's block is block diagonal and is eliminated level by level. Its Schur complement,
over all the other factors, is factorised as one dense matrix.
"""

import numpy as np
from scipy import linalg, sparse

from mlpath.arrays import Array
from mlpath.likelihood.batched import gram, product, transposed
from mlpath.likelihood.generalized.mixed_model_equations import (
    ConditionalCovariance,
    times,
    whitener,
)
from mlpath.likelihood.generalized.sorted_rows import SortedRows

# From this share of filled entries, dense products beat sparse ones.
_DENSE_FROM = 0.08
_BLOCK_FLOATS = 500_000


class CrossedEquations:
    """I + τA for A = [[own, border], [border', rest]], where `own` is the largest factor's part."""

    def __init__(self, data: SortedRows, roots: list[Array], cross: Array) -> None:
        self._data, self._first, self._roots = data, data.factors[0], roots
        first, q = self._first, self._first.size
        self._width = width = data.effect_count - first.part.stop
        self._places = places = data.places[q:] - first.part.stop
        own = np.add.reduceat(cross[:q, :q], first.first_cells, axis=-1)
        self._whitening, self.log_determinant = whitener(roots[0], own)
        self._own, self._cell_border = own, cross[:q, q:]
        self._cell_whitened = product(self._by_cell(self._whitening), self._cell_border)
        self._whitened = self._assembled(self._cell_whitened)
        explained = self._whitened.T @ self._whitened
        entries = (places[:, None] * width + places).ravel()
        self._rest = np.bincount(entries, cross[q:, q:].ravel(), width**2).reshape(width, width)
        self._rest -= explained if isinstance(explained, np.ndarray) else explained.toarray()
        inner = self._times_root(self._times_root(self._rest).T)
        inner[np.diag_indices(width)] += 1
        self._factor = np.linalg.cholesky(inner)
        self.log_determinant += 2 * float(np.log(np.diag(self._factor)).sum())

    def solve(self, vectors: Array) -> Array:
        first = self._first
        own = times(self._whitening, first.effects(vectors))
        flat = own.reshape(*own.shape[:-2], -1)
        reduced = self._times_root(vectors[..., first.part.stop :].T - self._whitened.T @ flat.T)
        solved = linalg.cho_solve((self._factor, True), reduced, check_finite=False)
        rest = self._times_root(solved, transpose=False)
        own = times(transposed(self._whitening), own - (self._whitened @ rest).T.reshape(own.shape))
        return np.concatenate([own.reshape(flat.shape), rest.T], axis=-1)

    def conditional_cov(self) -> ConditionalCovariance:
        """The selected inverse, by the formula for the inverse of a partitioned matrix."""
        first, places, whitening = self._first, self._places, self._whitening
        rooted = self._times_root(np.eye(self._width))
        whitened = linalg.solve_triangular(self._factor, rooted, lower=True, check_finite=False)
        rest = whitened.T @ whitened
        regression = product(self._by_cell(transposed(whitening)), self._cell_whitened)
        with_rest, through_rest = self._through(regression, rest)
        q = first.size
        covariance = np.empty((q + len(places), q + len(places), self._data.count))
        covariance[:q, :q] = self._by_cell(gram(whitening) + through_rest)
        covariance[:q, q:], covariance[q:, :q] = -with_rest, -transposed(with_rest)
        covariance[q:, q:] = rest[places[:, None], places]

        own = product(whitening, self._own)
        coupling = self._cell_border - product(self._by_cell(transposed(own)), self._cell_whitened)
        information = [self._own - gram(own) - self._through(coupling, rest)[1]]
        absorbed = whitened @ self._rest
        for factor in self._data.factors[1:]:
            index = factor.effects(np.arange(self._data.effect_count)) - first.part.stop
            columns = absorbed[:, index]
            explained = np.einsum("maj,mbj->abj", columns, columns)
            information.append(self._rest[index[:, None], index] - explained)
        return ConditionalCovariance(covariance, tuple(information))

    def _by_cell(self, matrices: Array) -> Array:
        return matrices.take(self._first.codes, axis=-1)

    def _times_root(self, columns: Array, transpose: bool = True) -> Array:
        """The dense block's root of τ, or its transpose, times (width, ...) columns."""
        result, offset = np.empty(columns.shape), self._first.part.stop
        for factor, root in zip(self._data.factors[1:], self._roots[1:], strict=True):
            rows = slice(factor.part.start - offset, factor.part.stop - offset)
            moved = (root.T if transpose else root) @ columns[rows].reshape(factor.size, -1)
            result[rows] = moved.reshape(result[rows].shape)
        return result

    def _assembled(self, values: Array) -> Array | sparse.csr_array:
        """Cells' (q, Q - q, C) blocks, summed into a matrix shaped like the border."""
        first, count = self._first, self._data.count
        starts = (np.arange(first.size)[:, None] * count + first.first_cells) * len(self._places)
        columns = np.tile(self._places.T.ravel(), first.size)
        entries = values.swapaxes(1, 2).ravel(), columns, np.append(starts, values.size)
        matrix = sparse.csr_array(entries, shape=(first.part.stop, self._width))
        dense = values.size >= _DENSE_FROM * first.part.stop * self._width
        return matrix.toarray() if dense else matrix

    def _through(self, values: Array, matrix: Array) -> tuple[Array, Array]:
        """For B assembled from `values`: each cell's entries of BM, and each level's of BMB'."""
        first, border, result = self._first, self._assembled(values), np.empty(values.shape)
        edges = np.append(first.first_cells, self._data.count)
        length = max(_BLOCK_FLOATS // self._width, 1)
        for start in range(0, first.count, length):
            stop = min(start + length, first.count)
            run = slice(edges[start], edges[stop])
            for a in range(first.size):
                block = border[a * first.count + start : a * first.count + stop] @ matrix
                result[a, :, run] = block[first.codes[run] - start, self._places[:, run]]
        squares = product(result, transposed(values))
        return result, np.add.reduceat(squares, first.first_cells, axis=-1)
