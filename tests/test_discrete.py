"""Models with binary and count outcomes, and panels, from formula to effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import mlpath
from mlpath.families import FAMILIES
from tests.samples import build, fit, mediation_data

MIXED = ["m ~ x + (1 | g)", "y ~ m + x + (1 | g)"]


def mixed_data(groups, size, seed=0, shift=0.0):
    """A Gaussian mediator and a logit outcome whose intercepts correlate 0.5."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    u = rng.multivariate_normal([0, 0], [[0.5, 0.3], [0.3, 0.72]], groups)[g].T
    x = (rng.random(len(g)) < 0.5) + shift
    m = 0.8 * x + u[0] + rng.normal(size=len(g))
    y = rng.random(len(g)) < special.expit(-0.5 + 0.9 * m + 0.4 * x + u[1])
    return pd.DataFrame({"g": g, "x": x, "m": m, "y": y})


def normal_average(function, mean, variance):
    sd = np.sqrt(variance)
    return integrate.quad(
        lambda t: function(mean + sd * t) * stats.norm.pdf(t), -10, 10, points=[0]
    )[0]


def natural_effects(alpha, a, beta, b, c, tau, sigma2):
    """Direct and indirect effects of x from 0 to 1, by integration."""
    variance = b**2 * (tau[0, 0] + sigma2) + 2 * b * tau[0, 1] + tau[1, 1]
    chances = [
        normal_average(special.expit, beta + b * (alpha + a * through) + c * direct, variance)
        for direct, through in ((0, 0), (1, 0), (1, 1))
    ]
    return np.diff(chances)


@pytest.fixture(scope="module")
def mixed():
    return fit(mixed_data(400, 12), MIXED, family={"y": "logit"})


@pytest.mark.parametrize("variance", [0.01, 1, 50])
def test_averaged_means_equal_integrals(variance):
    eta = np.array([-6, -1, 0.3, 2.5])
    for family, inverse in (("logit", special.expit), ("probit", special.ndtr)):
        expected = [normal_average(inverse, each, variance) for each in eta]
        assert_allclose(
            FAMILIES[family].marginal_mean(eta, np.full(4, variance)), expected, atol=1e-7
        )


def test_support_of_a_count_averages_functions_of_it():
    means = np.array([0.05, 1, 4, 30, 2000])
    values, weights = FAMILIES["poisson"].support(np.log(means))
    assert_allclose(np.sum(weights * values, axis=1), means, rtol=1e-4)
    assert_allclose(np.sum(weights * (values - means[:, None]) ** 2, axis=1), means, rtol=1e-3)


def test_a_mixed_system_recovers_its_parameters_and_effects(mixed):
    truth = np.array([0, 0.8, -0.5, 0.9, 0.4])
    assert (np.abs(mixed.params - truth) < 3 * mixed.bse).all()
    tau = np.array([[0.5, 0.3], [0.3, 0.72]])
    assert (np.abs(mixed.cov_re - tau) < 3 * mixed.bse_re).all(axis=None)
    table = mixed.effects("x", "y").loc[["direct", "indirect"]]
    assert (np.abs(table["estimate"] - natural_effects(*truth, tau, 1)) < 3 * table["se"]).all()


def test_effects_onto_a_binary_outcome_equal_integrals(mixed):
    table = mixed.effects("x", "y", level="fitted")
    expected = natural_effects(*mixed.params, mixed.cov_re.to_numpy(), mixed.resid_var["m"])
    assert_allclose(table.loc[["direct", "indirect"], "estimate"], expected, atol=2e-4)
    assert_allclose(table.loc["total", "estimate"], expected.sum(), atol=2e-4)
    assert_allclose((table["upper"] - table["lower"]) / 3.92, table["se"], rtol=0.1)


def test_a_mixed_system_is_the_sum_of_its_parts_by_equation():
    data = mixed_data(50, 8)
    whole = build(data, MIXED, family={"y": "logit"}, path_cov="by_equation").fit(quadrature=15)
    first = build(data, MIXED[0]).fit(reml=False)
    second = build(data, MIXED[1], family="logit").fit(quadrature=15)
    assert_allclose(whole.llf, first.llf + second.llf, rtol=1e-9)
    assert_allclose(whole.params, pd.concat([first.params, second.params]), atol=1e-5)


