"""The observations of an equation among group-level variables."""

import pandas as pd

from mlpath.data.grouping import Grouping, group_by
from mlpath.specification.layout import Layout
from mlpath.terms.columns import Columns


def units_of(layout: Layout, k: int, columns: Columns) -> Grouping:
    """The coarsest factor in which all of equation k's variables are constant.

    Variables of crossed factors have none in common, and are constant in the cells of all factors.
    """
    if shared := [factor for factor in columns.factors if factor.name in layout.constant_in(k)]:
        return min(shared, key=len)
    return group_by("", [pd.Series(factor.codes) for factor in columns.factors])


def unit_columns(layout: Layout, k: int, columns: Columns) -> Columns:
    """Equation k's pieces, and every factor, with one row for each of its units."""
    rows, names = units_of(layout, k, columns).example_row, layout.variables_of(k)
    pieces = {name: columns.pieces[name].restricted(rows) for name in names}
    factors = [Grouping(each.name, each.codes[rows], each.labels) for each in columns.factors]
    return Columns(len(rows), pieces, factors)
