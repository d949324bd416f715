"""Adaptive Gauss-Hermite quadrature, as a correction to Laplace's approximation.

Laplace replaces each row's log-probability by its second-order expansion at the mode. The true
likelihood is Laplace's times the mean of exp(Σ remainders) under the normal posterior N(mode, Σ).
Gaussian rows have no remainder, so their coefficients need no nodes. In a cell the effects are
mode + Bζ with BB' = Σ and B lower triangular, outermost factor first, so that cells of one outer
level share its part of ζ and the sum over nodes can be taken factor by factor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse, special

from mlpath.arrays import Array
from mlpath.likelihood.batched import apply, eliminate, inverse_root, product, transposed
from mlpath.likelihood.generalized.integrals import Integral
from mlpath.likelihood.generalized.modes import Mode

# Added to Σ's diagonal, so that its root has a derivative at a singular τ too.
_RIDGE = 1e-10
_ROW_BLOCK_FLOATS = 16_000
_CELL_BLOCK_FLOATS = 120_000


@dataclass(frozen=True)
class Correction:
    """What one integral of D dimensions adds to Laplace's deviance.

    Attributes
    ----------
    deviance
        Its total.
    eta_slopes : (K, N)
        Its slopes in the linear predictors at the mode, with Σ held fixed.
    covariance_slopes : (Q, Q, C)
        Its slopes in each cell's Σ.
    """

    deviance: float
    eta_slopes: Array
    covariance_slopes: Array


@cache
def hermite_grid(nodes: int, dimensions: int) -> tuple[Array, Array]:
    """(D, G) points and (G,) log weights for a standard normal; the last dimension runs fastest."""
    points, weights = special.roots_hermitenorm(nodes)
    index = np.indices((nodes,) * dimensions).reshape(dimensions, nodes**dimensions)
    return points[index], np.log(weights / weights.sum())[index].sum(axis=0)


class Quadrature:
    """One integral's grid, placed at a mode with each cell's (Q, Q, C) Σ."""

    def __init__(self, integral: Integral, nodes: int, mode: Mode, covariance: Array) -> None:
        self._integral, self._nodes, self._mode = integral, nodes, mode
        self._data, self._covariance = mode.model.data, covariance
        coefficients = integral.coefficients
        self._points = hermite_grid(nodes, len(coefficients))[0]
        self._block = np.ix_(coefficients, coefficients)
        own = covariance[self._block] + _RIDGE * np.eye(len(coefficients))[..., None]
        self._root = transposed(eliminate(own, np.zeros(own.shape[1:])))
        self._inverse = inverse_root(own)[0]

    def deviances(self) -> Array:
        """What each level of the outermost factor adds to Laplace's deviance."""
        return np.concatenate([self._integrate(run)[0] for run in self._runs()])

    def correction(self) -> Correction:
        """The correction to the deviance, and its gradient by reverse differentiation."""
        mode, data, deviance = self._mode, self._data, 0.0
        eta_slopes, root_slopes = np.zeros(mode.eta.shape), np.zeros(self._root.shape)
        for run in self._runs():
            deviances, shares = self._integrate(run)
            deviance += deviances.sum()
            for k, rows, columns, shifts in self._shifts(run):
                cell_of = data.cell_of[rows]
                outcome, eta = data.outcomes[k, rows, None], mode.eta[k, rows, None]
                slopes = data.families[k].score(outcome, eta + shifts)
                slopes -= mode.scores[k, rows, None]
                slopes += mode.weights[k, rows, None] * shifts
                row_shares = shares.take(cell_of - run.start, axis=0)
                slopes *= row_shares
                squares = np.einsum("ng,ng,ng->n", row_shares, shifts, shifts)
                eta_slopes[k, rows] = slopes @ np.ones(slopes.shape[1])
                eta_slopes[k, rows] += mode.weight_slopes[k, rows] * squares / 2
                touched, starts = self._touched(rows)
                outer = columns[:, None] * (self._points @ slopes.T)
                root_slopes[..., touched] += np.add.reduceat(outer, starts, axis=-1)
        return Correction(deviance, -2 * eta_slopes, -2 * self._through_root(root_slopes))

    def moment_changes(self) -> tuple[Array, Array]:
        """What to add to each cell's mode (Q, C) and Σ (Q, Q, C) to get its posterior moments."""
        points = self._points
        mean, excess = np.empty(self._root.shape[1:]), np.empty(self._root.shape)
        for run in self._runs():
            shares = self._integrate(run)[1].T
            mean[:, run], excess[..., run] = points @ shares, (points[:, None] * points) @ shares
        excess -= mean[:, None] * mean + np.eye(len(points))[..., None]
        loadings = product(self._inverse, self._covariance[self._integral.coefficients])
        change = product(transposed(loadings), product(excess, loadings))
        return apply(transposed(loadings), mean), change

    def _runs(self) -> Iterator[slice]:
        """Runs of cells that hold whole levels of the outermost factor."""
        firsts = self._data.factors[-1].first_cells
        run_of = firsts * self._points.shape[1] // _CELL_BLOCK_FLOATS
        edges = [*firsts[np.diff(run_of, prepend=-1) > 0].tolist(), self._data.count]
        return (slice(*pair) for pair in pairwise(edges))

    def _shifts(self, run: slice) -> Iterator[tuple[int, slice, Array, Array]]:
        """For blocks of n rows: the equation, rows, (D, n) columns and (n, G) changes in η."""
        data, coefficients = self._data, self._integral.coefficients
        first, last = data.edges[run.start], data.edges[run.stop]
        length = max(_ROW_BLOCK_FLOATS // self._points.shape[1], 8)
        for k in self._integral.equations:
            present = (data.equation_of[coefficients] == k)[:, None]
            for start in range(first, last, length):
                rows = slice(start, min(start + length, last))
                columns = data.random[coefficients, rows] * present
                roots = self._root.take(data.cell_of[rows], axis=-1)
                yield k, rows, columns, np.dot(apply(transposed(roots), columns).T, self._points)

    def _touched(self, rows: slice) -> tuple[slice, Array]:
        """The cells that some rows fall in, and where among those rows each begins."""
        cell_of = self._data.cell_of[rows]
        touched = slice(cell_of[0], cell_of[-1] + 1)
        return touched, np.maximum(self._data.edges[touched] - rows.start, 0)

    def _remainders(self, run: slice) -> Array:
        """(cells, G): the sum of each cell's remainders at each node."""
        mode, data = self._mode, self._data
        sums = np.zeros((run.stop - run.start, self._points.shape[1]))
        for k, rows, _, shifts in self._shifts(run):
            outcome, eta = data.outcomes[k, rows, None], mode.eta[k, rows, None]
            remainders = data.families[k].log_kernel(outcome, eta + shifts)
            remainders -= mode.log_kernels[k, rows, None]
            remainders -= shifts * (
                mode.scores[k, rows, None] - mode.weights[k, rows, None] / 2 * shifts
            )
            touched, starts = self._touched(rows)
            within = slice(touched.start - run.start, touched.stop - run.start)
            sums[within] += _run_sums(remainders, starts)
        return sums

    def _integrate(self, run: slice) -> tuple[Array, Array]:
        """The outermost levels' deviances, and each cell's (cells, G) posterior over the nodes."""
        logs, firsts, stages = self._remainders(run), np.arange(run.start, run.stop), []
        for factor, dimensions in zip(self._data.factors, self._integral.dimensions, strict=True):
            levels = factor.codes[firsts] - factor.codes[run.start]
            starts = np.flatnonzero(np.diff(levels, prepend=-1))
            if len(starts) < len(firsts):
                logs, firsts = _run_sums(logs, starts), firsts[starts]
            log_weights = hermite_grid(self._nodes, dimensions)[1]
            logs = logs.reshape(len(logs), -1, len(log_weights)) + log_weights
            peaks = logs.max(axis=-1, keepdims=True)
            terms = np.exp(logs - peaks)
            totals = terms @ np.ones((len(log_weights), 1))
            stages.append((terms / totals, levels))
            logs = (peaks + np.log(totals))[..., 0]
        shares = np.ones(logs.shape)
        for given_outer, levels in reversed(stages):
            shares = (shares[..., None] * given_outer).reshape(len(shares), -1)[levels]
        return -2 * logs[:, 0], shares

    def _through_root(self, root_slopes: Array) -> Array:
        """Slopes in each cell's Σ from those in its root: Cholesky's reverse-mode derivative."""
        size = len(root_slopes)
        lower = (np.tri(size) - np.eye(size) / 2)[..., None]
        inner = product(transposed(self._root), root_slopes) * lower
        half = product(transposed(self._inverse), product(inner, self._inverse)) / 2
        slopes = np.zeros(self._covariance.shape)
        slopes[self._block] = half + transposed(half)
        return slopes


def _run_sums(values: Array, starts: Array) -> Array:
    """Sum consecutive rows. `np.add.reduceat` does the same, but slowly when the runs are short."""
    count = len(values)
    adder = sparse.csr_array((np.ones(count), np.arange(count), np.append(starts, count)))
    return adder @ values
