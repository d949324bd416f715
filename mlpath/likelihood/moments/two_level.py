"""The ML or REML deviance of a Gaussian two-level system, with exact derivatives.

Each group's small covariance is factorised by Cholesky's method, all groups at once, and γ is
profiled out by generalized least squares. `traces` gives the gradient, and the observed and the
expected information.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.em import em_steps
from mlpath.likelihood.moments.reduction import Reduced
from mlpath.likelihood.moments.scores import group_leverage, group_scores
from mlpath.likelihood.moments.traces import Traces
from mlpath.likelihood.scaling import upper_inverse
from mlpath.optimise.objective import (
    Dependence,
    Derivatives,
    Leverage,
    Posterior,
    ProfiledInformation,
)


class TwoLevel:
    """The REML or ML deviance of a reduced system, with γ profiled out."""

    def __init__(self, reduced: Reduced, reml: bool) -> None:
        self.reduced, self.reml, self.space = reduced, reml, reduced.space
        self.traces = Traces(reduced)
        height, size, groups = reduced.random.shape
        width = reduced.fixed.shape[1]
        self.blocks = list(batched.blocks(groups, (height + size) * (height + size + width) // 2))
        self.fold = reduced.fold
        self.owners = np.eye(self.space.equations)[reduced.column_equation]
        self.remainder_rows = reduced.remainder_rows
        # R is block diagonal by equation, and products with it skip the zeros.
        bounds = np.arange(self.space.equations + 1)
        rows, columns = (
            [slice(*ends) for ends in pairwise(np.searchsorted(owners, bounds).tolist())]
            for owners in (reduced.row_equation, reduced.random_equation)
        )
        self._diagonal = list(zip(rows, columns, strict=True))

    def start(self) -> Array:
        """Errors as large as the remainder suggests, and the rest spread evenly over τ."""
        reduced, equations = self.reduced, self.space.equations
        live = reduced.fixed[:, -1] != 0
        used = np.bincount(reduced.row_equation, np.count_nonzero(live, axis=1), equations)
        left = reduced.observations - used
        squares = reduced.remainder_squares(np.zeros(self.fold.shape[1] - 1))
        # Groups that lie far apart pull the pooled slopes far from those within groups.
        cross = self.fold.T @ self.weigh_remainder(np.eye(equations)) @ self.fold
        ridged = cross[:-1, :-1] + 1e-10 * reduced.observations.max() * np.eye(len(cross) - 1)
        least = reduced.remainder_squares(np.linalg.solve(ridged, cross[:-1, -1]))
        squares = np.where((left > len(cross)) & (squares > 100 * least), least, squares)
        errors = np.where(left > 2, np.clip(squares / np.maximum(left, 1), 1e-16, 1), 0.5)
        sizes = np.bincount(reduced.random_equation, minlength=equations)
        shares = np.maximum(1 - errors, 0.05) / np.maximum(sizes, 1)
        return self.space.pack(
            np.diag(shares[reduced.random_equation]), np.diag(np.where(sizes > 0, errors, 1))
        )

    def evaluate(self, theta: Array) -> "TwoLevelPoint":
        return TwoLevelPoint(self, theta)

    def weigh_remainder(self, weights: Array) -> Array:
        """The remainder's cross-products under (..., K, K) weights between equations."""
        owner = self.reduced.column_equation
        return self.reduced.remainder * weights[..., owner[:, None], owner]

    def between_cov(self, tau: Array, groups: slice) -> Array:
        """R τ R' for a run of groups."""
        random = self.reduced.random[..., groups]
        right = batched.transposed(tau @ random)
        cov = np.empty((len(random), *right.shape[1:]))
        for rows, columns in self._diagonal:
            batched.product(random[rows, columns], right[columns], out=cov[rows])
        return cov

    def lift(self, matrices: Array, groups: slice) -> None:
        """Complete [R I]' M in place, from the M in its last rows."""
        random = self.reduced.random[..., groups]
        lower = matrices[random.shape[1] :]
        for rows, columns in self._diagonal:
            left = batched.transposed(random[rows, columns])
            batched.product(left, lower[rows], out=matrices[columns])

    def lift_both_sides(self, matrices: Array, groups: slice) -> None:
        """Complete [R I]' M [R I] in place, from the symmetric M in its last corner."""
        size = self.reduced.random.shape[1]
        self.lift(matrices[:, size:], groups)
        matrices[size:, :size] = batched.transposed(matrices[:size, size:])
        self.lift(matrices[:, :size], groups)


@dataclass(frozen=True)
class GroupTerms:
    """H and B, as `traces` defines them, for a run of groups.

    B's first p columns belong to the basis of γ in which C is the identity; its last belongs to
    the residuals. The first q rows of both belong to R, the others to the errors.
    """

    groups: slice
    precision: Array
    columns: Array


