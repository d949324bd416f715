"""From a layout and its columns to the standardised arrays that estimation takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from mlpath.arrays import Array
from mlpath.design.centres import Centres, certain_sides, regressor_values
from mlpath.design.collinearity import naming_dependence
from mlpath.design.statistics import SufficientStatistics
from mlpath.likelihood.independent import IndependentSystems
from mlpath.likelihood.moments.reduction import Reduced, reduce
from mlpath.likelihood.moments.sums import CONSTANT, MomentColumns, MomentEquation
from mlpath.likelihood.restriction import restrict
from mlpath.likelihood.rows import RawEquation, RowSystem, standardise
from mlpath.likelihood.scaling import DependentColumn, Scaling
from mlpath.specification.group_level import unit_columns
from mlpath.specification.layout import Interaction, Layout, Regressor
from mlpath.specification.submodels import keep_equations
from mlpath.terms.columns import Columns

System = TypeVar("System", Reduced, RowSystem)


@dataclass(frozen=True)
class Problem:
    """A standardised system, and the way back to the data's scale."""

    system: Reduced | RowSystem | IndependentSystems
    scaling: Scaling

    @property
    def reduced(self) -> Reduced:
        """The groups' pseudo-observations, which only a model whose moments suffice has."""
        return cast(Reduced, self.system)


def prepare(
    layout: Layout,
    statistics: SufficientStatistics,
    columns: Columns | None,
    complete: bool = False,
) -> Problem:
    """Standardise the system, and refuse a design that lacks full rank."""
    with naming_dependence(layout):
        return standardised(layout, statistics, columns, complete)


def standardised(
    layout: Layout,
    statistics: SufficientStatistics,
    columns: Columns | None,
    complete: bool = False,
) -> Problem:
    system: Reduced | RowSystem | IndependentSystems
    if layout.moments_suffice:
        equations = moment_equations(layout, statistics)
        reduced = reduce(statistics.moments, equations, layout.space, complete)
        system, scaling = _constrained(layout, *reduced)
    else:
        assert columns is not None
        together = not layout.among_groups
        system, scaling = (row_system if together else _in_parts)(
            layout, statistics.centres, columns
        )
    return Problem(system, scaling.with_precisions(statistics.log_precisions))


def _constrained(layout: Layout, system: System, scaling: Scaling) -> tuple[System, Scaling]:
    """The system in the coefficients that the constraints leave free."""
    if not layout.constraints or not layout.parameters.constrained:
        return system, scaling
    restriction, scaling = restrict(scaling, layout.parameters.solution)
    return system.restricted(restriction), scaling


def _in_parts(
    layout: Layout, centres: Centres, columns: Columns
) -> tuple[IndependentSystems, Scaling]:
    """The level-1 equations on the rows, and each group-level one on its own units."""
    runs = [(range(len(layout.individual)), columns)] if layout.individual else []
    for k in layout.among_groups:
        runs.append((range(k, k + 1), unit_columns(layout, k, columns)))
    parts = []
    for equations, own in runs:
        try:
            parts.append(row_system(keep_equations(layout, equations), centres, own))
        except DependentColumn as found:
            raise DependentColumn(equations[found.equation], found.factor, found.sums) from None
    systems, bases = zip(*parts, strict=True)
    whole = IndependentSystems(systems, layout.space)
    return whole, whole.scaling(bases)


def row_system(layout: Layout, centres: Centres, columns: Columns) -> tuple[RowSystem, Scaling]:
    """The system row by row; an equation's design is built only while it is standardised."""
    weight = 1.0 if columns.precisions is None else np.sqrt(columns.precisions)
    # A row that an equation leaves out is all zeros there, which adds a constant to the likelihood.
    left_out = {
        k: certain_sides(o, columns) != 0 for k, o in enumerate(layout.outcomes) if o.certain
    }
    constant = sum(
        rows.sum() * layout.outcomes[k].family.log_kernel(np.zeros(1), np.zeros(1))[0]
        for k, rows in left_out.items()
    )

    def design(regressors: Sequence[Regressor], k: int, *last: Array) -> Array:
        own = [regressor for regressor in regressors if regressor.equation == k]
        matrix = np.empty((len(own) + len(last), columns.count))
        for row, regressor in zip(matrix, own, strict=False):
            row[:] = regressor_values(regressor, columns, centres)
        matrix[len(own) :] = np.reshape(last, (len(last), columns.count))
        matrix *= weight * ~left_out[k] if k in left_out else weight
        return matrix

    raw = (
        RawEquation(
            outcome.family,
            design(layout.params, k, columns.product((outcome.name,))),
            tuple(design(members, k) for members in layout.random.values()),
        )
        for k, outcome in enumerate(layout.outcomes)
    )
    codes = tuple(factor.codes for factor in columns.factors)
    system, scaling = standardise(raw, codes, tuple(map(len, columns.factors)), layout.space)
    scaling = replace(scaling, log_jacobian=scaling.log_jacobian - constant)
    return _constrained(layout, system, scaling)


def moment_equations(layout: Layout, statistics: SufficientStatistics) -> list[MomentEquation]:
    moments, groups = statistics.moments, len(statistics.sizes)
    ones = np.ones(groups)

    def describe(regressors: Sequence[Regressor]) -> MomentColumns:
        index = [statistics.places[r.column] if r.within else CONSTANT for r in regressors]
        means = [ones if place == CONSTANT else moments.means[place] for place in index]
        return MomentColumns(
            np.array(index, dtype=int),
            tuple(
                mean - statistics.centres.of(r) if r.centring else mean
                for r, mean in zip(regressors, means, strict=True)
            ),
            tuple(
                group_product(r.between, statistics.group_values) if r.between else None
                for r in regressors
            ),
        )

    equations = []
    for k, outcome in enumerate(layout.outcomes):
        fixed = describe([regressor for regressor in layout.params if regressor.equation == k])
        random = describe([regressor for regressor in layout.all_random if regressor.equation == k])
        if outcome.group_level:
            own = MomentColumns(
                np.array([CONSTANT]), (statistics.group_values[outcome.name],), (None,)
            )
            weight: Array | None = ones
        else:
            own = describe([Regressor(outcome.name, k, (outcome.name,))])
            weight = None if outcome.deviation else np.sqrt(moments.weight)
        counts = outcome.observations(statistics.sizes)
        equations.append(MomentEquation(fixed + own, random, weight, counts))
    return equations


def group_product(pieces: Interaction, values: Mapping[str, Array]) -> Array:
    """A group-level column; the empty product is a scalar 1."""
    result = values[pieces[0]] if pieces else np.ones(())
    for piece in pieces[1:]:
        result = result * values[piece]
    return result
