"""A system's rows, sorted into cells that share a level of every factor.

Here the Q random coefficients run factor by factor from the one with most levels, and all the
random effects form one vector u. Values on the rows are (K, N); leading axes are kept.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from mlpath.arrays import Array
from mlpath.errors import DataError
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.sparse.tree import MAX_CROSSED_EFFECTS, assembly_tree, check_tree


@dataclass(frozen=True)
class GroupingFactor:
    """A grouping factor that has q > 0 random coefficients, with its J levels renumbered.

    Attributes
    ----------
    position
        Its place among the system's factors.
    span, part
        Its share of the Q coefficients, and of u.
    codes : (C,)
        Each cell's level. These ascend for the first factor, and for all if they are nested.
    labels : (J,)
        Each level's number in the system.
    first_cells : (J,)
        The first cell of each level.
    """

    position: int
    span: slice
    part: slice
    codes: Array
    labels: Array
    first_cells: Array

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def count(self) -> int:
        return len(self.labels)

    def effects(self, vector: Array) -> Array:
        """Its (..., q, J) share of vectors laid out like u."""
        return vector[..., self.part].reshape(*vector.shape[:-1], self.size, self.count)


class SortedRows:
    """The sorted system.

    Attributes
    ----------
    families
        The non-Gaussian equations' families, by equation number.
    gaussian
        The other equations' numbers.
    order, equation_of : (Q,)
        Each coefficient's row in τ, and its equation.
    random : (Q, N)
    places : (Q, C)
        Where in u each cell's effects are.
    sorting : (N,)
        Each row's number in the system.
    edges : (C + 1,)
        The row at which each cell begins, and N.
    nested
        Whether each factor's levels lie within the next one's.
    """

    def __init__(self, system: RowSystem) -> None:
        equations, space = system.equations, system.space
        used, self.nested = _structure(system)
        self.rows = len(equations[0].outcome)
        keys = [system.codes[f] for f in (used if self.nested else used[::-1])]
        sorting, self.edges = _sort_rows(keys, self.rows)
        self.system, self.sorting = system, sorting
        self.count, self.level_counts = len(self.edges) - 1, system.counts
        self.cell_of = np.repeat(np.arange(self.count), np.diff(self.edges))

        self.outcomes = np.array([equation.outcome[sorting] for equation in equations], float)
        self.fixed = [equation.fixed.take(sorting, axis=1) for equation in equations]
        ends = np.cumsum([space.variances, *map(len, self.fixed)]).tolist()
        self.gamma_parts = [slice(*pair) for pair in pairwise(ends)]
        self.space = replace(space, unconstrained=ends[-1] - ends[0])
        self.families = {k: e.family for k, e in enumerate(equations) if not e.family.normal_errors}
        self.gaussian = [k for k, e in enumerate(equations) if e.family.normal_errors]
        self.log_constant = sum(
            family.log_constant(self.outcomes[k]) for k, family in self.families.items()
        )

        columns = [(k, z) for f in used for k, eq in enumerate(equations) for z in eq.random[f]]
        self.equation_of = np.array([k for k, _ in columns], int)
        self.random = np.array([z[sorting] for _, z in columns], float).reshape(-1, self.rows)
        tau_rows = range(len(columns))
        self.order = np.array([row for f in used for row in tau_rows[space.factors[f]]], int)
        self.factors = _factors(system, used, sorting[self.edges[:-1]])
        self.effect_count = sum(factor.size * factor.count for factor in self.factors)
        self.places = np.empty((len(columns), self.count), int)
        for factor in self.factors:
            self.places[factor.span] = factor.effects(np.arange(self.effect_count))[:, factor.codes]
        self._design = self._random_design()
        self._design_transposed = self._design.T

    def fixed_part(self, theta: Array) -> Array:
        """X γ."""
        pairs = zip(self.gamma_parts, self.fixed, strict=True)
        return np.stack([theta[..., part] @ fixed for part, fixed in pairs], axis=-2)

    def random_part(self, effects: Array) -> Array:
        """Z u."""
        return (self._design @ effects.T).T.reshape(*effects.shape[:-1], *self.outcomes.shape)

    def fixed_sums(self, values: Array) -> Array:
        """X' times values on the rows."""
        return np.concatenate([values[..., k, :] @ x.T for k, x in enumerate(self.fixed)], axis=-1)

    def random_sums(self, values: Array) -> Array:
        """Z' times values on the rows."""
        return (self._design_transposed @ values.reshape(*values.shape[:-2], -1).T).T

    def cross_products(self, weights: Array, precision: Array) -> Array:
        """(Q, Q, C): each cell's Z'WZ, from the rows' weights and the errors' inverse Ψ."""
        cross = np.zeros((len(self.order), len(self.order), self.count))
        if self.gaussian:
            pairs = np.ix_(self.equation_of, self.equation_of)
            cross += precision[pairs][..., None] * self.gaussian_products
        for k, a, b in self._weighted_pairs:
            cross[a, b] = cross[b, a] = self._sums(weights[k] * self.random[a] * self.random[b])
        return cross

    def quadratic_forms(self, matrices: Array) -> Array:
        """(K, N): z'Mz for each non-Gaussian row, with M its cell's symmetric (Q, Q) matrix."""
        forms = np.zeros(self.outcomes.shape)
        for k, a, b in self._weighted_pairs:
            entry = matrices[a, b] * (1 if a == b else 2)
            forms[k] += entry[self.cell_of] * self.random[a] * self.random[b]
        return forms

    @cached_property
    def gaussian_products(self) -> Array:
        """(Q, Q, C): each cell's Z'Z over the Gaussian equations' columns, and zero elsewhere."""
        products = np.zeros((len(self.order), len(self.order), self.count))
        columns = np.flatnonzero(np.isin(self.equation_of, self.gaussian))
        for a in columns:
            products[a, columns] = self._sums(self.random[columns] * self.random[a])
        return products

    @cached_property
    def _weighted_pairs(self) -> list[tuple[int, int, int]]:
        """Each non-Gaussian equation with each pair of its coefficients."""
        of = self.equation_of.tolist()
        pairs = ((a, b) for a in range(len(of)) for b in range(a + 1) if of[a] == of[b])
        return [(of[a], a, b) for a, b in pairs if of[a] in self.families]

    def _sums(self, values: Array) -> Array:
        if self.count == self.rows:
            return values
        return np.add.reduceat(values, self.edges[:-1], axis=-1)

    def _random_design(self) -> sparse.csr_array:
        rows = self.equation_of[:, None] * self.rows + np.arange(self.rows)
        columns = self.places.take(self.cell_of, axis=1)
        entries = self.random.ravel(), (rows.ravel(), columns.ravel())
        return sparse.csr_array(entries, shape=(self.outcomes.size, self.effect_count))


