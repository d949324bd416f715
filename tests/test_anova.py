"""Type III tests, against lmerTest and against the same model in sum coding."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from formulaic.transforms.contrasts import C, SumContrasts
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from mlpath import FormulaError, PathResults
from tests.samples import build, fit


@cache
def cells():
    """Unbalanced level-1 factors a, b and c, a group-level factor k, and regions that hold a."""
    rng, rows = np.random.default_rng(0), 360
    g, h = rng.integers(30, size=rows), rng.integers(8, size=rows)
    a, b = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), rng.choice(3, rows, p=[0.2, 0.3, 0.5])
    c, k, x = rng.integers(2, size=rows), rng.integers(3, size=30)[g], rng.normal(1, size=rows)
    y = 0.3 * (a - 1) * (b - 1) + 0.1 * a + 0.2 * c * k + (0.3 + 0.1 * a) * x
    y += rng.normal(size=30)[g] + rng.normal(0, 0.5, 8)[h] + rng.normal(0, 0.3, 30)[g] * x
    y += rng.normal(size=rows)
    labels = np.array(list("pqr"))
    factors = {"a": labels[a], "b": labels[b], "c": labels[c], "k": labels[k]}
    data = pd.DataFrame(factors | {"g": g, "h": h, "x": x, "y": y})
    return data.assign(z=y + rng.normal(size=rows), passed=1 * (y > 0.7), region=labels[a // 2])


def without(a, b):
    return cells().query("a != @a or b != @b")


# lmerTest 3.2.1's anova() on the same rows: F, and its two degrees of freedom.
LMERTEST = {
    "a * b * c + (1 | g)": {
        "a": (1.872535, 2, 318.588),
        "c": (0.003582359, 1, 318.589),
        "a:b": (1.031056, 4, 317.563),
        "b:c": (1.075605, 2, 316.891),
        "a:b:c": (0.592693, 4, 316.572),
    },
    "a * k + a * x + (x | g)": {
        "a": (0.4312748, 2, 319.944),
        "k": (1.4678023, 2, 27.6135),
        "x": (16.245428, 1, 30.3127),
        "a:k": (0.5941274, 4, 314.718),
        "a:x": (2.2522126, 2, 321.005),
    },
    "c * k + b + (1 | g) + (1 | h)": {
        "c": (0.001072176, 1, 326.411),
        "k": (2.465846, 2, 27.0192),
        "b": (0.4474059, 2, 322.743),
    },
    "a * poly(x, 2) + (1 | g)": {
        "poly(x, 2)": (14.258487, 2, 326.865),
        "a:poly(x, 2)": (1.119635, 4, 325.698),
    },
    "a + a:x + (1 | g)": {"a": (1.368734, 2, 329.587), "a:x": (9.73933, 3, 329.312)},
}
# The same without the rows in which a is p and b is q.
EMPTY_CELL = {
    "a * b + c + (1 | g)": {
        "a": (1.1673003, 2, 279.591),
        "b": (0.4105109, 2, 279.201),
        "c": (0.4007922, 1, 280.514),
        "a:b": (1.4063107, 3, 279.485),
    },
    "a * b * x + (1 | g)": {"a": (1.1455207, 2, 271.282), "a:x": (2.161686, 2, 270.6)},
    "a * b + a * c + (1 | g)": {"a": (1.1742776, 2, 277.843), "a:c": (1.1885484, 2, 276.328)},
}


@pytest.mark.parametrize("terms", LMERTEST | EMPTY_CELL)
def test_it_equals_lmertest(terms):
    table = fit(cells() if terms in LMERTEST else without("p", "q"), f"y ~ {terms}").anova()
    for term, expected in (LMERTEST | EMPTY_CELL)[terms].items():
        assert_allclose(table.loc[f"{term}->y"].iloc[:3], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("terms", "k", "interaction"),
    [
        ("b + (1 | g) + (1 | h)", (2.465551, 2, 27.02072), (2.784914, 2, 325.3871)),
        ("x + (x | g) + (1 | g:b)", (1.349756, 2, 26.95), (1.476933, 2, 320.1454)),
    ],
)
def test_kenward_roger_with_several_factors_equals_pbkrtest(terms, k, interaction):
    table = build(cells(), f"y ~ c * k + {terms}").fit(ddf="kenward-roger").anova()
    assert_allclose(table.loc[["k->y", "c:k->y"]].iloc[:, :3], [k, interaction], rtol=1e-4)


@pytest.mark.parametrize(
    "factor",
    ["C(a, Sum)", "C(a, Helmert)", "C(a, Poly)", "C(a, Treatment('r'))", "C(a.str.upper(), Diff)"],
)
def test_the_coding_does_not_matter(factor):
    found, expected = (fit(cells(), f"y ~ {a} * b * x + (1 | g)").anova() for a in (factor, "a"))
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("terms", ["a * b * k", "a * b + k"])
def test_centring_factors_does_not_matter(terms):
    found, expected = (fit(cells(), f"y ~ {terms} + (1 | g)", center=c) for c in ("grand", None))
    assert_allclose(found.anova(), expected.anova(), rtol=1e-6)


def test_a_factor_is_averaged_over_those_nested_in_it():
    nested, crossed = (fit(cells(), f"y ~ a {sign} b + (1 | g)").anova() for sign in "/*")
    assert_allclose(nested.loc["a->y"], crossed.loc["a->y"], rtol=1e-6)
    assert nested.loc["a:b->y", "df_num"] == 6
    table = fit(cells(), "y ~ region + a + (1 | g)").anova()
    test = fit(cells(), "y ~ a + (1 | g)").f_test("a[T.r]->y = 0.5 * a[T.q]->y")
    assert_allclose(table.loc["region->y", "pvalue"], test.pvalue, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (["y ~ {a} * {k} + (1 | g)", "z ~ y * {a} + (1 | g)"], {}),
        (["passed ~ {a} * {k} + (1 | g)"], {"family": "logit"}),
        (["passed ~ {a} * {k} + (1 | g) + (1 | h)"], {"family": "probit"}),
        (["y ~ x + (x | g)"], {"between": "x -> y ~ {k}"}),
    ],
)
def test_it_tests_the_coefficients_of_sum_coding(formula, options, tmp_path):
    def fitted(**factors):
        named = {key: value.format(**factors) for key, value in options.items()}
        return fit(cells(), [line.format(**factors) for line in formula], **named)

    result, summed = fitted(a="a", k="k"), fitted(a="C(a, Sum)", k="C(k, Sum)")
    expected = summed.wald_test_terms().table.drop(index=r"Intercept->" + formula[0].split()[0])
    expected = expected[expected.index != "Intercept->z"]
    assert_allclose(result.anova()["statistic"], expected["statistic"], rtol=1e-3)
    table = summed.anova()
    summed.remove_data()
    summed.save(tmp_path / "fit.mlpath")
    assert_frame_equal(PathResults.load(tmp_path / "fit.mlpath").anova(), table)


@pytest.mark.parametrize("level", ["p", "r"])
def test_a_level_without_events_is_left_out(level):
    data = cells().assign(passed=lambda data: data["passed"] * (data["a"] != level))
    found, expected = (
        fit(rows, "passed ~ a * c + (1 | g)", family="logit").anova()
        for rows in (data, data[data["a"] != level])
    )
    assert_allclose(found.iloc[:, :2], expected.iloc[:, :2], rtol=1e-3)


def test_z_tests_and_a_model_without_terms():
    result = build(cells(), "y ~ x + (1 | g)").fit(ddf="normal")
    assert_allclose(
        result.anova().loc["x->y"], [result.tvalues["x->y"] ** 2, 1, np.inf, 0], atol=1e-6
    )
    assert fit(cells(), "y ~ 1").anova().empty


def test_a_coding_hidden_in_a_function_is_refused():
    context = {"summed": lambda values: C(values, SumContrasts())}
    with pytest.raises(FormulaError, match=r"C\(f, Sum\)"):
        fit(cells(), "y ~ summed(a) * b + (1 | g)", context=context).anova()