class TwoLevelPoint:
    """The likelihood at one θ."""

    def __init__(self, likelihood: TwoLevel, theta: Array) -> None:
        reduced, space = likelihood.reduced, likelihood.space
        self.likelihood, self.theta = likelihood, theta
        self.tau, self.psi = space.tau(theta), space.psi(theta)
        psi_root = np.linalg.cholesky(self.psi)
        self.error_precision = np.linalg.inv(self.psi)
        sigma = reduced.error_cov(self.psi)[..., None]

        fold = likelihood.fold
        cross = fold.T @ likelihood.weigh_remainder(self.error_precision) @ fold
        log_det = 2 * likelihood.remainder_rows @ np.log(np.diag(psi_root))
        self._inverse_roots = []
        for groups in likelihood.blocks:
            cov = likelihood.between_cov(self.tau, groups)
            cov += sigma
            inverse, diagonal = batched.inverse_root(cov)
            if not diagonal.all():
                raise np.linalg.LinAlgError("A group's covariance is not positive definite.")
            whitened = batched.product(inverse, reduced.fixed[..., groups])
            cross += (whitened @ whitened.mT).sum(axis=0)
            log_det -= 2 * np.log(diagonal).sum()
            self._inverse_roots.append(inverse)

        root = np.linalg.cholesky(cross[:-1, :-1]).T
        self.cov_root = upper_inverse(root)
        explained = cross[-1, :-1] @ self.cov_root
        self.gamma = self.cov_root @ explained
        count = reduced.observations.sum() - likelihood.reml * len(root)
        if likelihood.reml:
            log_det += 2 * np.log(np.diag(root)).sum()
        self.deviance = float(
            count * np.log(2 * np.pi) + log_det + cross[-1, -1] - explained @ explained
        )
        # Rounding grows with the groups' condition numbers, which small error variances raise.
        conditioning = reduced.observations.sum() / np.diag(self.psi).min()
        self.noise = float(1e-13 * (abs(log_det) + cross[-1, -1] + count) + 1e-15 * conditioning)

    @cached_property
    def whitener(self) -> Array:
        """(p + 1, p + 1): from [X y] to the columns of `GroupTerms`."""
        matrix = np.eye(len(self.gamma) + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = self.cov_root, -self.gamma
        return matrix

    def weighted_columns(self) -> Iterator[tuple[slice, Array, Array]]:
        """For runs of groups, [X r] and V⁻¹[X r] in the columns of `GroupTerms`."""
        for groups, inverse in zip(self.likelihood.blocks, self._inverse_roots, strict=True):
            columns = self.whitener.T @ self.likelihood.reduced.fixed[..., groups]
            whitened = batched.product(inverse, columns)
            yield groups, columns, batched.product(batched.transposed(inverse), whitened)

    def group_terms(self) -> Iterator[GroupTerms]:
        likelihood, size = self.likelihood, len(self.tau)
        for groups, inverse in zip(likelihood.blocks, self._inverse_roots, strict=True):
            whitened = self.whitener.T @ likelihood.reduced.fixed[..., groups]
            height = size + len(inverse)
            precision = np.empty((height, height, inverse.shape[-1]))
            columns = np.empty((height, *whitened.shape[1:]))
            batched.product(batched.transposed(inverse), inverse, out=precision[size:, size:])
            batched.product(precision[size:, size:], whitened, out=columns[size:])
            likelihood.lift_both_sides(precision, groups)
            likelihood.lift(columns, groups)
            yield GroupTerms(groups, precision, columns)

    def derivatives(self) -> Derivatives:
        return self._derivatives[0]

    @property
    def quadratic_forms(self) -> Array:
        """(v, p + 1, p + 1): Σ B'E_aB over all rows, in the columns of `GroupTerms`."""
        return self._derivatives[1]

    def profile(self) -> ProfiledInformation:
        derivatives, quadratic_forms = self._derivatives
        root = self.cov_root
        return ProfiledInformation(
            gamma=self.gamma,
            cov=root @ root.T,
            gamma_slopes=-quadratic_forms[:, :-1, -1] @ root.T,
            cov_slopes=root @ quadratic_forms[:, :-1, :-1] @ root.T,
            hessian=derivatives.observed,
            expected=derivatives.expected,
        )

    def dependence(self, directions: Array) -> Dependence:
        """The derivatives of γ's covariance that Kenward and Roger's adjustment needs."""
        likelihood, precision = self.likelihood, self.error_precision
        patterns = np.tensordot(directions.T, likelihood.traces.patterns, 1)
        size = patterns.shape[-1]
        # Σ_r E_r H E_r is linear in H, so one matrix product serves all groups.
        twice = np.tensordot(patterns, patterns, (0, 0)).transpose(0, 3, 1, 2).reshape(size**2, -1)

        errors = likelihood.space.psi_change(directions.T)
        weights = precision @ (errors @ precision @ errors).sum(axis=0) @ precision
        columns = (likelihood.fold @ self.whitener)[:, :-1]
        second = columns.T @ likelihood.weigh_remainder(weights) @ columns
        for terms in self.group_terms():
            middle = (twice @ terms.precision.reshape(size**2, -1)).reshape(terms.precision.shape)
            fixed = terms.columns[:, :-1]
            second += (fixed @ batched.product(middle, fixed).mT).sum(axis=0)
        first = np.tensordot(directions.T, self.quadratic_forms[:, :-1, :-1], 1)
        return Dependence(self.cov_root, first, second)

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]:
        """The empirical Bayes estimates τR'V⁻¹r, with conditional covariances τ - τR'V⁻¹Rτ."""
        size, groups, tau = len(self.tau), self.likelihood.reduced.groups, self.tau
        mean, cov = np.empty((size, groups)), np.empty((size, size, groups))
        slopes = np.empty((size, len(self.gamma), groups)) if with_slopes else None
        unwhiten = upper_inverse(self.cov_root).T
        for terms in self.group_terms():
            mean[:, terms.groups] = tau @ terms.columns[:size, -1]
            cov[..., terms.groups] = tau[..., None] - batched.congruent(
                tau, terms.precision[:size, :size]
            )
            if slopes is not None:
                slopes[..., terms.groups] = -np.tensordot(
                    tau, unwhiten @ terms.columns[:size, :-1], 1
                )
        return (Posterior(mean, cov, slopes),)

    def scores(self, factor: int) -> Array:
        return group_scores(self)

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage:
        return group_leverage(self, reduce_bias)

    def em_steps(self) -> Iterator[Array]:
        return em_steps(self)

    def remainder_terms(self) -> tuple[Array, Array, Array]:
        """The remainder's share of the sums of Σ B'E_aB, of B_X B_X' and of B_r B_r'."""
        likelihood, precision = self.likelihood, self.error_precision
        columns = likelihood.fold @ self.whitener
        patterns = precision @ likelihood.traces.psi_patterns @ precision
        owners, remainder = likelihood.owners @ precision, likelihood.reduced.remainder
        return (
            columns.T @ likelihood.weigh_remainder(patterns) @ columns,
            owners.T @ (remainder * (columns[:, :-1] @ columns[:, :-1].T)) @ owners,
            owners.T @ (remainder * np.outer(columns[:, -1], columns[:, -1])) @ owners,
        )

    @cached_property
    def _derivatives(self) -> tuple[Derivatives, Array]:
        likelihood = self.likelihood
        traces, errors, reml = likelihood.traces, likelihood.space.error_part, likelihood.reml
        count, width, size = likelihood.space.variances, len(self.whitener), len(self.tau)
        gradient, quadratic_forms = np.zeros(count), np.zeros((count, width, width))
        # The expected and the average information, before the terms that join the groups.
        informations = np.zeros((2, count, count))

        quadratic_forms[errors], leverage, squares = self.remainder_terms()
        weighted = self.error_precision * likelihood.remainder_rows
        gradient[errors] = np.sum(traces.psi_patterns * weighted, axis=(1, 2))
        informations[:, errors, errors] = np.einsum(
            "aij,nbji->nab",
            traces.psi_patterns @ self.error_precision,
            traces.psi_patterns @ np.array([weighted - 2 * reml * leverage, squares])[:, None],
        )
        for terms in self.group_terms():
            fixed, residual = terms.columns[size:, :-1], terms.columns[:, -1]
            weights = np.empty((2, *terms.precision.shape))
            if reml:
                corner = weights[0, size:, size:]
                batched.product(fixed, batched.transposed(fixed), out=corner)
                corner *= -2
                corner += terms.precision[size:, size:]
                likelihood.lift_both_sides(weights[0], terms.groups)
            else:
                weights[0] = terms.precision
            np.multiply(residual, residual[:, None], out=weights[1])
            informations += traces.bilinear(terms.precision, weights)
            quadratic_forms += traces.quadratic_forms(terms.columns)
            gradient += traces.linear(terms.precision.sum(axis=-1))

        expected, average = informations
        gradient -= quadratic_forms[:, -1, -1]
        average -= quadratic_forms[:, :-1, -1] @ quadratic_forms[:, :-1, -1].T
        if reml:
            gradient -= np.trace(quadratic_forms[:, :-1, :-1], axis1=1, axis2=2)
            flat = quadratic_forms[:, :-1, :-1].reshape(count, (width - 1) ** 2)
            expected += flat @ flat.T
        return Derivatives(gradient, 2 * average - expected, expected), quadratic_forms
