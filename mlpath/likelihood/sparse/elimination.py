"""The numeric factorisation at one θ, its triangular solves, and its selected inversion.

With Ω = Ψ⁻¹ and S the random effects' conditional covariance, Woodbury's identity gives V⁻¹ = Ω -
ΩZ S Z'Ω.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import product, transposed
from mlpath.likelihood.sparse.batches import FactorFronts, FrontBatch
from mlpath.likelihood.sparse.steps import FrontalStep, eliminate
from mlpath.likelihood.sparse.triangles import upper_root
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class SelectedInverse:
    """The entries of S that lie in the fronts, and the sums over them that the gradient needs.

    Attributes
    ----------
    parents
        For each stage, S over the next stage's fronts.
    level_covs
        By factor, (q, q, J): S within each level.
    information : (Q, Q)
        Within each factor, the sum over its levels of Z_j'V⁻¹Z_j.
    fitted_cov : (K, K)
        tr(Z_k S Z_l').
    """

    parents: list[Array]
    level_covs: dict[int, Array]
    information: Array
    fitted_cov: Array


class MultifrontalCholesky:
    """The mixed model equations, factorised; `log_determinant` is log|V| less the errors' part."""

    def __init__(
        self,
        stages: Sequence[FactorFronts],
        space: VarianceParameters,
        tau: Array,
        precision: Array,
    ) -> None:
        self.stages, self.space, self.tau, self.precision = stages, space, tau, precision
        self.steps: list[list[FrontalStep]] = []
        self._solvers = []
        inherited = np.empty(0)
        for stage in stages:
            rows = space.factors[stage.factor]
            tau_root = upper_root(tau[rows, rows])
            steps, parents = [], np.zeros(stage.parent_floats)
            for batch in stage.batches:
                panel, block = batch.assemble(inherited, precision)
                steps.append(step := eliminate(batch, panel, tau_root))
                if parents.size:
                    batch.border.extend_add(
                        parents, step.whitened_border, step.whitened_border, block
                    )
            self.steps.append(steps)
            solver = stage.matrix([step.solver() for step in steps])
            self._solvers.append((stage.span, solver, solver.T))
            inherited = parents
        self.log_determinant = sum(step.log_determinant for steps in self.steps for step in steps)

    def whiten(self, right_sides: Array) -> Array:
        """Forward substitution: F b for (n, c) columns b, where F'F = S. It overwrites them."""
        for span, _, forward in self._solvers:
            moved = forward @ right_sides[span]
            right_sides[span] = moved[: span.stop - span.start]
            right_sides[span.stop :] += moved[span.stop - span.start :]
        return right_sides

    def unwhiten(self, whitened: Array) -> Array:
        """Back substitution: F'z, which after `whiten` completes S b. It overwrites z."""
        for span, backward, _ in reversed(self._solvers):
            whitened[span] = backward @ whitened[span.start :]
        return whitened

    @cached_property
    def selected_inverse(self) -> SelectedInverse:
        """Takahashi's recursion, from the root down: a node's S follows from its border's."""
        space = self.space
        information = np.zeros((sum(space.sizes),) * 2)
        fitted_cov = np.zeros(self.precision.shape)
        level_covs, parents = {}, [np.empty(0)]
        for index, stage in reversed(list(enumerate(self.stages))):
            rows, size = space.factors[stage.factor], space.sizes[stage.factor]
            covs = np.empty((size, size, (stage.span.stop - stage.span.start) // size))
            flat = np.empty(self.stages[index - 1].parent_floats if index else 0)
            for step in self.steps[index]:
                batch = step.batch
                own_cov, cross_cov, own_information = _takahashi_step(step, parents[0], flat)
                covs[:, :, batch.levels] = batch.level_blocks(own_cov)
                information[rows, rows] += own_information
                fitted_cov += _fitted_cov(batch, own_cov, cross_cov, space.equations)
            level_covs[stage.factor] = covs
            parents.insert(0, flat)
        return SelectedInverse(parents[1:], level_covs, information, fitted_cov)

    def by_node(self) -> Iterator[tuple[int, Array, Array, Array]]:
        """The terms of `information` and `fitted_cov` for each batch of J nodes.

        They are (J, q, q) and (J, K, K), and follow the batch's factor and its (k, J) levels.
        """
        stages = zip(self.stages, self.steps, self.selected_inverse.parents, strict=True)
        for stage, steps, parents in stages:
            for step in steps:
                batch, border_cov = step.batch, step.batch.border.block(parents)
                own_cov, cross_cov, coupled = _node_covariances(step, border_cov)
                information = batch.level_blocks(step.information()).sum(axis=2)
                if len(border_cov):
                    shape = (len(information), -1, batch.levels.shape[1])
                    coupling = step.coupling.reshape(shape)
                    information -= product(coupled.reshape(shape), transposed(coupling))
                owned = np.eye(self.space.equations)[batch.equations.T]
                terms = (np.hstack([own_cov / 2, cross_cov]) * batch.cross).transpose(2, 0, 1)
                half = owned[:, : batch.own].mT @ terms @ owned
                yield stage.factor, batch.levels, information.transpose(2, 0, 1), half + half.mT


def _node_covariances(step: FrontalStep, border_cov: Array) -> tuple[Array, Array, Array]:
    """S over the own effects, S between them and the border, and H times the border's S."""
    if not len(border_cov):
        return step.cov, step.regression, step.regression
    own = step.batch.own
    moved = step.batch.border.times(np.concatenate([-step.regression, step.coupling]), border_cov)
    return step.cov - product(moved[:own], transposed(step.regression)), moved[:own], moved[own:]


def _takahashi_step(step: FrontalStep, parents: Array, flat: Array) -> tuple[Array, Array, Array]:
    """S over the own effects and between them and the border, and their summed Z_j'V⁻¹Z_j.

    S over the whole front goes into `flat` for the children.
    """
    batch, own = step.batch, step.batch.own
    border_cov = batch.border.block(parents)
    own_cov, cross_cov, coupled = _node_covariances(step, border_cov)
    information = step.summed_information()
    if len(border_cov):
        information -= batch.summed_over_levels(coupled, step.coupling)
    if batch.storage is not None:
        fronts = batch.fronts(flat)
        fronts[:own, :own], fronts[own:, own:] = own_cov, border_cov
        fronts[:own, own:], fronts[own:, :own] = cross_cov, transposed(cross_cov)
    return own_cov, cross_cov, information


def _fitted_cov(batch: FrontBatch, own_cov: Array, cross_cov: Array, equations: int) -> Array:
    """The batch's share of tr(Z_k S Z_l')."""
    own = batch.own
    if equations == 1:
        within = np.einsum("abj,abj->", own_cov, batch.cross[:, :own])
        return within + 2 * np.einsum("abj,abj->", cross_cov, batch.cross[:, own:])
    terms = np.hstack([own_cov / 2, cross_cov]) * batch.cross
    owned = np.equal.outer(np.arange(equations), batch.equations).astype(float)
    half = owned[:, :own, 0] @ terms.reshape(own, -1) @ owned.reshape(equations, -1).T
    return half + half.T
