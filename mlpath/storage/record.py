"""A fit as a record of plain values, and back.

The record's keys are the fields of the classes named here. Renaming or adding a field therefore
changes the format: raise `archive.VERSION`, add a migration, and keep a saved file in the tests.
"""

import importlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

from mlpath.design.context import Context
from mlpath.design.evaluator import Memory
from mlpath.design.grouping import Grouping
from mlpath.design.layout import Layout, Outcome, Regressor
from mlpath.design.model_design import Cells, Design, Level
from mlpath.design.namespace import Lost
from mlpath.design.problem import Centres, Summary
from mlpath.design.sample import Losses, Sample, Variable
from mlpath.design.specification import Specification
from mlpath.estimation.likelihood import Posterior
from mlpath.estimation.moments import Moments
from mlpath.fitting import Fit, Options
from mlpath.fitting.entropy import Distributions, EntropyFit
from mlpath.fitting.supports import Supports
from mlpath.inference.estimates import Estimates, Sampling, Shifts
from mlpath.inference.freedom import Freedom
from mlpath.inference.group_fits import VarianceTest
from mlpath.storage.values import NotPlain, Writer


def to_record(fit: Fit) -> dict[str, Any]:
    design = fit.design
    return {
        "design": _plain(design, skip=("context", "sources")),
        "context": _context_record(design.context),
        "summary": _plain(vars(design).get("summary") if design.sample is None else None),
        "effects": _plain(fit.effects),
        **_plain(fit, skip=("design", "refits")),
    }


def from_record(record: dict[str, Any], namespace: Mapping[str, Any]) -> Fit:
    design = _design(record["design"], _context(record["context"], namespace))
    if summary := record["summary"]:
        design.summary = _build(Summary, summary, moments=Moments, centres=Centres)
    fit = Fit(
        design=design,
        options=Options(**record["options"]),
        estimates=Estimates(**record["estimates"]),
        sampling=_build(Sampling, record["sampling"], observed=Shifts, expected=Shifts),
        freedom=Freedom(**record["freedom"]),
        nodes=record["nodes"],
        nodes_capped=record["nodes_capped"],
        variance_tests={
            factor: [VarianceTest(**test) for test in tests]
            for factor, tests in record["variance_tests"].items()
        },
    )
    fit.effects = _each(Posterior, record["effects"])
    return fit


def entropy_to_record(found: EntropyFit) -> dict[str, Any]:
    return to_record(found.fit) | {"entropy": _plain(found, skip=("fit",))}


def entropy_from_record(record: dict[str, Any], namespace: Mapping[str, Any]) -> EntropyFit:
    own = record["entropy"]
    parts = [[_build(Distributions, p, supports=Supports) for p in each] for each in own["parts"]]
    return EntropyFit(from_record(record, namespace), **own | {"parts": parts})


def _plain(value: Any, skip: tuple[str, ...] = ()) -> Any:
    if is_dataclass(value):
        names = (field.name for field in fields(value) if field.name not in skip)
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _build(kind: type, record: dict[str, Any], **parts: type) -> Any:
    return kind(**record | {name: part(**record[name]) for name, part in parts.items()})


def _each(kind: type, records: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: kind(**record) for name, record in records.items()}


def _design(record: dict[str, Any], context: Context) -> Design:
    def regressors(records: list[dict[str, Any]]) -> tuple[Regressor, ...]:
        return tuple(Regressor(**each) for each in records)

    layout, sample = record["layout"], record["sample"]
    layout = layout | {
        "outcomes": tuple(Outcome(**each) for each in layout["outcomes"]),
        "params": regressors(layout["params"]),
        "random": {factor: regressors(each) for factor, each in layout["random"].items()},
    }
    if sample is not None:
        parts = {"variables": Variable, "groupings": Grouping}
        sample |= {name: _each(kind, sample[name]) for name, kind in parts.items()}
        sample = _build(Sample, sample, losses=Losses)
    return _build(
        Design,
        record
        | {
            "layout": Layout(**layout),
            "levels": _each(Level, record["levels"]),
            "context": context,
            "sample": sample,
        },
        specification=Specification,
        memory=Memory,
        centres=Centres,
        cells=Cells,
        losses=Losses,
    )


def _context_record(context: Context) -> dict[str, Any]:
    """Constants by value, modules by name, and only the names of the caller's functions."""
    record: dict[str, Any] = {"constants": {}, "modules": {}, "functions": []}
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


def _context(record: dict[str, Any], namespace: Mapping[str, Any]) -> Context:
    objects = {name: namespace.get(name, Lost(name)) for name in record["functions"]}
    objects |= {name: importlib.import_module(each) for name, each in record["modules"].items()}
    return Context(objects | record["constants"])
