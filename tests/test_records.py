"""Each stage hands on a record that no later stage can change."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pytest

from mlpath import PathModel
from mlpath.fitting.record import Memo
from tests.samples import mediation_data

DATA = mediation_data().assign(top=lambda d: d.g // 3, b=lambda d: (d.y > d.y.median()) * 1)
MODELS = {
    "two levels": (["m ~ x", "y ~ x + m"], {}),
    "three levels": (["y ~ x + (1 | g) + (1 | top)"], {}),
    "logit": (["b ~ x + (1 | g)"], {"family": "binomial"}),
}


def fitted(name):
    formulas, options = MODELS[name]
    return PathModel.from_formula(formulas, DATA, groups="g", **options).fit()._fit


def records_in(value):
    """Every record that can be reached through fields, but for a fit's memo."""
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list | tuple):
        parts = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, Memo):
        yield value
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        parts = ()
    for part in parts:
        yield from records_in(part)


@pytest.mark.parametrize("name", MODELS)
def test_no_record_between_the_stages_can_be_assigned_to(name):
    fit = fitted(name)
    records = {type(each).__name__: each for each in records_in([fit, fit.design.problem])}
    assert {"Specification", "Sample", "Columns", "Layout", "Design", "Fit"} <= set(records)
    for record in records.values():
        for field in dataclasses.fields(record):
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(record, field.name, None)


def test_what_a_design_has_does_not_depend_on_what_was_asked_of_it():
    design = fitted("two levels").design
    designs = [
        design,
        design.with_columns(design.columns),
        design.without_data(),
        fitted("logit").design.without_data(),
    ]
    expected = [(True, True), (True, True), (False, True), (False, False)]
    for each in (designs, map(dataclasses.replace, designs)):
        assert [(d.has_rows, d.has_moments) for d in each] == expected


def test_other_estimates_forget_what_followed_from_the_first():
    fit = fitted("two levels")
    before = fit.random_effects["g"].mean
    found = fit.estimates
    values = found.table.vector(found.gamma, found.tau / 100, found.psi)
    other = fit.with_estimates(dataclasses.replace(found, values=values))
    assert np.abs(other.random_effects["g"].mean).sum() < np.abs(before).sum() / 2
    assert fit.random_effects["g"].mean is before
