"""Data that cannot carry a model, and awkward data that can."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from mlpath import DataError, FormulaError
from tests.samples import assert_same_fit, build, fit, mediation_data

DATA = mediation_data()


@pytest.mark.parametrize(
    ("changes", "formula", "cause"),
    [
        ({"income": DATA.z}, "y ~ incme", "Did you mean 'income'"),
        (
            {"v": 2 * DATA.x - DATA.z},
            "y ~ x + z + v",
            "for 'y'.*'v->y' is collinear.*'x->y', 'z->y'",
        ),
        ({"v": 3.0}, "y ~ x + v", "'v->y' is collinear with 'Intercept->y'"),
        ({"y": 1.0}, "y ~ x", "'y' is constant, so"),
        ({"y": 1 + 2 * DATA.x}, "y ~ x", "'y' is fitted exactly by.*'x->y'"),
        ({"y": DATA.w * DATA.x}, "y ~ x", "'y' is fitted exactly"),
        ({}, "w ~ x", "'w' is constant within every group.*`between`"),
        ({"g": DATA.index}, "y ~ x", "has one row.*not identified"),
        ({"g": 1}, "y ~ x", "one group.*not identified"),
        ({"w": DATA.g % 2}, "y ~ w + (w | g)", "'w' never varies within a group"),
        ({"h": -DATA.g}, "y ~ x + (1 | g) + (1 | h)", "form the same groups"),
    ],
)
def test_refusals(changes, formula, cause):
    with pytest.raises(DataError, match=cause):
        build(DATA.assign(**changes), formula)


def test_a_between_line_for_a_path_that_does_not_exist():
    with pytest.raises(FormulaError, match="Did you mean 'income'"):
        build(DATA.assign(income=DATA.z), "y ~ income", between="incme -> y ~ w")


def test_a_between_predictor_that_varies_in_some_groups():
    data = DATA.assign(w=DATA.w + DATA.index.isin([17, 100]))
    with pytest.raises(DataError, match=r"within 2 of .*'2', '12'.*group_mean\(w\)"):
        build(data, between="x -> m ~ w")


@pytest.mark.parametrize(
    "noisy", [DATA.w + 1e-9 * DATA.z, DATA.w.mask(DATA.z > 0, DATA.w.astype("float32"))]
)
def test_rounding_noise_is_tolerated(noisy):
    assert_same_fit(*(fit(DATA.assign(w=w), between="x -> m ~ w") for w in (noisy, DATA.w)), 1e-5)


def test_one_wild_group_does_not_make_a_variable_group_level():
    data = DATA.assign(x=DATA.x.mask(DATA.g == 0, 99_999_999))
    stacked = build(data, "y ~ x + (1 | g)").matrices()
    assert_allclose((stacked.Z @ stacked.W).toarray()[:, 1], data.x)


def test_unused_levels_are_dropped():
    data = DATA.assign(f=pd.Categorical(DATA.f, ["z", "c", "b", "a"]), y=DATA.y.mask(DATA.f == "a"))
    assert build(data, "y ~ f").exog_names == ["Intercept->y", "f[T.b]->y"]


def test_small_and_uniform_groups_stay_in():
    data = mediation_data(size=[1] * 3 + [2] * 2 + [8] * 25)
    data.loc[data.g == 29, "x"] = 0.5
    result = fit(data)
    assert result.converged
    assert (result.nobs, len(result.random_effects.dropna())) == (len(data), 30)
    used = result.variance_tests()["groups"]
    assert (used["x->m"], used["x->y"]) == (26, 24)
    assert np.isfinite(result.bse).all()


def test_groups_of_one_with_known_variances():
    data = DATA.assign(g=DATA.index, v=0.5)
    result = fit(data, "y ~ 1", known_variance="v")
    assert_allclose(result.params, data.y.mean())
    assert_allclose(result.cov_re, data.y.var() - 0.5, rtol=1e-6)


def test_as_many_parameters_as_groups_is_refused_only_by_fit():
    model = build(DATA[DATA.g < 2], "y ~ x", between="x -> y ~ w")
    with pytest.raises(DataError, match="2 between-group coefficients for 2 groups"):
        model.fit()


def test_no_group_differences():
    data = pd.concat([DATA[:8].assign(g=g) for g in range(30)])
    result = fit(data, "y ~ x")
    assert result.converged and result.singular
    assert_allclose(result.cov_re, 0, atol=1e-10)
    assert_allclose(result.params, sm.OLS(data.y, sm.add_constant(data.x)).fit().params)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x + w", "y ~ x * w + z + (x | g)"])
@pytest.mark.parametrize("confounded", [0, 1])
def test_groups_a_million_errors_apart(formula, confounded):
    shifts = np.random.default_rng(9).normal(size=30)[DATA.g]
    data = DATA.assign(x=DATA.x + confounded * shifts)
    near, far = (fit(data.assign(y=data.y + sd * shifts), formula) for sd in (1e4, 1e6))
    assert far.converged
    for found in (lambda r: r.params["x->y"], lambda r: r.bse["x->y"], lambda r: r.cov_resid):
        assert_allclose(found(far), found(near), rtol=2e-3)


@pytest.mark.parametrize("sd", [1, 1e3, 1e5])
@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x"])
def test_an_exact_fit_within_groups_is_refused_however_far_apart_they_are(formula, sd):
    with pytest.raises(DataError, match="fitted exactly"):
        build(DATA.assign(y=sd * DATA.w + 2 * DATA.x), formula)
