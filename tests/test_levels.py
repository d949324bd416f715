"""Nested and crossed models through the public interface, against dense textbook formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import mlpath
from mlpath.fitting import estimate
from mlpath.likelihood.sparse import MAX_CROSSED_EFFECTS
from tests.dense import Dense, assert_close, symmetric_unit
from tests.samples import assert_same_fit, build, fit


@cache
def pupils():
    """Uneven classes in schools, both crossed with areas. `room` restarts in each school."""
    rng, rows = np.random.default_rng(4), 170
    cls = np.append(np.arange(36), rng.integers(36, size=rows - 36))
    school, area = cls // 3, rng.integers(9, size=rows)
    x, z = rng.normal(size=(2, rows))
    size, sector, wealth = (rng.normal(size=c.max() + 1)[c] for c in (cls, school, area))

    def noise():
        effects = (rng.normal(size=(2, c.max() + 1))[:, c] for c in (cls, school, area))
        return sum(0.9 * level + 0.5 * slope * x for level, slope in effects) + rng.normal(
            size=rows
        )

    m = 1 + 0.6 * x + 0.5 * size + sector + noise()
    y = 2 + 0.5 * m + 0.3 * z + 0.4 * wealth + noise()
    ids = {"cls": cls, "room": cls % 3, "school": school, "area": area}
    columns = {"x": x, "z": z, "size": size, "sector": sector, "wealth": wealth, "m": m, "y": y}
    data = pd.DataFrame(ids | columns | {"v": rng.uniform(0.5, 2, rows)})
    return data.sample(frac=1, random_state=0)


NESTED = "m ~ x + (x | cls) + (x | school)"
CROSSED = "m ~ x + (x | cls) + (1 | area)"
BETWEEN = ["Intercept -> m ~ size + sector", "x -> m ~ sector"]
CASES = {
    "nested": (NESTED, {}),
    "crossed": (CROSSED, {}),
    "nested and crossed": ("y ~ x + z + (1 | cls) + (1 | school) + (x || area)", {}),
    "moderated": (NESTED, {"between": BETWEEN}),
    "crossed predictor": ("y ~ x * wealth + size + (1 | cls) + (x | area)", {}),
    "nested mediation": (
        ["m ~ x + (1 | cls) + (1 | school)", "y ~ m + x + (1 | cls) + (x | school)"],
        {},
    ),
    "crossed mediation": (["m ~ x + (x | cls) + (1 | area)", "y ~ m + z + (1 | area)"], {}),
    "correlated errors": (
        ["m ~ x + (1 | cls) + (1 | area)", "y ~ z + (1 | cls)", "m ~~ y"],
        {},
    ),
    "singular": ("z ~ x + (x | cls) + (x | area)", {}),
    "known variances": (CROSSED, {"known_variance": "v"}),
    "an empty factor": ("m ~ x + (0 | cls) + (x | school)", {}),
}


class Stacked:
    """What `Dense` needs of a system, with each factor's design by level and then coefficient."""

    def __init__(self, model, result):
        matrices, self.space = model.matrices(), model.design.layout.space
        self.y, self.X = matrices.Y, (matrices.Z @ matrices.W).toarray()
        designs = {"cls": matrices.Z[:, matrices.random]} | matrices.factors
        self.Z = {name: design.toarray() for name, design in designs.items()}
        self.counts = {name: pupils()[name].nunique() for name in designs}
        self.places = dict(zip(designs, self.space.factors, strict=True))
        self.q, rows = sum(self.space.sizes), matrices.rows.to_frame(index=False)
        self.position, outcomes = rows["row"].to_numpy(), result.cov_resid.index
        self.equation = outcomes.get_indexer(rows["outcome"])
        known = model.design.specification.known_variance is not None
        self.known = np.diag(pupils()["v"].to_numpy()[self.position] * known)
        patterns = [
            sum(Z @ self.prior(symmetric_unit(self.q, a, b), f) @ Z.T for f, Z in self.Z.items())
            for a, b in self.space.tau_entries.T
        ]
        for a, b in self.space.errors:
            unit = symmetric_unit(len(outcomes), a, b)[np.ix_(self.equation, self.equation)]
            patterns.append(unit * np.equal.outer(self.position, self.position))
        self.patterns = np.array(patterns)

    def prior(self, tau, factor):
        return np.kron(np.eye(self.counts[factor]), tau[self.places[factor], self.places[factor]])

    def on_input(self, values):
        table = np.empty((len(pupils()), self.equation.max() + 1))
        table[self.position, self.equation] = values
        return table


