"""The group-level columns that a design keeps, so that it can do without its rows."""

import pandas as pd

from mlpath.data.grouping import Grouping, group_by
from mlpath.data.sample import Sample
from mlpath.design.record import GroupVariables, Level
from mlpath.design.statistics import group_pieces
from mlpath.specification.layout import Layout
from mlpath.terms.columns import Columns
from mlpath.terms.evaluator import Evaluator


def describe_level(factor: Grouping, layout: Layout, columns: Columns) -> Level:
    moderators = {}
    for product in {r.between for r in (*layout.params, *layout.all_random)} - {()}:
        if all(factor.name in layout.constant_within[piece] for piece in product):
            moderators[product] = columns.product(product, factor.example_row)
        else:
            moderators[product] = factor.means(columns.product(product))
    parents = {
        other.name: other.codes[factor.example_row]
        for other in columns.factors
        if len(other) < len(factor) and factor.nested_in(other)
    }
    return Level(factor.labels, factor.sizes, moderators, parents)


def gather_group_variables(
    layout: Layout, evaluator: Evaluator, columns: Columns
) -> GroupVariables:
    sample: Sample = evaluator.sample
    names, groups = group_pieces(layout), columns.factors[0]
    placed = {name: each for name, each in evaluator.placed.items() if each[1]}
    levels = [
        *(layout.constant_within[name] for name in names),
        *(each[1] for each in placed.values()),
    ]
    cutting = [
        f for f in columns.factors if any(f.name in c and groups.name not in c for c in levels)
    ]
    cells = groups
    if cutting:
        cells = group_by("", [pd.Series(factor.codes) for factor in (groups, *cutting)])
    return GroupVariables(
        variables={name: sample.values(each[0], cells) for name, each in placed.items()},
        values={name: columns.pieces[name].at(cells.example_row) for name in names},
        group=groups.codes[cells.example_row],
    )
