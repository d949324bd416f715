"""The quadratic forms in X and y that enter the deviance's first and second derivatives."""

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.sparse.cross_products import CrossProducts
from mlpath.likelihood.sparse.elimination import MultifrontalCholesky

# Columns are solved for together only while the right sides stay about this small.
_SOLVE_FLOATS = 60_000


class QuadraticForms:
    """Forms in V⁻¹w for c columns w: X made orthonormal under V⁻¹, and last y - Xγ.

    Attributes
    ----------
    effects : (n, c)
        The posterior mean of the random effects, were the column the outcome.
    first_order : (v, c, c)
        w'V⁻¹ V_a V⁻¹w for each variance parameter a.
    """

    def __init__(
        self,
        data: CrossProducts,
        elimination: MultifrontalCholesky,
        effects: Array,
        scaling: Array,
        changes: tuple[Array, Array],
    ) -> None:
        self._data, self._elimination, self.effects = data, elimination, effects
        self._tau_changes, psi_changes = changes
        space, precision = elimination.space, elimination.precision
        self._ze, self._ee = data.residual_products(effects, scaling)
        # Z'V⁻¹w
        self._scores = data.weighted(precision, self._ze)
        self._zz = data.weighted_zz(precision)
        self._psi_changes = psi_changes[space.error_part]
        self._error_weights = precision @ self._psi_changes @ precision
        size, columns = sum(space.sizes), len(scaling)
        products = np.zeros((size, size, columns, columns))
        for factor in data.spans:
            scores, rows = data.by_level(self._scores, factor), space.factors[factor]
            products[rows, rows] = scores.mT[:, None] @ scores
        self.first_order = np.concatenate(
            [
                _contracted(self._tau_changes[space.tau_part], products),
                _contracted(self._error_weights, self._ee),
            ]
        )

    def second_order(self, columns: range) -> Array:
        """(v, v): the sum over these columns of w'V⁻¹ V_a V⁻¹ V_b V⁻¹w."""
        variances = len(self.first_order)
        together = max(1, _SOLVE_FLOATS // max(1, len(self.effects) * variances))
        total = np.zeros((variances, variances))
        for start in columns[::together]:
            total += self._second_order(slice(start, min(start + together, columns.stop)))
        return total

    def second_order_along(self, change: Array) -> Array:
        """(p, p): X'V⁻¹ V_r V⁻¹ V_r V⁻¹X, where V_r is what one change in θ does to V."""
        data, space, precision = self._data, self._elimination.space, self._elimination.precision
        tau, psi, scores = space.tau(change), space.psi_change(change), self._scores[:, :-1]
        shifts = np.empty(scores.shape)
        for factor in data.spans:
            rows = space.factors[factor]
            own = data.by_level(scores, factor)
            data.by_level(shifts, factor)[:] = np.tensordot(tau[rows, rows], own, 1)
        weight = precision @ psi @ precision
        through_errors = data.weighted(weight, self._ze[:, :, :-1])
        sides = self._zz @ shifts + through_errors
        forms = shifts.T @ sides + through_errors.T @ shifts
        forms += np.tensordot(weight @ psi @ precision, self._ee[:, :, :-1, :-1], 2)
        whitened = self._elimination.whiten(sides)
        return forms - whitened.T @ whitened

    def _second_order(self, columns: slice) -> Array:
        """With x_a = V_a V⁻¹w, this is x_a'Ω x_b less what the random effects explain."""
        data, space, precision = self._data, self._elimination.space, self._elimination.precision
        scores, variances = self._scores[:, columns], space.variances
        tau_part, error_part = space.tau_part, space.error_part
        stacked, apart = (scores.size, variances), (len(scores), scores.shape[1] * variances)
        # For an entry of τ, x_a is Z times these.
        shifts = np.empty((*scores.shape, variances))
        for factor in data.spans:
            rows, size = space.factors[factor], space.sizes[factor]
            own = data.by_level(scores, factor).reshape(size, -1).T
            target = data.by_level(shifts, factor).reshape(size, len(own), variances)
            np.matmul(own, self._tau_changes[:, rows, rows].T.copy(), out=target)
        # Z'Ω x_a
        sides = self._zz @ shifts.reshape(apart)
        for a, weight in enumerate(self._error_weights, error_part.start):
            sides[:, a::variances] = data.weighted(weight, self._ze[:, :, columns])
        forms = shifts.reshape(stacked).T @ sides.reshape(stacked)
        forms[error_part, tau_part] = forms[tau_part, error_part].T
        errors = np.trace(self._ee[:, :, columns, columns], axis1=2, axis2=3)
        forms[error_part, error_part] = np.einsum(
            "akl,blk->ab", self._error_weights, self._psi_changes @ precision @ errors
        )
        whitened = self._elimination.whiten(sides).reshape(stacked)
        return forms - whitened.T @ whitened


def _contracted(weights: Array, products: Array) -> Array:
    """(v, a, a) with (a, a, c, c)."""
    pairs, columns = len(products) ** 2, products.shape[2]
    flat = weights.reshape(len(weights), pairs) @ products.reshape(pairs, columns**2)
    return flat.reshape(len(weights), columns, columns)
