"""The means that centring takes from columns, and the centred columns row by row."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlpath.arrays import Array
from mlpath.specification.layout import CentredInteraction, Outcome, Regressor
from mlpath.terms.columns import ALL, Columns, Rows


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


def certain_sides(outcome: Outcome, columns: Columns) -> Array:
    """The sign of each row's linear predictor where that is infinite, and else zero."""
    sides = np.zeros(columns.count)
    for values, side in reversed(outcome.certain):
        inside = (columns.pieces[name].at() == value for name, value in values.items())
        sides[functools.reduce(np.logical_and, inside)] = side
    return sides
