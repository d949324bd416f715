"""The tests and tools that statsmodels' users expect of a result."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

from mlpath import FormulaError
from tests.samples import build, fit, mediation_data

EQUATIONS = ["m ~ x", "y ~ m + x + f + (m | g)"]


@pytest.fixture(scope="module")
def result():
    return fit(mediation_data(), EQUATIONS, between="x -> m ~ w")


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    """statsmodels 0.14 has patsy alone, and no such option."""
    if hasattr(statsmodels.formula, "options"):
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)


def row(result, weights):
    return pd.Series(weights).reindex(result.params.index, fill_value=0).to_numpy()


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    ("typed", "weights", "value"),
    [
        ("x->m", {"x->m": 1}, 0),
        (" x -> m = 0.5", {"x->m": 1}, 0.5),
        ("x->m~w", {"x->m~w": 1}, 0),
        ("x -> m ~ w = 1e-2", {"x->m~w": 1}, 0.01),
        ("x:w->m", {"x->m~w": 1}, 0),
        ("w : x -> m", {"x->m~w": 1}, 0),
        ("`x->m~w` = 0", {"x->m~w": 1}, 0),
        ("w->m", {"Intercept->m~w": 1}, 0),
        ("x->m-m->y", {"x->m": 1, "m->y": -1}, 0),
        ("2*(x->m + x->m~w) - m->y/2 = 1", {"x->m": 2, "x->m~w": 2, "m->y": -0.5}, 1),
        ("f[T.b]->y = f[T.c]->y", {"f[T.b]->y": 1, "f[T.c]->y": -1}, 0),
        ({"x:w->m": 1}, {"x->m~w": 1}, 1),
        ({2: 1}, {"x->m": 1}, 1),
        (pd.Series({"m->y": -1, "x -> m": 1}), {"x->m": 1, "m->y": -1}, 0),
        (pd.Series(np.eye(9)[2]), {"x->m": 1}, 0),
        (pd.DataFrame({"m->y": [3], "x->m": [1]}), {"x->m": 1, "m->y": 3}, 0),
        ((pd.DataFrame({"m->y": [3]}), 2), {"m->y": 3}, 2),
    ],
)
def test_every_way_to_write_one_constraint(result, typed, weights, value):
    contrast = row(result, weights)
    expected = (contrast @ result.params - value) / np.sqrt(result.cov_params(contrast))
    t, f = result.t_test(typed), result.f_test(typed)
    assert_allclose(t.tvalue, expected)
    assert_allclose(f.fvalue, expected**2)
    assert_allclose([f.pvalue, f.df_denom], [t.pvalue, t.df_denom])


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    "typed",
    [
        "x->m = 1, m->y = 1",
        "(x->m = 1), (m->y = 1)",
        "x->m = m->y = 1",
        "x->m = 1, m->y = 1, x->m = m->y",
        ["x->m = 1", "m->y = 1"],
        pd.Index(["x->m = 1", "m->y = 1"]),
        (np.eye(9)[[2, 5]], 1),
        (np.eye(9)[[2, 5]], [1, 1]),
    ],
)
def test_every_way_to_write_two_constraints(result, typed):
    names = ["x->m", "m->y"]
    gaps = result.params[names] - 1
    statistic = gaps @ np.linalg.solve(result.cov_params(column=names), gaps)
    f, chi2 = result.f_test(typed), result.wald_test(typed, use_f=False)
    assert f.df_num == 2
    assert_allclose([2 * f.fvalue, chi2.statistic], statistic)
    assert_allclose(f.pvalue, stats.f.sf(statistic / 2, 2, f.df_denom))
    assert_allclose(chi2.pvalue, stats.chi2.sf(statistic, 2))


@pytest.mark.parametrize(
    "options",
    [{}, {"ddf": "kenward-roger"}, {"ddf": "hlm"}, {"ddf": "normal"}, {"cov_type": "CR2"}],
    ids=str,
)
def test_each_t_test_has_its_own_freedom_and_survives_pickling(result, options):
    original = result.model.fit(**options)
    restored = pickle.loads(pickle.dumps(original))
    table = restored.t_test(original.params.index[::-1]).summary_frame().to_numpy()[::-1]
    columns = [original.params, original.bse, original.tvalues, original.pvalues]
    assert_allclose(table, np.column_stack([*columns, original.conf_int()]))
    assert restored.f_test("x->m, m->y").pvalue == original.f_test("x->m, m->y").pvalue
    pd.testing.assert_frame_equal(restored.level2_residuals(), original.level2_residuals())


@pytest.mark.usefixtures("engine")
def test_awkward_names():
    names = {"x": "a b", "z": "a-b", "w": "größe", "m": "m.1", "f": "2nd, f"}
    equations = [
        "`m.1` ~ `a b` + Q('a-b') + (1 | g)",
        "y ~ `m.1` + C(`2nd, f`) * `a b` + I(`a b`**2) + bs(`a-b`, df=3) + (1 | g)",
    ]
    data = mediation_data().rename(columns=names)
    result = fit(data, equations, between="`a b` -> `m.1` ~ größe")
    assert_allclose(result.t_test(", ".join(result.params.index)).tvalue, result.tvalues)
    quoted = result.t_test("Q('a-b') -> `m.1`, größe:`a b`->m.1")
    assert_allclose(quoted.tvalue, result.tvalues[["a-b->m.1", "a b->m.1~größe"]])
    sizes = result.wald_test_terms(skip_single=True).table["df_constraint"].to_dict()
    assert sizes == {"C(`2nd, f`)->y": 2, "bs(`a-b`, df=3)->y": 3, "C(`2nd, f`):a b->y": 2}


def test_names_that_differ_only_in_spacing_stay_apart():
    data = mediation_data().replace({"f": {"b": "b - c", "c": "b-c"}})
    result = fit(data, "y ~ x + f + (1 | g)")
    assert_allclose(result.t_test(list(result.params.index)).tvalue, result.tvalues)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("x->q = 0", "no coefficient 'x->q'"),
        ("x = 0", "no coefficient 'x'"),
        ("x->m * m->y", "multiply"),
        ("x->m = 0, x->m = 1", "contradict"),
        (" ", "empty"),
        (np.eye(3), "shape"),
        (np.zeros(9), "not 0"),
        (np.full(9, np.nan), "finite"),
        (pd.Series({"x->m~w": 1, "x:w->m": 1}), "same coefficient"),
    ],
)
def test_bad_constraints_are_explained(result, typed, message):
    with pytest.raises(FormulaError, match=message):
        result.f_test(typed)


def test_other_refusals(result):
    with pytest.raises(FormulaError, match="No term contains 'q'"):
        result.wald_test_terms(combine_terms=["q"])
    with pytest.raises(FormulaError, match="t_test"):
        result.t_test_pairwise("f")
    with pytest.raises(FormulaError, match="cov_p"):
        result.t_test("x->m", cov_p=np.eye(2))


def test_another_covariance_is_matched_by_its_labels(result):
    cov = 4 * result.cov_params().iloc[::-1, ::-1]
    assert_allclose(result.t_test("x->m", cov_p=cov).tvalue, result.tvalues["x->m"] / 2)


def test_wald_test_terms(result):
    extra = [("both", "x->m, m->y")]
    table = result.wald_test_terms(True, extra, combine_terms=["x->m"]).table
    constraints = {"f->y": "f[T.b]->y, f[T.c]->y", "x->m": "x->m, x->m~w", "both": "x->m, m->y"}
    assert list(table.index) == list(constraints)
    for name, test in zip(constraints, map(result.f_test, constraints.values()), strict=True):
        assert_allclose(table.loc[name], [test.fvalue, test.pvalue, 2, test.df_denom])
    normal = result.model.fit(ddf="normal").wald_test_terms()
    assert "P>chi2" in str(normal)
    plain = result.model.fit(ddf="satterthwaite").f_test(constraints["f->y"])
    assert_allclose(normal.table.loc["f->y", "statistic"], 2 * plain.fvalue)


def test_cov_params(result):
    cov, contrasts = result.cov_params(), np.eye(9)[:2] + 1
    assert list(cov.index) == list(cov.columns) == list(result.params.index)
    assert_allclose(np.diag(cov), result.bse**2)
    assert result.cov_params(column="w:x -> m") == cov.loc["x->m~w", "x->m~w"]
    pd.testing.assert_frame_equal(result.cov_params(column=["x->m", 0]), cov.iloc[[2, 0], [2, 0]])
    assert_allclose(result.cov_params(r_matrix=contrasts), contrasts @ cov @ contrasts.T)


@pytest.mark.usefixtures("engine")
def test_without_random_coefficients_the_tests_are_those_of_least_squares():
    data = mediation_data()
    ours, theirs = fit(data, "y ~ x + z + (0 | g)"), smf.ols("y ~ x + z", data).fit()
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-5)
    found, expected = ours.f_test("x->y = 1, z->y = 0"), theirs.f_test("x = 1, z = 0")
    assert_allclose([found.fvalue, found.df_denom], [expected.fvalue, expected.df_denom], 1e-5)


@pytest.mark.usefixtures("engine")
def test_summary_col(result):
    assert isinstance(result, LikelihoodModelResults)
    other = smf.ols("y ~ x", mediation_data()).fit()
    table = summary_col([result, other], stars=True, info_dict={"N": lambda r: f"{r.nobs:.0f}"})
    cells = table.tables[0]
    assert cells.loc["x->m"].iloc[0] == f"{result.params['x->m']:.4f}***"
    assert f"({result.bse['x->m']:.4f})" in str(table)
    assert cells.loc["N"].tolist() == ["240", "240"]


# h holds the 30 schools with the lowest ids; L's rows of the identity pick the named terms.
# m <- lmerTest::lmer(mathach ~ ses * sector + female + size + (ses | school), h,
#                     control = lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10)))
# lmerTest::contest(m, L, ddf = "Satterthwaite"), and with ddf = "Kenward-Roger"
@pytest.mark.parametrize(
    ("ddf", "terms", "freedom", "statistic", "pvalue"),
    [
        ("satterthwaite", "sector ses:sector", 53.1912443, 16.2058991, 3.19183123e-06),
        ("satterthwaite", "sector female", 51.352577, 11.2932292, 8.61285784e-05),
        ("satterthwaite", "size female ses", 51.385679, 29.8400905, 2.59422714e-11),
        ("kenward-roger", "sector ses:sector", 23.581334, 14.5362431, 7.70353436e-05),
        ("kenward-roger", "sector female", 67.0055666, 10.8408267, 8.33740399e-05),
        ("kenward-roger", "size female ses", 48.3583004, 28.3144983, 1.02363933e-10),
    ],
)
def test_f_tests_equal_lmertests(hsb, ddf, terms, freedom, statistic, pvalue):
    data = hsb[hsb["school"].isin(np.unique(hsb["school"])[:30])]
    model = build(data, "mathach ~ ses * sector + female + size + (ses | school)", "school")
    test = model.fit(ddf=ddf).f_test([f"{term}->mathach" for term in terms.split()])
    assert_allclose([test.df_denom, test.fvalue], [freedom, statistic], rtol=1e-4)
    assert_allclose(test.pvalue, pvalue, rtol=1e-3)
