"""Cluster-robust errors beyond two Gaussian levels, against dense formulas and clubSandwich."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mlpath
from tests.dense import Dense, System, assert_close, differences, inverse_sqrt
from tests.samples import build, mediation_data, three_level_data
from tests.test_levels import Stacked, joined, pupils

both_sandwiches = pytest.mark.parametrize("cov_type", ["CR0", "CR2"])

SLOPES = "m ~ x + w + climate + (x | room) + (1 | school)"
# One school alone determines the coefficient of `lone`.
LONE = "m ~ x + w + lone + (1 | room) + (1 | school)"
# From clubSandwich 0.5.8, with v <- vcovCR(lmer(formula, data), type): the errors and degrees of
# freedom of coef_test(), and F and its denominator's of Wald_test(constrain_zero(2:4), "HTZ").
CLUBSANDWICH = {
    (SLOPES, "CR0"): (
        [0.22547785517, 0.20862083296, 0.16193885930, 0.07504333193],
        [9.926103579, 9.572234279, 3.997182745, 5.062915510],
        [3.359430698, 4.639746321],
    ),
    (SLOPES, "CR2"): (
        [0.26324087476, 0.21929426915, 0.24757502638, 0.08920218648],
        [9.735909834, 9.388183741, 2.691321321, 3.938375164],
        [2.744556296, 3.591922796],
    ),
    (LONE, "CR0"): (
        [0.23902120621, 0.21856976418, 0.20850374894, 0.01149951624],
        [9.918872617, 8.432143670, 3.458500214, 9.063214901],
        [5997.818515743, 5.180031101],
    ),
    (LONE, "CR2"): (
        [0.28303413960, 0.23400952933, 0.31654766919, 0.01226728175],
        [9.615083361, 8.098235129, 2.235989897, 1.030563176],
        [2773.752637639, 1.541580426],
    ),
}


@pytest.mark.parametrize(("formula", "cov_type"), CLUBSANDWICH, ids=range(4))
def test_three_levels_give_clubsandwichs_numbers(formula, cov_type):
    data = three_level_data().assign(lone=lambda data: data["z"] * (data["school"] == 3))
    result = build(data, formula, None).fit(cov_type=cov_type)
    names = [f"{term}->m" for term in ("Intercept", "x", "w", formula.split(" + ")[2])]
    errors, freedom, joint = CLUBSANDWICH[formula, cov_type]
    assert_allclose(result.bse[names], errors, rtol=1e-5)
    assert_allclose(result.df_coef[names], freedom, rtol=1e-5)
    test = result.f_test(np.eye(4)[1:])
    assert_allclose([test.fvalue, test.df_denom], joint, rtol=1e-5)


NESTED = {
    "slopes": ("m ~ x + size + (x | cls) + (x | school)", {}),
    "mediation": (["m ~ x + (1 | cls) + (1 | school)", "y ~ m + x + (1 | cls) + (x | school)"], {}),
    "correlated errors": (["m ~ x + (1 | cls) + (1 | school)", "y ~ z + (1 | cls)", "m ~~ y"], {}),
    "singular": ("z ~ x + (x | cls) + (x | school)", {}),
    "known variances": ("m ~ x + (x | cls) + (1 | school)", {"known_variance": "v"}),
    "an empty factor": ("m ~ x + (x | cls) + (0 | school)", {}),
}


@pytest.mark.parametrize("name", NESTED)
@pytest.mark.parametrize(("cov_type", "reml"), [("CR0", False), ("CR2", True)])
def test_nested_systems_against_dense_formulas(name, cov_type, reml):
    formula, options = NESTED[name]
    model = build(pupils(), formula, "cls", **options)
    result = model.fit(cov_type=cov_type, reml=reml)
    system = Stacked(model, result)
    schools = pupils()["school"].to_numpy()[system.position]
    system.members = [np.flatnonzero(schools == j) for j in np.unique(schools)]
    system.rows = model.matrices().rows.to_frame(index=False)
    system.units = System.units.func(system)
    theta = system.space.pack(joined(result, "cov_re"), result.cov_resid.to_numpy())
    dense, reduced = Dense(system, theta, reml), cov_type == "CR2"
    assert_close(result.cov_params(), dense.sandwich(reduced, name == "mediation"), 1e-5)
    freedom = [dense.hotelling(row[None], reduced) for row in np.eye(len(dense.gamma))]
    assert_close(result.df_coef, freedom, 1e-6)


@both_sandwiches
def test_an_inner_factor_without_coefficients_changes_nothing(cov_type):
    """So the sparse kernel, with a group-level equation beside it, gives what the moments give."""
    data = three_level_data(schools=20).assign(
        ethos=lambda data: data.groupby("school")["climate"].transform("mean")
    )
    formulas = ["m ~ x + ethos + (x | school)", "y ~ m + (1 | school)"]
    two, three = (
        build(data, [formulas[0], formulas[1] + bar], "school", between="ethos ~ w")
        for bar in ("", " + (0 | room)")
    )
    expected, found = two.fit(cov_type=cov_type), three.fit(cov_type=cov_type)
    names = expected.params.index
    assert_close(found.cov_params().loc[names, names], expected.cov_params(), 1e-5)
    assert_close(found.df_coef[names], expected.df_coef, 1e-5)


def test_factors_that_cross_inside_the_clusters():
    data = three_level_data().assign(
        teacher=lambda data: 3 * data["school"] + np.arange(len(data)) % 3
    )
    data["m"] += np.random.default_rng(0).normal(size=36)[data["teacher"]]
    result = build(data, "m ~ x + w + (1 | room) + (1 | teacher) + (1 | school)", None).fit(
        cov_type="CR2"
    )
    x = np.column_stack([data.get(name[:-3], np.ones(len(data))) for name in result.params.index])
    cov = result.cov_resid.iloc[0, 0] * np.eye(len(data))
    for name, level in result.levels.items():
        cov += level.cov_re.iloc[0, 0] * np.equal.outer(*[data[name].to_numpy()] * 2)
    bread, residuals = np.linalg.inv(x.T @ np.linalg.solve(cov, x)), data["m"] - x @ result.params
    influence = []
    for rows in data.groupby("school").indices.values():
        own, upper = cov[np.ix_(rows, rows)], np.linalg.cholesky(cov[np.ix_(rows, rows)]).T
        middle = inverse_sqrt(upper @ (own - x[rows] @ bread @ x[rows].T) @ upper.T)
        adjusted = upper.T @ middle @ upper @ residuals.iloc[rows]
        influence.append(bread @ x[rows].T @ np.linalg.solve(own, adjusted))
    assert_close(result.cov_params(), np.transpose(influence) @ influence, 1e-6)


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_with_nothing_random_cr0_is_statsmodels_clustered_covariance(family):
    data = three_level_data()
    result = build(data, "event ~ w + x + (0 | school)", None, family=family).fit(cov_type="CR0")
    clusters = {"groups": data["school"], "use_correction": False}
    expected = getattr(smf, family)("event ~ w + x", data).fit(
        cov_type="cluster", cov_kwds=clusters, disp=False
    )
    assert_close(result.cov_params(), expected.cov_params(), 1e-4)


def test_cr2_of_a_logit_with_nothing_random_is_that_of_its_weighted_regression():
    data = three_level_data()
    result = build(data, "event ~ w + x + (0 | school)", None, family="logit").fit(cov_type="CR2")
    plain = smf.logit("event ~ w + x", data).fit(disp=False)
    weights = plain.predict() * (1 - plain.predict())
    x, bread = plain.model.exog * np.sqrt(weights)[:, None], plain.cov_params().to_numpy()
    influence = [
        plain.resid_pearson[rows]
        @ inverse_sqrt(np.eye(len(rows)) - x[rows] @ bread @ x[rows].T)
        @ x[rows]
        @ bread
        for rows in data.groupby("school").indices.values()
    ]
    assert_close(result.cov_params(), np.transpose(influence) @ influence, 1e-4)


def test_cr0_of_a_mixed_logit_is_the_sandwich_over_all_its_parameters():
    data = three_level_data(schools=15)
    model = build(data, "event ~ x + (1 | school)", None, family="logit")
    result = model.fit(cov_type="CR0", quadrature=21)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)

    def loglikes(at):
        eta = (at[0] + at[1] * data["x"].to_numpy())[:, None] + np.sqrt(at[2]) * nodes
        rows = -np.logaddexp(0, (1 - 2 * data["event"].to_numpy())[:, None] * eta)
        return np.log(np.exp(np.eye(15)[data["school"]].T @ rows) @ weights)

    at = np.append(result.params, result.cov_re)
    hessian = differences(lambda at: differences(loglikes, at, 1e-4).sum(axis=1), at, 1e-4)
    influence = np.linalg.solve(hessian, differences(loglikes, at))[:2]
    assert_close(result.cov_params(), influence @ influence.T, 1e-4)


@both_sandwiches
@pytest.mark.parametrize("extra", [[], ["z ~~ event"]], ids=["independent", "linked"])
def test_a_system_with_a_binary_outcome_survives_saving(cov_type, extra, tmp_path):
    formulas = ["m ~ x + (1 | room)", "z ~ x + (0 | room)", "event ~ m + x + (1 | school)", *extra]
    model = build(three_level_data(schools=30), formulas, None, family={"event": "probit"})
    result = model.fit(cov_type=cov_type)
    assert result.df_coef.between(5, 29).all()
    assert_allclose(result.bse["m->event"], model.fit().bse["m->event"], rtol=0.4)
    result.save(tmp_path / "fit.mlpath")
    opened = mlpath.PathResults.load(tmp_path / "fit.mlpath")
    assert_close(opened.conf_int(), result.conf_int(), 1e-12)
    assert "school" in str(opened.summary()).split("cluster-robust")[1].splitlines()[0]


@both_sandwiches
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x + f + (1 | g)", ["m ~ x + f", "y ~ m + z + (1 | g)"]])
def test_effects_outlast_the_rows(cov_type, saved, formula, tmp_path):
    kept, result = (build(mediation_data(), formula).fit(cov_type=cov_type) for _ in range(2))
    if saved:
        result.save(tmp_path / "fit.mlpath", remove_data=True)
        result = mlpath.PathResults.load(tmp_path / "fit.mlpath")
    else:
        result.remove_data()
    found, expected = (each.effects("x", "y", seed=0) for each in (result, kept))
    assert_close(found, expected, 1e-6)


@both_sandwiches
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "logit")])
def test_equal_paths_are_the_path_of_the_predictors_sum(cov_type, outcome, family):
    data, rest = three_level_data(schools=20), "w + (1 | school/room)"
    equal = f"x->{outcome} = z->{outcome}"
    found, expected = (
        model.fit(cov_type=cov_type)
        for model in (
            build(data, f"{outcome} ~ x + z + {rest}", None, family=family, constraints=equal),
            build(data.eval("x = x + z"), f"{outcome} ~ x + {rest}", None, family=family),
        )
    )
    names = expected.params.index
    assert_close(found.cov_params().loc[names, names], expected.cov_params(), 1e-4)
    assert_close(found.df_coef[names], expected.df_coef, 1e-4)


def test_the_memory_of_cr2_is_in_proportion_to_the_size_of_the_clusters():
    def peak(rows):
        room = np.arange(rows) // 4
        x, y = np.random.default_rng(0).normal(size=(2, rows))
        data = pd.DataFrame({"room": room, "school": room % 4, "x": x, "y": y + np.sin(room)})
        model = build(data, "y ~ x + (1 | room) + (1 | school)", None)
        tracemalloc.start()
        model.fit(cov_type="CR2")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(16_000) < 5 * peak(4_000)
