"""Regressions with no random effects, by iteratively reweighted least squares on the rows.

Newton's method fits one regression for each block of rows, all blocks at once. A coefficient that
runs off to infinity takes its rows' weights to zero, so it ends as one that the data do not
determine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from mlpath.arrays import Array
from mlpath.families import Family
from mlpath.likelihood import batched
from mlpath.likelihood.scaling import triangular_root

_STEPS, _HALVINGS = 100, 60
# A fit has converged when no row's linear predictor moves by more than this.
_STILL = 1e-7
# The share of a block's information below which a direction counts as having none.
_UNINFORMED = 1e-11


@dataclass(frozen=True)
class Response:
    """An outcome on N rows, with its family and, if Gaussian, each row's precision."""

    family: Family
    values: Array
    precision: Array

    def at(self, rows: Array) -> "Response":
        return Response(self.family, self.values[rows], self.precision[rows])

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Each row's score and weight."""
        score, weight, _ = self.family.derivatives(self.values, eta)
        return self.precision * score, self.precision * weight


@dataclass(frozen=True)
class Regressions:
    """The fits of B blocks of rows on p columns.

    Attributes
    ----------
    estimate : (p, B)
        NaN where the data give no unique finite value.
    unit_cov : (p, p, B)
        The covariance for a dispersion of 1.
    influence : (p, N)
        Each row's part in the error of its block's estimates.
    squares
        Pearson's sum of squares over all blocks.
    rank
        The number of coefficients that all blocks determine, without any absorbed intercepts.
    """

    estimate: Array
    unit_cov: Array
    influence: Array
    squares: float
    rank: int


def regress(
    response: Response, columns: Array, blocks: Array, count: int, absorbed: Array | None = None
) -> Regressions:
    """Fit (p, N) columns in each of `count` blocks, with an intercept for each `absorbed` code."""
    whitened, root, inverse, scales = _whiten(columns, absorbed)
    eta, coefficients = np.zeros(len(blocks)), np.zeros((len(columns), count))
    moving, rows = np.ones(count, dtype=bool), np.arange(len(blocks))
    linear = response.family.normal_errors
    for _ in range(1 if linear else _STEPS):
        own, codes = response.at(rows), blocks[rows]
        intercepts = None if absorbed is None else absorbed[rows]
        step = _Step(own, whitened[:, rows], eta[rows], codes, count, intercepts)
        change, moves = step.changes()
        lengths = np.ones(count) if linear else _lengths(own, eta[rows], moves, codes, count)
        eta[rows] += moves * lengths[codes]
        coefficients += change * lengths
        moving = np.bincount(codes, np.abs(moves) > _STILL, count) * (not linear) > 0
        if not len(rows := rows[moving[codes]]):
            break

    final = _Step(response, whitened, eta, blocks, count, absorbed)
    # A coefficient is estimable if the fit would return it whatever the others are.
    returned = np.einsum("abj,bc->acj", batched.product(final.inverse, final.cross), root)
    missed = np.abs(np.tensordot(inverse, returned, 1) - np.eye(len(root))[..., None])
    estimable = (missed.max(axis=1, initial=0) < 1e-4) & ~moving
    to_data = inverse / scales[:, None]
    return Regressions(
        estimate=np.where(estimable, to_data @ coefficients, np.nan),
        unit_cov=batched.congruent(to_data, final.inverse),
        influence=to_data @ final.influence(),
        squares=float(np.sum(final.score**2 / np.maximum(final.weight, 1e-300))),
        rank=final.rank,
    )


def _whiten(columns: Array, absorbed: Array | None) -> tuple[Array, Array, Array, Array]:
    """Orthogonal columns Q of unit mean square, R, its pseudo-inverse, and the columns' scales.

    The columns, less any absorbed means and over their scales, are R'Q.
    """
    sizes = np.linalg.norm(columns, axis=1)
    if absorbed is not None:
        columns = columns - _means(columns, np.ones(len(absorbed)), absorbed)
    scales = np.linalg.norm(columns, axis=1)
    scales[scales <= 1e-12 * sizes] = np.inf
    scaled, rows = columns / scales[:, None], np.sqrt(max(columns.shape[1], 1))
    root = triangular_root(scaled.copy()) / rows
    inverse = np.linalg.pinv(root, rcond=1e-11)
    return inverse.T @ scaled, root, inverse, scales


