"""Cluster-robust standard errors: Liang and Zeger's CR0, and Bell and McCaffrey's CR2."""

from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import Information, ParameterCovariance, variance_changes
from mlpath.fitting.kernels import by_cluster
from mlpath.fitting.search import Options
from mlpath.identification.checks import require_room_for_sandwich
from mlpath.optimise.objective import Evaluation


def sandwich(
    design: Design,
    options: Options,
    point: Evaluation,
    found: Information,
    covariance: ParameterCovariance,
    shifts: Array,
) -> tuple[ParameterCovariance, DegreesOfFreedom]:
    """The sum of the squared influences C s_γ + J cov(θ) s_θ of the outermost factor's groups.

    `shifts` is J times the root of cov(θ), or zero where γ is taken as orthogonal to θ.
    """
    name, fixed, profile = design.clusters, design.problem.scaling.fixed, found.profile
    assert name is not None
    require_room_for_sandwich(len(design.levels[name].sizes), len(point.gamma))
    point, factor = by_cluster(design, options.reml, point), list(design.levels).index(name)
    leverage = point.leverage(factor, reduce_bias=options.cov_type == "CR2")
    # A step along a direction of θ moves γ too, since cov(θ) has γ profiled out.
    directions = point.scores(factor) @ np.vstack([found.observed, found.gamma_shifts])
    through_gamma = leverage.scores @ np.linalg.solve(leverage.root, profile.cov)
    influence = directions @ variance_changes(design, found.observed)
    influence[:, : len(fixed)] = (through_gamma + directions @ shifts.T) @ fixed.T
    covariance = replace(covariance, joint=influence.T @ influence)
    arrays = leverage.own, leverage.shared
    return covariance, DegreesOfFreedom("bell-mccaffrey", fixed @ leverage.root, arrays)
