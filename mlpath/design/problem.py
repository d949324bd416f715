"""From a layout and its columns to the standardised arrays that estimation takes."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np

from mlpath.arrays import Array
from mlpath.design.one_pass import summarise
from mlpath.errors import DataError, listing
from mlpath.likelihood.independent import IndependentSystems
from mlpath.likelihood.moments.reduction import Reduced, reduce
from mlpath.likelihood.moments.sums import CONSTANT, MomentColumns, MomentEquation, Moments
from mlpath.likelihood.restriction import restrict
from mlpath.likelihood.rows import RawEquation, RowSystem, standardise
from mlpath.likelihood.scaling import DependentColumn, Scaling
from mlpath.specification.group_level import unit_columns
from mlpath.specification.layout import CentredInteraction, Interaction, Layout, Outcome, Regressor
from mlpath.specification.submodels import keep_equations
from mlpath.terms.columns import ALL, Columns, Rows

System = TypeVar("System", Reduced, RowSystem)


@dataclass(frozen=True)
class Centres:
    """Each level-1 column's means over the analysed rows: by group, and overall."""

    by_group: Mapping[CentredInteraction, Array] = field(default_factory=dict)
    overall: Mapping[CentredInteraction, float] = field(default_factory=dict)

    def of(self, regressor: Regressor) -> Array | float:
        if regressor.centring == "group":
            return self.by_group[regressor.column]
        return self.overall[regressor.column] if regressor.centring == "grand" else 0.0

    def including(
        self, products: Sequence[CentredInteraction], means: Iterable[Array], sizes: Array
    ) -> "Centres":
        """With further columns' group means. A grand mean that is already known stays."""
        by_group = dict(zip(products, means, strict=True))
        overall = {product: grand_mean(own, sizes) for product, own in by_group.items()}
        return Centres({**self.by_group, **by_group}, {**overall, **self.overall})

    def among(self, groups: Array) -> "Centres":
        """The centres of some of the groups."""
        return Centres({name: own[groups] for name, own in self.by_group.items()}, self.overall)

    def product(self, column: CentredInteraction, columns: Columns, rows: Rows = ALL) -> Array:
        """A product of pieces, some of which are centred first."""
        factors = (
            columns.pieces[piece].at(rows)
            if isinstance(piece, str)
            else columns.pieces[piece[0]].at(rows) - self.at(piece[:1], piece[1], columns, rows)
            for piece in column
        )
        return functools.reduce(np.multiply, factors)

    def at(
        self, column: CentredInteraction, how: str, columns: Columns, rows: Rows
    ) -> Array | float:
        """A column's "group" or "grand" mean, row by row."""
        if how == "grand":
            return self.overall[column]
        return self.by_group[column][columns.factors[0].codes[rows]]


@dataclass(frozen=True)
class SufficientStatistics:
    """What is known of the model's `groups` once the rows have been read.

    Attributes
    ----------
    places
        Each level-1 column's place in `moments`.
    group_values
        The (J,) values of the pieces that are constant within groups.
    log_weights
        The sum of the logarithms of the rows' weights.
    """

    moments: Moments
    places: Mapping[CentredInteraction, int]
    sizes: Array
    centres: Centres
    group_values: Mapping[str, Array]
    log_weights: float = 0.0


@dataclass(frozen=True)
class Problem:
    """A standardised system, and the way back to the data's scale."""

    system: Reduced | RowSystem | IndependentSystems
    scaling: Scaling

    @property
    def reduced(self) -> Reduced:
        """The groups' pseudo-observations, which only a model whose moments suffice has."""
        return cast(Reduced, self.system)


def leading_columns(layout: Layout) -> list[CentredInteraction]:
    """The level-1 columns whose products a two-level likelihood needs by group."""
    regressors = (*layout.all_random, *(r for r in layout.params if r.between))
    return list(dict.fromkeys(r.column for r in regressors if r.within and layout.moments_suffice))


