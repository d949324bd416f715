"""Which errors covary by default, and that the added pairs never stand in a user's way."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mlpath import FormulaError
from tests.samples import assert_same_fit, build, fit, mediation_data

DATA = mediation_data(groups=40)
PARALLEL = ["m ~ x + (1 | g)", "y ~ x + z + (1 | g)"]


def links(model):
    layout = model.design.layout
    return {"".join(sorted(layout.outcomes[k].name for k in pair)) for pair in layout.error_pairs}


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        (["m ~ x", "y ~ x"], {}, {"my"}),
        (["m ~ x", "y ~ x"], {"error_cov": "diagonal"}, set()),
        (["m ~ x", "y ~ x", "z ~ x", "m ~~ z"], {"error_cov": "diagonal"}, {"mz"}),
        (["m ~ x", "z ~ x", "y ~ m + z"], {}, {"mz"}),
        (["y ~ m", "m ~ z", "z ~ x"], {}, set()),
        (["m ~ x", "y ~ np.exp(m / 9)"], {}, set()),
        (["m ~ x", "y ~ m", "z ~ 1", "m ~~ y"], {}, {"my", "mz", "yz"}),
        (["m ~ 0 + x", "y ~ x", "z ~ 0 + x"], {"center": "group"}, {"mz"}),
        (["m ~ x", "y ~ m"], {"between": "w ~ 1"}, set()),
        # z is the instrument that identifies m ~~ y, so it must stay independent of y.
        (["m ~ 1", "y ~ m", "z ~ 1", "m ~~ y"], {}, {"my", "mz"}),
    ],
)
def test_pairs_without_a_causal_order_covary(formula, options, expected):
    assert links(build(DATA, formula, **options)) == expected


def test_the_default_is_the_model_that_could_have_been_typed():
    result = fit(DATA, PARALLEL)
    assert_same_fit(result, fit(DATA, [*PARALLEL, "m ~~ y"], error_cov="diagonal"))
    assert "m ~~ y" in result.summary().as_text()
    assert result.df_modelwc == fit(DATA, PARALLEL, error_cov="diagonal").df_modelwc + 1


def test_every_method_and_dask_reach_the_same_fit():
    expected = fit(DATA, PARALLEL)
    for method in ("em", "igls"):
        assert_same_fit(build(DATA, PARALLEL).fit(method=method), expected, rtol=1e-5)
    assert_same_fit(fit(dd.from_pandas(DATA, npartitions=3), PARALLEL), expected)


def test_maximum_entropy_ignores_the_added_pairs():
    found = build(DATA, PARALLEL).fit_gme()
    assert_allclose(found.params, build(DATA, PARALLEL, error_cov="diagonal").fit_gme().params)
    assert "~~" not in found.summary().as_text()


def test_a_dropped_path_is_tested_without_the_covariance_that_replaces_it():
    full = fit(DATA, ["m ~ x + (1 | g)", "y ~ m + x + z + (1 | g)"])
    found = full.compare_lr_test(fit(DATA, PARALLEL))
    assert_allclose(found, full.compare_lr_test(fit(DATA, PARALLEL, error_cov="diagonal")))
    assert found.df == 1
    with pytest.raises(FormulaError, match="fewer parameters"):
        full.compare_lr_test(fit(DATA, [*PARALLEL, "m ~~ y"]))


def test_a_covariance_is_tested_against_diagonal_errors():
    full, without = fit(DATA, [*PARALLEL, "m ~~ y"]), fit(DATA, PARALLEL, error_cov="diagonal")
    with pytest.raises(FormulaError, match="restricted model with error_cov='diagonal'"):
        full.compare_lr_test(fit(DATA, PARALLEL))
    found = full.compare_lr_test(without)
    assert_allclose((found.statistic, found.df), (2 * (full.llf - without.llf), 1))


def test_a_total_beside_its_parts_is_fitted():
    formula = [f"{name} ~ x + (1 | g)" for name in "mys"]
    model = build(DATA.assign(s=DATA.m + DATA.y), formula, path_cov="by_equation")
    assert links(model) == {"my"}
    result = model.fit()
    assert result.converged
    assert "from which it follows exactly" in " ".join(result.summary().as_text().split())


@pytest.mark.parametrize(
    ("values", "family"),
    [(DATA.m > 1, "logit"), ((DATA.x > 0) & (DATA.z < 0), "probit"), (DATA.z > 0, "poisson")],
    ids=["a threshold", "exclusive states", "a count of one state"],
)
def test_outcomes_that_give_each_other_away_stay_independent(values, family):
    data = DATA.assign(b=1 * (DATA.z > 0), v=1 * values, t=DATA.index % 8)
    formula = [f"{name} ~ lag(m) + (1 | g)" for name in "mbv"]
    model = build(data, formula, time="t", family={"b": "logit", "v": family})
    assert links(model) == {"bm", "bv" if family == "logit" else "mv"}
    assert model.fit().converged


def test_twenty_parallel_equations_recover_their_correlation():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(20, len(DATA))) + rng.normal(size=len(DATA))
    outcomes = {f"v{k}": e + rng.normal(size=40)[DATA.g] for k, e in enumerate(errors)}
    formula = [f"{name} ~ x + (1 | g)" for name in outcomes]
    result = fit(DATA.assign(**outcomes), formula, path_cov="by_equation")
    assert result.converged
    assert_allclose(result.cov_resid.to_numpy()[np.tril_indices(20, -1)].mean(), 1, atol=0.25)


def parallel(seed, groups, size, shared):
    """Five outcomes whose errors share a shock of this size."""
    rng, rows = np.random.default_rng(seed), groups * size
    g, (x, z, shock) = np.repeat(np.arange(groups), size), rng.normal(size=(3, rows))
    outcomes = shared * shock + rng.normal(size=(5, rows)) + rng.normal(size=(5, groups))[:, g]
    return pd.DataFrame({"g": g, "x": x, "z": z, **dict(zip("abcde", outcomes, strict=True))})


@pytest.mark.parametrize("shared", [5, 30])
@pytest.mark.parametrize("seed", range(3))
def test_errors_that_correlate_almost_perfectly_converge(seed, shared):
    formula = ["a ~ x + (1 | g)", "b ~ z", "c ~ x", "d ~ z + (1 | g)", "e ~ x + z + (1 | g)"]
    result = fit(parallel(seed, 30, 4, shared), formula)
    assert result.converged
    assert result.cov_resid.loc["a", "b"] > shared**2 / 2


def test_errors_stay_independent_where_random_paths_use_up_the_rows():
    formula, fell_back = ["a ~ x", "b ~ x + z + (1 | g)", "c ~ x + (1 | g)"], []
    for seed in range(12):
        model = build(parallel(seed, 6, 2, 1), formula, path_cov="by_equation")
        result = model.fit()
        assert result.converged
        if links(result.model) != links(model):
            fell_back.append(" ".join(result.summary().as_text().split()))
    assert fell_back
    assert all("too few rows beyond their random coefficients" in text for text in fell_back)