def _structure(system: RowSystem) -> tuple[list[int], bool]:
    """The factors with random coefficients, in the order of elimination, and whether they nest."""
    sizes = system.space.sizes
    tree = assembly_tree(system.codes, system.counts, sizes)
    used = [tree_level.factor for tree_level in tree]
    nested = all(
        len(node) == tree_level.nodes
        for tree_level in tree
        for node, _ in tree_level.members.values()
    )
    if not nested:
        check_tree(tree, sizes)
        effects = sum(sizes[f] * system.counts[f] for f in used[1:])
        if effects > MAX_CROSSED_EFFECTS:
            raise DataError(
                "With a non-Gaussian equation and factors that are not all nested, those beside "
                f"the largest may have {MAX_CROSSED_EFFECTS:,} random effects (levels times random "
                f"coefficients), and these have {effects:,}. Drop a factor or some coefficients."
            )
    return used, nested


def _sort_rows(codes: list[Array], rows: int) -> tuple[Array, Array]:
    """The rows in order of the last factor, then the one before, and the cells' edges."""
    sorting = np.lexsort(codes) if codes else np.arange(rows)
    changes = np.zeros(rows - 1, bool)
    for factor_codes in codes:
        changes |= np.diff(factor_codes[sorting]) != 0
    return sorting, np.concatenate([[0], np.flatnonzero(changes) + 1, [rows]])


def _factors(system: RowSystem, used: list[int], first_rows: Array) -> list[GroupingFactor]:
    factors, span, part = [], slice(0, 0), slice(0, 0)
    for f in used:
        codes, size = system.codes[f][first_rows], system.space.sizes[f]
        first_cells = np.sort(np.unique(codes, return_index=True)[1])
        labels = codes[first_cells]
        span = slice(span.stop, span.stop + size)
        part = slice(part.stop, part.stop + size * len(labels))
        factors.append(
            GroupingFactor(f, span, part, np.argsort(labels)[codes], labels, first_cells)
        )
    return factors
