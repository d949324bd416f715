"""The ML or REML deviance with γ profiled out, its gradient, and the average information."""

from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.sparse.batches import symbolic_factorisation
from mlpath.likelihood.sparse.cross_products import CrossProducts
from mlpath.likelihood.sparse.elimination import MultifrontalCholesky
from mlpath.likelihood.sparse.quadratic_forms import QuadraticForms
from mlpath.likelihood.sparse.scores import ClusterTerms
from mlpath.likelihood.sparse.secant import Iterate, corrected_average
from mlpath.likelihood.sparse.start import moment_start
from mlpath.likelihood.sparse.traces import trace_products, trace_slopes
from mlpath.likelihood.sparse.tree import assembly_tree, check_tree
from mlpath.optimise.objective import (
    Dependence,
    Derivatives,
    Leverage,
    Posterior,
    ProfiledInformation,
)

_ROUNDING = 20 * float(np.finfo(float).eps)
# The average information stands in only while it keeps this share of the expected one.
_LEAST_SHARE = 0.01
# Nor for more steps than this. A mean that fits badly inflates it, and the search then crawls.
_MOST_AVERAGE_STEPS = 20


class SeveralFactors:
    """Gaussian equations whose coefficients vary over nested or crossed factors."""

    def __init__(self, system: RowSystem, reml: bool) -> None:
        self.system, self.space, self.reml = system, system.space, reml
        tree = assembly_tree(system.codes, system.counts, self.space.sizes)
        check_tree(tree, self.space.sizes)
        self.data = CrossProducts(system, [tree_level.factor for tree_level in tree])
        self.stages = symbolic_factorisation(tree, self.data)
        units = np.eye(self.space.variances)
        self.changes = self.space.tau(units), self.space.psi_change(units)
        self.last_iterate: Iterate | None = None
        self.average_steps = 0

    def start(self) -> Array:
        return moment_start(self.data, self.stages, self.space)

    def evaluate(self, theta: Array) -> "SparsePoint":
        return SparsePoint(self, theta)


