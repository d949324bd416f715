"""A design as four records: what was asked for, its expressions, the model and the data."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from mlpath.design.record import Design
from mlpath.formula.expressions import Expression
from mlpath.specification.arguments import Specification
from mlpath.storage.data import read_data, write_data
from mlpath.storage.formulas import read_expression, read_system, write_expression, write_system
from mlpath.storage.model import read_model, write_model
from mlpath.storage.values import NotPlain, Record, Writer
from mlpath.terms.context import Context
from mlpath.terms.evaluator import TransformState
from mlpath.terms.namespace import UnsavedFunction


def write_design(design: Design) -> Record:
    transforms = design.transforms
    return Record(
        specification=_write_specification(design.specification),
        expressions=Record(
            definitions=[write_expression(each) for each in design.expressions.values()],
            added_means=[each.text for each in design.added],
            variables=transforms.columns,
            transform_states=transforms.states,
            categories=transforms.categories,
            group_statistics=transforms.group_statistics,
            not_row_wise=transforms.not_rowwise,
            context=_write_context(design.context),
        ),
        model=write_model(design.layout),
        data=write_data(design),
    )


def read_design(record: Record, namespace: Mapping[str, Any]) -> Design:
    own = record["expressions"]
    expressions = {each["label"]: read_expression(each) for each in own["definitions"]}
    return read_data(
        record["data"],
        specification=_read_specification(record["specification"], expressions),
        layout=read_model(record["model"]),
        context=_read_context(own["context"], namespace),
        added=tuple(expressions[label] for label in own["added_means"]),
        transforms=TransformState(
            expressions=expressions,
            columns=own["variables"],
            states=own["transform_states"],
            categories=own["categories"],
            group_statistics=own["group_statistics"],
            not_rowwise=own["not_row_wise"],
        ),
    )


def _write_specification(specification: Specification) -> Record:
    return Record(
        write_system(specification.system),
        formula=list(specification.formula),
        between=list(specification.between),
        center=specification.center,
        path_cov=specification.path_cov,
        error_cov=specification.error_cov,
        family=specification.family,
        known_variance=specification.known_variance,
        time=specification.time,
        missing=specification.missing,
    )


def _read_specification(record: Record, expressions: Mapping[str, Expression]) -> Specification:
    return Specification(
        system=read_system(record, expressions),
        formula=record["formula"],
        between=record["between"],
        center=record["center"],
        path_cov=record["path_cov"],
        error_cov=record["error_cov"],
        family=record["family"],
        known_variance=record["known_variance"],
        time=record["time"],
        missing=record["missing"],
    )


def _write_context(context: Context) -> Record:
    """Constants by value, modules by name, and only the names of the caller's functions."""
    record = Record(constants={}, modules={}, functions=[])
    for name, value in context.objects.items():
        if isinstance(value, ModuleType):
            record["modules"][name] = value.__name__
            continue
        try:
            Writer().write(value)
            record["constants"][name] = value
        except NotPlain:
            record["functions"].append(name)
    return record


def _read_context(record: Record, namespace: Mapping[str, Any]) -> Context:
    objects = {name: namespace.get(name, UnsavedFunction(name)) for name in record["functions"]}
    objects |= {name: importlib.import_module(each) for name, each in record["modules"].items()}
    return Context(objects | record["constants"])