def moment_columns(layout: Layout, complete: bool = False) -> tuple[list[CentredInteraction], int]:
    """The level-1 columns, and how many of the first get their products kept by group."""
    leading = leading_columns(layout)
    others = (r.column for r in (*layout.all_random, *layout.params) if r.within)
    predictors = dict.fromkeys((*leading, *others))
    if complete and layout.dummies:
        # Empty cells show in raw products, and partitioned rows are not read again.
        predictors |= {r.within: None for r in (*layout.all_random, *layout.params) if r.inner}
    products = list(predictors | {(layout.outcomes[k].name,): None for k in layout.individual})
    # With only the outcomes left, their products cost less by group than pooled.
    complete = complete or (layout.moments_suffice and len(leading) == len(predictors))
    return products, len(products if complete else leading)


def centred_first(products: Iterable[CentredInteraction]) -> list[Interaction]:
    """The pieces whose means must be known before some products can be formed."""
    pieces = (piece for product in products for piece in product)
    return list(dict.fromkeys(piece[:1] for piece in pieces if not isinstance(piece, str)))


def pieces_in(products: Iterable[CentredInteraction]) -> set[str]:
    return {p if isinstance(p, str) else p[0] for product in products for p in product}


def group_pieces(layout: Layout) -> list[str]:
    names = [piece for r in (*layout.params, *layout.all_random) for piece in r.between]
    return list(dict.fromkeys(names + [layout.outcomes[k].name for k in layout.among_groups]))


def read_rows(
    layout: Layout,
    columns: Columns,
    overall: Mapping[CentredInteraction, float] | None = None,
    complete: bool = False,
) -> SufficientStatistics:
    """Summarise the rows. `overall` fixes the grand means, as resampling must."""
    products, leading = moment_columns(layout, complete)
    groups, weights, first = columns.factors[0], columns.weights, centred_first(products)
    known = Centres({}, overall or {}).including(
        first, (groups.means(columns.product(piece)) for piece in first), groups.sizes
    )
    readers = [functools.partial(known.product, product, columns) for product in products]
    moments = summarise(readers, leading, groups, weights)
    means = moments.means if weights is None else summarise(readers, 0, groups).means
    values = {name: columns.pieces[name].at(groups.example_row) for name in group_pieces(layout)}
    summary = summary_of(products, moments, means, groups.sizes, values, known)
    return summary if weights is None else replace(summary, log_weights=np.log(weights).sum())


def summary_of(
    products: Sequence[CentredInteraction],
    moments: Moments,
    means: Array,
    sizes: Array,
    group_values: Mapping[str, Array],
    known: Centres | None = None,
) -> SufficientStatistics:
    """`means` are the columns' unweighted group means; `known` are centres found earlier."""
    centres = (known or Centres()).including(products, means, sizes)
    places = {product: place for place, product in enumerate(products)}
    return SufficientStatistics(moments, places, sizes, centres, group_values)


def grand_mean(means: Array, sizes: Array) -> float:
    return float(means[0] + (means - means[0]) @ sizes / sizes.sum())


def regressor_values(
    regressor: Regressor, columns: Columns, centres: Centres, rows: Rows = ALL
) -> Array:
    """A design column, row by row."""
    if not regressor.within:
        return columns.product(regressor.between, rows)
    values = centres.product(regressor.column, columns, rows)
    if regressor.centring:
        values = values - centres.at(regressor.column, regressor.centring, columns, rows)
    return values * columns.product(regressor.between, rows) if regressor.between else values


def prepare(
    layout: Layout, summary: SufficientStatistics, columns: Columns | None, complete: bool = False
) -> Problem:
    """Standardise the system, and refuse a design that lacks full rank."""
    with naming_dependence(layout):
        return standardised(layout, summary, columns, complete)


@contextmanager
def naming_dependence(layout: Layout) -> Iterator[None]:
    """Turn a lack of rank into an error that names the terms."""
    try:
        yield
    except DependentColumn as found:
        raise _name_dependence(layout, found) from None


def standardised(
    layout: Layout, summary: SufficientStatistics, columns: Columns | None, complete: bool = False
) -> Problem:
    system: Reduced | RowSystem | IndependentSystems
    if layout.moments_suffice:
        equations = moment_equations(layout, summary)
        reduced = reduce(summary.moments, equations, layout.space, complete)
        system, scaling = _constrained(layout, *reduced)
    else:
        assert columns is not None
        together = not layout.among_groups
        system, scaling = (row_system if together else _in_parts)(layout, summary.centres, columns)
    return Problem(system, scaling.with_weights(summary.log_weights))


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


