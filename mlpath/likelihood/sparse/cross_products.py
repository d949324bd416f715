"""The sufficient statistics Z'Z, Z'W and W'W, from one pass over the rows.

Z has a column for each random effect, and W is X with y as its last column. Z_k and W_k are their
rows for equation k. Products are kept apart by equation, so that any Ψ⁻¹ can weight them.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy.sparse import csr_array

from mlpath.arrays import Array
from mlpath.likelihood.rows import RowSystem

# Past this many rows, a sparse product waits on memory unless each level's rows lie together.
_CACHED_ROWS = 50_000


class CrossProducts:
    """The blocks of the mixed model equations, for n random effects and c = p + 1 columns of W.

    Attributes
    ----------
    spans
        The effects of each factor in `order`, by coefficient and then by level.
    owners : (Q,)
        The equation of each row of τ.
    equations : (n,)
        The equation of each effect.
    zz : sparse (n, n)
        The product of any two of Z's columns, as if they were in one equation.
    zw : (K, n, c)
        Likewise, that of any column of Z with W_k.
    ww : (K, K, c, c)
        W_k'W_l.
    """

    def __init__(self, system: RowSystem, order: Sequence[int]) -> None:
        space = system.space
        self.individuals = len(system.equations[0].outcome)
        self.counts = system.counts
        widths = [[len(e.random[f]) for e in system.equations] for f in range(len(space.sizes))]
        self.owners = np.repeat(np.tile(np.arange(space.equations), len(widths)), np.ravel(widths))
        self.spans: dict[int, slice] = {}
        self.equations = np.empty(0, dtype=int)
        for factor in order:
            owners = np.repeat(self.owners[space.factors[factor]], system.counts[factor])
            self.spans[factor] = slice(len(self.equations), len(self.equations) + len(owners))
            self.equations = np.append(self.equations, owners)
        designs = [self.random_design(system, k) for k in range(space.equations)]
        self.zw, self.ww = _fixed_products(system, reduce(add, designs))
        if order and self.individuals > _CACHED_ROWS:
            rows = np.argsort(system.codes[order[0]])
            designs = [design[rows] for design in designs]
        columns = reduce(add, designs).T.tocsr()
        self._zz_by_equation = [columns @ design for design in designs]
        self.zz = reduce(add, self._zz_by_equation).sorted_indices()

    def by_level(self, effects: Array, factor: int) -> Array:
        """A view of one factor's part of (n, ...) as (q, J, ...)."""
        part = effects[self.spans.get(factor, slice(0))]
        return part.reshape(len(part) // self.counts[factor], self.counts[factor], *part.shape[1:])

    def with_fitted(self, effects: Array) -> Array:
        """(K, n, c): the product of any column of Z with Z_k U, for effects U."""
        parts = [part @ effects for part in self._zz_by_equation]
        return np.stack(parts) if len(parts) > 1 else parts[0][None]

    def weighted_zz(self, precision: Array) -> csr_array:
        """Z'ΩZ."""
        zz = self.zz
        weights = precision.take(self._equation_pairs) if len(precision) > 1 else precision[0]
        return csr_array((zz.data * weights, zz.indices, zz.indptr), shape=zz.shape)

    def weighted(self, precision: Array, products: Array) -> Array:
        """Z'ΩE as (n, c), from (K, n, c) products with each E_k."""
        return np.einsum("kn,knc->nc", precision.take(self.equations, axis=1), products)

    def residual_products(self, effects: Array, scaling: Array) -> tuple[Array, Array]:
        """Z'E_k and E_k'E_l, laid out as `zw` and `ww`, for the residuals E = W scaling − Z U."""
        zw = self.zw @ scaling
        ze = zw - self.with_fitted(effects)
        owned = self.equations == np.arange(len(zw))[:, None]
        apart = effects * owned[:, :, None]
        ee = scaling.T @ self.ww @ scaling - apart.mT[:, None] @ ze - zw.mT[:, None] @ apart
        return ze, ee

    @cached_property
    def _equation_pairs(self) -> Array:
        """For each entry of `zz`, the place in a (K, K) matrix of its two effects' equations."""
        rows = np.repeat(self.equations, np.diff(self.zz.indptr))
        return rows * len(self.zw) + self.equations.take(self.zz.indices)

    def random_design(self, system: RowSystem, equation: int) -> csr_array:
        """Z_k."""
        owned = np.flatnonzero(self.owners == equation)
        values = np.empty((self.individuals, len(owned)))
        index_type = np.int32 if max(values.size, len(self.equations)) < 2**31 else np.int64
        effects = np.empty(values.shape, dtype=index_type)
        place = 0
        for factor, span in self.spans.items():
            rows = np.flatnonzero(self.owners[system.space.factors[factor]] == equation)
            for row, column in zip(rows, system.equations[equation].random[factor], strict=True):
                values[:, place] = column
                effects[:, place] = system.codes[factor]
                effects[:, place] += span.start + row * system.counts[factor]
                place += 1
        starts = np.arange(self.individuals + 1, dtype=index_type) * len(owned)
        shape = (self.individuals, len(self.equations))
        return csr_array((values.ravel(), effects.ravel(), starts), shape=shape)


def _fixed_products(system: RowSystem, random: csr_array) -> tuple[Array, Array]:
    """`zw` and `ww`."""
    stacked, picks = fixed_columns(system)
    zw = random.T @ stacked.T @ picks
    return zw, picks.mT[:, None] @ (stacked @ stacked.T) @ picks


def fixed_columns(system: RowSystem) -> tuple[Array, Array]:
    """All predictors and outcomes as (n, N), and the (K, n, c) weights that make each W_k."""
    equations = system.equations
    stacked = np.vstack([*(e.fixed for e in equations), *(e.outcome for e in equations)])
    owners = np.repeat(np.arange(len(equations)), [len(e.fixed) for e in equations])
    p = len(owners)
    picks = np.zeros((len(equations), len(stacked), p + 1))
    picks[owners, np.arange(p), np.arange(p)] = 1
    picks[:, p:, p] = np.eye(len(equations))
    if system.restriction is not None:
        picks = picks @ system.restriction.columns
    return stacked, picks
