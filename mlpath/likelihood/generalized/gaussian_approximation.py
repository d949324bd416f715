"""A normal approximation to the random effects' posterior at one θ, and its deviance's gradient.

Each row's log-probability is replaced by a quadratic in its linear predictor, which gives a working
linear mixed model. Laplace's approximation and expectation propagation differ only in the
quadratics that they choose. The mode's dependence on θ enters by implicit differentiation.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters, as_scores
from mlpath.likelihood.generalized.mixed_model_equations import (
    ConditionalCovariance,
    MixedModelEquations,
)
from mlpath.likelihood.generalized.modes import Mode
from mlpath.likelihood.generalized.sorted_rows import GroupingFactor
from mlpath.optimise.objective import Posterior


class GaussianApproximation(ABC):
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

    def __init__(self, mode: Mode, factorised: MixedModelEquations) -> None:
        self.mode, self.factorised = mode, factorised
        self.data, self.theta = mode.model.data, mode.model.theta
        self.deviance = mode.deviance + factorised.log_determinant
        # What error the modes have left reaches the deviance through the weights.
        self.noise = mode.noise + 1e-12 * self.data.effect_count

    @abstractmethod
    def at(self, theta: Array) -> "GaussianApproximation":
        """The same approximation at another θ, found by starting from this one."""

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """On the variance scale, where it stays informative at a singular τ."""

    @abstractmethod
    def scores(self, clusters: Clusters) -> Array:
        """(M, n): each cluster's part of the log-likelihood's gradient, from the rows' clusters."""

    @cached_property
    def conditional_cov(self) -> ConditionalCovariance:
        return self.factorised.conditional_cov()

    def squared_covariances(self, factor: GroupingFactor) -> float:
        """The sum of the squared entries of a factor's groups' posterior covariances."""
        span, data = factor.span, factor.first_cells
        return float(np.sum(self.conditional_cov.covariance[span, span, data] ** 2))

    def working_variates(self, changes: Array) -> Array:
        """(m, K, N): the average information's working variates, for m changes in θ.

        They are the changes in η that move the mode as those changes do.
        """
        data, space = self.data, self.data.space
        taus = space.tau(changes)[:, data.order[:, None], data.order]
        effects = np.empty((len(changes), data.effect_count))
        for factor in data.factors:
            pulled = taus[:, factor.span, factor.span] @ factor.effects(self._dual)
            effects[:, factor.part] = pulled.reshape(len(changes), -1)
        variates = data.fixed_part(changes) + data.random_part(effects)
        if space.errors:
            variates += space.psi_change(changes) @ self._scores
        return variates

    def to_slopes(self, values: Array, pull: Array | float = 0.0) -> Array:
        """The transpose of `working_variates`: rows' values and a `pull` on u, as slopes in θ."""
        data, sums = self.data, self.data.random_sums(values) + pull
        taus = [factor.effects(sums) @ factor.effects(self._dual).T for factor in data.factors]
        variances = self._as_slopes(taus, values @ self._scores.T)
        return np.concatenate([variances, data.fixed_sums(values)], axis=-1)

    def absorbed(self, values: Array) -> Array:
        """(I - WZΣZ') times values on the rows, which absorbs the random effects."""
        response = self.factorised.solve(self.data.random_sums(values))
        return values - self.mode.model.weigh(self.mode.weights, self.data.random_part(response))

    def through_mode(self, slopes: Array) -> Array:
        """Implicit differentiation: a function of the mode's slopes in θ, from those in u."""
        return self.to_slopes(self._response(slopes), slopes)

    def scores_through_mode(self, slopes: Array, clusters: Clusters) -> Array:
        """What that function, as a term of the deviance, adds to each cluster's scores."""
        values = self._response(slopes)
        return self._by_cluster(clusters, values, values, slopes, None)

    def posteriors(self) -> tuple[Posterior, ...]:
        data, (shift, covariance) = self.data, self._cell_moments()
        posteriors = [Posterior(np.zeros((0, n)), np.zeros((0, 0, n))) for n in data.level_counts]
        for factor in data.factors:
            levels, span = np.argsort(factor.labels), factor.span
            firsts = factor.first_cells[levels]
            mean = factor.effects(self.mode.effects)[:, levels] + shift[span, firsts]
            posteriors[factor.position] = Posterior(mean, covariance[span, span, firsts])
        return tuple(posteriors)

    def _cell_moments(self) -> tuple[Array, Array]:
        """Each cell's (Q, C) posterior mean less the mode, and its (Q, Q, C) covariance."""
        covariance = self.conditional_cov.covariance
        return np.zeros(covariance.shape[1:]), covariance

    def _slopes(self, conditional_cov: ConditionalCovariance, moving: Array) -> tuple[Array, Array]:
        """The slopes in θ and in the offsets, given those in η of terms that move with the mode."""
        data, values = self.data, self.absorbed(moving) - self._scores
        gradient = self.to_slopes(values)
        gradient[data.space.variances :] -= data.fixed_sums(self._scores)
        gradient[: data.space.variances] += self._traces(conditional_cov)
        return gradient, values - self._scores

    def _cluster_scores(
        self, clusters: Clusters, conditional_cov: ConditionalCovariance, offset_slopes: Array
    ) -> Array:
        """The scores that go with `_slopes`."""
        values = offset_slopes + self._scores
        return self._by_cluster(clusters, offset_slopes, values, 0.0, conditional_cov)

    def _by_cluster(
        self,
        clusters: Clusters,
        offset_slopes: Array,
        values: Array,
        pull: Array | float,
        conditional_cov: ConditionalCovariance | None,
    ) -> Array:
        """The terms of `to_slopes` and of any `_traces`, summed within clusters as scores."""
        data, rows = self.data, clusters.take(self.data.sorting)
        of_cells, sums = rows.take(data.edges[:-1]), data.random_sums(values) + pull
        tau = np.zeros((rows.count, len(data.order), len(data.order)))
        for depth, factor in enumerate(data.factors):
            slopes = factor.effects(sums)[:, None] * factor.effects(self._dual)
            if conditional_cov is not None:
                slopes += conditional_cov.information[depth]
            block = data.space.factors[factor.position]
            tau[:, block, block] = of_cells.take(factor.first_cells).sums(slopes.transpose(2, 0, 1))

        psi, precision = rows.products(values.T, self._scores.T), self.mode.model.precision
        if conditional_cov is not None and data.gaussian:
            products = (conditional_cov.covariance * data.gaussian_products).transpose(2, 0, 1)
            columns, sizes = precision[data.equation_of], of_cells.sums(np.diff(data.edges))
            psi += sizes[:, None, None] * precision - columns.T @ of_cells.sums(products) @ columns

        gammas = [rows.sums(x.T, each) for x, each in zip(data.fixed, offset_slopes, strict=True)]
        return as_scores(data.space, tau, psi, np.hstack(gammas))

    def _response(self, slopes: Array) -> Array:
        """A function's slopes in the offsets, from its slopes in the mode."""
        response = self.data.random_part(self.factorised.solve(slopes))
        return -self.mode.model.weigh(self.mode.weights, response)

    @cached_property
    def _scores(self) -> Array:
        """The rows' scores one Newton step on, since large weights magnify the mode's error."""
        return self.mode.model.newton_step(self.mode, self.mode.scores, self.factorised)[1]

    @cached_property
    def _dual(self) -> Array:
        """Z' times the scores, which at the mode is τ⁻¹u."""
        return self.data.random_sums(self._scores)

    def _traces(self, conditional_cov: ConditionalCovariance) -> Array:
        """The log-determinants' slopes in τ and Ψ, with the mode held fixed."""
        data, precision = self.data, self.mode.model.precision
        psi = data.rows * precision
        if data.gaussian:
            products = np.einsum("abc,abc->ab", conditional_cov.covariance, data.gaussian_products)
            columns = precision[data.equation_of]
            psi -= columns.T @ products @ columns
        return self._as_slopes([each.sum(axis=-1) for each in conditional_cov.information], psi)

    def _as_slopes(self, taus: list[Array], psi: Array) -> Array:
        """Slopes in the variance parameters, from those in each entry of each τ and of Ψ."""
        data, space = self.data, self.data.space
        tau = np.zeros((*psi.shape[:-2], len(data.order), len(data.order)))
        for factor, part in zip(data.factors, taus, strict=True):
            rows = space.factors[factor.position]
            tau[..., rows, rows] = part
        both = [
            matrix[..., rows, columns] + matrix[..., columns, rows]
            for matrix, (rows, columns) in ((tau, space.tau_entries), (psi, space.error_entries))
        ]
        return np.concatenate(both, axis=-1) * space.multiplicity / 2
