"""The standard errors and degrees of freedom that a fit's options ask for."""

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.errors import DataError
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import (
    Information,
    ParameterCovariance,
    information,
    model_based,
    point_estimates,
)
from mlpath.fitting.kernels import likelihood_of, quadrature_of
from mlpath.fitting.record import Fit, Memo
from mlpath.fitting.sandwich import sandwich
from mlpath.fitting.search import SANDWICHES, Options, optimise
from mlpath.fitting.threads import one_pool
from mlpath.identification import checks
from mlpath.optimise.newton import Optimum

# ML keeps (J - p) / J of a variance; a first-order estimate of that share can fall to zero.
_LEAST_KEPT = 0.1
# Below this share of the outcome's variance, rounding swamps an error variance's information.
_ROUNDED_AWAY = 1e-11


@one_pool()
def fit(design: Design, options: Options, joint: bool = False) -> Fit:
    """`joint` says that an outcome is a predictor although the formulas do not show it."""
    options.check(design)
    checks.require_spare_groups(
        design.layout, [len(each.labels) for each in design.levels.values()]
    )
    likelihood = likelihood_of(design, options.reml, options.quadrature)
    scaling = design.problem.scaling
    optimum = optimise(design, options, likelihood=likelihood)
    found = information(optimum)
    _require_separable_errors(design, optimum, found)
    joint = joint or design.specification.system.endogenous or not design.layout.gaussian
    # For one Gaussian equation under REML, Satterthwaite's test keeps its level as it is.
    plain = options.reml and len(design.layout.outcomes) == 1 and not joint
    corrected = options.ddf is None and options.cov_type == "nonrobust" and not plain
    joint = corrected or (joint and options.cov_type != "gls")
    covariance = model_based(found, design, joint)
    shifts = found.gamma_shifts * joint
    if options.cov_type in SANDWICHES:
        covariance, freedom = sandwich(design, options, optimum.point, found, covariance, shifts)
    elif corrected and design.layout.space.variances:
        covariance, freedom = _corrected(design, options, optimum, found, covariance)
    elif options.ddf == "kenward-roger":
        covariance, freedom = _kenward_roger(design, optimum, found, covariance, shifts)
    elif found.profile.cov_slopes is None:
        freedom = DegreesOfFreedom("normal", scaling.fixed)
    else:
        changes = np.tensordot(found.observed.T, found.profile.cov_slopes, 1)
        cov = found.profile.cov + shifts @ shifts.T
        freedom = DegreesOfFreedom("satterthwaite", scaling.fixed, (cov, changes))
    if options.ddf in ("hlm", "normal"):
        freedom = DegreesOfFreedom(options.ddf, scaling.fixed, (_hlm_freedom(design),))
    estimates = point_estimates(optimum, design, options.reml)
    nodes, capped = quadrature_of(likelihood)
    return Fit(design, options, estimates, covariance, freedom, nodes, capped, Memo(optimum.point))


def _require_separable_errors(design: Design, optimum: Optimum, found: Information) -> None:
    """Refuse a model in which an error variance can be traded for τ at no cost."""
    space, outcomes = design.layout.space, design.layout.outcomes
    shares, psi = np.linalg.norm(found.flat[space.error_part], axis=1), space.psi(optimum.theta)
    for (k, j), share in zip(space.errors, shares, strict=True):
        outcome, flat = outcomes[k].name, share > 1e-3
        if k == j and psi[k, k] < _ROUNDED_AWAY and (flat or not optimum.converged):
            raise DataError(
                f"The errors of '{outcome}' are too small beside its groups' differences to "
                "be told from rounding. Analyse it with one row for each innermost group."
            )
        if flat and share == shares.max():
            raise DataError(
                f"The error variance of '{outcome}' is not identified: groups have no more rows "
                "than random coefficients, at the same predictor values. Make fewer of them "
                f"random, as with (1 | {design.layout.groups}) for the equation's only bar."
            )


def _corrected(
    design: Design,
    options: Options,
    optimum: Optimum,
    found: Information,
    covariance: ParameterCovariance,
) -> tuple[ParameterCovariance, DegreesOfFreedom]:
    """Add to the joint covariance what C loses, on average, by being taken at estimated variances.

    That is Λ (Prasad and Rao's correction), from the observed information so that a variance on
    its boundary adds nothing. ML's variances are too small as well, since they ignore that γ is
    estimated. One Newton step towards REML measures by what share, and in a balanced design
    restores exactly REML's standard errors and degrees of freedom.
    """
    dependence = optimum.point.dependence(found.observed)
    root, changes = design.problem.scaling.fixed @ dependence.root, dependence.first
    added, spare = dependence.added_cov, np.eye(root.shape[1])
    if not options.reml:
        layout = design.layout
        costs = np.c_[[layout.outcomes[r.equation].family.coefficient_cost for r in layout.params]]
        costs = costs[layout.parameters.free_coefficients]
        step = np.tensordot(changes, np.linalg.solve(dependence.root, costs * dependence.root)) / 2
        shares, axes = np.linalg.eigh(np.tensordot(step, changes, 1))
        kept = np.clip(1 - shares, _LEAST_KEPT, 1)
        added = added + axes * (1 / kept - 1) @ axes.T
        spare = axes * np.sqrt(kept) @ axes.T
    cov = covariance.cov + root @ added @ root.T
    freedom = DegreesOfFreedom("corrected", root, (spare, changes), most=design.nobs)
    return covariance.with_cov((cov + cov.T) / 2), freedom


def _kenward_roger(
    design: Design,
    optimum: Optimum,
    found: Information,
    covariance: ParameterCovariance,
    shifts: Array,
) -> tuple[ParameterCovariance, DegreesOfFreedom]:
    dependence = optimum.point.dependence(found.expected)
    root = design.problem.scaling.fixed @ dependence.root
    moved = np.linalg.solve(dependence.root, shifts)
    unadjusted = np.eye(len(moved)) + moved @ moved.T
    cov = root @ (unadjusted + 2 * dependence.added_cov) @ root.T
    freedom = DegreesOfFreedom("kenward-roger", root, (unadjusted, dependence.first))
    return covariance.with_cov(cov), freedom


def _hlm_freedom(design: Design) -> Array:
    """HLM2's degrees of freedom: groups less γ for a random coefficient, else rows less γ.

    Only free γ count, and one that others are tied to has the fewest of theirs.
    """
    layout, table, freedom = design.layout, design.layout.parameters, []
    for regressor in layout.params:
        k, outcome = regressor.equation, layout.outcomes[regressor.equation]
        rows = outcome.observations(design.groups.sizes).sum()
        if outcome.group_level:
            units = (len(design.levels[factor].labels) for factor in layout.constant_in(k))
            rows = min(units, default=design.nobs)
        candidates = [rows - table.count_free(layout.params_of(k))]
        for factor, members in layout.random.items():
            own = layout.params_at(factor, k, regressor.within)
            if regressor in own and any(r.key == (k, regressor.within, ()) for r in members):
                candidates.append(len(design.levels[factor].labels) - layout.count_free(own))
        freedom.append(min(candidates))
    tied = table.solution[:-1, :-1] != 0
    fewest = np.where(tied, np.c_[freedom], np.inf).min(axis=0)
    return np.where(tied, fewest, np.inf).min(axis=1)
