"""Refusing outcomes that are fitted exactly, are separated, or lie outside their family's range."""

from dataclasses import replace
from itertools import product

import numpy as np

from mlpath.design.centres import certain_sides, regressor_values
from mlpath.design.problem import group_product, prepare
from mlpath.design.record import Design
from mlpath.design.statistics import SufficientStatistics
from mlpath.errors import DataError, listing
from mlpath.identification.certain_cells import may_be_infinite
from mlpath.likelihood.generalized import separated
from mlpath.specification.layout import Interaction, Layout, Regressor
from mlpath.terms.columns import ALL

_SAME_AS_MEAN = 0.9999


def refuse_outcome_means(layout: Layout, statistics: SufficientStatistics) -> None:
    """Refuse an outcome's group mean as predictor of a coefficient that covaries with it."""
    random = layout.random[layout.groups]
    for block in layout.blocks:
        members = [random[row] for row in block if row < len(random)]
        members = [r for r in members if r.equation in layout.individual]
        outcomes = [layout.outcomes[r.equation].name for r in members if not r.within + r.between]
        for regressor, outcome in product(members, outcomes):
            params = layout.params_at(layout.groups, regressor.equation, regressor.within)
            predictors = [param.between for param in params if param.between]
            if culprit := _predictor_of_means(outcome, predictors, statistics):
                own = layout.outcomes[regressor.equation].name == outcome
                advice = ' and use effects(..., level="between"), or pass path_cov="by_equation"'
                raise DataError(
                    f"'{':'.join(culprit)}' is the group mean of the outcome '{outcome}'. As a "
                    f"predictor of '{regressor.name}', which covaries with that outcome's "
                    f"intercept, it is not identified. Leave it out{'' if own else advice}."
                )


def _predictor_of_means(
    outcome: str, predictors: list[Interaction], statistics: SufficientStatistics
) -> Interaction:
    """The weightiest of some predictors, if together they reproduce an outcome's group means."""
    moments, place, groups = statistics.moments, statistics.places[outcome,], len(statistics.sizes)
    if not predictors or groups < len(predictors) + 4:
        return ()
    design = np.array([group_product(p, statistics.group_values) for p in predictors])
    design -= design.mean(axis=1, keepdims=True)
    design /= np.maximum(np.linalg.norm(design, axis=1, keepdims=True), 1e-300)
    means = moments.means[place] - moments.means[place].mean()
    weights = np.linalg.lstsq(design @ design.T, design @ means)[0]
    left = (means - weights @ design) ** 2
    explained = left.sum() < (1 - _SAME_AS_MEAN) * (means @ means)
    # A real predictor, however strong, leaves the means' sampling error unexplained.
    covariance = moments.pooled[place, place] / max(statistics.sizes.sum() - groups, 1)
    if explained and left @ moments.weight / groups < 0.2 * covariance:
        return predictors[int(np.argmax(np.abs(weights)))]
    return ()


def require_error_variance(design: Design) -> None:
    """Refuse an outcome that each group's own regression fits exactly."""
    layout, reduced = design.layout, design.problem.reduced
    if layout.error_pairs:
        # Linked equations are reduced on each other's predictors, so a mediator would fit itself.
        reduced = prepare(replace(layout, error_pairs=()), design.statistics, None).reduced
    for k in layout.individual:
        own = np.flatnonzero(reduced.column_equation == k)
        cross = reduced.remainder[own[:, None], own]
        values, vectors = np.linalg.eigh(cross[:-1, :-1])
        rows = reduced.observations[k]
        fitted = values > 1e-10 * rows
        # Rounding is measured within groups, whose means may lie any distance apart.
        varying = reduced.fixed[(reduced.row_equation == k) & (reduced.row_slot > 0), -1]
        rounding = 1e-14 * (cross[-1, -1] + np.sum(varying**2)) + 1e-20 * rows
        left = cross[-1, -1] - np.sum((cross[-1, :-1] @ vectors[:, fitted]) ** 2 / values[fitted])
        if left > rounding or layout.outcomes[k].known_variance:
            continue
        if rows > np.count_nonzero(reduced.fixed[reduced.row_equation == k, -1]) + fitted.sum():
            names = (layout.params[place].name for place in layout.params_of(k))
            raise DataError(
                f"Within groups, the outcome '{layout.outcomes[k].name}' is fitted exactly by "
                f"{listing(names)}, which leaves no error variance."
            )


def require_support(design: Design) -> None:
    """Refuse values that an outcome's family cannot take."""
    for outcome in design.layout.outcomes:
        if not outcome.family.normal_errors:
            outcome.family.check(outcome.name, design.columns.product((outcome.name,)))


def refuse_separation(design: Design) -> None:
    """Refuse complete or quasi-complete separation, under which γ has no finite estimate."""
    layout = design.layout
    for k, outcome in enumerate(layout.outcomes):
        params = [layout.params[place] for place in layout.params_of(k)]
        if outcome.family.normal_errors or not params:
            continue
        columns = design.columns
        rows = np.flatnonzero(certain_sides(outcome, columns) == 0) if outcome.certain else ALL
        fixed = np.array([regressor_values(r, columns, design.centres, rows) for r in params])
        constant = not params[0].within + params[0].between
        if constant:
            fixed[1:] -= fixed[1:].mean(axis=1, keepdims=True)
        fixed /= np.sqrt(np.mean(fixed**2, axis=1, keepdims=True))
        direction = separated(columns.product((outcome.name,), rows), fixed, outcome.family)
        if direction is not None:
            involved = np.flatnonzero(np.abs(direction) > 1e-6 * np.abs(direction).max())
            terms = [params[place] for place in involved if place or not constant]
            names = [regressor.name for regressor in terms]
            raise DataError(
                f"Separation: the outcome '{outcome.name}' is predicted perfectly, in some or all "
                f"rows, by {listing(names or [params[0].name])}, so the estimate would be "
                f"infinite. {_separation_advice(design, k, terms)}"
            )


def _separation_advice(design: Design, k: int, terms: list[Regressor]) -> str:
    layout, pieces = design.layout, {piece for regressor in terms for piece in regressor.pieces}
    if not pieces:
        return "Leave the equation out."
    if pieces & set(layout.dummies):
        return "Remove the term, merge its rare levels, or leave out those rows."
    piece = min(pieces)
    binary = len(pieces) == 1 and np.isin(design.columns.product((piece,)), (0, 1)).all()
    if binary and may_be_infinite(design, k, layout.sources[piece][0]):
        return f"Remove the term, or write C({piece}) to fit the others without those rows."
    return "Remove the term."


def refuse_separating_groups(design: Design) -> None:
    """Refuse a binary outcome that varies within at most one group: τ would be infinite."""
    layout = design.layout
    for factor in design.columns.factors:
        for random in layout.random.get(factor.name, ()):
            outcome = layout.outcomes[random.equation]
            if not outcome.family.binary or random.within + random.between:
                continue
            events = np.bincount(factor.codes, design.columns.product((outcome.name,)))
            shares = (events / factor.sizes)[factor.sizes > 1]
            if np.count_nonzero(shares % 1) == 1 and np.ptp(shares) == 1:
                raise DataError(
                    f"The outcome '{outcome.name}' changes within only one group of "
                    f"'{factor.name}', so its variance over groups cannot be estimated. It "
                    "describes groups rather than rows: keep one row of each group, and fit an "
                    "ordinary regression such as statsmodels' Logit."
                )
