"""The default standard errors and degrees of freedom, which allow for few groups."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from benchmarks.group_level import DESIGNS
from mlpath import PathResults
from tests import dense, test_levels
from tests.dense import assert_close
from tests.samples import build, mediation_data

SYSTEMS = [
    *((dense, name) for name in ("mediation", "deficient groups", "correlated errors")),
    *((dense, name) for name in ("deviation scores", "group-level equation")),
    *((test_levels, name) for name in ("nested mediation", "crossed mediation")),
    (test_levels, "correlated errors"),
]


def binary_data(seed=0, groups=24, size=12):
    data = mediation_data(seed, groups, size)
    return data.assign(b=1 * (data["y"] > data["y"].median()), h=np.arange(len(data)) % 7)


@pytest.mark.parametrize(("module", "name"), SYSTEMS)
def test_a_system_equals_the_dense_formulas(module, name):
    plain, textbook = module.fitted(name)
    result = plain.model.fit()
    cov = textbook.C + textbook.correction + textbook.added_cov(textbook.cov_theta)
    assert_close(result.cov_params(), cov, 1e-5)
    freedom = [textbook.satterthwaite(row, textbook.C) for row in np.eye(len(cov))]
    assert_close(result.df_coef, np.minimum(freedom, result.nobs), 1e-4)


@pytest.mark.parametrize("formula", ["y ~ x * w + (x | g)", "y ~ x + w + (1 | g) + (1 | h)"])
def test_one_gaussian_equation_keeps_lmertests_numbers(formula):
    model = build(binary_data(), formula)
    expected = model.fit(cov_type="gls", ddf="satterthwaite")
    assert_close(model.fit().bse, expected.bse)
    assert_close(model.fit().df_coef, expected.df_coef)


@pytest.mark.parametrize("groups", [6, 20])
def test_ml_gives_the_exact_test_on_group_means_in_a_balanced_design(groups):
    data = mediation_data(3, groups, 6)
    data["y"] += 3 * np.random.default_rng(0).normal(size=groups)[data["g"]]
    result = build(data, "y ~ w").fit(reml=False)
    means = data.groupby("g")[["w", "y"]].mean()
    cov = np.polyfit(means["w"], means["y"], 1, cov=True)[1]
    assert_close(result.bse["w->y"], np.sqrt(cov[0, 0]), 1e-5)
    assert_close(result.df_coef["w->y"], groups - 2, 1e-4)


def test_large_counts_give_the_test_on_the_groups_log_rates():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 4)
    w, u = rng.normal(size=(2, 12))
    data = pd.DataFrame({"g": g, "w": w[g], "n": rng.poisson(np.exp(9 + 0.5 * u[g]))})
    result = build(data, "n ~ w", family="poisson").fit()
    cov = np.polyfit(w, np.log(data.groupby("g")["n"].mean()), 1, cov=True)[1]
    assert_close(result.bse["w->n"], np.sqrt(cov[0, 0]), 1e-3)
    assert_close(result.df_coef["w->n"], 10, 1e-2)


@pytest.mark.parametrize(
    "formula",
    [
        "b ~ x + w + (1 | g)",
        "b ~ x + w + (1 | g) + (1 | h)",
        "b ~ x + w + (1 | g/h)",
        ["m ~ x + w + (1 | g)", "b ~ m + w + (1 | g)"],
    ],
)
def test_a_logit_has_t_tests_that_survive_saving(formula, tmp_path):
    result = build(binary_data(), formula, family={"b": "logit"}).fit()
    assert 8 < result.df_coef["w->b"] < 30
    assert (result.df_coef <= result.nobs).all()
    result.save(tmp_path / "fit.mlpath")
    assert_close(PathResults.load(tmp_path / "fit.mlpath").pvalues, result.pvalues)


def test_a_predictor_of_the_intercept_is_rejected_at_its_level():
    rng = np.random.default_rng(0)
    pvalues = [DESIGNS["system"](20, rng)[0].fit().pvalues["q->m"] for _ in range(400)]
    assert 0.85 < np.mean(special.ndtri(np.array(pvalues) / 2) ** 2) < 1.15