@pytest.mark.parametrize("family", ["probit", "poisson"])
def test_effects_through_a_discrete_mediator_equal_their_closed_form(family):
    data, rng = mixed_data(60, 10), np.random.default_rng(1)
    data["k"] = data["y"].astype(int) if family == "probit" else rng.poisson(np.exp(data["m"] / 2))
    data["v"] = data["k"] + rng.normal(size=60)[data["g"]] + rng.normal(size=len(data))
    result = fit(data, ["k ~ x + (1 | g)", "v ~ k + x + (1 | g)"], family={"k": family})
    p, tau = result.params, result.cov_re.iloc[0, 0]
    eta = p["Intercept->k"] + p["x->k"] * np.array([0, 1])
    means = special.ndtr(eta / np.sqrt(1 + tau)) if family == "probit" else np.exp(eta + tau / 2)
    table = result.effects("x", "v", level="fitted")
    expected = [p["x->v"], p["k->v"] * np.diff(means)[0]]
    assert_allclose(table.loc[["direct", "indirect"], "estimate"], expected, rtol=2e-3)
    assert_allclose(table.loc["direct", "se"], result.bse["x->v"], rtol=1e-3)


def test_an_interaction_with_the_mediator_gives_natural_effects():
    data = mixed_data(60, 10)
    data["v"] = data["m"] * (0.5 + data["x"]) + mediation_data(0, 60, 10)["y"]
    result = fit(data, ["m ~ x + (1 | g)", "v ~ m * x + (1 | g)"])
    p, table = result.params, result.effects("x", "v", level="fitted")
    direct = p["x->v"] + p["m:x->v"] * p["Intercept->m"]
    indirect = p["x->m"] * (p["m->v"] + p["m:x->v"])
    assert_allclose(table.loc[["direct", "indirect"], "estimate"], [direct, indirect], atol=1e-3)


def test_the_spread_of_a_counterfactual_effect_is_that_across_groups():
    data = mediation_data(2, 80, 10)
    result = fit(data, "m ~ x + I(x**2) + (x | g)")
    row, p = result.effects("x", "m", level="fitted").loc["total"], result.params
    expected = p["x->m"] + p["I(x ** 2)->m"] * (2 * data["x"].mean() + 1)
    assert_allclose(row["estimate"], expected, atol=1e-3)
    assert_allclose(row["sd"], np.sqrt(result.cov_re.loc["x->m", "x->m"]), rtol=0.01)


def test_odds_ratios_latent_icc_and_probabilities(mixed):
    assert_allclose(mixed.odds_ratios()["odds_ratio"], np.exp(mixed.params.iloc[2:]))
    data = mixed_data(400, 12)
    tau = fit(data, "y ~ 1", family="logit").cov_re.iloc[0, 0]
    assert_allclose(mixed.icc()["y"], tau / (tau + np.pi**2 / 3), rtol=1e-3)
    new = data.head(3)
    eta = mixed.predict(new, level="population", linear=True)["y"]
    expected = [normal_average(special.expit, each, mixed.cov_re.iloc[1, 1]) for each in eta]
    assert_allclose(mixed.predict(new, level="population")["y"], expected, atol=1e-7)
    own = special.expit(eta + mixed.random_effects.iloc[0, 1])
    assert_allclose(mixed.predict(new)["y"], own)
    assert_allclose(mixed.level1_residuals()["fitval_y"].head(3), own)


def test_a_variance_is_tested_by_its_likelihood_ratio():
    import statsmodels.formula.api as smf

    data = mixed_data(40, 10).astype({"y": float})
    result = fit(data, "y ~ x + (1 | g)", family="logit")
    statistic = 2 * (result.llf - smf.logit("y ~ x", data).fit(disp=0).llf)
    row = result.variance_tests().iloc[0]
    assert_allclose(
        row[["chi2", "pvalue"]], [statistic, stats.chi2.sf(statistic, 1) / 2], rtol=1e-5
    )
    assert list(result.level2_residuals().columns[:5]) == [
        "l2id",
        "nj",
        "chipct",
        "mdist",
        "ebintrcp",
    ]


@pytest.mark.parametrize("options", [{"reml": True}, {"method": "em"}, {"ddf": "kenward-roger"}])
def test_gaussian_options_are_refused(options):
    with pytest.raises(mlpath.FormulaError, match=r"Gaussian|REML"):
        build(mixed_data(20, 8), MIXED, family={"y": "logit"}).fit(**options)


