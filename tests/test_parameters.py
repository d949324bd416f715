"""The table of parameters, and the solution of its constraints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlpath.specification.constraints import Constraint, forms, solve
from tests.samples import build, mediation_data

DATA = mediation_data().assign(s=lambda d: d["g"] // 3, b=lambda d: 1 * (d["y"] > 2.5))


def test_the_table_lists_every_parameter_before_a_fit():
    model = build(
        DATA,
        ["m ~ x + (x | g) + (1 | s)", "b ~ x + z + (0 | g)", "m ~~ b"],
        family={"b": "probit"},
        constraints="x->b = 2 * x->m + 1, z->b = 0.5",
    )
    table = model.design.layout.parameters
    assert [(*row.key, row.value, row.equals) for row in table] == [
        ("coefficient", None, "Intercept->m", None, ()),
        ("coefficient", None, "x->m", None, ()),
        ("coefficient", None, "Intercept->b", None, ()),
        ("coefficient", None, "x->b", 1, (("x->m", 2),)),
        ("coefficient", None, "z->b", 0.5, ()),
        ("variance", "g", "Intercept->m", None, ()),
        ("variance", "g", "x->m", None, ()),
        ("covariance", "g", "Intercept->m ~~ x->m", None, ()),
        ("variance", "s", "Intercept->m", None, ()),
        ("error_variance", None, "m", None, ()),
        ("error_variance", None, "b", 1, ()),
        ("error_covariance", None, "m ~~ b", None, ()),
    ]
    assert table.free_count == 9
    values = np.arange(1.0, 13)
    assert_array_equal(table.tau(values), [[6, 8, 0], [8, 7, 0], [0, 0, 9]])
    assert_array_equal(table.psi(values), [[10, 12], [12, 11]])
    stacked = np.array([values, -values])
    parts = table.gamma(stacked), table.tau(stacked), table.psi(stacked)
    assert_array_equal(table.vector(*parts), stacked)


@pytest.mark.parametrize("seed", range(5))
def test_the_solution_spans_exactly_what_the_constraints_allow(seed):
    rng, labels = np.random.default_rng(seed), list("abcdefg")
    constraints = [
        Constraint(dict(zip(rng.choice(labels, 3, False), rng.normal(size=3), strict=True)), value)
        for value in rng.normal(size=4)
    ]
    solution = solve(constraints, labels, strict=True)
    assert_allclose(forms(constraints, labels) @ solution, 0, atol=1e-10)
    assert np.linalg.matrix_rank(solution[:-1, :-1]) == np.trace(solution[:-1, :-1]) == 3
    assert_allclose(solve(constraints[::-1], labels), solution, atol=1e-9)


def test_a_smaller_model_keeps_what_the_constraints_imply_for_it():
    constraints = [Constraint({"a": 1, "b": -1}), Constraint({"b": 1, "c": -1}, 2.0)]
    assert_array_equal(solve(constraints, ["a", "c"]), [[1, 0, 0], [1, 0, -2], [0, 0, 1]])
    assert_array_equal(solve(constraints, ["a", "d"]), np.eye(3))