class _Step:
    """The weighted least squares problem that approximates each block's at some η."""

    def __init__(
        self,
        response: Response,
        columns: Array,
        eta: Array,
        blocks: Array,
        count: int,
        absorbed: Array | None,
    ) -> None:
        self.score, self.weight = response.derivatives(eta)
        self._blocks, self._count, self._absorbed = blocks, count, absorbed
        if absorbed is not None:
            columns = columns - _means(columns, self.weight, absorbed)
        self._columns, weighted = columns, columns * self.weight
        if count == 1:
            self.cross = (weighted @ columns.T)[..., None]
        else:
            self.cross = np.array([_sums(columns, blocks, count, each) for each in weighted])
        sizes = np.bincount(blocks, response.precision, count)
        root, diagonal = batched.inverse_root(
            self.cross, _UNINFORMED * (np.trace(self.cross) + sizes)
        )
        self.inverse, self.rank = batched.gram(root), int(np.count_nonzero(diagonal))
        self._precision = response.precision

    def changes(self) -> tuple[Array, Array]:
        """Newton's step in the (p, B) coefficients, and in each row's η."""
        slopes = _sums(self._columns, self._blocks, self._count, self.score)
        change = batched.apply(self.inverse, slopes)
        moves = np.einsum("pn,pn->n", change[:, self._blocks], self._columns)
        if (codes := self._absorbed) is not None:
            weights, least = (np.bincount(codes, each) for each in (self.weight, self._precision))
            weights[weights <= _UNINFORMED * least] = np.inf
            moves += (np.bincount(codes, self.score) / weights)[codes]
        return change, moves

    def influence(self) -> Array:
        scores = self._columns * self.score
        if self._count == 1:
            return self.inverse[..., 0] @ scores
        return np.array([np.sum(row[:, self._blocks] * scores, axis=0) for row in self.inverse])


def _lengths(response: Response, eta: Array, moves: Array, blocks: Array, count: int) -> Array:
    """Step halving: each block's step length at which its likelihood does not fall."""
    family, lengths = response.family, np.ones(count)
    before = np.bincount(blocks, family.log_kernel(response.values, eta), count)
    for _ in range(_HALVINGS):
        after = family.log_kernel(response.values, eta + moves * lengths[blocks])
        worse = np.bincount(blocks, after, count) < before - 1e-10 * (1 + np.abs(before))
        if not worse.any():
            break
        lengths[worse] /= 2
    return lengths


def _sums(columns: Array, codes: Array, count: int, weights: Array) -> Array:
    """The (p, count) weighted sums of (p, N) columns."""
    members = sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (count, len(codes)))
    return (members @ columns.T).T


def _means(columns: Array, weights: Array, codes: Array) -> Array:
    """Each row's group means."""
    totals = np.maximum(np.bincount(codes, weights), 1e-300)
    return (_sums(columns, codes, len(totals), weights) / totals)[:, codes]


def clustered_variance(influence: Array, factors: Sequence[Array]) -> Array:
    """Cluster-robust variances from (p, N) influences; rows that share a level may covary.

    Crossed factors give Cameron, Gelbach and Miller's multiway estimator. That can be negative, so
    no single factor's is allowed to exceed it. Each term has the factor G / (G - 1).
    """

    def one_way(crossed: Sequence[Array]) -> Array:
        cells = np.zeros(influence.shape[1], dtype=np.intp)
        for codes in crossed:
            cells = pd.factorize(cells * (codes.max(initial=0) + 1) + codes)[0]
        count = cells.max(initial=0) + 1
        squares = np.sum(_sums(influence, cells, count, np.ones(len(cells))) ** 2, axis=1)
        return squares * (count / (count - 1) if count > 1 else np.nan)

    terms = [list(map(one_way, combinations(factors, n + 1))) for n in range(len(factors))]
    multiway = sum((-1) ** n * np.sum(each, axis=0) for n, each in enumerate(terms))
    return np.maximum(multiway, np.max(terms[0], axis=0))
