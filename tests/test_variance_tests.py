"""Whether and how much groups differ: tests, reliabilities, shares and least squares fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mlpath import FormulaError
from mlpath.fitting.group_fits import homogeneity
from tests.dense import CASES, assert_close, case, fitted
from tests.samples import MEDIATION, build, fit, mediation_data

WITH_RANDOM = [name for name in CASES if name != "nothing random"]


def dense_variance_test(result, dense, coefficient):
    system, outcome = dense.system, coefficient.split("->")[1]
    place, sigma2 = result.cov_re.index.get_loc(coefficient), result.resid_var[outcome]
    fits = [dense.own_fit(j, outcome) for j in range(len(system.groups))]
    variances = np.diag(system.known) if system.known.any() else np.ones(len(system.y))
    used, ols, unit = [], [], []
    for j, (rows, places, projection, rank, _) in enumerate(fits):
        if rank == len(places):
            weights = projection[list(places).index(place)]
            used.append(j)
            ols.append(weights @ dense.residuals[rows])
            unit.append(weights**2 @ variances[rows])
    ols, unit = np.array(ols), np.array(unit)
    labels = system.coefficients.get_level_values("coefficient")
    W = system.W[labels == coefficient]
    W = W[:, W.any(axis=0)][used]
    chi2, freedom, tau = (
        np.sum(ols**2 / unit) / sigma2,
        len(W) - W.shape[1],
        dense.tau[place, place],
    )

    between = np.linalg.lstsq(W / np.sqrt(unit)[:, None], ols / np.sqrt(unit))[1].item()
    fixed = ~system.random & labels.str.endswith(f"->{outcome}")
    spare = sum(len(each[0]) - each[3] for each in fits) - system.W[fixed].any(axis=0).sum()
    ratio = between / freedom / (sum(each[4] for each in fits) / spare) if spare else np.nan
    known = system.known.any()
    return {
        "variance": tau,
        "sd": np.sqrt(tau),
        "chi2": chi2,
        "df": freedom,
        "pvalue_chi2": stats.chi2.sf(chi2, freedom),
        "pvalue": stats.chi2.sf(between, freedom) if known else stats.f.sf(ratio, freedom, spare),
        "reliability": np.mean(tau / (tau + sigma2 * unit)),
        "groups": len(used),
        "statistic": between if known else ratio,
        "df_num": freedom if known or spare else np.nan,
        "df_denom": np.nan if known or not spare else spare,
    }


@pytest.mark.parametrize("name", WITH_RANDOM)
def test_variance_tests(name):
    result, dense = fitted(name)
    table = result.variance_tests()
    assert list(table.index) == list(result.cov_re.index)
    expected = pd.DataFrame({c: dense_variance_test(result, dense, c) for c in table.index}).T
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-5, atol=1e-30)


def test_without_random_coefficients_there_is_nothing_to_test():
    result = fitted("nothing random")[0]
    assert result.variance_tests().empty
    assert result.variance_explained().empty


def test_the_f_form_of_a_random_intercept_is_the_analysis_of_variance():
    data = case("intercept")[0]
    exact = stats.f_oneway(*(own for _, own in data.groupby("g")["z"]))
    assert_close(fit(data, "z ~ 1").variance_tests()["pvalue"].item(), exact.pvalue)


def test_a_coefficient_that_no_group_can_estimate_has_no_test():
    table = fit(mediation_data(groups=200, size=2), "y ~ x + m").variance_tests()
    assert (table["groups"] == 0).all()
    assert table[["chi2", "pvalue", "reliability"]].isna().all(axis=None)


def test_variance_explained_compares_with_the_model_without_predictors():
    data = mediation_data(groups=60)
    result, plain = fit(data, between="x -> m ~ w"), fit(data)
    assert_close(result.variance_explained(), 1 - np.diag(result.cov_re) / np.diag(plain.cov_re))
    assert result.variance_explained()["x->m"] > 0.1
    assert_close(plain.variance_explained(), np.zeros(5))
    typed = fit(data, ["m ~ x * w", "y ~ m + x"])
    assert_close(typed.variance_explained(), result.variance_explained(), 1e-5)


def test_variance_explained_is_missing_where_there_is_no_variance():
    data = mediation_data()
    data["z"] -= 0.9 * data.groupby("g")["z"].transform("mean")
    assert fit(data, "z ~ w").variance_explained().isna().all()


def test_icc_is_that_of_the_analysis_of_variance_in_equal_groups():
    data = mediation_data()
    found = fit(data, MEDIATION, between="x -> m ~ w", center="group").icc()
    for outcome in "m", "y":
        ratio = stats.f_oneway(*(own for _, own in data.groupby("g")[outcome])).statistic
        assert_close(found[outcome], (ratio - 1) / (ratio + 7), 1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if "known_variance" not in CASES[name][2]])
def test_homogeneity_statistic(name):
    result, dense = fitted(name)
    for outcome, found in result.homogeneity_test().iterrows():
        fits = [dense.own_fit(j, outcome) for j in range(len(dense.system.groups))]
        pairs = [(len(rows) - rank, squares) for rows, _, _, rank, squares in fits]
        freedom, squares = np.array([pair for pair in pairs if pair[0] > 0]).T
        logs = np.log(squares / freedom)
        chi2 = freedom @ (logs - freedom @ logs / freedom.sum()) ** 2 / 2
        assert_close(found["chi2"], chi2)
        assert_close(found["pvalue_chi2"], stats.chi2.sf(chi2, len(logs) - 1))
        assert (found["df"], found["groups"]) == (len(logs) - 1, len(logs))


@pytest.mark.parametrize("freedom", [[3], [38], [1, 2, 10, 30]], ids=str)
def test_the_corrected_homogeneity_test_keeps_its_level(freedom):
    freedom = np.resize(freedom, 40)
    squares = np.random.default_rng(0).chisquare(freedom, (2000, 40))
    assert 0.035 < np.mean([homogeneity(each, freedom)[2] < 0.05 for each in squares]) < 0.07


def test_the_homogeneity_test_finds_unequal_variances():
    data = mediation_data(size=20)
    data["y"] += 2 * np.random.default_rng(1).normal(size=len(data)) * (data["g"] % 2)
    pvalues = fit(data).homogeneity_test()["pvalue"]
    assert pvalues["y"] < 1e-6 < 0.05 < pvalues["m"]


@pytest.mark.parametrize("name", CASES)
def test_ols_params(name):
    result, dense = fitted(name)
    system, table = dense.system, result.ols_params
    weights = 1 / system.units
    for outcome in result.fittedvalues:
        names = [name for name in table if name.endswith(f"->{outcome}")]
        for group in system.groups:
            columns = system.coefficients.get_indexer([(group, name) for name in names])
            design = system.level1[:, columns] * weights[:, None]
            estimates, _, rank, _ = np.linalg.lstsq(design, system.y * weights, rcond=1e-9)
            assert_close(table.loc[group, names], estimates * (1 if rank == len(names) else np.nan))


@pytest.mark.parametrize(
    ("name", "variances"),
    [("mediation", 17), ("by equation", 11), ("diagonal", 7), ("correlated errors", 13)],
)
def test_deviance_and_counts_of_parameters(name, variances):
    for reml in True, False:
        result, dense = fitted(name, reml)
        assert_close(result.deviance, -2 * dense.llf)
        assert result.n_parameters == variances + (0 if reml else len(dense.gamma))
        assert_close(result.aic, -2 * dense.llf + 2 * (variances + len(dense.gamma)))


def test_an_unknown_factor_is_named():
    with pytest.raises(FormulaError, match="no grouping factor 'school'"):
        build(mediation_data(), "m ~ x").fit().variance_tests("school")


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + z + (1 | g) + (x | d)", None),
        (["y ~ x + z + (x | g)", "b ~ y + (1 | g)"], {"b": "logit"}),
    ],
)
def test_homogeneity_fits_each_group_on_all_that_varies_over_any_factor(formula, family):
    data = mediation_data(4, 36)
    data = data.assign(d=data.g // 3, b=(data.y + 3 * np.sin(data.index) > 3) * 1)
    result = fit(data, formula, family=family)
    rest = data.assign(y=data.y - result.params["z->y"] * data.z).groupby("g")
    logs = np.log([np.polyfit(rows.x, rows.y, 1, full=True)[1][0] for _, rows in rest])
    found = result.homogeneity_test()
    assert list(found.index) == ["y"]
    assert_allclose(found.loc["y", "chi2"], (8 - 2) / 2 * np.sum((logs - logs.mean()) ** 2))
