"""The estimates, their covariance and their degrees of freedom as records."""

import numpy as np

from mlpath.fitting import Fit, Options
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import CovarianceRoot, Estimates, ParameterCovariance
from mlpath.storage.parameters import (
    coefficient_places,
    directions,
    from_vector,
    joint_covariance,
    parameter_table,
    to_vector,
)
from mlpath.storage.values import Record

# By rule for degrees of freedom, the names of the arrays that it needs.
FREEDOM_ARRAYS = {
    "normal": (),
    "hlm": ("by_coefficient",),
    "satterthwaite": ("covariance", "covariance_derivatives"),
    "corrected": ("covariance", "covariance_derivatives"),
    "kenward-roger": ("covariance", "covariance_derivatives"),
    "bell-mccaffrey": ("score_covariances", "score_design_products"),
}


def write_parameters(fit: Fit, model: Record) -> Record:
    found, sampling = fit.estimates, fit.sampling
    table = parameter_table(model, with_variances=bool(found.psi.size))
    moves = directions(table, sampling.observed.tau, sampling.observed.psi)
    return Record(
        table=table,
        estimates=to_vector(table, found.gamma, found.tau, found.psi),
        covariance=joint_covariance(table, sampling.cov, moves, sampling.cross, sampling.spread),
        expected_covariance_root=directions(table, sampling.expected.tau, sampling.expected.psi).T,
        gls_covariance_root=sampling.gls_root,
    )


def read_estimates(parameters: Record, estimation: Record) -> Estimates:
    gamma, tau, psi = from_vector(parameters["table"], parameters["estimates"])
    return Estimates(
        gamma=gamma,
        tau=tau,
        psi=psi,
        trace=estimation["objective_by_iteration"],
        converged=estimation["converged"],
        ranks=tuple(estimation["random_effect_ranks"]),
    )


def read_sampling(parameters: Record) -> ParameterCovariance:
    """Split the saved covariance into the blocks of γ and the variances, without factoring it."""
    table, joint = parameters["table"], parameters["covariance"]
    places = coefficient_places(table)
    others = np.setdiff1d(np.arange(len(table)), places)
    _, observed_tau, observed_psi = from_vector(table, others[:, None] == np.arange(len(table)))
    _, expected_tau, expected_psi = from_vector(table, parameters["expected_covariance_root"].T)
    return ParameterCovariance(
        cov=joint[np.ix_(places, places)],
        gls_root=parameters["gls_covariance_root"],
        observed=CovarianceRoot(tau=observed_tau, psi=observed_psi),
        expected=CovarianceRoot(tau=expected_tau, psi=expected_psi),
        cross=joint[np.ix_(places, others)],
        spread=joint[np.ix_(others, others)],
    )


def write_estimation(fit: Fit) -> Record:
    options = fit.options
    return Record(
        options=Record(
            reml=options.reml,
            method=options.method,
            cov_type=options.cov_type,
            ddf=options.ddf,
            maxiter=options.maxiter,
            quadrature=options.quadrature,
        ),
        converged=fit.estimates.converged,
        objective_by_iteration=fit.estimates.trace,
        random_effect_ranks=list(fit.estimates.ranks),
        quadrature_nodes=fit.nodes,
        quadrature_unconfirmed=fit.nodes_capped,
    )


def read_options(estimation: Record) -> Options:
    record = estimation["options"]
    return Options(
        reml=record["reml"],
        method=record["method"],
        cov_type=record["cov_type"],
        ddf=record["ddf"],
        maxiter=record["maxiter"],
        quadrature=record["quadrature"],
    )


def write_freedom(freedom: DegreesOfFreedom) -> Record:
    return Record(
        zip(FREEDOM_ARRAYS[freedom.rule], freedom.arrays, strict=False),
        method=freedom.rule,
        basis=freedom.root,
        maximum=freedom.most if np.isfinite(freedom.most) else None,
    )


def read_freedom(record: Record) -> DegreesOfFreedom:
    return DegreesOfFreedom(
        rule=record["method"],
        root=record["basis"],
        arrays=tuple(record[name] for name in FREEDOM_ARRAYS[record["method"]]),
        most=np.inf if record["maximum"] is None else record["maximum"],
    )
