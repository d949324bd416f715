"""Effects against brute force, in systems that nobody chose. `benchmarks` runs five hundred."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpath
from tests import random_systems


def fitted(system, data, **changes):
    options = random_systems.typed(system) | changes
    return mlpath.PathModel.from_formula(data=data, **options).fit()


@pytest.mark.parametrize("seed", range(200, 224))
def test_effects_are_within_sampling_error_of_brute_force(seed):
    system = random_systems.draw_system(seed)
    data, predictors = random_systems.sample(system, 400, seed)
    table = fitted(system, data).effects(system.cause, system.outcome, **system.options)
    for row, (value, error) in random_systems.true_effects(system, predictors, seed, 8).items():
        assert abs(table.loc[row, "estimate"] - value) < 3.5 * np.hypot(table.loc[row, "se"], error)
    assert_allclose(
        table["estimate"].drop(["indirect", "total"], errors="ignore").sum(),
        table.loc["total", "estimate"],
    )


def plain_systems(count):
    """The first seeds whose systems are quick to fit again and again."""
    systems = ((seed, random_systems.draw_system(seed)) for seed in range(1000))
    plain = (
        seed
        for seed, system in systems
        if system.levels == "two"
        if all(e.family in ("gaussian", "group") for e in system.equations.values())
    )
    return [next(plain) for _ in range(count)]


@pytest.mark.parametrize("seed", plain_systems(8))
def test_an_idle_factor_or_an_unrelated_equation_changes_no_effect(seed):
    system, rng = random_systems.draw_system(seed), np.random.default_rng(seed)
    data = random_systems.sample(system, 300, seed)[0]
    data["other"] = data["w"] + rng.normal(size=300)[data["g"]] + rng.logistic(size=len(data)) > 0
    typed, question = random_systems.typed(system), (system.cause, system.outcome)
    expected = fitted(system, data).effects(*question, **system.options)
    for changes in (
        {"formula": [f"{line} + (1 | site)" for line in typed["formula"]]},
        {"formula": [f"{line} + (1 | item)" for line in typed["formula"]]},
        {
            "formula": [*typed["formula"], "other ~ w + (1 | g)"],
            "family": typed["family"] | {"other": "logit"},
        },
    ):
        found = fitted(system, data, **changes).effects(*question, **system.options)
        assert list(found.index) == list(expected.index)
        assert (abs(found["estimate"] - expected["estimate"]) <= 0.3 * expected["se"]).all()
