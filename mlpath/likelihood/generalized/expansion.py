"""The linear mixed model that stands in for the true one at one θ.

Each row's log-probability is replaced by a quadratic in its linear predictor, which makes the
random effects' posterior normal. Laplace's approximation and expectation propagation differ only
in the quadratics that they choose.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters, as_scores
from mlpath.likelihood.generalized.curvature import ConditionalCovariance, MixedModelEquations
from mlpath.likelihood.generalized.modes import Mode
from mlpath.likelihood.generalized.sorted_rows import Factor
from mlpath.optimise.objective import Posterior


class Expansion(ABC):
    """An approximate deviance, with the normal posterior that it rests on.

    Attributes
    ----------
    noise
        How far the deviance can be out of step with its gradient.
    step
        The step that suits differences of the gradient, in standard errors.
    resolved
        False if the approximation can tell that it has broken down.
    """

    step: float
    resolved = True

    def __init__(self, mode: Mode, curvature: MixedModelEquations) -> None:
        self.mode, self.curvature = mode, curvature
        self.cells, self.theta = mode.model.cells, mode.model.theta
        self.deviance = mode.deviance + curvature.log_determinant
        # What error the modes have left reaches the deviance through the weights.
        self.noise = mode.noise + 1e-12 * self.cells.effect_count

    @abstractmethod
    def at(self, theta: Array) -> "Expansion":
        """The same approximation at another θ, found by starting from this one."""

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """On the variance scale, where it stays informative at a singular τ."""

    @abstractmethod
    def scores(self, clusters: Clusters) -> Array:
        """(M, n): each cluster's part of the log-likelihood's gradient, from the rows' clusters."""

    @cached_property
    def sensitivity(self) -> ConditionalCovariance:
        return self.curvature.sensitivity()

    def uncertainty(self, factor: Factor) -> float:
        """The sum of the squared entries of a factor's groups' posterior covariances."""
        span, cells = factor.span, factor.first_cells
        return float(np.sum(self.sensitivity.covariance[span, span, cells] ** 2))

    def spread(self, changes: Array) -> Array:
        """(m, K, N): the changes in η that pull on the mode as m changes in θ do."""
        cells, space = self.cells, self.cells.space
        taus = space.tau(changes)[:, cells.order[:, None], cells.order]
        effects = np.empty((len(changes), cells.effect_count))
        for factor in cells.factors:
            pulled = taus[:, factor.span, factor.span] @ factor.effects(self._dual)
            effects[:, factor.part] = pulled.reshape(len(changes), -1)
        spread = cells.fixed_part(changes) + cells.random_part(effects)
        if space.errors:
            spread += space.psi_change(changes) @ self._scores
        return spread

    def collect(self, values: Array, pull: Array | float = 0.0) -> Array:
        """The transpose of `spread`: values on the rows, and a `pull` on u, as slopes in θ."""
        cells, sums = self.cells, self.cells.random_sums(values) + pull
        taus = [factor.effects(sums) @ factor.effects(self._dual).T for factor in cells.factors]
        variances = self._as_slopes(taus, values @ self._scores.T)
        return np.concatenate([variances, cells.fixed_sums(values)], axis=-1)

    def absorbed(self, values: Array) -> Array:
        """(I - WZΣZ') times values on the rows: what is left once the mode has responded."""
        response = self.curvature.solve(self.cells.random_sums(values))
        return values - self.mode.model.weigh(self.mode.weights, self.cells.random_part(response))

    def through_mode(self, slopes: Array) -> Array:
        """Slopes in θ of a function of the mode, from its slopes in u."""
        return self.collect(self._response(slopes), slopes)

    def scores_through_mode(self, slopes: Array, clusters: Clusters) -> Array:
        """What that function, as a term of the deviance, adds to each cluster's scores."""
        values = self._response(slopes)
        return self._by_cluster(clusters, values, values, slopes, None)

    def posteriors(self) -> tuple[Posterior, ...]:
        cells, (shift, covariance) = self.cells, self._cell_moments()
        posteriors = [Posterior(np.zeros((0, n)), np.zeros((0, 0, n))) for n in cells.level_counts]
        for factor in cells.factors:
            levels, span = np.argsort(factor.labels), factor.span
            firsts = factor.first_cells[levels]
            mean = factor.effects(self.mode.effects)[:, levels] + shift[span, firsts]
            posteriors[factor.position] = Posterior(mean, covariance[span, span, firsts])
        return tuple(posteriors)

    def _cell_moments(self) -> tuple[Array, Array]:
        """Each cell's (Q, C) posterior mean less the mode, and its (Q, Q, C) covariance."""
        covariance = self.sensitivity.covariance
        return np.zeros(covariance.shape[1:]), covariance

    def _slopes(self, sensitivity: ConditionalCovariance, moving: Array) -> tuple[Array, Array]:
        """The slopes in θ and in the offsets, given those in η of terms that move with the mode."""
        cells, values = self.cells, self.absorbed(moving) - self._scores
        gradient = self.collect(values)
        gradient[cells.space.variances :] -= cells.fixed_sums(self._scores)
        gradient[: cells.space.variances] += self._traces(sensitivity)
        return gradient, values - self._scores

    def _cluster_scores(
        self, clusters: Clusters, sensitivity: ConditionalCovariance, offset_slopes: Array
    ) -> Array:
        """The scores that go with `_slopes`."""
        values = offset_slopes + self._scores
        return self._by_cluster(clusters, offset_slopes, values, 0.0, sensitivity)

    def _by_cluster(
        self,
        clusters: Clusters,
        offset_slopes: Array,
        values: Array,
        pull: Array | float,
        sensitivity: ConditionalCovariance | None,
    ) -> Array:
        """The terms of `collect` and of any `_traces`, summed within clusters as scores."""
        cells, rows = self.cells, clusters.take(self.cells.sorting)
        of_cells, sums = rows.take(cells.edges[:-1]), cells.random_sums(values) + pull
        tau = np.zeros((rows.count, len(cells.order), len(cells.order)))
        for depth, factor in enumerate(cells.factors):
            slopes = factor.effects(sums)[:, None] * factor.effects(self._dual)
            if sensitivity is not None:
                slopes += sensitivity.information[depth]
            block = cells.space.factors[factor.position]
            tau[:, block, block] = of_cells.take(factor.first_cells).sums(slopes.transpose(2, 0, 1))

        psi, precision = rows.products(values.T, self._scores.T), self.mode.model.precision
        if sensitivity is not None and cells.gaussian:
            products = (sensitivity.covariance * cells.gaussian_products).transpose(2, 0, 1)
            columns, sizes = precision[cells.equation_of], of_cells.sums(np.diff(cells.edges))
            psi += sizes[:, None, None] * precision - columns.T @ of_cells.sums(products) @ columns

        gammas = [rows.sums(x.T, each) for x, each in zip(cells.fixed, offset_slopes, strict=True)]
        return as_scores(cells.space, tau, psi, np.hstack(gammas))

    def _response(self, slopes: Array) -> Array:
        """A function's slopes in the offsets, from its slopes in the mode."""
        response = self.cells.random_part(self.curvature.solve(slopes))
        return -self.mode.model.weigh(self.mode.weights, response)

    @cached_property
    def _scores(self) -> Array:
        """After one more step, since large weights magnify what error the mode has left."""
        return self.mode.model.newton_step(self.mode, self.mode.scores, self.curvature)[1]

    @cached_property
    def _dual(self) -> Array:
        return self.cells.random_sums(self._scores)

    def _traces(self, sensitivity: ConditionalCovariance) -> Array:
        """The slopes in τ and Ψ with the mode held still, apart from the penalised squares'."""
        cells, precision = self.cells, self.mode.model.precision
        psi = cells.rows * precision
        if cells.gaussian:
            products = np.einsum("abc,abc->ab", sensitivity.covariance, cells.gaussian_products)
            columns = precision[cells.equation_of]
            psi -= columns.T @ products @ columns
        return self._as_slopes([each.sum(axis=-1) for each in sensitivity.information], psi)

    def _as_slopes(self, taus: list[Array], psi: Array) -> Array:
        """Slopes in the variance parameters, from those in each entry of each τ and of Ψ."""
        cells, space = self.cells, self.cells.space
        tau = np.zeros((*psi.shape[:-2], len(cells.order), len(cells.order)))
        for factor, part in zip(cells.factors, taus, strict=True):
            rows = space.factors[factor.position]
            tau[..., rows, rows] = part
        both = [
            matrix[..., rows, columns] + matrix[..., columns, rows]
            for matrix, (rows, columns) in ((tau, space.tau_entries), (psi, space.error_entries))
        ]
        return np.concatenate(both, axis=-1) * space.multiplicity / 2
