"""V-known models: meta-analysis, and the study of how diverse groups are within themselves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mlpath import DataError, FormulaError
from tests.dense import studies
from tests.samples import assert_same_fit, build, fit


def weighted_fit(design, estimates, variances):
    """Coefficients, their covariance and Cochran's Q."""
    cov = np.linalg.inv(design.T / variances @ design)
    gamma = cov @ (design.T / variances) @ estimates
    return gamma, cov, np.sum((estimates - design @ gamma) ** 2 / variances)


@pytest.mark.parametrize("reml", [True, False], ids=["REML", "ML"])
def test_meta_regression_equals_a_search_over_the_one_variance(reml):
    data = studies()
    design, estimates = np.column_stack([np.ones(len(data)), data["w"]]), data["y"].to_numpy()
    known = data["v"].to_numpy()

    def deviance(tau):
        _, cov, q = weighted_fit(design, estimates, known + tau)
        return np.log(known + tau).sum() + q - reml * np.linalg.slogdet(cov)[1]

    tau = optimize.minimize_scalar(deviance, bounds=(0, 50), options={"xatol": 1e-9}).x
    gamma, cov, _ = weighted_fit(design, estimates, known + tau)
    result = build(data, "y ~ w", known_variance="v").fit(reml=reml, ddf="satterthwaite")
    assert_allclose(result.cov_re, tau, rtol=1e-5)
    assert_allclose(result.params, gamma, rtol=1e-5)
    assert_allclose(result.cov_params(), cov, rtol=1e-5)
    shrunk = design @ gamma + tau / (tau + known) * (estimates - design @ gamma)
    assert_allclose(result.group_params.loc[data["g"]].squeeze(), shrunk, atol=1e-5)
    assert result.n_parameters == (1 if reml else 3)

    test = result.variance_tests().iloc[0]
    q = weighted_fit(design, estimates, known)[2]
    assert_allclose(test["pvalue"], stats.chi2.sf(q, len(data) - 2))
    assert_allclose(test["reliability"], np.mean(tau / (tau + known)), rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 1 + (0 | g)"])
def test_studies_that_agree_give_the_common_effect(formula):
    data = studies().assign(v=lambda data: 100 * data["v"])
    result = fit(data, formula, known_variance="v")
    assert not result.cov_re.to_numpy().any()
    assert_allclose(result.params, np.average(data["y"], weights=1 / data["v"]))
    assert_allclose(result.bse, (1 / data["v"]).sum() ** -0.5)


def test_a_change_of_units_changes_nothing_else():
    data = studies()
    plain = fit(data, "y ~ w", known_variance="v")
    small = fit(data.assign(y=data["y"] * 1e-6, v=data["v"] * 1e-12), "y ~ w", known_variance="v")
    assert_allclose(small.params, plain.params * 1e-6, rtol=1e-5)
    assert_allclose(small.pvalues, plain.pvalues, rtol=1e-4)


def test_a_study_without_a_variance_is_dropped():
    data = studies()
    gap = data.assign(v=data["v"].where(data["g"] != 3))
    expected = fit(gap.dropna(), "y ~ w", known_variance="v")
    assert_same_fit(fit(gap, "y ~ w", known_variance="v"), expected)


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_variances_must_be_positive(value):
    data = studies()
    with pytest.raises(DataError, match="positive"):
        fit(data.assign(v=data["v"].where(data["g"] != 3, value)), "y ~ 1", known_variance="v")


def test_what_needs_an_estimated_error_variance_is_not_given():
    result = fit(studies(), "y ~ w", known_variance="v")
    assert result.icc().isna().all()
    with pytest.raises(FormulaError, match="needs estimated error variances"):
        result.homogeneity_test()


@pytest.mark.parametrize(("column", "lost"), [("olsrsvar", 2), ("mdrsvar", 1), ("lntotvar", 1)])
def test_the_level2_table_feeds_a_study_of_diversity(column, lost):
    rng, groups = np.random.default_rng(0), 1500
    g = np.repeat(np.arange(groups), rng.integers(15, 40, groups))
    sector, x = (np.arange(groups) % 2)[g], rng.normal(size=len(g))
    log_sd = 0.7 - 0.3 * sector + 0.2 * rng.normal(size=groups)[g]
    y = rng.normal(size=groups)[g] + np.exp(log_sd) * rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "sector": sector, "x": x, "y": y})

    table = fit(data, "y ~ x").level2_residuals(keep="sector")
    table["v"] = 1 / (2 * (table["nj"] - lost))
    diversity = fit(table, f"{column} ~ sector", "l2id", known_variance="v")
    assert (np.abs(diversity.params - [0.7, -0.3]) < 3 * diversity.bse).all()
    assert abs(diversity.cov_re.iloc[0, 0] - 0.2**2) < 3 * diversity.bse_re.iloc[0, 0]
    assert_allclose(diversity.variance_explained(), 0.15**2 / (0.15**2 + 0.2**2), atol=0.08)
