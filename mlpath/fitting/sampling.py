"""The standard errors and degrees of freedom that a fit's options ask for."""

from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design import checks
from mlpath.design.model_design import Design
from mlpath.design.problem import prepare
from mlpath.errors import DataError
from mlpath.estimation.optimiser import Optimum
from mlpath.estimation.reduction import Reduced
from mlpath.estimation.two_level import TwoLevel, TwoLevelPoint
from mlpath.fitting.likelihoods import likelihood_of, quadrature_of
from mlpath.fitting.record import Fit
from mlpath.fitting.search import SANDWICHES, Options, optimise
from mlpath.fitting.threads import one_pool
from mlpath.inference.estimates import (
    Information,
    Sampling,
    information,
    model_based,
    point_estimates,
)
from mlpath.inference.freedom import Freedom
from mlpath.inference.small_sample import group_scores, kenward_roger


@one_pool()
def fit(design: Design, options: Options, joint: bool = False) -> Fit:
    """`joint` says that an outcome is a predictor although the formulas do not show it."""
    options.check(design)
    checks.require_spare_groups(
        design.layout, [len(each.labels) for each in design.levels.values()]
    )
    likelihood = likelihood_of(design, options.reml, options.quadrature)
    basis = design.problem.basis
    optimum = optimise(design, options, likelihood=likelihood)
    found = information(optimum)
    _require_separable_errors(design, found)
    joint = joint or design.specification.system.endogenous or not design.layout.gaussian
    joint = joint and options.cov_type != "gls"
    sampling = model_based(found, optimum, basis, joint)
    shifts = found.gamma_shifts * joint
    if options.cov_type in SANDWICHES:
        sampling, freedom = _sandwich(design, options, optimum, found, sampling, shifts)
    elif options.ddf == "kenward-roger":
        sampling, freedom = _kenward_roger(design, optimum, found, sampling, shifts)
    elif found.profile.cov_slopes is None:
        freedom = Freedom("normal", basis.fixed)
    else:
        changes = np.tensordot(found.observed.T, found.profile.cov_slopes, 1)
        cov = found.profile.cov + shifts @ shifts.T
        freedom = Freedom("satterthwaite", basis.fixed, (cov, changes))
    if options.ddf in ("hlm", "normal"):
        freedom = Freedom(options.ddf, basis.fixed, (_hlm_freedom(design),))
    estimates = point_estimates(optimum, basis, options.reml)
    result = Fit(design, options, estimates, sampling, freedom, *quadrature_of(likelihood))
    result.point = optimum.point
    return result


def _require_separable_errors(design: Design, found: Information) -> None:
    """Refuse a model in which an error variance can be traded for τ at no cost."""
    space = design.layout.space
    if found.flat.size:
        shares = np.linalg.norm(found.flat[space.error_part], axis=1)
        if shares.size and shares.max() > 1e-3:
            outcome = design.layout.outcomes[space.errors[int(shares.argmax())][0]].name
            raise DataError(
                f"The error variance of '{outcome}' is not identified: groups have no more rows "
                "than random coefficients, at the same predictor values. Fix a path with a bar, "
                "as in + (1 | group)."
            )


def _kenward_roger(
    design: Design, optimum: Optimum, found: Information, sampling: Sampling, shifts: Array
) -> tuple[Sampling, Freedom]:
    point = optimum.point
    assert isinstance(point, TwoLevelPoint)
    adjusted, changes = kenward_roger(point, found.expected)
    root = design.problem.basis.fixed @ point.cov_root
    moved = np.linalg.solve(point.cov_root, shifts)
    cov = root @ (adjusted + moved @ moved.T) @ root.T
    unadjusted = np.eye(len(root)) + moved @ moved.T
    return replace(sampling, cov=cov), Freedom("kenward-roger", root, (unadjusted, changes))


def _sandwich(
    design: Design,
    options: Options,
    optimum: Optimum,
    found: Information,
    sampling: Sampling,
    shifts: Array,
) -> tuple[Sampling, Freedom]:
    layout, sizes = design.layout, design.groups.sizes
    checks.require_room_for_sandwich(len(sizes), len(layout.params))
    problem = prepare(layout, design.complete_summary, None, complete=True)
    assert isinstance(problem.system, Reduced)
    point = TwoLevel(problem.system, options.reml).evaluate(optimum.point.theta)
    rows = np.array([sizes**0 if o.group_level else sizes - o.deviation for o in layout.outcomes])
    scores = group_scores(point, rows, options.cov_type == "CR2")
    root = problem.basis.fixed @ point.cov_root
    directions = scores.theta @ found.observed
    influence = scores.gamma @ root.T + directions @ (problem.basis.fixed @ shifts).T
    sampling = replace(
        sampling,
        cov=influence.T @ influence,
        cross=influence.T @ directions,
        spread=directions.T @ directions,
    )
    return sampling, Freedom("bell-mccaffrey", root, (scores.own, scores.shared))


def _hlm_freedom(design: Design) -> Array:
    """Groups less its γ for a random coefficient; rows less the equation's γ for a fixed one."""
    layout, freedom = design.layout, []
    for regressor in layout.params:
        k, outcome = regressor.equation, layout.outcomes[regressor.equation]
        groups = len(design.groups.labels)
        rows = groups if outcome.group_level else design.nobs - groups * outcome.deviation
        candidates = [rows - len(layout.params_of(k))]
        for factor, members in layout.random.items():
            own = layout.params_at(factor, k, regressor.within)
            if regressor in own and any(r.key == (k, regressor.within, ()) for r in members):
                candidates.append(len(design.levels[factor].labels) - len(own))
        freedom.append(min(candidates))
    return np.array(freedom, dtype=float)