def panel(groups, waves, binary, seed=0):
    """Two series with lags [[0.3, 0.2], [0.1, 0.4]], or a state with 1.0, seen after a run-in."""
    rng = np.random.default_rng(seed)
    level, state, seen = rng.normal(size=(2, groups)) * 0.8, np.zeros((2, groups)), []
    for _ in range(30 + waves):
        if binary:
            first = rng.random(groups) < special.expit(level[0] - 0.5 + state[0])
            second = level[1] + 0.5 * state[0] + 0.3 * state[1] + rng.normal(size=groups)
            state = np.array([first, second])
        else:
            state = (
                level + np.array([[0.3, 0.2], [0.1, 0.4]]) @ state + rng.normal(size=(2, groups))
            )
        seen.append(state)
    a, b = np.array(seen[-waves:]).transpose(1, 0, 2).reshape(2, -1)
    times, ids = np.divmod(np.arange(groups * waves), groups)
    return pd.DataFrame({"g": ids, "t": times, "a": a, "b": b}).sample(frac=1, random_state=0)


CROSS_LAGGED = ["a ~ lag(a) + lag(b) + (1 | g)", "b ~ lag(a) + lag(b) + (1 | g)"]
LAGS = ["lag(a)->a", "lag(b)->a", "lag(a)->b", "lag(b)->b"]


@pytest.mark.parametrize("center", [None, "group"])
def test_cross_lagged_paths_are_recovered_from_five_waves(center):
    result = fit(panel(6000, 5, False), CROSS_LAGGED, time="t", center=center)
    assert_allclose(result.params[LAGS], [0.3, 0.2, 0.1, 0.4], atol=0.025)


def test_lags_that_may_vary_are_recovered_too():
    result = fit(panel(6000, 5, False), ["a ~ lag(a) + lag(b)", "b ~ lag(a) + lag(b)"], time="t")
    assert_allclose(result.params[LAGS], [0.3, 0.2, 0.1, 0.4], atol=0.025)


def test_binary_cross_lagged_paths_are_recovered_from_five_waves():
    result = fit(panel(3000, 5, True), CROSS_LAGGED, time="t", family={"a": "logit"})
    assert (np.abs(result.params[LAGS] - [1, 0, 0.5, 0.3]) < 3 * result.bse[LAGS]).all()


def test_simulated_panels_give_their_lags_back():
    result = fit(panel(3000, 5, False), CROSS_LAGGED, time="t")
    again = fit(result.simulate(1), CROSS_LAGGED, time="t")
    assert (np.abs(again.params - result.params) < 3.5 * result.bse).all()


def test_transition_matrices_overall_and_by_group():
    data = panel(200, 6, True)
    data["a"] = data["a"].map({0: "off", 1: "on"})
    result = fit(data, "a ~ lag(a) + (1 | g)", time="t", family="logit")
    paths, tau = result.group_params, result.cov_re.iloc[0, 0]
    by_group = result.transition_matrix(by_group=True)
    assert_allclose(by_group.xs("on", level="from")["on"], special.expit(paths.sum(axis=1)))
    fitted = (paths - result.random_effects)["Intercept->a"].value_counts(normalize=True)
    expected = sum(share * normal_average(special.expit, eta, tau) for eta, share in fitted.items())
    overall = result.transition_matrix()
    assert_allclose(overall.loc["off", "on"], expected, atol=1e-6)
    assert_allclose(overall.sum(axis=1), 1)
    with pytest.raises(mlpath.FormulaError, match=r"lag\(a\)"):
        fit(data, "a ~ b + (1 | g)", family="logit").transition_matrix()


def test_a_level_for_each_row_gives_a_count_its_overdispersion():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(60), 10)
    x = rng.normal(size=600)
    mean = np.exp(1 + 0.3 * x + rng.normal(0, 0.5, 60)[g] + rng.normal(0, 0.5, 600))
    data = pd.DataFrame({"g": g, "row": range(600), "x": x, "n": rng.poisson(mean)})
    result = build(data, "n ~ x + (1 | g) + (1 | row)", None, family="poisson").fit(
        quadrature=1, ddf="satterthwaite"
    )
    # glmmTMB 1.1.14 on the same rows.
    assert_allclose(result.llf, -1279.7744, atol=1e-4)
    assert_allclose(result.params, [0.9220737, 0.3008916], rtol=1e-5)
    assert_allclose(result.bse, [0.0767038, 0.0331935], rtol=1e-5)
