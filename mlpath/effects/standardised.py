"""The factors that put coefficients in standard deviations."""

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.specification.layout import CentredInteraction


def standard_units(design: Design, total: bool) -> Array:
    """For each γ, its predictors' standard deviations over its outcome's."""
    layout, statistics = design.layout, design.statistics
    moments, groups = statistics.moments, len(statistics.sizes)
    # Known variances weight the rows, and may leave one row to a group.
    total, per_row = total or groups == design.nobs, moments.weight.sum() / design.nobs

    def deviation(column: CentredInteraction) -> float:
        if not column:
            return 1.0
        place = statistics.places[column]
        means, squares = moments.means[place], moments.pooled[place, place]
        if total:
            squares += moments.weight @ (means - np.average(means, weights=moments.weight)) ** 2
        return float(np.sqrt(squares / per_row / (design.nobs - (1 if total else groups))))

    outcomes = [
        np.std(design.group_variables.values[outcome.name], ddof=1)
        if outcome.group_level
        else deviation((outcome.name,) if outcome.family.identity_link else ())
        for outcome in layout.outcomes
    ]
    return np.array(
        [
            deviation(r.column)
            * np.prod([np.std(design.group_variables.values[piece], ddof=1) for piece in r.between])
            / outcomes[r.equation]
            for r in layout.params
        ]
    )
