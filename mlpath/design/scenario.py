"""A model's columns when some of its variables are given other values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.group_tables import take
from mlpath.data.grouping import Grouping
from mlpath.data.sample import Sample, Variable
from mlpath.data.tables import plain
from mlpath.design.predictor import PredictionRows
from mlpath.design.record import Design
from mlpath.formula.expressions import Expression
from mlpath.terms.columns import Columns, EncodedColumn
from mlpath.terms.evaluator import Evaluator


def inputs_of(design: Design, piece: str) -> set[str]:
    """The variables that a piece reads; a lag or a group statistic is a variable of its own."""
    return {s.text for s in design.expression_of(piece).inputs if is_variable(design, s.text)}


def is_variable(design: Design, name: str) -> bool:
    """Whether an input is data, and not a constant from the caller."""
    return name in design.transforms.columns or name in design.transforms.group_statistics


def values_of(design: Design, name: str, rows: Array) -> pd.Series:
    """A variable's observed values."""
    sample = design.rows
    if name in sample.variables:
        variable = sample.variables[name]
        values, level = variable.values, variable.level
    else:
        values = design.transforms.group_statistics[name]
        level = ":".join(values.index.names)
    return take(values, rows if level is None else sample.groupings[level].codes[rows])


def pieces_at(
    design: Design, pieces: Iterable[str], variables: Mapping[str, Any], count: int
) -> dict[str, Array]:
    """Some pieces on `count` made-up rows; a variable is a column of them, or one value."""
    evaluated = design.evaluate(_made_up(variables, count), list(pieces)).pieces
    return {name: piece.at() for name, piece in evaluated.items()}


def column_at(
    design: Design, expression: Expression, piece: str, variables: Mapping[str, Any], count: int
) -> Array:
    """As `pieces_at` for one column, which may also be the argument of a group statistic."""
    if piece in design.layout.sources:
        return pieces_at(design, [piece], variables, count)[piece]
    evaluator = Evaluator(_made_up(variables, count), design.context, transforms=design.transforms)
    return next(iter(evaluator.encode(expression).full.values())).at()


def altered(
    design: Design, k: int, base: PredictionRows, rows: Array, changes: Mapping[str, Any]
) -> PredictionRows:
    """Equation k on some rows of `base`. Groups keep their means and statistics."""
    needed = set(design.layout.pieces_of(k))
    moved = {piece for piece in needed if inputs_of(design, piece) & set(changes)}
    others = {name for piece in moved for name in inputs_of(design, piece)} - set(changes)
    variables = {name: values_of(design, name, rows) for name in others} | dict(changes)
    pieces = {name: base.columns.pieces[name].restricted(rows) for name in needed - moved}
    pieces |= {
        name: EncodedColumn(v) for name, v in pieces_at(design, moved, variables, len(rows)).items()
    }
    factors = [Grouping(each.name, each.codes[rows], each.labels) for each in base.columns.factors]
    return PredictionRows(Columns(len(rows), pieces, factors), base.centres, base.places)


def at_group_means(design: Design) -> Design:
    """A design of one factor that has only moments, with a row for each group's means."""
    layout, means, count = design.layout, design.centres.by_group, len(design.groups.sizes)
    groups = Grouping(layout.groups, np.arange(count), design.groups.labels)
    values = {piece: means[piece,] for piece in layout.sources if (piece,) in means}
    variables = {name: pd.Series(each) for name, each in values.items()} | dict(
        design.group_variables.variables
    )
    pieces = {
        name: EncodedColumn(each)
        for name, each in (values | dict(design.group_variables.values)).items()
    }
    sample = Sample(
        {name: Variable(each) for name, each in variables.items()},
        {groups.name: groups},
        pd.RangeIndex(count),
    )
    return replace(design, sample=sample, stored_columns=Columns(count, pieces, [groups]))


def _made_up(variables: Mapping[str, Any], count: int) -> Sample:
    rows = pd.RangeIndex(count)
    columns = {
        name: Variable(plain(pd.Series(values, rows, name=name)))
        for name, values in variables.items()
    }
    return Sample(columns, {}, rows)
