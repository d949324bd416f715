"""What a table of effects says of itself, and the models that it is read from."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import mlpath
from tests.samples import build, fit, mediation_data

TRIAL = ["m ~ w + (1 | g)", "y ~ m + w + (1 | g)"]
COLUMNS = ["estimate", "se"]


@pytest.fixture(scope="module")
def data():
    data, rng = mediation_data(3, groups=60, size=12), np.random.default_rng(0)
    means = data.groupby("g")["m"].transform("mean").round(4)
    return data.assign(
        arm=data["g"] % 2,
        site=data["g"] // 5,
        item=rng.integers(20, size=len(data)),
        mean=means,
        centred=data["m"] - means,
        team=0.5 * means + rng.normal(size=60)[data["g"]],
        passed=data["y"] > 2.5,
    )


def test_the_listed_paths_multiply_to_the_effect(data):
    table = fit(data).effects("x", "y")
    p = table.paths
    assert_allclose(table.loc["indirect", "estimate"], p["x->m"] * p["m->y"] + p["cov(x->m, m->y)"])
    for shown in (str(table), table._repr_html_()):
        assert "for one individual" in shown
        assert "group_mean(x) to y" in shown
    assert type(table.loc[["total"]]) is pd.DataFrame
    assert pickle.loads(pickle.dumps(table)).question == table.question


@pytest.mark.parametrize(
    "formula",
    [
        ["m ~ x * w + f", "y ~ m + x * z + (m | g)"],
        ["m ~ bs(x, df=4) + (1 | g)", "y ~ m + (1 | g) + (1 | item)"],
        ["m ~ 0 + cr(x, df=3) + (1 | g)", "y ~ m + (1 | site/g)"],
    ],
)
def test_the_formulas_of_a_within_effect_can_be_typed(data, formula):
    table = fit(data, formula).effects("x", "y")
    typed = fit(data, table.formulas).effects("x", "y", level="fitted")
    assert_allclose(typed[COLUMNS], table[COLUMNS], atol=1e-3)


def test_the_formulas_of_a_between_effect_can_be_typed(data):
    table = fit(data, ["m ~ w + x + (1 | site/g)", "y ~ m + x + z + (1 | g)"]).effects("w", "y")
    paths = ["w->m", "m->y", "w->y"]
    assert_allclose(fit(data, table.formulas).params[paths], table.paths[paths], atol=1e-4)


def test_a_centred_model_is_read_as_fitted(data):
    result = fit(data, center="group")
    table = result.effects("x", "y")
    assert table.added == []
    assert_frame_equal(table, result.effects("x", "y", level="fitted"))


@pytest.mark.parametrize("groups", [6, 60])
def test_the_within_effect_is_the_fixed_effects_estimate(data, groups):
    data, names = data[data["g"] < groups], ["x", "z", "m"]
    deviations = data[[*names, "y"]] - data.groupby("g")[[*names, "y"]].transform("mean")
    expected = np.linalg.lstsq(deviations[names], deviations["y"])[0][0]
    table = fit(data, "y ~ x + z + m + (1 | g)").effects("x", "y")
    assert list(table.index) == ["direct", "total"]
    assert_allclose(table["estimate"], expected)
    assert (table["sd"] == 0).all()


def test_the_summary_and_the_diagram_show_the_path_that_a_group_level_cause_takes(data):
    result = fit(data, TRIAL)
    between = result.effects("w", "y").loc["indirect", "estimate"] / result.params["w->m"]
    (table,) = (each for each in result.summary().tables if each.title == "Paths between groups")
    assert f"{between:.4f}" in table.rows[0]
    (ax,) = result.plot_paths().axes
    assert any(f"between {between:.2f}" in text.get_text() for text in ax.texts)
    assert "between groups" not in str(fit(data).summary())


@pytest.mark.parametrize(
    ("stored", "typed", "options"),
    [
        ("centred + mean", "m + group_mean(m)", {"path_cov": "by_equation"}),
        ("centred", "m", {}),
        ("I(m - group_mean(m))", "m", {}),
    ],
)
def test_a_route_is_followed_under_another_name(data, stored, typed, options):
    found, expected = (
        fit(data, [TRIAL[0], f"y ~ {terms} + w + (1 | g)"], **options).effects("w", "y")
        for terms in (stored, typed)
    )
    assert_frame_equal(found[COLUMNS], expected[COLUMNS], atol=1e-3)


@pytest.mark.parametrize("made", ["centred", "curved"])
def test_errors_stay_apart_where_a_stored_column_is_made_from_an_outcome(data, made):
    data, formula = (
        data.assign(curved=np.exp(data["m"] / 3)),
        ["m ~ x + (1 | g)", f"y ~ {made} + x + (1 | g)"],
    )
    assert_allclose(fit(data, formula).params, fit(data, formula, error_cov="diagonal").params)


def test_a_level_1_cause_reaches_a_group_level_variable_only_between_groups(data):
    result = fit(data, "y ~ m + team + (1 | g)", between="team ~ group_mean(m)")
    assert "pass level='between'" in str(result.effects("m", "y"))
    table = result.effects("m", "y", level="between")
    assert_allclose(
        table.loc["m->team->y", "estimate"],
        table.paths["group_mean(m)->team"] * table.paths["team->y"],
    )
    assert_allclose(result.effects("m", "team")["estimate"], result.params["group_mean(m)->team"])


@pytest.mark.parametrize(
    ("center", "centred_truth"), [(None, False), ("group", False), ("group", True)]
)
def test_a_treatment_that_moderates_its_mediators_path(center, centred_truth):
    """The mediator's path is moderated for a person's value, or only for its deviation."""
    rng, shape = np.random.default_rng(0), (4000, 8)
    w = 1.0 * (rng.random((4000, 1)) < 0.2)
    mean = 0.8 * w + rng.normal(0, 0.7, w.shape)
    m = mean + rng.normal(size=shape)
    y = 0.1 * w + 0.2 * m + 0.5 * w * (m - centred_truth * mean) + rng.normal(0, 0.4, w.shape)
    columns = {"g": np.arange(4000)[:, None], "w": w, "m": m, "y": y + rng.normal(size=shape)}
    data = pd.DataFrame({n: np.broadcast_to(v, shape).ravel() for n, v in columns.items()})
    table = fit(data, [TRIAL[0], "y ~ m * w + (1 | g)"], center=center).effects("w", "y")
    truth = [0.1, 0.16 if centred_truth else 0.56]
    assert_allclose(table.loc[["direct", "indirect"], "estimate"], truth, atol=0.06)


def test_groups_own_probabilities_average_to_the_effect(data):
    result = fit(data, ["m ~ x", "passed ~ m + x + (1 | g)"], family={"passed": "logit"})
    own, table = result.group_effects("x", "passed"), result.effects("x", "passed")
    assert_allclose(own.mean(), table["estimate"], atol=0.01)
    assert own["indirect"].std() > 0.5 * table.loc["indirect", "sd"]


@pytest.mark.parametrize("kind", ["groups", "parametric"])
def test_a_spline_mediator_is_simulated_and_resampled(data, kind):
    result = fit(data, ["m ~ x + (1 | g)", "y ~ bs(m, df=4) + x + (1 | g)"])
    resampled = result.bootstrap(60, kind).effects("x", "y").loc["indirect"]
    assert_allclose(resampled["estimate"], result.effects("x", "y").loc["indirect", "estimate"])
    assert resampled["lower"] < resampled["estimate"] < resampled["upper"]


def test_a_mediator_with_no_variance_between_groups_leaves_what_is_identified(data):
    flat = data.assign(m=data["centred"] + 0.1 * data["mean"] + data["w"])
    result, reduced = fit(flat, TRIAL), fit(flat, "y ~ w + (1 | g)")
    for table in (result.effects("w", "y"), result.bootstrap(20).effects("w", "y")):
        assert "not identified" in " ".join(str(table).split())
        assert list(table.index[np.isfinite(table["upper"])]) == ["w->m->y", "total"]
    own, total = table.loc[["w->m->y", "total"], "estimate"]
    assert_allclose(own, result.params["w->m"] * result.params["m->y"])
    assert_allclose(total, reduced.params["w->y"], rtol=1e-4)
    assert result.plot_effects("w", "y").axes
    assert result.compare_effects("w", "y")["se"].eq(np.inf).all()
    assert result.group_effects("w", "y")["direct"].isna().all()
    with pytest.raises(mlpath.DataError, match=r"next to no variance.*Without `level`"):
        result.effects("m", "y", level="between")
    assert result.effects("m", "y").loc["total", "lower"] > 0


def test_a_transform_that_the_model_can_leave_undefined_is_refused_with_a_remedy(data):
    data = data.assign(v=np.exp(data["m"] / 2))
    with pytest.raises(mlpath.DataError, match="transform itself the outcome"):
        fit(data, ["v ~ x + (1 | g)", "y ~ np.log(v) + (1 | g)"]).effects("x", "y")
    table = fit(data, ["np.log(v) ~ x + (1 | g)", "y ~ np.log(v) + (1 | g)"]).effects("x", "y")
    assert table.loc["indirect", "lower"] > 0


def test_the_test_of_fit_counts_omitted_group_level_paths(data):
    formula = [TRIAL[0], "y ~ m + (1 | g)"]
    assert fit(data, formula).fit_test().df == 1
    # Also arm and team to each of m and y, and w to team.
    assert fit(data, formula, between="team ~ arm").fit_test().df == 6
    shifted = fit(data.assign(y=data["y"] + data["w"]), [TRIAL[0], "y ~ m + (1 | g)"])
    assert shifted.fit_test().pvalue < 0.001


@pytest.mark.parametrize("center", [None, "group"])
def test_a_cause_that_moderates_its_mediator_needs_no_rows(data, center):
    result = fit(data, ["m ~ x * arm", "y ~ m * arm + x + f + (1 | g)"], center=center)
    expected = result.effects("arm", "y")[COLUMNS]
    result.remove_data()
    assert_allclose(result.effects("arm", "y")[COLUMNS], expected, atol=2e-3)
    curved = fit(data, ["m ~ x + arm", "y ~ I(m**2) + (1 | g)"])
    curved.remove_data()
    with pytest.raises(mlpath.DataError, match="needs the individual rows"):
        curved.effects("arm", "y")


@pytest.mark.parametrize("last", ["y ~ m + w + v + x", "y ~ m + v", "passed ~ m + w + v + x"])
def test_a_days_cause_that_is_centred_within_people_is_still_a_days(last):
    rng, shape = np.random.default_rng(0), (400, 6, 4)
    (w, v, own, level), person = rng.normal(size=(4, 400, 6, 1)), rng.normal(size=(2, 400, 1, 1))
    x, mean = rng.normal(size=shape), 0.5 * w + 0.3 * v + 0.7 * own
    m = person[0] + mean + rng.normal(size=shape)
    y = person[1] + 0.2 * w + 0.3 * m + 0.4 * mean + 0.5 * level + rng.normal(size=shape)
    g, day, _ = np.indices(shape)
    columns = {"g": g, "day": day, "w": w, "v": v, "x": x, "m": m, "y": y, "passed": y > 0}
    data = pd.DataFrame({n: np.broadcast_to(each, shape).ravel() for n, each in columns.items()})
    formula, outcome = ["m ~ w + v + (1 | g/day)", f"{last} + (1 | g/day)"], last.split()[0]
    family = {"passed": "probit"} if outcome == "passed" else None
    expected, found = (
        build(data, formula, center=center, family=family).fit(quadrature=1).effects("w", outcome)
        for center in (None, "group")
    )
    assert list(found.index) == list(expected.index)
    assert (abs(found["estimate"] - expected["estimate"]) < expected["se"]).all()
    if outcome == "y":
        assert_allclose(found["estimate"].iloc[:3], [0.2, 0.15, 0.2], atol=0.05)


def test_the_formulas_quote_unusual_names(data):
    names = {"x": "my x", "m": "self-esteem", "y": "lambda", "g": "a/b", "f": "my"}
    data = data.rename(columns=names).assign(my=lambda d: d["my"].replace("b", "my x"))
    formula = [
        "`self-esteem` ~ `my x` + my + (1 | `a/b`)",
        "`lambda` ~ `self-esteem` + (1 | `a/b`)",
    ]
    table = fit(data, formula, "a/b").effects("my x", "lambda")
    typed = fit(data, table.formulas, "a/b").effects("my x", "lambda", level="fitted")
    assert_allclose(typed[COLUMNS], table[COLUMNS], atol=1e-3)


def test_the_table_says_which_constraints_its_refit_keeps_and_frees(data):
    formula = ["m ~ w + (1 | g)", "y ~ m + w + z + (1 | g)"]
    constraints = "w->y = 0, z->y = 0.3"
    kept = fit(data, formula, constraints=constraints).effects("w", "y")
    assert "does not impose" not in " ".join(repr(kept).split())
    assert kept.paths["w->y"] == 0
    assert all(each in kept.formulas[-1] for each in ("w->y = 0", "z->y = 0.3"))
    freed = fit(data, formula, constraints=constraints, center="group").effects("w", "y")
    assert "does not impose 'w->y = 0'." in " ".join(repr(freed).split())
    assert freed.paths["w->y"] != 0
    assert freed.formulas[-1] == "constraints='z->y = 0.3'"


def test_a_text_outcomes_values_keep_their_labels(data):
    data = data.assign(b=np.where(data["m"] > 1, "yes", "no"))
    result = fit(data, ["b ~ x + (1 | g)", "y ~ b * x + (1 | g)"], family={"b": "logit"})
    table = result.effects("x", "y", at={"b": ["no", "yes"]})
    assert table.index.unique("b").tolist() == ["no", "yes"]
    assert_allclose(table, result.effects("x", "y", at={"b": [0, 1]}))
    assert "at b = yes" in result.effects("x", "y", at={"b": "yes"}).question
    assert "from no to 0.5" in result.effects("b", "y", contrast=("no", 0.5)).question
    with pytest.raises(mlpath.FormulaError, match="Its values are 'no', 'yes'"):
        result.effects("b", "y", contrast=("no", "maybe"))
