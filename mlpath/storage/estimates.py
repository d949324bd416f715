"""How a fit was made, and its degrees of freedom, as records."""

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting import Fit, Options
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import Estimates
from mlpath.specification.parameters import ParameterTable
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


def read_estimates(estimation: Record, table: ParameterTable, values: Array) -> Estimates:
    return Estimates(
        table=table,
        values=values,
        trace=estimation["objective_by_iteration"],
        converged=estimation["converged"],
        ranks=tuple(estimation["random_effect_ranks"]),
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
