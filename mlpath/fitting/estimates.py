"""An optimum's parameters and their sampling covariance, on the data's own scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.optimise.local_cholesky import Quadratic
from mlpath.optimise.newton import Optimum
from mlpath.optimise.objective import ProfiledInformation
from mlpath.specification.parameters import ParameterTable

# Relative curvature that counts as none. Rounding leaves up to a tenth of it with several factors.
_UNINFORMED = 1e-9


@dataclass(frozen=True)
class Estimates:
    """A value for each row of the table of parameters, from which γ, τ and Ψ are read.

    `trace` is the log-likelihood at each iteration, and `ranks` are each factor's rank of τ.
    """

    table: ParameterTable
    values: Array
    trace: Array
    converged: bool
    ranks: tuple[int, ...]

    @property
    def gamma(self) -> Array:
        return self.table.gamma(self.values)

    @cached_property
    def tau(self) -> Array:
        return self.table.tau(self.values)

    @cached_property
    def psi(self) -> Array:
        return self.table.psi(self.values)

    def as_start(self, table: ParameterTable) -> "Estimates":
        """The values of the parameters that a smaller model keeps."""
        return replace(self, table=table, values=self.values[self.table.places_of(table)])


@dataclass(frozen=True)
class ParameterCovariance:
    """The sampling covariance of the n estimates, in the order of their table.

    Attributes
    ----------
    joint : (n, n)
        For τ and Ψ it is from the observed information in τ's root, which keeps a singular τ
        singular, or from the sandwich.
    expected_root : (n, r)
        A root of the variances' covariance from the expected information, which ignores the
        boundary and so gives a variance of zero a standard error too. γ's rows are zero.
    gls_root : (p, f)
        A root of C, γ's covariance with the variances taken as known.
    """

    table: ParameterTable
    joint: Array
    expected_root: Array
    gls_root: Array

    @property
    def cov(self) -> Array:
        """(p, p): γ's covariance."""
        size = len(self.table.coefficients)
        return self.joint[:size, :size]

    @property
    def variance_errors(self) -> Array:
        """(n,): the standard errors of τ and Ψ, from the expected information as in HLM2."""
        return np.linalg.norm(self.expected_root, axis=1)

    def with_cov(self, cov: Array) -> "ParameterCovariance":
        """The same, with another covariance of γ."""
        joint = self.joint.copy()
        joint[: len(cov), : len(cov)] = cov
        return replace(self, joint=joint)


@dataclass(frozen=True)
class Information:
    """The standardised problem's curvature at an optimum.

    Attributes
    ----------
    observed, expected : (v, r)
        Roots of cov(θ) from the two kinds of information.
    flat : (v, n)
        Directions, in units of each parameter's own precision, of which the data say nothing.
    """

    profile: ProfiledInformation
    observed: Array
    expected: Array
    flat: Array

    @property
    def gamma_shifts(self) -> Array:
        """(p, r): J times the root of cov(θ)."""
        return self.profile.gamma_slopes.T @ self.observed


def point_estimates(optimum: Optimum, design: Design, reml: bool) -> Estimates:
    space, theta = optimum.coordinates.space, optimum.theta
    table, scaling = design.layout.parameters, design.problem.scaling
    gamma = scaling.origin + scaling.fixed @ optimum.point.gamma
    return Estimates(
        table=table,
        values=table.vector(gamma, scaling.tau(space.tau(theta)), scaling.psi(space.psi(theta))),
        trace=scaling.loglike(optimum.trace, reml),
        converged=optimum.converged,
        ranks=tuple(
            int(np.count_nonzero(optimum.coordinates.values[rows])) for rows in space.factors
        ),
    )


def information(optimum: Optimum) -> Information:
    coordinates, profile = optimum.coordinates, optimum.point.profile()
    count, expected = coordinates.space.variances, profile.expected
    observed = (
        coordinates.jacobian[:count, :count] @ coordinates.quadratic(profile.hessian).inverse_root()
    )
    scale = np.sqrt(np.abs(np.diag(expected)) + 1e-8)
    model = Quadratic(coordinates.derivatives.gradient, expected, scale)
    flat = (model.directions * scale[:, None])[:count, model.values < _UNINFORMED]
    # The deviance's curvature is twice the information.
    return Information(
        profile, np.sqrt(2) * observed, np.sqrt(2) * model.inverse_root()[:count], flat
    )


def model_based(found: Information, design: Design, joint: bool) -> ParameterCovariance:
    """C, plus J cov(θ) J' if `joint`."""
    fixed = design.problem.scaling.fixed
    root = fixed @ np.linalg.cholesky(found.profile.cov)
    changes = variance_changes(design, found.observed)
    changes[:, : len(fixed)] = (fixed @ found.gamma_shifts).T * joint
    cov = changes.T @ changes
    cov[: len(fixed), : len(fixed)] += root @ root.T
    expected = variance_changes(design, found.expected).T
    return ParameterCovariance(design.layout.parameters, cov, expected, root)


def variance_changes(design: Design, directions: Array) -> Array:
    """(r, n): how the table's values change along (v, r) directions of θ, with γ held."""
    layout, scaling, changes = design.layout, design.problem.scaling, directions.T
    tau, psi = layout.space.tau(changes), layout.space.psi_change(changes)
    gamma = np.zeros((len(changes), len(layout.params)))
    return layout.parameters.vector(gamma, scaling.tau(tau), scaling.psi(psi))