def joined(result, member):
    return linalg.block_diag(*(getattr(level, member) for level in result.levels.values()))


@cache
def fitted(name, reml=True):
    """A case's result, and the dense calculation at its variances."""
    formula, options = CASES[name]
    model = build(pupils(), formula, "cls", **options)
    result = model.fit(reml=reml, ddf="satterthwaite")
    system = Stacked(model, result)
    theta = system.space.pack(joined(result, "cov_re"), result.cov_resid.to_numpy())
    return result, Dense(system, theta, reml)


def posterior(dense, factor):
    """By level: U's mean, its covariance given γ, and its covariance with γ unknown."""
    system, count = dense.system, dense.system.counts[factor]
    prior = system.prior(dense.tau, factor)
    gain, shape = prior @ system.Z[factor].T, (count, len(prior) // count)
    covs = (prior - gain @ middle @ gain.T for middle in (dense.precision, dense.P))
    blocks = (np.einsum("jajb->jab", cov.reshape(shape * 2)) for cov in covs)
    return (gain @ dense.Py).reshape(shape), *blocks


def by_level(column, factor):
    return pupils().groupby(factor)[column].first().to_numpy()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("reml", [True, False])
def test_the_fit_is_the_dense_likelihoods_maximum(name, reml):
    result, dense = fitted(name, reml)
    space = dense.system.space
    slope, error_slope = space.as_matrices(dense.gradient)
    assert result.converged
    assert result.llf == pytest.approx(dense.llf, abs=1e-8)
    assert_close(result.params, dense.gamma)
    assert np.linalg.eigvalsh(slope).max() < 1e-3
    assert np.abs(slope @ dense.tau).max() < 1e-4
    assert np.abs(error_slope).max() < 1e-3


def test_the_stacked_matrices_are_the_designs_that_the_bars_describe():
    system = fitted("crossed")[1].system
    rows = pupils().iloc[system.position]
    terms = np.column_stack([np.ones(len(rows)), rows["x"]])
    classes = np.eye(36)[rows["cls"]][:, :, None] * terms[:, None]
    assert_close(system.y, rows["m"])
    assert_close(system.X, terms)
    assert_close(system.Z["cls"], classes.reshape(len(rows), -1))
    assert_close(system.Z["area"], np.eye(9)[rows["area"]])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("reml", [True, False])
def test_standard_errors_and_degrees_of_freedom(name, reml):
    result, dense = fitted(name, reml)
    cov = dense.C + dense.correction * ("mediation" in name)
    freedom = [dense.satterthwaite(contrast, cov) for contrast in np.eye(len(cov))]
    assert_close(result.cov_params(), cov, 1e-5)
    assert_close(result.df_coef / freedom, np.ones(len(cov)), 1e-4)
    tvalues = dense.gamma / np.sqrt(np.diag(cov))
    assert_close(result.pvalues, 2 * stats.t.sf(np.abs(tvalues), freedom), 1e-4)


def test_gls_errors_leave_the_joint_term_out():
    joint, dense = fitted("nested mediation")
    plain = joint.model.fit(cov_type="gls")
    assert_close(plain.cov_params(), dense.C)
    assert joint.bse["m->y"] > 1.01 * plain.bse["m->y"]


def test_the_singular_case_is_singular():
    assert fitted("singular")[0].singular


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("reml", [True, False])
def test_variances_errors_come_from_the_expected_information(name, reml):
    result, dense = fitted(name, reml)
    space, errors = dense.system.space, np.sqrt(np.diag(np.linalg.inv(dense.expected)))
    assert_close(joined(result, "bse_re"), space.tau(errors), 1e-6)
    assert_close(result.bse_resid_var, np.diag(space.psi_change(errors)), 1e-6)


@pytest.mark.parametrize("name", ["nested", "crossed mediation", "singular", "known variances"])
def test_igls_reaches_the_same_fit(name):
    result = fitted(name)[0]
    assert_same_fit(result.model.fit(method="igls", ddf="satterthwaite"), result, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_each_factors_empirical_bayes_residuals(name):
    result, dense = fitted(name)
    for factor, level in result.levels.items():
        mean, cov, _ = posterior(dense, factor)
        assert list(level.random_effects.index) == sorted(pupils()[factor].unique())
        assert level.random_effects.columns.equals(level.cov_re.index)
        assert_close(level.random_effects, mean, 1e-6)
        assert_close(level.posterior_var, np.einsum("jaa->ja", cov), 1e-6)


def test_a_groups_coefficients_hold_its_predictors_and_the_residuals_above_it():
    result, dense = fitted("moderated")
    gamma, names = result.params, ["Intercept->m", "x->m"]
    schools = posterior(dense, "school")[0] + gamma[names].to_numpy()
    schools += np.outer(by_level("sector", "school"), gamma[[f"{n}~sector" for n in names]])
    classes = schools[by_level("school", "cls")] + posterior(dense, "cls")[0]
    classes[:, 0] += gamma["Intercept->m~size"] * by_level("size", "cls")
    assert_close(result.levels["cls"].group_params[names], classes, 1e-6)
    # For a school, a class-level predictor stands at its mean there.
    schools[:, 0] += gamma["Intercept->m~size"] * pupils().groupby("school")["size"].mean()
    assert_close(result.levels["school"].group_params[names], schools, 1e-6)


def test_a_groups_coefficients_leave_out_a_crossed_factor():
    result, dense = fitted("crossed")
    assert_close(result.group_params, dense.gamma + posterior(dense, "cls")[0], 1e-6)


@pytest.mark.parametrize("bars", ["(x | school/room)", "(x | school) + (x | school:room)"])
def test_ids_that_restart_in_each_unit(bars):
    found, expected = fit(pupils(), f"m ~ x + {bars}", None), fitted("nested")[0]
    assert_same_fit(found, expected)
    assert list(found.levels) == ["school:room", "school"]
    assert_close(found.levels["school"].cov_re, expected.levels["school"].cov_re, 1e-5)
    assert_close(found.random_effects.loc[(4, 2)], expected.random_effects.loc[14], 1e-5)


def test_ids_that_restart_are_crossed_unless_the_formula_nests_them():
    result = fit(pupils(), "m ~ x + (1 | school) + (1 | room)", None)
    assert [len(level.random_effects) for level in result.levels.values()] == [12, 3]


def test_the_choice_of_groups_changes_only_the_default_factor():
    found, expected = fit(pupils(), NESTED, "school"), fitted("nested")[0]
    assert found.llf == pytest.approx(expected.llf, abs=1e-8)
    assert_close(found.bse, expected.bse, 1e-5)
    assert_close(found.cov_re, expected.levels["school"].cov_re, 1e-5)
    assert_close(found.levels["cls"].group_params, expected.group_params, 1e-5)


def test_between_group_predictors_of_any_level_multiply_their_coefficient():
    result, dense = fitted("moderated")
    rows = pupils().iloc[dense.system.position]
    columns = {
        "Intercept->m": np.ones(len(rows)),
        "Intercept->m~size": rows["size"],
        "Intercept->m~sector": rows["sector"],
        "x->m": rows["x"],
        "x->m~sector": rows["x"] * rows["sector"],
    }
    assert list(result.params.index) == list(columns)
    assert_close(dense.system.X, np.column_stack(list(columns.values())))


def test_a_crossed_factors_variable_moderates_a_path():
    lines = ["Intercept -> y ~ wealth + size", "x -> y ~ wealth"]
    found = fit(pupils(), "y ~ x + (1 | cls) + (x | area)", "cls", between=lines)
    expected = fitted("crossed predictor")[0]
    assert found.llf == pytest.approx(expected.llf, abs=1e-8)
    assert found.bse["x->y~wealth"] == pytest.approx(expected.bse["x:wealth->y"], rel=1e-5)


@pytest.mark.parametrize("moved", [{"school": "sector"}, {"school": "sector", "cls": "size"}])
def test_group_data_for_any_level(moved):
    tables = [pupils()[list(pair)].drop_duplicates() for pair in moved.items()]
    data = pupils().drop(columns=list(moved.values()))
    group_data = tables if len(tables) > 1 else tables[0]
    found = fit(data, NESTED, "cls", between=BETWEEN, group_data=group_data)
    assert_same_fit(found, fitted("moderated")[0])


@pytest.mark.parametrize(("formula", "factor"), [(NESTED, "school"), (CROSSED, "area")])
def test_the_mean_over_another_factor(formula, factor):
    data = pupils().assign(stored=pupils().groupby(factor)["x"].transform("mean"))
    found, expected = (
        fit(data, formula, "cls", between=f"Intercept -> m ~ {predictor}")
        for predictor in (f"group_mean(x, {factor})", "stored")
    )
    assert found.llf == pytest.approx(expected.llf, abs=1e-8)
    assert_close(found.params, expected.params)


@pytest.mark.parametrize(
    ("factor", "name", "bars", "freedom"),
    [
        ("cls", "x->m", "(1 | cls) + (1 | area)", 2),
        ("cls", "Intercept->m", "(0 + x | cls) + (1 | area)", 2),
        ("area", "Intercept->m", "(x | cls)", 1),
    ],
)
def test_variance_tests_are_likelihood_ratios(factor, name, bars, freedom):
    result, dense = fitted("crossed")
    found, level = result.variance_tests(factor).loc[name], result.levels[factor]
    statistic = 2 * (dense.llf - fit(pupils(), f"m ~ x + {bars}", "cls").llf)
    fewer = stats.chi2.sf(statistic, freedom - 1) if freedom > 1 else 0
    variance = level.cov_re.loc[name, name]
    assert found["chi2"] == pytest.approx(statistic, abs=1e-6)
    assert found["pvalue"] == pytest.approx((fewer + stats.chi2.sf(statistic, freedom)) / 2, 1e-5)
    assert found["reliability"] == pytest.approx(1 - level.posterior_var[name].mean() / variance)
    assert (found["df"], found["variance"]) == (freedom, variance)
    assert np.isnan(found["pvalue_chi2"])


@pytest.mark.parametrize("factor", ["cls", "school"])
def test_variance_explained_by_factor(factor):
    result = fitted("moderated")[0]
    after, before = (np.diag(each.levels[factor].cov_re) for each in (result, fitted("nested")[0]))
    assert_close(result.variance_explained(factor), 1 - after / before, 1e-4)


@pytest.mark.parametrize("outcome", ["m", "y"])
def test_icc_is_a_factors_share_in_the_intercept_only_model(outcome):
    result = fitted("crossed mediation")[0]
    empty = fit(pupils(), f"{outcome} ~ 1 + (1 | cls) + (1 | area)", "cls")
    variances = np.diag(joined(empty, "cov_re"))
    shares = [result.icc(factor)[outcome] for factor in ("cls", "area")]
    assert_close(shares, variances / (variances.sum() + empty.resid_var[outcome]), 1e-5)


@pytest.mark.parametrize("name", ["moderated", "crossed predictor", "crossed mediation"])
def test_prediction_at_each_level(name):
    result, dense = fitted(name)
    system, (first, second) = dense.system, result.levels
    parts = {f: Z @ posterior(dense, f)[0].ravel() for f, Z in system.Z.items()}
    for level, factors in [
        ("population", []),
        (first, [first]),
        ([second], [second]),
        ("group", [first, second]),
    ]:
        expected = system.on_input(system.X @ dense.gamma + sum(parts[f] for f in factors))
        assert_close(result.predict(level=level), expected, 1e-6)
        assert_close(result.predict(pupils(), level=level), expected, 1e-6)
    assert_close(result.fittedvalues, expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "unseen", "left"),
    [
        ("nested", {"cls": -1}, ["school"]),
        ("nested", {"cls": -1, "school": -1}, []),
        ("crossed", {"cls": -1}, ["area"]),
        ("crossed", {"area": -1}, ["cls"]),
    ],
)
def test_an_unseen_level_loses_only_its_own_residuals(name, unseen, left):
    result = fitted(name)[0]
    assert_close(result.predict(pupils().assign(**unseen)), result.predict(level=left))


@pytest.mark.parametrize(
    ("name", "factor"), [("moderated", "cls"), ("nested", "school"), ("crossed", "area")]
)
def test_a_residual_table_for_each_factor(name, factor):
    result, dense = fitted(name)
    table = result.level2_residuals(factor=factor)
    assert table["mdist"].dropna().is_monotonic_increasing
    table, level = table.sort_values("l2id"), result.levels[factor]
    mean, cov, full_cov = posterior(dense, factor)
    assert_close(table["nj"], pupils().groupby(factor).size())
    assert_close(table.filter(regex="^eb"), mean, 1e-6)
    assert_close(table.filter(regex="^ec"), level.group_params)
    assert_close(table.filter(regex=r"^pv\d"), full_cov[:, *np.tril_indices(mean.shape[1])], 1e-6)
    inverse = np.linalg.pinv(level.cov_re.to_numpy() - cov, rtol=1e-9)
    # A class of one row has no distance in two dimensions.
    distances = np.einsum("ja,jab,jb->j", mean, inverse, mean)
    assert_close(table["mdist"], np.where(table["nj"] > 1, distances, np.nan), 1e-5)


def test_a_factor_with_no_random_coefficient_changes_nothing():
    result, expected = fitted("an empty factor")[0], fit(pupils(), "m ~ x", "school")
    assert result.llf == pytest.approx(expected.llf, abs=1e-8)
    assert_close(result.df_coef, expected.df_coef, 1e-4)
    assert_close(result.levels["school"].bse_re, expected.bse_re, 1e-5)
    assert result.random_effects.shape == (36, 0)
    assert result.variance_tests("cls").empty
    assert len(result.level2_residuals(factor="cls")) == 36


def test_an_indirect_effect_holds_every_levels_covariance():
    bars = "(0 + {0} | cls) + (0 + {0} | area)"
    result = fit(pupils(), ["m ~ x + " + bars.format("x"), "y ~ m + " + bars.format("m")], "cls")
    covariances = [level.cov_re.loc["x->m", "m->y"] for level in result.levels.values()]
    expected = result.params["x->m"] * result.params["m->y"] + sum(covariances)
    assert np.abs(covariances).min() > 1e-3
    assert result.effects("x", "y", level="fitted").loc["indirect", "estimate"] == pytest.approx(
        expected
    )


def test_the_summary_names_every_factor():
    text = str(fitted("nested and crossed")[0].summary())
    assert all(factor in text for factor in ("cls", "school", "area"))


@pytest.mark.parametrize(("levels", "spread"), [(80, 1), (10, 30), (10, 300)])
def test_an_error_variance_that_tau_can_replace_is_refused(levels, spread):
    rng, rows = np.random.default_rng(0), np.arange(600)
    data = pd.DataFrame({"g": rows // 2, "x": rows % 2, "h": rng.integers(levels, size=600)})
    data["y"] = rng.normal(size=600) + spread * rng.normal(size=levels)[data["h"]]
    data["y"] += rng.normal(size=600)[data["g"]]
    formula = "y ~ x + (x | g) + (1 | h)"
    with pytest.raises(mlpath.DataError, match="error variance of 'y' is not identified"):
        fit(data, formula)
    assert fit(data.assign(v=0.5), formula, known_variance="v").converged
    assert fit(data, "y ~ x + (1 | g) + (1 | h)").converged


def test_an_outcome_with_no_trace_of_the_factors_still_has_errors_for_tau():
    dense = fitted("crossed")[1]
    system = dense.system
    columns = np.hstack([system.X, *system.Z.values()])
    left = system.on_input(system.y - columns @ np.linalg.lstsq(columns, system.y)[0])
    # The constant keeps the outcome from being read as deviation scores.
    found = fit(pupils().assign(m=1 + left[:, 0]), CROSSED, "cls")
    at_zero = dense.at(system.space.pack(0 * dense.tau, found.cov_resid.to_numpy()))
    errors = np.sqrt(np.diag(np.linalg.inv(at_zero.expected)))
    assert not joined(found, "cov_re").any()
    assert_close(joined(found, "bse_re"), system.space.tau(errors), 1e-6)


def test_too_large_a_crossed_design_is_refused_when_the_model_is_built():
    levels = MAX_CROSSED_EFFECTS + 1
    rows = np.arange(4 * levels)
    noise = np.random.default_rng(0).normal(size=len(rows))
    data = pd.DataFrame({"g": rows // 2, "h": (rows // 2 + rows % 2) % levels, "y": noise})
    with pytest.raises(mlpath.DataError, match=f"{levels:,} random.*{MAX_CROSSED_EFFECTS:,}"):
        build(data, "y ~ 1 + (1 | g) + (1 | h)")


def test_em_is_refused():
    with pytest.raises(mlpath.FormulaError, match=r"method='em'.*one grouping factor"):
        fitted("nested")[0].model.fit(method="em")


@pytest.mark.parametrize("name", ["crossed", "nested and crossed"])
def test_crossed_factors_have_no_sandwich(name):
    with pytest.raises(mlpath.FormulaError, match=r"cov_type='CR2'.*independent clusters"):
        fitted(name)[0].model.fit(cov_type="CR2")


def test_deviation_scores_are_refused():
    with pytest.raises(mlpath.FormulaError, match=r"deviations.*one grouping factor"):
        build(pupils(), "m ~ 0 + x + (0 + x | cls) + (0 + x | school)", "cls", center="group")


def test_maximum_entropy_needs_one_factor():
    with pytest.raises(mlpath.FormulaError, match="one grouping factor"):
        fitted("nested")[0].model.fit_gme()


def test_only_nested_factors_have_groups_to_resample():
    assert fitted("nested")[0].bootstrap(4).params.shape == (4, 2)
    crossed = fitted("crossed")[0]
    assert crossed.bootstrap(4, "parametric").params.shape == (4, 2)
    with pytest.raises(mlpath.FormulaError, match="independent clusters"):
        crossed.bootstrap(4)


def test_two_factors_with_the_same_groups_are_refused():
    with pytest.raises(mlpath.DataError, match="same groups"):
        build(pupils(), "m ~ x + (1 | cls) + (1 | school:room)", "cls")


@pytest.mark.parametrize("method", ["variance_tests", "variance_explained", "icc"])
def test_an_unknown_factor_is_refused(method):
    with pytest.raises(mlpath.FormulaError, match="area"):
        getattr(fitted("nested")[0], method)("area")


@pytest.mark.parametrize("seed", range(3))
def test_tiny_errors_leave_a_summary(seed):
    rng, data = np.random.default_rng(seed), pupils()
    y = data["x"] + rng.normal(size=36)[data["cls"]] + rng.normal(size=12)[data["school"]]
    data = data.assign(y=y + 1e-4 * rng.normal(size=len(y)))
    result = fit(data, "y ~ x + (1 | cls) + (1 | school)", "cls")
    assert result.converged
    assert np.sqrt(result.resid_var["y"]) == pytest.approx(1e-4, rel=0.2)
    assert "Parameter variances over school" in result.summary().as_text()


@pytest.mark.parametrize("name", ["nested", "crossed mediation"])
def test_a_refit_survives_a_start_with_vanishing_errors(name):
    given = fitted(name)[0]._fit
    own = given.estimates
    start = replace(own, values=own.table.vector(own.gamma, own.tau, 1e-20 * own.psi))
    found = estimate(given.design, given.options, start)
    assert found.trace[-1] == pytest.approx(given.estimates.trace[-1], abs=1e-7)
