"""An optimum's parameters and their sampling covariance, on the data's own scale."""

from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.scaling import Scaling
from mlpath.optimise.local_cholesky import Quadratic
from mlpath.optimise.newton import Optimum
from mlpath.optimise.objective import ProfiledInformation

# Relative curvature that counts as none. Rounding leaves up to a tenth of it with several factors.
_UNINFORMED = 1e-9


@dataclass(frozen=True)
class Estimates:
    """Point estimates, with the log-likelihood at each iteration and each factor's rank of τ."""

    gamma: Array
    tau: Array
    psi: Array
    trace: Array
    converged: bool
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class CovarianceRoot:
    """A covariance of τ and Ψ, as their changes along r independent unit-variance directions.

    Attributes
    ----------
    tau : (r, Q, Q)
    psi : (r, K, K)
    """

    tau: Array
    psi: Array


@dataclass(frozen=True)
class ParameterCovariance:
    """The joint sampling distribution of the estimates.

    Attributes
    ----------
    cov : (p, p)
        γ's covariance as reported.
    gls_root : (p, p)
        A root of C, γ's covariance with the variances taken as known.
    observed
        From the observed information in τ's root, which keeps a singular τ singular.
    expected
        From the expected information on the variance scale, which ignores the boundary.
    cross : (p, r)
        γ's covariance with the directions of `observed`.
    spread : (r, r)
        Those directions' own covariance: the identity, except under a sandwich.
    """

    cov: Array
    gls_root: Array
    observed: CovarianceRoot
    expected: CovarianceRoot
    cross: Array
    spread: Array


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


def point_estimates(optimum: Optimum, scaling: Scaling, reml: bool) -> Estimates:
    space, theta = optimum.coordinates.space, optimum.theta
    return Estimates(
        gamma=scaling.offset + scaling.fixed @ optimum.point.gamma,
        tau=scaling.tau(space.tau(theta)),
        psi=scaling.psi(space.psi(theta)),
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


def model_based(
    found: Information, optimum: Optimum, scaling: Scaling, joint: bool
) -> ParameterCovariance:
    """C, plus J cov(θ) J' if `joint`."""
    space = optimum.coordinates.space
    root = scaling.fixed @ np.linalg.cholesky(found.profile.cov)
    cross = scaling.fixed @ found.gamma_shifts * joint

    def shifts(directions: Array) -> CovarianceRoot:
        return CovarianceRoot(
            scaling.tau(space.tau(directions.T)), scaling.psi(space.psi_change(directions.T))
        )

    return ParameterCovariance(
        cov=root @ root.T + cross @ cross.T,
        gls_root=root,
        observed=shifts(found.observed),
        expected=shifts(found.expected),
        cross=cross,
        spread=np.eye(cross.shape[1]),
    )
