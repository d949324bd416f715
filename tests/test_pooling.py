"""The pooling comparison, IGLS and intraclass correlations, against least squares and algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mlpath
from tests.samples import assert_same_fit, build, fit, mediation_data

TERMS = {"Intercept->y": "Intercept", "Intercept->y~w": "w", "x->y": "x", "x->y~w": "x:w"}
TERMS["z->y"] = "z"
SLOPES = ["x->y", "x->y~w", "z->y"]


@pytest.fixture(scope="module")
def data():
    """Unbalanced and shuffled, with two groups too small for their own regression."""
    sizes = np.r_[1, 2, np.random.default_rng(1).integers(5, 15, 28)]
    return mediation_data(1, 30, sizes).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def result(data):
    return fit(data, ["m ~ x", "y ~ x + z + (x | g)"], between="x -> y ~ w")


@pytest.fixture(scope="module")
def own(data):
    fits = {g: smf.ols("y ~ x + z", rows).fit().params for g, rows in data.groupby("g") if g > 1}
    return pd.DataFrame(fits).T.join(data.groupby("g").w.first())


def clustered(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data.g}}


def assert_matches(table, column, names, reference):
    terms = [TERMS[name] for name in names]
    assert_allclose(table.loc[names, column], reference.params[terms], rtol=1e-8)
    assert_allclose(table.loc[names, f"{column}_se"], reference.bse[terms], rtol=1e-8)


def test_textbook_columns_are_ols_without_and_with_dummies(data, result):
    table = result.compare_pooling(cov_type="nonrobust")
    assert_matches(table, "pooled", list(TERMS), smf.ols("y ~ x * w + z", data).fit())
    assert_matches(table, "within", SLOPES, smf.ols("y ~ x + x:w + z + C(g)", data).fit())
    assert table.filter(like="within").filter(like="Intercept", axis=0).isna().all(axis=None)
    assert_allclose(table["multilevel"], result.params)
    assert_allclose(table["multilevel_se"], result.bse)


def test_default_errors_are_clustered(data, result):
    table = result.compare_pooling()
    pooled = smf.ols("y ~ x * w + z", data).fit(**clustered(data))
    assert_matches(table, "pooled", list(TERMS), pooled)
    columns = data[["x", "y", "z"]]
    demeaned = (columns - columns.groupby(data.g).transform("mean")).assign(w=data.w)
    within = smf.ols("y ~ x + x:w + z", demeaned).fit(**clustered(data))
    assert_matches(table, "within", SLOPES, within)


@pytest.mark.parametrize(("ours", "theirs"), [("cluster", "HC2"), ("nonrobust", "nonrobust")])
def test_two_stage_regresses_the_groups_own_coefficients(result, own, ours, theirs):
    table, second = result.compare_pooling(cov_type=ours), smf.ols("x ~ w", own)
    second = second.fit(cov_type=theirs)
    assert_allclose(table.loc[["x->y", "x->y~w"], "two_stage"], second.params)
    assert_allclose(table.loc[["x->y", "x->y~w"], "two_stage_se"], second.bse)
    assert_allclose(table.loc["z->y", ["unpooled", "unpooled_se"]], [own.z.mean(), own.z.sem()])
    assert table.loc[["x->y", "x->y~w"], "unpooled"].isna().all()


def test_the_unpooled_mean_stands_beside_a_path_with_centred_moderators(data, own):
    table = fit(data, "y ~ x + z", between="x -> y ~ center(w)").compare_pooling()
    assert_allclose(table.loc["x->y", "unpooled"], own.x.mean())


def test_by_group_matches_a_fully_interacted_regression(data, result, own):
    table = result.compare_pooling(by_group=True)
    assert table.index.names == ["group", "coefficient"]
    path = table.xs("x->y", level="coefficient")
    assert_allclose(path["n"], data.groupby("g").size())
    assert path.loc[[0, 1], ["unpooled", "unpooled_se"]].isna().all(axis=None)
    assert_allclose(path.loc[2:, "unpooled"], own.x)
    separate = smf.ols("y ~ 0 + C(g) + C(g):x + C(g):z", data[data.g > 1]).fit()
    assert_allclose(path.loc[2:, "unpooled_se"], separate.bse.filter(like=":x"))
    pooled = smf.ols("y ~ x * w + z", data).fit().params
    assert_allclose(path["pooled"], pooled["x"] + pooled["x:w"] * data.groupby("g").w.first())
    assert_allclose(path["multilevel"], result.group_params["x->y"])
    assert (table.xs("z->y", level="coefficient")["pooling_factor"] == 1).all()


def test_the_shrinkage_formula_reproduces_a_random_intercept_fit(data):
    result = fit(data, "y ~ 1")
    table = result.compare_pooling(by_group=True)
    error, tau = result.resid_var.iloc[0], result.cov_re.iloc[0, 0]
    factor = (error / (error + data.groupby("g").size() * tau)).to_numpy()
    means = data.groupby("g").y.mean().to_numpy()
    assert_allclose(table["pooling_factor"], factor)
    assert_allclose(table["unpooled"], means)
    assert_allclose(table["multilevel"], factor * result.params.iloc[0] + (1 - factor) * means)


def test_within_omits_what_the_dummies_confound(data):
    data = data.assign(age=data.x + data.w)
    table = fit(data, "y ~ x + age + z + (1 | g)").compare_pooling()
    assert table.loc[["x->y", "age->y"], "within"].isna().all()
    assert_allclose(table.loc["z->y", "within"], smf.ols("y ~ x + z + C(g)", data).fit().params.z)


def test_deviation_scores_pool_within_groups(data):
    table = fit(data, "y ~ 0 + x", center="group").compare_pooling(cov_type="nonrobust")
    for column in ("pooled", "within"):
        assert_matches(table, column, ["x->y"], smf.ols("y ~ x + C(g)", data).fit())


def test_a_group_level_equation_is_least_squares_among_groups(data):
    data = data.assign(v=np.sin(data.g) + data.w)
    result = fit(data, "y ~ x", between=["Intercept -> y ~ v", "v ~ w"])
    among = smf.ols("v ~ w", data.groupby("g").first()).fit(cov_type="HC1")
    table = result.compare_pooling().iloc[-2:]
    assert_allclose(table[["pooled", "pooled_se"]].T, [among.params, among.bse])
    assert len(result.compare_pooling(by_group=True)) == 60


def test_known_variances_pool_by_precision():
    rng = np.random.default_rng(0)
    studies = pd.DataFrame({"d": rng.normal(size=20), "v": rng.uniform(0.05, 0.3, 20)})
    result = fit(studies, "d ~ 1", None, known_variance="v")
    row, weights = result.compare_pooling(cov_type="nonrobust").iloc[0], 1 / studies.v
    assert_allclose(row["pooled"], np.average(studies.d, weights=weights))
    assert_allclose(row["pooled_se"], weights.sum() ** -0.5)
    assert_allclose(result.compare_pooling(by_group=True)["unpooled_se"], np.sqrt(studies.v))


def test_composite_keys_label_the_groups(data):
    result = fit(data.assign(a=data.g // 5, b=data.g % 5), "y ~ x", "a:b")
    assert result.compare_pooling(by_group=True).index[-1] == ((5, 4), "x->y")


def test_an_unknown_cov_type_is_refused(result):
    with pytest.raises(mlpath.FormulaError, match="cov_type"):
        result.compare_pooling(cov_type="HC9")


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(("groups", "singular"), [(80, False), (8, True)])
def test_igls_reaches_newtons_optimum(reml, groups, singular):
    model = build(mediation_data(2, groups, 12))
    found = model.fit(method="igls", reml=reml)
    assert_same_fit(found, model.fit(reml=reml), rtol=1e-5)
    assert found.singular == singular
    assert found.llf_trace.diff().min() > -1e-8
    assert found.llf_trace.iloc[0] < found.llf_trace.iloc[-1] == found.llf


@pytest.mark.parametrize("reml", [True, False])
def test_igls_ends_at_the_fixed_point_of_goldsteins_two_regressions(reml):
    data = mediation_data(3, 15, 6)
    result = build(data, "m ~ x").fit(method="igls", reml=reml)
    design, same = np.c_[np.ones(len(data)), data.x], np.equal.outer(*[data.g.to_numpy()] * 2)
    one, x = design.T
    products = [np.outer(one, one), np.add.outer(x, x), np.outer(x, x)]
    patterns = np.array([*(same * each for each in products), np.eye(len(data))])
    theta = np.r_[result.cov_re.to_numpy()[[0, 0, 1], [0, 1, 1]], result.resid_var]

    precision = np.linalg.inv(np.tensordot(theta, patterns, 1))
    cov = np.linalg.inv(design.T @ precision @ design)
    gamma = cov @ design.T @ precision @ data.m
    residuals = data.m.to_numpy() - design @ gamma
    squares = np.outer(residuals, residuals) + reml * design @ cov @ design.T
    weighted = (precision @ patterns @ precision).reshape(4, -1)
    again = np.linalg.solve(weighted @ patterns.reshape(4, -1).T, weighted @ squares.ravel())
    assert_allclose(result.params, gamma, rtol=1e-7)
    assert_allclose(theta, again, atol=1e-4)


def test_icc_is_the_analysis_of_variance_estimate_in_balanced_groups():
    data = mediation_data(4, 40, 8)
    found = fit(data, between="x -> m ~ w").icc()
    for outcome in ("m", "y"):
        groups = data.groupby("g")[outcome]
        between, within = 8 * groups.mean().var(), groups.var().mean()
        assert_allclose(found[outcome], (between - within) / (between + 7 * within), rtol=1e-5)
