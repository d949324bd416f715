"""A model's coefficients under complete pooling, none, and the steps between.

A Gaussian model with one factor has them from its groups' moments, and any other from its rows.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.problem import prepare
from mlpath.design.record import Design
from mlpath.fitting.record import Fit
from mlpath.inference.variance_tests import own_regressions
from mlpath.pooling import row_regressions
from mlpath.pooling.least_squares import LeastSquares, OwnCoefficient, common_fit, second_stage
from mlpath.specification import needs


def common_fits(design: Design, clustered: bool) -> tuple[LeastSquares, LeastSquares]:
    """γ from one regression on all rows, without and with a dummy for each group."""
    layout = design.layout
    needs.POOLING.require(needs.traits(layout))
    problem = (
        prepare(layout, design.complete_statistics, None, True) if layout.moments_suffice else None
    )

    def regression(k: int, dummies: bool) -> LeastSquares:
        if problem is None:
            return row_regressions.common_fit(design, k, dummies, clustered)
        return common_fit(problem, k, dummies, clustered)

    pooled, within = (LeastSquares.missing(len(layout.params)) for _ in range(2))
    for k, outcome in enumerate(layout.outcomes):
        places = layout.params_of(k)
        for target, dummies in ((pooled, False), (within, not outcome.deviation)):
            found = regression(k, dummies)
            target.estimate[places], target.se[places] = found.estimate, found.se
    absorbed = [
        not r.within and all(layout.groups in layout.constant_within[piece] for piece in r.between)
        for r in layout.params
    ]
    within.estimate[absorbed] = within.se[absorbed] = np.nan
    return pooled, within


def separate_fits(design: Design, robust: bool) -> tuple[LeastSquares, LeastSquares]:
    """γ from the groups' own coefficients: their mean, and their regression on W."""
    unpooled, two_stage = (LeastSquares.missing(len(design.layout.params)) for _ in range(2))
    for own in (each for each in _own_coefficients(design) if each.places):
        found, predictors = second_stage(own, robust), own.predictors
        two_stage.estimate[own.places], two_stage.se[own.places] = found.estimate, found.se
        # The mean estimates the between-group constant only if every moderator averages zero.
        uncentred = np.abs(predictors.mean(axis=1)) > 1e-9 * np.abs(predictors).max(axis=1)
        if uncentred.sum() == 1 and (predictors[uncentred] == 1).all():
            constant = np.compress(uncentred, own.places)
            found = second_stage(replace(own, predictors=predictors[uncentred]), robust)
            unpooled.estimate[constant], unpooled.se[constant] = found.estimate, found.se
    return unpooled, two_stage


def by_group(fit: Fit) -> dict[str, Array]:
    """The (n, J) values of each group's level-1 coefficients under each estimator."""
    design, layout = fit.design, fit.design.layout
    needs.POOLING.require(needs.traits(layout))
    count, own = len(layout.coefficients), _own_estimates(design)
    _, owners, columns = fit.between_design(layout.groups)
    factor, posterior = np.ones(own.estimate.shape), fit.random_effects[layout.groups].cov
    places = {regressor.key: row for row, regressor in enumerate(layout.coefficients)}
    for row, regressor in enumerate(layout.random[layout.groups]):
        if regressor.key in places and (variance := fit.estimates.tau[row, row]) > 0:
            factor[places[regressor.key]] = np.clip(posterior[row, row] / variance, 0, 1)
    return {
        "n": np.broadcast_to(design.groups.sizes, factor.shape),
        "pooled": np.where(owners == np.arange(count)[:, None], _pooled(design), 0) @ columns,
        "unpooled": own.estimate,
        "unpooled_se": own.se,
        "multilevel": fit.group_coefficients(layout.groups)[2][:count],
        "pooling_factor": factor,
    }


def _pooled(design: Design) -> Array:
    if design.layout.gaussian:
        # The standardised outcome is the pooled residual, so the basis starts from the pooled γ.
        return design.problem.scaling.origin
    equations = range(len(design.layout.outcomes))
    fits = (row_regressions.common_fit(design, k, False, False) for k in equations)
    return np.concatenate([each.estimate for each in fits])


def _own_coefficients(design: Design) -> Iterator[OwnCoefficient]:
    layout = design.layout
    if not layout.moments_suffice:
        yield from row_regressions.own_coefficients(design)
        return
    for coefficient, values in zip(layout.coefficients, own_regressions(design)[0], strict=True):
        places = layout.params_of(coefficient.equation, coefficient.within)
        predictors = design.groups.between([layout.params[place] for place in places])
        yield OwnCoefficient(places, predictors, values)


def _own_estimates(design: Design) -> LeastSquares:
    layout = design.layout
    if not layout.moments_suffice:
        return row_regressions.own_estimates(design)
    own, fits = own_regressions(design)
    rows = np.array([o.observations(design.groups.sizes).sum() for o in layout.outcomes])
    spare = rows[layout.individual] - fits.rank.sum(axis=1)
    errors = 1.0 if layout.known_variances else fits.squares / np.where(spare > 0, spare, np.nan)
    variances = np.broadcast_to(errors, spare.shape)[
        [r.equation for r in layout.coefficients], None
    ]
    return LeastSquares(own, np.sqrt(np.maximum(variances, 0) * fits.unit_variance))
