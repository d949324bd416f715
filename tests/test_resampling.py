"""Simulation, the bootstrap and likelihood ratio tests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import mlpath
from mlpath import progress
from tests.samples import MEDIATION, build, fit, mediation_data

INTERCEPTS = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]


@pytest.fixture(scope="module")
def data():
    return mediation_data(5, groups=40, size=8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": "group", "between": "x -> m ~ w"},
        {"formula": ["m ~ 0 + x", "y ~ 0 + m + x"], "center": "group"},
        {"formula": ["m ~ x + (1 | g)", "y ~ m + z + (1 | g)", "m ~~ y"]},
        {"formula": ["m ~ x + (1 | s/g)", "y ~ m + (m | s:g) + (1 | s)"], "groups": None},
        {"formula": "m ~ x", "between": ["x -> m ~ c", "c ~ w"]},
    ],
)
def test_simulated_data_give_the_estimates_back(options):
    data = mediation_data(1, groups=2000, size=6).assign(s=lambda d: d["g"] // 10)
    data["c"] = data["w"] + np.random.default_rng(0).normal(size=2000)[data["g"]]
    result = fit(data, **options)
    again = fit(result.simulate(seed=1), **options)
    assert (np.abs(again.params - result.params) < 4 * result.bse).all()
    assert (np.abs(again.cov_re - result.cov_re) <= 4 * result.bse_re).all(axis=None)
    assert (np.abs(again.resid_var - result.resid_var) < 4 * result.bse_resid_var).all()


def test_simulation_is_seeded_and_leaves_other_values_alone(data):
    data = data.assign(x=data["x"].mask(data.index < 3)).set_axis(data.index[::-1])
    before, result = data.copy(), fit(data)
    drawn = result.simulate(seed=4)
    assert_frame_equal(drawn, result.simulate(seed=4))
    assert_frame_equal(drawn.drop(columns=["m", "y"]), data.drop(columns=["m", "y"]))
    assert_frame_equal(drawn.head(3), data.head(3))
    assert (drawn["y"] != data["y"]).sum() == len(data) - 3
    assert_frame_equal(data, before)


def test_a_replicate_is_the_fit_to_its_resampled_groups(data):
    replicates = fit(data, center="group").bootstrap(2, seed=3)
    rng = np.random.default_rng(replicates._seed).spawn(1)[0]
    copies = [data[data["g"] == g].assign(g=new) for new, g in enumerate(rng.integers(40, size=40))]
    assert_allclose(replicates.params.iloc[0], fit(pd.concat(copies), center="group").params)


def test_a_parametric_replicate_is_the_fit_to_simulated_data(data):
    result = fit(data, center="group", between="x -> m ~ w")
    replicates = result.bootstrap(2, "parametric")
    drawn = result.simulate(np.random.default_rng(replicates._seed).spawn(1)[0])
    assert_allclose(
        replicates.params.iloc[0], fit(drawn, center="group", between="x -> m ~ w").params
    )


@pytest.mark.parametrize("kind", ["groups", "parametric"])
def test_the_bootstrap_agrees_with_the_model_and_keeps_singular_replicates(data, kind):
    result = fit(data)
    replicates = result.bootstrap(150, kind)
    assert replicates.failures == 0 < replicates.singular
    assert len(replicates.params) == len(replicates.variances) == 150
    assert_allclose(replicates.bse, result.bse, rtol=0.25)
    assert_allclose(replicates.effects("x", "y")["estimate"], result.effects("x", "y")["estimate"])
    assert_allclose(
        replicates.variance_intervals()["estimate"], result.variance_intervals()["estimate"]
    )


def test_between_effects_have_a_bootstrap_too():
    data = mediation_data(5, groups=400)
    result = fit(data, ["m ~ w + (1 | g)", "y ~ m + w + (1 | g)"], center="group")
    found, expected = result.bootstrap(100).effects("w", "y"), result.effects("w", "y")
    assert_allclose(found["estimate"], expected["estimate"])
    assert_allclose(found["se"], expected["se"], rtol=0.35)


def test_failed_replicates_are_counted(data):
    rare = data.assign(r=(data["g"] == 0) * data["z"])
    replicates = fit(rare, "y ~ r + (1 | g)").bootstrap(30)
    assert 0 < replicates.failures == 30 - len(replicates.params)


def test_nested_factors_resample_the_outermost_and_crossed_ones_are_refused(data):
    data = data.assign(s=data["g"] // 2, h=np.arange(len(data)) % 9)
    nested = fit(data, "y ~ x + (1 | g) + (1 | s)")
    assert_allclose(nested.bootstrap(60).bse.iloc[0], nested.bse.iloc[0], rtol=0.3)
    crossed = fit(data, "y ~ x + (1 | g) + (1 | h)")
    assert len(crossed.bootstrap(5, "parametric").params) == 5
    with pytest.raises(mlpath.FormulaError, match="parametric"):
        crossed.bootstrap(5)


def test_the_progress_bar_shows_only_on_long_work(data, capsys, monkeypatch):
    result = fit(data, INTERCEPTS)
    monkeypatch.setattr(progress, "_SILENT_SECONDS", np.inf)
    result.bootstrap(3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    result.bootstrap(3)
    assert "Bootstrap" in capsys.readouterr().err


def test_different_fixed_parts_are_compared_by_ml(data):
    full, restricted = build(data, between="x -> m ~ w"), build(data)
    statistic = 2 * (full.fit(reml=False).llf - restricted.fit(reml=False).llf)
    found = full.fit().compare_lr_test(restricted.fit())
    assert_allclose(found, [statistic, stats.chi2.sf(statistic, 2), 2], rtol=1e-6)


def test_one_dropped_coefficient_uses_the_mixture(data):
    full, restricted = fit(data), fit(data.iloc[::-1], ["y ~ m + x + (m | g)", "m ~ x"])
    statistic = 2 * (full.llf - restricted.llf)
    expected = [statistic, stats.chi2.sf(statistic, [4, 5]).mean(), 5]
    assert_allclose(full.compare_lr_test(restricted), expected)


def test_dropped_covariances_are_not_on_the_boundary(data):
    full, restricted = fit(data), fit(data, path_cov="by_equation")
    found = full.compare_lr_test(restricted)
    assert_allclose(found.pvalue, stats.chi2.sf(2 * (full.llf - restricted.llf), 6))


def test_several_dropped_variances_follow_the_chi_bar_square():
    data = mediation_data(7, groups=60, size=6)
    data["v"] = np.random.default_rng(2).normal(size=len(data))
    full, restricted = fit(data, "z ~ x + v + (0 + x + v || g)"), fit(data, "z ~ x + v + (0 | g)")
    found = full.compare_lr_test(restricted, n=300)
    assert found.statistic > 0
    assert_allclose(found.pvalue, stats.chi2.sf(found.statistic, [1, 2]) @ [0.5, 0.25], atol=0.08)


def test_a_term_written_another_way_is_still_nested(data):
    full = fit(data, "y ~ poly(x, 2) + (1 | g)")
    assert full.compare_lr_test(fit(data, "y ~ x + (1 | g)")).df == 1


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (lambda d: d.iloc[1:], INTERCEPTS, "different rows"),
        (lambda d: d, "y ~ m", "different outcomes"),
        (lambda d: d.assign(y=2 * d["y"]), INTERCEPTS, "other values"),
        (lambda d: d, ["m ~ z + (1 | g)", INTERCEPTS[1]], "does not span 'z->m'"),
        (lambda d: d.assign(x=d["z"]), INTERCEPTS, "does not span"),
        (lambda d: d, ["m ~ x + (0 + z | g)", INTERCEPTS[1]], "lacks a variance"),
        (lambda d: d, [*MEDIATION[:1], "y ~ m + x + z"], "fewer parameters"),
    ],
)
def test_incomparable_models_are_refused(data, change, formula, message):
    with pytest.raises((mlpath.FormulaError, mlpath.DataError), match=message):
        fit(data).compare_lr_test(fit(change(data), formula))


def test_grand_centring_matters_to_nesting_only_without_a_free_covariance(data):
    data = data.assign(x=data["x"] + 3)
    raw = fit(data, "y ~ x + (x || g)")
    with pytest.raises(mlpath.FormulaError, match="not nested"):
        fit(data, "y ~ x + z + (x || g)", center="grand").compare_lr_test(raw)
    centred, plain = (fit(data, "y ~ x + z + (x | g)", center=c) for c in ("grand", None))
    assert_allclose(centred.compare_lr_test(raw), plain.compare_lr_test(raw), rtol=1e-6)


def test_groups_of_the_same_sizes_must_have_the_same_members(data):
    other = fit(data.assign(g=np.roll(data["g"], 1)), "y ~ x + (1 | g)")
    with pytest.raises(mlpath.DataError, match="groups of 'g' differ"):
        fit(data, "y ~ x + (x | g)").compare_lr_test(other)


def test_a_group_level_outcome_must_have_the_same_values(data):
    full, restricted = (
        fit(data.assign(c=scale * (data["w"] + data["g"] % 3)), formula, between="c ~ w")
        for scale, formula in ((1, "y ~ x + z"), (10, "y ~ x"))
    )
    with pytest.raises(mlpath.DataError, match="'c' has other values"):
        full.compare_lr_test(restricted)


def test_the_test_of_fit_compares_with_the_full_system(data):
    model = ["m ~ x", "z ~ x + (1 | g)", "y ~ m"]
    full = ["m ~ x", "z ~ x + (1 | g)", "y ~ m + x + (m | g)", "m ~~ z", "y ~~ z"]
    larger, own = (build(data, f, error_cov="diagonal").fit(reml=False) for f in (full, model))
    statistic = 2 * (larger.llf - own.llf)
    found = fit(data, model, error_cov="diagonal").fit_test()
    assert_allclose([found.statistic, found.df], [statistic, 3], rtol=1e-6)
    assert_allclose(found.pvalue_chi2, stats.chi2.sf(statistic, 3), rtol=1e-5)
    assert found.pvalue < 0.001


def test_the_test_of_fit_nears_the_chi_square_in_large_samples():
    data = mediation_data(0, groups=800, size=8).assign(v=lambda d: np.roll(d["z"], 11))
    found = fit(
        data, ["m ~ x + (x | g)", "y ~ m + x + z + (m + x | g)", "v ~ x + (0 | g)"]
    ).fit_test()
    assert 0.02 < found.pvalue_chi2 < 0.98
    assert_allclose(found.pvalue, found.pvalue_chi2, atol=0.01)


def test_a_full_system_has_nothing_to_test(data):
    found = fit(data).fit_test()
    assert found.df == 0
    assert np.isnan(found.pvalue)


def test_a_likelihood_ratio_knows_a_factor_under_another_name():
    data = mediation_data().assign(top=lambda d: d.g // 3, other=lambda d: d.index % 30)
    slashed, apart, inner, shuffled = (
        fit(data.assign(y=data.y + data.top % 4), f"y ~ x + {bars}", None)
        for bars in ("(1 | top/g)", "(1 | top) + (1 | g)", "(1 | g)", "(1 | other)")
    )
    found = slashed.compare_lr_test(inner)
    assert found.statistic > 1
    assert_allclose(found, apart.compare_lr_test(inner), atol=1e-6)
    with pytest.raises(mlpath.FormulaError, match="not nested"):
        slashed.compare_lr_test(shuffled)