class SparsePoint:
    """The likelihood at one θ."""

    def __init__(self, likelihood: SeveralFactors, theta: Array) -> None:
        self._likelihood, self.theta = likelihood, theta
        space, data = likelihood.space, likelihood.data
        psi_root = np.linalg.cholesky(space.psi(theta))
        whitener = np.linalg.inv(psi_root)
        precision = whitener.T @ whitener
        self._elimination = MultifrontalCholesky(
            likelihood.stages, space, space.tau(theta), precision
        )
        self._whitened = self._elimination.whiten(data.weighted(precision, data.zw))
        total = np.einsum("kl,klab->ab", precision, data.ww)
        root = np.linalg.cholesky(total - self._whitened.T @ self._whitened)
        # W times this basis is X made orthonormal under V⁻¹, and then y - Xγ.
        self._basis = np.linalg.inv(root.T)
        self._basis[:, -1] *= root[-1, -1]
        self.gamma = -self._basis[:-1, -1]
        observations = data.individuals * space.equations
        terms = [
            (observations - likelihood.reml * (len(root) - 1)) * np.log(2 * np.pi),
            2 * data.individuals * np.log(np.diag(psi_root)).sum(),
            self._elimination.log_determinant,
            2 * likelihood.reml * np.log(np.diag(root)[:-1]).sum(),
            root[-1, -1] ** 2,
        ]
        self.deviance = float(sum(terms))
        if not np.isfinite(self.deviance):
            raise np.linalg.LinAlgError("The deviance is not finite.")
        self.noise = _ROUNDING * float(np.abs(terms).sum() + total[-1, -1])

    def derivatives(self) -> Derivatives:
        """The average information costs one solve, and replaces the observed and the expected."""
        if self._likelihood.average_steps >= _MOST_AVERAGE_STEPS or self._average_has_collapsed():
            return Derivatives(self._gradient, self._hessian, self._expected)
        return Derivatives(self._gradient, self._corrected_average, self._average)

    def profile(self) -> ProfiledInformation:
        root, forms = self._basis[:-1, :-1], self._forms.first_order
        return ProfiledInformation(
            gamma=self.gamma,
            cov=root @ root.T,
            gamma_slopes=-forms[:, :-1, -1] @ root.T,
            cov_slopes=root @ forms[:, :-1, :-1] @ root.T,
            hessian=self._hessian,
            expected=self._expected,
        )

    def dependence(self, directions: Array) -> Dependence:
        first = np.tensordot(directions.T, self._forms.first_order[:, :-1, :-1], 1)
        second = sum(map(self._forms.second_order_along, directions.T), np.zeros(first.shape[1:]))
        return Dependence(self._basis[:-1, :-1], first, second)

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]:
        data, effects = self._likelihood.data, self._forms.effects
        slopes = -self._elimination.unwhiten(self._whitened[:, :-1].copy()) if with_slopes else None
        covs = self._elimination.selected_inverse.level_covs
        return tuple(
            Posterior(
                data.by_level(effects[:, -1], factor).copy(),
                covs.get(factor, np.empty((0, 0, count))),
                None if slopes is None else data.by_level(slopes, factor).swapaxes(1, 2),
            )
            for factor, count in enumerate(data.counts)
        )

    def scores(self, factor: int) -> Array:
        return self._cluster_terms(factor).scores(self._likelihood.reml)

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage:
        return self._cluster_terms(factor).leverage(reduce_bias)

    def _cluster_terms(self, factor: int) -> ClusterTerms:
        system, data = self._likelihood.system, self._likelihood.data
        return ClusterTerms(system, factor, data, self._elimination, self._basis, self._effects())

    def _effects(self) -> Array:
        return self._elimination.unwhiten(self._whitened @ self._basis)

    def _average_has_collapsed(self) -> bool:
        """Whether the average information is nearly singular in τ.

        It is so in a direction in which the residuals do not vary. The comparison is with the
        expected information of a balanced design, in which all of a factor's levels are alike.
        """
        likelihood = self._likelihood
        space = likelihood.space
        levels = np.repeat(likelihood.data.counts, space.sizes)
        typical = self._elimination.selected_inverse.information / np.sqrt(levels)
        relative = typical @ likelihood.changes[0][space.tau_part]
        balanced = np.einsum("akl,blk->ab", relative, relative)
        excess = self._average[space.tau_part, space.tau_part] - _LEAST_SHARE * balanced
        return bool((np.linalg.eigvalsh(excess) < 0).any())

    @cached_property
    def _forms(self) -> QuadraticForms:
        likelihood, elimination, effects = self._likelihood, self._elimination, self._effects()
        return QuadraticForms(
            likelihood.data, elimination, effects, self._basis, likelihood.changes
        )

    @cached_property
    def _gradient(self) -> Array:
        """tr(P V_a) - y'P V_a P y, with V⁻¹ for P in the trace under ML."""
        likelihood, forms = self._likelihood, self._forms.first_order
        traces = trace_slopes(self._elimination, likelihood.space, likelihood.data.individuals)
        return traces - forms[:, -1, -1] - likelihood.reml * np.einsum("axx->a", forms[:, :-1, :-1])

    @cached_property
    def _average(self) -> Array:
        """The average information y'P V_a P V_b P y: the mean of the observed and the expected."""
        fixed = len(self._basis) - 1
        through_gamma = self._forms.first_order[:, :-1, -1]
        average = self._forms.second_order(range(fixed, fixed + 1))
        return (average + average.T) / 2 - through_gamma @ through_gamma.T

    @cached_property
    def _corrected_average(self) -> Array:
        likelihood, iterate = self._likelihood, Iterate(self.theta, self._gradient, self._average)
        before, likelihood.last_iterate = likelihood.last_iterate, iterate
        likelihood.average_steps += 1
        return corrected_average(before, iterate)

    @cached_property
    def _expected(self) -> Array:
        """The expected information tr(P V_a P V_b), with V⁻¹ for P under ML."""
        likelihood = self._likelihood
        traces = trace_products(self._elimination, self.theta, likelihood.data.individuals)
        if likelihood.reml:
            forms = self._forms.first_order[:, :-1, :-1]
            second = self._forms.second_order(range(len(self._basis) - 1))
            traces += np.einsum("axy,bxy->ab", forms, forms) - second - second.T
        return traces

    @cached_property
    def _hessian(self) -> Array:
        return 2 * self._average - self._expected
