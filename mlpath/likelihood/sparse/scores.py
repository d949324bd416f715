"""Each cluster's scores and leverage. V is block diagonal by cluster, so every sum splits."""

from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters, as_scores
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.scaling import upper_inverse
from mlpath.likelihood.sparse.bias_reduction import ShiftedForms, bias_reduced
from mlpath.likelihood.sparse.cross_products import CrossProducts, fixed_columns
from mlpath.likelihood.sparse.elimination import MultifrontalCholesky
from mlpath.optimise.objective import Leverage
from mlpath.optimise.variances import matrix_root


class ClusterTerms:
    """The rows of w and of V⁻¹w, for the c columns w that `QuadraticForms` defines.

    `basis` makes those columns from [X y], and `effects` are their (n, c) posterior means.
    """

    def __init__(
        self,
        system: RowSystem,
        factor: int,
        data: CrossProducts,
        elimination: MultifrontalCholesky,
        basis: Array,
        effects: Array,
    ) -> None:
        self._data, self._elimination, self._root = data, elimination, basis[:-1, :-1]
        self._rows = Clusters.of(system, factor)
        self._levels = {
            f: self._rows.of_levels(system.codes[f], data.counts[f]) for f in data.spans
        }
        self._designs = [data.random_design(system, k) for k in range(len(system.equations))]
        stacked, picks = fixed_columns(system)
        self._columns = stacked.T @ (picks @ basis)
        errors = self._columns - np.array([design @ effects for design in self._designs])
        self._weighted = np.tensordot(elimination.precision, errors, 1)

    def scores(self, reml: bool) -> Array:
        """Under REML each cluster takes its share of tr(C X'V⁻¹V_a V⁻¹X) too."""
        space, rows = self._elimination.space, self._rows
        squared = self._weighted[..., 0 if reml else -1 :]
        tau, psi = self._traces()
        psi -= rows.sums(np.einsum("knc,lnc->nkl", squared, squared))
        sums = reduce(add, (z.T @ each for z, each in zip(self._designs, squared, strict=True)))
        for factor, levels in self._levels.items():
            own, block = self._data.by_level(sums, factor), space.factors[factor]
            tau[:, block, block] -= levels.sums(np.einsum("ajc,bjc->jab", own, own))
        gamma = reduce(add, map(rows.sums, self._columns, self._weighted[..., -1]))[:, :-1]
        return as_scores(space, tau, psi, -2 * gamma @ upper_inverse(self._root))

    def leverage(self, reduce_bias: bool) -> Leverage:
        products = reduce(add, map(self._rows.products, self._columns[..., :-1], self._weighted))
        own = products[..., :-1]
        if reduce_bias:
            products, own = bias_reduced(products, self._shifted_forms())
        return Leverage(self._root, products[..., -1], own, products[..., :-1].mT)

    def _traces(self) -> tuple[Array, Array]:
        """The slopes of each cluster's log|V| in the entries of τ and of Ψ."""
        space, precision, rows = self._elimination.space, self._elimination.precision, self._rows
        tau = np.zeros((rows.count, *self._elimination.tau.shape))
        fitted_cov = np.zeros((rows.count, *precision.shape))
        for factor, levels, information, fitted in self._elimination.by_node():
            nodes, block = self._levels[factor].take(levels[0]), space.factors[factor]
            tau[:, block, block] += nodes.sums(information)
            fitted_cov += nodes.sums(fitted)
        sizes = np.bincount(rows.codes, minlength=rows.count)[:, None, None]
        return tau, sizes * precision - precision @ fitted_cov @ precision

    def _shifted_forms(self) -> ShiftedForms:
        space, tau = self._elimination.space, self._elimination.tau
        roots, codes = [sparse.eye_array(0)], [np.empty(0, dtype=int)]
        for factor, levels in self._levels.items():
            root = matrix_root(tau[space.factors[factor], space.factors[factor]])
            roots.append(sparse.kron(root, sparse.eye_array(len(levels.codes)), "csr"))
            codes.append(np.tile(levels.codes, len(root)))
        whole = sparse.block_diag(roots, "csr")
        return ShiftedForms(
            [design @ whole for design in self._designs],
            np.linalg.inv(self._elimination.precision),
            self._weighted,
            self._rows,
            Clusters(np.concatenate(codes), self._rows.count),
        )
