"""Linear predictors, on the fitted rows or on new data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.group_tables import locate
from mlpath.data.grouping import Grouping
from mlpath.data.sample import Sample, Variable
from mlpath.design.centres import Centres, certain_sides, regressor_values
from mlpath.design.one_pass import summarise
from mlpath.design.record import Design
from mlpath.errors import DataError
from mlpath.specification.layout import CentredInteraction, Outcome, Regressor
from mlpath.terms.columns import Columns

# Each factor's (q, J) random effects; a factor that is left out adds none.
Effects = Mapping[str, Array]


@dataclass(frozen=True)
class PredictionRows:
    """Rows ready for a prediction; `places` finds their levels among the model's, or gives -1."""

    columns: Columns
    centres: Centres
    places: Mapping[str, Array]

    @classmethod
    def fitted(cls, design: Design) -> "PredictionRows":
        places = {name: np.arange(len(level.sizes)) for name, level in design.levels.items()}
        return cls(design.columns, design.centres, places)

    @classmethod
    def of(cls, design: Design, k: int, sample: Sample, fresh: bool = False) -> "PredictionRows":
        """Equation k on any sample. Known groups keep their fitted means, unless `fresh`."""
        regressors = design.layout.regressors_of(k)
        columns = design.evaluate(sample, design.layout.pieces_of(k), fresh)
        _refuse_unseen_cells(design.layout.outcomes[k], columns)
        places = {
            each.name: locate(
                each.labels, design.levels[each.name].labels, "the new data", "the model"
            )
            for each in columns.factors
        }
        known = None if fresh else places.get(design.layout.groups)
        return cls(columns, centres_on(design, regressors, columns, known), places)

    def by_row(self, values: Array, factor: Grouping) -> Array:
        """Values of a factor's fitted levels, row by row; zero in other levels."""
        places = self.places[factor.name]
        return (values[places] * (places >= 0))[factor.codes]

    def values(self, regressor: Regressor) -> Array:
        return regressor_values(regressor, self.columns, self.centres)


def _refuse_unseen_cells(outcome: Outcome, columns: Columns) -> None:
    for name, weights in outcome.aliased.items():
        terms = np.array([weight * columns.product(pieces) for pieces, weight in weights.items()])
        if count := np.count_nonzero(np.abs(terms.sum(axis=0)) > 1e-5 * np.abs(terms).sum(axis=0)):
            raise DataError(
                f"{count:,} rows of the new data have a combination of levels that the model has "
                f"not seen, and would need the aliased '{name}'. Leave them out."
            )


def centres_on(
    design: Design, regressors: Iterable[Regressor], columns: Columns, known: Array | None = None
) -> Centres:
    """Some regressors' centres on other rows.

    Grand means are the fit's. So are the means of the groups that `known` finds among the model's.
    """
    by_group: dict[CentredInteraction, Array] = {}
    centres = Centres(by_group, design.centres.overall)
    for column in dict.fromkeys(c for regressor in regressors for c in regressor.group_centred):
        means = columns.factors[0].means(centres.product(column, columns))
        if known is not None:
            means = np.where(known >= 0, design.centres.by_group[column][known], means)
        by_group[column] = means
    return centres


def removed_mean(design: Design, k: int, frame: PredictionRows) -> Array:
    """What equation k's scores leave out: on deviation scores the group's mean, and else zero."""
    outcome = design.layout.outcomes[k]
    if not outcome.deviation:
        return np.zeros(frame.columns.count)
    return frame.by_row(design.centres.by_group[outcome.name,], frame.columns.factors[0])


def linear_predictor(
    design: Design, k: int, frame: PredictionRows, gamma: Array, effects: Effects
) -> Array:
    """Equation k's F γ + Z U, plus any `removed_mean`. A level that is new has no U."""
    layout, total = design.layout, removed_mean(design, k, frame)
    for place in layout.params_of(k):
        total += gamma[place] * frame.values(layout.params[place])
    for factor in frame.columns.factors:
        for regressor, values in zip(
            layout.random[factor.name], effects.get(factor.name, ()), strict=False
        ):
            if regressor.equation == k:
                total += frame.by_row(values, factor) * frame.values(regressor)
    if layout.outcomes[k].certain:
        sides = certain_sides(layout.outcomes[k], frame.columns)
        total = np.where(sides, np.copysign(np.inf, sides), total)
    return total


def unresolved_variance(
    design: Design, k: int, frame: PredictionRows, tau: Array, effects: Effects
) -> Array:
    """Z τ Z' by row, for the random effects that `linear_predictor` sets to zero."""
    layout, total = design.layout, np.zeros(frame.columns.count)
    codes = {factor.name: factor.codes for factor in frame.columns.factors}
    for name in layout.random:
        rows = [
            i for i in range(len(tau))[layout.rows_of(name)] if layout.all_random[i].equation == k
        ]
        random = np.array([frame.values(layout.all_random[i]) for i in rows])
        if rows:
            variance = np.sum(tau[np.ix_(rows, rows)] @ random * random, axis=0)
            known = name in effects and name in codes
            total += variance * (frame.places[name][codes[name]] < 0) if known else variance
    return total


def within_squares(design: Design, k: int, gamma: Array) -> Array:
    """Each group's sum of squares of equation k's y − F γ about its own mean."""
    layout, statistics, outcome = (
        design.layout,
        design.statistics,
        (design.layout.outcomes[k].name,),
    )
    if statistics.moments.complete:
        slopes = np.zeros(statistics.moments.means.shape)
        slopes[statistics.places[outcome]] = 1
        for place in layout.params_of(k):
            if (regressor := layout.params[place]).within:
                moderator = design.groups.between([regressor])[0]
                slopes[statistics.places[regressor.column]] -= gamma[place] * moderator
        return np.einsum("aj,abj,bj->j", slopes, statistics.moments.cross, slopes)
    columns, errors = design.columns, design.columns.product(outcome)
    if gamma.any():
        errors = errors - linear_predictor(design, k, PredictionRows.fitted(design), gamma, {})
    return summarise([errors.__getitem__], 1, columns.factors[0], columns.precisions).cross[0, 0]


def with_values(sample: Sample, name: str, values: Array) -> Sample:
    variable = Variable(pd.Series(values, name=name, copy=False))
    return replace(sample, variables={**sample.variables, name: variable})
