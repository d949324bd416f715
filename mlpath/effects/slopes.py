"""How much a term changes with a variable, where that is the same for everybody in a group."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.design.scenario import column_at, inputs_of, is_variable
from mlpath.effects.causes import number
from mlpath.effects.structure import Structure
from mlpath.formula.expressions import Expression, GroupStatistic, Input
from mlpath.formula.graph import Reading, readings
from mlpath.specification.layout import Regressor

_AFFINE_FUNCTIONS = ("I", "center", "scale", "standardize")
# One number, or one for each cell of groups.
ByCell = float | Array


class NotLinear(Exception):
    """A route passes through this term, so its effect is no product of coefficients."""


def term_slope(structure: Structure, r: Regressor, reading: Reading, as_cause: bool) -> ByCell:
    """A regressor's change for a unit of a reading or, `as_cause`, for the cause's change."""
    moved = [p for p in r.pieces if any(map(structure.moves, _readings(structure, p)))]
    moderating = {e.variable for e in structure.term_readings(r)} - structure.arrivals.keys()
    if len(moved) != 1 or moderating & structure.displaced:
        raise NotLinear(r.name)
    (piece,), design = moved, structure.design

    def own(reading: Reading) -> ByCell:
        return _slope(structure, structure.expression(piece), piece, reading, as_cause)

    change = own(reading)
    moderators = group_level(design, [p for p in r.between if p != piece], structure.at)
    if piece in r.between:
        return change * moderators * _level_1(structure, r)
    if r.group_centred and reading.by_group:
        if len(r.within) > 1:
            raise NotLinear(r.name)
        change = -own(replace(reading, by_group=False))
    return change * moderators * _fixed(structure, r, piece)


def group_level(design: Design, pieces: Sequence[str], at: Mapping[str, Any]) -> ByCell:
    """A product of group-level pieces in each cell, with some variables set to values."""
    cells, product = design.group_variables, np.ones(())
    for piece in pieces:
        if piece in at:
            product = product * number(piece, at[piece])
        elif inputs_of(design, piece) & set(at):
            variables = {
                name: at.get(name, cells.variables.get(name)) for name in inputs_of(design, piece)
            }
            expression = design.expression_of(piece)
            product = product * column_at(design, expression, piece, variables, len(cells.group))
        else:
            product = product * cells.values[piece]
    return product


def affine_slope(design: Design, expression: Expression, piece: str, source: Input) -> float:
    """A column's change for a unit of one of its inputs, if that is constant."""
    if expression.text in design.transforms.categories or not _is_affine(expression, source):
        raise NotLinear(piece)
    if expression.bare:
        return 1.0
    zeros = {s.text: 0.0 for s in expression.inputs if is_variable(design, s.text)}
    before, after = column_at(design, expression, piece, zeros | {source.text: [0.0, 1.0]}, 2)
    return float(after - before)


def _readings(structure: Structure, piece: str) -> set[Reading]:
    return structure.readings(structure.expression(piece))


def _slope(
    structure: Structure, expression: Expression, piece: str, reading: Reading, as_cause: bool
) -> ByCell:
    """The chain rule, through a piece's code and through any group means inside it."""
    design, cause = structure.design, structure.cause
    if reading not in structure.readings(expression):
        return 0.0
    if expression.text == reading.variable and expression.text not in design.transforms.categories:
        return cause.size if as_cause else 1.0
    total: ByCell = 0.0
    for source in expression.inputs:
        if reading not in structure.readings_of(source):
            continue
        if source.text == reading.variable or (
            reading in readings(source) and not isinstance(source, GroupStatistic)
        ):
            if as_cause:
                total += _difference(structure, expression, piece, source)
                continue
            inner: ByCell = 1.0
        elif isinstance(source, GroupStatistic):
            own = replace(reading, by_group=False)
            inner = _slope(structure, source.argument, source.argument.text, own, as_cause)
            # Moving everybody alike leaves their spread as it was.
            inner = inner * (source.statistic == "group_mean")
        elif stored := structure.stored.get(source.text):
            inner = (stored.mean if reading.by_group else stored.own) * (
                cause.size if as_cause else 1
            )
        else:
            raise NotLinear(piece)
        total += affine_slope(design, expression, piece, source) * inner
    return total


def _difference(structure: Structure, expression: Expression, piece: str, source: Input) -> ByCell:
    """A piece's change when the cause, which is one of its inputs, makes its own."""
    design, cause, cells = structure.design, structure.cause, structure.design.group_variables
    try:
        return affine_slope(design, expression, piece, source) * cause.size
    except NotLinear:
        known = {**cells.variables, **structure.at}
        others = [s for s in expression.inputs if s != source and is_variable(design, s.text)]
        moved = any(structure.moves(each) for s in others for each in structure.readings_of(s))
        if moved or any(s.text not in known for s in others):
            raise
        if cause.change is None and source.text not in known:
            raise
    variables = {s.text: known[s.text] for s in others}
    by_cell = cause.change is None or any(s.text not in structure.at for s in others)
    before, after = (
        column_at(
            design,
            expression,
            piece,
            variables | {source.text: value},
            len(cells.group) if by_cell else 1,
        )
        for value in cause.change or (known[source.text], known[source.text] + 1)
    )
    return after - before if by_cell else float(after[0] - before[0])


def _fixed(structure: Structure, r: Regressor, moved: str | None = None) -> ByCell:
    """The product of a regressor's other level-1 pieces, which `at` must fix."""
    design, at, product = structure.design, structure.at, np.ones(())
    for piece, how in zip(r.within, r.inner or [None] * len(r.within), strict=True):
        if piece == moved:
            continue
        if not inputs_of(design, piece) <= set(at):
            raise NotLinear(r.name)
        variables = {name: at[name] for name in inputs_of(design, piece)}
        value = column_at(design, design.expression_of(piece), piece, variables, 1)[0]
        product = product * (value - _centre(design, Regressor("", 0, (piece,), (), how)))
    return product


def _level_1(structure: Structure, r: Regressor) -> ByCell:
    """The level-1 part of a term whose group-level part moves: as `at` fixes it, or its mean."""
    design = structure.design
    if not r.within:
        return 1.0
    if any(inputs_of(design, piece) & set(structure.at) for piece in r.within):
        return _fixed(structure, r) - _centre(design, r)
    if r.centring == "group":
        return 0.0
    # The mean would lose the covariance between this part and a second moderator.
    if len(r.between) > 1:
        raise NotLinear(r.name)
    return design.centres.overall[r.column] - _centre(design, r)


def _centre(design: Design, r: Regressor) -> ByCell:
    centre = design.centres.of(r)
    return centre[design.group_variables.group] if isinstance(centre, np.ndarray) else centre


def _is_affine(expression: Expression, source: Input) -> bool:
    """Whether code changes by a constant for each unit of one of its inputs."""
    target = f"_{expression.inputs.index(source)}"

    def names(node: ast.AST) -> set[str]:
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}

    def affine(node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return affine(left) and affine(right)
            case ast.BinOp(left, ast.Mult() | ast.Div(), right) if not names(right):
                return affine(left)
            case ast.BinOp(left, ast.Mult(), right) if not names(left):
                return affine(right)
            case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
                return affine(operand)
            case ast.Call(ast.Name(function), [first, *_]) if function in _AFFINE_FUNCTIONS:
                return affine(first)
        return isinstance(node, ast.Name) or target not in names(node)

    return affine(ast.parse(expression.code, mode="eval").body)