def certain_sides(outcome: Outcome, columns: Columns) -> Array:
    """The sign of each row's linear predictor where that is infinite, and else zero."""
    sides = np.zeros(columns.count)
    for values, side in reversed(outcome.certain):
        inside = (columns.pieces[name].at() == value for name, value in values.items())
        sides[functools.reduce(np.logical_and, inside)] = side
    return sides


def row_system(layout: Layout, centres: Centres, columns: Columns) -> tuple[RowSystem, Scaling]:
    """The system row by row; an equation's design is built only while it is standardised."""
    weight = 1.0 if columns.weights is None else np.sqrt(columns.weights)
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


def moment_equations(layout: Layout, summary: SufficientStatistics) -> list[MomentEquation]:
    moments, groups = summary.moments, len(summary.sizes)
    ones = np.ones(groups)

    def describe(regressors: Sequence[Regressor]) -> MomentColumns:
        index = [summary.places[r.column] if r.within else CONSTANT for r in regressors]
        means = [ones if place == CONSTANT else moments.means[place] for place in index]
        return MomentColumns(
            np.array(index, dtype=int),
            tuple(
                mean - summary.centres.of(r) if r.centring else mean
                for r, mean in zip(regressors, means, strict=True)
            ),
            tuple(
                group_product(r.between, summary.group_values) if r.between else None
                for r in regressors
            ),
        )

    equations = []
    for k, outcome in enumerate(layout.outcomes):
        fixed = describe([regressor for regressor in layout.params if regressor.equation == k])
        random = describe([regressor for regressor in layout.all_random if regressor.equation == k])
        if outcome.group_level:
            own = MomentColumns(
                np.array([CONSTANT]), (summary.group_values[outcome.name],), (None,)
            )
            weight: Array | None = ones
        else:
            own = describe([Regressor(outcome.name, k, (outcome.name,))])
            weight = None if outcome.deviation else np.sqrt(moments.weight)
        counts = outcome.observations(summary.sizes)
        equations.append(MomentEquation(fixed + own, random, weight, counts))
    return equations


def group_product(pieces: Interaction, values: Mapping[str, Array]) -> Array:
    """A group-level column; the empty product is a scalar 1."""
    result = values[pieces[0]] if pieces else np.ones(())
    for piece in pieces[1:]:
        result = result * values[piece]
    return result


def dependent_design(layout: Layout, found: DependentColumn) -> tuple[str | None, list[Regressor]]:
    """The factor, if any, and the columns of the design that lacks rank."""
    factor = None if found.factor is None else list(layout.random)[found.factor]
    regressors = layout.params if factor is None else layout.random[factor]
    return factor, [regressor for regressor in regressors if regressor.equation == found.equation]


def _name_dependence(layout: Layout, found: DependentColumn) -> DataError:
    (factor, own), (place, weights) = (
        dependent_design(layout, found),
        next(iter(found.sums.items())),
    )
    outcome, others = layout.outcomes[found.equation].name, listing(own[i].name for i in weights)
    if place == len(own):
        reason = f"is fitted exactly by {others}" if others else "does not vary"
        return DataError(f"The outcome '{outcome}' {reason}, which leaves no error variance.")
    what = (
        f"In the equation for '{outcome}', the {'random ' * bool(factor)}term '{own[place].name}'"
    )
    if not others:
        return DataError(f"{what} is zero in every analysed row. Remove it.")
    numbers = [set(own[i].pieces) - set(layout.dummies) for i in (place, *weights)]
    if numbers[0] != set(own[place].pieces):
        if outside := set().union(*numbers) - numbers[0]:
            return DataError(
                f"{what} is collinear with {others}: the factor's levels determine "
                f"{listing(sorted(outside))}. Remove that, or the factor."
            )
        return DataError(
            f"{what} is collinear with {others}: {listing(sorted(numbers[0]))} hardly varies in "
            f"that level. Write center({min(numbers[0], default='x')}) if it lies far from zero, "
            "or else merge the level with another."
        )
    return DataError(
        f"{what} is collinear with {others}. Remove one or, in a product or power, centre any "
        "variable that lies far from zero, as in center(x)."
    )
