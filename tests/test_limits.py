"""Each limit refuses, and names itself."""

import numpy as np
import pytest

from mlpath import DataError, FormulaError, limits
from mlpath.identification.checks import require_room_for_sandwich
from tests.samples import build, mediation_data

ROWS = np.arange(4000)
DATA = mediation_data(groups=500).assign(
    id=ROWS, name=[f"p{row}" for row in ROWS], a=ROWS % 40, b=ROWS % 61, c=ROWS % 601, d=ROWS % 599
)


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("y ~ x" + " + x" * 5000, limits.FORMULA_CHARACTERS),
        ([f"y{k} ~ x" for k in range(21)], limits.EQUATIONS),
        ("y ~ " + "*".join(f"I(x + {k})" for k in range(40)), limits.DESIGN_COLUMNS),
        ("y ~ (x + z + m + w)**50", limits.DESIGN_COLUMNS),
        ("y ~ bs(x, df=100000)", limits.BASIS_COLUMNS),
        ("y ~ poly(x, 100000)", limits.BASIS_COLUMNS),
        ("y ~ name", limits.DESIGN_COLUMNS),
        ("y ~ x + (C(id) | g)", limits.DESIGN_COLUMNS),
        ("y ~ C(a) * C(b) + (1 | g)", limits.DESIGN_COLUMNS),
        (["m ~ C(c) + (1 | g)", "y ~ C(d) + (1 | g)"], limits.DESIGN_COLUMNS),
        ("y ~ " + ":".join(f"C(a > {k})" for k in range(9)), limits.FACTORS_IN_A_TERM),
        ("y ~ C(b)", limits.RANDOM_COEFFICIENTS),
        ("y ~ C(c) + (C(a) | g)", limits.RANDOM_TIMES_DESIGN),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_model_past_a_limit(formula, limit):
    with pytest.raises((FormulaError, DataError), match=f"the limit is {limit:,}"):
        build(DATA, formula)


def test_a_between_model_past_the_limit():
    with pytest.raises(DataError, match=f"the limit is {limits.DESIGN_COLUMNS:,}"):
        build(DATA, "y ~ x + z", between="x + z -> y ~ C(g)")


def test_a_model_at_the_limit():
    model = build(DATA.assign(b=ROWS % limits.RANDOM_COEFFICIENTS), "y ~ C(b)")
    assert len(model.design.layout.all_random) == limits.RANDOM_COEFFICIENTS


def test_a_sandwich_past_its_limit():
    require_room_for_sandwich(limits.SANDWICH_CELLS // 100, 10)
    with pytest.raises(DataError, match=f"the limit is {limits.SANDWICH_CELLS:,}"):
        require_room_for_sandwich(limits.SANDWICH_CELLS // 100 + 1, 10)
